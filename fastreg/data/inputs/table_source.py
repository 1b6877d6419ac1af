"""The Source that applies a Design to any table, a batch at a time."""

import operator
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple, Self

import numpy as np

from fastreg.data.block import Block, Index, concatenate
from fastreg.data.design.blanks import advised, explain_cells, is_dropped
from fastreg.data.design.design import Design
from fastreg.data.design.steps import fill_block
from fastreg.data.design.terms import Category, Term
from fastreg.data.inputs.arrays import ArraySource
from fastreg.data.inputs.designed import Designed, merged, observed, role_arrays
from fastreg.data.inputs.device_source import array_source
from fastreg.data.inputs.replay import Replay
from fastreg.data.scratch import is_small_to_keep
from fastreg.data.source import NO_ROWS, Loader, Source
from fastreg.data.tables.table import Batch, Held, Request, Wanted
from fastreg.data.threads import count_threads, map_in_order
from fastreg.messages import option, warn

_LEAST_REPLAYED = 2**24  # bytes; a fit holds a smaller table in memory


class _Part(NamedTuple):
    """The rows of a batch that make one block."""

    batch: Batch
    rows: Index
    start: int  # among the rows that are kept
    n_rows: int


class Counts:
    """What the latest whole pass found. A source shares it with all that are made of it."""

    n_kept: int | None = None
    n_dropped: int | None = None
    estimate: int | None = None
    n_given: int | None = None


