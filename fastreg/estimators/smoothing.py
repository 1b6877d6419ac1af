"""What the estimators share that take a formula's `s` and `re` terms."""

from dataclasses import replace
from typing import Any

from fastreg.data.source import Source
from fastreg.inference.smooths import glm_figures, least_squares_figures
from fastreg.solvers.glm.fit import MAX_ITER
from fastreg.solvers.least_squares.fit import Fit
from fastreg.solvers.losses import Family, Logistic
from fastreg.solvers.objective import Objective
from fastreg.solvers.smooth.fit import SmoothFit, fit_smooth
from fastreg.solvers.smooth.sums import has_many_levels
from fastreg.solvers.solution import Solution
from fastreg.solvers.statistics.measuring import measure
from fastreg.solvers.statistics.moments import Moments
from fastreg.solvers.takes import require_taken

_TAKER = "A formula with s() or re()"
_FIXED_BASIS = "write bs() or C() for a fixed basis"


def has_smooths(data: Source | Moments) -> bool:
    return bool(data.coding and data.coding.penalised_columns)


def require_smoothable(data: Source | Moments, objective: Objective) -> None:
    """Raise unless REML can choose the strengths beside this objective. No row is read."""
    takes = "offset", "factors", "standardize"
    require_taken(_TAKER, takes, data, objective, remedy=_FIXED_BASIS)
    if data.n_targets != 1:
        raise ValueError(f"{_TAKER} takes one y, not {data.n_targets}. Fit a model to each.")
    if not isinstance(objective.smooth_loss, Family | Logistic):
        raise ValueError(
            f"{_TAKER} needs a likelihood, which {objective.loss} lacks. Choose a family by "
            f"name, or {_FIXED_BASIS}."
        )


def require_two_classes(classes: Any) -> None:
    if len(classes) > 2:
        raise ValueError(
            f"{_TAKER} takes two classes, not {len(classes)}. Fit one class against the rest, or "
            f"{_FIXED_BASIS}."
        )


def refuse_smooths(data: Source | Moments, taker: str) -> None:
    """For `taker` cannot choose strengths."""
    if has_smooths(data):
        raise ValueError(f"{taker} takes no s() or re(). Call fit instead, or {_FIXED_BASIS}.")


def _attributes(fit: SmoothFit, figures: dict[str, Any] | None) -> dict[str, Any]:
    return {
        "edf_": fit.edf,
        "smoothing_": fit.strengths,
        "posterior": fit.posterior._replace(figures=figures),
        "penalised": fit.is_ridged,
    }


def fit_least_squares(
    data: Source | Moments, objective: Objective, tol: float, max_iter: int | None
) -> tuple[Fit, dict[str, Any]]:
    """The fit, and the attributes that these terms add. Moments serve if they are modest."""
    assert data.coding is not None
    source = data.counted() if isinstance(data, Source) else None
    if source is not None:
        data = source if has_many_levels(data.coding) else measure(source, lambda first: True)
    fit = fit_smooth(data, objective, tol, max_iter or MAX_ITER)
    figures = least_squares_figures(fit, data, objective.fit_intercept)
    solution = replace(fit.solution, n_passes=source.n_passes if source else 0)
    return Fit(solution, data if isinstance(data, Moments) else None), _attributes(fit, figures)


def fit_glm(
    source: Source, objective: Objective, tol: float, max_iter: int
) -> tuple[Solution, dict[str, Any]]:
    """The Solution, and the attributes that these terms add."""
    require_smoothable(source, objective)
    fit = fit_smooth(source, objective, tol, max_iter)
    figures = None if fit.is_ridged else glm_figures(fit, source, objective.smooth_loss)
    return fit.solution, _attributes(fit, figures)
