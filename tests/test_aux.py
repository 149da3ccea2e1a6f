"""What an objective returns beside its value, and the state that it carries."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest

import evojax_core as ec
from tests.conftest import compiling_nothing

KEY, BOX, slow = jax.random.key(0), ec.Box(-1, 1, 3), pytest.mark.slow


def measured(x):
    value = ((x - 0.3) ** 2).sum()
    return value, {"double": 2 * value, "positive": (x > 0).sum(), "point": x}


def assert_is_of(fit):
    assert fit.aux["double"] == pytest.approx(2 * fit.fun) and fit.aux["positive"] == 3
    np.testing.assert_array_equal(fit.aux["point"], fit.x)


@pytest.mark.parametrize(
    "algorithm",
    [ec.DE(8), pytest.param(ec.OpenES(8), marks=slow), pytest.param(None, marks=slow)],
    ids=["DE", "OpenES", "default"],
)
@pytest.mark.parametrize("mark", [lambda fn: fn, ec.host], ids=["traced", "host"])
def test_aux_is_that_of_the_answer(algorithm, mark):
    problem, options = ec.Problem(mark(measured), BOX, has_aux=True), {"max_evals": 700}
    fit = ec.minimize(problem, algorithm=algorithm, history=True, **options)
    assert_is_of(fit)
    assert isinstance(fit.aux["positive"], np.integer) and problem(fit.x) == pytest.approx(fit.fun)
    np.testing.assert_allclose(fit.history["best_aux.double"], 2 * fit.history["best_f"])
    if isinstance(algorithm, ec.OpenES):  # its members are the candidates
        np.testing.assert_allclose(fit.history["mean_aux.double"], 2 * fit.history["mean_f"])
    results = ec.sweep(problem, algorithm, runs=2, history=True, **options)
    np.testing.assert_allclose(results["aux.double"], 2 * results["fun"])
    assert "aux.point" not in results and results["mean_aux.double"].dims == ("run", "generation")
    assert ec.best(results).aux["positive"] == 3
    assert ec.plot.convergence(results, value="mean_aux.positive").axes[0].lines
    plt.close("all")


def test_run_and_the_estimate_return_aux_as_jax_does():
    problem = ec.Problem(measured, BOX, has_aux=True)
    outcome = ec.run(problem, ec.OpenES(8), KEY, max_generations=60, history=True)
    assert_is_of(jax.tree.map(np.asarray, outcome))
    np.testing.assert_allclose(outcome.history["mean_aux.double"], 2 * outcome.history["mean_f"])
    x = jnp.ones(3)
    found, slope = ec.es_value_and_grad(measured, has_aux=True, pop_size=2000)(x, key=KEY)
    jax.tree.map(np.testing.assert_array_equal, found, measured(x))
    np.testing.assert_allclose(slope, 1.4, atol=0.25)


@slow
@pytest.mark.parametrize("mark", [lambda fn: fn, ec.host], ids=["traced", "host"])
def test_a_fit_has_aux(mark):
    t = np.arange(5.0)
    fn = mark(lambda p: (p[0] * t + p[1] - (2 * t + 1), p[0] * t))
    fit = ec.least_squares(fn, [(-5, 5)] * 2, has_aux=True)
    np.testing.assert_allclose(fit.aux, 2 * t, atol=1e-6)


def test_a_host_functions_aux_may_be_anything_and_its_scalars_are_stored(tmp_path):
    def train(x):
        if x[0] < -0.5:
            return np.nan, {}
        return measured(x)[0], {"epochs": 3, "loss": measured(x)[0], "model": object()}

    options = {"algorithm": ec.DE(8), "has_aux": True, "max_evals": 700, "history": True}
    with ThreadPoolExecutor(2) as pool:
        fit = ec.minimize(ec.host(train, pool), BOX, out=tmp_path, **options)
    assert type(fit.aux["model"]) is object and fit.aux["loss"] == fit.fun
    np.testing.assert_array_equal(fit.evaluations["aux.loss"], fit.evaluations["fun"])
    assert fit.evaluations.equals(ec.load_evaluations(tmp_path))
    again = ec.minimize(ec.host(train), BOX, out=tmp_path, **options)
    assert again.aux == {"epochs": 3, "loss": fit.fun} and again.history.equals(fit.history)
    reused = {"point": np.zeros(3)}

    def refilling(x):
        reused["point"][:] = x
        return measured(x)[0], reused

    fit = ec.minimize(ec.host(refilling), BOX, **options)
    np.testing.assert_array_equal(fit.aux["point"], fit.x)
    rows = ec.host(lambda x: (measured(x.T[0])[0] + x[:, 1], {"y": x[:, 1]}), vectorized=True)
    fit = ec.minimize(rows, BOX, **options)
    assert fit.aux == {"y": fit.x[1]}


def test_an_interrupted_host_sweep_keeps_the_aux_that_it_paid_for(tmp_path):
    calls = []

    def fragile(x):
        calls.append(x)
        if len(calls) == 21:
            raise KeyboardInterrupt
        return measured(x)

    problem = ec.Problem(ec.host(fragile), BOX, has_aux=True)
    options = {"runs": 2, "max_evals": 700, "history": True}
    with pytest.raises(KeyboardInterrupt):
        ec.sweep(problem, ec.DE(8), out=tmp_path, **options)
    resumed = ec.sweep(problem, ec.DE(8), out=tmp_path, **options)
    assert resumed.equals(ec.sweep(problem, ec.DE(8), **options))
    assert resumed.equals(ec.load_results(tmp_path))


def tallied(x, key, seen, weight):
    value = jnp.where(x[0] < -0.5, jnp.nan, weight * measured(x)[0] + seen["generations"])
    return value + 0 * jax.random.normal(key), {"x": x + 0 * value, "one": 1}


def tally(seen, aux):
    return {"generations": seen["generations"] + 1, "sum": seen["sum"] + aux["x"].mean(axis=0)}


SEEN = ec.Carry({"generations": 0, "sum": np.zeros(3)}, tally)
TALLIED = ec.Problem(tallied, BOX, (2.0,), noisy=True, has_aux=True, carry=SEEN)


def test_a_carry_passes_from_each_generation_to_the_next():
    es, means = ec.OpenES(8, 0.01), [np.zeros(3)]
    options = {"algorithm": es, "x0": np.zeros(3), "max_generations": 9}
    fit = ec.minimize(TALLIED, callback=lambda fit: means.append(fit.x), **options)
    # Mirrored candidates average to the mean that they were drawn around.
    np.testing.assert_allclose(fit.carry["sum"], np.sum(means[:-1], axis=0), rtol=1e-5)
    assert fit.carry["generations"] == 10 and fit.aux["one"] == 1
    assert fit.fun == pytest.approx(2 * measured(fit.x)[0] + 10)
    other = TALLIED.replace(carry=ec.Carry(fit.carry, lambda seen, aux: tally(seen, aux)))
    with compiling_nothing():
        assert ec.minimize(other, callback=lambda fit: 0, **options).carry["generations"] == 20
    later = ec.minimize(TALLIED, algorithm=es, state=fit.state, max_generations=12)
    assert later.carry["generations"] == 13


def test_failed_candidates_do_not_spoil_a_carry_and_each_run_has_its_own(tmp_path):
    options = {"x0": [-0.5, 0, 0], "max_generations": 9, "runs": 3, "out": tmp_path}
    results = ec.sweep(TALLIED, ec.OpenES(8, 0.01), **options)
    assert (results["nfail"] > 0).all() and len(np.unique(results["carry.sum"][:, 1])) == 3
    winner = ec.best(ec.load_results(tmp_path))
    np.testing.assert_array_equal(winner.carry["sum"], results["carry.sum"][winner.run])
    assert np.isfinite(winner.carry["sum"]).all()
    doubled = ec.Carry(SEEN.initial, lambda seen, aux: tally(tally(seen, aux), aux))
    with pytest.raises(ec.StorageError, match="objective was"):
        ec.sweep(TALLIED.replace(carry=doubled), ec.OpenES(8, 0.01), **options)


@slow
def test_with_a_carry_no_value_from_the_past_stands():
    """The objective rises with each generation, so the first would otherwise never be beaten."""
    carry = ec.Carry(0.0, lambda level, aux: level + 1)
    fit = ec.minimize(
        lambda x, level: (measured(x)[0] + level, None),
        BOX,
        algorithm=ec.DE(20),
        has_aux=True,
        carry=carry,
        max_generations=99,
    )
    assert fit.fun == pytest.approx(100, abs=1e-6) and fit.nfev == 20 + 99 * 40 + 1


@pytest.mark.parametrize(
    "fn,options,words",
    [
        (measured, {}, "give has_aux=True"),
        (lambda x: x[0], {"has_aux": True}, r"the pair \(value, aux\)"),
        (lambda x: x[:2], {"has_aux": True}, r"the pair \(value, aux\)"),
        (ec.host(lambda x: x[0]), {"has_aux": True}, r"the pair \(value, aux\)"),
        (lambda x: (x[0], {"why": "fell"}), {"has_aux": True}, "aux.why is 'fell'"),
        (measured, {"carry": SEEN}, "give has_aux=True"),
        (measured, {"carry": {"n": 0}, "has_aux": True}, r"Carry\(initial, update\)"),
        (measured, {"carry": SEEN, "has_aux": True}, r"measured\(x, carry\)"),
        (lambda x, n, key: 0, {"carry": SEEN, "has_aux": True, "noisy": True}, "key comes second"),
        (ec.host(measured), {"carry": SEEN, "has_aux": True}, "traced objective"),
        (
            lambda x, n: (x[0], x[1]),
            {"carry": ec.Carry(0, lambda n, aux: aux.sum()), "has_aux": True},
            "such as 0.0",
        ),
        (
            lambda x, n: (x[0], x[1]),
            {"carry": ec.Carry(0.0, lambda n, aux: n + aux), "has_aux": True},
            r"into float\d+\[16\]",
        ),
    ],
)
def test_a_mistake_is_named(fn, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        ec.minimize(fn, BOX, algorithm=ec.DE(8), **options)
