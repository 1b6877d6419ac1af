"""Loss: all that a Newton solver needs to know of a model's kind."""

import operator
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.block import Block
from fastreg.data.device import on_device
from fastreg.data.storage import Coefficients

Derivatives = tuple[np.ndarray, np.ndarray, np.ndarray]

_STRETCHES = 1.1, 2.0, 8.0, 1e3, 1e8, 1e16  # of a guess. The last three outweigh rounding


class OutOfRange(ValueError):
    """A row's y is one that the loss does not accept."""


class LossSums(NamedTuple):
    """Weighted sums over rows."""

    value: float
    gradient: np.ndarray  # (k, p + 1): the slopes times [X 1]
    absolute_value: float  # this and the next set the scale of the rounding errors
    absolute_slope: float
    pearson: float = np.inf  # slope**2 / curvature, from a loss whose `divergence` is at most that

    def merged(self, other: "LossSums") -> "LossSums":
        return LossSums(*map(operator.iadd, self, other))


class Loss(ABC):
    """A smooth function of a row's y and its margin, `x @ coef + intercept + offset`.

    A subclass needs only `derivatives`. The methods take and return arrays with an entry for each
    row, and may run on several threads at once. For X on a GPU those arrays lie there, and NumPy's
    element-wise functions compute on them there.

    Attributes
    ----------
    convex : bool
        Set it for a loss that is convex and never negative. A penalised fit's gap is then a bound.
    has_dispersion : bool
        Clear it if the loss is the negative log-likelihood itself, with no scale to estimate.
    y_range : str
        The y that `accepts` takes, in words.

    Examples
    --------
    >>> import numpy as np
    >>> from fastreg.solvers import Loss, Objective, as_source, solve_glm
    >>> class Cosh(Loss):
    ...     def derivatives(self, y, margin):
    ...         return np.cosh(margin - y), np.sinh(margin - y), np.cosh(margin - y)
    >>> rows = as_source([[0], [1], [2], [3]], [1, 3, 5, 7])
    >>> solve_glm(rows, Objective(loss=Cosh())).coef.round(2)
    array([[2.]])
    """

    n_margins = 1  # for each row. With more, margins, slopes and curvatures are (n_margins, n)
    y_range = "finite"  # the y that `accepts` takes, in words
    has_dispersion = True  # whether the log-likelihood is the loss over a scale that is estimated
    convex = False  # and never negative. Then the gap of a penalised fit is a bound
    is_canonical = True  # whether the curvature equals its expectation, or stands in for it

    def __str__(self) -> str:
        return type(self).__name__

    @abstractmethod
    def derivatives(self, y: np.ndarray, margin: np.ndarray) -> Derivatives:
        """The loss, and its first and second derivatives in the margin.

        Outside the margin's domain, let the loss be infinite or NaN: the solver steps back.
        """

    def accepts(self, y: np.ndarray) -> np.ndarray:
        """Which y are in range."""
        return np.ones_like(y, bool)

    def start(self, mean: float) -> float:
        """A good margin for rows whose y has this mean. By default, the best of three links."""
        margins = np.array([0.0, mean, np.log(mean) if mean > 0 else 0.0])
        values = self.derivatives(np.full(3, mean), margins)[0]
        return margins[np.where(np.isnan(values), np.inf, values).argmin()]

    def mean(self, margin: np.ndarray) -> np.ndarray:
        """The prediction."""
        return margin

    def conjugate(self, y: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """The most that `slope * margin - loss` can be, for a convex loss that is never negative.

        Like `convex`, it makes the gap of a penalised fit a bound, where it would be an estimate.
        """
        raise NotImplementedError

    @property
    def bounds_gap(self) -> bool:
        return self.convex or type(self).conjugate is not Loss.conjugate

    def escape_side(self, y: np.ndarray) -> np.ndarray:
        """1 or -1 where the loss has no minimum, and levels out towards that infinity; else 0."""
        below, above = (
            self.derivatives(y, np.full_like(y, far, float))[1] for far in (-30.0, 30.0)
        )
        return 1.0 * ((above < 0) & (above > -1e-9)) - ((below > 0) & (below < 1e-9))

    def best_margin(self, y: np.ndarray) -> np.ndarray:
        """The margin at which each row's loss is 0. It is not finite where none is known.

        A loss that levels out needs it, for a fit to find its way off a plateau.
        """
        return np.full_like(y, np.nan, float)

    # The rest follows from the above. Override it for speed, or for coupled margins.

    def pooled(self, y: np.ndarray, offset: Any) -> tuple[Any, Any, Any]:
        """Each row's part in a first intercept, `start(sum(first) / sum(second)) - mean(third)`."""
        return y, 1.0, offset

    def curvature(self, y: np.ndarray, margin: np.ndarray) -> np.ndarray:
        return self.derivatives(y, margin)[2]

    def slope_and_curvature(self, y: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, ...]:
        return self.derivatives(y, margin)[1:]

    def coupling(self, margin: np.ndarray) -> np.ndarray:
        """u >= 0, where the second derivative between margins c and d is `-u[c] * u[d]`."""
        raise NotImplementedError

    def response(self, y: np.ndarray, margin: np.ndarray, change: np.ndarray) -> np.ndarray:
        """How the slopes follow a small `change` of the margins, or each of a stack of them."""
        return self.curvature(y, margin) * change

    def divergence(
        self, y: np.ndarray, margin: np.ndarray, moved: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's part in the duality gap, if its dual variable is its slope plus `moved`.

        Also the share of the way to the edge of the dual's domain that it has moved.
        """
        value, slope, curvature = self.derivatives(y, margin)
        if type(self).conjugate is not Loss.conjugate:
            gap = value + self.conjugate(y, slope + moved) - (slope + moved) * margin
        elif self.convex:
            gap = moved * self._reach(y, margin, slope + moved, moved / curvature)
        else:
            gap = moved**2 / curvature  # twice what a quadratic would give
        escapes = (self.escape_side(y) != 0) & (moved != 0)
        return np.where(moved == 0, 0.0, np.abs(gap)), np.where(escapes, -moved / slope, 0.0)

    def _reach(
        self, y: np.ndarray, margin: np.ndarray, goal: np.ndarray, guess: np.ndarray
    ) -> np.ndarray:
        """A change of the margin that takes the slope to `goal` or beyond; infinite if none does.

        By convexity, the divergence is at most this change times that of the slope.
        """

        def reaches(rows: Any, change: np.ndarray) -> np.ndarray:
            value, slope, _ = self.derivatives(y[rows], margin[rows] + change)
            return np.isfinite(value) & ((slope - goal[rows]) * np.sign(change) >= 0)

        out = np.full_like(guess, np.inf)
        if on_device(guess):  # where picking rows would wait for the device
            for stretch in _STRETCHES[::-1]:
                change = stretch * guess
                out = np.where(np.isfinite(guess) & reaches(..., change), change, out)
            return out
        rows = np.flatnonzero(np.isfinite(guess))
        for stretch in _STRETCHES:
            reached = reaches(rows, change := stretch * guess[rows])
            out[rows[reached]] = change[reached]
            if not len(rows := rows[~reached]):
                break
        return out

    @property
    def kernel_form(self) -> tuple[int, float] | None:
        """The form and the number by which `kernels.families` knows this loss, if it does."""
        return None

    def fused_sums(self, block: Block, model: Coefficients) -> LossSums | None:
        """A block's sums from a compiled kernel, if this loss has one for it."""
        return None


class Damped(Loss):
    """`loss`, with some curvature wherever it has a slope. Huber's has none on many rows.

    The floor is a thousandth of the curvature of a parabola with this slope at the height
    `typical`. It changes the steps and not the optimum.
    """

    def __init__(self, loss: Loss, typical: float) -> None:
        self._loss, self._typical, self.has_dispersion = loss, typical, loss.has_dispersion

    def derivatives(self, y: np.ndarray, margin: np.ndarray) -> Derivatives:
        value, slope, curvature = self._loss.derivatives(y, margin)
        return value, slope, np.fmax(curvature, 1e-3 * slope**2 / (np.abs(value) + self._typical))

    def escape_side(self, y: np.ndarray) -> np.ndarray:
        return self._loss.escape_side(y)

    def fused_sums(self, block: Block, model: Coefficients) -> LossSums | None:
        return self._loss.fused_sums(block, model)

    def best_margin(self, y: np.ndarray) -> np.ndarray:
        return self._loss.best_margin(y)


class Pulled(Loss):
    """`loss` plus a parabola of curvature `strength` about each row's best margin."""

    def __init__(self, loss: Loss, strength: float) -> None:
        self._loss, self._strength = loss, strength

    def derivatives(self, y: np.ndarray, margin: np.ndarray) -> Derivatives:
        value, slope, curvature = self._loss.derivatives(y, margin)
        known = np.isfinite(best := self._loss.best_margin(y))
        miss, strength = np.where(known, margin - best, 0.0), self._strength
        return value + strength * miss**2 / 2, slope + strength * miss, curvature + strength * known

    def escape_side(self, y: np.ndarray) -> np.ndarray:
        return self._loss.escape_side(y)
