"""Refuse work that cannot fit in memory, before allocating for it."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path

_ALWAYS_FITS = 2**26  # bytes; not worth a system call


def memory_limit() -> float:
    """The bytes this process may use: the least of RAM, its rlimits and its container's limit."""
    if sys.platform == "win32":
        return math.inf
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS)]
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_bytes()))
    return min(limit for limit in limits if limit > 0)


def fits_in_memory(n_bytes: float) -> bool:
    return n_bytes < _ALWAYS_FITS or n_bytes < 0.75 * memory_limit()


def require_memory(n_bytes: float, purpose: str, remedy: str) -> None:
    if not fits_in_memory(n_bytes):
        raise MemoryError(
            f"{purpose} would need about {n_bytes / 2**30:,.1f} GiB, and this process may use "
            f"{memory_limit() / 2**30:,.1f} GiB in all. {remedy}"
        )


def require_room_to_fit(n_features: int, n_outputs: int = 1, n_models: int = 1) -> None:
    """Raise unless there is room for the vectors that every solver needs, and the models it keeps.

    A sparse X can be far smaller than these. Outputs are targets or classes.
    """
    n_bytes = float(n_features) * (120 + n_outputs * (24 + 24 * n_models))
    if n_bytes < _ALWAYS_FITS:
        return
    purpose = f"A fit of {n_features:,} features"
    purpose += f" and {n_outputs:,} targets or classes" * (n_outputs > 1)
    purpose += f", with {n_models:,} models at once," * (n_models > 1)
    require_memory(n_bytes, purpose, "Use fewer, or drop the empty columns.")
