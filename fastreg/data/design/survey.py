"""Which columns are categories, and their levels: the rules of `categorical=`.

Dtypes name the candidates. Each part of the table is surveyed on its own, surveys merge with `+`,
and only the whole is judged, so the outcome does not depend on how the rows were cut.
"""

import operator
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from numbers import Integral
from typing import Any, Literal

import numpy as np

from fastreg.data.design.coding import Coding, Columns, column_title
from fastreg.data.design.levels import Tally
from fastreg.data.tables.frames import Table
from fastreg.data.tables.labels import Encoded, reads_as_number, sort_of

# Why a column is a candidate: it was asked for, its dtype says so, or "auto" has met text or times.
Reason = Literal["named", "dtype", "guess"]

FEWEST_IDS = 16  # levels; fewer are not taken for ids, however few rows they have
_NUMBER = re.compile(r"\s*[-+(]?[$€£]?\s*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s*[%$€£)]?\s*")
_TIME = re.compile(
    r"\s*(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{2,4}|\d\d?:\d\d:\d\d)(\D.*)?"
)


class AutoAnd(list[int]):
    """A value of `categorical` that takes these columns, and whatever "auto" takes."""


def is_auto(categorical: Any) -> bool:
    is_word = isinstance(categorical, str) and categorical == "auto"
    return is_word or isinstance(categorical, AutoAnd)


def named_columns(
    categorical: Any, n_columns: int, names: np.ndarray | None, parameter: str = "categorical"
) -> list[int]:
    """The numbers of the columns that `categorical` lists."""
    if categorical is None or (isinstance(categorical, str) and is_auto(categorical)):
        return []
    if isinstance(categorical, Coding):
        return list(categorical.levels)
    several = isinstance(categorical, Iterable) and not isinstance(categorical, str)
    known = [] if names is None else names.tolist()

    def find(column: Any) -> int:
        if isinstance(column, str) and column in known:
            return known.index(column)
        is_number = isinstance(column, Integral) and not isinstance(column, bool)
        if is_number and -n_columns <= column < n_columns:
            return int(column) % n_columns
        some = f" or names such as {', '.join(map(repr, known[:12]))}" if known else ""
        auto = "'auto', or " if parameter == "categorical" else ""
        raise ValueError(
            f"{parameter} lists {column!r}, which is no column of X. Pass {auto}a list of "
            f"column numbers from 0 to {n_columns - 1}{some}."
        )

    return [find(column) for column in (categorical if several else [categorical])]


def candidates(table: Table | None, categorical: Any) -> dict[int, Reason]:
    """`categorical` is None, "auto", names or numbers; or a Coding, for exactly its columns."""
    found: dict[int, Reason] = {}
    if table is None:
        return found
    if is_auto(categorical) or (table.is_typed and not isinstance(categorical, Coding)):
        for j, kind in enumerate(table.kinds()):
            if kind == "category":
                found[j] = "named" if is_auto(categorical) else "dtype"
            elif kind != "number" and is_auto(categorical):
                found[j] = "guess"
    for j in named_columns(categorical, table.shape[1], table.names):
        found[j] = "named"
    return dict(sorted(found.items()))


def require_coded(data: Columns, categorical: Any) -> None:
    """Raise if `categorical` lists a column that `data` has no way to read as a category."""
    for j in named_columns(categorical, data.n_columns, data.column_names):
        if data.coding is None or j not in data.coding.levels:
            raise ValueError(
                f"{column_title(j, data.column_names)} is listed in categorical=, but is already "
                "numbers: a sparse matrix, Moments or a view keeps the columns that it was made "
                "with. Pass the table itself."
            )


def _first_text(encoded: Encoded, first_row: int) -> str | None:
    """The first cell that is no number, for a message."""
    if sort_of(encoded.labels) != "text":
        return None
    is_text = np.array([*(not reads_as_number(label) for label in encoded.labels), False])
    for row in np.flatnonzero(is_text[encoded.codes])[:1]:
        return f"{encoded.labels[encoded.codes[row]]!r} at row {first_row + row} (counting from 0)"
    return None


