"""How good a front is, outside compiled code. moocore does the computing."""

from typing import Any

import numpy as np

from evojax_core.core.objectives import checked_points, directions_of

_MARGIN = 0.1


def hypervolume(points: Any, reference: Any, maximize: Any = False) -> float:
    """The volume that `points` dominate, up to `reference`. A larger one is a better front.

    It is exact, and so takes long for hundreds of points in more than about eight objectives.

    Args:
        points: A row of objective values for each point, or a result of `pareto`. A row adds
            nothing if it is not finite, or is not better than `reference` in every objective.
        reference: The worst value of interest in each objective.
        maximize: Whether more is better: one flag, or one for each objective. A result of `pareto`
            knows that itself.
    """
    import moocore

    if hasattr(points, "fun") and hasattr(points, "maximize"):
        points, maximize = points.fun, points.maximize
    (reference,) = checked_points("reference", reference, most=1)
    points, signs = _minimised(points, len(reference), maximize)
    return float(moocore.hypervolume(points, ref=signs * reference)) if len(points) else 0.0


def igd_plus(points: Any, front: Any, maximize: Any = False) -> float:
    """The mean distance by which the nearest of `points` falls short of each point of `front`.

    This is IGD+ (Ishibuchi and others 2015). It is in the objectives' own units, and 0 at best.

    Args:
        points: As for `hypervolume`. Without a finite row, the distance is infinite.
        front: A sample of the true front, with a point in each row.
        maximize: As for `hypervolume`.
    """
    import moocore

    if hasattr(points, "fun") and hasattr(points, "maximize"):
        points, maximize = points.fun, points.maximize
    front = checked_points("front", front)
    points, signs = _minimised(points, front.shape[1], maximize)
    return float(moocore.igd_plus(points, ref=signs * front)) if len(points) else np.inf


def _minimised(points: Any, objectives: int, maximize: Any) -> tuple[np.ndarray, np.ndarray]:
    points = np.asarray(points, float)
    if points.size and (points.ndim > 2 or points.shape[-1:] != (objectives,)):
        raise ValueError(
            f"points must have a row of {objectives} objectives for each point, got {points.shape}."
        )
    points, signs = points.reshape(-1, objectives), np.array(directions_of(maximize, objectives))
    return signs * points[np.isfinite(points).all(axis=1)], signs


def is_nondominated(points: np.ndarray) -> np.ndarray:
    """Of finite rows that are to be minimised. Among copies, the first counts."""
    import moocore

    return moocore.is_nondominated(points)


def reference_for(points: np.ndarray, maximize: Any) -> np.ndarray:
    """A point just beyond the worst values of some fronts, whose rows may be NaN."""
    points, signs = _minimised(points, points.shape[-1], maximize)
    if not len(points):
        return np.full(len(signs), np.nan)
    worst, span = points.max(axis=0), np.ptp(points, axis=0)
    return signs * (worst + _MARGIN * np.where(span > 0, span, np.where(worst, abs(worst), 1)))


def notes_on(points: np.ndarray, reference: Any, maximize: Any) -> list[str]:
    """Why fronts that have points have no hypervolume, if that is so."""
    points, signs = _minimised(points.reshape(-1, len(reference)), len(reference), maximize)
    if not len(points) or (points < signs * reference).all(axis=1).any():
        return []
    return [
        f"No point is better than the reference {np.asarray(reference).tolist()} in every "
        "objective, so the hypervolume is 0. It should hold the worst values of interest."
    ]


def spread_subset(points: np.ndarray, size: int) -> np.ndarray:
    """Rising indices of at most `size` rows: the extremes, then each farthest from those taken."""
    if len(points) <= size:
        return np.arange(len(points))
    span = np.ptp(points / 2, axis=0)
    scaled = points / 2 / np.where(span > 0, span, 1)
    extremes, chosen = list(dict.fromkeys(points.argmin(axis=0))), []
    nearest = np.full(len(points), np.inf)
    for turn in range(size):
        chosen.append(extremes[turn] if turn < len(extremes) else nearest.argmax())
        nearest = np.minimum(nearest, np.sum((scaled - scaled[chosen[-1]]) ** 2, axis=1))
        nearest[chosen[-1]] = -1
    return np.sort(chosen)
