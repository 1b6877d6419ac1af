"""A table with categories, read as numbers beside codes."""

from collections.abc import Mapping
from typing import NoReturn

import numpy as np

from fastreg.data.design.coding import Coding
from fastreg.data.design.levels import UNKNOWN
from fastreg.data.design.terms import Category, Rows
from fastreg.data.storage.base import Codes, Index, frozen
from fastreg.data.storage.coded import Coded
from fastreg.data.tables.frames import Frame
from fastreg.data.tables.labels import BLANK, Encoded
from fastreg.data.tables.matrices import Matrix
from fastreg.kernels.coded import copy_four, look_up

_REFUSED = 2**32 - 1  # in place of a code
_RUN_SIZE = 2**18  # values that stay in cache while each column is written among the others
_LEAST_RUN = 2048  # rows


def _side_by_side(columns: list[np.ndarray], out: np.ndarray) -> None:
    if (d := len(columns)) < 4:
        for j, column in enumerate(columns):
            out[:, j] = column
        return
    for first in *range(0, d - 4, 4), d - 4:  # the last four may overlap those before
        copy_four(tuple(columns[first : first + 4]), first, out)


class Lookups:
    """The feature of each label. A frame has the same labels every time, and often a file does."""

    def __init__(self, coding: Coding, categories: Mapping[int, Category]) -> None:
        self.coding, self.categories = coding, categories
        self._last: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def of(self, column: int, found: Encoded) -> np.ndarray:
        """The code of each label, and last of a blank."""
        known, codes = self._last.get(column, (None, found.labels))
        if known is not found.labels:
            term, own = self.categories[column], self.coding.levels[column]
            levels = own.lookup(found.labels, term.title, found.untyped)
            codes = self.coding.features_of(column, levels)
            if levels[BLANK] == UNKNOWN and not term.blank_is_level:  # even if unknown ones pass
                codes[BLANK] = UNKNOWN
            codes = frozen(np.where(codes == UNKNOWN, _REFUSED, codes), np.uint32)
            self._last[column] = found.labels, codes
        return codes


class CodedMatrix(Matrix):
    is_sparse = True

    def __init__(self, frame: Frame, numeric: list[int], lookups: Lookups, first_row: int) -> None:
        """`numeric` lists the frame's columns of numbers. `first_row` is for messages."""
        self._frame, self._numeric, self._lookups = frame, numeric, lookups
        self.coding, self.first_row = lookups.coding, first_row
        self.values, self.shape = frame.values, (frame.shape[0], self.coding.n_features)
        self.feature_names = self.coding.feature_names

    @property
    def row_size(self) -> float:
        return self.coding.n_columns

    def rows(self, index: Index) -> Codes:
        coding, p = self.coding, self.shape[1]
        numeric = [self._frame.numbers(j, index) for j in self._numeric]
        terms = self._lookups.categories
        labels = {j: term.labels(self._frame, index) for j, term in terms.items()}
        given = [frozen(each.codes) for each in labels.values()]
        tables = [self._lookups.of(j, each) for j, each in labels.items()]
        n, largest = len(given[0]), 0
        numbers, codes = np.empty((n, len(numeric))), np.empty((n, len(given)), np.uint32)
        step = max(_LEAST_RUN, _RUN_SIZE // max(len(numeric), len(given)))
        for run in (slice(start, start + step) for start in range(0, n, step)):
            _side_by_side([column[run] for column in numeric], numbers[run])
            for a, table in enumerate(tables):
                largest = max(largest, look_up(given[a][run], table, a, codes[run]))
        if largest == _REFUSED:
            self._refuse(index, labels, codes)
        return Codes(frozen(numbers), frozen(codes), frozen(coding.numeric_features), (n, p))

    def _refuse(self, index: Index, labels: dict[int, Encoded], codes: np.ndarray) -> NoReturn:
        row, category = np.argwhere(codes == _REFUSED)[0]
        column, encoded = list(labels.items())[category]
        label = None if encoded.codes[row] == BLANK else encoded.labels[encoded.codes[row]]
        number = Rows(self._frame, index, self.first_row).number(row)
        self.coding.refuse(column, label, number)

    def cells(self, index: Index) -> np.ndarray:
        return Coded(self.rows(index)).toarray()

    def columns(self, index: Index) -> np.ndarray:
        chosen, step = np.arange(self.shape[1])[index], 2**20 // self.coding.n_columns + 1
        runs = (self.rows(slice(start, start + step)) for start in range(0, self.shape[0], step))
        return np.concatenate([Coded(run).matrix()[:, chosen].toarray() for run in runs])
