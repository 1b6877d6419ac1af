"""The elastic net (Zou and Hastie 2005), with or without bounds on the coefficients.

Bounds change its conjugate. A gradient may press a coefficient against its bound at no cost, and
elsewhere costs its size times the way to the bound. So a feature with two finite bounds needs no
l1 or l2 for a true duality gap.
"""

import numpy as np

from fastreg.solvers.penalties.base import Penalty
from fastreg.solvers.penalties.box import Box, Face

_SEEN = 1e-10


def penalty_value(coef: np.ndarray, l1: np.ndarray, l2: np.ndarray) -> float:
    """The elastic-net penalty of one or several rows of coefficients."""
    return float((np.abs(coef) @ l1).sum() + np.vdot(coef * l2, coef) / 2)


@np.errstate(all="ignore")
def strength_in_sight(strength: float, pull: np.ndarray, steepest: np.ndarray) -> float:
    """A strength that the rounding of slopes this steep does not hide, or 0 if this one will do.

    `pull` is the slope of the penalty at a strength of 1. Where rounding hides it, any of many
    exact fits would pass for the optimum, and not only the least penalised. The column in the
    middle decides.
    """
    seen = np.sort((_SEEN * steepest / pull)[(pull > 0) & (steepest > 0)])
    middle = float(seen[len(seen) // 2]) if len(seen) else 0.0
    return middle if 0 < 10 * strength < middle < np.inf else 0.0


class ElasticNet(Penalty):
    """`l1 @ abs(params) + l2 @ params**2 / 2`, summed over the rows."""

    def __init__(self, l1: np.ndarray, l2: np.ndarray, box: Box | None = None) -> None:
        self.l1, self.l2 = l1, l2
        endless = box is None or np.isinf(box.lower) | np.isinf(box.upper)
        super().__init__(l2, l1 > 0, (l1 == 0) & (l2 == 0) & endless, box)

    def value(self, params: np.ndarray) -> float:
        return penalty_value(params, self.l1, self.l2)

    def prox(self, params: np.ndarray, length: float) -> np.ndarray:
        return params - np.clip(params, -length * self.l1, length * self.l1)

    def feasible_share(self, dual: np.ndarray, origin: np.ndarray, noise: np.ndarray) -> float:
        if not (lasso := self.sparse & (self.l2 == 0)).any():
            return 1.0
        strongest = (np.abs(dual).max(axis=0) - noise)[lasso]
        return 1 / max(1.0, (strongest / self.l1[lasso]).max())

    def conjugate(self, dual: np.ndarray, origin: np.ndarray, noise: np.ndarray) -> float:
        l1, l2, gap = self.l1, self.l2, 0.0
        if self.sparse.any():
            clipped = np.clip(dual, -l1, l1)
            gap, dual = np.sum(l1 * np.abs(origin) - clipped * origin), dual - clipped
        miss = np.maximum(np.abs(l2 * origin - dual) - noise, 0.0)
        inverse = np.divide(0.5, l2, out=np.zeros(len(l2)), where=l2 > 0)
        return gap + np.vdot(miss * inverse, miss)

    def fall(self, params: np.ndarray, gradient: np.ndarray, step: np.ndarray) -> float:
        side = np.sign(np.where(params + step == 0, params, params + step))
        crossed = ((np.abs(params) - side * params) @ self.l1).sum()
        return float(crossed - np.vdot(gradient + self.l1 * side, step))


class BoundedElasticNet(ElasticNet):
    """The elastic net within a Box, and infinite outside it."""

    def prox(self, params: np.ndarray, length: float) -> np.ndarray:
        return self.box.clip(super().prox(params, length))

    def feasible_share(self, dual: np.ndarray, origin: np.ndarray, noise: np.ndarray) -> float:
        return super().feasible_share(dual * (self.box.end(dual) != origin), origin, noise)

    @np.errstate(divide="ignore", invalid="ignore")
    def conjugate(self, dual: np.ndarray, origin: np.ndarray, noise: np.ndarray) -> float:
        l1, l2 = self.l1, self.l2
        slope = np.where(origin == 0, np.clip(dual, -l1, l1), l1 * np.sign(origin) + l2 * origin)
        dual = dual + np.clip(slope - dual, -noise, noise)
        # Towards an open end, shrinking or a correction has left nothing beyond l1 but rounding.
        clipped = np.clip(dual, -l1, l1)
        dual = np.where((l2 == 0) & np.isinf(self.box.end(dual)), clipped, dual)
        best = self.box.clip(np.where(dual == clipped, 0.0, (dual - clipped) / l2))
        smooth = (best - origin) * (dual - l2 * (best + origin) / 2)
        return np.abs(smooth - l1 * (np.abs(best) - np.abs(origin))).sum()

    def support(self, params: np.ndarray) -> np.ndarray:
        return super().support(params) & (self.box.lower < params) & (params < self.box.upper)

    def violation(self, params: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        face = Face.of(params, gradient, 0.0, self.l1, self.box)
        return np.where(face.entering, np.abs(face.slope), 0.0)
