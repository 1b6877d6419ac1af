"""Rows for a fitted model to predict, score or summarise, read as those of its fit were."""

from typing import Any

from fastreg.data.design.design import checked_missing
from fastreg.data.inputs.arrays import is_plain
from fastreg.data.inputs.designed import Designed
from fastreg.data.source import Source
from fastreg.data.tables.columns import Header
from fastreg.data.tables.row import frame_of, is_row
from fastreg.data.threads import count_threads
from fastreg.estimators.inputs import (
    inputs_of,
    read_like,
    reader_of,
    require_known_columns,
    source_from,
    with_known_columns,
)

UNUSED: Any = object()


def as_table(model: Any, X: Any) -> Any:
    """X, or if it is a dict, a frame of that row whose columns are in the order of the fit's."""
    if not is_row(X):
        return X
    return frame_of(X, vars(model).get("feature_names_in_", [f"x{j}" for j in range(len(X))]))


def new_source(
    model: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    group: Any = None,
    *,
    ignore_unknown: bool | None = None,
) -> Source:
    """Rows for a fitted model, with its levels, its values for blanks and its offset column.

    `ignore_unknown` overrules `handle_unknown`, and keeps the fit's held levels: it is for the
    rows of the fit itself. A table that is given without y has the fit's columns of y and the
    weight. For predictions, y is `UNUSED`.
    """
    coding, fill_values = inputs_of(model)[:2]
    X = as_table(model, X)
    source = source_from(model, X, None if y is UNUSED else y, sample_weight, offset, group)
    source = source.without_targets() if y is UNUSED and source.n_targets else source
    if "n_features_in_" not in vars(model):  # `coef_` was assigned
        return source
    source = with_known_columns(model, _with_known_roles(model, source, y is UNUSED), y is UNUSED)
    if inputs_of(model).offset and "offset" not in source.extra_names:
        raise ValueError(
            f"This {type(model).__name__} was fitted with an offset, so it needs that of "
            "these rows too. Pass offset=... or exposure=...; offset=0 or exposure=1 gives rates."
        )
    require_known_columns(model, source)
    missing = checked_missing(getattr(reader_of(model), "missing", None))
    is_table = isinstance(source, Designed) and source.design.table.has_columns
    if missing and is_table and not source.missing:
        source = source.with_missing(missing)
    if coding is None or ignore_unknown is None:
        source = read_like(model, coding, source, y is UNUSED)
    else:
        source = source.with_coding(coding.changed(coding.held, ignore_unknown=ignore_unknown))
    return source.with_fill_values(fill_values)


def _with_known_roles(model: Any, source: Source, predicting: bool) -> Source:
    """The rows with the fit's columns of the offset, y and weight, where none is given."""
    fitted = inputs_of(model)
    roles = fitted.roles or ({"offset": [fitted.offset]} if isinstance(fitted.offset, str) else {})
    header = Header.of(source.column_names, source.n_columns)
    wanted = [] if "offset" in source.extra_names else ["offset", "exposure"]
    if not (predicting or source.n_targets):
        wanted += ["y", "sample_weight"]
    found = {
        role: roles[role][0] if len(roles[role]) == 1 else roles[role]
        for role in wanted
        if role in roles and all(header.get(name) is not None for name in roles[role])
    }
    return source.with_roles(found) if found else source


def takes_plainly(model: Any, X: Any) -> bool:
    """Whether X is a few rows of the fitted columns, with nothing to convert or warn about."""
    held, inputs = model.__dict__, model._fitted_.inputs
    p = held.get("n_features_in_", 0)
    return (
        p > 0
        and is_plain(X, 2**14 // p, p)
        and "feature_names_in_" not in held
        and inputs.coding is None
        and not inputs.offset
        and (model.n_jobs is None or count_threads(model.n_jobs) > 0)
    )
