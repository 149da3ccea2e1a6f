"""Grids of settings x independent runs, on every core or device."""

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax

from evojax_core.core.algorithm import Algorithm
from evojax_core.core.problem import Problem
from evojax_core.running.fronts import with_indicators
from evojax_core.running.placement import placed
from evojax_core.running.request import Request
from evojax_core.storage import manifest
from evojax_core.storage.datasets import save_results
from evojax_core.sweeps import cluster
from evojax_core.sweeps.experiment import Experiment, share_codes
from evojax_core.sweeps.folder import own_files
from evojax_core.sweeps.journal import Journal
from evojax_core.sweeps.scheduling import complete
from evojax_core.sweeps.stored import assembled, saved_references, sweep_folders

if TYPE_CHECKING:
    import xarray as xr


def sweep(
    problem: Problem,
    algorithm: Algorithm | None = None,
    grid: Any = None,
    *,
    runs: int = 25,
    seed: int = 0,
    gradient: bool | None = None,
    x0: Any = None,
    dtype: Any = None,
    device: str | jax.Device | None = None,
    history: Any = False,
    out: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    **budgets: Any,
) -> "xr.Dataset":
    """Run `algorithm` `runs` times in each cell of `grid`.

    Args:
        problem: A `Problem`.
        algorithm: An instance such as `DE()`. By default it is `default_algorithm`'s choice.
        grid: A dict from settings to their values, or a design such as `sobol_design`'s. A key
            such as "args.0" or "args.gravity" names one of the problem's `args`.
        runs: Independent runs in each cell. Their random numbers depend only on `seed` and their
            number, so cells share them.
        seed: It fixes the random numbers.
        gradient: Whether derivatives may be used. By default they may, unless `out` was begun
            without them.
        x0: A start point, or several.
        dtype: "float64", which is the default, or "float32".
        device: "cpu", "gpu", "gpu:1", "tpu" or a JAX device. By default, where the job is faster,
            or where `out` was begun.
        history: True or a `History`, to record the progress.
        out: A folder to which work is saved as it goes, and from which the same call resumes.
        progress: Whether to show a bar. By default it appears on long work in a terminal.
        **budgets: Those of `minimize`.

    Returns:
        A dataset with a dimension for each key of the grid, and then "run". With several
        objectives, `x` and `fun` hold each run's front, and "hypervolume" says how good that is.
    """
    if gradient is None:
        begun = None if out is None else manifest.read_manifest(Path(out))
        gradient = begun is None or begun.get("gradient", False)
    request = Request.of(problem, budgets, x0, dtype, history, gradient)
    return perform([Experiment(request, algorithm, grid, runs, seed)], out, device, progress)[0]


def perform(
    experiments: list[Experiment],
    out: str | os.PathLike[str] | None,
    device: Any,
    progress: bool | None,
    labels: list[dict[str, Any]] | None = None,
) -> list["xr.Dataset"]:
    """The body of a sweep, and of a study, which has `labels` for its experiments."""
    suited = [experiment.suits_accelerator() for experiment in experiments]
    if out is not None:  # more runs must not move a folder's sweep to another device
        first = sweep_folders(Path(out), len(labels) if labels else None)[0]
        if begun_on := (manifest.read_manifest(first) or {}).get("device"):
            suited = [not begun_on.startswith("cpu")]
    with placed(device, suited):
        for experiment in experiments:
            experiment.prepare()
            cluster.agree(experiment)
        if out is not None:
            return _perform_in(Path(out), experiments, progress, labels)
        complete(experiments, [], progress)
        return with_indicators([experiment.dataset() for experiment in experiments])


def _perform_in(
    out: Path, experiments: list[Experiment], progress: bool | None, labels: list[Any] | None
) -> list["xr.Dataset"]:
    # Every folder is checked before any is written to.
    study = labels and {"sweeps": {str(i): label for i, label in enumerate(labels)}}
    if study and (stored := manifest.read_manifest(out)):
        manifest.refuse_if_different(out, stored, study)
    folders = sweep_folders(out, len(experiments) if study else None)
    share_codes(group for experiment in experiments for group in experiment.groups)
    journals = [Journal(*pair) for pair in zip(folders, experiments)]
    # A finished sweep can be called again where nothing can be written.
    is_done = all(experiment.finished.all() for experiment in experiments)
    writing = contextlib.suppress(OSError) if is_done else contextlib.nullcontext()
    with writing:
        if study:
            manifest.claim(out, study)
        for journal in journals:
            journal.claim()

    complete(experiments, journals, progress)
    earlier = saved_references(out, datasets := [each.dataset() for each in experiments])
    if jax.process_index() == 0 and not (is_done and any(j.is_closed for j in journals)):
        with writing:
            saved = _save(out, journals, datasets, bool(study), earlier)
            if not any(journal.has_other_runs for journal in journals):
                return saved
            earlier = saved
    return with_indicators(datasets, earlier)


def _save(
    out: Path, journals: list[Journal], datasets: list["xr.Dataset"], is_study: bool, earlier: Any
) -> list["xr.Dataset"]:
    """Write every run that the folder has, which may be more than this call asked for."""
    whole = [
        assembled(journal.folder, dataset.attrs) if journal.has_other_runs else dataset
        for journal, dataset in zip(journals, datasets)
    ]
    whole = with_indicators(whole, earlier)
    tiles = sum(len(journal.tiles) for journal in journals)
    if jax.process_count() > 1:  # the others' tiles are in the table too
        tiles = sum(len(own_files(journal.folder, "tile")) for journal in journals)
    save_results(out, whole if is_study else whole[0], tiles)
    return whole
