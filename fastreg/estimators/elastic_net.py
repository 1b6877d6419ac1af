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


def elastic_net_attributes(path: Path, flat_target: bool, is_joint: bool) -> dict[str, Any]:
    """The fitted attributes of a path of one point, shaped as scikit-learn shapes them."""
    attributes = regression_attributes(path.solution(0), flat_target)
    n_iter, dual_gap = path.n_iter[:, 0].tolist(), path.dual_gaps[:, 0].copy()
    if is_joint:
        n_iter, dual_gap = max(n_iter), dual_gap.sum()
    elif len(n_iter) == 1:
        attributes["coef_"], n_iter, dual_gap = attributes["coef_"].ravel(), n_iter[0], dual_gap[0]
    return attributes | {"n_iter_": n_iter, "dual_gap_": dual_gap}


@with_parameters
class ElasticNet(MomentsRegressor):
    """Minimise half the weighted mean squared error plus

        alpha * sum(factor * (l1_ratio * abs(coef) + (1 - l1_ratio) / 2 * coef**2))

    Parameters
    ----------
    alpha : float
        The penalty's strength.
    max_iter : int
        The most sweeps over the coordinates. For working sets: the most sets, and sweeps of each.
    solver : "auto", "gram" or "working_set"
        One pass for the p x p Moments, or a few passes to find the columns that matter.

    Attributes
    ----------
    n_iter_, dual_gap_
    sparse_coef_ : sparse array of shape (n_targets, n_features)
        The same values as `coef_`.

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> fr.ElasticNet(alpha=1, l1_ratio=0.25).fit(X, y).coef_.round(3)
    array([1.125])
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
    _joins_targets: ClassVar[bool] = False  # whether each feature's norm spans the targets
    _results = (*MomentsRegressor._results, "dual_gap_")
    path = staticmethod(enet_path)
    __metadata_request__fit: ClassVar = {"check_input": UNUSED}

    def objective_for(self, data: Source | Moments) -> Objective:
        """What `fit` minimises on this data, from the checked parameters."""
        return self._terms(data)[0]

    def _terms(self, data: Source | Moments) -> tuple[Objective, dict[str, Any]]:
        alpha = check.number(self, "alpha")
        objective, settings = descent_terms(self, data)
        objective.require_width(data.n_features)
        require_gram_of(data, self.precompute)
        return replace(objective, l1=alpha * objective.l1, l2=alpha * objective.l2), settings

    def _solver(self, data: Source | Moments) -> Callable[[Source | Moments, bool], Solved]:
        objective, settings = self._terms(data)
        warm = check.flag(self, "warm_start")

        def solve(data: Source | Moments, flat_target: bool) -> Solved:
            start = np.atleast_2d(self.coef_) if warm and hasattr(self, "coef_") else None
            path = fit_elastic_net(data, objective, start=start, **settings)
            attributes = elastic_net_attributes(path, flat_target, objective.groups is not None)
            self._warn_unless_converged(attributes["solution_"])
            if not objective.fit_intercept:
                attributes["intercept_"] = 0.0
            return Solved(attributes, path.moments)

        return solve

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, check_input: bool = True
    ) -> Self:
        """The model, fitted to arrays, or to a Source or Moments, which carry y and the weights.

        The input is checked as it is read, at no cost, whatever `check_input` says.
        """
        return super().fit(X, y, sample_weight)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """The model with these rows added. It equals `fit` on all rows so far, however chunked."""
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

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> fr.Lasso(alpha=1.25).fit(X, y).coef_.round(3)
    array([1.])
    """

    l1_ratio: float = field(default=1.0, init=False)
