"""SGDRegressor, SGDClassifier and Perceptron."""

import math
from dataclasses import field
from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from fastreg.data.inputs.arrays import is_plain
from fastreg.data.source import Source
from fastreg.data.views.labels import ClassWeighted, encode_labels, with_class_numbers
from fastreg.estimators.base import LinearRegressor
from fastreg.estimators.classifier import LinearClassifier
from fastreg.estimators.declaring import with_parameters
from fastreg.estimators.new_rows import takes_plainly
from fastreg.estimators.sgd_base import SGDModel
from fastreg.solvers.losses.probabilities import log_softmax, softmax
from fastreg.solvers.sgd.plan import LOSSES, REGRESSION_LOSSES


@with_parameters
class SGDRegressor(SGDModel, LinearRegressor):
    """Linear regression by gradient descent: minimise `mean(weight * loss) + alpha * penalty`.

    Parameters
    ----------
    loss : "squared_error", "huber", "epsilon_insensitive" or "squared_epsilon_insensitive"
        Half the squared residual; "huber" turns linear beyond `epsilon`. The last two are
        `max(abs(residual) - epsilon, 0)` and its square.

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> fr.SGDRegressor(batch_size=None, alpha=0).fit(X, y).coef_.round(1)
    array([2.])
    """

    loss: str = field(default="squared_error", kw_only=False)
    _if_several_targets = "Fit a model to each."
    _losses = REGRESSION_LOSSES
    _usual_schedule = "invscaling", 0.25

    def _shaped(self, coef: np.ndarray) -> np.ndarray:
        return coef[0]

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """The model after one epoch on these rows. Step count, shuffling and averages carry on."""
        plain = sample_weight is None and takes_plainly(self, X) and is_plain(y, len(X))
        if plain and len(y) == len(X) and math.isfinite(sum(y.tolist())):
            return self._partial_fit_plain(X, y, 1)
        return self._partial_fit(self._chunk(X, y, sample_weight), 1)


def _has_probabilities(model: "SGDClassifier") -> bool:
    if model.loss not in ("log_loss", "modified_huber"):
        raise AttributeError(
            f"probability estimates are not available for loss={model.loss!r}. Use 'log_loss'."
        )
    return True


def _clipped_shares(margins: np.ndarray) -> np.ndarray:
    """The probabilities, where a margin estimates `2 * probability - 1` (Zhang 2004)."""
    shares = (margins.clip(-1, 1) + 1) / 2
    if shares.shape[1] == 1:
        return np.hstack([1 - shares, shares])
    shares = np.where((shares > 0).any(axis=1, keepdims=True), shares, 1.0)
    return shares / shares.sum(axis=1, keepdims=True)


@np.errstate(divide="ignore")
def _log_shares(margins: np.ndarray) -> np.ndarray:
    return np.log(_clipped_shares(margins))


def _n_outputs(classes: np.ndarray) -> int:
    return 1 if len(classes) == 2 else len(classes)


@with_parameters
class SGDClassifier(SGDModel, LinearClassifier):
    """A linear classifier by gradient descent: minimise `mean(weight * loss) + alpha * penalty`.

    Parameters
    ----------
    loss : "hinge", "log_loss", "modified_huber", "squared_hinge", "perceptron" or a regressor's
        With more than two classes "log_loss" is softmax, and the others are one against the rest.
        A loss of `SGDRegressor` takes the residual from a label of 1 or -1.

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0], [1], [2], [3]], ["no", "no", "yes", "yes"]
    >>> fr.SGDClassifier("log_loss", alpha=0.1, batch_size=None).fit(X, y).score(X, y)
    1.0
    """

    loss: str = field(default="hinge", kw_only=False)
    power_t: float = 0.5
    _losses = LOSSES
    _usual_schedule = "optimal", 0.5

    def _with_targets(
        self, source: Source, validation: Source | None
    ) -> tuple[Source, Source | None, int, dict[str, Any]]:
        source, (classes, *_) = self._labelled(source)
        if validation is not None:
            factors = source.class_weight if isinstance(source, ClassWeighted) else None
            validation = with_class_numbers(validation, classes, factors)
        return source, validation, _n_outputs(classes), {"classes_": classes}

    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """The model after one epoch on these rows. The first call lists all `classes` to come."""
        self._refuse_early_stopping()
        classes = self._all_classes(classes)
        k, unweighted = _n_outputs(classes), sample_weight is None and self.class_weight is None
        plain = unweighted and takes_plainly(self, X) and type(y) is np.ndarray
        if plain and y.shape == (len(X),) and y.dtype.kind != "f":
            return self._partial_fit_plain(X, encode_labels(classes, y), k)
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            raise ValueError(
                "class_weight='balanced' needs all of y, which partial_fit never sees. Pass a "
                "dict, such as sklearn.utils.compute_class_weight gives for a sample."
            )
        source = self._chunk(X, y, sample_weight)
        factors = self._class_factors(classes, np.ones(len(classes)))
        return self._partial_fit(with_class_numbers(source, classes, factors), k, classes_=classes)

    def _all_classes(self, given: Any) -> np.ndarray:
        known = self.__dict__.get("classes_")
        if given is None:
            if known is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            return known
        classes = np.unique(np.asarray(given))
        if known is not None and not np.array_equal(classes, known):
            raise ValueError(
                f"classes={classes.tolist()} is not the same as on the last call to partial_fit, "
                f"{known.tolist()}. List every class in the first call."
            )
        if len(classes) < 2:
            raise ValueError("classes lists only one class or none. A classifier needs two.")
        return classes

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Any:
        """A column for each class, under "log_loss" and "modified_huber"."""
        return self._margins(X, softmax if self.loss == "log_loss" else _clipped_shares)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        if self.loss == "log_loss":
            return self._margins(X, log_softmax)
        return self._margins(X, _log_shares)


@with_parameters
class Perceptron(SGDClassifier):
    """Rosenblatt's rule: a step of `eta0` towards each row that is on the wrong side.

    It is `SGDClassifier("perceptron", learning_rate="constant")`. It has no optimum to reach, so
    its status is "stopped early".

    Parameters
    ----------
    eta0 : float
        The size of a step.
    max_iter, tol, n_iter_no_change
        Stop after `max_iter` epochs, or after `n_iter_no_change` in a row that gain less than
        `tol`. `tol=None` never stops early.

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0], [1], [2], [3]], ["no", "no", "yes", "yes"]
    >>> fr.Perceptron().fit(X, y).score(X, y)
    1.0
    """

    penalty: str | None = None
    eta0: float = 1.0
    random_state: Any = 0
    loss: str = field(default="perceptron", init=False)
    learning_rate: str = field(default="constant", init=False)
    batch_size: int = field(default=1, init=False)
    epsilon: float = field(default=0.1, init=False)
    power_t: float = field(default=0.5, init=False)
    average: int = field(default=False, init=False)
    _takes = ()  # a device needs mini-batches
