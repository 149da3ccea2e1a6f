"""`fit.evaluations`, and `minimize(out=)`, with which no evaluation is paid for twice."""

import functools
import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import rosen, rosen_der

import evojax_core as ec
from evojax_core.engines import recording
from tests.conftest import contents, output_of, spawn

DE, BOUNDS = ec.DE(12), [(-2, 2)] * 3
pytestmark = pytest.mark.xdist_group("host")


class Simulator:
    def __init__(self, fails_at=None, error=RuntimeError):
        self.calls, self.faults = [], iter([error] if fails_at else [])
        self.numbers = itertools.count(-(fails_at or 0))

    def __call__(self, x):
        if next(self.numbers) == 0 and (error := next(self.faults, None)):
            raise error
        self.calls.append(tuple(x))
        return np.nan if x[0] > 1.5 else rosen(x)


def minimize(fn, out=None, **options):
    fn = ec.host(fn) if isinstance(fn, Simulator) else fn
    return ec.minimize(fn, BOUNDS, out=out, **{"algorithm": DE, "max_evals": 100} | options)


def assert_same(fit, other):
    pd.testing.assert_frame_equal(fit.evaluations, other.evaluations, check_exact=True)
    assert (fit.fun, fit.nfev, fit.nfail, *fit.x) == (other.fun, other.nfev, other.nfail, *other.x)


def test_the_table_has_every_call_in_order_also_while_the_run_goes_on():
    fn, so_far = Simulator(), []
    fit = minimize(fn, callback=so_far.append)
    table = fit.evaluations
    assert list(map(tuple, table[["x[0]", "x[1]", "x[2]"]].values)) == fn.calls
    assert table["fun"].min() == fit.fun and table["fun"].isna().sum() == fit.nfail > 0
    assert so_far[1].evaluations.equals(table[:24])
    with mock.patch.object(recording, "MOST_BYTES", 5000), pytest.raises(MemoryError, match="out="):
        minimize(fn).evaluations  # noqa: B018


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_the_same_call_goes_on_after_a_failure_and_repeats_nothing(tmp_path, error, workers):
    fn = Simulator(fails_at=41, error=error)
    with ThreadPoolExecutor(workers or 1) as pool:
        try:
            assert minimize(ec.host(fn, pool if workers else None), tmp_path).stop == "interrupted"
        except RuntimeError:
            assert error is RuntimeError
    assert 41 <= len(ec.load_evaluations(tmp_path)) == len(fn.calls) < 48
    fit = minimize(fn, tmp_path)
    assert_same(fit, minimize(Simulator()))
    assert len(fn.calls) == 100 and ec.load_evaluations(tmp_path).equals(fit.evaluations)
    before = contents(tmp_path)
    assert_same(minimize(fn, tmp_path), fit)
    assert len(fn.calls) == 100 and contents(tmp_path) == before


def test_a_result_is_on_disk_while_an_earlier_one_is_still_awaited(tmp_path):
    numbers, seen = itertools.count(), threading.Event()

    def fn(x):
        for _ in range(2000 * (next(numbers) == 0)):
            if (tmp_path / "experiment.json").exists() and len(ec.load_evaluations(tmp_path)) == 11:
                seen.set()
                break
            time.sleep(0.01)
        return 0.0

    with ThreadPoolExecutor(2) as pool:
        minimize(ec.host(fn, pool), tmp_path, max_evals=12)
    assert seen.is_set()


def test_a_larger_budget_continues_and_a_smaller_one_takes_the_beginning(tmp_path):
    rows = []
    fn = ec.host(lambda x: rows.extend(x) or rosen(x.T), vectorized=True)
    for max_evals, paid in ((5, 5), (24, 24), (100, 100), (24, 100), (30, 100), (130, 130)):
        fit = minimize(fn, tmp_path, max_evals=max_evals)
        assert_same(fit, minimize(ec.host(rosen), max_evals=max_evals))
        assert len(rows) == paid


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"algorithm": ec.LSHADE(30)},
        {"algorithm": None},
        {"algorithm": None, "noisy": True},
        {"algorithm": ec.SNES(), "x0": np.linspace(-1, 1, 150).reshape(50, 3)},
        {"algorithm": ec.LBFGS(3), "until_converged": False},
    ],
    ids=["LSHADE", "default", "noisy", "starts", "gradient"],
)
def test_a_search_that_plans_by_its_budget_continues_too(tmp_path, options):
    simulator = Simulator()
    fn = ec.host(simulator, gradient=rosen_der if "until_converged" in options else None)
    fits = [minimize(fn, tmp_path, max_evals=n, **options) for n in (40, 70, 400)]
    samples = 2 + 3 if "noisy" in options else "x0" in options  # of the earlier answers
    assert [fit.nfev for fit in fits] == [40, 70, 400] and len(simulator.calls) == 400 + samples
    assert fits[2].evaluations[:38].equals(fits[0].evaluations[:38])
    for n, fit in zip((40, 70, 400), fits):
        assert_same(minimize(fn, tmp_path, max_evals=n, **options), fit)
    assert len(simulator.calls) == 400 + samples


