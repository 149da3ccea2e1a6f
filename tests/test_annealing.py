"""The default on bits and permutations, against exact optima."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as ec
from bench import discrete
from evojax_core.core.promotion import numpys_rules
from evojax_core.operators.neighbours import Flips, Reorderings


@numpys_rules()
def neighbours(moves, x, each=400):
    def draw(words):
        rng, kinds = ec.Rng(words, x.dtype), jnp.repeat(jnp.arange(moves.kinds), each)
        return moves.of(x, rng).neighbours(x, kinds, rng)

    return np.array(jax.jit(draw)(jnp.array([1, 2], jnp.uint32))).reshape(moves.kinds, each, -1)


@pytest.mark.parametrize("n", [2, 30])
def test_every_move_gives_another_order_and_breaks_as_many_links_as_it_should(n):
    x = np.random.default_rng(0).permutation(n)
    found = np.argsort(x)[neighbours(Reorderings, jnp.array(x, float)).astype(int)]
    assert (np.sort(found) == np.arange(n)).all() and (found != np.arange(n)).any(axis=-1).all()
    broken = (abs(np.diff(found)) != 1).sum(axis=-1).max(axis=1)
    assert broken.tolist() == ([2, 4, 3, 3] * 3 if n > 2 else [0] * 12)


def test_a_rare_one_is_cleared_as_often_as_a_common_zero_is_set():
    x = np.arange(100) % 25 == 0
    found = neighbours(Flips, jnp.array(x, float)) > 0.5
    cleared, set_ = (x & ~found).sum(axis=-1), (~x & found).sum(axis=-1)
    assert np.all(cleared[:5].T == [1, 0, 1, 2, 1]) and np.all(set_[:5].T == [0, 1, 1, 1, 2])
    assert cleared[5].max() == 4 and set_[6].max() > 50 and (cleared + set_).min() > 0


@pytest.mark.slow
def test_a_tour_comes_close_to_the_optimum_where_a_descent_does_not():
    problem = discrete.tour(np.random.default_rng(20), 60)
    results = ec.sweep(problem, None, {"heat": [0, 1]}, runs=6)["fun"] / problem.optimum
    assert results.min() > 1 - 1e-9 and results[1].mean() < 1.01 < results[0].mean()


@pytest.mark.slow
def test_knapsacks():
    problem = discrete.knapsack(np.random.default_rng(20), 200)
    results = ec.sweep(problem, runs=4, max_evals=400_000)
    assert results["feasible"].all() and results["fun"].min() > 0.998 * problem.optimum

    rng = np.random.default_rng(0)  # the best load is one heavy prize, which nothing leads up to
    weight, value = (
        np.append(rng.integers(4, 150, 21), 397),
        np.append(rng.integers(10, 200, 21), 9999),
    )
    problem = ec.Problem(
        lambda x: -jnp.sum(x * value), ec.Bits(22), constraints=lambda x: jnp.sum(x * weight) - 400
    )
    assert (ec.sweep(problem, runs=10)["fun"] == -9999).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "space,calls", [(ec.Bits(3), 8), (ec.Permutation(4), 24), (ec.Bits(20), 200)]
)
def test_a_host_function_gets_no_point_twice(space, calls):
    fit = ec.minimize(ec.host(lambda x: np.sum(x != (np.arange(len(x)) % 2))), space, max_evals=200)
    assert fit.nfev == len(fit.evaluations.drop_duplicates()) == calls
    assert fit.fun == (0 if space.kind == "bits" else 2)
