"""The functions that every contender minimises, as a user would write them."""

import jax.numpy as jnp


def sphere(x, xp=jnp):
    return xp.sum(x**2, axis=0)


def rosenbrock(x, xp=jnp):
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2, axis=0)


def ackley(x, xp=jnp):
    funnel = -20 * xp.exp(-0.2 * xp.sqrt(xp.mean(x**2, axis=0)))
    return funnel - xp.exp(xp.mean(xp.cos(2 * xp.pi * x), axis=0)) + 20 + xp.e


def rastrigin(x, xp=jnp):
    return xp.sum(x**2 - 10 * xp.cos(2 * xp.pi * x) + 10, axis=0)


# Those of pygmo's built-in problems, whose bounds are fixed.
BOUNDS = {sphere: (-5, 5), rosenbrock: (-5, 10), ackley: (-15, 30), rastrigin: (-5.12, 5.12)}


def half_space(x, xp=jnp):
    """The constraint, where a workload has one."""
    return xp.mean(x, axis=0) - 0.5


def penalised(fn):
    """`fn` and the constraint in one, for peers that have no constraints."""
    return lambda x, xp=jnp: fn(x, xp) + 1e4 * xp.maximum(half_space(x, xp), 0)
