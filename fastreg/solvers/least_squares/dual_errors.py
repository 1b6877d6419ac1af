"""The leave-one-out errors of wide rows, as (rows, targets, alphas).

They are `A y / diag(A)`, where A is the inverse of the rows' penalised Gram matrix. One
decomposition of that matrix serves each of the `ratios` to the objective's own penalty.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastreg.data.memory import require_memory
from fastreg.data.source import Source
from fastreg.solvers import choose
from fastreg.solvers.least_squares.dual import ScaledColumns, dual_bytes
from fastreg.solvers.least_squares.easy_dual import EasyDual, easy_dual
from fastreg.solvers.least_squares.normal_equations import measure_and_factorise
from fastreg.solvers.least_squares.spectrum import (
    Spectrum,
    at_strength,
    diagonalise,
    plain_spectrum,
)
from fastreg.solvers.least_squares.tridiagonal import Tridiagonal, tridiagonalise
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Solution

USE_FOLDS = "Pass `cv=5` to use folds instead."
_MOST_SHARE = 0.99  # of all the weight, in one row
_MOST_RATIO = 1e4  # between alphas that share a set of negligibly penalised columns

Refit = Callable[[np.ndarray], Solution | None]  # at one strength, or at one for each target


def _errors(
    columns: ScaledColumns | EasyDual, spectrum: Spectrum | Tridiagonal, ratios: np.ndarray
) -> np.ndarray:
    spectrum = spectrum._replace(directions=columns.projected(spectrum.directions))
    diagonal = spectrum.inverse_diagonals(ratios) * np.sqrt(columns.weight)
    residuals = spectrum.solve(columns.target, ratios)
    residuals /= np.where(columns.weight > 0, diagonal, np.inf)
    return np.ascontiguousarray(residuals.transpose(2, 0, 1))


def easy_errors(
    source: Source, objective: Objective, ratios: np.ndarray
) -> tuple[np.ndarray, Refit] | None:
    """The errors of easy rows, and the way to the fit at some ratios by the same inverses."""
    n, columns = source.n_rows or 0, easy_dual(source, objective)
    if columns is None or columns.weight.max() > _MOST_SHARE * columns.centring.weight:
        return None
    spectrum: Spectrum | Tridiagonal | None
    if choose.tridiagonal_suits(n, source.n_targets, len(ratios)):
        spectrum = tridiagonalise(columns.gram)
    else:
        spectrum = plain_spectrum(columns.gram, np.ones(n), np.ones(n, bool))
    if not spectrum:
        return None

    def refit(chosen: np.ndarray) -> Solution | None:
        return columns.solution(partial(spectrum.solve_each, chosen), chosen)

    return _errors(columns, spectrum, ratios), refit


def dual_errors(source: Source, objective: Objective, ratios: np.ndarray) -> np.ndarray:
    """The errors of any wide rows."""
    n, p = source.n_rows or 0, source.n_features
    require_wide_room(source, ratios)
    columns = ScaledColumns(source, objective)
    if np.count_nonzero(columns.weight) < 2:
        raise ValueError("Leave-one-out needs 2 rows with weight, and X has 1 sample. Add rows.")
    if not columns.penalised or np.sum(columns.basis**2, axis=0).max(initial=0) > 1 - 1e-12:
        raise ValueError(
            "Leave-one-out is undefined here: a single row decides a coefficient that is "
            f"unpenalised, or whose column is huge. Penalise or rescale it. {USE_FOLDS}"
        )
    moments, factor = measure_and_factorise(columns, columns.factorise)
    gram = columns.gram(moments)[0]
    suits, ridge = choose.tridiagonal_suits(n, source.n_targets, len(ratios)), np.ones(n)
    spectrum: Spectrum | Tridiagonal | None = tridiagonalise(gram) if suits else None
    spectrum = spectrum or diagonalise(gram, ridge, gram.diagonal() > 0, factor).completed(ridge)
    residuals = _errors(columns, spectrum, ratios)
    # Huge columns went unpenalised, which a much stronger penalty no longer allows.
    if (strong := ratios > _MOST_RATIO).any() and objective.factors_for(p)[columns.free].any():
        least = ratios[strong].min()
        stronger = at_strength(objective, least)
        residuals[:, :, strong] = dual_errors(source, stronger, ratios[strong] / least)
    return residuals


def require_room(n_rows: int, n_targets: int, ratios: np.ndarray) -> None:
    require_memory(
        24.0 * n_rows * n_targets * len(ratios),
        f"The errors of {n_rows:,} rows at {len(ratios)} alphas",
        "Leave store_cv_results False and `rule` at 'min', and score by squared error or R².",
    )


def require_wide_room(source: Source, ratios: np.ndarray) -> None:
    n = source.n_rows or 0
    require_memory(dual_bytes(source), f"Leave-one-out on {n:,} wide rows", USE_FOLDS)
    require_room(n, source.n_targets, ratios)
