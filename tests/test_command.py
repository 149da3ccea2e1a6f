import contextlib
import os
import re

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import evojax_core as ec
from evojax_core.command import app, cache
from evojax_core.command.config import read_config
from tests.conftest import IS_WIDE, ROOT, compiling_nothing, contents, cpu_only, output_of, spawn

DEMO = ROOT / "configs/de_grid_ackley.toml"
SMALL = '[problem]\nname = "sphere"\ndim = 2\n[algorithm]\nname = "DE"\n'


@pytest.fixture
def command(monkeypatch):
    monkeypatch.setattr(app, "cached_compilations", contextlib.nullcontext)
    return lambda *args: CliRunner().invoke(app.app, list(map(str, args)), catch_exceptions=False)


@pytest.fixture
def run(command, tmp_path):
    def run(text):
        (tmp_path / "config.toml").write_text(text, encoding="utf-8", newline="")
        return command("run", tmp_path / "config.toml", "--out", tmp_path / "out")

    return run


@cpu_only
@pytest.mark.slow
def test_the_demo_then_report_and_verify(command, tmp_path):
    shown = command("run", DEMO, "--out", tmp_path)
    assert shown.exit_code == 0 and "median" in shown.stdout
    results, table = ec.load_results(tmp_path), pd.read_csv(tmp_path / "summary.csv")
    assert table["median"].values == pytest.approx(results["fun"].median("run").values.ravel())
    for name in ("summary.csv", "heatmap.png", "convergence.png", "diversity.png"):
        (tmp_path / name).unlink()
    assert command("report", tmp_path).exit_code == 0 and len(list(tmp_path.glob("*.png"))) == 4
    assert "8 of 8 runs match" in command("verify", tmp_path).stdout
    (results.assign(fun=results["fun"] * (1 + 1e-15))).to_netcdf(tmp_path / "results.nc")
    assert (shown := command("verify", tmp_path)).exit_code == 1 and "0 of 8" in shown.stdout


@pytest.mark.slow
def test_a_second_run_compiles_nothing_and_the_cache_mends_and_prunes_itself(tmp_path):
    environment = {"XDG_CACHE_HOME": str(tmp_path), "JAX_EXPLAIN_CACHE_MISSES": "1"}
    (tmp_path / "small.toml").write_text(f"history = false\n{SMALL}")

    def misses(out):
        line = "-m", "evojax_core", "run", tmp_path / "small.toml", "--out", tmp_path / out
        process = spawn(*line, **environment)
        said = process.communicate()[1]
        assert process.returncode == 0 and "Error reading" not in said
        return said.count("PERSISTENT COMPILATION CACHE MISS")

    assert misses("first") > 0
    for entry in (tmp_path / "evojax-core").iterdir():
        entry.write_bytes(entry.read_bytes()[:99])
    with (stale := tmp_path / "evojax-core/jit_old-0-cache").open("wb") as file:
        file.truncate(cache.MAX_BYTES)
    os.utime(stale, (0, 0))
    assert misses("second") > 0 == misses("third") and not stale.exists()


@pytest.mark.parametrize("path", sorted(DEMO.parent.glob("*.toml")), ids=lambda path: path.stem)
def test_shipped_configs_read_the_same_as_windows_saves_them(path, tmp_path):
    (tmp_path / "c.toml").write_text(path.read_text("utf-8"), encoding="utf-8-sig", newline="\r\n")
    clean, saved = read_config(path), read_config(tmp_path / "c.toml")
    assert (saved.algorithms, saved.options) == (clean.algorithms, clean.options)
    assert len(saved.cases) == len(clean.cases) > 0


