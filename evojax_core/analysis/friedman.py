"""Friedman's test over many problems, and its post-hoc tests, as Demšar (2006) describes them."""

import dataclasses
import math
from typing import Any

import numpy as np
import pandas as pd
import scipy  # its submodules load on first use

from evojax_core.analysis.layout import Layout
from evojax_core.analysis.significance import holm, pairs
from evojax_core.core import checks


@dataclasses.dataclass(frozen=True, repr=False)
class Friedman:
    """Whether some algorithms rank higher than others, over a set of problems.

    Attributes:
        mean_ranks: Of each algorithm, from the best, where 1 is first on every problem.
        statistic: Friedman's chi-squared, corrected for ties as in scipy and R.
        p: Its p-value.
        plain_statistic: The same without the correction, as Demšar gives it.
        iman_davenport: The F statistic that Iman and Davenport derive from that one.
        iman_davenport_p: Its p-value.
        critical_difference: The gap between two mean ranks that is significant: by Nemenyi's
            test, or by that of Bonferroni and Dunn if there is a control.
        tests: The post-hoc test of each pair: Nemenyi's, or Holm's against the control. `better`
            names a winner only if `p` too is at most `alpha`.
        ranks: Of each algorithm on each problem. Ties share theirs.
        alpha: The level of the tests.
        control: The algorithm with which the others are compared, if there is one.
        title: What the problems have in common, such as their suite and dimension.
    """

    mean_ranks: pd.Series
    statistic: float
    p: float
    plain_statistic: float
    iman_davenport: float
    iman_davenport_p: float
    critical_difference: float
    tests: pd.DataFrame
    ranks: pd.DataFrame
    alpha: float
    control: str | None
    title: str = ""

    @property
    def post_hoc(self) -> str:
        """The name of the post-hoc test."""
        return "Nemenyi's test" if self.control is None else f"Holm's test against {self.control}"

    @property
    def layout(self) -> Layout:
        """The mean ranks and the post-hoc verdicts as a table, which `write_table` saves."""
        rows = []
        for name, rank in self.mean_ranks.items():
            won = self.tests[self.tests["better"] == name]
            beaten = won["b"].where(won["a"] == name, won["a"])
            wins = [f"{other} ({p:.2g})" for other, p in zip(beaten, won["p_adjusted"])]
            rows.append([str(name), f"{rank:.2f}", ", ".join(wins)])
        caption = (
            f"{self.title}. " * bool(self.title) + f"Mean ranks over {len(self.ranks)} problems. "
            f"Friedman's χ²({len(rows) - 1}) = {self.statistic:.2f}, p = {self.p:.3g}. The last "
            f"column is by {self.post_hoc} at the {self.alpha:g} level."
        )
        return Layout(
            ["Algorithm", "Mean rank", "Ranks above (adjusted p)"], rows, 1, caption=caption
        )

    def __str__(self) -> str:
        problems, k = self.ranks.shape
        ranks = ", ".join(f"{name} {rank:.2f}" for name, rank in self.mean_ranks.items())
        wins = [
            f"{better} ranks above {b if better == a else a} (adjusted p = {p:.3g})"
            for a, b, p, better in self.tests[["a", "b", "p_adjusted", "better"]].to_numpy()
            if better
        ]
        text = (
            f"The mean ranks over {problems} problems are {ranks}. Friedman's test gives "
            f"χ²({k - 1}) = {self.statistic:.2f}, p = {self.p:.3g}"
        )
        if self.p > self.alpha:
            return f"{text}, so at the {self.alpha:g} level they show no difference."
        found = "; ".join(wins) or "no single pair differs"
        return f"{text}. By {self.post_hoc} at the {self.alpha:g} level, {found}."

    __repr__ = __str__


