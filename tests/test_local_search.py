"""The descents, basin hopping and `Memetic`, against closed forms and scipy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import evojax_core as ec
from evojax_core.core.promotion import numpys_rules
from evojax_core.operators import quadratic
from evojax_core.operators.matrices import solve_positive
from tests.zoo import name_of

KEY = jax.random.key(0)


def rosenbrock_residuals(x):
    return jnp.concatenate([10 * (x[1:] - x[:-1] ** 2), 1 - x[:-1]])


def rosenbrock(x):
    return jnp.sum(rosenbrock_residuals(x) ** 2)


def test_lbfgs_needs_about_as_many_steps_as_scipys():
    """Steepest descent, or a wrong recursion, would need a hundred times as many."""
    rng, steps = np.random.default_rng(0), []
    for _ in range(8):
        x0, bounds = rng.uniform(-2, 0.5, 8), [(-2, high) for high in rng.uniform(0.6, 3, 8)]
        known = scipy.optimize.minimize(
            scipy.optimize.rosen, x0, jac=scipy.optimize.rosen_der, bounds=bounds, tol=1e-13
        )
        fit = ec.minimize(rosenbrock, bounds, algorithm=ec.LBFGS(), x0=x0)
        assert fit.stop == "converged"
        if fit.fun == pytest.approx(known.fun, rel=1e-9):  # the function has a second basin
            steps.append((fit.njev, known.nfev))
            np.testing.assert_array_equal(*(x == np.array(bounds)[:, 1] for x in (fit.x, known.x)))
    ours, theirs = np.sum(steps, axis=0)
    assert len(steps) >= 6 and ours < 2 * theirs


def test_levenberg_marquardt_solves_a_bounded_linear_problem_of_any_scale_in_a_few_steps():
    rng = np.random.default_rng(1)
    for _ in range(6):
        units, a, b = 10 ** rng.uniform(-6, 6, 5), rng.normal(size=(12, 5)), rng.normal(size=12)
        known = scipy.optimize.lsq_linear(a, b, (0, 9), method="bvls")
        box = ec.Box(0, 9 * units)
        problem = ec.Problem(lambda x, a, b: a @ x - b, box, (a / units, b), squares=ec.Squares())
        fit = ec.minimize(problem, algorithm=ec.LevenbergMarquardt())
        np.testing.assert_allclose(fit.x / units, known.x, atol=1e-7)
        assert fit.njev < 40


def test_sqp_projects_on_a_sphere_and_a_half_space_from_infeasible_points():
    problem = ec.Problem(
        lambda x: jnp.sum((x - np.array([3, 4, 12])) ** 2),
        [(-20, 20)] * 3,
        constraints=[ec.equality(lambda x: x @ x - 1, 1e-10), lambda x: x[2] - 0.6],
    )
    results = ec.sweep(problem, ec.SQP(), runs=10)
    assert results["feasible"].all() and results["njev"].max() < 80
    np.testing.assert_allclose(results["x"], [[0.48, 0.64, 0.6]] * 10, atol=1e-6)


@pytest.mark.slow
@numpys_rules()
def test_quadratic_programmes_agree_with_slsqp():
    rng, n, m = np.random.default_rng(2), 6, 4
    with jax.enable_x64():
        solve = jax.jit(quadratic.minimum)
        for _ in range(30):
            root, a, g = (
                rng.normal(size=(n, n)),
                rng.normal(size=(m, n)) / n,
                rng.normal(size=n) / n,
            )
            h, c = root @ root.T / 50, -rng.uniform(0, 0.2, m)
            low, high = -rng.uniform(0, 1, n), rng.uniform(0, 1, n)
            known = scipy.optimize.minimize(
                lambda x, g=g, h=h: g @ x + x @ h @ x / 2,
                np.zeros(n),
                method="SLSQP",
                bounds=scipy.optimize.Bounds(low, high),
                constraints=scipy.optimize.LinearConstraint(a, ub=-c),
                tol=1e-14,
            )
            found = solve(g, h, c, a, low, high)
            np.testing.assert_allclose(found.x, known.x, atol=1e-4)
            assert not found.is_elastic
        assert solve(g, h, c + 5, a, low, high).is_elastic


@pytest.mark.parametrize("n", [5, 40])
def test_batches_of_positive_systems_are_solved(n):
    roots, v = np.random.default_rng(n).normal(size=(3, n, 2 * n)), np.ones((3, n))
    with jax.enable_x64():
        found = jax.jit(jax.vmap(solve_positive))(roots @ roots.mT, v)
    np.testing.assert_allclose(found, np.linalg.solve(roots @ roots.mT, v[..., None])[..., 0])


@pytest.mark.slow
@pytest.mark.parametrize("given", ["gradient", "residuals", "constraints"])
def test_a_loop_of_ones_own_passes_derivatives_in_the_users_structure_and_units(given, tmp_path):
    space = {"rate": ec.Box(1e-3, 1e3, log=True), "v": ec.Box(-5, 5, 2)}
    algorithm, options = {
        "gradient": (ec.LBFGS(3), {}),
        "residuals": (ec.LevenbergMarquardt(3), {}),
        "constraints": (ec.SQP(3), {"constraints": 1}),
    }[given]

    def residuals(p):
        return jnp.append(p["v"] - np.array([1.0, 2.0]), jnp.log(p["rate"] / 50))

    def total(p):
        return jnp.sum(residuals(p) ** 2)

    def step(state, _):
        x, state = algorithm.ask(state)
        if given == "residuals":
            told = {"residuals": (jax.vmap(residuals)(x), jax.vmap(jax.jacfwd(residuals))(x))}
        else:
            told = {"gradient": jax.vmap(jax.grad(total))(x)}
        if given == "constraints":
            told[given] = jax.vmap(jax.value_and_grad(lambda p: p["v"].sum() - 1))(x)
        return algorithm.tell(state, jax.vmap(total)(x), **told), None

    state = algorithm.init(KEY, space, **options)
    ec.save(tmp_path / "state", jax.lax.scan(step, state, length=3)[0])
    state = jax.lax.scan(step, ec.load(tmp_path / "state", like=state), length=22)[0]
    expected = [0, 1] if given == "constraints" else [1, 2]
    np.testing.assert_allclose(state.best_x["v"], expected, atol=2e-3)
    assert float(state.best_x["rate"]) == pytest.approx(50, rel=5e-3) and state.njev > 9


def test_wrong_use_is_refused_with_its_cause():
    def tell(algorithm, **given):
        x, state = algorithm.ask(algorithm.init(KEY, ec.Box(0, 1, 3)))
        return algorithm.tell(state, x[:, 0], **given)

    for algorithm, given, cause in [
        (ec.LBFGS(2), {}, "needs gradient="),
        (ec.LBFGS(2), {"gradient": np.ones((3, 2))}, r"axes \(2,\)"),
        (ec.LevenbergMarquardt(2), {"gradient": np.ones((2, 3))}, "needs residuals="),
        (ec.DE(4), {"gradient": np.ones((4, 3))}, "takes none"),
    ]:
        with pytest.raises(ValueError, match=cause):
            jax.eval_shape(lambda algorithm=algorithm, given=given: tell(algorithm, **given))
    for algorithm, options, cause in [
        (ec.LBFGS(), {"constraints": lambda x: x[0]}, "SQP can"),
        (ec.LevenbergMarquardt(), {}, "needs residuals"),
        (ec.BasinHopping(), {"noisy": True}, "noisy"),
        (ec.Memetic(ec.IPOP()), {}, "cannot take in edited or refined"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ec.minimize(lambda x, *key: x.sum(), [(0, 1)] * 2, algorithm=algorithm, **options)
    with pytest.raises(TypeError, match=r"host\(fn, gradient"):
        ec.minimize(jnp.sum, [(0, 1)], gradient=jnp.ones_like)


@pytest.mark.slow
@pytest.mark.parametrize("inner", [ec.DE(12), ec.GA(12), ec.CMAES(12)], ids=name_of)
def test_memetic_solves_in_a_few_evaluations_what_the_algorithm_alone_does_not(inner):
    problem = ec.problems.get("levy", 15, shifted=True, rotated=True)
    refined, alone = (
        ec.sweep(problem, algorithm, runs=10, max_evals=2500)["fun"].median()
        for algorithm in (ec.Memetic(inner), inner)
    )
    assert refined < 1e-15 and alone > 1e-9


@pytest.mark.slow
def test_the_refined_point_replaces_the_candidate():
    """After one generation the members sit in Rastrigin's basins, whose centres are whole."""
    problem, memetic = ec.problems.get("rastrigin", 4), ec.Memetic(ec.DE(16))
    both = jax.jit(jax.vmap(jax.value_and_grad(problem.fn)))
    state = memetic.init(KEY, problem.space)
    while state.search.generation == 0:
        x, state = memetic.ask(state)
        state = memetic.tell(state, both(x)[0], gradient=both(x)[1])
    members = state.search.inner
    assert np.median(abs(members.population - members.population.round())) < 0.03
    np.testing.assert_allclose(members.scores.value, both(members.population)[0], rtol=1e-5)


