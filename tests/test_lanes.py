"""Exact arithmetic, and the grids that it lets run with a cell in each vector lane."""

import hashlib
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_core as ec
from evojax_core.core import elementary
from evojax_core.engines import grids
from evojax_core.engines.compiled import CompiledEngine
from evojax_core.engines.engine import Engine
from evojax_core.sweeps.experiment import Experiment
from evojax_core.tracing.rewriting import exact
from evojax_core.tracing.rewriting.lanes import in_lanes
from tests.conftest import cpu_only, jaxs_defaults, output_of, spawn

pytestmark = cpu_only
GRID = {"F": [0.4, 0.55, 0.7, 0.9, 1.1], "CR": [0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0]}


@pytest.fixture(autouse=True)
def plain_promotion():
    with jaxs_defaults():
        yield


def rosenbrock(x):
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def ackley(x):
    funnel = -20 * jnp.exp(-0.2 * jnp.sqrt(jnp.mean(x**2)))
    return funnel - jnp.exp(jnp.mean(jnp.cos(2 * jnp.pi * x))) + 20 + jnp.e


def awkward(x):
    """With quotients, a product, constants to regroup, reordering, and NaN on part of the box."""
    ratios = (x[::-1] + 0.1 + jnp.arange(len(x)) + 0.7) / (x[0] ** 2 + 3)
    mixed = jnp.concatenate([ratios[::2], jnp.ones(2) / 3, abs(x[:1]) ** -3]).reshape(1, -1)
    return jnp.prod(jnp.sin(ratios)) + mixed.sum() + jnp.sqrt(x[1] + 1) * x.max() + x[x.argmin()]


def computed_exactly(function, *arrays):
    return np.asarray(
        jax.jit(lambda zero, *given: exact.exactly(function, zero)(*given))(0, *arrays)
    )


def formula(a, b, c):
    """Each term tempts a compiler: to fuse, to regroup, or to multiply by a reciprocal."""
    return (a * b + c) + ((a + 0.1) + 0.7) * (0.3 * (1.7 * b)) - a / c[0] + (a / b) / c


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_exact_arithmetic_rounds_each_operation_as_numpy_does(dtype):
    terms = np.random.default_rng(0).uniform(1, 2, (3, 1000)).astype(dtype)

    with jax.enable_x64():
        assert np.array_equal(computed_exactly(formula, *terms), formula(*terms))
        assert not np.array_equal(jax.jit(formula)(*terms), formula(*terms))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_exponential_is_right_to_rounding_everywhere(dtype):
    info = np.finfo(dtype)
    x = np.linspace(np.log(info.tiny) + 1e-3, np.log(info.max) - 1e-3, 200_001).astype(dtype)
    edges = np.array([0, 1, -np.inf, np.inf, np.nan, -1e30, 1e30, np.log(info.max) + 1e-3], dtype)
    with jax.enable_x64():
        found, at_edges = (computed_exactly(elementary.exp, each) for each in (x, edges))
    assert abs(found / np.exp(x.astype(np.longdouble)) - 1).max() < info.eps
    expected = np.array([1, np.e, 0, np.inf, np.nan, 0, np.inf, np.inf], dtype)
    assert np.array_equal(at_edges, expected, equal_nan=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x @ x,
        lambda x: jnp.log(x[0]),
        lambda x: jnp.tile(x, 6).sum(),
        lambda x: jnp.cumsum(x),
        lambda x: jax.lax.fori_loop(0, 3, lambda _, y: y * y + x, x),
        lambda x: jax.lax.cond(x[0] > 0, lambda: x * x + x, lambda: x),
        lambda x: x.astype(jnp.bfloat16) * 3,
        lambda x: jax.pure_callback(np.argmin, jax.ShapeDtypeStruct((), np.int32), x),
    ],
)
def test_an_operation_with_rounding_of_its_own_is_not_covered(function):
    assert exact.covers(jax.make_jaxpr(rosenbrock)(jnp.ones(3)))
    assert not exact.covers(jax.make_jaxpr(function)(jnp.ones(3)))


def test_lanes_compute_what_vmap_does():
    rng = np.random.default_rng(1)
    shared, rows = jnp.asarray(rng.normal(size=(70, 4)), "f4"), jnp.array([3, 3, 0, 69])

    def function(given):
        x, scale = given
        chosen = jnp.where(scale > 0, x[rows] * shared[:4], scale)
        extremes = x.max(0), x.min(), (x > 2).any(1), jnp.max(x[:0], initial=1.0)
        return chosen.T.reshape(2, 8)[:, 1::3], extremes, x[x[:, 0].argmax()], shared[0]

    given = rng.normal(size=(70, 4, 5)).astype("f4"), rng.normal(size=5).astype("f4")
    found = jax.jit(lambda given: in_lanes(function, given))(given)
    expected = jax.jit(jax.vmap(function, -1, -1))(given)
    assert jax.tree.all(jax.tree.map(np.array_equal, found, expected))


def swept(*args, lanes=True, **options):
    """A sweep that is known to have gone side by side, or to have taken its runs in turn."""
    with (
        mock.patch.object(grids, "_BLOCK_BYTES", grids._BLOCK_BYTES * lanes),
        mock.patch.object(Engine, "drive", autospec=True, side_effect=Engine.drive) as drive,
    ):
        results = ec.sweep(*args, **options)
    engines = {type(call.args[0]) for call in drive.call_args_list}
    assert engines == {grids.GridEngine if lanes else CompiledEngine}
    return results


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


