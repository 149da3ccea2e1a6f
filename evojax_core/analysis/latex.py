"""Tables as LaTeX that fit a page. They need the packages booktabs and graphicx."""

import itertools
import math
import re
import unicodedata

from evojax_core.analysis.layout import Layout

# A wider table would be scaled down too far to read, and a longer one would run off the page.
_MOST_CHARACTERS, _MOST_ROWS, _GAP = 132, 40, 3
_TO_FIT = r"\noindent\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
_SYMBOLS = {
    **{char: f"\\{char}" for char in "#$%&_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},  # after \\, these would start its options
    **{char: f"${char}$" for char in "<>|"},
    **{
        "\\": r"\textbackslash{}",
        "^": r"\^{}",
        "~": r"\~{}",
        '"': "''",
        "²": "$^2$",
        "µ": r"$\mu$",
    },
    **{"±": r"$\pm$", "\N{MINUS SIGN}": "$-$", "\N{MULTIPLICATION SIGN}": r"$\times$"},
    **{"≤": r"$\le$", "≥": r"$\ge$", "≈": r"$\approx$", "∞": r"$\infty$"},
}
_GREEK = "".join(map(chr, range(0x3B1, 0x3CA))) + "ΓΔΘΛΞΠΣΦΨΩ"


def _greek(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    return "o" if name == "OMICRON" else f"$\\{name.title() if letter.isupper() else name.lower()}$"


_TRANSLATION = str.maketrans(_SYMBOLS | {letter: _greek(letter) for letter in _GREEK})


def escaped(text: str) -> str:
    """Text that pdfLaTeX prints as it is, if it is in Latin or Greek letters."""
    text = re.sub(r"(?:(?<!\S)|(?<=\de))-(?=\d)", "\N{MINUS SIGN}", text)
    return text.translate(_TRANSLATION).replace("--", "-{}-").replace("$$", "${}$")


def as_latex(layout: Layout, name: str) -> str:
    """As many tabulars as it takes. With a caption they are floats, which span two columns."""
    header, *lines = layout.marked_up(escaped, r"{{\bfseries\boldmath {}}}")
    body, footer = lines[: len(layout.rows)], lines[len(layout.rows) :]
    length = math.ceil(len(body) / max(math.ceil(len(body) / _MOST_ROWS), 1))
    pages = [list(page) for page in itertools.batched(body, length or 1, strict=False)] or [[]]
    tabulars = [
        _tabular(columns, [header], page, footer if page is pages[-1] else [])
        for columns in _column_sets(layout)
        for page in pages
    ]
    if not layout.caption:
        return "\n\n\\medskip\n".join(tabulars) + "\n"
    label = re.sub(r"[^\w-]", "-", name, flags=re.ASCII)
    captions = [f"\\caption{{{escaped(layout.caption)}}}\\label{{tab:{label}}}"]
    captions += [f"\\caption{{Table~\\ref{{tab:{label}}}, continued.}}"] * (len(tabulars) - 1)
    return "".join(
        f"\\begin{{table*}}[htbp]\n\\centering\n{caption}\n\\smallskip\n{tabular}\n\\end{{table*}}\n"
        for caption, tabular in zip(captions, tabulars)
    )


def _column_sets(layout: Layout) -> list[list[int]]:
    """Sets of about equal width, each of which starts with the columns that name the rows."""
    widths = [max(map(len, column)) + _GAP for column in zip(layout.header, *layout.rows)]
    keys, ends = list(range(layout.keys)), list(itertools.accumulate(widths[layout.keys :]))
    if not ends:
        return [keys]
    room = max(_MOST_CHARACTERS - sum(widths[: layout.keys]), _MOST_CHARACTERS // 3)
    each = ends[-1] / math.ceil(ends[-1] / room)
    sets = itertools.groupby(
        range(layout.keys, len(widths)), lambda j: (ends[j - layout.keys] - widths[j] / 2) // each
    )
    return [[*keys, *columns] for _, columns in sets]


def _tabular(columns: list[int], *sections: list[list[str]]) -> str:
    inside = "\\midrule\n".join(
        "".join(" & ".join(row[j] for j in columns) + " \\\\\n" for row in section)
        for section in sections
        if section
    )
    return (
        f"{_TO_FIT}\n\\begin{{tabular}}{{{'l' * len(columns)}}}\n\\toprule\n{inside}"
        "\\bottomrule\n\\end{tabular}}"
    )
