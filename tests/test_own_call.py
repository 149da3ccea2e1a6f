"""On generated problems, `fun` is what the user's own call gives at `x`, or the cause is named.

Each objective is a sum of terms written as users write them, over a drawn space, with drawn `args`
and in a dimension on either side of the padded loop's limits (9 and 24 to 256).
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as ec
from tests.conftest import jaxs_defaults

DIMENSIONS = [1, 2, 3, 8, 9, 15, 16, 17, 23, 24, 33, 256, 257]
ALGORITHMS = [ec.DE(12), ec.DE(9, strategy="best/1/exp"), ec.LSHADE(10), ec.ES(14), ec.GA(10)]
# Terms of a vector v, an integer n, a float a and an array of data.
TERMS = [
    lambda v, n, a, data: jnp.sum((v - data) ** 2),
    lambda v, n, a, data: jnp.sum(100 * (v[1:] - v[:-1] ** 2) ** 2) * 10**-n,
    lambda v, n, a, data: n * n * n * n * jnp.max(abs(v)) / 1e3,
    lambda v, n, a, data: jnp.mean(jnp.cos(a * v + data)) + jnp.min(v) * (n % 2),
    lambda v, n, a, data: jnp.prod(1 + v / 100) * (2 if isinstance(n, int) else 3),
    lambda v, n, a, data: jnp.sum(jnp.sort(v) * (data - data.mean()) / (1 + a * a)),
    lambda v, n, a, data: jnp.sum(v[: abs(n)]) + math.tanh(a) * v[-1],
    lambda v, n, a, data: jnp.sum(jnp.where(v > a, jnp.exp(-abs(v)), jnp.sin(300 * v))),
    lambda v, n, a, data: jnp.cumsum(v)[::2].sum() + v[np.argsort(np.asarray(data))[0]],
    lambda v, n, a, data: jnp.linalg.norm(jnp.outer(v, data) @ v) ** 0.5,
    lambda v, n, a, data: jax.lax.scan(lambda c, u: (c / 2 + a * u, None), 0 * v[0], v)[0],
    lambda v, n, a, data: jax.nn.logsumexp(v) + (a if isinstance(a, float) else 0),
    lambda v, n, a, data: jnp.sum(jnp.roll(v, n) * v) + jnp.asarray(data)[jnp.argmax(v)],
    lambda v, n, a, data: v[n],  # may be past the end
    lambda v, n, a, data: jnp.sum(jnp.log(abs(v) + 1) ** 2) * (abs(n) + 1) ** -1,
]


def drawn_space(rng, dim):
    """A space, the vector in a candidate, and a term of its other coordinates."""
    lower, upper = -rng.uniform(0.5, 9, dim), rng.uniform(0.5, 9, dim)
    nothing = lambda x: 0  # noqa: E731
    match rng.integers(6):
        case 0:
            return ec.Box(lower, upper), lambda x: x, nothing
        case 1:
            return ec.Box(lower, upper, integer=rng.random(dim) < 0.5), lambda x: x, nothing
        case 2:
            return ec.Box(upper / 1e3, upper, log=rng.random(dim) < 0.7), lambda x: x, nothing
        case 3:
            space = {"v": ec.Box(lower, upper), "k": ec.Box(-4, 25, integer=True)}
            return space, lambda x: x["v"], lambda x: 10 ** x["k"] / 1e3 + x["k"] // 2
        case 4:
            return ec.Bits(dim), lambda x: x * 1.0, [nothing, lambda x: x[0] + x[-1]][dim % 2]
    return ec.Permutation(max(dim, 2)), lambda x: x / len(x), nothing


def drawn_problem(rng, dim):
    space, vector, extra = drawn_space(rng, dim)
    size = space.size if isinstance(space, ec.Permutation) else dim
    terms = [TERMS[i] for i in rng.choice(len(TERMS), 3, replace=False)]
    n, a = int(rng.choice([-2, 1, 3, 12, 70_000])), float(rng.normal())
    data = rng.normal(size=size) if rng.random() < 0.7 else rng.integers(-9, 9, size, np.int32)

    def fn(x, n, a, data):
        return sum(term(vector(x), n, a, data) for term in terms) + extra(x)

    if rng.random() < 0.3:
        return ec.Problem(lambda x: fn(x, n, a, data), space)
    return ec.Problem(fn, space, (n, a, data), maximize=bool(rng.integers(2)))


def outcome(seed):
    rng = np.random.default_rng(seed)
    problem = drawn_problem(rng, DIMENSIONS[seed % len(DIMENSIONS)])
    algorithm = ALGORITHMS[rng.integers(5) if problem.space.kind != "permutation" else -1]
    try:
        fit = ec.minimize(problem, algorithm=algorithm, max_generations=8, seed=seed)
    except IndexError as error:
        assert "out of bounds" in str(error)
        with pytest.raises(IndexError):  # NumPy agrees
            problem(problem.space.restore(np.ones(problem.dim)))
        return "refused"
    except OverflowError:
        with pytest.raises(OverflowError):  # so does the user's own call
            problem(problem.space.restore(np.ones(problem.dim)))
        return "refused"
    except ValueError as error:
        assert "adds two bits" in str(error) and problem.space.kind == "bits"
        return "refused"
    assert fit.dtype == "float64"
    with jax.enable_x64():
        x = fit.x | {"k": float(fit.x["k"])} if isinstance(fit.x, dict) else fit.x
        assert fit.fun == pytest.approx(float(problem(x)), rel=1e-9, abs=1e-9), seed
    return "equal"


@pytest.mark.parametrize("first", range(0, 52, len(DIMENSIONS)))
@pytest.mark.slow
@jaxs_defaults()
def test_fun_is_the_users_own_value(first):
    outcomes = [outcome(seed) for seed in range(first, first + len(DIMENSIONS))]
    assert outcomes.count("equal") >= 6
