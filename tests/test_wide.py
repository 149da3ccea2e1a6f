"""The accelerator's path. `make test-wide` runs this, and the main suites, with its programs."""

import json
import re
import signal
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from jax.experimental import io_callback

import evojax_core as ec
from evojax_core.command import joining, verify
from evojax_core.core.promotion import numpys_rules
from evojax_core.engines import compiler, wide
from evojax_core.engines.lanes import Layout
from evojax_core.operators import matrices
from evojax_core.running import placement, request
from evojax_core.running.request import Request
from evojax_core.sweeps.experiment import Experiment
from tests.conftest import IS_WIDE, spawn
from tests.test_golden import CASES, GOLDEN, first_generations
from tests.zoo import ZOO, name_of

PROBLEM, DE = ec.problems.get("rastrigin", dim=5), ec.DE(20)
wide_only = pytest.mark.skipif(not IS_WIDE, reason="`make test-wide` runs it")


@pytest.fixture
def side_by_side(monkeypatch):
    """Gives a call the accelerator's engine, whatever the device."""

    def call(driver, *args, **options):
        with monkeypatch.context() as patch:
            patch.setattr(request, "is_wide", lambda device: True)
            return driver(*args, **options)

    return call


@pytest.mark.parametrize("algorithm", [DE, ec.ES(20)], ids=name_of)
@pytest.mark.parametrize("history", [False, ec.History(8, [3, 90])])
@pytest.mark.slow
def test_narrowing_tiles_give_the_same_runs_to_rounding(
    side_by_side, monkeypatch, algorithm, history
):
    problem = ec.problems.get("sphere", 5)
    options = {"history": history, "target": 1e-4, "runs": 19, "max_generations": 100}
    expected = ec.sweep(problem, algorithm, **options)
    monkeypatch.setattr(wide, "_TILE_RUNS", 10)
    monkeypatch.setattr(wide, "_BUSY_BYTES", 1)
    found = side_by_side(ec.sweep, problem, algorithm, **options)
    assert len(np.unique(expected["nit"])) > 2
    xr.testing.assert_allclose(found, expected)


@pytest.mark.parametrize(
    "algorithm,setting,noisy,x0",
    [
        (DE, "F", False, None),
        (ec.OpenES(8), "sigma", True, None),
        (ec.SNES(), "sigma", False, np.linspace(-3, 3, 5 * 20).reshape(20, 5)),
    ],
    ids=["DE", "noisy", "start points"],
)
@pytest.mark.slow
def test_cells_that_share_their_draws_are_still_their_own_runs(
    side_by_side, monkeypatch, algorithm, setting, noisy, x0
):
    def sphere(x, key=None):
        return jnp.sum(x**2) + (1e-3 * jax.random.uniform(key) if noisy else 0)

    def seen(self, tile, chunks, *rest):
        shapes.add(chunks.shape[1:])
        return call(self, tile, chunks, *rest)

    given = ec.Problem(sphere, ec.Box(-5, 5, 5), noisy=noisy), algorithm
    options = {"grid": {setting: np.linspace(0.3, 1.2, 9)}, "runs": 3, "x0": x0}
    options |= {"target": 0.3 if noisy else 1e-3, "max_generations": 150, "dtype": "float64"}
    expected = ec.sweep(*given, device="cpu", **options)
    call, shapes = wide.WideEngine._call, set()
    monkeypatch.setattr(wide.WideEngine, "_call", seen)
    monkeypatch.setattr(wide, "_BUSY_BYTES", 1)
    monkeypatch.setattr("evojax_core.engines.loops.BLOCK", 4)
    found = side_by_side(ec.sweep, *given, device=jax.devices()[0], **options)
    xr.testing.assert_allclose(found, expected)
    assert (3, 9) in shapes and len(shapes) > 1


