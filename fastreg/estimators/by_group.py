"""ByGroup: one model for each group of rows."""

import warnings
from dataclasses import field
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin, clone, is_classifier
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from fastreg.data.block import frozen
from fastreg.data.design.levels import Levels
from fastreg.data.source import Source
from fastreg.data.tables.labels import plain
from fastreg.estimators import parameters as check
from fastreg.estimators.base import Estimator, LinearModel, holds_levels, r_squared
from fastreg.estimators.declaring import with_parameters
from fastreg.estimators.elastic_net import ElasticNet, Lasso
from fastreg.estimators.group_predictions import (
    NOT_FITTED,
    SeparateModels,
    by_label,
    for_every_row,
    linear_predictions,
    score_stats,
    with_known_levels,
)
from fastreg.estimators.inputs import further_data, inputs_of, offset_from, training_source
from fastreg.estimators.least_squares import LinearRegression, Ridge
from fastreg.estimators.new_rows import UNUSED, new_source
from fastreg.estimators.separate_fits import fit_separately
from fastreg.estimators.smoothing import has_smooths
from fastreg.messages import IN_PYTHON, warn
from fastreg.solvers.cross_validation.squared_error import Errors
from fastreg.solvers.elastic_net.quadratic import MAX_ITER, TOLERANCE
from fastreg.solvers.small_fits.group_moments import GroupMoments
from fastreg.solvers.small_fits.groups import fit_groups
from fastreg.solvers.solution import Solution, Status
from fastreg.solvers.statistics.column_stats import NO_WEIGHT, ColumnStats, resolved_variance
from fastreg.solvers.statistics.moments import Moments
from fastreg.solvers.takes import require_taken

_AS_ASKED = Status.CONVERGED, Status.AVERAGED, Status.STOPPED_EARLY
_STOPPED_SHORT = [status.value for status in Status if status not in _AS_ASKED]


def refuse_absorb(estimator: Any, taker: str) -> None:
    """Raise for `absorb`: small fits share one set of columns, and have no effects of their own."""
    if getattr(estimator, "absorb", None) is not None:
        raise ValueError(f"{taker} cannot absorb effects. Pass those columns in `categorical`.")


def _from_moments(model: "ByGroup") -> bool:
    return type(model.estimator) in (LinearRegression, Ridge, Lasso, ElasticNet)


