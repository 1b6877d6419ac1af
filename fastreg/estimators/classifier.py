"""What the classifiers share: labels, class weights, and predictions from margins."""

from collections.abc import Mapping
from dataclasses import field
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from fastreg.data.block import Block
from fastreg.data.device import beside, fetched, on_device
from fastreg.data.predictions import block_margins, margin_rows
from fastreg.data.source import Source
from fastreg.data.views.labels import (
    ClassCounts,
    comparable,
    count_classes,
    with_class_numbers,
)
from fastreg.estimators.base import LinearModel, densify, sparsify
from fastreg.estimators.declaring import with_parameters
from fastreg.messages import warn
from fastreg.solvers.cross_validation.means import weighted_means
from fastreg.solvers.statistics.column_stats import NO_WEIGHT


def winners(margins: np.ndarray) -> np.ndarray:
    """The number of each row's best class."""
    return (margins[:, 0] > 0).astype(np.intp) if margins.shape[1] == 1 else margins.argmax(axis=1)


def _labels(classes: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """Each row's label. Text cannot lie on a device, so such labels come to the host."""
    if on_device(margins) and classes.dtype.kind not in "biuf":
        return classes[fetched(winners(margins))]
    return beside(margins, classes)[winners(margins)]


def _flat_if_binary(margins: np.ndarray) -> np.ndarray:
    return margins[:, 0] if margins.shape[1] == 1 else margins


def _looks_continuous(n_classes: int, n_rows: int) -> bool:
    """Whether most rows have a class of their own, or 1,000 classes or more have few rows each."""
    return 20 < n_rows < 2 * n_classes or (n_classes >= 1000 and n_rows < n_classes**1.5)


@with_parameters
class LinearClassifier(ClassifierMixin, LinearModel):
    """Predicts the class with the largest margin.

    Parameters
    ----------
    class_weight : dict or "balanced", optional
        Multiplies the weight of each class's rows.

    Attributes
    ----------
    classes_ : array
        The labels, sorted. For two, `coef_` has one row, which is that of the second.
    """

    class_weight: Any = None
    classes_: np.ndarray = field(init=False)
    _if_several_targets = "For one-hot labels, pass y.argmax(axis=1)."

    sparsify, densify = sparsify, densify

    def _labelled(self, source: Source) -> tuple[Source, ClassCounts]:
        """A view with class numbers for y and class weights applied, and each class's weight."""
        classes, weights, n_rows = count_classes(source)
        if not weights.any():
            raise ValueError(NO_WEIGHT)
        if len(classes) < 2:
            raise ValueError(
                f"y has only one class, {classes.tolist()}. "
                "A classifier needs rows of at least two classes."
            )
        if _looks_continuous(len(classes), n_rows):
            warn(
                f"y has {len(classes):,} unique classes in {n_rows:,} rows, so it could represent "
                "a regression problem. The fit will keep a model for each class. If y is a "
                "quantity, use a regressor, or bin y."
            )
        # A class may be left without weight, as a rare one is in a bootstrap sample.
        factors = self._class_factors(classes, weights)
        weights = weights if factors is None else weights * factors
        if not weights.any():
            raise ValueError("class_weight leaves no row with any weight. Raise one above zero.")
        return with_class_numbers(source, classes, factors), ClassCounts(classes, weights, n_rows)

    def _class_factors(self, classes: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
        wanted = self.class_weight
        if wanted is None:
            return None
        if isinstance(wanted, str) and wanted == "balanced":
            share = weights.sum() / np.count_nonzero(weights)
            return np.divide(share, weights, out=np.ones(len(weights)), where=weights > 0)
        if isinstance(wanted, Mapping):
            labels = classes.tolist()
            factors = np.array([wanted.get(label, 1.0) for label in labels], np.float64)
            # A key beyond the classes is a slip, unless all are covered, as in a fold without it.
            slip = {*wanted} - {*labels} and {*labels} - {*wanted}
            if not slip and (np.isfinite(factors) & (factors >= 0)).all():
                return factors
        raise ValueError(
            "class_weight must be None, 'balanced', or a dict from the classes "
            f"{classes.tolist()} to finite weights of at least 0, not {wanted!r}."
        )

    def decision_function(self, X: Any, *, offset: Any = None) -> Any:
        """The margins: a vector for two classes, otherwise a column for each class."""
        return self._margins(X, _flat_if_binary, offset)

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """The class with the largest margin. X may be a Source, or a dict of one row."""
        self._require_fitted()
        return self._margins(X, partial(_labels, self.classes_), offset)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy, in one pass and constant memory. X may be a Source."""
        return self._accuracy(self._test_source(X, y, sample_weight))

    def _accuracy(self, source: Source) -> float:
        (coef, intercept), classes = self._coefficients(), self.classes_
        if (source.n_targets, source.n_features) != (1, coef.shape[1]):
            raise ValueError(f"score needs {coef.shape[1]} features and one label for each row.")

        def hits(model: tuple[np.ndarray, np.ndarray], block: Block) -> Any:
            labels = comparable(classes, block.y[:, 0])
            right = _labels(classes, block_margins(block, *model)) == labels
            return block.full_weight() @ right

        rows, block_rows = source.recoded(np.asarray), margin_rows(source, len(coef))
        return float(weighted_means(rows, hits, [(coef, intercept)], NO_WEIGHT, block_rows)[0])
