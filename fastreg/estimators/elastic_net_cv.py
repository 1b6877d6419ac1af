"""ElasticNetCV and LassoCV."""

from copy import copy
from dataclasses import field, replace
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fastreg.data.folds.splits import split_rows
from fastreg.data.source import Source
from fastreg.data.threads import serial_blas
from fastreg.estimators import parameters as check
from fastreg.estimators.base import LinearRegressor
from fastreg.estimators.declaring import with_parameters
from fastreg.estimators.elastic_net import elastic_net_attributes
from fastreg.estimators.inputs import carrying_groups
from fastreg.estimators.paths import descent_terms, enet_path, lasso_path
from fastreg.estimators.routing import RoutesMetadata
from fastreg.estimators.scoring import plain_cv
from fastreg.estimators.search import searched
from fastreg.solvers.cross_validation.driver import Fits, cross_validate
from fastreg.solvers.cross_validation.folds import Fold, SquaredErrorFolds
from fastreg.solvers.cross_validation.squared_error import errors
from fastreg.solvers.elastic_net.path import alpha_grid, choose_method, fit_elastic_net, solve_path
from fastreg.solvers.elastic_net.quadratic import MAX_ITER, TOLERANCE
from fastreg.solvers.objective import Objective


class _Task(NamedTuple):
    """The path of one `l1_ratio` on one fold. Each may have a thread of its own."""

    fold: Fold
    objective: Objective
    alphas: np.ndarray
    settings: dict[str, Any]

    def fit(self) -> Fits:
        path = solve_path(self.fold.train, self.objective, self.alphas, **self.settings)
        return Fits(path.coef, path.intercept, path.short())

    def score(self, fits: Fits) -> np.ndarray:
        return errors(self.fold.test, fits, self.fold.train).mse.mean(axis=0)


@with_parameters
class ElasticNetCV(LinearRegressor, RoutesMetadata):
    """`ElasticNet`, with alpha and `l1_ratio` chosen by cross-validation.

    Tall data is read once, for all folds and the final fit.

    Parameters
    ----------
    l1_ratio : float or sequence of floats
        The shares of the l1 penalty to try, from 0 to 1. For 0, `alphas` must list the strengths.
    alphas : int or sequence
        The strengths, or their number. A number gives a geometric grid for each `l1_ratio`, from
        the least alpha that zeroes every penalised coefficient.
    eps : float
        The end of that grid, over its start.
    max_iter : int
        The most sweeps over the coordinates. For working sets: the most sets, and sweeps of each.
    solver : "auto", "gram" or "working_set"
        One pass for the p x p Moments, or a few passes to find the columns that matter.

    Attributes
    ----------
    n_iter_, dual_gap_
    alpha_ : float
        As `rule` chose it. Ties go to the first `l1_ratio`, then to the largest alpha.
    l1_ratio_ : float
        The one that was chosen. A lasso has none.
    alphas_ : array of shape (n_alphas,), or (n_l1_ratios, n_alphas) for several grids
        The strengths that were tried, in falling order.
    mse_path_ : array of shape (n_l1_ratios, n_alphas, n_folds), without its axes of length 1
        The weighted mean squared error on each test fold.

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> print(fr.ElasticNetCV(alphas=[0, 1], cv=2).fit(X, y).alpha_)
    0.0
    """

    l1_ratio: Any = 0.5
    alphas: Any = 100
    eps: float = 1e-3
    positive: bool = False
    solver: str = "auto"
    tol: float = TOLERANCE
    max_iter: int = MAX_ITER
    precompute: Any = "auto"
    selection: str = "cyclic"
    random_state: Any = None
    copy_X: bool = True
    verbose: int = 0
    _if_several_targets: ClassVar[str | None] = (
        "For multi-task outputs, use MultiTaskLassoCV or MultiTaskElasticNetCV, or fit one model "
        "for each column of y."
    )
    path = staticmethod(enet_path)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self._if_several_targets is None
        return tags

    @serial_blas
    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """The model, fitted to arrays or a Source. `groups` (of rows) and `params` go to `cv`."""
        groups, _ = self._route("fit", sample_weight, groups, **params)
        X, y, sample_weight = carrying_groups(self, X, y, sample_weight, groups)
        source = self._training_source(X, y, sample_weight).counted()
        objectives, settings = self._candidates(source)
        alphas, eps = self._alphas(objectives), check.number(self, "eps", above=True)
        objectives[0].factors_for(source.n_features)
        splits = split_rows(source, plain_cv(self.cv, source.n_rows), groups)
        n_alphas = alphas if isinstance(alphas, int) else len(alphas)
        settings["method"] = choose_method(source, settings["method"], n_alphas)
        folds = SquaredErrorFolds(source, splits, tall=settings["method"] == "gram")
        grids = [
            alpha_grid(folds.whole, objective, alphas, eps) if isinstance(alphas, int) else alphas
            for objective in objectives
        ]
        paths = list(zip(objectives, grids, strict=True))
        tasks = (_Task(fold, *path, settings) for fold in folds for path in paths)
        trials = cross_validate(tasks, _Task.fit, _Task.score, n_jobs=folds.n_jobs)
        search = searched(self, source, trials, "alpha", "mean squared error", self.l1_ratio, grids)
        remedy = "The errors overflow: rescale X and y."
        o, a = search.choose(self, remedy, from_null=isinstance(alphas, int))
        best, alpha = objectives[o], grids[o][a]
        chosen = replace(best, l1=alpha * best.l1, l2=alpha * best.l2)
        final = fit_elastic_net(folds.whole, chosen, **settings)

        is_joint = best.groups is not None
        attributes = elastic_net_attributes(final, source.flat_target or not is_joint, is_joint)
        attributes["solution_"] = replace(attributes["solution_"], n_passes=source.n_passes)
        self._warn_unless_converged(attributes["solution_"], source.feature_names)
        if "l1_ratio" in self.get_params(deep=False):
            attributes["l1_ratio_"] = best.l1
        several_grids = isinstance(alphas, int) and len(objectives) > 1
        return self._replace_fit(
            source,
            **attributes,
            alpha_=alpha,
            alphas_=np.array(grids if several_grids else grids[0]),
            mse_path_=search.values.transpose(1, 2, 0).squeeze(),
            search=search,
        )

    def _candidates(self, source: Source) -> tuple[list[Objective], dict[str, Any]]:
        """The objective at alpha = 1 for each `l1_ratio`, and the solver's settings."""
        ratios = check.numbers(self, "l1_ratio", high=1.0).tolist()
        single = copy(self)
        single.l1_ratio = 1.0
        lasso, settings = descent_terms(single, source)
        return [replace(lasso, l1=ratio, l2=1 - ratio) for ratio in ratios], settings

    def _alphas(self, objectives: list[Objective]) -> int | np.ndarray:
        if not isinstance(self.alphas, Integral):
            return np.sort(check.numbers(self, "alphas"))[::-1]
        if not all(objective.l1 for objective in objectives):
            raise ValueError(
                "Automatic alpha grid generation is not supported for l1_ratio=0. Please supply a "
                "grid by providing your estimator with the appropriate `alphas` argument."
            )
        return check.count(self, "alphas")


@with_parameters
class LassoCV(ElasticNetCV):
    """`Lasso`, with alpha chosen by cross-validation.

    Tall data is read once, for all folds and the final fit.

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> print(fr.LassoCV(alphas=[0, 1], cv=2).fit(X, y).alpha_)
    0.0
    """

    l1_ratio: float = field(default=1.0, init=False)
    verbose: int = False
    path = staticmethod(lasso_path)
