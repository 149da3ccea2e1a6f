"""The table that papers print: problems by algorithms, with the mean error and its verdict."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from evojax_core.analysis.contests import has_optimum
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
            of them `failed`, its `rank`, and the control's `verdict` against it with its p-values.
        layout: The same as the cells and the caption of a printed table.
    """

    numbers: pd.DataFrame
    layout: Layout

    def __str__(self) -> str:
        return as_text(self.layout)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return as_html(self.layout)


def error_table(contests: Sequence[Contest], alpha: float, control: str) -> ErrorTable:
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
    layout = _laid_out(numbers.assign(mark=tests["mark"]), contests, alpha, control)
    return ErrorTable(numbers, layout)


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
        rows.append(labels | counts | {"mean": mean, "std": spread})
    table = pd.DataFrame(rows)
    rank = table.groupby(["failed", "mean"], dropna=False).ngroup().rank()
    return table.assign(mean=_sign(runs) * table["mean"] + 0.0, rank=rank)


def _laid_out(
    numbers: pd.DataFrame, contests: Sequence[Contest], alpha: float, control: str
) -> Layout:
    title, names = headings([labels for labels, _ in contests])
    algorithms = list(dict.fromkeys([control, *numbers["algorithm"]]))
    rows, bold = [], set()
    for i, name in enumerate(names):
        own = numbers.iloc[i * len(algorithms) :][: len(algorithms)]
        own = own.set_index("algorithm").loc[algorithms]
        rows.append([name or title, *(_cell(row) for _, row in own.iterrows())])
        # Two means that print alike are both the best, or a reader would wonder why not.
        printed = own["failed"].astype(str) + own["mean"].map(_number)
        is_best = (printed == printed[own["rank"].idxmin()]) & own["mean"].notna()
        bold |= {(i, j) for j, is_bold in enumerate(is_best, 1) if is_bold}

    marks = [BETTER, EQUAL, WORSE] + [UNDECIDED] * bool((numbers["mark"] == UNDECIDED).any())
    of = {name: numbers[numbers["algorithm"] == name] for name in algorithms}
    counts = ["/".join(str((own["mark"] == m).sum()) for m in marks) for own in of.values()]
    footer = [["/".join(marks), "", *counts[1:]]]
    footer += [["Mean rank", *(f"{own['rank'].mean():.2f}" for own in of.values())]] * (
        len(rows) > 1
    )
    caption = _caption(title, numbers, contests, alpha, control)
    return Layout(["Problem", *algorithms], rows, 1, footer, bold, caption)


def _number(value: float) -> str:
    return f"{value:.2e}"


def _cell(row: pd.Series) -> str:
    parts = [_number(row["mean"])] if row["failed"] < row["runs"] else []
    parts += [f"± {_number(row['std'])}"] * bool(pd.notna(row["std"]))
    parts += [f"({row['failed']} failed)"] * bool(row["failed"])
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
        * bool((numbers["mark"] == UNDECIDED).any()),
    ]
    return " ".join(filter(None, sentences))
