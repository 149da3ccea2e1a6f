import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as ec
from evojax_core.core import elementary
from evojax_core.core.promotion import numpys_rules
from evojax_core.tracing.precision import trace
from evojax_core.tracing.rewriting import padding
from tests.conftest import cpu_only

ROWS, KEY = np.array([3, 0, 3, 1, 4]), jax.random.key(0)
# Each makes new rows from five. Where the padding could leak, it holds NaN or a large number.
OPERATIONS = {
    "arithmetic": lambda x: jnp.where(x > 0, x**2, -x) / (1 + abs(x)) + jnp.arange(x.shape[1]),
    "rows": lambda x: x[ROWS] - x[2] + jnp.concatenate([x[3:], x[:3]]).at[ROWS[1:3]].set(x[:2]),
    "one row": lambda x: x + x[jnp.argmin(x[:, 0])],
    "choice of rows": lambda x: jnp.where(x[:, :1] > 0, x, x[::-1] + 1),
    "neighbours": lambda x: x + jnp.sum(x[:, 1:] * x[:, :-1] + x[:, 2:].sum(0)[0], 1)[:, None],
    "sums": lambda x: x + jnp.sum(x / x, 1, keepdims=True) + x.sum(0) + x.sum(),
    "extremes": lambda x: x + (jnp.max(-(x**2) - 1, 1) + jnp.min(x**2 + 1, 1))[:, None] + x.max(0),
    "product": lambda x: x * jnp.prod(1 + x / 100, 1)[:, None],
    "columns": lambda x: x[:, ::-1] + x[:, np.arange(x.shape[1]) // 2] + x[:, ::2].sum(1)[:, None],
    "no rule": lambda x: jnp.sort(x) + jnp.cumsum(x, 1) + (x @ x.T)[:, :1] + jax.nn.relu(x),
    "square": lambda x: x + (x[0][:, None] * x[1]).sum(1) + (x[0][:, None] - x[1]).max(0),
    "one column": lambda x: x.at[:, 0].set(x[:, 1]).at[0].add(x[1]).at[:, 3:].set(x[:, :-3]),
    "keys": lambda x: x + jax.vmap(jax.random.normal)(jnp.broadcast_to(KEY, x.shape[1:])),
    "no rows": lambda x: x + (x[:0] + np.ones((0, x.shape[1]))).sum(0),
    "blocks": lambda x: x + (x[:, None] * x).sum(2)[:, :1] + x.reshape(-1, 5).sum(1),
}


@pytest.mark.parametrize("length", [9, 16, 17, 30, 49])
@numpys_rules()
def test_a_padded_loop_computes_what_a_plain_one_does(length):
    def loop(while_loop, operation, x):
        def step(carry):
            return carry[0] + 1, jnp.tanh(operation(carry[1]) / 20) + carry[1]

        return while_loop(lambda carry: carry[0] < 2, step, (jnp.int32(0), x))[1]

    @jax.jit
    def both(x):
        loops = jax.lax.while_loop, lambda *parts: padding.while_loop(*parts, length)
        return {name: [loop(kind, op, x) for kind in loops] for name, op in OPERATIONS.items()}

    with jax.enable_x64():
        results = both(np.random.default_rng(length).normal(size=(5, length)))
    for name, (plain, padded) in results.items():
        np.testing.assert_allclose(padded, plain, atol=1e-12, equal_nan=False, err_msg=name)


def valley(x):
    return jnp.sum((x[1:] - x[:-1] ** 2) ** 2) + jnp.mean(jnp.cos(3 * x)) + jnp.max(abs(x))


@pytest.mark.parametrize(
    "algorithm,dim",
    [(ec.DE(12), 10), (ec.DE(25, strategy="best/1/exp", repair="reflect"), 25)]
    + [
        pytest.param(kind(12), 25, marks=pytest.mark.slow)
        for kind in (ec.JADE, ec.LSHADE, ec.ES, ec.GA)
    ],
    ids=lambda value: type(value).__name__,
)
def test_padded_runs_follow_a_loop_by_hand(algorithm, dim):
    assert dim in algorithm.padded_dims
    space = ec.Box(-np.linspace(1, 2, dim), 3)
    fit = ec.minimize(valley, space, algorithm=algorithm, max_generations=12, until_converged=True)
    with jax.enable_x64():
        state = algorithm.init(ec.run_key(0), space)
        for _ in range(13):
            x, state = algorithm.ask(state)
            state = algorithm.tell(state, jax.jit(jax.vmap(valley))(x))
        np.testing.assert_allclose(fit.x, state.best_x, atol=1e-10)
        np.testing.assert_allclose(fit.fun, state.best_f, rtol=1e-10)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["sin", "cos"])
def test_polynomial_sines_are_accurate_to_rounding(name, dtype):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (4, 50_000)) * [[1e-6], [1], [30], [elementary.LARGEST_ANGLE]]
    near_peaks_and_zeros = np.arange(-950, 950) * np.pi / 2
    x = np.concatenate([x.ravel(), near_peaks_and_zeros, [-505.79642, 140.87015, 165.1863]]).astype(
        dtype
    )
    with jax.enable_x64():
        found = np.asarray(jax.jit(getattr(elementary, name))(x))
    exact = getattr(np, name)(x.astype(np.longdouble))
    units = abs(found - exact) / np.spacing(abs(exact).astype(dtype))
    assert units.max() < (3 if dtype == "float32" else 2)
    assert abs(found).max() == 1 and found[x == 0] == (name == "cos")


TIMES = np.linspace(0, 100, 7)


@cpu_only
@pytest.mark.parametrize(
    "angle,space,small",
    [
        (lambda x: 2 * jnp.pi * x, ec.Box(-200, 30, 2), True),
        (lambda x: 2 * jnp.pi * x, ec.Box(-300, 30, 2), False),
        (jax.jit(lambda x: x[0] * TIMES + x[1]), ec.Box(0, 10, 2), True),
        (jax.jit(lambda x: x[0] * TIMES + x[1]), ec.Box(0, 15, 2), False),
        (lambda x: jnp.sum(x**2), ec.Box(0, 10, 20), False),
        (lambda x: np.full((2, 20), 10.0) @ x, ec.Box(0, 10, 20), False),
        (lambda x: x / 1e-4, ec.Box(0, 1, 2), False),
        (lambda x: 1 / x, ec.Box(0, 1, 2), False),
        (lambda x: jnp.exp(x), ec.Box(0, 10, 2), False),
        (lambda x: x, ec.Box(1, 1e6, 2, log=True), False),
        (lambda x: x["a"] * x["b"], {"a": (0, 1), "b": (0, 1e4)}, False),
        (lambda x: x, ec.Unbounded(jnp.zeros(2)), False),
    ],
)
def test_polynomials_stand_in_only_where_angles_must_be_small(angle, space, small):
    problem = ec.Problem(lambda x: jnp.sum(jnp.cos(angle(x))), space)
    assert trace(problem, np.dtype("float32")).rewriting.small_angles == small


@pytest.mark.parametrize("width", [1, 1e12])
def test_the_value_is_the_objective_at_any_angle(width):
    fit = ec.minimize(
        lambda x: jnp.sum(jnp.sin(x)), [(0, width)] * 3, algorithm=ec.DE(8), max_generations=2
    )
    assert fit.fun == pytest.approx(np.sin(fit.x).sum(), abs=1e-14)
