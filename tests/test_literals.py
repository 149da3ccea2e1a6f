"""A number in a closure, a global or the source is an input of the program."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import evojax_core as ec
from evojax_core.tracing import literals
from evojax_core.tracing.precision import trace_precisely
from tests.conftest import compiling_nothing, cpu_only, solve

BOX = [(-5, 5)] * 3


@dataclasses.dataclass
class Model:
    centre: float

    def __call__(self, x):
        return jnp.sum((x - math.sqrt(self.centre)) ** 2.0)


def scanned(a, x):
    def step(carry, row):
        return (a * carry[0] + row * x[0], carry[1] + 1), carry[0] / a

    (last, _), rows = lax.scan(step, (a, 0), x, reverse=True, unroll=2)
    return last + rows @ (x + a)


def looped(a, x):
    return lax.while_loop(lambda y: y < a + x[0], lambda y: y + a / 7 + x[1] ** 2, x[2])


def branched(a, x):
    branches = [lambda y: a * y, lambda y: jnp.where(y > 0, a, y), lambda y: scanned(a, x)]
    return lax.switch(jnp.argmax(x), branches, x[0])


def jitted(a, x):
    return jax.jit(lambda y: jnp.sum(jnp.clip(y * np.arange(3.0), -a, a) + abs(y) ** (a + 3)))(x)


def beside_loops_of_unequal_length(a, x):
    return a * jnp.sum(jax.vmap(lambda y: lax.while_loop(lambda y: y < 9, lambda y: y + 0.7, y))(x))


def beside_a_choice_of_platform(a, x):
    return a * lax.platform_dependent(x[0], default=lambda y: y + 2.5, tpu=lambda y: y - 2.5)


def too_many_within(a, x):
    def long(y):
        return sum(jnp.sin(y + i / 10) for i in range(literals.MOST_LITERALS))

    return a * jax.jit(long)(x[0])


FORMS = [
    lambda a, x: Model(a)(x),
    *(scanned, looped, branched, jitted),
    *(beside_loops_of_unequal_length, beside_a_choice_of_platform, too_many_within),
]


def reusable(fn, dtype="float64"):
    objective = trace_precisely(ec.Problem(fn, BOX), dtype).objective
    with jax.enable_x64(dtype == "float64"):
        return literals.as_inputs(objective)


@pytest.mark.parametrize("form", FORMS)
def test_the_first_trace_serves_other_numbers(form):
    first, points = reusable(lambda x: form(1.0, x)), np.random.default_rng(0).normal(size=(9, 3))
    for a in (2.5, 7.0):
        other = reusable(lambda x, a=a: form(a, x))
        assert other.trace == first.trace
        with jax.enable_x64():
            found = jax.jit(other.replace(trace=first.trace).at_points)(ec.Box(-5, 5, 3), points)
            expected = jax.jit(jax.vmap(functools.partial(form, a)))(points)
        np.testing.assert_allclose(found.value, expected, 1e-13)


def test_a_changed_closure_compiles_nothing_and_takes_effect():
    def solved(centre, least):
        return solve(Model(centre), constraints=lambda x: least - x[0], dtype="float32").x

    solved(1.0, 0.0)
    with compiling_nothing():
        np.testing.assert_allclose(solved(4.0, 3.5), [3.5, 2, 2], atol=0.01)


def test_nor_does_it_for_a_derivative():
    solve(Model(1.0), algorithm=ec.LBFGS())
    with compiling_nothing():
        fit = solve(Model(9.0), algorithm=ec.LBFGS(), max_evals=60)
    np.testing.assert_allclose(fit.x, 3, 1e-9)


def test_simple_powers_stay_constants():
    two, three = (reusable(lambda x, p=p: jnp.sum(abs(x) ** p)) for p in (2.0, 3.0))
    assert two.trace != three.trace and not two.closed_over


@cpu_only
@pytest.mark.slow
def test_bits_do_not_depend_on_what_was_compiled_before():
    def result(a):
        return solve(lambda x: scanned(a, x) ** 2, max_generations=40).x

    fresh = result(1.7)
    ec.engines.programs.cache._slot.cache_clear()
    jax.clear_caches()
    result(1.0)
    np.testing.assert_array_equal(result(1.7), fresh)


def test_a_divisor_of_zero_still_gives_an_infinity():
    objective = reusable(lambda x: x[0] / 0.0, "float32")
    assert objective.at_points(ec.Box(-5, 5, 3), -np.ones((1, 3), "f4")).value == -np.inf


def test_an_edited_rule_for_a_derivative_takes_effect_beside_numbers():
    def first_step(slope):
        bowl = jax.custom_jvp(lambda x: jnp.sum(x**2))
        bowl.defjvps(lambda change, value, x: slope * x @ change)
        return solve(lambda x: 3.0 * bowl(x), algorithm=ec.LBFGS(), x0=[1, 1, 1], max_evals=2).fun

    assert first_step(2.0) < 9 == first_step(-2.0)
