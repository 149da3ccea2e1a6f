"""`least_squares`, against closed forms, scipy and simulation."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from typer.testing import CliRunner

import evojax_core as ec
from bench import fit_problems, fits
from evojax_core.command import app
from evojax_core.fitting.jacobian import Jacobian
from evojax_core.fitting.uncertainty import uncertainty
from tests.conftest import jaxs_defaults

RNG = np.random.default_rng(0)
T = np.linspace(0, 4, 30)
SIGMA = 0.02 + 0.02 * T
Y = 2.5 * np.exp(-1.3 * T) + 0.5 + SIGMA * RNG.normal(size=30)
BOUNDS, START = [(0, 100), (0, 100), (-100, 100)], [2, 1, 1]
LOCAL = {"algorithm": ec.LevenbergMarquardt(), "x0": START}  # which compiles sooner


def model(t, a, k, c, xp=np):
    return a * xp.exp(-k * t) + c


def residuals(p, y):
    return model(T, *p, jnp) - y


def linear(p, design, y):
    return design @ p - y


@pytest.mark.xdist_group("decay")
@pytest.mark.parametrize("absolute", [False, True])
def test_a_weighted_fit_has_the_covariance_of_curve_fit(absolute):
    x, covariance = scipy.optimize.curve_fit(model, T, Y, START, SIGMA, absolute, xtol=1e-14)
    fit = ec.least_squares(
        residuals, BOUNDS, args=(Y,), weights=1 / SIGMA, absolute_sigma=absolute, **LOCAL
    )
    np.testing.assert_allclose(fit.x, x, rtol=1e-5)
    np.testing.assert_allclose(fit.covariance, covariance, rtol=1e-4)
    np.testing.assert_allclose(fit.stderr, np.diag(covariance) ** 0.5, rtol=1e-4)
    np.testing.assert_allclose(fit.residuals, (model(T, *fit.x) - Y) / SIGMA, atol=1e-10)
    assert fit.fun == pytest.approx(fit.residuals @ fit.residuals) and fit.dof == 27


@pytest.mark.xdist_group("decay")
def test_missing_values_bounds_and_fixed_parameters():
    weights, y = np.where(T < 3, 1.0, 0), np.where(T < 3, Y, np.nan)
    given = {"algorithm": ec.LevenbergMarquardt(), "x0": [2, 1, 0.3], "args": (y,)}
    fit = ec.least_squares(residuals, [(0, 9), (0, 1), (0.3, 0.3)], weights=weights, **given)
    basis, data = np.exp(-T[T < 3]), Y[T < 3] - 0.3
    (height,), (least,), *_ = np.linalg.lstsq(basis[:, None], data)
    np.testing.assert_allclose(fit.x, [height, 1, 0.3])
    np.testing.assert_allclose(
        fit.stderr, [(least / (len(data) - 1) / (basis @ basis)) ** 0.5, np.nan, 0]
    )
    assert fit.at_bound.tolist() == [False, True, False] and "bound, and so" in fit.message
    fit = ec.least_squares(residuals, BOUNDS, weights=np.ones(30), max_evals=300, **given)
    assert not fit.success and f"residual {len(data)} is" in fit.message and fit.nfev <= 300


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["soft_l1", "huber", "cauchy", "arctan"])
def test_robust_losses_are_scipys(loss):
    y = Y + 3 * (np.arange(30) % 9 == 4)
    known = scipy.optimize.least_squares(
        lambda p: model(T, *p) - y, [2.5, 1.3, 0.5], loss=loss, f_scale=0.1, ftol=1e-14, xtol=1e-14
    )

    def jacobian(p, y):
        return np.column_stack([np.exp(-p[1] * T), -p[0] * T * np.exp(-p[1] * T), T**0])

    for fn in (residuals, ec.host(lambda p, y: model(T, *p) - y, gradient=jacobian)):
        fit = ec.least_squares(fn, BOUNDS, args=(y,), loss=loss, f_scale=0.1, **LOCAL)
        assert fit.fun == pytest.approx(2 * known.cost, rel=1e-9) and fit.njev < 100


def test_robust_errors_match_the_scatter_of_repeated_experiments():
    """A tenth of the points are wild. The plain formula would give errors four times as large."""
    rng, squares, slopes, errors = np.random.default_rng(1), ec.Squares(None, "huber", 1.5), [], []
    design = np.column_stack([np.ones(80), np.linspace(-1, 1, 80)])
    for _ in range(300):
        y = rng.normal(size=80) * np.where(rng.uniform(size=80) < 0.1, 15, 1)
        x = scipy.optimize.least_squares(
            linear, [0, 0], lambda *_: design.copy(), loss="huber", f_scale=1.5, args=(design, y)
        ).x
        jacobian = Jacobian(design @ x - y, np.zeros(0), design, np.zeros((0, 2)), np.zeros(2), 0)
        found = uncertainty(x, np.outer([-9, 9], [1, 1]), np.ones(2, bool), jacobian, squares)
        slopes.append(x[1]), errors.append(found.covariance[1, 1] ** 0.5)
    assert np.mean(errors) == pytest.approx(np.std(slopes), rel=0.12)


@pytest.mark.slow
def test_parameters_that_cannot_be_told_apart_are_named_and_the_rest_keep_their_errors():
    def redundant(p):
        return model(T, p["a"] * p["b"], p["k"], p["c"] + p["d"], jnp) - Y

    bounds = dict.fromkeys(["a", "b", "k", "c", "d", "unused"], (0, 20))
    fit, known = (
        ec.least_squares(redundant, bounds),
        scipy.optimize.curve_fit(model, T, Y, START)[1],
    )
    assert "tell a and b apart" in fit.message and "tell c and d apart" in fit.message
    assert "with unused" in fit.message and fit.dof == 27 and fit.stop == "converged"
    assert fit.stderr.pop("k") == pytest.approx(known[1, 1] ** 0.5, rel=1e-3)
    assert set(fit.stderr.values()) == {np.inf}


@pytest.mark.slow
def test_an_equality_among_the_parameters_is_held_in_their_covariance():
    design = np.random.default_rng(2).uniform(size=(30, 3))
    y = design @ [0.2, 0.3, 0.5] + 0.05 * np.random.default_rng(3).normal(size=30)
    shares = ec.equality(lambda p: p.sum() - 1, 1e-10)
    fit = ec.least_squares(linear, [(0, 1)] * 3, args=(design, y), constraints=shares)
    reduced = design[:, :2] - design[:, 2:]
    x, (least,), *_ = np.linalg.lstsq(reduced, y - design[:, 2])
    np.testing.assert_allclose(fit.x[:2], x, atol=1e-7)
    expected = least / 28 * np.linalg.inv(reduced.T @ reduced)
    np.testing.assert_allclose(fit.covariance[:2, :2], expected, rtol=1e-5)


@pytest.mark.slow
def test_a_simulator_that_fails_in_places_is_fitted_within_its_budget_and_bounds():
    calls = []

    def simulate(p):
        calls.append(p.copy())
        return np.nan if p[1] > 30 else model(T, *p) - Y

    fit = ec.least_squares(ec.host(simulate), ([0, 0, -100], [100] * 3), max_evals=3000)
    x, covariance = scipy.optimize.curve_fit(model, T, Y, START, xtol=1e-14)
    np.testing.assert_allclose([fit.x, fit.stderr], [x, np.diag(covariance) ** 0.5], rtol=1e-4)
    assert len(calls) == fit.nfev <= 3000 and fit.njev == 0 and np.min(calls, axis=0)[1] >= 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["three gaussians", "two periods", "hahn1", "duffing"])
@jaxs_defaults()
def test_hard_fits_need_no_start(name):
    case = fit_problems.HELD_OUT[name]
    problem = case.problem(name)
    least, _ = fits.scipys_fit(problem, np.array(case.truth, float))
    assert (ec.sweep(problem, runs=10)["fun"] <= least * (1 + 1e-6)).sum() >= 9


@pytest.mark.slow
def test_a_narrow_valley_between_infinite_bounds():
    days, y = 2_460_000 + T / 4, 5 * T + np.random.default_rng(4).normal(size=30)
    slope, covariance = np.polyfit(T / 4, y, 1, cov=True)

    def line(p):
        return p[0] * days + p[1] - y

    local = {"algorithm": ec.LevenbergMarquardt(), "x0": [1, 1]}
    for fn, options in ((line, {}), (line, local), (ec.host(line), local)):
        fit = ec.least_squares(fn, [(None, None)] * 2, **options)
        assert fit.x[0] == pytest.approx(slope[0], rel=1e-4)
        assert fit.stderr[0] == pytest.approx(covariance[0, 0] ** 0.5, rel=0.01)


@pytest.mark.slow
def test_a_root_of_a_zero_dose_does_not_spoil_the_jacobian():
    def hill(p):
        return p[0] + p[1] / (1 + (T / p[2]) ** 0.7) - Y

    known = scipy.optimize.least_squares(hill, [0, 3, 1], xtol=1e-15, ftol=1e-15)
    fit = ec.least_squares(hill, [(-50, 50), (0, 99), (0, 99)], **LOCAL)
    assert fit.fun == pytest.approx(2 * known.cost, rel=1e-10) and fit.njev < 100


@pytest.mark.xdist_group("decay")
def test_a_fit_that_was_cut_short_says_so():
    options = {"args": (Y,), "weights": 1 / SIGMA, "algorithm": ec.LevenbergMarquardt()}
    short, whole = (
        ec.least_squares(residuals, BOUNDS, x0=START, max_generations=n, **options) for n in (1, 30)
    )
    assert "not reached an optimum" in short.message and "optimum" not in whole.message


@pytest.mark.parametrize(
    "fn,bounds,options,cause",
    [
        (lambda p: jnp.sum(p**2), BOUNDS, {}, "not their sum of squares"),
        (ec.host(lambda p: p @ p), BOUNDS, {}, "not their sum of squares"),
        (ec.host(lambda p: p - [0, np.nan, 0]), BOUNDS, {}, "Residual 1 is NaN"),
        (lambda p: None, BOUNDS, {}, "lack a return"),
        (lambda p: p, ([0, 1], [5, 10]), {}, "could be two"),
        (lambda p: p, BOUNDS, {"weights": [1, 2]}, "one for each weight"),
        (lambda p: jnp.outer(p, p[:2]), BOUNDS, {"weights": np.ones((2, 3))}, r"shape \(3, 2\)"),
        (lambda p: p, BOUNDS, {"weights": [1, np.inf, 1]}, "weight 1 is inf"),
        (lambda p: p, BOUNDS, {"loss": "Hubert"}, "Did you mean 'huber'"),
        (lambda p: p, BOUNDS, {"sigma": 1}, "weights=1 / sigma"),
    ],
)
def test_mistakes_are_named(fn, bounds, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        ec.least_squares(fn, bounds, **options)


@pytest.mark.slow
def test_a_fit_from_a_config(tmp_path, monkeypatch):

    monkeypatch.setattr(app, "cached_compilations", contextlib.nullcontext)
    (tmp_path / "model.py").write_text(
        f"import jax.numpy as jnp\nweights = {(1 / SIGMA).tolist()}\n"
        "def residuals(p, t, y): return p['a'] * jnp.exp(-p['k'] * t) + p['=c'] - y\n"
    )
    (tmp_path / "fit.toml").write_text(
        'task = "fit"\n[problem]\nresiduals = "model.py:residuals"\nweights = "model.py:weights"\n'
        f"args = {[T.tolist(), Y.tolist()]}\n"
        'space = { a = [0, 100], k = { lower = 1e-3, upper = 100, log = true }, "=c" = [-9, 9] }\n'
    )
    line = ["run", str(tmp_path / "fit.toml"), "--out", str(tmp_path / "out")]
    shown = CliRunner().invoke(app.app, line, catch_exceptions=False)
    assert shown.exit_code == 0 and "27 degrees of freedom" in shown.stdout
    x, covariance = scipy.optimize.curve_fit(model, T, Y, START, SIGMA, xtol=1e-14)
    table = pd.read_csv(tmp_path / "out/parameters.csv")
    assert table["parameter"].tolist() == ["a", "k", "'=c"]
    np.testing.assert_allclose(table[["value", "stderr"]].T, [x, np.diag(covariance) ** 0.5], 1e-4)
    assert CliRunner().invoke(app.app, ["verify", line[-1]]).exit_code == 0


@pytest.mark.slow
def test_robust_errors_are_those_of_statsmodels():
    """The figures are `RLM(y, design, M=HuberT()).fit()`'s, and `f_scale` is its own cutoff."""
    design = np.column_stack([np.ones(40), np.linspace(0, 1, 40)])
    noise = np.random.default_rng(0).normal(size=40) * np.where(np.arange(40) % 9 == 0, 8, 0.5)
    options = {"args": (design, design @ [1, 2] + noise), "loss": "huber", "f_scale": 0.6244089178}
    fit = ec.least_squares(linear, [(-9, 9)] * 2, algorithm=ec.LevenbergMarquardt(), **options)
    np.testing.assert_allclose(fit.x, [1.00244193, 1.97273814], rtol=1e-6)
    np.testing.assert_allclose(fit.stderr, [0.1637443, 0.28181271], rtol=1e-6)


