"""Outcomes against predictions, in bins of rows that the model ranks alike."""

from functools import partial, reduce
from numbers import Integral
from operator import add
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from fastreg.data.block import Block
from fastreg.data.source import Source
from fastreg.data.views.basic import InMemory
from fastreg.data.views.labels import comparable
from fastreg.estimators.exposures import exposures_of, has_exposure
from fastreg.estimators.fitted_terms import require_linear
from fastreg.estimators.inputs import offset_from
from fastreg.estimators.new_rows import new_source
from fastreg.plot.style import dot_style, labelled_axes, last_step, line_style
from fastreg.solvers.statistics.column_stats import NO_WEIGHT
from fastreg.solvers.statistics.ranking import Ranking


def _ranking(model: Any, rows: Source, block: Block) -> Ranking:
    """The exposure, y and the prediction, in the order of the predicted rate."""
    X, y, family = InMemory(rows, [block]), block.y[:, 0], getattr(model, "family_", None)
    if is_classifier(model):
        y = comparable(model.classes_, y) == model.classes_[1]
        predicted = model.predict_proba(X)[:, 1]
    else:
        predicted = model.predict(X).ravel()
    weight, exposure = block.full_weight(), exposures_of(block, has_exposure(family))
    kept = exposure > 0
    exposure, y, predicted = exposure[kept], (weight * y)[kept], (weight * predicted)[kept]
    # Rounding must not part the rows of one rate, which would sort them by their exposure.
    return Ranking.of((predicted / exposure).astype(np.float32), exposure, y, predicted)


def _binned(model: Any, X: Any, y: Any, weight: Any, offset: Any, bins: int) -> np.ndarray:
    """Each bin's share of the exposure, and its observed and predicted rates. It takes one pass."""
    if not isinstance(bins, Integral) or not 0 < bins <= 1000:
        raise ValueError(f"bins must be a whole number from 1 to 1000, not {bins!r}.")
    require_linear(last := last_step(model), "This plot")
    if is_classifier(last) and not (len(last.classes_) == 2 and hasattr(last, "predict_proba")):
        raise ValueError("This plot needs a regressor, or two classes and their probabilities.")
    X = model[:-1].transform(X) if isinstance(model, Pipeline) and len(model) > 1 else X
    rows = new_source(last, X, y, weight, offset)
    rows.require_host("A plot")
    if rows.n_targets != 1:
        raise ValueError(f"This plot needs one y, but the data has {rows.n_targets}. Pass y.")
    rows = rows.recoded(np.asarray) if is_classifier(last) else rows
    ranking = reduce(add, rows.map(partial(_ranking, last, rows)), Ranking.of(*np.empty((4, 0))))
    if not len(ranking.keys):
        raise ValueError(NO_WEIGHT)
    exposure, *totals = ranking.in_bins(bins)
    return np.array([exposure / exposure.sum(), *(totals / exposure)])


def lift(
    model: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    offset: Any = None,
    exposure: Any = None,
    bins: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """The observed and the predicted mean, in bins of equal weight from the lowest prediction up.

    The arguments are those of `score`. With an exposure, means are per unit of it, and bins have
    equal shares of it. For two classes, the mean is the share of the second. All rows count.
    """
    given = offset_from(offset, exposure)
    share, observed, predicted = _binned(model, X, y, sample_weight, given, bins)
    middles = 100 * (share.cumsum() - share / 2)
    ax = labelled_axes(ax, "percentile of the prediction", "mean")
    ax.plot(middles, predicted, label="predicted", **line_style(0))
    ax.scatter(middles, observed, label="observed", zorder=3, **dot_style(1))
    ax.set_xlim(0, 100)
    ax.legend()
    return ax


def calibration(
    model: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    offset: Any = None,
    exposure: Any = None,
    bins: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """The observed mean against the predicted one, in the bins of `lift`."""
    given = offset_from(offset, exposure)
    _, observed, predicted = _binned(model, X, y, sample_weight, given, bins)
    ax = labelled_axes(ax, "predicted mean", "observed mean")
    ends = min(*observed, *predicted), max(*observed, *predicted)
    ax.plot(ends, ends, color="0.5", linewidth=0.8, label="equal")
    ax.scatter(predicted, observed, label="bins", zorder=3, **dot_style(0))
    ax.legend()
    return ax
