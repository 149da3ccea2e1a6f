"""Grids over the problem's `args`, and the winner of a sweep."""

import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as ec
from tests.conftest import compiling_nothing, cpu_only

DE, BOX, slow = ec.DE(12), ec.Box(-9, 9, 2), pytest.mark.slow
OPTIONS = {"runs": 2, "max_generations": 120}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class World:
    gravity: float = 1.0
    floor: float = 0.0


def height(x, shift, world):
    return jnp.sum((x - shift * world.gravity) ** 2) + world.floor + 0 * jnp.sin(shift * x[0])


PROBLEM = ec.Problem(height, BOX, (1.0, World()))


def test_numbers_in_args_are_axes_like_any_other():
    grid = {"args.0": [1, -2.5], "F": [0.5, 0.6], "args.world.gravity": [2.0, 3.0]}
    results = ec.sweep(PROBLEM, DE, grid, **OPTIONS)
    assert results["fun"].dims == (*grid, "run")
    assert abs(results["x"] - results["args.0"] * results["args.world.gravity"]).max() < 0.05
    with compiling_nothing():
        ec.sweep(PROBLEM, DE, grid | {"args.0": [0.1, 0.2]}, **OPTIONS)
    winner = ec.best(results.sel({"args.0": -2.5}).isel(F=[1]))
    assert (winner.settings["args.0"], winner.settings["F"]) == (-2.5, 0.6)


@cpu_only
@pytest.mark.parametrize("shifts", [[0.5, 3.0], pytest.param([0.5, 1e12], marks=slow)])
def test_a_cell_has_the_bits_of_the_same_run_alone(shifts):
    def wavy(x, shift):
        return jnp.sum(jnp.sin(shift * x) + x**2)

    results = ec.sweep(ec.Problem(wavy, BOX, (1.0,)), DE, {"args.shift": shifts}, **OPTIONS)
    for shift, cell in zip(shifts, results["x"]):
        alone = ec.minimize(wavy, BOX, args=(shift,), algorithm=DE, run=1, max_generations=120)
        np.testing.assert_array_equal(alone.x, cell[1])


def branching(x, centre, how, data):
    centre = -centre if centre > 2 else centre  # which no trace can follow
    return ((x - centre - getattr(data, how)()) ** 2).sum()


@pytest.mark.parametrize("mark", [pytest.param(lambda fn: fn, marks=slow), ec.host])
def test_any_other_value_means_what_it_does_in_a_call_and_a_folder_tells_them_apart(mark, tmp_path):
    problem, data = ec.Problem(mark(branching), BOX, (0.0, "min", np.ones(2))), np.arange(3.0)
    grid = {"args.0": [1.0, 3.0], "args.how": ["min", "max"], "args.2": [data, data + 2]}
    first = ec.sweep(problem, DE, grid | {"args.0": [3.0]}, out=tmp_path, **OPTIONS)
    results = ec.sweep(problem, DE, grid, out=tmp_path, **OPTIONS)
    expected = np.add.outer([1, -3], [[0, 2], [2, 4]])
    np.testing.assert_allclose(results["x"].median(["run", "coordinate"]), expected, atol=0.02)
    assert results["args.2"].values.tolist() == ["#0", "#1"]
    assert results.equals(ec.load_results(tmp_path)) and first.equals(results.isel({"args.0": [1]}))
    with pytest.raises(ec.StorageError, match="args or the algorithm's code was other"):
        ec.sweep(problem, DE, grid | {"args.2": [data + 2, data]}, out=tmp_path, **OPTIONS)


def test_a_folder_takes_more_numbers(tmp_path):
    design = ec.sobol_design({"args.1.floor": (0, 1), "CR": (0.5, 1)}, 4)
    results = ec.sweep(PROBLEM, DE, design, **OPTIONS)
    assert abs(results["fun"] - results["args.1.floor"]).max() < 1e-3
    for floors in ([5.0, 6.0], [4.0, 6.0]):
        ec.sweep(PROBLEM, DE, {"args.1.floor": floors}, out=tmp_path, **OPTIONS)
    stored = ec.load_results(tmp_path)
    assert stored["args.1.floor"].values.tolist() == [5, 6, 4]
    assert abs(stored["fun"] - stored["args.1.floor"]).max() < 1e-3


@pytest.mark.parametrize(
    "grid,words",
    [
        ({"args.2": [1.0]}, "Allowed: 0, 1, shift, world"),
        ({"args.1.gravty": [1.0]}, "Did you mean 'gravity'"),
        ({"args.0": [1.0], "args.shift": [2.0]}, "the same part"),
        ({"args.0": [1.0, np.nan]}, "has NaN"),
        ({"shift": [1.0]}, "args.shift"),
    ],
)
def test_a_wrong_axis_is_named(grid, words):
    with pytest.raises(ValueError, match=words):
        ec.sweep(PROBLEM, DE, grid, **OPTIONS)


@pytest.mark.parametrize(
    "space",
    [
        ec.Unbounded({"layer": [np.ones((2, 1), "f"), (jnp.ones(1, jnp.bfloat16), None)]}),
        {"rate": ec.Box(1e-3, 1, log=True), "net": {"width": ec.Choice([8, 16]), "w": BOX}},
    ],
    ids=["model", "dict"],
)
def test_the_winner_has_the_users_structure_in_memory_and_from_a_file(space, tmp_path):
    def score(x):
        return -sum(jnp.sum(jnp.asarray(leaf, "float32") ** 2) for leaf in jax.tree.leaves(x))

    problem = ec.Problem(score, space, maximize=True)
    results = ec.sweep(problem, DE, {"F": [0.4, 0.9]}, runs=3, max_generations=3, out=tmp_path)
    for given in (results, ec.load_results(tmp_path), pickle.loads(pickle.dumps(results))):
        winner = ec.best(given)
        assert winner.fun == results["fun"].max() == pytest.approx(float(score(winner.x)), 1e-5)
        assert winner.fun == results["fun"].sel(**winner.settings, run=winner.run)
        alone = ec.minimize(problem, algorithm=DE, max_generations=3).x
        assert jax.tree.map(np.result_type, winner.x) == jax.tree.map(np.result_type, alone)


def test_the_winner_is_feasible_and_finished_if_any_run_is():
    results = ec.sweep(PROBLEM, DE, runs=4, max_generations=0)
    results["fun"][:], results["violation"][:] = [np.nan, -5, 3, 1], [0, 2, 0, 0]
    results["nfev"][3] = 0
    assert ec.best(results).run == 2
    assert not ec.best(results.isel(run=[0, 1])).feasible
    with pytest.raises(ValueError, match="mixes the runs' points"):
        ec.best(results.min("run", keep_attrs=True))
    assert ec.summary(results.where(results["fun"] > 0))["best"].item() == 3
    with pytest.raises(ValueError, match="No run"):
        ec.best(results.isel(run=0))
