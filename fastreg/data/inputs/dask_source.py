"""The Source over Dask arrays and DataFrames.

Each partition is a `TableSource` on the worker that holds it. A pass is one task per partition and
a tree of merges; Dask schedules them, and runs them again if a worker is lost.
"""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate
from typing import Any, NamedTuple
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from fastreg.data.block import Block
from fastreg.data.design.design import Design
from fastreg.data.design.terms import Term
from fastreg.data.inputs.arrays import ArraySource, require_same_columns
from fastreg.data.inputs.designed import Designed, merged
from fastreg.data.inputs.table_source import Counts, TableSource, report
from fastreg.data.progress import pass_name
from fastreg.data.source import BLOCK_SIZE, NO_ROWS, Encoder, Loader, Result, Source, spread
from fastreg.data.tables.frames import Frame, as_frame
from fastreg.data.tables.matrices import as_array
from fastreg.data.tables.partitions import DaskTable, count_rows, require_shape
from fastreg.data.tables.table import Held

_FAN_IN = 16  # results merged by one task, or last by the client


class _Partition(NamedTuple):
    first_row: int
    length: int | None
    start: int  # among the rows that are kept


class _Job(NamedTuple):
    """What a worker does with a partition. The design's table has the columns, and no rows."""

    design: Design
    encode: Encoder
    work: Callable[[TableSource], Any]
    row_shapes: Mapping[str, tuple[int, ...]]  # of y, the weights and so on

    def run(self, place: _Partition, X: Any, arrays: dict[str, Any]) -> Any:
        try:
            return self.work(self.opened(place, X, arrays))
        except ValueError as error:
            if place.length is None:
                error.add_note("Rows are counted from the start of their Dask partition.")
            raise

    def opened(self, place: _Partition, X: Any, arrays: dict[str, Any]) -> TableSource:
        """It is checked to be what the collection declares."""
        assert isinstance(self.design.table, Held)
        declared = self.design.table.batch.frame
        expected = getattr(declared, "base", declared)
        frame = Frame(np.empty((place.length or 0, 0))) if X is None else as_frame(X)
        if X is not None:
            require_same_columns(expected.names, frame.names, "every Dask partition")
            n_rows = frame.shape[0] if place.length is None else place.length
            require_shape("X", frame.shape, (n_rows, expected.shape[1]))
            frame = declared.like(frame, place.first_row)
        beside = {role: as_array(own, role) for role, own in arrays.items() if not np.isscalar(own)}
        for role, values in beside.items():
            require_shape(role, values.shape, (frame.shape[0], *self.row_shapes[role]))
        table = Held(frame, arrays | beside)
        table.batch = table.batch._replace(first_row=place.first_row)
        source = TableSource(replace(self.design, table=table))
        return source.changed(start=place.start, encode=self.encode, n_jobs=1)  # Dask has threads


def _run(place: _Partition, given: dict[str, Any], lazy: list[str], job: _Job, *values: Any) -> Any:
    arrays = given | dict(zip(lazy, values, strict=True))
    return job.run(place, arrays.pop("X"), arrays)


def _count_kept(source: TableSource) -> list[int]:
    return [source.count_kept()]


def _for_every_row(
    function: Callable[[Block], Any], block_rows: int, empty: Any, source: TableSource
) -> Any:
    parts = list(source.map(lambda block: (block.origin, function(block)), block_rows))
    if sp.issparse(empty):
        return sp.vstack([own for _, own in parts] or [empty], "csr")
    table = source.design.table
    assert isinstance(table, Held)
    first = table.batch.first_row
    values = spread(parts or [(range(0), empty)], first, first + table.batch.frame.shape[0])
    return values.astype(empty.dtype, copy=False) if source.design.may_drop else values


def _merged(merge: Callable[[Result, Result], Result], *results: Result) -> Result:
    # `merge` may write to its first argument, which Dask may need again, or have made read-only.
    return reduce(merge, results[1:], deepcopy(results[0]))


def _once(value: Any) -> Delayed:
    """`value` as one node of the graph, so that it is sent once to each worker."""
    return dask.delayed(value, traverse=False)


