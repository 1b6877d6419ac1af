"""Box: an interval for each coefficient, and the moves that stay within it.

Bounds and the l1 penalty cut each axis into pieces, on which the objective is smooth. A Newton step
keeps to one piece of each axis, and stops where that ends.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

_MOST_HALVINGS = 30


class Box(NamedTuple):
    lower: np.ndarray
    upper: np.ndarray

    def clip(self, params: np.ndarray) -> np.ndarray:
        return np.clip(params, self.lower, self.upper)

    def end(self, direction: np.ndarray) -> np.ndarray:
        """The bound that lies in this direction."""
        return np.where(direction > 0, self.upper, self.lower)

    def step(self, params: np.ndarray, target: np.ndarray) -> np.ndarray:
        """`target - params`, so rounded that adding it back falls short of no bound."""
        step = target - params
        short = (target == self.end(step)) & (params + step != target)
        return np.where(short, np.nextafter(step, 2 * step), step)

    def along(self, params: np.ndarray, direction: np.ndarray) -> Iterator[np.ndarray]:
        """Points of the ray, clipped, from the full step back. The last needs no clipping.

        That one is the full step, or else where the first coordinate meets its bound.
        """
        ends = self.end(direction)
        room = np.where(direction != 0, (ends - params) / direction, np.inf)
        first = min(1.0, room.min(where=room > 0, initial=np.inf))
        lengths = 0.5 ** np.arange(_MOST_HALVINGS)
        for length in *lengths[lengths > first], first:
            yield np.where(room <= length, ends, self.clip(params + length * direction))


def split_signs(l1: np.ndarray, box: Box) -> tuple[np.ndarray, Box, np.ndarray]:
    """The owner, the bounds and the l1 slope of each variable of a smooth problem, for L-BFGS-B.

    A coefficient with an l1 penalty and either sign becomes a positive part plus a negative one.
    """
    split = (l1 > 0) & (box.lower < 0) & (box.upper > 0)
    owner = np.append(np.arange(len(l1)), np.flatnonzero(split))
    parts = Box(
        np.append(np.where(split, 0.0, box.lower), box.lower[split]),
        np.append(box.upper, np.zeros(split.sum())),
    )
    return owner, parts, l1[owner] * np.where(parts.lower < 0, -1.0, 1.0)


class Face(NamedTuple):
    """The pieces on which a point lies, or into which its gradient points."""

    piece: Box
    slope: np.ndarray  # the objective's gradient there
    inside: np.ndarray  # the coordinates between the ends of their piece
    entering: np.ndarray  # those at an end that would gain by leaving it

    @classmethod
    def of(
        cls, params: np.ndarray, gradient: np.ndarray, noise: Any, l1: np.ndarray, box: Box
    ) -> "Face":
        """The face of `params`. `gradient` leaves out l1, and `noise` is its rounding error."""
        side = np.sign(np.where(params == 0, -gradient, params))
        piece = Box(
            np.where((l1 > 0) & (side >= 0), box.lower.clip(min=0), box.lower),
            np.where((l1 > 0) & (side <= 0), box.upper.clip(max=0), box.upper),
        )
        slope = gradient + l1 * side
        inside = (piece.lower < params) & (params < piece.upper)
        entering = ~inside & (np.abs(slope) > noise) & (piece.end(-slope) != params)
        return cls(piece, slope, inside, entering)

    def blocked(self, params: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """The coordinates that `direction` would take out of their piece at once."""
        return (direction != 0) & (self.piece.end(direction) == params)
