"""What the drivers run when they are given no algorithm."""

from typing import Any

from evojax_core.algorithms.cmaes import default_pop_size, gaussian_for
from evojax_core.algorithms.ga import GA
from evojax_core.algorithms.portfolio import Portfolio
from evojax_core.algorithms.restarts import Restart
from evojax_core.core import checks
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.problem import Problem
from evojax_core.core.transitions import EVALS_PER_DIMENSION

_PORTFOLIO_DIM = 10_000  # beyond this, its large populations take too much memory


def default_algorithm(problem: Problem, max_evals: Any = None) -> Algorithm:
    """An algorithm for the problem's space, dimension and noise, and for the budget."""
    dim = problem.dim
    if problem.space.kind in ("bits", "permutation"):
        return GA() if problem.noisy else Restart(GA())
    if problem.noisy:
        # One long run, whose population is as large as the budget allows, averages noise out.
        if max_evals is None or checks.is_traced(max_evals):
            max_evals = EVALS_PER_DIMENSION * dim
        size = min(max_evals // (60 + 20 * dim), 512)
        return gaussian_for(dim)(pop_size=max(size, default_pop_size(dim)))
    if dim > _PORTFOLIO_DIM:
        return Restart(gaussian_for(dim)())
    portfolio = Portfolio(whole_generations=problem.on_host)
    if problem.space.whole().any():
        # Integers cut the space into many basins, which favours many short attempts.
        return portfolio.replace(favour=1.0, wide_share=0.15, de_share=0.1, give_up=3.0)
    return portfolio
