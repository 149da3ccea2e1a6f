"""Rerunning stored runs from their stored settings."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from evojax_core.analysis.datasets import is_finished, settings_of
from evojax_core.command import loading
from evojax_core.core.problem import Problem
from evojax_core.running.minimize import minimize
from evojax_core.running.results import device_name, versions


def rerun_sample(
    sweeps: list[xr.Dataset], sample: int, problem: Problem | None
) -> Iterator[tuple[str, list[str]]]:
    """For each of `sample` random runs: which it is, and how a rerun differs from it."""
    finished = [np.argwhere(is_finished(sweep).values) for sweep in sweeps]
    ends = np.cumsum(list(map(len, finished)))
    for pick in np.sort(np.random.default_rng(0).choice(ends[-1], min(sample, ends[-1]), False)):
        which = int(np.searchsorted(ends, pick, side="right"))
        dims, index = sweeps[which]["fun"].dims, finished[which][pick - ends[which]]
        yield _rerun(sweeps[which], dict(zip(map(str, dims), map(int, index))), problem)


def _rerun(
    sweep: xr.Dataset, index: dict[str, int], problem: Problem | None
) -> tuple[str, list[str]]:
    settings, stored = settings_of(sweep), sweep.isel(index)
    if problem is None and not settings["problem"]["recipe"]:
        raise ValueError(
            f"{settings['problem']['name']} was defined in a program, not in a config. Name its "
            "Problem object with --problem file.py:name."
        )
    problem = problem or loading.problem_from(settings["problem"]["recipe"], Path())
    algorithm = loading.algorithm_from(settings["algorithm"], Path())
    assert algorithm is not None
    cell = {
        name: values[index.get(name, index.get("sample"))]
        for name, values in settings["grid"].items()
    }
    again = minimize(
        problem,
        algorithm=algorithm.replace(**loading.resolved(cell, Path())),
        run=index["run"],
        progress=False,
        **{key: settings[key] for key in ("seed", "x0", "dtype")},
        **settings["budget"],
    )
    x = np.hstack(list(again.x.values())) if isinstance(again.x, dict) else again.x
    found: dict[str, Any] = {"fun": again.fun, "nfev": again.nfev, "nit": again.nit}
    found |= {} if problem.space.kind == "unbounded" else {"x": np.ravel(x)}
    differences = [
        "x differs" if name == "x" else f"{name} is {value!r}, stored {stored[name].item()!r}"
        for name, value in found.items()
        if not np.array_equal(value, stored[name].values, equal_nan=True)
    ]
    where = ", ".join(f"{name}={value}" for name, value in (cell | {"run": index["run"]}).items())
    return f"{settings['algorithm']['name']} on {problem.name}, {where}", differences


def changed_environment(sweep: xr.Dataset) -> list[str]:
    then = json.loads(sweep.attrs["versions"]) | {"device": sweep.attrs["device"]}
    now = versions() | {"device": device_name()}
    return [
        f"{name} was {then[name]} and is {now[name]}"
        for name in then
        if then[name] != now.get(name)
    ]
