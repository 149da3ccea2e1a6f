import errno
import json
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import evojax_core as ec
from evojax_core.engines import compiled, engine, hosted, loops, programs, wide
from evojax_core.sweeps import journal
from tests.conftest import contents, cpu_only, output_of, simulated_devices, spawn
from tests.zoo import ZOO, every_algorithm, name_of

KEY, VERSION_1 = jax.random.key(0), Path(__file__).parent / "data/version_1"
DATA = np.array([0.5, 1.0, 1.5])


def distance(x, data):
    return ((x - data) ** 2).sum()


def sweep(out=None, fn=distance, data=DATA, algorithm=None, **options):
    options = {
        "grid": {"F": [0.4, 0.7]},
        "runs": 3,
        "max_generations": 60,
        "history": True,
    } | options
    return ec.sweep(
        ec.Problem(fn, ec.Box(-2, 2, 3), (data,)), algorithm or ec.DE(10), out=out, **options
    )


@pytest.fixture
def work(monkeypatch):
    """Records how many runs each slice began afresh, and can fail after some slices."""
    log = {"begun": 0, "slices": 0, "limit": np.inf}

    def watch(kind):
        advance = kind.advance

        def watched(self, tile, *args):
            log["slices"] += 1
            if log["slices"] > log["limit"]:
                raise RuntimeError("power cut")
            log["begun"] += len(tile) * (tile.carry is None)
            return advance(self, tile, *args)

        monkeypatch.setattr(kind, "advance", watched)

    watch(compiled.CompiledEngine)
    watch(wide.WideEngine)
    watch(hosted.HostEngine)
    return log


@cpu_only
def test_more_runs_or_values_compute_only_what_is_new(tmp_path, work):
    first = sweep(tmp_path)
    xr.testing.assert_identical(first, ec.load_results(tmp_path))
    xr.testing.assert_identical(first, sweep(tmp_path))
    assert work["begun"] == 6
    grown = {"grid": {"F": [0.7, 0.5, 0.4]}, "runs": 5}
    larger = sweep(tmp_path, **grown)
    assert work["begun"] == 15
    xr.testing.assert_identical(first, sweep(tmp_path))
    xr.testing.assert_identical(larger, sweep(**grown))


@pytest.mark.parametrize("fn", [distance, ec.host(distance)], ids=["traced", "host"])
def test_resuming_after_every_generation_gives_the_same_bits(tmp_path, work, monkeypatch, fn):
    options = {"fn": fn, "grid": None, "runs": 1, "max_generations": 6}
    monkeypatch.setattr(loops, "BLOCK", 1)
    unbroken = sweep(**options)
    monkeypatch.setattr(journal, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(engine, "_SLICE_SECONDS", 1e-12)
    monkeypatch.setattr(programs.Program, "pace_for", lambda *_: engine.Pace())
    work["begun"] = 0
    for _ in range(6):
        work["limit"] = work["slices"] + 1
        with pytest.raises(RuntimeError, match="power cut"):
            sweep(tmp_path, **options)
    work["limit"] += 2
    xr.testing.assert_identical(sweep(tmp_path, **options), unbroken)
    assert work["begun"] == 1 and not list((tmp_path / "checkpoints").iterdir())


@pytest.mark.parametrize(
    "change,named",
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"max_generations": 61}, "budget.max_generations was 60"),
        ({"algorithm": ec.DE(10, CR=0.5)}, "algorithm.CR was 0.9 and is now 0.5"),
        ({"grid": {"CR": [0.5]}}, "grid was"),
        ({"data": DATA + 1e-15}, "data was"),
        ({"fn": lambda x, data: distance(x, data) + 1e-17}, "objective was"),
        ({"dtype": "float32"}, "dtype was float64"),
    ],
)
def test_another_experiment_is_refused_and_nothing_is_touched(tmp_path, change, named):
    sweep(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ec.StorageError, match=named):
        sweep(tmp_path, **change)
    assert contents(tmp_path) == before


