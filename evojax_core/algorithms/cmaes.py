"""CMA-ES with the active update. Numbers refer to equations in Hansen's tutorial, arXiv 1604.00772.

The state holds a factor A of the covariance, `sigma**2 C = A A^T`, and no eigendecomposition
(compare Krause, Arbones and Igel 2016). In the frame of A the update (47) is a matrix M near the
identity, and the new factor is `A cholesky(M)`. So nothing ill-conditioned is ever factored or
inverted, whatever the condition of C. A need not be triangular.
"""

import functools
import math
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_core.core.algorithm import Algorithm
from evojax_core.core.context import Context
from evojax_core.core.domain import Domain
from evojax_core.core.platform import materialize
from evojax_core.core.ranking import Scores
from evojax_core.core.settings import count, flag, number, positive
from evojax_core.core.space import Space
from evojax_core.core.tree import Record, matmul, select, take
from evojax_core.operators.folding import fold, steps_to, unfold
from evojax_core.operators.injection import injected
from evojax_core.operators.matrices import factor_and_solve, product, thin_qr

INITIAL_SHARE = 0.2  # of the box, for the first step size
_WIDEST_SHARE = 0.25  # beyond it most samples fold back, and selection learns nothing
_BLIND_GROWTH = 1.1  # of the step size in each generation, while every evaluation has failed
_LOW_RANK_DIM = 64


class Gaussian(Record):
    mean: Array
    centre: Array  # the mean before it is folded into the box
    factor: Array  # A, with each row in units of its coordinate's width
    path_sigma: Array
    path_c: Array  # in the frame of A
    z: Array  # the draws behind the candidates

    @property
    def std(self) -> Array:
        """The standard deviation of each coordinate, as a share of its width."""
        return jnp.sqrt(jnp.sum(self.factor**2, axis=-1))

    def moved(self, mean: Array, domain: Domain) -> Gaussian:
        return self.replace(mean=mean, centre=unfold(mean, domain))

    def resized(self, sigma: Array, domain: Domain) -> Gaussian:
        """With the same shape, and this root mean square of the coordinates' deviations."""
        if sigma.shape:
            raise ValueError(f"CMA-ES takes one number for sigma; got shape {sigma.shape}.")
        return self.scaled(sigma / domain.extent / jnp.sqrt(jnp.mean(self.std**2)))

    def scaled(self, ratio: Array) -> Gaussian:
        return self.replace(factor=self.factor * ratio)


class Rates(Record):
    """The tutorial's default parameters."""

    weights: Array
    total: Array  # of the weights
    mu_eff: Array
    c_sigma: Array
    d_sigma: Array
    c_c: Array
    c_1: Array
    c_mu: Array


def default_pop_size(dim: int) -> int:
    return 4 + int(3 * math.log(dim))  # (48)


