"""A CSV file. Arrow parses it, a piece to each thread.

Where Arrow refuses a piece, Python's `csv` module tidies it and Arrow tries again. That removes
what editors and spreadsheets leave, and finds the line of a real mistake.
"""

import codecs
import csv
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastreg.data.files import layout
from fastreg.data.files.spool import Spool, Tables, Types
from fastreg.data.files.tables import CATEGORY, Table
from fastreg.data.files.text import Piece, pieces
from fastreg.data.tables.columns import Selection, UnknownColumn
from fastreg.data.tables.frames import Kind
from fastreg.data.threads import map_in_order
from fastreg.messages import option, some

_MOST_READERS = 8  # each has a few pieces in memory
_SAMPLE = 2**18  # characters from which the layout and the types are judged
_STAND_IN = "\x1f"  # for a delimiter that is longer than the one byte that parsers take
_LAYOUT = (
    "Check that every row has as many cells as the header, and state the "
    f"{option('delimiter')} and the number of lines above the header, {option('skip')}."
)


@dataclass(frozen=True)
class Dialect:
    """What the user has said about the file. None leaves it to be found."""

    delimiter: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    skip: int | None = None
    header: bool | None = None

    def __post_init__(self) -> None:
        if not (self.skip is None or (isinstance(self.skip, Integral) and self.skip >= 0)):
            raise ValueError(f"skip must be a whole number of lines, not {self.skip!r}.")
        if self.decimal not in (".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if not isinstance(self.header, bool | None):
            raise ValueError(f"header must be True, False or None, not {self.header!r}.")
        mark = self.delimiter
        if not (mark is None or (isinstance(mark, str) and re.fullmatch(r'[^"\r\n]+', mark))):
            raise ValueError(f"delimiter must be a string with no quote or line end, not {mark!r}.")
        try:
            io.TextIOWrapper(io.BytesIO(), codecs.lookup(self.encoding).name)
        except (LookupError, TypeError):
            raise ValueError(f"encoding must name a text encoding: {self.encoding!r}.") from None


class CsvFile(Table):
    is_typed = False

    def __init__(self, path: Path, dialect: Dialect, wanted: Selection) -> None:
        super().__init__(path)
        self._dialect, self._skip = dialect, int(dialect.skip or 0)
        given = "\t" if dialect.delimiter == r"\t" else dialect.delimiter
        self._replaced = given if given and len(given.encode()) > 1 else None
        lines = io.StringIO(self._first_piece(_SAMPLE).text).readlines()
        self._delimiter = _STAND_IN if self._replaced else given or self._found_delimiter(lines)
        with self._explained():
            self._find_table(layout.records(lines, self._delimiter), wanted)
        sample, _ = self._tidied(self._first_piece(_SAMPLE))
        self.types = self._parsed(sample, None).schema.types[: len(self.header)]
        for cells, _ in layout.records(io.StringIO(sample).readlines()[:200], self._delimiter):
            for j, cell in enumerate(cells):
                if cell[:1] == "0" and cell[1:].isdecimal():  # as a label, 007 is not 7
                    self.types[j] = pa.string()

    def _pieces(self, size: int) -> Iterator[Piece]:
        for piece in pieces(self.path, self._dialect.encoding, self._skip, size):
            if self._replaced:
                piece = piece._replace(text=piece.text.replace(self._replaced, _STAND_IN))
            yield piece

    def _first_piece(self, size: int) -> Piece:
        """With enough lines to judge by, however long they are."""
        with self._explained(), closing(self._pieces(size)) as found:  # type: ignore[type-var]
            piece = next(found, Piece("", 1, 0, 1.0))
        cut_short = piece.n_lines < 16 and size <= len(piece.text) and size < 64 * _SAMPLE
        return self._first_piece(8 * size) if cut_short else piece

    def _found_delimiter(self, lines: list[str]) -> str:
        with self._explained():
            found = layout.find_delimiter(lines[:200])
        is_decimal_mark = found == self._dialect.decimal and '"' not in "".join(lines)
        return ";" if is_decimal_mark and "," not in lines[0] else found

    def _find_table(self, rows: list[layout.Record], wanted: Selection) -> None:
        if not rows:
            raise ValueError(f"{self.path} is empty.")
        rows = rows[:200]
        table = layout.without_title(rows) if self._dialect.skip is None else rows
        first, usual = table[0].cells, layout.usual_width(table[1:] or table)
        self._widths = {len(first), usual}  # they differ if only one ends with a delimiter
        self._n_cells = usual if usual > len(first) else len(first)
        digits = len(str(self._n_cells - 1))
        numbered = [f"column{j:0{digits}}" for j in range(self._n_cells)]
        if self._is_headed(table, asked_by_name=not wanted.names() <= {*numbered}):
            self._skip += table[0].last_line
            names = [name.replace(_STAND_IN, self._replaced or _STAND_IN) for name in first]
            self._unnamed = [j for j, name in enumerate(names) if not name]
        else:
            self._skip += rows[-len(table) - 1].last_line if len(table) < len(rows) else 0
            names, self._unnamed = [""] * len(first), []
        while not any(cell for row in table for cell in row.cells[len(names) - 1 : len(names)]):
            names.pop()  # a delimiter ends each line
        self._padding = {*numbered[len(names) :], *range(len(names), self._n_cells)}
        self._n_cells = max(usual, len(names))
        self.header = _made_unique([name or numbered[j] for j, name in enumerate(names)])
        self._repeated = {
            name for name, own in zip(names, self.header, strict=True) if name and name != own
        }
        self.row_labels = [j for j, name in enumerate(names) if re.match(r"Unnamed: 0\b", name)]
        self.row_labels += [j for i, j in enumerate(self._unnamed) if i == j]

    def _is_headed(self, table: list[layout.Record], asked_by_name: bool) -> bool:
        if self._dialect.header is not None:
            return self._dialect.header
        if asked_by_name or layout.starts_with_names(table):
            return True
        if layout.may_start_with_numbered_names(table):
            raise ValueError(
                f"The first row of {self.path} ({some(table[0].cells, 5)}) may be names or data. "
                "Say which: `header=True` or `header=False`."
            )
        return False

    def choose(self, wanted: Selection) -> None:
        wanted = wanted._replace(drop=[name for name in wanted.drop if name not in self._padding])
        if twice := wanted._replace(features=None).names() & self._repeated:
            raise ValueError(
                f"{self.path} has several columns called {min(twice)!r}. Rename them, or give "
                "that column by its number."
            )
        try:
            super().choose(wanted)
        except ValueError as error:
            odd = len(self.header) == 1 or (isinstance(error, UnknownColumn) and self._unnamed)
            raise ValueError(f"{error} {_LAYOUT}" if odd else str(error)) from None
        taken = [self.header[j] for j in sorted({*self._unnamed} & {*self.positions.features})]
        if taken and wanted.features is None:
            raise ValueError(
                f"The header of {self.path} has no name for {some(taken)}. Leave that out with "
                f"{option('drop', taken)}. If a title was taken for the header, state "
                f"{option('skip')}."
            )

    def _is_text(self, j: int) -> bool:
        return self.types[j] not in (pa.int64(), pa.float64(), pa.bool_(), pa.null())

    def _text_features(self) -> list[str]:
        return [self.header[j] for j in self.positions.features if self._is_text(j)]

    def kinds(self) -> list[Kind]:
        return ["text" if self._is_text(j) else "number" for j in self.positions.features]

    def new_spool(self) -> Spool:
        return Spool()

    def _label_type(self, j: int) -> pa.DataType:
        """Whole numbers are read as floats too, since a 1.5 may come further down."""
        return pa.float64() if self.types[j] in (pa.int64(), pa.float64()) else pa.string()

    def _number_type(self, j: int) -> pa.DataType:
        return pa.bool_() if self.types[j] == pa.bool_() else pa.float64()

    def _tables(self, types: Types, n_rows: int, threads: int) -> Tables:
        def parse(piece: Piece) -> tuple[pa.Table, float]:
            return self._table(types, piece), piece.progress

        size = min(max(2**21, 2**12 * len(types)), 2**25)  # Arrow has a cost for each column
        return map_in_order(parse, self._all_pieces(size), min(threads, _MOST_READERS))

    def _all_pieces(self, size: int) -> Iterator[Piece]:
        end = ""
        for piece in self._pieces(size):
            end = (end + piece.text[-_SAMPLE:])[-_SAMPLE:]
            yield piece
        if layout.ends_with_totals(end):
            message = f"The last row of {self.path} looks like totals, but is read as data."
            warnings.warn(f"{message} If it is no data, delete it.", stacklevel=2)

    def _table(self, types: Types, piece: Piece) -> pa.Table:
        table = self._as_written(types, piece)
        if table is None:
            text, lines = self._tidied(piece)
            try:
                table = self._parsed(text, types)
            except pa.ArrowInvalid as error:
                raise self._bad_cell(error, lines) from None
        columns = [self._trimmed(table[str(j)], kind == CATEGORY) for j, kind in types.items()]
        return pa.table(columns, list(map(str, types)))

    def _as_written(self, types: Types, piece: Piece) -> pa.Table | None:
        """None if the piece has to be tidied."""
        if (
            '"' in piece.text and f'{self._delimiter} "' in piece.text
        ):  # Arrow would keep these quotes
            return None
        padding = dict.fromkeys(range(len(self.header), self._n_cells), pa.null())
        with suppress(pa.ArrowInvalid):
            table = self._parsed(piece.text, types | padding)
            # Arrow lets a quote that is never closed swallow the rows below it.
            long_cells = len(table) < piece.n_lines and '"' in piece.text
            empty_row = partial(re.search, rf'(?m)^[ \t"{re.escape(self._delimiter)}]+$')
            blanks = all(self._trimmed(column).null_count for column in table.columns)
            if not long_cells and not (blanks and empty_row(piece.text)):
                return table
        return None

    def _parsed(self, text: str, types: Types | None) -> pa.Table:
        """The columns in `types`, or else all of them, with the types that they seem to have."""
        data, names = text.encode(), list(map(str, range(self._n_cells)))
        named = {str(j): pa.string() if t == CATEGORY else t for j, t in (types or {}).items()}
        if not data:
            return pa.schema(named or dict.fromkeys(names, pa.null())).empty_table()
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data), column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=self._delimiter,
                newlines_in_values=True,
                ignore_empty_lines=self._n_cells > 1,  # in a single column, one is a blank cell
            ),
            pyarrow.csv.ConvertOptions(
                column_types=named,
                include_columns=list(named),
                null_values=[*layout.BLANKS, " "],
                decimal_point=self._dialect.decimal,
            ),
        )

    def _trimmed(self, column: pa.ChunkedArray, is_category: bool = False) -> pa.ChunkedArray:
        if column.type != pa.string():
            return column
        if self._replaced:
            column = pc.replace_substring(column, _STAND_IN, self._replaced)
        column = pc.utf8_trim_whitespace(column)
        if is_category:  # where NA may be a label
            return pc.if_else(pc.equal(column, ""), None, column).dictionary_encode()
        return pc.if_else(pc.is_in(column, pa.array(layout.BLANKS)), None, column)

    def _tidied(self, piece: Piece) -> tuple[str, list[int]]:
        """The rows without spaces around cells and without empty rows, and the line of each."""
        width, delimiter = len(self.header), self._delimiter
        tidy, lines, line = io.StringIO(), [], piece.first_line
        text = re.sub(rf'" +(?=[{re.escape(delimiter)}\n])', '"', piece.text)
        reader = csv.reader(
            io.StringIO(piece.text if delimiter == " " else text),
            delimiter=delimiter,
            skipinitialspace=delimiter != " ",
            strict=True,
        )
        writer = csv.writer(tidy, delimiter=delimiter, lineterminator="\n")
        try:
            for cells in reader:
                cells = [cell.strip() for cell in cells]
                if any(cells):
                    fits = len(cells) == width or (
                        len(cells) > width and len(cells) in self._widths
                    )
                    if not fits or any(cells[width:]):
                        raise ValueError(
                            f"There are {len(cells)} cells on line {line} of {self.path}, "
                            f"not {width}. {_LAYOUT}"
                        )
                if any(cells) or self._n_cells == 1:
                    writer.writerow(cells[:width] + [""] * (self._n_cells - len(cells[:width])))
                    lines.append(line)
                line = piece.first_line + reader.line_num
        except csv.Error:
            raise ValueError(
                f"A quote on line {line} of {self.path} is not closed at the end of its cell. "
                "Close it, and double any quote within it."
            ) from None
        return tidy.getvalue(), lines

    def _bad_cell(self, error: Exception, lines: list[int]) -> Exception:
        cell = re.search(r"column #(\d+): (?:Row #(\d+))?.*?value '(.*)'", str(error), re.DOTALL)
        if not cell:
            return error
        j, value = int(cell[1]), cell[3][:80]
        line = f"line {lines[int(cell[2]) - 1]}" if cell[2] else f"a line from {lines[0]} on"
        kind = "True or False" if self.types[j] == pa.bool_() else "a number"
        return ValueError(
            f"Column {self.header[j]!r} holds the text {value!r}, not {kind}, on {line} of "
            f"{self.path}. {self._remedy(j, value)}"
        )

    def _remedy(self, j: int, value: str) -> str:
        """For a cell of column `j` that is not a number."""
        mark = max(",.", key=value.rfind)
        if re.fullmatch(r"[+-]?[\d.,]*[.,]\d+([eE][+-]?\d+)?", value):
            if value.count(mark) > 1 or mark == self._dialect.decimal:
                return "Save the numbers without thousands separators."
            return (
                f"If {mark!r} is the decimal mark, pass {option('decimal', mark)}. If it separates "
                "thousands, save the numbers without it."
            )
        if self.header[j] in (text := self._text_features()):
            return (
                f"Correct that cell, fit the text as levels with {option('categorical', text)}, "
                f"or leave it out with {option('drop', text)}."
            )
        if j in self.positions.targets and self._is_text(j):
            return "Correct that cell, or use a classifier if these are labels."
        return "Correct that cell, or leave it blank."


def _made_unique(names: list[str]) -> list[str]:
    """A second `a` becomes `a_1`."""
    taken, unique = {*names}, dict[str, None]()
    for name in names:
        own, count = name, 0
        while own in unique or (count and own in taken):
            count += 1
            own = f"{name}_{count}"
        unique[own] = None
    return list(unique)
