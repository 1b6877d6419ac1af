"""The inverses of `gram + ratio * I` for a few ratios, from the first half of an eigensolver.

A rotation makes the Gram matrix tridiagonal (Elden, 1977). Each ratio then has a bidiagonal
Cholesky factor, which costs less than going on to the eigenvectors.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal
from scipy.linalg.lapack import dorgqr, dptsv, dpttrf, dsytrd, dsytrd_lwork

from fastreg.solvers.least_squares.spectrum import keeps_digits


class Tridiagonal(NamedTuple):
    """`gram = directions.T @ T @ directions`. The methods are those of a Spectrum."""

    directions: np.ndarray  # (n, n)
    diagonal: np.ndarray  # (n,), of T
    beside: np.ndarray  # (n - 1,), its next diagonal

    def _solved(self, ratio: float, rotated: np.ndarray) -> np.ndarray:
        return dptsv(self.diagonal + ratio, self.beside, rotated.T)[2].T

    def solve(self, rows: np.ndarray, ratios: np.ndarray) -> np.ndarray:
        rotated = rows @ self.directions.T
        solved = np.stack([self._solved(ratio, rotated) for ratio in ratios], axis=1)
        return (solved.reshape(-1, rows.shape[1]) @ self.directions).reshape(solved.shape)

    def solve_each(self, ratios: np.ndarray, rows: np.ndarray) -> np.ndarray:
        rotated, ratios = rows @ self.directions.T, np.broadcast_to(ratios, len(rows))
        for ratio in np.unique(ratios):
            rotated[ratios == ratio] = self._solved(ratio, rotated[ratios == ratio])
        return rotated @ self.directions

    def inverse_diagonals(self, ratios: np.ndarray) -> np.ndarray:
        """By forward substitution, for all columns of `directions` and all ratios at once."""
        pivots, multipliers = np.zeros((2, len(self.diagonal), len(ratios), 1))
        for a, ratio in enumerate(ratios):
            pivots[:, a, 0], multipliers[1:, a, 0], _ = dpttrf(self.diagonal + ratio, self.beside)
        whitened, total = np.zeros((2, len(ratios), len(self.diagonal)))
        for direction, multiplier, gain in zip(
            self.directions, multipliers, 1 / pivots, strict=True
        ):
            whitened = direction - multiplier * whitened
            total += whitened * whitened * gain
        return total


def tridiagonalise(gram: np.ndarray) -> Tridiagonal | None:
    """None if a ridge of 1 would leave too few digits."""
    n = len(gram)
    room = int(dsytrd_lwork(n, lower=1)[0])
    reflectors, diagonal, beside, scales, _ = dsytrd(gram.T, lower=1, lwork=room)
    unit = diagonal.max() + 1  # bisection squares the entries
    eigenvalues = partial(eigvalsh_tridiagonal, diagonal / unit, beside / unit, "i")
    if not keeps_digits(*(unit * eigenvalues((end, end))[0] for end in (0, n - 1))):
        return None
    directions = np.eye(n)
    directions[1:, 1:] = dorgqr(reflectors[1:, :-1], scales, lwork=room)[0].T
    return Tridiagonal(directions, diagonal, beside)
