"""Dask collections as lists of row partitions, cut alike and paired row for row.

Dask optimises each collection alone, so X and y from one frame may each get a shuffle of their
own, and its usual shuffles order the rows differently on every run. Partitions are therefore taken
from graphs that still share such tasks, and a shuffle is run only once.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from importlib import import_module
from itertools import accumulate, pairwise
from operator import getitem
from typing import Any

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
from dask.array.utils import meta_from_array

from fastreg.data.tables.frames import Kind, as_frame
from fastreg.data.tables.matrices import as_array
from fastreg.data.tables.table import (
    NUMBERS,
    Batch,
    Extension,
    Held,
    Request,
    Table,
    require_one_per_row,
)

_MOVES_ROWS = re.compile("shuffle|merge|join")
_UNORDERED_SHUFFLE = re.compile("diskshuffle-|shuffle-transfer-|hash-join-transfer-")


class Partitions:
    """`lengths` is None until they have been counted."""

    def __init__(self, values: Any) -> None:
        self.lengths: tuple[int, ...] | None = None
        self.row_shape = () if values.ndim == 1 else tuple(values.shape[1:])
        if isinstance(values, da.Array):
            values = values.rechunk(dict.fromkeys(range(1, values.ndim), -1), method="tasks")
            self.parts = list(values.to_delayed(optimize_graph=False).ravel())
            self.lengths = None if np.isnan(values.shape[0]) else values.chunks[0]
        else:
            self.parts = values.to_delayed(optimize_graph=False)
            if not any(map(_MOVES_ROWS.search, self._tasks())):  # then read only these columns
                self.parts = values.optimize(fuse=False).to_delayed(optimize_graph=False)

    def _tasks(self) -> set[str]:
        return {str(key[0] if isinstance(key, tuple) else key) for key in self.parts[0].dask}

    def shuffles(self) -> set[str]:
        return set(filter(_UNORDERED_SHUFFLE.match, self._tasks()))


class DaskTable(Table):
    """Its batches are its partitions, which stay with the workers."""

    def __init__(self, X: Any, given: Mapping[str, Any]) -> None:
        if getattr(X, "ndim", None) != 2 or not X.shape[1] > 0:
            raise ValueError(
                "X must be a 2D Dask array or a Dask DataFrame, with a known number of features. "
                "Reshape it, or call X.compute_chunk_sizes()."
            )
        self.X, self._given = Partitions(X), (X, given)
        if isinstance(X, da.Array):
            self.is_sparse = sp.issparse(meta_from_array(X))
            no_rows = np.empty((0, X.shape[1]), X.dtype)
        else:
            no_rows = import_module("dask.dataframe.utils").make_meta(X)
        self.without_rows = Held(as_frame(no_rows), {})
        self.header, self.is_typed = self.without_rows.header, self.without_rows.is_typed
        self.has_columns, self.is_ordered = not self.is_sparse, not self.X.shuffles()
        found = paired(self.X, given) if given else {}
        self.arrays = {role: parts for role, (parts, _) in found.items()}
        self.row_shapes = {role: shape for role, (_, shape) in found.items()}
        if self.is_sparse and "y" in given:
            self.row_size = dask.delayed(_stored_per_row)(self.X.parts[0]).compute()

    def kind(self, column: int) -> Kind:
        return self.without_rows.kind(column)

    def with_arrays(self, arrays: Mapping[str, Any]) -> "DaskTable":
        both = DaskTable(self._given[0], {**self._given[1], **arrays})
        return both.changed(header=self.header, without_rows=self.without_rows)

    def extended(self, extension: Extension) -> "DaskTable":
        without_rows = self.without_rows.extended(extension)
        return self.changed(header=extension.header, without_rows=without_rows)

    def settle(self) -> None:
        """Let its rows keep their places from pass to pass."""
        if not self.is_ordered:
            _settle_order(self.X, {}, [])

    def batches(self, request: Request) -> Iterator[Batch]:
        raise TypeError("A Dask collection is read by its workers.")


def _stored_per_row(part: Any) -> float:
    return max(1.0, part.nnz / max(1, part.shape[0]))


def count_rows(*collections: Partitions) -> None:
    """Fill in the unknown lengths, in one computation."""
    unknown = [collection for collection in collections if collection.lengths is None]
    counts = [[dask.delayed(_length)(part) for part in each.parts] for each in unknown]
    for collection, lengths in zip(unknown, dask.compute(*counts) if counts else (), strict=True):
        collection.lengths = tuple(lengths)


def _length(part: Any) -> int:
    return int(part.shape[0])


def paired(X: Partitions, given: Mapping[str, Any]) -> dict[str, tuple[list[Any], tuple[int, ...]]]:
    """For each of y, the weights and so on: its partitions, cut as X is, and a row's shape."""
    lazy = {name: Partitions(v) for name, v in given.items() if dask.is_dask_collection(v)}
    _settle_order(X, lazy, [name for name, values in given.items() if not np.isscalar(values)])
    count_rows(X, *lazy.values())
    assert X.lengths is not None
    runs, n_rows = list(pairwise([0, *accumulate(X.lengths)])), sum(X.lengths)
    found = {}
    for name, values in given.items():
        if name in lazy:
            own = lazy[name]
            require_one_per_row(name, (sum(own.lengths or ()), *own.row_shape), n_rows)
            found[name] = _recut(own, name, runs), own.row_shape
        elif name in NUMBERS and np.isscalar(values):
            found[name] = [values] * len(runs), ()
        else:
            values = as_array(values, name)
            require_one_per_row(name, values.shape, n_rows)
            parts = [dask.delayed(np.asarray(values[a:b]), traverse=False) for a, b in runs]
            found[name] = parts, values.shape[1:]
    return found


