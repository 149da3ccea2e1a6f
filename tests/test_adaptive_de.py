import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import evojax_core as ec
from bench import rivals

KEY, BOX = jax.random.key(0), ec.Box(-5, 5, 4)
# Bounds, and the median of minionpy 1.9's L-SHADE, from bench/lshade_agreement.py.
MINIONPY = {
    "sphere": ((-5, 5), 2.52e-15),
    "rosenbrock": ((-5, 10), 0.323),
    "ackley": ((-15, 30), 2.43e-7),
    "rastrigin": ((-5.12, 5.12), 1.06e-3),
}


@pytest.mark.parametrize("name", MINIONPY)
@pytest.mark.slow
def test_lshade_agrees_with_an_independent_implementation(name):
    bounds, theirs = MINIONPY[name]
    problem = ec.problems.get(name, 10).replace(space=[bounds] * 10)
    results = ec.sweep(problem, ec.LSHADE(), {"p": [0.11, 1.0]}, runs=101, max_evals=15_000)
    ours, without_pbest = results["fun"].median("run") / theirs
    assert 1 / 3 < ours < 3
    assert without_pbest > 3 or name == "rastrigin"  # the check can tell a wrong algorithm


@pytest.mark.slow
@pytest.mark.parametrize(
    "algorithm,source,functions,wrong",
    [
        (ec.JSO(), rivals.BREST, [5, 7, 8, 10, 15, 17], {"pop_size": 40}),
        (ec.LSRTDE(), rivals.STANOVOV, [5, 7, 8, 10, 16, 17], {"pressure": 30}),
    ],
    ids=["JSO", "LSRTDE"],
)
def test_errors_on_cec_2017_agree_with_the_authors_runs(algorithm, source, functions, wrong):
    assert rivals.agreement(algorithm, source, 10, functions, 51)["p_holm"].min() > 0.01
    mistuned = rivals.agreement(algorithm.replace(**wrong), source, 10, functions, 51)
    assert mistuned["p_holm"].min() < 0.01


def test_jso_follows_its_schedules_and_averages_its_memory():
    gains = np.array([3.0, 0, -1, 1, 0, 4] * 49 + [0] * 6)  # the last rows have gone by then
    _, F, CR, state = second_generation(ec.JSO(300), gains)
    assert F.max() == pytest.approx(0.7) == CR.min()
    weights = gains.clip(0)
    expected = [(old + weights @ v**2 / (weights @ v)) / 2 for old, v in ((0.3, F), (0.8, CR))]
    np.testing.assert_allclose(state.memory.F, [expected[0], 0.3, 0.3, 0.3, 0.9], 1e-5)
    np.testing.assert_allclose(state.memory.CR, [expected[1], 0.8, 0.8, 0.8, 0.9], 1e-5)


def test_lsrtde_keeps_the_newest_successes_and_the_best_points():
    algorithm, rng = ec.LSRTDE(12), np.random.default_rng(0)
    state, newest, top = algorithm.init(KEY, BOX, max_evals=120), [], []
    while state.nfev < 100:
        size = int(state.search.size)
        x, asked = algorithm.ask(state)
        values = (rng.random(12) - int(state.generation) / 9).astype("f4")
        state, parents = algorithm.tell(asked, values), asked.search.parents
        trials = [(values[i], *x[i].tolist()) for i in range(size)]
        won = [trial for trial, i in zip(trials, parents) if not newest or trial <= newest[i]]
        left, newest = round(12 - 8 * int(state.nfev) / 120), (won + newest)[:size]
        newest = [member for member in newest if member in sorted(newest)[:left]]
        top, search = sorted(top + won)[:left], state.search
        np.testing.assert_array_equal(np.c_[search.scores.value, search.population][:left], newest)
        np.testing.assert_array_equal(np.c_[search.top_scores.value, search.top][:left], top)
        assert state.generation == 1 or search.success_rate == pytest.approx(len(won) / size)


def second_generation(algorithm, gains):
    parents, state = algorithm.ask(algorithm.init(KEY, BOX))
    _, asked = algorithm.ask(algorithm.tell(state, jnp.zeros(len(gains))))
    return parents, np.asarray(asked.F), np.asarray(asked.CR), algorithm.tell(asked, -gains)


@pytest.mark.parametrize("kind", [ec.JADE, ec.SHADE, ec.LSHADE])
@pytest.mark.slow
def test_the_memory_learns_as_each_paper_says(kind):
    gains = np.array([3.0, 0, -1, 1, 0, 4])
    parents, F, CR, state = second_generation(kind(6), gains)
    won, weights = gains > 0, gains.clip(0) / 8

    def lehmer(values, weights):
        return (weights * values**2).sum() / (weights * values).sum()

    expected = {
        ec.JADE: (0.45 + 0.1 * lehmer(F, won), 0.45 + 0.1 * CR[won].mean()),
        ec.SHADE: (lehmer(F, weights), weights @ CR),
        ec.LSHADE: (lehmer(F, weights), lehmer(CR, weights)),
    }[kind]
    np.testing.assert_allclose([state.memory.F[0], state.memory.CR[0]], expected, rtol=1e-5)
    assert (state.memory.F[1:] == 0.5).all() and state.archived == 3
    np.testing.assert_array_equal(state.archive[:3], parents[won])


def test_F_is_a_cauchy_draw_repeated_until_positive_and_cut_at_one():
    _, F, CR, _ = second_generation(ec.JADE(20_000), np.zeros(20_000))
    law = stats.cauchy(0.5, 0.1)
    assert np.mean(F == 1) == pytest.approx(law.sf(1) / law.sf(0), abs=0.005)
    assert (
        stats.kstest(
            F[F < 1], lambda f: (law.cdf(f) - law.cdf(0)) / (law.cdf(1) - law.cdf(0))
        ).pvalue
        > 1e-3
    )
    assert stats.kstest(CR, stats.norm(0.5, 0.1).cdf).pvalue > 1e-3


@pytest.mark.slow
def test_lshade_shrinks_linearly_with_the_evaluations():
    fit = ec.minimize(
        ec.problems.get("rastrigin", 4), algorithm=ec.LSHADE(), max_evals=2000, history=True
    )
    evals = fit.history["evals"].values
    np.testing.assert_array_equal(np.diff(evals)[:-1], np.round(72 - 68 * evals[:-2] / 2000))
