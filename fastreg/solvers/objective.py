"""Objective: what a fit minimises, apart from the data and the algorithm."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.memory import require_room_to_fit
from fastreg.solvers.losses import NAMED, Loss
from fastreg.solvers.penalties.base import Penalty
from fastreg.solvers.penalties.box import Box
from fastreg.solvers.penalties.elastic_net import BoundedElasticNet, ElasticNet, strength_in_sight
from fastreg.solvers.penalties.group import GroupNorms
from fastreg.solvers.penalties.own import OwnPenalty, require_sound


def _as_bounds(given: Any, side: str, open_end: float) -> np.ndarray:
    bounds = np.array(given)
    if bounds.ndim > 1 or bounds.dtype.kind not in "fiu" or not (bounds * open_end > -np.inf).all():
        raise ValueError(
            f"The {side} bounds must be a number, or one for each feature, with "
            f"{open_end * np.inf} where there is none, not {given!r}."
        )
    return bounds.astype(np.float64)


class Strengths(NamedTuple):
    """objective = unit * (summed loss + sum(l1 * abs(coef)) + sum(l2 * coef**2) / 2)"""

    l1: np.ndarray  # one for each feature
    l2: np.ndarray
    unit: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Objective:
    """`loss_weight * sum(weight * loss(y, X @ coef + intercept)) + penalty`, where

        penalty = sum(factors * (l1 * abs(scale * coef) + l2 / 2 * (scale * coef)**2))

    Parameters
    ----------
    loss : str or Loss
        A name, or for `solve_glm` any Loss. "squared_error" is half the squared residual.
    loss_weight, averaged : float, bool
        The factor of the summed loss, and whether that is divided by the total weight.
    l1, l2, factors : float, float, array of shape (n_features,)
        The penalty's strengths, and each feature's multiplier.
    standardize : bool
        Whether `scale` is each column's standard deviation, or else 1.
    positive, lower, upper : bool, and a float or an array of shape (n_features,)
        Limits on `coef` in its own units, which may be infinite. `positive` is a lower one of 0.
        Only `solve_glm` takes the other two.
    groups, group_weights : arrays of shape (n_features,) and (n_groups,)
        The number of each feature's group, from 0. The l1 term is then the sum of each group's
        weight, by default the root of its size, times the norm of its `factors * scale * coef`.
        That norm spans all targets or classes.
    own_penalty : Penalty
        Any other `penalty` of `coef`, for `solve_glm` and `solve_logistic`. It stands alone.
    fit_intercept : bool
        Whether there is an intercept. It is never penalised.

    Examples
    --------
    >>> from fastreg.solvers import Objective, as_source, solve_least_squares
    >>> rows = as_source([[0], [1], [2], [3]], [1, 3, 5, 7])
    >>> solve_least_squares(rows, Objective(l2=5.0)).coef.round(6)
    array([[1.]])
    """

    loss: str | Loss = "squared_error"
    loss_weight: float = 1.0
    averaged: bool = False
    l1: float = 0.0
    l2: float = 0.0
    factors: np.ndarray | None = None
    standardize: bool = False
    positive: bool = False
    lower: np.ndarray | float | None = None
    upper: np.ndarray | float | None = None
    groups: np.ndarray | None = None
    group_weights: np.ndarray | None = None
    own_penalty: Penalty | None = None
    fit_intercept: bool = True

    def __post_init__(self) -> None:
        if not (0 <= self.l1 < np.inf and 0 <= self.l2 < np.inf and 0 < self.loss_weight < np.inf):
            raise ValueError("l1 and l2 must be finite and at least 0, and loss_weight above 0.")
        if self.factors is not None:
            factors = np.array(self.factors, np.float64)
            if factors.ndim != 1 or not (np.isfinite(factors) & (factors >= 0)).all():
                raise ValueError("penalty_factor must hold a finite number >= 0 for each feature.")
            object.__setattr__(self, "factors", factors)
        for side, open_end in ("lower", -1.0), ("upper", 1.0):
            if (given := getattr(self, side)) is not None:
                object.__setattr__(self, side, _as_bounds(given, side, open_end))
        if self.groups is not None:
            self._settle_groups(np.array(self.groups))
        elif self.group_weights is not None:
            raise ValueError("`group_weights` needs `groups`. Give those, or leave it out.")
        if self.own_penalty is not None:
            self._require_alone()

    def _require_alone(self) -> None:
        if not isinstance(self.own_penalty, Penalty):
            raise ValueError(
                f"`own_penalty` must be an instance of Penalty, not {self.own_penalty!r}."
            )
        shaped = self.standardize or self.factors is not None or self.groups is not None
        if self.l1 or self.l2 or shaped or self.is_bounded:
            raise ValueError(
                "`own_penalty` is the whole penalty, so it takes no `alpha` (l1 or l2), "
                "`penalty_factor`, `standardize`, `groups` or bounds. Build those into it."
            )

    def _settle_groups(self, groups: np.ndarray) -> None:
        if groups.ndim != 1 or groups.dtype.kind not in "iu" or (groups < 0).any():
            raise ValueError("`groups` must hold a whole number of at least 0 for each feature.")
        sizes, given = np.bincount(groups := groups.astype(np.intp)), self.group_weights
        weights = np.sqrt(sizes) if given is None else np.array(given, np.float64)
        is_valid = weights.ndim == 1 and (np.isfinite(weights) & (weights >= 0)).all()
        if not is_valid or len(weights) < len(sizes):
            raise ValueError("`group_weights` must hold a finite number >= 0 for each group.")
        if self.is_bounded:
            raise ValueError(
                "`groups` cannot be combined with bounds or `positive`. Leave one out."
            )
        object.__setattr__(self, "groups", groups)
        object.__setattr__(self, "group_weights", weights)

    @property
    def smooth_loss(self) -> Loss:
        loss = NAMED.get(self.loss) if isinstance(self.loss, str) else self.loss
        if not isinstance(loss, Loss):
            raise ValueError(
                f"The loss must be an instance of Loss or one of {list(NAMED)}, not {self.loss!r}."
            )
        return loss

    @property
    def is_bounded(self) -> bool:
        ends = (end for end in (self.lower, self.upper) if end is not None)
        return self.positive or any(np.isfinite(end).any() for end in ends)

    @property
    def is_unpenalised(self) -> bool:
        """Whether no penalty and no bound holds any coefficient back."""
        shrinks = (self.l1 or self.l2) and (self.factors is None or self.factors.any())
        return not (shrinks or self.is_bounded) and self.own_penalty is None

    @property
    def is_elastic_net(self) -> bool:
        """Whether its penalty is the elastic net, with or without groups."""
        return self.own_penalty is None and type(self).penalty is Objective.penalty

    def bounds_for(self, n_features: int) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest value of each coefficient, `positive` included."""
        for side, given in ("lower", self.lower), ("upper", self.upper):
            if isinstance(given, np.ndarray) and given.ndim and len(given) != n_features:
                raise ValueError(
                    f"There are {len(given)} {side} bounds, but X has {n_features} features. "
                    "Give one for each."
                )
        lower = np.full(n_features, -np.inf if self.lower is None else self.lower)
        upper = np.full(n_features, np.inf if self.upper is None else self.upper)
        if self.positive:
            lower = np.maximum(lower, 0.0)
        for j in np.flatnonzero(lower > upper)[:1]:
            raise ValueError(
                f"The lower bound of feature {j} (counting from 0), {lower[j]:g}, is above its "
                f"upper bound, {upper[j]:g}. Mend one of them."
            )
        return lower, upper

    def require_width(self, n_features: int) -> None:
        """Call it before a pass, so that factors of a wrong length fail at once."""
        require_room_to_fit(n_features)  # every solver starts here
        if self.own_penalty is not None:
            require_sound(self.own_penalty, n_features)
        for name, given in ("penalty_factor", self.factors), ("groups", self.groups):
            if given is not None and len(given) != n_features:
                raise ValueError(
                    f"{name} has {len(given)} entries, but X has {n_features} features. "
                    "Give one for each."
                )

    def factors_for(self, n_features: int) -> np.ndarray:
        self.require_width(n_features)
        return np.ones(n_features) if self.factors is None else self.factors

    def scale(self, variance: np.ndarray) -> np.ndarray:
        """The unit in which each coefficient is penalised. A constant column keeps its own."""
        if not self.standardize:
            return np.ones(len(variance))
        return np.sqrt(np.where(variance > 0, variance, 1.0))

    def unit(self, total_weight: float) -> float:
        """The factor of the summed loss in the objective."""
        return self.loss_weight / total_weight if self.averaged else self.loss_weight

    def strengths(self, variance: np.ndarray, total_weight: float) -> Strengths:
        """The penalty on each coefficient in its own units, relative to the summed loss."""
        unit, scale = self.unit(total_weight), self.scale(variance) if self.standardize else 1.0
        per_unit = self.factors_for(len(variance)) * scale / unit
        l1 = self.l1 if self.group_weights is None else self.l1 * self.group_weights[self.groups]
        return Strengths(l1 * per_unit, self.l2 * per_unit * scale, unit)

    def in_sight(
        self, variance: np.ndarray, total_weight: float, steepest: np.ndarray, coef: Any = 0.0
    ) -> "Objective | None":
        """This one with a stronger penalty, if the rounding of slopes this steep would hide it.

        `coef` is the size of coefficients at which a ridge counts.
        """
        if not (strength := self.l1 + self.l2):
            return None
        mix = replace(self, l1=self.l1 / strength, l2=self.l2 / strength)
        l1, l2, _ = mix.strengths(variance, total_weight)
        seen = strength_in_sight(strength, l1 + l2 * coef, steepest)
        return replace(self, l1=seen * mix.l1, l2=seen * mix.l2) if seen else None

    def penalty(self, variance: np.ndarray, total_weight: float) -> Penalty:
        """The Penalty of the coefficients and a last, free intercept, bounds included."""
        if self.own_penalty is not None:
            return OwnPenalty(self.own_penalty, 1 / self.unit(total_weight))
        l1, l2 = (np.append(part, 0.0) for part in self.strengths(variance, total_weight)[:2])
        if self.groups is not None and self.l1:
            return GroupNorms(l1, l2, np.append(self.groups, self.groups.max(initial=0) + 1))
        if not self.is_bounded:
            return ElasticNet(l1, l2)
        lower, upper = self.bounds_for(len(variance))
        return BoundedElasticNet(l1, l2, Box(np.append(lower, -np.inf), np.append(upper, np.inf)))