@with_parameters
class ByGroup(MetaEstimatorMixin, Estimator):
    """Fit `estimator` to each group of rows, as if to that group alone.

    LinearRegression, Ridge, Lasso and ElasticNet take one pass for all groups. Any other estimator,
    or several targets, is fitted group by group on the threads.

    Parameters
    ----------
    estimator : estimator
        What each group gets a copy of. It may be one of scikit-learn's.

    Attributes
    ----------
    groups_ : array
        The labels, sorted. The arrays below have a row for each.
    coef_, intercept_ : array
        The models. They are NaN for a group that has none.
    n_rows_ : array
        The rows of each group.
    status_, gap_ : array
        As in a Solution. A group that the estimator refuses is "constant" if it has a single
        value of y, which it then predicts, and otherwise "not fitted".
    score_, r_squared_ : array
        Two names for the estimator's own `score` on the group's rows: R², D² or accuracy.
    stderr_, intercept_stderr_ : array
        For least squares. Infinite where the rows do not determine a coefficient, and NaN where
        they leave no degrees of freedom.
    coef_names_, categories_ : array, dict
        The features' names, and the levels of all the groups together.
    classes_ : array
        A classifier's classes, of all the groups together.
    estimators_ : list
        The fitted models, where they were fitted one by one. A refused group has None.
    group_column_ : str or None
        The column that held the groups.
    fitted_offset_

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[1], [2], [1], [2]], [2, 4, 3, 6]
    >>> fr.ByGroup(fr.LinearRegression()).fit(X, y, groups=["a", "a", "b", "b"]).coef_.round(6)
    array([[2.],
           [3.]])
    """

    estimator: Any = field(kw_only=False)
    verbose: int = False
    coef_: np.ndarray = field(init=False)
    groups_: np.ndarray = field(init=False)
    intercept_: np.ndarray = field(init=False)
    score_: np.ndarray = field(init=False)
    status_: np.ndarray = field(init=False)
    estimators_: list[Any] = field(init=False)
    classes_: np.ndarray = field(init=False)
    group_column_: str | None = field(init=False)
    _takes = ("offset",)  # its estimator may refuse it

    coef_names_, categories_ = LinearModel.coef_names_, LinearModel.categories_

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)

    def _check_groups(self, X: Any, groups: Any) -> None:
        if groups is None and "group" not in getattr(X, "extra_names", ()):
            raise ValueError("ByGroup needs groups=: a label for each row, or a column's name.")
        refuse_absorb(self.estimator, "ByGroup")

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        offset: Any = None,
        exposure: Any = None,
    ) -> Self:
        """The fitted model. `groups` has a label for each row, or names a column of X."""
        self._check_groups(X, groups)
        offset = offset_from(offset, exposure)
        source = training_source(self, X, y, sample_weight, offset, groups)
        is_plain = not (has_smooths(source) or self._holds_by_formula(source))
        if _from_moments(self) and source.flat_target and is_plain:
            fitted, refusals = self._solved(source, GroupMoments.empty(source.n_features))
        else:
            fitted, refusals = fit_separately(self.estimator, source)
        return self._keep(source, groups, fitted | {"offset": offset}, refusals)

    @available_if(_from_moments)
    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None
    ) -> Self:
        """The model with these rows added. It equals `fit` on all rows so far, in any chunks."""
        self._require_state("partial_fit")
        groups = getattr(self, "group_column_", None) if groups is None else groups
        self._check_groups(X, groups)
        if not isinstance(source := further_data(self, X, y, sample_weight, groups), Source):
            raise TypeError("ByGroup needs rows here, not Moments. Pass X itself.")
        moments, known = self._fitted_.group_moments, inputs_of(self).coding
        if not hasattr(self, "groups_"):
            moments = GroupMoments.empty(source.n_features)
        if moments is None or not source.flat_target:
            raise ValueError(
                "ByGroup's partial_fit needs y as a vector, and a model that kept its moments. "
                "Fit all the rows at once."
            )
        if self._holds_by_formula(source):
            raise ValueError(
                "ByGroup's partial_fit takes an unpenalised formula only of numbers and categories "
                "without a base. Fit all the rows at once."
            )
        if known and source.coding:
            moments = moments.moved(known.places_in(source.coding), source.n_features)
        return self._keep(source, groups, *self._solved(source, moments))

    def _holds_by_formula(self, source: Source) -> bool:
        """Whether a group must hold more than the first level of each category."""
        if not (source.coding and (formula := source.coding.formula)):
            return False
        has_base = any(f.base is not None for own in formula.columns for f in own.factors)
        return bool(source.coding.products or has_base) and holds_levels(self.estimator, source)

    def _solved(self, source: Source, earlier: GroupMoments) -> tuple[dict[str, Any], list[str]]:
        """The fitted attributes, and why any groups could not be fitted."""
        estimator = self.estimator
        require_taken(type(estimator).__name__, (), source)
        objective = estimator.objective_for(source)
        tol = check.number(estimator, "tol") if isinstance(estimator, ElasticNet) else TOLERANCE
        moments = earlier.added(source)
        if not moments.weight.any():
            raise ValueError(NO_WEIGHT)

        def solve_alone(own: Moments) -> Solution:
            same = {"solver": "auto", "categorical": None, "penalty_factor": objective.factors}
            same |= {"formula": None, "fit_intercept": objective.fit_intercept}
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                return clone(estimator).set_params(**same).fit(own).solution_

        max_iter, held, absent = estimator.max_iter or MAX_ITER, moments, None
        if source.coding is not None and holds_levels(estimator, source):
            held = moments.holding_first_levels(source.coding, objective.fit_intercept)
            absent = (moments.means == 0) & (moments.weight > 0)[:, None]
            absent[:, source.coding.numeric_features] = False
        fits = fit_groups(held, objective, tol, max_iter, solve_alone, source.n_jobs)
        fits.status[moments.weight == 0] = NOT_FITTED
        fitted = {
            f"{name}_": getattr(fits, name) for name in ("coef", "intercept", "gap", "status")
        }
        if fits.stderr is not None:
            fitted |= {"stderr_": fits.stderr[:, :-1], "intercept_stderr_": fits.stderr[:, -1]}
        fitted |= {"groups_": moments.labels, "n_rows_": moments.n_rows, "score_": fits.r_squared}
        empty = moments.labels[moments.weight == 0]
        refusals = [f"In group {plain(label)!r}: {NO_WEIGHT}" for label in empty]
        return fitted | {"group_moments": moments, "absent_levels": absent}, refusals

    def _keep(
        self, source: Source, groups: Any, fitted: dict[str, Any], refusals: list[str]
    ) -> Self:
        status, problems = fitted.get("status_", np.empty(0, object)), []
        if refusals:
            counted = f"{len(refusals):,} of {len(status):,} groups"
            problems.append(f"{counted} have no model. {refusals[0]}")
        has_goal = getattr(self.estimator, "tol", 0) is not None  # or a descent ran set epochs
        if has_goal and len(short := np.flatnonzero(np.isin(status, _STOPPED_SHORT))):
            first, label = Status(status[short[0]]), plain(fitted["groups_"][short[0]])
            problems.append(
                f"{len(short):,} of {len(status):,} groups did not converge. The "
                f"first is {label!r} ({first}). {first.remedy}"
            )
        if problems:
            message = f"{' '.join(problems)}{IN_PYTHON}`status_` tells which."
            warn(message, ConvergenceWarning)
        column = groups if isinstance(groups, str) else None
        return self._replace_fit(source, group_column_=column, **fitted)

    @property
    def r_squared_(self) -> np.ndarray:
        """`score_`, under the name that suits least squares."""
        return self.score_

    def _require_fitted(self) -> None:
        if not hasattr(self, "groups_"):
            raise NotFittedError("This ByGroup is not fitted yet. Call fit first.")

    def _predictor(
        self, X: Any, y: Any, weight: Any, groups: Any, offset: Any, probabilities: bool = False
    ) -> tuple[Source, Any]:
        """The rows, and a function from a block of them to its predictions."""
        self._require_fitted()
        groups = self.group_column_ if groups is None else groups
        self._check_groups(X, groups)
        source = new_source(self, X, y, weight, offset, groups)
        if hasattr(self, "estimators_"):
            classes, constants = getattr(self, "classes_", None), self._fitted_.constants
            models = SeparateModels(self.estimators_, constants, classes, source.coding)
            apply = partial(models.predict, probabilities)
        else:
            require_taken(type(self.estimator).__name__, (), source)
            coef, intercept = frozen(self.coef_, np.float64), frozen(self.intercept_, np.float64)
            n_groups = len(self.groups_)
            if (coef.shape, intercept.shape) != ((n_groups, source.n_features), (n_groups,)):
                raise ValueError("coef_ and intercept_ need a row for each group. Fit again.")
            apply = partial(linear_predictions, coef, intercept)
        absent, coding = self._fitted_.absent_levels, source.coding
        if absent is not None and absent.any() and coding and not coding.ignore_unknown:
            apply = partial(with_known_levels, frozen(absent, np.float64), coding, apply)
        return source, partial(by_label, Levels(self.groups_), apply)

    def predict(
        self, X: Any, *, groups: Any = None, offset: Any = None, exposure: Any = None
    ) -> Any:
        """Each row's prediction by its group's model. `groups` defaults to the column of `fit`."""
        source, predict = self._predictor(X, UNUSED, None, groups, offset_from(offset, exposure))
        return for_every_row(source, predict)

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(
        self, X: Any, *, groups: Any = None, offset: Any = None, exposure: Any = None
    ) -> Any:
        """A column for each of `classes_`. A class that a group never had gets 0."""
        source, predict = self._predictor(
            X, UNUSED, None, groups, offset_from(offset, exposure), probabilities=True
        )
        return for_every_row(source, predict)

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        offset: Any = None,
        exposure: Any = None,
    ) -> float:
        """R², or a classifier's accuracy, over the rows of all groups that have predictions."""
        source, predict = self._predictor(
            X, y, sample_weight, groups, offset_from(offset, exposure)
        )
        classifies = is_classifier(self.estimator)
        if not source.n_targets:
            raise ValueError("score needs y. Pass it, or a Source that carries one.")
        left_out = self.groups_[self.status_ == NOT_FITTED] if hasattr(self, "status_") else []
        measure = partial(score_stats, predict, classifies, Levels(np.asarray(left_out)))
        rows = source.recoded(np.asarray) if classifies else source
        stats = rows.reduce(measure, ColumnStats.merged)
        if not stats.weight:
            raise ValueError(NO_WEIGHT)
        if classifies:
            return float(stats.mean[0])
        k = source.n_targets
        mse = (stats.variance + stats.mean**2)[:k, None]
        variance = resolved_variance(stats.variance, stats.mean)[k:]
        return float(r_squared(Errors(mse, variance, stats.n_rows))[0])

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each group. Its columns have two levels."""
        import pandas as pd

        if np.ndim(getattr(self, "coef_", [])) != 2:
            raise ValueError("to_frame needs a fit with one row of coefficients for each group.")
        held, names = vars(self), ["intercept", *self.coef_names_]
        parts = {"coef": pd.DataFrame(np.c_[self.intercept_, self.coef_], columns=names)}
        if "stderr_" in held:
            errors = np.c_[held["intercept_stderr_"], held["stderr_"]]
            parts["stderr"] = pd.DataFrame(errors, columns=names)
        facts = {"n_rows": "n_rows_", "r_squared": "score_", "gap": "gap_", "status": "status_"}
        if is_classifier(self.estimator):
            facts = {
                "accuracy" if name == "r_squared" else name: own for name, own in facts.items()
            }
        parts["fit"] = pd.DataFrame({name: held[own] for name, own in facts.items() if own in held})
        index = pd.Index(self.groups_, name=self.group_column_ or "group")
        return pd.concat(parts, axis=1).set_axis(index)
