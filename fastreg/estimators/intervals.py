"""`predict_interval` and `marginal_effects`, for every model that has a `summary`."""

from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from fastreg.data import as_source
from fastreg.data.design.coding import Coding
from fastreg.data.inputs.scenarios import Variable, sum_of_scenarios, variables_of
from fastreg.data.source import Source
from fastreg.data.tables.columns import listed
from fastreg.estimators.absorbing import effects_of, panel_of
from fastreg.estimators.inputs import inputs_of, offset_from, source_from
from fastreg.estimators.new_rows import UNUSED, as_table, new_source
from fastreg.estimators.summary import fit_of, naming_of, needs_rows
from fastreg.estimators.summary_request import Request, with_own_features
from fastreg.inference import INTERVALS, spelled
from fastreg.inference.covariances import covariance_named, estimate
from fastreg.inference.effects import Averages
from fastreg.inference.fit import Fit
from fastreg.inference.hypotheses import critical_value
from fastreg.inference.intervals import NEW_WEIGHT, Intervals, Spread
from fastreg.inference.summary import Summary, summarise
from fastreg.messages import IN_PYTHON, some
from fastreg.solvers.losses.classification import Logistic
from fastreg.solvers.losses.links import LINKS, Link
from fastreg.solvers.statistics.measuring import moments_block_rows


def _link_of(fit: Fit) -> Link:
    """What turns the margin into a prediction."""
    return LINKS[
        "logit" if isinstance(fit.loss, Logistic) else getattr(fit.loss, "link", "identity")
    ]


def _require_one_margin(model: Any, method: str) -> None:
    model._require_fitted()
    if len(getattr(model, "classes_", ())) > 2:
        raise ValueError(f"{method} covers two classes only. Fit one class against the rest.")


def _request(method: str, level: float, errors: dict[str, Any]) -> Request:
    for name in errors.keys() - ({*Request._fields} - {"names"}):
        raise TypeError(f"{method}() got an unexpected keyword argument {name!r}")
    return Request(level, **errors)._replace(cov=spelled(errors.get("cov", "classical")))


def _whitened_errors(model: Any, request: Request, fit: Fit) -> tuple[np.ndarray, Summary]:
    """The covariance that a Spread takes, and the Summary that follows from it."""
    found = estimate(fit, covariance_named(request.cov, fit, request.lags), whitened=True)
    to_coef = fit.bread.combinations @ fit.bread.whitener.T
    of_coef = found._replace(matrix=to_coef @ found.matrix @ to_coef.T)
    naming = naming_of(model, None, fit.has_intercept)
    return found.matrix, summarise(fit, of_coef, request.cov, float(request.level), naming)


def _noise(fit: Fit, summary: Summary, weight: Any) -> float:
    """The variance of a new observation: at its `weight` if that is one number, or else at 1."""
    if summary.residual_stderr is None or fit.first_stages:
        raise ValueError(
            "`kind='observation'` needs least squares without instruments, whose errors are taken "
            "to be normal. Use `kind='mean'`, or fit each end with `QuantileRegressor`."
        )
    if weight is None and not np.isclose(fit.weight, summary.n_observations, 1e-9):
        raise ValueError(
            "The fit had weights, so the variance of a new observation depends on its own."
            f"{IN_PYTHON}pass that as weight=, or weights='counts' if the weights were repeats."
        )
    if isinstance(weight, Real) and not 0 < float(weight) < np.inf:
        raise ValueError(f"`weight` must be above 0 and finite, not {weight!r}.")
    return fit.dispersion / (float(weight) if isinstance(weight, Real) else 1.0)


