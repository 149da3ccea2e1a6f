"""The devices and threads that this process can use."""

import os
from typing import Any

import jax

from evojax_core.core import memory


def local_devices() -> list[Any]:
    chosen = jax.default_device.value
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]


def on_cpu() -> bool:
    return local_devices()[0].platform == "cpu"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def workers() -> list[Any]:
    """The device of each worker thread: a thread for every CPU core, or for every accelerator."""
    devices = local_devices()
    threads = max(cores(), len(devices)) if devices[0].platform == "cpu" else len(devices)
    return [devices[thread % len(devices)] for thread in range(threads)]


def device_memory(device: Any) -> float:
    return (device.memory_stats() or {}).get("bytes_limit") or memory.available()
