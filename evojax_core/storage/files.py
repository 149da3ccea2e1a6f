"""Versioned files that appear whole or not at all."""

import contextlib
import json
import os
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

FORMAT_VERSION = 1  # of results, tiles, checkpoints and states
FOLDER_VERSION = 2  # of the JSON files that say what a folder holds


class StorageError(ValueError):
    """A file is damaged, is from a newer release, or belongs to something else."""


@contextlib.contextmanager
def atomically(path: Path, keep_existing: bool = False) -> Iterator[Path]:
    """A scratch path whose contents become `path` if the block succeeds."""
    scratch = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        if keep_existing:
            _link_unless_present(scratch, path)
        else:
            scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def _link_unless_present(scratch: Path, path: Path) -> None:
    try:
        path.hardlink_to(scratch)  # of two racing writers, exactly one succeeds
    except OSError:  # it exists, or the file system has no links
        if not path.exists():
            scratch.replace(path)


def check_version(path: Path, version: Any, newest: int = FORMAT_VERSION) -> None:
    if not isinstance(version, int | np.integer):
        raise StorageError(f"{path} was not written by evojax_core: it has no format version.")
    if version > newest:
        raise StorageError(
            f"{path} has format version {version}, and this release reads up to "
            f"{newest}. Upgrade evojax_core to open it."
        )


@contextlib.contextmanager
def reading(path: Path, advice: str = "") -> Iterator[None]:
    """Turns whatever a damaged file makes its parser raise into one clear error."""
    try:
        yield
    except StorageError, FileNotFoundError, PermissionError:
        raise
    except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
        raise StorageError(f"{path} is damaged ({error}). {advice}".strip()) from error


def write_json(path: Path, content: dict[str, Any], keep_existing: bool = False) -> None:
    with atomically(path, keep_existing) as scratch:
        scratch.write_text(json.dumps({"format_version": FOLDER_VERSION, **content}), "utf-8")


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        content = json.loads(path.read_text(encoding="utf-8"))
    version = content.get("format_version") if isinstance(content, dict) else None
    check_version(path, version, FOLDER_VERSION)
    return content


def write_arrays(path: Path, kind: str, header: dict[str, Any], arrays: Mapping[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, "kind": kind, **header})
    with atomically(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, header=np.frombuffer(text.encode(), np.uint8), **arrays)


def read_arrays(path: Path, kind: str, advice: str = "") -> tuple[Any, dict[str, np.ndarray]]:
    with reading(path, advice), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        header = json.loads(archive["header"].tobytes())
        check_version(path, header.get("format_version"))
        if header["kind"] != kind:
            raise StorageError(f"{path} holds a {header['kind']}, not a {kind}.")
        return header, {name: archive[name] for name in archive.files if name != "header"}