class TableSource(Designed):
    """Its categories are found when a fit asks, so that `predict` pays no pass for them."""

    _every: Wanted | None = None  # the columns of the source whose `targets` these are
    _as_stored = _glances = False
    _replay: Replay | None = None
    start: int | None = None  # where its rows begin among those kept, if it is a Dask partition

    def __init__(self, design: Design) -> None:
        self._counts, self._learned = Counts(), {}
        self.adopt(design)

    def adopt(self, design: Design) -> None:
        super().adopt(design)
        self.n_rows = None if design.may_drop else design.table.n_rows
        self.device = design.table.device

    def redesigned(self, design: Design) -> "TableSource":
        is_alike = design.roles == self.design.roles and design.places is self.design.places
        source = self.changed(_learned=self._learned if is_alike else {})
        source.adopt(design)
        return source

    @property
    def n_dropped(self) -> int | None:
        """The incomplete rows that were skipped. None until a pass has ended."""
        return self._counts.n_dropped

    @property
    def n_given(self) -> int | None:
        return self._counts.n_given or self.n_rows

    @property
    def expected_rows(self) -> int | None:
        return self.n_rows or self._counts.n_kept or self._counts.estimate

    @property
    def block_rows(self) -> int:
        """Each column of a batch takes calls of its own, which longer batches repay."""
        table, rows = self.design.table, super().block_rows
        is_long = table.has_columns and not table.lends and rows * 8 < (self.n_rows or np.inf)
        return rows * (4 if is_long else 1)

    def as_stored(self) -> Source:
        return self.changed(_as_stored=not self.design.table.lends)

    def spooled(self, at_once: bool) -> Self:
        if (table := self.design.table.spooled(at_once)) is self.design.table:
            return self
        return self.changed(design=replace(self.design, table=table))

    def replayed(self) -> Self:
        source, table = self.spooled(at_once=True), self.design.table
        is_decoded = table.has_columns and not (table.lends or isinstance(table, Held))
        return source.changed(_replay=self._replay or Replay()) if is_decoded else source

    def at_a_glance(self) -> "TableSource | None":
        """The same rows, whose levels may come from the first batch alone, if that is worth it.

        Reading a row with any other level then raises `UnknownLevel`.
        """
        is_long = (self.n_rows or 0) > 4 * self.block_rows and self.design.table.is_typed
        return self.changed(_glances=True) if is_long and self.coding is None else None

    def _glance(self, terms: Sequence[Any]) -> list[Any] | None:
        """What the terms see in the first batch, if that seems to be all that they would learn."""
        design = self.design
        are_text = (
            type(own) is Category and design.table.kind(own.column) == "text" for own in terms
        )
        if not (self._glances and self.n_rows and all(are_text)):
            return None
        with closing(self._parts(design, terms, self.block_rows, None)) as parts:
            first = next(parts)
            seen = observed(design, terms, first.batch, first.rows)
        return seen if all(map(Category.seems_complete, terms, seen)) else None

    def categorised(self, categorical: Any = None) -> Source:
        """The pass that finds the levels counts the rows too, if no guess about blanks changes."""
        source = super().categorised(categorical)
        if source is self or source.coding is None or self.design.table.lends:
            return source
        n_found = len(source.coding.levels) + len(source.coding.products)
        is_as_read = self.n_rows is None and 0 < n_found == len(self.design.candidates(categorical))
        return source.changed(n_rows=self._learned["n_kept"]) if is_as_read else source

    def targets(self) -> Source:
        design = self.design
        design.table.expect_more_passes()
        if design.missing == "drop" or design.table.lends or not design.roles:  # X must be read
            return super().targets()
        source = self.redesigned(replace(design.keeping([]), names=None))
        return source.changed(
            _every=design.wanted(design.terms),
            n_rows=self.n_rows,
            row_size=self.row_size,
            counters=(),
        )

    def without_targets(self) -> Source:
        return self.redesigned(self.design.without_roles("y", "sample_weight"))

    def observe(self, terms: Sequence[Term], read: Sequence[Term]) -> list[Any]:
        if (early := self._glance(terms)) is not None:
            return early
        wanted = read if self.design.missing == "drop" else terms
        return reduce(
            merged, self.map_runs(partial(observed, self.design, terms), wanted, read), []
        )

    def map_runs(
        self, function: Callable[[Batch, Index], Any], terms: Sequence[Term], read: Sequence[Term]
    ) -> Iterator[Any]:
        """One pass over the columns of the `terms`: `function` of each run of rows that are kept.

        `read` are the terms of later passes.
        """

        def of(part: _Part) -> tuple[int, Any]:
            return part.n_rows, function(part.batch, part.rows)

        self.count_pass()
        design = self.design
        parts = self._parts(design, terms, self.block_rows, design.wanted(read))
        found = map(of, parts) if design.table.lends else map_in_order(of, parts, self.n_jobs)
        with advised(design):
            yield from (own for _, own in self.with_progress(found, operator.itemgetter(0)))

    def _parts(
        self, design: Design, terms: Sequence[Term], block_rows: int, every: Wanted | None
    ) -> Generator[_Part]:
        wanted = design.wanted(terms)
        request = Request(
            wanted, {**(every or {}), **wanted}, block_rows, count_threads(self.n_jobs)
        )
        n_kept = n_dropped = n_given = 0
        for batch in design.table.batches(request):
            n = batch.frame.shape[0]
            # A stream is cut where its blocks end, however long its chunks are.
            first = -batch.first_row % block_rows if design.table.lends else 0
            edges = sorted({0, *range(first, n, block_rows), n})
            for run in map(slice, edges, edges[1:]):
                rows, n_rows, n_incomplete = _kept(design, terms, batch, run)
                if n_rows:
                    yield _Part(batch, rows, (self.start or 0) + n_kept, n_rows)
                n_kept, n_dropped = n_kept + n_rows, n_dropped + n_incomplete
            if batch.progress:
                self._counts.estimate = int(n_kept / batch.progress)
            n_given = batch.first_row + n
        if self.start is None:
            self._learned["n_kept"] = n_kept
            self._counts.n_given = n_given
            report(self._counts, design, n_kept, n_dropped)

    def count_kept(self) -> int:
        """The rows that no blank leaves out. It takes a pass."""
        parts = self._parts(self.design, self.design.terms, self.block_rows, None)
        with advised(self.design):
            return sum(part.n_rows for part in parts)

    def loaders(self, block_rows: int) -> Iterator[Loader]:
        n_rows = self.n_rows or self._counts.n_kept or np.inf
        size = 8.0 * n_rows * (self.row_size + self.n_targets)
        is_usual = self.n_features and block_rows == self.block_rows and size > _LEAST_REPLAYED
        if not (self._replay and is_usual and is_small_to_keep(size)):
            return self._decoded(block_rows)
        read = partial(self.changed(_as_stored=False)._decoded, block_rows)
        return self._replay.loaders((self.design, self.encode, block_rows), read)

    def _decoded(self, block_rows: int) -> Iterator[Loader]:
        design = self.completed()
        pieces: list[Block] = []
        batch: Batch | None = None
        source: Any = None
        # Whoever reads X finds a NaN. A scan only adds its place in the file, so one pass does it.
        scans = self._learned.get("scanned") is not design.features
        with advised(design):
            for part in self._parts(design, design.terms, block_rows, self._every):
                if part.batch is not batch:
                    batch = part.batch
                    source = array_source(design.matrix(batch), role_arrays(design, batch))
                    source.first_row, source.encode = batch.first_row, self.encode
                    source.feature_names = self.feature_names
                    source = source.as_stored() if self._as_stored else source
                if not design.table.lends:
                    yield partial(_block, design, source, part, scans)
                    continue
                # Copied now: the stream may refill this buffer while a thread still works on it.
                pieces.append(concatenate([_block(design, source, part, scans)]))
                if sum(piece.n_rows for piece in pieces) >= block_rows:
                    yield partial(_joined, pieces)
                    pieces = []
        if pieces:
            yield partial(_joined, pieces)
        if self.n_features:
            self._learned["scanned"] = design.features


