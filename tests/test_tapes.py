"""Small objectives as tapes, which the default algorithm interprets without compiling."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as ec
from evojax_core.running.request import Request
from evojax_core.tracing import tapes
from evojax_core.tracing.precision import precision
from tests.conftest import compiling_nothing, cpu_only, jaxs_defaults

pytestmark = [
    cpu_only,
    pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="it has no tapes"),
]
TIMES, MATRIX = np.linspace(0, 1, 7), np.arange(12.0).reshape(3, 4) / 10
BOX = [(-2, 2)] * 4


@pytest.fixture(autouse=True)
def plain_promotion():
    with jaxs_defaults():
        yield


def rearranged(x):
    a, b, *_ = x
    table = jnp.stack([x, x[::-1]], axis=1).T.reshape(4, 2)
    left, right = jnp.split(jnp.pad(jnp.roll(x, 1), (1, 2), constant_values=0.5), [3])
    sums = jnp.cumsum(table, 0) * jax.lax.cumsum(table, 1, reverse=True)
    return a * sums[1:3].sum() + b * left.prod() + right[1::2] @ jnp.arange(2, 4) + jnp.var(x)


def with_branches(x):
    is_inside = (x > -1) & ~(x >= 1) | (x == 2) & (x != 0)
    pieces = jnp.where(is_inside, jnp.sqrt(x + 1), jnp.clip(x, -1.5, 1.5) ** -3)
    steps = jnp.floor(x) + 2 * jnp.ceil(x) + 3 * jnp.round(x) + jnp.sign(x) * jnp.isfinite(1 / x)
    fine = jnp.where(x[0] < 1, 100, 0)
    return (
        pieces.max() + steps.sum() + jax.nn.relu(x).min() + is_inside.any() + is_inside.all() + fine
    )


def with_functions(x):
    waves = jnp.sin(x[0]) * jnp.cos(x[1]) + jnp.tan(x[2] / 2) + jnp.arctan(x[3]) + jnp.tanh(x[0])
    growth = jnp.exp(x[1]) + jnp.expm1(x[2]) + jax.nn.sigmoid(x[3]) + 2 ** x[0] + abs(x[1]) ** 1.5
    return waves + growth + jnp.log(x[2] + 3) + jnp.log1p(x[3] ** 2) + jax.lax.rsqrt(x[0] + 3)


def with_products(x):
    batched = jnp.einsum("bij,bj->bi", (MATRIX * x).reshape(2, 3, 2), x.reshape(2, 2))
    return jnp.linalg.norm(MATRIX @ x) + batched[1, 2] + jnp.polyval(x, TIMES).sum()


def objective_of(problem, dtype=None):
    request = Request.of(problem, {}, None, dtype, None)
    return request.job(request.adapted(request.chosen(None))).objective


def on_tape(problem, dtype=None):
    objective = objective_of(problem, dtype)
    with precision(objective.dtype):
        return tapes.taped(objective)


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("fn", "dtype"),
    [
        (rearranged, "float64"),
        (with_branches, "float64"),
        (with_functions, "float64"),
        (with_products, "float64"),
        slow(with_branches, "float32"),
        slow(with_functions, "float32"),
    ],
)
def test_a_tape_gives_the_values_and_gradients_of_its_function(fn, dtype):
    rows = np.random.default_rng(0).uniform(-2, 2, (50, 4)).astype(dtype)
    rows[0] = 2, -2, 0.5, 1.5  # where comparisons and rounding meet their ties
    problem = ec.Problem(fn, BOX)
    tape, words = on_tape(problem, dtype), np.zeros(2, np.uint32)

    def played(row):
        slopes = tape.differentiate(problem.space, row, None, ["gradient"])
        return tape(problem.space, row, words, None).value, slopes.gradient

    with precision(np.dtype(dtype)):
        values, gradients = jax.jit(jax.vmap(played))(rows)
        expected, slopes = jax.jit(jax.vmap(jax.value_and_grad(fn)))(rows)
    tolerance = 300 * np.finfo(dtype).eps
    np.testing.assert_allclose(values, expected, tolerance, tolerance)
    is_defined = np.isfinite(np.asarray(slopes))  # JAX's own is NaN in a branch that is not taken
    assert np.isfinite(np.asarray(gradients)).all() and is_defined.mean() > 0.5
    np.testing.assert_allclose(
        np.asarray(gradients)[is_defined], np.asarray(slopes)[is_defined], tolerance, tolerance
    )


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: jnp.sum(jnp.sin(x[:, None] * np.arange(200.0))),
        lambda x: x[jnp.argmax(x)],
        lambda x: jnp.sort(x)[1],
        lambda x: (x.astype(jnp.float32) * 3).sum(),
        lambda x: (x.astype(int) * 3).sum() + 0.5,
        lambda x: jax.lax.round(x).sum(),
        lambda x: jax.lax.fori_loop(0, 3, lambda _, y: y * x, x).sum(),
    ],
)
def test_what_a_tape_would_compute_otherwise_or_slowly_is_compiled(fn):
    assert on_tape(ec.Problem(fn, BOX)) is None


def test_rosenbrocks_function_fits_on_a_tape_as_far_as_the_manual_says():
    def rosenbrock(x):
        return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    assert on_tape(ec.Problem(rosenbrock, [(-2, 2)] * 50)) is not None
    assert on_tape(ec.Problem(rosenbrock, [(-2, 2)] * 60)) is None


def test_a_new_objective_compiles_nothing():
    assert ec.minimize(lambda x: jnp.sum((x - 1) ** 2), BOX, max_evals=3000).fun < 1e-20
    with compiling_nothing():
        fit = ec.minimize(lambda x: jnp.sum(jnp.cos(x + TIMES[:4] * 1.5 + 2)), BOX, max_evals=3000)
    np.testing.assert_allclose(fit.x, np.pi - 2 - TIMES[:4] * 1.5, atol=1e-6)
    assert fit.fun == pytest.approx(-4) and fit.njev > 0


@pytest.mark.slow
def test_a_run_on_a_tape_is_the_same_alone_and_in_a_sweep_over_args():
    def fn(x, height):
        return jnp.sum(x**2 - height * jnp.cos(5 * x))

    constraints = [lambda x: 1 - x.sum(), ec.equality(lambda x: x[0] - 2 * x[1])]
    problem = ec.Problem(fn, BOX, args=(1.0,), constraints=constraints)
    assert on_tape(problem) is not None
    results = ec.sweep(problem, ec.Portfolio(), {"args.0": [1.0, 3.0]}, runs=2, max_evals=5000)
    alone = ec.minimize(fn, BOX, args=(3.0,), constraints=constraints, run=1, max_evals=5000)
    assert np.array_equal(alone.x, results["x"].isel(run=1).sel({"args.0": 3.0}))
    with mock.patch.object(ec.Portfolio, "prefers_tapes", False):
        compiled = ec.minimize(fn, BOX, args=(3.0,), constraints=constraints, max_evals=5000)
    assert alone.feasible and alone.fun == pytest.approx(compiled.fun, abs=1e-6)
