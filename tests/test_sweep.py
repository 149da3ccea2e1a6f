import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import evojax_core as ec
from evojax_core.engines import devices
from tests.conftest import IS_WIDE, compiling_nothing, cpu_only, output_of, spawn

PROBLEM, DE = ec.problems.get("rastrigin", dim=5), ec.DE(20)
pytestmark = pytest.mark.xdist_group("sweep")


def sweep(grid=None, algorithm=DE, **options):
    return ec.sweep(PROBLEM, algorithm, grid, **{"runs": 4, "max_generations": 40} | options)


def test_results_are_labelled_and_say_how_they_were_made():
    results = sweep({"F": [0.3, 0.8], "CR": np.array([0.1, 0.5, 0.9])}, seed=7)
    assert results["fun"].dims == ("F", "CR", "run") and results["x"].shape == (2, 3, 4, 5)
    assert (results["nfev"] == 820).all() and (results["nit"] == 40).all()
    assert (results["stop"] == "max_generations").all()
    assert results["fun"].dtype == np.float64 and not jax.config.jax_enable_x64
    settings = json.loads(results.attrs["settings"])
    assert settings["algorithm"]["pop_size"] == 20 and settings["grid"]["F"] == [0.3, 0.8]
    assert json.loads(results.attrs["versions"])["jax"] == jax.__version__
    assert (results.seed, results.attrs["dtype"], results.format_version) == (7, "float64", 1)


@cpu_only
def test_bits_do_not_depend_on_the_grid_the_threads_or_the_history(monkeypatch):
    small = sweep({"F": [0.8]})
    larger = sweep({"F": [0.3, 0.8], "strategy": ["best/1/exp", "rand/1/bin"]}, runs=300)
    part = larger.sel(F=[0.8], strategy="rand/1/bin", run=range(4), drop=True)
    xr.testing.assert_equal(small, part)
    xr.testing.assert_equal(small, sweep({"F": [0.8]}, history=True)[list(small)])
    for threads in (1, 5):
        monkeypatch.setattr(devices, "cores", lambda threads=threads: threads)
        xr.testing.assert_equal(small, sweep({"F": [0.8]}))
    other = ec.DE(20, F=0.3, strategy="best/1/exp")
    fit = ec.minimize(PROBLEM, algorithm=other, run=299, max_generations=40)
    np.testing.assert_array_equal(fit.x, larger["x"][0, 0, 299])


@cpu_only
@pytest.mark.slow
def test_bits_do_not_depend_on_the_cores_that_xla_and_lapack_see():
    code = """
import os, sys
if sys.argv[1] == "one" and hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import evojax_core as ec
for algorithm, dim in (ec.DE(501), 203), (ec.CMAES(200), 150):
    problem = ec.problems.get("ackley", dim, rotated=True)
    fit = ec.minimize(problem, algorithm=algorithm, max_generations=20)
    print(fit.fun.hex(), fit.x.tobytes().hex())
"""
    one, every = [spawn("-c", code, cores) for cores in ("one", "all")]
    assert output_of(one) == output_of(every)


def test_a_second_sweep_with_other_numbers_compiles_nothing():
    def fit(x, data):
        return jnp.sum((x - data) ** 2)

    def sweep_on(data, **options):
        problem = ec.Problem(lambda x, data: fit(x, data), ec.Box(-2, 2, 3), (data,))
        return ec.sweep(problem, DE, max_generations=150, runs=3, **options)

    sweep_on(np.zeros(3), grid={"F": [0.5]})
    with compiling_nothing():  # side by side, the number of runs is part of the program
        results = sweep_on(np.ones(3), grid={"CR": [0.7] if IS_WIDE else [0.7, 0.9]}, seed=9)
    np.testing.assert_allclose(results["x"], 1, atol=1e-3)


@pytest.mark.slow
def test_static_settings_parts_and_ranges_can_be_swept():
    results = sweep({"pop_size": [10, 20], "F": [0.5, (0.4, 0.9)]}, history={"snapshots": [3]})
    assert results["nfev"].max(["F", "run"]).values.tolist() == [410, 820]
    assert results["F"].values.tolist() == ["0.5", "(0.4, 0.9)"]
    assert results["population"].count("member").max(
        ["F", "run", "coordinate"]
    ).values.tolist() == [[10], [20]]


