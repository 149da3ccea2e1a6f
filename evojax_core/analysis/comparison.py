"""Is the difference between algorithms real?"""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy  # its submodules load on first use
import xarray as xr

from evojax_core.analysis.measures import key_columns, summarize, trials
from evojax_core.analysis.study import as_cases, checked_judging, label_of, study


@dataclasses.dataclass(frozen=True)
class Comparison:
    """`table` has the measures, `tests` the verdicts, `classes` a summary and `runs` each run."""

    table: pd.DataFrame
    tests: pd.DataFrame
    classes: pd.DataFrame
    runs: pd.DataFrame = dataclasses.field(repr=False)
    sweeps: list[xr.Dataset] = dataclasses.field(repr=False)

    @staticmethod
    def of(sweeps: list[xr.Dataset], alpha: float) -> Comparison:
        runs = trials(sweeps)
        tests = pairwise_tests(runs, alpha)
        return Comparison(summarize(runs), tests, _by_class(runs, tests), runs, sweeps)


def compare(
    algorithms: Any,
    problems: Any,
    *,
    alpha: float = 0.05,
    indicator: str | None = None,
    **options: Any,
) -> Comparison:
    """Run each algorithm on each problem at equal budgets, and test every pair on every problem.

    Args:
        algorithms: A list, or a dict from labels to algorithms. None stands for the default.
        problems: A `Problem`, or a list of them.
        alpha: The chance of any false verdict in the whole comparison is at most this.
        indicator: By which fronts are ranked, if the problems have several objectives:
            "hypervolume", which is the default, or "igd_plus" if their true fronts are known.
        **options: Those of `study`.
    """
    extra = checked_judging(problems := as_cases(problems), alpha, indicator)
    sweeps = study(labelled(algorithms), problems, extra=extra, **options)
    return Comparison.of(sweeps, extra["alpha"])


def labelled(algorithms: Any) -> dict[str, Any]:
    if not isinstance(algorithms, Mapping | Sequence) or len(algorithms) < 2:
        raise ValueError(f"A comparison needs a list or dict of two or more, got {algorithms!r}.")
    if isinstance(algorithms, Mapping):
        return {str(label): algorithm for label, algorithm in algorithms.items()}
    names = [label_of(algorithm) for algorithm in algorithms]
    return {
        name if names.count(name) == 1 else f"{name} {names[: i + 1].count(name)}": algorithm
        for i, (name, algorithm) in enumerate(zip(names, algorithms))
    }


def standings(runs: pd.DataFrame) -> pd.Series:
    """Ranks of runs on one problem: solved ones by their evaluations, then others by value."""
    if "hypervolume" in runs:  # a run without a feasible point goes by its violation
        return runs.fillna({"violation": np.inf}).groupby(["violation", "cost"]).ngroup().rank()
    failed = ~np.isfinite(runs["cost"])
    keys = pd.DataFrame(
        {
            "unsolved": ~runs["solved"],
            "violation": runs["violation"].mask(failed, np.inf).fillna(np.inf),
            "merit": runs["cost"]
            .astype(float)
            .mask(failed, np.inf)
            .mask(runs["solved"], runs["runtime"]),
        }
    )
    return keys.groupby(list(keys)).ngroup().rank()


def rank_test(a: Any, b: Any) -> tuple[float, float]:
    """The two-sided Mann-Whitney p, and A12: the chance that `a` is lower, with ties as half."""
    test = scipy.stats.mannwhitneyu(a, b)
    all_tied = np.isnan(test.pvalue)
    return 1.0 if all_tied else float(test.pvalue), 1 - float(test.statistic) / (len(a) * len(b))


def holm(p: Any) -> np.ndarray:
    """P-values adjusted by Holm's step-down method."""
    order = np.argsort(p)
    stepped = np.maximum.accumulate(np.asarray(p)[order] * np.arange(len(order), 0, -1))
    return np.minimum(stepped, 1)[np.argsort(order)]


def _contests(runs: pd.DataFrame) -> Any:
    keys = [key for key in key_columns(runs) if key != "algorithm"]
    for key, group in runs.groupby(keys, sort=False, dropna=False):
        yield dict(zip(keys, key)), group.assign(standing=standings(group))


def pairwise_tests(runs: pd.DataFrame, alpha: float) -> pd.DataFrame:
    rows = []
    for contest, group in _contests(runs):
        samples = {name: own["standing"] for name, own in group.groupby("algorithm", sort=False)}
        for a, b in itertools.combinations(samples, 2):
            p, a12 = rank_test(samples[a], samples[b])
            rows.append(contest | {"a": a, "b": b, "a12": a12, "p": p})
    tests = pd.DataFrame(rows)
    tests["p_holm"] = holm(tests["p"])
    tests["better"] = (
        tests["a"].where(tests["a12"] > 0.5, tests["b"]).where(tests["p_holm"] <= alpha, "")
    )
    return tests


def _by_class(runs: pd.DataFrame, tests: pd.DataFrame) -> pd.DataFrame:
    """For each class and algorithm: the mean success rate and place, and the verdicts."""
    outcome, column = ("solved", "sr") if "solved" in runs else ("success", "success")
    places = []
    for contest, group in _contests(runs):
        means = group.groupby("algorithm", sort=False)[[outcome, "standing"]].mean()
        places.append(means.assign(place=means["standing"].rank(), **{"class": contest["class"]}))
    table, rows = pd.concat(places).reset_index(), []
    for (name, algorithm), own in table.groupby(["class", "algorithm"], sort=False):
        met = (tests["class"] == name) & ((tests["a"] == algorithm) | (tests["b"] == algorithm))
        wins, ties = ((tests["better"][met] == verdict).sum() for verdict in (algorithm, ""))
        row = {"class": name, "algorithm": algorithm, "problems": len(own)}
        row |= {column: own[outcome].mean(), "mean_place": own["place"].mean()}
        rows.append(row | {"wins": wins, "ties": ties, "losses": met.sum() - wins - ties})
    return pd.DataFrame(rows)