def intervals_of(
    model: Any, level: float, kind: str, weight: Any = None, **errors: Any
) -> Intervals:
    """What gives the intervals of any block, for these arguments of `predict_interval`."""
    if not (isinstance(kind, str) and kind in INTERVALS):
        raise ValueError(f"`kind` must be one of {list(INTERVALS)}, not {kind!r:.40}.")
    if kind == "mean" and weight is not None:
        raise ValueError("`weight` has no effect on the mean. Pass `kind='observation'`.")
    _require_one_margin(model, "predict_interval")
    if effects_of(model) is not None:
        raise ValueError(
            "predict_interval cannot be combined with `absorb`: the errors of the effects are not "
            "known. Fit those columns as `categorical`."
        )
    request = _request("predict_interval", level, errors)
    fit, coding = fit_of(model, request), inputs_of(model).coding
    whitened, summary = _whitened_errors(model, request, fit)
    return Intervals(
        Spread(fit.bread, whitened, () if coding is None else coding.held),
        fit.coef,
        fit.intercept,
        _link_of(fit),
        critical_value(level, summary.df_tests),
        _noise(fit, summary, weight) if kind == "observation" else 0.0,
    )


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
    intervals = intervals_of(self, level, kind, weight, **errors)
    extras = {} if weight is None or isinstance(weight, Real) else {NEW_WEIGHT: weight}
    rows = as_source(as_table(self, new), offset=offset, exposure=exposure, extras=extras)
    rows = new_source(self, with_own_features(self, rows), UNUSED)
    rows.require_host("predict_interval")
    return rows.for_every_row(intervals.of_block)


def _variables(model: Any, coding: Coding, columns: Any) -> dict[int, Variable]:
    """Those that are asked for. Without a formula, their keys are the numbers of their columns."""
    every = dict(enumerate(variables_of(coding)))
    if (effects := effects_of(model)) is not None and coding.formula is None:
        every = {j: own for j, own in every.items() if j not in effects.columns}
    known = {own.name: j for j, own in every.items()}
    chosen = [*known] if columns is None else listed(columns)
    if not chosen or not all(isinstance(name, str) and name in known for name in chosen):
        raise ValueError(f"`columns` must list some of {some([*known])}, not {chosen!r:.200}.")
    return every if columns is None else {known[name]: every[known[name]] for name in chosen}


def marginal_effects(
    self: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    level: float = 0.95,
    columns: Any = None,
    offset: Any = None,
    exposure: Any = None,
    **errors: Any,
) -> Summary:
    """A Summary of each column's effect on the prediction, averaged over the rows of X.

    A number has the slope through every term that it enters, and a category has each level against
    its base. The offset is held as it is, and so is whatever moves in steps: `cut(x)`, a comparison
    or `month(day)` has an effect of its own. `columns` picks some by name. The other arguments are
    those of `summary`. Where that needs the rows of the fit, as under `cov="HC1"`, X must be those.
    """
    _require_one_margin(self, "marginal_effects")
    request, offset = _request("marginal_effects", level, errors), offset_from(offset, exposure)
    if request.cov != "classical" or needs_rows(self):
        request = request._replace(X=X, y=y, sample_weight=sample_weight, offset=offset)
    fit, absorbs = fit_of(self, request), effects_of(self) is not None
    if absorbs and fit.loss is not None:
        raise ValueError(
            "The marginal effects of a GLM depend on the effects of `absorb`, whose errors are not "
            "known. Fit those columns as `categorical`."
        )
    names = vars(self).get("feature_names_in_")
    coding = inputs_of(self).coding or Coding(self.n_features_in_, names, {})
    variables, (whitened, summary) = (
        _variables(self, coding, columns),
        _whitened_errors(self, request, fit),
    )
    features = panel_of(self).features if absorbs else np.arange(len(fit.coef))
    separated = [features[j - fit.has_intercept] for j in fit.separated if j >= fit.has_intercept]
    coef, marks = np.zeros((2, coding.n_features))
    lost = getattr(self._fitted_.posterior, "aliased", ())
    arbitrary = [*separated, *coding.aliased, *coding.absent, *lost]
    coef[features], marks[arbitrary] = fit.coef, np.sqrt(np.arange(len(arbitrary)) + 1.5)
    averages = Averages([*variables.values()], coef, fit.intercept, marks, _link_of(fit))

    rows = with_own_features(self, source_from(self, X, y, sample_weight, offset))
    ignores = absorbs or self.handle_unknown == "ignore"
    rows = new_source(self, rows, ignore_unknown=ignores)
    rows.require_host("marginal_effects")
    if coding.formula is not None:
        sums = sum_of_scenarios(rows, averages.of_formula)
    else:
        of_block = partial(averages.of_columns, [coding.columns[j] for j in variables])
        sums = Source.without_targets(rows).reduce(of_block, block_rows=moments_block_rows(rows))
    ignored = features.searchsorted([*coding.held, *separated]).tolist()
    return averages.table(sums, features, Spread(fit.bread, whitened, ignored), summary)
