"""Fit: what every covariance and test needs of a model, whichever solver found it.

A row with weight is one observation, and its weight says how precise it is. Or else weights are
counts, and a row of weight 3 stands for three equal observations.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.block import Block, frozen
from fastreg.data.source import Source
from fastreg.data.storage import Coefficients
from fastreg.data.views.basic import Transformed
from fastreg.inference.bread import Bread
from fastreg.solvers.linalg.twofold import EPS
from fastreg.solvers.losses.base import Loss
from fastreg.solvers.losses.rows import weighted

COUNTS = "counts"  # the extra that says how many observations a row stands for, if not one


class Scores(NamedTuple):
    """A row's score is its `slope` times its `[x 1]`. Rows without weight have zeros."""

    block: Block
    shifted: Block  # as the Bread takes it
    slope: np.ndarray  # of the weighted loss
    observations: np.ndarray  # how many the row stands for
    curvature: np.ndarray  # of the loss
    value: float  # the block's weighted, summed loss


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit:
    coef: np.ndarray  # (p,)
    intercept: float
    exact_intercept: Fraction | None = None  # where its rounding would show in the residuals
    bread: Bread
    loss: Loss | None = None  # None for the squared error, unhalved
    expected: bool = False  # whether the bread is the Hessian's expectation, and so differs from it
    dispersion: float
    n_observations: float
    n_parameters: float  # their effective number, under the penalties of `s` and `re`
    n_nested: int = 0  # of those, the ones that clustered errors do not count

    rows: Source | None  # as the loss saw them, if they were given again
    weight: float  # this and the next are sums by which those rows are known
    value: float  # their weighted, summed loss
    lacks_count: bool = False  # of its observations, so that even classical errors may take rows

    figures: dict[str, Any]  # of its quality, as a Summary names them
    figures_of: Callable[[Any], dict[str, Any]] | None = None  # other targets with the same bread
    separated: Sequence[int] = ()  # positions among the coefficients, with any intercept first
    notes: tuple[str, ...] = ()

    # Under instruments the rows have more columns than the fit has coefficients.
    scorer: "Fit | None" = None  # the same fit on those columns
    first_stages: "Mapping[int, Fit] | None" = None  # by the number of the endogenous feature

    @property
    def has_intercept(self) -> bool:
        return len(self.bread.undetermined) > len(self.coef)

    @cached_property
    def _level(self) -> tuple[float, float]:
        """The margin at the bread's shift, in double-double."""
        intercept = self.exact_intercept or Fraction(self.intercept)
        level = intercept + exact_dot(self.bread.shift, self.coef)
        return float(level), float(level - Fraction(float(level)))

    def scores(self, block: Block) -> Scores:
        """The scores of a block of `rows`."""
        shifted, y, (high, low) = self.bread.shifted(block), block.y[:, 0], self._level
        margin = shifted.storage.matvec(Coefficients(self.coef[None], [low]))[0]
        if self.loss is None:
            slope = margin - (y - high if high else y)
            value, curvature = slope**2, np.broadcast_to(1.0, len(y))
        else:
            margin += high + block.extras.get("offset", 0.0)
            value, slope, curvature = self.loss.derivatives(y, margin)
        if not np.isfinite(margin.sum()):
            block.require_finite()
        if not np.isfinite(total := weighted(value, block).sum()):
            raise other_rows("their loss is not finite")
        return Scores(
            block, shifted, weighted(slope, block), observations_in(block), curvature, total
        )

    def require_own_rows(self, weight: float, value: float) -> None:
        """Raise unless rows of this weight and loss can be those of the fit."""
        require_same_weight(weight, self.weight)
        centring = self.bread.centring
        explained = self.coef**2 @ centring.squares
        size = abs(self.intercept) + np.abs(self.coef) @ np.abs(centring.mean)
        rounding = (8 * EPS * size) ** 2 * centring.weight  # what that of the margins adds
        allowed = 1e-8 * value + 1e-12 * explained + 1e-24 * centring.weight * bool(self.loss)
        if abs(value - self.value) > allowed + rounding + 2 * abs(value) ** 0.5 * rounding**0.5:
            raise other_rows(f"their loss is {value:.9g}, and the fit's was {self.value:.9g}")


def observations_in(block: Block) -> np.ndarray:
    """How many observations each row stands for."""
    counts = block.extras[COUNTS] if COUNTS in block.extras else np.ones(block.n_rows)
    return (block.weight > 0) * counts if len(block.weight) else counts


def exact_dot(a: np.ndarray, b: np.ndarray) -> Fraction:
    """`a @ b` without rounding."""
    both = np.flatnonzero((a != 0) & (b != 0))
    return sum((Fraction(a[j]) * Fraction(b[j]) for j in both), Fraction())


def _with_counts(class_weight: np.ndarray | None, block: Block) -> Block:
    counts = block.full_weight()
    if class_weight is not None:
        counts = counts / np.where(class_weight > 0, class_weight, 1.0)[block.y[:, 0].astype(int)]
    return block._replace(extras={**block.extras, COUNTS: frozen(counts)})


def with_counts(rows: Source, class_weight: np.ndarray | None = None) -> Source:
    """The rows, with their weights as counts. A `class_weight` within those adds no observation."""
    return Transformed(rows, partial(_with_counts, class_weight))


def other_rows(sign: str) -> ValueError:
    """The error for rows that this `sign` shows not to be the fit's."""
    return ValueError(
        f"These are not the rows of the fit: {sign}. Pass the X, y, sample_weight and offset that "
        "the model was fitted on."
    )


def require_same_weight(given: float, fitted: float) -> None:
    if not math.isclose(given, fitted, rel_tol=1e-9):
        raise other_rows(f"they weigh {given:,.12g} in all, and those weighed {fitted:,.12g}")


def require_freedom(n: float, n_parameters: float) -> None:
    if n - n_parameters < 1e-9:
        raise ValueError(
            f"There is no summary: {n:g} observations leave no degrees of freedom beside "
            f"{n_parameters} coefficients. Add rows, or drop columns."
        )


def presumed_unweighted(weight: float, n_rows: int) -> str:
    """The note for a model of 0.1 or 0.2, which knows its total weight and not its observations.

    Raises if that weight shows that its rows had weights.
    """
    lack = "This model comes from version 0.1 or 0.2, which did not count the rows that had weight."
    remedy = "Pass the rows of the fit as X=, y= and sample_weight= to count them"
    if weight != n_rows:
        raise ValueError(f"{lack} {remedy}, or `weights='counts'` if the weights are repeats.")
    return f"{lack} All {n_rows:,} are taken to have weight 1.\n{remedy}."
