"""A sheet of a workbook. fastexcel reads it whole, and its cells then follow the rules of CSV."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import fastexcel
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastreg.data.files.csv import CsvFile, Dialect
from fastreg.data.files.text import Piece
from fastreg.data.memory import require_memory
from fastreg.messages import option, some

_TITLE = re.compile(r'\A(("[^"\n]*")?,+\n)+')  # rows with nothing beyond their first cell


class Workbook(CsvFile):
    def __init__(
        self, path: Path, dialect: Dialect, named: set[str], sheet: str | int | None
    ) -> None:
        require_memory(100.0 * path.stat().st_size, f"Reading {path}", "Save it as CSV.")
        try:
            cells = _cells(fastexcel.read_excel(path), sheet, path)
        except fastexcel.FastExcelError as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise ValueError(f"{path} cannot be read: {cause}. It may be damaged.") from None
        pyarrow.csv.write_csv(
            cells, sink := pa.BufferOutputStream(), pyarrow.csv.WriteOptions(include_header=False)
        )
        text = sink.getvalue().to_pybytes().decode()
        self._text = _TITLE.sub(lambda title: re.sub(",+\n", "\n", title[0]), text)
        super().__init__(path, replace(dialect, delimiter=","), named)

    def _raw_pieces(self, size: int) -> Iterator[Piece]:
        text = self._text.split("\n", self._skip)[-1]
        yield Piece(text.encode(), self._skip + 1, text.count("\n"), 1.0)


def _cells(book: fastexcel.ExcelReader, sheet: str | int | None, path: Path) -> pa.Table:
    """Every cell as text."""
    names = book.sheet_names
    if sheet is None:
        filled = [
            name
            for name in names
            if book.load_sheet(name, header_row=None, n_rows=1, dtypes="string").width
        ]
        if len(filled) > 1:
            raise ValueError(
                f"{path} has the sheets {some(filled)}. Choose one, as with "
                f"{option('sheet', filled[0])}."
            )
        sheet = filled[0] if filled else 0
    elif sheet not in (*names, *range(len(names))):
        raise ValueError(f"{path} has no sheet {sheet!r}. Its sheets are {some(names)}.")
    texts, numbers = (
        pa.table(book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind).to_arrow())
        for kind in ("string", "float")
    )
    return pa.table([*map(_in_full, texts.columns, numbers.columns)], texts.column_names)


def _in_full(text: pa.ChunkedArray, number: pa.ChunkedArray) -> pa.ChunkedArray:
    """fastexcel rounds a number to nine decimals when it makes text of it."""
    is_number = pc.match_substring_regex(text, r"^-?\d+(\.\d+)?$")
    spelled = pc.if_else(is_number, text, None).cast(pa.float64())
    return pc.if_else(
        pc.not_equal(spelled, number).fill_null(False), number.cast(pa.string()), text
    )
