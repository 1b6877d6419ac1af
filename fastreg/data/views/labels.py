"""Class labels of any type: find them, and turn them into class numbers a block at a time."""

from functools import partial
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.block import Block, Index, frozen
from fastreg.data.device import beside, doubted, fetched, on_device
from fastreg.data.source import Source, Transformed
from fastreg.data.tables.labels import tidy


class ClassCounts(NamedTuple):
    classes: np.ndarray  # sorted
    weights: np.ndarray  # the total sample weight of each
    n_rows: int = 0


def _fits_int64(labels: np.ndarray) -> bool:
    return labels.dtype.kind in "bi" or (labels.dtype.kind == "u" and labels.dtype.itemsize < 8)


def _require_discrete(labels: np.ndarray) -> None:
    if labels.dtype.kind == "f" and doubted((labels != np.floor(labels)).any()):
        raise ValueError(
            "Unknown label type: y is continuous, but a classifier needs classes. "
            "Use a regressor, such as `Ridge`, or bin y."
        )


def _tally(labels: np.ndarray, weight: np.ndarray, n_rows: int) -> ClassCounts:
    _require_discrete(labels)
    countable = _fits_int64(labels) and len(labels) and not (on_device(labels) or on_device(weight))
    if countable and int(labels.max()) - int(labels.min()) < len(labels):
        codes = labels.astype(np.int64) - int(labels.min())  # counting beats sorting
        present = np.flatnonzero(counts := np.bincount(codes))
        counts = np.bincount(codes, weight) if len(weight) else counts
        classes = (present + int(labels.min())).astype(labels.dtype)
        return ClassCounts(classes, counts[present].astype(np.float64), n_rows)
    try:
        classes = np.unique(labels)
        codes = np.searchsorted(classes, labels)
    except TypeError:
        raise ValueError(
            "Unknown label type: y mixes types or has blanks. Give every row a label of one type."
        ) from None
    counts = np.bincount(codes, weight if len(weight) else None, len(classes))
    return ClassCounts(classes, counts.astype(np.float64), n_rows)


def _count_block(block: Block) -> ClassCounts:
    return _tally(block.y[:, 0], block.weight, block.n_rows)


def _merge(a: ClassCounts, b: ClassCounts) -> ClassCounts:
    classes, weights = np.append(a.classes, b.classes), np.append(a.weights, b.weights)
    return _tally(classes, weights, a.n_rows + b.n_rows)


def count_classes(source: Source) -> ClassCounts:
    """The classes in y. This takes a pass over a stream; of arrays it reads y alone."""
    counts = source.targets().recoded(np.asarray).reduce(_count_block, _merge)
    if not on_device(counts.classes) and _kinds(counts.classes) == {"text"}:
        spellings: dict[str, str] = {}
        for name in counts.classes.tolist():
            if (other := spellings.setdefault(tidy(name), name)) != name:
                raise ValueError(
                    f"y holds {other!a} and {name!a}, which differ only in spaces or Unicode form. "
                    "Spell them alike, or pass y as the name of a column."
                )
    return counts


def _encode_on_device(classes: np.ndarray, labels: Any) -> Any:
    comparable(classes, labels.ravel())
    codes = np.minimum(np.searchsorted(classes, labels), len(classes) - 1)
    unknown = (beside(labels, classes)[codes] != labels).ravel()
    if unknown.any():  # the host's way says why
        encode_labels(classes, fetched(labels.ravel()[unknown.argmax()[None]]))
    return codes.astype(np.float64)


