"""GeneralizedLinearRegressorCV."""

from functools import partial
from typing import Any, Self

import numpy as np

from fastreg.data.folds.splits import Split, split_rows
from fastreg.data.memory import require_memory
from fastreg.data.source import Source
from fastreg.data.threads import serial_blas
from fastreg.estimators import parameters as check
from fastreg.estimators.declaring import with_parameters
from fastreg.estimators.glm import GlmModel
from fastreg.estimators.inputs import carrying_groups, offset_from
from fastreg.estimators.per_feature import require_norms
from fastreg.estimators.routing import RoutesMetadata
from fastreg.estimators.scoring import plain_cv
from fastreg.estimators.search import searched
from fastreg.solvers.cross_validation.driver import Fits
from fastreg.solvers.glm.path import GlmPath, cross_validate_paths, mean_losses
from fastreg.solvers.least_squares.identify import identified
from fastreg.solvers.losses import Loss
from fastreg.solvers.losses.families import family_named


@with_parameters
class GeneralizedLinearRegressorCV(GlmModel, RoutesMetadata):
    """`GeneralizedLinearRegressor`, with the `alpha` and `l1_ratio` of least test deviance.

    Each fold follows the alphas downwards with warm starts. Unless the data is in memory, the folds
    share each pass.

    Parameters
    ----------
    l1_ratio : float or sequence
        The shares of the l1 penalty to try, from 0 to 1.
    alphas : sequence, optional
        By default each `l1_ratio` has a geometric grid, from the least alpha that keeps every
        coefficient at 0.
    n_alphas : int
        The length of that grid.
    min_alpha, min_alpha_ratio : float, optional
        Its end, or its end over its start: by default 1e-6, or 1e-2 with more features than rows.

    Attributes
    ----------
    alphas_
        (l1 ratios, alphas), in falling order; for one ratio, that row alone.
    deviance_path_, train_deviance_path_
        (folds, l1 ratios, alphas): the weighted mean of the unit deviance, or of twice a Loss.
    coef_path_, intercept_path_
        With a further axis, for the features or of length 1.
    alpha_, l1_ratio_ : float
        Those that `rule` chose by the mean deviance.

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0], [1], [2], [3]], [1, 2, 4, 8]
    >>> model = fr.GeneralizedLinearRegressorCV(family="poisson", alphas=[0, 1], cv=2)
    >>> model.fit(X, y).alpha_
    0.0
    """

    family: str | Loss = "normal"
    link: str = "auto"
    lower_bounds: Any = None
    upper_bounds: Any = None
    alphas: Any = None
    n_alphas: int = 100
    min_alpha: float | None = None
    min_alpha_ratio: float | None = None

    def _family(self) -> Loss:
        return family_named(self.family, self.link)

    def _count_alphas(self) -> int:
        """The length of the grid. All that sets the grid is checked here, before any pass."""
        names = "alphas", "min_alpha", "min_alpha_ratio"
        given = [name for name in names if getattr(self, name) is not None]
        if len(given) > 1:
            raise ValueError(f"{given[0]} and {given[1]} both end the grid. Leave one out.")
        if self.min_alpha is not None:
            check.number(self, "min_alpha", above=True)
        if self.min_alpha_ratio is not None:
            check.number(self, "min_alpha_ratio", high=1.0, above=True)
        n_alphas = check.count(self, "n_alphas")
        return n_alphas if self.alphas is None else len(check.numbers(self, "alphas"))

    def _grid(self, whole: GlmPath, ratios: np.ndarray) -> np.ndarray:
        if self.alphas is not None:
            return np.tile(np.sort(check.numbers(self, "alphas"))[::-1], (len(ratios), 1))
        largest = whole.largest_alphas(ratios)
        if self.min_alpha is not None and self.min_alpha >= largest.min():
            raise ValueError(
                f"min_alpha={self.min_alpha:g} is not below {largest.min():g}, where the grid "
                "starts with every coefficient at 0. Lower it."
            )
        span = self.min_alpha_ratio or (1e-2 if whole.is_wide else 1e-6)
        return np.geomspace(largest, self.min_alpha or span * largest, self.n_alphas, axis=1)

    @serial_blas
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        exposure: Any = None,
        groups: Any = None,
        **params: Any,
    ) -> Self:
        """The model, fitted to arrays or a Source. Rows keep their weight and `offset` in folds.

        Here `groups` are of rows, and go to the splitter; `params` are routed.
        """
        groups, _ = self._route("fit", sample_weight, groups, **params)
        X, y, sample_weight = carrying_groups(self, X, y, sample_weight, groups)
        offset = offset_from(offset, exposure)
        ratios, n_alphas = check.numbers(self, "l1_ratio", high=1.0), self._count_alphas()
        require_norms(self, ratios)
        family, settings = self._family(), self._settings()
        source = self._training_source(X, y, sample_weight, offset).counted()
        objective = self._objective(source, 0.0, 0.0)
        objective.factors_for(p := source.n_features)
        objective.bounds_for(p)
        require_memory(
            80.0 * p * len(ratios) * n_alphas, f"Paths of {n_alphas:,} alphas", "Use fewer alphas."
        )
        splits = split_rows(source, plain_cv(self.cv, source.n_rows), groups)
        whole = GlmPath(source, objective)
        grid = self._grid(whole, ratios)
        paths = [[whole.at(alpha, r) for alpha in row] for row, r in zip(grid, ratios, strict=True)]

        def score(split: Split, fits: Fits, test: Source) -> np.ndarray:
            return 2 * mean_losses(family, fits.solutions, test)

        rows_of = partial(GlmPath, objective=objective)
        trials = cross_validate_paths(source, splits, rows_of, paths, settings, score)
        search = searched(self, source, trials, "alpha", "deviance", ratios, grid)
        r, a = search.choose(
            self,
            "Each gives some test row a mean that is out of range. Use larger alphas, or a link "
            "such as the log.",
            from_null=self.alphas is None,
        )
        coef = search.arranged(each.coef[0] for each in trials.solutions)
        intercept = search.arranged(each.intercept for each in trials.solutions)
        start: Any = coef[:, r, a].mean(axis=0, keepdims=True), intercept[:, r, a].mean(axis=0)
        objective = whole.at(alpha := float(grid[r, a]), ratio := float(ratios[r]))
        if objective.is_unpenalised and source.coding is not None:
            source = identified(source, objective.fit_intercept)
            whole, start = GlmPath(source, objective), None
        solution = whole.fit(objective, *settings, start)
        return self._replace_fit(
            source,
            offset,
            **self._attributes(solution, objective, source),
            alpha_=alpha,
            l1_ratio_=ratio,
            alphas_=grid if len(ratios) > 1 else grid[0],
            deviance_path_=search.values,
            train_deviance_path_=2
            * search.arranged(each.history["loss"][0] for each in trials.solutions),
            search=search,
            coef_path_=coef,
            intercept_path_=intercept,
        )
