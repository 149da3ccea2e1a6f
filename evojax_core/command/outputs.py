"""Writing tables and plots into a folder that may hold files of the user's."""

import contextlib
import hashlib
import itertools
from pathlib import Path

from evojax_core.storage.files import StorageError, atomically, read_json, write_json

_LEDGER = ".evojax-core-report.json"


class Outputs:
    """A file is replaced only if a report wrote it, and nobody has changed it since."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._written = folder, {}
        self.names: dict[str, str] = {}  # under which each file of this report was written
        with contextlib.suppress(FileNotFoundError, StorageError):
            self._written = read_json(folder / _LEDGER)["files"]

    def write(self, name: str, content: bytes) -> None:
        """Write under `name`, or beside it with a number if the file there is the user's."""
        wanted, checksum = self._folder / name, _checksum(content)
        numbered = (wanted.with_stem(f"{wanted.stem}-{n}") for n in itertools.count(1))
        path = next(
            path
            for path in itertools.chain([wanted], numbered)
            if not path.exists()
            or (
                path.is_file()
                and _checksum(path.read_bytes()) in (self._written.get(path.name), checksum)
            )
        )
        if path != wanted:
            print(f"Kept your {name}, and wrote the new one as {path.name}.")
        with atomically(path) as scratch:
            scratch.write_bytes(content)
        self._written[path.name], self.names[name] = checksum, path.name
        write_json(self._folder / _LEDGER, {"files": self._written})


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
