"""RidgeCV, and the search for alpha that it shares with RidgeClassifierCV."""

from collections.abc import Collection, Iterator
from dataclasses import field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin

from fastreg.data.folds.splits import Split, split_rows
from fastreg.data.memory import require_room_to_fit
from fastreg.data.source import NO_ROWS, Source, gathered
from fastreg.data.threads import serial_blas
from fastreg.estimators import parameters as check
from fastreg.estimators.base import LinearModel, LinearRegressor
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
from fastreg.messages import IN_PYTHON, warn
from fastreg.solvers.cross_validation.driver import Fits, cross_validate
from fastreg.solvers.cross_validation.folds import Fold, SquaredErrorFolds
from fastreg.solvers.cross_validation.squared_error import Errors, errors
from fastreg.solvers.least_squares.dual_errors import Refit
from fastreg.solvers.least_squares.fit import Fit, choose_method
from fastreg.solvers.least_squares.leave_one_out import leave_one_out
from fastreg.solvers.least_squares.spectrum import at_strength, ridge_path
from fastreg.solvers.objective import Objective
from fastreg.solvers.statistics.moments import Moments


class _Scored(NamedTuple):
    scores: np.ndarray  # (folds, curves, alphas): one curve, or one for each target
    whole: Source | Moments  # what the final fit reads
    cv_results: np.ndarray | None = None
    by_row: np.ndarray | None = None  # leave-one-out errors, with rows for folds, under "1se"
    refit: Refit | None = None  # from what leave-one-out has worked out


