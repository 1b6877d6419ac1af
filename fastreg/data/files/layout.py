"""Where a CSV file's table begins, and what parts its cells, judged from its first lines.

A guess is made only where being wrong would lose no data. Otherwise the option is asked for.
"""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import dropwhile
from typing import NamedTuple

import numpy as np

from fastreg.data.tables.labels import BLANK_WORDS

BLANKS = ["", *sorted(BLANK_WORDS)]
_DELIMITERS = "\t", ";", "|", ","  # the first wins a tie, since a comma may be a decimal mark
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_VALUE = re.compile(rf"{_NUMBER.pattern}|true|false|[+-]?(nan|inf|infinity)", re.IGNORECASE)
_TOTAL = re.compile(
    r'^[ ",;|\t\x1f]*((grand )?totals?|sum):?[ "]*[,;|\t\x1f]', re.IGNORECASE | re.MULTILINE
)
_ENOUGH_ROWS = 8  # to tell that a cell is unlike those below it

csv.field_size_limit(max(csv.field_size_limit(), 2**21))


class Record(NamedTuple):
    cells: list[str]
    last_line: int  # counted from 1


def records(lines: Sequence[str], delimiter: str) -> list[Record]:
    """Those that are not empty."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    found = (Record([cell.strip() for cell in cells], reader.line_num) for cells in reader)
    return [record for record in found if any(record.cells)]


def usual_width(rows: Sequence[Record]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def find_delimiter(lines: Sequence[str]) -> str | None:
    """The one that cuts the most lines alike, and then the one that leaves the most numbers."""

    def merit(delimiter: str) -> tuple[int, int]:
        rows = records(lines, delimiter)
        width = usual_width(rows)
        if width < 2:
            return 0, 0
        alike = [row.cells for row in rows if len(row.cells) == width]
        return len(alike) - len(rows) + len(lines), sum(map(_is_value, alike[-1]))

    merits = {delimiter: merit(delimiter) for delimiter in _DELIMITERS}
    best = max(merits, key=merits.__getitem__)
    return best if merits[best][0] else None


def is_aligned(lines: Sequence[str]) -> bool:
    """Whether spaces part the columns of lines that no delimiter cuts."""
    return any(
        len(words) > 1 and any(map(_is_value, words)) for words in map(str.split, lines[-3:])
    )


def has_row_names(rows: Sequence[Record]) -> bool:
    """Whether the header lacks a name for a first column of row names, as R writes it."""
    first, *below = (row.cells for row in rows)
    names = [row[0] for row in below]
    return (
        {len(row) for row in below} == {len(first) + 1}
        and any(row[-1] for row in below)
        and len({*names}) == len(names)
        and all(name.isdecimal() or not _is_value(name) for name in names)
    )


def without_title(rows: list[Record]) -> list[Record]:
    """A title is of another width than the table, holds no data, and has a header below it."""
    width = usual_width(rows)
    table = list(dropwhile(lambda row: len(row.cells) != width, rows))
    above: list[str] = []
    for cells, _ in rows[: len(rows) - len(table)]:
        values = list(map(_is_value, cells))
        if all(values) or (any(values) and len(cells) == len(above)):
            return rows
        above = cells
    return table if starts_with_names(table) else rows


def starts_with_names(rows: Sequence[Record]) -> bool:
    """Whether the first row has text above numbers, or nothing but text."""
    first, *below = (row.cells for row in rows)
    for j, cell in enumerate(first):
        if cell not in BLANKS and not _is_value(cell) and _mostly_values(_column(below, j)):
            return True
    return not any(map(_is_value, first))


def may_start_with_numbered_names(rows: Sequence[Record]) -> bool:
    """Whether the first row's numbers could be names, such as 0,1,2 or years or wavelengths."""
    first, *below = (row.cells for row in rows)
    numbered = [j for j, cell in enumerate(first) if _NUMBER.fullmatch(cell)]
    names = _numbers(first)
    if not below or len({*names}) < len(names):
        return False
    if _counts(names) and not _counts(_numbers(below[0])):
        return True
    columns = (_numbers(_column(below, j)) for j in numbered)
    unlike = sum(map(_is_unlike, names, columns))
    in_order = len(names) > 2 and len({*(names[1:] > names[:-1])}) == 1
    return unlike > 0 and (in_order or 2 * unlike >= len(names))


def ends_with_totals(text: str) -> bool:
    """Whether the last line begins with a word such as Total, as no line above it does."""
    above, _, last = text.rstrip().rpartition("\n")
    return bool(_TOTAL.match(last)) and not _TOTAL.search(above)


def _is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell))


def _column(rows: Sequence[list[str]], j: int) -> list[str]:
    return [row[j] for row in rows if j < len(row) and row[j] not in BLANKS]


def _mostly_values(cells: list[str]) -> bool:
    return 2 * sum(map(_is_value, cells)) > len(cells)


def _numbers(cells: list[str]) -> np.ndarray:
    return np.array([float(cell.replace(",", ".")) for cell in cells if _NUMBER.fullmatch(cell)])


def _counts(numbers: np.ndarray) -> bool:
    """Whether they go in equal steps."""
    if len(numbers) < 3:
        return numbers.tolist() == [0, 1]
    with np.errstate(all="ignore"):
        steps = np.diff(numbers)
        return bool(np.allclose(steps, steps[0], atol=0))


def _is_unlike(number: float, others: np.ndarray) -> bool:
    """Whether it is whole among fractions, or far from all the others."""
    if len(others) < _ENOUGH_ROWS:
        return False
    least, most = float(others.min()), float(others.max())
    far = not 2 * least - most <= number <= 2 * most - least
    return far or bool(number.is_integer() and np.mean(others == others.round()) < 0.2)
