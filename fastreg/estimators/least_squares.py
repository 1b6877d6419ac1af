"""LinearRegression and Ridge."""

from collections.abc import Callable, Collection
from dataclasses import field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy.linalg import svdvals

from fastreg.data.source import Source
from fastreg.data.threads import map_in_order, serial_blas
from fastreg.estimators import absorbing, formulas, smoothing
from fastreg.estimators import parameters as check
from fastreg.estimators.base import regression_attributes
from fastreg.estimators.declaring import with_parameters
from fastreg.estimators.instruments import fit_two_stages, has_instruments
from fastreg.estimators.moments_regressor import MomentsRegressor, Solved
from fastreg.estimators.per_feature import shared_terms
from fastreg.estimators.summary import least_squares_summary
from fastreg.solvers import choose
from fastreg.solvers.elastic_net.path import fit_elastic_net
from fastreg.solvers.elastic_net.quadratic import MAX_ITER
from fastreg.solvers.least_squares.fit import METHODS, TOLERANCE, Fit, fit_least_squares
from fastreg.solvers.least_squares.normal_equations import factorise
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Solution, stack
from fastreg.solvers.statistics.moments import Moments

# scikit-learn's iterative solvers aim at the same optimum, so the fastest way there serves.
_SOLVERS = {name: name for name in METHODS} | dict.fromkeys(
    ("lsqr", "sparse_cg", "sag", "saga", "lbfgs"), "auto"
)
# Under positive=True coordinate descent runs instead, on the Moments or on the rows as asked.
_DESCENT = {"cholesky": "gram", "svd": "gram", "dual": "working_set", "cg": "working_set"}


@with_parameters
class _LeastSquares(MomentsRegressor):
    """A squared error, with or without a ridge.

    Parameters
    ----------
    solver : "auto", "cholesky", "svd", "dual" or "cg"
        The normal equations, the pseudo-inverse, the n x n form for wide arrays, or conjugate
        gradients for any size. scikit-learn's other names mean "auto".
    tol, max_iter
        The relative gap at which "cg" or a positive fit stops, and its most steps.

    Attributes
    ----------
    n_iter_, edf_, smoothing_
    """

    positive: bool = False
    solver: str = "auto"
    tol: float = TOLERANCE
    max_iter: int | None = None
    copy_X: bool = True
    _takes: ClassVar[Collection[str]] = "device", "smooths"
    _results = (*MomentsRegressor._results, "edf_", "smoothing_")

    def _alphas(self, n_targets: int) -> np.ndarray:
        """One strength for all targets, or one for each."""
        raise NotImplementedError

    def _attributes(self, fit: Fit, flat_target: bool) -> dict[str, Any]:
        raise NotImplementedError

    def objective_for(self, data: Source | Moments) -> Objective:
        """What `fit` minimises for the first target of this data, from the checked parameters."""
        self._solver(data)
        smoothing.refuse_smooths(data, "A rolling fit, or `partial_fit` by group,")
        return self._objective(data, self._alphas(data.n_targets)[0])

    def _objective(self, data: Source | Moments, alpha: float) -> Objective:
        objective = Objective(
            loss_weight=2.0,  # so that it is RSS + alpha * sum(coef**2)
            l2=2 * alpha,
            positive=check.flag(self, "positive"),
            **shared_terms(self, data),
        )
        objective.require_width(data.n_features)
        return objective

    def _solver(self, data: Source | Moments) -> Callable[[Source | Moments, bool], Solved]:
        alphas = self._alphas(data.n_targets)
        objective = self._objective(data, float(alphas[0]))
        method = _SOLVERS[check.choice(self, "solver", _SOLVERS)]
        tol = check.number(self, "tol")
        max_iter = None if self.max_iter is None else check.count(self, "max_iter")
        if smoothing.has_smooths(data):
            smoothing.require_smoothable(data, objective)

        def solve(data: Source | Moments, flat_target: bool) -> Solved:
            smooths: dict[str, Any] = {}
            if smoothing.has_smooths(data):
                fit, smooths = smoothing.fit_least_squares(data, objective, tol, max_iter)
            elif len(set(alphas.tolist())) == 1:
                fit = _fit(data, objective, *settings)
            else:
                fit = _fit_each_target(data, objective, alphas, settings, self.n_jobs)
            self._warn_unless_converged(fit.solution, data.feature_names)
            attributes = self._attributes(fit, flat_target) | smooths
            return Solved(attributes, fit.moments, fit.spared_moments)

        settings = method, tol, max_iter
        return solve


