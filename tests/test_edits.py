"""No edit to an experiment is mixed into its old folder, and the unedited call still resumes."""

import dataclasses
import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import evojax_core as ec
from evojax_core.core import random
from evojax_core.running import edits
from evojax_core.sweeps import experiment
from tests.conftest import contents, output_of, spawn

BOX, SMALL = ec.Box(-5, 5, 2), {"runs": 2, "max_generations": 4}


def bowl(x, centre=1.0):
    return ((x - centre) ** 2).sum()


def from_source(text, **names):
    exec(text, names := {"__name__": "model", "np": np, "jnp": jnp, "ec": ec} | names)
    return names["made"]


@dataclasses.dataclass
class Plant:
    units: int


@dataclasses.dataclass(frozen=True)
class Limits:
    most: int


def imported(k):
    helpers = types.ModuleType("helpers")
    helpers.cost = from_source(f"def made(x): return ((x - {k}) ** 2).sum()")
    return from_source("def made(x): return helpers.cost(x)", helpers=helpers)


def from_a_file(k, folder):
    (folder / "centre.txt").write_text(str(k))
    return lambda x: bowl(x, float((folder / "centre.txt").read_text()))


def with_class_attribute(k):
    return type("Model", (), {"centre": k, "__call__": lambda self, x: bowl(x, self.centre)})()


def with_table(k, use):
    table = {"centre": k}
    return lambda x: use(x, table["centre"])


def calling_back(fn):
    return lambda x: jax.pure_callback(
        lambda x: fn(np.asarray(x)), jax.ShapeDtypeStruct((), x.dtype), x
    )


# Each makes the keywords of a Problem from a number, which the edit changes from 1 to 2.
OBJECTIVES = {
    "constant": lambda k, _: {"fn": from_source(f"made = lambda x: ((x - {k}) ** 2).sum()")},
    "operation": lambda k, _: {"fn": from_source(f"made = lambda x: x[0] {'+-'[k - 1]} x[1]")},
    "far from any sample": lambda k, _: {
        "fn": from_source("made = lambda x: x[0] + (x[1] > 4.99999) * K", K=k)
    },
    "nested function's global": lambda k, _: {
        "fn": from_source("def made(x):\n def inner(): return K\n return x[0] * inner()", K=k)
    },
    "imported helper": lambda k, _: {"fn": imported(k)},
    "class attribute": lambda k, _: {"fn": with_class_attribute(k)},
    "dict": lambda k, _: {"fn": with_table(k, bowl)},
    "file": lambda k, folder: {"fn": from_a_file(k, folder)},
    "partial": lambda k, _: {"fn": functools.partial(bowl, centre=k)},
    "last digits of the data": lambda k, _: {"fn": bowl, "args": (np.ones(2) + k * 1e-15,)},
    "integer in args": lambda k, _: {"fn": bowl, "args": (k,)},
    "dataclass in args": lambda k, _: {"fn": lambda x, p: bowl(x, p.units), "args": (Plant(k),)},
    "frozen dataclass": lambda k, _: {
        "fn": lambda x, p: bowl(x) + (x[0] > 4.99999) * p.most,
        "args": (Limits(k),),
    },
    "constraint": lambda k, _: {"fn": bowl, "constraints": with_table(k, lambda x, c: bowl(x) - c)},
    "tolerance": lambda k, _: {"fn": bowl, "constraints": ec.equality(bowl, 10.0**-k)},
    "start of a model": lambda k, _: {"fn": bowl, "space": ec.Unbounded(np.full(2, float(k)))},
}
OWN_ALGORITHM = """
class made(ec.DE):
    def update(self, search, x, scores, ctx):
        return super().update(search, x * {}, scores, ctx)
"""
ALGORITHMS = {
    "optimiser": lambda k: ec.OpenES(4, optimizer=[optax.adam, optax.sgd][k - 1](0.1)),
    "optimiser's rate": lambda k: ec.OpenES(4, optimizer=optax.adam(k / 10)),
    "optimiser's factory": lambda k: ec.OpenES(
        4, optimizer=functools.partial(optax.adam, b1=k / 4)
    ),
    "schedule": lambda k: ec.PGPE(4, learning_rate=optax.linear_schedule(1.0, 0.1, 10 * k)),
    "operator's closure": lambda k: ec.ES(8, crossover=lambda a, b, rng: a + (b - a) / k),
    "operator's array": lambda k: ec.GA(
        8, mutation=from_source("made = lambda x, ctx: x + STEP", STEP=np.full(2, k / 10))
    ),
    "operator within a restart": lambda k: ec.Restart(
        ec.DE(8, repair=lambda x, parent, domain, rng: x / k)
    ),
    "user's algorithm": lambda k: from_source(OWN_ALGORITHM.format(k / 3))(8),
}


