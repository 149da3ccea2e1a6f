"""Derivatives through the drivers: where they come from, how they count, and when they are bad."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from scipy.optimize import rosen, rosen_der

import evojax_core as ec
from tests.conftest import cpu_only
from tests.zoo import name_of

BOX, CENTRE = [(-3, 3)] * 3, np.array([0.3, -1.2, 2.0])


def bowl(x):
    return jnp.sum((x - CENTRE) ** 2)


@jax.custom_jvp
def lying_bowl(x, lie):
    return bowl(x)


@lying_bowl.defjvp
def _lie(primals, tangents):
    (x, lie), true = primals, 2 * (primals[0] - CENTRE)
    lies = [0 * x, jnp.nan * x, jnp.inf + x, -true, 2 * x, true.at[1].set(0), 1e30 * true]
    lies += [true + 5 * jnp.sin(1e6 * x)]
    return bowl(x) - 100, jnp.stack(lies)[lie] @ tangents[0]  # even its value is wrong


@pytest.mark.parametrize(
    "algorithm",
    [
        ec.LBFGS(),
        *(
            pytest.param(algorithm, marks=pytest.mark.slow)
            for algorithm in (ec.Portfolio(), ec.SQP(), ec.BasinHopping(), ec.Memetic(ec.DE(20)))
        ),
    ],
    ids=name_of,
)
def test_a_bad_derivative_neither_fails_a_run_nor_makes_its_answer_wrong(algorithm):
    for lie in range(8):
        fit = ec.minimize(lying_bowl, BOX, args=(jnp.int32(lie),), algorithm=algorithm)
        assert fit.success and fit.njev > 0 and fit.fun < 1e-8, lie
        assert fit.fun == pytest.approx(np.sum((fit.x - CENTRE) ** 2), abs=1e-25)
        if isinstance(algorithm, ec.Portfolio):
            assert fit.fun < 1e-25 and fit.njev < 0.15 * fit.nfev


@pytest.mark.slow
def test_a_loop_is_differentiated_forwards_and_a_callback_not_at_all():
    def by_newton(x):
        goal = bowl(x) + 1
        return jax.lax.while_loop(
            lambda r: abs(r * r - goal) > 1e-13 * goal, lambda r: (r + goal / r) / 2, goal
        )

    calls = []

    def by_callback(x):
        def numpy(x):
            calls.append(np.array(x))
            return np.sum((np.array(x) - CENTRE) ** 2) + 1

        return jax.pure_callback(numpy, jax.ShapeDtypeStruct((), x.dtype), x)

    fit = ec.minimize(by_newton, BOX, algorithm=ec.LBFGS(2))
    assert fit.njev > 0 and fit.fun == pytest.approx(1, abs=1e-10)
    for algorithm in (ec.LBFGS(2), None):
        calls.clear()
        fit = ec.minimize(by_callback, BOX, algorithm=algorithm, max_evals=1500)
        assert (fit.njev, fit.nfev) == (0, len(calls)) and fit.fun == pytest.approx(1, abs=1e-10)


@pytest.mark.slow
def test_an_edited_rule_takes_effect_and_a_folder_refuses_it(tmp_path):
    def with_slope(sign):
        fn = jax.custom_jvp(lambda x: bowl(x))
        fn.defjvp(lambda x, dx: (bowl(x[0]), sign * 2 * (x[0] - CENTRE) @ dx[0]))
        return ec.Problem(fn, BOX)

    options = {"algorithm": ec.LBFGS(), "runs": 1, "max_evals": 12}
    assert ec.sweep(with_slope(1), out=tmp_path, **options)["fun"] < 1e-20
    assert ec.sweep(with_slope(-1), **options)["fun"] > 1e-3
    with pytest.raises(ec.StorageError, match="derivatives"):
        ec.sweep(with_slope(-1), out=tmp_path, **options)


@pytest.mark.slow
def test_real_coordinates_are_refined_on_every_scale_and_integers_stay_whole():
    def fn(p):
        away = jnp.log(p["rate"] / 3e-4) ** 2 + (p["far"] / 500 - 1) ** 2
        return away + (p["n"] - 7) ** 2 + jnp.sum((p["v"] - np.array([2.4, 0.25])) ** 2)

    space = {"rate": ec.Box(1e-8, 1, log=True), "n": ec.Box(0, 20, integer=True)}
    space |= {"v": ec.Box(0, 5, 2, integer=[True, False]), "far": (0, None)}
    fit = ec.minimize(fn, space, algorithm=ec.BasinHopping(), max_evals=8000)
    assert fit.x["n"] == 7 and fit.fun == pytest.approx(0.16, abs=1e-12)


def rosen_and_der(x):
    return rosen(x), rosen_der(x)


@pytest.mark.slow
def test_every_way_of_giving_a_host_gradient_counts_exactly_and_agrees():
    points, slopes = [], []

    def value(x):
        points.append(x.copy())
        found, x[:] = rosen(x), 99  # which must not reach the gradient
        return found

    def minimize(fn):
        return ec.minimize(fn, [(-2, 0.8)] * 4, algorithm=ec.LBFGS(2))

    fit = minimize(ec.host(value, gradient=lambda x: slopes.append(x) or list(rosen_der(x))))
    assert (fit.nfev, fit.njev) == (len(points), len(slopes)) and fit.njev < 200
    batched = ec.host(lambda x: rosen(x.T), vectorized=True, gradient=lambda x: rosen_der(x.T).T)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for other in (ec.host(rosen_and_der, pool, gradient=True), batched):
            np.testing.assert_allclose(minimize(other).x, fit.x, rtol=1e-7)
    points.clear()
    differenced = minimize(ec.host(value))
    assert (differenced.nfev, differenced.njev) == (len(points), 0) and np.max(points) <= 0.8
    assert differenced.fun == pytest.approx(fit.fun, rel=1e-8)
    for wrong, cause in [
        (ec.host(rosen, gradient=True), "pair"),
        (ec.host(rosen, gradient=lambda x: x[1:]), r"shape \(4,\); got \(3,\)"),
        (ec.host(rosen, gradient=lambda x: None), "lack a return"),
    ]:
        with pytest.raises(ValueError, match=cause):
            minimize(wrong)


@pytest.mark.slow
@pytest.mark.parametrize("gradient", [None, np.ones_like])
def test_constraints_of_a_host_function_are_followed(gradient):
    constraints = [ec.equality(lambda x: x @ x - 3, 1e-9), {"type": "ineq", "fun": lambda x: x[0]}]
    fn = ec.host(np.sum, gradient=gradient)
    fit = ec.minimize(fn, BOX, algorithm=ec.SQP(3), constraints=constraints)
    np.testing.assert_allclose(fit.x, [0, -(1.5**0.5), -(1.5**0.5)], atol=1e-5)


@pytest.mark.slow
def test_an_interrupted_host_sweep_keeps_its_gradients(tmp_path):
    class Simulator:
        calls, fails_at = 0, 38

        def __call__(self, x):
            type(self).calls += 1
            if self.calls == self.fails_at:
                raise KeyboardInterrupt
            return rosen_and_der(x)

    def sweep(**out):
        problem = ec.Problem(ec.host(Simulator(), gradient=True), BOX)
        return ec.sweep(problem, ec.LBFGS(5), runs=1, max_evals=80, **out)

    with pytest.raises(KeyboardInterrupt):
        sweep(out=tmp_path)
    xr.testing.assert_equal(sweep(out=tmp_path), sweep())


@cpu_only
@pytest.mark.slow
def test_studies_and_old_folders_go_without_derivatives_unless_asked(tmp_path):
    problem, options = ec.problems.get("sphere", 3), {"runs": 3, "history": False}
    plain = ec.characterize(None, [problem], **options)
    asked = ec.characterize(None, [problem], gradient=True, **options)
    assert "njev_mean" not in plain and 0 < asked["njev_mean"][0] < plain["ert"][0] / 3
    options = {"until_converged": False, "max_evals": 500, "out": tmp_path}
    ec.sweep(problem, runs=2, gradient=False, **options)
    assert not ec.sweep(problem, runs=3, **options)["njev"].any()
    with pytest.raises(ec.StorageError, match="gradient was False"):
        ec.sweep(problem, runs=3, gradient=True, **options)


@pytest.mark.slow
def test_run_hops_under_vmap_in_float32_and_over_a_pytree():
    def solve(goal, key):
        def loss(p):
            return jnp.sum((p["w"] - goal) ** 2) + (p["b"] * p["n"] - 1) ** 2

        problem = ec.Problem(loss, ec.Unbounded({"w": jnp.zeros((2, 2)), "b": 0.0, "n": 4}))
        return ec.run(problem, ec.BasinHopping(), key, max_evals=400)

    found = jax.jit(jax.vmap(solve))(jnp.arange(3.0), jax.random.split(jax.random.key(0), 3))
    np.testing.assert_allclose(found.x["w"][:, 0, 1], np.arange(3), atol=1e-4)
    assert (found.njev == 400).all() and np.allclose(found.x["b"], 0.25, atol=1e-4)
