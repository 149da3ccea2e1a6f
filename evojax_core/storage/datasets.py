"""Results as netCDF: one sweep at the root of the file, or a study's sweeps as its groups."""

import contextlib
import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from evojax_core.storage.files import (
    FORMAT_VERSION,
    StorageError,
    atomically,
    check_version,
    reading,
)

if TYPE_CHECKING:
    import xarray as xr

RESULTS = "results.nc"
Results: TypeAlias = "xr.Dataset | list[xr.Dataset]"


def save_results(folder: Path, results: Results, tiles: int) -> None:
    """Write `results`, which hold the runs of that many files of tiles."""
    import xarray as xr

    if isinstance(results, list):
        groups = {f"sweep_{i}": _with_checksums(dataset) for i, dataset in enumerate(results)}
        root = xr.Dataset(attrs={"format_version": FORMAT_VERSION, "tiles": tiles})
        whole: Any = xr.DataTree.from_dict({"/": root, **groups})
    else:
        whole = _with_checksums(results).assign_attrs(tiles=tiles)
    # Built in memory, since HDF5 does not recover cleanly from a full disk. The view that comes
    # back is copied, as Python crashes on collecting one that a traceback has kept alive.
    content = bytes(whole.to_netcdf(engine="h5netcdf"))
    with atomically(folder / RESULTS) as scratch:
        scratch.write_bytes(content)
        _set_aside_if_larger(folder / RESULTS, count_runs(results))


def _set_aside_if_larger(path: Path, runs: int) -> None:
    """If someone has deleted tiles, the old file is the only copy of their runs."""
    import xarray as xr

    with contextlib.suppress(StorageError, FileNotFoundError), reading(path):
        with xr.open_datatree(path, engine="h5netcdf") as tree:
            stored = count_runs([node.dataset for node in tree.leaves])
        if stored > runs:
            names = (path.with_stem(f"{path.stem}-{n}") for n in itertools.count(1))
            path.rename(next(name for name in names if not name.exists()))


def count_runs(results: Any) -> int:
    """How many finished runs there are. An unfinished one has no evaluations."""
    sweeps = results if isinstance(results, list) else [results]
    return sum(int((sweep["nfev"].values > 0).sum()) for sweep in sweeps)


def _with_checksums(dataset: "xr.Dataset") -> "xr.Dataset":
    dataset = dataset.copy()
    for variable in dataset.data_vars.values():
        if variable.dtype.kind in "fiub" and variable.size:
            variable.encoding["fletcher32"] = True
    return dataset


def read_results(path: Path) -> tuple[Results, int | None]:
    """The results in a file, and from how many files of tiles, if it says."""
    import xarray as xr

    with reading(path), xr.open_datatree(path, engine="h5netcdf") as tree:
        check_version(path, tree.attrs.get("format_version"))
        tiles = tree.attrs.pop("tiles", None)
        if not tree.children:
            return tree.to_dataset().load(), tiles
        return [tree[f"sweep_{i}"].to_dataset().load() for i in range(len(tree.children))], tiles
