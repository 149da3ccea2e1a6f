"""Sharing a sweep among the processes that `jax.distributed` has joined."""

import json

import jax
import numpy as np
from jax.experimental import multihost_utils

from evojax_core.sweeps.experiment import Experiment
from evojax_core.tracing.identity import digest

_MESSAGE_BYTES = 2**24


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