@cpu_only
@pytest.mark.slow
def test_the_users_own_function_constraint_and_operator(run, command, tmp_path):
    (tmp_path / "my model.py").write_text(
        "def cost(p, goal): return (p['a'] - goal) ** 2 + p['n']\n"
        "def limit(p): return p['a'] - 1\n"
        "def stay(x, parent, domain, rng): return domain.clip(x)\n"
    )
    shown = run(
        'runs = 2\n[problem]\nfunction = "my model.py:cost"\nargs = [3.0]\n'
        'constraints = "my model.py:limit"\n'
        "space = { a = [-5, 5], n = { lower = 2, upper = 9, integer = true } }\n"
        '[algorithm]\nname = "DE"\nrepair = "my model.py:stay"\n'
        "[design]\nn = 3\nranges = { F = { lower = 0.5, upper = 0.8 }, pop_size = [30] }\n"
    )
    assert shown.exit_code == 0 and (tmp_path / "out/sensitivity.png").exists()
    assert ec.load_results(tmp_path / "out")["x"].values == pytest.approx(
        np.tile([1, 2], (3, 2, 1))
    )
    assert "6 of 6" in command("verify", tmp_path / "out").stdout


@pytest.mark.slow
def test_studies(run, command, tmp_path):
    problems = 'problems = [{ name = "sphere", dim = 2, published = { sr = 0.9 } }]\n'
    assert run(f'task = "characterize"\n{problems}[algorithm]\nname = "DE"\n').exit_code == 0
    table = pd.read_csv(tmp_path / "out/summary.csv")
    assert table[["sr", "published_sr"]].values.tolist() == [[1, 0.9]]
    rivals = '[algorithms]\n"=a" = { name = "DE" }\nb = { name = "DE", F = 1 }'
    compare = f'task = "compare"\n{problems}{rivals}'
    assert "different experiment" in run(compare).stderr
    assert command("run", tmp_path / "config.toml", "--out", tmp_path / "other").exit_code == 0
    assert pd.read_csv(tmp_path / "other/tests.csv")["better"].tolist() == ["'=a"]
    assert (tmp_path / "other/ecdf.png").exists() and (tmp_path / "other/classes.tex").exists()


@pytest.mark.parametrize(
    "text,message",
    [
        ("rnus = 3\n" + SMALL, "Did you mean 'runs'"),
        ('runs = "3"\n' + SMALL, "runs must be a whole number"),
        ("seed = true\n" + SMALL, "seed must be a whole number"),
        ("problems = []\n[algorithms]", 'needs task = "compare"'),
        ('task = "characterize"\nproblems = [{ class = ["bbob", "cec2022"] }]', "in all of"),
        ('task = "characterize"\nproblems = [{ class = "bbob", instances = 15 }]', "[1, 2, 3]"),
        ("alpha = 0.1\n" + SMALL, 'needs task = "compare"'),
        (SMALL + "CR = 7", "[algorithm]: CR must be in [0, 1]"),
        (SMALL + "runs = 7", "[algorithm]: Unknown DE setting 'runs'"),
        (SMALL + "F = 0,5", "line 6"),
        (SMALL + "[grid]\nCr = [0.5]", "Did you mean 'CR'"),
        (SMALL + "[grid]\nF = { from = 0, to = 1 }", "[grid]: F: steps must be a whole number"),
        (SMALL + "[budget]\nmax_evals = -1", "[budget]: max_evals must be at least 1"),
        (SMALL.replace("dim", "dims"), "[problem]: Unknown key 'dims'"),
        (SMALL.replace('name = "sphere"', 'function = "gone.py:f"'), "there is no file"),
        ("", "needs one [problem]"),
        (
            SMALL
            + "[grid]\n"
            + "".join(f"{k} = {{ from = 0, to = 1, steps = 1e6 }}\n" for k in ("F", "CR")),
            "1,000,000 F x 1,000,000 CR",
        ),
    ],
)
def test_a_bad_config_is_refused_by_name_before_any_work(run, tmp_path, text, message):
    with compiling_nothing():
        shown = run(text)
    assert shown.exit_code == 2 and message in shown.stderr and not (tmp_path / "out").exists()


def test_list_shows_problems_and_settings():
    shown = output_of(spawn("-m", "evojax_core", "list"))
    assert all(name in shown for name in (*ec.problems.names(), "LSHADE", "pop_size", "[0, 1]"))


