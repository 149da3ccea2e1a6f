"""Rank tests between the runs of two algorithms, corrected for how many are made."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy  # its submodules load on first use

type Contest = tuple[dict[str, Any], pd.DataFrame]  # the labels of one problem, and the runs on it


def rank_test(a: Any, b: Any) -> tuple[float, float]:
    """The two-sided Mann-Whitney p, and A12: the chance that `a` is lower, with ties as half."""
    test = scipy.stats.mannwhitneyu(a, b)
    # With ties scipy approximates, and for few runs can claim more than any order of them shows.
    least = 2 / math.comb(len(a) + len(b), len(a))
    p = 1.0 if np.isnan(test.pvalue) else max(float(test.pvalue), least)
    return p, 1 - float(test.statistic) / (len(a) * len(b))


def holm(p: Any) -> np.ndarray:
    """P-values adjusted by Holm's step-down method."""
    order = np.argsort(p)
    stepped = np.maximum.accumulate(np.asarray(p)[order] * np.arange(len(order), 0, -1))
    return np.minimum(stepped, 1)[np.argsort(order)]


def runs_needed(tests: int, alpha: float) -> int:
    """How many runs give a verdict if all of one algorithm's beat all of another's."""

    def suffice(n: int) -> bool:
        return tests * rank_test(range(n), range(n, 2 * n))[0] <= alpha

    # From nine runs on the test is approximate, and at first more cautious than with eight.
    return next(n for n in itertools.count(1) if all(map(suffice, range(n, n + 3))))


def pairs(labels: Sequence[str], control: str | None) -> Iterator[tuple[str, str]]:
    """The control with each of the others, or without one every pair."""
    if control is None:
        return itertools.combinations(labels, 2)
    return ((control, label) for label in labels if label != control)


def verdicts(
    contests: Sequence[Contest], column: str, alpha: float, control: str | None
) -> pd.DataFrame:
    """A row for each contest and pair of algorithms, where a lower value in `column` is better."""
    rows, fewest = [], []
    for labels, runs in contests:
        samples = {name: own[column] for name, own in runs.groupby("algorithm", sort=False)}
        for a, b in pairs(list(map(str, samples)), control):
            p, a12 = rank_test(samples[a], samples[b])
            rows.append(labels | {"a": a, "b": b, "a12": a12, "p": p})
            fewest.append(min(len(samples[a]), len(samples[b])))
    tests = pd.DataFrame(rows)
    tests["p_holm"] = holm(tests["p"])
    leader = tests["a"].where(tests["a12"] > 0.5, tests["b"])
    tests["better"] = leader.where(tests["p_holm"] <= alpha, "")
    tests["too_few_runs"] = (tests["better"] == "") & np.less(fewest, runs_needed(len(rows), alpha))
    return tests