def _kept(
    design: Design, terms: Sequence[Term], batch: Batch, run: slice
) -> tuple[Index, int, int]:
    """The rows of the run that are kept, their number, and that of the incomplete ones."""
    is_empty = None if batch.is_empty is None else batch.is_empty[run]
    if design.missing == "impute" and not design.may_drop:  # these too get a prediction
        is_empty = None
    if is_empty is None and not design.may_drop:
        return run, run.stop - run.start, 0
    if batch.file:
        batch.file.guard()
    left_out = is_dropped(design, terms, batch, run)
    n_incomplete = np.count_nonzero(left_out if is_empty is None else left_out & ~is_empty)
    rows = np.flatnonzero(~left_out if is_empty is None else ~(left_out | is_empty)) + run.start
    return run if len(rows) == len(left_out) else rows, len(rows), int(n_incomplete)


def _block(design: Design, source: ArraySource, part: _Part, scans: bool) -> Block:
    """If it `scans`, a file's cells are checked at once, so that an error can give their place."""
    batch, rows = part.batch, part.rows
    if batch.file:
        batch.file.guard()
    with advised(design):
        try:
            block = source.read(rows)._replace(start=part.start)
        except ValueError:
            if batch.file:
                explain_cells(design, batch, rows)
            raise
        if design.fill_values is not None:
            block = fill_block(design.fill_values, block)
        if scans and batch.file and not block.storage.is_finite():
            explain_cells(design, batch, rows)
    return block


def _joined(pieces: list[Block]) -> Block:
    return pieces[0] if len(pieces) == 1 else concatenate(pieces)


def report(counts: Counts, design: Design, n_kept: int, n_dropped: int) -> None:
    """Note what a whole pass found. Raise if no row is left, and warn once of those dropped."""
    table = design.table
    if n_dropped and not n_kept:
        how = f" with {option('drop')}" * table.is_file
        raise ValueError(
            f"Every row of {table.title} has a blank. Leave out the empty columns{how}."
        )
    if not n_kept:
        raise ValueError(f"{table.title} has no rows of data." if table.is_file else NO_ROWS)
    is_news = n_dropped and n_dropped != counts.n_dropped
    counts.n_kept, counts.n_dropped = n_kept, n_dropped
    if is_news:
        warn(f"Skipped {n_dropped} incomplete rows of {n_kept + n_dropped}.")
