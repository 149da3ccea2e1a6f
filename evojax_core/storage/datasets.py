"""Results as netCDF: one sweep at the root of the file, or a study's sweeps as its groups."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evojax_core.storage.files import FORMAT_VERSION, atomically, check_version, reading

if TYPE_CHECKING:
    import xarray as xr

RESULTS = "results.nc"


def save_results(folder: Path, results: "xr.Dataset | list[xr.Dataset]") -> None:
    import xarray as xr

    if isinstance(results, list):
        groups = {f"sweep_{i}": _with_checksums(dataset) for i, dataset in enumerate(results)}
        root = xr.Dataset(attrs={"format_version": FORMAT_VERSION})
        whole: Any = xr.DataTree.from_dict({"/": root, **groups})
    else:
        whole = _with_checksums(results)
    # Built in memory, since HDF5 does not recover cleanly from a full disk.
    content = whole.to_netcdf(engine="h5netcdf")
    with atomically(folder / RESULTS) as scratch:
        scratch.write_bytes(content)


def _with_checksums(dataset: "xr.Dataset") -> "xr.Dataset":
    dataset = dataset.copy()
    for variable in dataset.data_vars.values():
        if variable.dtype.kind in "fiub" and variable.size:
            variable.encoding["fletcher32"] = True
    return dataset


def load_results(path: str | os.PathLike[str]) -> "xr.Dataset | list[xr.Dataset]":
    """The results in a file or an `out` folder: a sweep's dataset, or a study's list of them."""
    import xarray as xr

    path = Path(path)
    if path.is_dir():
        path /= RESULTS
    if not path.exists():
        raise FileNotFoundError(f"There is no {path}. If its run was cut short, run it again.")
    with reading(path), xr.open_datatree(path, engine="h5netcdf") as tree:
        check_version(path, tree.attrs.get("format_version"))
        if not tree.children:
            return tree.to_dataset().load()
        return [tree[f"sweep_{i}"].to_dataset().load() for i in range(len(tree.children))]
