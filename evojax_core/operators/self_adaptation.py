"""The parts of a self-adaptive evolution strategy, whose members carry their own step sizes."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from evojax_core.core import checks
from evojax_core.core.domain import Domain
from evojax_core.core.platform import materialize
from evojax_core.core.random import Rng
from evojax_core.core.settings import Settings, number, positive
from evojax_core.core.tree import Record, select
from evojax_core.operators.crossover import two_point


class Members(Record):
    x: Array
    sigma: Array  # one column, or one for each coordinate


class UniformSigma(Settings):
    """First step sizes, uniform between `low` and `high`. The default is a tenth of the box."""

    low: float | None = positive(None)
    high: float | None = positive(None)

    def check(self) -> None:
        ends = self.low, self.high
        if None not in ends and not checks.is_traced(ends) and ends[0] > ends[1]:  # type: ignore[operator]
            raise ValueError(f"low must not exceed high, got {self.low} and {self.high}.")

    def __call__(self, shape: tuple[int, int], domain: Domain, rng: Rng) -> Array:
        given = [end for end in (self.low, self.high) if end is not None]
        ends: Any = given or [0.1 * domain.extent]
        return rng.uniform(shape, ends[0], ends[-1])


class LogNormal(Settings):
    """`sigma * exp(tau_global * N + tau_local * N_i)`, by default at Schwefel's rates.

    A single step size changes by `exp(tau_global * N)`, by default with `1 / sqrt(D)`.
    """

    tau_global: float | None = number(None)
    tau_local: float | None = number(None)
    min_sigma: float = number(0.0)

    def __call__(self, sigma: Array, domain: Domain, rng: Rng) -> Array:
        single, dim = sigma.shape[1] == 1, domain.dim
        usual = dim**-0.5 if single else (2 * dim) ** -0.5
        shared = rng.normal((len(sigma), 1))
        change = (usual if self.tau_global is None else self.tau_global) * shared
        if not single:
            tau_local = (2 * dim**0.5) ** -0.5 if self.tau_local is None else self.tau_local
            change += tau_local * rng.normal(sigma.shape)
        return jnp.maximum(sigma * jnp.exp(change), self.min_sigma)


def gaussian(x: Array, sigma: Array, domain: Domain, rng: Rng) -> Array:
    return x + sigma * domain.aspect * rng.normal(x.shape)


def recombine_then_mutate(es: Any, a: Members, b: Members, domain: Domain, rng: Rng) -> Members:
    """The textbook step. The operators are read from `es`."""
    child = Members(es.crossover(a.x, b.x, rng), es.sigma_crossover(a.sigma, b.sigma, rng))
    return es.mutated(child, domain, rng)


class Exclusive(Settings):
    """A child is a two-point crossover of `[x, sigma]`, or a mutation, or else a copy."""

    crossover_rate: float = number(0.6, 0, 1)
    mutation_rate: float = number(0.3, 0, 1)

    def check(self) -> None:
        total = self.crossover_rate + self.mutation_rate
        if not checks.is_traced(total) and total > 1 + 1e-12:
            raise ValueError(f"crossover_rate + mutation_rate must be at most 1, got {total:g}.")

    def __call__(self, es: Any, a: Members, b: Members, domain: Domain, rng: Rng) -> Members:
        joined = two_point(jnp.hstack([a.x, a.sigma]), jnp.hstack([b.x, b.sigma]), rng)
        crossed = Members(joined[:, : domain.dim], joined[:, domain.dim :])
        u = materialize(rng.uniform(len(a.x)))
        other = select(u < self.crossover_rate + self.mutation_rate, es.mutated(a, domain, rng), a)
        return select(u < self.crossover_rate, crossed, other)


SIGMA_SAMPLINGS = {"uniform": UniformSigma}
SIGMA_MUTATIONS = {"lognormal": LogNormal}
STEP_MUTATIONS = {"gaussian": gaussian}
VARIATIONS = {"recombine_then_mutate": recombine_then_mutate, "exclusive": Exclusive}
