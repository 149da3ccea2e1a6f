import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import evojax_core as ec
from evojax_core.core.domain import Domain
from evojax_core.core.promotion import numpys_rules
from evojax_core.operators import differential, repair
from tests.test_random import source

# Medians of 1,000 runs of a plain NumPy DE, by F and CR.
EXPERIMENT_A = [
    [0.301, 0.0295, 0.0391],
    [1.43, 0.540, 0.920],
    [4.30, 14.4, 14.4],
    [12.2, 19.3, 19.7],
]
GRID = {"F": [0.3, 0.5, 0.8, 1.2], "CR": [0.1, 0.5, 0.9]}


@pytest.mark.slow
def test_experiment_a_matches_the_reference():
    problem = ec.problems.get("ackley", dim=10)
    results = ec.sweep(problem, ec.DE(50), GRID, runs=1000, max_generations=100)
    np.testing.assert_allclose(results["fun"].median("run"), EXPERIMENT_A, rtol=0.15)


def repeated(draw, times):
    rng = source()
    return np.asarray(
        jax.jit(jax.vmap(lambda i: jnp.asarray(draw(rng.fold(i)))))(jnp.arange(times))
    )


@pytest.mark.parametrize("pools", [[5] * 3, [6] * 5, [4, 7]])
def test_distinct_donors_are_uniform_over_every_allowed_tuple(pools):
    draws = repeated(lambda rng: differential.distinct_donors(pools[0], pools, rng), 12_000)
    for target in range(pools[0]):
        seen, counts = np.unique(draws[:, :, target], axis=0, return_counts=True)
        allowed = [t for t in itertools.product(*map(range, pools)) if len({target, *t}) > len(t)]
        assert list(map(tuple, seen)) == allowed
        assert stats.chisquare(counts).pvalue > 1e-3


def test_independent_donors_are_uniform_over_every_tuple():
    draws = repeated(lambda rng: differential.independent_donors(4, [4] * 3, rng), 12_000)
    _, counts = np.unique(draws[:, :, 1], axis=0, return_counts=True)
    assert len(counts) == 64 and stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("CR", [0.3, 0.8])
@pytest.mark.parametrize("kind", ["bin", "exp"])
def test_crossover_lengths_follow_their_exact_distribution(kind, CR):
    n, dim = 100_000, 6
    mask = np.asarray(differential.MASKS[kind]((n, dim), CR, source()))
    extra = np.arange(dim)
    geometric = CR**extra * np.where(extra < dim - 1, 1 - CR, 1)
    law = stats.binom.pmf(extra, dim - 1, CR) if kind == "bin" else geometric
    assert stats.chisquare(np.bincount(mask.sum(axis=1) - 1), n * law).pvalue > 1e-3
    assert stats.chisquare(mask.sum(axis=0)).pvalue > 1e-3
    if kind == "exp":  # one stretch, which may wrap
        assert (mask != np.roll(mask, 1, axis=1)).sum(axis=1).max() == 2


@pytest.mark.parametrize("kind", ["bin", "exp"])
def test_crossover_at_the_ends_of_its_range(kind):
    assert (differential.MASKS[kind]((999, 6), 0.0, source()).sum(axis=1) == 1).all()
    assert differential.MASKS[kind]((999, 6), 1.0, source()).all()


def coefficients(n=8, generations=200, **settings):
    """Mutants of the unit vectors: row i gives each member's coefficient. Member 0 is the best."""
    de = ec.DE(n, CR=1.0, **settings)

    def mutants(key):
        _, state = de.ask(de.init(key, ec.Box(-9, 9, n), x0=np.eye(n)))
        return de.ask(de.tell(state, jnp.arange(n)))[0]

    return np.asarray(jax.jit(jax.vmap(mutants))(jax.random.split(jax.random.key(0), generations)))


