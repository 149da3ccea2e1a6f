"""Friedman's test, the table of errors, and what a comparison may and may not conclude."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import evojax_core as ec
from evojax_core.analysis import latex, significance
from evojax_core.analysis.contests import contests
from evojax_core.analysis.error_table import WORSE, error_table
from tests.conftest import compiling_nothing
from tests.zoo import bowl_problem

# Demšar (2006), Table 6: the ranks of four classifiers on 14 data sets.
DEMSAR = pd.DataFrame(
    {
        "C4.5": [4, 1, 4, 4, 4, 1, 3, 2.5, 4, 2.5, 4, 3, 4, 3],
        "+m": [3, 2, 1, 1, 2, 2.5, 2, 2.5, 3, 2.5, 2.5, 2, 1, 1],
        "+cf": [2, 3, 2, 3, 3, 4, 4, 4, 2, 2.5, 1, 4, 2, 4],
        "+m+cf": [1, 4, 3, 2, 1, 2.5, 1, 1, 1, 2.5, 2.5, 1, 3, 2],
    }
)
RIVALS = {"good": ec.DE(12, F=0.6), "bad": ec.DE(12, F=1.9)}


def winners(test):
    return {
        (row.better, row.b if row.better == row.a else row.a)
        for row in test.tests.itertuples()
        if row.better
    }


def test_friedman_and_nemenyi_match_demsars_example():
    test = ec.friedman(DEMSAR)
    assert test.mean_ranks[DEMSAR.columns].round(3).tolist() == [3.143, 2.0, 2.893, 1.964]
    assert (test.plain_statistic, test.iman_davenport) == pytest.approx((9.28, 3.69), abs=0.005)
    assert (test.statistic, test.p) == pytest.approx(
        tuple(stats.friedmanchisquare(*DEMSAR.T.values))
    )
    assert test.critical_difference == pytest.approx(1.25, abs=0.005) and not winners(test)
    lenient = ec.friedman(-DEMSAR, alpha=0.1, maximize=True)
    assert lenient.critical_difference == pytest.approx(1.12, abs=0.005)
    assert winners(lenient) == {("+m", "C4.5"), ("+m+cf", "C4.5")}


def test_the_tests_against_a_control_match_demsars_example():
    test = ec.friedman(DEMSAR, control="C4.5")
    np.testing.assert_allclose(-test.tests["z"], [2.342, 0.512, 2.416], atol=0.001)
    # His Table 5(b) has the factor 2.394 for four algorithms.
    assert test.critical_difference == pytest.approx(2.394 * (20 / 84) ** 0.5, abs=0.001)
    assert winners(test) == {("+m", "C4.5"), ("+m+cf", "C4.5")}


def test_friedman_on_ties_and_on_noise():
    tied = ec.friedman(np.zeros((5, 3)))
    assert (tied.p, tied.statistic) == (1, 0) and "no difference" in str(tied)
    tables = np.random.default_rng(0).normal(size=(300, 12, 4))
    tests = [ec.friedman(table, control="0") for table in tables]
    assert 0.02 < np.mean([test.p <= 0.05 for test in tests]) < 0.08
    assert all(test.p <= 0.05 for test in tests if winners(test))


@pytest.mark.parametrize(
    "table,message",
    [
        (DEMSAR.head(1), "two or more problems"),
        (DEMSAR.assign(name="1±0.1"), "name has no number for the problem 0, but '1±0.1'"),
        (DEMSAR.set_axis(range(1, 15)).reset_index(), r"set_index\('index'\)"),
        (DEMSAR.replace(2.5, np.nan), "has no number for the problem 5"),
    ],
)
def test_friedman_refuses_a_bad_table(table, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ec.friedman(table)


def runs_with(errors):
    """Runs of A and B on problems whose optimum is 100."""
    rows = [
        {"algorithm": name, "problem": f"cec2022_{i}", "dim": 10, "class": "c", "run": run}
        | {"fun": 100 + error, "cost": 100 + error, "error": error, "violation": 0.0}
        | {"solved": error <= 1e-8, "runtime": 50 + 50 * (name == "B")}
        for i, pair in enumerate(errors, 1)
        for name, own in zip("AB", pair)
        for run, error in enumerate(own)
    ]
    return pd.DataFrame(rows)


def test_the_table_of_errors_by_hand(tmp_path):
    ramp = np.arange(10.0)
    errors = [
        (1 + ramp, 101 + ramp),
        (101 + ramp, 1 + ramp),
        (ramp * 1e-9, ramp * 1e-10),  # both solved, A sooner
        (7 + ramp * 1e-13, 7 + 1e-11 + ramp * 1e-13),  # one local optimum
        (np.append(np.inf, 1 + ramp[1:]), 2 + ramp),
    ]
    found = contests(runs_with(errors), 1e-8)
    table = error_table(found, 0.05, "A")
    assert table.layout.rows[:4] == [
        ["F1", "5.50e+00 ± 3.03e+00", "1.06e+02 ± 3.03e+00 +"],
        ["F2", "1.06e+02 ± 3.03e+00", f"5.50e+00 ± 3.03e+00 {WORSE}"],
        ["F3", "0.00e+00 ± 0.00e+00", "0.00e+00 ± 0.00e+00 ="],
        ["F4", "7.00e+00 ± 0.00e+00", "7.00e+00 ± 0.00e+00 ="],
    ]
    assert table.layout.rows[4][1] == "6.00e+00 ± 2.74e+00 (1 failed)"
    assert table.layout.bold == {(0, 1), (1, 2), (2, 1), (2, 2), (3, 1), (3, 2), (4, 2)}
    assert [row[1:] for row in table.layout.footer] == [["", "1/3/1"], ["1.60", "1.40"]]
    assert table.layout.caption.startswith("CEC 2022, 10-D.")
    by_speed = significance.verdicts(found, "standing", 0.05, None)
    assert by_speed["better"].tolist() == ["A", "B", "A", "", ""]

    for ending in ("csv", "md", "tex"):
        ec.write_table(table, tmp_path / f"t.{ending}")
    assert pd.read_csv(tmp_path / "t.csv")["verdict"].dropna().tolist()[:3] == [
        "win",
        "loss",
        "tie",
    ]
    assert "**5.50e+00 ± 3.03e+00**" in (tmp_path / "t.md").read_text("utf-8")
    assert (tmp_path / "t.tex").read_text("ascii").count(r"\bfseries") == 7


@pytest.mark.parametrize("tests", [1, 3, 36, 300, 5000])
def test_the_runs_that_are_needed_suffice_and_one_fewer_do_not(tests):
    def has_verdict(n):
        return tests * stats.mannwhitneyu(range(n), range(n, 2 * n)).pvalue <= 0.05

    needed = significance.runs_needed(tests, 0.05)
    assert all(map(has_verdict, range(needed, needed + 20))) and not has_verdict(needed - 1)


def test_too_few_runs_are_announced_before_the_work_and_are_no_tie():
    options = {"problems": bowl_problem().replace(optimum=0), "max_evals": 900}
    with pytest.warns(UserWarning, match="takes runs=4"), pytest.raises(ValueError, match="dtype"):
        ec.compare(RIVALS, runs=3, dtype="float7", **options)  # which stops it before any work
    with pytest.warns(UserWarning, match="runs=3"):
        few = ec.compare(RIVALS, runs=3, **options)
    assert few.table["sr"].tolist() == [1, 0] and few.tests["too_few_runs"].all()
    assert few.classes["ties"].sum() == 0 and few.errors.layout.rows[0][2].endswith("?")
    assert ec.compare(RIVALS, runs=4, **options).tests["better"].tolist() == ["good"]


@pytest.mark.slow
def test_a_control_meets_only_the_others_and_is_stored(tmp_path):
    rivals = RIVALS | {"also bad": ec.DE(12, F=1.8)}
    problems = [bowl_problem(centre).replace(optimum=0) for centre in np.linspace(0, 0.5, 8)]
    found = ec.compare(rivals, problems, control="bad", runs=10, max_evals=900, out=tmp_path)
    assert set(found.tests["a"]) == {"bad"} and len(found.tests) == 16
    assert found.errors.layout.header == ["Problem", "bad", "good", "also bad"]
    assert found.friedman.mean_ranks["good"] == 1 and ("good", "bad") in winners(found.friedman)
    means = found.errors.numbers.pivot(index="problem", columns="algorithm", values="mean")
    assert found.friedman.p == pytest.approx(stats.friedmanchisquare(*means.T.values).pvalue)
    assert repr(ec.Comparison.of(ec.load_results(tmp_path))) == repr(found)
    assert ec.Comparison.of(found.sweeps, control="good").errors.layout.footer[0][2] == "8/0/0"
    with compiling_nothing(), pytest.raises(ValueError, match="Did you mean 'good'"):
        ec.compare(rivals, problems, control="Good")


def test_without_an_optimum_nothing_is_solved_or_unsolved_and_a_maximum_keeps_its_sign():
    problem = bowl_problem(scale=-1, offset=5).replace(maximize=True)
    found = ec.compare(RIVALS, problem, runs=8, max_evals=400)
    assert found.table[["sr", "ert", "error_median"]].isna().all(axis=None)
    assert found.classes["sr"].isna().all() and found.tests["better"].tolist() == ["good"]
    means = [sweep["fun"].mean() for sweep in found.sweeps]
    np.testing.assert_allclose(found.errors.numbers["mean"], means)
    assert found.errors.layout.bold == {(0, 1)} and "final value" in found.errors.layout.caption


def test_the_table_has_the_digits_that_tell_the_best_and_a_grid_adds_no_problems():
    ramp = np.arange(10.0) / 1000
    runs = runs_with([(5003.08 + ramp, 5002.85 + ramp), (1 + ramp, 2 + ramp), (2 + ramp, 3 + ramp)])
    runs.insert(3, "F", np.repeat([0.5, 0.5, 0.8], 20))
    table = error_table(contests(runs.replace("cec2022_3", "cec2022_2")), 0.05, "A", ["F"])
    assert [cell.split()[0] for cell in table.layout.rows[0][1:]] == ["5.0031e+03", "5.0029e+03"]
    assert table.layout.bold == {(0, 2), (1, 1), (2, 1)}
    alike = error_table(
        contests(runs_with([([7.0] * 10, [7.0] * 9 + [7 + 5e-8])]), 1e-8), 0.05, "A"
    )
    assert alike.layout.bold == {(0, 1), (0, 2)} and alike.layout.rows[0][2].startswith("7.00e")
    assert table.ranks.to_dict("index") == {"F1": {"A": 2, "B": 1}, "F2": {"A": 1, "B": 2}}


def test_unequal_budgets_and_a_beaten_optimum_are_announced():
    problem = bowl_problem().replace(optimum=0)
    with pytest.warns(UserWarning, match="12 for bad, 99 for big"), pytest.raises(ValueError):
        ec.compare(RIVALS | {"big": ec.DE(99)}, problem, max_generations=9, dtype="x")
    with pytest.warns(UserWarning, match="beat its optimum=50"):
        ec.study(RIVALS, problem.replace(optimum=50), runs=2, max_evals=900)


@pytest.mark.slow
def test_instances_are_pooled_by_their_errors_and_each_dimension_has_its_budget():
    problems = ec.problems.select("bbob", "bbob-separable", dims=(2, 3), instances=(1, 2, 3))[:12]
    found = ec.compare(RIVALS, problems, runs=4, max_evals={2: 240, 3: 360}, tolerance=None)
    assert found.table["runs"].tolist() == [12] * 8 and set(found.runs["instance"]) == {1, 2, 3}
    assert (found.runs["nfev"] == 120 * found.runs["dim"]).all()
    assert (found.tests["better"] == "good").all()
    np.testing.assert_allclose(
        found.errors.numbers["mean"][0],
        found.runs["error"][:24][found.runs["algorithm"] == "good"].mean(),
    )
    assert found.at(3).friedman.title == "BBOB, 3-D"
    assert [row[0] for row in found.at(3).errors.layout.rows] == ["f1", "f2"]
    with pytest.raises(ValueError, match="no budget for dim 3"):
        ec.compare(RIVALS, problems, max_evals={2: 240})


def test_latex_keeps_text_as_text_and_splits_what_would_not_fit(tmp_path):
    assert latex.escaped(r"(μ+λ) [a] 5% \x -1e-3") == (
        r"($\mu$+$\lambda$) {[}a{]} 5\% \textbackslash{}x $-$1e$-$3"
    )
    table = pd.DataFrame(np.full((90, 30), 0.123456)).add_prefix("column ")
    ec.write_table(table.set_axis([f"row {i}" for i in range(90)]), tmp_path / "t.tex")
    text = (tmp_path / "t.tex").read_text()
    assert text.count(r"\begin{tabular}") == 9 and text.count("0.123") == 90 * 30
    assert text.count("row 89") == 3
