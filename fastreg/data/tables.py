"""CSV and Parquet files. DuckDB parses them, and hands over their columns as Arrow batches.

Its sniffer finds the delimiter, the header and the kind of each column. Its other guesses can lose
data silently, so they are overruled: a line that starts with # is no comment, quotes are the
standard ones, and whole numbers are read as doubles, since it would round a 1.5 further down.
"""

import glob
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from fastreg.data.file_source import Batch, Cells, File, advice_for_text
from fastreg.data.selection import Positions, Selection, UnknownColumn, option, some

_BLANKS = ["", " ", "NA", "N/A", "n/a", "#N/A", "NULL", "null"]
_NUMERIC = re.compile(r"BOOLEAN|U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)")
_MOST_READERS = 8
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "preserve_insertion_order": True,
    "enable_external_file_cache": False,  # it would keep whole files in memory
    "async_threads": 0,
    "read_ahead_depth": 0,  # reading ahead doubles the memory, and gains nothing on a local disk
    "temp_directory": "",
}
_LAYOUT = (
    f"Check that all rows have as many cells as the header, and state {option('delimiter')} or, "
    f"for lines above the header, {option('skip')}."
)


def _connect(threads: int = 1) -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config=_SETTINGS | {"threads": threads})


def _call(
    connection: duckdb.DuckDBPyConnection, function: str, path: Path, arguments: dict[str, Any]
) -> str:
    """The SQL that calls a table function. No text of the user's is part of it.

    Values are bound to variables, since a query with parameters of its own would not be streamed.
    """
    for name, value in (arguments | {"path": glob.escape(str(path))}).items():
        connection.execute(f'SET VARIABLE "{name}" = ?', [value])
    named = "".join(f", {name} = getvariable('{name}')" for name in arguments)
    return f"{function}(getvariable('path'){named})"


