"""lasso_path and enet_path."""

from dataclasses import replace
from numbers import Integral
from types import SimpleNamespace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastreg.data.source import Source
from fastreg.estimators import parameters as check
from fastreg.estimators.inputs import training_data
from fastreg.estimators.per_feature import require_norms, shared_terms
from fastreg.messages import warn
from fastreg.solvers.elastic_net.path import METHODS, solve_path
from fastreg.solvers.elastic_net.quadratic import MAX_ITER, TOLERANCE
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Solution
from fastreg.solvers.statistics.moments import Moments


class PathOptions(SimpleNamespace):
    """A path's arguments, held as the parameter checks expect those of an estimator."""

    _weights_of_groups = "group_weights"


def descent_terms(
    model: Any, data: Source | Moments, least_iter: int = 1
) -> tuple[Objective, dict[str, Any]]:
    """The checked objective at alpha = 1, and the solver's settings."""
    l1_ratio = check.number(model, "l1_ratio", high=1.0)
    objective = Objective(
        averaged=True,
        l1=l1_ratio,
        l2=1 - l1_ratio,
        positive=check.flag(model, "positive"),
        **shared_terms(model, data),
    )
    if objective.groups is None and getattr(model, "_joins_targets", False):
        objective = replace(objective, groups=np.arange(data.n_features))
    check.choice(model, "selection", ("cyclic", "random"))
    max_iter = MAX_ITER if model.max_iter is None else check.count(model, "max_iter", least_iter)
    return objective, {
        "method": check.choice(model, "solver", METHODS),
        "tol": check.number(model, "tol"),
        "max_iter": max_iter,
    }


def require_gram_of(data: Source | Moments, precompute: Any) -> None:
    """A given Gram matrix is never used, but one of other data shows that something is amiss."""
    p = data.n_features
    if np.ndim(precompute) and np.shape(precompute) != (p, p):
        raise ValueError(f"A precompute matrix must have the shape {(p, p)}. Leave it out.")
    if not (np.ndim(precompute) and isinstance(data, Source) and data.resident) or data.is_sparse:
        return
    rows = data.targets().read(slice(None))
    first, last = np.array(data.columns(np.array([0, p - 1])).T, np.float64)
    weight = rows.full_weight() * (rows.n_rows / rows.total_weight)
    entries = np.array([first, first - np.average(first, weights=weight)]) @ (weight * last)
    sizes = np.sqrt((weight @ first**2) * (weight @ last**2))
    if np.abs(entries - np.asarray(precompute)[0, -1]).min() > 1e-4 * sizes:
        raise ValueError(
            "The Gram matrix in precompute did not pass validation: it is not that of X, centred "
            "or not. Leave it out, since the fit does not need it."
        )


def warn_if_short(short: list[Solution], n_alphas: int) -> None:
    """Warn of the fits along a path that did not converge."""
    if short:
        worst = max(short, key=lambda solution: solution.gap)
        warn(
            f"The path fell short at {len(short)} of {n_alphas} alphas. "
            f"The worst fit {worst.explain()}",
            ConvergenceWarning,
        )


def enet_path(
    X: Any,
    y: Any = None,
    *,
    l1_ratio: float = 0.5,
    eps: float = 1e-3,
    n_alphas: int = 100,
    alphas: Any = None,
    precompute: Any = "auto",
    Xy: Any = None,
    copy_X: bool = True,
    coef_init: Any = None,
    verbose: int = False,
    return_n_iter: bool = False,
    positive: bool = False,
    check_input: bool = True,
    fit_intercept: bool = False,
    return_intercept: bool = False,
    sample_weight: Any = None,
    standardize: bool = False,
    penalty_factor: Any = None,
    groups: Any = None,
    group_weights: Any = None,
    solver: str = "auto",
    tol: float = TOLERANCE,
    max_iter: int = MAX_ITER,
    selection: str = "cyclic",
    random_state: Any = None,
    n_jobs: int | None = None,
    categorical: Any = None,
    **params: Any,
) -> tuple[Any, ...]:
    """The fits of `ElasticNet` from the largest alpha to the smallest, each started at the last.

    X may be a Source or Moments. Parameters not listed here are those of `ElasticNet`. `Xy` and
    `check_input` cannot change the result, and are not needed. `max_iter=0` gives the gaps
    of `coef_init`. Several targets give the path of `MultiTaskElasticNet`, and `groups` and
    `group_weights` are as in `GroupLasso`.

    Parameters
    ----------
    alphas : int or sequence, optional
        The strengths, or their number (by default `n_alphas`). A number gives a geometric grid from
        the least alpha that zeroes every penalised coefficient down to `eps` times it.
    coef_init : array of shape (n_features,) or (n_targets, n_features), optional
    fit_intercept : bool
        False by default, as in scikit-learn.

    Returns
    -------
    alphas : array of shape (n_alphas,), descending
    coefs : array of shape (n_features, n_alphas), with a first axis for the targets of a 2-D y
    dual_gaps : array of shape (n_alphas,)
        How far each objective is above its optimum, at most.
    n_iters : list of int, if `return_n_iter`
    intercepts : array of shape (n_alphas,) or (n_targets, n_alphas), if `return_intercept`
    """
    given = PathOptions(**locals())
    if params:
        unknown = ", ".join(params)
        raise check.ParameterError(f"Unexpected parameters in params: {unknown}. Leave them out.")
    data = training_data(given, X, y, sample_weight)
    given._joins_targets = data.n_targets > 1
    if given._joins_targets and positive:
        raise ValueError(
            "positive=True is not allowed for multi-output (y.ndim != 1). Leave it out."
        )
    objective, settings = descent_terms(given, data, least_iter=0)
    require_norms(given, l1_ratio)
    if alphas is None or isinstance(alphas, Integral):
        alphas = check.count(given, "n_alphas" if alphas is None else "alphas")
    else:
        alphas = np.sort(check.numbers(given, "alphas"))[::-1]
    eps = check.number(given, "eps", above=True)
    require_gram_of(data, precompute)
    start = None if coef_init is None else np.atleast_2d(coef_init)
    path = solve_path(data, objective, alphas, eps=eps, start=start, **settings)
    warn_if_short(path.short(), len(path.alphas))
    coefs = path.coef[0].T if data.flat_target else path.coef.transpose(0, 2, 1)
    result = [path.alphas, coefs, path.dual_gaps[0]]
    if return_n_iter:
        result.append(path.n_iter[0].tolist())
    if return_intercept:
        result.append(path.intercept if data.n_targets > 1 else path.intercept[0])
    return tuple(result)


def lasso_path(X: Any, y: Any = None, **options: Any) -> tuple[Any, ...]:
    """The fits of `Lasso` along a path: `enet_path` with `l1_ratio=1` and the same options."""
    return enet_path(X, y, l1_ratio=1.0, **options)
