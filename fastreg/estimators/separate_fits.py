"""Any estimator, fitted to each group's rows on the threads: ByGroup's general route.

A group that the estimator refuses, such as one with a single class, costs that group alone. A bad
value in a row, or a refusal of every group, is an error.
"""

import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning, UndefinedMetricWarning

from fastreg.data.block import Block
from fastreg.data.memory import require_room_to_fit
from fastreg.data.source import Source, gathered
from fastreg.data.tables.labels import plain
from fastreg.data.threads import map_in_order, serial_blas
from fastreg.data.views.groups import count_groups, each_group
from fastreg.estimators.base import LinearModel
from fastreg.estimators.group_predictions import CONSTANT, NOT_FITTED, arguments_of
from fastreg.estimators.inputs import inputs_of
from fastreg.estimators.parameters import ParameterError
from fastreg.estimators.per_feature import by_position
from fastreg.solvers.losses.base import OutOfRange
from fastreg.solvers.solution import Status


class _Group(NamedTuple):
    model: Any  # None if it was refused
    score: float = np.nan
    refusal: ValueError | None = None
    only_y: Any = None  # of a refused group, if all its rows have the same


def _two_targets(block: Block) -> set[Any]:
    """Up to two of the values of y, among the rows that have weight. A bad row is an error."""
    block.require_finite()
    return set(np.unique(block.y[block.full_weight() > 0])[:2])


def _refused(refusal: ValueError, rows: Source | Block, has_offset: bool) -> _Group:
    if isinstance(rows, Block):
        found = _two_targets(rows)
    else:
        found = rows.reduce(_two_targets, lambda a, b: a if len(a) > 1 else a | b)
    is_constant = found == {0} or (len(found) == 1 and not has_offset)
    return _Group(None, refusal=refusal, only_y=found.pop() if is_constant else None)


def _fit_one(estimator: Any, source: Source, group: tuple[Any, Source | Block]) -> _Group:
    label, rows = group
    model, beside = clone(estimator), dict[str, Any]()
    data: list[Any] = [rows]
    if isinstance(rows, Block) or not isinstance(model, LinearModel):
        block = rows if isinstance(rows, Block) else gathered(rows)
        y = block.y[:, 0] if source.flat_target else block.y
        data, beside = arguments_of(block, source.coding, y)
    try:
        model.fit(*data, **beside)
    except ValueError as error:
        refusal = ValueError(f"In group {plain(label)!r}: {error}")
        if isinstance(error, ParameterError | OutOfRange):
            raise refusal from error
        return _refused(refusal, rows, "offset" in source.extra_names and not is_classifier(model))
    return _Group(model, model.score(*data, **beside))


def _absent(model: Any) -> list[int]:
    """The features of the levels that an unpenalised fit saw no row of."""
    coding = inputs_of(model).coding if isinstance(model, LinearModel) else None
    return [] if coding is None else [*coding.absent]


def _status(group: _Group) -> str:
    if group.model is None:
        return NOT_FITTED if group.only_y is None else CONSTANT
    is_ours = isinstance(group.model, LinearModel)
    return (group.model.solution_.status if is_ours else Status.CONVERGED).value


def _coefficients(models: list[Any], flat_target: bool) -> dict[str, np.ndarray]:
    """`coef_` and `intercept_`, if they have one shape. A group without a model has NaN."""
    fitted = {g: model for g, model in enumerate(models) if model is not None}
    first = next(iter(fitted.values()))
    classes = {tuple(getattr(model, "classes_", ())) for model in fitted.values()}
    if not hasattr(first, "coef_") or len(classes) > 1:
        return {}
    coef = np.full((len(models), *np.atleast_2d(first.coef_).shape), np.nan)
    intercept = coef[..., 0].copy()
    for g, model in fitted.items():
        coef[g], intercept[g] = model.coef_, model.intercept_
    one = 0 if coef.shape[1] == 1 and flat_target else slice(None)
    return {"coef_": coef[:, one], "intercept_": intercept[:, one]}


def _outcomes(groups: list[_Group], classifies: bool, source: Source) -> dict[str, Any]:
    """Any `classes_`, and what the groups without a model predict: a class's number, or a y."""
    only = {g: group.only_y for g, group in enumerate(groups) if group.only_y is not None}
    found, values = {}, np.array([*only.values()])
    if classifies:
        known = [group.model.classes_ for group in groups if group.model is not None]
        found["classes_"] = np.unique(np.concatenate(known + [values] * bool(only)))
    if any(group.model is None for group in groups):
        constants = np.full((len(groups), source.n_targets), np.nan)
        constants.T[:, [*only]] = found["classes_"].searchsorted(values) if classifies else values
        found["constants"] = constants[:, 0] if source.flat_target or classifies else constants
    return found


@serial_blas
def fit_separately(estimator: Any, source: Source) -> tuple[dict[str, Any], list[str]]:
    """ByGroup's fitted attributes, and why the estimator refused any groups."""
    if is_ours := isinstance(estimator, LinearModel):  # the groups' rows have no names
        estimator = clone(estimator).set_params(**by_position(estimator, source))
    source = source.recoded(np.asarray).changed(feature_names=None)
    levels, counts = count_groups(source)
    require_room_to_fit(source.n_features, source.n_targets, len(counts))
    labelled = zip(levels.labels, each_group(source, levels, counts), strict=True)
    fit = partial(_fit_one, estimator, source)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UndefinedMetricWarning)  # the score of a single row
        if is_ours:  # `status_` tells
            warnings.simplefilter("ignore", ConvergenceWarning)
        groups = list(map_in_order(fit, labelled, source.n_jobs))
    refusals = [group.refusal for group in groups if group.refusal is not None]
    if len(refusals) == len(groups):
        raise refusals[0]
    models = [group.model for group in groups]
    found: dict[str, Any] = {"groups_": levels.labels, "n_rows_": counts, "estimators_": models}
    found["score_"] = np.array([group.score for group in groups])
    if is_ours or refusals:
        found["status_"] = np.array(list(map(_status, groups)), object)
    if is_ours:
        found["gap_"] = np.array([np.nan if own is None else own.solution_.gap for own in models])
    if any(map(_absent, models)):
        found["absent_levels"] = np.zeros((len(models), source.n_features), bool)
        for row, model in zip(found["absent_levels"], models, strict=True):
            row[_absent(model)] = True
    found |= _coefficients(models, source.flat_target)
    found |= _outcomes(groups, is_classifier(estimator), source)
    return found, list(map(str, refusals))
