"""Numeric columns beside the cells of categories. A row costs its columns, not their levels.

It stands for the one-hot matrix, which is never formed. X'WX is the dense product of the numbers,
a sum of those for each cell, and a count for each pair of cells.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fastreg.data.storage.base import Codes, Coefficients, Index, Storage, frozen
from fastreg.data.storage.cell_sums import CellSums
from fastreg.data.storage.columnar import Columnar
from fastreg.data.storage.dense import Dense
from fastreg.data.storage.grouping import Grouping
from fastreg.data.storage.sparse import Sparse, from_scipy, make_csr
from fastreg.kernels.coded import add_cell_terms, add_cell_weights, add_looked_up, spell_out
from fastreg.kernels.rows import Csr


class Coded(Storage):
    X: Codes
    is_sparse = True

    @cached_property
    def _dense(self) -> Dense:
        stored = self.X.dense
        return Dense(stored) if isinstance(stored, np.ndarray) else Columnar(stored)

    @property
    def values(self) -> np.ndarray:
        return self._dense.values

    def is_finite(self) -> bool:
        return self._dense.is_finite()

    @property
    def row_size(self) -> float:
        return max(1.0, len(self.X.numeric) + len(self.X.grouping.features))

    def locate(self, position: int) -> tuple[int, int]:
        row, j = divmod(position, len(self.X.numeric))
        return row, int(self.X.numeric[j])

    def matvec(self, model: Coefficients, out: np.ndarray | None = None) -> np.ndarray:
        _, cells, grouping, numeric = self.X
        out = self._dense.matvec(Coefficients(model.coef[:, numeric], model.intercept), out)
        for coef, margins in zip(model.coef, out, strict=False):
            add_cell_terms(cells, grouping.one_hot @ coef, margins)
        return out

    def transpose_matvec(self, vectors: np.ndarray) -> np.ndarray:
        vectors = vectors[:, : self.X.shape[0]]
        out = np.array([self._level_weights(frozen(vector, np.float64)) for vector in vectors])
        out[:, self.X.numeric] = self._dense.transpose_matvec(vectors)
        return out

    def residual_gradient(
        self, y: np.ndarray, weight: np.ndarray, coef: np.ndarray, offset: np.ndarray
    ) -> np.ndarray:
        with np.errstate(all="ignore"):
            residuals = self.matvec(Coefficients(coef, offset)) - (y.T if y.shape[1] else 0.0)
            weighted = residuals * weight if len(weight) else residuals
            sums = weighted.sum(axis=1), np.einsum("ti,ti->t", weighted, residuals)
        return np.column_stack([self.transpose_matvec(weighted), *sums])

    def _level_weights(self, weight: np.ndarray) -> np.ndarray:
        """The total weight of each level's rows, as (p,) with zeros for the numeric columns."""
        add_cell_weights(self.X.cells, weight, by_cell := np.zeros(self.X.grouping.starts[-1]))
        return by_cell @ self.X.grouping.one_hot

    def sandwich(
        self, y: np.ndarray, weight: np.ndarray, shift: np.ndarray, onto: np.ndarray | None = None
    ) -> np.ndarray:
        if onto is not None:
            return Sparse(self.for_kernels()).sandwich(y, weight, shift, onto)
        own = np.append(shift[self.X.numeric], shift[self.X.shape[1] :])
        return CellSums.of(self.X, y, weight, own).sandwich(shift)

    def deviations(self, shift: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, ...]:
        numeric, (n, p) = self.X.numeric, self.X.shape
        inside, full = self._level_weights(weight), np.zeros(p, bool)
        outside = (weight.sum() if len(weight) else n) - inside
        if shift.any():  # count rows, since weights that should cancel may not
            counted = frozen(weight > 0, np.float64)
            full = self._level_weights(counted) == (counted.sum() if len(weight) else n)
            outside[full] = 0.0
        sums = inside * (1 - shift) - outside * shift
        squares = inside * (1 - shift) ** 2 + outside * shift**2
        of_numbers = self._dense.deviations(shift[numeric], weight)
        sums[numeric], squares[numeric], full[numeric] = of_numbers
        return sums, squares, full

    def rows(self, index: Index) -> Codes:
        cells = self.X.cells
        cells = cells[:, index] if isinstance(index, slice) else cells.take(index, axis=1)
        return self.X._replace(dense=self._dense.rows(index), cells=frozen(cells))

    def columns(self, index: np.ndarray) -> Codes | Csr:
        if (np.diff(index) <= 0).any():
            return Sparse(self.for_kernels()).columns(index)
        places = np.full(self.X.shape[1], len(index))
        places[index] = np.arange(len(index))
        return self.moved(places, len(index))

    def moved(self, places: np.ndarray, width: int) -> Codes:
        """Column j as column `places[j]` of `width`, or dropped if that is `width`.

        Only the levels within a category may change their order.
        """
        dense, _, own, numeric = self.X
        if not (kept := places[numeric] < width).all():
            dense, numeric = self._dense.columns(np.flatnonzero(kept)), numeric[kept]
        places = np.append(places, width)
        grouping = Grouping([np.unique(places[features]) for features in own.features], width)
        cells = _regrouped(self.X, grouping, places)
        return Codes(dense, cells, grouping, frozen(places[numeric], np.intp))

    def shifted(self, shift: np.ndarray) -> Codes | Csr:
        if np.delete(shift, self.X.numeric).any():
            return Sparse(self.for_kernels()).shifted(shift)
        return self.X._replace(dense=self._dense.shifted(shift[self.X.numeric]))

    def squared(self) -> Codes:
        return self.X._replace(dense=self._dense.squared())

    def for_kernels(self) -> Csr:
        (_, cells, grouping, numeric), (n, p) = self.X, self.X.shape
        room = n * int(self.row_size)
        data, indices, indptr = np.empty(room), np.empty(room, np.uint32), np.zeros(n + 1, np.int64)
        spell_out(
            self._dense.X, numeric, cells, from_scipy(grouping.one_hot), data, indices, indptr
        )
        return make_csr(data[: indptr[-1]], indices[: indptr[-1]], indptr, p)

    def matrix(self) -> Any:
        return Sparse(self.for_kernels()).matrix()

    @staticmethod
    def stack(parts: Sequence[Codes]) -> Codes:
        grouping, cells = parts[0].grouping, [part.cells for part in parts]
        if not all(grouping.is_like(part.grouping) for part in parts):
            by_category = zip(*(part.grouping.features for part in parts), strict=True)
            features = [np.unique(np.concatenate(own)) for own in by_category]
            grouping, same = Grouping(features, grouping.width), np.arange(grouping.width + 1)
            cells = [_regrouped(part, grouping, same) for part in parts]
        numbers = Dense.stack([part.numbers for part in parts])
        return Codes(numbers, frozen(np.hstack(cells)), grouping, parts[0].numeric)


def _regrouped(X: Codes, grouping: Grouping, places: np.ndarray) -> np.ndarray:
    """The rows' cells under another grouping, in which each feature has its new place."""
    cells = grouping.first_cells(X.shape[0])
    for category, (group, _) in X.grouping.places.items():
        steps = grouping.steps(category, places[X.grouping.feature_by_cell(category)])
        table = frozen(np.pad(steps, (X.grouping.starts[group], 0)))
        add_looked_up(X.cells[group], table, cells[grouping.places[category][0]])
    return frozen(cells)