class _CovarianceAdaptation(Algorithm):
    """What the full and the separable form share."""

    pop_size: int | None = count(None, low=4)
    sigma: float | None = positive(None)
    active: bool = flag(True)
    used: float | None = number(None, 4)

    starts_proposed = 1

    def suited_to(self, space: Space) -> Self:
        return self if self.pop_size else self.replace(pop_size=default_pop_size(space.size))

    def wanted(self, search: Any, ctx: Context) -> Any:
        return self.rows if self.used is None else jnp.minimum(self.used, self.rows).astype("int32")

    def _identity(self, dim: int, dtype: Any) -> Array:
        raise NotImplementedError

    def _steps(self, factor: Array, z: Array) -> Array:
        raise NotImplementedError

    def _adapted(self, factor: Array, kept: Array, v: Array, weights: Array, z: Array) -> Any:
        """The factor and the path `v` after `M = kept I + sum_i weights_i z_i z_i^T`."""
        raise NotImplementedError

    def _draws(self, factor: Array, steps: Array) -> Array:
        """The inverse of `_steps`."""
        raise NotImplementedError

    def _speedup(self, dim: int) -> float:
        return 1.0

    def sigma_setting(self, domain: Domain, generation: Any) -> Array:
        return INITIAL_SHARE * domain.extent if self.sigma is None else jnp.asarray(self.sigma)

    def with_refined(self, search: Gaussian, x: Array, ctx: Context) -> Gaussian:
        own = self._steps(search.factor, search.z)
        new = ctx.domain.in_widths(steps_to(x, search.centre, ctx.domain))
        draws_of = functools.partial(self._draws, search.factor)
        return search.replace(z=injected(search.z, own, new, ctx.edited, draws_of))

    def setup(self, ctx: Context) -> Gaussian:
        domain, zeros = ctx.domain, jnp.zeros(ctx.domain.dim, ctx.domain.dtype)
        mean = ctx.start_point()
        share = INITIAL_SHARE if self.sigma is None else self.sigma / domain.extent
        factor = share * self._identity(domain.dim, domain.dtype)
        z = jnp.zeros((self.rows, domain.dim), domain.dtype)
        return Gaussian(mean, unfold(mean, domain), factor, zeros, zeros, z)

    def propose(self, search: Gaussian, ctx: Context) -> tuple[Array, Gaussian]:
        # The very first candidate is the start point itself.
        is_start = (jnp.arange(self.rows) == 0)[:, None] & (ctx.generation == 0)
        z = materialize(jnp.where(is_start, 0, ctx.rng.normal(search.z.shape)))  # (38)
        x = search.centre + ctx.domain.width * self._steps(search.factor, z)  # (39), (40)
        return jnp.where(is_start, search.mean, fold(x, ctx.domain)), search.replace(z=z)

    def update(self, search: Gaussian, x: Array, scores: Scores, ctx: Context) -> Gaussian:
        domain, n, z = ctx.domain, ctx.domain.dim, search.z
        rates = self._rates(n, self.wanted(search, ctx), domain.dtype)
        c_sigma, c_c, c_1, c_mu = rates.c_sigma, rates.c_c, rates.c_1, rates.c_mu
        w = materialize(take(rates.weights, scores.ranks()))

        z_w = materialize(jnp.sum(jnp.maximum(w, 0)[:, None] * z, axis=0))  # (41)
        centre = search.centre + domain.width * self._steps(search.factor, z_w[None])[0]  # (42)

        def cumulated(path: Array, c: Array, step: Array) -> Array:
            return (1 - c) * path + jnp.sqrt(c * (2 - c) * rates.mu_eff) * step

        path_sigma = cumulated(search.path_sigma, c_sigma, z_w)  # (43)
        expected = math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n**2))
        length = jnp.linalg.norm(path_sigma) / expected
        growth = jnp.exp(jnp.minimum(c_sigma / rates.d_sigma * (length - 1), 1))  # (44)
        warmed = jnp.sqrt(1 - (1 - c_sigma) ** (2 * (ctx.generation + 1).astype(domain.dtype)))
        h_sigma = (length / warmed < 1.4 + 2 / (n + 1)).astype(domain.dtype)
        path_c = cumulated(search.path_c, c_c, h_sigma * z_w)  # (45)

        w_active = jnp.where(w < 0, w * n / jnp.maximum(jnp.sum(z**2, axis=1), 1e-6), w)  # (46)
        kept = 1 + c_1 * (1 - h_sigma) * c_c * (2 - c_c) - c_1 - c_mu * rates.total
        factor, path_c = self._adapted(  # (47)
            search.factor,
            jnp.maximum(kept, 1e-5),
            path_c,
            jnp.append(c_mu * w_active, c_1),
            jnp.vstack([z, path_c]),
        )
        # Until a value is finite, selection is random and would shrink the distribution.
        assert ctx.best is not None
        widened = (_BLIND_GROWTH if domain.bounded else 1) * search.factor
        factor = jnp.where(ctx.best.value < jnp.inf, growth * factor, widened)
        search = Gaussian(fold(centre, domain), centre, factor, path_sigma, path_c, z)
        return _within_limits(search, domain, rates.mu_eff)

    def _rates(self, n: int, size: Any, dtype: Any) -> Rates:
        xp: Any = np if self.used is None else jnp  # a fixed size makes these constants
        rank = xp.arange(1, self.rows + 1, dtype=dtype)
        raw = xp.where(rank <= size, xp.log(xp.asarray(size + 1, dtype) / 2 / rank), 0)  # (49)
        good, bad = xp.maximum(raw, 0), xp.minimum(raw, 0)
        sums = xp.sum(xp.stack([good, bad, good**2, bad**2]), axis=1)
        mu_eff, mu_eff_bad = sums[:2] ** 2 / sums[2:]
        c_1 = self._speedup(n) * 2 / ((n + 1.3) ** 2 + mu_eff)  # (57)
        c_mu = self._speedup(n) * 2 * (0.25 + mu_eff + 1 / mu_eff - 2) / ((n + 2) ** 2 + mu_eff)
        c_mu = xp.minimum(c_mu, 1 - c_1)  # (58)
        alpha = xp.minimum(1 + c_1 / c_mu, 1 + 2 * mu_eff_bad / (mu_eff + 2))  # (50), (51)
        alpha = xp.minimum(alpha, (1 - c_1 - c_mu) / (n * c_mu)) * self.active  # (52)
        c_sigma = (mu_eff + 2) / (n + mu_eff + 5)  # (55)
        return Rates(
            weights=jnp.asarray(good / sums[0] - alpha * bad / sums[1]),  # (53)
            total=1 - alpha,
            mu_eff=mu_eff,
            c_sigma=c_sigma,
            d_sigma=1 + 2 * xp.maximum(0, xp.sqrt((mu_eff - 1) / (n + 1)) - 1) + c_sigma,
            c_c=(4 + mu_eff / n) / (n + 4 + 2 * mu_eff / n),  # (56)
            c_1=c_1,
            c_mu=c_mu,
        )


