"""Several objectives through every driver."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import moocore
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import evojax_core as ec
from evojax_core.command.app import app
from tests.conftest import compiling_nothing, cpu_only

pytestmark = pytest.mark.xdist_group("pareto")
BOX, SMALL = ec.Box(-1, 2, 3), ec.NSGA2(20)
EVERY = [SMALL, ec.NSGA3(20, variation="de"), ec.SMSEMOA(20, offspring=7, variation="mixed")]


def two_bowls(x, xp=jnp):
    """The front is the line from 0 to 1, on which the roots of the values add up to 3 ** 0.5."""
    return [xp.sum(x**2), xp.sum((x - 1) ** 2)]


def three_bowls(x):
    return np.sum((x - np.eye(3)) ** 2, axis=1)


BOWLS = ec.Problem(two_bowls, BOX, objectives=2, reference=[4, 4])


class Counted:
    def __init__(self, fn, fail_at=None):
        self.fn, self.fail_at, self.seen = fn, fail_at, []

    def __call__(self, x):
        if len(self.seen) == self.fail_at:
            self.fail_at = None
            raise RuntimeError("The licence server is down.")
        self.seen.append(x.copy())
        return self.fn(x)


def rugged(x, scale):
    """It fails in a part of the box, and would win outside it."""
    values = jnp.array([jnp.sum(x**2), -scale * jnp.sum((x - 1) ** 2)])
    values = jnp.where(x[1] > 1.5, jnp.array([-1e9, jnp.nan]), values)
    return jnp.where(jnp.all((x >= -1) & (x <= 2)), values, jnp.array([-1e30, 1e30]))


@pytest.mark.parametrize(
    "algorithm",
    [SMALL, *(pytest.param(each, marks=pytest.mark.slow) for each in (*EVERY[1:], None))],
    ids=lambda algorithm: type(algorithm).__name__,
)
def test_a_front_is_honest_at_any_scale(algorithm):
    options = {"algorithm": algorithm, "constraints": lambda x: 0.25 - x[0], "max_evals": 3011}
    for scale in (1.0, 1e-12, 1e250):
        front = ec.pareto(rugged, BOX, args=(scale,), maximize=[False, True], **options)
        values = np.array([two_bowls(x, np) for x in front.x])
        np.testing.assert_allclose(front.fun, values * [1, -scale], rtol=1e-12)
        assert moocore.is_nondominated(values).all() and (np.diff(values[:, 0]) > 0).all()
        assert (front.x[:, 0] >= 0.25).all() and len(front) >= 15
        assert front.nfev == 3011 and front.stop == "max_evals" and front.success and front.nfail
        assert ec.hypervolume(values, [4, 4]) > 14.05  # random search: 13.96; at most 14.40


@pytest.mark.slow
def test_a_front_without_a_feasible_point_is_empty_and_says_why():
    options = {"algorithm": SMALL, "max_evals": 2000, "args": (1.0,), "maximize": [False, True]}
    front = ec.pareto(rugged, BOX, constraints=lambda x: 2.5 - x[0], **options)
    assert front.x.shape == (0, 3) and front.fun.shape == (0, 2) and not front.success
    assert front.violation == pytest.approx(0.5) and "No feasible point" in front.message
    front = ec.pareto(ec.host(lambda x: [np.nan, 1]), BOX, algorithm=SMALL, max_evals=50)
    assert not len(front.table) and front.nfail == 50 and "finite" in front.message


def test_size_thins_the_front_and_start_points_stay_on_it():
    starts = np.linspace(0, 1, 30)[:, None] * np.ones(3)
    front = ec.pareto(BOWLS, algorithm=SMALL, x0=starts, max_evals=40, size=5)
    np.testing.assert_allclose(front.x[:, 0], np.linspace(0, 1, 5), atol=0.15)
    assert (front.fun[[0, -1]] == [[0, 3], [3, 0]]).all()


@cpu_only
def test_a_run_has_the_same_bits_alone_in_a_sweep_and_watched():
    options = {"seed": 3, "max_evals": 400}
    results = ec.sweep(BOWLS, SMALL, {"crossover_rate": [0.9, 0.5]}, runs=3, **options)
    seen = []
    with compiling_nothing():
        front = ec.pareto(BOWLS, algorithm=SMALL, run=2, callback=seen.append, **options)
    stored = results.sel(crossover_rate=0.9, run=2).dropna("point")
    assert (stored["x"] == front.x).all() and (stored["fun"] == front.fun).all()
    assert stored["hypervolume"] == front.hypervolume == moocore.hypervolume(front.fun, ref=4)
    assert [each.nfev for each in seen] == list(range(20, 401, 20))
    early = ec.pareto(BOWLS, algorithm=SMALL, callback=lambda f: f.hypervolume > 13, **options)
    assert early.stop == "callback" and early.hypervolume > 13 and early.nfev < 400


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", EVERY, ids=lambda algorithm: type(algorithm).__name__)
def test_ask_and_tell_and_run_under_the_users_transformations(algorithm, tmp_path):
    def generation(state, _=None):
        x, state = algorithm.ask(state)
        return algorithm.tell(state, jnp.stack(jax.vmap(two_bowls)(x), axis=1)), None

    state = algorithm.init(ec.run_key(0), BOX)
    with pytest.raises(ValueError, match="objectives="):
        algorithm.tell(algorithm.ask(state)[1], np.zeros((algorithm.rows, 3)))
    state = jax.lax.scan(generation, state, length=200)[0]
    assert ec.hypervolume(state.fitness, [4, 4]) > 14
    ec.save(tmp_path / "state", state)
    loaded = ec.load(tmp_path / "state", like=state)
    assert (generation(loaded)[0].population == generation(state)[0].population).all()

    keys = jax.random.split(jax.random.key(0), 3)
    outcome = jax.jit(jax.vmap(lambda key: ec.run(BOWLS, algorithm, key, max_evals=2000)))(keys)
    assert outcome.fun.shape == (3, 20, 2) and (outcome.nfev == 2000).all()
    assert min(ec.hypervolume(fun, [4, 4]) for fun in outcome.fun) > 14


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [ec.NSGA2(30), ec.NSGA3(30), ec.SMSEMOA(30), None])
def test_the_whole_front_of_a_small_problem_on_bits_is_found(algorithm):
    def leading_ones_trailing_zeros(bits):
        ones = bits.astype(int)
        return jnp.cumprod(ones).sum(), jnp.cumprod(1 - ones[::-1]).sum()

    options = {"maximize": True, "algorithm": algorithm, "max_evals": 10_000}
    front = ec.pareto(leading_ones_trailing_zeros, ec.Bits(12), **options)
    assert front.fun.tolist() == [[i, 12 - i] for i in range(13)]
    assert front.x.dtype == bool and (front.x == np.tri(13, 12, -1, bool)).all()


@pytest.mark.slow
def test_permutations_and_models_are_searched():
    costs = np.random.default_rng(0).uniform(size=(2, 6, 6))
    every = np.array([costs[:, range(6), p].sum(axis=1) for p in itertools.permutations(range(6))])
    table = jnp.asarray(costs)
    front = ec.pareto(lambda p: table[:, jnp.arange(6), p].sum(axis=1), ec.Permutation(6))
    expected = np.sort(moocore.filter_dominated(every), axis=0)
    np.testing.assert_allclose(np.sort(front.fun, axis=0), expected, rtol=1e-6)
    assert (np.sort(front.x) == np.arange(6)).all()

    model = ec.Unbounded({"w": jnp.zeros(3)})
    front = ec.pareto(lambda params: two_bowls(params["w"]), model, max_evals=5000)
    assert front.x["w"].shape == (100, 3) and ec.hypervolume(front, [4, 4]) > 14.4


@pytest.mark.slow
def test_a_host_function_gets_its_options_and_pays_for_no_point_twice():
    space = {"steel": ec.Choice(["mild", "hard"]), "bolts": ec.Box(1, 30, integer=True)}
    calls = []

    def design(x):
        calls.append((x["steel"], x["bolts"]))
        is_hard = x["steel"] == "hard"
        return x["bolts"] * (3 if is_hard else 1), x["bolts"] * (2 if is_hard else 1)

    options = {"objectives": ["cost", "load"], "maximize": [False, True], "max_evals": 40}
    front = ec.pareto(ec.host(design), space, **options)
    assert len(calls) == 40 and len(set(calls)) >= 35
    assert [list(design(point)) for point in front.points] == front.fun.tolist()
    assert list(front.table) == list(front.evaluations) == ["steel", "bolts", "cost", "load"]
    assert front.x["bolts"].dtype.kind == "i" and set(front.x["steel"]) <= {"mild", "hard"}


def test_a_host_run_finds_its_count_and_goes_on_from_its_folder_without_waste(tmp_path):
    options = {"algorithm": SMALL, "max_evals": 90}
    unbroken = Counted(three_bowls)
    expected = ec.pareto(ec.host(unbroken), BOX, **options)
    assert len(unbroken.seen) == expected.nfev == 90 and expected.fun.shape[1] == 3
    assert np.array_equal(expected.evaluations.iloc[:, :3], unbroken.seen)

    seen, limits = [], iter([7, 53])

    def flaky(x):
        if len(seen) == flaky.limit:
            flaky.limit = next(limits, None)
            raise RuntimeError("The licence server is down.")
        seen.append(x)
        return three_bowls(x)

    flaky.limit = next(limits)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="licence"):
            ec.pareto(ec.host(flaky), BOX, out=tmp_path, **options)
    front = ec.pareto(ec.host(flaky), BOX, out=tmp_path, **options)
    assert np.array_equal(np.unique(seen, axis=0), np.unique(unbroken.seen, axis=0))
    assert len(seen) <= 90 + 2  # a changed closure is tested at one stored point
    assert (front.fun == expected.fun).all()
    assert ec.load_evaluations(tmp_path).equals(expected.evaluations)


@pytest.mark.parametrize(
    "vectorized",
    [
        lambda x: np.column_stack([two_bowls(row, np) for row in x]).T,
        lambda x: (np.sum(x**2, axis=1), np.sum((x - 1) ** 2, axis=1)),
        lambda x: [two_bowls(row, np) for row in x],
    ],
)
def test_each_form_of_a_host_function_gives_the_same_front(vectorized):
    # The last two candidates make a square with the two objectives.
    options = {"algorithm": SMALL, "max_evals": 62}
    with ThreadPoolExecutor(3) as pool:
        expected = ec.pareto(ec.host(lambda x: two_bowls(x, np), pool), BOX, **options)
    front = ec.pareto(ec.host(vectorized, vectorized=True), BOX, **options)
    assert front.evaluations.equals(expected.evaluations) and (front.x == expected.x).all()


@pytest.mark.slow
def test_a_square_result_is_never_read_the_wrong_way_round():
    options = {"algorithm": ec.NSGA2(20, offspring=3), "max_evals": 30}
    for turn in (np.asarray, np.transpose):
        fn = ec.host(lambda x, turn=turn: turn([three_bowls(row) for row in x]), vectorized=True)
        front = ec.pareto(fn, BOX, **options)
        assert np.array_equal(front.fun, list(map(three_bowls, front.x)))


@pytest.mark.slow
def test_a_lone_nan_is_a_failure_even_before_the_objectives_are_counted(tmp_path):
    calls = itertools.count()
    fn = Counted(lambda x: np.nan if next(calls) < 25 else three_bowls(x))
    front = ec.pareto(ec.host(fn), BOX, algorithm=SMALL, max_evals=60, out=tmp_path)
    assert len(fn.seen) == 60 and front.nfail == 25
    assert np.array_equal(front.fun, list(map(three_bowls, front.x)))
    assert ec.load_evaluations(tmp_path).equals(front.evaluations)
    assert front.evaluations["fun.2"].isna().sum() == 25


@pytest.mark.slow
def test_labels_are_followed_and_a_useless_reference_is_pointed_out():
    def labelled(x):
        return pd.Series({"gain": -np.sum((x - 1) ** 2), "cost": np.sum(x**2)})

    declared = {"objectives": pd.Index(["cost", "gain"]), "maximize": {"gain": True, "cost": False}}
    reference = pd.Series({"gain": -4, "cost": 4})
    problem = ec.Problem(ec.host(labelled), BOX, reference=reference, **declared)
    front = ec.pareto(problem, algorithm=SMALL, max_evals=400)
    values = np.array([two_bowls(x, np) for x in front.x])
    assert (front.fun == values * [1, -1]).all() and "reference" not in front.message
    assert (
        ec.hypervolume(front, [4, -4]) == front.hypervolume == ec.hypervolume(values, [4, 4]) > 13
    )
    problem = problem.replace(reference=[4, 4])
    assert "No point is better" in ec.pareto(problem, algorithm=SMALL, max_evals=40).message
    with pytest.warns(UserWarning, match="No point is better than the reference"):
        ec.sweep(problem, SMALL, runs=1, max_evals=40)


@pytest.mark.slow
def test_an_interrupted_host_sweep_resumes_and_keeps_its_reference_point(tmp_path):
    def sweep(fn, **options):
        problem = ec.Problem(ec.host(fn), BOX, objectives=3)
        return ec.sweep(problem, SMALL, **{"runs": 2, "max_evals": 90} | options)

    expected, flaky = sweep(three_bowls), Counted(three_bowls, fail_at=135)
    worst = expected["fun"].max(("run", "point"))
    assert ((worst < expected["reference"]) & (expected["reference"] < 1.11 * worst)).all()
    with pytest.raises(RuntimeError, match="licence"):
        sweep(flaky, out=tmp_path)
    assert ec.load_results(tmp_path)["hypervolume"].notnull().values.tolist() == [True, False]
    assert sweep(flaky, out=tmp_path).equals(expected) and len(flaky.seen) <= 180 + 64
    more = sweep(flaky, out=tmp_path, runs=6)
    assert more.isel(run=[0, 1]).equals(expected) and ec.load_results(tmp_path).equals(more)


@pytest.mark.slow
def test_histories_follow_the_indicators_to_their_final_values():
    problem = ec.problems.get("zdt1", 5)
    grid = {"pop_size": [20, 12]}
    results = ec.sweep(problem, SMALL, grid, runs=3, max_generations=60, history=True)
    last = results.isel(generation=-1)
    assert (last["hypervolume_history"] == last["hypervolume"]).all()
    assert (last["igd_plus_history"] == last["igd_plus"]).all()
    assert results["fun"].sel(pop_size=12).count("point").max() == 12
    seen = []
    options = {"algorithm": SMALL, "max_generations": 60, "history": True}
    front = ec.pareto(problem, callback=lambda each: seen.append(each.hypervolume), **options)
    np.testing.assert_allclose(front.history["hypervolume"], seen)
    assert seen[-1] > seen[0] + 0.3
    summary = ec.summary(results)
    assert summary["best"].tolist() == results["hypervolume"].max("run").values.tolist()
    assert (ec.plot.convergence(front).axes[0].lines[0].get_ydata() == seen).all()
    assert ec.plot.convergence(results, value="igd_plus").axes and ec.plot.heatmap(results).axes
    plt.close("all")


@pytest.mark.slow
@pytest.mark.parametrize("indicator", ["hypervolume", "igd_plus"])
def test_a_comparison_finds_the_better_front_at_one_reference_point(indicator):
    algorithms = {"bred": SMALL, "idle": SMALL.replace(crossover_rate=0, mutation_rate=0.01)}
    problem = ec.problems.get("zdt1", 5).replace(reference=None)
    found = ec.compare(algorithms, [problem], runs=8, max_evals=1000, indicator=indicator)
    assert found.tests["better"].tolist() == ["bred"] and found.classes["wins"].tolist() == [1, 0]
    assert (found.sweeps[0]["reference"] == found.sweeps[1]["reference"]).all()
    assert np.diff(found.table["hypervolume_median"]) < 0 < np.diff(found.table["igd_plus_median"])
    for figure in (ec.plot.front(found), ec.plot.convergence(found, "evals")):
        assert [text.get_text() for text in figure.legends[0].texts] == list(algorithms)
    plt.close("all")


def test_fronts_are_drawn_in_two_three_and_more_objectives():
    front = ec.pareto(BOWLS.replace(objectives=["$a$", "b"]), algorithm=SMALL, max_evals=100)
    (ax,) = ec.plot.front(front).axes
    assert (ax.collections[0].get_offsets() == front.fun).all() and ax.get_xlabel() == r"\$a\$"
    assert ec.plot.front({"one": np.eye(3), "other": 1 - np.eye(3)}).axes[0].name == "3d"
    lines = ec.plot.front([[0, 5, 1, 7], [2, 1, 3, 7], [1, 2, 2, 7]]).axes[0].lines
    assert lines[2].get_ydata().tolist() == [0.5, 0.25, 0.5, 0]
    plt.close("all")


CONFIG = """
task = "compare"
runs = 3
[budget]
max_evals = 300
[problem]
function = "model.py:bowls"
lower = -1
upper = 2
dim = 3
objectives = ["=near", "far"]
maximize = [false, true]
[algorithms.genetic]
name = "NSGA2"
pop_size = 20
[algorithms.de]
name = "NSGA2"
pop_size = 20
variation = "de"
"""


@pytest.mark.slow
def test_the_command_runs_reports_and_verifies(tmp_path):
    (tmp_path / "model.py").write_text("def bowls(x): return x @ x, -(x - 1) @ (x - 1)")
    (tmp_path / "config.toml").write_text(CONFIG)
    out = str(tmp_path / "out")
    for line in (["run", str(tmp_path / "config.toml"), "--out", out], ["report", out]):
        done = CliRunner().invoke(app, line, catch_exceptions=False)
        assert done.exit_code == 0 and "measured up to" in done.output, done.output
    assert {"front.png", "convergence.png", "tests.csv"} <= {p.name for p in tmp_path.glob("out/*")}
    assert "6 of 6 runs match" in CliRunner().invoke(app, ["verify", out]).output


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ec.minimize(two_bowls, BOX), "call pareto"),
        (lambda: ec.minimize(BOWLS), "call pareto"),
        (lambda: ec.minimize(jnp.sum, BOX, algorithm=SMALL), "is for several objectives"),
        (lambda: ec.sweep(BOWLS, ec.DE()), "DE is for one objective"),
        (lambda: ec.pareto(jnp.sum, BOX), "use minimize"),
        (lambda: ec.pareto(lambda x: (x[0], x), BOX), "must be one number"),
        (lambda: ec.pareto(two_bowls, BOX, objectives=3), "must return 3 values, but it gave 2"),
        (
            lambda: ec.pareto(two_bowls, BOX, maximize=[True] * 3),
            "maximize must have an item for each",
        ),
        (lambda: ec.pareto(two_bowls, BOX, objectives=["min", "max"]), "maximize="),
        (lambda: ec.pareto(BOWLS, target=0), "one best value"),
        (lambda: BOWLS.replace(reference=[1, 2, 3]), "objectives is 2"),
        (lambda: BOWLS.replace(noisy=True), "one of luck"),
        (lambda: ec.pareto(lambda x: x[:2], ec.Bits(4), algorithm=EVERY[1]), "no differences"),
        (lambda: ec.pareto(lambda x: x, BOX, algorithm=ec.SMSEMOA(5000)), "Use NSGA3"),
        (lambda: ec.compare([SMALL, None], [BOWLS], indicator="igd_plus"), "no front="),
        (lambda: ec.characterize(SMALL, [BOWLS]), "use compare"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


# The medians of 11 runs of pymoo 0.6.2's same algorithm, from `python -m bench.fronts`.
# NSGA-II's runs on DTLZ2 differ too much for a few to tell.
PYMOO = {
    "zdt1": {ec.NSGA2: 0.86971, ec.NSGA3: 0.87045, ec.SMSEMOA: 0.87165},
    "dtlz2": {ec.NSGA3: 0.74478, ec.SMSEMOA: 0.75665},
    "two_bar_truss": {ec.NSGA2: 4576.2, ec.NSGA3: 4548.1, ec.SMSEMOA: 4590.9},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PYMOO)
def test_each_algorithm_is_as_good_as_pymoos(name):
    floors = {kind(): 0.995 * theirs for kind, theirs in PYMOO[name].items()}
    for algorithm, floor in (floors | {None: 0.998 * max(PYMOO[name].values())}).items():
        results = ec.sweep(ec.problems.get(name), algorithm, runs=5, max_evals=25_000)
        assert results["hypervolume"].median() > floor, algorithm


@pytest.mark.slow
def test_with_five_objectives_the_default_is_ahead_of_nsga3():
    problem = ec.problems.get("dtlz2", objectives=5)
    fronts = [ec.pareto(problem, algorithm=each, max_evals=10_000) for each in (None, ec.NSGA3())]
    assert fronts[0].hypervolume > fronts[1].hypervolume > 1.15
