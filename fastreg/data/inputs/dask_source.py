"""The Source over Dask arrays and DataFrames.

Each partition is an `ArraySource` on the worker that holds it. A pass is one task per partition and
a tree of merges; Dask schedules them, and runs them again if a worker is lost.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from copy import deepcopy
from functools import partial, reduce
from importlib import import_module
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
from dask.array.utils import meta_from_array
from dask.delayed import Delayed

from fastreg.data.block import Block
from fastreg.data.design.coding import Coding
from fastreg.data.design.survey import Reason, Survey, candidates
from fastreg.data.inputs.arrays import ArraySource, Extras, as_source, require_same_columns
from fastreg.data.source import BLOCK_SIZE, NO_ROWS, Encoder, Loader, Result, Source
from fastreg.data.tables.frames import as_table
from fastreg.data.tables.matrices import DenseMatrix
from fastreg.data.tables.partitions import Partitions, count_rows, paired, require_shape

_FAN_IN = 8  # results merged by one task


class _Opener(NamedTuple):
    """Makes a Source of a partition, and checks that it is what the collection declares."""

    n_features: int
    feature_names: np.ndarray | None
    encode: Encoder
    coding: Coding | None

    def open(self, *partition: Any) -> Source:
        source = self._as_given(*partition)
        return source if self.coding is None else source.with_coding(self.coding)

    def survey(self, reasons: dict[int, Reason], start: int, length: int, X: Any) -> Survey:
        table = self._as_given(start, length, X, {}).table
        assert table is not None
        return Survey.of(table, reasons, start)

    def _as_given(
        self, start: int, length: int | None, X: Any, beside: dict[str, Any]
    ) -> ArraySource:
        extras = dict(beside)
        y, weight = extras.pop("y", None), extras.pop("sample_weight", None)
        if not self.n_features:
            X = DenseMatrix(np.empty((length or 0, 0)))
        source = ArraySource(X, y, weight, extras)
        require_same_columns(self.feature_names, source.feature_names, "every Dask partition")
        n_rows = source.n_rows if length is None else length
        require_shape("X", (source.n_rows, source.n_features), (n_rows, self.n_features))
        # Dask's threads are the parallel ones.
        return source.changed(first_row=start, encode=self.encode, n_jobs=1)


class _Job(NamedTuple):
    """What a worker does with a partition."""

    opener: _Opener
    function: Callable[[Block], Any]
    block_rows: int

    def reduce(self, merge: Callable[[Any, Any], Any], *partition: Any) -> Any:
        return self.opener.open(*partition).reduce(self.function, merge, self.block_rows)

    def collect(self, empty: Any, start: int, length: int | None, *arrays: Any) -> Any:
        try:
            source = self.opener.open(start, length, *arrays)
            parts = list(source.map(self.function, self.block_rows)) or [empty]
        except ValueError as error:
            if length is None:
                error.add_note("Rows are counted from the start of their Dask partition.")
            raise
        return sp.vstack(parts, "csr") if sp.issparse(parts[0]) else np.concatenate(parts)


def _merged(merge: Callable[[Result, Result], Result], *results: Result) -> Result:
    # `merge` may write to its first argument, which Dask may need again.
    return reduce(merge, results[1:], deepcopy(results[0]))


def _stored_per_row(part: Any) -> float:
    return max(1.0, part.nnz / max(1, part.shape[0]))


def _once(value: Any) -> Delayed:
    """`value` as one node of the graph, so that it is sent once to each worker."""
    return dask.delayed(value, traverse=False)


class DaskSource(Source):
    def __init__(self, X: Any, y: Any, sample_weight: Any, extras: Extras) -> None:
        if getattr(X, "ndim", None) != 2 or not X.shape[1] > 0:
            raise ValueError(
                "X must be a 2D Dask array or a Dask DataFrame, with a known number of features. "
                "Reshape it, or call X.compute_chunk_sizes()."
            )
        self._X, self._given = Partitions(X), (X, y, sample_weight, extras)
        self.n_features = self.row_size = X.shape[1]
        if isinstance(X, da.Array):
            self.is_sparse = sp.issparse(meta_from_array(X))
            self._no_rows = np.empty((0, X.shape[1]), X.dtype)  # which shows the dtypes
        else:
            self._no_rows = import_module("dask.dataframe.utils").make_meta(X)
            self.feature_names = as_table(self._no_rows).names
        given = {"y": y, "sample_weight": sample_weight, **extras}
        given = {name: values for name, values in given.items() if values is not None}
        found = paired(self._X, given) if given else {}
        self.extra_names = tuple(extras)
        self._beside = {name: parts for name, (parts, _) in found.items()}
        row_shape = found["y"][1] if "y" in found else (0,)
        self.n_targets, self.flat_target = row_shape[0] if row_shape else 1, not row_shape
        if self.is_sparse and y is not None:
            self.row_size = dask.delayed(_stored_per_row)(self._X.parts[0]).compute()

    @property
    def n_rows(self) -> int:  # type: ignore[override]
        count_rows(self._X)
        return int(sum(self._X.lengths or ()))

    @property
    def block_rows(self) -> int:
        """Not by the number of rows, since counting them may take a pass."""
        return max(1, int(BLOCK_SIZE / (self.row_size + self.n_targets)))

    @property
    def long_block_rows(self) -> int:
        return self.block_rows * (4 if isinstance(self._given[0], da.Array) else 1)

    def with_extras(self, extras: Extras) -> Source:
        X, y, weight, own = self._given
        every = {**own, **extras}
        offset = every.pop("offset", None)
        source = as_source(X, y, weight, offset=offset, extras=every).set_like(self)
        return source if self.coding is None else source.with_coding(self.coding)

    def survey(self, categorical: Any) -> Survey | None:
        if self.is_sparse or not (reasons := candidates(as_table(self._no_rows), categorical)):
            return None
        self.count_pass()
        run = partial(dask.delayed(_Opener.survey), _once(self._opener), reasons)
        return self._merge([run(*part[:3]) for part in self._partitions_with_rows()], operator.add)

    def with_coding(self, coding: Coding) -> Source:
        return self.coded_as(coding)

    def targets(self) -> Source:
        if not self._beside:
            return super().targets()
        return self.changed(n_features=0, row_size=1, feature_names=None, counters=(), coding=None)

    @property
    def _opener(self) -> _Opener:
        return _Opener(self.n_columns, self.column_names, self.encode, self.coding)

    def _partitions(self) -> Iterator[tuple[Any, ...]]:
        """The arguments of `_Opener.open` for each partition."""
        start = 0
        for i, X in enumerate(self._X.parts):
            length = None if self._X.lengths is None else self._X.lengths[i]
            beside = {name: parts[i] for name, parts in self._beside.items()}
            yield start, length, X if self.n_features else None, beside
            start += length or 0

    def _partitions_with_rows(self) -> list[tuple[Any, ...]]:
        count_rows(self._X)
        return [partition for partition in self._partitions() if partition[1]]

    def reduce(
        self,
        function: Callable[[Block], Result],
        merge: Callable[[Result, Result], Result] = operator.add,
        block_rows: int | None = None,
    ) -> Result:
        self.count_pass()
        job = _once(_Job(self._opener, function, block_rows or self.block_rows))
        run = partial(dask.delayed(_Job.reduce), job, _once(merge))
        return self._merge([run(*partition) for partition in self._partitions_with_rows()], merge)

    def _merge(self, tasks: list[Delayed], merge: Callable[[Result, Result], Result]) -> Result:
        if not tasks:
            raise ValueError(NO_ROWS)
        join = partial(dask.delayed(_merged), _once(merge))
        while len(tasks) > 1:
            tasks = [join(*tasks[i : i + _FAN_IN]) for i in range(0, len(tasks), _FAN_IN)]
        with self._progress():
            return deepcopy(tasks[0].compute())  # arrays may come off the wire read-only

    def _progress(self) -> Any:
        """Dask's own schedulers report tasks to this bar. A cluster reports to its dashboard."""
        if not self.verbose:
            return nullcontext()
        from tqdm.dask import TqdmCallback

        return TqdmCallback(unit=" tasks", leave=False)

    def loaders(self, block_rows: int) -> Iterator[Loader]:
        """For work that is sequential: fetch one partition at a time."""
        for partition in self._partitions_with_rows():
            yield from self._opener.open(*dask.compute(*partition)).loaders(block_rows)

    def collect(
        self, function: Callable[[Block], np.ndarray], block_rows: int | None = None
    ) -> da.Array:
        """A lazy array, cut where X is cut. `function` may also give sparse rows."""
        shape = 1, self.n_features
        zeros = sp.csr_array(shape) if self.is_sparse else np.zeros(shape)
        extras = dict.fromkeys(self.extra_names, (0,))
        empty = function(ArraySource(zeros, extras=extras).read(slice(None)))[:0]
        job = _once(_Job(self._opener, function, block_rows or self.block_rows))
        run = partial(dask.delayed(_Job.collect), job, _once(empty))
        pieces = []
        for start, length, X, beside in self._partitions():
            size = (np.nan if length is None else length, *empty.shape[1:])
            own = {name: beside[name] for name in extras}
            pieces.append(da.from_delayed(run(start, length, X, own), size, meta=empty))
        return da.concatenate(pieces)
