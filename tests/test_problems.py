import csv
import json
from pathlib import Path

import jax
import numpy as np
import pytest

import evojax_core as ec
from evojax_core.core import elementary
from evojax_core.problems.registry import ENTRIES

# Checked against the Java Evolutionary Algorithm Framework (github.com/GII/JEAF).
with (Path(__file__).parent / "data/function_values.csv").open() as file:
    VALUES = list(csv.DictReader(file))


def evaluate(problem, points):
    with jax.enable_x64():
        return np.asarray(jax.jit(jax.vmap(problem.fn))(np.asarray(points, float)))


@pytest.mark.parametrize("name", sorted({row["function"] for row in VALUES}))
def test_values_and_optima_match_the_reference(name):
    for dim in {int(row["dim"]) for row in VALUES if row["function"] == name}:
        rows = [row for row in VALUES if (row["function"], int(row["dim"])) == (name, dim)]
        problem = ec.problems.get(name, dim)
        found = evaluate(problem, [*(json.loads(row["x"]) for row in rows), *problem.solutions])
        np.testing.assert_allclose(found[:3], [float(row["f"]) for row in rows], 1e-12, 1e-14)
        np.testing.assert_allclose(found[3:], problem.optimum, 1e-13, 1e-20)
        assert (problem.solutions >= problem.space.lower).all()
        assert (problem.solutions <= problem.space.upper).all()


def test_selection_by_class():
    assert len(ec.problems.names("benchmark")) == 36
    table = {(row["function"], int(row["dim"])) for row in VALUES}
    assert {(problem.name, problem.dim) for problem in ec.problems.select()} == table
    assert ec.problems.names("unimodal", "nl-separable") == ["easom", "schwefel_2_21"]


@pytest.mark.parametrize("name", ["axis_parallel", "rosenbrock", "schwefel"])
def test_shifted_and_rotated_forms(name):
    plain, moved = (
        ec.problems.get(name, 5),
        ec.problems.get(name, 5, shifted=True, rotated=True, seed=3),
    )
    assert "non-separable" in moved.tags and not np.allclose(moved.solutions, plain.solutions)
    points = np.random.default_rng(0).uniform(moved.space.lower, moved.space.upper, (20_000, 5))
    values = evaluate(moved, [*moved.solutions, *points])
    assert values[0] == pytest.approx(plain.optimum) and values.argmin() == 0
    for seed in (3, 4):
        again = ec.problems.get(name, 5, shifted=True, rotated=True, seed=seed)
        assert np.array_equal(again.solutions, moved.solutions) == (seed == 3)


def test_rotation_keeps_distances_and_mixes_coordinates():
    points = np.random.default_rng(0).normal(size=(9, 6))
    for name, unchanged in (("sphere", True), ("axis_parallel", False)):
        plain, rotated = (
            evaluate(ec.problems.get(name, 6, rotated=r), points) for r in (False, True)
        )
        assert np.allclose(plain, rotated) == unchanged


@pytest.mark.parametrize("dtype,error", [("float32", 4e-7), ("float64", 1e-15)])
def test_the_polynomials_are_accurate_to_rounding(dtype, error):
    x = np.random.default_rng(0).uniform(-600, 600, 20_000).astype(dtype)
    angle = np.pi * np.longdouble(1) * np.fmod(x, 2)
    with jax.enable_x64():
        np.testing.assert_allclose(elementary.log(jax.numpy.abs(x)), np.log(abs(x)), error)
        np.testing.assert_allclose(elementary.sin_pi(jax.numpy.asarray(x)), np.sin(angle), 0, error)
        np.testing.assert_allclose(
            elementary.cos_pi(jax.numpy.asarray(x)), np.cos(angle), 0, 3 * error
        )


@pytest.mark.parametrize(
    "options,message",
    [
        ({"name": "akley", "dim": 2}, "Did you mean 'ackley'"),
        ({"name": "ackley"}, "give its dim"),
        ({"name": "easom", "dim": 3}, "has dim 2"),
        ({"name": "rosenbrock", "dim": 1}, "at least 2"),
        ({"name": "easom", "shifted": True}, "Only scalable"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(ValueError, match=message):
        ec.problems.get(**options)


@pytest.mark.parametrize("x64", [False, True])
def test_every_problem_can_be_called_under_strict_promotion(x64):
    for name, entry in ENTRIES.items():
        problem = ec.problems.get(name, entry.dim or (10 if entry.only_dims else 12))
        with jax.enable_x64(x64):
            (x,) = problem.space.candidate_types(np.dtype("f8" if x64 else "f4"))
            expected = (len(problem.signs),) if problem.is_multi_objective else ()
            assert jax.eval_shape(problem.__call__, x).shape == expected
            jax.eval_shape(lambda x, own=problem: [g.fn(x) for g in own.bound_constraints()], x)
