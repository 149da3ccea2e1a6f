"""What the local methods share: descents that take one trial step in each generation.

A derivative only suggests the next step. Values alone decide whether it is kept, so a derivative
that is wrong can end a descent early, but cannot make its result untrue.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from evojax_core.core.algorithm import Algorithm, Survivors
from evojax_core.core.context import Context
from evojax_core.core.derivatives import Derivatives
from evojax_core.core.domain import Domain
from evojax_core.core.ranking import Scores
from evojax_core.core.settings import count
from evojax_core.core.tree import Record, select

# A descent has *settled* where the gradient vanishes, and is *stuck* if it ends anywhere else. It
# is *level* if it has settled on a plateau, where some coordinate has no effect.
GOING, STUCK, SETTLED, LEVEL = range(4)
FIRST_RADIUS = 0.1  # of a descent's scale
_VANISHED = 1e-3  # of the steepest gradient on the way, below which a gradient counts as vanished
_DOUBTS = 12  # after which a descent gives its gradient up
_PROBES = 40  # in a row that must fail before a local search has converged
_PROBED_DECADES = 7


class Descents(Record):
    """Each field has a row for each descent."""

    x: Array  # the last point that was accepted
    scores: Scores
    trial: Array  # the next to evaluate
    scale: Array  # the unit in which a method sees each coordinate; 0 for one that stays as it is
    radius: Array  # of the trust region, in those units
    steps: Array
    outlook: Array  # how much further the value is expected to fall
    steepest: Array
    doubts: Array  # steps in a row that the gradient did not explain; kept ones count twice
    status: Array
    model: Any  # the method's own

    def restarted(self, mask: Any, x: Array, scale: Any, radius: Any = FIRST_RADIUS) -> Descents:
        """With a new descent from `x` in the rows of `mask`. Its first step renews the model."""
        return self.replace(
            trial=select(mask, x, self.trial),
            scale=select(mask, jnp.broadcast_to(scale, x.shape), self.scale),
            radius=jnp.where(mask, radius, self.radius),
            steps=jnp.where(mask, 0, self.steps),
            status=jnp.where(mask, GOING, self.status),
        )


class Trial(NamedTuple):
    """One descent's evaluated step, in the units of its scale."""

    is_first: Array  # then it is the start point, and `step` and `rise` mean nothing
    is_better: Array
    step: Array
    rise: Array  # of the value; infinite if the evaluation failed
    found: Derivatives
    turn: Array  # counts the steps of all descents alike


class Step(NamedTuple):
    """The step that a method wants next, in the same units."""

    step: Array
    gain: Array  # the fall in value that the model predicts; infinite while a constraint fails
    slope: Array  # what is left of the gradient where bounds and constraints do not hold it
    is_cut_short: Array  # by the trust region, so that more than `gain` is to come


class Probed(Record):
    descents: Descents
    misses: Array