def assert_refused(call, tmp_path, match="different experiment"):
    out = tmp_path / "out"
    first = call(1, out)
    np.testing.assert_array_equal(call(1, out)["fun"], first["fun"])
    before = contents(out)
    with pytest.raises(ec.StorageError, match=match):
        call(2, out)
    assert contents(out) == before


@pytest.mark.parametrize("engine", ["traced", "host"])
@pytest.mark.parametrize("edit", OBJECTIVES)
@pytest.mark.slow
def test_an_edited_objective_is_refused(edit, engine, tmp_path):
    def call(k, out):
        problem = ec.Problem(**{"space": BOX} | OBJECTIVES[edit](k, tmp_path))
        problem = problem.replace(fn=ec.host(problem.fn)) if engine == "host" else problem
        return ec.sweep(problem, ec.DE(8), out=out, **SMALL)

    assert_refused(call, tmp_path)


@pytest.mark.parametrize("edit", ["constant", "dict", "file", "imported helper"])
@pytest.mark.slow
def test_an_edited_callback_is_refused(edit, tmp_path):
    def call(k, out):
        fn = calling_back(OBJECTIVES[edit](k, tmp_path)["fn"])
        return ec.sweep(ec.Problem(fn, BOX), ec.DE(8), out=out, **SMALL)

    assert_refused(call, tmp_path)


@pytest.mark.parametrize("edit", ALGORITHMS)
@pytest.mark.slow
def test_an_edited_algorithm_is_refused(edit, tmp_path):
    fn = ec.host(bowl) if list(ALGORITHMS).index(edit) % 2 else bowl

    def call(k, out):
        return ec.sweep(ec.Problem(fn, BOX), ALGORITHMS[edit](k), out=out, **SMALL)

    assert_refused(call, tmp_path, "algorithm's code was")


@pytest.mark.slow
def test_an_edited_value_on_the_grid_is_refused_and_namesakes_stay_apart(tmp_path):
    def call(k, out):
        grid = {"optimizer": [optax.adam(2.0), optax.sgd(k * 1e-9)]}
        return ec.sweep(ec.Problem(bowl, BOX), ec.OpenES(4), grid, out=out, **SMALL)

    assert_refused(call, tmp_path, "optimizer=GradientTransformationExtraArgs 2")
    stored = ec.load_results(tmp_path / "out")["fun"]
    assert (stored[0] != stored[1]).any()


@pytest.mark.parametrize("what", ["draws", "algorithm's code"])
def test_another_version_of_the_library_is_refused(what, tmp_path, monkeypatch):
    def call(k, out):
        if k == 2 and what == "draws":
            monkeypatch.setattr(experiment, "DRAWS_VERSION", random.DRAWS_VERSION + 1)
        elif k == 2:
            monkeypatch.setattr("evojax_core.core.convergence._PATIENCE_CLOSE", 21)
        return ec.sweep(ec.Problem(bowl, BOX), ec.DE(8), out=out, until_converged=True, **SMALL)

    assert_refused(call, tmp_path, f"{what} was")


@pytest.mark.parametrize("is_declared", [True, False])
def test_a_function_with_noise_resumes_unless_it_has_moved_beyond_the_noise(is_declared, tmp_path):
    rng = np.random.default_rng(0)

    def call(k, out):
        fn = with_table(k, lambda x, k: bowl(x) + 10 * k + 0.3 * rng.normal())
        return ec.sweep(ec.Problem(ec.host(fn), BOX, noisy=is_declared), ec.DE(8), out=out, **SMALL)

    for _ in range(20):
        call(1, tmp_path / "out")
    assert_refused(call, tmp_path, "at a stored point, the objective was")


