import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import evojax_core as ec
from evojax_core.core.random import Rng, key_words


def source(seed=0, dtype="float32"):
    return Rng(key_words(jax.random.key(seed)), dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name,law", [("uniform", "uniform"), ("normal", "norm")])
def test_draws_follow_their_law(name, law, dtype):
    with jax.enable_x64():
        draws = np.asarray(getattr(source(1, dtype), name)(200_000))
    assert draws.dtype == dtype
    assert stats.kstest(draws, law).pvalue > 1e-3


def test_float64_draws_use_53_bits():
    with jax.enable_x64():
        steps = (np.asarray(source(0, "float64").uniform(4000)) * 2**53).astype(np.int64)
    shares = [np.mean(steps >> bit & 1) for bit in range(53)]
    np.testing.assert_allclose(shares, 0.5, atol=0.04)


@pytest.mark.parametrize("word", [0, 2**32 - 1])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_most_extreme_bits_give_finite_normals(word, dtype, monkeypatch):
    monkeypatch.setattr(Rng, "bits", lambda self, shape: jnp.full(shape, word, jnp.uint32))
    with jax.enable_x64():
        assert abs(jax.jit(lambda: source(0, dtype).normal(1))()[0]) < 9
        assert 0 <= source(0, dtype).uniform(1)[0] < 1


def test_coins_are_exact_at_the_ends_and_fair_between():
    rng = source()
    assert not rng.bernoulli(0.0, 100_000).any()
    assert rng.bernoulli(1.0, 100_000).all()
    assert stats.binomtest(int(rng.bernoulli(0.3, 100_000).sum()), 100_000, 0.3).pvalue > 1e-3


def test_the_two_normals_of_a_pair_are_independent():
    a, b = np.asarray(source(2).normal(200_000)).reshape(2, -1)
    assert stats.kstest(a**2 + b**2, "chi2", (2,)).pvalue > 1e-3
    assert stats.kstest(np.arctan2(a, b), "uniform", (-np.pi, 2 * np.pi)).pvalue > 1e-3


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_a_table_of_coins_shows_no_trace_of_its_rows_and_columns(p):
    coins = (np.asarray(source(3).bernoulli(p, (600, 400))) - p) / np.sqrt(p * (1 - p))
    for table in (coins, coins.T):
        assert stats.kstest(table.sum(axis=1) / table.shape[1] ** 0.5, "norm").pvalue > 1e-4
        # Patterns in the corners of rectangles would widen the rows' correlations.
        products = (table @ table.T)[np.triu_indices(len(table), 1)]
        assert np.var(products) / table.shape[1] == pytest.approx(1, abs=0.04)
    assert source().bernoulli(1.0, (50, 50)).all() and not source().bernoulli(0.0, (50, 50)).any()


def test_neighbouring_runs_generations_and_draws_are_uncorrelated():
    def draws(seed, run, generation):
        rng = Rng(key_words(ec.run_key(seed, run)), "float32").fold(generation)
        return [rng.uniform(20_000), rng.uniform(20_000)]

    streams = [row for case in np.ndindex(2, 3, 3) for row in draws(*case)]
    assert np.abs(np.corrcoef(streams) - np.eye(len(streams))).max() < 4.5 / 20_000**0.5


def test_the_counter_does_not_wrap():
    """With one 32-bit counter, row 2 of this draw would repeat row 0."""
    corner = jax.jit(lambda: source().bits((3, 2**31))[:, :4])()
    assert len(np.unique(corner)) == 12


def test_any_kind_of_key_is_accepted():
    np.testing.assert_array_equal(key_words(jax.random.key(3)), key_words(jax.random.PRNGKey(3)))
    first, second = (key_words(jax.random.key(seed, impl="rbg")) for seed in (3, 4))
    assert (first != second).all()
    with pytest.raises(TypeError, match=r"jax.random.key\(0\)"):
        key_words(3)
