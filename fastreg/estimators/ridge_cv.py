"""RidgeCV."""

import warnings
from dataclasses import field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin

from fastreg.data.folds.splits import split_rows
from fastreg.data.memory import require_room_to_fit
from fastreg.data.source import NO_ROWS, Source, gathered
from fastreg.data.threads import serial_blas
from fastreg.estimators import parameters as check
from fastreg.estimators.base import LinearRegressor
from fastreg.estimators.declaring import with_parameters
from fastreg.estimators.inputs import carrying_groups
from fastreg.estimators.least_squares import Ridge
from fastreg.estimators.per_feature import shared_terms
from fastreg.estimators.routing import RoutesMetadata
from fastreg.estimators.scoring import (
    QUADRATIC,
    Scorer,
    candidate,
    plain_cv,
    quadratic_scores,
)
from fastreg.estimators.search import SCORE, Search, chosen_strengths
from fastreg.messages import IN_PYTHON
from fastreg.solvers.cross_validation.driver import Fits, cross_validate
from fastreg.solvers.cross_validation.folds import Fold, SquaredErrorFolds
from fastreg.solvers.cross_validation.squared_error import Errors, errors
from fastreg.solvers.least_squares.fit import choose_method
from fastreg.solvers.least_squares.leave_one_out import leave_one_out
from fastreg.solvers.least_squares.spectrum import at_strength, ridge_path
from fastreg.solvers.objective import Objective
from fastreg.solvers.statistics.moments import Moments


class _Scored(NamedTuple):
    scores: np.ndarray  # (folds, curves, alphas): one curve, or one for each target
    whole: Source | Moments  # what the final fit reads
    cv_results: np.ndarray | None = None
    by_row: np.ndarray | None = None  # leave-one-out errors, with rows for folds, under "1se"


class _Predictions(RegressorMixin, BaseEstimator):
    """Lets a scorer judge predictions that are made already."""

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X