@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize(
    "base", ["rand", "best", "current-to-best", "rand-to-best", "current-to-pbest"]
)
def test_each_strategy_has_its_formula(base, k):
    F, unit = 0.25, np.eye(8)
    rows = coefficients(F=F, p=0.25, strategy=f"{base}/{k}/bin")[:, 5]
    starts = {
        "rand": [(0, [1])],
        "best": [(unit[0], [])],
        "current-to-best": [((1 - F) * unit[5] + F * unit[0], [])],
        "rand-to-best": [(F * unit[0], [1 - F])],
        "current-to-pbest": [((1 - F) * unit[5] + F * unit[top], []) for top in (0, 1)],
    }[base]

    def fits(row, known, random):
        rest = row - known
        return rest[5] == 0 and sorted(rest[rest != 0]) == sorted(random + [F, -F] * k)

    matches = np.array([[fits(row, *start) for start in starts] for row in rows])
    assert matches.any(axis=1).all()
    assert (matches & (matches.sum(axis=1) == 1)[:, None]).any(axis=0).all()


def test_dither_and_jitter_vary_F_where_they_should():
    def weights(**settings):
        return -coefficients(generations=400, **settings).min(axis=2)

    by_generation, by_vector = weights(F=(0.4, 0.8)), weights(F=(0.4, 0.8), dither="vector")
    assert np.ptp(by_generation, axis=1).max() == 0 and np.ptp(by_vector, axis=1).min() > 0
    for sample in (by_generation[:, 0], by_vector.ravel()):
        assert stats.kstest(sample, stats.uniform(0.4, 0.4).cdf).pvalue > 1e-3
    jittered = np.sort(coefficients(F=0.5, jitter=0.2), axis=2)
    assert stats.kstest(-jittered[..., 0].ravel(), stats.uniform(0.45, 0.1).cdf).pvalue > 1e-3
    assert np.mean(jittered[..., 0] == -jittered[..., -2]) < 0.01


@numpys_rules()
def test_repairs():
    domain, x = Domain.of(ec.Box(0.0, 4.0, 4), np.float32), jnp.array([[-1.0, 3.0, 5.0, 11.0]])
    expected = {"clip": [0, 3, 4, 4], "reflect": [1, 3, 3, 3], "midpoint": [1, 3, 3, 3]}
    for name, row in expected.items():
        repaired = repair.REPAIRS[name](x, 2 + 0 * x, domain, source())
        assert (domain.clip(repaired) if name == "clip" else repaired)[0].tolist() == row
    assert repair.midpoint(x, 1 + 0 * x, domain, source())[0].tolist() == [0.5, 3, 2.5, 2.5]
    redrawn = repair.redraw(jnp.repeat(x, 2000, axis=0), x, domain, source())
    assert (redrawn[:, 1] == 3).all()
    assert stats.kstest(redrawn[:, 0], stats.uniform(0, 4).cdf).pvalue > 1e-3


def test_a_trial_wins_ties_and_padding_is_ignored():
    de = ec.DE(4)
    first, state = de.ask(de.init(jax.random.key(0), ec.Box(0, 1, 2), max_evals=7))
    trial, state = de.ask(de.tell(state, [1.0, 1.0, 1.0, 1.0]))
    np.testing.assert_array_equal(de.ask(state)[0], trial)
    assert state.active.tolist() == [True, True, True, False]
    state = de.tell(state, [0.0, 1.0, 2.0, -9.0])
    np.testing.assert_array_equal(state.population, [trial[0], trial[1], first[2], first[3]])
    assert (state.nfev, state.best_f, state.fitness.tolist()) == (7, 0, [0, 1, 1, 1])


@pytest.mark.slow
def test_a_grid_under_the_users_vmap_is_one_pure_program_that_agrees_with_sweep():
    problem = ec.problems.get("ackley", dim=10)
    cells = ec.stack([ec.DE(50, F, CR) for F, CR in itertools.product(*GRID.values())])
    keys = jax.random.split(jax.random.key(1), 25)

    def run(de, key):
        return ec.run(problem, de, key, max_generations=100)

    program = jax.jit(jax.vmap(jax.vmap(run, (None, 0)), (0, None))).lower(cells, keys)
    assert "callback" not in program.as_text() and "custom_call" not in program.as_text()
    outcome = program.compile()(cells, keys)
    assert (outcome.nfev == 5050).all() and (outcome.stop == ec.Stop.max_generations).all()
    swept = ec.sweep(problem, ec.DE(50), GRID, runs=200, max_generations=100)["fun"].values
    p = stats.mannwhitneyu(outcome.fun, swept.reshape(12, -1), axis=1).pvalue
    assert stats.combine_pvalues(p).pvalue > 1e-3 and p.min() > 1e-3
