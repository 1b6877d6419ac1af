"""ColumnMajor: a matrix whose columns lie anywhere in memory, known by their addresses.

So a run of its rows costs no call for each column, which would outweigh the work on a wide table.
"""

from collections.abc import Iterator, Sequence
from ctypes import c_char
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np

from fastreg.data.storage.base import Index, frozen
from fastreg.kernels.layout import Piece, interleave, take_rows


@dataclass(frozen=True, eq=False)
class ColumnMajor:
    """Its rows are cut into pieces wherever a column's memory is, as in an Arrow table."""

    addresses: np.ndarray  # (pieces, p) intp, C-ordered
    edges: np.ndarray  # (pieces + 1,): the row at which each piece begins, and last n
    dtype: np.dtype[Any]  # float32 or float64
    owner: Any  # whatever keeps the columns alive

    @classmethod
    def of_array(cls, values: np.ndarray) -> "ColumnMajor":
        """A view of an aligned array whose columns are contiguous."""
        steps = values.strides[1] * np.arange(values.shape[1], dtype=np.intp)
        edges = np.array([0, len(values)])
        return cls(values.ctypes.data + steps[None], edges, values.dtype, values)

    @classmethod
    def of_chunks(
        cls, columns: Sequence[Sequence[np.ndarray]], n: int, dtype: Any
    ) -> "ColumnMajor":
        """Each column as consecutive chunks of that dtype, which are contiguous and aligned."""
        dtype = np.dtype(dtype)
        if all(len(chunks) == 1 and len(chunks[0]) == n for chunks in columns):
            first = np.array([[chunks[0].ctypes.data for chunks in columns]], np.intp)
            return cls(first, np.array([0, n]), dtype, columns)
        starts = [np.cumsum([0, *map(len, chunks)]) for chunks in columns]
        assert all(own[-1] == n for own in starts)
        edges = np.unique(np.concatenate([[0, n], *starts]))
        addresses = np.empty((len(edges) - 1, len(columns)), np.intp)
        for j, (chunks, own) in enumerate(zip(columns, starts, strict=True)):
            holder = own.searchsorted(edges[:-1], "right") - 1
            first = np.array([chunk.ctypes.data for chunk in chunks], np.intp)
            addresses[:, j] = first[holder] + (edges[:-1] - own[holder]) * dtype.itemsize
        return cls(addresses, edges, dtype, columns)

    def __reduce__(self) -> NoReturn:
        raise TypeError("Addresses mean nothing in a copy. Read the rows without `as_stored`.")

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.edges[-1]), self.addresses.shape[1]

    def run(self, rows: slice) -> "ColumnMajor":
        start, stop, step = rows.indices(self.shape[0])
        assert step == 1
        first, last = self.edges.searchsorted([start + 1, stop]).tolist()
        own = self.edges[first - 1 : max(first, last + 1)]
        inside = np.maximum(np.minimum(own, stop), start)
        skipped = (inside - own)[:-1, None] * self.dtype.itemsize
        addresses = self.addresses[first - 1 : first - 1 + len(skipped)] + skipped
        return ColumnMajor(addresses, inside - start, self.dtype, self.owner)

    def rows(self, index: Index) -> np.ndarray:
        """A copy in C order."""
        n, p = self.shape
        if isinstance(index, slice) and index.step not in (None, 1):
            index = np.arange(n)[index]
        if isinstance(index, slice):
            run = self.run(index)
            out = np.empty(run.shape, self.dtype)
            for rows, piece in run.pieces():
                interleave(piece.addresses, out[rows])
        elif (out := np.empty((len(index), p), self.dtype)).size:
            if (least := index.min()) < -n or index.max() >= n:
                raise IndexError(f"A row number is out of range for {n:,} rows.")
            index = frozen(index % n if least < 0 else index, np.intp)
            take_rows(self.addresses, self.edges, index, out)
        return frozen(out)

    def columns(self, index: np.ndarray) -> "ColumnMajor":
        return ColumnMajor(self.addresses.take(index, axis=1), self.edges, self.dtype, self.owner)

    def beside(self, other: "ColumnMajor") -> "ColumnMajor":
        """These columns, and then those of `other`, which is in one piece."""
        assert (other.dtype, other.shape[0], len(other.edges)) == (self.dtype, self.shape[0], 2)
        cut = other.addresses + self.edges[:-1, None] * self.dtype.itemsize
        owner = self.owner, other.owner
        return ColumnMajor(np.hstack([self.addresses, cut]), self.edges, self.dtype, owner)

    def chunks(self) -> list[list[np.ndarray]]:
        """As `of_chunks` takes it, in place. Keep `self` meanwhile."""
        sizes = (np.diff(self.edges) * self.dtype.itemsize).tolist()

        def view(address: int, size: int) -> np.ndarray:
            return np.frombuffer(memoryview((c_char * size).from_address(address)), self.dtype)

        return [list(map(view, column, sizes)) for column in self.addresses.T.tolist()]

    def pieces(self) -> Iterator[tuple[slice, Piece]]:
        """As kernels take it, with the rows that each piece covers. Keep `self` meanwhile."""
        like = np.frombuffer(b"", self.dtype)
        for own, (start, stop) in zip(self.addresses, pairwise(self.edges.tolist()), strict=True):
            yield slice(start, stop), Piece(own, like, (stop - start, len(own)))
