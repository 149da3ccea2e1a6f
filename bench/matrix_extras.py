"""The matrix's rows that have jobs of their own: real objectives, derivatives, bits and fronts.

Each row is an algorithm, an interface, a workload, and a function that gives the contenders.
"""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize

import evojax_core as ec
from bench import front_speed, ours, peers
from bench.objectives import half_space, rastrigin, rosenbrock
from bench.real_objectives import MODEL_DIM, ODE_DIM, POLICY_DIM, jitted_model, ode_fit, rollout
from bench.timing import OURS
from bench.workload import CR, F, Workload

ALONE = "the objective alone"  # a contender that is no peer: it shows the objective's share


def _objective_alone(work):
    """As many evaluations, at points that change so that none can be skipped."""
    start = np.random.default_rng(0).uniform(*work.bounds, (work.members, work.dim))

    @jax.jit
    def program(x):
        def generation(_, x):
            return x.at[:, 0].add(1e-9 * jnp.tanh(jnp.nan_to_num(jax.vmap(work.fn)(x))))

        return jax.lax.fori_loop(0, work.generations + 1, generation, x)[:, 0]

    def call(brief):
        with work.precision():
            return work.evaluations, program(start.astype(work.dtype))

    return {ALONE: call}


def _real(algorithm, nearest):
    def contenders(work):
        field = {OURS: ours.minimize(work, algorithm(work.members))}
        return field | peers.evosax(work, nearest, "one program") | _objective_alone(work)

    return contenders


def _jitted(function):
    """For scipy, in float64."""
    program = jax.jit(function)

    def call(x):
        with jax.enable_x64():
            return jax.device_get(program(x))

    return call


def _descending(algorithm, solve):
    """`solve(fun, start, bounds, work)` is scipy's. Both sides count points with derivatives."""

    def contenders(work):
        both = _jitted(jax.value_and_grad(work.fn))
        start = np.random.default_rng(0).uniform(*work.bounds, work.dim)

        def scipys(brief):
            found = solve(both, start, [work.bounds] * work.dim, work)
            return found.nfev, found.fun

        return {OURS: ours.minimize(work, algorithm), "scipy": scipys}

    return contenders


def _lbfgsb(fun, start, bounds, work):
    return scipy.optimize.minimize(fun, start, jac=True, bounds=bounds, method="L-BFGS-B")


def _slsqp(fun, start, bounds, work):
    below = scipy.optimize.LinearConstraint(
        np.ones(work.dim) / work.dim, ub=-half_space(np.zeros(1), np)
    )
    return scipy.optimize.minimize(
        fun, start, jac=True, bounds=bounds, constraints=below, method="SLSQP"
    )


def _hopping(fun, start, bounds, work):
    local = {"jac": True, "bounds": bounds, "method": "L-BFGS-B"}
    return scipy.optimize.basinhopping(fun, start, 100, minimizer_kwargs=local, rng=0)


_TIMES = np.linspace(0, 5, 200)
_SIGNAL = np.exp(-_TIMES / 2) * np.cos(3 * _TIMES) + np.random.default_rng(0).normal(0, 0.05, 200)


def damped_wave(x):
    return x[0] * jnp.exp(-x[1] * _TIMES) * jnp.cos(x[2] * _TIMES + x[3]) - _SIGNAL


def _fitting(work):
    residuals, slopes = _jitted(damped_wave), _jitted(jax.jacfwd(damped_wave))

    def mine(brief):
        fit = ec.least_squares(damped_wave, [(0, 5)] * work.dim)
        return fit.nfev, fit.fun

    def scipys(brief):
        starts = np.random.default_rng(0).uniform(0, 5, (10, work.dim))
        fits = [scipy.optimize.least_squares(residuals, x, slopes, (0, 5)) for x in starts]
        return sum(fit.nfev for fit in fits), 2 * min(fit.cost for fit in fits)

    return {OURS: mine, "scipy": scipys}


def one_max(bits, xp=jnp):
    return -xp.sum(bits, axis=0, dtype=float)


def _annealing(work):
    import genoxide as gx

    def mine(brief):
        options = {"algorithm": ec.Annealing(work.members), "max_evals": work.evaluations}
        fit = ec.minimize(one_max, ec.Bits(work.dim), **options)
        return fit.nfev, fit.fun

    def theirs(brief):
        problem = gx.problems.binary.OneMax(work.dim)
        search = gx.LocalSearch(
            problem.genome, neighbor=gx.BitFlip(count=1), acceptance=gx.Annealing(1, 0.999), seed=0
        )
        found = search.run(problem, evaluations=work.evaluations)
        return found.evaluations, -found.best_fitness

    return {OURS: mine, "genoxide": theirs}


def _on_host(algorithm, peer):
    return lambda work: {OURS: ours.host(work, algorithm)} | peer(work)


def _front(name, objectives):
    def contenders(work):
        row = front_speed.Row(name, objectives, work.members, work.generations)
        makers = {OURS: front_speed.ours, "genoxide": front_speed.genoxide}
        problem = front_speed.problem_for(row)
        return {n: front_speed.contender(make(row, problem), row, []) for n, make in makers.items()}

    return contenders


def _single(fn, members, dim, generations, dtype="float64", **extras):
    return Workload(fn, 1, members, dim, generations, dtype, **extras)


def rows():
    de = _real(lambda members: ec.DE(members, F, CR), "DifferentialEvolution")
    yield "DE", "minimize", _single(ode_fit, 60, ODE_DIM, 500), de
    policy = _single(rollout, 64, POLICY_DIM, 50, "float32")
    yield "OpenES", "minimize", policy, _real(ec.OpenES, "Open_ES")
    model = _single(jitted_model, 32, MODEL_DIM, 20, "float32")
    yield "SNES", "minimize", model, _real(ec.SNES, "SNES")

    valley, rugged = _single(rosenbrock, 1, 30, 5000), _single(rastrigin, 10, 10, 5000)
    yield "LBFGS", "minimize", valley, _descending(ec.LBFGS(), _lbfgsb)
    constrained = _single(rosenbrock, 1, 10, 5000, constraints=True)
    yield "SQP", "minimize", constrained, _descending(ec.SQP(), _slsqp)
    yield "BasinHopping", "minimize", rugged, _descending(ec.BasinHopping(), _hopping)
    yield "Memetic", "minimize", rugged, _descending(ec.Memetic(ec.DE()), _hopping)
    yield "Portfolio", "least_squares", _single(damped_wave, 8, 4, 0), _fitting
    yield "Annealing", "minimize", _single(one_max, 16, 200, 10_000), _annealing

    bayesian = _on_host(ec.Bayesian(), lambda work: peers.genoxide(work, "Bayesian", True))
    yield "Bayesian", "host", _single(rastrigin, 1, 5, 59), bayesian
    yield "Opening", "host", _single(rastrigin, 10, 10, 1000), _on_host(None, peers.pycma)

    for name, objectives in (("NSGA2", 2), ("NSGA3", 3), ("SMSEMOA", 2), ("SMSEMOA", 3)):
        problem = front_speed.problem_for(front_speed.Row(name, objectives))
        work = _single(problem.fn, 100, problem.dim, 250)
        yield name, "pareto", work, _front(name, objectives)
