import contextlib
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import matplotlib
import pytest

import evojax_core as ec
from evojax_core.core.platform import is_wide
from evojax_core.running import placement

matplotlib.use("agg")
# Users who are strict with their own arrays must not meet an error in ours.
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
ROOT = Path(__file__).parents[1]
_compilations = []


def _listen(event, duration, **_):
    if event.endswith("backend_compile_duration"):
        _compilations.append(duration)


jax.monitoring.register_event_duration_secs_listener(_listen)


@pytest.fixture(autouse=True, scope="session")
def small_jobs_on_the_card():
    """Nearly every job of the tests is small, and would otherwise avoid a card that is present."""
    with mock.patch.object(placement, "_NUMBERS_PER_LAUNCH", 0):
        yield


@contextlib.contextmanager
def jaxs_defaults():
    """For the manual's and the benchmarks' functions, which are written as most people write."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def compilations():
    return len(_compilations)


@contextlib.contextmanager
def compiling_nothing():
    before = compilations()
    yield
    assert compilations() == before, "something was compiled"


def spawn(*args, **env):
    """Python in a process of its own, on the CPU."""
    env = os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": str(ROOT)} | env
    env.pop("JAX_COMPILATION_CACHE_DIR", None)  # or it could agree with another only by the cache
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *map(str, args)], env=env, **pipes)


def output_of(process):
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    return out


def simulated_devices(n):
    return {"JAX_NUM_CPU_DEVICES": str(n)}


def solve(fn, space=((-5, 5),) * 3, algorithm=ec.DE(30), **options):  # noqa: B008
    return ec.minimize(fn, space, algorithm=algorithm, **options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


IS_WIDE = is_wide(jax.devices()[0])
cpu_only = pytest.mark.skipif(IS_WIDE, reason="promised only where runs go one by one")