def test_every_living_run_gets_a_lane_beside_runs_of_its_own_stream():
    rng = np.random.default_rng(0)
    for _ in range(300):
        capacity, streams = rng.integers(1, 3000), rng.integers(1, 60)
        labels = rng.integers(streams, size=capacity) if rng.random() < 0.3 else None
        labels = np.arange(capacity) % streams if labels is None else labels
        alive = np.union1d(np.flatnonzero(rng.random(capacity) < rng.random()), [0])
        chunks = Layout(capacity, streams, narrowest=1).chunks(alive, labels[alive])
        assert set(chunks.flat) == set(alive) and chunks.size <= 1.15 * len(alive)
        assert (labels[chunks] == labels[chunks[..., :1]]).all()


@pytest.mark.parametrize("x0", [None, np.linspace(-3, 3, 5 * 90).reshape(90, 5)])
@pytest.mark.slow
def test_the_clock_has_no_say_in_how_wide_a_step_is(side_by_side, monkeypatch, x0):
    """Another width is another program, which may round differently."""
    call, widths = wide.WideEngine._call, []

    def watched(self, tile, chunks, *rest):
        taken, progress = call(self, tile, chunks, *rest)
        for step in range(tile.generation, tile.generation + max(rest[0][0], taken)):
            widths[-1][step] = chunks.tolist()
        return taken, progress

    monkeypatch.setattr(wide.WideEngine, "_call", watched)
    monkeypatch.setattr(wide, "_BUSY_BYTES", 1)
    monkeypatch.setattr("evojax_core.engines.loops.BLOCK", 1)
    problem, options = ec.problems.get("sphere", 5), {"target": 1e-6, "runs": 8, "x0": x0}
    for seconds in (1e-9, 1e9):
        monkeypatch.setattr("evojax_core.engines.engine._SLICE_SECONDS", seconds)
        widths.append({})
        side_by_side(ec.sweep, problem, ec.SNES(), device=jax.devices()[0], **options)
    assert widths[0].items() <= widths[1].items() and widths[0][0] != widths[0][max(widths[0])]


def counted(noisy=False):
    """A sphere that counts its own evaluations."""
    calls = []

    def sphere(x):
        calls.append(x[..., 0].size)
        return np.sum(np.square(x), axis=-1)

    def fn(x, *key):
        kind = jax.ShapeDtypeStruct((), x.dtype)
        x += jax.random.normal(*key, x.shape) if noisy else 0
        return jax.pure_callback(sphere, kind, x, vmap_method="expand_dims")

    return ec.Problem(fn, ec.Box(-5, 5, 4), noisy=noisy), calls


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("callback", [None, lambda fit: False])
@pytest.mark.slow
def test_a_slow_objective_is_evaluated_hardly_more_than_is_counted(side_by_side, noisy, callback):
    problem, calls = counted(noisy)
    fit = side_by_side(ec.minimize, problem, algorithm=DE, max_generations=23, callback=callback)
    assert fit.nfev <= sum(calls) <= 1.1 * fit.nfev


def test_an_io_callback_sees_only_the_candidates_that_count(side_by_side):
    seen = []

    def logged(x):
        io_callback(lambda x: seen.append(np.array(x)), None, x)
        return jnp.sum(x**2)

    results = side_by_side(ec.sweep, ec.Problem(logged, [(-1, 1)] * 2), DE, runs=4, max_evals=70)
    assert len(seen) == results["nfev"].sum() == 280


@pytest.mark.slow
def test_finished_runs_give_up_their_place(side_by_side):
    problem, calls = counted()
    grid = {"F": [0.5, 0.7, 0.9, 1.7], "CR": [0.1, 0.9]}
    results = side_by_side(ec.sweep, problem, DE, grid, runs=8, target=1e-5, max_generations=600)
    needed = int(results["nfev"].sum())
    assert results["nit"].max() > 3 * results["nit"].mean() and sum(calls) <= 1.4 * needed
    print(f"{sum(calls) / needed:.2f} times the needed evaluations")