def test_a_host_function_is_known_by_its_code_and_data_but_not_its_log(tmp_path):
    calls = []

    def simulator(weights):
        return ec.host(lambda x, data: calls.append(1) or weights @ (x - data) ** 2)

    sweep(tmp_path, simulator(DATA), max_generations=2)
    sweep(tmp_path, simulator(DATA.copy()), max_generations=2)
    assert len(calls) == 6 * 30 + 4  # the second call tests four stored points
    for change in ({"fn": simulator(2 * DATA)}, {"fn": ec.host(distance)}, {"data": 2 * DATA}):
        with pytest.raises(ec.StorageError, match=r"(objective|data) was"):
            sweep(tmp_path, **{"fn": simulator(DATA), "max_generations": 2} | change)


def test_files_of_unknown_origin_are_left_alone(tmp_path):
    (tmp_path / "results.nc").write_text("a year of work")
    with pytest.raises(ec.StorageError, match="unknown origin"):
        sweep(tmp_path)
    assert contents(tmp_path) == {tmp_path / "results.nc": b"a year of work"}


@cpu_only
def test_two_writers_in_one_folder(tmp_path):
    with ThreadPoolExecutor(2) as pool:
        both = list(pool.map(lambda _: sweep(tmp_path, runs=200), range(2)))
    for results in (*both, ec.load_results(tmp_path), sweep(tmp_path, runs=200)):
        xr.testing.assert_identical(results, sweep(runs=200))


@cpu_only
@pytest.mark.parametrize("files", [0, 1, 2, 3])
def test_a_full_disk_loses_nothing(tmp_path, monkeypatch, files):
    written = iter(range(files))

    def fsync(descriptor):
        if next(written, None) is None:
            os.ftruncate(descriptor, 10)
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as full, pytest.raises(OSError, match="No space"):
        full.setattr(os, "fsync", fsync)
        sweep(tmp_path, runs=100)
    xr.testing.assert_identical(sweep(tmp_path, runs=100), sweep(runs=100))


def test_damaged_and_newer_files_get_clear_errors(tmp_path):
    results = sweep(tmp_path)
    tile = next((tmp_path / "tiles").iterdir())
    tile.write_bytes(tile.read_bytes()[:-99])
    with pytest.raises(ec.StorageError, match=rf"{tile.name} is damaged.*Delete it"):
        sweep(tmp_path)
    stored = tmp_path / "results.nc"
    stored.write_bytes(stored.read_bytes().replace(results["fun"].values.tobytes(), bytes(48)))
    with pytest.raises(ec.StorageError, match="damaged"):
        ec.load_results(tmp_path)
    results.assign_attrs(format_version=3).to_netcdf(tmp_path / "newer.nc")
    (tmp_path / "experiment.json").write_text(json.dumps({"format_version": 3}))
    for opening in (lambda: ec.load_results(tmp_path / "newer.nc"), lambda: sweep(tmp_path)):
        with pytest.raises(ec.StorageError, match=r"format version 3.*Upgrade"):
            opening()


SCRIPT = """
import sys, jax
out, *cluster = sys.argv[1:]
if cluster:
    jax.distributed.initialize(cluster[0], 2, int(cluster[1]))
import evojax_core as ec
from evojax_core.sweeps import journal
from evojax_core.engines import wide
journal.CHECKPOINT_SECONDS, wide._TILE_RUNS = 0, 4
problem = ec.problems.get("rastrigin", 10)
results = ec.sweep(problem, ec.DE(), {"F": [0.6, 0.9]}, runs=32, max_generations=8000, out=out)
print(results["x"].values.tobytes().hex(), results["fun"].values.tobytes().hex())
"""


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return output_of(spawn("-c", SCRIPT, tmp_path_factory.mktemp("unbroken")))


def kill_once_saved(processes, folder, tiles):
    deadline = time.monotonic() + 120
    while len(list(folder.glob("tiles/*.npz"))) < tiles and time.monotonic() < deadline:
        time.sleep(0.005)
    for process in processes:
        process.kill()
        process.communicate()
    return {path: path.stat().st_mtime_ns for path in folder.glob("tiles/*.npz")}


