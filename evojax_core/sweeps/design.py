"""Which settings a sweep tries: a full grid, or a random or Sobol sample."""

import dataclasses
import inspect
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from evojax_core.core import checks
from evojax_core.core.algorithm import Algorithm
from evojax_core.core.box import Box
from evojax_core.core.problem import ARGS
from evojax_core.core.promotion import numpys_rules
from evojax_core.core.settings import describe
from evojax_core.engines.engine import Report
from evojax_core.running import results

if TYPE_CHECKING:
    import xarray as xr

MAX_RUNS = 10**9
MAX_PROGRAMS = 10_000
_LONGEST_LABEL = 8  # items in a tuple


class Numbered:
    """A value for `args` that cannot be its own label, such as a data set. It goes by its place."""

    def __init__(self, value: Any, place: int) -> None:
        self.value, self.__name__ = value, f"#{place}"


@dataclasses.dataclass(frozen=True)
class Design:
    """Cells along labelled dimensions. Each setting takes its values along one of them."""

    sizes: dict[str, int]
    settings: dict[str, tuple[str, list[Any]]]

    @staticmethod
    def of(settings: Mapping[str, Any]) -> "Design":
        return Design({dim: len(values) for dim, values in settings.values()}, dict(settings))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes.values())

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    def positions(self, name: str) -> np.ndarray:
        """For each cell, which of the setting's values it has."""
        axis = list(self.sizes).index(self.settings[name][0])
        return np.arange(self.cells) // math.prod(self.shape[axis + 1 :]) % self.shape[axis]

    def cell_keys(self) -> list[tuple[Any, ...]]:
        """For each cell, the `label_key` of each of its settings."""
        columns = [
            np.array(list(map(label_key, labels(values))), object)[self.positions(name)]
            for name, (_, values) in self.settings.items()
        ]
        return list(zip(*columns)) if columns else [()]

    def labelled(
        self, table: Report, runs: int, coordinates: list[Any], attrs: Any
    ) -> "xr.Dataset":
        """A dataset from a table whose row `cell * runs + run` holds one run."""
        sizes = self.sizes | {"run": runs}
        table = {name: v.reshape(*sizes.values(), *v.shape[1:]) for name, v in table.items()}
        coords: dict[str, Any] = {dim: np.arange(size) for dim, size in self.sizes.items()}
        coords |= {name: (dim, labels(values)) for name, (dim, values) in self.settings.items()}
        coords |= {"run": np.arange(runs), "coordinate": coordinates}
        return results.labelled(table, tuple(sizes), coords, attrs)

    def described(self) -> dict[str, Any]:
        return {name: describe(values) for name, (_, values) in self.settings.items()}

    def alike(self, names: list[str], cells: np.ndarray) -> list[np.ndarray]:
        """These cells in sets that have the same values of the settings in `names`."""
        kinds = np.zeros(len(cells), np.int64)
        for name in names:
            codes = np.unique(labels(self.settings[name][1]), return_inverse=True)[1]
            combined = kinds * (codes.max() + 1) + codes[self.positions(name)[cells]]
            kinds = np.unique(combined, return_inverse=True)[1]
        if kinds.max() >= MAX_PROGRAMS:
            raise ValueError(
                f"The values of {', '.join(names)} make {kinds.max() + 1:,} variants, each a "
                f"program to compile. The limit is {MAX_PROGRAMS:,}."
            )
        return [cells[kinds == kind] for kind in range(kinds.max() + 1)]

    def numbers(self, name: str, cells: np.ndarray) -> np.ndarray:
        return np.array(self.settings[name][1], float)[self.positions(name)[cells]]

    def groups(self, algorithm: Algorithm) -> Iterator[tuple[Algorithm, np.ndarray, list[str]]]:
        """Cells whose algorithms differ only in numbers: one of those, the cells, and the names."""
        own = [name for name in self.settings if not name.startswith(ARGS)]
        swept = [name for name in own if self._is_number(name, algorithm)]
        positions = {name: self.positions(name) for name in own}
        for cells in self.alike([name for name in own if name not in swept], np.arange(self.cells)):
            variant = algorithm.replace(
                **{name: self.settings[name][1][positions[name][cells[0]]] for name in own}
            )
            for name in swept:
                # Checks are intervals, so the extremes stand for every value (NaN spreads to both).
                for extreme in (np.min(self.settings[name][1]), np.max(self.settings[name][1])):
                    variant.replace(**{name: extreme.item()})
            yield variant, cells, swept

    def _is_number(self, name: str, algorithm: Algorithm) -> bool:
        if not all(map(is_real, self.settings[name][1])):
            return False
        parts = {
            n: values[0] for n, (_, values) in self.settings.items() if name.startswith(f"{n}.")
        }
        return name in leaf_names(algorithm.replace(**parts, **{name: self.settings[name][1][0]}))


def leaf_names(algorithm: Algorithm) -> list[str]:
    """The dotted path of each traced number."""
    return [jax.tree_util.keystr(path)[1:] for path, _ in jax.tree.leaves_with_path(algorithm)]


