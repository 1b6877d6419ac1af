"""`rolling`: a regression on the window that ends at each row."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastreg.estimators.base import holds_levels
from fastreg.estimators.by_group import refuse_absorb
from fastreg.estimators.inputs import training_source, with_one_target
from fastreg.estimators.least_squares import LinearRegression, Ridge
from fastreg.messages import warn
from fastreg.solvers.elastic_net.quadratic import TOLERANCE
from fastreg.solvers.least_squares.identify import identified
from fastreg.solvers.small_fits.rolling import solve_rolling
from fastreg.solvers.solution import Status
from fastreg.solvers.takes import require_taken


class RollingFits(NamedTuple):
    """A row for each row of X. It is NaN until the window has enough rows.

    The columns of `coef` are those of the estimator's `coef_`, if it were fitted to all the rows.
    """

    coef: np.ndarray
    intercept: np.ndarray
    gap: np.ndarray  # (objective - optimum) / optimum


def rolling(
    estimator: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    window: int | None = None,
    min_rows: int | None = None,
) -> RollingFits:
    """The fit of `estimator` to each row of X together with the `window - 1` rows before it.

    Parameters
    ----------
    estimator : LinearRegression or Ridge
        It gives the objective, and is left unfitted.
    window : int, optional
        By default the window expands: it holds every earlier row.
    min_rows : int, optional
        The fewest rows with a weight above zero that give a fit. By default that is one for each
        coefficient, and a window must be full too.
    """
    if type(estimator) not in (LinearRegression, Ridge) or estimator.positive:
        raise ValueError(
            f"rolling takes LinearRegression or Ridge without positive=True, not {estimator!r}. "
            "Fit other models in a loop over the windows."
        )
    for name, value in ("window", window), ("min_rows", min_rows):
        if not (value is None or (isinstance(value, Integral) and value >= 1)):
            raise ValueError(f"{name} must be None or a whole number of at least 1, not {value!r}.")
    if window and min_rows and min_rows > window:
        raise ValueError(f"min_rows={min_rows} exceeds window={window}. Lower it.")
    refuse_absorb(estimator, "rolling")
    source = training_source(estimator, X, y, sample_weight)
    require_taken("rolling", (), source)
    source = with_one_target(source, "Call rolling for each.")
    if not source.seekable:
        raise ValueError(
            "rolling reads rows by their number, which a stream, a table file, Dask or a table "
            "whose blanks are dropped or filled cannot give. Pass an array, a DataFrame or a "
            "memory map; `fastreg convert` writes one."
        )
    objective = estimator.objective_for(source)
    if holds_levels(estimator, source):
        source = identified(source, objective.fit_intercept)
    n_held = 0 if source.coding is None else len(source.coding.held)
    enough = source.n_features - n_held + objective.fit_intercept
    least = min_rows or min(enough, window or enough)
    fits = RollingFits(*solve_rolling(source, objective, window and int(window), int(least)))
    if window and not min_rows:
        for values in fits:
            values[: window - 1] = np.nan
    if len(short := np.flatnonzero(fits.gap > TOLERANCE)):
        warn(
            f"{len(short):,} windows, the first ending at row {short[0]}, have a relative gap of "
            f"up to {fits.gap[short].max():.1e}. {Status.LIMITED_BY_ROUNDING.remedy}",
            ConvergenceWarning,
        )
    return fits
