"""RidgeClassifier and RidgeClassifierCV: a ridge whose targets are 1 in a class, and -1 outside."""

from collections.abc import Iterator
from dataclasses import field, replace
from typing import Any, Self

import numpy as np

from fastreg.data.block import frozen
from fastreg.data.folds.splits import Split, split_rows
from fastreg.data.source import Source, gathered
from fastreg.data.storage import Coefficients
from fastreg.data.views.labels import with_signs
from fastreg.estimators.base import LinearModel
from fastreg.estimators.classifier import LinearClassifier
from fastreg.estimators.declaring import with_parameters
from fastreg.estimators.per_feature import shared_terms
from fastreg.estimators.ridge_cv import RidgeSearch, ridge_like
from fastreg.estimators.scoring import Scorer, candidate, scores_by_blocks
from fastreg.solvers.cross_validation.driver import Fits
from fastreg.solvers.cross_validation.folds import Fold
from fastreg.solvers.least_squares.fit import TOLERANCE

_ONE_LABEL = (
    "For one-hot labels, pass y.argmax(axis=1). For several labels in a row, fit Ridge to "
    "2 * y - 1."
)


@with_parameters
class RidgeClassifier(LinearClassifier):
    """`Ridge` on a target for each class, which is 1 in its rows and -1 in the others.

    One pass over tall data fits all the classes. It gives no probabilities.

    Parameters
    ----------
    alpha : float, or array with an entry for each target
        The penalty's strength.
    solver, tol, max_iter
        As for `Ridge`.

    Attributes
    ----------
    classes_ : array
        The labels, sorted. For two, `coef_` is a vector, which is that of the second.
    solver_ : str
        The method that was used.
    n_iter_

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0], [1], [2], [3]], ["no", "no", "yes", "yes"]
    >>> fr.RidgeClassifier().fit(X, y).predict([[0], [3]]).tolist()
    ['no', 'yes']
    """

    alpha: Any = field(default=1.0, kw_only=False)
    positive: bool = False
    solver: str = "auto"
    tol: float = TOLERANCE
    max_iter: int | None = None
    copy_X: bool = True
    random_state: Any = None
    _if_several_targets = _ONE_LABEL

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """The model, fitted to arrays, or to a Source, which carries y and the weights."""
        given = self._training_source(X, y, sample_weight).counted()
        factors = shared_terms(self, given)["factors"]
        source, (classes, *_) = self._labelled(given)
        ridge = ridge_like(self, self.alpha, factors, "positive", "solver", "tol", "max_iter")
        ridge.fit(with_signs(source, len(classes)))
        return self._replace_fit(
            source,
            **{name: vars(ridge)[name] for name in ("coef_", "intercept_", "solver_", "n_iter_")},
            solution_=replace(ridge.solution_, n_passes=given.n_passes),
            classes_=classes,
        )


@with_parameters
class RidgeClassifierCV(LinearClassifier, RidgeSearch):
    """`RidgeClassifier`, with alpha chosen by cross-validation.

    Parameters
    ----------
    scoring : str or callable, optional
        By default the targets' negative mean squared error for leave-one-out, and accuracy for
        folds. As in scikit-learn, class weights count in the scores too.
    cv : int, splitter or iterable of (train, test), optional
        By default exact leave-one-out. A number gives the folds of `StratifiedKFold`.

    Attributes
    ----------
    classes_ : array
        The labels, sorted. For two, `coef_` is a vector, which is that of the second.
    alpha_, best_score_ : float
        The strength that was chosen, and its mean score.

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0], [1], [2], [3], [4], [5]], ["no", "no", "yes", "yes", "yes", "yes"]
    >>> print(fr.RidgeClassifierCV(alphas=[0.01, 3, 100]).fit(X, y).alpha_)
    3.0
    """

    _by_squares = (None,)
    _if_several_targets = _ONE_LABEL

    def _targets(self, given: Source) -> tuple[Source, Source, dict[str, Any]]:
        source, (classes, *_) = self._labelled(given)
        return with_signs(source, len(classes)), source, {"classes_": classes}

    def _splits(self, rows: Source, groups: Any) -> Iterator[Split]:
        return split_rows(rows, self.cv, groups, stratified=True)

    def _score_predictions(self, predicted: np.ndarray, scorer: Scorer) -> Any:
        targets, k = gathered(scorer.source.targets()), predicted.shape[1]
        y = scorer.classes[targets.y[:, 0].astype(np.intp)]
        identity = _candidate(1.0, Coefficients(np.eye(k), np.zeros(k)), scorer)
        return [[scorer(identity, own, y, targets.weight) for own in predicted.transpose(2, 0, 1)]]

    def _score_fold(self, fold: Fold, fits: Fits, alphas: np.ndarray, scorer: Scorer) -> Any:
        each = zip(fits.coef.swapaxes(0, 1), fits.intercept.T, strict=True)
        models = [Coefficients(frozen(coef), frozen(intercept)) for coef, intercept in each]
        test = fold.split.cells.view(scorer.source, fold.split.test)
        if self.scoring in (None, "accuracy"):
            return [scores_by_blocks(models, test)]
        shown = (_candidate(*pair, scorer) for pair in zip(alphas, models, strict=True))
        return [scorer.on_fold(shown, fold.split, test)]


def _candidate(alpha: float, model: Coefficients, scorer: Scorer) -> LinearModel:
    return candidate(RidgeClassifier(alpha), model.coef, model.intercept, classes_=scorer.classes)
