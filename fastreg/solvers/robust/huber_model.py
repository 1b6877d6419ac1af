"""Huber's objective about a point, while the same rows stay outliers.

That model's optimum in the coefficients and the scale has a closed form, even at a scale of zero.
Outliers lend it a little of their reweighted least-squares curvature, for the directions that no
other row sees. The slopes that it predicts for the rows balance, so they bound the true optimum.
"""

import operator
from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.block import Block, frozen
from fastreg.data.source import Source
from fastreg.solvers import choose
from fastreg.solvers.linalg.semidefinite import Solve, cg_solver, cholesky_solver
from fastreg.solvers.robust.problem import RobustPoint, RobustProblem
from fastreg.solvers.statistics.measuring import moments_block_rows

_SHRINK, _GROW = 1e-3, 10.0  # the most that one step does to the scale
_BALANCED = 1e-12  # what may be left of the dual equations, beside the size of their terms


class Frame(NamedTuple):
    """A step's coordinates: the columns of `[X - centre, 1]`."""

    centre: np.ndarray
    free: np.ndarray  # (p + 1,)
    # If columns are dependent, a row for each strong one, and then the rest, whitened.
    basis: np.ndarray | None = None
    strong: np.ndarray = np.empty(0, np.intp)

    @property
    def has_matrix(self) -> bool:
        return choose.hessian_fits(len(self.centre))

    def sums(self, block: Block, values: np.ndarray) -> np.ndarray:
        total = values.sum()
        products = block.storage.transpose_matvec(values[None])[0]
        return np.append(products - total * self.centre, total)

    def in_basis(self, hessian: np.ndarray, block: Block, weight: np.ndarray) -> np.ndarray:
        """The lower triangle of the block's `hessian` in the basis. Weak rows are measured anew."""
        if self.basis is None:
            return hessian
        strong = hessian[np.ix_(self.strong, self.strong)]
        if not (m := len(self.basis) - len(strong)):
            return strong
        no_y = frozen(np.empty((block.n_rows, 0)))
        weak = block.storage.sandwich(no_y, weight, self.centre, self.basis[-m:])
        return np.block(
            [[strong, np.zeros((len(strong), m))], [weak[:, self.strong], weak[:, -m:]]]
        )

    def as_point(self, step: np.ndarray) -> RobustPoint:
        return RobustPoint(step[:-1], float(step[-1] - step[:-1] @ self.centre))


class HuberSums(NamedTuple):
    """Weighted sums over the rows."""

    loss: float
    spent: float  # the squares of the slopes
    inlying: float  # those of the inliers
    score: np.ndarray  # the columns times the slopes
    inlying_score: np.ndarray
    curvature: np.ndarray  # a lower triangle, or only a diagonal

    def plus(self, other: "HuberSums") -> "HuberSums":
        return HuberSums(*map(operator.add, self, other))


class Step(NamedTuple):
    coordinates: np.ndarray
    end: RobustPoint
    limit: RobustPoint  # where the model leads as the scale goes to zero
    length: float  # about the change in a usual row's slope


