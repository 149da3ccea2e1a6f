import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import evojax_core as ec
from evojax_core.command.config import read_config
from evojax_core.core.domain import Domain
from evojax_core.core.promotion import numpys_rules
from evojax_core.operators import crossover, mutation, selection
from tests.conftest import ROOT
from tests.test_random import source

KEY, N = jax.random.key(0), 40_000


def context(space, generation=1):
    domain = Domain.of(space, np.float32)
    return ec.Context(domain, source(), jnp.int32(generation), 0, 0, False, None)


def medians(name, label=""):
    config = read_config(ROOT / "configs" / name)
    options = config.options | {"history": False}
    return ec.sweep(config.cases[0][0], config.algorithms[label], **options)["fun"].median("run")


@pytest.mark.slow
def test_experiment_c_lies_within_deaps_quartiles():
    plus, comma = medians("es_plus_comma.toml")
    assert 2.87 < plus < 4.74 and 2.83 < comma < 4.45


@pytest.mark.parametrize("label,low,high", [("GA", 14.2, 17.4), ("ES", 73, 367), ("DE", 5.5, 7.0)])
@pytest.mark.slow
def test_experiment_d_lies_within_the_reference_quartiles(label, low, high):
    assert low < medians("three_on_rosenbrock.toml", label) < high


@pytest.mark.parametrize("es", [ec.ES(), ec.ES(scheme="comma", step_sizes="one")], ids=repr)
def test_the_es_solves_the_sphere_untuned(es):
    assert ec.sweep(ec.problems.get("sphere", 30), es, target=1e-8)["success"].all()


@pytest.mark.slow
def test_the_bit_ga_recovers_the_planted_columns():
    problem = ec.problems.get("variable_selection", 50)
    results = ec.sweep(problem, ec.GA(), max_generations=40)
    assert problem.solutions.sum() == 5
    assert (results["x"] == problem.solutions[0]).all("coordinate").sum() >= 23


def test_the_permutation_ga_finds_the_tour_of_a_circle():
    problem = ec.problems.get("circle_tour", 30)
    results = ec.sweep(problem, ec.GA(), target=problem.optimum + 1e-9)
    assert results["success"].sum() >= 23
    assert (np.sort(results["x"]) == np.arange(30)).all()


def test_the_ga_on_integers():
    fit = ec.minimize(
        lambda x: jnp.sum(abs(x - 37)), ec.Box(-50, 50, 8, integer=True), algorithm=ec.GA()
    )
    assert fit.x.tolist() == [37] * 8


@pytest.mark.parametrize("scheme,survivors", [("plus", [0, 1]), ("comma", [1, 2])])
def test_plus_keeps_parents_and_comma_does_not(scheme, survivors):
    es = ec.ES(4, mu=2, scheme=scheme)
    _, state = es.ask(es.init(KEY, ec.Box(0, 1, 3)))
    assert state.active.tolist() == [True, True, False, False]
    x, state = es.ask(es.tell(state, [0.0, 9.0, -1.0, -1.0]))
    state = es.tell(state, [4.0, 1.0, 3.0, 2.0])
    assert state.fitness.tolist() == survivors and state.children_fitness.tolist() == [4, 1, 3, 2]
    np.testing.assert_array_equal(state.children, x)
    np.testing.assert_array_equal(state.sigma[survivors.index(1)], state.children_sigma[1])


@pytest.mark.slow
def test_step_sizes_mutate_at_schwefels_rates():
    domain = context(ec.Box(0, 1, 16)).domain
    change = np.cov(np.log(ec.operators.LogNormal()(jnp.ones((N, 16)), domain, source())).T)
    np.testing.assert_allclose(change, 1 / 32 + np.eye(16) / 8, atol=0.005)
    single = np.log(ec.operators.LogNormal()(jnp.ones((N, 1)), domain, source()))
    assert single.var() == pytest.approx(1 / 16, rel=0.03)


def test_every_part_of_the_es_can_be_the_users_own():
    es = ec.ES(
        4,
        mu=2,
        sampling=lambda n, domain, rng: jnp.ones((n, domain.dim)),
        sigma_sampling=lambda shape, domain, rng: jnp.full(shape, 2.0),
        crossover=lambda a, b, rng: a + b,
        sigma_crossover=lambda a, b, rng: a * b,
        sigma_mutation=lambda sigma, domain, rng: sigma + 1,
        mutation=lambda x, sigma, domain, rng: x + sigma,
        repair=lambda x, parent, domain, rng: x + 10 * parent,
        survival=lambda scores, n, rng: scores.order()[::-1][:n],
    )
    _, state = es.ask(es.init(KEY, ec.Box(0, 99, 1)))
    x, state = es.ask(es.tell(state, jnp.zeros(4)))
    assert x.tolist() == [[(1 + 1) + (2 * 2 + 1) + 10]] * 4
    assert es.tell(state, jnp.arange(4.0)).fitness.tolist() == [3, 2]


