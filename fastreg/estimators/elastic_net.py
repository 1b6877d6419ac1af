"""ElasticNet and Lasso."""

from collections.abc import Callable
from dataclasses import field, replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils.metadata_routing import UNUSED

from fastreg.data.source import Source
from fastreg.estimators import parameters as check
from fastreg.estimators.base import regression_attributes
from fastreg.estimators.declaring import with_parameters
from fastreg.estimators.moments_regressor import MomentsRegressor, Solved
from fastreg.estimators.paths import descent_terms, enet_path, require_gram_of
from fastreg.solvers.elastic_net.path import Path, fit_elastic_net
from fastreg.solvers.elastic_net.quadratic import MAX_ITER, TOLERANCE
from fastreg.solvers.objective import Objective
from fastreg.solvers.statistics.moments import Moments


def elastic_net_attributes(path: Path, index: int, flat_target: bool) -> dict[str, Any]:
    """The fitted attributes at one point of a path, shaped as scikit-learn shapes them."""
    attributes = regression_attributes(path.solution(index), flat_target)
    n_iter, dual_gap = path.n_iter[:, index].tolist(), path.dual_gaps[:, index].copy()
    if len(n_iter) == 1:
        attributes["coef_"], n_iter, dual_gap = attributes["coef_"].ravel(), n_iter[0], dual_gap[0]
    return attributes | {"n_iter_": n_iter, "dual_gap_": dual_gap}


@with_parameters
class ElasticNet(MomentsRegressor):
    """Minimise half the weighted mean squared error plus

        alpha * sum(factor * (l1_ratio * abs(coef) + (1 - l1_ratio) / 2 * coef**2))

    X is never copied or changed, whatever `copy_X` says. `precompute`, `selection` and
    `random_state` choose among routes to the same optimum in scikit-learn; here `solver` does.

    Parameters
    ----------
    tol : float
        The fit ends when the duality gap shows (objective - optimum) / optimum to be at most this.
    max_iter : int
        The most sweeps over the coordinates. For working sets: the most sets, and sweeps of each.
    warm_start : bool
        Start from the last fit's coefficients.
    positive : bool
        Keep every coefficient at 0 or above.
    solver : "auto", "gram" or "working_set"
        One pass for the p x p Moments, or a few passes to find the columns that matter.
    standardize : bool
        Penalise the coefficients of unit-variance columns. `coef_` stays in the original units.
    penalty_factor : array of shape (n_features,), optional
        Multiplies each feature's penalty; 0 leaves it unpenalised.
    n_jobs : int, optional
        Threads; by default every usable core. Results do not depend on it.
    verbose : bool
        Show a progress bar for each pass.
    categorical, handle_unknown
        Which columns are categories, and what an unknown level does. As in `LinearRegression`.

    Attributes
    ----------
    coef_names_, categories_
    coef_, sparse_coef_, intercept_, solution_, n_iter_, n_features_in_, feature_names_in_
    dual_gap_ : float, or array of shape (n_targets,)
        The duality gap in the objective's units. `solution_.gap` is relative.
    """

    alpha: float = field(default=1.0, kw_only=False)
    l1_ratio: float = 0.5
    positive: bool = False
    solver: str = "auto"
    tol: float = TOLERANCE
    max_iter: int = MAX_ITER
    warm_start: bool = False
    precompute: Any = False
    selection: str = "cyclic"
    random_state: Any = None
    copy_X: bool = True
    _results = (*MomentsRegressor._results, "dual_gap_")
    path = staticmethod(enet_path)
    __metadata_request__fit: ClassVar = {"check_input": UNUSED}

    def objective_for(self, data: Source | Moments) -> Objective:
        """What `fit` minimises on this data, from the checked parameters."""
        return self._terms(data)[0]

    def _terms(self, data: Source | Moments) -> tuple[Objective, dict[str, Any]]:
        alpha = check.number(self, "alpha")
        objective, settings = descent_terms(self, data)
        objective.factors_for(data.n_features)
        require_gram_of(data, self.precompute)
        return replace(objective, l1=alpha * objective.l1, l2=alpha * objective.l2), settings

    def _solver(self, data: Source | Moments) -> Callable[[Source | Moments, bool], Solved]:
        objective, settings = self._terms(data)
        warm = check.flag(self, "warm_start")

        def solve(data: Source | Moments, flat_target: bool) -> Solved:
            start = np.atleast_2d(self.coef_) if warm and hasattr(self, "coef_") else None
            path = fit_elastic_net(data, objective, start=start, **settings)
            attributes = elastic_net_attributes(path, 0, flat_target)
            self._warn_unless_converged(attributes["solution_"])
            if not objective.fit_intercept:
                attributes["intercept_"] = 0.0
            return Solved(attributes, path.moments)

        return solve

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, check_input: bool = True
    ) -> Self:
        """Fit to arrays, or to a Source or Moments, which carry their own y and weights.

        The input is checked as it is read, at no cost, whatever `check_input` says.
        """
        return super().fit(X, y, sample_weight)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add rows. The model then equals `fit` on all rows so far, however they were chunked."""
        if self.solver == "working_set":
            raise ValueError("partial_fit keeps Moments, not rows. Use solver='auto' with it.")
        return super().partial_fit(X, y, sample_weight)

    @property
    def sparse_coef_(self) -> Any:
        self._require_fitted()
        return sp.csr_array(np.atleast_2d(self.coef_))


@with_parameters
class Lasso(ElasticNet):
    """Minimise half the weighted mean squared error plus `alpha * sum(factor * abs(coef))`.

    This is `ElasticNet` with `l1_ratio=1`, and has its other parameters and its attributes.
    """

    l1_ratio: float = field(default=1.0, init=False)
