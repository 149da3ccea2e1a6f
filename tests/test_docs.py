"""Every Python example in the manual runs, and its assertions hold."""

import re

import matplotlib.pyplot as plt
import pytest

from evojax_core.command.config import read_config
from tests.conftest import ROOT, jaxs_defaults, spawn


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.stem)
@pytest.mark.slow
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(blocks(page, "python"))
    assert "assert " in code
    if "import gymnax" in code:
        pytest.importorskip("gymnax", reason="`make test-slow` installs it")
    with jaxs_defaults():
        exec(compile(code, page.name, "exec"), {"__name__": "__main__"})
    plt.close("all")


@pytest.mark.slow
def test_the_process_pool_runs_as_a_script_without_a_warning(tmp_path):
    (script,) = blocks(ROOT / "docs/expensive.md", "py")
    (tmp_path / "script.py").write_text(script, encoding="utf-8")
    process = spawn(tmp_path / "script.py")
    _, errors = process.communicate()
    assert process.returncode == 0 and "fork" not in errors, errors


def test_config_examples(tmp_path):
    (tmp_path / "model.py").write_text(
        "def cost(x, weight): ...\ndef stress(x): ...\ndef residuals(p, t, y): ...\n"
        "times = counts = weights = [1, 2]\n"
    )
    for text in blocks(ROOT / "docs/command.md", "toml"):
        (tmp_path / "example.toml").write_text(text, encoding="utf-8")
        assert read_config(tmp_path / "example.toml").cases


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
