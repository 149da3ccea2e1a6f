"""A folder keeps every run and evaluation, opens however it was left, and spares other files."""

import errno
import gc
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray as xr

import evojax_core as ec
from bench.objectives import ackley
from evojax_core.engines.engine import Engine
from evojax_core.running import results as running_results
from tests.conftest import contents, cpu_only
from tests.test_storage import DATA, VERSION_1, distance, sweep

pytestmark = pytest.mark.xdist_group("folders")
PROBLEM = ec.Problem(distance, ec.Box(-2, 2, 3), (DATA,))


def finished(results):
    return int((results["stop"] != "unfinished").sum())


@cpu_only
@pytest.mark.slow
def test_results_hold_the_runs_of_every_call(tmp_path):
    wide = sweep(tmp_path, grid={"F": [0.8, 0.3, 0.5]}, runs=4)
    assert sweep(tmp_path, grid={"F": [0.5]}, runs=2)["fun"].shape == (1, 2)
    xr.testing.assert_identical(ec.load_results(tmp_path / "results.nc"), wide)
    other = sweep(tmp_path, grid={"F": [0.6, (0.4, 0.9), 0.5]}, runs=5)
    stored = ec.load_results(tmp_path)
    assert stored["F"].values.tolist() == ["0.8", "0.3", "0.5", "0.6", "(0.4, 0.9)"]
    assert finished(stored) == 2 * 4 + 3 * 5 == stored["fun"].count()
    xr.testing.assert_equal(stored["x"].sel(F=other["F"]), other["x"])
    table = ec.summary(stored)
    assert table["runs"].tolist() == [4, 4, 5, 5, 5] and (table["success"] == 1).all()
    assert table["median"].values == pytest.approx(stored["fun"].median("run").values)
    assert json.loads(stored.attrs["settings"])["grid"]["F"][-1] == [0.4, 0.9]


@pytest.mark.slow
def test_two_sampled_designs_are_joined(tmp_path):
    ranges = {"F": (0.2, 0.9), "pop_size": [6, 10]}
    both = [sweep(tmp_path, grid=ec.sobol_design(ranges, 4, seed)) for seed in (0, 1)]
    for name in ("F", "pop_size", "fun"):
        expected = np.concatenate([results[name] for results in both])
        np.testing.assert_array_equal(ec.load_results(tmp_path)[name], expected)


def test_results_outlive_their_tiles(tmp_path):
    first = sweep(tmp_path)
    shutil.rmtree(tmp_path / "tiles")
    xr.testing.assert_identical(ec.load_results(tmp_path), first)
    sweep(tmp_path, runs=1)
    xr.testing.assert_identical(ec.load_results(tmp_path / "results-1.nc"), first)


def test_results_that_the_user_has_saved_over_are_kept(tmp_path):
    mine = sweep(tmp_path).assign(mine=1)
    mine.to_netcdf(tmp_path / "results.nc")
    sweep(tmp_path), sweep(tmp_path)
    xr.testing.assert_identical(ec.load_results(tmp_path / "results-1.nc"), mine)
    assert not (tmp_path / "results-2.nc").exists()


def failing_after(calls, error=KeyboardInterrupt, **options):
    """A host function that raises once, and the list of the points that it has evaluated."""
    points, left = [], iter(range(calls, -(10**9), -1))

    def fn(x, data):
        if next(left) == 0:
            raise error
        points.append(x.tobytes())
        return distance(x, data)

    return ec.host(fn, **options), points


@pytest.mark.parametrize("calls", [0, 3, 47, 60, 119])
@pytest.mark.parametrize("error,workers", [(KeyboardInterrupt, 0), (OSError, 0), (OSError, 3)])
def test_an_interrupted_host_sweep_repeats_no_evaluation(tmp_path, calls, error, workers):
    options = {"grid": None, "runs": 2, "max_generations": 5}
    fn, points = failing_after(
        calls, error, executor=ThreadPoolExecutor(workers) if workers else None
    )
    with pytest.raises(error):
        sweep(tmp_path, fn, **options)
    assert finished(ec.load_results(tmp_path)) == calls // 60
    witnesses = min(len(points), 4)
    resumed = sweep(tmp_path, fn, **options)
    assert len(points) == 120 + witnesses
    xr.testing.assert_equal(resumed, sweep(None, ec.host(distance), **options))


