"""The features that an unpenalised fit holds at 0, so that its coefficients are unique.

Each category gives up a reference level. Under a formula, so does any feature that those before it
explain, as in R.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastreg.data import as_source
from fastreg.data.block import Block, frozen
from fastreg.data.design.coding import Coding
from fastreg.data.design.references import holding_references
from fastreg.data.source import Source, Transformed
from fastreg.data.storage import Stored
from fastreg.data.storage.base import Codes
from fastreg.data.threads import serial_blas
from fastreg.data.views.relabelled import levels_met
from fastreg.solvers import choose
from fastreg.solvers.least_squares.normal_equations import factorise
from fastreg.solvers.linalg.factor import Factor
from fastreg.solvers.objective import Objective
from fastreg.solvers.statistics.measuring import measure
from fastreg.solvers.statistics.moments import Moments

_FEW_ROWS = 2**14  # which usually show that columns of numbers are independent
_LEAST_SHARE = 1e-6  # of a null direction, that makes a feature a part of it


def level_sizes(data: Source | Moments, skipped: Sequence[int] = ()) -> np.ndarray:
    """The `sizes` of `design.references`. A Source does not look in the `skipped` columns."""
    return data.sizes if isinstance(data, Moments) else levels_met(data, skipped)


@serial_blas
def identified(data: Source | Moments, fit_intercept: bool, absorbed: Sequence[int] = ()) -> Any:
    """The data with those features held, and its absent levels noted."""
    if data.coding is None or data.coding.held:
        return data
    coding = holding_references(data.coding, level_sizes(data, absorbed), fit_intercept, absorbed)
    if coding.formula is None:
        return data.with_coding(coding)
    aliased = {*coding.absent} - {*coding.held}
    for features in _candidates(coding, absorbed):
        aliased.update(features[_explained(data, features, fit_intercept)].tolist())
    held = tuple(sorted({*coding.held, *aliased}))
    return data.with_coding(coding.with_fields(held=held, aliased=tuple(sorted(aliased))))


@serial_blas
def measured_for_holding(source: Source, fit_intercept: bool) -> Moments:
    """Moments in which nothing is held yet, as exact as `identified` and a solve need them."""

    def suffices(first: Moments) -> bool:
        assert first.coding is not None
        coding = holding_references(first.coding, first.sizes, fit_intercept)
        penalised = np.flatnonzero(coding.is_penalised).tolist()  # which need not be independent
        held = first.with_coding(coding.with_fields(held=(*coding.held, *penalised)))
        return factorise(held, Objective(fit_intercept=fit_intercept), source.n_jobs).is_as_expected

    return measure(source, suffices)


def _candidates(coding: Coding, absorbed: Sequence[int]) -> Iterator[np.ndarray]:
    """The features of each stage that may explain one another, if their Gram matrix is modest."""
    assert coding.formula is not None
    columns = coding.formula.columns
    for other in ["instrument", "endogenous"][: 1 + bool(coding.formula.of_part("instrument"))]:
        is_own = np.array([not (own.is_penalised or own.part == other) for own in columns])
        is_own[list(absorbed)] = False
        features = np.flatnonzero(is_own.repeat(coding.sizes))
        features = features[~np.isin(features, coding.held + coding.absent)]
        if 0 < len(features) <= choose.LARGEST_SPARSE_CHOLESKY:
            yield features


def _only(features: np.ndarray, block: Block) -> Block:
    if isinstance(codes := block.X, Codes) and np.isin(features, codes.numeric).all():
        X: Stored = frozen(codes.numbers.take(codes.numeric.searchsorted(features), axis=1))
    else:  # which regroups the cells, even the many of an absorbed factor
        X = block.storage.columns(features)
    return block._replace(X=X, y=np.zeros((block.n_rows, 0)), extras={}, names=None)


def _explained(data: Source | Moments, features: np.ndarray, fit_intercept: bool) -> np.ndarray:
    """The places, among these features, of those that the ones before them explain."""
    objective = Objective(fit_intercept=fit_intercept)
    if isinstance(data, Moments):
        return last_of_each(factorise(_of_features(data, features), objective))
    rows = Transformed(data.recoded(np.asarray), partial(_only, features)).changed(
        n_features=len(features), n_targets=0, feature_names=None, coding=None, extra_names=()
    )
    assert data.coding is not None
    few_serve = data.seekable and np.isin(features, data.coding.numeric_features).all()
    first = next(
        data.recoded(np.asarray).blocks(min(_FEW_ROWS, data.block_rows) if few_serve else None)
    )
    first.require_finite()
    sample = as_source(_only(features, first))  # columns that differ in some rows differ in all
    if first.total_weight and factorise(measure(sample), objective).rank == len(features):
        return features[:0]
    return last_of_each(factorise(measure(rows), objective, data.n_jobs))


def _of_features(moments: Moments, features: np.ndarray) -> Moments:
    mean, cross = moments.twofold_mean, moments.twofold_cross.take(features, 1)
    sums = {"twofold_mean": mean.take(features, 1), "twofold_cross": cross.take(features, 2)}
    return replace(moments, n_features=len(features), feature_names=None, coding=None, **sums)  # type: ignore[arg-type]


def last_of_each(factor: Factor) -> np.ndarray:
    """The dead columns, and the last column of each null direction, once the others lack it."""
    found, directions = np.flatnonzero(~factor.live).tolist(), factor.null_directions()
    for j in range(factor.size - 1, -1, -1) if len(directions) else ():
        if (share := np.linalg.norm(own := directions[:, j])) > _LEAST_SHARE:
            directions = directions - np.outer(own / share, own / share @ directions)
            found.append(j)
    return np.array(found, np.intp)
