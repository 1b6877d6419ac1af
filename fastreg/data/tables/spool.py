"""What was dear to read, kept in a temporary file for later passes, which map it into memory."""

import threading
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from fastreg.data.scratch import Place, Scratch
from fastreg.data.tables.table import Request, Wanted

Pieces = Iterator[tuple[pa.Table, float]]  # each with the share of its table that has been read
_Piece = tuple[Place, float]  # likewise


class _Buffers(list[Any]):
    """A sink for Arrow that notes what is written to it, and copies no column."""

    closed, write = False, list.append


class Spool:
    """If the file cannot be written, nothing more is kept, and each pass reads the table again."""

    def __init__(self) -> None:
        self.at_once = False  # whether another pass is certain to follow the first
        self._file: Scratch | None = None
        self._lock = threading.Lock()
        self._kept: dict[object, tuple[Wanted, list[_Piece]]] = {}
        self._seen: set[object] = set()
        self._is_full = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, ()

    def pieces(
        self, key: object, request: Request, read: Callable[[Wanted], Pieces], may_read_again: bool
    ) -> Pieces:
        """The wanted columns at least, of the table `key`. What is kept holds `every` column."""
        columns, kept = self._kept.get(key, (None, []))
        if columns is not None and request.wanted.items() <= columns.items():
            return ((self._read(place), progress) for place, progress in kept)
        is_worth_it = self.at_once or key in self._seen
        self._seen.add(key)
        if may_read_again and (self._is_full or not is_worth_it):
            return read(request.wanted)
        return self._keeping(key, request.every, read(request.every), may_read_again)

    def _keeping(self, key: object, columns: Wanted, pieces: Pieces, may_give_up: bool) -> Pieces:
        kept: list[_Piece] = []
        for table, progress in pieces:
            table = table.combine_chunks()  # which its reader would do too
            with self._lock:
                try:
                    if not self._is_full:
                        kept.append((self._write(table), progress))
                except OSError:
                    if not may_give_up:
                        raise OSError("there is no room for its rows under TMPDIR") from None
                    self._give_up()
            yield table, progress
        with self._lock:
            if not self._is_full:
                self._kept[key] = columns, kept

    def _write(self, table: pa.Table) -> Place:
        self._file = self._file or Scratch()
        with pa.ipc.new_stream(buffers := _Buffers(), table.schema) as stream:
            stream.write_table(table)
        return self._file.append(buffers)

    def _give_up(self) -> None:
        """Hand back the room of all but the files that were kept whole."""
        self._is_full = True
        ends = [sum(place) for _, kept in self._kept.values() for place, _ in kept[-1:]]
        if self._file is not None:
            self._file.truncate(max(ends, default=0))

    def _read(self, place: Place) -> pa.Table:
        assert self._file is not None
        return pa.ipc.open_stream(pa.py_buffer(self._file.mapped(place))).read_all()
