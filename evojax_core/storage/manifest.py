"""The file that ties an output folder to one experiment."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evojax_core.storage.datasets import RESULTS
from evojax_core.storage.files import StorageError, read_json, write_json

MANIFEST = "experiment.json"
EVALUATIONS = "evaluations.jsonl"
_OUTPUTS = (RESULTS, EVALUATIONS, "tiles", "sweeps", "calls", "witnesses.npz", "function.json")


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """What `folder` says of its experiment, or None if it has none and is free to take one."""
    # In this order, since another writer may claim the folder at any moment.
    foreign = [name for name in _OUTPUTS if (folder / name).exists()]
    if (folder / MANIFEST).exists():
        return read_json(folder / MANIFEST)
    if foreign:
        raise StorageError(f"{folder} has a {foreign[0]} of unknown origin. Use another folder.")
    return None


def refuse_if_different(folder: Path, stored: dict[str, Any], given: dict[str, Any]) -> None:
    if ("columns" in stored) != ("columns" in given):
        own = "minimize" if "columns" in stored else "a sweep"
        raise StorageError(f"{folder} holds the work of {own}. Use another folder for this call.")
    stored, given = (each | {"format_version": None} for each in (stored, given))
    if stored.get("device") != given.get("device"):  # which gets other programs for the same code
        given = given | {key: stored[key] for key in ("algorithm's code",) if key in stored}
    if differences := list(_differences("", stored, json.loads(json.dumps(given)))):
        raise different_experiment(folder, "; ".join(differences[:6]))


def different_experiment(folder: Path, difference: str) -> StorageError:
    opener = "load_evaluations" if (folder / EVALUATIONS).exists() else "load_results"
    return StorageError(
        f"{folder} holds a different experiment: {difference}. Its results still open with "
        f"{opener}. Use another folder for this one."
    )


def claim(folder: Path, identity: dict[str, Any], replace: bool = False) -> None:
    """Make `folder` this experiment's, or raise if it is another's and not to be replaced."""
    if replace or read_manifest(folder) is None:
        folder.mkdir(parents=True, exist_ok=True)
        write_json(folder / MANIFEST, identity, keep_existing=not replace)
    refuse_if_different(folder, read_json(folder / MANIFEST), identity)


def _differences(name: str, stored: Any, given: Any) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(given, dict):
        for key in stored | given:
            yield from _differences(f"{name}.{key}".lstrip("."), stored.get(key), given.get(key))
    elif stored != given:
        yield f"{name} was {str(stored)[:60]} and is now {str(given)[:60]}"