def friedman(
    table: Any, *, control: str | None = None, alpha: float = 0.05, maximize: bool = False
) -> Friedman:
    """Friedman's test on a table of results, such as your own beside those of a paper.

    Args:
        table: A DataFrame, or a dict of columns, with a row for each problem and a column for each
            algorithm. The problems' names belong in its index.
        control: The column with which the post-hoc test compares the others. Without one, it
            compares every pair, which finds fewer differences.
        alpha: The chance of any false verdict is at most this.
        maximize: Whether higher values are better.
    """
    alpha, table = checks.real("alpha", alpha, 0, 1, open_low=True), _checked(table)
    control = None if control is None else checks.one_of("control", str(control), table.columns)
    ranks = table.rank(axis=1, ascending=not checks.boolean("maximize", maximize))
    (n, k), means = ranks.shape, ranks.mean()

    between = n**2 * float(((means - (k + 1) / 2) ** 2).sum())
    within = float(((ranks.to_numpy() - (k + 1) / 2) ** 2).sum())
    statistic = (k - 1) * between / within if within else 0.0
    plain = 12 * between / (n * k * (k + 1))
    rest = n * (k - 1) - plain
    f = (n - 1) * plain / rest if rest > 1e-9 else math.inf
    p = float(scipy.stats.chi2.sf(statistic, k - 1))
    critical_difference, tests = _post_hoc(means, n, alpha, control)
    leader = tests["a"].where(tests["z"] > 0, tests["b"])
    return Friedman(
        mean_ranks=means.sort_values(kind="stable").rename("mean_rank"),
        statistic=statistic,
        p=p,
        plain_statistic=plain,
        iman_davenport=f,
        iman_davenport_p=float(scipy.stats.f.sf(f, k - 1, (k - 1) * (n - 1))),
        critical_difference=critical_difference,
        tests=tests.assign(better=leader.where((tests["p_adjusted"] <= alpha) & (p <= alpha), "")),
        ranks=ranks,
        alpha=alpha,
        control=control,
    )


def _post_hoc(
    means: pd.Series, problems: int, alpha: float, control: str | None
) -> tuple[float, pd.DataFrame]:
    """The critical difference, and a row for each pair, whose z is positive if `a` is ahead."""
    k = len(means)
    error = math.sqrt(k * (k + 1) / (6 * problems))  # of a difference between two mean ranks
    tests = pd.DataFrame(pairs(list(means.index), control), columns=["a", "b"])
    tests["z"] = (means[tests["b"]].to_numpy() - means[tests["a"]].to_numpy()) / error
    tests["p"] = 2 * scipy.stats.norm.sf(abs(tests["z"]))
    if control is not None:
        quantile = scipy.stats.norm.isf(alpha / 2 / (k - 1))
        return float(quantile * error), tests.assign(p_adjusted=holm(tests["p"]))
    widest = scipy.stats.studentized_range(k, np.inf, scale=0.5**0.5)
    return float(widest.isf(alpha) * error), tests.assign(p_adjusted=widest.sf(abs(tests["z"])))


def _checked(table: Any) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame | dict | np.ndarray | list):
        raise TypeError(
            f"friedman needs a DataFrame of problems by algorithms, got a {type(table).__name__}. "
            "A comparison has its own test, comparison.friedman."
        )
    table = pd.DataFrame(table).rename(columns=str)
    if min(table.shape) < 2:
        raise ValueError(
            "Friedman's test needs two or more problems and two or more algorithms, got "
            f"{table.shape[0]} and {table.shape[1]}."
        )
    if table.columns.has_duplicates:
        raise ValueError(f"Two columns are named {table.columns[table.columns.duplicated()][0]!r}.")
    first, numbers = table.columns[0], table.apply(pd.to_numeric, errors="coerce")
    is_counting = len(table) > 3 and (numbers[first] == np.arange(1, len(table) + 1)).all()
    if is_counting or numbers[first].isna().all():
        raise ValueError(
            f"The first column, {first!r}, seems to name the problems, as it starts with "
            f"{table[first].iloc[0]!r}. If so, make it the index: table.set_index({first!r}). "
            "Every other cell must be one number."
        )
    for row, column in np.argwhere(numbers.isna())[:1]:
        raise ValueError(
            f"{table.columns[column]} has no number for the problem {table.index[row]!r}, but "
            f"{table.iloc[row, column]!r}."
        )
    return numbers
