"""What every linear estimator shares: reading its input, keeping its columns, and predicting.

A fit computes first and assigns last, so a failure leaves the model as it was.
"""

import warnings
from inspect import signature
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import (
    ConvergenceWarning,
    DataConversionWarning,
    NotFittedError,
    UndefinedMetricWarning,
)

from fastreg.data import as_source
from fastreg.data.block import frozen
from fastreg.data.design.coding import Coding, require_same_categories
from fastreg.data.design.survey import require_coded
from fastreg.data.inputs.arrays import is_plain, require_same_columns
from fastreg.data.predictions import Finish, predict, unchanged
from fastreg.data.source import BLOCK_SIZE, Source, refuse_offset
from fastreg.data.threads import count_threads
from fastreg.data.views.relabelled import holding_first_levels
from fastreg.estimators import parameters as check
from fastreg.kernels.rows import margins
from fastreg.solvers.cross_validation.driver import Fits
from fastreg.solvers.cross_validation.squared_error import Errors, errors_on_rows
from fastreg.solvers.solution import Solution, Status
from fastreg.solvers.statistics.column_stats import NO_WEIGHT
from fastreg.solvers.statistics.moments import Moments

_UNKNOWN_LEVELS = "error", "ignore"


class Estimator(BaseEstimator):
    """Remembers the columns that it was fitted on."""

    n_features_in_: int
    feature_names_in_: np.ndarray

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle lacks the parameters that were added since. They take their defaults."""
        parameters = signature(type(self)).parameters.values()
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        super().__setstate__(defaults | state)

    def _require_known_columns(self, data: Source | Moments) -> None:
        names = self.__dict__.get("feature_names_in_")
        require_same_columns(names, data.column_names, "X")
        name = type(self).__name__
        if data.n_columns != self.n_features_in_:
            raise ValueError(
                f"X has {data.n_columns} features, but {name} is expecting {self.n_features_in_} "
                "features as input. Pass the columns that it was fitted on."
            )
        if names is not None and data.column_names is None:
            message = (
                f"X does not have valid feature names, but {name} was fitted with feature names"
            )
            warnings.warn(message, stacklevel=4)
        elif names is None and data.column_names is not None:
            message = f"X has feature names, but {name} was fitted without feature names"
            warnings.warn(message, stacklevel=4)

    def _filled(self, source: Source) -> Source:
        """New rows, whose blanks take the values that they took in the fit."""
        return source.with_fill_values(self.__dict__.get("fill_values_"))

    def _require_state(self, method: str) -> None:
        if self.__dict__.get("predicts_only_"):
            raise ValueError(
                f"{method} needs what save(..., state=False) left out of this "
                f"{type(self).__name__}. Fit it again, and save it with state=True."
            )

    def _replace_fit(self, data: Source | Moments, **attributes: Any) -> Self:
        """Drop the earlier fit, and keep these attributes and the columns of `data`."""
        if isinstance(data, Source) and (fill_values := data.fill_values()) is not None:
            attributes["fill_values_"] = fill_values
        state = self.__dict__
        for name in [name for name in state if name.endswith("_") and not name.startswith("__")]:
            del state[name]
        state.update(attributes, n_features_in_=data.n_columns)
        if data.column_names is not None:
            self.feature_names_in_ = data.column_names
        if data.coding is not None:
            state["_coding_"] = data.coding
        return self


def dense(coef: Any) -> Any:
    """A `coef_` as it was before any `sparsify`."""
    return coef if type(coef) is np.ndarray or not sp.issparse(coef) else coef.toarray()


def source_from(owner: Any, X: Any, y: Any = None, sample_weight: Any = None) -> Source:
    """The Source of these arguments, read as the `n_jobs` and `verbose` of `owner` say."""
    if isinstance(X, Moments):
        raise TypeError(f"{type(owner).__name__} needs rows here, not Moments. Pass X itself.")
    count_threads(owner.n_jobs)
    source = as_source(X, y, sample_weight)
    if not hasattr(owner, "fitted_offset_"):
        refuse_offset(source, type(owner).__name__)
    n_jobs = source.n_jobs if owner.n_jobs is None else owner.n_jobs
    return source.configured(n_jobs, bool(owner.verbose) or source.verbose)


def training_source(owner: Any, X: Any, y: Any, sample_weight: Any) -> Source:
    """It must have a y. Its categories are found, if `owner` takes any, and no level is held."""
    source = source_from(owner, X, y, sample_weight).spooled(at_once=False)
    if not source.n_targets:
        raise ValueError(
            f"{type(owner).__name__} requires y to be passed, but the target y is None. "
            "Pass y, or a Source that carries one."
        )
    return with_categories(owner, source)


def with_categories(owner: Any, source: Source) -> Source:
    """The same rows, with the categories that `owner` takes."""
    if hasattr(owner, "handle_unknown"):
        check.choice(owner, "handle_unknown", _UNKNOWN_LEVELS)
    if hasattr(owner, "categorical"):
        return source.categorised(owner.categorical)
    if source.coding is not None:
        raise ValueError(f"{type(owner).__name__} takes no categories. Leave them out.")
    return source


def training_data(owner: Any, X: Any, y: Any, sample_weight: Any) -> Source | Moments:
    """As `training_source`, for what can be fitted from Moments too."""
    if not isinstance(X, Moments):
        return training_source(owner, X, y, sample_weight)
    if y is not None or sample_weight is not None or not X.n_targets:
        raise ValueError(
            "Moments carry their own y and weights. Build them with "
            "Moments.from_data(X, y, sample_weight), and pass them alone."
        )
    require_coded(X, getattr(owner, "categorical", None))
    return X


def with_one_target(source: Source, remedy: str) -> Source:
    if source.n_targets > 1:
        raise ValueError(f"y should be a 1d array, but has {source.n_targets} columns. {remedy}")
    if not source.flat_target:
        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
        warnings.warn(message, DataConversionWarning, stacklevel=3)
    return source


def read_like(owner: Any, coding: Coding | None, source: Source) -> Source:
    """New rows, with the levels of a fit, and the `handle_unknown` of `owner`."""
    if coding is None:
        require_same_categories(None, source.coding)
        return source
    ignore = check.choice(owner, "handle_unknown", _UNKNOWN_LEVELS) == "ignore"
    return source.with_coding(coding.changed(ignore_unknown=ignore))


def with_more_levels(known: Coding, source: Source) -> Source:
    """Further rows, read with the levels so far and any new ones."""
    source = source.spooled(at_once=False).categorised(known)
    assert source.coding is not None
    return source.with_coding(known.merged(source.coding))


class CodedModel(Estimator):
    """It has a coefficient for each numeric column, and for each level of a category."""

    coef_: np.ndarray
    _coding_: Coding  # only a fit with categories has one

    @property
    def coef_names_(self) -> np.ndarray:
        """The name of each coefficient: `age` for a number, and `region[north]` for a level."""
        self._require_fitted()
        if "_coding_" in self.__dict__:
            return self._coding_.feature_names.copy()
        width = np.shape(self.coef_)[-1] if hasattr(self, "coef_") else self.n_features_in_
        unnamed = [f"x{j}" for j in range(width)]
        return np.array(getattr(self, "feature_names_in_", unnamed), object)

    @property
    def categories_(self) -> dict[Any, np.ndarray]:
        """The levels of each categorical column, by its name or else its number."""
        self._require_fitted()
        if "_coding_" not in self.__dict__:
            return {}
        names, levels = self._coding_.column_names, self._coding_.levels
        return {j if names is None else names[j]: own.listed() for j, own in levels.items()}

    def _require_fitted(self) -> None:
        if not hasattr(self, "coef_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _test_source(self, X: Any) -> Source:
        raise NotImplementedError


class LinearModel(CodedModel):
    n_jobs: int | None
    verbose: int
    intercept_: Any
    solution_: Solution

    def _source(self, X: Any, y: Any = None, sample_weight: Any = None) -> Source:
        return source_from(self, X, y, sample_weight)

    def _training_source(self, X: Any, y: Any, sample_weight: Any) -> Source:
        source = training_source(self, X, y, sample_weight).spooled(at_once=True)
        if source.coding is None or not self._holds_levels():
            return source
        return holding_first_levels(source, check.flag(self, "fit_intercept"))

    def _holds_levels(self) -> bool:
        """Whether nothing but a level held at 0 would tell a category from the intercept."""
        given = vars(self)
        bounded = any(given.get(name) is not None for name in ("lower_bounds", "upper_bounds"))
        return not (np.any(given.get("alpha", 1.0)) or given.get("positive") or bounded)

    def _with_more_levels(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, ...]:
        """The arguments of a `partial_fit`, read with the levels so far and any new ones."""
        self._require_state("partial_fit")
        known = self.__dict__.get("_coding_")
        if (known is None and "fill_values_" not in self.__dict__) or isinstance(X, Moments):
            return X, y, sample_weight
        source = self._source(X, y, sample_weight)
        self._require_known_columns(source)
        source = source if known is None else with_more_levels(known, source)
        return self._filled(source), None, None

    def _warn_unless_converged(self, solution: Solution, names: np.ndarray | None = None) -> None:
        """Call it before keeping the fit, in case warnings are errors."""
        if solution.status not in (Status.CONVERGED, Status.AVERAGED):
            message = f"{type(self).__name__} {solution.explain(names)}"
            warnings.warn(message, ConvergenceWarning, stacklevel=4)

    def _coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        """`coef_` as (k, p) and `intercept_` as (k,). Users may have assigned either."""
        self._require_fitted()
        coef = frozen(np.atleast_2d(dense(self.coef_)), np.float64)
        if not (np.isfinite(coef).all() and np.isfinite(self.intercept_).all()):
            raise ValueError("coef_ or intercept_ holds NaN or infinity. Fit the model again.")
        return coef, frozen(np.zeros(len(coef)) + self.intercept_)

    def _test_source(self, X: Any, y: Any = None, sample_weight: Any = None) -> Source:
        self._require_fitted()
        source = self._source(X, y, sample_weight)
        if "n_features_in_" not in self.__dict__:
            return source
        self._require_known_columns(source)
        return self._filled(read_like(self, self.__dict__.get("_coding_"), source))

    def _takes_plainly(self, X: Any) -> bool:
        """Whether X is a few rows of the fitted columns, with nothing to convert or warn about."""
        p = self.__dict__.get("n_features_in_", 0)
        return (
            p > 0
            and is_plain(X, 2**14 // p, p)
            and "feature_names_in_" not in self.__dict__
            and "_coding_" not in self.__dict__
            and (self.n_jobs is None or count_threads(self.n_jobs) > 0)
        )

    def _margins(self, X: Any, finish: Finish = unchanged) -> Any:
        if self._takes_plainly(X) and type(self.__dict__.get("coef_")) is np.ndarray:
            coef, intercept = frozen(self.coef_, np.float64), frozen(self.intercept_, np.float64)
            coef, intercept = coef[None] if coef.ndim == 1 else coef, intercept.ravel()
            if coef.shape == (len(intercept), X.shape[1]) and len(X) * len(coef) <= BLOCK_SIZE:
                out = np.empty((len(X), len(coef)))
                if margins(frozen(X), coef, intercept, out):  # if not, the long way says why
                    return finish(out)
        return predict(self._test_source(X), *self._coefficients(), finish)

    def summary(self, level: float = 0.95, *args: Any, **options: Any) -> Any:
        """Only unpenalised fits have standard errors."""
        raise ValueError(
            f"{type(self).__name__} has no summary: a penalty, like stopping early, pulls the "
            "coefficients towards zero, so the usual standard errors and p-values would be wrong. "
            "Use `LinearRegression`, `LogisticRegression(C=np.inf)`, or a GLM with `alpha=0`."
        )


def holds_levels(model: LinearModel) -> bool:
    """Whether its fit holds the first level of each category at 0."""
    return model._holds_levels()


def rows_to_predict(model: CodedModel, source: Source) -> Source:
    """`source` as the model reads it: with the fit's levels, and its values for blanks."""
    return model._test_source(source)


