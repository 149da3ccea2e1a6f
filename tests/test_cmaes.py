import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as ec

# pycma 4.6's median evaluations to 1e-8, from bench/cmaes_evaluations.py.
PYCMA = {10: [1501, 4091, 5546], 30: [4103, 27651, 35435]}


def quadratic_or_valley(x, rotation, scales, valley):
    rosenbrock = jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)
    return jnp.where(valley, rosenbrock, jnp.sum(scales * (x @ rotation) ** 2))


def problem(dim, condition=1.0, valley=False, rotated=True):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(dim, dim)))[0]
    args = rotation if rotated else np.eye(dim), np.geomspace(1, condition, dim), np.array(valley)
    return ec.Problem(quadratic_or_valley, ec.Box(-100, 100, dim), args)


def evaluations(problem, algorithm, **options):
    results = ec.sweep(problem, algorithm, x0=[3.0] * problem.dim, target=1e-8, **options)
    assert results["success"].mean() > 0.7
    return np.median(results["evals_to_target"][results["success"]])


@pytest.mark.parametrize("dim", [10, 30])
@pytest.mark.slow
def test_as_few_evaluations_as_pycma(dim):
    cases = problem(dim), problem(dim, 1e6), problem(dim, valley=True)
    found = [evaluations(case, ec.CMAES(sigma=1.0)) for case in cases]
    assert np.all(np.divide(found, PYCMA[dim]) <= 1.15)


def test_an_ellipsoid_of_condition_1e14():
    assert ec.sweep(problem(10, 1e14), ec.CMAES(sigma=1.0), x0=[3.0] * 10, target=1e-8)[
        "success"
    ].all()


@pytest.mark.slow
def test_the_separable_form_learns_axis_scales_sooner():
    aligned = problem(30, 1e6, rotated=False)
    separable, full = (
        evaluations(aligned, kind(sigma=1.0), runs=5) for kind in (ec.SepCMAES, ec.CMAES)
    )
    assert separable < full / 2


@pytest.mark.parametrize("n", [4, 64], ids=["full", "low rank"])
def test_updates_equal_the_tutorials_on_the_covariance_itself(n):
    """Equations (41) to (47) and (49) to (58) of arXiv 1604.00772, with C written out."""
    size = 8
    raw = np.log((size + 1) / 2) - np.log(np.arange(1, size + 1))
    good, bad = raw[raw > 0], raw[raw < 0]
    mu, mu_bad = good.sum() ** 2 / (good**2).sum(), bad.sum() ** 2 / (bad**2).sum()
    c1, cs = 2 / ((n + 1.3) ** 2 + mu), (mu + 2) / (n + mu + 5)
    cmu, cc = (
        2 * (0.25 + mu + 1 / mu - 2) / ((n + 2) ** 2 + mu),
        (4 + mu / n) / (n + 4 + 2 * mu / n),
    )
    alpha = min(1 + c1 / cmu, 1 + 2 * mu_bad / (mu + 2), (1 - c1 - cmu) / (n * cmu))
    w = np.concatenate([good / good.sum(), -alpha * bad / bad.sum()])
    chi = n**0.5 * (1 - 1 / (4 * n) + 1 / (21 * n**2))
    mean, sigma, cov, ps, pc = np.ones(n), 0.5, np.eye(n), np.zeros(n), np.zeros(n)

    cma = ec.CMAES(size, sigma)
    with jax.enable_x64():
        state = cma.init(jax.random.key(0), ec.Unbounded(mean))
        for generation in range(1, 30):
            root = np.asarray(state.factor) / sigma  # of `cov`, as checked below; any root will do
            x, state = cma.ask(state)
            fitness = np.cumsum(x - 9, axis=1) ** 2 @ np.arange(1.0, n + 1)
            state = cma.tell(state, fitness)
            y = (np.asarray(x)[np.argsort(fitness)] - mean) / sigma
            z, step = np.linalg.solve(root, y.T).T, w.clip(0) @ y
            mean = mean + sigma * step
            ps = (1 - cs) * ps + (cs * (2 - cs) * mu) ** 0.5 * (w.clip(0) @ z)
            length = np.linalg.norm(ps) / chi
            h = length / (1 - (1 - cs) ** (2 * generation)) ** 0.5 < 1.4 + 2 / (n + 1)
            pc = (1 - cc) * pc + h * (cc * (2 - cc) * mu) ** 0.5 * step
            active = np.where(w < 0, w * n / (z**2).sum(axis=1).clip(1e-6), w)
            cov = (1 + c1 * (1 - h) * cc * (2 - cc) - c1 - cmu * w.sum()) * cov
            cov += c1 * np.outer(pc, pc) + cmu * (y.T * active) @ y
            sigma *= np.exp(cs / (1 + cs) * (length - 1))
            np.testing.assert_allclose(state.mean, mean, rtol=1e-9)
            np.testing.assert_allclose(state.factor @ state.factor.T, sigma**2 * cov, rtol=1e-7)
