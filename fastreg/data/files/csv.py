"""A CSV file. Arrow parses it, a piece to each thread.

Where Arrow refuses a piece, Python's `csv` module tidies it and Arrow tries again. That removes
what editors and spreadsheets leave, and finds the line of a real mistake.
"""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastreg.data.files import layout
from fastreg.data.files.arrow_file import ArrowFile
from fastreg.data.files.text import Piece, occurrences, pieces
from fastreg.data.tables.arrow import IS_EMPTY, LABELS
from fastreg.data.tables.columns import Header
from fastreg.data.tables.frames import UNTYPED, Kind, NotNumbers, arrow_kind
from fastreg.data.tables.spool import Pieces
from fastreg.data.tables.table import Wanted
from fastreg.data.threads import map_in_order
from fastreg.messages import option, some

_MOST_READERS = 8  # each has a few pieces in memory
_SAMPLE = 2**18  # characters from which the layout and the types are judged
_STAND_IN = "\x1f"  # for a delimiter that is longer than the one byte that parsers take
_SPACES = re.compile(rb'("[^"]*")|[ \t]+')
_OUTER_SPACES = re.compile(rf"^{_STAND_IN}|{_STAND_IN}$".encode(), re.MULTILINE)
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


Types = dict[int, pa.DataType]  # the columns to parse, by position, and the type of each