@dataclass(frozen=True, eq=False)
class Survey:
    n_columns: int
    names: np.ndarray | None
    is_typed: bool  # as a Table is; if not, a column of numbers may have come as text
    reasons: dict[int, Reason]
    tallies: dict[int, Tally]
    first_text: dict[int, str | None]

    @classmethod
    def of(
        cls, table: Table, reasons: dict[int, Reason], first_row: int = 0, blanks: bool = False
    ) -> "Survey":
        """Of one part of the rows. `blanks` says that they may become a level."""

        def of_run(rows: slice) -> Survey:
            tallies, first_text = {}, {}
            for j, reason in reasons.items():
                encoded = table.labels(j, rows)
                if encoded.declared and not blanks:  # its levels are known without a look
                    encoded = encoded._replace(codes=encoded.codes[:0])
                tallies[j] = Tally.of(encoded, table.title(j))
                if reason == "guess":
                    first_text[j] = _first_text(encoded, first_row + rows.start)
            return cls(table.shape[1], table.names, table.is_typed, reasons, tallies, first_text)

        return reduce(operator.add, map(of_run, table.runs()))

    def __add__(self, later: "Survey") -> "Survey":
        return replace(
            self,
            tallies={j: tally + later.tallies[j] for j, tally in self.tallies.items()},
            first_text={j: cell or later.first_text[j] for j, cell in self.first_text.items()},
        )

    def coding(self, blanks: bool = False) -> Coding | None:
        """None if no column is a category. With `blanks`, a column that has any gains a level."""
        levels = {
            j: tally.levels(blanks and tally.n_blank > 0)
            for j, tally in self.tallies.items()
            if self._is_category(j)
        }
        return Coding(self.n_columns, self.names, levels) if levels else None

    def _is_category(self, j: int) -> bool:
        reason, tally = self.reasons[j], self.tallies[j]
        labels, counts = tally.counted()
        if reason == "named" or not len(labels):
            return True
        column = j if self.names is None else self.names[j]
        name_it = f"name it in `categorical=[{column!r}]`"
        if reason == "dtype":
            if sort_of(labels) in ("dates", "durations") or not all(map(reads_as_number, labels)):
                return True
            warnings.warn(
                f"{tally.name} has a category dtype, but its levels are numbers, so it is read as "
                f"numbers. To give each level a coefficient, {name_it}.",
                stacklevel=2,
            )
            return False
        if sort_of(labels) == "numbers" or (self.first_text[j] is None and not self.is_typed):
            return False
        if problem := _mistake(labels, counts, self.first_text[j]):
            raise ValueError(f"{tally.name} {problem}. If it is a category, {name_it}.")
        return True


def _mistake(labels: np.ndarray, counts: np.ndarray, first_text: str | None) -> str | None:
    """Why "auto" will not take these labels for a category."""

    def mostly(pattern: re.Pattern[str]) -> bool:
        alike = np.array([bool(pattern.fullmatch(label)) for label in labels])
        return bool(2 * alike.sum() > len(labels) or 2 * counts[alike].sum() > counts.sum())

    count = f"{len(labels):,} levels in {counts.sum():,} rows"
    if sort_of(labels) != "text" or mostly(_TIME):
        return f"holds dates or times: {count}. Convert it to a number, or drop it"
    if first_text is None:
        return f"holds numbers as text, such as {labels[0]!r}: {count}. Convert it to numbers"
    if mostly(_NUMBER):
        return f"is mostly numbers, but holds {first_text}. Correct the cells that are not"
    if len(labels) >= FEWEST_IDS and 2 * len(labels) > counts.sum():
        return f"looks like an id: it has {count}. Drop it"
    return None
