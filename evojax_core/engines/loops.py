"""The compiled loops around a job's step: one for a CPU, and one for an accelerator."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
from jax import Array

from evojax_core.core import varying
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.domain import Domain
from evojax_core.core.stop import Stop
from evojax_core.core.tree import select

if TYPE_CHECKING:
    from evojax_core.running.job import Job
    from evojax_core.running.step import Run

BLOCK, _UNROLLED = 32, 4


def advance_until(
    job: "Job",
    algorithm: Algorithm,
    run: "Run",
    until: Any,
    is_halted: Any = False,
    arithmetic: Callable[[Any], Any] = lambda step: step,
) -> "Run":
    """A CPU's loop: step until the run stops or has had `until` generations, and then measure.

    `arithmetic` may wrap the step, to fix its rounding.
    """
    assert job.objective is not None
    pads = job.mesh is None and job.space.size in algorithm.padded_dims
    loop = partial(job.objective.rewriting.while_loop, row_length=job.space.size if pads else None)

    def going(run: "Run", until: Any) -> Array:
        return (run.stop == Stop.running) & (run.state.generation < until)

    def steps(run: "Run", until: Any) -> "Run":
        return loop(partial(going, until=until), arithmetic(partial(job.step, algorithm)), run)

    if job.recorder is None:
        return job.measure(algorithm, steps(run, until), is_halted)

    # The inner loop is the same with or without a history, and so are its bits.
    def to_next_mark(run: "Run") -> "Run":
        assert job.recorder is not None and run.log is not None
        mark = jnp.maximum(job.recorder.marks[run.log.cursor], run.state.generation)
        paused = steps(run.replace(log=None), jnp.minimum(until - 1, mark) + 1)
        run = job.note(algorithm, paused.replace(log=run.log))
        return run if run.probes is None else job.measure(algorithm, run, is_halted)

    if run.probes is None:
        run = varying.while_loop(partial(going, until=until), to_next_mark, run)
        return job.measure(algorithm, run, is_halted)
    # The probes and the measurement share one copy of the objective, which is quicker to compile.
    return varying.while_loop(
        lambda run: going(run, until) | job.is_unmeasured(run, is_halted), to_next_mark, run
    )


def block_length(job: "Job") -> int:
    """How many steps an accelerator takes between two tests of whether to go on.

    Each test makes it wait for the host, and the steps after a run's end are wasted.
    """
    return 1 if job.objective is not None and job.objective.is_slow else BLOCK


def take_steps(
    job: "Job",
    algorithm: Algorithm,
    run: "Run",
    steps: int,
    may_stop: bool = True,
    shared: tuple[Array, Array] | None = None,
    is_loopless: bool = False,
    keeps_state: bool = True,
) -> "Run":
    """An accelerator's loop, which has no test. A run that stops keeps its results.

    `shared` is the run's key and the steps that it has taken. If `vmap` does not map over those
    two, the random numbers are drawn once for all its runs. For `is_loopless`, see `Job.measure`.
    Unless it `keeps_state`, a stopped run's search is junk if no result depends on it.
    """
    # Such a run's best point is looked up once, after the loop. That saves a pass over the
    # candidates in each step.
    defers_best = algorithm.keeps_best and job.revision is None and steps > 1
    defers_best &= job.aux is None and job.resumed is None
    # Holding a search still takes a pass over it too, and matters only if it is read again.
    reads_search = keeps_state or defers_best or job.is_measured(algorithm)
    reads_search |= job.recorder is not None
    # Under `vmap` each run has a copy of the domain. Sampling from one that all share needs fewer
    # arrays in memory, but XLA fuses the steps of a population better with the copies.
    has_population = algorithm.survivors(run.state.search) is not None
    domain = run.state.domain if has_population else Domain.of(job.space, job.dtype)
    # Unrolled, a population alternates between two buffers, where XLA would copy it in each step,
    # and one step's end fuses with the next. A large step would take too long to compile.
    is_unrolled = has_population and algorithm.converges and block_length(job) > 1
    unroll = (_UNROLLED if defers_best else 2) if is_unrolled else 1

    def in_step(run: "Run", turn: Array, key: Array, taken: Array) -> "Run":
        generation = jnp.maximum(taken + turn - job.start_rounds(algorithm, run.state), 0)
        return run.replace(state=run.state.replace(key=key, generation=generation))

    def guarded(turn: Array, run: "Run") -> "Run":
        old = run.replace(log=None, state=run.state.replace(domain=domain))
        moved = job.step(algorithm, old if shared is None else in_step(old, turn, *shared))
        new = select(run.stop == Stop.running, moved, old) if may_stop else moved
        state = new.state.replace(
            search=(new if reads_search else moved).state.search,
            best_row=(old if defers_best else new).state.best_row,
            key=run.state.key,
            domain=run.state.domain,
        )
        # Noting a stopped run again only repeats its last entry.
        noted = job.note(algorithm, new.replace(state=state, log=run.log))
        return job.probe(algorithm, noted, is_loopless)

    run = varying.fori_loop(0, steps, guarded, run, unroll=unroll)
    if not defers_best:
        return run
    survivors = algorithm.survivors(run.state.search)
    assert survivors is not None
    return run.replace(state=run.state.replace(best_row=survivors.x[survivors.scores.best()]))