class HuberModel(NamedTuple):
    problem: RobustProblem
    frame: Frame
    point: RobustPoint
    damping: float  # the share of their reweighted curvature that outliers keep

    def _rowwise(self, block: Block) -> tuple[np.ndarray, ...]:
        """Each row's residual, slope and curvature, and its slope again unless it is an outlier."""
        residual, scale = self.problem.residuals(self.point, block), self.point.scale
        sizes, cutoff = np.abs(residual), self.problem.loss.high * scale
        slope, inlier = self.problem.loss.slope(residual, scale), sizes <= cutoff
        damping: np.ndarray | float = self.damping
        if len(block.weight):  # a step that carries a heavy outlier across the fit loses its gain
            heaviness = np.maximum(block.weight / self.problem.mean_weight, 1.0)
            damping = np.minimum(damping * heaviness, 1.0)
        curvature = np.maximum(inlier, damping * cutoff / np.maximum(sizes, cutoff))
        return residual, slope, curvature, slope * inlier

    def _sums(self, block: Block) -> HuberSums:
        residual, slope, curvature, inlying = self._rowwise(block)
        frame, storage, weight = self.frame, block.storage, block.full_weight()
        weighted, curvature, p = weight * slope, frozen(weight * curvature), len(frame.centre)
        if frame.has_matrix:
            gram = storage.sandwich(frozen(inlying[:, None]), curvature, np.append(frame.centre, 0))
            columns = np.append(np.arange(p), p + 1)
            inlying_score = np.append(gram[p, :p], gram[p + 1, p])
            hessian = frame.in_basis(gram[np.ix_(columns, columns)], block, curvature)
        else:
            inlying_score = frame.sums(block, weight * inlying)
            hessian = np.append(storage.deviations(frame.centre, curvature)[1], curvature.sum())
        spent = weighted @ slope
        loss = weighted @ residual + self.point.scale * (weight.sum() - spent) / 2
        score = frame.sums(block, weighted)
        return HuberSums(loss, spent, weighted @ inlying, score, inlying_score, hessian)

    def measure(self, source: Source) -> HuberSums:
        """The sums at this point, from one pass."""
        wide = self.frame.has_matrix and source.n_features > choose.FEW_FEATURES
        return source.reduce(
            self._sums, HuberSums.plus, moments_block_rows(source) if wide else None
        )

    def _curvature_times(self, step: np.ndarray, block: Block) -> np.ndarray:
        weight = block.full_weight() * self._rowwise(block)[2]
        return self.frame.sums(block, weight * self.frame.as_point(step).margins(block))

    def _solver(self, sums: HuberSums, source: Source, tolerance: float) -> Solve:
        """The solver of the curvature plus the ridge. Columns that are not free get no step."""
        _, free, basis, _ = self.frame
        ridge = np.append(self.point.scale * self.problem.l2, 0.0)

        def times(step: np.ndarray) -> np.ndarray:
            return (source.reduce(partial(self._curvature_times, step)) + ridge * step) * free

        if basis is not None:
            solve = cholesky_solver(sums.curvature + basis * ridge @ basis.T)
            return lambda right: solve(basis @ right) @ basis
        if self.frame.has_matrix:
            solve = cholesky_solver((sums.curvature + np.diag(ridge)) * free * free[:, None])
        else:
            solve = cg_solver(times, sums.curvature + ridge, tolerance)
        return lambda right: solve(right * free)

    def step(self, sums: HuberSums, source: Source, least_scale: float) -> Step:
        """The step to the model's optimum. Without a matrix, this takes passes."""
        (coef, level, scale), weight = self.point, self.problem.centring.weight
        descent = sums.score - np.append(self.problem.l2 * coef, 0.0)
        solve = self._solver(sums, source, 1e-6)
        fixed, limit = solve(descent), solve(sums.inlying_score)
        # With t for the new scale over the old, the model is a constant plus `a / t + b * t`.
        a = max(0.0, sums.inlying - sums.inlying_score @ limit)
        b = weight - sums.spent + sums.inlying - (descent - sums.inlying_score) @ (fixed - limit)
        ratio = min(max(np.sqrt(a / b), _SHRINK, least_scale / scale), _GROW) if b > 0 else 2.0
        coordinates = scale * (ratio * fixed + (1 - ratio) * limit)

        def moved(by: np.ndarray, scale: float) -> RobustPoint:
            change = self.frame.as_point(by)
            return RobustPoint(coef + change.coef, level + change.level, scale)

        length = np.sqrt(abs(fixed @ descent) / weight) + abs(ratio - 1)
        return Step(coordinates, moved(coordinates, ratio * scale), moved(scale * limit, 0), length)

    def _predicted(self, step: Step, block: Block) -> np.ndarray:
        """The largest slope after the step, and then sums of those slopes that add over blocks."""
        residual, slope, curvature, inlying = self._rowwise(block)
        moved = self.frame.as_point(step.coordinates).margins(block)
        moved += inlying * (step.end.scale - self.point.scale)
        slope -= curvature * moved / step.end.scale
        weighted = block.full_weight() * slope
        largest = np.abs(slope * (weighted != 0)).max()
        totals = largest, weighted @ slope, weighted @ residual
        return np.append(totals, self.frame.sums(block, weighted))

    def lower_bound(self, step: Step, source: Source) -> float:
        """The dual objective of the predicted slopes, or 0 if they do not balance. One pass."""
        problem, weight, point = self.problem, self.problem.centring.weight, self.point
        sums = source.reduce(partial(self._predicted, step), _merge_predictions)
        (largest, spent, linear), score = sums[:3], sums[3:]
        coef = point.coef + step.coordinates[:-1] * (point.scale / step.end.scale)
        left = np.abs(score - np.append(problem.l2 * coef, 0.0)) * self.frame.free
        terms = weight * np.append(problem.spread + np.abs(problem.centring.mean), 1.0)
        if (left > _BALANCED * terms).any():
            return 0.0
        overreach = max(1.0, largest / problem.loss.high, np.sqrt(spent / weight))
        linear += (problem.l2 * coef) @ point.coef
        return max(0.0, float(linear / overreach - (problem.l2 * coef) @ coef / overreach**2 / 2))


def _merge_predictions(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.append(max(a[0], b[0]), a[1:] + b[1:])
