import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import evojax_core as ec
from evojax_core.core.domain import Domain
from evojax_core.core.promotion import numpys_rules
from evojax_core.operators.folding import fold, unfold

KEY = jax.random.key(0)


def first_population(space, n=4000, **options):
    de = ec.DE(n, **options.pop("settings", {}))
    return de.ask(de.init(KEY, space, **options))[0]


@pytest.mark.parametrize(
    "make,message",
    [
        (lambda: ec.Box([0, 2], [1, 1]), "Coordinate 1 .* lower is above upper"),
        (lambda: ec.Box([0, 0, np.nan], 1), "Coordinate 2 .* NaN"),
        (lambda: ec.Box(np.inf, np.inf, 2), "Coordinate 0 .* wrong side"),
        (lambda: ec.Box(1, np.inf, 2, log=True), "Coordinate 0 .* finite"),
        (lambda: ec.Box(-1e308, 1e308, 2), "Coordinate 0 .* overflows"),
        (lambda: ec.Box(0, 9, 3, integer=[0, 2, 1]), "integer must be true, false"),
        (lambda: ec.Box([0, 0], [1, 1, 1]), "'lower': 2, 'upper': 3"),
        (lambda: ec.Box([0, 0], 1, dim=3), "'lower': 2, 'dim': 3"),
        (lambda: ec.Box([1, 0], 2, log=True), "Coordinate 1 .* positive"),
        (lambda: ec.Box(0.2, 0.8, 1, integer=True), "no integer"),
        (lambda: ec.Box("0", 1), "lower must be a number"),
        (lambda: ec.Box([], []), "at least 1"),
        (lambda: ec.Problem(sum, (0, 1)), r"\(low, high\) pair for each"),
        (lambda: ec.Problem(sum, [(0, "1")]), "upper must be a number"),
        (lambda: ec.Problem(sum, {"rate": (2, 1)}), "'rate'.*lower is above"),
        (lambda: ec.Unbounded({"steps": jnp.arange(3)}), "float leaf"),
        (lambda: ec.DE().init(KEY, ec.Permutation(4)), "GA can"),
        (lambda: ec.DE().init(KEY, ec.Box(0, 1, 2), x0=[0.5, 2]), "coordinate 1"),
        (lambda: ec.DE().init(KEY, ec.Box(0, 1, 2), x0=[0.5]), r"shape \(2,\)"),
        (lambda: ec.DE().init(KEY, ec.Box(0, 1, 2), dtype="float64"), "x64"),
    ],
)
def test_bad_spaces_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_float32_bounds_round_inward():
    box = ec.Box([0.7, -0.1], [0.8, 0.1]).rounded(np.float32)
    assert np.all(box.lower.astype(float) >= [0.7, -0.1])
    assert np.all(box.upper.astype(float) <= [0.8, 0.1])


def test_mixed_spaces_are_sampled_evenly():
    space = {
        "rate": ec.Box(1e-6, 1e2, log=True),
        "n": ec.Box(2, 5, integer=True),
        "w": ec.Box(-1, 1, 2),
    }
    x = first_population(space)
    assert stats.kstest(np.log10(x["rate"]), stats.uniform(-6, 8).cdf).pvalue > 1e-3
    values, counts = np.unique(x["n"], return_counts=True)
    assert values.tolist() == [2, 3, 4, 5] and values.dtype.kind == "i"
    assert stats.chisquare(counts).pvalue > 1e-3
    assert x["w"].shape == (4000, 2)


def test_a_latin_hypercube_fills_every_stratum():
    x = first_population(ec.Box(0, 40, 3), n=40, settings={"sampling": "latin"})
    np.testing.assert_array_equal(np.sort(np.floor(x), axis=0).T, [np.arange(40)] * 3)
    assert not np.array_equal(np.floor(x[:, 0]), np.floor(x[:, 1]))


def test_start_points_join_a_sampled_population():
    x = first_population(ec.Box(0, 1, 2), n=6, x0=[[0.5, 0.25]] * 6)
    assert x[0].tolist() == [0.5, 0.25] and len(np.unique(x, axis=0)) == 6
    points = np.random.default_rng(0).random((6, 2), np.float32)
    np.testing.assert_array_equal(first_population(ec.Box(0, 1, 2), n=6, x0=points), points)


@numpys_rules()
def test_folding_is_continuous_onto_the_box_and_undone_by_unfolding():
    with jax.enable_x64():
        domain = Domain.of(ec.Box(2.0, 5.0, 1), np.float64)
        y = jnp.linspace(-20, 20, 40_001)[:, None]
        x = np.asarray(fold(y, domain))
        np.testing.assert_allclose(fold(unfold(x, domain), domain), x, atol=1e-12)
    np.testing.assert_allclose([x.min(), x.max()], [2, 5], atol=1e-5)
    assert np.abs(np.diff(x, axis=0)).max() <= 1.001e-3
