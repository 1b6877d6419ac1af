"""A block's predictions, each row by the model of its own group."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastreg.data import as_source
from fastreg.data.block import Block, frozen
from fastreg.data.design.coding import Coding
from fastreg.data.design.levels import UNKNOWN, Levels
from fastreg.data.source import Source, spread
from fastreg.data.tables.labels import encode, plain
from fastreg.data.views.groups import rows_by_group
from fastreg.data.views.labels import comparable
from fastreg.kernels.small_solves import group_margins
from fastreg.solvers.statistics.column_stats import ColumnStats, block_stats

# The statuses of a group that its estimator refused
CONSTANT = "constant"  # it has a single value of y, and predicts that
NOT_FITTED = "not fitted"


def arguments_of(block: Block, coding: Coding | None, y: Any = None) -> tuple[Any, dict[str, Any]]:
    """The block as a model's methods take it. Only a Source can carry its levels."""
    data = [block.storage.matrix(), *([] if y is None else [y])]
    beside: dict[str, Any] = {"offset": block.extras["offset"]} if "offset" in block.extras else {}
    if y is not None and len(block.weight):
        beside["sample_weight"] = block.weight
    if coding is None:
        return data, beside
    return [as_source(*data, **beside).coded_as(coding)], {}


def by_label(levels: Levels, apply: Any, block: Block) -> np.ndarray:
    encoded = encode(block.extras["group"], "groups")
    numbers = levels.lookup(encoded.labels, "groups")[encoded.codes]
    if (numbers == UNKNOWN).any():
        row = int(numbers.argmin())
        raise ValueError(
            f"Row {block.origin[row]} (counting from 0) is in group "
            f"{plain(block.extras['group'][row])!r}, which was not fitted. Drop it, or fit it too."
        )
    return apply(numbers, block)


def _margins(
    coef: np.ndarray, intercept: np.ndarray, numbers: np.ndarray, block: Block
) -> np.ndarray:
    out = np.empty(block.n_rows)
    group_margins(block.storage.for_kernels(), frozen(numbers, np.int64), coef, intercept, out)
    return out


def with_known_levels(
    absent: np.ndarray, coding: Coding, apply: Any, numbers: np.ndarray, block: Block
) -> np.ndarray:
    """What `apply` predicts, unless a row has a level that is `absent` (1.0) from its group.

    Without a penalty that level's coefficient is 0, which would price it as the base level.
    """
    values = block._replace(X=block.storage.squared()) if coding.products else block
    n_absent = _margins(absent, frozen(np.zeros(len(absent))), numbers, values)
    for row in np.flatnonzero(n_absent > 0)[:1]:
        own = values.select(np.array([row])).storage.toarray()[0] * absent[numbers[row]]
        j, label = coding.label_of(int(own.argmax()))
        raise ValueError(
            f"{coding.title(j)} holds the level {plain(label)!r} at row {block.origin[row]} "
            f"(counting from 0), which is unknown in group {plain(block.extras['group'][row])!r}: "
            "none of its training rows had it. Fit with a penalty, or set "
            "`handle_unknown='ignore'` to let an unknown level add nothing to a prediction."
        )
    return apply(numbers, block)


def linear_predictions(
    coef: np.ndarray, intercept: np.ndarray, numbers: np.ndarray, block: Block
) -> np.ndarray:
    """Each row's prediction. It is NaN in a group that was not fitted, whose intercept is."""
    out = _margins(coef, intercept, numbers, block)
    if not np.isfinite(out).all():
        block.require_finite()
        if (~np.isfinite(out) & ~np.isnan(intercept[numbers])).any():
            raise ValueError("A prediction overflows. Rescale X, or check it for huge values.")
    return out


class SeparateModels(NamedTuple):
    """What predicts for groups that were fitted one by one."""

    models: list[Any]  # None for a group that was refused
    constants: Any  # what such a group predicts: y, the number of a class, or NaN
    classes: np.ndarray | None
    coding: Coding | None

    def _predict_group(self, number: int, block: Block) -> np.ndarray:
        if (model := self.models[number]) is not None:
            data, beside = arguments_of(block, self.coding)
            return model.predict(*data, **beside)
        if self.classes is None:
            return np.repeat(self.constants[number : number + 1], block.n_rows, axis=0)
        if np.isnan(constant := self.constants[number]):
            raise ValueError(
                f"Row {block.origin[0]} (counting from 0) is in group "
                f"{plain(block.extras['group'][0])!r}, which could not be fitted and has no class "
                "to predict. Drop its rows, or call `predict_proba`, which gives them NaN."
            )
        return self.classes[np.full(block.n_rows, int(constant))]

    def _shares_in_group(self, number: int, block: Block) -> np.ndarray:
        assert self.classes is not None
        shares = np.zeros((block.n_rows, len(self.classes)))
        if (model := self.models[number]) is not None:
            data, beside = arguments_of(block, self.coding)
            known = self.classes.searchsorted(model.classes_)
            shares[:, known] = model.predict_proba(*data, **beside)
        elif np.isnan(constant := self.constants[number]):
            shares[:] = np.nan
        else:
            shares[:, int(constant)] = 1.0
        return shares

    def predict(self, probabilities: bool, numbers: np.ndarray, block: Block) -> np.ndarray:
        """Each row's prediction, or its probabilities, by the model of its group's number."""
        block.require_finite()  # here the row's number is known
        of_group = self._shares_in_group if probabilities else self._predict_group
        present, bounds, order = rows_by_group(numbers)
        groups = zip(present, np.split(order, bounds[1:-1]), strict=True)
        parts = [of_group(number, block.select(rows)) for number, rows in groups]
        return np.concatenate(parts)[np.argsort(order)]


def score_stats(predict: Any, classifies: bool, left_out: Levels, block: Block) -> ColumnStats:
    """The statistics of the hits, or of the residuals and y, outside the groups `left_out`."""
    kept = block.full_weight() > 0
    if len(left_out):
        encoded = encode(block.extras["group"], "groups")
        kept &= left_out.lookup(encoded.labels, "groups")[encoded.codes] == UNKNOWN
    if not kept.any():
        nothing = frozen(np.zeros(block.y.shape))
        return block_stats(block._replace(X=nothing, y=nothing, weight=frozen(1.0 * kept)))
    block = block if kept.all() else block.select(np.flatnonzero(kept))
    if classifies:
        predicted = predict(block)[:, None]
        hits = frozen(predicted == comparable(np.unique(predicted), block.y), np.float64)
        return block_stats(block._replace(X=hits, y=hits))
    return block_stats(block._replace(X=frozen(block.y - predict(block).reshape(block.y.shape))))


def for_every_row(source: Source, predict: Callable[[Block], np.ndarray]) -> np.ndarray:
    """The predictions as a NumPy array. A lazy one would have to probe `predict` with a label."""
    if not source.is_distributed:
        return Source.for_every_row(source, predict)
    source.require_order()
    parts = source.reduce(lambda block: [(block.origin, predict(block))], operator.iadd)
    return spread(parts, 0, source.n_given or sum(len(own) for _, own in parts))
