"""Generalised linear models: Poisson, gamma, Tweedie, and any family with any link."""

from collections.abc import Collection
from copy import copy
from dataclasses import field, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.exceptions import ConvergenceWarning

from fastreg.data.device import doubted
from fastreg.data.source import Source
from fastreg.data.storage import Coefficients
from fastreg.estimators import absorbing, smoothing
from fastreg.estimators import parameters as check
from fastreg.estimators.base import LinearModel, regression_attributes
from fastreg.estimators.declaring import with_parameters
from fastreg.estimators.inputs import glancing, offset_from
from fastreg.estimators.new_rows import new_source
from fastreg.estimators.per_feature import require_norms, shared_terms
from fastreg.estimators.summary import likelihood_state, likelihood_summary
from fastreg.messages import warn
from fastreg.solvers.glm.fit import MAX_ITER, TOLERANCE, solve_glm
from fastreg.solvers.glm.null import explained_share
from fastreg.solvers.glm.theta import best_family, is_settled
from fastreg.solvers.losses import Loss
from fastreg.solvers.losses.families import (
    FAMILIES,
    Family,
    NegativeBinomial,
    asks_for_theta,
    family_named,
    tweedie,
)
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Solution

_SOLVERS = ("auto", "lbfgs", "newton-cholesky", "irls-ls", "irls-cd")
_MOST_FITS = 25  # in the search for theta


@np.errstate(over="ignore", under="ignore")
def _means(family: Loss, margins: np.ndarray) -> np.ndarray:
    means = family.mean(margins.ravel())
    if doubted(~np.isfinite(means).all()):
        raise ValueError(
            f"A prediction overflows, at a margin of {margins.max():g}. Check X and the offset for "
            "huge values; an exposure goes in as its logarithm."
        )
    return means


@with_parameters
class GlmModel(RegressorMixin, LinearModel):
    """What a fit and a cross-validated fit share.

    Parameters
    ----------
    solver : str
        It chooses a route to this optimum in scikit-learn and glum; here the data's shape does.

    Attributes
    ----------
    family_ : Loss
        The family and link that were fitted.
    n_iter_, fitted_offset_
    """

    l1_ratio: Any = 0.0
    groups: Any = None
    group_weights: Any = None
    solver: str = "auto"
    tol: float = TOLERANCE
    max_iter: int = MAX_ITER
    family_: Loss = field(init=False)
    _weights_of_groups = "group_weights"
    _if_several_targets = "Fit a model to each."
    _takes: ClassVar[Collection[str]] = "offset", "device"
    summary = likelihood_summary

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        try:
            tags.target_tags.positive_only = not self._family().accepts(np.array([-1.0]))[0]
        except ValueError:  # `fit` reports it
            return tags
        return tags

    def _family(self) -> Loss:
        raise NotImplementedError

    def _settings(self) -> tuple[float, int]:
        """`tol` and `max_iter`. `solver` only names a route to the optimum."""
        check.choice(self, "solver", _SOLVERS)
        return check.number(self, "tol"), check.count(self, "max_iter", 0)

    def _objective(self, source: Source, alpha: float, l1_ratio: float) -> Objective:
        return Objective(
            loss=self._family(),
            averaged=True,
            l1=alpha * l1_ratio,
            l2=alpha * (1 - l1_ratio),
            **shared_terms(self, source),
        )

    def _attributes(
        self, solution: Solution, objective: Objective, source: Source, kept: Any = None
    ) -> dict[str, Any]:
        """The attributes of every fit. What `summary` needs may take a pass, if not `kept`."""
        self._warn_unless_converged(solution, source.feature_names)
        family = objective.loss if isinstance(objective.loss, Family) else None
        summary_state = kept or likelihood_state(self, source, family, objective, solution)
        solution = replace(solution, n_passes=source.n_passes)
        return {
            **regression_attributes(solution, flat_target=True),
            **summary_state,
            "family_": objective.loss,
            "n_iter_": solution.n_iter,
        }

    def _fitted_family(self) -> Loss:
        self._require_fitted()
        return self.__dict__.get("family_") or self._family()  # `coef_` may have been assigned

    def predict(self, X: Any, *, offset: Any = None, exposure: Any = None) -> Any:
        """The mean of y, computed a block at a time. X may be a Source, or a dict of one row."""
        finish = partial(_means, self._fitted_family())
        return self._margins(X, finish, offset_from(offset, exposure))

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        exposure: Any = None,
    ) -> float:
        """D², the share of the null deviance that is explained. The null model keeps the offset."""
        family, (coef, intercept) = self._fitted_family(), self._coefficients()
        source = self._test_source(X, y, sample_weight, offset_from(offset, exposure))
        if (source.n_targets, source.n_features) != coef.shape:
            raise ValueError(f"score needs {coef.shape[1]} features and one y for each row.")
        return explained_share(family, source, coef, intercept)


