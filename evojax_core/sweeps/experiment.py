"""A sweep's plan and its table of results."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from evojax_core.core import checks
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.named import NamedBoxes
from evojax_core.core.random import DRAWS_VERSION, MAX_SEED
from evojax_core.core.settings import describe
from evojax_core.core.stop import Stop
from evojax_core.core.tree import size_in_bytes
from evojax_core.engines.engine import Engine, Report, Tile
from evojax_core.engines.lanes import arranged
from evojax_core.running import results
from evojax_core.running.job import Job
from evojax_core.running.placement import suits_accelerator
from evojax_core.running.request import Request
from evojax_core.running.revision import step_identity
from evojax_core.running.structures import ORIGIN, Origin
from evojax_core.sweeps import arguments
from evojax_core.sweeps.design import as_design, labels, leaf_names
from evojax_core.sweeps.folder import Call, Variant
from evojax_core.tracing.identity import digest

if TYPE_CHECKING:
    import xarray as xr

_TILES_PER_WORKER = 8  # so that runs of unequal length even out
_LEAST_WORK = 1e7  # evaluations x coordinates in a tile, against which a call's overhead is small


@dataclasses.dataclass
class Group:
    """Cells that share a program."""

    algorithm: Algorithm
    cells: np.ndarray
    numbers: np.ndarray  # (cells, leaves and then swept `args`)
    engine: Engine
    columns: dict[str, int]  # of `numbers`, for each setting in which the cells differ
    job: Job
    adapted: Algorithm  # as the loop runs it
    case: arguments.Case | None  # None unless the grid has an axis over `args`

    @functools.cached_property
    def code(self) -> str:
        """The identity of the algorithm's step, which only a folder needs."""
        return step_identity(self.job, self.adapted).portable()

    @functools.cached_property
    def step(self) -> str:
        """What tells this group's runs from the others' in a folder, apart from their numbers."""
        return self.code if self.case is None else digest(self.code, self.case.identity)


def share_codes(groups: Iterable[Group]) -> None:
    """Trace the step once for each program. In a study, many problems may have the same one."""
    firsts: dict[Any, Group] = {}
    for group in groups:
        group.code = firsts.setdefault((group.engine.program, group.job.offer), group).code


@dataclasses.dataclass
class Task:
    """A tile, and the rows of the table that it fills."""

    group: Group
    rows: np.ndarray
    tile: Tile


