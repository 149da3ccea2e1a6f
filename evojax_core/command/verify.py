"""Rerunning stored runs from their stored settings."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray as xr

from evojax_core.analysis.datasets import is_finished, settings_of
from evojax_core.command import loading
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.problem import ARGS, Problem
from evojax_core.running.minimize import minimize
from evojax_core.running.pareto import pareto
from evojax_core.running.results import SIDE_BY_SIDE, device_name, versions
from evojax_core.sweeps.arguments import as_argument
from evojax_core.sweeps.design import Design
from evojax_core.sweeps.sweep import sweep


def rerun_sample(
    sweeps: list[xr.Dataset], sample: int, problem: Problem | None
) -> Iterator[tuple[str, list[str]]]:
    """For each of `sample` random runs: which it is, and how a rerun differs from it."""
    finished = [np.argwhere(is_finished(stored).values) for stored in sweeps]
    ends = np.cumsum(list(map(len, finished)))
    repeats = [_Repeat(stored, problem) for stored in sweeps]
    for pick in np.sort(np.random.default_rng(0).choice(ends[-1], min(sample, ends[-1]), False)):
        which = int(np.searchsorted(ends, pick, side="right"))
        dims, index = sweeps[which]["nfev"].dims, finished[which][pick - ends[which]]
        yield repeats[which].compared(dict(zip(map(str, dims), map(int, index))))


class _Repeat:
    """Computes a stored sweep's runs again."""

    def __init__(self, stored: xr.Dataset, problem: Problem | None) -> None:
        self._stored, self._settings, self._given = stored, settings_of(stored), problem
        device = stored.attrs["device"]
        self._was_alone = device.startswith("cpu") and SIDE_BY_SIDE not in device
        self._options = {key: self._settings[key] for key in ("seed", "x0", "dtype")}
        self._options |= self._settings["budget"] | {"progress": False}
        self._options["gradient"] = self._settings.get("gradient", False)
        self._options["device"] = "cpu" if device.startswith("cpu") else jax.default_backend()

    @functools.cached_property
    def _parts(self) -> tuple[Problem, Algorithm]:
        described = self._settings["problem"]
        if self._given is None and not described["recipe"]:
            raise ValueError(
                f"{described['name']} was defined in a program, not in a config. Name its "
                "Problem object with --problem file.py:name."
            )
        if not isinstance(self._given, Problem | None):
            raise TypeError("--problem must name a Problem(fn, bounds), not the function alone.")
        problem = self._given or loading.problem_from(described["recipe"], Path())
        algorithm = loading.algorithm_from(self._settings["algorithm"], Path())
        assert algorithm is not None
        return problem, algorithm

    @functools.cached_property
    def _whole(self) -> xr.Dataset:
        """Runs that went side by side have the same bits only beside as many others."""
        settings, grid = self._settings, loading.resolved(self._settings["grid"], Path())
        dims = {name: name if name in self._stored.dims else "sample" for name in grid}
        design = Design.of({name: (dims[name], values) for name, values in grid.items()})
        options = self._options | {key: settings[key] for key in ("runs", "history")}
        return sweep(*self._parts, design, **options)

    def _alone(self, cell: dict[str, Any], run: int) -> dict[str, Any]:
        problem, algorithm = self._parts
        cell = loading.resolved(cell, Path())
        for name in [name for name in cell if name.startswith(ARGS)]:
            problem = problem.replace(**{name: as_argument(cell.pop(name), problem.arg_at(name))})
        algorithm = algorithm.replace(**cell)
        if problem.is_multi_objective:
            front = pareto(problem, algorithm=algorithm, run=run, **self._for_front())
            x = np.array([problem.space.values_of(point) for point in front.points], front.dtype)
            arrays = {"fun": front.fun, "x": x.reshape(len(front), problem.dim)}
            spare = (0, self._stored.sizes["point"] - len(front)), (0, 0)
            arrays = {n: np.pad(a, spare, constant_values=np.nan) for n, a in arrays.items()}
            return arrays | {"nfev": front.nfev, "nit": front.nit}
        again = minimize(problem, algorithm=algorithm, run=run, **self._options)
        found: dict[str, Any] = {"fun": again.fun, "nfev": again.nfev, "nit": again.nit}
        if problem.space.kind == "unbounded":
            return found
        return found | {"x": problem.space.values_of(again.x).astype(again.dtype)}

    def _for_front(self) -> dict[str, Any]:
        options = {key: value for key, value in self._options.items() if key != "gradient"}
        return options | {"size": self._stored.sizes["point"]}

    def compared(self, index: dict[str, int]) -> tuple[str, list[str]]:
        stored, grid = self._stored.isel(index), self._settings["grid"]
        cell = {name: values[index.get(name, index.get("sample"))] for name, values in grid.items()}
        if self._was_alone:
            found = self._alone(cell, index["run"])
        else:
            again = self._whole.isel(index)
            found = {name: again[name].values.tolist() for name in ("fun", "nfev", "nit", "x")}
        differences = [
            f"{name} differs"
            if stored[name].ndim
            else f"{name} is {value!r}, stored {stored[name].item()!r}"
            for name, value in found.items()
            if not np.array_equal(value, stored[name].values, equal_nan=True)
        ]
        where = ", ".join(f"{k}={value}" for k, value in (cell | {"run": index["run"]}).items())
        return (
            f"{self._settings['algorithm']['name']} on {self._parts[0].name}, {where}",
            differences,
        )


def changed_environment(stored: xr.Dataset) -> list[str]:
    then = json.loads(stored.attrs["versions"]) | {"device": stored.attrs["device"]}
    now = versions() | {"device": device_name()}
    return [
        f"{name} was {then[name]} and is {now[name]}"
        for name in then
        if then[name] != now.get(name)
    ]
