import itertools
import multiprocessing
import threading
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import rosen

import evojax_core as ec

DE, BOUNDS = ec.DE(12), [(-2, 2)] * 3
pytestmark = pytest.mark.xdist_group("host")


def minimize(fn, **options):
    return ec.minimize(fn, BOUNDS, **{"algorithm": DE, "max_evals": 500} | options)


@pytest.mark.parametrize(
    "algorithm", [DE, ec.ES(12, mu=3), ec.LSHADE(), ec.IPOP(doublings=1)], ids=repr
)
@pytest.mark.slow
def test_only_counted_candidates_are_evaluated_in_bounds_on_the_callers_thread(algorithm):
    calls = []

    def fn(x):
        assert type(x) is np.ndarray and x.dtype == np.float64 and not jax.config.jax_enable_x64
        assert threading.current_thread() is here
        calls.append((x.copy(), rosen(x)))
        x[:] = 99  # must not reach the search
        return calls[-1][1]

    here = threading.current_thread()
    fit = minimize(ec.host(fn), algorithm=algorithm, max_evals=1001, until_converged=False)
    points, values = map(np.array, zip(*calls))
    assert len(calls) == fit.nfev == 1001 and abs(points).max() <= 2
    assert fit.fun == values.min() == rosen(fit.x)


@pytest.mark.slow
def test_every_way_of_calling_gives_the_same_result():
    expected = minimize(ec.host(rosen))
    fits = [minimize(ec.host(lambda x: rosen(x.T), vectorized=True))]
    spawned = ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))
    for executor in (ThreadPoolExecutor(1), ThreadPoolExecutor(5), spawned):
        with executor:
            fits.append(minimize(ec.host(rosen, executor)))
    fits.append(minimize(ec.host(rosen), callback=lambda fit: False, history=True))
    for fit in fits:
        np.testing.assert_array_equal(fit.x, expected.x)
    assert fits[-1].history["best_f"][-1] == expected.fun
    swept = ec.sweep(ec.Problem(ec.host(rosen), BOUNDS), DE, runs=2, max_evals=500)
    assert swept["fun"][0] == expected.fun != swept["fun"][1]
    traced = minimize(lambda x: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum())
    np.testing.assert_allclose(traced.x, expected.x, rtol=1e-9)


@pytest.mark.parametrize("threads", [0, 2])
def test_the_functions_own_exception_arrives_with_its_traceback(threads):
    def simulator(x):
        raise ZeroDivisionError("mesh collapsed")

    with pytest.raises(ZeroDivisionError, match="mesh collapsed") as caught:
        minimize(ec.host(simulator, ThreadPoolExecutor(threads) if threads else None))
    assert traceback.extract_tb(caught.tb)[-1].name == "simulator"


def test_ctrl_c_within_a_generation_keeps_every_evaluation():
    values = []

    def fn(x):
        if len(values) == 29:
            raise KeyboardInterrupt
        values.append(-float(len(values)))
        return values[-1]

    fit = minimize(ec.host(fn))
    assert (fit.stop, fit.nfev, fit.fun) == ("interrupted", 29, -28)


def test_the_clock_is_read_between_evaluations():
    fit = minimize(ec.host(rosen), max_time=1e-9)
    assert (fit.stop, fit.nfev, fit.fun) == ("max_time", 1, rosen(fit.x))


def test_wrong_shapes_are_named():
    with pytest.raises(ValueError, match=r"one number, got shape \(2,\)"):
        minimize(ec.host(lambda x: x[:2]))
    with pytest.raises(ValueError, match=r"shape \(12,\).*got \(12, 1\)"):
        minimize(ec.host(lambda x: x[:, :1], vectorized=True))
    with pytest.raises(TypeError, match="use minimize or sweep"):
        ec.run(ec.Problem(ec.host(rosen), BOUNDS), DE, jax.random.key(0))


def test_dicts_args_and_constraints():
    fit = ec.minimize(
        ec.host(lambda p, text: len(text * p["n"]) + p["v"] ** 2),
        {"n": ec.Box(1, 9, integer=True), "v": (-1, 1)},
        args=("ab",),
        constraints=[lambda p: p["n"] >= 3, lambda p: 0.5 - p["v"]],
        algorithm=ec.DE(30),
    )
    assert fit.x == {"n": 3, "v": pytest.approx(0.5)} and fit.fun == pytest.approx(6.25)


