"""Choices, nested dicts and boxes with a shape."""

import collections
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from typer.testing import CliRunner

import evojax_core as ec
from evojax_core.command import app
from evojax_core.command.loading import problem_from
from evojax_core.core.spaces import as_space

DE, LAYERS = ec.DE(20), [[64], [64, 64], None, np.tanh]
NESTED = {
    "optimizer": {"name": ec.Choice(["sgd", "adam"]), "rate": ec.Box(1e-4, 1, log=True)},
    "layers": ec.Choice(LAYERS),
    "batch": ec.Choice([128, 32, 64]),
    "w": ec.Box(-1, [[1, 2, 3], [4, 5, 6]]),
}
LABELS = ["optimizer.name", "optimizer.rate", "layers", "batch"]
LABELS += [f"w[{i},{j}]" for i in range(2) for j in range(3)]


def loss(p):
    wrong = (p["optimizer"]["name"] != "adam") + (p["layers"] is not LAYERS[1]) + (p["batch"] != 64)
    return wrong + np.log(p["optimizer"]["rate"] / 0.01) ** 2 + np.sum((p["w"] - np.eye(2, 3)) ** 2)


@pytest.mark.xdist_group("nested")
def test_a_host_function_gets_the_options_themselves_in_its_own_structure():
    seen = []
    fit = ec.minimize(
        ec.host(lambda p: seen.append(p) or loss(p)), NESTED, algorithm=DE, max_evals=4000
    )
    assert fit.fun == loss(fit.x) < 0.01 and fit.x["layers"] is LAYERS[1]
    assert {type(p["batch"]) for p in [*seen, fit.x]} == {int} and fit.x["w"].shape == (2, 3)
    table = fit.evaluations
    assert list(table) == [*LABELS, "fun"] and table["batch"].dtype == np.int64
    assert table["layers"].tolist() == [p["layers"] for p in seen]
    assert table["w[1,2]"].tolist() == [p["w"][1, 2] for p in seen]
    again = ec.minimize(ec.host(loss), NESTED, algorithm=DE, max_evals=1, x0=fit.x)
    assert again.fun == pytest.approx(fit.fun)
    assert pickle.loads(pickle.dumps(fit)).evaluations.equals(table)


@pytest.mark.xdist_group("nested")
def test_a_dataset_has_numbers_as_they_are_and_the_index_of_any_other_option():
    x = ec.sweep(ec.Problem(ec.host(loss), NESTED), DE, runs=1, max_evals=4000)["x"][0]
    assert x["coordinate"].values.tolist() == LABELS
    assert x.sel(coordinate=["optimizer.name", "layers", "batch"]).values.tolist() == [1, 1, 64]


def test_options_keep_their_types_in_the_table_and_in_a_list_of_start_points():
    starts = [{"share": share} for share in (1.0, None, 1)]
    space = {"share": ec.Choice([None, 1, 1.0])}
    fit = ec.minimize(ec.host(lambda p: 0.0), space, algorithm=ec.DE(4), x0=starts, max_evals=3)
    assert list(map(repr, fit.evaluations["share"])) == ["1.0", "None", "1"]


def test_every_option_is_equally_likely_and_ask_gives_the_options():
    de = ec.DE(6000)
    x, _ = de.ask(de.init(jax.random.key(0), {"a": ["x", "y", "z"], "b": ec.Choice([1e3, 0, 1])}))
    for options, drawn in (("xyz", x["a"]), ([0, 1, 1e3], x["b"].tolist())):
        counts = collections.Counter(drawn)
        assert set(counts) == set(options) and all(1850 < n < 2150 for n in counts.values())


@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=pytest.mark.slow)])
def test_a_traced_function_gets_numbers_with_pythons_arithmetic(dtype):
    def fn(p):
        away = abs(10 ** -p["digits"] - 1e-3) + abs(p["drop"] - 0.1) + 1 / p["norm"]
        return away + jnp.where(p["bias"], 0, 1) + jnp.sum(p["m"]["w"].T @ p["m"]["w"])

    space = {"digits": ec.Choice(range(1, 6)), "drop": ec.Choice([0, 0.1, 0.3])}
    space |= {"bias": ec.Choice([True, False]), "norm": ec.Choice(np.array([1, 2, np.inf]))}
    space |= {"m": {"w": ec.Box(0, 0, shape=(2, 2))}}
    x = ec.minimize(fn, space, algorithm=DE, max_evals=2000, dtype=dtype).x
    assert x.pop("m")["w"].shape == (2, 2) and x["bias"] is True
    assert x == {"digits": 3, "drop": 0.1, "bias": True, "norm": np.inf}


