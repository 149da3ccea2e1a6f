"""A seed's draws stay the same from release to release.

tests/data/golden.json holds the first generations of each named algorithm as its first release gave
them. If a change must alter them, raise `DRAWS_VERSION` and say so in the changelog; then
`python -m tests.test_golden` writes the file again. The default is not pinned, as it may improve.
"""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as ec
from evojax_core.core.random import DRAWS_VERSION
from tests.conftest import ROOT

GOLDEN, GENERATIONS = ROOT / "tests/data/golden.json", 5
NARROW, PADDED = ec.Box([-2, 0, -1], [3, 4, 1]), ec.Box(-2, 3, 26)
CASES = {
    "DE": (ec.DE(10), NARROW),
    "DE, padded": (ec.DE(10), PADDED),
    "DE, best/2/exp": (ec.DE(10, (0.4, 0.9), strategy="best/2/exp", repair="redraw"), NARROW),
    "DE, pbest": (ec.DE(10, strategy="current-to-pbest/1/bin", sampling="latin"), NARROW),
    "JADE": (ec.JADE(10), NARROW),
    "SHADE": (ec.SHADE(10), PADDED),
    "LSHADE": (ec.LSHADE(12), NARROW),
    "JSO": (ec.JSO(40), NARROW),
    "LSRTDE": (ec.LSRTDE(40), PADDED),
    "ES": (ec.ES(14), NARROW),
    "ES, comma": (ec.ES(14, scheme="comma", step_sizes="one"), PADDED),
    "GA": (ec.GA(10), NARROW),
    "GA, sbx": (ec.GA(10, crossover="sbx", mutation="polynomial", selection="rank"), PADDED),
    "GA, bits": (ec.GA(10), ec.Bits(12)),
    "GA, permutation": (ec.GA(10), ec.Permutation(7)),
    "CMAES": (ec.CMAES(), NARROW),
    "SepCMAES": (ec.SepCMAES(), PADDED),
    "OpenES": (ec.OpenES(10), NARROW),
    "PGPE": (ec.PGPE(10), NARROW),
    "SNES": (ec.SNES(), NARROW),
    "ARS": (ec.ARS(10), NARROW),
    "CRFMNES": (ec.CRFMNES(), PADDED),
    "LBFGS": (ec.LBFGS(3), NARROW),
    "LevenbergMarquardt": (ec.LevenbergMarquardt(3), NARROW),
    "SQP": (ec.SQP(3), NARROW),
    "BasinHopping": (ec.BasinHopping(), NARROW),
    "Memetic": (ec.Memetic(ec.DE(10), steps=2), NARROW),
    "Annealing, bits": (ec.Annealing(), ec.Bits(12)),
    "Annealing, permutation": (ec.Annealing(), ec.Permutation(7)),
    "Bayesian": (ec.Bayesian(4), NARROW),
    "CoordinateSearch": (ec.CoordinateSearch(), NARROW),
    "QuasiNewton": (ec.QuasiNewton(4), NARROW),
    "Surrogate": (ec.Surrogate(batch=2), NARROW),
    # This one goes on for long enough to start again.
    "Restart": (ec.Restart(ec.GA(6), patience=1), NARROW),
    "IPOP": (ec.IPOP(doublings=1), NARROW),
    "BIPOP": (ec.BIPOP(doublings=1), NARROW),
    "NSGA2": (ec.NSGA2(10), NARROW),
    "NSGA3": (ec.NSGA3(10, variation="de"), NARROW),
    "SMSEMOA": (ec.SMSEMOA(10, variation="mixed"), PADDED),
}


def is_heavy(algorithm):
    return algorithm.needs_derivatives or algorithm.has_own_test or algorithm.is_multi_objective


def objective(x):
    x = x.astype(float)
    return jnp.sum(jnp.sqrt(jnp.arange(1, len(x) + 1)) * (x - 0.3) ** 2) + x[0] * x[-1] / 3


def first_generations(name):
    """The members' mean, spread and best value in each generation, and the best point."""
    algorithm, space = CASES[name]
    if algorithm.is_multi_objective:
        options = {"algorithm": algorithm, "seed": 7, "run": 3, "max_generations": GENERATIONS}
        front = ec.pareto(lambda x: [objective(x), objective(1 - x)], space, **options)
        return {"float32": front.fun.tolist()}  # the precision in which it draws its steps
    budget = {"max_evals": 300, "max_generations": 40 if name == "Restart" else GENERATIONS}
    problem = ec.Problem(objective, space)
    if name == "LevenbergMarquardt":
        problem = ec.Problem(lambda x: x**3 - 0.3 * x[::-1] - 1, space, squares=ec.Squares())
    fit = ec.minimize(problem, algorithm=algorithm, seed=7, run=3, history=True, **budget)
    curves = {key: fit.history[key].values[-6:].tolist() for key in ("best_f", "mean_f", "spread")}
    # In float32 a uniform number takes one word and not two, so those are other draws.
    x, _ = algorithm.ask(algorithm.init(ec.run_key(7, 3), space))
    curves["best_f"][-1] = fit.state.best_f.item()  # the result may be the mean instead
    best = np.array(fit.state.best_x, float)
    return curves | {"x": best.tolist(), "float32": np.array(x[-1], float).tolist()}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * is_heavy(algorithm))
        for name, (algorithm, _) in CASES.items()
    ],
)
def test_first_generations(name):
    golden = json.loads(GOLDEN.read_text())[name]
    # A finite difference divides the last digit, in which versions of JAX differ, by 1e-8.
    exactness = 1e-7 if name == "QuasiNewton" else 1e-10
    for key, found in first_generations(name).items():
        tolerance = 1e-5 if key == "float32" else exactness
        np.testing.assert_allclose(found, golden[key], tolerance, tolerance, err_msg=key)


def test_every_named_algorithm_is_pinned_for_the_present_draws():
    public = {getattr(ec, name) for name in ec.__all__ if name[0].isupper()}
    named = {kind for kind in public if issubclass(kind, ec.Algorithm)}
    free_to_improve = {ec.Algorithm, ec.Portfolio, ec.Opening}
    assert named - {type(case[0]) for case in CASES.values()} == free_to_improve
    assert json.loads(GOLDEN.read_text())["draws"] == DRAWS_VERSION


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    lines = [f'"{name}": {json.dumps(first_generations(name))}' for name in CASES]
    GOLDEN.write_text(f'{{"draws": {DRAWS_VERSION},\n' + ",\n".join(lines) + "}\n")