def box(fn, dim, **options):
    return ec.Problem(fn, ec.Box(-2, 3, dim=dim), **options)


@pytest.mark.parametrize(
    ("problem", "algorithm", "options"),
    [
        (box(awkward, 10), ec.DE(13), {"dtype": "float32", "x0": [0.5] * 10}),
        slow(box(awkward, 5), ec.DE(13, strategy="best/2/bin", repair="reflect"), {}),
        slow(box(ackley, 12), ec.DE(50, jitter=0.1, repair="redraw"), {"max_evals": 1234}),
        slow(box(ackley, 1), ec.DE(5), {"dtype": "float32", "until_converged": True}),
        slow(box(rosenbrock, 9), ec.DE(20, strategy="current-to-best/1/bin"), {"stall": 4}),
        slow(box(rosenbrock, 11), ec.DE(20, sampling="latin"), {"dtype": "float32"}),
        slow(box(rosenbrock, 4, constraints=lambda x: x[:2] - 0.5, maximize=True), ec.DE(9), {}),
        slow(box(lambda x: (rosenbrock(x), {"sum": x.sum()}), 3, has_aux=True), ec.DE(9), {}),
        slow(ec.problems.get("rastrigin", dim=10), ec.DE(30, repair="midpoint"), {"target": 60.0}),
        slow(ec.Problem(rosenbrock, ec.Box(-4, 4, dim=3, integer=[0, 1, 0])), ec.DE(9), {}),
    ],
)
def test_a_grid_in_lanes_has_the_bits_of_its_runs_in_turn(problem, algorithm, options):
    options = {"runs": 3, "max_generations": 150} | options
    in_turn = swept(problem, algorithm, GRID, lanes=False, **options)
    with mock.patch.object(CompiledEngine, "is_ready", return_value=False):
        assert swept(problem, algorithm, GRID, **options).equals(in_turn)
    assert len(np.unique(in_turn["fun"])) > 1


def test_runs_pass_from_lanes_to_the_other_engine_and_through_a_folder(tmp_path):
    problem, options = box(rosenbrock, 2), {"runs": 4, "target": 1e-6, "max_generations": 400}
    expected = swept(problem, ec.DE(10), GRID, lanes=False, **options)
    assert 0.2 < (expected["nit"] < 100).mean() < 0.8
    advance = CompiledEngine.advance

    def interrupted(engine, tile, until, *rest):
        if tile.generation >= 60:
            raise KeyboardInterrupt
        return advance(engine, tile, min(until, 60), *rest)

    with (
        mock.patch.object(CompiledEngine, "advance", interrupted),
        pytest.raises(KeyboardInterrupt),
    ):
        ec.sweep(problem, ec.DE(10), GRID, out=tmp_path, **options)
    assert list((tmp_path / "checkpoints").iterdir())
    with mock.patch.object(
        CompiledEngine, "call", autospec=True, side_effect=CompiledEngine.call
    ) as call:
        assert swept(problem, ec.DE(10), GRID, out=tmp_path, **options).equals(expected)
    assert {type(each.args[0]) for each in call.call_args_list} == {
        grids.GridEngine,
        CompiledEngine,
    }
    alone = ec.minimize(
        problem, algorithm=ec.DE(10, 0.7, 0.9), run=3, target=1e-6, max_generations=400
    )
    assert np.array_equal(alone.x, expected["x"].sel(F=0.7, CR=0.9, run=3))


@pytest.mark.slow
def test_an_axis_over_args_goes_into_the_lanes_too():
    problem = box(lambda x, shift: ackley(x - shift), 3, args=(0.0,))
    grid = {"args.0": list(np.linspace(0, 1, 16))}
    options = {"runs": 2, "max_generations": 80}
    expected = swept(problem, ec.DE(9), grid, lanes=False, **options)
    assert swept(problem, ec.DE(9), grid, **options).equals(expected)


def test_a_tile_holds_whole_blocks_of_runs_with_the_same_draws():
    with mock.patch.object(Experiment, "task", autospec=True, side_effect=Experiment.task) as task:
        results = swept(box(rosenbrock, 2), ec.DE(10), GRID, runs=40, max_generations=1, target=0.0)
    tiles = [call.args[2] for call in task.call_args_list]
    assert sorted(np.concatenate(tiles)) == list(range(results["fun"].size))
    blocks = sum(np.ceil(np.bincount(rows % 40) / 16).sum() for rows in tiles)
    assert blocks == 40 * np.ceil(35 / 16)


def bits_of_long_runs():
    content = b""
    for dtype, dim in (("float32", 10), ("float64", 5)):
        fit = ec.minimize(
            box(lambda x: ackley(x) + awkward(x), dim),
            algorithm=ec.DE(20, F=0.7),
            max_generations=100,
            dtype=dtype,
        )
        content += fit.state.search.population.tobytes() + fit.state.search.scores.value.tobytes()
    return hashlib.sha256(content).hexdigest()[:16]


def test_a_run_has_the_same_bits_on_every_machine_and_version_of_jax():
    assert bits_of_long_runs() == "c6333a41588e7101"


@pytest.mark.slow
@pytest.mark.parametrize("instructions", ["SSE4_2", "AVX2"])
def test_a_run_has_the_same_bits_with_any_instruction_set(instructions):
    code = "from tests.test_lanes import *\nwith jaxs_defaults(): print(bits_of_long_runs())"
    process = spawn("-c", code, XLA_FLAGS=f"--xla_cpu_max_isa={instructions}")
    assert output_of(process).strip() == bits_of_long_runs()
