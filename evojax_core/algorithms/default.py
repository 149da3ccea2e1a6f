"""What the drivers run when they are given no algorithm."""

import math
from typing import Any

from evojax_core.algorithms.annealing import Annealing
from evojax_core.algorithms.cmaes import default_pop_size, gaussian_for
from evojax_core.algorithms.frugal.batches import whole_batches
from evojax_core.algorithms.frugal.bayesian import Bayesian
from evojax_core.algorithms.frugal.opening import MODELLED, Opening
from evojax_core.algorithms.ga import GA
from evojax_core.algorithms.pareto.nsga import NSGA3
from evojax_core.algorithms.pareto.smsemoa import MOST_RIVALS, SMSEMOA
from evojax_core.algorithms.portfolio import Portfolio
from evojax_core.algorithms.restarts import Restart
from evojax_core.core import checks
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.problem import Problem
from evojax_core.core.transitions import EVALS_PER_DIMENSION

FRONT_SIZE = 100
_PORTFOLIO_DIM = 10_000  # beyond this, its large populations take too much memory
_OPENING_DIM = 100  # beyond this, its models take too long, and learn too little


def default_algorithm(problem: Problem, max_evals: Any = None) -> Algorithm:
    """An algorithm for the problem's space, dimension and noise, and for the budget."""
    dim, batch = problem.dim, problem.marked.batch
    if problem.is_multi_objective:
        return default_for_front(problem, max_evals)
    if problem.space.kind in ("bits", "permutation"):
        if problem.varies:
            return GA()
        return Annealing(whole_batches(4, batch), memory=1024) if problem.on_host else Annealing()
    if max_evals is None or checks.is_traced(max_evals):
        max_evals = EVALS_PER_DIMENSION * dim
    if problem.varies:
        # One long run, whose population is as large as the budget allows, averages noise out.
        size = max(min(max_evals // (60 + 20 * dim), 512), default_pop_size(dim))
        return gaussian_for(dim)(pop_size=whole_batches(size, batch))
    size = None if batch == 1 else whole_batches(default_pop_size(dim), batch)
    if dim > _PORTFOLIO_DIM:
        return Restart(gaussian_for(dim)(size))
    portfolio = Portfolio(size, whole_generations=problem.on_host)
    is_dear = _is_dear(problem, max_evals)
    if not problem.space.real().all():
        # Integers cut the space into many basins, which favours many short attempts.
        portfolio = portfolio.replace(favour=1.0, wide_share=0.15, de_share=0.1, give_up=3.0)
    elif is_dear:  # the opening's descents do most of what the small populations would
        portfolio = portfolio.replace(local_share=0.05)
    if not is_dear:
        return portfolio
    # A traced function's program would hold the whole opening, of which only the model would play.
    return Opening(portfolio, batch) if problem.on_host else Bayesian()


def default_for_front(problem: Problem, max_evals: Any, size: int = FRONT_SIZE) -> Algorithm:
    """For `size` points. Its first generation must not depend on the number of objectives."""
    if max_evals is None or checks.is_traced(max_evals):
        max_evals = EVALS_PER_DIMENSION * problem.dim
    size, is_numeric = max(size, FRONT_SIZE), problem.space.kind in ("box", "unbounded")
    # Powers of two, so that most budgets share a program.
    scale = 2 ** int(math.log2(max(max_evals, 256)))
    offspring = whole_batches(min(scale // 64, size // 4), problem.marked.batch)
    # A `host` function may turn out to have more objectives than it seems to.
    is_too_large = (len(problem.signs) > 2 or problem.on_host) and size + offspring > MOST_RIVALS
    return (NSGA3 if is_too_large else SMSEMOA)(
        size,
        offspring=offspring,
        parents=min(scale // 32, size),
        variation="mixed" if is_numeric else "genetic",
        memory=1024 if problem.on_host or not problem.space.real().any() else 0,
    )


def _is_dear(problem: Problem, max_evals: int) -> bool:
    """Whether evaluations are worth saving by models, and no derivative saves more of them."""
    if problem.space.kind != "box" or problem.dim > _OPENING_DIM or problem.squares is not None:
        return False
    if problem.on_host:
        return not problem.marked.gradient
    return max_evals <= MODELLED and not problem.space.real().all()
