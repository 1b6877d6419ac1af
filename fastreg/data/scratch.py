"""A temporary file whose parts are read back by mapping them into memory."""

import mmap
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from fastreg.data.memory import memory_limit

Place = tuple[int, int]  # where a part starts, and its size


def is_small_to_keep(n_bytes: float) -> bool:
    """Whether a file of this size would stay in the page cache, and leave the disk most room."""
    with suppress(OSError):
        return n_bytes < min(memory_limit(), shutil.disk_usage(tempfile.gettempdir()).free) / 4
    return False


class Scratch:
    """It has no name, so it goes when this object does, or when the process ends."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0, prefix="fastreg-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, buffers: Iterable[Any]) -> Place:
        """The place of these bytes, written end to end. Only one thread may write at a time."""
        end = self._file.seek(0, 2)
        start = self._file.seek(end + -end % mmap.ALLOCATIONGRANULARITY)
        for data in buffers:
            if self._file.write(data) != memoryview(data).nbytes:
                raise OSError("the disk is full")
        return start, self._file.tell() - start

    def mapped(self, place: Place) -> memoryview:
        start, size = place
        own = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ, offset=start)
        return memoryview(own)

    def truncate(self, size: int) -> None:
        with suppress(OSError):
            self._file.truncate(size)
