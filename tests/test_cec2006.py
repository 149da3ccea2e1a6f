"""The CEC 2006 problems, against the report and against values recorded from other libraries."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as ec

# Recorded from pygmo.cec2006, but for the objective of g17, where only pymoo has the report's form.
VALUES = json.loads((Path(__file__).parent / "data/cec2006_values.json").read_text())
NAMES = [f"g{number:02}" for number in range(1, 25)]


def parts(problem, x):
    """The objective, the inequalities and the equalities."""
    g, h = [jnp.zeros(0)], [jnp.zeros(0)]
    for constraint in problem.bound_constraints():
        (h if constraint.lower == 0 else g).extend(map(jnp.ravel, constraint.fn(x)))
    return problem(x), jnp.concatenate(g), jnp.concatenate(h)


def evaluate(problem, points):
    with jax.enable_x64():
        found = jax.jit(jax.vmap(lambda x: parts(problem, x)))(np.array(points, float))
        return map(np.asarray, found)


def test_classes():
    assert ec.problems.names("cec2006") == ec.problems.names("cec2006", "constrained") == NAMES
    assert len(ec.problems.names("constrained")) == 27


@pytest.mark.parametrize("name", NAMES)
def test_values_match_the_recorded_ones(name):
    problem, rows = ec.problems.get(name), VALUES[name]
    for key, found in zip("fgh", evaluate(problem, [row["x"] for row in rows])):
        np.testing.assert_allclose(found, [row[key] for row in rows], 1e-11, 1e-12)
    assert all(c.tolerance == 1e-4 for c in problem.bound_constraints() if c.lower == 0)


@pytest.mark.parametrize("name", [name for name in NAMES if name != "g20"])
def test_the_best_point_is_feasible_and_has_the_best_value(name):
    problem = ec.problems.get(name)
    x = problem.solutions
    f, g, h = evaluate(problem, x)
    assert f == pytest.approx(problem.optimum, rel=1e-11)
    assert (g <= 1e-9).all() and (abs(h) <= 1e-4 + 1e-12).all()
    assert ((problem.space.lower <= x) & (x <= problem.space.upper)).all()


def test_g20_has_no_known_optimum():
    problem = ec.problems.get("g20")
    assert problem.optimum is None and problem.solutions is None


def test_the_rates_of_g17_rise_at_the_thresholds():
    pairs = [(299, 99), (300, 100), (400, 199), (0, 200), (0, 1000)]
    f, _, _ = evaluate(ec.problems.get("g17"), [[*pair, 400, 400, 0, 0] for pair in pairs])
    assert list(f) == [30 * 299 + 28 * 99, 31 * 300 + 29 * 100, 31 * 400 + 29 * 199, 6000, 30000]


def test_g12_has_no_balls_on_the_faces_of_its_box():
    _, g, _ = evaluate(ec.problems.get("g12"), [[0, 5, 5], [5, 5, 10], [1, 9, 5]])
    assert list(g.ravel()) == [0.9375, 0.9375, -0.0625]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_derivatives_are_finite_in_float32(name):
    problem = ec.problems.get(name)
    points = [row["x"] for row in VALUES[name]]
    if name in ("g02", "g14"):  # their lower bounds stand for open ones
        points.append(problem.space.lower)
    with jax.enable_x64(False):
        jacobians = jax.jit(jax.vmap(jax.jacrev(lambda x: parts(problem, x))))(jnp.array(points))
    assert all(np.isfinite(jacobian).all() for jacobian in jacobians)


@pytest.mark.slow
def test_a_search_uses_the_tolerance_of_an_equality():
    fit = ec.minimize(ec.problems.get("g11"))
    assert fit.feasible and fit.fun == pytest.approx(0.7499, abs=2e-5)
