"""What a `summary` is asked for: its arguments, checked, and the rows that they give."""

from numbers import Integral, Real
from typing import Any, NamedTuple

from fastreg.data.source import Source
from fastreg.data.views import clusters
from fastreg.data.views.labels import count_classes, with_class_numbers
from fastreg.estimators.absorbing import effects_of
from fastreg.estimators.inputs import fitted_formula, inputs_of
from fastreg.estimators.new_rows import new_source
from fastreg.inference import COVARIANCES, WEIGHTS
from fastreg.inference.fit import with_counts
from fastreg.solvers.statistics.moments import Moments

NO_ROWS_NEEDED = "Classical errors need no rows. Leave them out, or pass `cov='HC1'`."
_NEED_LEVERAGE = "HC2", "HC3"  # which only least squares without fixed effects provides


class Request(NamedTuple):
    """The arguments of `summary`."""

    level: float = 0.95
    names: Any = None
    cov: Any = "classical"
    weights: str = "precision"
    X: Any = None
    y: Any = None
    sample_weight: Any = None
    offset: Any = None
    cluster: Any = None
    time: Any = None
    lags: Any = None
    target: Any = None

    def labels(self) -> dict[str, Any]:
        """The clusters and the periods, by the names of their extras."""
        return clusters.listed_clusters(self.cluster) | clusters.listed_time(self.time)

    def check(self, has_leverage: bool) -> None:
        level, cov, weights, lags = self.level, self.cov, self.weights, self.lags
        if not (isinstance(level, Real) and 0 < level < 1):
            raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
        allowed = [name for name in COVARIANCES if has_leverage or name not in _NEED_LEVERAGE]
        if not (isinstance(cov, str) and cov in allowed):
            raise ValueError(f"`cov` must be one of {allowed} for this model, not {cov!r}.")
        if not (isinstance(weights, str) and weights in WEIGHTS):
            raise ValueError(
                f"`weights` must be one of {list(WEIGHTS)}, not {weights!r:.40}. It says what the "
                "weights mean. The weights themselves go in `sample_weight`."
            )
        for name, kind in ("cluster", "cluster"), ("time", "HAC"), ("lags", "HAC"):
            if cov != kind and getattr(self, name) is not None:
                raise ValueError(f"`{name}` has no effect under `cov={cov!r}`. Use `cov={kind!r}`.")
        if lags is not None and (type(lags) is bool or not isinstance(lags, Integral) or lags < 0):
            raise ValueError(f"`lags` must be a whole number of at least 0, not {lags!r:.40}.")
        if self.X is None or isinstance(self.X, Moments):
            if cov != "classical":
                raise ValueError(
                    f"cov={cov!r} reads the rows of the fit again. Pass them as X= and y=."
                )
            if any(own is not None for own in (self.X, self.y, self.sample_weight, self.offset)):
                raise ValueError(NO_ROWS_NEEDED)


def with_own_features(model: Any, rows: Source) -> Source:
    """The model's columns among those of a table. `new_source` finds them if the fit named y."""
    names = vars(model).get("feature_names_in_")
    finds_them = inputs_of(model).roles is not None or fitted_formula(model)
    return rows if names is None or finds_them else rows.with_features(names)


def _require_series(rows: Source, counts: bool) -> None:
    if counts or not rows.is_ordered:
        problem = "weights that are counts" if counts else "a query whose order may change"
        raise ValueError(
            f"`cov='HAC'` takes the rows as a series in their order, which {problem} cannot give. "
            "Name each row's period in `time`."
        )


def own_columns(model: Any, labels: dict[str, Any]) -> dict[str, int]:
    """The numbers of those columns of labels that are among the model's own columns."""
    if (coding := inputs_of(model).coding) and coding.formula:  # the table itself has the others
        known = {coding.name(j): j for j in coding.levels}
        named = {role: given for role, given in labels.items() if isinstance(given, str)}
        return {role: known[name] for role, name in named.items() if name in known}
    names = vars(model).get("feature_names_in_")
    return clusters.among_features(labels, names, model.n_features_in_)


def rows_of(model: Any, request: Request, counts: bool) -> Source | None:
    """Any rows that were given, as the loss saw them, with their clusters and counts as extras."""
    if request.X is None:
        return None
    labels = request.labels()
    columns = own_columns(model, labels)
    beside = {role: given for role, given in labels.items() if role not in columns}
    rows = clusters.with_labels(request.X, request.y, request.sample_weight, beside)
    rows = with_own_features(model, rows)
    # Under absorb, a row without weight may have a level that the fit has dropped.
    absorbs = effects_of(model) is not None
    rows = new_source(model, rows, offset=request.offset, ignore_unknown=absorbs)
    rows.require_host(f"A summary with cov={request.cov!r}", "Use cov='classical'")
    if rows.n_targets != (k := 1 if hasattr(model, "classes_") else len(model.solution_.coef)):
        raise ValueError(
            f"The fit had {k} columns of y, and these rows have "
            f"{rows.n_targets}. Pass X and y as in fit."
        )
    rows, factors = clusters.with_features_as_labels(rows, columns), None
    if request.cov == "cluster" and clusters.CLUSTERS[0] not in rows.extra_names:
        raise ValueError("cov='cluster' needs cluster=: a column's name, or each row's label.")
    if request.cov == "HAC" and clusters.TIME not in rows.extra_names:
        _require_series(rows, counts)
    if hasattr(model, "classes_"):
        balanced = isinstance(model.class_weight, str)  # only that takes a pass over y
        totals = count_classes(rows).weights if balanced else model._fitted_.class_totals
        factors = model._class_factors(model.classes_, totals)
        rows = with_class_numbers(rows, model.classes_, factors)
    return with_counts(rows, factors) if counts else rows
