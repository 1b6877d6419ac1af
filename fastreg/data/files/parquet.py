"""A Parquet file. Its types and its number of rows are known before it is read."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from fastreg.data.files.folder import Key
from fastreg.data.files.spool import Tables, Types
from fastreg.data.files.tables import CATEGORY, Table, is_text
from fastreg.data.tables.frames import Kind
from fastreg.data.tables.matrices import ROW_LABELS
from fastreg.messages import option


def _is_number(kind: pa.DataType) -> bool:
    tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean
    return any(test(kind) for test in tests) or kind == pa.null()


class ParquetFile(Table):
    def __init__(self, path: Path, keys: Mapping[str, Key]) -> None:
        """`keys` are the columns that the names of its folders give."""
        super().__init__(path)
        with self._explained(), self._opened() as file:
            schema, self.n_rows = file.schema_arrow, file.metadata.num_rows
        self._keys = {name: key for name, key in keys.items() if name not in schema.names}
        self.header = [*schema.names, *self._keys]
        self.types = [t.value_type if pa.types.is_dictionary(t) else t for t in schema.types]
        self.types += [key.type for key in self._keys.values()]
        self._is_category = [*map(pa.types.is_dictionary, schema.types), *[True] * len(self._keys)]
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self.row_labels = [
            j for j, name in enumerate(self.header) if name in index or ROW_LABELS.fullmatch(name)
        ]
        if len({*self.header}) < len(self.header):
            twice = max(self.header, key=self.header.count)
            raise ValueError(f"{path} has several columns called {twice!r}. Rename them.")

    def _opened(self, as_codes: Sequence[str] = ()) -> pq.ParquetFile:
        # With a buffer, a column is streamed. Without, all of it in a row group is read at once.
        return pq.ParquetFile(
            self.path,
            read_dictionary=as_codes,
            buffer_size=2**16,
            pre_buffer=False,
            page_checksum_verification=True,
        )

    def kinds(self) -> list[Kind]:
        def kind(j: int) -> Kind:
            if is_text(self.types[j]):
                return "category" if self._is_category[j] else "text"
            return "time" if pa.types.is_temporal(self.types[j]) else "number"

        return list(map(kind, self.positions.features))

    def _category_type(self, j: int) -> pa.DataType:
        kind = self.types[j]
        if is_text(kind) or kind == pa.null():
            return CATEGORY
        is_plain = pa.types.is_integer(kind) or pa.types.is_temporal(kind) or kind == pa.bool_()
        return kind if is_plain else self._number_type(j)

    def _number_type(self, j: int) -> pa.DataType:
        kind, (features, targets, _) = self.types[j], self.positions
        if _is_number(kind):
            return pa.float32() if kind == pa.float32() else pa.float64()
        remedy = "Convert it to numbers."
        if j in features:
            numeric = [features[i] for i in self.numeric()] or [j]
            others = [self.header[i] for i in numeric if not _is_number(self.types[i])]
            remedy = (
                f"Fit it as a category with {option('categorical', others)}, or leave it out with "
                f"{option('drop', others)}."
            )
        elif j in targets and is_text(kind):
            remedy = "Convert it to numbers, or use a classifier."
        holds = "text" if is_text(kind) else str(kind).upper()
        raise ValueError(
            f"Column {self.header[j]!r} of {self.path} holds {holds}, not numbers. {remedy}"
        )

    def _label_type(self, j: int) -> pa.DataType:
        kind = self.types[j]
        if is_text(kind) or pa.types.is_integer(kind) or kind == pa.bool_():
            return kind
        is_extra = j not in self.positions.targets
        return kind if is_extra and pa.types.is_temporal(kind) else self._number_type(j)

    def _tables(self, types: Types, n_rows: int, threads: int) -> Tables:
        names, done = {j: self.header[j] for j in types}, 0
        stored = {j: name for j, name in names.items() if name not in self._keys}
        # A column that is stored as a dictionary comes as one anyway, and so keeps its order.
        coded = [names[j] for j in stored if types[j] == CATEGORY and not self._is_category[j]]
        with self._opened(coded) as file:
            for batch in file.iter_batches(
                n_rows, columns=[*stored.values()], use_threads=threads > 1
            ):
                columns = (
                    batch[name] if j in stored else self._keys[name].repeated(len(batch))
                    for j, name in names.items()
                )
                table = pa.table([*map(_cast, columns, types.values())], [*map(str, types)])
                done += len(batch)
                yield table, done / (self.n_rows or 1)


def _cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_decimal(column.type):  # Arrow's own cast may be off in the last digit
        column = column.cast(pa.string())
    if kind == CATEGORY:
        is_coded = pa.types.is_dictionary(column.type)
        return column if is_coded else column.cast(pa.string()).dictionary_encode()
    return column if column.type == kind else column.cast(kind, safe=False)