@pytest.mark.slow
def test_a_slice_brings_back_no_history_and_is_paced_by_generations(side_by_side, monkeypatch):
    advance, slices = wide.WideEngine.advance, []

    def watched(self, tile, until, *rest):
        report = advance(self, tile, until, *rest)
        slices.append((set(report), self.pace))
        return report

    monkeypatch.setattr(wide.WideEngine, "advance", watched)
    monkeypatch.setattr("evojax_core.engines.engine._SLICE_SECONDS", 1e-9)
    options = {"history": True, "max_generations": 70, "dtype": "float32"}
    side_by_side(ec.sweep, PROBLEM, DE, runs=12, **options)
    assert slices[0][0] == {"stop", "nit", "nfev"} and "best_f" in slices[-1][0]
    side_by_side(ec.minimize, PROBLEM, algorithm=DE, **options)
    assert slices[-1][1] is not slices[0][1]


@pytest.mark.skipif(jax.local_device_count() == 1, reason="`make test-wide` runs it")
def test_devices_compile_at_the_same_time(side_by_side, monkeypatch):
    compile_for = compiler.compile_for
    meeting = threading.Barrier(jax.local_device_count(), timeout=60)

    def together(*args):
        meeting.wait()
        return compile_for(*args)

    monkeypatch.setattr(compiler, "compile_for", together)
    results = side_by_side(ec.sweep, PROBLEM, ec.DE(7), runs=meeting.parties, max_generations=1)
    assert (results["nfev"] == 14).all()


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
@pytest.mark.slow
def test_an_interrupted_tile_shows_its_finished_runs_and_resumes(
    side_by_side, monkeypatch, tmp_path, is_wide, error
):
    calls, limit = [], [np.inf]

    def sphere(x):
        calls.append(x[..., 0].size)
        if sum(calls) > limit[0]:
            limit[0] = np.inf
            raise error("halt")
        return np.sum(np.square(x), axis=-1)

    def fn(x):
        kind = jax.ShapeDtypeStruct((), x.dtype)
        return jax.pure_callback(sphere, kind, x, vmap_method="expand_dims")

    def sweep(out=None):
        given = ec.Problem(fn, ec.Box(-5, 5, 4)), DE, {"F": [0.5, 1.9]}
        options = {"runs": 2, "target": 1e-3, "max_generations": 150, "out": out}
        options["device"] = jax.devices("cpu")[0]
        calls.clear()
        return side_by_side(ec.sweep, *given, **options) if is_wide else ec.sweep(*given, **options)

    monkeypatch.setattr("evojax_core.engines.engine._SLICE_SECONDS", 1e-9)
    monkeypatch.setattr("evojax_core.engines.devices.cores", lambda: 1)
    whole = sweep()
    needed = sum(calls)
    limit[0] = needed - 500
    with pytest.raises(error if error is KeyboardInterrupt else Exception, match=r"halt|^$"):
        sweep(tmp_path)
    stored = ec.load_results(tmp_path)
    assert (stored["stop"].values == [["target"] * 2, ["unfinished"] * 2]).all()
    xr.testing.assert_equal(stored["x"][0], whole["x"][0])
    xr.testing.assert_equal(sweep(tmp_path), whole)
    assert sum(calls) < 700 < needed / 10


def test_a_process_sizes_its_tiles_from_its_own_share(side_by_side, monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 4)
    experiment = Experiment(Request.of(PROBLEM, {}, None, None, False), DE, None, 4000, 0)
    side_by_side(experiment.prepare)
    assert experiment.groups[0].engine.capacity * jax.local_device_count() == 1000


@pytest.mark.parametrize("algorithm", [*ZOO, ec.OpenES(500), ec.Memetic(ec.DE())], ids=name_of)
@pytest.mark.slow
def test_a_program_for_cuda_has_no_tuning_for_a_cpu_and_no_call_to_the_host(algorithm, monkeypatch):
    for module in ("run", "batches"):
        monkeypatch.setattr(f"evojax_core.running.{module}.can_target_accelerator", lambda: True)
    problem = ec.problems.get("rastrigin", 25).replace(constraints=lambda x: jnp.cos(x[0]))

    def one_run(key):
        return ec.run(problem, algorithm, key, max_generations=50)

    traced = jax.jit(jax.vmap(one_run)).trace(np.zeros((4, 2), np.uint32))
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert not any(word in text for word in ("barrier", "x32xf32", "callback", "stablehlo.send"))
    if algorithm is ZOO[0] and not IS_WIDE:
        text = traced.lower(lowering_platforms=("cpu",)).as_text()
        assert "barrier" in text and "x32xf32" in text


