"""Lazy tables, which are evaluated a batch at a time: Polars, DuckDB and Arrow datasets.

A query that groups, joins, sorts or samples promises no order of rows, and one that draws random
numbers not even the same rows. Such a query is evaluated once for a fit, into a spool.
"""

import re
from abc import abstractmethod
from collections.abc import Iterable
from itertools import count
from typing import Any

import pyarrow as pa

from fastreg.data.tables.arrow import ArrowTable
from fastreg.data.tables.spool import Pieces, Spool
from fastreg.data.tables.table import Wanted

_SLICE = 2**24  # values


class _Query(ArrowTable):
    is_dear = True

    def __init__(self, query: Any, schema: pa.Schema, is_ordered: bool) -> None:
        self._query, self.is_ordered = query, is_ordered
        self.describe(schema, "X")
        if not is_ordered:
            self.spool = Spool()

    @abstractmethod
    def _evaluated(self, names: list[str], n_rows: int) -> Iterable[pa.Table | pa.RecordBatch]:
        """These columns, in batches of about `n_rows`."""

    def pieces(self, wanted: Wanted, n_rows: int, threads: int) -> Pieces:
        for batch in self._evaluated(self.names(wanted), n_rows):
            yield pa.table(batch), 0.0


class _Polars(_Query):
    _UNORDERED = re.compile(
        r"maintain_order: false|\bJOIN\b|\bSORT BY\b"
        r"|\.(unique|shuffle|sample\w*|mode|value_counts|top_k\w*|bottom_k\w*)\("
    )
    _SEEKS = "SLICE: Positive { offset: 4321,"  # how a plan shows a scan that skips those rows

    def __init__(self, query: Any) -> None:
        schema = query.clear().collect().to_arrow().schema
        is_ordered = not self._UNORDERED.search(query.explain(optimized=False))
        super().__init__(query, schema, is_ordered)

    def _evaluated(self, names: list[str], n_rows: int) -> Iterable[pa.Table]:
        import polars as pl

        own = self._query.select(pl.nth([self.header.find(name) for name in names]))
        plan = own.slice(4321, 1).explain()
        if not (self.is_ordered and "Parquet SCAN" in plan and self._SEEKS in plan):
            # Asked for batches of a size, Polars reads twice as far ahead.
            yield from (frame.to_arrow() for frame in own.collect_batches())
            return
        step = max(n_rows, _SLICE // len(names))  # a stream would hold many row groups at once
        for first in count(0, step):
            yield (table := own.slice(first, step).collect().to_arrow())
            if len(table) < step:
                return


class _DuckDB(_Query):
    _UNORDERED = re.compile(
        r"group[ _]by|order[ _]by|top[ _]n|\bwindow\b|_join\b|\bjoin\b|cross[ _]product"
        r"|\b(reservoir|streaming)[ _]sample|\b(random|uuid\w*|nextval)\(|Sample Method",
        re.IGNORECASE,
    )

    def __init__(self, relation: Any) -> None:
        is_ordered = not self._UNORDERED.search(relation.explain() + relation.sql_query())
        setting = relation.limit(1).project("current_setting('preserve_insertion_order')")
        is_ordered = is_ordered and all(keeps for (keeps,) in setting.fetchall())
        schema = pa.table(relation.limit(0)).schema
        super().__init__(relation, schema, is_ordered)

    def _evaluated(self, names: list[str], n_rows: int) -> Iterable[pa.RecordBatch]:
        by_number = ", ".join(f"#{self.header.find(name) + 1}" for name in names)
        batches = pa.RecordBatchReader.from_stream(self._query.project(by_number))
        return (batch.rename_columns(names) for batch in batches)


class _Dataset(_Query):
    is_dear = False

    def __init__(self, dataset: Any) -> None:
        super().__init__(dataset, dataset.schema, is_ordered=True)

    def _evaluated(self, names: list[str], n_rows: int) -> Iterable[pa.RecordBatch]:
        import pyarrow.dataset as ds

        # A scan reads ahead without bound, so each file, or each row group, gets its own.
        try:
            files = self._query.get_fragments()
        except ValueError:  # a dataset that has a filter does not give them
            yield from self._query.to_batches(
                columns=names, batch_size=n_rows, fragment_readahead=1
            )
            return
        for file in files:
            is_parquet = isinstance(file, ds.ParquetFileFragment)
            for part in file.split_by_row_group() if is_parquet else [file]:
                yield from part.to_batches(self._query.schema, columns=names, batch_size=n_rows)


def as_query(X: Any) -> ArrowTable:
    """The Table of a lazy query."""
    if (library := X.__class__.__module__.partition(".")[0]) == "polars":
        return _Polars(X)
    return _Dataset(X) if library == "pyarrow" else _DuckDB(X)