@pytest.mark.slow
def test_basin_hopping_follows_a_funnel_that_restarts_cannot():
    problem = ec.problems.get("rastrigin", 12, shifted=True)
    hopping, restarts = (
        ec.sweep(problem, algorithm, runs=10, max_evals=40_000, target=1e-8)["success"].sum()
        for algorithm in (ec.BasinHopping(), ec.Restart(ec.LBFGS(10)))
    )
    assert hopping >= 9 and restarts == 0


@pytest.mark.slow
def test_the_optima_are_distinct_true_and_in_order():
    """A tilted wave, whose maxima are where the cosine's slope cancels the tilt."""
    fit = ec.minimize(
        lambda x: jnp.cos(x[0]) + 0.1 * x[0] - x[1] ** 2,
        [(-3, 21), (-1, 1)],
        algorithm=ec.BasinHopping(),
        maximize=True,
    )
    peaks = np.arcsin(0.1) + 2 * np.pi * np.arange(4)[::-1]
    np.testing.assert_allclose([o.x for o in fit.optima], np.outer(peaks, [1, 0]), atol=1e-6)
    np.testing.assert_allclose([o.fun for o in fit.optima], np.cos(peaks) + 0.1 * peaks)
    assert fit.optima[0].fun == fit.fun


@pytest.mark.slow
def test_a_steep_likelihood_has_no_false_optima():
    """Weibull's, which spans hundreds of orders of magnitude within these bounds."""
    lives = 900 * np.random.default_rng(0).weibull(1.7, 60)

    def cost(p):
        return jnp.sum((lives / p[1]) ** p[0] - jnp.log(p[0] / p[1] * (lives / p[1]) ** (p[0] - 1)))

    for bounds in ([(0.1, 20), (1, 1e6)], [(0, None)] * 2):
        results = [ec.minimize(cost, bounds, algorithm=ec.BasinHopping(), seed=i) for i in range(5)]
        assert [len(fit.optima) for fit in results] == [1] * 5