@pytest.mark.parametrize("budget", [{}, {"target": 1.0}])
@pytest.mark.parametrize("algorithm", [DE, ec.OpenES(8)], ids=name_of)
@pytest.mark.slow
def test_run_agrees_with_minimize(algorithm, budget):
    problem, options = (
        ec.problems.get("sphere", 3),
        {"max_generations": 41, "x0": np.ones(3), **budget},
    )
    fit = ec.minimize(problem, algorithm=algorithm, **options)
    with jax.enable_x64():
        outcome = jax.jit(lambda key: ec.run(problem, algorithm, key, **options))(ec.run_key(0))
    assert (outcome.nfev, outcome.nit, ec.Stop(int(outcome.stop)).name) == (
        fit.nfev,
        fit.nit,
        fit.stop,
    )
    np.testing.assert_allclose(outcome.x, fit.x, atol=1e-9)


@wide_only
@pytest.mark.parametrize("name", [name for name in CASES if "," not in name])
def test_the_first_generations_are_a_cpus(name):
    golden, found = json.loads(GOLDEN.read_text())[name], first_generations(name)
    if CASES[name][0].is_multi_objective:  # only its front is pinned, as in test_golden
        np.testing.assert_allclose(found["float32"], golden["float32"], 1e-5, 1e-5)
        return
    for key in ("best_f", "mean_f", "spread", "x"):
        np.testing.assert_allclose(found[key], golden[key], 1e-9, 1e-9)


@wide_only
def test_verify_repeats_runs_that_went_side_by_side():
    results = ec.sweep(PROBLEM, ec.CMAES(), {"sigma": [0.5, 2.0]}, runs=9, max_generations=150)
    assert not any(differences for _, differences in verify.rerun_sample([results], 4, None))
    wrong = results.assign(fun=results["fun"] * (1 + 1e-15))
    assert all(differences for _, differences in verify.rerun_sample([wrong], 4, None))


MATRIX = np.random.default_rng(0).normal(size=(64, 64)).astype("float32")


def test_a_product_with_a_vector_keeps_its_digits_across_a_population():
    """On a card, TF32 would put these values off by a part in a thousand."""

    def fn(x):
        return ((MATRIX @ x) * (x @ MATRIX)).max()

    problem = ec.Problem(fn, ec.Box(-2, 2, 64))
    results = ec.sweep(problem, ec.DE(64), runs=8, max_generations=3, dtype="float32")
    own = [fn(x) for x in results["x"].values.astype(float)]
    np.testing.assert_allclose(results["fun"], own, rtol=1e-5)


@pytest.mark.parametrize(
    "fn,precision",
    [
        (lambda x: MATRIX @ x, "HIGHEST"),
        (lambda x: jax.lax.fori_loop(0, 3, lambda _, y: y[:1] @ MATRIX, x[None]), "HIGHEST"),
        (lambda x: jnp.matmul(MATRIX, x, precision="high"), "HIGH"),
        (lambda x: MATRIX @ jnp.outer(x, x), "DEFAULT"),  # as in the user's own call
    ],
)
def test_only_products_with_a_vector_have_their_precision_raised(fn, precision):
    problem = ec.Problem(lambda x: fn(x).sum(), ec.Box(-2, 2, 64))
    traced = jax.jit(lambda key: ec.run(problem, DE, key, max_generations=1)).trace(ec.run_key(0))
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert set(re.findall(r"precision = \[(\w+)", text)) == {precision}


def test_reflections_give_lapacks_factors():
    tall = np.random.default_rng(0).normal(size=(140, 9))
    tall[:, 0] = 0  # as in CMA-ES's first generation
    with jax.enable_x64(), numpys_rules():
        for found, expected in zip(matrices._by_reflections(jnp.array(tall)), np.linalg.qr(tall)):
            np.testing.assert_allclose(found, expected, atol=1e-12)