def _fit(
    data: Source | Moments, objective: Objective, method: str, tol: float, max_iter: int | None
) -> Fit:
    if not objective.positive:
        return fit_least_squares(data, objective, method, tol, max_iter)
    if isinstance(data, Moments) and method in ("dual", "cg"):
        raise ValueError(f"solver={method!r} needs the rows, not Moments. Use solver='auto'.")
    path = fit_elastic_net(data, objective, _DESCENT.get(method, method), tol, max_iter or MAX_ITER)
    return Fit(path.solution(0), path.moments)


@serial_blas
def _fit_each_target(
    data: Source | Moments,
    objective: Objective,
    alphas: np.ndarray,
    settings: tuple[Any, ...],
    n_jobs: int | None,
) -> Fit:
    """One fit for each distinct alpha, of its own targets.

    The smallest goes first, and reads them all: moments that are good enough for it serve the rest.
    """
    order = np.argsort(alphas, kind="stable")
    read = data.of_targets(order[:1]) if isinstance(data, Moments) else data
    first = _fit(read, replace(objective, l2=2 * alphas.min()), *settings)
    if isinstance(data, Moments):
        first = first._replace(moments=data)
    if first.moments is not None and settings[0] != "dual" and first.solution.solver != "cg":
        data = first.moments

    def solve(targets: np.ndarray) -> Solution:
        own = replace(objective, l2=2 * alphas[targets[0]])
        return _fit(data.of_targets(targets), own, *settings).solution

    groups = np.split(order, np.flatnonzero(np.diff(alphas[order])) + 1)
    # A fit to rows has threads of its own.
    apart = isinstance(data, Moments) and data.n_features in choose.THREADED_SOLVES
    parts = list(map_in_order(solve, groups, n_jobs if apart else 1))
    joined, back = stack(parts), np.argsort(order)
    solution = replace(
        joined,
        coef=joined.coef[back],
        intercept=joined.intercept[back],
        objectives=joined.objectives[back],
        n_passes=first.solution.n_passes + joined.n_passes,
    )
    return Fit(solution, first.moments, spared_moments=first.spared_moments)


