"""GlmProblem: a summed loss and a Penalty, and the duality gap that certifies a point.

Any dual variables q for the rows give a lower bound on the optimum. The gap to it is the divergence
of q from the rows' own slopes, plus the penalty's conjugate at the gradient that q implies.

The slopes themselves make a poor q: the conjugate is the squared gradient over the penalty, which
is huge for unscaled columns. So q follows the linear response to a Newton step. That cancels the
gradient, the intercept's included, for a divergence of about the Newton decrement. The step may
come from the Hessian of a sample, or of an earlier point; then those rows and that point respond.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastreg.solvers.glm.blocks import Correction
from fastreg.solvers.glm.passes import GlmPoint, SummedLoss
from fastreg.solvers.glm.prepare import Prepared
from fastreg.solvers.linalg.twofold import EPS
from fastreg.solvers.penalties.base import Penalty
from fastreg.solvers.penalties.elastic_net import ElasticNet
from fastreg.solvers.solution import PERFECT_GLM
from fastreg.solvers.statistics.tangle import is_loosely_held

_STIFF, _MOST_STIFF = 1e5, 32  # times the usual curvature for each unit of ridge; columns


@dataclass(frozen=True, eq=False)
class GlmProblem:
    rows: Prepared
    loss: SummedLoss
    penalty: Penalty  # relative to the summed loss

    @cached_property
    def spread(self) -> np.ndarray:
        """The mean square of each column of [X - centre, 1]. It is 0 for a constant one."""
        return np.append(
            self.rows.centring.squares / self.rows.null.weight, self.rows.fit_intercept
        )

    @cached_property
    def magnitude(self) -> np.ndarray:
        """The root mean square of each column of the user's [X 1]."""
        centring = self.rows.centring
        return np.hypot(np.sqrt(self.spread), np.append(centring.mean + centring.shift, 0.0))

    @cached_property
    def _read_magnitude(self) -> np.ndarray:
        """The same, as the passes read the columns."""
        return np.hypot(np.sqrt(self.spread), np.append(self.rows.centring.mean, 0.0))

    @cached_property
    def live(self) -> np.ndarray:
        """The columns that are fitted. The others stay as near 0 as their bounds allow."""
        return (self.spread > 0) & (self.penalty.box.lower < self.penalty.box.upper)

    @cached_property
    def free(self) -> np.ndarray:
        """The live columns that the penalty does not keep finite."""
        return self.live & self.penalty.free

    @cached_property
    def stiff(self) -> np.ndarray:
        """A few columns in such large units that a proof must cancel their gradient, as if free."""
        penalty, stiff = self.penalty, np.zeros(len(self.live), bool)
        ridged = np.flatnonzero(self.live & (penalty.diagonal > 0) & ~penalty.kinked)
        if len(ridged) > _MOST_STIFF and isinstance(penalty, ElasticNet) and not self.is_bounded:
            ratio = self.spread[ridged] / penalty.diagonal[ridged]
            stiff[ridged] = ratio > _STIFF * np.median(ratio)
        return stiff & (stiff.sum() <= _MOST_STIFF)

    @cached_property
    def penalised(self) -> bool:
        """Whether no feature is free. Then the optimum is finite."""
        return not self.free[:-1].any()

    @cached_property
    def is_bounded(self) -> bool:
        return bool(self.penalty.bounded.any())

    @cached_property
    def one_sided(self) -> np.ndarray:
        """The free features that separate all by themselves. It takes a pass."""
        if self.penalised:
            return self.free[:-1]
        lower, upper = self.penalty.box
        endless = np.isinf([upper[:-1], lower[:-1]])
        return self.free[:-1] & (self.loss.one_sided_columns() & endless).any(axis=0)

    @cached_property
    def negligible(self) -> float:
        """A gain so small that a step which moves any row far for it shows separation."""
        return self.rows.null.weight * max(1e-7 / self.rows.n_rows, 1e-12)

    def tangled(self, params: np.ndarray) -> np.ndarray:
        """The columns of the Tangle, unless the penalty holds these `params` firmly."""
        penalty, curvature = self.penalty, self.rows.null.curvature[:, None] * self.spread
        if isinstance(penalty, ElasticNet) and self.rows.source.is_sparse:
            parts = params, curvature, penalty.l1, penalty.l2
            if is_loosely_held(*(part[..., :-1] for part in parts)):
                return self.rows.tangle.columns
        return np.empty(0, np.intp)

    def for_each_margin(self, columns: np.ndarray) -> np.ndarray:
        return np.tile(columns, (self.loss.k, 1))

    def at(self, params: np.ndarray) -> GlmPoint:
        """The nearest point within the bounds. It takes a pass."""
        return self.loss.at(self.penalty.box.clip(params) if self.is_bounded else params)

    def value(self, point: GlmPoint) -> float:
        return float(point.loss) + self.penalty.value(point.params)

    def scale(self, point: GlmPoint, value: float) -> float:
        """What gaps are relative to: the `value`, unless losses cancel or the fit is perfect."""
        null = self.rows.null
        floor = 0.0 if null.n_classes else PERFECT_GLM * min(abs(null.value), null.about_mean)
        return max(value + (point.absolute_loss - point.loss), floor, 1e-300)

    def gradient(self, point: GlmPoint) -> np.ndarray:
        """The gradient of the loss and the penalty's quadratic."""
        return (point.slope + self.penalty.times(point.params)) * self.live

    def noise(self, point: GlmPoint) -> np.ndarray:
        """The rounding error of a gradient."""
        return 8 * EPS * point.absolute_slope * self._read_magnitude

    def value_noise(self, point: GlmPoint) -> float:
        """The rounding error of a value. It is large where the terms of a margin cancel."""
        return float((np.abs(point.params) @ self.noise(point)).sum()) / self.loss.n_rows**0.5

    def hessian_times(self, params: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """The Hessian of the loss and the quadratic, times `directions`. It takes a pass."""
        return self.loss.hessian_times(params, directions) + self.penalty.times(directions)

    def separates(self, point: GlmPoint) -> bool:
        """Whether, without a penalty, the loss is so near 0 that each row is on its own side."""
        near_zero = self.rows.null.n_classes > 0 and point.loss < 1e3 * self.negligible
        return near_zero and bool((self.free == self.live).all())

    def may_separate(self, excess: float) -> bool:
        return not self.penalised and excess < self.negligible

    def gap(self, point: GlmPoint, correction: Correction | None = None) -> float:
        """A bound on `objective - optimum`, given a `correction` that zeroes the free gradients."""
        correction = correction or Correction(0.0, 0.0, np.zeros(1))
        if correction.leaves_domain or not (divergence := correction.divergence) < np.inf:
            return np.inf
        dual, noise = -(point.slope + correction.slope) * self.live, self.noise(point)  # -X'q
        if (share := self.penalty.feasible_share(dual, point.params, noise)) < 1:
            dual *= share
            by_convexity = share * divergence + (1 - share) * point.absolute_loss
            by_distance = (divergence**0.5 + (1 - share) * point.pearson**0.5) ** 2
            divergence = np.fmin(by_convexity, by_distance)
        return float(divergence + self.penalty.conjugate(dual, point.params, noise))
