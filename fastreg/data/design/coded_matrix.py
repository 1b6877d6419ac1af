"""A table with categories, read as numbers beside codes."""

from collections.abc import Mapping
from typing import NoReturn

import numpy as np

from fastreg.data.design.coding import Coding
from fastreg.data.design.levels import UNKNOWN
from fastreg.data.design.terms import Category, Rows
from fastreg.data.storage.base import Codes, Index, frozen
from fastreg.data.storage.coded import Coded
from fastreg.data.storage.grouping import Grouping
from fastreg.data.tables.frame_matrix import matrix_of
from fastreg.data.tables.frames import Frame
from fastreg.data.tables.labels import BLANK, Encoded
from fastreg.data.tables.matrices import Matrix
from fastreg.kernels.coded import add_looked_up

_REFUSED = 2**32 - 1  # in place of a step


class Lookups:
    """The cell of each label. A frame has the same labels every time, and often a file does."""

    def __init__(self, coding: Coding, categories: Mapping[int, Category]) -> None:
        self.coding, self.categories = coding, categories
        self._last: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self.grouping = Grouping(list(map(self._possible, categories)), coding.n_features)

    def _possible(self, column: int) -> np.ndarray:
        """The features that a row may have in this column."""
        coding = self.coding
        found = coding.features_of(column, np.arange(UNKNOWN, len(coding.levels[column])))
        is_none = found == coding.n_features
        own = found[(found != UNKNOWN) & ~is_none]
        return np.append(own, coding.n_features) if is_none.any() or not len(own) else own

    def steps(self, category: int, column: int, found: Encoded) -> np.ndarray:
        """How far each label, and last a blank, moves a row's cell."""
        known, steps = self._last.get(column, (None, found.labels))
        if known is not found.labels:
            term, own = self.categories[column], self.coding.levels[column]
            levels = own.lookup(found.labels, term.title, found.untyped)
            features = self.coding.features_of(column, levels)
            if levels[BLANK] == UNKNOWN and not term.blank_is_level:  # even if unknown ones pass
                features[BLANK] = UNKNOWN
            steps = self.grouping.steps(category, features)
            steps[features == UNKNOWN] = _REFUSED
            self._last[column] = found.labels, (steps := frozen(steps))
        return steps


class CodedMatrix(Matrix):
    is_sparse = True

    def __init__(self, frame: Frame, numeric: list[int], lookups: Lookups, first_row: int) -> None:
        """`numeric` lists the frame's columns of numbers. `first_row` is for messages."""
        self._frame, self._lookups = frame, lookups
        self._numbers: Matrix = matrix_of(frame.selected(numeric))
        self.coding, self.first_row = lookups.coding, first_row
        self.values, self.shape = frame.values, (frame.shape[0], self.coding.n_features)
        self.feature_names = self.coding.feature_names
        for j, term in lookups.categories.items():
            frame.expect(term.column, self.coding.levels[j].labels)

    @property
    def row_size(self) -> float:
        return self.coding.n_columns

    def rows(self, index: Index) -> Codes:
        is_run = isinstance(index, slice) and index.step in (None, 1)
        dense = self._numbers.stored(index) if is_run else self._numbers.rows(index)  # type: ignore[arg-type]
        grouping, refused = self._lookups.grouping, []
        cells = grouping.first_cells(dense.shape[0])
        for category, (column, term) in enumerate(self._lookups.categories.items()):
            found = term.labels(self._frame, index)
            steps, own = self._lookups.steps(category, column, found), grouping.places[category][0]
            if add_looked_up(frozen(found.codes), steps, cells[own]) == _REFUSED:
                refused.append((int(steps[found.codes].argmax()), column, found))
        if refused:
            self._refuse(index, *min(refused))
        return Codes(dense, frozen(cells), grouping, frozen(self.coding.numeric_features))

    def _refuse(self, index: Index, row: int, column: int, found: Encoded) -> NoReturn:
        label = None if found.codes[row] == BLANK else found.labels[found.codes[row]]
        self.coding.refuse(column, label, Rows(self._frame, index, self.first_row).number(row))

    def cells(self, index: Index) -> np.ndarray:
        return Coded(self.rows(index)).toarray()

    def columns(self, index: Index) -> np.ndarray:
        chosen, step = np.arange(self.shape[1])[index], 2**20 // self.coding.n_columns + 1
        runs = (self.rows(slice(start, start + step)) for start in range(0, self.shape[0], step))
        return np.concatenate([Coded(run).matrix()[:, chosen].toarray() for run in runs])
