"""A block's predictions, each row by the model of its own group."""

from typing import Any

import numpy as np

from fastreg.data import as_source
from fastreg.data.block import Block, frozen
from fastreg.data.design.coding import Coding
from fastreg.data.design.levels import UNKNOWN, Levels
from fastreg.data.tables.labels import encode, plain
from fastreg.data.views.groups import rows_by_group
from fastreg.kernels.small_solves import group_margins
from fastreg.solvers.statistics.column_stats import ColumnStats, block_stats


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


def linear_predictions(
    coef: np.ndarray, intercept: np.ndarray, numbers: np.ndarray, block: Block
) -> np.ndarray:
    out = np.empty(block.n_rows)
    group_margins(block.storage.for_kernels(), frozen(numbers, np.int64), coef, intercept, out)
    if not np.isfinite(out).all():
        block.require_finite()
        raise ValueError("A prediction overflows. Rescale X, or check it for huge values.")
    return out


def residual_stats(predict: Any, block: Block) -> ColumnStats:
    return block_stats(block._replace(X=frozen(block.y - predict(block).reshape(block.y.shape))))


def hit_stats(predict: Any, block: Block) -> ColumnStats:
    hits = frozen(predict(block)[:, None] == block.y, np.float64)
    return block_stats(block._replace(X=hits, y=hits))


def predict_separately(
    models: list[Any],
    coding: Coding | None,
    classes: np.ndarray | None,
    numbers: np.ndarray,
    block: Block,
) -> np.ndarray:
    """Each row by the model of its group's number. With `classes`, their probabilities."""
    block.require_finite()  # here the row's number is known
    present, bounds, order = rows_by_group(numbers)
    parts = []
    for number, rows in zip(present, np.split(order, bounds[1:-1]), strict=True):
        model, (data, beside) = models[number], arguments_of(block.select(rows), coding)
        if classes is None:
            parts.append(model.predict(*data, **beside))
        else:
            parts.append(shares := np.zeros((len(rows), len(classes))))
            known = classes.searchsorted(model.classes_)
            shares[:, known] = model.predict_proba(*data, **beside)
    return np.concatenate(parts)[np.argsort(order)]