def test_a_torn_line_is_evaluated_again_and_a_stored_point_keeps_its_value(tmp_path):
    """Another processor would have proposed points that differ in their last digits."""
    fn, path = Simulator(), tmp_path / "evaluations.jsonl"
    minimize(fn, tmp_path)
    stage, *entries = map(json.loads, path.read_text().splitlines())
    for entry in entries:
        entry["x"] = [value * (1 - 1e-14) for value in entry["x"]]
        entry["fun"] = Simulator()(np.array(entry["x"]))
    path.write_text("\n".join(map(json.dumps, [stage, *entries]))[:-9])
    fit = minimize(fn, tmp_path)
    assert len(fn.calls) == 101 and fit.fun == rosen(fit.x)
    assert fit.evaluations["x[1]"][:99].tolist() == [entry["x"][1] for entry in entries[:99]]
    assert ec.load_evaluations(tmp_path).equals(fit.evaluations)


def test_another_experiment_is_refused_before_any_work(tmp_path):
    config = {"is_shifted": False, "verbose": False}

    def fn(x):
        return rosen(x - config["is_shifted"])

    minimize(ec.host(fn), tmp_path)
    before = contents(tmp_path)
    for name, value in {"seed": 1, "algorithm": ec.DE(12, F=0.9), "maximize": True}.items():
        with pytest.raises(ec.StorageError, match=f"{name}.*load_evaluations"):
            minimize(ec.host(fn), tmp_path, **{name: value})
    with pytest.raises(ec.StorageError, match="objective was edited"):
        minimize(ec.host(lambda x: 2 * rosen(x)), tmp_path)
    with pytest.raises(ec.StorageError, match="the work of minimize"):
        ec.sweep(ec.Problem(ec.host(fn), BOUNDS), DE, runs=1, out=tmp_path)
    with pytest.raises(ec.StorageError, match="load_evaluations"):
        ec.load_results(tmp_path)
    config["verbose"] = True
    assert minimize(ec.host(fn), tmp_path).nfev == 100
    config["is_shifted"] = True
    with pytest.raises(ec.StorageError, match="edited"):
        minimize(ec.host(fn), tmp_path)
    assert contents(tmp_path) == before


def test_options_that_are_objects_are_told_apart(tmp_path):
    def solve(*options):
        fn, space = ec.host(lambda p: p["f"](2.0)), {"f": ec.Choice(options)}
        return ec.minimize(fn, space, algorithm=DE, max_evals=12, out=tmp_path)

    half, same, opposite = functools.partial(min, 0.5), lambda a: a, lambda a: -a
    assert solve(half, same).fun == solve(functools.partial(min, 0.5), same).fun == 0.5
    assert ec.load_evaluations(tmp_path).groupby("f")["fun"].min().sort_values().tolist() == [
        0.5,
        2,
    ]
    for others in ((functools.partial(min, 3), same), (half, opposite)):
        with pytest.raises(ec.StorageError, match="options"):
            solve(*others)


def test_a_folder_stays_free_until_a_call_succeeds_and_a_traced_function_is_refused(tmp_path):
    with pytest.raises(ZeroDivisionError):
        minimize(ec.host(lambda x: 1 / 0), tmp_path)
    with pytest.raises(ValueError, match=r"sweep\(problem, runs=1"):
        minimize(lambda x: x.sum(), tmp_path)
    assert not contents(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(OSError):
        minimize(ec.host(lambda x: 1 / 0), tmp_path / "file")


KILLED = """
import itertools, os, sys, threading
from concurrent.futures import ThreadPoolExecutor
import jax, numpy as np, evojax_core as ec

jax.config.update("jax_compilation_cache_dir", sys.argv[1] + "/cache")
numbers = itertools.count(1)

def train(p):
    with open(sys.argv[1] + "/calls", "a") as file:
        file.write(repr(p) + "\\n")
    if next(numbers) == int(sys.argv[3]):
        os.kill(os.getpid(), 9)
    return np.log(p["rate"] / 0.01) ** 2 + len(p["name"]) + abs(p["depth"] - 3)

space = {"rate": ec.Box(1e-4, 1, log=True), "name": ["sgd", "adam"]}
space["depth"] = ec.Box(1, 9, integer=True)
with ThreadPoolExecutor(4) as pool:
    fit = ec.minimize(ec.host(train, pool), space, max_evals=200, out=sys.argv[2])
print(fit.evaluations.to_csv(), fit.x, fit.fun, fit.message)
"""


@pytest.mark.slow
def test_kills_change_nothing_and_cost_only_the_evaluations_in_flight(tmp_path, kills=3):
    script = tmp_path / "tune.py"
    script.write_text(KILLED)
    unbroken = output_of(spawn(script, tmp_path, tmp_path / "whole", 0))
    (tmp_path / "calls").unlink()
    for call in np.random.default_rng(0).integers(3, 200 // kills, kills):
        process = spawn(script, tmp_path, tmp_path / "killed", call)
        process.communicate()
        assert process.returncode == -9
    assert output_of(spawn(script, tmp_path, tmp_path / "killed", 0)) == unbroken
    calls = (tmp_path / "calls").read_text().splitlines()
    assert len(set(calls)) == 200 and kills <= len(calls) - 200 <= 4 * kills
