"""The ranking of several objectives, against pymoo, moocore and closed forms."""

import jax
import jax.numpy as jnp
import moocore
import numpy as np
import pytest
from pymoo.algorithms.moo import nsga3
from pymoo.indicators.igd_plus import IGDPlus
from pymoo.operators.survival.rank_and_crowding.metrics import calc_crowding_distance
from pymoo.problems import get_problem
from pymoo.util.nds.non_dominated_sorting import NonDominatedSorting
from pymoo.util.ref_dirs import get_reference_directions

import evojax_core as ec
from evojax_core.core import dominance, indicators
from evojax_core.core.directions import simplex_lattice
from evojax_core.core.evaluation import Evaluation
from evojax_core.operators import niching
from evojax_core.operators.contributions import contributions, thinned
from evojax_core.operators.crowding import crowding_distance
from tests.conftest import jaxs_defaults


@pytest.fixture(autouse=True)
def as_in_a_transition():
    with jax.enable_x64(), jaxs_defaults():
        yield


def awkward_sets(n, objectives, count=20):
    """Values and violations with ties, copies, NaN, infinities and both zeros."""
    for seed in range(count):
        rng = np.random.default_rng(seed)
        values = np.round(rng.normal(size=(n, objectives)), seed % 3 * 2)
        values[rng.integers(n, size=n // 5)] = values[rng.integers(n, size=n // 5)]
        spoilt = rng.integers(n, size=6), rng.integers(objectives, size=6)
        values[spoilt] = np.nan, np.inf, -np.inf, -0.0, 0.0, np.nan
        violation = np.round(rng.normal(-1, 1, n), 1)
        violation[rng.integers(n)] = np.nan
        yield values, violation, np.isfinite(values).all(axis=1) & (violation <= 0)


def scores_of(values, violation):
    return ec.Scores.from_evaluation(Evaluation.of_several(values, violation))


def on_a_sphere(n, objectives, seed):
    points = abs(np.random.default_rng(seed).normal(size=(n, objectives)))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


@pytest.mark.parametrize(("n", "objectives"), [(70, 2), (64, 3), (500, 2), (45, 5), (400, 4)])
def test_fronts_and_crowding_are_those_of_pymoo_and_moocore(n, objectives):
    @jax.jit
    def ours(values, violation):
        scores = scores_of(values, violation)
        behind = dominance.fronts(scores)
        crowding = crowding_distance(scores.values, behind)
        order = dominance.ranked(scores, behind, -crowding)
        return behind, crowding, order, dominance.fronts(scores, 10)

    for values, violation, feasible in awkward_sets(n, objectives):
        # Without copies, the fronts are the textbook's.
        is_first = np.isin(range(n), np.unique(values + 0.0, axis=0, return_index=True)[1])
        distinct = feasible & is_first
        front = np.asarray(ours(values, np.where(is_first, violation, 1))[0])[distinct]
        assert (front == NonDominatedSorting().do(values[distinct], return_rank=True)[1]).all()
        assert (front == moocore.pareto_rank(values[distinct])).all()

        behind, crowding, order, partial = map(np.asarray, ours(values, violation))
        assert (behind[~feasible] == n + 1).all()
        last = np.sort(behind)[9]
        assert (partial[feasible] == np.where(behind <= last, behind, n)[feasible]).all()
        left = np.flatnonzero(feasible)
        for number in range(behind[feasible].max() + 1):
            members = np.flatnonzero(behind == number)
            expected = np.unique(values[left][moocore.is_nondominated(values[left])], axis=0)
            assert len(members) == len(expected)
            np.testing.assert_array_equal(np.unique(values[members], axis=0), expected)
            np.testing.assert_allclose(crowding[members], calc_crowding_distance(values[members]))
            left = np.setdiff1d(left, members)

        has_failed = ~np.isfinite(values).all(axis=1) | np.isnan(violation)
        excess = np.where(has_failed, np.inf, violation.clip(0))
        keys = [(excess[i], *((behind[i], -crowding[i]) if feasible[i] else ())) for i in order]
        assert keys == sorted(keys)


def test_one_candidate_beats_another_if_it_dominates_it():
    values, violation, _ = next(awkward_sets(40, 3))
    first = np.unique(values + 0.0, axis=0, return_index=True)[1]
    scores = scores_of(values[first], violation[first])
    beaten = np.asarray(jax.vmap(lambda one: one.beats(scores))(scores)).any(axis=0)
    assert (~beaten == (dominance.fronts(scores) == 0)).all()


@pytest.mark.parametrize("objectives", [2, 3])
def test_contributions_are_those_of_moocore(objectives):
    reference = np.array([1.5, 0.5, 2.0])[:objectives]

    @jax.jit
    def ours(values, violation):
        scores = scores_of(values, violation)
        is_beaten = jax.vmap(lambda one: one.beats(scores))(scores).any(axis=0)
        return contributions(scores.values, scores.feasible & ~is_beaten, reference)

    for seed, (values, violation, feasible) in enumerate(awkward_sets(60, objectives)):
        if seed % 2:  # a long front, with the same flaws
            with np.errstate(invalid="ignore"):
                values = np.round(values / np.linalg.norm(values, axis=1, keepdims=True), 2)
            values, feasible = -abs(values), feasible & np.isfinite(values).all(axis=1)
        found = np.asarray(ours(values, violation))
        expected = moocore.hv_contributions(values[feasible], ref=reference)
        np.testing.assert_allclose(found[feasible], expected, atol=1e-12)
        assert not found[~feasible].any()


@pytest.mark.parametrize("objectives", [2, 3])
def test_thinning_in_rounds_drops_what_one_by_one_would(objectives):
    reference, thin = np.full(objectives, 1.3), jax.jit(thinned)
    for seed in range(10):
        points, counted = on_a_sphere(80, objectives, seed), np.arange(80) % 9 > 0
        left = np.flatnonzero(counted)
        for _ in range(7 * seed):
            left = np.delete(left, moocore.hv_contributions(points[left], ref=reference).argmin())
        assert (np.flatnonzero(thin(points, counted, reference, 7 * seed)) == left).all()


def test_beyond_three_objectives_contributions_are_close():
    points, reference = on_a_sphere(25, 5, 0), np.full(5, 1.1)
    found = jax.jit(contributions)(points, np.ones(25, bool), reference)
    exact = moocore.hv_contributions(points, ref=reference)
    assert np.corrcoef(found, exact)[0, 1] > 0.9
    assert float(found.sum()) == pytest.approx(exact.sum(), rel=0.15)


def test_niches_are_those_of_pymoo_at_any_scale():
    directions = simplex_lattice(3, 100)
    np.testing.assert_allclose(
        directions, get_reference_directions("das-dennis", 3, n_partitions=12)
    )
    assert len(simplex_lattice(8, 156)) == 156  # Deb and Jain's two layers
    points = np.vstack([on_a_sphere(60, 3, 1), 0.002 + 0.95 * np.eye(3)])
    theirs = nsga3.HyperplaneNormalization(3)
    theirs.update(points)
    expected = nsga3.associate_to_niches(points, directions, theirs.ideal_point, theirs.nadir_point)

    @jax.jit
    def ours(values):
        every = np.ones(len(values), bool)
        normalised, _ = niching.Frame.unknown(3, values.dtype).normalised(values, every, every)
        return niching.associated(normalised, directions)

    for scale in (1, np.array([1e-8, 1, 1e8])):
        niche, squared = ours(points * scale)
        assert (niche == expected[0]).all()
        np.testing.assert_allclose(squared**0.5, expected[1], atol=1e-6)


def test_the_emptiest_niches_are_filled_first_and_by_their_nearest():
    niche, distance = np.array([0, 0, 0, 1, 1, 2, 2, 2, 3]), np.array([1.0, 2, 3, 2, 1, 1, 3, 2, 0])
    kept, is_open = np.isin(range(9), [0, 1, 5]), np.isin(range(9), [2, 3, 4, 6, 7])

    def turns(key):
        return niching.turns(niche, distance, kept, is_open, ec.Rng(key, float))

    found = np.floor(jax.jit(jax.vmap(turns))(jax.random.bits(jax.random.key(0), (200, 2), "u4")))
    assert (found[:, [2, 3, 4]] == [2, 1, 0]).all()
    assert (np.sort(found[:, 6:8]) == [1, 2]).all() and 70 < np.sum(found[:, 6] == 1) < 130


def test_indicators_match_closed_forms_and_pymoo():
    staircase = [[1, 3], [2, 2], [3, 1], [3, 3], [np.nan, 0], [0, 5]]
    assert ec.hypervolume(staircase, [4, 4]) == 6
    assert ec.hypervolume(np.multiply(staircase, [1, -1]), (4, -4), maximize=[False, True]) == 6
    assert ec.hypervolume([], [1, 1]) == 0 and ec.igd_plus([], [[0, 0]]) == np.inf
    points, front = 1.1 * on_a_sphere(20, 3, 0), on_a_sphere(50, 3, 1)
    assert ec.igd_plus(-points, -front, maximize=True) == pytest.approx(IGDPlus(front)(points))
    with pytest.raises(ValueError, match="a row of 3 objectives"):
        ec.hypervolume(staircase, [4, 4, 4])
    with pytest.raises(ValueError, match="reference must have a finite number"):
        ec.hypervolume(staircase, [4, np.inf])


def test_a_thinned_front_keeps_its_ends_and_has_no_wide_gap():
    along = np.sort(np.random.default_rng(0).uniform(size=500) ** 3)
    chosen = indicators.spread_subset(np.column_stack([1e6 * along, -along]), 17)
    assert len(set(chosen)) == 17 and chosen[0] == 0 and chosen[-1] == 499
    assert np.diff(along[chosen]).max() < 1.5 / 16


IN_PYMOO = {"two_bar_truss": "truss2d", "stiff_welded_beam": "welded_beam"}
IN_PYMOO |= {"car_side_impact": "carside"}


@pytest.mark.parametrize("name", ec.problems.names("multi-objective"))
def test_built_in_problems_are_those_of_pymoo(name):
    ours = ec.problems.get(name, **{"objectives": 4} if name == "dtlz3" else {})
    sizes = {"n_var": ours.dim, "n_obj": ours.objectives} if "dtlz" in name else {}
    theirs, box = get_problem(IN_PYMOO.get(name, name), **sizes), ours.space
    np.testing.assert_allclose([box.lower, box.upper], theirs.bounds(), atol=1e-12)
    x = np.random.default_rng(0).uniform(box.lower, box.upper, (50, ours.dim))
    values, limits = theirs.evaluate(x, return_values_of=["F", "G"])
    np.testing.assert_allclose(jax.jit(jax.vmap(ours))(x), values, rtol=1e-9, atol=1e-12)
    for constraint in ours.constraints:
        found = jax.jit(jax.vmap(lambda x, g=constraint: jnp.ravel(jnp.asarray(g(x)))))(x)
        np.testing.assert_allclose(found, limits / (1e5 if "truss" in name else 1), atol=1e-9)
    if ours.front is not None:
        assert (ours.front < ours.reference).all() and moocore.is_nondominated(ours.front).all()
        if "zdt" in name:
            assert ec.igd_plus(ours.front, theirs.pareto_front()) < 2e-3
            assert ec.igd_plus(theirs.pareto_front(), ours.front) < 5e-3  # it has 100 points
