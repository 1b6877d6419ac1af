"""`predict_interval`, for every model that has a `summary`."""

from numbers import Real
from typing import Any

import numpy as np

from fastreg.data import as_source
from fastreg.estimators.absorbing import effects_of
from fastreg.estimators.inputs import UNUSED, inputs_of, new_source
from fastreg.estimators.summary import fit_of, naming_of
from fastreg.estimators.summary_request import Request, with_own_features
from fastreg.inference import spelled
from fastreg.inference.covariances import covariance_named, estimate
from fastreg.inference.fit import Fit
from fastreg.inference.hypotheses import critical_value
from fastreg.inference.intervals import NEW_WEIGHT, Intervals, Spread
from fastreg.inference.summary import Summary, summarise
from fastreg.solvers.losses.classification import Logistic
from fastreg.solvers.losses.links import LINKS, Link

_KINDS = "mean", "observation"


def link_of(fit: Fit) -> Link:
    """What turns the margin into a prediction."""
    return LINKS[
        "logit" if isinstance(fit.loss, Logistic) else getattr(fit.loss, "link", "identity")
    ]


def require_one_margin(model: Any, method: str) -> None:
    model._require_fitted()
    if len(getattr(model, "classes_", ())) > 2:
        raise ValueError(f"{method} covers two classes only. Fit one class against the rest.")


def whitened_errors(model: Any, request: Request, fit: Fit) -> tuple[np.ndarray, Summary]:
    """The covariance that a Spread takes, and the Summary that follows from it."""
    found = estimate(fit, covariance_named(request.cov, fit, request.lags), whitened=True)
    to_coef = fit.bread.combinations @ fit.bread.whitener.T
    of_coef = found._replace(matrix=to_coef @ found.matrix @ to_coef.T)
    naming = naming_of(model, None, fit.has_intercept)
    return found.matrix, summarise(fit, of_coef, request.cov, float(request.level), naming)


def _noise(fit: Fit, summary: Summary, weight: Any) -> float:
    """The variance of a new observation: at its `weight` if that is one number, or else at 1."""
    if summary.residual_stderr is None:
        raise ValueError(
            "`kind='observation'` needs least squares, whose errors are taken to be normal. Use "
            "`kind='mean'`, or fit a `QuantileRegressor` to each end."
        )
    if weight is None and not np.isclose(fit.weight, summary.n_observations, 1e-9):
        raise ValueError(
            "The fit had weights, so the variance of a new observation depends on its own. Pass "
            "that as weight=, or weights='counts' if the weights were repeats."
        )
    if isinstance(weight, Real) and not 0 < float(weight) < np.inf:
        raise ValueError(f"`weight` must be above 0 and finite, not {weight!r}.")
    return fit.dispersion / (float(weight) if isinstance(weight, Real) else 1.0)


def predict_interval(
    self: Any,
    new: Any,
    level: float = 0.95,
    kind: str = "mean",
    *,
    offset: Any = None,
    exposure: Any = None,
    weight: Any = None,
    **errors: Any,
) -> Any:
    """The low and the high end of an interval for each row of `new`, as two columns.

    `kind` is "mean", for the expected y, probability or quantile, or in least squares
    "observation", for a new y of this `weight`: a number, one for each row, or a column's name.
    `offset` and `exposure` are those of `new`. The other arguments are those of `summary`, such as
    `cov="HC1", X=table`. An interval is unbounded where the fit does not determine the prediction.
    """
    if not (isinstance(kind, str) and kind in _KINDS):
        raise ValueError(f"`kind` must be one of {list(_KINDS)}, not {kind!r:.40}.")
    if kind == "mean" and weight is not None:
        raise ValueError("`weight` has no effect on the mean. Pass `kind='observation'`.")
    require_one_margin(self, "predict_interval")
    if effects_of(self) is not None:
        raise ValueError(
            "predict_interval cannot be combined with `absorb`: the errors of the effects are not "
            "known. Fit those columns as `categorical`."
        )
    for name in errors.keys() - {*Request._fields}:
        raise TypeError(f"predict_interval() got an unexpected keyword argument {name!r}")
    request = Request(level, **errors)._replace(cov=spelled(errors.get("cov", "classical")))
    fit, coding = fit_of(self, request), inputs_of(self).coding
    whitened, summary = whitened_errors(self, request, fit)
    intervals = Intervals(
        Spread(fit.bread, whitened, () if coding is None else coding.held),
        fit.coef,
        fit.intercept,
        link_of(fit),
        critical_value(level, summary.df_tests),
        _noise(fit, summary, weight) if kind == "observation" else 0.0,
    )
    extras = {} if weight is None or isinstance(weight, Real) else {NEW_WEIGHT: weight}
    rows = as_source(new, offset=offset, exposure=exposure, extras=extras)
    rows = new_source(self, with_own_features(self, rows), UNUSED)
    rows.require_host("predict_interval")
    return rows.for_every_row(intervals.of_block)
