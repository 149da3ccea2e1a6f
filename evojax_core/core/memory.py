"""How much memory this process may use, so that what cannot fit is refused before any work."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

_GROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def available() -> float:
    """Bytes: the least of the machine's memory, a container's limit and a Slurm job's share."""
    return min(_machine_limit(), _slurm_limit())


def refuse_if_too_large(what: str, size: float, remedy: str) -> None:
    """Raise if `size` bytes are over half of the memory."""
    if size > available() / 2:
        raise MemoryError(
            f"{what} would take {size / 1e9:,.1f} GB, over half of the {available() / 1e9:,.1f} GB "
            f"that this process may use. {remedy}"
        )


@functools.cache
def _machine_limit() -> float:
    has_sysconf = hasattr(os, "sysconf")
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if has_sysconf else math.inf
    return min([physical, *_control_group_limits()])


def _control_group_limits() -> Iterator[int]:
    """Linux limits a container through its control group, or through any group above that."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers not in ("", "memory"):  # version 2 of control groups names no controller
            continue
        name, group = "memory.limit_in_bytes" if controllers else "memory.max", Path(path[1:])
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # no limit is "max", or no file
                yield int((_GROUPS / controllers / folder / name).read_text())


def _slurm_limit() -> float:
    def number(name: str) -> int:
        text = os.environ.get(f"SLURM_{name}", "")
        return int(text) if text.isdigit() else 0

    mebibytes = number("MEM_PER_NODE") or number("MEM_PER_CPU") * number("CPUS_ON_NODE")
    return mebibytes * 2**20 or math.inf
