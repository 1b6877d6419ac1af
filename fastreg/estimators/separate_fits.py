"""Any estimator, fitted to each group's rows on the threads: ByGroup's general route."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, UndefinedMetricWarning

from fastreg.data.block import Block
from fastreg.data.design.coding import Coding
from fastreg.data.source import Source, gathered
from fastreg.data.tables.labels import plain
from fastreg.data.threads import map_in_order, serial_blas
from fastreg.data.views.groups import count_groups, each_group
from fastreg.estimators.base import LinearModel
from fastreg.estimators.group_predictions import arguments_of
from fastreg.estimators.per_feature import by_position


def _fit_one(
    estimator: Any, coding: Coding | None, flat: bool, group: tuple[Any, Source | Block]
) -> tuple[Any, float]:
    label, rows = group
    model, beside = clone(estimator), dict[str, Any]()
    data: list[Any] = [rows]
    if isinstance(rows, Block) or not isinstance(model, LinearModel):
        block = rows if isinstance(rows, Block) else gathered(rows)
        data, beside = arguments_of(block, coding, block.y[:, 0] if flat else block.y)
    try:
        return model.fit(*data, **beside), model.score(*data, **beside)
    except ValueError as error:
        raise ValueError(f"In group {plain(label)!r}: {error}") from error


@serial_blas
def fit_separately(estimator: Any, source: Source) -> dict[str, Any]:
    """ByGroup's fitted attributes. A group that stops short shows in `status_`."""
    if isinstance(estimator, LinearModel):  # the groups' rows have no names
        estimator = clone(estimator).set_params(**by_position(estimator, source))
    source = source.recoded(np.asarray).changed(feature_names=None)
    levels, counts = count_groups(source)
    groups = zip(levels.labels, each_group(source, levels, counts), strict=True)
    fit = partial(_fit_one, estimator, source.coding, source.flat_target)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UndefinedMetricWarning)  # the score of a single row
        if isinstance(estimator, LinearModel):
            warnings.simplefilter("ignore", ConvergenceWarning)
        models, scores = zip(*map_in_order(fit, groups, source.n_jobs), strict=True)
    found = {"groups_": levels.labels, "n_rows_": counts, "r_squared_": np.array(scores)}
    if isinstance(estimator, LinearModel):
        found["gap_"] = np.array([model.solution_.gap for model in models])
        found["status_"] = np.array([model.solution_.status.value for model in models], object)
    if hasattr(models[0], "classes_"):
        found["classes_"] = np.unique(np.concatenate([model.classes_ for model in models]))
    same_classes = len({tuple(getattr(model, "classes_", ())) for model in models}) == 1
    if hasattr(models[0], "coef_") and same_classes:
        coef = np.array([np.atleast_2d(model.coef_) for model in models])
        intercept = np.array([model.intercept_ + np.zeros(coef.shape[1]) for model in models])
        one = 0 if coef.shape[1] == 1 and source.flat_target else slice(None)
        found |= {"coef_": coef[:, one], "intercept_": intercept[:, one]}
    return found | {"estimators_": list(models)}
