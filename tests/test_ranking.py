import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import evojax_core as ec
from evojax_core.engines import compiler


@jax.jit
def judged(value, violation):
    scores = ec.Scores.of(value, violation)
    return scores.best(), scores.order(), scores.ranks(), scores.centred_ranks()


@pytest.mark.parametrize("n", [2, 9, 300])
@pytest.mark.parametrize("constrained", [False, True])
def test_order_matches_numpy_with_ties_failures_and_violations(n, constrained):
    rng = np.random.default_rng(n)
    for _ in range(30):
        value = rng.choice([-2.5, -0.0, 0.0, 1, 3e38, -3e38, np.nan, np.inf, -np.inf], n)
        violation = rng.choice([0, -1, 0.5, 2, np.nan], n) if constrained else None
        failed = ~np.isfinite(value)
        keys = [np.where(failed, np.inf, value)]
        if constrained:
            keys.append(np.where(failed | np.isnan(violation), np.inf, violation.clip(0)))
        expected = np.lexsort(keys)
        levels = np.unique(np.array(keys[::-1]).T + 0.0, axis=0, return_inverse=True)[1].ravel()

        best, order, ranks, centred = judged(jnp.asarray(value), violation)
        assert best == expected[0]
        np.testing.assert_array_equal(order, expected)
        np.testing.assert_array_equal(ranks, np.argsort(expected))
        np.testing.assert_allclose(centred, (stats.rankdata(levels) - 1) / (n - 1) - 0.5, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_ranking_survives_the_drivers_compiler_hints(dtype):
    rng = np.random.default_rng(0)
    values = [rng.integers(40, size=n).astype(dtype) for n in (10, 17, 50, 64, 115, 180, 192)]
    with jax.enable_x64(dtype == "float64"):
        lowered = jax.jit(lambda values: [judged(v, None) for v in values]).lower(values)
        found = compiler.compile_for(jax.devices()[0], lowered, step_bytes=0)(values)
    for value, (best, order, ranks, _) in zip(values, found):
        assert best == value.argmin()
        np.testing.assert_array_equal(order, np.argsort(value, kind="stable"))
        np.testing.assert_array_equal(ranks, np.argsort(order))


@pytest.mark.parametrize("n,constrained", [(5, False), (43, True), (300, False)])
def test_the_ranks_of_the_leading_rows_are_those_of_a_stable_sort(n, constrained):
    rng = np.random.default_rng(n)
    value, violation = rng.integers(-3, 4, (2, n)).astype("f4")
    value[rng.random(n) < 0.1] = np.nan
    for count in (1, n // 2, n):
        scores = ec.Scores.of(value, violation if constrained else None, np.arange(n) < count)
        order = np.lexsort([scores.value, *[scores.violation] * constrained])
        found = jax.jit(ec.Scores.ranks_of_first)(scores, np.int32(count))
        np.testing.assert_array_equal(found, np.argsort(order))