@pytest.mark.slow
def test_an_interrupted_extension_and_an_interrupted_study_open(tmp_path):
    fn, _ = failing_after(4 + 60 * 3, RuntimeError)
    options = {"runs": 2, "max_generations": 5}
    sweep(tmp_path / "sweep", fn, grid={"F": [0.4]}, **options)
    with pytest.raises(RuntimeError):
        sweep(tmp_path / "sweep", fn, **options)
    stored = ec.load_results(tmp_path / "sweep")
    assert stored["fun"].notnull().values.tolist() == [[True, True], [True, False]]
    assert ec.diagnose(stored)[1, 1] == "unfinished"
    assert ec.plot.heatmap(stored).axes[-1].get_ylabel() == "median best value\nof 1 to 2 runs"
    ec.plot.convergence(stored)

    problem = PROBLEM.replace(fn=failing_after(70, RuntimeError)[0], optimum=0.0)
    with pytest.raises(RuntimeError):
        ec.study({"DE": ec.DE(10), "GA": ec.GA(10)}, problem, out=tmp_path / "study", **options)
    sweeps = ec.load_results(tmp_path / "study")
    assert list(map(finished, sweeps)) == [1, 0] and ec.trials(sweeps)["algorithm"].tolist() == [
        "DE"
    ]


def test_a_refused_study_writes_nothing(tmp_path):
    def study(centre, runs):
        problems = [ec.problems.get("sphere", 3), PROBLEM.replace(args=(centre,))]
        ec.study({"de": ec.DE(10)}, problems, runs=runs, max_generations=3, out=tmp_path)

    study(DATA, 1)
    before = contents(tmp_path)
    with pytest.raises(ec.StorageError, match="data was"):
        study(2 * DATA, 2)
    assert contents(tmp_path) == before


