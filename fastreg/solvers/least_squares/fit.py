"""Least squares and ridge: choose among the normal equations, the dual and conjugate gradients."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.memory import require_memory
from fastreg.data.source import Source
from fastreg.data.threads import serial_blas
from fastreg.solvers import choose
from fastreg.solvers.least_squares.conjugate_gradients import solve_conjugate
from fastreg.solvers.least_squares.dual import dual_bytes, solve_dual
from fastreg.solvers.least_squares.easy_dual import solve_easy_dual
from fastreg.solvers.least_squares.normal_equations import (
    factorise,
    measure_and_factorise,
    solve_moments,
)
from fastreg.solvers.least_squares.small import solve_small
from fastreg.solvers.least_squares.used_columns import without_empty_columns
from fastreg.solvers.linalg.factor import Factor
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Solution
from fastreg.solvers.statistics.measuring import moments_bytes
from fastreg.solvers.statistics.moments import Moments
from fastreg.solvers.takes import require_taken

METHODS = ("auto", "cholesky", "svd", "dual", "cg")
TOLERANCE = 1e-10
_MAX_ITER = 10_000
_PRECONDITIONED_STEPS = 30


class Fit(NamedTuple):
    """A solution, with the by-products that an estimator keeps."""

    solution: Solution
    moments: Moments | None = None
    root: np.ndarray | None = None  # a matrix with the singular values of X, from the dual
    spared_moments: bool = False  # whether the rows are sparse, and smaller than those would be


def choose_method(source: Source, objective: Objective) -> str:
    if source.n_features <= choose.FEW_FEATURES:
        return "cholesky"
    return choose.least_squares_method(source, objective, moments_bytes(source), dual_bytes(source))


def _fit_tall(source: Source, objective: Objective, method: str) -> Fit:
    build = partial(factorise, objective=objective, n_jobs=source.n_jobs)
    moments, factor = measure_and_factorise(source, build)
    solution = solve_moments(moments, objective, factor, method, source.n_passes)
    if not objective.l2 and objective.fit_intercept:
        moments = replace(moments, refined=True)  # weak directions were absent, or refined
    return Fit(solution, moments)


def _fit_tall_quickly(source: Source, objective: Objective, tol: float) -> Fit:
    """The fit of `_fit_tall`, unless conjugate gradients can spare the dearest part of it."""
    if not (objective.l2 and objective.factors_for(source.n_features).all()):
        return _fit_tall(source, objective, "cholesky")

    def preconditions(factor: Factor) -> bool:
        many = factor.n_weak > choose.MANY_WEAK_COLUMNS * source.n_targets
        return many and factor.can_precondition

    build = partial(factorise, objective=objective, n_jobs=source.n_jobs)
    moments, factor = measure_and_factorise(source, build, preconditions)
    if moments.refined or factor.is_as_expected:
        return Fit(solve_moments(moments, objective, factor, "cholesky", source.n_passes), moments)
    solution = solve_conjugate(source, objective, tol, _PRECONDITIONED_STEPS, factor)
    return (
        Fit(solution, moments) if solution.converged else _fit_tall(source, objective, "cholesky")
    )


def _fit_wide(source: Source, objective: Objective, tol: float) -> Fit:
    """The dual mixes the columns' units. If it proves too little, a primal method has a try."""
    source.require_host("solver='dual'", "Use solver='auto'")
    if not source.resident:
        raise ValueError("solver='dual' reads X by columns. Pass an array, or use solver='cg'.")
    require_memory(dual_bytes(source), f"The dual of {source.n_rows:,} rows", "Use solver='cg'.")
    if solution := solve_easy_dual(source, objective):
        return Fit(solution)
    solution, root = solve_dual(source, objective, solve_least_squares)
    fits = [Fit(solution, root=root)]
    if not solution.converged:
        if source.n_features <= choose.LARGEST_WIDE_CHOLESKY:
            fits.append(_fit_tall(source, objective, "cholesky"))
        elif objective.l2:
            fits.append(Fit(solve_conjugate(source, objective, tol, _MAX_ITER // 10)))
    best = min(fits, key=lambda fit: (not fit.solution.converged, fit.solution.objective))
    return best._replace(solution=replace(best.solution, n_passes=source.n_passes))


def fit_least_squares(
    data: Source | Moments,
    objective: Objective,
    method: str = "auto",
    tol: float = TOLERANCE,
    max_iter: int | None = None,
    wants_moments: bool = True,
) -> Fit:
    takes = "factors", "standardize", "device"
    require_taken("Least squares", takes, data, objective, ["squared_error"])
    if method not in METHODS:
        raise ValueError(f"The method must be one of {METHODS}, not {method!r}.")
    if not data.n_targets:
        raise ValueError("The data has no y. Give it one to fit to.")
    objective.require_width(data.n_features)
    direct = method in ("auto", "cholesky")
    if direct and isinstance(data, Source) and choose.is_small_and_narrow(data):
        with nullcontext() if choose.is_tiny(data) else serial_blas:
            if small := solve_small(data, objective):
                return Fit(small[0], small[1]() if wants_moments else None)
    return _fit_any(data, objective, method, tol, max_iter)


@serial_blas
def _fit_any(
    data: Source | Moments, objective: Objective, method: str, tol: float, max_iter: int | None
) -> Fit:
    if isinstance(data, Moments):
        if method in ("dual", "cg"):
            raise ValueError(f"solver={method!r} needs the rows, not Moments. Use solver='auto'.")
        method = "cholesky" if method == "auto" else method
        return Fit(solve_moments(data, objective, factorise(data, objective), method, 0), data)

    data, p = choose.serial_if_small_gram(data).counted(), data.n_features
    best = choose_method(data, objective)
    if method in ("cholesky", "svd") and best == "dual" and p > choose.LARGEST_SPARSE_CHOLESKY:
        method = "dual"  # the same factorisation, of the smaller Gram matrix
    if best == "cholesky" or method in ("cholesky", "svd"):
        return _fit_rows(data, objective, method, best, tol, max_iter)
    narrow, objective, used = without_empty_columns(data, objective)
    fit = _fit_rows(narrow, objective, method, best, tol, max_iter)
    if narrow is data:
        return fit
    coef = np.zeros((data.n_targets, p))
    coef[:, used] = fit.solution.coef
    return Fit(replace(fit.solution, coef=coef), root=fit.root)


def _fit_rows(
    data: Source, objective: Objective, method: str, best: str, tol: float, max_iter: int | None
) -> Fit:
    """The fit by `method`, where `best` is the one that suits the shape."""
    tries = method == "auto" and best != "cg"
    if tries and (steps := choose.cg_steps_before_cholesky(data, objective, best)):
        solution = solve_conjugate(data, objective, min(tol, TOLERANCE), steps)
        if solution.converged:
            return Fit(solution, spared_moments=best == "cholesky")
    if method == "auto" and best == "cholesky":
        return _fit_tall_quickly(data, objective, min(tol, TOLERANCE))
    if method == "auto":
        method = best
    if method == "cg":
        return Fit(solve_conjugate(data, objective, tol, max_iter or _MAX_ITER))
    if method == "dual":
        return _fit_wide(data, objective, tol)
    return _fit_tall(data, objective, method)


def solve_least_squares(
    data: Source | Moments,
    objective: Objective,
    *,
    method: str = "auto",
    tol: float = TOLERANCE,
    max_iter: int | None = None,
) -> Solution:
    """The Solution of a squared error with an optional l2 penalty. Ties go to the least norm.

    `method` is "cholesky" or "svd" (from Moments), "dual" (wide arrays), "cg" (any size) or "auto".
    `tol` and `max_iter` concern "cg" alone: the others solve to rounding error.
    """
    return fit_least_squares(data, objective, method, tol, max_iter, wants_moments=False).solution
