"""Penalty: all that a Newton solver needs to know of what the coefficients cost.

A penalty is a quadratic, which joins the loss's gradient and Hessian, plus a convex rest, which is
reached through its proximal map (Parikh and Boyd 2014). Either part may be zero.
"""

from abc import ABC, abstractmethod

import numpy as np

from fastreg.solvers.penalties.box import Box


class Penalty(ABC):
    """A convex function of `params`, which has a row for each margin, and the intercept last.

    A subclass needs `value` and `conjugate`. It adds `prox` if it has kinks, and `times` and
    `add_to_hessian` if its quadratic is not diagonal.
    """

    def __init__(
        self, diagonal: np.ndarray, sparse: np.ndarray, free: np.ndarray, box: Box | None = None
    ) -> None:
        """Each argument has an entry for each column of `params`."""
        self.diagonal = diagonal  # of the quadratic's Hessian
        self.sparse = sparse  # the columns that have a kink at 0
        self.free = free  # those that can grow without end at no cost
        self.box = box or Box(np.full(len(free), -np.inf), np.full(len(free), np.inf))
        self.bounded = np.isfinite(self.box.lower) | np.isfinite(self.box.upper)
        self.kinked = sparse | self.bounded

    @abstractmethod
    def value(self, params: np.ndarray) -> float:
        """The penalty of `params`, which lie within the box."""

    @abstractmethod
    def conjugate(self, dual: np.ndarray, origin: np.ndarray, noise: np.ndarray) -> float:
        """The most that `dual . (w - origin) - (value(w) - value(origin))` can be, over all w.

        About the fitted point, that is the penalty's part in the duality gap. `dual` has been
        scaled by `feasible_share`, and may be off by its rounding error `noise`.
        """

    def feasible_share(self, dual: np.ndarray, origin: np.ndarray, noise: np.ndarray) -> float:
        """The largest multiple of `dual`, up to 1, whose conjugate is finite."""
        return 1.0

    def prox(self, params: np.ndarray, length: float) -> np.ndarray:
        """The w that minimises `|w - params|**2 / 2` plus `length` times all but the quadratic."""
        return params

    def times(self, directions: np.ndarray) -> np.ndarray:
        """The quadratic's Hessian times each row. Times `params`, it is the gradient."""
        return self.diagonal * directions

    def add_to_hessian(self, matrix: np.ndarray, chosen: np.ndarray) -> None:
        """Add the quadratic's Hessian in the `chosen` coordinates, a mask shaped like `params`."""
        matrix.flat[:: len(matrix) + 1] += np.broadcast_to(self.diagonal, chosen.shape)[chosen]

    # The rest follows from the above. Override it where that loses digits.

    def fall(self, params: np.ndarray, gradient: np.ndarray, step: np.ndarray) -> float:
        """How far `step` lowers the objective, if the smooth part keeps its `gradient`."""
        quadratic = np.vdot(self.times(params + step / 2), step)
        rest = self.value(params + step) - self.value(params) - quadratic
        return float(-np.vdot(gradient, step) - rest)

    def support(self, params: np.ndarray) -> np.ndarray:
        """The coordinates that lie on no kink."""
        return (params != 0) | ~self.sparse

    def violation(self, params: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """How far the smooth part's `gradient` overcomes the kink of each coordinate on one."""
        return np.abs(self.prox(np.where(self.support(params), 0.0, -gradient), 1.0))
