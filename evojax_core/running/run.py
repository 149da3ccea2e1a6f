"""One whole run as a pure function, for users' own `jit` and `vmap`."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from evojax_core.core.algorithm import Algorithm
from evojax_core.core.dtypes import search_dtype
from evojax_core.core.problem import Problem
from evojax_core.engines.programs import cache
from evojax_core.running.request import Request, checked_budget
from evojax_core.running.revision import revised
from evojax_core.running.step import Job, Outcome
from evojax_core.tracing.precision import trace


def run(
    problem: Problem,
    algorithm: Algorithm | None,
    key: Array,
    *,
    x0: Any = None,
    dtype: Any = None,
    mesh: jax.sharding.Mesh | None = None,
    **budgets: Any,
) -> Outcome:
    """Run `algorithm` on `problem` until a budget ends it, in JAX's default dtype.

    The budgets are `max_evals`, `max_generations`, `target`, `stall` and `until_converged`.
    With a `mesh`, the population is sharded over its devices.
    """
    budget = checked_budget(problem, budgets)
    if problem.on_host:
        raise TypeError("run is pure and cannot call a host function: use minimize or sweep.")
    dtype = search_dtype(dtype, problem.space)
    request = Request(problem, budget, x0, None, trace(problem, dtype), dtype)
    algorithm = request.adapted(request.chosen(algorithm))
    job = revised(request.job(), algorithm).replace(mesh=mesh)
    # A `jit` of its own for each structure, since a shared one would keep them all for good.
    whole_run = cache.get(
        jax.tree.structure((job, algorithm)), lambda: jax.jit(partial(_whole_run))
    )
    outcome = whole_run(job, algorithm, key)
    return outcome.replace(x=job.space.assemble(outcome.x))


def _whole_run(job: Job, algorithm: Algorithm, key: Array) -> Outcome:
    begun = job.begin(algorithm, key)
    ended = job.advance(algorithm, begun, jnp.iinfo(begun.state.generation.dtype).max)
    outcome = job.conclude(algorithm, job.measure(algorithm, ended))
    return outcome.replace(x=job.space.unpack(outcome.x))
