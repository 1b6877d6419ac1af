"""What CSV and Parquet files share: named columns, which Arrow reads."""

import csv
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa

from fastreg.data.files.file import Batch, File, RawRows
from fastreg.data.files.spool import Tables, Types
from fastreg.data.inputs.arrays import NUMBERS
from fastreg.data.tables.columns import Positions, Selection
from fastreg.data.tables.labels import BLANK, Encoded, encode
from fastreg.data.tables.matrices import copy_columns

CATEGORY = pa.dictionary(pa.int32(), pa.string())


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


class _Encoder:
    """One column's labels, batch after batch. A dictionary that comes again is not read again."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._last: tuple[pa.Array, Encoded] | None = None

    def __call__(self, column: pa.ChunkedArray) -> Encoded:
        if not pa.types.is_dictionary(column.type):
            return encode(column, self._name)
        array, last = (
            column.chunk(0) if column.num_chunks == 1 else column.combine_chunks(),
            self._last,
        )
        if last is None or not last[0].equals(array.dictionary):
            entries = pa.array(np.arange(len(array.dictionary), dtype=np.int32))
            each = pa.DictionaryArray.from_arrays(
                entries, array.dictionary, ordered=array.type.ordered
            )
            last = self._last = array.dictionary, encode(each, self._name)
        places = (
            array.indices.cast(pa.int32()).fill_null(BLANK) if array.null_count else array.indices
        )
        codes = np.append(last[1].codes, BLANK).astype(last[1].codes.dtype)
        return last[1]._replace(codes=codes.take(places.to_numpy()))


class Table(File):
    header: list[str]
    types: list[pa.DataType]
    row_labels: list[int]  # columns that are no features unless they are asked for
    positions: Positions

    def choose(self, wanted: Selection) -> None:
        if wanted.features is None:
            wanted = wanted._replace(drop=[*wanted.drop, *self.row_labels])
        self.positions = wanted.among(self.header, self.path)
        features, targets, beside = self.positions
        self.features = [self.header[j] for j in features]
        self.targets = [self.header[j] for j in targets]
        self.beside = {role: self.header[j] for role, j in beside.items()}
        self.flat_target = len(self.targets) == 1
        self.whole_targets = all(pa.types.is_integer(self.types[j]) for j in self.positions.targets)

    def with_columns(self, names: dict[str, str]) -> Self:
        file = copy(self)
        features, targets, beside = self.positions
        file.choose(Selection([*features], [*targets], {**beside, **names}, [*names.values()]))
        return file

    @abstractmethod
    def _number_type(self, j: int) -> pa.DataType:
        """What column `j` is read as where it must hold numbers."""

    @abstractmethod
    def _label_type(self, j: int) -> pa.DataType:
        """What it is read as where it may hold labels."""

    def _category_type(self, j: int) -> pa.DataType:
        """What it is read as where it is a categorical feature."""
        return CATEGORY

    @abstractmethod
    def _tables(self, types: Types, n_rows: int, threads: int) -> Tables:
        """Runs of any length, best `n_rows`."""

    def _types(self, labels: bool) -> Types:
        features, targets, beside = self.positions
        types = {}
        for j in beside.values():  # as floats, long ids would lose digits
            keeps_type = self.types[j] in (pa.int64(), pa.bool_())
            types[j] = self.types[j] if keeps_type else self._label_type(j)
        for j in targets:
            types[j] = self._label_type(j) if labels else self._number_type(j)
        for i in self.labelled():
            types[features[i]] = self._category_type(features[i])
        numeric = [features[i] for i in self.numeric()]
        for j in numeric + [j for role, j in beside.items() if role in NUMBERS]:
            types[j] = self._number_type(j)
        return dict(sorted(types.items()))  # so that a message names the leftmost mistake

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise MemoryError(f"{self.path} cannot be read. Lower `n_jobs`.") from None
        except (OSError, pa.ArrowException, csv.Error) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise ValueError(f"{self.path} cannot be read: {cause}. It may be damaged.") from None

    def batches(self, n_rows: int, threads: int, labels: bool) -> Iterator[Batch]:
        with self._explained():
            parse, types = (
                partial(self._tables, n_rows=n_rows, threads=threads),
                self._types(labels),
            )
            if self.spool is None:
                tables = parse(types)
            else:
                every = self.changed(skips_numbers=False, skips_labels=False)._types(labels)
                tables = self.spool.tables(self.path, types, every, parse)
            encoders = {
                i: _Encoder(f"Column {self.features[i]!r} of {self.path}") for i in self.labelled()
            }
            for table, progress in _regrouped(tables, n_rows):
                yield Batch(len(table), partial(self._rows, table, labels, encoders), progress)

    def _rows(self, table: pa.Table, labels: bool, encoders: dict[int, _Encoder]) -> RawRows:
        def part(positions: list[int], labels: bool) -> np.ndarray:
            return _array(table.select(list(map(str, positions))), labels)

        features, targets, beside = self.positions
        others = {role: part([j], role not in NUMBERS) for role, j in beside.items()}
        numeric = [features[i] for i in self.numeric()]
        if self.labelled() or not numeric:  # beside codes, numbers are taken a column at a time
            X, is_finite = part(numeric, False), False
        else:
            X, is_finite = _by_rows(table.select(list(map(str, numeric))))
        categories = {i: encoder(table[str(features[i])]) for i, encoder in encoders.items()}
        return RawRows(X, part(targets, labels), others, categories, is_finite)

    def as_text(self) -> Iterator[tuple[str, ...]]:
        features = self.positions.features
        with self._explained():
            for table, _ in self._tables(dict.fromkeys(features, CATEGORY), 2**15, 1):
                columns = (table[str(j)].cast(pa.string()).fill_null("") for j in features)
                yield from zip(*(column.to_pylist() for column in columns), strict=True)


def _regrouped(tables: Tables, n_rows: int) -> Tables:
    """Tables of exactly `n_rows`, but for the last. No values are copied."""
    pieces, room, before = [], n_rows, 0.0
    for table, progress in tables:
        start = 0
        while start < len(table):
            pieces.append(table.slice(start, room))
            start, room = start + len(pieces[-1]), room - len(pieces[-1])
            if not room:
                yield pa.concat_tables(pieces), before + (progress - before) * start / len(table)
                pieces, room = [], n_rows
        before = progress
    if pieces:
        yield pa.concat_tables(pieces), 1.0


def _array(table: pa.Table, labels: bool) -> np.ndarray:
    """(rows, columns), stored by columns."""
    parts = [[_values(piece, labels) for piece in column.chunks] for column in table.columns]
    dtype = np.result_type(bool, *{piece.dtype for pieces in parts for piece in pieces})
    out = np.empty((len(parts), len(table)), dtype)
    for whole, pieces in zip(out, parts, strict=True):
        np.concatenate(pieces, out=whole)
    return out.T


def _by_rows(table: pa.Table) -> tuple[np.ndarray, bool]:
    """Numbers as kernels take them, in one copy, and whether they are known to be finite."""
    dtype = np.float32 if {*table.schema.types} == {pa.float32()} else np.float64
    out, start, is_finite = np.empty(table.shape, dtype), 0, True
    for batch in table.to_batches():
        rows = out[start : (start := start + len(batch))]
        is_finite &= copy_columns([_values(column, False) for column in batch.columns], rows)
    return out, is_finite


def _values(piece: pa.Array, labels: bool) -> np.ndarray:
    if pa.types.is_dictionary(piece.type):  # an extra that is a feature too
        piece = piece.dictionary_decode()
    if labels and piece.null_count and pa.types.is_integer(piece.type):
        return np.array(piece.to_pylist(), object)  # floats would lose digits
    if not labels and piece.type == pa.bool_():
        piece = piece.cast(pa.float64())
    return piece.to_numpy(zero_copy_only=False)


def choose_columns(tables: Sequence[Table], wanted: Selection) -> None:
    """The first file settles the columns. The others are matched to it by name."""
    first, *others = tables
    first.choose(wanted)
    if wanted.features and len(wanted.features) == len(first.features):
        # Keep the caller's spelling, which may be a fitted model's.
        spellings = zip(wanted.features, first.features, strict=True)
        first.features = [ours if isinstance(ours, str) else theirs for ours, theirs in spellings]
    for table in others:
        table.choose(Selection([*first.features], [*first.targets], first.beside, []))
        for role, j in table.positions.beside.items():
            kinds = first.types[first.positions.beside[role]], table.types[j]
            if pa.null() not in kinds and is_text(kinds[0]) != is_text(kinds[1]):
                raise ValueError(
                    f"Column {table.header[j]!r} holds text in only one of {first.path} and "
                    f"{table.path}. Save it with one type in all the files."
                )
