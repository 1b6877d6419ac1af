"""The inverse Hessian of a wide fit under a ridge, through the n x n products of its rows.

For the centred rows Z, each times the root of its curvature, Woodbury's identity gives

    inv(L + Z'Z) = inv(L) - inv(L) Z' inv(I + Z inv(L) Z') Z inv(L).

Only the curvatures change from step to step, so the products are formed once. The subtraction can
cancel digits, so this proposes steps and proves nothing.
"""

from functools import reduce
from operator import iadd

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from fastreg.data.source import BLOCK_SIZE
from fastreg.data.threads import map_in_order
from fastreg.solvers.glm.problem import GlmProblem

_LEAST_STRIP = 512  # columns; fewer would not outweigh adding up their products
_MOST_TRACE = 1e12  # of `Z inv(L) Z'`; beyond it the subtraction leaves too few digits


class RowGram:
    """`X inv(L) X'` for the centred X and the ridge L."""

    def __init__(self, problem: GlmProblem) -> None:
        self.problem, self.X, centre = problem, problem.rows.held.X, problem.loss.centre
        live, self.inverse = np.flatnonzero(problem.live[:-1]), np.zeros(len(centre))
        self.inverse[live] = 1 / problem.penalty.diagonal[live]

        def of_strip(index: np.ndarray) -> np.ndarray:
            columns = self.X.gather(index) - centre[index, None]
            columns *= np.sqrt(self.inverse[index, None])
            return columns.T @ columns

        width = max(_LEAST_STRIP, BLOCK_SIZE // self.X.n_rows)
        strips = np.array_split(live, -(-len(live) // width))
        threads = problem.loss.threads_for(self.X.n_rows**2)
        self.matrix = reduce(iadd, map_in_order(of_strip, strips, threads))
        problem.loss.source.count_pass()


class Woodbury:
    """The inverse at `anchor`. A solve takes two passes."""

    def __init__(self, gram: RowGram, anchor: np.ndarray) -> None:
        problem, self._gram, self.shape = gram.problem, gram, anchor.shape
        curvature = problem.loss.curvatures(anchor).clip(0)
        self._root, self._total = np.sqrt(curvature), curvature.sum()
        # The intercept is eliminated by centring each column where the curvature lies.
        self._share = share = curvature / self._total * problem.rows.fit_intercept
        self._mean = self._column_sums(share)
        across = gram.matrix @ share
        matrix = gram.matrix - across
        matrix -= (across - across @ share)[:, None]
        matrix *= self._root
        matrix *= self._root[:, None]
        matrix.flat[:: len(matrix) + 1] += 1
        self._factor, failed = dpotrf(matrix.T, overwrite_a=1)
        self.is_usable = not failed and 0 < curvature @ gram.matrix.diagonal() < _MOST_TRACE

    def _column_sums(self, of_rows: np.ndarray) -> np.ndarray:
        return self._gram.X.slopes(of_rows[None], self._gram.problem.loss.centre)[0]

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        inverse, loss, level = self._gram.inverse, self._gram.problem.loss, gradient[0, -1]
        step = inverse * (gradient[0, :-1] - level * self._mean)
        margins = loss.margins(np.append(step, -step @ self._mean)[None])
        of_rows = self._root * dpotrs(self._factor, self._root * margins)[0]
        step -= inverse * self._column_sums(of_rows - self._share * of_rows.sum())
        return np.append(step, level / self._total - step @ self._mean)[None]