@with_parameters
class RidgeSearch(LinearModel, RoutesMetadata):
    """Chooses a ridge's alpha. A subclass says what the targets are, and how they are scored.

    Parameters
    ----------
    alphas : array of shape (n_alphas,)
        Above 0 for leave-one-out. Ties go to the first.
    store_cv_results : bool
        Keep `cv_results_`, for leave-one-out alone.

    Attributes
    ----------
    cv_results_ : array of shape (n_rows, n_alphas) or (n_rows, n_targets, n_alphas)
        Each row's weighted squared error; or its prediction, if `scoring` is given.
    """

    alphas: Any = field(default=(0.1, 1.0, 10.0), kw_only=False)
    scoring: Any = None
    store_cv_results: bool = False
    _by_squares: ClassVar[Collection[str | None]]  # the scorings that follow from squared errors

    def _targets(self, given: Source) -> tuple[Source, Source, dict[str, Any]]:
        """The rows as the ridge fits them and as a scorer sees them, and any `classes_`."""
        return given, given, {}

    def _curves(self, n_targets: int) -> list[slice]:
        """The targets of each curve of scores. Each curve gets an alpha of its own."""
        return [slice(None)]

    def _splits(self, rows: Source, groups: Any) -> Iterator[Split]:
        raise NotImplementedError

    def _score_predictions(self, predicted: np.ndarray, scorer: Scorer) -> Any:
        """The scores (curves, alphas) of leave-one-out predictions (rows, targets, alphas)."""
        raise NotImplementedError

    def _score_fold(self, fold: Fold, fits: Fits, alphas: np.ndarray, scorer: Scorer) -> Any:
        """The scores (curves, alphas) on its test rows."""
        raise NotImplementedError

    @serial_blas
    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """The model, fitted to arrays or a Source. `groups` goes to `cv`; `params` are routed."""
        groups, to_scorer = self._route("fit", sample_weight, groups, **params)
        X, y, sample_weight = carrying_groups(self, X, y, sample_weight, groups)
        given = self._training_source(X, y, sample_weight).counted()
        if given.n_rows == 0:
            raise ValueError(NO_ROWS)
        objective = Objective(loss_weight=2.0, l2=2.0, **shared_terms(self, given))  # alpha = 1
        objective.factors_for(given.n_features)
        alphas = check.numbers(self, "alphas", above=self.cv is None)
        self._check_options(alphas, groups)
        source, judged, attributes = self._targets(given)
        scorer = Scorer(self, judged, to_scorer, attributes.get("classes_"))
        if self.cv is None:
            scored = self._leave_one_out(source, objective, alphas, scorer)
        else:
            require_room_to_fit(source.n_features, source.n_targets, len(alphas))
            scored = self._folds(source, objective, alphas, scorer, groups)
        chosen, means = self._choose(alphas, scored), scored.scores.mean(axis=0)
        alpha, score = alphas[chosen], means[np.arange(len(means)), chosen]
        if len(chosen) == 1:
            alpha, score = alpha[0], score[0]
        final = ridge_like(self, alpha, objective.factors)
        if scored.refit and (solution := scored.refit(alphas[chosen] / alphas.min())):
            fitted = final._attributes(Fit(solution), source.flat_target)
        else:
            fitted = dict(vars(final.fit(scored.whole)))
        if scored.cv_results is not None:
            attributes["cv_results_"] = scored.cv_results
        is_error = self.cv is None and self.scoring is None
        measure, sign = ("mean squared error", -1) if is_error else (SCORE, 1)
        return self._replace_fit(
            source,
            coef_=fitted["coef_"],
            intercept_=fitted["intercept_"],
            solution_=replace(fitted["solution_"], n_passes=source.n_passes),
            alpha_=alpha,
            search=Search.of("alpha", measure, 0.0, alphas, sign * scored.scores.mean(axis=1)),
            best_score_=score,
            **attributes,
        )

    def _choose(self, alphas: np.ndarray, scored: _Scored) -> np.ndarray:
        """The number of each curve's alpha."""
        scores = scored.scores.mean(axis=0)
        if self.cv is not None and np.isnan(scores).all():
            warn(
                f"No alpha has a score, so {type(self).__name__} takes the first, as scikit-learn "
                "does. R² needs 2 rows in each test fold: lower `cv`."
                f"{IN_PYTHON}scoring='neg_mean_squared_error' takes a fold of one row."
            )
            return np.zeros(len(scores), np.intp)
        if not np.isfinite(scores).any(axis=-1).all():
            raise ValueError("No alpha has a finite score. Rescale X and y, or change scoring.")
        errors = -scored.scores if scored.by_row is None else scored.by_row
        return chosen_strengths(self, "alpha", alphas, errors, np.nanargmax(scores, axis=-1))

    def _check_options(self, alphas: np.ndarray, groups: Any) -> None:
        if check.flag(self, "store_cv_results") and self.cv is not None:
            raise ValueError("cv!=None and store_cv_results=True are incompatible. Leave cv=None.")
        if self.cv is not None:
            return
        if self.rule == "1se" and self.scoring is not None:
            raise ValueError(
                "Under leave-one-out `rule='1se'` goes by each row's squared error. Leave out "
                "`scoring`, or set `cv=5`."
            )
        if groups is not None:
            raise ValueError("Leave-one-out takes no account of groups. Pass cv=GroupKFold().")
        if not alphas.min() > 1e-300 * alphas.max(initial=1):
            raise ValueError(
                "Leave-one-out needs `alphas` clearly above 0. Raise them or set `cv`."
            )

    def _leave_one_out(
        self, source: Source, objective: Objective, alphas: np.ndarray, scorer: Scorer
    ) -> _Scored:
        by_squares, curves = self.scoring in self._by_squares, self._curves(source.n_targets)
        keep = bool(self.store_cv_results) or not by_squares or self.rule == "1se"
        found = leave_one_out(source, objective, alphas, keep)
        results = by_row = stored = None
        if keep:
            assert found.residuals is not None
            targets = gathered(source.targets())
            if self.scoring is None:
                results = found.residuals**2 * targets.full_weight()[:, None, None]
            else:
                results = targets.y[:, :, None] - found.residuals
            if self.store_cv_results:
                stored = results[:, 0] if source.flat_target else results
            if self.rule == "1se":
                counted = targets.full_weight() > 0
                by_row = np.stack([results[counted, part].mean(axis=1) for part in curves], axis=1)
        if self.scoring is None:  # scikit-learn averages over the rows, not their weights
            scores = [-found.squares[part].mean(axis=0) / found.n_rows for part in curves]
        elif by_squares:
            scores = self._quadratic(Errors(found.squares / found.weight, found.variance, 2))
        else:
            assert results is not None
            scores = self._score_predictions(results, scorer)
        whole = source if found.moments is None else found.moments
        return _Scored(np.array([scores]), whole, stored, by_row, found.refit)

    def _quadratic(self, found: Errors) -> list[np.ndarray]:
        """The scores of each curve, from its squared errors."""
        (mse, variance, n_rows), curves = found, self._curves(len(found.mse))
        return [quadratic_scores(self.scoring, Errors(mse[t], variance[t], n_rows)) for t in curves]

    def _folds(
        self, source: Source, objective: Objective, alphas: np.ndarray, scorer: Scorer, groups: Any
    ) -> _Scored:
        weakest = at_strength(objective, alphas.min())
        tall = choose_method(source, weakest) == "cholesky"
        folds = SquaredErrorFolds(source, self._splits(scorer.source, groups), tall, weakest)
        reads_rows = scorer.classes is not None or self.scoring not in self._by_squares
        trials = cross_validate(
            folds,
            lambda fold: Fits(*ridge_path(fold.train, objective, alphas)),
            lambda fold, fits: self._score_fold(fold, fits, alphas, scorer),
            n_jobs=1 if reads_rows or not isinstance(folds.whole, Moments) else source.n_jobs,
        )
        return _Scored(trials.scores, folds.whole)


