"""The translations in docs/migrating.md run, and scipy's does as well as scipy."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.optimize import differential_evolution

import evojax_core as ec

op = ec.operators
N, D, F = 8, 3, 0.8
BOX, FREE = ec.Box(-5, 5, D), ec.Unbounded(np.ones(D, np.float32))
SCIPY = ec.DE(150, strategy="best/1/bin", F=(0.5, 1), CR=0.7, sampling="latin", repair="redraw")
DEOPTIM = ec.DE(10 * D, F=F, CR=0.5, strategy="current-to-best/1/exp", repair="redraw")
EA_SIMPLE = ec.GA(N, crossover_rate=0.5, mutation_rate=0.2, elites=0)
EA_MU_LAMBDA = ec.ES(N, mu=4, variation=op.Exclusive(0.6, 0.3))
SIMPLE_GA = ec.GA(
    N,
    elites=0,
    selection=op.Truncation(0.5),
    crossover="none",
    mutation_rate=1,
    mutation=op.Gaussian(1.0, rate=1),
)

TRANSLATIONS = {
    "scipy randtobest1bin": (SCIPY.replace(strategy="rand-to-best/1/bin"), BOX),
    "DEAP selTournament cxBlend mutGaussian": (
        EA_SIMPLE.replace(
            selection=op.Tournament(3), crossover=op.Blend(0.5), mutation=op.Gaussian(1, rate=0.2)
        ),
        BOX,
    ),
    "DEAP selRoulette cxSimulatedBinary": (
        EA_SIMPLE.replace(selection="roulette", crossover=op.SBX(2)),
        BOX,
    ),
    **{
        f"DEAP {name} mutFlipBit": (
            EA_SIMPLE.replace(crossover=name, mutation=op.BitFlip(rate=0.05)),
            ec.Bits(6),
        )
        for name in ["one_point", "two_point"]
    },
    "DEAP cxOrdered": (EA_SIMPLE.replace(crossover="order"), ec.Permutation(6)),
    "DEAP eaMuPlusLambda selBest": (EA_MU_LAMBDA.replace(scheme="plus", survival="best"), BOX),
    "DEAP eaMuCommaLambda selTournament": (
        EA_MU_LAMBDA.replace(scheme="comma", survival=op.Tournament(3)),
        BOX,
    ),
    "DEAP cma.Strategy": (ec.CMAES(N, sigma=1.0, active=False), FREE),
    "evosax DifferentialEvolution": (ec.DE(N, F=0.8, CR=0.9, strategy="best/1/bin"), FREE),
    "evosax elitism=False num_diff=2": (ec.DE(N, F=(0.5, 1), strategy="rand/2/bin"), FREE),
    "evosax SimpleGA": (SIMPLE_GA, FREE),
    "evosax SimpleGA crossover": (SIMPLE_GA.replace(crossover="uniform", crossover_rate=1), FREE),
    "evosax CMA_ES": (ec.CMAES(N, sigma=1.0), FREE),
    "evosax Sep_CMA_ES": (ec.SepCMAES(N, sigma=1.0, active=False), FREE),
    "evosax Open_ES": (
        ec.OpenES(N, sigma=1.0, optimizer="sgd", learning_rate=0.001, sigma_decay=0.99),
        FREE,
    ),
    # Another finished optax transformation stands in for evosax's clipup.
    "evosax PGPE": (
        ec.PGPE(
            N, sigma=1.0, optimizer=optax.sgd(0.01), sigma_learning_rate=0.1, max_sigma_change=0.2
        ),
        FREE,
    ),
    "evosax ARS": (ec.ARS(N, sigma=1.0, optimizer="adam", learning_rate=0.001), FREE),
    "evosax CR_FM_NES": (ec.CRFMNES(N, sigma=1.0), FREE),
    "evosax SNES": (ec.SNES(N, sigma=1.0), FREE),
    "DEoptim 3": (DEOPTIM.replace(strategy="best/1/exp", F=F + 0.00005, jitter=0.0001 / F), BOX),
    "DEoptim 4": (
        DEOPTIM.replace(strategy="rand/1/exp", F=(1 + F) / 2, jitter=2 * (1 - F) / (1 + F)),
        BOX,
    ),
    "DEoptim 1 and 5": (DEOPTIM.replace(strategy="rand/1/exp", F=(F, 1)), BOX),
    "DEoptim 6": (DEOPTIM.replace(strategy="current-to-pbest/1/exp", p=0.2), BOX),
    "DEoptim c": (ec.JADE(N, p=0.2, c=0.1, archive_rate=0, repair="redraw"), BOX),
}


@pytest.mark.parametrize("name", TRANSLATIONS)
@pytest.mark.slow
def test_a_translated_algorithm_runs(name):
    algorithm, space = TRANSLATIONS[name]

    def cost(x):
        centre = jnp.broadcast_to(jnp.arange(x.shape[-1], dtype="float32"), x.shape)
        return jnp.sum((x.astype("float32") - centre) ** 2, axis=-1)

    def generation(state, _):
        x, state = algorithm.ask(state)
        return algorithm.tell(state, cost(x)), None

    def search(key):
        state = algorithm.init(key, space, constrained=False)
        state, _ = jax.lax.scan(generation, state, length=3)
        return state.nit, state.best_f, cost(state.best_x)

    # The runs are tiny, so compilation is all that they cost.
    unoptimised = {"xla_backend_optimization_level": 0}
    nit, best, recomputed = jax.jit(search, compiler_options=unoptimised)(jax.random.key(0))
    assert nit == 2 and np.isfinite(best) and np.isclose(best, recomputed)


def test_the_translated_keywords_and_results():
    def cost(x, centre):
        return np.sum((x - centre) ** 2, axis=-1)

    points = np.random.default_rng(0).integers(-5, 6, (10 * D, D)).astype(float)
    space = ec.Box([-5] * D, [5] * D, integer=True)
    history = ec.History(dense=200, snapshots=[0, 10])
    call = {"args": (2,), "algorithm": DEOPTIM, "x0": points, "max_generations": 200}
    fit = ec.minimize(ec.host(cost, vectorized=True), space, history=history, **call)
    assert fit.success and fit.fun == 0 and np.all(fit.x == 2)
    assert fit.nit == 200 and fit.nfev == 201 * len(points) and len(fit.history["best_f"]) == 201
    np.testing.assert_array_equal(fit.history["population"][0], points)

    with ThreadPoolExecutor(2) as pool:
        fit = ec.minimize(ec.host(cost, pool), space, history=history, target=-1, stall=5, **call)
    assert fit.stop == "stall" and not fit.success


@pytest.mark.slow
def test_schwefel_is_solved_at_scipys_rate_only_with_redrawing():
    def schwefel(x, xp=jnp):
        return 418.9828872724338 * len(x) - xp.sum(x * xp.sin(xp.sqrt(abs(x))), axis=0)

    bounds, target = [(-500, 500)] * 10, 0.01
    solved = {
        "scipy": [
            differential_evolution(
                schwefel,
                bounds,
                args=(np,),
                updating="deferred",
                polish=False,
                vectorized=True,
                callback=lambda intermediate_result: intermediate_result.fun < target,
                rng=seed,
            ).fun
            < target
            for seed in range(20)
        ]
    }
    problem = ec.Problem(schwefel, bounds)
    budgets = {"max_generations": 1000, "until_converged": True, "target": target}
    for repair in ["redraw", "clip"]:
        results = ec.sweep(problem, SCIPY.replace(repair=repair), runs=100, seed=0, **budgets)
        solved[repair] = results["fun"].values < target
    print({name: f"{np.sum(runs)} of {len(runs)}" for name, runs in solved.items()})

    rate = {name: np.mean(runs) for name, runs in solved.items()}
    assert rate["redraw"] >= 0.7 and abs(rate["redraw"] - rate["scipy"]) <= 0.25
    assert rate["clip"] <= 0.1
