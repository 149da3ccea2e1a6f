"""One whole run as a pure function, for users' own `jit` and `vmap`."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from evojax_core.core import checks
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.dtypes import search_dtype
from evojax_core.core.platform import by_platform, can_target_accelerator, is_wide
from evojax_core.core.problem import Problem
from evojax_core.core.stop import Stop
from evojax_core.engines import loops
from evojax_core.engines.programs import cache
from evojax_core.running.request import Request, checked_budget, checked_gradient
from evojax_core.running.revision import revised
from evojax_core.running.step import Job, Outcome, Run
from evojax_core.tracing.precision import trace


def run(
    problem: Problem,
    algorithm: Algorithm | None,
    key: Array,
    *,
    x0: Any = None,
    dtype: Any = None,
    gradient: bool = True,
    mesh: jax.sharding.Mesh | None = None,
    **budgets: Any,
) -> Outcome:
    """Run `algorithm` on `problem` until a budget ends it, in JAX's default dtype.

    The budgets are `max_evals`, `max_generations`, `target`, `stall` and `until_converged`.
    `gradient=False` keeps the algorithm from JAX's derivatives. With a `mesh`,
    the population is sharded over its devices.
    """
    budget = checked_budget(problem, budgets)
    if problem.on_host:
        raise TypeError("run is pure and cannot call a host function: use minimize or sweep.")
    dtype = search_dtype(dtype, problem.space)
    request = Request(
        problem, budget, x0, None, trace(problem, dtype), dtype, "", checked_gradient(gradient)
    )
    algorithm = request.adapted(request.chosen(algorithm))
    job = revised(request.job(algorithm), algorithm).replace(mesh=mesh)
    # Fixing the length would compile each new budget, which costs nothing under the user's `jit`.
    may_be_wide = can_target_accelerator()
    is_fixed = may_be_wide and (is_wide(jax.devices()[0]) or checks.is_traced(jnp.zeros(())))
    options = may_be_wide, budget.fixed_generations if is_fixed else None
    # A `jit` of its own for each structure, since a shared one would keep them all for good.
    whole_run = cache.get(
        (jax.tree.structure((job, algorithm)), options),
        lambda: jax.jit(partial(_whole_run, *options)),
    )
    outcome = whole_run(job, algorithm, key)
    return outcome.replace(x=job.space.assemble(outcome.x))


def _whole_run(
    may_be_wide: bool, generations: int | None, job: Job, algorithm: Algorithm, key: Array
) -> Outcome:
    def one_by_one(run: Run) -> Run:
        return loops.advance_until(job, algorithm, run, jnp.iinfo(run.state.generation.dtype).max)

    def in_blocks(run: Run) -> Run:
        if generations is None:
            block = partial(loops.take_steps, job, algorithm, steps=loops.block_length(job))
            return lax.while_loop(lambda run: run.stop == Stop.running, block, run)
        steps = job.start_rounds(algorithm, run.state) + generations
        return loops.take_steps(job, algorithm, run, steps, may_stop=False)

    begun = job.begin(algorithm, key)
    ended = by_platform(begun, cpu=one_by_one, wide=in_blocks) if may_be_wide else one_by_one(begun)
    outcome = job.conclude(algorithm, job.measure(algorithm, ended))
    return outcome.replace(x=job.space.unpack(outcome.x))
