"""The searches for dear functions, against closed forms, scipy and random search."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import rosen
from scipy.stats import multivariate_normal

import evojax_core as ec
from evojax_core.algorithms.frugal import gaussian_process
from evojax_core.core.promotion import numpys_rules

ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(6, 6)))[0]
BOX = ec.Box(-5, 5, 6)


def ellipsoid(x):
    return np.logspace(0, 6, 6) @ (ROTATION @ (x - 1)) ** 2


def rastrigin(x, rotation=1):
    z = np.dot(rotation, x - np.linspace(-4, 4, 6))
    return np.sum(z**2 + 10 - 10 * np.cos(2 * np.pi * z))


def tuning_loss(p):
    """Each optimiser has its own best rate, and the best one diverges soon beyond it."""
    best_rate, floor = {"sgd": (1e-1, 0.3), "adam": (1e-3, 0), "lion": (1e-4, 0.5)}[p["optimizer"]]
    miss = np.log10(p["rate"] / best_rate)
    loss = floor + miss**2 + np.log2(p["width"] / 48) ** 2 / 4 + (p["dropout"] - 0.2) ** 2
    return np.nan if miss > 1.5 else loss


TUNING = {"optimizer": ec.Choice(["sgd", "adam", "lion"]), "rate": ec.Box(1e-6, 1, log=True)}
TUNING |= {"width": ec.Box(2, 512, log=True, integer=True), "dropout": (0, 1)}


@pytest.mark.slow
def test_the_process_has_the_textbook_posterior_and_climbs_its_likelihood():
    rng = np.random.default_rng(0)
    x, new, known = rng.uniform(size=(30, 2)), rng.uniform(size=(5, 2)), np.arange(30) < 25
    y = np.sin(9 * x[:, 0]) + 0.05 * rng.normal(size=30)

    def covariance(a, b, logs):
        r = 5**0.5 * np.linalg.norm((a[:, None] - b) / np.exp(logs[:2]), axis=-1)
        return (1 + r + r**2 / 3) * np.exp(-r) + np.exp(logs[2]) * (r == 0)

    with jax.enable_x64(), numpys_rules():
        fit = jax.jit(
            lambda old: gaussian_process.fitted(jnp.array(x), y, known, np.zeros(2, bool), old)
        )
        steps = [gaussian_process.Hyperparameters.usual(2, np.dtype(float))]
        for _ in range(60):
            process, following = fit(steps[-1])
            steps.append(following)
        mean, explained = process._replace(is_unordered=np.zeros(2, bool)).foreseen(jnp.array(new))
        logs, first, level = np.array(steps[-2].logs), np.array(steps[0].logs), float(process.mean)
    x, y = x[known], y[known]
    gains = np.linalg.solve(covariance(x, x, logs), covariance(x, new, logs))
    np.testing.assert_allclose(mean, level + (y - level) @ gains, atol=1e-8)
    np.testing.assert_allclose(
        np.sum(np.square(explained), 1), np.sum(gains * covariance(x, new, logs), 0)
    )
    before, after = (
        multivariate_normal(0 * y, covariance(x, x, h)).logpdf(y) for h in (first, logs)
    )
    assert after > before + 5 and logs[1] > logs[0] + 1.5  # only the first coordinate matters


@pytest.mark.slow
@pytest.mark.parametrize("batch", [1, 4])
def test_the_default_tunes_far_better_than_random_search_and_repeats_no_point(batch):
    fn = ec.host(tuning_loss, batch=batch)
    fits = [ec.minimize(fn, TUNING, max_evals=80, seed=seed) for seed in range(9)]
    random = [ec.minimize(fn, TUNING, algorithm=ec.DE(80), max_evals=80, seed=s) for s in range(9)]
    assert np.median([fit.fun for fit in fits]) < 0.01 < 0.1 < np.median([r.fun for r in random])
    assert not any(fit.evaluations.duplicated().any() for fit in fits)


@pytest.mark.slow
def test_a_small_grid_is_evaluated_once_and_the_run_then_ends():
    space = {"a": ec.Choice(list("abcde")), "n": ec.Box(-1, 2, integer=True), "one": ec.Choice([7])}
    fit = ec.minimize(ec.host(lambda p: ord(p["a"]) * p["n"], batch=3), space)
    assert (fit.nfev, fit.stop, fit.x) == (20, "converged", {"a": "e", "n": -1, "one": 7})
    assert not fit.evaluations.duplicated().any()


@pytest.mark.slow
@pytest.mark.parametrize("batch", [1, 8])
def test_the_descent_needs_few_evaluations_in_valleys_and_at_bounds(batch):
    options = {"algorithm": ec.QuasiNewton(batch), "x0": np.zeros(6), "max_evals": 1200}
    for fn in (ellipsoid, rosen):
        fit = ec.minimize(ec.host(fn), BOX, target=1e-9, **options)
        assert fit.success and fit.nfev < (500 if batch == 1 else 1200)
    fit = ec.minimize(
        ec.host(lambda x: x[0] - x[1] + np.sum((x[2:] - x[1] / 2) ** 2)), BOX, **options
    )
    np.testing.assert_allclose(fit.x, [-5, 5, *[2.5] * 4], atol=1e-5)
    assert fit.stop == "converged"


@pytest.mark.slow
@pytest.mark.parametrize("batch", [1, 16])
def test_the_lines_solve_a_separable_function_and_soon_give_up_another(batch):
    lines = ec.CoordinateSearch(batch)
    assert ec.minimize(ec.host(rastrigin), BOX, algorithm=lines, target=1e-8).success
    fit = ec.minimize(ec.host(rastrigin), BOX, args=(ROTATION,), algorithm=lines)
    assert fit.stop == "converged" and fit.nit < 12


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [ec.CMAES(), ec.DE(24, CR=0.9)], ids=["CMAES", "DE"])
def test_the_surrogate_saves_evaluations_on_a_quadratic(algorithm):
    problem = ec.Problem(ellipsoid, BOX)
    plain, screened = (
        ec.sweep(problem, each, runs=5, target=1e-6, max_evals=40_000)["nfev"].median()
        for each in (algorithm, ec.Surrogate(algorithm))
    )
    assert screened < plain / 1.5


@pytest.mark.slow
def test_the_default_fills_its_batches_and_depends_on_their_size_alone():
    sizes = []
    batched = ec.host(lambda x: sizes.append(len(x)) or rosen(x.T), vectorized=True, batch=4)
    fit = ec.minimize(batched, BOX, max_evals=400)
    assert 400 / (4 * sum(-(-size // 4) for size in sizes)) > 0.95
    with ThreadPoolExecutor(4) as pool:
        assert ec.minimize(ec.host(rosen, pool), BOX, max_evals=400).evaluations.equals(
            fit.evaluations
        )


@pytest.mark.slow
def test_the_default_goes_deep_into_a_function_that_is_rugged_at_every_scale():
    def katsuura(x):
        scaled = (x - 1.234) @ ROTATION * 2.0 ** np.arange(1, 33)[:, None, None]
        teeth = np.tensordot(0.5 ** np.arange(1, 33), abs(scaled - scaled.round()), 1)
        return np.prod(1 + np.arange(1, 7) * teeth, axis=1) ** (10 / 6**1.2) - 1

    fn = ec.host(katsuura, vectorized=True)
    fits = [ec.minimize(fn, BOX, target=1e-5, max_evals=35_000, seed=seed) for seed in range(16)]
    # About 85% of runs succeed, and which ones depends on the last digit of their arithmetic.
    assert sum(fit.success for fit in fits) >= 10


@pytest.mark.slow
def test_cmaes_does_not_freeze_an_integer_on_a_log_scale():
    weights, best = np.logspace(0, 3, 10), np.array([3, 40, 700, 12, 5])

    def loss(p):
        return weights @ jnp.append(jnp.log(p["n"] / best), p["x"] - 1) ** 2

    space = {"n": ec.Box(1, 1000, 5, log=True, integer=True), "x": ec.Box(-5, 5, 5)}
    runs = ec.sweep(ec.Problem(loss, space), ec.CMAES(), runs=20, max_evals=20_000, target=1e-9)
    assert runs["success"].all()  # without a least deviation, about 12 succeed


@pytest.mark.slow
def test_the_default_keeps_to_constraints_on_a_small_budget():
    fit = ec.minimize(
        ec.host(np.sum), [(-2, 2)] * 2, constraints=lambda x: x @ x - 1, max_evals=300
    )
    assert fit.feasible and fit.fun == pytest.approx(-(2**0.5), abs=0.01)
    assert (fit.evaluations["violation"] > 0).any()
