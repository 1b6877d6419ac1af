"""The blocks of a table's pass, kept as kernels take them, so that later passes decode nothing."""

import pickle
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.block import Block
from fastreg.data.scratch import Place, Scratch
from fastreg.data.source import Loader
from fastreg.data.storage.base import Codes, Curves, Run, codes_in
from fastreg.data.storage.column_major import ColumnMajor

_ALIGNMENT = 64  # bytes


class _Kept(NamedTuple):
    place: Place
    sizes: list[int]  # of its arrays, and last of the pickle that refers to them
    shared: tuple[Any, ...]  # what all blocks have in common, and so stays in memory


class _Pass:
    def __init__(self, key: object) -> None:
        self.key, self.has_failed = key, False
        self.blocks: list[_Kept | None] = []
        self._file: Scratch | None = None
        self._lock = threading.Lock()

    def keep(self, number: int, load: Loader) -> Block:
        block = own = load()
        shared: tuple[Any, ...] = (block.names,)
        if codes := codes_in(block.X):  # its layout stays, so that its sums round alike
            dense = codes.dense.chunks() if isinstance(codes.dense, ColumnMajor) else codes.dense
            runs = block.X.runs if isinstance(block.X, Curves) else ()
            by_row: Any = [(dense, codes.cells), *(run[:3] for run in runs)]
            own = block._replace(X=by_row)
            shared = block.names, codes[2:], *(run[3:] for run in runs)
        arrays: list[pickle.PickleBuffer] = []
        rest = pickle.dumps(own._replace(names=None), 5, buffer_callback=arrays.append)
        parts = [*(array.raw() for array in arrays), memoryview(rest)]
        padded = (data for part in parts for data in (part, bytes(-len(part) % _ALIGNMENT)))
        with self._lock:
            try:
                if not self.has_failed:
                    self._file = self._file or Scratch()
                    self.blocks[number] = _Kept(
                        self._file.append(padded), [*map(len, parts)], shared
                    )
            except OSError:
                self.has_failed, self._file = True, None
        return block

    def read(self, kept: _Kept) -> Block:
        assert self._file is not None
        data, sizes = self._file.mapped(kept.place), np.array(kept.sizes)
        starts = np.cumsum([0, *(sizes + -sizes % _ALIGNMENT)])
        *arrays, rest = (data[a : a + size] for a, size in zip(starts, sizes, strict=False))
        block, (names, *common) = pickle.loads(rest, buffers=arrays), kept.shared
        if not common:
            return block._replace(names=names)
        fields, *runs = (own + shared for own, shared in zip(block.X, common, strict=True))
        codes = Codes(*fields)
        if isinstance(chunks := codes.dense, list):
            dense = ColumnMajor.of_chunks(chunks, codes.shape[0], chunks[0][0].dtype)
            codes = codes._replace(dense=dense)
        X = Curves(codes, tuple(Run(*run) for run in runs)) if runs else codes
        return block._replace(X=X, names=names)


class Replay:
    """It holds the latest whole pass. Once the disk has been full, every pass reads the table."""

    def __init__(self) -> None:
        self._last = _Pass(None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Replay, ()

    def loaders(self, key: object, read: Callable[[], Iterator[Loader]]) -> Iterator[Loader]:
        """Those of `read`. Passes with an equal `key` must have the same blocks."""
        last = self._last
        if last.key == key and all(last.blocks) and not last.has_failed:
            yield from (partial(last.read, kept) for kept in last.blocks if kept)
            return
        self._last = own = _Pass(None)
        own.has_failed = last.has_failed
        for number, load in enumerate(read()):
            own.blocks.append(None)
            yield partial(own.keep, number, load)
        own.key = key
