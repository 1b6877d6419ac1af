"""Approximate inverses of the objective's Hessian: its diagonal, or a factorised matrix."""

from collections import deque
from typing import Any

import numpy as np

from fastreg.data.storage.cell_sums import CellSums
from fastreg.solvers import choose
from fastreg.solvers.glm.by_levels import ByLevels
from fastreg.solvers.glm.passes import SummedLoss
from fastreg.solvers.glm.problem import GlmProblem
from fastreg.solvers.glm.row_gram import Woodbury
from fastreg.solvers.linalg.pivoting import Cholesky, pivot
from fastreg.solvers.penalties.elastic_net import ElasticNet

MEMORY = 12  # steps that L-BFGS remembers

_RESOLUTION = 1e-13  # a combination of columns that cancels to this share of them is a dependence


def pin_common_shift(matrix: np.ndarray, chosen: np.ndarray, columns: np.ndarray) -> None:
    """Moving all classes of a column alike changes no probability. Keep steps from doing so."""
    if len(chosen) > 1:
        places = (chosen.cumsum() - 1).reshape(chosen.shape)[:, columns]
        matrix[places[:, None], places] += matrix.diagonal()[places].min(axis=0) / len(chosen)


def _by_levels(problem: GlmProblem, sums: CellSums, chosen: np.ndarray) -> ByLevels | None:
    suits = chosen[-1] and isinstance(problem.penalty, ElasticNet)
    if not (suits and choose.eliminates_levels(len(sums.grouping.lone_levels), int(chosen.sum()))):
        return None
    found = ByLevels(sums, problem.loss.centre[chosen[:-1]], problem.penalty.diagonal[chosen])
    return found if found.is_regular else None


class Hessian:
    """The Hessian of `loss` and the penalty's quadratic at `anchor`, in `chosen` coordinates."""

    def __init__(
        self, problem: GlmProblem, loss: SummedLoss, anchor: np.ndarray, chosen: np.ndarray
    ) -> None:
        self.loss, self.anchor, self.shape = loss, anchor, anchor.shape
        self.chosen = chosen = np.broadcast_to(chosen, anchor.shape)
        self._weak = np.zeros((0, chosen.size))  # directions of unit curvature
        self.null_space = self._weak  # directions of none; each is flattened into a row
        sums = loss.hessian_sums(anchor, chosen)
        if isinstance(sums, CellSums) and (found := _by_levels(problem, sums, chosen[0])):
            self._factor: ByLevels | Cholesky = found
            self.full_rank = self.is_regular = True
            return
        matrix = loss.as_matrix(sums, chosen)
        problem.penalty.add_to_hessian(matrix, chosen)
        pin_common_shift(matrix, chosen, chosen[0] & ~problem.penalty.kinked)
        pivoted = pivot(matrix, matrix.diagonal(), loss.source.n_jobs)
        self._factor, self.full_rank = pivoted.leading(pivoted.rank), pivoted.rank == len(matrix)
        self.is_regular = pivoted.is_clear
        if pivoted.rank < len(pivoted.order) and loss is problem.loss:
            nearly_null = np.zeros((len(pivoted.order) - pivoted.rank, *chosen.shape))
            nearly_null[:, chosen] = pivoted.null_directions(len(matrix))
            self._resolve(problem, nearly_null)

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """The inverse times `gradient`. It is 0 in dependent coordinates."""
        out = np.zeros(gradient.shape)
        out[self.chosen] = self._factor.solve(gradient[self.chosen])
        if len(self._weak):
            out += (self._weak @ gradient.ravel() @ self._weak).reshape(out.shape)
        return out

    def _resolve(self, problem: GlmProblem, directions: np.ndarray) -> None:
        """Tell dependent columns from nearly dependent ones, such as a start and an end time.

        Products with the rows keep twice the digits that the matrix does.
        """
        products = problem.hessian_times(self.anchor, directions)
        directions = directions - [self.solve(product) for product in products]
        rounding = _RESOLUTION * np.abs(directions).sum(axis=1) @ problem.magnitude
        directions /= rounding[:, None, None] * np.sqrt(problem.rows.null.curvature.sum())
        flat = directions.reshape(len(directions), -1)
        gram = flat @ problem.hessian_times(self.anchor, directions).reshape(flat.shape).T
        curvatures, mixtures = np.linalg.eigh((gram + gram.T) / 2)
        real = curvatures > 1
        self._weak = (mixtures[:, real] / np.sqrt(curvatures[real])).T @ flat
        null = mixtures[:, ~real].T @ flat if real.any() else flat
        sizes = np.abs(null) * np.tile(problem.magnitude, self.loss.k)
        # Rounding would tie unrelated columns in.
        self.null_space = null * (sizes > 1e-13 * sizes.max(axis=1, keepdims=True))


class Diagonal:
    """The Hessian's diagonal, after centring each column where the curvature lies."""

    def __init__(self, problem: GlmProblem, anchor: np.ndarray | None, chosen: np.ndarray) -> None:
        """Without an `anchor`, it is the diagonal of the null model, which needs no pass."""
        if anchor is None:
            total, variance = problem.rows.null.curvature[:, None], problem.spread[:-1]
            mean = np.zeros((1, len(variance)))
        else:
            total, mean, variance = problem.loss.diagonal(anchor)
        if not problem.rows.fit_intercept:
            mean, variance = 0 * mean, variance + mean**2
        self.total_curvature = float(total.sum())
        diagonal = np.hstack([total * variance, total]) + problem.penalty.diagonal
        self.shape = diagonal.shape
        self._mean, self._pinned = mean * chosen[..., :-1], ~problem.penalty.kinked
        self._inverse = np.divide(
            1.0, diagonal, out=np.zeros(diagonal.shape), where=chosen & (diagonal > 0)
        )

    def pin(self, values: np.ndarray) -> np.ndarray:
        """`values` less the classes' common shift. Conjugate gradients need it on both sides."""
        return values - values.mean(axis=0) * self._pinned if len(values) > 1 else values

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        out = self.pin(gradient.copy())
        out[:, :-1] -= out[:, -1:] * self._mean
        out *= self._inverse
        out[:, -1] -= (out[:, :-1] * self._mean).sum(axis=1)
        return self.pin(out)


Inverse = Hessian | Diagonal | Woodbury


class QuasiNewton:
    """L-BFGS (Nocedal, 1980): a base inverse, corrected by the gradients of the last steps."""

    def __init__(self, base: Inverse) -> None:
        self.base = base
        self._pairs: deque[tuple[np.ndarray, np.ndarray, Any, float]] = deque(maxlen=MEMORY)
        self._scale = 1.0

    def learn(self, step: np.ndarray, change: np.ndarray, at: Any = ...) -> None:
        """Remember a step and the gradient's change, which may be given `at` some places alone."""
        whole = np.zeros(self.base.shape)
        whole[at] = change
        curvature, expected = np.vdot(step, change), np.vdot(whole, self.base.solve(whole))
        if curvature > 0 and expected > 0:
            self._pairs.append((step, change, at, float(curvature)))
            self._scale = float(curvature / expected)

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        out, amounts = gradient.copy(), []
        for step, change, at, curvature in reversed(self._pairs):
            amounts.append(np.vdot(step, out[at]) / curvature)
            out[at] -= amounts[-1] * change
        out = self._scale * self.base.solve(out)
        for step, change, at, curvature in self._pairs:
            out[at] += (amounts.pop() - np.vdot(change, out[at]) / curvature) * step
        return out