def pair(folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    return [spawn("-c", SCRIPT, folder, address, process) for process in range(2)]


@pytest.mark.xdist_group("processes")
@pytest.mark.slow
def test_killed_twice_then_resumed_on_four_devices(tmp_path, unbroken):
    for tiles in (1, 4):
        kill_once_saved([spawn("-c", SCRIPT, tmp_path)], tmp_path, tiles)
    assert not (tmp_path / "results.nc").exists()
    assert output_of(spawn("-c", SCRIPT, tmp_path, **simulated_devices(4))) == unbroken


@pytest.mark.xdist_group("processes")
@pytest.mark.slow
def test_two_processes_share_a_sweep_and_lose_only_unfinished_tiles(tmp_path, unbroken):
    saved = kill_once_saved(pair(tmp_path), tmp_path, 3)
    assert len(saved) >= 3 and not (tmp_path / "results.nc").exists()
    for process in pair(tmp_path):
        assert output_of(process).endswith(unbroken)
    assert all(path.stat().st_mtime_ns == time for path, time in saved.items())
    assert sum(len(np.load(path)["fun"]) for path in tmp_path.glob("tiles/*.npz")) == 64


def advanced(algorithm, state, generations):
    for _ in range(generations):
        x, state = algorithm.ask(state)
        state = algorithm.tell(state, jax.vmap(distance, (0, None))(x, DATA))
    return state


def same(a, b):
    jax.tree.map(lambda x, y: np.testing.assert_array_equal(x, y, strict=True), a, b)


@every_algorithm
@pytest.mark.slow
def test_a_saved_state_goes_on_with_the_same_bits(algorithm, tmp_path):
    fresh = algorithm.init(KEY, ec.Box(-2, 2, 3))
    if isinstance(algorithm, ec.ARS | ec.CRFMNES | ec.JSO | ec.LSRTDE):  # not in version 1
        stored = advanced(algorithm, fresh, 3)
    else:
        stored = ec.load(VERSION_1 / f"{name_of(algorithm)}.npz", like=fresh)
    assert stored.generation == 3 and np.isclose(stored.best_f, distance(stored.best_x, DATA))
    for state in (stored, algorithm.ask(stored)[1]):
        ec.save(tmp_path / "state", state)
        loaded = ec.load(tmp_path / "state", like=fresh)
        same(advanced(algorithm, loaded, 3), advanced(algorithm, stored, 3))


def test_a_state_of_another_kind_is_refused(tmp_path):
    with pytest.raises(ec.StorageError, match=r"float32\[3\] there, and float32\[4\]"):
        ec.load(VERSION_1 / "DE.npz", like=ZOO[0].init(KEY, ec.Box(-2, 2, 4)))
    (tmp_path / "state").write_text("not a state")
    with pytest.raises(ec.StorageError, match="damaged"):
        ec.load(tmp_path / "state", like=ZOO[0].init(KEY, ec.Box(-2, 2, 4)))


def test_a_models_state_passes_through_save_and_through_orbax(tmp_path):
    import orbax.checkpoint as ocp

    es, params = ec.OpenES(8), {"w": jnp.ones(3, jnp.bfloat16), "n": jnp.arange(2)}
    fresh = es.init(KEY, ec.Unbounded(params))
    state = es.tell(es.ask(fresh)[1], jnp.arange(8.0))
    ec.save(tmp_path / "state.npz", state)
    same(ec.load(tmp_path / "state.npz", like=fresh), state)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "orbax", {"es": state, "step": 7})
        checkpointer.wait_until_finished()
        restored = checkpointer.restore(tmp_path / "orbax", {"es": fresh, "step": 0})
    same(restored, {"es": state, "step": 7})


def test_a_state_has_the_fields_that_orbax_stored_for_version_1():
    """Orbax records each None too, and restores only into a tree with the very same paths."""
    for algorithm in (ec.DE(24), ec.OpenES(24)):
        fresh = algorithm.init(KEY, ec.Box(-2, 2, 3)).replace(sigma_setting=None)
        paths = jax.tree.leaves_with_path(fresh, is_leaf=lambda node: node is None)
        stored = set(np.load(VERSION_1 / f"{name_of(algorithm)}.npz")) - {"header"}
        assert {jax.tree_util.keystr(path) for path, _ in paths} == stored | {".candidates"}