def unedited_calls(folder):
    """One of each kind, for the test below."""
    problems = [
        ec.Problem(**{"space": BOX} | OBJECTIVES[edit](1, folder))
        for edit in ("file", "dataclass in args", "constraint")
    ]
    problems += [problem.replace(fn=ec.host(problem.fn)) for problem in problems]
    problems += [ec.Problem(calling_back(imported(1)), BOX), ec.problems.get("ackley", 2)]
    for i, (problem, make) in enumerate(zip(problems, ALGORITHMS.values(), strict=True)):
        yield ec.sweep(problem, make(1), out=folder / str(i), **SMALL)["fun"].values.tolist()


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the new process uses the CPU")
@pytest.mark.slow
def test_the_unedited_calls_resume_in_a_new_process(tmp_path):
    first = list(unedited_calls(tmp_path))
    code = """
import pathlib, sys
from evojax_core.engines.engine import Engine
from tests.test_edits import unedited_calls
Engine.drive = None  # nothing may be computed again
print(list(unedited_calls(pathlib.Path(sys.argv[1]))))
"""
    assert output_of(spawn("-c", code, tmp_path)).strip() == str(first)


def hosted(fn, out, *args, **options):
    return ec.sweep(ec.Problem(ec.host(fn), BOX, args), ec.DE(8), out=out, **SMALL | options)


@pytest.mark.parametrize("edit", [{"bonus": 50}, {"limit": 3.0}])
def test_an_edit_to_a_dict_that_matters_in_part_of_the_box_is_refused(edit, tmp_path):
    table = {"limit": 9.0}

    def fn(x):
        return bowl(x, -1) + 100 * (x[0] > table["limit"]) - table.get("bonus", 0) * (x[1] > 3)

    assert_refused(lambda k, out: table.update(edit if k == 2 else {}) or hosted(fn, out), tmp_path)


def test_scratch_space_logs_switches_and_docstrings_are_no_edits(tmp_path):
    class Simulator:
        def __init__(self):
            self.buffer, self.least, self.is_verbose = np.zeros(2), np.inf, False

        def __call__(self, x, log):
            self.buffer[:], self.least = x, min(self.least, bowl(x))
            log.append(self.least)
            return bowl(self.buffer)

    simulator, log = Simulator(), []
    for runs in (1, 2, 3):
        simulator.is_verbose = runs == 3
        assert hosted(simulator, tmp_path / "state", log, runs=runs)["fun"].size == runs
    for docstring in ("", "'The first coordinate.';"):
        hosted(from_source(f"def made(x): {docstring} return x[0] + 1"), tmp_path / "text")


def test_under_another_python_only_the_values_tell_an_edit(tmp_path, monkeypatch):
    hosted(from_source("def made(x): return x[0] + 1"), tmp_path)
    monkeypatch.setattr(edits, "_PYTHON", "cpython-399")
    with pytest.raises(ec.StorageError, match="at a stored point"):
        hosted(from_source("def made(x): return x[0] + 2"), tmp_path, runs=3)
    assert hosted(from_source("def made(x): return 1 + x[0]"), tmp_path, runs=3)["fun"].size == 3


def test_a_function_can_be_mended_after_a_crash(tmp_path):
    def version(body):
        return from_source(f"def made(x): return {body}")

    with pytest.raises(AttributeError):
        hosted(version("np.summ(x)"), tmp_path)
    with pytest.raises(ZeroDivisionError):
        hosted(version("np.sum(x) if x.sum() > -9 else 1 / 0"), tmp_path)
    mended = version("np.sum(x) if x.sum() > -9 else np.nan")
    with pytest.raises(ec.StorageError, match=r"edited, at 'objective'.*delete function\.json"):
        hosted(mended, tmp_path)
    (tmp_path / "function.json").unlink()
    with pytest.raises(ec.StorageError, match="at a stored point"):
        hosted(version("np.sum(x) + 1"), tmp_path)
    assert hosted(mended, tmp_path).equals(hosted(mended, None))