class _LocalSearch(Algorithm):
    """A method gives `blank`, `learn` and `next_step`, each for one descent.

    As an algorithm it runs `pop_size` descents. Once one has ended, random probes around its point
    test that without derivatives, and any that is better starts it again.
    """

    pop_size: int = count(1)

    space_kinds = ("box", "unbounded")
    needs_derivatives = updates_from_part = True
    converges = False
    why_converged = "every descent has ended, and no point nearby is better"
    starts_proposed = 1

    def blank(self, ctx: Context) -> Any:
        """The model, with any values. It has the `gradient` at the last point that was accepted."""
        raise NotImplementedError

    def learn(self, model: Any, radius: Array, trial: Trial) -> tuple[Array, Any, Array]:
        """Whether to move to the trial point, and the new model and radius."""
        raise NotImplementedError

    def next_step(
        self, model: Any, radius: Array, low: Array, high: Array, turn: Array
    ) -> tuple[Step, Any]:
        """A step between `low` and `high`, where the bounds are, and the model."""
        raise NotImplementedError

    def is_on_plateau(self, model: Any, sizes: Array, value: Array) -> Any:
        """Whether changing some coordinate by its size has no effect, if the model can tell."""
        return False

    def usual_steps(self, dim: int) -> int:
        """A descent that takes more steps than this is crawling."""
        raise NotImplementedError

    def overhead(self, ctx: Context) -> float:
        """Rough operations in one descent's step."""
        raise NotImplementedError

    def begun(self, x: Array, ctx: Context) -> Descents:
        """A descent from each row of `x`."""
        n = len(x)
        zeros, whole = jnp.zeros(n, x.dtype), jnp.zeros(n, jnp.int32)
        model = jax.tree.map(lambda leaf: jnp.zeros((n, *leaf.shape), leaf.dtype), self.blank(ctx))
        scale = jnp.broadcast_to(real_width(ctx.domain), x.shape)
        radius = zeros + FIRST_RADIUS
        return Descents(
            x, ctx.unscored(n), x, scale, radius, whole, zeros, zeros, whole, whole, model
        )

    def advanced(self, descents: Descents, scores: Scores, turn: Array, ctx: Context) -> Descents:
        """The descents after the results of their trial points. Those that have ended stay."""
        assert ctx.derivatives is not None
        advance = partial(self._advance, turn=turn, domain=ctx.domain)
        return jax.vmap(advance)(descents, scores, ctx.derivatives)

    def _advance(
        self, old: Descents, scores: Scores, found: Derivatives, turn: Array, domain: Domain
    ) -> Descents:
        eps = float(jnp.finfo(domain.dtype).eps)
        is_first, is_going = old.steps == 0, old.status == GOING
        # The search bends an infinite range into a finite one, and with it every straight valley.
        tried, slopes = jax.jvp(domain.space.straightened, (old.trial,), (jnp.ones_like(old.x),))
        scale = jnp.where(is_first, old.scale * slopes, old.scale)
        per_unit = jnp.where(scale > 0, 1 / scale, 0)
        trial = Trial(
            is_first,
            scores.beats(old.scores),
            (tried - domain.space.straightened(old.x)) * per_unit,
            scores.value - old.scores.value,
            _finite(found.rescaled(scale / slopes)),
            turn,
        )
        moves, model, radius = self.learn(old.model, old.radius, trial)
        doubts = old.doubts + moves + (trial.rise < jnp.inf)
        doubts = jnp.where(is_first | _is_explained(trial, old.model.gradient), 0, doubts)
        x, scores = select(is_going & moves, (old.trial, scores), (old.x, old.scores))

        here, *walls = map(domain.space.straightened, (x, domain.lower, domain.upper))
        low, high = (jnp.where(scale > 0, (wall - here) * per_unit, 0) for wall in walls)
        step, model = self.next_step(model, radius, low, high, turn)
        # A step to a bound must land on it exactly.
        goal = jnp.where(
            step.step <= low, domain.lower, domain.space.bent(here + step.step * scale)
        )
        goal = domain.clip(jnp.where(step.step >= high, domain.upper, goal))
        goal = jnp.where((scale > 0) & (step.step != 0), goal, x)
        is_moving = jnp.any(abs(step.step * scale) > eps * abs(here) + eps**2 * scale)
        goes_on = is_moving & (step.gain > eps * abs(scores.value)) & (doubts < _DOUBTS)

        # One short step proves nothing, so an earlier promise fades only slowly.
        fading = jnp.where(is_first, 0, jnp.minimum(old.outlook / 2, 1e3 * step.gain))
        outlook = jnp.maximum(step.gain * jnp.where(step.is_cut_short, 4, 1), fading)
        # Slopes from before a fall by orders of magnitude would make any later one look level.
        has_plunged = is_first | (moves & (abs(trial.rise) > 10 * abs(scores.value)))
        sizes = (abs(here) + 1e-3 * jnp.minimum(scale, 1)) * per_unit
        steepness, sensitivity = jnp.sum(abs(jnp.stack([step.slope, model.gradient])) * sizes, 1)
        new = Descents(
            x=x,
            scores=scores,
            trial=jnp.where(is_going & goes_on, goal, x),
            scale=scale,
            radius=radius,
            steps=old.steps + is_going,
            outlook=jnp.where(moves, outlook, old.outlook),
            steepest=jnp.maximum(steepness, jnp.where(has_plunged, 0, old.steepest)),
            doubts=doubts,
            status=old.status,
            model=model,
        )
        is_optimum = ~is_first & _is_stationary(new, steepness, sensitivity)
        settled = jnp.where(self.is_on_plateau(model, sizes, scores.value), LEVEL, SETTLED)
        status = jnp.where(goes_on, GOING, jnp.where(is_optimum, settled, STUCK))
        return new.replace(status=jnp.where(is_going, status, old.status))

    def setup(self, ctx: Context) -> Probed:
        x = ctx.with_starts(ctx.domain.sample(self.rows, ctx.rng))
        return Probed(self.begun(x, ctx), jnp.zeros(self.rows, jnp.int32))

    def propose(self, search: Probed, ctx: Context) -> tuple[Array, Probed]:
        descents, domain, rng, n = search.descents, ctx.domain, ctx.rng, self.rows
        length = 0.1 * 10 ** (-_PROBED_DECADES * rng.uniform((n, 1)))
        # A kink or a bound can block nearly all directions but those of the axes.
        is_moved = jnp.arange(domain.dim) == rng.integers(domain.dim, (n, 1))
        is_moved |= search.misses[:, None] % 2 == 0
        probes = descents.x + is_moved * length * domain.width * rng.uniform((n, domain.dim), -1, 1)
        probes = select(descents.scores.value < jnp.inf, probes, domain.sample(n, rng))
        return select(descents.status == GOING, descents.trial, probes), search

    def wants_derivatives(self, search: Probed, ctx: Context) -> Array:
        return jnp.any(search.descents.status == GOING)

    def update(self, search: Probed, x: Array, scores: Scores, ctx: Context) -> Probed:
        old = search.descents
        was_probe = old.status != GOING
        escapes = was_probe & is_clearly_better(scores, old.scores)
        descents = self.advanced(old, scores, ctx.generation, ctx)
        descents = descents.restarted(escapes, x, real_width(ctx.domain))
        has_missed = was_probe & ~escapes & (old.scores.value < jnp.inf)
        return Probed(descents, jnp.where(has_missed, search.misses + 1, 0))

    def has_converged(self, search: Probed, ctx: Context) -> Array:
        return jnp.all(search.misses >= _PROBES)

    def survivors(self, search: Probed) -> Survivors:
        return Survivors(search.descents.x, search.descents.scores, self.rows)

    def local_optima(self, search: Probed) -> Survivors:
        descents = search.descents
        return Survivors(descents.x, descents.scores.only(descents.status == SETTLED), self.rows)


