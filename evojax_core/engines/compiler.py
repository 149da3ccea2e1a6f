"""The settings with which XLA compiles the engines' programs."""

from typing import Any

import jax

# Below this size of a step's arrays, splitting a kernel among threads costs more than it gains.
_THREADED_BYTES = 2**23
_ACCELERATOR_HINTS: dict[str, Any] = {}  # none until `bench.accelerator` has tried them on a card


def compile_for(device: Any, lowered: Any, step_bytes: int, is_on_tape: bool = False) -> Any:
    """Compile with the hints that measured fastest. Any that a future JAX lacks is dropped."""
    is_cpu = device.platform == "cpu"
    options = _cpu_hints(step_bytes, is_on_tape) if is_cpu else dict(_ACCELERATOR_HINTS)
    while True:
        try:
            return lowered.compile(options)
        except jax.errors.JaxRuntimeError as error:
            unknown = [name for name in options if name in str(error)]
            if not unknown:
                raise
            del options[unknown[0]]


def _cpu_hints(step_bytes: int, is_on_tape: bool) -> dict[str, Any]:
    # This level still vectorises. It compiles a fifth sooner, and its code is no slower.
    hints: dict[str, Any] = {"xla_backend_optimization_level": 1}
    skipped = ["cpu-parallel-task-assigner"] if step_bytes < _THREADED_BYTES else []
    if jax.__version_info__ >= (0, 12):  # JAX 0.10 miscompiles the ranking at this width
        hints["xla_cpu_prefer_vector_width"] = 512
    if is_on_tape:  # it has no large sum or product of matrices, for which these kernels would pay
        hints["xla_cpu_experimental_ynn_fusion_type"] = ""
        skipped += ["tree_reduction_rewriter"]
    if jax.__version_info__ < (0, 11):
        # The first would undo `materialize` before fusion; the second cannot compile it.
        skipped += ["cse_barrier_expander", "small-while-loop-hoisting"]
    return hints | ({"xla_disable_hlo_passes": ",".join(skipped)} if skipped else {})
