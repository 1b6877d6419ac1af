"""A table with categories, read as numbers beside codes."""

from contextlib import suppress
from typing import NoReturn

import numpy as np

from fastreg.data.design.coding import Coding
from fastreg.data.design.levels import UNKNOWN
from fastreg.data.storage.base import Codes, Index, frozen
from fastreg.data.storage.coded import Coded
from fastreg.data.tables.frames import Table
from fastreg.data.tables.labels import BLANK, Encoded
from fastreg.data.tables.matrices import Matrix, refuse_column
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


class CodedMatrix(Matrix):
    is_sparse = True
    blank_is_label = False  # then a blank that the fit never saw is like any unknown level

    def __init__(self, table: Table, coding: Coding, first_row: int = 0) -> None:
        """`first_row` is where the table begins in a longer stream, for messages."""
        self.table, self.coding, self.first_row = table, coding, first_row
        self.values, self.shape = table.values, (table.shape[0], coding.n_features)
        self.feature_names = coding.feature_names
        self._lookups: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    @property
    def row_size(self) -> float:
        return self.coding.n_columns

    def as_table(self) -> Table:
        return self.table

    def rows(self, index: Index) -> Codes:
        coding, p = self.coding, self.shape[1]
        numeric = [self._numbers(j, index) for j in coding.numeric_columns.tolist()]
        labels = {j: self.table.labels(j, index) for j in coding.levels}
        given = [frozen(each.codes) for each in labels.values()]
        tables = [self._lookup(j, each.labels) for j, each in labels.items()]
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

    def _numbers(self, column: int, index: Index) -> np.ndarray:
        values = self.table.numbers(column, index)
        if values.ndim == 1 and values.dtype.kind not in "cmM":
            with suppress(TypeError, ValueError):
                return frozen(values, np.float64)
        name = column if self.table.names is None else self.table.names[column]
        holds = values.dtype if values.ndim == 1 and values.dtype != object else "blanks or objects"
        refuse_column(name, holds, values)

    def _lookup(self, column: int, labels: np.ndarray) -> np.ndarray:
        """The code of each label, and last of a blank. A frame has the same labels every time."""
        known, lookup = self._lookups.get(column, (None, labels))
        if known is not labels:
            coding, none = self.coding, self.shape[1]
            levels = coding.levels[column].lookup(labels, coding.title(column))
            lookup = levels + coding.spans[column].start
            lookup[np.isin(lookup, coding.held)] = none
            lookup[levels == UNKNOWN] = none if coding.ignore_unknown else _REFUSED
            if levels[BLANK] == UNKNOWN and not self.blank_is_label:
                lookup[BLANK] = _REFUSED
            self._lookups[column] = labels, (lookup := frozen(lookup, np.uint32))
        return lookup

    def _refuse(self, index: Index, labels: dict[int, Encoded], codes: np.ndarray) -> NoReturn:
        row, category = np.argwhere(codes == _REFUSED)[0]
        column, encoded = list(labels.items())[category]
        label = None if encoded.codes[row] == BLANK else encoded.labels[encoded.codes[row]]
        number = range(self.shape[0])[index][row] if isinstance(index, slice) else index[row]
        title = self.coding.title(column)
        self.coding.levels[column].refuse(title, label, self.first_row + int(number))

    def cells(self, index: Index) -> np.ndarray:
        return Coded(self.rows(index)).toarray()

    def columns(self, index: Index) -> np.ndarray:
        chosen, step = np.arange(self.shape[1])[index], 2**20 // self.coding.n_columns + 1
        runs = (self.rows(slice(start, start + step)) for start in range(0, self.shape[0], step))
        return np.concatenate([Coded(run).matrix()[:, chosen].toarray() for run in runs])
