"""A table as cells of text, and its forms for a terminal, Markdown and a notebook."""

import dataclasses
import html
import re
import textwrap
from collections.abc import Callable, Collection, Sequence

from tabulate import tabulate

_SPECIAL = re.compile(r"([\\`*\[\]<>|$&~]|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9]))")  # in Markdown


@dataclasses.dataclass(frozen=True)
class Layout:
    header: list[str]
    rows: list[list[str]]
    keys: int = 0  # how many leading columns say what a row is about
    footer: Sequence[list[str]] = ()
    bold: Collection[tuple[int, int]] = ()  # rows and columns
    caption: str = ""

    def marked_up(self, escape: Callable[[str], str], embolden: str) -> list[list[str]]:
        """The header, the rows and the footer. `embolden` is a format for a bold cell."""
        return [
            [
                (embolden if (i, j) in self.bold else "{}").format(escape(" ".join(text.split())))
                for j, text in enumerate(row)
            ]
            for i, row in enumerate([self.header, *self.rows, *self.footer], -1)
        ]


def as_text(layout: Layout) -> str:
    table = tabulate(layout.marked_up(str, "{} *"), "firstrow", disable_numparse=True)
    caption = textwrap.fill(layout.caption.replace("the best in bold", "* on the best"), 100)
    return "\n".join(filter(None, [caption, table]))


def as_markdown(layout: Layout) -> str:
    def escaped(text: str) -> str:
        return _SPECIAL.sub(r"\\\1", text)

    cells = layout.marked_up(escaped, "**{}**")
    table = tabulate(cells, "firstrow", "github", disable_numparse=True)
    return "\n\n".join(filter(None, [escaped(layout.caption), table])) + "\n"


def as_html(layout: Layout) -> str:
    cells = layout.marked_up(html.escape, "<b>{}</b>")
    table = tabulate(cells, "firstrow", "unsafehtml", disable_numparse=True)
    return f"<p>{html.escape(layout.caption)}</p>{table}"
