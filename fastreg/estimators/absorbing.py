"""`absorb=`: fitting fixed effects for an estimator, and reading them from it.

The absorbed columns are categories of the model's coding, so new rows are read and predicted like
any others. Only their coefficients are kept apart, in `Fitted.effects`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastreg.data.design.coding import Coding
from fastreg.data.source import Source
from fastreg.data.tables.columns import listed
from fastreg.estimators import parameters as check
from fastreg.estimators.inputs import inputs_of, panel_source, with_one_target
from fastreg.messages import some, warn
from fastreg.solvers.absorb.effects import AbsorbedFit, Effects
from fastreg.solvers.absorb.glm import absorb_glm
from fastreg.solvers.absorb.least_squares import absorb_least_squares
from fastreg.solvers.absorb.panel import Panel, largest_first
from fastreg.solvers.least_squares.identify import identified
from fastreg.solvers.losses import Binomial, Loss
from fastreg.solvers.solution import Status

LEAST_SQUARES_DEFAULTS = {
    "positive": False,
    "solver": "auto",
    "standardize": False,
    "penalty_factor": None,
}
_GLM_DEFAULTS = {"standardize": False, "penalty_factor": None, "warm_start": False}
_GLM_DEFAULTS |= dict.fromkeys(["groups", "group_weights", "own_penalty"])


class FixedEffect(NamedTuple):
    """What each level of one factor adds to the margin."""

    levels: np.ndarray
    values: np.ndarray  # (levels,), or (targets, levels) if y has columns


def absorbed_columns(model: Any) -> list[Any]:
    """The names or numbers in the model's `absorb`, and the names in its formula's second part."""
    formula = check.formula(model)
    own = [formula.columns[j].name for j in formula.of_part("absorbed")] if formula else []
    return listed(getattr(model, "absorb", None)) + own


def fit_least_squares(model: Any, X: Any, y: Any, sample_weight: Any) -> tuple[Source, AbsorbedFit]:
    """The rows as they were read, and their fit under the model's checked parameters."""
    _require_defaults(model, LEAST_SQUARES_DEFAULTS)
    fit_intercept, tol = check.intercept(model), check.number(model, "tol")
    max_iter = None if model.max_iter is None else check.count(model, "max_iter")
    source, columns = _training_source(model, X, y, sample_weight)
    fit = absorb_least_squares(source, columns, fit_intercept, tol, max_iter)
    model._warn_unless_converged(fit.solution)
    return source, fit


def fit_glm(
    model: Any, loss: Loss, alpha: float, X: Any, y: Any, sample_weight: Any, offset: Any
) -> tuple[Source, AbsorbedFit]:
    """The rows as they were read, and their fit under the model's checked parameters."""
    bounds = {name: None for name in ("lower_bounds", "upper_bounds") if hasattr(model, name)}
    _require_defaults(model, {"l1_ratio": 0.0, **_GLM_DEFAULTS, **bounds})
    fit_intercept, (tol, max_iter) = check.intercept(model), model._settings()
    source, columns = _training_source(model, X, y, sample_weight, offset, penalised=alpha > 0)
    fit = absorb_glm(source, columns, loss, fit_intercept, alpha, tol, max_iter)
    _warn_of_separation(model, fit)
    return source, fit


def fit_logistic(
    model: Any, C: float, l1_ratio: float, X: Any, y: Any, sample_weight: Any, offset: Any
) -> tuple[Source, AbsorbedFit, dict[str, Any]]:
    """As `fit_glm`, with the attributes of a classifier."""
    if l1_ratio:
        _refuse(model, "l1_ratio", l1_ratio, 0.0)
    _require_defaults(model, _GLM_DEFAULTS)
    fit_intercept, penalised = check.intercept(model), np.inf > C
    given, columns = _training_source(model, X, y, sample_weight, offset, penalised)
    source, (classes, totals, _) = model._labelled(given)
    if len(classes) > 2:
        raise ValueError(
            f"`absorb` needs two classes, but y has {len(classes)}. Fit one class against the "
            "rest, or pass those columns in `categorical` instead."
        )
    scale = totals.sum() * (C if penalised else 1.0)  # of this objective, over that of a GLM
    fit = absorb_glm(
        source, columns, Binomial(), fit_intercept, penalised / scale, *model._settings()
    )
    fit.solution.objectives *= scale
    _warn_of_separation(model, fit)
    n_iter = np.array([fit.solution.n_iter], np.int32)
    kept = {"classes_": classes, "class_totals": totals, "penalised": penalised, "n_iter_": n_iter}
    return source, fit, kept