@pytest.mark.parametrize(
    "options,message",
    [
        ({"grid": {"Cr": [0.5]}}, "Did you mean 'CR'"),
        ({"grid": {"CR": [0.5, 7]}}, r"CR must be in \[0, 1\], got 7"),
        ({"grid": {"CR": [0.5, np.nan]}}, "CR must be in"),
        ({"grid": {"CR": 0.5}}, "must be a list"),
        ({"grid": {"CR": []}}, "at least one"),
        ({"grid": {"CR": [0.5, 0.5]}}, "more than once"),
        ({"grid": {"pop_size": [20, 2]}}, "at least 4"),
        ({"grid": {"F": range(10**6), "CR": range(10**6)}}, "1,000,000 F x 1,000,000 CR"),
        ({"runs": 10**9}, r"would take .* GB.*Reduce runs"),
        ({"algorithm": ec.DE(2**31 - 1)}, "Reduce pop_size"),
        ({"runs": 0}, "runs must be at least 1"),
        ({"seed": -1}, "seed must be at least 0"),
        ({"max_eval": 5}, "Did you mean 'max_evals'"),
        ({"dtype": "float16"}, "float32, float64"),
        ({"history": {"snapshots": [41]}}, "the last is 40"),
        ({"algorithm": ec.DE}, "an instance"),
    ],
)
def test_bad_requests_are_refused_before_any_work(options, message):
    with compiling_nothing(), pytest.raises((TypeError, ValueError, MemoryError), match=message):
        sweep(**options)


@pytest.mark.parametrize("design", [ec.sobol_design, ec.random_design])
def test_sampled_designs(design):
    ranges = {
        "F": ec.Box(0.01, 1, log=True),
        "CR": (0.0, 1.0),
        "strategy": ["best/1/exp", "rand/1/bin"],
    }
    results = sweep(design(ranges, 64))
    assert results["fun"].dims == ("sample", "run")
    assert 20 <= (results["F"] < 0.1).sum() <= 44
    if design is ec.sobol_design:
        assert np.sort(np.floor(64 * results["CR"])).tolist() == list(range(64))
    cell = results.isel(sample=37, run=2)
    alone = DE.replace(**{name: cell[name].item() for name in ranges})
    fit = ec.minimize(PROBLEM, algorithm=alone, run=2, max_generations=40)
    assert fit.fun == pytest.approx(cell["fun"].item(), rel=1e-9)
    xr.testing.assert_equal(sweep(design(ranges, 10))["F"], results["F"][:10])


def test_history_matches_a_loop_by_hand():
    history = ec.History(snapshots=[0, 7])
    recorded = sweep(history=history, max_generations=12).isel(run=1)
    with jax.enable_x64():
        state = DE.init(ec.run_key(0, 1), PROBLEM.space)
        for generation in range(13):
            x, state = DE.ask(state)
            state = DE.tell(state, jax.vmap(PROBLEM.fn)(x))
            members, fitness = np.asarray(state.population), np.asarray(state.fitness)
            spread = np.sqrt(np.mean(members.var(axis=0))) / 10.24
            entry = recorded.sel(generation=generation)
            found = [entry[name] for name in ("best_f", "mean_f", "std_f", "spread", "evals")]
            wanted = [fitness.min(), fitness.mean(), fitness.std(), spread, 20 * (generation + 1)]
            np.testing.assert_allclose(found, wanted, rtol=1e-10)
            if generation in history.snapshots:
                np.testing.assert_allclose(recorded["population"].sel(snapshot=generation), members)


def test_long_histories_are_thinned_and_finished_runs_hold_their_value():
    results = sweep(history=True, max_generations=20_001, target=1e-3, runs=12)
    assert results.sizes["generation"] < 700 and results["generation"][-1] == 20_001
    assert set(results["stop"].values) == {"target", "max_generations"}
    np.testing.assert_array_equal(results["best_f"][:, -1], results["fun"])
    np.testing.assert_array_equal(results["evals"][:, -1], results["nfev"])
    assert (results["best_f"].diff("generation") <= 0).all()
