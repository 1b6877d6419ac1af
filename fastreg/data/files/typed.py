"""The formats whose columns have types: Parquet, Feather, ORC, Stata and JSON Lines."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.json
import pyarrow.parquet as pq

from fastreg.data.files.arrow_file import ArrowFile
from fastreg.data.files.text import Piece, pieces
from fastreg.data.memory import require_memory
from fastreg.data.tables.spool import Pieces
from fastreg.data.tables.table import Wanted
from fastreg.data.threads import map_in_order


def _with_progress(batches: Iterable[pa.RecordBatch], n_rows: int | None) -> Pieces:
    done = 0
    for batch in batches:
        done += len(batch)
        yield pa.table(batch), done / (n_rows or 1)


class ParquetFile(ArrowFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self.explained(), self._opened() as file:
            schema, self.n_rows = file.schema_arrow, file.metadata.num_rows
        self.describe(schema, path)

    def _opened(self, as_codes: Sequence[str] = ()) -> pq.ParquetFile:
        # With a buffer, a column is streamed. Without, all of it in a row group is read at once.
        return pq.ParquetFile(
            self.path,
            read_dictionary=as_codes,
            buffer_size=2**16,
            pre_buffer=False,
            page_checksum_verification=True,
        )

    def read(self, wanted: Wanted, n_rows: int, threads: int) -> Pieces:
        # A column that is stored as a dictionary comes as one anyway, and so keeps its order.
        coded = [str(self.header[j]) for j in wanted if wanted[j] and self.kind(j) == "text"]
        with self._opened(coded) as file:
            batches = file.iter_batches(n_rows, columns=self.names(wanted), use_threads=threads > 1)
            yield from _with_progress(batches, self.n_rows)


class FeatherFile(ArrowFile):
    format = "ipc"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self.explained():
            self._file = ds.dataset(path, format=self.format)
            self.n_rows = self._file.count_rows()
        self.describe(self._file.schema, path)

    def read(self, wanted: Wanted, n_rows: int, threads: int) -> Pieces:
        batches = self._file.to_batches(
            columns=self.names(wanted), batch_size=n_rows, batch_readahead=1
        )
        return _with_progress(batches, self.n_rows)


class OrcFile(FeatherFile):
    format = "orc"


class StataFile(ArrowFile):
    """pandas reads it whole. A column with value labels is a category."""

    def __init__(self, path: Path) -> None:
        import pandas as pd

        super().__init__(path)
        require_memory(4.0 * self.stamps.size, f"Reading {path}", "Save it as Parquet or CSV.")
        with self.explained(Exception):  # pandas raises whatever a damaged file leads to
            frame = pd.read_stata(path)
        for name in frame.select_dtypes("category"):  # some values may have no label
            frame[name] = frame[name].cat.rename_categories(str)
        self._table = pa.Table.from_pandas(frame, preserve_index=False)
        self.n_rows = len(frame)
        self.describe(self._table.schema, path)

    def read(self, wanted: Wanted, n_rows: int, threads: int) -> Pieces:
        yield self._table, 1.0


class JsonLinesFile(ArrowFile):
    """Its first lines tell its columns. A key that a line lacks is a blank."""

    is_dear = True
    _PIECE = 2**22  # characters

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self.explained(), closing(pieces(path, "utf-8", 0, self._PIECE)) as found:
            if (first := next(found, None)) is None:
                raise ValueError(f"{path} is empty.")
            self.describe(_parsed(first).schema, path)

    def read(self, wanted: Wanted, n_rows: int, threads: int) -> Pieces:
        def parse(piece: Piece) -> tuple[pa.Table, float]:
            table = _parsed(piece)
            for name in {*table.column_names} - {*self.header.columns}:
                raise ValueError(
                    f"The key {name!r} comes in {self.path} only from line {piece.first_line} on. "
                    "Give the first line every key, with null for a blank."
                )
            own = dict(zip(table.column_names, table.columns, strict=True))
            columns = {name: own.get(name, pa.nulls(len(table))) for name in self.names(wanted)}
            for name in (str(self.header[j]) for j in wanted if wanted[j]):
                if (
                    columns[name].type == pa.float64()
                    and (pc.max(pc.abs(columns[name])).as_py() or 0) > 2**53
                ):
                    raise ValueError(
                        f"The labels of {name!r} in {self.path} are numbers too long to read "
                        "exactly. Write them in quotes."
                    )
            return pa.table(columns), piece.progress

        return map_in_order(parse, pieces(self.path, "utf-8", 0, self._PIECE), threads)


def _parsed(piece: Piece) -> pa.Table:
    options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(piece.data))
    return pyarrow.json.read_json(pa.BufferReader(piece.data), options)


READERS: dict[str, Callable[[Path], ArrowFile]] = {
    "Parquet": ParquetFile,
    "Feather": FeatherFile,
    "ORC": OrcFile,
    "Stata": StataFile,
    "JSON Lines": JsonLinesFile,
}
