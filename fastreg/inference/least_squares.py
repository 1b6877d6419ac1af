"""The Fit of a least-squares model, from its Moments."""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.source import Source
from fastreg.inference.bread import Bread
from fastreg.inference.fit import (
    Fit,
    exact_dot,
    presumed_unweighted,
    require_freedom,
    require_same_weight,
)
from fastreg.solvers.least_squares.normal_equations import factorise
from fastreg.solvers.losses.rows import quiet
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Solution
from fastreg.solvers.statistics.measuring import measure
from fastreg.solvers.statistics.moments import Moments


def _plain(values: Any) -> Any:
    """A float for one target, and the array for several."""
    return values if np.ndim(values) else float(values)


@quiet
def explained(residual: Any, total: Any) -> Any:
    """R², from two sums of squares. Where there is nothing to explain, it is 1."""
    return _plain(np.where(total > 0, 1 - np.divide(residual, total), 1.0))


def normal_figures(
    residual: Any, total: Any, n: float, rank: float, constant: float, has_constant: bool = True
) -> dict[str, Any]:
    """The figures of a Summary of least squares. `constant` is added to the log-likelihood."""
    require_freedom(n, rank)
    with np.errstate(divide="ignore"):
        log_likelihood = _plain(constant - n / 2 * (np.log(2 * np.pi * residual / n) + 1))
    return {
        "r_squared": explained(residual, total),
        "adjusted_r_squared": explained(residual * (n - has_constant) / (n - rank), total),
        "residual_stderr": _plain(np.sqrt(residual / (n - rank))),
        "log_likelihood": log_likelihood,
        "aic": 2 * rank - 2 * log_likelihood,
    }


class Squares(NamedTuple):
    """The sums of squares of each target, and the counts that all share."""

    residual: np.ndarray
    total: np.ndarray
    n: float
    rank: int
    n_slopes: int
    constant: float  # of the log-likelihood
    has_constant: bool = True
    within: np.ndarray | None = None  # the total, once fixed effects are taken out

    @quiet
    def figures(self, target: int | slice) -> dict[str, Any]:
        """Those of a Summary. F comes from these sums, so the columns may be dependent."""
        residual, total, n, rank = self.residual[target], self.total[target], self.n, self.rank
        found = normal_figures(residual, total, n, rank, self.constant, self.has_constant)
        if self.within is not None:
            found["within_r_squared"] = explained(residual, total := self.within[target])
        if self.n_slopes:
            f = np.where(total > residual, (total / residual - 1) * (n - rank) / self.n_slopes, 0.0)
            found |= {"f_statistic": _plain(f), "df_model": self.n_slopes}
        return found


def least_squares_fit(
    moments: Moments,
    solution: Solution,
    target: int,
    fit_intercept: bool,
    counts: bool,
    rows: Source | None,
) -> Fit:
    """The Fit of one target. `counts` says whether weights are repeats."""
    notes: tuple[str, ...] = ()
    if counts:
        n, log_weight = moments.weight, 0.0
    elif moments.n_weighted is not None:
        n, log_weight = moments.n_weighted, moments.log_weight
    elif rows is None:
        n, log_weight = moments.n_rows, 0.0
        notes = (presumed_unweighted(moments.weight, moments.n_rows),)
    else:
        again = measure(rows.targets())
        require_same_weight(again.weight, moments.weight)
        n, log_weight = again.n_weighted or 0, again.log_weight

    bread, coef = Bread(moments, fit_intercept), solution.coef[target]
    # X may hold a constant of its own: a column of ones, or the dummies of every level.
    has_constant = fit_intercept or factorise(moments, Objective()).rank < bread.rank
    sums = solution.objectives, moments.centring(has_constant).y_squares
    squares = Squares(*sums, n, bread.rank, bread.rank - has_constant, log_weight / 2, has_constant)
    figures, residual = squares.figures(target), solution.objectives[target]
    return Fit(
        coef=coef,
        intercept=solution.intercept[target],
        exact_intercept=_exact_intercept(moments, coef, target) if fit_intercept else None,
        bread=bread,
        dispersion=residual / (n - bread.rank),
        n_observations=n,
        n_parameters=bread.rank,
        rows=rows,
        weight=moments.weight,
        value=residual,
        lacks_count=moments.n_weighted is None,
        figures=figures,
        figures_of=squares.figures,
        notes=notes,
    )


def _exact_intercept(moments: Moments, coef: np.ndarray, target: int) -> Fraction:
    """The intercept unrounded. Beside a timestamp, its rounding would show in every residual."""
    weights = np.append(-coef, np.arange(moments.n_targets) == target)
    return sum((exact_dot(part, weights) for part in moments.twofold_mean), Fraction())
