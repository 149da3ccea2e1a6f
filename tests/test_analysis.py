from pathlib import Path

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import evojax_core as ec
from evojax_core.analysis import significance
from evojax_core.analysis.contests import contests

# 100 runs a row of an independent implementation of the published protocol.
REFERENCE = pd.read_csv(Path(__file__).parent / "data/de_characterization_reference.csv")
SPHERE = ec.problems.get("sphere", 3)


@pytest.mark.slow
def test_a_subset_of_the_published_table():
    rows = REFERENCE.set_index(["function", "dim"]).loc[
        [("sphere", 30), ("easom", 2), ("schwefel_1_2", 10), ("hartman_6", 6), ("rosenbrock", 10)]
    ]
    cases = [
        (ec.problems.get(*key), {"pop_size": row.pop_size, "CR": row.cr})
        for key, row in rows.iterrows()
    ]
    table = ec.characterize(ec.DE(F=0.9, donors="independent"), cases, runs=100)
    np.testing.assert_allclose(table["sr"], rows["sr"], atol=0.15)
    np.testing.assert_allclose(table["cpem_solved"], rows["cpem_solved_mean"], rtol=0.1)
    np.testing.assert_allclose(table["gne_mean"][0], rows["gne_mean"].iloc[0], rtol=0.05)
    textbook = ec.characterize(ec.DE(F=0.9), cases[:1])
    assert textbook["cpem_solved"][0] > 1.1 * rows["cpem_solved_mean"].iloc[0]


def runs_table(algorithm="A", **columns):
    defaults = {"violation": 0.0, "cpem": 0.0, "gne": 0.0, "fun": 0.0, "cost": 0.0}
    labels = {"algorithm": algorithm, "problem": "p", "class": "c", "run": 0}
    return pd.DataFrame(labels | defaults | columns)


def test_measures_by_hand():
    runs = runs_table(
        solved=[True, True, True, False], runtime=[100, 200, 300, 1000], cpem=[1, 2, 3, 1e200]
    )
    row = ec.summarize(runs).iloc[0]
    assert (row["sr"], row["cpem_solved"]) == (0.75, 2) and row["ert"] == pytest.approx(1600 / 3)
    # Wilson: (3 + z^2/2 -+ z sqrt(3/4 + z^2/4)) / (4 + z^2)
    assert (row["sr_low"], row["sr_high"]) == pytest.approx((0.30064, 0.95441), abs=1e-5)
    assert row["cpem_std"] == pytest.approx(1e200 * 3**0.5 / 4)


def test_rank_statistics_by_hand():
    # One of the C(6, 3) = 20 orders is this extreme, on each side.
    assert significance.rank_test([1, 2, 3], [4, 5, 6]) == pytest.approx((0.1, 1.0))
    # Of the 9 pairs, the first is lower in 6 and tied in 2.
    assert significance.rank_test([1, 2, 4], [2, 4, 5])[1] == pytest.approx(7 / 9)
    assert significance.rank_test([1, 1], [1, 1]) == (1.0, 0.5)
    np.testing.assert_allclose(
        significance.holm([0.01, 0.04, 0.03, 0.005]), [0.03, 0.06, 0.06, 0.02]
    )


def test_runs_rank_by_runtime_then_feasibility_then_value():
    runs = runs_table(
        solved=[False, True, False, True, False, False],
        runtime=[9, 7, 9, 3, 9, 9],
        cost=[5, 0, np.nan, 1e-7, -8, 5],
        violation=[0, 0, 0, 0, 1, 0],
    )
    assert contests(runs)[0][1]["standing"].tolist() == [3.5, 2, 6, 1, 5, 3.5]


