"""An approximate inverse of `gram + diag(ridge)` that stays useful at any condition number.

Cholesky in doubles covers the strong columns. What they leave of the weak ones is resolved in
rounds of eight digits, from double-double products. Directions that are no larger than the rounding
of the data itself form the null space. Vectors are rows throughout.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from scipy.linalg import svd

from fastreg.kernels.twofold import add_scaled
from fastreg.solvers import choose
from fastreg.solvers.linalg.pivoting import NOISE, WEAK, Cholesky, pivot, to_least_norm
from fastreg.solvers.linalg.twofold import EPS, few_dots, product, widened

_ROUGHLY_INVERTED = 1e-11  # the least curvature, on a unit diagonal


def rounding_noise(squares: np.ndarray, offset: np.ndarray, refined: bool) -> np.ndarray:
    """The part of each column's sum of squares that may be rounding error.

    `offset` is the sum of squares that centring took away: the data was rounded before that. Yet a
    column with few digits of its own is not called dependent unless it is so to six of them.
    """
    of_data = np.minimum((8 * EPS) ** 2 * offset, 1e-12 * squares)
    return of_data + ((64 * EPS) ** 2 if refined else NOISE) * squares


class Factor:
    def __init__(
        self,
        gram: np.ndarray,
        ridge: np.ndarray,
        live: np.ndarray,
        noise: np.ndarray,
        n_jobs: int | None = 1,
        suspects: Sequence[int] = (),
    ) -> None:
        """`gram` is double-double, and its corner of the size of `ridge` counts.

        Columns that are not `live` are left out. A direction v is null if its curvature is at most
        `v**2 @ noise`. `suspects` are columns that are likely to depend on the others.
        """
        self.size = p = len(ridge)
        self._gram, self._ridge, self._n_jobs = gram, ridge, n_jobs
        self.live, self._noise = live, noise
        self._pivoted = pivot(
            gram[0, :p, :p], (gram[0].diagonal()[:p] + ridge) * live, n_jobs, suspects
        )
        self._strong = self._pivoted.leading(self._pivoted.n_strong)
        self.well_conditioned = not len(self._pivoted.weak)
        self.is_as_expected = {*self._pivoted.weak.tolist()} <= {*suspects}  # no other is weak

    def times(self, rows: np.ndarray) -> np.ndarray:
        """`rows @ (gram + diag(ridge))`, summed in double-double and rounded once."""
        wide, p = widened(rows), self.size
        if rows.size * p <= choose.FEW_PRODUCTS:
            return few_dots(self._gram[:, :p, :p], wide[:, :, None], wide * self._ridge)[0]
        add_scaled(self._ridge, wide, out := product(wide, self._gram, self._n_jobs, p))
        return out[0]

    def _solve_with(self, whitened: np.ndarray, rows: np.ndarray) -> np.ndarray:
        out = self._strong.solve(rows)
        return out + rows @ whitened.T @ whitened if len(whitened) else out

    @cached_property
    def _weak(self) -> tuple[np.ndarray, np.ndarray]:
        """Weak directions scaled to unit curvature, and null directions."""
        whitened, weak = np.empty((0, self.size)), self._pivoted.weak
        if self.well_conditioned:
            return whitened, whitened
        rest = np.zeros((len(weak), self.size))
        rest[np.arange(len(weak)), weak] = 1 / self._pivoted.norms[self._pivoted.n_strong :]
        rest -= self._solve_with(whitened, rest @ self._gram[0, : self.size, : self.size])
        while len(rest):
            rest -= self._solve_with(whitened, self.times(rest))
            curvature, rotation = np.linalg.eigh(self.times(rest) @ rest.T)
            rotated = rotation.T @ rest
            real = curvature > rotated**2 @ self._noise
            if not real.any():
                break
            if curvature[real][-1] < 1e-8 * curvature[-1]:  # hidden by a noisy null direction
                clear = real
            else:
                clear = real & (curvature > 1e-8 * curvature[-1])
            whitened = np.vstack([whitened, rotated[clear] / np.sqrt(curvature[clear, None])])
            rest = rotated[~clear]
        # An entry at rounding level would tie an unrelated column into the minimum norm.
        size = np.abs(rest) * np.sqrt(self._gram[0].diagonal()[: self.size].clip(0))
        rest[size < 64 * EPS * size.max(axis=1, initial=0, keepdims=True)] = 0.0
        return whitened, rest

    @property
    def rank(self) -> int:
        if self.is_roughly_inverted:
            return self._pivoted.rank
        return int(self._pivoted.n_strong + len(self.weak_directions))

    def solve(self, rows: np.ndarray) -> np.ndarray:
        return self._solve_with(self.weak_directions, rows)

    @property
    def strong_columns(self) -> np.ndarray:
        return np.sort(self._strong.columns)

    @property
    def weak_directions(self) -> np.ndarray:
        """What the strong columns leave of the others, at unit curvature. None is null."""
        return self._weak[0]

    @property
    def null(self) -> np.ndarray:
        return np.empty((0, self.size)) if self.is_roughly_inverted else self._weak[1]

    def without_faint_ridge(self, noise: np.ndarray) -> "Factor | None":
        """The factor of `gram` alone, if the ridge is too faint to hold dependent columns still."""
        if self._pivoted.is_clear or not self._ridge.any():
            return None
        live = self.live & (self._gram[0].diagonal()[: self.size] > 0)
        return Factor(self._gram, 0 * self._ridge, live, noise, self._n_jobs)

    def steadied(
        self, solve: Callable[[np.ndarray], np.ndarray]
    ) -> Callable[[np.ndarray], np.ndarray]:
        """`solve`, kept to the coefficients that the ridge charges least for their fit.

        The optimum is among them. A step out of them would be rounding, divided by the ridge.
        """
        if not (plain := self.without_faint_ridge(self._noise)) or not len(null := plain.null):
            return solve
        share = (self._ridge[plain._pivoted.order] / plain._pivoted.norms**2).max()
        if share * (plain.inverse_trace() + self.size / WEAK) < 1e-4:
            solve = plain.solve  # which has no huge steps to take back
        root = np.sqrt(self._ridge / self._ridge.max())
        charged = np.abs(null * root).max(axis=1)
        null = null[charged > 0] / charged[charged > 0, None]
        amounts = root[:, None] * np.linalg.pinv(null * root, 1e-12)  # some mixtures may go free

        def steady(rows: np.ndarray) -> np.ndarray:
            step = solve(rows - rows @ null.T @ amounts.T)
            return step - step @ amounts @ null

        return steady

    @property
    def n_weak(self) -> int:
        return len(self._pivoted.weak)

    @property
    def can_precondition(self) -> bool:
        """Whether Cholesky in doubles got through all the columns, if with few digits."""
        return self._pivoted.rank == len(self._pivoted.order)

    @cached_property
    def preconditioner(self) -> Cholesky:
        """The Cholesky factor of all the columns."""
        return self._pivoted.leading(self._pivoted.rank)

    @cached_property
    def is_roughly_inverted(self) -> bool:
        """Whether many columns are weak, yet the `preconditioner` has some digits along them all.

        Then none is null, and a few more steps of refinement can spare resolving them.
        """
        if self.n_weak <= choose.MANY_WEAK_COLUMNS or not self._pivoted.is_clear:
            return False
        order, norms = self._pivoted[:2]
        least = self.preconditioner.least_curvature()
        return bool(least > max(_ROUGHLY_INVERTED, 1e6 * (self._noise[order] / norms**2).max()))

    def inverse_trace(self) -> float:
        """The inverse's trace along the weak directions, for a unit diagonal."""
        return float(np.sum(self.weak_directions**2 @ self._gram[0].diagonal()[: self.size]))

    def null_directions(self) -> np.ndarray:
        """An orthonormal basis of the null space, for columns of unit norm."""
        scaled = self.null * np.sqrt(self._gram[0].diagonal()[: self.size].clip(0))
        return np.linalg.qr(scaled.T)[0].T

    def without_null(self, rows: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """The change along the null space that leaves `rows * scale` with the least norm."""
        return to_least_norm(rows, self.null, scale)

    def root(self) -> np.ndarray:
        """R with `R.T @ R` equal to the matrix. Without a ridge it has the singular values of X."""
        order, norms, lower, strong = self._pivoted
        root = np.zeros((self.size, self.rank)).T
        root.T[order, :strong] = np.tril(lower[:, :strong]) * norms[:, None]
        if not self.well_conditioned:
            root[strong:] = self.times(self.weak_directions)
        return root

    def pseudo_inverse_root(self) -> np.ndarray:
        """W with `W.T @ W` as the pseudo-inverse, from the SVD of X with unit-norm columns."""
        order, norms = self._pivoted[:2]
        out = np.zeros((self.rank, self.size))
        if self.rank:
            _, singular, right = svd(self.root()[:, order] / norms, full_matrices=False)
            out[:, order] = right / singular[:, None] / norms
        return out
