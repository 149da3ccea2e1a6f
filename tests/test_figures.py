"""What the figures of a study draw, and how they behave in files and in a notebook."""

import io
import os

import jax.numpy as jnp
import matplotlib.pyplot as plt
import nbclient
import nbformat
import numpy as np
import pytest

import evojax_core as ec
from tests.conftest import ROOT
from tests.test_comparison import DEMSAR, RIVALS
from tests.zoo import bowl_problem

BOWL = bowl_problem().replace(optimum=0)


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def found():
    problems = [BOWL, bowl_problem(offset=50).replace(optimum=50, name="raised")]
    return ec.compare(RIVALS, problems, runs=8, max_evals=900, history=True)


@pytest.mark.slow
@pytest.mark.parametrize("draw", [ec.plot.convergence, ec.plot.diversity])
def test_population_sizes_are_drawn_against_evaluations_and_end_with_their_runs(draw):
    grid, budget = {"pop_size": [12, 60]}, {"max_evals": 600, "until_converged": False}
    results = ec.sweep(BOWL, ec.DE(F=0.6), grid, runs=3, history=True, **budget)
    ax = draw(results).axes[0]
    assert ax.get_xlabel() == "evaluations"
    assert [line.get_xdata()[[0, -1]].tolist() for line in ax.lines] == [[12, 600], [60, 600]]
    assert [line.get_xdata()[-1] for line in draw(results, "generation").axes[0].lines] == [49, 9]


def test_a_comparison_has_a_panel_of_errors_for_each_problem(found):
    figure = ec.plot.convergence(found)
    assert [ax.get_title() for ax in figure.axes] == ["bowl", "raised"]
    assert figure.get_suptitle() == "3-D"
    last = figure.axes[1].lines[1].get_ydata()[-1]
    assert last == pytest.approx(found.sweeps[3]["fun"].median() - 50)
    good, bad = figure.axes[0].lines
    assert good.get_linestyle() != bad.get_linestyle() and good.get_marker() != bad.get_marker()


def test_the_ecdf_over_targets_counts_as_coco_does(found):
    line = ec.plot.ecdf(found, "coco").axes[0].lines[1]
    targets = np.logspace(2, -6, 41)  # those below the tolerance cannot be reached
    errors = np.vstack([found.sweeps[1]["best_f"], found.sweeps[3]["best_f"] - 50])
    evals = found.sweeps[1]["evals"].values[0]
    for per_dim, share in line.get_xydata()[[500, 800, -1]]:
        so_far = errors[:, np.flatnonzero(evals <= 3 * per_dim)[-1]]
        assert share == pytest.approx(np.mean(so_far[:, None] <= targets))
    hardest = ec.plot.ecdf(found, [1e-6]).axes[0].lines[0]
    np.testing.assert_array_equal(
        hardest.get_xydata(), ec.plot.ecdf(found).axes[0].lines[0].get_xydata()
    )
    with pytest.raises(ValueError, match="at least 1e-06"):
        ec.plot.ecdf(found, [1, 1e-8])


def test_the_ecdf_of_a_grid_has_a_curve_for_each_cell():
    sweeps = ec.study({"DE": ec.DE(12)}, BOWL, grid={"F": [0.6, 1.9]}, runs=8, max_evals=900)
    solved = (sweeps[0]["stop"] == "target").mean("run").values.tolist()
    assert solved[0] > 0.5 > solved[1]
    for given in (sweeps, ec.trials(sweeps)):
        figure = ec.plot.ecdf(given)
        assert [text.get_text() for text in figure.legends[0].texts] == ["F = 0.6", "F = 1.9"]
        assert [line.get_ydata()[-1] for line in figure.axes[0].lines] == solved


def test_colours_are_not_spent_on_differences_that_matter_to_nobody():
    results = ec.sweep(BOWL, ec.DE(12), {"F": [0.4, 0.6, 0.8]}, runs=1, max_evals=24)
    results["fun"][:, 0] = [1e-36, 0.1, 37]
    least, middle, most = ec.plot.heatmap(results).axes[0].images[0].norm([1e-36, 0.1, 37])
    assert least == 0 and most - middle > 0.25


def test_the_critical_difference_diagram_of_demsars_example():
    def bars(**options):
        lines = ec.plot.critical_difference(ec.friedman(DEMSAR, **options)).axes[0].lines
        return [line.get_xdata().round(2).tolist() for line in lines if line.get_linewidth() > 3]

    assert bars(alpha=0.1) == [[1.96, 2.89], [2.89, 3.14]]  # his Figure 1(a)
    assert bars() == [[1.96, 3.14]] and bars(control="C4.5") == [[2.89, 3.14]]


def test_a_pdf_has_no_type_3_fonts(found):
    ec.plot.critical_difference(found).savefig(file := io.BytesIO(), format="pdf")
    assert b"/Type3" not in file.getvalue() and b"/FontFile2" in file.getvalue()


@pytest.mark.slow
def test_none_among_numbers_leaves_them_numbers(tmp_path):
    problem = ec.Problem(lambda x: jnp.sum(x**2), [(-1, 1)] * 2)
    options = {"runs": 2, "max_generations": 9, "out": tmp_path, "history": True}
    first = ec.sweep(problem, ec.CMAES(), {"sigma": [None, 1e-9]}, **options)
    assert first["sigma"].dtype == float and ec.best(first).settings == {"sigma": None}
    ec.sweep(problem, ec.CMAES(), {"sigma": [0.2, None]}, **options)
    stored = ec.load_results(tmp_path)
    assert stored.sizes["sigma"] == 3 and (stored["nfev"] > 0).all()
    assert (stored["fun"].sel(sigma=[np.nan, 1e-9]).values == first["fun"].values).all()
    assert ec.plot.convergence(first).legends[0].texts[0].get_text() == "sigma = None"


@pytest.mark.slow
def test_a_notebook_shows_each_plot_once_and_a_bar_without_widgets():
    cells = [
        "import sys; sys.modules['ipywidgets'] = None\nimport evojax_core as ec",
        "found = ec.sweep(ec.problems.get('sphere', 2), ec.DE(8), {'F': [.5, .8]}, progress=True)",
        "ec.plot.heatmap(found)",
        "figure = ec.plot.heatmap(found)",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    environment = {k: v for k, v in os.environ.items() if k != "MPLBACKEND"}
    nbclient.NotebookClient(notebook).execute(env=environment | {"PYTHONPATH": str(ROOT)})
    bar, *plots = (cell.outputs for cell in notebook.cells[1:])
    assert len(bar) == 1 and "100% of 50 runs" in bar[0]["data"]["text/html"]
    assert [sum("image/png" in each.get("data", {}) for each in own) for own in plots] == [1, 1]