def encode_labels(classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each label's position in the sorted `classes`, as float64 of the same shape."""
    if on_device(labels):
        return _encode_on_device(classes, labels)
    if _fits_int64(classes) and _fits_int64(labels) and labels.size:
        low, high = int(classes[0]), int(classes[-1])
        if high - low + 1 == len(classes) and low <= labels.min() and labels.max() <= high:
            return np.subtract(labels, low, dtype=np.int64).astype(np.float64)
    try:
        codes = np.minimum(classes.searchsorted(labels), len(classes) - 1)
        unknown = labels[classes[codes] != labels]
    except TypeError:
        unknown = labels.ravel()
    if len(unknown):
        if (respelled := _spelled_as(classes, labels)) is not labels:
            return encode_labels(classes, respelled)
        raise ValueError(
            f"y holds the label {unknown.tolist()[0]!r}, which is not among the classes "
            f"{classes.tolist()}. List every class in the first call to partial_fit."
        )
    return codes.astype(np.float64)


def _kinds(labels: np.ndarray) -> set[str]:
    types = set(map(type, labels.flat)) if labels.dtype == object else {labels.dtype.type}
    names = {Number: "numbers", np.bool_: "numbers", str: "text", bytes: "bytes"}
    return {next((n for c, n in names.items() if issubclass(t, c)), "objects") for t in types}


def _spelled_as(classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The labels, with each that differs from a class only as `tidy` ignores spelled as that."""
    if _kinds(classes) != {"text"}:
        return labels
    own = {tidy(name): name for name in classes.tolist()} | {
        name: name for name in classes.tolist()
    }
    cells = labels.ravel().tolist()
    others = {cell for cell in set(cells).difference(classes.tolist()) if isinstance(cell, str)}
    if not (spellings := {cell: own[tidy(cell)] for cell in others if tidy(cell) in own}):
        return labels
    return np.array([spellings.get(cell, cell) for cell in cells], object).reshape(labels.shape)


def comparable(classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The labels, ready for `==`. It raises where none could be a class, as "1" cannot be 1."""
    _require_discrete(labels)
    if foreign := _kinds(labels) - _kinds(classes):
        raise ValueError(
            f"Mix of label input types: y holds {min(foreign)}, but the model's classes are such "
            f"as {classes[:3].tolist()}. Convert y to their type, and drop any blank labels."
        )
    return _spelled_as(classes, labels)


def require_class_numbers(block: Block, n_classes: int) -> None:
    labels = block.y[:, 0]
    if doubted(~((labels >= 0) & (labels < n_classes) & (labels == np.floor(labels))).all()):
        raise ValueError(f"y must hold class numbers from 0 to {n_classes - 1}. Encode the labels.")


def _totals(n_classes: int, block: Block) -> np.ndarray:
    require_class_numbers(block, n_classes)
    return np.bincount(block.y[:, 0].astype(np.intp), block.full_weight(), n_classes)


def class_totals(source: Source, n_classes: int) -> np.ndarray:
    """The weight of each class, where y holds class numbers."""
    return source.targets().reduce(partial(_totals, n_classes))


class Reweighted(Transformed):
    """A view whose step changes the weights or y alone, and does not look at X."""

    def targets(self) -> Source:
        return Reweighted(self.parent.targets(), self.step)

    def as_stored(self) -> Source:
        return self.changed(parent=self.parent.as_stored())


def beneath_weights(source: Source) -> Source:
    """The Source with the same X that lies below any Reweighted views."""
    return beneath_weights(source.parent) if isinstance(source, Reweighted) else source


def _weigh(class_weight: np.ndarray, block: Block) -> Block:
    if not block.y.shape[1]:  # it is read for predictions
        return block
    weight = beside(block.y, class_weight)[block.y[:, 0].astype(np.intp)]
    return block._replace(weight=frozen(weight * block.weight if len(block.weight) else weight))


class ClassWeighted(Reweighted):
    def __init__(self, parent: Source, class_weight: np.ndarray) -> None:
        super().__init__(parent, partial(_weigh, class_weight))
        self.class_weight = class_weight


def with_class_numbers(
    source: Source, classes: np.ndarray, class_weight: np.ndarray | None = None
) -> Source:
    """A view whose y is 0, 1, 2, ... and whose weights are multiplied by their class's."""
    source = source.recoded(partial(encode_labels, classes))
    return source if class_weight is None else ClassWeighted(source, class_weight)


def _as_signs(numbers: np.ndarray, block: Block) -> Block:
    if not block.y.shape[1]:
        return block
    return block._replace(y=frozen(2.0 * (block.y == beside(block.y, numbers)) - 1.0, np.float64))


class Signs(Reweighted):
    """A y with a column for each of these class `numbers`: 1 in its rows, and -1 in the others.

    A wide X can still be read by columns.
    """

    def __init__(self, parent: Source, numbers: np.ndarray) -> None:
        super().__init__(parent, partial(_as_signs, numbers))
        self._numbers, self.n_targets, self.flat_target = numbers, len(numbers), False
        self.resident = beneath_weights(parent).resident

    def targets(self) -> Source:
        return Signs(self.parent.targets(), self._numbers)

    def of_targets(self, targets: np.ndarray) -> Source:
        return Signs(self.parent, self._numbers[targets])

    def columns(self, index: Index) -> np.ndarray:
        return beneath_weights(self).columns(index)


def with_signs(source: Source, n_classes: int) -> Source:
    """The Signs of every class, where y holds class numbers. Of two, those of the second alone."""
    return Signs(source, np.arange(1.0 if n_classes == 2 else 0.0, n_classes))
