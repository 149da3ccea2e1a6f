"""The devices and threads that this process can use."""

import os
from typing import Any

import jax

# Below this size of a step's arrays, splitting a kernel among threads costs more than it gains.
_THREADED_BYTES = 2**23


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


def host_memory() -> float:
    """Bytes of physical memory, where the system tells."""
    if not hasattr(os, "sysconf"):
        return float("inf")
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def device_memory(device: Any) -> float:
    return (device.memory_stats() or {}).get("bytes_limit") or host_memory()


def compile_for(device: Any, lowered: Any, step_bytes: int) -> Any:
    """Compile with the hints that measured fastest. Any that a future JAX lacks is dropped."""
    options = _cpu_hints(step_bytes) if device.platform == "cpu" else {}
    while True:
        try:
            return lowered.compile(options)
        except jax.errors.JaxRuntimeError as error:
            unknown = [name for name in options if name in str(error)]
            if not unknown:
                raise
            del options[unknown[0]]


def _cpu_hints(step_bytes: int) -> dict[str, Any]:
    # This level still vectorises. It compiles a fifth sooner, and its code is no slower.
    hints: dict[str, Any] = {"xla_backend_optimization_level": 1}
    skipped = ["cpu-parallel-task-assigner"] if step_bytes < _THREADED_BYTES else []
    if jax.__version_info__ >= (0, 12):  # JAX 0.10 miscompiles the ranking at this width
        hints["xla_cpu_prefer_vector_width"] = 512
    if jax.__version_info__ < (0, 11):
        # The first would undo `materialize` before fusion; the second cannot compile it.
        skipped += ["cse_barrier_expander", "small-while-loop-hoisting"]
    return hints | ({"xla_disable_hlo_passes": ",".join(skipped)} if skipped else {})
