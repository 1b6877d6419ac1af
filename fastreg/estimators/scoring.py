"""What model selection shares: reading `cv` and `scoring`, and scoring a fold."""

import re
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import cached_property
from inspect import signature
from typing import Any

import numpy as np
from sklearn import config_context, metrics
from sklearn.metrics import check_scoring
from sklearn.model_selection import KFold
from sklearn.utils.metadata_routing import get_routing_for_object

from fastreg.data.block import Block
from fastreg.data.folds.cells import EMPTY_FOLD
from fastreg.data.folds.splits import Split
from fastreg.data.predictions import block_margins, margin_rows
from fastreg.data.source import Source, gathered
from fastreg.data.storage import Coefficients
from fastreg.estimators.base import LinearModel, r_squared
from fastreg.estimators.classifier import winners
from fastreg.solvers.cross_validation.means import weighted_means
from fastreg.solvers.cross_validation.squared_error import Errors
from fastreg.solvers.linalg.twofold import EPS
from fastreg.solvers.losses.probabilities import log_one_against_rest, log_softmax

QUADRATIC = (None, "r2", "neg_mean_squared_error", "neg_root_mean_squared_error")
BY_BLOCKS = (None, "accuracy", "neg_log_loss")  # a classifier's, which are summed as rows are read


def plain_cv(cv: Any, n_rows: int | None) -> Any:
    """An unshuffled `KFold` as its number of folds, which needs no index arrays."""
    if type(cv) is KFold and not cv.shuffle and n_rows is not None:
        return cv.n_splits
    return cv


def quadratic_scores(scoring: str | None, errors: Errors) -> np.ndarray:
    """The score of each model, averaged over the targets. None stands for R²."""
    if scoring == "neg_mean_squared_error":
        return -errors.mse.mean(axis=0)
    if scoring == "neg_root_mean_squared_error":
        return -np.sqrt(errors.mse).mean(axis=0)
    return r_squared(errors)


def candidate(model: LinearModel, coef: np.ndarray, intercept: Any, **more: Any) -> LinearModel:
    """The model with one fold's coefficients, which is what a scorer is shown."""
    model.__dict__.update(coef_=coef, intercept_=intercept, **more)
    return model


def _open_options(scorer: Any) -> set[str]:
    """The options of a scorer's metric that the scorer does not set itself.

    A scorer shows its metric only in its repr, and the options of a user's own only as requests.
    """
    if not (found := re.match(r"make_scorer\(([^,)]+)(.*)", repr(scorer), re.DOTALL)):
        return set()
    options = {*get_routing_for_object(scorer).score.requests}
    if callable(metric := getattr(metrics, found[1], None)):
        options |= {*signature(metric).parameters}
    return options - {*re.findall(r", (\w+)=", found[2])}


class Scorer:
    """The `scoring` of a model, for the rows of `source`. `routed` is `Routed.to_scorer`.

    A fold may lack a class, so a metric that takes `labels` is told all the `classes`. Its positive
    label is 1 unless the scorer names another, so it is then shown two classes as 0 and 1.
    """

    def __init__(
        self, model: Any, source: Source, routed: dict[str, Any] | None, classes: Any = None
    ) -> None:
        if not (model.scoring is None or isinstance(model.scoring, str) or callable(model.scoring)):
            raise ValueError(f"scoring must be one name or one scorer, not {model.scoring!r}.")
        if model.scoring not in (QUADRATIC if classes is None else BY_BLOCKS):
            names = ", ".join(map(repr, (QUADRATIC if classes is None else BY_BLOCKS)[1:]))
            source.require_host(f"scoring={model.scoring!r}", f"Choose from {names}")
        self.source, self._routed = source, routed or {}
        self._reads_X = callable(model.scoring)  # a user's own scorer may
        self._model = model
        if model.scoring is not None:  # which refuses an unknown name at once
            self._score = check_scoring(model, model.scoring)
        self._weighted = routed is None or bool(
            get_routing_for_object(self._score).consumes("score", ["sample_weight"])
        )
        options = set() if classes is None else _open_options(self._score)
        numbered = {"labels", "pos_label"} <= options and len(classes) == 2
        self.classes = np.arange(2) if numbered else classes  # as the candidates must give them
        self._told = {"labels": self.classes} if "labels" in options else {}

    @cached_property
    def _score(self) -> Any:
        """The model's own, which few searches call."""
        return check_scoring(self._model)

    def on_fold(
        self,
        candidates: Iterable[Any],
        split: Split,
        test: Source | None = None,
        target: int | None = None,
    ) -> list[float]:
        """The score of each fitted model on the test rows, which the caller may have at hand.

        `target` is the one column of y that the models predict, if they do not predict all.
        """
        test = split.cells.view(self.source, split.test) if test is None else test
        targets = gathered(test.targets())
        if self.classes is not None:
            y = self.classes[targets.y[:, 0].astype(np.intp)]
        elif target is not None or test.flat_target:
            y = targets.y[:, target or 0]
        else:
            y = targets.y
        X = gathered(test).storage.matrix() if self._reads_X else test
        metadata, n = dict(self._routed), self.source.n_rows
        for name, value in metadata.items():
            if np.shape(value)[:1] == (n,):
                metadata[name] = np.asarray(value)[split.cells.positions(split.test, 0, len(value))]
        return [self(candidate, X, y, targets.weight, **metadata) for candidate in candidates]

    def __call__(self, model: Any, X: Any, y: Any, weight: np.ndarray, /, **metadata: Any) -> float:
        weights = {"sample_weight": weight} if self._weighted and len(weight) else {}
        given = self._told | weights | self._routed | metadata
        with config_context(enable_metadata_routing=True) if self._told else nullcontext():
            return self._score(model, X, y, **given)


def _of_own_class(table: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return table.ravel()[np.arange(len(labels), like=labels) * table.shape[1] + labels]


def scores_by_blocks(
    models: Sequence[Coefficients],
    test: Source,
    likelihood: bool = False,
    against_rest: bool = False,
) -> np.ndarray:
    """The accuracy or the mean log likelihood of every model, in one pass."""
    logs = log_one_against_rest if against_rest else log_softmax

    def summed(model: Coefficients, block: Block) -> Any:
        labels, margins = (
            block.y[:, 0].astype(np.intp),
            block_margins(block, model.coef, model.intercept),
        )
        if likelihood:  # scikit-learn clips a probability at the same place
            return block.full_weight() @ _of_own_class(logs(margins), labels).clip(np.log(EPS))
        return block.full_weight() @ (winners(margins) == labels)

    return weighted_means(test, summed, models, EMPTY_FOLD, margin_rows(test, len(models[0].coef)))