class CsvFile(ArrowFile):
    is_typed, is_dear = False, True
    _is_aligned = False  # whether runs of spaces part its cells

    def __init__(self, path: Path, dialect: Dialect, named: set[str]) -> None:
        """A column that is `named` tells that the file has a header."""
        super().__init__(path)
        self._dialect, self._skip, self._categories = dialect, int(dialect.skip or 0), set()
        given = "\t" if dialect.delimiter == r"\t" else dialect.delimiter
        self._replaced = given if given and len(given.encode()) > 1 else None
        self._delimiter = _STAND_IN if self._replaced else given or self._found_delimiter()
        with self.explained():
            self._find_table(layout.records(self._first_lines(), self._delimiter), named)
            sample = self._tidied(self._first_piece(_SAMPLE))[0]
            types = self._parsed(sample.encode(), None).schema.types[: self._width]
        self.kinds = [_kind(dtype) for dtype in types]
        for cells, _ in layout.records(io.StringIO(sample).readlines()[:200], self._delimiter):
            for j, cell in enumerate(cells):
                if cell[:1] == "0" and cell[1:].isdecimal():  # as a label, 007 is not 7
                    self.kinds[j] = "text"
                elif len(cell) > 15 and cell.isdecimal() and self.kinds[j] != "text":
                    self.kinds[j] = "decimal"  # a float would lose digits

    def _raw_pieces(self, size: int) -> Iterator[Piece]:
        return pieces(self.path, self._dialect.encoding, self._skip, size)

    def _pieces(self, size: int) -> Iterator[Piece]:
        mark = _STAND_IN.encode()
        for piece in self._raw_pieces(size):
            data = piece.data
            if self._replaced:
                data = data.replace(self._replaced.encode(), mark)
            if self._is_aligned:
                data = _OUTER_SPACES.sub(b"", _SPACES.sub(lambda run: run[1] or mark, data))
            yield piece._replace(data=data)

    def _first_piece(self, size: int) -> Piece:
        """With enough lines to judge by, however long they are."""
        with self.explained(), closing(self._pieces(size)) as found:  # type: ignore[type-var]
            piece = next(found, Piece(b"", 1, 0, 1.0))
        cut_short = piece.n_lines < 16 and size <= len(piece.data) and size < 64 * _SAMPLE
        return self._first_piece(8 * size) if cut_short else piece

    def _first_lines(self) -> list[str]:
        return io.StringIO(self._first_piece(_SAMPLE).text).readlines()[:2000]

    def _found_delimiter(self) -> str:
        lines = self._first_lines()[:200]
        with self.explained():
            found = layout.find_delimiter(lines)
        if found is None:
            self._is_aligned = layout.is_aligned([line for line in lines if line.strip()])
            return _STAND_IN if self._is_aligned else ";" if self._dialect.decimal == "," else ","
        is_decimal_mark = found == self._dialect.decimal and '"' not in "".join(lines)
        return ";" if is_decimal_mark and "," not in lines[0] else found

    def _find_table(self, rows: list[layout.Record], named: set[str]) -> None:
        if not rows:
            raise ValueError(f"{self.path} is empty.")
        rows = rows[:200]
        table = layout.without_title(rows) if self._dialect.skip is None else rows
        first, usual = table[0].cells, layout.usual_width(table[1:] or table)
        self._widths = {len(first), usual}  # they differ if only one ends with a delimiter
        self._n_cells = usual if usual > len(first) else len(first)
        digits = len(str(self._n_cells - 1))
        numbered = [f"column{j:0{digits}}" for j in range(self._n_cells)]
        if self._is_headed(table, asked_by_name=not named <= {*numbered}):
            self._skip += table[0].last_line
            names = [name.replace(_STAND_IN, self._replaced or _STAND_IN) for name in first]
            names = ["", *names] if layout.has_row_names(table) else names
            self._unnamed = [j for j, name in enumerate(names) if not name]
        else:
            self._skip += rows[-len(table) - 1].last_line if len(table) < len(rows) else 0
            names, self._unnamed = [""] * len(first), []
        while not any(cell for row in table for cell in row.cells[len(names) - 1 : len(names)]):
            names.pop()  # a delimiter ends each line
        self._width, self._n_cells = len(names), max(usual, len(names))
        unique = _made_unique([name or numbered[j] for j, name in enumerate(names)])
        self.header = Header(unique, self.path)
        self._repeated = {name for name, own in zip(names, unique, strict=True) if name != own}
        self.padding = {*numbered[len(names) :], *range(len(names), self._n_cells)}
        again = [j for j, name in enumerate(names) if re.match(r"Unnamed: 0\b", name)]
        self.row_labels = [*again, *(j for i, j in enumerate(self._unnamed) if i == j)]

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

    def check_choice(self, named: set[str], features: Sequence[int]) -> None:
        if twice := named & self._repeated:
            raise ValueError(
                f"{self.path} has several columns called {min(twice)!r}. Rename them, or give "
                "that column by its number."
            )
        if taken := [self.header[j] for j in sorted({*self._unnamed} & {*features})]:
            raise ValueError(
                f"The header of {self.path} has no name for {some(taken)}. Leave that out with "
                f"{option('drop', taken)}. If a title was taken for the header, state "
                f"{option('skip')}."
            )

    def advice(self, text: str | None) -> str:
        if text is None:
            return _LAYOUT if self._width == 1 or self._unnamed else ""
        if not re.fullmatch(r"[+-]?[\d.,]*[.,]\d+([eE][+-]?\d+)?", text):
            return ""
        mark = max(",.", key=text.rfind)
        if text.count(mark) > 1 or mark == self._dialect.decimal:
            return "Save the numbers without thousands separators."
        return (
            f"If {mark!r} is the decimal mark, pass {option('decimal', mark)}. If it separates "
            "thousands, save the numbers without it."
        )

    def read(self, wanted: Wanted, n_rows: int, threads: int) -> Pieces:
        def parse(piece: Piece) -> tuple[pa.Table, float]:
            return self._table(types, piece), piece.progress

        types = {j: self._type(j, as_labels) for j, as_labels in (wanted or {0: True}).items()}
        size = min(max(2**21, 2**12 * len(types)), 2**25)  # Arrow has a cost for each column
        return map_in_order(parse, self._all_pieces(size), min(threads, _MOST_READERS))

    def _type(self, column: int, as_labels: bool) -> pa.DataType:
        """Whole numbers are read as floats too, since a 1.5 may come further down."""
        if as_labels:
            return LABELS
        return pa.bool_() if self.kind(column) == "boolean" else pa.float64()

    def _all_pieces(self, size: int) -> Iterator[Piece]:
        """Without the empty rows at the very end, which spreadsheets leave."""
        end, waiting = b"", list[Piece]()
        for piece in self._pieces(size):
            data = piece.data
            cut = data.index(b"\n", filled) + 1 if (filled := self._filled(data)) else 0
            n_empty = data.count(b"\n", cut)
            if cut:
                yield from waiting
                yield piece._replace(data=data[:cut], n_lines=piece.n_lines - n_empty)
                end, waiting = (end + data[max(0, cut - _SAMPLE) : cut])[-_SAMPLE:], []
            if n_empty:
                line = piece.first_line + piece.n_lines - n_empty
                waiting.append(Piece(data[cut:], line, n_empty, piece.progress))
        if layout.ends_with_totals(end.decode(errors="ignore")):
            raise ValueError(
                f"The last row of {self.path} looks like totals, which would be fitted as data. "
                "Delete it or, if it is data, move it up."
            )

    def _filled(self, data: bytes) -> int:
        """The length of these lines without the empty rows and cells that end them."""
        if self._n_cells == 1:
            return len(data) - 1
        blank = f" \t\n{self._delimiter}".encode()
        if last := data[-_SAMPLE:].rstrip(blank):  # which spares a copy of the rest
            return max(0, len(data) - _SAMPLE) + len(last)
        return len(data.rstrip(blank))

    def _table(self, types: Types, piece: Piece) -> pa.Table:
        table, is_empty = self._as_written(types, piece), None
        if table is None:
            text, lines, is_empty = self._tidied(piece)
            try:
                table = self._parsed(text.encode(), types)
            except pa.ArrowInvalid as error:
                raise self._bad_cell(error, lines) from None
        fields, columns = [], []
        for j, dtype in types.items():
            column = table[str(j)]
            if dtype == LABELS and self._replaced:
                text = pc.replace_substring(column.cast(pa.string()), _STAND_IN, self._replaced)
                column = text.dictionary_encode()
            fields.append(pa.field(self.header[j], dtype, metadata=UNTYPED))
            columns.append(column)
        marks = pa.repeat(False, len(table)) if is_empty is None else pa.array(is_empty, pa.bool_())
        return pa.table([*columns, marks], schema=pa.schema([*fields, (IS_EMPTY, pa.bool_())]))

    def _as_written(self, types: Types, piece: Piece) -> pa.Table | None:
        """None if the piece has to be tidied."""
        data = piece.data
        if b'"' in data and b" " in data and occurrences(f'{self._delimiter} "'.encode(), data):
            return None  # Arrow would keep these quotes
        padding = dict.fromkeys(range(self._width, self._n_cells), pa.null())
        with suppress(pa.ArrowInvalid):
            table = self._parsed(data, types | padding)
            # Arrow lets a quote that is never closed swallow the rows below it.
            long_cells = len(table) < piece.n_lines and b'"' in data
            empty_row = partial(re.search, rf'(?m)^[ \t"{re.escape(self._delimiter)}]+$')
            blanks = all(map(_has_blanks, table.columns))
            if not long_cells and not (blanks and empty_row(piece.text)):
                return table
        return None

    def _parsed(self, data: bytes, types: Types | None) -> pa.Table:
        """The columns in `types`, or else all of them, with the types that they seem to have."""
        names = list(map(str, range(self._n_cells)))
        named = {str(j): dtype for j, dtype in (types or {}).items()}
        if not data:
            return pa.schema(named or dict.fromkeys(names, pa.null())).empty_table()
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data), column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=self._delimiter,
                newlines_in_values=False,  # which concerns only the cutting into blocks
                ignore_empty_lines=self._n_cells > 1,  # in a single column, one is a blank cell
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,  # it was text a moment ago
                column_types=named,
                include_columns=list(named),
                null_values=[*layout.BLANKS, " "],
                decimal_point=self._dialect.decimal,
            ),
        )

    def _tidied(self, piece: Piece) -> tuple[str, list[int], list[bool]]:
        """The rows without spaces around cells, and for each its line and whether it is empty."""
        width, delimiter = self._width, self._delimiter
        tidy, lines, is_empty, line = io.StringIO(), [], [], piece.first_line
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
                if any(cells) or self._n_cells in (1, len(cells)):
                    writer.writerow(cells[:width] + [""] * (self._n_cells - len(cells[:width])))
                    lines.append(line)
                    is_empty.append(not any(cells) and self._n_cells > 1)
                line = piece.first_line + reader.line_num
        except csv.Error:
            raise ValueError(
                f"A quote on line {line} of {self.path} is not closed at the end of its cell. "
                "Close it, and double any quote within it."
            ) from None
        return tidy.getvalue(), lines, is_empty

    def _bad_cell(self, error: Exception, lines: list[int]) -> Exception:
        cell = re.search(r"column #(\d+): (?:Row #(\d+))?.*?value '(.*)'", str(error), re.DOTALL)
        if not cell:
            return error
        j, value = int(cell[1]), cell[3][:80]
        line = f"line {lines[int(cell[2]) - 1]}" if cell[2] else f"a line from {lines[0]} on"
        kind = "True or False" if self.kind(j) == "boolean" else "a number"
        name = self.header[j]
        cause = f"Column {name!r} holds the text {value!r}, not {kind}, on {line} of {self.path}."
        return NotNumbers(cause, "Correct it.", name, value)


def _kind(dtype: pa.DataType) -> Kind:
    return "text" if (kind := arrow_kind(dtype)) == "other" else kind


def _has_blanks(column: pa.ChunkedArray) -> bool:
    if column.type != LABELS:
        return bool(column.null_count)
    return any(not label.strip() for part in column.chunks for label in part.dictionary.to_pylist())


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
