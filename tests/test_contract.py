"""What every algorithm promises, including its behaviour where optimisers tend to fail."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as ec
from tests.conftest import compiling_nothing, cpu_only
from tests.zoo import bowl_problem, every_algorithm, name_of, with_local_search

KEY, BOX = jax.random.key(0), ec.Box(-1.0, 1.0, dim=3)
# These take steps of a size that the user sets, or that shrinks only slowly.
ACCURACY = {"GA": 1e-5, "OpenES": 1e-3, "PGPE": 1e-3, "ARS": 1e-3}


def accuracy(algorithm):
    return ACCURACY.get(name_of(algorithm), 1e-14)


def solve(algorithm, max_evals=20_000, **fault):
    return ec.minimize(bowl_problem(**fault), algorithm=algorithm, max_evals=max_evals)


def types(tree):
    return jax.tree.map(
        lambda leaf: (leaf.shape, leaf.dtype, leaf.weak_type), jax.tree.leaves(tree)
    )


@every_algorithm
@pytest.mark.parametrize("dtype,x64", [("float32", False), ("float32", True), ("float64", True)])
def test_shapes_and_dtypes_are_stable(algorithm, dtype, x64):
    def one_generation(key):
        first = algorithm.init(key, BOX, dtype=dtype)
        x, asked = algorithm.ask(first)
        return first, x, algorithm.tell(asked, x[:, 0], violation=x[:, 1])

    with jax.enable_x64(x64):
        first, x, second = jax.eval_shape(one_generation, KEY)
    assert jax.tree.structure(first) == jax.tree.structure(second)
    assert types(first) == types(second)
    assert x.shape == (first.rows, 3)
    assert {leaf.dtype for leaf in jax.tree.leaves((x, first)) if leaf.dtype.kind == "f"} == {
        np.dtype(dtype)
    }


@every_algorithm
@pytest.mark.slow
def test_a_long_scan_under_vmap_stays_finite_and_in_bounds(algorithm):
    """Far past convergence, on constant, NaN and extreme fitness, each beside a healthy run."""

    def fitness(case, x):
        smooth = jnp.sum((x - 0.3) ** 2, axis=1)
        wild = jnp.where(x[:, 0] > 0, 3e38, -3e38) * x[:, 1]
        return jnp.stack([smooth, smooth, 0 * smooth, jnp.nan * smooth, wild, jnp.floor(smooth)])[
            case
        ]

    def long_run(case):
        def step(state, _):
            x, state = algorithm.ask(state)
            return algorithm.tell(state, fitness(case, x)), jnp.all(abs(x) <= 1)

        return jax.lax.scan(step, algorithm.init(KEY, BOX), length=1500)

    program = jax.jit(jax.vmap(long_run))
    state, in_bounds = program(jnp.arange(6))
    assert in_bounds.all()
    assert not any(np.isnan(leaf).any() for leaf in jax.tree.leaves(state.search))
    assert state.best_f[0] < max(accuracy(algorithm), 1e-10)
    np.testing.assert_allclose(state.best_x[0], 0.3, atol=0.05)
    np.testing.assert_array_equal(state.nfail, np.where(np.arange(6) == 3, state.nfev, 0))
    healthy, _ = program(jnp.zeros(6, int))
    np.testing.assert_array_equal(healthy.best_x[0], state.best_x[0])


@every_algorithm
def test_misuse_of_tell_is_an_error_at_trace_time(algorithm):
    state = jax.eval_shape(lambda: algorithm.init(KEY, BOX))
    n = state.rows
    with pytest.raises(ValueError, match="the state that ask returned"):
        jax.eval_shape(algorithm.tell, state, jnp.zeros(n))
    _, asked = jax.eval_shape(algorithm.ask, state)
    for shape in ((n, 1), (1,)):
        with pytest.raises(ValueError, match=rf"shape \({n},\).*got \({shape[0]},"):
            jax.eval_shape(algorithm.tell, asked, jnp.zeros(shape))


@with_local_search
def test_results_are_honest(algorithm):
    problem = bowl_problem()
    for max_evals in (1, 7, 333):
        ends_itself = algorithm.needs_derivatives or algorithm.has_own_test
        # Descents would converge within these budgets.
        rules = {"max_evals": max_evals, "until_converged": not ends_itself}
        fit = ec.minimize(problem, algorithm=algorithm, **rules)
        assert (fit.nfev, fit.stop, fit.success) == (max_evals, "max_evals", True)
        assert fit.fun == pytest.approx(np.sum((fit.x - 0.3) ** 2), rel=1e-12)


@cpu_only
@with_local_search
def test_a_run_has_the_same_bits_alone_in_a_sweep_and_paused(algorithm):
    results = ec.sweep(bowl_problem(), algorithm, runs=5, seed=3, max_evals=1500)
    assert len(np.unique(results["x"][:, 0])) == 5 or results["fun"].max() < 1e-20
    for options in ({}, {"callback": lambda fit: False}):
        fit = ec.minimize(
            bowl_problem(), algorithm=algorithm, seed=3, run=4, max_evals=1500, **options
        )
        assert (fit.fun, fit.nit) == (results["fun"][4], results["nit"][4])
        np.testing.assert_array_equal(fit.x, results["x"][4])


@every_algorithm
def test_new_numbers_take_effect_without_compiling(algorithm):
    first = solve(algorithm, max_evals=200)
    changed = jax.tree.map(lambda number: 0.9 * number, algorithm)
    with compiling_nothing():
        second = ec.minimize(bowl_problem(), algorithm=changed, max_evals=200)
        ec.minimize(bowl_problem(0.1, upper=2), algorithm=changed, seed=5, max_evals=99, target=1.0)
    if changed != algorithm and name_of(algorithm) != "Portfolio":  # its numbers steer restarts
        assert first.fun != second.fun


@with_local_search
@pytest.mark.parametrize("filler", [np.nan, np.inf, -np.inf])
def test_failures_in_part_of_the_box_rank_last_and_are_counted(algorithm, filler):
    fit = solve(algorithm, centre=[0.6, 0.3, 0.3], hole=0.4, filler=filler)
    assert fit.success and 0 <= fit.fun < accuracy(algorithm)
    assert 0 < fit.nfail < fit.nfev and f"{fit.nfail:,} evaluations" in fit.message


@with_local_search
@pytest.mark.parametrize("filler,word", [(np.nan, "NaN"), (np.inf, "+inf")])
def test_failure_everywhere_is_reported(algorithm, filler, word):
    fit = solve(algorithm, max_evals=2000, hole=np.inf, filler=filler)
    assert not fit.success and word in fit.message and fit.nfail == fit.nfev
    assert np.all(abs(fit.x) <= 1)


@every_algorithm
def test_constant_fitness_stops_with_a_reason(algorithm):
    fit = solve(algorithm, scale=0, offset=5)
    assert fit.fun == 5 and np.all(abs(fit.x) <= 1)
    assert fit.stop == ("converged" if algorithm.converges else "max_evals")


@with_local_search
def test_default_stopping_ignores_offset_and_scale(algorithm):
    for fault in ({"offset": 1000}, {"scale": 1e-12}, {"scale": 1e12}):
        fit = ec.minimize(bowl_problem(**fault), algorithm=algorithm)
        assert np.sum((fit.x - 0.3) ** 2) < max(accuracy(algorithm), 1e-11)


@with_local_search
def test_an_optimum_in_a_corner_is_found(algorithm):
    fit = solve(algorithm, centre=[2, -3, 2], lower=-0.7, upper=0.1)
    np.testing.assert_allclose(fit.x, [0.1, -0.7, 0.1], rtol=0, atol=1e-12)


@with_local_search
def test_equal_bounds_fix_a_coordinate(algorithm):
    fit = solve(algorithm, centre=[0.3, 0.1, 0.3], lower=[-1, 0.1, -1], upper=[1, 0.1, 1])
    assert fit.x[1] == 0.1 and fit.fun < accuracy(algorithm)
    assert solve(algorithm, max_evals=500, lower=0.5, upper=0.5).x.tolist() == [0.5] * 3


@every_algorithm
def test_badly_scaled_coordinates_make_the_same_progress(algorithm):
    unit = np.array([1e-6, 1, 1e6])
    scaled = solve(algorithm, 300, centre=0.3 * unit, unit=unit, lower=-unit, upper=unit)
    if name_of(algorithm) in ("OpenES", "PGPE"):  # Adam's epsilon has a scale of its own
        assert solve(algorithm, centre=0.3 * unit, unit=unit, lower=-unit, upper=unit).fun < 1e-3
    else:
        assert scaled.fun == pytest.approx(solve(algorithm, 300).fun, rel=1e-5)


SMALLEST = {"DE": 4, "ES": 1, "GA": 2, "OpenES": 2, "PGPE": 2, "SNES": 2, "ARS": 2, "CRFMNES": 2}


@every_algorithm
@pytest.mark.slow
def test_one_dimension_maximized_under_a_constraint_with_the_smallest_population(algorithm):
    if "pop_size" in vars(algorithm):
        algorithm = algorithm.replace(pop_size=SMALLEST.get(name_of(algorithm), 4))
    fit = ec.minimize(
        lambda x: 7 - (x[0] - 3) ** 2,
        [(-5, 5)],
        algorithm=algorithm,
        constraints=lambda x: x[0] - 2,
        maximize=True,
        x0=[1.5],
        max_evals=3000,
    )
    assert fit.success and fit.feasible and 1.4 <= fit.x[0] <= 2
    assert fit.fun == pytest.approx(7 - (fit.x[0] - 3) ** 2)