def _within_limits(search: Gaussian, domain: Domain, mu_eff: Array) -> Gaussian:
    """Keep each deviation below the box's size, and above zero or, on integers, part of a unit."""
    least: Any = float(jnp.finfo(domain.dtype).tiny) ** 0.45
    most = _WIDEST_SHARE if domain.bounded else 1 / least
    if not (is_real := domain.space.real()).all():
        # On a log scale, the length of a unit depends on the place.
        slopes = domain.space.slopes(search.mean)
        unit = 1 / jnp.maximum(domain.width if slopes is None else domain.width * slopes, 1)
        least = jnp.where(is_real, least, jnp.minimum(0.2, mu_eff / domain.dim) * unit)
    std = jnp.maximum(search.std, jnp.finfo(domain.dtype).tiny ** 0.5)
    return search.replace(factor=search.factor * (jnp.clip(std, least, most) / std)[:, None])


class CMAES(_CovarianceAdaptation):
    """The covariance matrix adaptation evolution strategy.

    `sigma` is the first step size, by default a fifth of the box. `pop_size` is by default
    `4 + 3 ln D`. With `used`, only that many rows count, so that sizes share one program.
    """

    def _identity(self, dim: int, dtype: Any) -> Array:
        return jnp.eye(dim, dtype=dtype)

    def _steps(self, factor: Array, z: Array) -> Array:
        return product(z, factor.T)

    def _draws(self, factor: Array, steps: Array) -> Array:
        return jnp.linalg.solve(factor, steps.T).T

    def _adapted(self, factor: Array, kept: Array, v: Array, weights: Array, z: Array) -> Any:
        def root_of(z: Array, v: Array) -> tuple[Array, Array]:
            identity = self._identity(len(v), v.dtype)
            root, solved = factor_and_solve(kept * identity + product(z.T * weights, z), v)
            return select(jnp.isfinite(solved[-1]), (root, solved), (identity, v))

        if len(v) < max(_LOW_RANK_DIM, 3 * len(z)):
            root, v = root_of(z, v)
            return product(factor, root), v
        # Outside the span of the few z, M only scales. That saves the cubic cost.
        basis, within = thin_qr(z.T)
        root, v = root_of(within.T, matmul(v, basis))
        change = matmul(root - jnp.sqrt(kept) * jnp.eye(len(z), dtype=v.dtype), basis.T)
        return jnp.sqrt(kept) * factor + matmul(matmul(factor, basis), change), matmul(basis, v)


class SepCMAES(_CovarianceAdaptation):
    """CMA-ES with a diagonal covariance (Ros and Hansen 2008): linear in D, and quicker to learn.

    It cannot follow a valley that lies askew to the axes. The settings are those of `CMAES`.
    """

    def _identity(self, dim: int, dtype: Any) -> Array:
        return jnp.ones((dim, 1), dtype)

    def _steps(self, factor: Array, z: Array) -> Array:
        return z * factor[:, 0]

    def _draws(self, factor: Array, steps: Array) -> Array:
        return steps / factor[:, 0]

    def _adapted(self, factor: Array, kept: Array, v: Array, weights: Array, z: Array) -> Any:
        root = jnp.sqrt(jnp.maximum(kept + jnp.sum(weights[:, None] * z**2, axis=0), 1e-5))
        return factor * root[:, None], v / root

    def _speedup(self, dim: int) -> float:
        return (dim + 2) / 3


def gaussian_for(dim: int) -> type[CMAES | SepCMAES]:
    """Beyond a few hundred dimensions, a full covariance takes too long to learn and to update."""
    return CMAES if dim <= 200 else SepCMAES
