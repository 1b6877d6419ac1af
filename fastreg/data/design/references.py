"""Which features an unpenalised fit holds at 0, and which levels it has no rows of.

`sizes` has an entry for each feature, which is 0 if no row with weight has it. For a level whose
base is "largest", it is the weight.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from fastreg.data.design.coding import Coding
from fastreg.data.design.levels import UNKNOWN, Levels
from fastreg.data.formula.columns import Factor
from fastreg.data.formula.expressions import Name
from fastreg.data.tables.labels import encode, plain
from fastreg.messages import some

_PLAIN = Factor("", Name(""))  # any category of a model without a formula


def _grids(coding: Coding) -> Iterator[tuple[int, np.ndarray, Sequence[Levels], Sequence[Factor]]]:
    """Of each unpenalised column with levels: its features, with an axis for each factor and one
    for the features of a cell, and the levels and Factor of those axes."""
    for j in sorted([*coding.levels, *coding.products]):
        column = coding.formula.columns[j] if coding.formula else None
        levels = coding.products[j].levels if j in coding.products else [coding.levels[j]]
        if levels and not (column and column.is_penalised):
            span, shape = coding.columns[j], [*map(len, levels)]
            features = np.arange(span.start, span.stop).reshape(*shape, -1 if all(shape) else 0)
            yield j, features, levels, column.factors if column else [_PLAIN]


def with_levels(coding: Coding, skipped: Sequence[int] = ()) -> np.ndarray:
    """The features that may prove absent, in all but the `skipped` columns."""
    own = (features.ravel() for j, features, *_ in _grids(coding) if j not in skipped)
    return np.concatenate([np.empty(0, np.intp), *own])


def needs_weights(coding: Coding) -> bool:
    """Whether a base is the level of most weight."""
    columns = coding.formula.columns if coding.formula else ()
    return any(factor.base == "largest" for column in columns for factor in column.factors)


def noting_absent(coding: Coding, sizes: np.ndarray) -> Coding:
    """The same features, with those of each level or cell that has no rows as `absent`."""
    empty = (features[~sizes[features].any(axis=-1)] for _, features, *_ in _grids(coding))
    return coding.with_fields(absent=tuple(int(i) for own in empty for i in own.flat))


def holding_references(
    coding: Coding, sizes: np.ndarray, fit_intercept: bool, skipped: Sequence[int] = ()
) -> Coding:
    """Hold each factor's base wherever the terms before explain it, and note absent levels.

    Without an intercept the first category stands in for it, and keeps all its levels.
    """
    held, has_constant = [], fit_intercept
    for j, features, levels, factors in _grids(coding):
        if j in skipped or not (own := sizes[features]).any():
            continue
        is_held = np.zeros(features.shape, bool)
        for axis, factor in enumerate(factors):
            base = _base(
                factor, levels[axis], np.moveaxis(own, axis, 0).reshape(own.shape[axis], -1)
            )
            np.moveaxis(is_held, axis, 0)[base] |= factor.is_contrasted
        if has_constant or j in coding.products:
            held += features[is_held].tolist()
        has_constant |= j in coding.levels
    return noting_absent(coding.changed(held=tuple(held)), sizes)


def _base(factor: Factor, levels: Levels, sizes: np.ndarray) -> int:
    """The number of its reference level. `sizes` has a row for each level."""
    has_rows = np.count_nonzero(sizes, axis=1) > 0
    if factor.base is None:
        return int(has_rows.argmax())
    if factor.base == "largest" and "largest" not in levels.labels.tolist():
        return int(sizes.sum(axis=1).argmax())
    label = encode([factor.base]).labels
    level = int(levels.lookup(label, factor.name, untyped=label.dtype == object)[0])
    if level == UNKNOWN or not has_rows[level]:
        known = [*map(plain, levels.labels[has_rows[: len(levels.labels)]])]
        raise ValueError(f"The base of {factor.name} is no level that has rows: {some(known)}.")
    return level
