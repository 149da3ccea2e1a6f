"""What a folder keeps of a function that no trace shows, so as to notice when it is edited."""

import inspect
import sys
from pathlib import Path
from typing import Any

from evojax_core.running.request import Request
from evojax_core.storage.files import StorageError, read_json, write_json
from evojax_core.storage.manifest import different_experiment
from evojax_core.tracing.identity import digest
from evojax_core.tracing.readings import summary

FUNCTION = "function.json"
_PYTHON = sys.implementation.cache_tag


class Edits:
    """Its `doubts` name what has changed without proving an edit, if the folder knows."""

    def __init__(self, folder: Path, request: Request) -> None:
        """Raise if the function in `folder` was edited."""
        self._folder, self._request = folder, request
        self._readings = self._read()
        self.doubts: list[str] | None = None
        if not (folder / FUNCTION).exists():
            return
        record = read_json(folder / FUNCTION)
        stored = record["readings"]
        self.doubts = [name for name in stored if self._readings.get(name) != stored[name]]
        edited = [name for name in self.doubts if stored[name][1]]
        if edited and record.get("python") != _PYTHON:
            # Another Python compiles the same source to other instructions, which proves no edit.
            code = {each.path for each in request.readings() if inspect.isfunction(each.value)}
            edited = [name for name in edited if name not in code]
        if edited:
            raise self.refusal(edited[0])
        self._readings = {name: self._readings[name] for name in stored.keys() & self._readings}

    def _read(self) -> dict[str, list[Any]]:
        readings = self._request.readings()
        return {path: [digest(summary(value)), is_firm] for path, value, is_firm in readings}

    def refusal(self, name: str) -> StorageError:
        parts = {"args": "data", "options": "space", "constraints": "constraint"}
        part = next((parts[root] for root in parts if name.startswith(root)), "objective")
        return different_experiment(
            self._folder,
            f"its {part} was edited, at {name!r}. If that changes no value, delete {FUNCTION} and "
            "call again",
        )

    def save(self) -> None:
        # What changes while the function runs is its scratch space or its log.
        now = self._read()
        self._readings = {name: old for name, old in self._readings.items() if now.get(name) == old}
        write_json(self._folder / FUNCTION, {"python": _PYTHON, "readings": self._readings})
