"""The non-dominated sorting genetic algorithms of Deb and his colleagues."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from evojax_core.algorithms.pareto.elitist import Archive, _Elitist, last_front
from evojax_core.core.context import Context
from evojax_core.core.directions import simplex_lattice
from evojax_core.core.ranking import Scores
from evojax_core.core.settings import count, keyword, number, part
from evojax_core.core.space import Space
from evojax_core.operators import niching
from evojax_core.operators.crossover import SBX
from evojax_core.operators.crowding import crowding_distance
from evojax_core.operators.repair import REPAIRS


class NSGA2(_Elitist):
    """NSGA-II (Deb, Pratap, Agarwal and Meyarivan 2002), which suits two objectives.

    Parents and children are sorted into fronts, and the best fronts survive. On the one that does
    not fit, those with the most distant neighbours do. A copy of a member goes one front back.

    Args:
        pop_size: How many members survive. The answer is the first front among them.
        offspring: Children in a generation; by default `pop_size`.
        variation: "genetic" crosses two parents. "de" adds `F` times the difference of two members
            to a parent, which copes with coupled coordinates. "mixed" uses both, in proportion to
            how often their children survive. The mutation follows in any case.
        crossover: One of `GA`'s. By default it follows from the space, and is SBX for numbers.
        crossover_rate: The chance that a child is crossed.
        gene_rate: The chance that a crossed child takes each coordinate from the crossover. By
            default it is a half for SBX, as in Deb's code, and otherwise all are taken.
        mutation: One of `GA`'s. By default it follows from the space: polynomial for numbers.
        mutation_rate: The chance that a child goes through the mutation.
        F: The weight of the difference.
        CR: The chance that each coordinate is moved by it.
        parents: If given, only the first front breeds, or so many of the best while it has fewer,
            and the run opens with only so many random points. That suits a small budget.
        memory: Children avoid so many of the latest points, which pays if evaluations are dear.
        repair: What happens to a coordinate that leaves the box: one of `DE`'s rules. By default it
            goes three quarters of the way to the bound, so that members do not pile up there.
        sampling: "uniform" or "latin", for the first points.
    """

    def merit(self, scores: Scores, front: Array, frame: None, ctx: Context) -> tuple[Array, None]:
        assert scores.values is not None
        return -crowding_distance(scores.values, front), None


class NSGA3(_Elitist):
    """NSGA-III (Deb and Jain 2014), which suits three objectives or more.

    It is NSGA-II, but the last places go to members near reference directions that have few.
    Parents are drawn at random, except that less violation wins (Jain and Deb 2014). As in
    the paper, every child is crossed and mutated, and SBX has an `eta` of 30. The default `repair`
    is "clip".

    Args:
        directions: At most so many, and by default `pop_size`. They are the finest even lattice
            within that number: 91 of 100 for three objectives.
        **others: Those of `NSGA2`.
    """

    directions: int | None = keyword(count(None, low=2))
    crossover_rate: float = keyword(number(1.0, 0, 1))
    mutation_rate: float = keyword(number(1.0, 0, 1))
    # Points just short of a bound would all be undominated, and take the places of better ones.
    repair: Any = keyword(part("clip", REPAIRS))

    def suited_to(self, space: Space) -> Self:
        if self.crossover is None and space.kind in ("box", "unbounded"):
            return self.replace(crossover=SBX(eta=30.0)).suited_to(space)
        return super().suited_to(space)

    def first_frame(self, ctx: Context) -> niching.Frame:
        return niching.Frame.unknown(ctx.objectives, ctx.domain.dtype)

    def merit(self, scores: Scores, front: Array, frame: Any, ctx: Context) -> tuple[Array, Any]:
        kept, last = last_front(front)
        points, frame = frame.normalised(scores.values, kept | last, front == 0)
        directions = simplex_lattice(ctx.objectives, self.directions or self.pop_size)
        return niching.turns(*niching.associated(points, directions), kept, last, ctx.rng), frame

    def standing(self, search: Archive) -> Scores:
        scores = search.scores
        return Scores(jnp.where(scores.value < jnp.inf, 0, scores.value), scores.violation)