@with_parameters
class GlmRegressor(GlmModel):
    """A generalised linear model at one strength.

    Parameters
    ----------
    alpha : float
        The penalty's strength. 0 or None gives the maximum of the likelihood, and a `summary`.

    Attributes
    ----------
    fixed_effects_, edf_, smoothing_
    """

    alpha: float | None = 1.0
    warm_start: bool = False
    absorb: Any = None
    _takes = *GlmModel._takes, "smooths"

    fixed_effects_ = property(absorbing.fixed_effects)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        exposure: Any = None,
    ) -> Self:
        """The model, fitted to arrays or a Source. A stream is replayed for each pass.

        y, `sample_weight`, `offset` and `exposure` each have a value for each row, or are the name
        of a column of X. An exposure is an offset of its logarithm.
        """
        return self._fit(X, y, sample_weight, offset_from(offset, exposure))

    @glancing
    def _fit(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> Self:
        alpha = 0.0 if self.alpha is None else check.number(self, "alpha")
        l1_ratio, (tol, max_iter) = check.number(self, "l1_ratio", 0, 1), self._settings()
        family = self._family()  # a wrong name should cost no pass
        if absorbing.absorbed_columns(self):
            source, fit = absorbing.fit_glm(self, family, alpha, X, y, sample_weight, offset)
            kept = {"family_": family, "penalised": alpha > 0}
            return self._replace_absorbed_fit(source, fit, offset=offset, **kept)
        require_norms(self, l1_ratio or not alpha)
        source = self._training_source(X, y, sample_weight, offset).counted()
        objective, smooths = self._objective(source, alpha, l1_ratio), None
        start = self._warm_start((1, source.n_features))
        if smoothing.has_smooths(source):
            solution, smooths = smoothing.fit_glm(source, objective, tol, max_iter)
        else:
            solution = solve_glm(source, objective, tol=tol, max_iter=max_iter, start=start)
        attributes = self._attributes(solution, objective, source, smooths)
        return self._replace_fit(source, offset, **attributes)


@with_parameters
class PoissonRegressor(GlmRegressor):
    """Counts and rates, with the log link. The objective is that of `GeneralizedLinearRegressor`.

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0], [1], [2], [3]], [1, 2, 4, 8]
    >>> fr.PoissonRegressor(alpha=0).fit(X, y).predict([[4]]).round(2)
    array([16.])
    """

    def _family(self) -> Loss:
        return FAMILIES["poisson"]


@with_parameters
class GammaRegressor(GlmRegressor):
    """Positive amounts, with the log link. The objective is that of `GeneralizedLinearRegressor`.

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0], [1], [2], [3]], [1, 2, 4, 8]
    >>> fr.GammaRegressor(alpha=0).fit(X, y).predict([[4]]).round(2)
    array([16.])
    """

    def _family(self) -> Loss:
        return FAMILIES["gamma"]


@with_parameters
class TweedieRegressor(GlmRegressor):
    """A y whose variance grows as `mean**power`.

    The objective is that of `GeneralizedLinearRegressor`.

    Parameters
    ----------
    power : float
        0 is normal, 1 Poisson, 2 gamma and 3 inverse Gaussian. Between 1 and 2, y may be 0.
    link : "auto", "identity" or "log"
        "auto" is the log link if `power` is above 0.

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0], [1], [2], [3]], [1, 2, 4, 8]
    >>> fr.TweedieRegressor(power=1.5, alpha=0).fit(X, y).predict([[4]]).round(2)
    array([16.])
    """

    power: float = 0.0
    link: str = "auto"

    def _family(self) -> Loss:
        link = check.choice(self, "link", ("auto", "identity", "log"))
        return family_named(tweedie(check.number(self, "power", -np.inf, above=True)), link)


@with_parameters
class GeneralizedLinearRegressor(GlmRegressor):
    """Minimise half the weighted mean of the unit deviance, plus

        alpha * sum(factor * (l1_ratio * abs(coef) + (1 - l1_ratio) / 2 * coef**2))

    The intercept is never penalised.

    Parameters
    ----------
    own_penalty : Penalty, optional
        Your own, in place of the one above. It brings its own strength, so `alpha` stays 0.

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0], [1], [2], [3]], [1, 2, 4, 8]
    >>> model = fr.GeneralizedLinearRegressor(family="poisson", upper_bounds=0.5)
    >>> model.fit(X, y).coef_
    array([0.5])
    """

    alpha: float | None = 0.0
    family: str | Loss = "normal"
    link: str = "auto"
    lower_bounds: Any = None
    upper_bounds: Any = None
    own_penalty: Any = None

    def _has_strength(self) -> bool:
        return self.own_penalty is not None or super()._has_strength()

    def _family(self) -> Loss:
        first = "negative.binomial" if asks_for_theta(self.family) else self.family
        return family_named(first, self.link)

    def _fit(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> Self:
        """To estimate theta, it and the coefficients are fitted in turn, as in R's `glm.nb`."""
        if not asks_for_theta(self.family):
            return super()._fit(X, y, sample_weight, offset)
        trial, family, n_passes = copy(self), self._family(), 0
        for _ in range(_MOST_FITS):
            trial.family = family
            trial._fit(X, y, sample_weight, offset)
            # A row without weight may have a level that the fit has dropped.
            rows = new_source(trial, X, y, sample_weight, offset, ignore_unknown=True).counted()
            family = best_family(rows, trial.family, Coefficients(*trial._coefficients()))
            n_passes += trial.solution_.n_passes + rows.n_passes
            if is_settled(trial.family, family):
                break
            trial.warm_start = not absorbing.absorbed_columns(self)
        else:
            message = f"theta still moves after {_MOST_FITS} fits. Give it as a number."
            warn(message, ConvergenceWarning)
        if not isinstance(family, NegativeBinomial):
            message = (
                "y is not overdispersed, so theta is 0 and the fit is Poisson's. Use 'poisson'."
            )
            warn(message, ConvergenceWarning)
        trial.family, trial.warm_start = self.family, self.warm_start
        trial.solution_.n_passes = n_passes
        self.__dict__ = trial.__dict__
        return self
