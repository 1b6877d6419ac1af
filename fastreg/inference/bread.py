"""The inverse of a loss's Hessian, which is a weighted Gram matrix of `[X 1]`.

The weights are those of the rows for least squares, and those times the curvature for a GLM. All
is done about the columns' means. A linear function of `[X - mean, 1]` is a row of p + 1 numbers.
"""

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from fastreg.data.block import Block, frozen
from fastreg.data.storage.sparse import from_scipy
from fastreg.data.threads import serial_blas
from fastreg.kernels.twofold import add_product
from fastreg.solvers.least_squares.normal_equations import factorise
from fastreg.solvers.linalg.factor import Factor
from fastreg.solvers.linalg.twofold import widened
from fastreg.solvers.objective import Objective
from fastreg.solvers.statistics.centring import far_from_zero
from fastreg.solvers.statistics.measuring import block_moments
from fastreg.solvers.statistics.moments import Moments

_PANEL_SIZE = 2**19  # values


def weighted_moments(block: Block, weight: np.ndarray) -> Moments:
    """The Moments of X alone, under these weights."""
    return block_moments(block._replace(y=frozen(block.y[:, :0]), weight=frozen(weight)))


class Bread:
    """Results have an entry for each coefficient, with any intercept first.

    A constant column is undetermined, and taken as left out, so that the intercept is not.
    """

    @serial_blas
    def __init__(self, moments: Moments, fit_intercept: bool, factor: Factor | None = None) -> None:
        """`factor` is that of the moments, for a caller who knows more of their rounding."""
        p, centring = moments.n_features, moments.centring(fit_intercept)
        factor = factor or factorise(moments, Objective(fit_intercept=fit_intercept))
        self._factor, self.centring, live = factor, centring, factor.live
        self.rank, self._of_ones = factor.rank + fit_intercept, fit_intercept / moments.weight
        self._twofold_mean = moments.twofold_mean[:, :p] * fit_intercept
        # Rows are shifted as they are read only where centring by algebra would cancel digits.
        self.shift = centring.mean * far_from_zero(centring.mean, centring.variance, digits=4)
        self.mean = (centring.mean - self.shift) + self._twofold_mean[1]  # of the shifted columns

        # Each row is a combination of the coefficients. The intercept is mean(y) - mean(X) @ coef.
        rows = (np.vstack([-centring.mean, np.eye(p)]) if fit_intercept else np.eye(p)) * live
        solved = factor.solve(rows)
        self.undetermined = np.append(np.zeros(len(rows) - p, bool), ~live)
        self.inverse = solved @ rows.T
        if not factor.well_conditioned:
            # With this correction, the error is the square of the approximate inverse's.
            missed = rows - factor.times(solved)
            self.inverse += missed @ solved.T
            solved = solved + factor.solve(missed)
            # A combination is determined if it has no part in the null space.
            scale = np.sqrt(np.where(live, centring.squares / centring.weight, 1.0))
            loose = np.abs(factor.without_null(rows / scale**2, scale) * scale).max(axis=1)
            size = np.abs(rows / scale).max(axis=1)
            size[:-p] += 1.0  # the intercept's own column
            self.undetermined |= loose > 1e-8 * size
        self.inverse[0, 0] += self._of_ones
        # How far each coefficient moves for a row's score.
        self.influence = np.column_stack([solved, np.zeros(len(rows))])
        self.influence[0, p] = self._of_ones
        self.combinations = np.column_stack([rows, np.arange(len(rows)) < fit_intercept])

    @cached_property
    def whitener(self) -> np.ndarray:
        """As many functions as the rank, whose weighted Gram matrix is the identity."""
        root = self._factor.pseudo_inverse_root()
        if len(root) and not self._factor.well_conditioned:
            root = np.linalg.solve(np.linalg.cholesky(self._factor.times(root) @ root.T), root)
        whitener = np.pad(root, [(0, self.rank - len(root)), (0, 1)])
        whitener[len(root) :, -1] = np.sqrt(self._of_ones)
        return whitener

    def in_whitened(self, functions: np.ndarray) -> np.ndarray:
        """Each function as a combination of those of the `whitener`."""
        slopes, ones = self._factor.times(self.whitener[:, :-1]), self.whitener[:, -1]
        return functions @ np.column_stack([slopes, ones * self.centring.weight]).T

    def shifted(self, block: Block) -> Block:
        if not self.shift.any():
            return block
        if not block.storage.is_sparse:
            return block._replace(X=block.storage.shifted(self.shift))
        shifts = sp.csr_array(np.ones((block.n_rows, 1))) @ sp.csr_array(self.shift[None])
        return block._replace(X=from_scipy(block.storage.matrix() - shifts))

    def panels(self, functions: np.ndarray, n_rows: int) -> list[slice]:
        """Runs of rows on which the values of these functions take little memory."""
        step = max(256, _PANEL_SIZE // max(1, len(functions)))
        return [slice(start, start + step) for start in range(0, n_rows, step)]

    def apply(self, functions: np.ndarray, shifted: np.ndarray, ones: np.ndarray) -> np.ndarray:
        """The functions' values on rows of `[X - shift, 1]`, or on sums of such rows."""
        values = shifted @ functions[:, :-1].T
        values += ones[:, None] * (functions[:, -1] - functions[:, :-1] @ self.mean)
        return values

    def margin_variances(self, shifted: Block) -> np.ndarray:
        """`x @ inverse @ x` for each row. Under least squares it is the leverage."""
        X, ones, whitener = shifted.storage.matrix(), np.ones(shifted.n_rows), self.whitener
        parts = (
            self.apply(whitener, X[run], ones[run]) for run in self.panels(whitener, len(ones))
        )
        return np.concatenate([np.einsum("ij,ij->i", part, part) for part in parts])

    def gram(self, functions: np.ndarray, moments: Moments) -> np.ndarray:
        """The weighted Gram matrix of these functions, over the rows with these moments."""
        slopes = np.ascontiguousarray(functions[:, :-1])
        means = slopes @ (moments.twofold_mean - self._twofold_mean).sum(axis=0) + functions[:, -1]
        if self._factor.well_conditioned:
            product = slopes @ moments.cross
        else:
            add_product(widened(slopes), moments.twofold_cross, out := np.zeros((2, *slopes.shape)))
            product = out[0]
        return product @ slopes.T + moments.weight * np.outer(means, means)


class LiftedBread(Bread):
    """The functions of one Bread, on the rows of another, of whose columns its own are made."""

    def __init__(self, whole: Bread, own: Bread, columns: np.ndarray) -> None:
        """`columns` has a row for each of `own`'s: its combination of `whole`'s."""
        vars(self).update(vars(whole))
        vars(self).pop("whitener", None)
        self._own, self._columns = own, columns
        self.rank, self.influence = own.rank, self._lifted(own.influence)

    def _lifted(self, functions: np.ndarray) -> np.ndarray:
        return np.column_stack([functions[:, :-1] @ self._columns, functions[:, -1]])

    @cached_property
    def whitener(self) -> np.ndarray:
        return self._lifted(self._own.whitener)