def _require_defaults(model: Any, defaults: Mapping[str, Any]) -> None:
    for name, value in defaults.items():
        if np.ndim(given := getattr(model, name, value)) or given != value:
            _refuse(model, name, given, value)


def _refuse(model: Any, name: str, given: Any, default: Any) -> NoReturn:
    raise ValueError(
        f"{type(model).__name__} cannot combine `absorb` with `{name}={given!r}`. Leave "
        f"`{name}` at {default!r}, or pass those columns in `categorical` instead."
    )


def _training_source(
    model: Any, X: Any, y: Any, sample_weight: Any, offset: Any = None, penalised: bool = False
) -> tuple[Source, tuple[int, ...]]:
    """The rows, with the absorbed columns among their categories, and those columns."""
    source, columns = panel_source(model, absorbed_columns(model), X, y, sample_weight, offset)
    if model._if_several_targets is not None:
        with_one_target(source, model._if_several_targets)
    assert source.coding is not None
    ordered = largest_first(source.coding, columns)
    # The effects include a constant.
    return source if penalised else identified(source, True, ordered), ordered


def _warn_of_separation(model: Any, fit: AbsorbedFit) -> None:
    panel, solution = Panel(fit.coding, fit.effects.columns), fit.solution
    if len(levels := panel.dummies[~fit.demeaning.counted]):
        names = replace(fit.coding, unnamed=None).feature_names[levels]
        warn(
            f"{type(model).__name__} found the outcomes separated by the levels "
            f"{some(names.tolist(), 10)}: in each of these {len(levels):,}, all y lie at one end "
            "of their range, such as 0. Their rows predict that end, and the rest is the fit "
            "without them. Drop those rows to silence this.",
            ConvergenceWarning,
        )
    if not len(levels) or solution.separating or solution.status is not Status.SEPARATED:
        model._warn_unless_converged(solution, panel.names)


def effects_of(model: Any) -> Effects | None:
    """The effects of a model that was fitted with `absorb`, and otherwise None."""
    return model._fitted_.effects


def _fitted(model: Any) -> tuple[Coding, Effects]:
    coding, effects = inputs_of(model).coding, effects_of(model)
    if coding is None or effects is None:
        raise AttributeError("fixed_effects_ needs a model that was fitted with absorb=.")
    return coding, effects


def panel_of(model: Any) -> Panel:
    """Where the features and the absorbed levels of such a model lie."""
    coding, effects = _fitted(model)
    return Panel(coding, effects.columns)


def factor_names(model: Any) -> list[Any]:
    """The name, or else the number, of each absorbed column, in the order of the Panel."""
    if effects_of(model) is None:
        return []
    coding, effects = _fitted(model)
    return [j if coding.column_names is None else coding.column_names[j] for j in effects.columns]


def fixed_effects(model: Any) -> dict[Any, FixedEffect]:
    """The levels and values of each absorbed column, by its name or else its number."""
    coding, (columns, values) = _fitted(model)
    values = values[0] if np.ndim(model.coef_) == 1 else values
    factors = sorted(zip(columns, factor_names(model), panel_of(model).spans, strict=True))
    return {
        name: FixedEffect(coding.levels[j].listed(), values[..., span].copy())
        for j, name, span in factors
    }


def with_effects(model: Any, coef: np.ndarray) -> np.ndarray:
    """`coef` of shape (k, p), with any effects in their places among the coding's features."""
    if (effects := effects_of(model)) is None:
        return coef
    panel = panel_of(model)
    if coef.shape != (len(effects.values), len(panel.features)):
        raise ValueError(
            f"coef_ has shape {np.shape(model.coef_)}, but {len(panel.features)} features are not "
            "absorbed. Fit the model again."
        )
    every = np.empty((len(coef), len(panel.features) + panel.n_levels))
    every[:, panel.features], every[:, panel.dummies] = coef, effects.values
    return every