def test_an_operators_numbers_can_be_swept():
    ga, problem = ec.GA(20, mutation="gaussian", crossover="none"), ec.problems.get("sphere", 3)
    results = ec.sweep(problem, ga, {"mutation.sigma": [0.0, 3.0]}, max_generations=100)
    frozen, moving = results["fun"].median("run")
    assert moving < 1 < 100 < frozen


def test_elites_survive_without_being_evaluated_again():
    ga = ec.GA(5, elites=2)
    x, state = ga.ask(ga.init(KEY, ec.Box(0, 1, 3)))
    _, state = ga.ask(ga.tell(state, [3.0, 1.0, 4.0, 0.0, 2.0]))
    state = ga.tell(state, [9.0, 9.0, 9.0, -1.0, -1.0])
    assert state.fitness.tolist() == [9, 9, 9, 0, 1] and state.nfev == 8
    np.testing.assert_array_equal(state.population[3:], x[np.array([3, 1])])


def test_an_operator_must_suit_the_space():
    with pytest.raises(ValueError, match=r"'blend' does not suit a Permutation. Use one of: order"):
        ec.GA(crossover="blend").init(KEY, ec.Permutation(4))


@pytest.mark.parametrize(
    "operator,weights",
    [
        (selection.Tournament(2), [3, 7, 1, 5]),
        (selection.Rank(1.6), [4, 8, 2, 6]),
        (selection.Truncation(0.5), [0, 1, 0, 1]),
        (selection.roulette, [5, 8, 0, 7]),
    ],
)
def test_selection_probabilities(operator, weights):
    picks = operator(ec.Scores.of(jnp.array([2.0, -1.0, 7.0, 0.0])), N, source())
    shares = np.bincount(picks, minlength=4) / N
    np.testing.assert_allclose(shares, np.divide(weights, sum(weights)), atol=0.008)


@numpys_rules()
def test_real_operators_follow_their_distributions():
    a, b, ctx = jnp.zeros((N, 1)), jnp.ones((N, 1)), context(ec.Box(-1.0, 1.0, 1))
    samples = {
        crossover.Blend(0.5)(a, b, source()).ravel().tobytes(): stats.uniform(-0.5, 2).cdf,
        abs(2 * crossover.SBX(2)(a, b, source()) - 1).tobytes(): lambda s: np.where(
            s < 1, s**3 / 2, 1 - np.maximum(s, 1) ** -3 / 2
        ),
        abs(mutation.Polynomial(4)(a, ctx) / 2).tobytes(): lambda d: 1 - (1 - d) ** 5,
        mutation.Gaussian(0.3)(a, ctx).tobytes(): stats.norm(0, 0.3).cdf,
    }
    for sample, cdf in samples.items():
        assert stats.kstest(np.frombuffer(sample, np.float32), cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    "name,patterns,switches", [("one_point", 4, 1), ("two_point", 10, 2), ("uniform", 32, 4)]
)
def test_mixing_crossovers_give_each_pattern_equally(name, patterns, switches):
    children = crossover.CROSSOVERS[name](jnp.zeros((N, 5)), jnp.ones((N, 5)), source())
    seen, counts = np.unique(children, axis=0, return_counts=True)
    assert len(seen) == patterns and abs(np.diff(seen)).sum(axis=1).max() == switches
    assert stats.chisquare(counts).pvalue > 1e-3


def test_the_bit_flip_rate_decays_to_its_floor():
    flip = mutation.BitFlip(rate=0.4, decay=0.5, min_rate=0.05)
    rates = [
        flip(jnp.zeros((N, 4)), context(ec.Bits(4), generation)).mean() for generation in (1, 3, 9)
    ]
    np.testing.assert_allclose(rates, [0.4, 0.1, 0.05], atol=0.005)


@numpys_rules()
def test_permutation_operators_match_their_definitions():
    n = 7
    a, b = (np.asarray(source(seed).permutations(300, n), np.float32) for seed in (1, 2))
    spans = np.hstack(crossover.two_positions((300, n), source()))
    crossed = np.asarray(crossover.order(jnp.asarray(a), jnp.asarray(b), source()))
    swapped, inverted = (
        np.asarray(f(a, context(ec.Permutation(n)))) for f in (mutation.swap, mutation.inversion)
    )
    for row, (i, j) in enumerate(spans):
        own, kept = a[row].tolist(), a[row, i : j + 1].tolist()
        rest = [item for item in np.roll(b[row], -j - 1) if item not in kept]
        assert crossed[row].tolist() == np.roll(kept + rest, i).tolist()
        assert inverted[row].tolist() == own[:i] + kept[::-1] + own[j + 1 :]
        own[i], own[j] = own[j], own[i]
        assert swapped[row].tolist() == own
