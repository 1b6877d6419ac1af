"""The errors of linear functions of the coefficients, such as a prediction's margin.

A function is a row of `[X 1]`, or a sum of such rows. Its variance is taken in the bread's whitened
coordinates, since `x @ covariance @ x` would cancel digits beside a timestamp or its powers.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.block import Block
from fastreg.data.predictions import block_margins
from fastreg.data.threads import serial_blas
from fastreg.inference.bread import Bread
from fastreg.solvers.losses.links import Link
from fastreg.solvers.losses.rows import quiet

NEW_WEIGHT = "weight"  # the extra that holds the weight of each new observation


class Spread:
    """What gives the variance of any function. Its rows are shifted as the Bread takes them."""

    @serial_blas
    def __init__(self, bread: Bread, whitened: np.ndarray, ignored: Sequence[int]) -> None:
        """`whitened` is a covariance. The features that are `ignored` count as held at 0."""
        centring, p = bread.centring, len(bread.mean)
        self.bread, self._product = bread, whitened @ bread.whitener
        # What is left of an undetermined column beside the others is 0 in every row of the fit.
        loose = np.setdiff1d(np.flatnonzero(bread.undetermined[-p:]), ignored)
        columns = 1.0 * (loose[:, None] == np.arange(p + 1))
        self._null = columns - bread.in_whitened(columns) @ bread.whitener
        self._null[:, list(ignored)] = 0.0
        rounding = 1e-12 * np.abs(centring.mean[loose]) * centring.weight**0.5
        self._tolerance = 1e-7 * np.sqrt(centring.squares[loose]) + rounding

    def _whitened(self, shifted: Any, ones: np.ndarray) -> tuple[np.ndarray, ...]:
        """The rows whitened, that times the covariance, and which the fit does not determine."""
        own = self.bread.whitener, self._product, self._null
        whitened, product, null = (self.bread.apply(each, shifted, ones) for each in own)
        length = np.sqrt(np.einsum("ij,ij->i", whitened, whitened))
        return whitened, product, (np.abs(null) > np.outer(length, self._tolerance)).any(axis=1)

    def variances(self, block: Block) -> np.ndarray:
        """That of each row's margin. It is infinite where the fit does not determine that."""
        X, out = self.bread.shifted(block).storage.matrix(), np.empty(block.n_rows)
        for run in self.bread.panels(self._product, len(out)):
            whitened, product, unknown = self._whitened(X[run], np.ones(len(out[run])))
            found = np.einsum("ij,ij->i", whitened, product)
            out[run] = np.where(
                unknown | (found < 0), np.inf, found
            )  # two-way ones can be negative
        return out

    def covariance(self, shifted: np.ndarray, ones: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """That of these functions, and which of them the fit does not determine."""
        whitened, product, unknown = self._whitened(shifted, ones)
        matrix = whitened @ product.T
        return matrix, unknown | (matrix.diagonal() < 0)


class Intervals(NamedTuple):
    """They are symmetric in the margin, and the link carries their ends to the scale of y."""

    spread: Spread
    coef: np.ndarray
    intercept: float
    link: Link
    critical: float  # the half width, in standard errors
    noise: float = 0.0  # the variance of a new observation of weight 1, if that is to be covered

    @quiet
    def of_block(self, block: Block) -> np.ndarray:
        """The low and the high end for each row."""
        margins = block_margins(block, self.coef[None], np.array([self.intercept]))
        weight = np.asarray(block.extras.get(NEW_WEIGHT, 1.0))
        if weight.dtype.kind not in "iuf" or (weight < 0).any():
            raise ValueError("`weight` must hold numbers of at least 0.")
        half = self.critical * np.sqrt(self.spread.variances(block) + self.noise / weight)
        return self.link.mean(margins + np.outer(half, [-1.0, 1.0]))