def real_width(domain: Domain) -> Array:
    """The scale of each coordinate for a descent, which leaves integers as they are."""
    return domain.width * domain.space.real().astype(domain.dtype)


def is_clearly_better(scores: Scores, other: Scores, slack: Any = 0) -> Array:
    """Better by more than `slack`, and than two descents into the same optimum differ."""
    share = float(jnp.finfo(scores.value.dtype).eps) ** 0.65
    worsened = jax.tree.map(lambda key: key + share * abs(key), scores)
    return worsened.replace(value=worsened.value + slack).beats(other)


def _is_stationary(descent: Descents, steepness: Array, sensitivity: Array) -> Array:
    """Whether it has ended at a local optimum, as far as its derivatives tell.

    `sensitivity` is how much the value would change if each coordinate changed by its own size.
    `steepness` is the part of that which no bound or constraint forbids.
    """
    eps, size = float(jnp.finfo(sensitivity.dtype).eps), abs(descent.scores.value)
    rounding, small = eps**0.5 * sensitivity, eps**0.3 * size
    is_level = steepness < _VANISHED * descent.steepest
    is_level |= (size <= rounding) | (sensitivity <= small)
    # A gradient that is wrong still promises a gain, which no step delivers.
    return is_level & (descent.outlook <= small + rounding) & descent.scores.feasible


def _is_explained(trial: Trial, gradient: Array) -> Array:
    """Whether the slopes at the two ends of a step account for its rise, by the trapezoid rule.

    Along a wrong gradient a descent would otherwise creep on for ever, with ever smaller gains.
    """
    before, after = jnp.sum(jnp.stack([gradient, trial.found.gradient]) * trial.step, axis=1)
    return abs(2 * trial.rise - before - after) <= 0.6 * (abs(before) + abs(after))


def _finite(found: Derivatives) -> Derivatives:
    """A slope that is NaN or infinite, as at the tip of a square root, suggests nothing."""
    return jax.tree.map(lambda leaf: jnp.where(jnp.isfinite(leaf), leaf, 0), found)
