"""What every linear estimator shares: reading its input, keeping its columns, and predicting.

A fit computes first and assigns last, so a failure leaves the model as it was.
"""

from collections.abc import Collection
from dataclasses import field
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, RegressorMixin, is_classifier
from sklearn.exceptions import (
    ConvergenceWarning,
    NotFittedError,
    UndefinedMetricWarning,
)

from fastreg.data.block import frozen
from fastreg.data.design.references import noting_absent
from fastreg.data.predictions import Finish, predict, unchanged
from fastreg.data.source import BLOCK_SIZE, Source
from fastreg.data.tables.row import is_row
from fastreg.estimators import absorbing, exposures, inputs, new_rows, rating
from fastreg.estimators import parameters as check
from fastreg.estimators.declaring import with_parameters
from fastreg.estimators.fitted import Fitted, parted
from fastreg.estimators.intervals import marginal_effects, predict_interval
from fastreg.estimators.migrations import upgraded
from fastreg.estimators.one_row import row_margins
from fastreg.estimators.per_feature import Columns, shared_terms
from fastreg.kernels.rows import margins
from fastreg.messages import warn
from fastreg.solvers.absorb.effects import AbsorbedFit
from fastreg.solvers.cross_validation.driver import Fits
from fastreg.solvers.cross_validation.squared_error import Errors, errors_on_rows
from fastreg.solvers.least_squares import identify
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Solution, Status
from fastreg.solvers.statistics.column_stats import NO_WEIGHT
from fastreg.solvers.statistics.moments import Moments


@with_parameters
class Estimator(BaseEstimator):
    """Remembers the columns that it was fitted on.

    Parameters
    ----------
    n_jobs : int, optional
        Threads; by default every usable core. Results do not depend on it.

    Attributes
    ----------
    n_features_in_ : int
        The columns of X.
    feature_names_in_ : array of str
        Their names, if X had any.
    fill_values_ : array
        What a blank reads as in each column, if the fit imputed.
    """

    n_jobs: int | None = None
    n_features_in_: int = field(init=False)
    feature_names_in_: np.ndarray = field(init=False)
    _fitted_ = Fitted()
    _takes: ClassVar[Collection[str]] = ("device",)  # of the data, as in `require_taken`

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A parameter that a pickle lacks reads as its default, which the class holds."""
        super().__setstate__(upgraded(state))

    @property
    def fill_values_(self) -> np.ndarray:
        """What a blank reads as, in each column of numbers, if the fit imputed."""
        if (values := inputs.inputs_of(self).fill_values) is None:
            raise AttributeError("fill_values_ needs a fit that imputed blanks.")
        return values

    @property
    def fitted_offset_(self) -> bool | str:
        """False, True, or the name of the column that held the fit's offset."""
        if "offset" not in self._takes:
            raise AttributeError(f"{type(self).__name__} takes no offset.")
        return inputs.inputs_of(self).offset

    def _require_state(self, method: str) -> None:
        if self.__dict__.get("predicts_only_"):
            raise ValueError(
                f"{method} needs what save(..., state=False) left out of this "
                f"{type(self).__name__}. Fit it again, and save it with state=True."
            )

    def _replace_fit(self, data: Source | Moments, offset: Any = None, **attributes: Any) -> Self:
        """The model, with these attributes and the columns of `data` in place of any earlier fit.

        A name such as `coef_` is a public result. Any other is a field of `Fitted`.
        """
        results, fields = parted(attributes | inputs.column_attributes(data, offset))
        results["_fitted_"] = Fitted(**fields)
        state = self.__dict__
        for name in [name for name in state if name[-1] == "_" and name[:2] != "__"]:
            del state[name]
        state.update(results)
        return self

    def _update_fit(self, **attributes: Any) -> Self:
        """The model, with these attributes changed. They are named as for `_replace_fit`."""
        results, fields = parted(attributes)
        self.__dict__.update(results, _fitted_=self._fitted_._replace(**fields))
        return self


def dense(coef: Any) -> Any:
    """A `coef_` as it was before any `sparsify`."""
    return coef if type(coef) is np.ndarray or not sp.issparse(coef) else coef.toarray()


def sparsify(model: Any) -> Any:
    """The model, with `coef_` as a sparse array of the same shape. The rest works as before."""
    model._require_fitted()
    model.coef_ = sp.csr_array(model.coef_)
    return model


def densify(model: Any) -> Any:
    """The model, with `coef_` as a NumPy array."""
    model._require_fitted()
    model.coef_ = dense(model.coef_)
    return model


