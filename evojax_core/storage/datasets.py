"""Results as netCDF: one sweep at the root of the file, or a study's sweeps as its groups."""

import contextlib
import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
type Results = xr.Dataset | list[xr.Dataset]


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
        if (folder / RESULTS).exists() and not _is_superseded(folder / RESULTS, results):
            names = (folder / f"results-{n}.nc" for n in itertools.count(1))
            with contextlib.suppress(FileNotFoundError):  # another writer has moved it
                (folder / RESULTS).rename(next(name for name in names if not name.exists()))


def _is_superseded(path: Path, results: Results) -> bool:
    """Not if the user has saved it again, or has deleted tiles whose runs only it holds."""
    import xarray as xr

    names = set((results[0] if isinstance(results, list) else results).variables)
    with (
        contextlib.suppress(StorageError, FileNotFoundError),
        reading(path),
        xr.open_datatree(path, engine="h5netcdf") as tree,
    ):
        sweeps = [node.dataset for node in tree.leaves]
        is_own = "tiles" in tree.attrs and names.issuperset(sweeps[0].data_vars)
        return is_own and count_runs(sweeps) <= count_runs(results)
    return False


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
            return with_njev(tree.to_dataset().load()), tiles
        sweeps = (tree[f"sweep_{i}"].to_dataset().load() for i in range(len(tree.children)))
        return list(map(with_njev, sweeps)), tiles


def with_njev(results: "xr.Dataset") -> "xr.Dataset":
    """Runs of format version 1 lack that count, since none used a derivative."""
    is_lacking = "nfev" in results and "njev" not in results
    return results.assign(njev=0 * results["nfev"]) if is_lacking else results
