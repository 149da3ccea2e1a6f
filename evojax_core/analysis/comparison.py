"""Is the difference between algorithms real?"""

import dataclasses
import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import xarray as xr

from evojax_core.analysis.cautions import cautions
from evojax_core.analysis.contests import contests
from evojax_core.analysis.datasets import about_study, settings_of
from evojax_core.analysis.error_table import ErrorTable, error_table
from evojax_core.analysis.friedman import Friedman, friedman
from evojax_core.analysis.measures import summarize, trials
from evojax_core.analysis.significance import Contest, verdicts
from evojax_core.analysis.study import as_cases, checked_judging, label_of, study
from evojax_core.core import checks


@dataclasses.dataclass(frozen=True)
class Comparison:
    """What `compare` found.

    `errors` and `friedman` go by the final error alone, as papers do. `tests` and `classes` also
    count the quicker of two solved runs as the better.

    Attributes:
        table: The measures of each algorithm on each problem.
        tests: The verdict on each pair of algorithms on each problem.
        classes: The wins, ties and losses in each class of problems.
        runs: A row for each run.
        sweeps: A dataset for each problem and algorithm.
        alpha: The level of the tests.
        control: The label of the algorithm that is tested against the rest, if there is one.
    """

    table: pd.DataFrame
    tests: pd.DataFrame
    classes: pd.DataFrame
    runs: pd.DataFrame = dataclasses.field(repr=False)
    sweeps: list[xr.Dataset] = dataclasses.field(repr=False)
    _contests: list[Contest] = dataclasses.field(repr=False)
    alpha: float = 0.05
    control: str | None = None

    @staticmethod
    def of(
        sweeps: list[xr.Dataset], alpha: float | None = None, control: str | None = None
    ) -> Comparison:
        """The comparison in a study's results.

        Args:
            sweeps: What `study` returned, or `load_results` of a comparison's folder.
            alpha: The level of the tests, if not the one that was stored.
            control: The label of an algorithm to test against the rest, if not the stored one.
        """
        runs, about = trials(sweeps), about_study(sweeps[0])
        labels = list(runs["algorithm"].unique())
        if len(labels) < 2 or len(runs) < sum(sweep["nfev"].size for sweep in sweeps):
            # Tests on part of a study would favour the runs that end soonest.
            raise ValueError("A comparison needs every run of two or more algorithms.")
        alpha = about.get("alpha", 0.05) if alpha is None else alpha
        control = about.get("control") if control is None else control
        judging = checked_judging([], labels, alpha, None, control)
        alpha, control = judging["alpha"], judging.get("control")
        found = contests(runs, about["tolerance"])
        tests = verdicts(found, "standing", alpha, control)
        classes = _by_class(found, tests)
        return Comparison(
            summarize(runs), tests, classes, runs, list(sweeps), found, alpha, control
        )

    @functools.cached_property
    def errors(self) -> ErrorTable:
        """The table of problems by algorithms, with verdicts for the control or else the first."""
        control = self.control or self.runs["algorithm"].iloc[0]
        axes = ["sample", *settings_of(self.sweeps[0])["grid"]]
        return error_table(self._contests, self.alpha, control, axes)

    @functools.cached_property
    def friedman(self) -> Friedman:
        """Friedman's test on the means in `errors`. It needs two or more problems."""
        found = friedman(self.errors.ranks, control=self.control, alpha=self.alpha)
        return dataclasses.replace(found, title=self.errors.title)

    def at(self, dim: int) -> Comparison:
        """The comparison on the problems of one dimension, with its tests made again."""
        dims = [about_study(sweep)["labels"]["dim"] for sweep in self.sweeps]
        checks.one_of("dim", str(dim), map(str, dict.fromkeys(dims)))
        chosen = [sweep for sweep, own in zip(self.sweeps, dims) if str(own) == str(dim)]
        return Comparison.of(chosen, self.alpha, self.control)

    def __repr__(self) -> str:
        several = len(self.errors.ranks) > 1
        return "\n\n".join(map(str, [self.errors, *([self.friedman] if several else [])]))


def compare(
    algorithms: Any,
    problems: Any,
    *,
    control: str | None = None,
    alpha: float = 0.05,
    indicator: str | None = None,
    **options: Any,
) -> Comparison:
    """Run each algorithm on each problem at equal budgets, and test whether they differ.

    Before the work, it warns if the runs are too few for any verdict, and says how many it takes.
    It also warns if `max_generations` alone would give the algorithms different budgets.

    Args:
        algorithms: A list, or a dict from labels to algorithms. None stands for the default.
        problems: A `Problem`, or a list of them. The instances of a BBOB function are pooled.
        control: The label of one algorithm, such as your own, to test against each of the others.
            Without one, every pair is tested, which finds fewer differences.
        alpha: The chance of any false verdict in a table of tests is at most this.
        indicator: By which fronts are ranked, if the problems have several objectives:
            "hypervolume", which is the default, or "igd_plus" if their true fronts are known.
        **options: Those of `study`.
    """
    algorithms, cases = labelled(algorithms), as_cases(problems)
    judging = checked_judging(cases, list(algorithms), alpha, indicator, control)
    for caution in cautions(algorithms, cases, judging, options):
        warnings.warn(caution, stacklevel=2)
    return Comparison.of(study(algorithms, cases, extra=judging, **options))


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


def _by_class(found: list[Contest], tests: pd.DataFrame) -> pd.DataFrame:
    """For each class and algorithm: the mean success rate and place, and the verdicts."""
    places = []
    for labels, runs in found:
        column = "sr" if "solved" in runs else "success"
        if "solved" in runs:  # without a target, there is nothing to solve
            runs = runs.assign(sr=runs["solved"].astype(float).where(runs["runtime"].notna()))
        means = runs.groupby("algorithm", sort=False)[[column, "standing"]].mean()
        places.append(means.assign(place=means["standing"].rank(), **{"class": labels["class"]}))
    table, rows = pd.concat(places).reset_index(), []
    for (name, algorithm), own in table.groupby(["class", "algorithm"], sort=False):
        met = tests[(tests["class"] == name) & (tests[["a", "b"]] == algorithm).any(axis=1)]
        wins, open_ = ((met["better"] == verdict).sum() for verdict in (algorithm, ""))
        undecided = met["too_few_runs"].sum()
        row = {"class": name, "algorithm": algorithm, "problems": len(own)}
        row |= {column: own[column].mean(), "mean_place": own["place"].mean()}
        row |= {"wins": wins, "ties": open_ - undecided, "losses": len(met) - wins - open_}
        rows.append(row | {"too_few_runs": undecided})
    return pd.DataFrame(rows)