@pytest.mark.slow
def test_a_rule_for_reverse_mode_does_not_bar_the_jacobian():
    exp = jax.custom_vjp(jnp.exp)
    exp.defvjp(lambda z: (jnp.exp(z),) * 2, lambda value, weight: (value * weight,))
    fit = ec.least_squares(lambda p: p[0] * jax.jit(exp)(-p[1] * T) + p[2] - Y, BOUNDS, **LOCAL)
    np.testing.assert_allclose(fit.x, scipy.optimize.curve_fit(model, T, Y, START)[0], rtol=1e-5)
    assert 0 < fit.njev < 30


@pytest.mark.slow
def test_a_host_fit_takes_named_parameters_of_every_kind_and_a_start_point():
    def by_name(p):
        return model(T, p["a"], p["k"], p["halves"] / 2) - Y

    space = {"a": (0, None), "k": ec.Box(1e-3, 1e3, log=True), "halves": ec.Box(0, 5, integer=True)}
    fit = ec.least_squares(
        ec.host(by_name), space, x0={"a": 2, "k": 1, "halves": 1}, max_evals=2000
    )
    known = scipy.optimize.curve_fit(lambda t, a, k: model(t, a, k, 0.5), T, Y, [2, 1])[0]
    np.testing.assert_allclose([fit.x["a"], fit.x["k"]], known, rtol=1e-5)
    assert fit.x["halves"] == 1
