"""The null model, which has an intercept and the offset but no features."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.block import Block
from fastreg.data.device import beside, doubted, on_device, stacked
from fastreg.data.predictions import block_margins
from fastreg.data.source import Source, Transformed
from fastreg.data.storage import Coefficients
from fastreg.data.views.basic import uncompiled
from fastreg.solvers import choose
from fastreg.solvers.losses.base import Damped, Loss, OutOfRange
from fastreg.solvers.losses.checking import require_consistent
from fastreg.solvers.losses.fused import weighted_derivatives
from fastreg.solvers.losses.rows import quiet, weighted, with_offset
from fastreg.solvers.statistics.column_stats import NO_WEIGHT

_MOST_TRIALS = 100  # of an intercept


class NullModel(NamedTuple):
    """Fits start from it, and take their scales from it."""

    loss: Loss
    weight: float
    intercept: np.ndarray  # (k,)
    value: float
    curvature: np.ndarray  # (k,), summed over the rows
    n_classes: int = 0  # if y holds class numbers
    damped: Loss | None = None  # for unpenalised columns, if some rows have no curvature
    about_mean: float = np.inf  # the `value` that an intercept would give, if there is none
    is_optimum: bool = False  # whether it meets every y already


class _NullSums(NamedTuple):
    value: float
    slope: float
    curvature: float
    absolute_value: float
    squared_slope: float = 0.0
    flat_weight: float = 0.0  # of the rows that have a slope and no curvature


@quiet
def _target_sums(loss: Loss, block: Block) -> np.ndarray:
    y = block.y[:, 0]
    if doubted(~(accepted := loss.accepts(y)).all()):
        row = int(accepted.argmin())
        raise OutOfRange(
            f"y is {y[row]:g} at row {block.origin[row]} (counting from 0), which is out of the "
            f"valid range: for {loss} it must be {loss.y_range}. Mend that row, or change the loss."
        )
    require_consistent(loss, y)
    sides = loss.escape_side(y)
    parts = 1.0, *loss.pooled(y, block.extras.get("offset", 0.0)), sides != 1, sides != -1
    return stacked([_total(part, block) for part in parts])


def _total(values: Any, block: Block) -> Any:
    """The weighted sum of a value for each row, or of one for all."""
    y = block.y[:, 0]
    if len(block.weight) or on_device(y):
        return weighted(np.broadcast_to(beside(y, values), y.shape), block).sum()
    if not np.ndim(values):
        return np.float64(values * len(y))
    return np.float64(np.count_nonzero(values)) if values.dtype == bool else values.sum()


@quiet
def _sums(loss: Loss, intercept: float, block: Block) -> np.ndarray:
    y = block.y[:, 0]
    margin = with_offset(np.full((1, block.n_rows), intercept, like=y), block)
    if loss.convex and loss.kernel_form and not block.storage.is_plain:
        value, slope, curvature = weighted_derivatives(loss, margin, block)
        return np.array(_NullSums(value, slope.sum(), curvature.sum(), value))
    value, slope, curvature = loss.derivatives(y, margin)
    flat = (curvature <= 1e-9 * slope**2 / np.abs(value)) & (slope != 0)
    rows = value, slope, np.maximum(curvature, 0.0), np.abs(value), slope**2, flat
    return stacked([weighted(row, block).sum() for row in rows])


def _best_intercept(
    loss: Loss, targets: Source, start: float, tol: float
) -> tuple[float, _NullSums]:
    """The best intercept and its sums, by Newton's steps, which grow until they bracket it."""

    def at(intercept: float) -> _NullSums:
        return _NullSums(*targets.reduce(partial(_sums, loss, intercept)))

    best, sums = start, at(start)
    ends, step = {True: -np.inf, False: np.inf}, 0.0  # by whether the optimum lies above them
    for _ in range(_MOST_TRIALS):
        if not sums.slope**2 > tol * sums.absolute_value * sums.curvature:
            break
        ends[rises := bool(sums.slope < 0)] = best
        newton = -sums.slope / max(sums.curvature, 1e-3 * sums.slope**2 / sums.absolute_value)
        slow = abs(newton) > abs(step) / 2 and newton * step > 0
        step = np.copysign(max(abs(newton), 2 * abs(step)), newton) if slow else newton
        trial = best + step if ends[True] < best + step < ends[False] else sum(ends.values()) / 2
        if not ends[True] < trial < ends[False]:
            break
        found = at(trial)
        if np.isfinite(found).all() and found.value <= sums.value:
            best, sums = trial, found
        else:
            ends[not rises], step = trial, 0.0
    return best, sums


