"""QuantileRegressor and HuberRegressor."""

import operator
from typing import Any, Self

import numpy as np

from fastreg.data.block import Block
from fastreg.data.predictions import block_margins
from fastreg.data.source import Source
from fastreg.estimators import parameters as check
from fastreg.estimators.base import LinearRegressor, regression_attributes
from fastreg.estimators.declaring import with_parameters
from fastreg.estimators.inputs import with_one_target
from fastreg.estimators.per_feature import shared_terms
from fastreg.estimators.summary import quantile_summary
from fastreg.solvers import choose
from fastreg.solvers.objective import Objective
from fastreg.solvers.robust import huber, quantile
from fastreg.solvers.robust.certificate import TOLERANCE

_QUANTILE_STEPS = quantile.MAX_ITER  # in the class, `quantile` is a parameter
_SOLVERS = ("highs", "highs-ds", "highs-ipm", "interior-point", "revised simplex")


class _RobustRegressor(LinearRegressor):
    _takes = ()

    def _one_target(self, source: Source) -> Source:
        return with_one_target(source, "It takes one target, so fit a model to each.")


@with_parameters
class QuantileRegressor(_RobustRegressor):
    """Minimise the weighted mean pinball loss plus `alpha * sum(factor * abs(coef))`.

    The pinball loss of a residual r is `r * (quantile - (r < 0))`. As in scikit-learn, `alpha` is 1
    by default, which often leaves only the intercept: pass 0 for plain quantile regression.

    Parameters
    ----------
    quantile : float
        Strictly between 0 and 1.
    solver : str
        Any of scikit-learn's names. They are routes to the same optimum, and change nothing here.
    solver_options : None
        SciPy's options do not apply, and are refused. Use `tol` and `max_iter`.
    alpha : float
        The penalty's strength.
    max_iter : int
        The most steps of each interior-point solve.

    Attributes
    ----------
    n_iter_

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0], [1], [2], [3], [4], [5], [6]], [1, 3, 5, 70, 9, 11, 13]
    >>> fr.QuantileRegressor(alpha=0).fit(X, y).coef_.round(3)
    array([2.])
    """

    quantile: float = 0.5
    alpha: float = 1.0
    solver: str = "highs"
    solver_options: Any = None
    tol: float = TOLERANCE
    max_iter: int = _QUANTILE_STEPS
    summary = quantile_summary

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """The fitted model. X may be a Source, which then carries y and the weights."""
        check.choice(self, "solver", _SOLVERS)
        if self.solver_options not in (None, {}):
            raise check.ParameterError(
                "solver_options are for SciPy's linprog, which QuantileRegressor does not call. "
                "Leave them out, and set tol and max_iter."
            )
        level = check.number(self, "quantile", high=1, above=True)
        tol, max_iter = check.number(self, "tol"), check.count(self, "max_iter")
        alpha = check.number(self, "alpha")
        source = self._one_target(self._training_source(X, y, sample_weight))
        terms = shared_terms(self, source)
        objective = Objective(loss="pinball", averaged=True, l1=alpha, **terms)
        solution = quantile.solve_quantile(source, objective, level, tol=tol, max_iter=max_iter)
        self._warn_unless_converged(solution)
        attributes = regression_attributes(solution, flat_target=True)
        attributes["penalised"] = not objective.is_unpenalised
        return self._replace_fit(source, **attributes, n_iter_=solution.n_iter)


def _outliers(source: Source, coef: np.ndarray, intercept: np.ndarray, cutoff: float) -> np.ndarray:
    def of_block(block: Block) -> list[np.ndarray]:
        return [np.abs(block.y - block_margins(block, coef, intercept))[:, 0] > cutoff]

    return np.concatenate(choose.uncompiled_if_small(source).reduce(of_block, operator.iadd))


@with_parameters
class HuberRegressor(_RobustRegressor):
    """Minimise, in the coefficients and the scale together,

        sum(weight * scale * (1 + H(r / scale))) + alpha * sum(factor * coef**2)

    where r are the residuals, and H(z) is z**2 up to `epsilon` and grows linearly beyond.

    Parameters
    ----------
    epsilon : float
        At least 1. The smaller it is, the more rows count as outliers.
    alpha : float
        The penalty's strength.
    max_iter : int
        The most Newton or interior-point steps.
    warm_start : bool
        Start Newton's method, which fits many rows, from the last fit.

    Attributes
    ----------
    scale_ : float
        Never below the rounding of the predictions, so an exact fit has no outliers.
    outliers_ : array of shape (n_samples,)
        Whether each residual exceeds `epsilon * scale_`. It takes a byte a row, so a fit to a
        stream, a table file or a Dask collection leaves it out: call `find_outliers`.
    n_iter_

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0], [1], [2], [3], [4], [5], [6]], [1, 3, 5, 70, 9, 11, 13]
    >>> fr.HuberRegressor().fit(X, y).coef_.round(2)
    array([2.])
    """

    epsilon: float = 1.35
    alpha: float = 0.0001
    tol: float = TOLERANCE
    max_iter: int = huber.MAX_ITER
    warm_start: bool = False

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """The fitted model. X may be a Source, which then carries y and the weights."""
        epsilon, alpha = check.number(self, "epsilon", low=1), check.number(self, "alpha")
        tol, max_iter = check.number(self, "tol"), check.count(self, "max_iter")
        source, start = self._one_target(self._training_source(X, y, sample_weight)), None
        terms = shared_terms(self, source)
        objective = Objective(loss="huber", loss_weight=2, l2=2 * alpha, **terms)
        if check.flag(self, "warm_start") and hasattr(self, "scale_"):
            coef, intercept = self._coefficients()
            if coef.shape == (1, source.n_features):
                start = coef[0], float(intercept[0]), check.number(self, "scale_")
        solution, scale = huber.solve_huber(
            source, objective, epsilon, tol=tol, max_iter=max_iter, start=start
        )
        attributes = regression_attributes(solution, flat_target=True)
        if source.seekable:
            cutoff = epsilon * scale
            attributes["outliers_"] = _outliers(source, solution.coef, solution.intercept, cutoff)
            solution.n_passes += 1
        self._warn_unless_converged(solution)
        return self._replace_fit(source, **attributes, scale_=scale, n_iter_=solution.n_iter)

    def find_outliers(self, X: Any, y: Any = None) -> np.ndarray:
        """Whether each row's residual exceeds `epsilon * scale_`. X may be a Source with a y."""
        source = self._one_target(self._test_source(X, y))
        cutoff = check.number(self, "epsilon", low=1) * vars(self)["scale_"]
        return _outliers(source, *self._coefficients(), cutoff)

    def summary(self, level: float = 0.95, *args: Any, **options: Any) -> Any:
        """Raise: it has no standard errors."""
        raise ValueError(
            f"{type(self).__name__} has no summary: the standard errors of least squares do not "
            "hold for its loss. Bootstrap the rows, by fitting with random whole weights."
        )
