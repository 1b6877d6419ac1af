"""Preconditioned conjugate gradients (Hestenes and Stiefel 1952). The caller stops them."""

from collections.abc import Callable
from typing import Any

import numpy as np

Operator = Callable[[np.ndarray], np.ndarray]


def ratio(top: Any, bottom: Any) -> np.ndarray:
    """`top / bottom`, or 0 where `bottom` is not above 0."""
    return np.divide(top, bottom, out=np.zeros(np.shape(top)), where=bottom > 0)


class ConjugateGradients:
    """Several systems advance side by side. `dots` gives a number for each, shaped to broadcast."""

    def __init__(
        self,
        precondition: Operator,
        dots: Callable[[np.ndarray, np.ndarray], Any],
        residual: np.ndarray,
        solution: np.ndarray,
    ) -> None:
        """`residual` is that of `solution`. Both are updated in place."""
        self._precondition, self._dots = precondition, dots
        self.residual, self.solution = residual, solution
        self.restart()
        self.gain = 0 * self.norm  # twice the fall of the quadratic

    def restart(self) -> None:
        """Forget the earlier directions, as a new preconditioner requires."""
        self.direction = self._precondition(self.residual)
        self.norm = self._dots(self.residual, self.direction)  # squared, and preconditioned

    def advance(self, times: Operator, active: Any = True, flat: float = 0.0) -> Any:
        """Which `active` systems took a step. None does along a curvature of `flat * norm`."""
        product = times(self.direction)
        curvature = self._dots(self.direction, product)
        active = active & (curvature > flat * self.norm)
        length = ratio(self.norm, curvature * active)
        self.solution += length * self.direction
        self.residual -= length * product
        self.gain += length * self.norm
        direction, norm = self.direction, self.norm
        self.restart()
        self.direction += ratio(self.norm, norm * active) * direction
        return active


class Reconjugated(ConjugateGradients):
    """One system, whose first `memory` directions are kept, and all later ones conjugate to them.

    Rounding otherwise brings back the directions of most curvature again and again, so that an
    ill-conditioned system takes many times as many steps as it has unknowns.
    """

    def __init__(self, precondition: Operator, residual: np.ndarray, memory: int) -> None:
        super().__init__(precondition, np.vdot, residual, np.zeros(residual.shape))
        self._directions, self._products = np.empty((2, memory, residual.size))  # of unit curvature
        self._kept = 0

    def advance(self, times: Operator, active: Any = True, flat: float = 0.0) -> Any:
        direction, product = self.direction, times(self.direction)
        if not super().advance(lambda _: product, active, flat):
            return False
        if self._kept < len(self._directions):
            size = np.sqrt(np.vdot(direction, product))
            self._directions[self._kept] = direction.ravel() / size
            self._products[self._kept] = product.ravel() / size
            self._kept += 1
        directions, products = self._directions[: self._kept], self._products[: self._kept]
        lengths = directions @ self.residual.ravel()
        self.solution += (lengths @ directions).reshape(direction.shape)
        self.residual -= (lengths @ products).reshape(direction.shape)
        self.gain += lengths @ lengths
        self.restart()
        self.direction -= np.vdot(product, self.direction) / np.vdot(product, direction) * direction
        self.direction -= (products @ self.direction.ravel() @ directions).reshape(direction.shape)
        return True
