"""A comparison as the results section of a paper: a LaTeX document around its tables and plots."""

from collections.abc import Iterator

from evojax_core.analysis.comparison import Comparison
from evojax_core.analysis.datasets import about_study, by_problem, settings_of
from evojax_core.analysis.headings import headings
from evojax_core.analysis.latex import escaped
from evojax_core.command.outputs import Outputs

_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=2.5cm]{geometry}
\usepackage{flafter}
\usepackage{booktabs}
\usepackage{graphicx}
\begin{document}
\section{Results}
"""
_CAPTIONS = {
    "critical_difference": "Mean ranks over the problems, where 1 is the best.",
    "ecdf_targets": (
        "The share of targets for the error that the runs have reached, against their evaluations "
        "per dimension, over the problems whose optimum is known. There are five targets in each "
        "decade."
    ),
    "convergence": (
        "The best result so far against the evaluations: the median over the runs, in a band "
        "between their quartiles."
    ),
}


def document(sections: dict[str, Comparison], outputs: Outputs) -> str:
    """It names the files that `outputs` has written."""
    parts = (
        part for suffix, section in sections.items() for part in _section(suffix, section, outputs)
    )
    return _PREAMBLE + "\n\n".join(parts) + "\n\\end{document}\n"


def _section(suffix: str, comparison: Comparison, outputs: Outputs) -> Iterator[str]:
    title = headings([labels for labels, _ in by_problem(comparison.sweeps)])[0]
    if title:
        yield f"\\subsection{{{escaped(title)}}}"
    yield escaped(_protocol(comparison))
    if len(comparison.errors.ranks) > 1:
        yield escaped(str(comparison.friedman))
    yield f"\\input{{{outputs.names[f'errors{suffix}.tex']}}}"
    for name, caption in _CAPTIONS.items():
        files = [outputs.names.get(f"{name}{suffix}.{ending}") for ending in ("pdf", "png")]
        if file := next(filter(None, files), None):
            width = r"\linewidth" if name == "convergence" else r"0.75\linewidth"
            yield (
                "\\begin{figure}[htbp]\n\\centering\n"
                f"\\includegraphics[width={width},height=0.85\\textheight,keepaspectratio]{{{file}}}\n"
                f"\\caption{{{escaped(f'{title}. ' * bool(title) + caption)}}}\n"
                f"\\label{{fig:{name}{suffix}}}\n\\end{{figure}}"
            )
    yield r"\clearpage"


def _protocol(comparison: Comparison) -> str:
    settings = [settings_of(sweep) for sweep in comparison.sweeps]
    instances = {len(each) for _, own in by_problem(comparison.sweeps) for each in own.values()}
    text = f"Each algorithm made {settings[0]['runs']} independent runs on each "
    text += "problem" if instances == {1} else f"of {_span(instances)} instances of each problem"
    for key, unit in (("max_evals", "evaluations"), ("max_generations", "generations")):
        if limits := {each["budget"][key] for each in settings} - {None}:
            text += f", with at most {_span(limits)} {unit}"
    text += "."
    tolerance, budget = about_study(comparison.sweeps[0])["tolerance"], settings[0]["budget"]
    if budget["max_evals"] is None:
        used = comparison.runs.groupby("algorithm", sort=False)["nfev"].max()
        text += f" That gave {', '.join(f'{a} up to {n:,}' for a, n in used.items())} evaluations."
    if tolerance is not None and (optimum := settings[0]["problem"]["optimum"]) is not None:
        is_at_tolerance = budget["target"] in (optimum + tolerance, optimum - tolerance)
        text += f" A run stopped once its error was at most {tolerance:g}." * is_at_tolerance
    if budget["until_converged"]:
        text += " A run stopped early if its population had collapsed and it no longer improved."
    return text


def _span(numbers: set[int]) -> str:
    return " to ".join(f"{n:,}" for n in sorted({min(numbers), max(numbers)}))