def test_other_options_are_refused_for_a_traced_function_with_the_remedy():
    with pytest.raises(TypeError, match=r"optimizer.name has the options.*host\(fn\).*lax.switch"):
        ec.minimize(loss, NESTED)


@pytest.mark.parametrize(
    "make,message",
    [
        (lambda: {"batch": [32, 64]}, r"Choice\(\[32, 64\]\) for one.*or \(32, 64\) for any"),
        (lambda: {"a": {"b": [1e-4, 1, "log"]}}, r"'a.b' is .* Write Choice"),
        (lambda: {"a.b": (0, 1), "a": {"b": (2, 3)}}, "could not tell"),
        (lambda: {"a": (16, 32, 64)}, r"Write Choice\(\(16"),
        (lambda: {"a": {}}, "must be a Box, a Choice"),
        (lambda: {"a": ("sgd", "adam")}, "must be a Box, a Choice"),
        (lambda: ec.Choice("sgd"), "a list of options"),
        (lambda: ec.Choice({"a", "b"}), "no fixed order"),
        (lambda: ec.Choice([]), "at least one"),
        (lambda: ec.Choice([1, 2, 1]), "twice"),
        (lambda: ec.Choice(range(10**9)), "up to 100,000"),
        (lambda: ec.Choice([1, 1 + 1e-12]).rounded("float32"), "cannot keep"),
        (lambda: ec.Choice(["a", "b"]).encode("c"), "not among the options"),
        (lambda: ec.Box(np.zeros((2, 3)), np.ones((3, 2))), "one shape"),
        (lambda: ec.Box(0, [1, 2, 3], shape=(2, 2)), "one shape"),
    ],
)
def test_what_is_unclear_or_wrong_is_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        as_space(make())


def test_the_ways_to_give_a_shape_agree():
    box = ec.Box(0, [1, 2, 3], shape=(2, 3), integer=[[True], [False]])
    assert box == box.replace() == ec.Box(np.zeros((2, 3)), [1, 2, 3], integer=[[True], [False]])
    assert ec.Box(0, 1, (2, 3)) == ec.Box(0, 1, shape=[2, 3]) and ec.Box(0, 1, shape=4) == ec.Box(
        0, 1, 4
    )
    assert box.upper.tolist() == [1, 2, 3] * 2 and box.real().tolist() == [False] * 3 + [True] * 3


@pytest.mark.slow
def test_a_fit_has_errors_in_the_shape_of_its_parameters():
    rng = np.random.default_rng(0)
    x, truth = rng.normal(size=(40, 2)), np.array([[1.0, 2, 3], [4, 5, 6]])
    y = np.tanh(x) @ truth + 0.1 * rng.normal(size=(40, 3))
    space = {"f": ec.Choice([np.sin, np.tanh]), "layer": {"w": ec.Box(-9, 9, (2, 3))}}
    fit = ec.least_squares(ec.host(lambda p: p["f"](x) @ p["layer"]["w"] - y), space)
    variances = np.diag(np.linalg.inv(np.tanh(x).T @ np.tanh(x))) * fit.fun / fit.dof
    assert fit.x["f"] is np.tanh and np.isnan(fit.stderr["f"])
    np.testing.assert_allclose(fit.stderr["layer"]["w"], np.outer(variances**0.5, [1] * 3), 1e-5)


CONFIG = """
runs = 1
algorithm = { name = "DE", pop_size = 20 }
budget = { max_evals = 600 }
[problem]
function = "model.py:loss"
host = true
[problem.space]
dropout = [0, 1]
batch = { options = [32, 64] }
optimizer.name = ["sgd", "adam"]
optimizer.rate = { lower = 1e-4, upper = 1, log = true }
w = { lower = 0, upper = 0, shape = [2, 2] }
"""


@pytest.mark.slow
def test_a_config_has_them_all_and_its_run_verifies(tmp_path):
    code = "abs(p['dropout'] - 0.3) + p['batch'] + len(p['optimizer']['name']) + p['w'][1, 1]"
    (tmp_path / "model.py").write_text(f"def loss(p): return {code}")
    (tmp_path / "tune.toml").write_text(CONFIG)
    for words in (["run", tmp_path / "tune.toml", "--out"], ["verify"]):
        done = CliRunner().invoke(app.app, [*map(str, words), str(tmp_path / "out")])
        assert done.exit_code == 0, done.output
    assert ec.load_results(tmp_path / "out")["fun"].item() == pytest.approx(35, abs=0.01)
    with pytest.raises(ValueError, match=r"batch: is no .* \{ options = \[16, 32, 64\] \}"):
        problem_from({"function": "model.py:loss", "space": {"batch": [16, 32, 64]}}, tmp_path)
