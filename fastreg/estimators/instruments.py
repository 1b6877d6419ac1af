"""A formula with instruments: fitting it for LinearRegression.

The model itself has the exogenous and endogenous columns alone, and predicts like any other. What
its summary needs is kept as a second model on all the columns, whose instruments have the
coefficient 0.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from fastreg.data.formula.formula import Formula
from fastreg.data.source import Source
from fastreg.estimators import absorbing
from fastreg.estimators import parameters as check
from fastreg.estimators.base import regression_attributes
from fastreg.estimators.exposures import kept_exposures
from fastreg.estimators.fitted import Instruments
from fastreg.estimators.inputs import inputs_of, training_source
from fastreg.solvers.least_squares.identify import identified, measured_for_holding
from fastreg.solvers.least_squares.two_stages import parts_of, parts_to_fit, solve_two_stages
from fastreg.solvers.statistics.running_moments import RunningMoments


def has_instruments(formula: Formula | None) -> bool:
    return bool(formula and formula.of_part("endogenous"))


def _fit_whole(model: Any, X: Any, y: Any, sample_weight: Any) -> tuple[Source, Instruments]:
    whole = clone(model)
    if absorbing.absorbed_columns(model):
        source, fit = absorbing.fit_least_squares(model, X, y, sample_weight)
        return source, Instruments(whole._replace_absorbed_fit(source, fit), fit.totals)
    source, centred = training_source(model, X, y, sample_weight).counted(), check.intercept(model)
    parts = parts_to_fit(source)
    moments = identified(measured_for_holding(source, centred), centred)
    solution = replace(solve_two_stages(moments, parts, centred), n_passes=source.n_passes)
    model._warn_unless_converged(solution)
    assert moments.coding is not None
    source = source.with_coding(moments.coding)
    kept = {"running": RunningMoments(moments, coding=moments.coding), "spectrum": (None, centred)}
    results = regression_attributes(solution, source.flat_target)
    return source, Instruments(whole._replace_fit(source, **results, **kept, n_targets=1))


def fit_two_stages(model: Any, X: Any, y: Any, sample_weight: Any) -> Any:
    """The model, fitted under its formula."""
    for name, default in absorbing.LEAST_SQUARES_DEFAULTS.items():
        if np.ndim(given := getattr(model, name)) or given != default:
            raise ValueError(
                f"Instruments cannot be combined with `{name}={given!r}`. Leave it at {default!r}."
            )
    source, kept = _fit_whole(model, X, y, sample_weight)
    whole, inputs = kept.whole, inputs_of(kept.whole)
    assert inputs.coding is not None
    coding, width = inputs.coding.without_instruments(), sum(parts_of(inputs.coding))
    solution = replace(whole.solution_, coef=whole.solution_.coef[:, :width].copy())
    if (fills := inputs.fill_values) is not None:
        inputs = inputs._replace(fill_values=fills[: len(coding.numeric_columns)])
    model._replace_fit(
        source.changed(coding=coding),
        **regression_attributes(solution, source.flat_target),
        rank_=solution.rank,
        n_iter_=solution.n_iter,
        effects=absorbing.effects_of(whole),
        instruments=kept,
        exposures=kept_exposures(whole),
    )
    return model._update_fit(inputs=inputs._replace(coding=coding))
