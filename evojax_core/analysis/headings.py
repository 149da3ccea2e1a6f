"""Plain names for problems in tables and figures, such as "CEC 2022 F3, 10-D"."""

import re
from collections.abc import Sequence
from typing import Any

_IN_SUITE = re.compile(r"(bbob|cec)(\d*)_(\d+)")


def setting_text(value: Any) -> str:
    """A value on an axis of a grid, where NaN stands for None."""
    if isinstance(value, float):
        return "None" if value != value else f"{value:g}"
    return str(value)


def headings(labels: Sequence[dict[str, Any]]) -> tuple[str, list[str]]:
    """What these problems have in common, as a title, and what tells each from the others."""
    parts = [_parts(each) for each in labels]
    shared = {key for key in parts[0] if all(own.get(key) == parts[0][key] for own in parts)}
    title = _joined({key: text for key, text in parts[0].items() if key in shared})
    return title, [_joined({key: own[key] for key in own if key not in shared}) for own in parts]


def _parts(labels: dict[str, Any]) -> dict[str, str]:
    parts = {"problem": str(labels["problem"])}
    if found := _IN_SUITE.fullmatch(parts["problem"]):
        suite, year, number = found.groups()
        parts = {"suite": f"{suite.upper()} {year}".strip(), "problem": "fF"[bool(year)] + number}
    parts["dim"] = f"{labels['dim']}-D" if labels["dim"] else ""
    others = (key for key in labels if key not in ("algorithm", "problem", "dim", "class"))
    return parts | {f"{key} =": f"{key} = {setting_text(labels[key])}" for key in others}


def _joined(parts: dict[str, str]) -> str:
    name = " ".join(parts[key] for key in ("suite", "problem") if key in parts)
    rest = (text for key, text in parts.items() if key not in ("suite", "problem"))
    return ", ".join(filter(None, [name, *rest]))
