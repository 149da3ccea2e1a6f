"""One whole run as a pure function, for users' own `jit` and `vmap`."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from evojax_core.core import checks, varying
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.dtypes import search_dtype
from evojax_core.core.platform import by_platform, can_target_accelerator, is_wide
from evojax_core.core.problem import Problem
from evojax_core.core.promotion import numpys_rules
from evojax_core.core.state import State
from evojax_core.core.stop import Stop
from evojax_core.engines import loops
from evojax_core.engines.programs import cache
from evojax_core.running.history import as_history
from evojax_core.running.job import Job, Outcome
from evojax_core.running.request import Request, checked_budget, checked_gradient
from evojax_core.running.resuming import given_leaves, handed_on
from evojax_core.running.revision import revised
from evojax_core.running.step import Run
from evojax_core.tracing.precision import trace


@numpys_rules()
def run(
    problem: Problem,
    algorithm: Algorithm | None,
    key: Array,
    *,
    x0: Any = None,
    state: State | None = None,
    dtype: Any = None,
    gradient: bool = True,
    history: Any = False,
    mesh: jax.sharding.Mesh | None = None,
    **budgets: Any,
) -> Outcome:
    """Run `algorithm` on `problem` until a budget ends it.

    Args:
        problem: A `Problem` that JAX can trace.
        algorithm: An instance such as `DE()`, or None for `default_algorithm`'s choice.
        key: A JAX key, which fixes the random numbers.
        x0: A start point, or several.
        state: An earlier outcome's, to go on from. It has its own random numbers, so `key` is not
            used, and the budgets count from the start of its run.
        dtype: By default, JAX's own.
        gradient: Whether the algorithm may use JAX's derivatives.
        history: True or a `History`. The outcome's `history` is then a dict of arrays, with an
            entry for each of its "generation".
        mesh: Devices over which to shard the population.
        **budgets: `max_evals`, `max_generations`, `target`, `stall` and `until_converged`. With a
            constant `max_generations` alone, `jax.grad` can differentiate the run.

    Returns:
        The outcome, as a pytree of arrays.
    """
    budget, history = checked_budget(problem, budgets), as_history(history)
    if problem.on_host:
        raise TypeError("run is pure and cannot call a host function: use minimize or sweep.")
    if history is not None and checks.is_traced(budget.max_evals, budget.max_generations):
        raise TypeError("max_evals and max_generations size a history, so they cannot be traced.")
    resumed, dtype = given_leaves(state, budget, x0), search_dtype(dtype, problem.space)
    axes = varying.axes_of(key, algorithm, problem.space, x0, resumed, budget)
    with varying.along(axes):
        objective = trace(problem, dtype)
    if not (own := varying.axes_of(objective.output_types)) <= axes:  # each shard has its own data
        with varying.along(axes := axes | own):
            objective = trace(problem, dtype)
    gradient = checked_gradient(gradient)
    request = Request(problem, budget, x0, history, objective, dtype, "", gradient, resumed)
    with varying.along(axes):
        chosen, key = request.chosen(algorithm), varying.widened(key)
        algorithm = request.adapted(chosen)
        job = revised(request.job(algorithm), algorithm).replace(mesh=mesh)
    marks = None if history is None else len(history.schedule(budget)[0])
    # Fixing the length would compile each new budget, which costs nothing under the user's `jit`.
    may_be_wide, generations = can_target_accelerator(), budget.fixed_generations
    generations = generations if resumed is None else None
    is_fixed = may_be_wide and (is_wide(jax.devices()[0]) or checks.is_traced(jnp.zeros(())))
    loop = partial(_fastest_loop, may_be_wide, generations if is_fixed else None)
    # A `jit` of its own for each structure, since a shared one would keep them all for good.
    whole_run = cache.get(
        (jax.tree.structure((job, algorithm)), loop.args, chosen.rows),
        lambda: jax.jit(partial(_whole_run, loop, chosen.rows)),
    )
    if generations is not None and checks.is_traced(job, algorithm):
        reversible = partial(_whole_run, partial(_reversible_loop, generations), chosen.rows)
        whole_run = _with_derivative_of(jax.jit(reversible), whole_run)
    outcome = whole_run(job, algorithm, key)
    if outcome.history is not None:
        trimmed = {n: a if n == "population" else a[:marks] for n, a in outcome.history.items()}
        outcome = outcome.replace(history=trimmed)
    aux = None if objective.aux is None else objective.aux.structure.unflatten(outcome.aux)
    return outcome.replace(x=job.space.assemble(outcome.x), aux=aux)


@numpys_rules()
def _whole_run(loop: Any, rows: int, job: Job, algorithm: Algorithm, key: Array) -> Outcome:
    with varying.along(varying.axes_of(key)):
        ended = loop(job, algorithm, job.begin(algorithm, key))
    outcome, history = job.conclude(algorithm, ended), None
    if job.recorder is not None:
        history = job.history(ended, outcome)
        history["generation"] = jnp.minimum(job.recorder.marks, outcome.nit)
    state = handed_on(ended.state, rows, outcome.nfev, job.sigma_setting(algorithm, ended), jnp)
    return outcome.replace(x=job.space.unpack(outcome.x), state=state, history=history)


def _fastest_loop(
    may_be_wide: bool, generations: int | None, job: Job, algorithm: Algorithm, begun: Run
) -> Run:
    def one_by_one(run: Run) -> Run:
        return loops.advance_until(job, algorithm, run, jnp.iinfo(run.state.generation.dtype).max)

    def in_blocks(run: Run) -> Run:
        if generations is None:
            block = partial(loops.take_steps, job, algorithm, steps=loops.block_length(job))
            run = varying.while_loop(lambda run: run.stop == Stop.running, block, run)
        else:
            steps = job.start_rounds(algorithm, run.state) + generations
            run = loops.take_steps(job, algorithm, run, steps, may_stop=False)
        return job.measure(algorithm, run)

    return by_platform(begun, cpu=one_by_one, wide=in_blocks) if may_be_wide else one_by_one(begun)


def _reversible_loop(generations: int, job: Job, algorithm: Algorithm, run: Run) -> Run:
    steps = job.start_rounds(algorithm, run.state) + generations
    run = loops.take_steps(job, algorithm, run, steps, may_stop=False, is_loopless=True)
    return job.measure(algorithm, run, is_loopless=True)


def _with_derivative_of(reversible: Any, fast: Any) -> Any:
    """`fast`, whose loop has no fixed length, with a derivative that reverse mode can transpose."""

    def derivative(primals: Any, tangents: Any) -> Any:
        leaves, structure = jax.tree.flatten(primals)
        # A zero that is written out would turn an infinite value into NaN.
        moved = {
            i: tangent
            for i, tangent in enumerate(jax.tree.leaves(tangents))
            if not isinstance(tangent, SymbolicZero)
        }

        def of_moved(values: dict[int, Any]) -> Outcome:
            given = [values.get(i, leaf) for i, leaf in enumerate(leaves)]
            return reversible(*jax.tree.unflatten(structure, given))

        return jax.jvp(of_moved, ({i: leaves[i] for i in moved},), (moved,))

    differentiable = jax.custom_jvp(lambda *given: fast(*given))
    differentiable.defjvp(derivative, symbolic_zeros=True)
    return differentiable