@with_parameters
class LinearModel(Estimator):
    """It has a coefficient for each numeric column, and for each level of a category.

    Parameters
    ----------
    formula : str, optional
        The features as terms of a table's columns, and y if it has a left side, as in
        "log(price) ~ bs(age, df=5) + region*kind". Text is a category. See the page on formulas.
    fit_intercept : bool
        Fit an intercept, which is never penalised.
    standardize : bool
        Penalise the coefficients of unit-variance columns. `coef_` stays in the original units.
    penalty_factor : array, dict or Series, optional
        Multiplies the penalty of each column or feature, or of some by name; 0 leaves it free.
    categorical : "auto", or a list of column names or numbers, optional
        Columns whose levels each get a coefficient, beside those with a category dtype. "auto"
        takes all text. An unpenalised fit, unless by SGD, holds each category's first level at 0.
    handle_unknown : "error" or "ignore"
        Whether a level that `fit` never saw is refused, or adds nothing to a prediction.
    missing : "raise", "drop" or "impute", optional
        What a blank or NaN does, as in `fastreg.read`: raise, which is the default; skip its row;
        or take its column's mean in the training rows, or a level of its own.

    Attributes
    ----------
    coef_ : array of shape (n_features,), or with a row for each target or class
        The coefficients, in the units of X.
    intercept_ : float, or array with an entry for each row of `coef_`
        It is 0 without `fit_intercept`.
    solution_ : Solution
        The solver's gap, status and passes.
    coef_names_, categories_, terms_, aliased_
    """

    formula: str | None = None
    fit_intercept: bool = True
    standardize: bool = False
    penalty_factor: Any = None
    categorical: Any = None
    handle_unknown: str = "error"
    missing: str | None = None
    verbose: int = False
    coef_: np.ndarray = field(init=False)
    intercept_: Any = field(init=False)
    solution_: Solution = field(init=False)
    _if_several_targets: ClassVar[str | None] = None  # the remedy, if y must be one column
    table = rating.table

    @property
    def coef_names_(self) -> np.ndarray:
        """The name of each coefficient: `age` for a number, and `region[north]` for a level."""
        self._require_fitted()
        if absorbing.effects_of(self) is not None:
            return absorbing.panel_of(self).names
        width = np.shape(self.coef_)[-1] if hasattr(self, "coef_") else self.n_features_in_
        return inputs.coefficient_names(self, width)

    @property
    def categories_(self) -> dict[Any, np.ndarray]:
        """The levels of each category that is not absorbed, by its name or else its number."""
        self._require_fitted()
        absorbed = absorbing.factor_names(self)
        return {key: own for key, own in inputs.categories(self).items() if key not in absorbed}

    @property
    def terms_(self) -> dict[str, slice]:
        """The part of `coef_` that each term has. Without a formula, each column is a term."""
        names, coding = self.coef_names_, inputs.inputs_of(self).coding
        if coding is None:
            return {name: slice(j, j + 1) for j, name in enumerate(names)}
        found, stop, absorbed = {}, 0, {*map(str, absorbing.factor_names(self))}
        for j, (name, span) in enumerate(coding.without_instruments().terms.items()):
            if absorbed.isdisjoint([name, str(j)][: 1 + (coding.column_names is None)]):
                found[name] = slice(stop, stop := stop + span.stop - span.start)
        return found

    @property
    def aliased_(self) -> list[str]:
        """The features of an unpenalised formula that earlier ones explain. They are held at 0."""
        self._require_fitted()
        if (coding := inputs.inputs_of(self).coding) is None:
            return []
        by_curves = posterior.aliased if (posterior := self._fitted_.posterior) else ()
        return coding.feature_names[sorted([*coding.aliased, *by_curves])].tolist()

    def _require_fitted(self) -> None:
        if not hasattr(self, "coef_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _training_source(self, X: Any, y: Any, sample_weight: Any, offset: Any = None) -> Source:
        source = inputs.training_source(self, X, y, sample_weight, offset).replayed()
        if self._if_several_targets is not None:
            inputs.with_one_target(source, self._if_several_targets)
        return identified(self, source)

    def _has_strength(self) -> bool:
        """Whether its penalty has a strength above 0, or may have once that is chosen."""
        return bool(np.any(getattr(self, "alpha", 1.0)))

    def _warn_unless_converged(self, solution: Solution, names: np.ndarray | None = None) -> None:
        """Warn of a fit that stopped short. Call it before keeping that: warnings may be errors."""
        if solution.status not in (Status.CONVERGED, Status.AVERAGED):
            message = f"{type(self).__name__} {solution.explain(names)}"
            warn(message, ConvergenceWarning)

    def _replace_fit(self, data: Source | Moments, offset: Any = None, **attributes: Any) -> Self:
        if "exposures" not in attributes:  # `partial_fit` gives None, as it sees only some rows
            attributes["exposures"] = exposures.to_keep(data, attributes)
        return super()._replace_fit(data, offset, **attributes)

    def _replace_absorbed_fit(self, source: Source, fit: AbsorbedFit, **attributes: Any) -> Self:
        results = regression_attributes(
            fit.solution, source.flat_target and not is_classifier(self)
        )
        kept = {"effects": fit.effects, "demeaning": fit.demeaning, "n_iter_": fit.solution.n_iter}
        self._replace_fit(source, **results | kept | attributes)
        inputs.set_coding(self, fit.coding)
        return self

    def _coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        """`coef_` as (k, p) and `intercept_` as (k,). Users may have assigned either."""
        self._require_fitted()
        coef = frozen(np.atleast_2d(dense(self.coef_)), np.float64)
        if not (np.isfinite(coef).all() and np.isfinite(self.intercept_).all()):
            raise ValueError("coef_ or intercept_ holds NaN or infinity. Fit the model again.")
        return absorbing.with_effects(self, coef), frozen(np.zeros(len(coef)) + self.intercept_)

    def _warm_start(self, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray] | None:
        """The last fit's coefficients, if `warm_start` asks for them. They must have this shape."""
        if not (check.flag(self, "warm_start") and hasattr(self, "coef_")):
            return None
        start = self._coefficients()
        if start[0].shape != shape:
            raise ValueError(
                f"warm_start has {start[0].size} coefficients, of shape {start[0].shape}, but this "
                f"X and y need {shape}. Fit without warm_start."
            )
        return start

    def _test_source(
        self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None
    ) -> Source:
        self._require_fitted()
        return new_rows.new_source(self, X, y, sample_weight, offset)

    def _margins(self, X: Any, finish: Finish = unchanged, offset: Any = None) -> Any:
        plain = offset is None and new_rows.takes_plainly(self, X)
        if plain and type(self.__dict__.get("coef_")) is np.ndarray:
            coef, intercept = frozen(self.coef_, np.float64), frozen(self.intercept_, np.float64)
            coef, intercept = coef[None] if coef.ndim == 1 else coef, intercept.ravel()
            if coef.shape == (len(intercept), X.shape[1]) and len(X) * len(coef) <= BLOCK_SIZE:
                out = np.empty((len(X), len(coef)))
                if margins(frozen(X), coef, intercept, out):  # if not, the long way says why
                    return finish(out)
        if is_row(X) and (found := row_margins(self, X, offset)) is not None:
            return finish(found)
        source = self._test_source(X, new_rows.UNUSED, offset=offset)
        return predict(source, *self._coefficients(), finish)

    predict_interval = predict_interval
    marginal_effects = marginal_effects

    def summary(self, level: float = 0.95, *args: Any, **options: Any) -> Any:
        """Raise: only unpenalised fits have standard errors."""
        raise ValueError(
            f"{type(self).__name__} has no summary: a penalty, like stopping early, pulls the "
            "coefficients towards zero, so the usual standard errors and p-values would be wrong. "
            "Use `LinearRegression`, `LogisticRegression(C=np.inf)`, or a GLM with `alpha=0`."
        )


def holds_levels(model: LinearModel, data: Source | Moments | Columns) -> bool:
    """Whether the fit is unpenalised, so that it holds the first level of each category at 0."""
    if data.coding is None:
        return False
    strength, positive = float(model._has_strength()), getattr(model, "positive", False)
    return Objective(l2=strength, positive=positive, **shared_terms(model, data)).is_unpenalised


def identified(model: LinearModel, data: Source | Moments) -> Any:
    """The data of a fit. Without a penalty its absent levels are noted, and first ones held."""
    if data.coding is None or data.coding.held:
        return data
    factors = shared_terms(model, data)["factors"]
    if not Objective(l2=float(model._has_strength()), factors=factors).is_unpenalised:
        return data
    if holds_levels(model, data):  # which bounds prevent
        return identify.identified(data, check.intercept(model))
    return data.with_coding(noting_absent(data.coding, identify.level_sizes(data)))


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
        """`X @ coef_.T + intercept_`, a block at a time. X may be a Source, or a row as a dict."""
        self._require_fitted()
        ndim = coef.ndim if type(coef := self.coef_) is np.ndarray else np.ndim(coef)
        return self._margins(X, _flat if ndim == 1 else unchanged)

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
    """Each model's R², averaged over the targets. A constant target scores 1 if met, or else 0."""
    if errors.n_rows < 2:
        message = "R^2 score is not well-defined with less than two samples."
        warn(message, UndefinedMetricWarning)
        return np.full(errors.mse.shape[1], np.nan)
    mse, variance = errors.mse, errors.variance[:, None]
    return 1 - np.divide(mse, variance, out=(mse > 0) * 1.0, where=variance > 0).mean(axis=0)
