"""The file that ties an output folder to one experiment."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evojax_core.storage.datasets import RESULTS
from evojax_core.storage.files import (
    FORMAT_VERSION,
    StorageError,
    atomically,
    check_version,
    reading,
)

MANIFEST = "experiment.json"
_OUTPUTS = (RESULTS, "summary.csv", "tiles", "sweeps")


def claim(folder: Path, identity: dict[str, Any]) -> None:
    """Make `folder` this experiment's, or raise, with nothing written, if it is another's."""
    path, text = folder / MANIFEST, json.dumps({"format_version": FORMAT_VERSION, **identity})
    foreign = [name for name in _OUTPUTS if (folder / name).exists()]
    if not path.exists():
        if foreign:
            raise StorageError(
                f"{folder} has a {foreign[0]} of unknown origin. Use another folder."
            )
        folder.mkdir(parents=True, exist_ok=True)
        with atomically(path, keep_existing=True) as scratch:
            scratch.write_text(text, encoding="utf-8")
    with reading(path):
        stored = dict(json.loads(path.read_text(encoding="utf-8")))
    check_version(path, stored.get("format_version"))
    if differences := list(_differences("", stored, json.loads(text))):
        raise StorageError(
            f"{folder} holds a different experiment: {'; '.join(differences[:6])}. "
            "Use another folder, or delete this one."
        )


def _differences(name: str, stored: Any, given: Any) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(given, dict):
        for key in stored | given:
            yield from _differences(f"{name}.{key}".lstrip("."), stored.get(key), given.get(key))
    elif stored != given:
        yield f"{name} was {str(stored)[:60]} and is now {str(given)[:60]}"
