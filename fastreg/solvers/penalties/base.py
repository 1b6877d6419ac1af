"""Penalty: all that a Newton solver needs to know of what the coefficients cost.

A penalty is a quadratic, which joins the loss's gradient and Hessian, plus a convex rest, which is
reached through its proximal map (Parikh and Boyd 2014). Either part may be zero.
"""

from abc import ABC, abstractmethod

import numpy as np

from fastreg.solvers.penalties.box import Box


class Penalty(ABC):
    """A convex function of `params`, which has a row for each margin and a column for each feature.

    A subclass needs `value` and `conjugate`. It adds `prox` and `feasible_share` if it has kinks,
    `support` if coefficients leave them together, and `times` and `add_to_hessian` if its quadratic
    is not diagonal. Pass it as `own_penalty`. Within the solvers, a last column is the intercept.

    Parameters
    ----------
    diagonal : array
        Of the quadratic's Hessian.
    sparse, free : arrays of bool
        The columns that have a kink at 0, and those that can grow without end at no cost.
    box : Box, optional
        Bounds, which only the built-in elastic net may have.

    Examples
    --------
    >>> import numpy as np
    >>> import fastreg as fr
    >>> from fastreg.solvers import Penalty
    >>> class Absolute(Penalty):
    ...     def value(self, params):
    ...         return np.abs(params).sum()
    ...
    ...     def prox(self, params, length):
    ...         return params - params.clip(-length, length)
    ...
    ...     def feasible_share(self, dual, origin, noise):
    ...         return 1 / max(1, np.abs(dual).max())
    ...
    ...     def conjugate(self, dual, origin, noise):
    ...         return self.value(origin) - np.vdot(dual, origin)
    >>> lasso = Absolute(np.zeros(1), sparse=np.array([True]), free=np.array([False]))
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> fr.GeneralizedLinearRegressor(own_penalty=lasso).fit(X, y).coef_.round(6)
    array([1.2])
    """

    def __init__(
        self, diagonal: np.ndarray, sparse: np.ndarray, free: np.ndarray, box: Box | None = None
    ) -> None:
        self.diagonal = np.asarray(diagonal, np.float64)
        self.sparse, self.free = np.asarray(sparse, bool), np.asarray(free, bool)
        self.box = box or Box(np.full(len(free), -np.inf), np.full(len(free), np.inf))
        self.bounded = np.isfinite(self.box.lower) | np.isfinite(self.box.upper)
        self.kinked = self.sparse | self.bounded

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

    def whole_groups(self, chosen: np.ndarray) -> np.ndarray:
        """The `chosen` coordinates, and all that leave a kink together with one of them."""
        return chosen | (self.support(1.0 * chosen) & self.sparse)

    def violation(self, params: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """How far the smooth part's `gradient` overcomes the kink of each coordinate on one."""
        return np.abs(self.prox(np.where(self.support(params), 0.0, -gradient), 1.0))
