"""Demšar's diagram of mean ranks and the critical difference."""

from typing import Any

from matplotlib.figure import Figure

from evojax_core.analysis.friedman import Friedman
from evojax_core.analysis.plot.figures import new_figure, plain

_ROW, _BAR = 0.24, 0.1  # inches between the names, and between the bars


def critical_difference(comparison: Any) -> Figure:
    """The algorithms along an axis of mean rank. A bar joins those that are not shown to differ.

    With a control there is one bar, which joins it to those that do not differ from it.

    Args:
        comparison: A comparison on two or more problems, or what `friedman` returned.
    """
    if not isinstance(comparison, Friedman) and not hasattr(type(comparison), "friedman"):
        raise TypeError(
            "critical_difference needs the result of compare or of friedman, got a "
            f"{type(comparison).__name__}."
        )
    test = comparison if isinstance(comparison, Friedman) else comparison.friedman
    ranks, bars, k = test.mean_ranks, _bars(test), len(test.mean_ranks)
    half, top = -(-k // 2), 0.15 + _BAR * (len(bars) + 1)
    bottom = top + _ROW * half
    problems = ", ".join(filter(None, [test.title, f"{len(test.ranks)} problems"]))
    figure = new_figure(6.5, bottom + 1.4, f"{problems}: mean ranks")
    ax = figure.add_subplot()
    ax.set(
        xlim=(1, k), ylim=(bottom - _ROW / 2, -0.62), xticks=range(1, k + 1, -(-k // 15)), yticks=[]
    )
    ax.xaxis.tick_top()
    ax.spines["top"].set_position(("data", 0))
    ax.spines[["left", "right", "bottom"]].set_visible(False)
    line: dict[str, Any] = {"color": "black", "clip_on": False}

    for i, (name, rank) in enumerate(ranks.items()):
        side, row = (-1, i) if i < half else (1, k - 1 - i)
        edge, depth = (1 if side < 0 else k) + side * 0.02 * k, top + _ROW * row
        ax.plot([rank, rank, edge], [0, depth, depth], linewidth=0.8, **line)
        text: dict[str, Any] = {
            "ha": "right" if side < 0 else "left",
            "va": "center",
            "annotation_clip": False,
        }
        text |= {"weight": "bold" if name == test.control else "normal"}
        label = f"{plain(name)} ({rank:.2f})"
        ax.annotate(label, (edge, depth), (4 * side, 0), textcoords="offset points", **text)
    for i, ends in enumerate(bars):
        ax.plot(ends, [0.15 + _BAR * i] * 2, linewidth=4, solid_capstyle="projecting", **line)

    # With few problems, the critical difference can be longer than the axis.
    gap, is_cut = test.critical_difference, test.critical_difference > k - 1
    line |= {"marker": "|", "markevery": [0] if is_cut else None, "linewidth": 1.2}
    ax.plot([1, min(1 + gap, k)], [-0.36, -0.36], **line)
    kind = "Nemenyi" if test.control is None else "Bonferroni\N{EN DASH}Dunn"
    ax.text(1, -0.44, f"critical difference = {gap:.2f} ({kind})", size=9)
    note = f"Friedman's p = {test.p:.3g}. A bar joins those that do not differ"
    note += f" at the {test.alpha:g} level" + f",\nby {test.post_hoc}" * (test.p <= test.alpha)
    figure.supxlabel(plain(f"{note}."), size=9)
    return figure


def _bars(test: Friedman) -> list[tuple[float, float]]:
    """The widest spans of mean ranks within which no tested pair differs."""
    ranks, tests = test.mean_ranks, test.tests
    alike = tests[tests["better"] == ""]
    ends = [sorted(ranks[[a, b]]) for a, b in zip(alike["a"], alike["b"])]
    if ends and test.control is not None:
        return [(min(low for low, _ in ends), max(high for _, high in ends))]
    spans = sorted({(low, high) for low, high in ends})
    return [a for a in spans if not any(b != a and b[0] <= a[0] and a[1] <= b[1] for b in spans)]