class DaskSource(Designed):
    is_distributed = True

    def __init__(self, design: Design) -> None:
        self._counts, self._learned = Counts(), {}
        self.adopt(design)
        if "y" in design.roles:
            self._table.settle()

    def redesigned(self, design: Design) -> "DaskSource":
        return DaskSource(design).set_like(self).changed(_counts=self._counts)

    @property
    def _table(self) -> DaskTable:
        assert isinstance(self.design.table, DaskTable)
        return self.design.table

    @property
    def n_rows(self) -> int:  # type: ignore[override]
        return sum(self._kept())

    @property
    def n_dropped(self) -> int | None:
        return self._counts.n_dropped

    @property
    def n_given(self) -> int:
        count_rows(self._table.X)
        return sum(self._table.X.lengths or ())

    def _kept(self) -> Sequence[int]:
        """The rows that each partition keeps. Where blanks drop rows, they take a pass to count."""
        count_rows(self._table.X)
        lengths = self._table.X.lengths or ()
        if not self.design.may_drop:
            return lengths
        if "kept" not in self._learned:
            kept = self._merge(self._tasks(self.design, _count_kept, lengths), operator.iadd)
            report(self._counts, self.design, sum(kept), sum(lengths) - sum(kept))
            counts = iter(kept)
            self._learned["kept"] = [length and next(counts) for length in lengths]
        return self._learned["kept"]

    @property
    def block_rows(self) -> int:
        """Not by the number of rows, since counting them may take a pass."""
        return max(1, int(BLOCK_SIZE / (self.row_size + self.n_targets)))

    @property
    def long_block_rows(self) -> int:
        return self.block_rows * (1 if self._table.is_typed else 4)

    def targets(self) -> Source:
        if self.missing == "drop" or not self.design.roles:
            return super().targets()
        source = self.redesigned(replace(self.design.keeping([]), names=None))
        return source.changed(counters=(), row_size=1, _learned=self._learned)

    def without_targets(self) -> Source:
        return self.redesigned(self.design.without_roles("y", "sample_weight"))

    def _job(self, design: Design, work: Callable[[TableSource], Any]) -> _Job:
        shapes = self._table.row_shapes
        return _Job(replace(design, table=self._table.without_rows), self.encode, work, shapes)

    def _partitions(
        self, kept: Sequence[int] | None
    ) -> Iterator[tuple[_Partition, Any, dict[str, Any]]]:
        """The arguments of `_Job.run` for each partition, or for each that keeps a row."""
        table, design = self._table, self.design
        reads_X = len(design.features) or any(design.roles.values())
        lengths = table.X.lengths or [None] * len(table.X.parts)
        firsts = accumulate((length or 0 for length in lengths), initial=0)
        starts = accumulate(kept or [0] * len(lengths), initial=0)
        for i, place in enumerate(map(_Partition, firsts, lengths, starts)):
            if kept is None or kept[i]:
                arrays = {
                    role: own[i] for role, own in table.arrays.items() if role in design.roles
                }
                yield place, table.X.parts[i] if reads_X else None, arrays

    def _tasks(
        self, design: Design, work: Callable[[TableSource], Any], kept: Sequence[int] | None
    ) -> list[Delayed]:
        """The tasks share one graph, since building one for each costs as much as running it."""
        job, name = _once(self._job(design, work)), f"fastreg-{uuid4().hex}"
        layer, inputs = {}, [job]
        for i, (place, X, arrays) in enumerate(self._partitions(kept)):
            given = {"X": X, **arrays}
            lazy = {role: own for role, own in given.items() if isinstance(own, Delayed)}
            run = partial(_run, place, given | dict.fromkeys(lazy), [*lazy])
            layer[name, i] = run, job.key, *(own.key for own in lazy.values())
            inputs += lazy.values()
        graph = HighLevelGraph.from_collections(name, layer, inputs)
        return [Delayed(key, graph, layer=name) for key in layer]

    def observe(self, terms: Sequence[Term], read: Sequence[Term]) -> list[Any]:
        self.count_pass()
        count_rows(self._table.X)
        work = operator.methodcaller("observe", terms, read)
        return self._merge(self._tasks(self.design, work, self._table.X.lengths), merged)

    def reduce(
        self,
        function: Callable[[Block], Result],
        merge: Callable[[Result, Result], Result] = operator.add,
        block_rows: int | None = None,
    ) -> Result:
        work = operator.methodcaller("reduce", function, merge, block_rows or self.block_rows)
        return self.reduce_parts(work, merge)

    def reduce_parts(
        self, work: Callable[[Source], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        design = self.completed()
        self.count_pass()
        return self._merge(self._tasks(design, work, self._kept()), merge)

    def _merge(self, tasks: list[Delayed], merge: Callable[[Result, Result], Result]) -> Result:
        if not tasks:
            raise ValueError(NO_ROWS)
        join = partial(dask.delayed(_merged), _once(merge))
        while len(tasks) > _FAN_IN:
            tasks = [join(*tasks[i : i + _FAN_IN]) for i in range(0, len(tasks), _FAN_IN)]
        with self._progress():
            return _merged(merge, *dask.compute(*tasks))

    def _progress(self) -> Any:
        """Dask's own schedulers report tasks to this bar. A cluster reports to its dashboard."""
        if not self.verbose:
            return nullcontext()
        from tqdm.dask import TqdmCallback

        return TqdmCallback(desc=pass_name(self.n_passes), unit=" tasks", leave=False)

    def loaders(self, block_rows: int) -> Iterator[Loader]:
        """For work that is sequential: fetch one partition at a time."""
        job = self._job(self.completed(), id)
        for place, X, arrays in self._partitions(self._kept()):
            yield from job.opened(place, *dask.compute(X, arrays)).loaders(block_rows)

    def collect(
        self, function: Callable[[Block], np.ndarray], block_rows: int | None = None
    ) -> Any:
        if self.design.may_drop:
            return super().collect(function, block_rows)
        return self._lazily(function, block_rows)

    def for_every_row(
        self, function: Callable[[Block], np.ndarray], block_rows: int | None = None
    ) -> da.Array:
        self.require_order()
        return self._lazily(function, block_rows)

    def _lazily(self, function: Callable[[Block], Any], block_rows: int | None) -> da.Array:
        """A lazy array, cut where X is cut. `function` may also give sparse rows."""
        shape = 1, self.n_features
        zeros = sp.csr_array(shape) if self.is_sparse else np.zeros(shape)
        extras = dict.fromkeys(self.extra_names, (0,))
        empty = function(ArraySource(zeros, extras=extras).read(slice(None)))[:0]
        if self.design.may_drop and not sp.issparse(empty):  # it must hold NaN
            empty = spread([(range(0), empty)], 0, 1)[:0]
        work = partial(_for_every_row, function, block_rows or self.block_rows, empty)
        tasks = self._tasks(self.completed(), work, None)
        lengths = self._table.X.lengths or [np.nan] * len(tasks)
        sizes = ((length, *empty.shape[1:]) for length in lengths)
        return da.concatenate([*map(partial(da.from_delayed, meta=empty), tasks, sizes)])
