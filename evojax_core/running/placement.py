"""Which device a job runs on."""

import contextlib
from collections.abc import Iterable
from typing import Any

import jax

from evojax_core.core import checks
from evojax_core.core.algorithm import Algorithm
from evojax_core.running.request import Request

# A core works through about this many numbers in the time that a card takes to launch a kernel.
_NUMBERS_PER_LAUNCH = 2**14
_CORES = 16  # beside a card. It is not counted, so that every machine of a cluster chooses alike.


def suits_accelerator(request: Request, algorithm: Algorithm, runs: int) -> bool:
    """Whether a step's arrays are large enough to pay for launching its kernels."""
    objective = request.objective
    if objective is None or objective.trace.always_calls_back():
        return False  # every generation would cross to the host and back
    numbers = max(request.problem.dim, objective.trace.largest_intermediate())
    return runs * algorithm.rows * numbers > _NUMBERS_PER_LAUNCH * min(runs, _CORES)


def placed(device: Any, suited: Iterable[bool]) -> Any:
    """A scope that makes `device` JAX's default. With None, `suits_accelerator` decides."""
    if device is None:
        is_decided = jax.default_device.value is not None or jax.default_backend() == "cpu"
        if is_decided or any(suited) or not _has("cpu"):
            return contextlib.nullcontext()
        device = "cpu"
    elif isinstance(device, str):
        device = _named(device)
    elif not isinstance(device, jax.Device):
        raise TypeError(f'device must be "cpu", "gpu", "tpu" or a JAX device, got {device!r}.')
    return jax.default_device(device)


def _named(name: str) -> Any:
    """A platform, which stands for all its devices, or one device for a name such as "gpu:1"."""
    kind, _, number = name.strip().lower().partition(":")
    kind = checks.one_of("device", "gpu" if kind == "cuda" else kind, ["cpu", "gpu", "tpu"])
    if not _has(kind):
        raise ValueError(
            f"JAX sees no {kind}, only {jax.devices()}. For an NVIDIA card, install the "
            'extra "cuda13", or "cuda12" for an older driver or a V100.'
        )
    numbered = {f"{kind}:{i}": each for i, each in enumerate(jax.local_devices(backend=kind))}
    return numbered[checks.one_of("device", f"{kind}:{number}", numbered)] if number else kind


def _has(platform: str) -> bool:
    try:
        return bool(jax.local_devices(backend=platform))
    except RuntimeError:
        return False