@quiet
def _survey(loss: Loss, targets: Source) -> tuple[float, float, bool]:
    """The total weight, a first intercept, and whether the best one is finite. It checks y."""
    weight, y, exposure, offset, *objections = targets.reduce(partial(_target_sums, loss))
    if not weight:
        raise ValueError(NO_WEIGHT)
    return weight, loss.start(y / exposure) - offset / weight, all(objections)


def _resolution(loss: Loss, intercept: float, sums: _NullSums) -> float:
    """The loss that rounding leaves of a perfect fit. Through a link, even a margin of 0 rounds."""
    size = abs(intercept) + (loss.mean(np.array([intercept]))[0] != intercept)
    return sums.curvature * (1e-14 * size) ** 2


def _loss_at(loss: Loss, targets: Source, intercept: float) -> float:
    """The loss as a scale for gaps: well above rounding, and infinite where it is not defined."""
    sums = _best_intercept(loss, targets, intercept, np.inf)[1]
    value = np.maximum(sums.absolute_value, 1e15 * _resolution(loss, intercept, sums))
    return value if value > 0 else np.inf


def _require_finite(loss: Loss, intercept: float, sums: _NullSums) -> None:
    if not np.isfinite(sums).all():
        raise ValueError(
            f"The loss of {loss}, or a derivative of it, is not finite at the starting margin "
            f"{intercept:g}. Rescale y and any offset, fit an intercept, or choose a link whose "
            "mean is always in range. A Loss of your own may define `start`."
        )


def _targets(source: Source) -> Source:
    return uncompiled(source.targets()) if choose.is_small(source) else source.targets()


@quiet
def null_model(loss: Loss, source: Source, fit_intercept: bool) -> NullModel:
    """The null model, from two passes over y or a few more. Its intercept may be rough."""
    weight, intercept, is_finite = _survey(loss, targets := _targets(source))
    if fit_intercept and not is_finite:
        raise ValueError(
            "Every y lies at the same end of its range, so the intercept has no finite optimum. "
            "Add rows with other outcomes."
        )
    about_mean = np.inf if fit_intercept or not is_finite else _loss_at(loss, targets, intercept)
    tol = 0.1 if fit_intercept and "offset" in source.extra_names else np.inf
    intercept, sums = _best_intercept(loss, targets, intercept if fit_intercept else 0.0, tol)
    _require_finite(loss, intercept, sums)
    curvature, typical = sums.curvature, sums.absolute_value / weight or 1.0
    value, resolution = sums.value, _resolution(loss, intercept, sums)
    if meets_y := sums.absolute_value < resolution:  # then gaps need another scale
        value = 1e15 * resolution
    is_optimum = bool(meets_y and loss.convex)
    damped = Damped(loss, typical) if sums.flat_weight else None
    if not loss.bounds_gap:
        loss, curvature = Damped(loss, typical), max(curvature, 1e-3 * sums.squared_slope / typical)
    sizes = weight, np.array([intercept]), value, np.array([curvature])
    return NullModel(loss, *sizes, 0, damped, about_mean, is_optimum)


def _with_margins_as_offset(model: Coefficients, block: Block) -> Block:
    offset = with_offset(block.storage.matvec(model), block)
    return block._replace(extras={**block.extras, "offset": offset})


def null_model_at(
    model: Coefficients, loss: Loss, source: Source, fit_intercept: bool
) -> NullModel:
    """The null model whose coefficients are those of `model`, to which bounds force them."""
    moved = Transformed(source, partial(_with_margins_as_offset, model))
    try:
        return null_model(loss, moved.changed(extra_names=("offset",)), fit_intercept)
    except ValueError as error:
        error.add_note("The bounds force coefficients away from 0. Check their units.")
        raise


@quiet
def null_loss(loss: Loss, source: Source) -> tuple[float, float]:
    """The best intercept, and its weighted, summed loss: for a Family, half the null deviance."""
    _, intercept, is_finite = _survey(loss, targets := _targets(source))
    if not is_finite:
        return np.nan, 0.0
    intercept, sums = _best_intercept(loss, targets, intercept, 1e-14)
    _require_finite(loss, intercept, sums)
    return intercept, sums.value if sums.absolute_value >= _resolution(
        loss, intercept, sums
    ) else 0.0


@quiet
def _summed_loss(loss: Loss, coef: np.ndarray, intercept: np.ndarray, block: Block) -> float:
    value = loss.derivatives(block.y[:, 0], block_margins(block, coef, intercept)[:, 0])[0]
    return weighted(np.where(np.isnan(value), np.inf, value), block).sum()


def explained_share(loss: Loss, source: Source, coef: np.ndarray, intercept: np.ndarray) -> float:
    """D². As with R², a y that the null model meets scores 1 if it is met, and otherwise 0."""
    null = null_loss(loss, source)[1]
    value = source.reduce(partial(_summed_loss, loss, coef, intercept))
    return float(1 - value / null if null > 0 else value <= 0)
