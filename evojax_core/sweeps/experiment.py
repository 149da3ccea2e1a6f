"""A sweep's plan and its table of results."""

import dataclasses
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from evojax_core.core import checks
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.random import MAX_SEED
from evojax_core.core.settings import describe
from evojax_core.core.tree import size_in_bytes
from evojax_core.engines import devices
from evojax_core.engines.engine import Engine, Report, Tile
from evojax_core.running import results
from evojax_core.running.request import Request
from evojax_core.running.stopping import Stop
from evojax_core.sweeps.design import as_design, leaf_names

if TYPE_CHECKING:
    import xarray as xr

_TILES_PER_WORKER = 8  # so that runs of unequal length even out
_LEAST_WORK = 1e7  # evaluations x coordinates in a tile, against which a call's overhead is small


@dataclasses.dataclass
class Group:
    """Cells that share a program."""

    algorithm: Algorithm
    cells: np.ndarray
    numbers: np.ndarray  # (cells, leaves)
    engine: Engine


@dataclasses.dataclass
class Task:
    """A tile, and the rows of the table that it fills."""

    group: Group
    rows: np.ndarray
    tile: Tile


class Experiment:
    """A checked sweep. Row `cell * runs + run` of `table` holds one run's results."""

    def __init__(self, request: Request, algorithm: Any, grid: Any, runs: int, seed: int) -> None:
        self.request, self.algorithm = request, request.chosen(algorithm)
        self.runs = checks.integer("runs", runs, 1)
        self.seed = checks.integer("seed", seed, 0, MAX_SEED)
        self.design = as_design(grid, self.runs)
        self.size = self.design.cells * self.runs
        self._refuse_if_too_large(self.size * (request.problem.dim + 6) * request.dtype.itemsize)
        self.job = request.job()
        self.groups = [self._group(*group) for group in list(self.design.groups(self.algorithm))]

        shapes: dict[str, Any] = {}
        for group in self.groups:  # snapshots are as large as the largest population
            for name, shape in group.engine.report_shapes.items():
                shapes[name] = max(shapes.get(name, shape), shape, key=size_in_bytes)
        self._refuse_if_too_large(self.size * size_in_bytes(shapes))
        self.table = {name: np.zeros((self.size, *s.shape), s.dtype) for name, s in shapes.items()}

    def _refuse_if_too_large(self, size: int) -> None:
        if size > devices.host_memory() / 2:
            raise MemoryError(
                f"The results of {self.size:,} runs would take {size / 1e9:,.1f} GB, over half of "
                f"this machine's {devices.host_memory() / 1e9:,.1f} GB. Reduce runs, the grid, the "
                "history or its snapshots."
            )

    def _group(self, variant: Algorithm, cells: np.ndarray, swept: dict[str, Any]) -> Group:
        variant = variant.suited_to(self.request.problem.space)
        numbers = np.tile(np.array(jax.tree.leaves(variant), float), (len(cells), 1))
        for column, name in enumerate(leaf_names(variant)):
            numbers[:, column] = swept.get(name, numbers[:, column])
        engine = self.request.engine(
            self.job, self.request.adapted(variant), len(cells) * self.runs
        )
        return Group(variant, cells, numbers, engine)

    def rows_of(self, group: Group) -> np.ndarray:
        return (group.cells[:, None] * self.runs + np.arange(self.runs)).ravel()

    @property
    def finished(self) -> np.ndarray:
        return self.table["stop"] != Stop.running

    def task(self, group: Group, rows: np.ndarray) -> Task:
        cells, runs = np.divmod(rows, self.runs)
        keys = np.stack([np.full_like(runs, self.seed), runs], axis=1).astype(np.uint32)
        return Task(group, rows, Tile(group.numbers[np.searchsorted(group.cells, cells)], keys))

    def tasks(self, wanted: np.ndarray, workers: int) -> Iterator[Task]:
        """Tasks for the rows that are `wanted`."""
        budget = self.request.budget
        for group in self.groups:
            rows = self.rows_of(group)
            rows = rows[wanted[rows]]
            length = group.engine.capacity
            if not group.engine.wide:
                generations = math.inf if budget.max_generations is None else budget.max_generations
                evals = min(budget.max_evals or math.inf, (generations + 1) * group.algorithm.rows)
                worthwhile = len(rows) * evals * self.request.problem.dim / _LEAST_WORK / workers
                each = max(min(worthwhile, _TILES_PER_WORKER), len(rows) / length / workers, 1)
                length = max(math.ceil(len(rows) / (workers * math.ceil(each))), 1)
            for first in range(0, len(rows), length):
                yield self.task(group, rows[first : first + length])

    def enter(self, rows: np.ndarray, report: Report) -> None:
        for name, values in report.items():
            if name == "population":
                self.table[name][rows] = np.nan
                self.table[name][rows, : values.shape[1], : values.shape[2]] = values
            else:
                self.table[name][rows] = values

    def described(self) -> dict[str, Any]:
        return self.request.described() | {
            "algorithm": describe(self.algorithm),
            "grid": self.design.described(),
            "runs": self.runs,
            "seed": self.seed,
        }

    def dataset(self) -> "xr.Dataset":
        sizes = self.design.sizes | {"run": self.runs}
        table = {name: v.reshape(*sizes.values(), *v.shape[1:]) for name, v in self.table.items()}
        coords = self.design.coordinates() | {"run": np.arange(self.runs)}
        attrs = results.attributes(self.request, self.described(), table)
        return results.labelled(self.request, table, tuple(sizes), coords, attrs)
