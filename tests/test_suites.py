"""BBOB against ioh and COCO's own code, and CEC against the organisers' code in minionpy."""

import importlib.util
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import cocoex
import ioh
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as ec
from evojax_core.problems.registry import ENTRIES
from tests.conftest import compiling_nothing

slow = pytest.mark.slow


def values(problem, points):
    with jax.enable_x64():
        return np.asarray(jax.vmap(problem)(jnp.asarray(points)))


def points_for(problem, reach):
    """All over the box and somewhat beyond it, and at several distances from the optimum."""
    rng = np.random.default_rng(problem.dim)
    near = rng.normal(size=(12, problem.dim)) * np.logspace(-2, 0, 12)[:, None]
    return rng.uniform(-reach, reach, (20, problem.dim)), problem.solutions + near


@pytest.mark.parametrize(
    "dim,instances",
    [
        (3, [72]),
        *(pytest.param(dim, [2, 3, 15, 80, 110], marks=slow) for dim in (2, 10, 45)),
    ],
)
def test_bbob_agrees_with_ioh_and_coco(dim, instances):
    for number in range(1, 25):
        for instance in instances:
            problem = ec.problems.get(f"bbob_{number}", dim, instance=instance)
            theirs, (far, near) = ioh.get_problem(number, instance, dim), points_for(problem, 6)
            official = cocoex.BareProblem("bbob", number, dim, instance)
            assert (
                problem.optimum == theirs.optimum.y == pytest.approx(official.best_value(), 1e-14)
            )
            points = np.vstack([far, near, np.tile(problem.solutions, (8, 1))])
            errors = values(problem, points) - problem.optimum
            # On the lowest step of f7, ioh lacks the slight slope that the definition has.
            for other, rows in ((theirs, slice(20 if number == 7 else 32)), (official, slice(32))):
                if other is official and number == 13 and dim > 40:  # beyond COCO's dimensions
                    continue
                expected = np.array(list(map(other, points[rows]))) - problem.optimum
                np.testing.assert_allclose(errors[rows], expected, 1e-8, 1e-11, err_msg=str(number))
            assert abs(errors[-1]) < 1e-10


def official_values(name, points):
    import minionpy

    year, number = name[3:].split("_")
    function = getattr(minionpy, f"CEC{year}Functions")(int(number), len(points[0]))
    return function(points), function.f_opt


@pytest.fixture(scope="module")
def other_process():
    """Once a process has imported minionpy, it can no longer import parts of matplotlib."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.mark.parametrize(
    "dim", [10, *(pytest.param(dim, marks=slow) for dim in (2, 20, 30, 50, 100))]
)
def test_cec_agrees_with_the_official_code(dim, other_process):
    names = [name for name, entry in ENTRIES.items() if dim in entry.only_dims]
    assert len(names) == {2: 25, 10: 42, 20: 30}.get(dim, 30)
    for name in names:
        problem = ec.problems.get(name, dim)
        points = np.vstack([*points_for(problem, 100), problem.solutions])
        found = values(problem, points)
        expected, optimum = other_process.submit(official_values, name, points.tolist()).result()
        np.testing.assert_allclose(found, expected, 1e-11, err_msg=name)
        assert found[-1] == pytest.approx(problem.optimum, abs=1e-9) and found.argmin() == 32
        assert problem.optimum == optimum and abs(problem.solutions).max() < 100


@slow
def test_instances_and_cec_functions_share_one_program():
    def search(name, **options):
        problem = ec.problems.get(name, 10, **options)
        fit = ec.minimize(problem, algorithm=ec.DE(20), max_generations=20)
        return fit, problem

    for first, others in (
        ({"name": "bbob_21"}, [{"name": "bbob_21", "instance": i} for i in (2, 9)]),
        ({"name": "bbob_24"}, [{"name": "bbob_24", "instance": 5}]),
        ({"name": "cec2022_1"}, [{"name": "cec2022_12"}, {"name": "cec2017_30"}]),
    ):
        search(**first)
        with compiling_nothing():
            fits = [search(**other) for other in others]
        for fit, problem in fits:
            assert fit.fun == pytest.approx(values(problem, [fit.x])[0], rel=1e-12)


@slow
def test_gradients_match_finite_differences():
    names = [f"bbob_{number}" for number in (2, 12, 17, 21)]
    # A difference cannot follow Katsuura's and Weierstrass's finest ripples.
    rough = ["cec2017_17", "cec2017_19", "cec2017_20", "cec2017_29", "cec2017_30"]
    for name in [*names, *ec.problems.names("cec2017")]:
        problem = ec.problems.get(name, 10)
        x, steps = points_for(problem, 4)[1][-1], 1e-5 * np.eye(10)
        with jax.enable_x64():
            gradient = jax.grad(problem)(x)
        expected = (values(problem, x + steps) - values(problem, x - steps)) / 2e-5
        assert np.isfinite(gradient).all()
        if name not in rough:
            np.testing.assert_allclose(
                gradient, expected, 1e-4, 1e-6 * abs(expected).max(), err_msg=name
            )


@slow
def test_cec_in_float32_alone_and_in_nested_maps():
    problem = ec.problems.get("cec2022_10", 10)
    points = points_for(problem, 100)[0]
    expected = values(problem, points)
    assert problem(points[0].tolist()) == pytest.approx(expected[0], rel=1e-4)
    nested = jax.vmap(jax.vmap(problem), 2)(points.reshape(4, 5, 10).transpose(1, 2, 0))
    np.testing.assert_allclose(nested.ravel(), expected, 1e-4)
    outcome = ec.run(problem, ec.DE(20), jax.random.key(0), max_generations=5)
    assert outcome.fun == pytest.approx(values(problem, [np.array(outcome.x, float)])[0], rel=1e-4)


def test_selection_of_suites():
    found = ec.problems.select("cec2017", dims=(10,))
    assert [p.name for p in found] == [f"cec2017_{n}" for n in (1, *range(3, 31))]
    assert [p.dim for p in ec.problems.select("cec2022", "cec-hybrid")] == [10, 20] * 3
    found = ec.problems.select("bbob", "bbob-separable", dims=2, instances=range(1, 4))
    assert len(found) == len({p.optimum for p in found}) + 3 == 15  # f3 and f4 share theirs
    assert not any(name.startswith(("bbob", "cec20")) for name in ec.problems.names("multimodal"))


@pytest.mark.parametrize(
    "options,message",
    [
        ({"name": "cec2022_6", "dim": 2}, r"defined for the dims \[10, 20\]"),
        ({"name": "cec2022_1", "dim": 10, "instance": 2}, "Only BBOB"),
        ({"name": "bbob_1", "dim": 10, "instance": 0}, "at least 1"),
        ({"name": "bbob_1", "dim": 1}, "at least 2"),
        ({"name": "bbob_1", "dim": 2, "seed": 3}, "instance="),
        ({"name": "bbob_1", "dim": 2, "rotated": True}, "Only scalable"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(ValueError, match=message):
        ec.problems.get(**options)


def test_missing_data_names_the_extra(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ModuleNotFoundError, match=r"evojax-core\[cec\]"):
        ec.problems.get("cec2022_1", 10)


def test_a_rotated_sphere_is_still_separable():
    sphere, other = (ec.problems.get(n, 3, rotated=True) for n in ("sphere", "axis_parallel"))
    assert "separable" in sphere.tags and "non-separable" in other.tags
