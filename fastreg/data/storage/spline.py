"""Spline: a basis of B-splines, of which only `degree + 1` are not zero at any x."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np


class Pieces(NamedTuple):
    """A polynomial for each piece, which is `breaks.searchsorted(x, "right")`."""

    breaks: np.ndarray
    origins: np.ndarray
    coefficients: np.ndarray  # [piece, power, function], of powers of `x - origins[piece]`


class Tables(NamedTuple):
    """One spline's part of the fields of `kernels.bands.Bands` that have these names."""

    grids: np.ndarray
    pieces: np.ndarray
    offsets: np.ndarray
    cubics: np.ndarray


CONSTANT = Tables(
    np.zeros((1, 4)),
    np.array([[np.nan, np.nan, 0.0]]),
    np.zeros(1, np.intp),
    np.eye(1, 16).reshape(1, 4, 4),
)


@dataclass(frozen=True, eq=False)
class Spline:
    breaks: np.ndarray  # rising, with both boundaries
    degree: int  # from 1 to 3
    ends: str  # what lies beyond the boundaries: the end "polynomial", a "line" or a "cycle"

    def __post_init__(self) -> None:
        breaks = np.array(self.breaks, np.float64)
        is_rising = breaks.ndim == 1 and len(breaks) > 1 and (np.diff(breaks) > 0).all()
        if not (is_rising and np.isfinite(breaks).all()):
            raise ValueError(f"A spline needs two or more finite, rising knots, not {breaks}.")
        if not 1e-90 < np.diff(breaks).min() <= np.diff(breaks).max() < 1e90:  # they are cubed
            raise ValueError(
                f"A spline from {breaks[0]:g} to {breaks[-1]:g} overflows. Rescale it."
            )
        object.__setattr__(self, "breaks", breaks)
        is_known = self.ends in ("polynomial", "line", "cycle")
        if not (is_known and isinstance(self.degree, int | np.integer) and 1 <= self.degree <= 3):
            raise ValueError(f"No spline has the degree {self.degree} and ends in a {self.ends}.")

    @classmethod
    def clamped(cls, knots: Any, degree: int) -> "Spline":
        """The basis of R's `bs`, which lacks the first function. `knots` has each boundary once."""
        return cls(knots, degree, "polynomial")

    @classmethod
    def even(cls, low: float, high: float, size: int, cyclic: bool = False) -> "Spline":
        """The `size` cubic functions of a P-spline (Eilers and Marx 1996). It needs 4 or more."""
        if size < 4:
            raise ValueError(f"A smooth curve needs k=4 or more coefficients, not {size}.")
        n_breaks = size + 1 if cyclic else size - 2
        return cls(np.linspace(low, high, n_breaks), 3, "cycle" if cyclic else "line")

    @property
    def low(self) -> float:
        return float(self.breaks[0])

    @property
    def high(self) -> float:
        return float(self.breaks[-1])

    @property
    def period(self) -> float:
        """0 unless it is a cycle."""
        return self.high - self.low if self.ends == "cycle" else 0.0

    @cached_property
    def functions(self) -> np.ndarray:
        """The function of the basis to which each B-spline belongs, or -1 for none."""
        n_inner = len(self.breaks) - 1
        own = np.arange(n_inner + self.degree)
        return own % n_inner if self.ends == "cycle" else own - (self.ends == "polynomial")

    @property
    def size(self) -> int:
        return int(self.functions.max()) + 1

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Spline)
            and (self.degree, self.ends) == (other.degree, other.ends)
            and np.array_equal(self.breaks, other.breaks)
        )

    def __hash__(self) -> int:
        return hash(self.breaks.tobytes())

    @cached_property
    def _of_b_splines(self) -> Pieces:
        from scipy.interpolate import BSpline

        breaks, degree, powers = self.breaks, self.degree, range(self.degree + 1)
        beyond = np.arange(1, degree + 1) * (self.ends != "polynomial") * (breaks[1] - breaks[0])
        knots = np.concatenate([self.low - beyond[::-1], breaks, self.high + beyond])
        each, origins = BSpline(knots, np.eye(len(self.functions)), degree), np.r_[self.low, breaks]
        taylor = np.stack([each(origins, nu=j) / math.factorial(j) for j in powers], axis=1)
        if self.ends == "line":
            taylor[[0, -1], 2:] = 0.0
        return Pieces(breaks, origins, taylor)

    @cached_property
    def tables(self) -> Tables:
        (breaks, origins, taylor), width = self._of_b_splines, self.degree + 1
        firsts = np.arange(-1, len(breaks)).clip(0, len(breaks) - 2)
        own = np.take_along_axis(taylor, firsts[:, None, None] + np.arange(width), axis=2)
        density = (len(breaks) - 1) / (self.high - self.low)
        is_uneven = np.abs((breaks - self.low) * density - np.arange(len(breaks))).max() > 1e-12
        return Tables(
            np.array([[self.low, density, self.period, is_uneven or self.ends == "polynomial"]]),
            np.column_stack([np.r_[np.nan, breaks], np.r_[breaks, np.nan], origins]),
            firsts,
            np.pad(own, [(0, 0), (0, 4 - width), (0, 4 - width)]),
        )

    def pieces(self) -> Pieces:
        """The polynomials of the basis, the outer pieces included. x must be `wrapped` first."""
        breaks, origins, taylor = self._of_b_splines
        return Pieces(breaks, origins, taylor @ (self.functions[:, None] == np.arange(self.size)))

    def wrapped(self, x: Any) -> Any:
        """x, moved by whole periods to between the boundaries, if this is a cycle."""
        return x - self.period * np.floor((x - self.low) / self.period) if self.period else x

    def basis(self, x: Any) -> np.ndarray:
        """Each function at each x, as a dense array."""
        x, (breaks, origins, coefficients) = self.wrapped(np.asarray(x, float)), self.pieces()
        piece, values = breaks.searchsorted(x, "right"), np.zeros((len(x), self.size))
        for power in range(self.degree, -1, -1):
            values = values * (x - origins[piece])[:, None] + coefficients[piece, power]
        return values