class Experiment:
    """A checked sweep. Row `cell * runs + run` of `table` holds one run's results."""

    def __init__(
        self, request: Request, algorithm: Any, grid: Any, runs: int, seed: int, **attrs: str
    ) -> None:
        self._attrs = attrs
        self.request, self.algorithm = request, request.chosen(algorithm)
        self.runs = checks.integer("runs", runs, 1)
        self.seed = checks.integer("seed", seed, 0, MAX_SEED)
        self.design = as_design(grid, self.runs)
        if request.problem.has_aux and request.problem.on_host and jax.process_count() > 1:
            raise ValueError("Several processes cannot share a sweep of a host function with aux.")
        self.size = self.design.cells * self.runs
        results.refuse_if_too_large(self.size, (request.problem.dim + 6) * request.dtype.itemsize)

    def suits_accelerator(self) -> bool:
        return suits_accelerator(self.request, self.algorithm, self.size)

    def prepare(self) -> None:
        """Make the engines and the table, once the device is chosen."""
        self.cases = list(arguments.cases(self.request, self.design, self.algorithm))
        variants = list(self.design.groups(self.algorithm))
        self.groups = [
            self._group(variant, shared, swept, case)
            for variant, cells, swept in variants
            for case in self.cases
            if len(shared := cells if len(self.cases) == 1 else np.intersect1d(cells, case.cells))
        ]

        shapes = results.widest(results.tabled(group.engine.report_shapes) for group in self.groups)
        results.refuse_if_too_large(self.size, size_in_bytes(shapes))
        self.table = {name: np.zeros((self.size, *s.shape), s.dtype) for name, s in shapes.items()}

    def _group(
        self, variant: Algorithm, cells: np.ndarray, swept: list[str], case: arguments.Case
    ) -> Group:
        request = case.request
        variant = variant.suited_to(request.problem.space)
        names = [*leaf_names(variant), *case.places]
        first = [*jax.tree.leaves(variant), *[0.0] * len(case.places)]
        numbers = np.tile(np.array(first, float), (len(cells), 1))
        columns = {name: names.index(name) for name in (*swept, *case.places)}
        for name, column in columns.items():
            numbers[:, column] = self.design.numbers(name, cells)
        adapted = request.adapted(variant)
        share = -(-len(cells) * self.runs // jax.process_count())
        job = request.job(adapted).replace(swept=tuple(case.places.values()))
        engine = request.engine(job, adapted, share, streams=self.runs)
        own_case = None if request is self.request else case
        return Group(variant, cells, numbers, engine, columns, job, adapted, own_case)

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
            rows, engine = rows[wanted[rows]], group.engine
            blocks = rows[:, None]
            if engine.width > 1 and len(rows):
                blocks = arranged(rows, rows % self.runs, (1, engine.width))[:, 0]
            length = engine.capacity // engine.width
            if not engine.wide:
                generations = math.inf if budget.max_generations is None else budget.max_generations
                evals = min(budget.max_evals or math.inf, (generations + 1) * group.algorithm.rows)
                worthwhile = len(blocks) * evals * self.request.problem.dim / _LEAST_WORK / workers
                each = max(min(worthwhile, _TILES_PER_WORKER), len(blocks) / length / workers, 1)
                length = max(math.ceil(len(blocks) / (workers * math.ceil(each))), 1)
            for first in range(0, len(blocks), length):
                yield self.task(group, np.unique(blocks[first : first + length]))

    def enter(self, rows: np.ndarray, report: Report) -> None:
        results.enter(self.table, rows, report)

    def described(self) -> dict[str, Any]:
        return self.request.described() | {
            "algorithm": describe(self.algorithm),
            "grid": self.design.described(),
            "runs": self.runs,
            "seed": self.seed,
        }

    def attrs(self) -> dict[str, Any]:
        return results.attributes(self.request, self.described(), self.table["stop"]) | self._attrs

    def dataset(self) -> "xr.Dataset":
        coordinates = self.request.problem.space.labels()
        dataset = self.design.labelled(self.table, self.runs, coordinates, self.attrs())
        dataset.encoding[ORIGIN] = Origin(self.request.problem)
        return dataset

    def identity(self) -> dict[str, Any]:
        """All that a run depends on, but for the values of the grid and the number of runs.

        The digests decide. The settings are there so that a refusal can name what differs.
        """
        described, adapted = self.described(), self.request.adapted(self.algorithm)
        job = self.request.job(adapted)
        problem, algorithm = described.pop("problem"), described.pop("algorithm")
        for path in self.design.settings:
            *parents, name = path.split(".")
            holder = algorithm
            for parent in parents:
                holder = holder.get(parent) if isinstance(holder, dict) else None
            if isinstance(holder, dict):
                holder.pop(name, None)
        structure: Any = jax.tree.structure(self.algorithm)
        same = (g.code for g in self.groups if jax.tree.structure(g.algorithm) == structure)
        return {
            **{key: problem[key] for key in ("space", "maximize", "noisy")},
            "objectives": problem.get("objectives"),
            **{key: described[key] for key in ("budget", "x0", "history", "dtype", "seed")},
            "gradient": self.request.gradient,
            "algorithm": algorithm,
            "grid": sorted(self.design.settings),
            "jax": jax.__version__,
            "device": results.device_name(),
            "draws": DRAWS_VERSION,
            "derivatives": _derivatives(job),
            "rewriting": job.objective is not None and job.objective.rewriting.is_on,
            **self.request.digests(),
            "start": digest(jax.tree.leaves((job.space, job.x0))),
            "algorithm's code": next(same, None) or step_identity(job, adapted).portable(),
        }

    @functools.cached_property
    def _labels(self) -> dict[str, tuple[str, list[Any]]]:
        return {
            n: (dim, labels(values).tolist()) for n, (dim, values) in self.design.settings.items()
        }

    def variant(self, group: Group) -> Variant:
        place = dict(zip(self.design.sizes, np.unravel_index(group.cells[0], self.design.shape)))
        shared = {
            n: own[place[dim]] for n, (dim, own) in self._labels.items() if n not in group.columns
        }
        return Variant(group.step, group.step, shared, group.columns, group.numbers[0].tolist())

    def call(self) -> Call:
        space, variants = self.request.problem.space, list(map(self.variant, self.groups))
        coordinates = space.labels() if isinstance(space, NamedBoxes) else space.size
        return Call(self._labels, self.runs, variants, coordinates, self.attrs())


def _derivatives(job: Job) -> str | None:
    """Where they come from. The objective's own trace does not show a custom rule for them."""
    if job.offer is None:
        return None
    if not job.offer.is_exact:
        return "finite differences"
    if job.objective is None or (derivative := job.objective.derivative) is None:
        return "the host function's"
    return f"JAX's ({digest(derivative.trace.identity.digest, derivative.constants)[:12]})"