class Table(File):
    header: list[str]
    types: list[str]
    positions: Positions

    def choose(self, wanted: Selection) -> None:
        self.positions = wanted.among(self.header, self.path)
        self.features, self.targets, self.weight = (
            [self.header[j] for j in part] for part in self.positions
        )
        self.flat_target = len(self.targets) == 1

    @abstractmethod
    def _scan(self, connection: duckdb.DuckDBPyConnection) -> str:
        """The call that reads the file."""

    @abstractmethod
    def _readers(self, threads: int) -> int:
        """How many threads DuckDB gets. Each holds its own part of the file in memory."""

    def _explain(self, message: str) -> str:
        return f"{self.path} cannot be read: {message.splitlines()[0]}"

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.OutOfMemoryException, MemoryError) as error:
            raise MemoryError(f"{self._explain(str(error))} Use fewer threads.") from None
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            raise ValueError(self._explain(str(error))) from None

    def _columns(self) -> list[str]:
        features, targets, weight = self.positions
        number = "FLOAT" if {self.types[j] for j in features} == {"FLOAT"} else "DOUBLE"
        columns = [f"#{j + 1}::{number}" for j in features]
        return columns + [self._target(j) for j in targets] + [f"#{j + 1}::DOUBLE" for j in weight]

    def _target(self, j: int) -> str:
        return f"#{j + 1}::DOUBLE" if self.types[j].startswith("DECIMAL") else f"#{j + 1}"

    def _without_empty_rows(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch

    def batches(self, n_rows: int, threads: int) -> Iterator[Batch]:
        with self._explained(), _connect(self._readers(threads)) as connection:
            connection.execute("SET enable_progress_bar_print = false")
            connection.execute("SET enable_progress_bar = true")  # for query_progress
            query = f"SELECT {', '.join(self._columns())} FROM {self._scan(connection)}"
            reader = connection.sql(query).to_arrow_reader(n_rows)
            for pieces in _regrouped(map(self._without_empty_rows, reader), n_rows):
                progress = max(0.0, connection.query_progress() / 100)
                yield Batch(sum(map(len, pieces)), partial(self._cells, pieces), progress)

    def _cells(self, pieces: list[pa.RecordBatch]) -> Cells:
        columns = [[c.to_numpy(zero_copy_only=False) for c in piece.columns] for piece in pieces]
        p, k, n = len(self.features), len(self.targets), sum(map(len, pieces))
        parts = slice(p), slice(p, p + k), slice(p + k, None)
        return Cells(*(_joined([piece[part] for piece in columns], n) for part in parts))


def _regrouped(batches: Iterable[pa.RecordBatch], n_rows: int) -> Iterator[list[pa.RecordBatch]]:
    """Groups of exactly `n_rows`, but for the last. DuckDB's own cuts depend on its threads."""
    pieces, room = [], n_rows
    for batch in batches:
        while len(batch):
            pieces.append(batch.slice(0, room))
            batch, room = batch.slice(len(pieces[-1])), room - len(pieces[-1])
            if not room:
                yield pieces
                pieces, room = [], n_rows
    if pieces:
        yield pieces


def _joined(pieces: list[list[np.ndarray]], n_rows: int) -> np.ndarray:
    """One array of (rows, columns) from the columns of successive pieces."""
    dtype = np.result_type(bool, *{column.dtype for piece in pieces for column in piece})
    out = np.empty((len(pieces[0]), n_rows), dtype)
    for whole, parts in zip(out, zip(*pieces, strict=True), strict=True):
        np.concatenate(parts, out=whole)
    return out.T


class ParquetFile(Table):
    def __init__(self, path: Path, connection: duckdb.DuckDBPyConnection) -> None:
        self.path = path
        with self._explained():
            scan = self._scan(connection)
            columns = connection.execute(f"DESCRIBE FROM {scan}").fetchall()
            counted = connection.execute(f"SELECT count(*) FROM {scan}").fetchall()
        self.header, self.types = [row[0] for row in columns], [row[1] for row in columns]
        self.n_rows = counted[0][0]

    def _scan(self, connection: duckdb.DuckDBPyConnection) -> str:
        return _call(connection, "read_parquet", self.path, {"hive_partitioning": False})

    def _readers(self, threads: int) -> int:
        # One needs about 5 MB for each column. A single reader hands rows over without queueing.
        return max(1, min(threads // 2, 80 // len(self.features), _MOST_READERS))

    def choose(self, wanted: Selection) -> None:
        super().choose(wanted)
        features, targets, weight = self.positions
        for j in targets + weight:
            if not (_NUMERIC.fullmatch(kind := self.types[j]) or (j in targets and kind == "VARCHAR")):
                raise ValueError(
                    f"Column {self.header[j]!r} of {self.path} holds {kind}, which cannot be a "
                    f"{'target' if j in targets else 'weight'}. Convert it to numbers."
                )
        # pandas stores its row labels under such names.
        if wanted.features is None and "__index_level_0__" in self.features:
            labels = [name for name in self.features if str(name).startswith("__index_level_")]
            return self.choose(wanted._replace(drop=wanted.drop + labels))
        if others := [j for j in features if not _NUMERIC.fullmatch(self.types[j])]:
            kind = self.types[others[0]].replace("VARCHAR", "text")
            raise ValueError(
                f"Column {self.header[others[0]]!r} of {self.path} holds {kind}, not numbers. Encode "
                f"it, or leave it out with {option('drop', [self.header[j] for j in others])}."
            )


class CsvFile(Table):
    def __init__(
        self, path: Path, connection: duckdb.DuckDBPyConnection, dialect: dict[str, Any]
    ) -> None:
        self.path = path
        if not path.stat().st_size:
            raise ValueError(f"{path} is empty.")
        spelling = {"delimiter": "delim", "decimal": "decimal_separator"}
        self._dialect = {spelling.get(name, name): value for name, value in dialect.items()}
        self._dialect |= {"quote": '"', "escape": '"', "comment": "", "nullstr": _BLANKS}
        kinds = {"auto_type_candidates": ["BOOLEAN", "BIGINT", "DOUBLE"]}
        with self._explained():
            sniff = _call(connection, "sniff_csv", path, self._dialect | kinds)
            query = f"SELECT Delimiter, SkipRows, HasHeader, Columns FROM {sniff}"
            [(delimiter, skip, headed, columns)] = connection.execute(query).fetchall()
        if skip and not headed and "skip" not in dialect:
            raise ValueError(
                f"Line {skip + 1} of {path} has another number of cells than the lines above it. "
                + _LAYOUT
            )
        self.headed = headed
        self._dialect |= {"delim": delimiter, "skip": skip, "header": headed}
        self.header, self.types = [c["name"] for c in columns], [c["type"] for c in columns]

    def choose(self, wanted: Selection) -> None:
        try:
            super().choose(wanted)
        except ValueError as error:
            odd = len(self.header) == 1 or (isinstance(error, UnknownColumn) and self._unnamed())
            raise ValueError(f"{error} {_LAYOUT}" if odd else str(error)) from None
        unnamed = self._unnamed()
        if wanted.features is None and len(unnamed) < len(self.header):
            if taken := [self.header[j] for j in unnamed if j in self.positions.features]:
                raise ValueError(
                    f"The header of {self.path} has no name for {some(taken)}, which may be row "
                    f"labels or empty. Leave that out with {option('drop', taken)}, or list the "
                    f"{option('features')}."
                )
        if self._text_features():
            next(self.batches(2048, 1), None)  # fails now, unless spaces misled the sniffer

    def _unnamed(self) -> list[int]:
        return [j for j, name in enumerate(self.header) if re.fullmatch(f"column0*{j}", name)]

    def _text_features(self) -> list[str]:
        return [self.header[j] for j in self.positions.features if self.types[j] == "VARCHAR"]

    def _scan(self, connection: duckdb.DuckDBPyConnection) -> str:
        features, targets, weight = self.positions
        types = dict.fromkeys(range(len(self.header)), "VARCHAR")
        types |= {j: "BOOLEAN" if self.types[j] == "BOOLEAN" else "DOUBLE" for j in features + weight}
        types |= {j: "DOUBLE" for j in targets if self.types[j] in ("BIGINT", "DOUBLE")}
        columns = {f"c{j}": kind for j, kind in types.items()}
        fixed = {"columns": columns, "auto_detect": False, "hive_partitioning": False}
        return _call(connection, "read_csv", self.path, self._dialect | fixed)

    def _readers(self, threads: int) -> int:
        return min(threads, _MOST_READERS)

    def _target(self, j: int) -> str:
        numeric = self.types[j] in ("BIGINT", "DOUBLE")
        return f"#{j + 1}" if numeric else f"nullif(trim(#{j + 1}), '')"

    def _without_empty_rows(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Spreadsheets write an empty row as bare delimiters."""
        columns = batch.columns
        if not (1 < len(columns) == len(self.header) and all(c.null_count for c in columns)):
            return batch
        return batch.filter(np.any([np.asarray(column.is_valid()) for column in columns], axis=0))

    def _cells(self, pieces: list[pa.RecordBatch]) -> Cells:
        cells = super()._cells(pieces)
        y = cells.y
        whole = all(self.types[j] == "BIGINT" for j in self.positions.targets)
        if whole and (np.abs(y) < 2**53).all() and (y == np.floor(y)).all():
            return cells._replace(y=y.astype(np.int64))  # so that the class 1 is not called 1.0
        return cells

    def _explain(self, message: str) -> str:
        line = re.search(r"CSV Error on Line: (\d+)", message)
        place = f"line {line[1]} of {self.path}" if line else str(self.path)
        if cell := re.search(r'column "c(\d+)"\. Could not convert string "(.*?)" to', message, re.S):
            name, value = self.header[int(cell[1])], cell[2][:80]
            remedy = "Correct that cell, or leave it blank."
            if name in (text := self._text_features()) and not advice_for_text(value):
                remedy = f"Encode it, or leave out the text with {option('drop', text)}."
            return (
                f"Column {name!r} holds the text {value!r}, not a number, on {place}. "
                f"{advice_for_text(value)}{remedy}"
            )
        if counts := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message):
            return f"There are {counts[2]} cells on {place}, not {counts[1]}. {_LAYOUT}"
        if re.search(r"Invalid unicode|not support the encoding|encoded", message):
            return (
                f"The text encoding of {place} is not {self._dialect.get('encoding', 'utf-8')}, or "
                f"that one is not supported. Set {option('encoding')} to utf-8, utf-16 or latin-1."
            )
        if "Error when sniffing" in message or "state machine" in message:
            return (
                f"{place} is not a regular table: its rows differ in length, quoting or line "
                f"endings. {_LAYOUT}"
            )
        if "unterminated quote" in message:
            return f"A quote on {place} is not closed. Close it, and double any quote within it."
        if cell := re.search(r'column "c(\d+)"', message):
            return f"Column {self.header[int(cell[1])]!r} is not a number on {place}. Correct it."
        return super()._explain(message)


def _require_valid(dialect: dict[str, Any]) -> None:
    for name, value in dialect.items():
        if name == "skip" and not (isinstance(value, Integral) and int(value) >= 0):
            raise ValueError(f"skip must be a whole number of lines, not {value!r}.")
        if name != "skip" and not (isinstance(value, str) and value):
            raise ValueError(f"{name} must be a string, not {value!r}.")


def _open_csv(
    path: Path, connection: duckdb.DuckDBPyConnection, dialect: dict[str, Any], wanted: Selection
) -> CsvFile:
    """The sniffer takes a header such as `400,410,label` for data, but a name asks for a header."""
    file = CsvFile(path, connection, dialect)
    names = {column for part in wanted for column in part or () if isinstance(column, str)}
    if file.headed or names <= {*file.header}:
        return file
    return CsvFile(path, connection, dialect | {"header": True})


def open_tables(paths: list[Path], wanted: Selection, dialect: dict[str, Any] | None) -> list[Table]:
    """CSV files in the given dialect, or Parquet files. Later ones are matched to the first by name."""
    _require_valid(dialect or {})
    with _connect() as connection:
        tables: list[Table] = [
            ParquetFile(path, connection)
            if dialect is None
            else _open_csv(path, connection, dialect, wanted)
            for path in paths
        ]
    first, *others = tables
    first.choose(wanted)
    if wanted.features and len(wanted.features) == len(first.features):
        # Keep the caller's spelling, which may be a fitted model's.
        spellings = zip(wanted.features, first.features, strict=True)
        first.features = [ours if isinstance(ours, str) else theirs for ours, theirs in spellings]
    for table in others:
        table.choose(Selection([*first.features], [*first.targets], [*first.weight], []))
    return tables
