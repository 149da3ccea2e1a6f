"""The devices and threads that this process can use."""

import os
from typing import Any

import jax

# Options that this JAX does not know are dropped, since none changes what is computed.
_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_use_fusion_emitters": False,  # halves compile time on JAX 0.10
}


def local_devices() -> list[Any]:
    chosen = jax.config.jax_default_device
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def workers() -> list[Any]:
    """The device of each worker thread: a thread for every CPU core, or for every accelerator."""
    devices = local_devices()
    threads = max(cores(), len(devices)) if devices[0].platform == "cpu" else len(devices)
    return [devices[thread % len(devices)] for thread in range(threads)]


def host_memory() -> float:
    """Bytes of physical memory, where the system tells."""
    if not hasattr(os, "sysconf"):
        return float("inf")
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def device_memory(device: Any) -> float:
    return (device.memory_stats() or {}).get("bytes_limit") or host_memory()


def compile_for(device: Any, lowered: Any) -> Any:
    options = dict(_CPU_OPTIONS) if device.platform == "cpu" else {}
    while True:
        try:
            return lowered.compile(options)
        except jax.errors.JaxRuntimeError as error:
            unknown = [name for name in options if name in str(error)]
            if not unknown:
                raise
            options.pop(unknown[0])
            _CPU_OPTIONS.pop(unknown[0], None)
