"""`minimize` with no algorithm and no tuning."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as ec
from bench import wide_boxes

CONSTRAINED = ["g01", "g04", "g06", "g07", "g08", "g09"]
CONSTRAINED += ["pressure_vessel", "tension_spring", "welded_beam"]


@pytest.mark.parametrize("name", CONSTRAINED)
@pytest.mark.slow
def test_constrained_problems(name):
    problem = ec.problems.get(name)
    results = ec.sweep(problem, runs=25)
    close = abs(results["fun"] / problem.optimum - 1) <= 1e-4
    assert (close & results["feasible"]).sum() >= 23


@pytest.mark.slow
def test_equality_constraints():
    """CEC 2006 g05, whose feasible set is a curve in four dimensions."""

    def balance(x):
        a, b = x[2], x[3]
        first = 1000 * (jnp.sin(-a - 0.25) + jnp.sin(-b - 0.25)) + 894.8 - x[0]
        second = 1000 * (jnp.sin(a - 0.25) + jnp.sin(a - b - 0.25)) + 894.8 - x[1]
        return [first, second, 1000 * (jnp.sin(b - 0.25) + jnp.sin(b - a - 0.25)) + 1294.8]

    problem = ec.Problem(
        lambda x: 3 * x[0] + 1e-6 * x[0] ** 3 + 2 * x[1] + 2e-6 / 3 * x[1] ** 3,
        [(0, 1200)] * 2 + [(-0.55, 0.55)] * 2,
        constraints=[ec.equality(balance), lambda x: abs(x[3] - x[2]) - 0.55],
    )
    results = ec.sweep(problem, runs=25)
    assert ((abs(results["fun"] / 5126.4967 - 1) < 1e-4) & results["feasible"]).sum() >= 23


@pytest.mark.parametrize("name", ["exponential", "rational", "peaks"])
@pytest.mark.slow
def test_badly_scaled_fits(name):
    assert wide_boxes.solved(name, runs=10) >= 9


@pytest.mark.slow
def test_it_solves_what_only_one_of_its_members_can():
    def fn(x, separable):
        rastrigin, ellipsoid = ec.problems.get("rastrigin", 10, shifted=True), jnp.cumsum(x - 1)
        return jnp.where(separable, rastrigin(x), jnp.sum(np.logspace(0, 10, 10) * ellipsoid**2))

    for separable in (True, False):
        problem = ec.Problem(fn, ec.Box(-5.12, 5.12, 10), (np.array(separable),))
        assert ec.sweep(problem, runs=10, target=1e-8)["success"].sum() >= 9


@pytest.mark.parametrize("name", ["g13", "g21"])
@pytest.mark.slow
def test_equalities_with_several_basins(name):
    problem = ec.problems.get(name)
    assert ec.sweep(problem, runs=25, target=problem.optimum + 1e-4)["success"].sum() >= 24


@pytest.mark.slow
def test_hock_schittkowski_71_with_an_integer():
    problem = ec.Problem(
        lambda x: x[0] * x[3] * x[:3].sum() + x[2],
        ec.Box(1, 5, 4, integer=[True, False, False, False]),
        constraints=[lambda x: 25 - jnp.prod(x), ec.equality(lambda x: x @ x - 40)],
    )
    np.testing.assert_allclose(ec.sweep(problem, runs=50)["fun"], 17.0140173, rtol=1e-5)


@pytest.mark.slow
def test_the_fifty_weights_of_least_variance():
    rng = np.random.default_rng(0)
    returns = rng.normal(size=(60, 50)) + 2 * rng.normal(size=(60, 1))
    covariance, budget = returns.T @ returns / 60, ec.equality(lambda w: w.sum() - 1)
    problem = ec.Problem(lambda w: w @ covariance @ w, ec.Box(-5, 5, 50), constraints=budget)
    least = 1 / np.linalg.solve(covariance, np.ones(50)).sum()
    assert ec.sweep(problem, runs=16, target=least)["success"].all()
    # Each step of SQP takes as long as a hundred evaluations here, and the first descent is right.
    assert ec.minimize(problem).njev < 10_000


@pytest.mark.slow
def test_a_cluster_of_nineteen_atoms():
    problem = ec.problems.get("lennard_jones", 3 * 19)
    assert ec.sweep(problem, runs=10, target=-72.65978)["success"].all()


def test_the_choice_follows_the_space_and_the_noise():
    def chosen(space, **options):
        return type(ec.default_algorithm(ec.Problem(jnp.sum, space, **options)))

    assert chosen([(0, 1)]) is ec.Portfolio and chosen([(0, 1)], noisy=True) is ec.CMAES
    assert chosen(ec.Box(0, 1, 500), noisy=True) is ec.SepCMAES
    fit = ec.minimize(jnp.sum, ec.Bits(40), maximize=True, max_evals=20_000)
    assert fit.x.all() and fit.nfev == 20_000


def test_a_thousand_fits_at_once():
    t, truth = np.linspace(0, 3, 12), np.random.default_rng(0).uniform(0.5, 3, (1000, 2))

    def fit(data, key):
        problem = ec.Problem(
            lambda p: jnp.sum((p[0] * jnp.exp(-p[1] * t) - data) ** 2), [(0, 5)] * 2
        )
        return ec.run(problem, ec.CMAES(), key, max_generations=120).x

    data = truth[:, :1] * np.exp(-truth[:, 1:] * t)
    found = jax.jit(jax.vmap(fit))(data, jax.random.split(jax.random.key(0), 1000))
    np.testing.assert_allclose(found, truth, rtol=1e-3)