def test_one_algorithm_differs_from_itself_no_more_often_than_the_level():
    sweeps = ec.study(
        {"A": ec.DE(10), "B": ec.DE(10)}, [SPHERE], runs=8000, max_evals=700, history=False
    )
    runs = ec.trials(sweeps)
    assert 0.1 < runs["solved"].mean() < 0.9
    tests = significance.verdicts(
        contests(runs.assign(problem=runs["run"] // 20)), "standing", 0.05, None
    )
    assert 0.02 < (tests["p"] <= 0.05).mean() <= 0.05 + 2 * (0.05 * 0.95 / 400) ** 0.5
    assert (tests["better"] == "").all()


@pytest.mark.slow
def test_a_real_difference_is_found_and_summarised_by_class():
    problems = [SPHERE, ec.problems.get("matyas")]
    found = ec.compare({"slow": ec.DE(20, F=1.0), "$quick$": ec.DE(20)}, problems, max_evals=5000)
    assert found.tests["better"].tolist() == ["$quick$"] * 2 and (found.tests["a12"] < 0.1).all()
    assert (
        found.classes[["wins", "losses", "mean_place"]].values.tolist()
        == [[0, 1, 2], [1, 0, 1]] * 2
    )
    with pytest.raises(TypeError, match="compare's result"):
        ec.plot.ecdf(ec.sweep(SPHERE, ec.DE(20), runs=2, max_evals=5000))
    line = ec.plot.ecdf(found).axes[0].lines[1]
    assert line.get_ydata()[-1] == found.runs.query("algorithm == '$quick$'")["solved"].mean()


@pytest.mark.slow
def test_the_best_population_size_at_equal_budgets():
    table = ec.characterize(ec.DE(), [SPHERE], {"pop_size": [4, 20, 200]}, max_evals=4000)
    assert table["sr"].tolist() == [0, 1, 0]
    assert ec.best_settings(table)["pop_size"].tolist() == [20]
    assert table["improving"][2] > 15
    assert table["collapsed"][0] > 15
    with pytest.raises(ValueError, match="needs an optimum"):
        ec.characterize(ec.DE(), [ec.Problem(jnp.sum, [(0, 1)])])


@pytest.mark.slow
def test_each_diagnosis():
    problem = ec.problems.get("rastrigin", 10)
    cases = {
        "solved": (ec.DE(20, CR=0.0), 2000),
        "improving": (ec.DE(20, CR=0.0), 100),
        "collapsed": (ec.DE(20, F=0.1), 2000),
    }
    for name, (de, generations) in cases.items():
        found = ec.diagnose(ec.sweep(problem, de, max_generations=generations, history=True))
        assert (found == name).mean() >= 0.8, name
    plateau = problem.replace(fn=lambda x: 1 + 0 * x[0])
    found = ec.diagnose(ec.sweep(plateau, ec.DE(20, F=0.9), max_generations=200, history=True))
    assert (found == "stagnant").all()


def test_text_stays_text_in_tables(tmp_path):
    table = pd.DataFrame({"name": ["=SUM(A1)", "a|b_c & 5%"], "value": [-1.5, 1 / 3]})
    for ending in ("csv", "md", "tex"):
        ec.write_table(table, tmp_path / f"t.{ending}")
    back = pd.read_csv(tmp_path / "t.csv")
    assert back["name"][0] == "'=SUM(A1)" and back["value"].tolist() == [-1.5, 1 / 3]
    assert r"a\|b_c \& 5%" in (tmp_path / "t.md").read_text()
    assert r"b\_c \& 5\%" in (tmp_path / "t.tex").read_text()


def test_plots_draw_the_data_and_keep_text_as_text():
    problem = ec.problems.get("ackley", 2).replace(name=r"cost in $\oops$")
    grid, history = {"F": [0.3, 0.5, 0.8], "CR": [0.1, 0.9]}, ec.History(snapshots=[0, 9])
    results = ec.sweep(problem, ec.DE(10), grid, runs=5, max_generations=20, history=history)
    heat, curves = ec.plot.heatmap(results), ec.plot.convergence(results)
    spread, members = ec.plot.diversity(results), ec.plot.population(results, problem, F=0.5, run=2)
    np.testing.assert_array_equal(heat.axes[0].images[0].get_array(), results["fun"].median("run"))
    for figure, name in ((curves, "best_f"), (spread, "spread")):
        np.testing.assert_allclose(
            figure.axes[1].lines[2].get_ydata(), results[name][2, 1].median("run")
        )
    np.testing.assert_array_equal(
        members.axes[1].collections[-1].get_offsets(), results["population"][1, 0, 2, 1]
    )
    for figure in (heat, curves, spread, members):
        figure.canvas.draw()
    plt.close("all")
    with pytest.raises(ValueError, match="history=True"):
        ec.plot.convergence(results[["fun"]])


def test_failed_and_infeasible_runs_count_as_the_worst_in_summaries():
    results = ec.sweep(SPHERE, ec.DE(20), runs=5, max_evals=5000)
    results["fun"][:] = [1, 2, np.nan, -7, 3]
    results["feasible"][3] = False
    assert ec.summary(results).iloc[0][["best", "median", "worst"]].tolist() == [1, 3, np.inf]