def is_real(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def labels(values: Sequence[Any]) -> np.ndarray:
    """Numbers stay numbers, and None among them is NaN. Anything else is labelled with its text."""
    given = [value for value in values if value is not None]
    if 0 < len(given) < len(values) and all(map(is_real, given)):
        return np.array(values, float)
    if all(map(is_real, values)) or all(isinstance(value, bool) for value in values):
        return np.array(values)
    namesakes: dict[str, list[Any]] = {}
    texts = []
    for value in values:
        text = getattr(value, "__name__", None) or str(value)
        text = type(value).__name__ if " at 0x" in text else text  # an address does not last
        # Two lambdas, or two optax transformations, have one name, and so are numbered.
        others = namesakes.setdefault(text, [])
        if value not in others:
            others.append(value)
        texts.append(f"{text} {others.index(value) + 1}" if others.index(value) else text)
    return np.array(texts, object)


def label_key(label: Any) -> Any:
    """A label as a float if it is one, since among texts 1 is labelled "1", and NaN "None"."""
    try:
        return "None" if math.isnan(number := float(label)) else number
    except ValueError:
        return str(label)


def _values(name: Any, values: Any) -> list[Any]:
    if not isinstance(name, str):
        raise TypeError(f"A grid's keys are names of settings, got {name!r}.")
    if isinstance(values, np.ndarray | jax.Array):
        values = list(values) if name.startswith(ARGS) and values.ndim > 1 else values.tolist()
    if isinstance(values, str | Mapping | set) or not hasattr(values, "__len__") or not len(values):
        raise TypeError(f"grid[{name!r}] must be a list of at least one value, got {values!r}.")
    if name.startswith(ARGS):
        values = [_for_args(value, place) for place, value in enumerate(values)]
    values = [tuple(value) if isinstance(value, list) else value for value in values]
    seen, counts = np.unique(labels(values), return_counts=True)
    if counts.max() > 1:
        raise ValueError(f"grid[{name!r}] has {seen[counts.argmax()]} more than once.")
    return values


def _for_args(value: Any, place: int) -> Any:
    is_array = isinstance(value, np.ndarray | np.generic | jax.Array)
    plain = value.tolist() if is_array and value.size <= _LONGEST_LABEL else value
    items = plain if type(plain) in (list, tuple) and len(plain) <= _LONGEST_LABEL else [plain]
    is_label = all(isinstance(item, str | numbers.Real | None) for item in items)
    is_kept = is_array and value.ndim  # an array stays one, whatever the problem has in its place
    if inspect.isroutine(value) or (is_label and not is_kept):
        return plain
    return Numbered(value, place)


def as_design(grid: Any, runs: int) -> Design:
    if isinstance(grid, Design):
        sizes = grid.sizes
    elif grid is None or isinstance(grid, Mapping):
        grid = grid or {}
        sizes = {name: len(values) for name, values in grid.items() if hasattr(values, "__len__")}
    else:
        raise TypeError(f"grid must be a dict such as {{'F': [0.5, 0.8]}}, got {grid!r}.")
    if (total := math.prod(sizes.values()) * runs) > MAX_RUNS:
        factors = " x ".join(f"{size:,} {name}" for name, size in (sizes | {"runs": runs}).items())
        raise ValueError(
            f"The grid makes {total:.3g} runs ({factors}), and the limit is {MAX_RUNS:.0e}. "
            "Use fewer values or runs, or a Sobol design."
        )
    if isinstance(grid, Design):
        return grid
    return Design(sizes, {name: (name, _values(name, values)) for name, values in grid.items()})


def sobol_design(ranges: Mapping[str, Any], n: int, seed: int = 0) -> Design:
    """`n` cells from a scrambled Sobol sequence, along the dimension "sample".

    Each range is a scalar `Box` (which may be `log` or `integer`), a `(low, high)` tuple, or a
    list to choose from. A larger `n` keeps the cells of a smaller one.
    """
    from scipy.stats import qmc

    n, rng = _checked(ranges, n, seed)
    return _sampled(ranges, qmc.Sobol(len(ranges), rng=rng).random_base2((n - 1).bit_length())[:n])


def random_design(ranges: Mapping[str, Any], n: int, seed: int = 0) -> Design:
    """Like `sobol_design`, with independent uniform draws."""
    n, rng = _checked(ranges, n, seed)
    return _sampled(ranges, rng.random((n, len(ranges))))


def _checked(ranges: Any, n: int, seed: int) -> tuple[int, np.random.Generator]:
    if not isinstance(ranges, Mapping) or not ranges:
        raise TypeError(f"ranges must be a dict such as {{'F': (0.1, 1.0)}}, got {ranges!r}.")
    return checks.integer("n", n, 1, 2**22), np.random.default_rng(checks.integer("seed", seed))


def _sampled(ranges: Mapping[str, Any], unit: np.ndarray) -> Design:
    settings = {}
    for (name, given), u in zip(ranges.items(), unit.T):
        if isinstance(given, list):
            options = _values(name, given)
            values = [options[int(i)] for i in u * len(options)]
        else:
            box = Box(*given) if isinstance(given, tuple) and len(given) == 2 else given
            if not isinstance(box, Box) or box.dim is not None:
                raise TypeError(f"{name!r} needs a scalar Box, a (low, high) tuple or a list.")
            if box.endless:
                raise ValueError(f"The range of {name!r} must be finite.")
            with jax.enable_x64(), numpys_rules():
                lower, upper = box.limits()
                values = box.decode(lower + (upper - lower) * u[:, None]).tolist()
        settings[name] = ("sample", values)
    return Design({"sample": len(unit)}, settings)
