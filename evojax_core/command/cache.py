"""The command's cache of compiled programs, kept small and sound."""

import contextlib
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

MAX_BYTES = 2**28
_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '(\w+)'")


@contextlib.contextmanager
def cached_compilations() -> Iterator[None]:
    """Keep compiled programs between commands. A folder that the user names is theirs to tend."""
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_persistent_cache_min_entry_size_bytes", -1)
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "evojax-core")
    if jax.config.values["jax_compilation_cache_dir"] not in (None, str(folder)):
        yield
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    show = warnings.showwarning

    def drop_unreadable(message: Any, *details: Any, **more: Any) -> None:
        # JAX never replaces an entry. It names only the function, so its namesakes go too.
        if found := _UNREADABLE.match(str(message)):
            _remove(list(folder.glob(f"{found[1]}-*")))
        else:
            show(message, *details, **more)

    warnings.showwarning = drop_unreadable
    try:
        yield
    finally:
        warnings.showwarning = show
        _prune(folder)


def _prune(folder: Path) -> None:
    """Keep the entries that were used last, up to `MAX_BYTES`."""
    with contextlib.suppress(OSError):  # another command is pruning too
        entries = [(path.stat(), path) for path in folder.glob("*-cache")]
        entries.sort(key=lambda entry: max(entry[0].st_atime, entry[0].st_mtime))
        excess = sum(status.st_size for status, _ in entries) - MAX_BYTES
        for status, path in entries:
            if excess > 0:
                _remove([path])
                excess -= status.st_size


def _remove(paths: list[Path]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            path.unlink()
