"""Fit a model that has `s` or `re` terms: prepare its data, descend, and name the results."""

from typing import NamedTuple

import numpy as np

from fastreg.data.design.coding import Coding
from fastreg.data.memory import require_memory
from fastreg.data.source import Source
from fastreg.data.threads import serial_blas
from fastreg.solvers.losses.rows import quiet
from fastreg.solvers.objective import Objective
from fastreg.solvers.smooth.coordinates import (
    Coordinates,
    largest_category,
)
from fastreg.solvers.smooth.descent import Descent
from fastreg.solvers.smooth.posterior import Posterior, spread
from fastreg.solvers.smooth.sums import (
    has_many_levels,
    rows_of_moments,
    rows_of_source,
)
from fastreg.solvers.solution import Solution, Status, certify
from fastreg.solvers.statistics.moments import Moments

_FINEST = 1e-12  # a smaller tolerance gives way to this


class SmoothFit(NamedTuple):
    solution: Solution
    posterior: Posterior
    edf: dict[str, float]  # of each term
    strengths: dict[str, float]  # of each `s` and `re`, beside the summed loss
    value: float  # the summed loss
    pearson: float
    is_ridged: bool  # whether any other term has a penalty


def _require_enough_rows(descent: Descent, coding: Coding) -> None:
    n = descent.sums.n_observations
    if descent.freedom < 1 and descent.rows.has_dispersion:
        raise ValueError(
            f"{n} rows are too few to choose how smooth the fit is: its other terms, and a line "
            "for each curve, already meet them all. Add rows, or drop terms."
        )
    for j in coding.penalised_columns if descent.rows.has_dispersion else ():
        if j in coding.spans and np.count_nonzero(descent.rows.mean[coding.spans[j]]) >= n:
            raise ValueError(
                f"{coding.name(j)} has a level for each row, so its effects cannot be told from "
                "the noise. Drop it, or merge its levels."
            )


def _monotone(coding: Coding, coef: np.ndarray) -> None:
    """Mend, in place, the rounding by which a flat stretch of a monotone curve may turn back."""
    for j, column in enumerate(coding.formula.columns if coding.formula else ()):
        if column.curve and (sign := column.curve.monotone):
            own = coef[coding.columns[j]].reshape(-1, coding.products[j].shape[-1])
            own[:] = sign * np.maximum.accumulate(sign * own, axis=1)


def _posterior(descent: Descent, coding: Coding, edf: float, has_intercept: bool) -> Posterior:
    rows, n, dispersion = descent.rows, int(descent.sums.n_observations), 1.0
    if rows.has_dispersion:
        dispersion = float((descent.sums.pearson or descent.floor) / max(n - edf, 1e-9))
    many = has_many_levels(coding)
    features, root, variances = spread(descent.choice.system, descent.coordinates, many)
    lost = np.setdiff1d(np.flatnonzero((variances == 0) & ~coding.is_penalised), coding.held)
    return Posterior(
        features,
        root,
        rows.shift,
        dispersion * variances,
        dispersion,
        float(rows.weight),
        n,
        edf,
        has_intercept,
        tuple(lost.tolist()),
    )


@serial_blas
@quiet
def fit_smooth(
    data: Source | Moments, objective: Objective, tol: float, max_iter: int
) -> SmoothFit:
    """The fit of one target. The objective's ridge falls on the terms that have no penalty.

    Moments stand for a squared error. A Source must count its passes.
    """
    coding, centred = data.coding, objective.fit_intercept
    assert coding is not None and coding.formula is not None
    objective.require_width(data.n_features)
    levels = largest_category(coding)
    side = data.n_features - (levels.stop - levels.start) * has_many_levels(coding)
    require_memory(
        128.0 * side**2,
        f"Choosing the strengths of s() and re() beside {side:,} other features",
        "Only the largest category costs no matrix. Merge the levels of the others, or lower k.",
    )
    if isinstance(data, Moments):
        rows = rows_of_moments(data, centred)
    else:
        rows = rows_of_source(data, objective.smooth_loss, centred)
    _, ridge, unit = objective.strengths(rows.variance, rows.weight)
    coordinates = Coordinates.of(coding, rows.mean, ridge)
    coordinates = coordinates if centred else coordinates.without([coordinates.size - 1])
    descent, tol = Descent(coding, rows, coordinates), max(tol, _FINEST)
    _require_enough_rows(descent, coding)
    status = descent.run(tol, max_iter)

    coordinates, sums = descent.coordinates, descent.sums
    params = coordinates.params(descent.point)
    _monotone(coding, coef := params[:-1])
    drifting = descent.moves_far(coordinates.is_free)[:-1]
    separating = np.flatnonzero(drifting & (status is Status.SEPARATED))
    solution = certify(
        coef=coef[None],
        intercept=params[-1:] - rows.shift @ coef,
        solver="reml",
        objectives=np.array([unit * descent.value(sums, descent.point)]),
        gap=descent.gap,
        tol=tol if status is Status.CONVERGED else -np.inf,
        shortfall=status,
        separating=tuple(separating.tolist()),
        n_iter=descent.n_iter,
        n_passes=0 if isinstance(data, Moments) else data.n_passes,
    )

    edf, strengths = descent.edf(), np.exp(descent.choice.logs).tolist()
    by_term = dict.fromkeys(coding.terms, 0.0)
    for column, own in zip(coding.formula.columns, edf[1:].tolist(), strict=True):
        by_term[column.term] += own
    return SmoothFit(
        solution,
        _posterior(descent, coding, float(edf.sum()), centred),
        by_term,
        dict(zip(map(coding.name, coding.penalised_columns), strengths, strict=True)),
        sums.value,
        sums.pearson,
        bool(coordinates.ridge.any()),
    )