def _settle_order(X: Partitions, lazy: dict[str, Partitions], names: list[str]) -> None:
    """Keep a shuffle's result, since solvers expect the same rows in the same place each pass."""
    shuffles = X.shuffles()
    for name in names:
        own = lazy.get(name)
        alike = own and own.shuffles() == shuffles and len(own.parts) == len(X.parts)
        if not alike and (shuffles or (own and own.shuffles())):
            raise ValueError(
                f"X and {name} do not come from the same Dask shuffle (merge, set_index, "
                "sort_values), so their rows may be in different orders. Pass columns of the "
                "shuffled DataFrame as they are, or persist() it before taking arrays from it."
            )
    if shuffles:
        # One result for each partition, so that a lost worker cannot take X and leave y.
        collections = [X, *lazy.values()]
        together = zip(*(each.parts for each in collections), strict=True)
        kept = dask.persist(*(dask.delayed(tuple)(list(parts)) for parts in together))
        for position, each in enumerate(collections):
            each.parts = [dask.delayed(getitem)(parts, position) for parts in kept]


def _recut(own: Partitions, name: str, runs: list[tuple[int, int]]) -> list[Any]:
    """A task for each run of rows, which joins the pieces of the partitions that hold them."""
    edges = [0, *accumulate(own.lengths or ())]
    tasks = []
    for start, stop in runs:
        holders = range(bisect_right(edges, start) - 1, bisect_left(edges, stop))
        pieces = [
            (own.parts[i], edges[i + 1] - edges[i], max(0, start - edges[i]), stop - edges[i])
            for i in holders
            if edges[i] < edges[i + 1]
        ]
        if len(pieces) == 1 and pieces[0][1] == stop - start:  # a task costs more than its work
            tasks.append(pieces[0][0])
        else:
            tasks.append(dask.delayed(_joined)(name, own.row_shape, pieces))
    return tasks


def _joined(name: str, row_shape: tuple[int, ...], pieces: list[Any]) -> np.ndarray:
    arrays = []
    for part, length, start, stop in pieces:
        values = as_array(part, name)
        require_shape(name, values.shape, (length, *row_shape))
        arrays.append(values[start:stop])
    return np.concatenate(arrays) if arrays else np.empty((0, *row_shape))


def require_shape(name: str, found: tuple[int, ...], declared: tuple[int, ...]) -> None:
    if found != declared:
        raise ValueError(
            f"A Dask partition of {name} has shape {found}, where {declared} was expected. Declare "
            "its true chunks and columns, and give the same rows each time it is computed."
        )