def ridge_like(model: LinearModel, alpha: Any, factors: Any, *names: str) -> Ridge:
    """A Ridge with the model's intercept, scaling and threads, and these other parameters."""
    shared = {name: getattr(model, name) for name in ("standardize", "n_jobs", *names)}
    return Ridge(alpha, fit_intercept=check.intercept(model), penalty_factor=factors, **shared)


class _Predictions(RegressorMixin, BaseEstimator):
    """Lets a scorer judge predictions that are made already."""

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X


@with_parameters
class RidgeCV(MultiOutputMixin, LinearRegressor, RidgeSearch):
    """`Ridge`, with alpha chosen by cross-validation.

    Parameters
    ----------
    scoring : str or callable, optional
        By default the negative mean squared error for leave-one-out, and R² for folds. Those and
        the root mean squared error take constant memory; other scores see the predictions.
    cv : int, splitter or iterable of (train, test), optional
        By default exact leave-one-out, in two passes for all alphas. Folds take one.
    gcv_mode : "auto", "svd" or "eigen", optional
        Checked, and without effect: the decomposition follows the data's shape and condition.
    alpha_per_target : bool
        Choose an alpha for each column of y.

    Attributes
    ----------
    alpha_, best_score_ : float, or arrays of shape (n_targets,) under `alpha_per_target`
        The strength that was chosen, and its mean score.

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 6, 5]
    >>> print(fr.RidgeCV(alphas=[0.01, 1, 100]).fit(X, y).alpha_)
    1.0
    """

    gcv_mode: str | None = None
    alpha_per_target: bool = False
    _by_squares = QUADRATIC

    def _check_options(self, alphas: np.ndarray, groups: Any) -> None:
        check.choice(self, "gcv_mode", (None, "auto", "svd", "eigen"))
        check.flag(self, "alpha_per_target")
        super()._check_options(alphas, groups)

    def _curves(self, n_targets: int) -> list[slice]:
        apart = self.alpha_per_target and n_targets > 1
        return [slice(t, t + 1) for t in range(n_targets)] if apart else [slice(None)]

    def _splits(self, rows: Source, groups: Any) -> Iterator[Split]:
        return split_rows(rows, plain_cv(self.cv, rows.n_rows), groups)

    def _score_predictions(self, predicted: np.ndarray, scorer: Scorer) -> Any:
        targets = gathered(scorer.source.targets())

        def scores_of(part: slice) -> list[float]:
            t = part.start or 0 if part.stop or scorer.source.flat_target else part
            each = np.moveaxis(predicted[:, t], -1, 0)
            return [scorer(_Predictions(), own, targets.y[:, t], targets.weight) for own in each]

        return list(map(scores_of, self._curves(targets.y.shape[1])))

    def _score_fold(self, fold: Fold, fits: Fits, alphas: np.ndarray, scorer: Scorer) -> Any:
        if self.scoring in QUADRATIC:
            return self._quadratic(errors(fold.test, fits, fold.train))

        def scores_of(part: slice) -> list[float]:
            t = part.start or 0 if part.stop or len(fits.coef) == 1 else part
            models = (
                candidate(Ridge(alpha), fits.coef[t, a], fits.intercept[t, a])
                for a, alpha in enumerate(alphas)
            )
            return scorer.on_fold(models, fold.split, target=part.start)

        return list(map(scores_of, self._curves(len(fits.coef))))
