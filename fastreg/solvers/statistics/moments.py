"""Moments: all that least squares needs to know about any number of rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastreg.data.block import frozen
from fastreg.data.design.coding import Coding, Columns, require_same_categories
from fastreg.data.inputs.arrays import require_same_columns
from fastreg.kernels.twofold import add_dots, add_outer, add_product, merge
from fastreg.solvers import choose
from fastreg.solvers.linalg.twofold import few_dots, scaled
from fastreg.solvers.statistics.centring import Centring
from fastreg.solvers.statistics.column_stats import (
    NO_WEIGHT,
    TINY,
    refuse_magnitude,
    resolved_variance,
)
from fastreg.solvers.statistics.level_sums import recode


class Products(NamedTuple):
    """The double-double sums of the normal equations. Do not write to them."""

    gram: np.ndarray  # X'X is its leading (2, p, p) corner
    xy: np.ndarray  # (2, k, p)
    yy: np.ndarray  # (2, k)

    def residuals(self, coef: np.ndarray, targets: Any = slice(None)) -> tuple[np.ndarray, ...]:
        """`X'r` and `r'r` for `r = X @ coef - y`, in double-double like `coef` (2, d, p).

        `targets` gives the target of each row of `coef`.
        """
        slope, squares = np.negative(self.xy[:, targets], order="C"), self.yy[:, targets].copy()
        add_dots(coef, slope, squares)
        add_product(coef, self.gram, slope)
        add_dots(coef, slope, squares)
        return slope, squares

    def few_residuals(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `residuals` of a `coef` near the fit, uncompiled. `r'r` is a plain double."""
        _, k, p = coef.shape
        rows, start = np.empty((2, k, p + 1, p)), np.empty((2, k, p + 1))
        rows[:, :, :p], rows[:, :, p] = self.gram[:, None, :p, :p], self.xy
        start[:, :, :p], start[:, :, p] = self.xy, self.yy
        found = few_dots(rows, coef[:, :, None], -start)
        return found[:, :, :p], (coef[0] * found[0, :, :p]).sum(axis=1) - found[0, :, p]

    def residuals_in_doubles(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `residuals` from the high parts alone, for plain `coef` (k, p)."""
        p, xy = coef.shape[1], self.xy[0]
        slope = coef @ self.gram[0, :p, :p] - xy
        return slope, self.yy[0] + (coef * (slope - xy)).sum(axis=1)


@dataclass(frozen=True, eq=False)
class Moments(Columns):
    """The weight, means and centred cross-products of the q columns of [X y].

    Build them with `from_data`. `a + b` gives the moments of both sets of rows. All sums are held
    in double-double, so merging loses nothing.

    Parameters
    ----------
    n_rows, n_features : int
        The rows that were measured, and the p columns of X.
    twofold_weight, twofold_mean, twofold_cross
        The sums in double-double. No fit needs the products between targets. Where there are many,
        `twofold_cross` has only the rows of the features, and one with each target's own square.
    refined : bool
        Whether the weak directions can be trusted.
    n_weighted, log_weight : int or None, float
        The rows that have weight, and the sum of the logs of those weights. 0.2 kept neither.
    feature_names, flat_target, coding
        The names of the features, whether y was a vector, and the levels of any categories.

    Attributes
    ----------
    n_targets : int
        The columns of y.
    weight, mean, cross, squares
        The sums rounded to float64. `squares` is the diagonal of `cross`.

    Examples
    --------
    >>> import fastreg as fr
    >>> both = fr.Moments.from_data([[0], [1]], [1, 3]) + fr.Moments.from_data([[2]], [5])
    >>> fr.LinearRegression().fit(both).coef_.round(6)
    array([2.])
    """

    n_rows: int
    n_features: int
    twofold_weight: tuple[float, float] = field(repr=False)
    twofold_mean: np.ndarray = field(repr=False)  # (2, q)
    twofold_cross: np.ndarray = field(repr=False)  # (2, q, q), or (2, p + 1, q)
    refined: bool = field(default=True, repr=False)  # whether weak directions can be trusted
    feature_names: np.ndarray | None = field(default=None, repr=False)
    flat_target: bool = field(default=True, repr=False)
    coding: Coding | None = field(default=None, repr=False)
    n_weighted: int | None = field(default=None, repr=False)
    log_weight: float = field(default=0.0, repr=False)
    from_data: ClassVar[Callable[..., "Moments"]]  # see `measuring`

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickles of version 0.1 call `refined` by another name."""
        vars(self).update({"refined" if name == "sharp" else name: state[name] for name in state})

    @property
    def n_targets(self) -> int:
        return self.twofold_mean.shape[1] - self.n_features

    @property
    def weight(self) -> float:
        return self.twofold_weight[0]

    @property
    def mean(self) -> np.ndarray:
        return frozen(self.twofold_mean[0])

    @property
    def cross(self) -> np.ndarray:
        if not self.is_square:
            raise ValueError(
                f"These Moments left out the products between their {self.n_targets:,} targets. "
                "Build them with Moments.from_data(..., between_targets=True)."
            )
        return frozen(self.twofold_cross[0])

    @property
    def is_square(self) -> bool:
        return self.twofold_cross.shape[1] == self.twofold_cross.shape[2]

    @property
    def squares(self) -> np.ndarray:
        """The diagonal of `cross`."""
        p, cross = self.n_features, self.twofold_cross
        return np.concatenate([cross[0].diagonal()[:p], target_squares(cross, p)[0]])

    def require_finite(self) -> None:
        finite = np.isfinite(self.squares)
        if not (finite.all() and self.weight < np.inf):
            column = int(finite.argmin())
            raise refuse_magnitude(column, self.n_features, "large", self.feature_names)

    def centring(self, fit_intercept: bool) -> Centring:
        """Raises if the rows cannot support a fit."""
        if self.weight == 0:
            raise ValueError(NO_WEIGHT)
        self.require_finite()
        p, mean, squares = self.n_features, self.twofold_mean[0], self.squares
        for j in (squares[:p] < TINY**2).nonzero()[0]:
            if self.twofold_cross[0, j].any() or 0 < abs(mean[j]) < TINY:  # it is not constant
                raise refuse_magnitude(int(j), p, "small", self.feature_names)
        variance = resolved_variance(squares / self.weight, mean)
        return Centring.of(self.weight, mean, variance, p, fit_intercept)

    def variance(self) -> np.ndarray:
        """Each feature's variance, 0 if it is constant. Raises if the rows support no fit."""
        return self.centring(True).variance

    def gram(self, centred: bool) -> np.ndarray:
        """The double-double cross-products, about the means or about zero. Do not write to it."""
        if centred:
            return self.twofold_cross
        if self.is_square and self.twofold_cross[0].size <= choose.FEW_PRODUCTS:
            mean, weight = self.twofold_mean[:, :, None], np.array(self.twofold_weight)[:, None]
            sums = few_dots(mean, weight, np.zeros(2))
            return few_dots(sums[:, :, None, None], mean, self.twofold_cross)
        gram = self.twofold_cross.copy()
        add_outer(self.twofold_weight, self.twofold_mean, gram)
        return gram

    def products(self, centred: bool) -> Products:
        gram, p = self.gram(centred), self.n_features
        return Products(gram, gram[:, :p, p:].transpose(0, 2, 1), target_squares(gram, p))

    def of_targets(self, targets: np.ndarray) -> "Moments":
        """The moments of X and these columns of y, without the products between those."""
        p = self.n_features
        columns = np.append(np.arange(p), p + targets)
        cross = np.zeros((2, p + 1, len(columns)))
        cross[:, :p, :p] = self.twofold_cross[:, :p, :p]
        cross[:, :p, p:] = self.twofold_cross[:, :p, p + targets]
        cross[:, p, p:] = target_squares(self.twofold_cross, p)[:, targets]
        if len(targets) == 1:  # nothing is left out, and the matrix is square
            cross[:, p, :p] = cross[:, :p, p]
        return replace(self, twofold_mean=self.twofold_mean.take(columns, 1), twofold_cross=cross)

    @property
    def sizes(self) -> np.ndarray:
        """The weighted sum of the squares of each feature, about 0."""
        return np.asarray(self.squares + self.weight * self.mean**2)[: self.n_features]

    def with_coding(self, coding: Coding) -> "Moments":
        """The same rows under a coding that has all their levels, and may hold some."""
        assert self.coding is not None
        if self.coding.is_like(coding):
            return self
        mean, cross = recode(self.coding, coding, self.twofold_mean, self.twofold_cross)
        features: dict[str, Any] = {"coding": coding, "feature_names": coding.feature_names}
        sums: dict[str, Any] = {"twofold_mean": mean, "twofold_cross": cross}
        return replace(self, n_features=coding.n_features, **features, **sums)

    def __add__(self, other: "Moments") -> "Moments":
        if not isinstance(other, Moments):
            return NotImplemented
        require_same_columns(self.column_names, other.column_names, "both Moments")
        require_same_categories(self.coding, other.coding)
        if self.coding and other.coding and not self.coding.is_like(other.coding):
            both = self.coding.merged(other.coding)
            return self.with_coding(both) + other.with_coding(both)
        if (self.n_features, self.n_targets) != (other.n_features, other.n_targets):
            raise ValueError(
                f"Moments of {self.n_features} features and {self.n_targets} targets cannot merge "
                f"with those of {other.n_features} and {other.n_targets}. Use the same columns."
            )
        if self.is_square != other.is_square:
            every = np.arange(self.n_targets)
            return self.of_targets(every) + other.of_targets(every)
        names = other.feature_names if self.feature_names is None else self.feature_names
        return merged_into(replace(self, feature_names=names, **self._own_arrays()), other)

    def __mul__(self, factor: float) -> "Moments":
        """The same rows with `factor` times their weight."""
        if not isinstance(factor, Real):
            return NotImplemented
        if not 0 <= factor * max(self.weight, self.squares.max(), 1.0) < np.inf:
            raise ValueError(f"Moments take a finite factor of at least 0, not {factor!r}.")
        weight = scaled(float(factor), np.array(self.twofold_weight)).tolist()
        cross = scaled(float(factor), self.twofold_cross)
        n = self.n_weighted if factor else 0
        logs = self.log_weight + n * math.log(factor) if n else 0.0
        sums: dict[str, Any] = {"twofold_weight": tuple(weight), "twofold_cross": cross}
        return replace(self, **sums, n_weighted=n, log_weight=logs)

    __rmul__ = __mul__

    def __radd__(self, other: int) -> "Moments":
        return self if other == 0 else NotImplemented  # so that the built-in sum works

    def _own_arrays(self) -> dict[str, Any]:
        return {name: getattr(self, name).copy() for name in ("twofold_mean", "twofold_cross")}


def target_squares(cross: np.ndarray, p: int) -> np.ndarray:
    square = cross.shape[1] == cross.shape[2]
    return cross.diagonal(axis1=1, axis2=2)[:, p:] if square else cross[:, p, p:]


def merged_into(total: Moments, part: Moments) -> Moments:
    """`total + part`, in the arrays of `total`."""
    weight = total.twofold_weight
    if part.weight:
        ours, theirs = ((m.twofold_weight, m.twofold_mean, m.twofold_cross) for m in (total, part))
        weight = merge(*ours, *theirs, np.empty(part.twofold_mean.shape))
    n, more = total.n_weighted, part.n_weighted
    return replace(
        total,
        n_rows=total.n_rows + part.n_rows,
        twofold_weight=weight,
        refined=total.refined and part.refined,
        n_weighted=None if n is None or more is None else n + more,
        log_weight=total.log_weight + part.log_weight,
    )
