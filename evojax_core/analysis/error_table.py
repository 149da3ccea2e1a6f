"""The table that papers print: problems by algorithms, with the mean error and its verdict."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from evojax_core.analysis.contests import has_optimum, levelled, shared_ranks
from evojax_core.analysis.headings import headings
from evojax_core.analysis.layout import Layout, as_html, as_text
from evojax_core.analysis.measures import standard_deviation
from evojax_core.analysis.significance import Contest, verdicts

BETTER, EQUAL, WORSE, UNDECIDED = "+", "=", "\N{MINUS SIGN}", "?"
_WORDS = {BETTER: "win", EQUAL: "tie", WORSE: "loss", UNDECIDED: "too few runs"}


@dataclasses.dataclass(frozen=True, repr=False)
class ErrorTable:
    """Print it, show it in a notebook, or save it with `write_table`.

    Attributes:
        numbers: A row for each problem and algorithm: the `mean` and `std` over its runs, how many
            of them `failed` and of those how many were only `infeasible`, its `rank`, and the
            control's `verdict` against it with its p-values.
        ranks: Of each algorithm on each problem. The cells of a grid are not independent problems,
            so their ranks are averaged and ranked again.
        title: What the problems have in common.
        layout: The same as the cells and the caption of a printed table.
    """

    numbers: pd.DataFrame
    ranks: pd.DataFrame
    title: str
    layout: Layout

    def __str__(self) -> str:
        return as_text(self.layout)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return as_html(self.layout)


def error_table(
    contests: Sequence[Contest], alpha: float, control: str, grid_axes: Sequence[str] = ()
) -> ErrorTable:
    tests = verdicts(contests, "accuracy", alpha, control)
    marks = np.select(
        [tests["better"] == control, tests["better"] != "", tests["too_few_runs"]],
        [BETTER, WORSE, UNDECIDED],
        EQUAL,
    )
    numbers = pd.concat([_moments(*contest) for contest in contests], ignore_index=True)
    is_rival = numbers["algorithm"] != control
    tests = tests.assign(mark=marks).set_axis(numbers.index[is_rival])
    numbers = numbers.assign(
        verdict=tests["mark"].map(_WORDS), p=tests["p"], p_holm=tests["p_holm"]
    )
    title, problems = headings(
        [{key: labels[key] for key in labels if key not in grid_axes} for labels, _ in contests]
    )
    by_cell = numbers["rank"].to_numpy().reshape(len(contests), -1)
    ranks = pd.DataFrame(by_cell, problems, numbers["algorithm"].unique())
    ranks = ranks.groupby(level=0, sort=False).mean().rank(axis=1)
    layout = _laid_out(numbers.assign(mark=tests["mark"]), ranks, contests, control)
    caption = _caption(layout.caption, numbers, contests, alpha, control)
    return ErrorTable(numbers, ranks, title, dataclasses.replace(layout, caption=caption))


def _sign(runs: pd.DataFrame) -> int:
    """-1 if the table shows a value that is maximised, which is minus the loss."""
    if has_optimum(runs):
        return 1
    shown = runs["hypervolume" if "hypervolume" in runs else "fun"]
    return -1 if ((runs["cost"] == -shown) & (shown != 0)).any() else 1


def _moments(labels: dict[str, Any], runs: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for algorithm, own in runs.groupby("algorithm", sort=False):
        loss = own["loss"][(own["violation"] == 0) & np.isfinite(own["loss"])].to_numpy()
        n = len(loss)
        spread = standard_deviation(loss - loss[0]) * math.sqrt(n / (n - 1)) if n > 1 else np.nan
        mean = loss[0] + np.mean(loss - loss[0]) if n else np.nan  # exact if they are all alike
        counts = {"algorithm": algorithm, "runs": len(own), "failed": len(own) - n}
        counts["infeasible"] = int(((own["violation"] > 0) & np.isfinite(own["cost"])).sum())
        rows.append(labels | counts | {"mean": mean, "std": spread})
    table = pd.DataFrame(rows)
    resolution = pd.Series(runs["resolution"][np.isfinite(runs["loss"])].min(), table.index)
    rank = shared_ranks(table["failed"], levelled(table["mean"], resolution))
    return table.assign(mean=_sign(runs) * table["mean"] + 0.0, rank=rank)


def _laid_out(
    numbers: pd.DataFrame, ranks: pd.DataFrame, contests: Sequence[Contest], control: str
) -> Layout:
    """With the title alone for its caption."""
    title, names = headings([labels for labels, _ in contests])
    algorithms = list(dict.fromkeys([control, *numbers["algorithm"]]))
    rows, bold = [], set()
    for i, (name, (_, runs)) in enumerate(zip(names, contests)):
        own = numbers.iloc[i * len(algorithms) :][: len(algorithms)]
        own = own.set_index("algorithm").loc[algorithms]
        name = (name or title) + " (maximised)" * (_sign(runs) < 0 and "hypervolume" not in runs)
        is_best = (own["rank"] == own["rank"].min()) & own["mean"].notna()
        digits = _digits(own["mean"][~is_best].dropna(), own["mean"][is_best].min())
        rows.append([name, *(_cell(row, digits) for _, row in own.iterrows())])
        bold |= {(i, j) for j, is_bold in enumerate(is_best, 1) if is_bold}

    marks = [BETTER, EQUAL, WORSE] + [UNDECIDED] * bool((numbers["mark"] == UNDECIDED).any())
    columns = [numbers["mark"][numbers["algorithm"] == name] for name in algorithms[1:]]
    counts = ["/".join(str((column == mark).sum()) for mark in marks) for column in columns]
    footer = [["/".join(marks), "", *counts]]
    if len(ranks) > 1:
        footer.append(["Mean rank", *(f"{ranks[name].mean():.2f}" for name in algorithms)])
    return Layout(["Problem", *algorithms], rows, 1, footer, bold, title)


def _digits(means: pd.Series, best: float) -> int:
    """Three, or as many as it takes to tell the best mean from the others."""
    others = means[means != best]
    enough = (n for n in range(3, 13) if all(_number(m, n) != _number(best, n) for m in others))
    return next(enough, 13)


def _number(value: float, digits: int = 3) -> str:
    return f"{value:.{digits - 1}e}"


def _cell(row: pd.Series, digits: int) -> str:
    parts = [_number(row["mean"], digits)] if row["failed"] < row["runs"] else []
    parts += [f"± {_number(row['std'])}"] * bool(pd.notna(row["std"]))
    left_out = {"infeasible": row["infeasible"], "failed": row["failed"] - row["infeasible"]}
    parts += [f"({n} {why})" for why, n in left_out.items() if n]
    return " ".join(parts + [row["mark"]] * bool(pd.notna(row["mark"])))


def _caption(
    title: str, numbers: pd.DataFrame, contests: Sequence[Contest], alpha: float, control: str
) -> str:
    every = [runs for _, runs in contests]
    if "hypervolume" in every[0]:
        what = "IGD+" if every[0]["cost"].equals(every[0].get("igd_plus")) else "hypervolume"
    else:
        known = sorted({has_optimum(runs) for runs in every})
        mixed = "final error (or the value, where no optimum is known)"
        what = mixed if len(known) > 1 else "final error" if known[0] else "final value"
    runs = " to ".join(map(str, sorted({numbers["runs"].min(), numbers["runs"].max()})))
    has_zeros = any(has_optimum(own) and own["solved"].any() for own in every)
    sentences = [
        f"{title}." * bool(title),
        f"Mean ± sample standard deviation of the {what} over {runs} runs, with the best in bold.",
        "A run that reached the target counts as 0." * has_zeros,
        "Failed or infeasible runs are left out of the mean." * bool(numbers["failed"].any()),
        f"{BETTER}, {EQUAL} and {WORSE} mean that {control} is better than, not shown to differ "
        "from, or worse than that column, by the two-sided Wilcoxon rank-sum test at the "
        f"{alpha:g} level with Holm's correction over the table.",
        f"{UNDECIDED} means that the runs are too few to tell."
        * bool((numbers["verdict"] == _WORDS[UNDECIDED]).any()),
    ]
    return " ".join(filter(None, sentences))
