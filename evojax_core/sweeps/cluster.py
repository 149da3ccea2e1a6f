"""Sharing a sweep among the processes that `jax.distributed` has joined."""

import contextlib
import json
import threading
import time
from collections.abc import Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils

from evojax_core.sweeps.experiment import Experiment
from evojax_core.tracing.identity import digest

_MESSAGE_BYTES = 2**24
_LONGEST_SILENCE = 60.0  # seconds


def owners(experiment: Experiment) -> np.ndarray:
    """The process that computes each row. Blocks are dealt in turn, to even out the cost."""
    processes = jax.process_count()
    if processes == 1:
        return np.broadcast_to(0, experiment.size)
    block = np.clip(experiment.size // (8 * processes), 1, 256)
    return np.arange(experiment.size) // block % processes


def agree(experiment: Experiment) -> None:
    if jax.process_count() > 1:
        text = json.dumps([experiment.identity(), experiment.design.described(), experiment.runs])
        own = np.frombuffer(digest(text).encode(), np.uint8)
        if (multihost_utils.process_allgather(own) != own).any():
            raise ValueError("The processes were given different sweeps.")


@contextlib.contextmanager
def keeping_in_touch() -> Iterator[None]:
    """Leave the block only when every process has reached its end.

    A collective fails after a long wait, half an hour on CPUs. So a thread of each process asks
    the others again and again whether they are done, and no single wait is long.
    """
    if jax.process_count() == 1:
        yield
        return
    is_done, began = threading.Event(), time.monotonic()

    def ask_around() -> None:
        while not multihost_utils.process_allgather(np.array(is_done.is_set())).all():
            is_done.wait(min(0.1 + (time.monotonic() - began) / 100, _LONGEST_SILENCE))

    # A daemon, so that a process that fails can exit, which tells the others.
    asking = threading.Thread(target=ask_around, daemon=True)
    asking.start()
    yield
    is_done.set()
    asking.join()


def gather(experiment: Experiment) -> None:
    """Give every process the whole table."""
    if jax.process_count() == 1:
        return
    owner = owners(experiment)
    for column in experiment.table.values():
        # As bytes, since JAX would round float64 outside its x64 mode.
        raw = column.reshape(experiment.size, -1).view(np.uint8)
        step = max(_MESSAGE_BYTES // raw.shape[1], 1)
        for first in range(0, experiment.size, step):
            rows = slice(first, first + step)
            copies = multihost_utils.process_allgather(raw[rows])
            raw[rows] = copies[owner[rows], np.arange(copies.shape[1])]
