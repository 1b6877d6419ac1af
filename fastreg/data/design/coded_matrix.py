"""A table with categories, read as numbers beside codes."""

from collections.abc import Mapping
from typing import NoReturn

import numpy as np

from fastreg.data.design.coding import Coding
from fastreg.data.design.interaction import Interaction
from fastreg.data.design.levels import UNKNOWN
from fastreg.data.design.terms import Category, Rows
from fastreg.data.storage import storage_of
from fastreg.data.storage.base import Codes, Curves, Index, Run, frozen
from fastreg.data.storage.grouping import Grouping
from fastreg.data.tables.frame_matrix import matrix_of
from fastreg.data.tables.frames import Frame
from fastreg.data.tables.labels import BLANK, Encoded
from fastreg.data.tables.matrices import Matrix
from fastreg.kernels.coded import add_looked_up

_REFUSED = 2**32 - 1  # in place of a step


class _ProductLookup:
    """The features of each cell of a product. The last row is for levels that are unknown."""

    def __init__(self, coding: Coding, column: int, term: Interaction) -> None:
        self._coding, self._column, self._term = coding, column, term
        self.has_values = term.number is not None or term.knots is not None
        span, width = coding.columns[column], coding.products[column].shape[-1]
        own = np.append(
            coding.as_read(np.arange(span.start, span.stop)), [coding.n_features] * width
        )
        self._is_refused = own[::width] == UNKNOWN
        self.features = frozen(np.where(own == UNKNOWN, coding.n_features, own).reshape(-1, width))
        self.possible = np.unique(self.features)

    def run(self, rows: Rows) -> Run:
        cells, (scale, x) = (
            self._term.cells(rows, self._coding.ignore_unknown),
            self._term.values(rows),
        )
        if cells is not None and self._is_refused.any():
            is_needed = True if scale is None else scale != 0
            for row in np.flatnonzero(self._is_refused[cells] & is_needed)[:1]:
                first = self._coding.columns[self._column].start
                feature = first + int(cells[row]) * self.features.shape[1]
                self._coding.refuse(*self._coding.label_of(feature), rows.number(row))
        return Run(cells, x, scale, self._coding.products[self._column].spline, self.features)


class Lookups:
    """The cell of each label. A frame has the same labels every time, and often a file does."""

    def __init__(self, coding: Coding, terms: Mapping[int, Category | Interaction]) -> None:
        self.coding, self._last = coding, dict[int, tuple[np.ndarray, np.ndarray]]()
        self.categories = {j: own for j, own in terms.items() if isinstance(own, Category)}
        self.products = {
            j: _ProductLookup(coding, j, own)
            for j, own in terms.items()
            if isinstance(own, Interaction)
        }
        self.crossed = [own for own in self.products.values() if not own.has_values]
        possible = [*map(self._possible, self.categories), *(own.possible for own in self.crossed)]
        self.grouping = Grouping(possible or [np.array([coding.n_features])], coding.n_features)
        self.crossed_steps = [
            frozen(self.grouping.steps(category, own.features[:, 0]))
            for category, own in enumerate(self.crossed, len(self.categories))
        ]
        self.is_held = np.isin(coding.numeric_features, coding.held)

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

    def rows(self, index: Index) -> Codes | Curves:
        is_run = isinstance(index, slice) and index.step in (None, 1)
        dense = self._numbers.stored(index) if is_run else self._numbers.rows(index)  # type: ignore[arg-type]
        if self._lookups.is_held.any():
            dense = frozen(np.where(self._lookups.is_held, 0.0, self._numbers.rows(index)))  # type: ignore[arg-type]
        grouping, refused = self._lookups.grouping, []
        cells = grouping.first_cells(dense.shape[0])
        for category, (column, term) in enumerate(self._lookups.categories.items()):
            found = term.labels(self._frame, index)
            steps, own = self._lookups.steps(category, column, found), grouping.places[category][0]
            if add_looked_up(frozen(found.codes), steps, cells[own]) == _REFUSED:
                refused.append((int(steps[found.codes].argmax()), column, found))
        if refused:
            self._refuse(index, *min(refused))
        rows, lookups = Rows(self._frame, index, self.first_row), self._lookups
        for i, (product, steps) in enumerate(
            zip(lookups.crossed, lookups.crossed_steps, strict=True)
        ):
            own = grouping.places[len(lookups.categories) + i][0]
            add_looked_up(product.run(rows).levels(), steps, cells[own])
        codes = Codes(dense, frozen(cells), grouping, frozen(self.coding.numeric_features))
        runs = tuple(own.run(rows) for own in lookups.products.values() if own.has_values)
        return Curves(codes, runs) if runs else codes

    def _refuse(self, index: Index, row: int, column: int, found: Encoded) -> NoReturn:
        label = None if found.codes[row] == BLANK else found.labels[found.codes[row]]
        self.coding.refuse(column, label, Rows(self._frame, index, self.first_row).number(row))

    def cells(self, index: Index) -> np.ndarray:
        return storage_of(self.rows(index)).toarray()

    def columns(self, index: Index) -> np.ndarray:
        chosen, step = np.arange(self.shape[1])[index], 2**20 // self.coding.n_columns + 1
        runs = (self.rows(slice(start, start + step)) for start in range(0, self.shape[0], step))
        return np.concatenate([storage_of(run).matrix()[:, chosen].toarray() for run in runs])
