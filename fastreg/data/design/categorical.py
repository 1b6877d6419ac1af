"""Which columns are categories: the rules of `categorical=`.

Dtypes name the candidates. Only all of a candidate's labels are judged, so the outcome does not
depend on how the rows were cut.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from fastreg.data.design.coding import Coding, Columns, column_title
from fastreg.data.tables.columns import Header, listed
from fastreg.data.tables.frames import NUMERIC, Kind
from fastreg.data.tables.labels import sort_of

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
    header = Header.of(names, n_columns)
    return [header.find(column, f"`{parameter}`") for column in listed(categorical)]


def by_dtype(kind: Callable[[int], Kind], n_columns: int, auto: bool) -> dict[int, bool]:
    """The columns that their dtypes make candidates, and for each whether it is only a guess."""
    kinds = {j: kind(j) for j in range(n_columns)}
    return {
        j: own != "category"
        for j, own in kinds.items()
        if own == "category" or (auto and own not in NUMERIC)
    }


def require_coded(data: Columns, categorical: Any) -> None:
    """Raise if `categorical` lists a column that `data` has no way to read as a category."""
    for j in named_columns(categorical, data.n_columns, data.column_names):
        if data.coding is None or j not in data.coding.levels:
            raise ValueError(
                f"{column_title(j, data.column_names)} is listed in categorical=, but is already "
                "numbers: a sparse matrix, Moments or a view keeps the columns that it was made "
                "with. Pass the table itself."
            )


def may_be_mistaken(labels: np.ndarray) -> bool:
    """Whether any of these texts looks like a number or a time, so that its count matters."""
    return any(_NUMBER.fullmatch(label) or _TIME.fullmatch(label) for label in labels)


def mistake(labels: np.ndarray, counts: np.ndarray, first_text: str | None) -> str | None:
    """Why "auto" will not take these labels for a category, or None if it will."""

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