def regression_attributes(solution: Solution, flat_target: bool) -> dict[str, Any]:
    """`coef_`, `intercept_` and `solution_`, shaped as scikit-learn shapes them."""
    coef, intercept = solution.coef.copy(), solution.intercept.copy()
    if flat_target:
        coef, intercept = coef[0], intercept[0]
    return {"coef_": coef, "intercept_": intercept, "solution_": solution}


def _flat(margins: np.ndarray) -> np.ndarray:
    return margins.ravel()


class LinearRegressor(RegressorMixin, LinearModel):
    def predict(self, X: Any) -> Any:
        """`X @ coef_.T + intercept_`, computed a block at a time. X may be a Source."""
        self._require_fitted()
        return self._margins(X, _flat if np.ndim(self.coef_) == 1 else unchanged)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R², averaged over the targets, in one pass and constant memory. X may be a Source."""
        source = self._test_source(X, y, sample_weight)
        coef, intercept = self._coefficients()
        if (source.n_targets, source.n_features) != coef.shape:
            raise ValueError(
                f"The model has {len(coef)} targets and {coef.shape[1]} features, but the data has "
                f"{source.n_targets} and {source.n_features}. Pass X and y as in fit."
            )
        fits = Fits(coef[:, None], intercept[:, None])
        return float(r_squared(errors_on_rows(source, fits, NO_WEIGHT))[0])


def r_squared(errors: Errors) -> np.ndarray:
    """Each model's mean over the targets. A constant target scores 1 if met, and otherwise 0."""
    if errors.n_rows < 2:
        message = "R^2 score is not well-defined with less than two samples."
        warnings.warn(message, UndefinedMetricWarning, stacklevel=3)
        return np.full(errors.mse.shape[1], np.nan)
    mse, variance = errors.mse, errors.variance[:, None]
    return 1 - np.divide(mse, variance, out=(mse > 0) * 1.0, where=variance > 0).mean(axis=0)
