"""All the runs that a folder has, as a dataset, whichever calls made them."""

import contextlib
import json
import math
import os
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from evojax_core.core.tree import size_in_bytes
from evojax_core.running import results
from evojax_core.running.fronts import lacks_reference, with_indicators
from evojax_core.running.history import CURVES, as_history
from evojax_core.running.stopping import Budget
from evojax_core.storage.datasets import RESULTS, Results, count_runs, read_results, with_njev
from evojax_core.storage.files import StorageError
from evojax_core.storage.manifest import MANIFEST, read_manifest
from evojax_core.sweeps import migration
from evojax_core.sweeps.design import Design, label_key
from evojax_core.sweeps.folder import Call, Stored, finished_runs, own_files, read_calls

if TYPE_CHECKING:
    import xarray as xr

_SPARSEST = 100  # cells of a joined grid for each that was asked for, beyond which they are listed


def load_results(path: str | os.PathLike[str]) -> Results:
    """Open stored results: a sweep's dataset, or a study's list of them.

    Args:
        path: An `out` folder, or a netCDF file from one. A folder gives every finished run that it
            has, even if its sweep was interrupted. Any other run has the `stop` "unfinished", and
            NaN for its `fun`.
    """
    path = Path(path)
    if path.is_file():
        return read_results(path)[0]
    saved, covered = read_results(path / RESULTS) if (path / RESULTS).exists() else (None, None)
    stored = read_manifest(path) if (path / MANIFEST).exists() else None
    if stored is None:
        if saved is None:
            raise FileNotFoundError(f"There are no results in {path}.")
        return saved
    if "columns" in stored:
        raise StorageError(f"{path} holds one run of minimize. Open it with load_evaluations.")
    folders = sweep_folders(path, len(stored["sweeps"]) if "sweeps" in stored else None)
    tiles = sum(len(own_files(folder, "tile")) for folder in folders)
    is_covered = tiles <= covered if covered else stored["format_version"] > 1
    if saved is not None and is_covered and not any(own_files(f, "checkpoint") for f in folders):
        return saved

    earlier = saved if isinstance(saved, list) else [saved] * len(folders)
    sweeps = []
    for i, (folder, old) in enumerate(zip(folders, earlier)):
        attrs = {} if old is None else old.attrs
        if "sweeps" in stored:
            about = {"labels": stored["sweeps"][str(i)], "tolerance": None}
            attrs = {"study": json.dumps(about)} | attrs
        if (folder / MANIFEST).exists():  # a study may be killed before it has claimed them all
            sweeps.append(assembled(folder, attrs))
    sweeps = with_indicators(sweeps, [old for old in earlier if old is not None])
    found = sweeps if "sweeps" in stored else sweeps[0]
    return found if saved is None or count_runs(found) > count_runs(saved) else saved


def saved_references(out: Path, datasets: list["xr.Dataset"]) -> list["xr.Dataset"]:
    """The results in `out`, if these datasets need the reference points that were chosen then."""
    if not any(map(lacks_reference, datasets)) or not (out / RESULTS).exists():
        return []
    with contextlib.suppress(StorageError):  # a damaged file is about to be set aside
        saved = read_results(out / RESULTS)[0]
        return saved if isinstance(saved, list) else [saved]
    return []


def sweep_folders(out: Path, sweeps: int | None) -> list[Path]:
    """The folder of each sweep in a study, or of a lone sweep."""
    return [out] if sweeps is None else [out / "sweeps" / str(i) for i in range(sweeps)]