def test_small_jobs_and_plain_python_stay_on_the_cpu(monkeypatch):
    def suits(problem, algorithm, runs):
        asked = Request.of(problem, {}, None, "float32", False)
        return placement.suits_accelerator(asked, algorithm, runs)

    monkeypatch.setattr(placement, "_NUMBERS_PER_LAUNCH", 2**14)
    assert suits(PROBLEM, DE, 10_000) and suits(ec.problems.get("sphere", 200), ec.DE(1000), 1)
    assert not suits(PROBLEM, DE, 1) and not suits(PROBLEM, DE, 25)
    assert not suits(PROBLEM.replace(fn=ec.host(np.sum)), DE, 10**6)
    assert not suits(counted()[0], DE, 10**6)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    for suited, default in (([False], "cpu"), ([False, True], None)):
        with placement.placed(None, suited):
            assert jax.default_device.value == default


def test_a_device_can_be_named_and_the_result_says_which():
    for device in ("cpu", "CPU:0", jax.devices("cpu")[-1]):
        fit = ec.minimize(PROBLEM, algorithm=DE, max_generations=1, device=device)
        results = ec.sweep(PROBLEM, DE, runs=1, max_generations=1, device=device)
        assert fit.device == results.attrs["device"] and fit.device.startswith("cpu")
    for device, message in (
        ("tpu", "JAX sees no tpu"),
        ("gpus", "Did you mean 'gpu'"),
        ("cpu:99", "Allowed: cpu:0"),
        (0, "a JAX device"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            ec.sweep(PROBLEM, DE, device=device)


@pytest.mark.parametrize(
    "slurm,cards",
    [
        ({"LOCALID": 0, "STEP_TASKS_PER_NODE": "1(x2)", "VISIBLE": "0,1,2,3"}, [0, 1, 2, 3]),
        ({"LOCALID": 3, "STEP_TASKS_PER_NODE": "4", "VISIBLE": "3", "GPUS_PER_TASK": 1}, [0]),
        ({"LOCALID": 1, "STEP_TASKS_PER_NODE": "2", "VISIBLE": "2,3", "GPUS_ON_NODE": 4}, [0, 1]),
        (
            {"LOCALID": 1, "STEP_TASKS_PER_NODE": "4(x2),2", "NODEID": 2, "VISIBLE": "4,5,6,7"},
            [1, 3],
        ),
        ({"LOCALID": 2, "STEP_TASKS_PER_NODE": "3", "VISIBLE": "0,1"}, [0]),
        ({"LOCALID": 1, "VISIBLE": ""}, None),
    ],
)
def test_a_slurm_task_gets_its_share_of_the_cards(slurm, cards):
    environment = {f"SLURM_{name}": str(value) for name, value in slurm.items()}
    assert joining.own_cards(environment | {"CUDA_VISIBLE_DEVICES": slurm["VISIBLE"]}) == cards


@pytest.mark.slow
def test_sigterm_ends_a_process_that_has_joined_others():
    code = """
import os, signal, socket, time
from evojax_core.command.joining import join
with socket.create_server(("127.0.0.1", 0)) as probe:
    port = probe.getsockname()[1]
join(f"127.0.0.1:{port}", 1, 0)
os.kill(os.getpid(), signal.SIGTERM)
time.sleep(5)
"""
    process = spawn("-c", code)
    process.communicate(timeout=120)
    assert process.returncode == -signal.SIGTERM


def test_derivatives_pass_through_what_differs_by_platform():
    def best(centre):
        problem = ec.Problem(lambda x: jnp.sum((x - centre) ** 2), [(-2, 2)] * 2)
        outcome = ec.run(problem, ec.Restart(ec.DE(8)), jax.random.key(0), max_generations=5)
        return outcome.fun, outcome.x

    (_, x), (slope, _) = jax.jvp(best, (1.0,), (1.0,))
    assert float(slope) == pytest.approx(2 * float(jnp.sum(1 - x)), rel=1e-4)