@with_parameters
class RidgeCV(MultiOutputMixin, LinearRegressor, RoutesMetadata):
    """`Ridge`, with alpha chosen by cross-validation.

    Parameters
    ----------
    alphas : array of shape (n_alphas,)
        Above 0 for leave-one-out. Ties go to the first.
    scoring : str or callable, optional
        By default the negative mean squared error for leave-one-out, and R² for folds. Those and
        the root mean squared error take constant memory; other scores see the predictions.
    cv : int, splitter or iterable of (train, test), optional
        By default exact leave-one-out, in two passes for all alphas. Folds take one.
    gcv_mode : "auto", "svd" or "eigen", optional
        Checked, and without effect: the decomposition follows the data's shape and condition.
    store_cv_results : bool
        Keep `cv_results_`, for leave-one-out alone.
    alpha_per_target : bool
        Choose an alpha for each column of y.

    Attributes
    ----------
    cv_results_ : array of shape (n_rows, n_alphas) or (n_rows, n_targets, n_alphas)
        Each row's weighted squared error; or its prediction, if `scoring` is given.
    alpha_, best_score_ : float, or arrays of shape (n_targets,) under `alpha_per_target`
        The strength that was chosen, and its mean score.

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 6, 5]
    >>> print(fr.RidgeCV(alphas=[0.01, 1, 100]).fit(X, y).alpha_)
    1.0
    """

    alphas: Any = field(default=(0.1, 1.0, 10.0), kw_only=False)
    scoring: Any = None
    gcv_mode: str | None = None
    store_cv_results: bool = False
    alpha_per_target: bool = False

    @serial_blas
    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """The model, fitted to arrays or a Source. `groups` goes to `cv`; `params` are routed."""
        groups, to_scorer = self._route("fit", sample_weight, groups, **params)
        X, y, sample_weight = carrying_groups(self, X, y, sample_weight, groups)
        source = self._training_source(X, y, sample_weight).counted()
        if source.n_rows == 0:
            raise ValueError(NO_ROWS)
        objective = Objective(loss_weight=2.0, l2=2.0, **shared_terms(self, source))  # alpha = 1
        objective.factors_for(source.n_features)
        alphas = check.numbers(self, "alphas", above=self.cv is None)
        self._check_options(alphas, groups)
        scorer = Scorer(self, source, to_scorer)
        if self.cv is None:
            scored = self._leave_one_out(source, objective, alphas, scorer)
        else:
            require_room_to_fit(source.n_features, source.n_targets, len(alphas))
            scored = self._folds(source, objective, alphas, scorer, groups)
        chosen, means = self._choose(alphas, scored), scored.scores.mean(axis=0)
        alpha, score = alphas[chosen], means[np.arange(len(means)), chosen]
        if len(chosen) == 1:
            alpha, score = alpha[0], score[0]
        final = self._ridge(alpha, objective).fit(scored.whole)
        is_error = self.cv is None and self.scoring is None
        measure, sign = ("mean squared error", -1) if is_error else (SCORE, 1)
        return self._replace_fit(
            source,
            coef_=final.coef_,
            intercept_=final.intercept_,
            solution_=replace(final.solution_, n_passes=source.n_passes),
            alpha_=alpha,
            search=Search.of("alpha", measure, 0.0, alphas, sign * scored.scores.mean(axis=1)),
            best_score_=score,
            **{} if scored.cv_results is None else {"cv_results_": scored.cv_results},
        )

    def _choose(self, alphas: np.ndarray, scored: _Scored) -> np.ndarray:
        """The number of each curve's alpha."""
        scores = scored.scores.mean(axis=0)
        if self.cv is not None and np.isnan(scores).all():
            warnings.warn(
                "No alpha has a score, so RidgeCV takes the first, as scikit-learn does. R² needs "
                "2 rows in each test fold: lower `cv`."
                f"{IN_PYTHON}scoring='neg_mean_squared_error' takes a fold of one row.",
                stacklevel=4,
            )
            return np.zeros(len(scores), np.intp)
        if not np.isfinite(scores).any(axis=-1).all():
            raise ValueError("No alpha has a finite score. Rescale X and y, or change scoring.")
        errors = -scored.scores if scored.by_row is None else scored.by_row
        return chosen_strengths(self, "alpha", alphas, errors, np.nanargmax(scores, axis=-1))

    def _judged(self, n_targets: int) -> list[slice]:
        """The targets of each curve of scores."""
        apart = self.alpha_per_target and n_targets > 1
        return [slice(t, t + 1) for t in range(n_targets)] if apart else [slice(None)]

    def _check_options(self, alphas: np.ndarray, groups: Any) -> None:
        check.choice(self, "gcv_mode", (None, "auto", "svd", "eigen"))
        check.flag(self, "alpha_per_target")
        if check.flag(self, "store_cv_results") and self.cv is not None:
            raise ValueError("cv!=None and store_cv_results=True are incompatible. Leave cv=None.")
        by_squares = self.scoring in (None, "neg_mean_squared_error")
        if self.cv is None and self.rule == "1se" and not by_squares:
            raise ValueError(
                "Under leave-one-out `rule='1se'` needs each row's squared error. Leave out "
                "`scoring`, or set `cv=5`."
            )
        if self.cv is None and groups is not None:
            raise ValueError("Leave-one-out takes no account of groups. Pass cv=GroupKFold().")
        if self.cv is None and not alphas.min() > 1e-300 * alphas.max(initial=1):
            raise ValueError(
                "Leave-one-out needs `alphas` clearly above 0. Raise them or set `cv`."
            )

    def _ridge(self, alpha: Any, objective: Objective) -> Ridge:
        shared = "fit_intercept", "standardize", "n_jobs"
        return Ridge(
            alpha,
            penalty_factor=objective.factors,
            **{name: getattr(self, name) for name in shared},
        )

    def _leave_one_out(
        self, source: Source, objective: Objective, alphas: np.ndarray, scorer: Scorer
    ) -> _Scored:
        keep = bool(self.store_cv_results) or self.scoring not in QUADRATIC or self.rule == "1se"
        found = leave_one_out(source, objective, alphas, keep)
        judged, results, by_row = self._judged(source.n_targets), None, None
        if keep:
            assert found.residuals is not None
            targets = gathered(source.targets())
            weight = targets.full_weight()
            if self.scoring is None or self.rule == "1se":
                results = found.residuals**2 * weight[:, None, None]
            if results is not None and self.rule == "1se":
                by_row = np.stack([results[weight > 0, part].mean(axis=1) for part in judged], 1)
            if self.scoring is not None:
                results = targets.y[:, :, None] - found.residuals

        def scores_of(part: slice) -> Any:
            if self.scoring is None:  # scikit-learn averages over the rows, not their weights
                return -found.squares[part].mean(axis=0) / found.n_rows
            if self.scoring in QUADRATIC:
                mse = found.squares[part] / found.weight
                return quadratic_scores(self.scoring, Errors(mse, found.variance[part], 2))
            assert results is not None
            column = part.start or 0 if len(judged) > 1 or source.flat_target else part
            y, each = targets.y[:, column], np.moveaxis(results[:, column], -1, 0)
            return [scorer(_Predictions(), predicted, y, targets.weight) for predicted in each]

        scores = np.array([scores_of(part) for part in judged])
        stored = None
        if self.store_cv_results and results is not None:
            stored = results[:, 0] if source.flat_target else results
        whole = source if found.moments is None else found.moments
        return _Scored(scores[None], whole, stored, by_row)

    def _folds(
        self, source: Source, objective: Objective, alphas: np.ndarray, scorer: Scorer, groups: Any
    ) -> _Scored:
        weakest = at_strength(objective, alphas.min())
        splits = split_rows(source, plain_cv(self.cv, source.n_rows), groups)
        tall = choose_method(source, weakest) == "cholesky"
        folds = SquaredErrorFolds(source, splits, tall, weakest)
        judged = self._judged(source.n_targets)

        def fit(fold: Fold) -> Fits:
            return Fits(*ridge_path(fold.train, objective, alphas))

        def score(fold: Fold, fits: Fits) -> Any:
            if self.scoring not in QUADRATIC:
                return [by_scorer(fold, fits, part) for part in judged]
            mse, variance, n_rows = errors(fold.test, fits, fold.train)
            each = (Errors(mse[part], variance[part], n_rows) for part in judged)
            return [quadratic_scores(self.scoring, own) for own in each]

        def by_scorer(fold: Fold, fits: Fits, part: slice) -> Any:
            t = part.start or 0 if len(judged) > 1 or source.n_targets == 1 else part
            models = (
                candidate(Ridge(alpha), fits.coef[t, a], fits.intercept[t, a])
                for a, alpha in enumerate(alphas)
            )
            return scorer.on_fold(models, fold.split, target=part.start)

        alone = self.scoring not in QUADRATIC or not isinstance(folds.whole, Moments)
        trials = cross_validate(folds, fit, score, n_jobs=1 if alone else source.n_jobs)
        return _Scored(trials.scores, folds.whole)
