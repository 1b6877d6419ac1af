"""What the tables that Arrow reads have in common: most files, and lazy queries."""

import csv
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa

from fastreg.data.tables.columns import Header
from fastreg.data.tables.frames import (
    ArrowFrame,
    Kind,
    arrow_kind,
    arrow_row_labels,
    pandas_categories,
)
from fastreg.data.tables.labels import Encoded
from fastreg.data.tables.spool import Pieces, Spool
from fastreg.data.tables.table import Batch, Request, Table, Wanted

LABELS = pa.dictionary(pa.int32(), pa.string())
IS_EMPTY = "\0is empty"  # the name of a column that marks the rows of bare separators


class ArrowTable(Table, ABC):
    """A subclass calls `describe` with its schema, and yields `pieces`."""

    is_dear = False  # whether to read it again costs much more than to read a temporary file
    spool: Spool | None = None

    def describe(self, schema: pa.Schema, title: object) -> None:
        self.header, self.row_labels = Header(schema.names, title), arrow_row_labels(schema)
        self._categories = pandas_categories(schema)
        self.kinds: list[Kind] = [
            "category" if field.name in self._categories else arrow_kind(field.type)
            for field in schema
        ]
        for name in schema.names if len({*schema.names}) < len(schema) else ():
            self.header.find(name)  # which refuses one that stands twice

    @abstractmethod
    def pieces(self, wanted: Wanted, n_rows: int, threads: int) -> Pieces:
        """The wanted columns at least, under their names, in runs of any length: best `n_rows`."""

    def names(self, wanted: Wanted) -> list[str]:
        """Those of the wanted columns. It has one at least, so that rows can be counted."""
        return [str(self.header[j]) for j in wanted or [0]]

    def kind(self, column: int) -> Kind:
        return self.kinds[column]

    def spooled(self, at_once: bool) -> Self:
        if not self.is_dear:
            return self
        spool = self.spool or Spool()
        spool.at_once |= at_once
        return self.changed(spool=spool)

    def expect_more_passes(self) -> None:
        if self.spool:
            self.spool.at_once = True

    @contextmanager
    def explained(self, *more: type[Exception]) -> Iterator[None]:
        """Turns the errors of a damaged file into one that names it."""
        try:
            yield
        except MemoryError:
            raise MemoryError(f"{self.title} cannot be read. Lower `n_jobs`.") from None
        except (OSError, pa.ArrowException, csv.Error, *more) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            damaged = " It may be damaged." * self.is_file
            raise ValueError(f"{self.title} cannot be read: {cause}.{damaged}") from None

    def batches(self, request: Request) -> Iterator[Batch]:
        def read(wanted: Wanted) -> Pieces:
            return _regrouped(self.pieces(wanted, request.n_rows, request.threads), request.n_rows)

        dictionaries: dict[int, tuple[pa.Array, Encoded]] = {}
        done, positions, columns = 0, None, self.header.columns
        with self.explained():
            if self.spool is None:
                pieces = read(request.wanted)
            else:
                kept = self.spool.pieces(self.title, request, read, self.is_ordered)
                pieces = _regrouped(kept, request.n_rows)  # another pass may have cut them
            for table, progress in pieces:
                if positions is None:
                    places = {name: j for j, name in enumerate(table.column_names)}
                    positions = [places.get(name, table.num_columns) for name in columns]
                with_unread = table.append_column("", pa.nulls(len(table)))
                frame = ArrowFrame(with_unread, self._categories).selected(positions)
                frame.title, frame.dictionaries = self.title, dictionaries
                file = self if self.is_file else None
                yield Batch(frame, {}, done, file, done, progress, _empty_rows(table))
                done += len(table)


def _empty_rows(table: pa.Table) -> np.ndarray | None:
    if table.schema.get_field_index(IS_EMPTY) < 0:
        return None
    is_empty = table[IS_EMPTY].to_numpy()
    return is_empty if is_empty.any() else None


def _regrouped(pieces: Pieces, n_rows: int) -> Pieces:
    """Tables of exactly `n_rows`, but for the last. No values are copied."""
    parts, room, before = [], n_rows, 0.0
    joined = partial(pa.concat_tables, promote_options="permissive")
    for table, progress in pieces:
        start = 0
        while start < len(table):
            parts.append(table.slice(start, room))
            start, room = start + len(parts[-1]), room - len(parts[-1])
            if not room:
                yield (
                    parts[0] if len(parts) == 1 else joined(parts),
                    before + (progress - before) * start / len(table),
                )
                parts, room = [], n_rows
        before = progress
    if parts:
        yield joined(parts), 1.0