def test_a_noisy_function_has_survivors_and_its_answer_measured_again():
    rng, calls = np.random.default_rng(0), []

    def fn(x):
        calls.append(x.copy())
        return np.sum(x**2) + 0.4 + 0.2 * rng.normal()

    fit = minimize(ec.host(fn), noisy=True, max_evals=3000)
    assert len(calls) == fit.nfev == 3000
    np.testing.assert_array_equal(calls[12 + 12 : 12 + 24], calls[:12])
    np.testing.assert_array_equal(calls[-32:], [fit.x] * 32)
    assert fit.fun == pytest.approx(np.sum(fit.x**2) + 0.4, abs=0.12)


@pytest.mark.parametrize(
    "read",
    [Fraction, Decimal, np.longdouble, lambda v: [v], lambda v: np.ma.array([[v]]), jnp.asarray],
)
def test_any_number_is_read_as_python_would(read):
    fit = minimize(ec.host(lambda x: read(float(np.float32(rosen(x))))), max_evals=30)
    assert fit.fun == np.float32(rosen(fit.x))


def test_a_masked_value_is_a_failed_evaluation_wherever_it_is_returned():
    def value(x):
        return np.ma.sqrt(x[..., 0]) + 1

    for fit in (
        minimize(ec.host(value)),
        minimize(ec.host(value, vectorized=True)),
        minimize(ec.host(lambda rows: list(map(value, rows)), vectorized=True)),
        minimize(ec.host(lambda x: x[0] + 1), constraints=lambda x: -value(x)),
    ):
        assert fit.x[0] >= 0 and fit.fun >= 1
    x, state = DE.ask(DE.init(jax.random.key(0), BOUNDS))
    assert DE.tell(state, value(np.asarray(x))).nfail == (x[:, 0] < 0).sum() > 0


@pytest.mark.parametrize("kind", [StopIteration, StopAsyncIteration, GeneratorExit, SystemExit])
@pytest.mark.parametrize("way", ["alone", "executor", "vectorized", "constraint"])
def test_every_exception_arrives(kind, way):
    calls = itertools.count()

    def fn(x):
        if next(calls) >= 20:
            raise kind("no more batches")
        return rosen(x.T)

    with ThreadPoolExecutor(2) as pool:
        marked = ec.host(fn, pool if way == "executor" else None, way == "vectorized")
        problem = ec.Problem(marked, BOUNDS)
        if way == "constraint":
            problem = ec.Problem(rosen, BOUNDS, constraints=marked)
        for driver in (partial(ec.minimize, callback=lambda fit: False), ec.sweep):
            with pytest.raises(kind, match="no more batches"):
                driver(problem, algorithm=DE, max_evals=500)


@pytest.mark.parametrize("space", [BOUNDS, {"v": ec.Box(-2, 2, 3)}], ids=["vector", "dict"])
@pytest.mark.parametrize("vectorized", [False, True])
def test_each_call_has_its_own_x(space, vectorized):
    def spoiling(x):
        vector = x.pop("v") if isinstance(x, dict) else x
        assert abs(vector).max() <= 2
        value = -rosen(vector.T)
        vector[...] = 99
        return value

    fn = ec.host(spoiling, vectorized=vectorized)
    fit = ec.minimize(fn, space, algorithm=DE, constraints=[spoiling] * 2, max_evals=50)
    assert fit.fun == spoiling(fit.x)


def test_an_integer_coordinate_is_pythons():
    fit = ec.minimize(
        ec.host(lambda p: 10 ** p["k"]), {"k": ec.Box(-3, 30, integer=True)}, algorithm=DE
    )
    assert fit.fun == 1e-3


def test_ctrl_c_keeps_what_workers_finished_out_of_order():
    order, others_done = itertools.count(), threading.Barrier(2)

    def fn(x):
        place = next(order)
        if place == 0:
            others_done.wait(30)
            raise KeyboardInterrupt
        return -float(place)

    class Pool(ThreadPoolExecutor):
        def submit(self, *args):
            future = super().submit(*args)
            if next(submitted) == 11:
                future.add_done_callback(lambda _: others_done.wait(30))
            return future

    submitted = itertools.count()
    with Pool(2) as pool:
        fit = minimize(ec.host(fn, pool))
    assert (fit.stop, fit.nfev, fit.nfail, fit.fun) == ("interrupted", 11, 0, -11)
