"""Fit a model that has `s` or `re` terms: choose the strengths, take a step, and read the rows."""

from typing import NamedTuple

import numpy as np

from fastreg.data.design.coding import Coding
from fastreg.data.memory import require_memory
from fastreg.data.source import Source
from fastreg.data.threads import serial_blas
from fastreg.solvers.losses.rows import quiet
from fastreg.solvers.objective import Objective
from fastreg.solvers.smooth.coordinates import (
    INTERCEPT,
    Coordinates,
    largest_category,
)
from fastreg.solvers.smooth.monotone import Step, constrained_step, narrowed_root
from fastreg.solvers.smooth.posterior import Posterior, spread
from fastreg.solvers.smooth.reml import Choice, Reml
from fastreg.solvers.smooth.sums import (
    Rows,
    Sums,
    has_many_levels,
    rows_of_moments,
    rows_of_source,
)
from fastreg.solvers.smooth.system import Hessian, dependent
from fastreg.solvers.solution import Solution, Status, certify
from fastreg.solvers.statistics.moments import Moments

_FINEST = 1e-12  # a smaller tolerance gives way to this
_PERFECT = 1e-13  # of the null model's loss. Less than that may be rounding
_DRIFT = 0.02  # a step in a margin, too long for one that gains nothing near a finite optimum


class SmoothFit(NamedTuple):
    solution: Solution
    posterior: Posterior
    edf: dict[str, float]  # of each term
    strengths: dict[str, float]  # of each `s` and `re`, beside the summed loss
    value: float  # the summed loss
    pearson: float
    is_ridged: bool  # whether any other term has a penalty


class _Descent:
    """Steps from the null model, each under the strengths that suit its own quadratic model."""

    choice: Choice
    step: Step

    def __init__(self, coding: Coding, rows: Rows, ridge: np.ndarray, fit_intercept: bool) -> None:
        coordinates = Coordinates.of(coding, rows.mean, ridge)
        if not fit_intercept:
            coordinates = coordinates.without([coordinates.size - 1])
        self.rows, self.sums = rows, rows.sums(np.append(np.zeros(len(ridge)), rows.intercept))
        coordinates = coordinates.without(
            dependent(self.sums, coordinates, coding.penalised_columns)
        )
        self.coordinates, self.n_iter = coordinates, 0
        self.point = rows.intercept * (coordinates.columns == INTERCEPT)
        self.is_live = ~coordinates.is_free
        self.is_live |= np.append(np.ones(coordinates.size), self.sums.diagonal) > 0
        if rows.intercept and not self.point.any():  # free levels have taken the intercept's place
            own = slice(coordinates.size, None)
            self.point[own] = rows.intercept * self.is_live[own]
            self.sums = rows.sums(coordinates.params(self.point))
        self.freedom = self.sums.n_observations - (coordinates.is_free & self.is_live).sum()
        self.floor = (
            _PERFECT * rows.null_value + rows.weight * (1e-14 * rows.intercept) ** 2 + 1e-300
        )
        # How far a unit of each coefficient moves a margin.
        self.reach = np.ones(len(ridge) + 1)
        for j, span in enumerate(coding.columns):
            if coding.formula and coding.formula.columns[j].number is not None:
                self.reach[span] = np.sqrt(
                    rows.variance[span] + (rows.mean - rows.shift)[span] ** 2
                )

    def _model(self) -> Reml:
        coordinates, sums, has_dispersion = self.coordinates, self.sums, self.rows.has_dispersion
        return Reml(
            coordinates,
            Hessian.of(sums, coordinates),
            self.point,
            coordinates.slope(sums.gradient),
            (sums.pearson + self.floor) * has_dispersion,
            self.freedom if has_dispersion else None,
        )

    def value(self, sums: Sums, point: np.ndarray) -> float:
        return sums.value + self.choice.system.penalty @ point**2 / 2

    @property
    def gap(self) -> float:
        return self.step.excess / (abs(self.value(self.sums, self.point)) + 1e4 * self.floor)

    @property
    def drifting(self) -> np.ndarray:
        """The coefficients, and last the intercept, in which the free coordinates move far."""
        change = self.coordinates.params(self.step.change * self.coordinates.is_free)
        return np.abs(change) * self.reach > _DRIFT

    def _advance(self, size: float) -> float:
        """The share of the step that was taken: the first that gains, or else 0."""
        allowed = self.value(self.sums, self.point) * (1 + 1e-12) + self.floor
        while size > 1e-10:
            point = self.point + size * self.step.change
            sums = self.rows.sums(self.coordinates.params(point))
            is_finite = np.isfinite(sums.value + sums.pearson + sums.gram.trace())
            if is_finite and self.value(sums, point) <= allowed:
                self.point, self.sums = point, sums
                return size
            size /= 2 if is_finite else 8
        return 0.0

    def run(self, tol: float, max_iter: int) -> Status:
        logs = first_logs = self._model().first_logs()
        last, size, n_drifts, move = None, 1.0, 0, self.rows.largest_move
        while True:
            model = self._model()
            self.choice = choice = model.best(logs, first_logs)
            slope = model.slope + choice.system.penalty * self.point
            self.step = constrained_step(choice.system, self.point, slope, self.coordinates.rises)
            excess = max(self.step.excess - 1e-3 * self.floor, 0.0) / model.dispersion(choice)
            # So each coefficient is within a small share of its standard error, at any size.
            if excess <= tol / 4 and self.gap <= tol:
                if not (move and self.drifting.any()):
                    break
                if move(self.coordinates.params(self.step.change)) <= _DRIFT:
                    break
                if (n_drifts := n_drifts + 1) > 2:
                    return Status.SEPARATED
            if self.n_iter == max_iter:
                return Status.OUT_OF_ITERATIONS
            # The strengths follow the point, and so may swing with it. Shorter steps damp that.
            back = slope @ last.change / (2 * last.excess) if last and last.excess else 0.0
            size = size / (1 + back) if back > 0.5 and excess < 1 else min(1.0, 2 * size)
            if not (size := self._advance(size)):
                return Status.STALLED
            # A rough model can leave a strength at a local optimum, which a better one would keep.
            logs, last = first_logs if excess > len(slope) else choice.logs, self.step
            self.n_iter += 1
        return Status.CONVERGED if choice.is_settled else Status.UNSETTLED

    def edf(self, n_columns: int) -> np.ndarray:
        """The effective degrees of freedom of the intercept, and then of each column."""
        system, columns = self.choice.system, self.coordinates.columns
        binding = self.coordinates.rises[self.step.binding]
        own = self.is_live - system.penalty * system.variances(narrowed_root(system, binding))
        np.subtract.at(own, binding.indices[binding.indptr[:-1]], 1.0)
        return np.bincount(columns - INTERCEPT, own, n_columns + 1).clip(0)


def _require_enough_rows(descent: _Descent, coding: Coding) -> None:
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


def _posterior(descent: _Descent, coding: Coding, edf: float, has_intercept: bool) -> Posterior:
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
    descent, tol = _Descent(coding, rows, ridge, centred), max(tol, _FINEST)
    _require_enough_rows(descent, coding)
    status = descent.run(tol, max_iter)

    coordinates, sums = descent.coordinates, descent.sums
    params = coordinates.params(descent.point)
    _monotone(coding, coef := params[:-1])
    separating = np.flatnonzero(descent.drifting[:-1] & (status is Status.SEPARATED))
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

    edf, strengths = descent.edf(coding.n_columns), np.exp(descent.choice.logs).tolist()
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