@with_parameters
class LinearRegression(_LeastSquares):
    """Least squares: minimise `sum(weight * (y - X @ coef - intercept)**2)`.

    Where several `coef` do that, it is the one of least norm. A formula that ends in
    `| endogenous ~ instruments` gives two-stage least squares instead.

    Parameters
    ----------
    standardize : bool
        Measure the least norm on columns of unit variance.
    penalty_factor : array, dict or Series, optional
        Checked, and without effect, since there is no penalty to multiply.

    Attributes
    ----------
    rank_ : int
        Judged after centring and scaling the columns. Absent under solver="cg" and `positive`.
    singular_ : array of shape (min(n_rows, n_features),)
        Of the weighted X, centred if there is an intercept. Computed when read.
    fixed_effects_

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> fr.LinearRegression().fit(X, y).predict([[10]]).round(6)
    array([21.])
    """

    absorb: Any = None
    _results = (*_LeastSquares._results, "rank_")
    _takes = (*_LeastSquares._takes, "instruments")

    summary = least_squares_summary
    fixed_effects_ = property(absorbing.fixed_effects)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """The model, fitted to arrays, or to a Source or Moments, which carry y and the weights."""
        if has_instruments(check.formula(self)):
            return fit_two_stages(self, X, y, sample_weight)
        if not absorbing.absorbed_columns(self):
            return super().fit(X, y, sample_weight)
        source, fit = absorbing.fit_least_squares(self, X, y, sample_weight)
        return self._replace_absorbed_fit(source, fit, rank_=fit.solution.rank)

    def _solver(self, data: Source | Moments) -> Callable[[Source | Moments, bool], Solved]:
        if absorbing.absorbed_columns(self):  # a solve from Moments would miss the effects
            raise ValueError(
                "absorb cannot be combined with fits by group, rolling fits or curves. Call fit "
                "on each set of rows."
            )
        if has_instruments(formulas.formula_of(data)):
            raise ValueError(
                "Instruments cannot be combined with partial_fit, fits by group, rolling fits or "
                "curves. Call fit on each set of rows, with the formula."
            )
        return super()._solver(data)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """The model with these rows added. It equals `fit` on all rows so far, however chunked."""
        if absorbing.absorbed_columns(self) or absorbing.effects_of(self) is not None:
            raise ValueError(
                "partial_fit cannot be combined with absorb, which reads the rows twice. Call fit "
                "on fastreg.chunks(read_chunks), or on fastreg.read(path)."
            )
        return super().partial_fit(X, y, sample_weight)

    def _alphas(self, n_targets: int) -> np.ndarray:
        return np.zeros(1)

    def _has_strength(self) -> bool:
        return False

    def _attributes(self, fit: Fit, flat_target: bool) -> dict[str, Any]:
        attributes = regression_attributes(fit.solution, flat_target)
        attributes["n_iter_"] = fit.solution.n_iter
        if not check.intercept(self):
            attributes["intercept_"] = 0.0
        if fit.solution.rank is not None:
            attributes["rank_"] = fit.solution.rank
        attributes["spectrum"] = (
            (fit.root if fit.moments is None else fit.moments),
            check.intercept(self),
        )
        return attributes

    @cached_property
    def rank_(self) -> int:
        """The rank of X. Where "auto" spared the factorisation, that is done when asked for."""
        self._solve_pending()
        if "rank_" in self.__dict__:
            return self.__dict__["rank_"]
        centred, running = self._fitted_.spectrum[1], self._fitted_.running
        if self.solver != "auto" or self.solution_.solver != "cg":
            raise AttributeError("rank_ is not known after solver='cg' or positive=True.")
        if running is None:
            raise AttributeError(
                "rank_ needs the rows, which this model does not hold. Fit X and y again, and read "
                "it before the model is stored, or set solver='cholesky'."
            )
        with serial_blas:
            self._update_fit(spectrum=(kept := running.total(self.n_jobs), centred))
            return factorise(kept, Objective(fit_intercept=centred), self.n_jobs).rank

    @property
    def singular_(self) -> np.ndarray:
        has_rank, (kept, centred) = hasattr(self, "rank_"), self._fitted_.spectrum
        if kept is None or not has_rank:
            raise AttributeError("singular_ is not known after solver='cg' or positive=True.")
        with serial_blas:
            if isinstance(kept, Moments):
                size = min(kept.n_rows, kept.n_features)
                kept = factorise(kept, Objective(fit_intercept=centred)).root()
            else:
                size = min(kept.shape[1], self.solution_.coef.shape[1])
            values = np.zeros(size)
            if self.rank_:
                values[: self.rank_] = svdvals(kept)[: self.rank_]
        return values


@with_parameters
class Ridge(_LeastSquares):
    """Minimise `sum(weight * (y - X @ coef - intercept)**2) + alpha * sum(factor * coef**2)`.

    Parameters
    ----------
    alpha : float, or array of shape (n_targets,)
        The penalty's strength.

    Attributes
    ----------
    solver_ : str
        The method that was used.

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> fr.Ridge(alpha=5).fit(X, y).coef_.round(6)
    array([1.])
    """

    alpha: Any = field(default=1.0, kw_only=False)
    random_state: Any = None
    _results = (*_LeastSquares._results, "solver_")

    def _alphas(self, n_targets: int) -> np.ndarray:
        alphas = check.numbers(self, "alpha")
        if len(alphas) not in (1, n_targets):
            raise ValueError(
                "Number of targets and number of penalties do not correspond: "
                f"{len(alphas)} != {n_targets}. Give one alpha, or one for each target."
            )
        return alphas

    def _attributes(self, fit: Fit, flat_target: bool) -> dict[str, Any]:
        solution = fit.solution
        attributes = regression_attributes(solution, flat_target)
        if len(solution.coef) == 1:  # scikit-learn's Ridge flattens a single column of y
            attributes["coef_"] = attributes["coef_"].ravel()
        if not check.intercept(self):
            attributes["intercept_"] = 0.0
        n_iter = np.array([solution.n_iter] * len(solution.coef))
        return attributes | {"solver_": solution.solver, "n_iter_": n_iter}
