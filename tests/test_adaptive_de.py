import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import evojax_core as ec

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