def assembled(folder: Path, old_attrs: dict[str, Any]) -> "xr.Dataset":
    """A dataset from the tiles, with room for the latest call. Old folders need `old_attrs`."""
    calls = read_calls(folder)
    if not calls:
        calls = [migration.reconstructed_call(folder, read_manifest(folder) or {}, old_attrs)]
    latest, names = calls[-1], list(calls[-1].settings)
    variants = defaultdict(list)
    for variant in (variant for call in calls for variant in call.variants):
        variants[variant.name].append(variant)

    tiles = finished_runs(folder)
    pieces: dict[tuple[Any, ...], list[tuple[Stored, np.ndarray]]] = defaultdict(list)
    for tile in tiles:
        for numbers, slots in tile.cells():
            cells = (variant.cell_of(numbers) for variant in variants[tile.variant])
            for key in {tuple(label_key(c[n]) for n in names) for c in cells if c is not None}:
                pieces[key].append((tile, slots))

    design = _joined_design(calls, set(pieces))
    runs = max([latest.runs, *(int(tile.keys[:, 1].max()) + 1 for tile in tiles)])
    settings = json.loads(latest.attrs["settings"])
    settings |= {"grid": _described_grid(calls, design), "runs": runs}
    coordinates = latest.coordinates
    coordinates = list(range(coordinates)) if isinstance(coordinates, int) else coordinates
    table = _blank_table(tiles, settings, len(coordinates), design.cells * runs)
    for cell, key in enumerate(design.cell_keys()):
        for tile, slots in pieces.get(key, ()):
            rows = cell * runs + tile.keys[slots, 1].astype(np.int64)
            results.enter(table, rows, {name: array[slots] for name, array in tile.arrays.items()})
    attrs = latest.attrs | {"settings": json.dumps(settings)}
    return with_njev(design.labelled(table, runs, coordinates, attrs))


def _joined_design(calls: list[Call], stored: set[tuple[Any, ...]]) -> Design:
    """The latest call's cells and those with stored runs, in the order of some call if it can."""
    names = list(calls[-1].settings)
    designs = [Design.of({name: call.settings[name] for name in names}) for call in calls]
    wanted = stored | set(designs[-1].cell_keys())
    for design in (Design.of(calls[-1].settings), *reversed(designs[:-1])):
        if wanted == set(design.cell_keys()):
            return design

    def axis(i: int, name: str) -> dict[Any, Any]:
        """The label for each key, in the order of the calls."""
        known = {label_key(v): v for design in designs for v in design.settings[name][1]}
        used = {key[i] for key in wanted}
        return {k: known.get(k, k) for k in (*known, *sorted(used, key=str)) if k in used}

    axes = {name: axis(i, name) for i, name in enumerate(names)}
    is_grid = all(dim == name for design in designs for name, (dim, _) in design.settings.items())
    if is_grid and math.prod(map(len, axes.values())) <= _SPARSEST * len(wanted):
        return Design.of({name: (name, list(labels.values())) for name, labels in axes.items()})
    asked = (key for design in designs for key in design.cell_keys() if key in wanted)
    cells = dict.fromkeys([*asked, *sorted(wanted, key=str)])
    return Design.of(
        {name: ("sample", [axes[name][key[i]] for key in cells]) for i, name in enumerate(names)}
    )


def _described_grid(calls: list[Call], design: Design) -> dict[str, Any]:
    """The grid's values in the form that a config has them, by which `verify` repeats a run."""
    grid = {}
    for name, (_, labels) in design.settings.items():
        described: dict[Any, Any] = {}
        for call in calls:
            values = json.loads(call.attrs["settings"])["grid"].get(name, [])
            described.update(zip(map(label_key, call.settings[name][1]), values))
        grid[name] = [described.get(label_key(label), label) for label in labels]
    return grid


def _blank_table(tiles: list[Stored], settings: Any, dim: int, size: int) -> dict[str, np.ndarray]:
    rows = [{name: array[0] for name, array in tile.arrays.items()} for tile in tiles]
    shapes = results.widest(rows or [_blank_row(settings, dim)])
    results.refuse_if_too_large(size, size_in_bytes(shapes))
    return {
        name: np.full((size, *row.shape), np.nan if row.dtype.kind == "f" else 0, row.dtype)
        for name, row in shapes.items()
    }


def _blank_row(settings: dict[str, Any], dim: int) -> dict[str, Any]:
    """The variables of one run, for a folder in which none has finished."""
    real, whole = np.zeros((), settings["dtype"]), np.zeros((), int)
    row: dict[str, Any] = {"x": np.zeros(dim, real.dtype), "fun": real, "violation": real}
    row |= dict.fromkeys(("nfev", "njev", "nit", "stop", "nfail", "evals_to_target"), whole)
    row |= dict.fromkeys(("success", "feasible"), np.False_)
    if objectives := settings["problem"].get("objectives"):
        n = objectives if isinstance(objectives, int) else len(objectives)
        return row | {"x": np.zeros((1, dim), real.dtype), "fun": np.zeros((1, n), real.dtype)}
    if (history := as_history(settings["history"])) is not None:
        marks = len(history.schedule(Budget(**settings["budget"]))[0])
        row |= dict.fromkeys(CURVES, np.zeros(marks, real.dtype)) | {"evals": np.zeros(marks, int)}
    return row
