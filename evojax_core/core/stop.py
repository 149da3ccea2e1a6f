"""Why a run ends."""

import enum


class Stop(enum.IntEnum):
    """Why a run ended. `run` gives the code; the other drivers give the name."""

    running = 0
    target = 1
    max_evals = 2
    max_generations = 3
    stall = 4
    converged = 5
    callback = 6
    max_time = 7
    interrupted = 8
