"""Objectives of the kinds that people have: an ODE fit, a gymnax rollout and a jitted model."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from bench.lynx_and_hare import HARES, LYNXES
from bench.objectives import BOUNDS

HIDDEN, LAYERS, WIDTH = 16, 48, 16
ODE_DIM, POLICY_DIM, MODEL_DIM = 6, (4 + 1 + 2) * HIDDEN, LAYERS * WIDTH * (WIDTH + 1)


def ode_fit(x):
    """Lotka and Volterra's equations against the pelts, by 200 Runge-Kutta steps."""
    rates, step = jnp.exp(x[:4]) * jnp.array([0.5, 0.03, 0.8, 0.03]), 0.1

    def slope(y):
        return y * jnp.array([rates[0] - rates[1] * y[1], rates[3] * y[0] - rates[2]])

    def advance(y, _):
        a = slope(y)
        b = slope(y + step / 2 * a)
        c = slope(y + step / 2 * b)
        return y + step / 6 * (a + 2 * b + 2 * c + slope(y + step * c)), y

    path = jax.lax.scan(advance, jnp.exp(x[4:]) * jnp.array([30.0, 5.0]), length=201)[1]
    return jnp.sum((jnp.log(path[::10]) - np.log([HARES, LYNXES]).T) ** 2)


@functools.cache
def _cart_pole():
    import gymnax

    with jax.ensure_compile_time_eval():
        return gymnax.make("CartPole-v1")


def rollout(x):
    """Minus the steps, of 200, for which a small network keeps the pole up."""
    (env, world), weights = _cart_pole(), x.reshape(-1, HIDDEN)

    def advance(held, key):
        observed, state, going = held
        action = (weights[5:] @ jnp.tanh(observed @ weights[:4] + weights[4])).argmax()
        observed, state, _, terminated, *_ = env.step(key, state, action, world)
        return (observed, state, going & ~terminated), going

    keys = jax.random.split(jax.random.key(0), 201)
    return -jax.lax.scan(advance, (*env.reset(keys[0], world), True), keys[1:])[1].sum(
        dtype=x.dtype
    )


_INPUTS = np.random.default_rng(0).normal(size=(32, WIDTH))


@jax.jit
def jitted_model(x):
    """The loss of a deep residual network, whose layers unroll to a thousand operations."""
    hidden = jnp.asarray(_INPUTS, x.dtype)
    for layer in x.reshape(LAYERS, WIDTH + 1, WIDTH):
        hidden += jax.nn.gelu(jax.nn.standardize(hidden) @ layer[1:] + layer[0]) / LAYERS
    return jnp.mean((hidden - np.sin(_INPUTS).astype(x.dtype)) ** 2)


BOUNDS |= dict.fromkeys([ode_fit, rollout, jitted_model], (-1, 1))
