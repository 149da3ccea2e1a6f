import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as ec

RASTRIGIN = ec.problems.get("rastrigin", 5, rotated=True)


def attempts(algorithm, rounds):
    """The population, step-size factor and evaluations of each attempt on a sphere."""

    def step(state, _):
        x, state = algorithm.ask(state)
        notes = state.plan.notes
        trace = state.restarts, state.total, notes.reach, state.count
        return algorithm.tell(state, 1 + jnp.sum(x**2, axis=1)), trace

    state = algorithm.init(jax.random.key(0), ec.Box(-5, 5, 2))
    assert state.rows == 6
    number, size, reach, count = map(np.asarray, jax.lax.scan(step, state, length=rounds)[1])
    first = np.unique(number, return_index=True)[1]
    return size[first], reach[first], np.bincount(number, count)


@pytest.mark.slow
def test_ipop_doubles_up_to_its_limit_with_the_same_few_rows():
    sizes, reach, _ = attempts(ec.IPOP(doublings=4), 2000)
    assert sizes[:6].tolist() == [6, 12, 24, 48, 96, 96] and (reach == 1).all()


def test_bipop_gives_its_two_regimes_equal_budgets():
    sizes, reach, evals = attempts(ec.BIPOP(doublings=3), 4000)
    large = (reach == 1) & (sizes > 6)
    assert sizes[large][:4].tolist() == [12, 24, 48, 48]
    assert sizes[~large].max() <= 24 and 0.01 <= reach.min() < 0.1
    assert evals[large].sum() == pytest.approx(evals[~large].sum(), rel=0.15)


@pytest.mark.parametrize(
    "once,again",
    [(ec.CMAES(), ec.IPOP()), (ec.DE(10, CR=0.5), ec.Restart(ec.DE(10, CR=0.5)))],
    ids=["IPOP", "DE"],
)
@pytest.mark.slow
def test_restarts_solve_what_one_run_cannot(once, again):
    problem = RASTRIGIN if isinstance(once, ec.CMAES) else ec.problems.get("shekel_5")
    options = {"target": problem.optimum + 1e-6, "max_evals": 200_000}
    assert ec.sweep(problem, once, **options)["success"].mean() < 0.7
    grid = (
        {"algorithm.sigma": [2.0, 3.0]}
        if isinstance(once, ec.CMAES)
        else {"algorithm.F": [0.5, 0.6]}
    )
    assert ec.sweep(problem, again, grid, **options)["success"].mean() > 0.95


def test_restarts_refuse_noisy_problems():
    with pytest.raises(ValueError, match="without restarts"):
        ec.minimize(lambda x, key: x[0], [(0, 1)], noisy=True, algorithm=ec.IPOP())