@pytest.mark.slow
def test_the_users_own_files_survive_and_the_reports_are_replaced(run, command, tmp_path):
    out, config = tmp_path / "out", f"runs = 2\n{SMALL}[grid]\nF = [0.5, 0.8]\n"
    out.mkdir()
    for name in ("summary.md", "summary.csv", "heatmap.png"):
        (out / name).write_text("mine")
    assert "Kept your summary.md" in run(config).stdout
    (out / "summary.tex").write_text("mine")  # an edit to a file that the report wrote
    assert run(config.replace("runs = 2", "runs = 3")).exit_code == 0
    assert command("report", out).exit_code == 0
    mine = {path.name for path in out.glob("*.*") if path.read_bytes() == b"mine"}
    assert mine == {"summary.md", "summary.csv", "summary.tex", "heatmap.png"}
    assert pd.read_csv(out / "summary-1.csv")["runs"].tolist() == [3, 3]
    assert not list(out.glob("*-2.*")) and not list(out.glob("convergence-*"))


def test_problems_with_like_names_get_a_plot_each(run, tmp_path):
    (tmp_path / "f.py").write_text("def f(x): return x[0]")
    entry = '{{ function = "f.py:f", name = "{}", lower = [0], upper = [1], optimum = 0 }}'.format
    problems = ", ".join(map(entry, ["C+", "C-", "c+"]))
    text = f'task = "characterize"\nruns = 2\nproblems = [{problems}]\n[algorithm]\nname = "DE"'
    assert (
        run(f"history = false\n{text}\n[grid]\nF = [0.5]\n[budget]\nmax_evals = 9").exit_code == 0
    )
    assert len({path.name.lower() for path in (tmp_path / "out").glob("heatmap*")}) == 3


@cpu_only
@pytest.mark.slow
def test_an_interrupted_folder_is_reported_and_verified(run, command, tmp_path):
    run(f"runs = 2\n{SMALL}[grid]\npop_size = [10, 20]\n")
    (tmp_path / "out/results.nc").unlink()
    tile = next((tmp_path / "out/tiles").iterdir())
    left = 4 - len(np.load(tile)["fun"])
    tile.unlink()
    assert f"Only {left} of 4 runs" in command("report", tmp_path / "out").stdout
    assert f"{left} of {left} runs match" in command("verify", tmp_path / "out").stdout


@pytest.mark.slow
def test_one_config_writes_a_papers_results(run, command, tmp_path):
    shown = run(
        'task = "compare"\ncontrol = "μ_1"\nruns = 2\nfigures = ["PDF", ".svg"]\n'
        'problems = [{ class = ["cec2022", "cec-hybrid"] }]\n'
        '[algorithms]\n"μ_1" = { name = "DE", pop_size = 16 }\n'
        'b = { name = "DE", pop_size = 16, F = 1 }\n'
        "[budget]\nmax_evals = { 10 = 320, 20 = 640 }\n"
    )
    out = tmp_path / "out"
    assert shown.exit_code == 0 and "takes runs=5" in shown.stderr and not list(out.glob("*.png"))
    paper = (out / "results.tex").read_text("ascii")
    named = re.findall(r"\{(\w+\.(?:tex|pdf))\}", paper)
    assert len(named) == 8 and all((out / name).exists() for name in named)
    assert "CEC 2022, 20-D" in paper and "at most 640 evaluations" in paper
    assert (out / "critical_difference_10D.svg").exists()
    before = contents(out)
    assert command("report", out, "--figures", "pdf,svg").exit_code == 0 and contents(out) == before
    assert "8 of 8" in command("verify", out).stdout or IS_WIDE


@pytest.mark.slow
def test_a_grid_study_gets_heat_maps(run, tmp_path):
    assert run(f'task = "characterize"\nruns = 3\n{SMALL}[grid]\nF = [0.5, 0.8]\n').exit_code == 0
    wanted = {"heatmap.png", "heatmap_evaluations.png", "ecdf.png", "ecdf_targets.png"}
    assert wanted <= {path.name for path in (tmp_path / "out").iterdir()}
