"""How much of the data stands behind each level of a model, and each stretch of its curves.

Exposures are one array in the order of the model's table: the total, and then for each term and
each of its cells a value, or one for each of the curve's `points`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastreg.data.block import Block
from fastreg.data.source import Source
from fastreg.data.storage import storage_of
from fastreg.data.storage.base import Curves, Run, codes_in
from fastreg.data.storage.spline import Spline
from fastreg.data.views.labels import beneath_weights
from fastreg.estimators.fitted_terms import FittedTerm, fitted_terms, terms_of
from fastreg.estimators.inputs import Inputs
from fastreg.solvers.statistics.moments import Moments
from fastreg.solvers.statistics.running_moments import RunningMoments

_MOST_STRETCHES = 40
_MOST_MEASURED_FEATURES = 1024  # of rows that a fit kept in place of their moments


def has_exposure(family: Any) -> bool:
    """Whether an offset is the logarithm of an exposure, in a model with this family or None."""
    return getattr(family, "link", None) in ("log", "cloglog")


@np.errstate(over="ignore", invalid="ignore")
def exposures_of(block: Block, has_exposure: bool) -> np.ndarray:
    """Each row's weight, times its exposure if it has one."""
    if has_exposure and "offset" in block.extras:
        return block.full_weight() * np.exp(block.extras["offset"])
    return block.full_weight()


def points(spline: Spline) -> np.ndarray:
    """Round numbers, evenly spaced along a curve. Each stands for the x that are nearest to it."""
    least = (spline.high - spline.low) / _MOST_STRETCHES
    power = math.floor(math.log10(least))
    digit = next(own for own in (1, 2, 5, 10, 20) if own * 10.0**power >= least)
    first, last = (math.floor(end / (digit * 10.0**power) + 0.5) for end in spline.breaks[[0, -1]])
    return np.array([float(f"{digit * i}e{power}") for i in range(first, last + 1)])


def _is_indicators(term: FittedTerm) -> bool:
    return term.number is None and term.spline is None


def _is_run(term: FittedTerm) -> bool:
    return not (_is_indicators(term) or term.is_slope)


def _of_run(run: Run, n_cells: int, exposure: np.ndarray) -> np.ndarray:
    places, n_points = np.zeros(1, np.intp), 1
    if run.spline is not None:
        n_points = len(at := points(run.spline))
        steps = run.spline.wrapped(run.x) - (at[0] - (step := at[1] - at[0]) / 2)
        steps /= step
        places = steps.clip(0, n_points - 1, out=steps).astype(np.intp)
    if run.level is not None:
        places = places + n_points * run.level.astype(np.intp)
    return np.bincount(places, exposure, n_cells * n_points)[: n_cells * n_points]


def _laid_out(
    terms: Sequence[FittedTerm],
    total: float,
    sums: np.ndarray,
    held: tuple[int, ...],
    of_runs: Sequence[np.ndarray] = (),
) -> np.ndarray:
    """The exposures, from those of each feature. A level that is `held` has what others leave."""
    parts, runs = [np.array([total])], iter(of_runs)
    for term in terms:
        if _is_indicators(term):
            own = sums[term.features[:, 0]]
            parts.append(np.where(term.cells_among(held), max(total - own.sum(), 0.0), own))
        else:
            parts.append(next(runs) if _is_run(term) else parts[0])
    return np.concatenate(parts)


def _of_block(
    terms: Sequence[FittedTerm], held: tuple[int, ...], has_exposure: bool, block: Block
) -> np.ndarray:
    exposure, sums = exposures_of(block, has_exposure), np.empty(0)
    if (codes := codes_in(block.X)) is not None and any(map(_is_indicators, terms)):
        sums = storage_of(codes).transpose_matvec(exposure[None])[0]
    runs = block.X.runs if isinstance(block.X, Curves) else ()  # those of instruments come last
    pairs = zip(runs, filter(_is_run, terms), strict=False)
    of_runs = [_of_run(run, term.n_cells, exposure) for run, term in pairs]
    return _laid_out(terms, float(exposure.sum()), sums, held, of_runs)


def measured(terms: Sequence[FittedTerm], source: Source, has_exposure: bool) -> np.ndarray:
    """The exposures of these rows, in one pass."""
    held = source.coding.held if source.coding else ()
    if source.coding and any(t.cells_among(held).sum() > 1 for t in filter(_is_indicators, terms)):
        source, held = source.with_coding(source.coding.changed()), ()
    return source.reduce(partial(_of_block, terms, held, has_exposure))


def _are_in_moments(terms: Sequence[FittedTerm], running: RunningMoments | None) -> bool:
    if running is None or any(map(_is_run, terms)):
        return False
    if running.moments is None:
        return running.waiting[0].X.shape[1] <= _MOST_MEASURED_FEATURES
    return running.moments.coding is None or running.moments.coding.can_release


def to_keep(data: Source | Moments, attributes: dict[str, Any]) -> np.ndarray | None:
    """The exposures of a formula's fit, unless its moments hold them or it absorbs effects."""
    if not (isinstance(data, Source) and data.coding and data.coding.formula):
        return None
    terms = [*terms_of(Inputs(data.coding), None)]
    if "effects" in attributes or _are_in_moments(terms, attributes.get("running")):
        return None
    return measured(terms, beneath_weights(data), has_exposure(attributes.get("family_")))


def kept_exposures(model: Any) -> np.ndarray | None:
    """The exposures of a fitted model's training rows, if it has them."""
    fitted, terms = model._fitted_, fitted_terms(model)
    if fitted.exposures is not None or not _are_in_moments(terms, fitted.running):
        return fitted.exposures
    coding = fitted.running.coding
    moments = replace(fitted.running, coding=coding and coding.changed()).total(model.n_jobs)
    return _laid_out(terms, moments.weight, moments.weight * moments.mean, ())