def test_the_users_own_arrays_are_never_read(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    np.savez(tmp_path / "checkpoints/model.npz", weights=DATA)
    sweep(tmp_path)
    np.savez(tmp_path / "tiles/notes.npz", weights=DATA)
    assert finished(sweep(tmp_path, runs=4)) == 8 == finished(ec.load_results(tmp_path))
    assert (tmp_path / "checkpoints/model.npz").exists()


def test_on_a_read_only_file_system_finished_work_returns_and_new_work_is_refused(
    tmp_path, monkeypatch
):
    first = sweep(tmp_path)

    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    for method in ("write_bytes", "write_text"):
        monkeypatch.setattr(Path, method, refuse)
    xr.testing.assert_identical(sweep(tmp_path), first)
    with pytest.raises(OSError, match="Read-only"):
        sweep(tmp_path, runs=4)
    assert finished(ec.load_results(tmp_path)) == 6
    # A failure at the very end used to leave a buffer that crashed the next collection.
    monkeypatch.undo()
    monkeypatch.setattr(Path, "write_bytes", refuse)
    with pytest.raises(OSError, match="Read-only") as caught:
        sweep(tmp_path, runs=4)
    cycle = [caught]
    cycle.append(cycle)
    del caught, cycle
    gc.collect()
    assert finished(ec.load_results(tmp_path)) == 8


# Folders that release 0.1.0 wrote.


@pytest.mark.parametrize(
    "name,runs",
    [("sweep", 6), ("host", 2), ("converged", 2), ("interrupted", 4), ("interrupted_sizes", 4)],
)
def test_a_folder_of_version_1_opens_whole(name, runs):
    stored = ec.load_results(VERSION_1 / name)
    assert finished(stored) == runs == ec.summary(stored)["runs"].sum()
    values = ((stored["x"] - DATA) ** 2).sum("coordinate", skipna=False)
    np.testing.assert_allclose(stored["fun"], values)
    assert name in ("host", "converged") or (stored["F"][0] == 0.4 and "best_f" in stored)


def test_the_tiles_of_version_1_give_what_its_results_file_has(tmp_path):
    for name in ("sweep", "study"):
        shutil.copytree(VERSION_1 / name, tmp_path / name, ignore=lambda *_: ["results.nc"])
        found, whole = (ec.load_results(folder / name) for folder in (tmp_path, VERSION_1))
        for pair in zip(found, whole, strict=True) if name == "study" else [(found, whole)]:
            xr.testing.assert_equal(*pair)
    assert ec.trials(found)["algorithm"].tolist() == ["a", "a", "b", "b"]


@pytest.fixture
def old_folder(tmp_path):
    """Resuming needs the JAX and the device that began the sweep, so a copy poses as these."""

    def copied(name):
        shutil.copytree(VERSION_1 / name, tmp_path / name)
        for path in (tmp_path / name).rglob("experiment.json"):
            stored = json.loads(path.read_text())
            here = {"jax": jax.__version__, "device": running_results.device_name()}
            path.write_text(json.dumps(stored | (here if "jax" in stored else {})))
        return tmp_path / name

    return copied


@pytest.mark.parametrize(
    "name,options,begun",
    [
        ("sweep", {"grid": {"F": [0.7, 0.5]}}, 3),
        ("interrupted", {"max_generations": 8}, 0),  # the last two go on from their checkpoint
        (
            "host",
            {"fn": ec.host(distance), "grid": None, "history": False, "max_generations": 8},
            1,
        ),
    ],
)
def test_a_folder_of_version_1_resumes(old_folder, name, options, begun, monkeypatch):
    folder, expected = old_folder(name), sweep(**options)
    before, drive, tiles = finished(ec.load_results(folder)), Engine.drive, []

    def counted(self, tile, *rest):
        tiles.append((len(tile), tile.carry is None))
        drive(self, tile, *rest)

    monkeypatch.setattr(Engine, "drive", counted)
    for _ in range(2):
        xr.testing.assert_allclose(sweep(folder, **options), expected)
    assert (
        sum(runs for runs, is_fresh in tiles if is_fresh) == begun or jax.default_backend() != "cpu"
    )
    assert finished(ec.load_results(folder)) == before + sum(runs for runs, _ in tiles)
    assert json.loads((folder / "experiment.json").read_text())["format_version"] == 2


@pytest.mark.slow
def test_a_study_of_version_1_resumes(old_folder):
    algorithms, folder = {"a": ec.DE(10), "b": ec.GA(10)}, old_folder("study")
    ec.study(algorithms, [ec.problems.get("sphere", 2)], runs=3, max_evals=100, out=folder)
    for new, old in zip(ec.load_results(folder), ec.load_results(VERSION_1 / "study"), strict=True):
        xr.testing.assert_equal(new["x"][:2], old["x"])


@cpu_only
@pytest.mark.slow
def test_a_folder_of_version_1_resumes_though_its_values_are_mostly_rounding(old_folder):
    """Near its optimum, Ackley's function is a small difference of large terms."""
    folder, options = old_folder("near_zero"), {"runs": 3, "max_generations": 100}

    def resumed(fn):
        return ec.sweep(ec.Problem(fn, [(-15, 30)] * 5), ec.DE(30, F=0.6), out=folder, **options)

    with pytest.raises(ec.StorageError, match="does not repeat its runs"):
        resumed(lambda x: 1.001 * ackley(x))
    stored = ec.load_results(folder)["fun"].values
    assert np.array_equal(resumed(ackley)["fun"][:2], stored)


def test_a_folder_of_version_1_is_not_mixed_with_other_runs(old_folder):
    folder = old_folder("sweep")
    before = contents(folder)
    with pytest.raises(ec.StorageError, match="does not repeat its runs"):
        sweep(folder, data=2 * DATA)
    with pytest.raises(ec.StorageError, match="seed was 0"):
        sweep(folder, seed=1)
    assert contents(folder) == before


@cpu_only
def test_runs_that_version_1_called_converged_are_returned_but_not_joined(old_folder, monkeypatch):
    # Such a run ends in its last bits, which only the same CPU and JAX would repeat.
    monkeypatch.setattr("evojax_core.sweeps.migration._repeats", lambda *_: True)
    folder = old_folder("converged")
    before = contents(folder)
    xr.testing.assert_equal(
        ec.sweep(PROBLEM, ec.DE(20), runs=2, out=folder), ec.load_results(folder)
    )
    with pytest.raises(ec.StorageError, match="ended as converged"):
        ec.sweep(PROBLEM, ec.DE(20), runs=3, out=folder)
    assert contents(folder) == before
