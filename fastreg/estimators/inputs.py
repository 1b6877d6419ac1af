"""How a user's X, y, weights and offset become a Source, and what a fit remembers of them.

Estimators reach data through these functions and `new_rows` alone. Each takes the model, whose
parameters say how to read: `n_jobs`, `verbose`, `categorical`, `missing` and `handle_unknown`.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from sklearn.exceptions import DataConversionWarning

from fastreg.data import as_source
from fastreg.data.design.categorical import AutoAnd, is_auto, named_columns, require_coded
from fastreg.data.design.coding import Coding, require_same_categories
from fastreg.data.design.design import checked_missing
from fastreg.data.design.levels import UnknownLevel
from fastreg.data.formula.formula import Formula
from fastreg.data.inputs.arrays import require_same_columns
from fastreg.data.inputs.opening import require_same_order
from fastreg.data.inputs.table_source import TableSource
from fastreg.data.memory import require_room_to_fit
from fastreg.data.source import Source
from fastreg.data.threads import count_threads
from fastreg.data.views.relabelled import for_scores
from fastreg.estimators import formulas
from fastreg.estimators import parameters as check
from fastreg.messages import option, warn
from fastreg.solvers.statistics.moments import Moments
from fastreg.solvers.takes import require_taken

Fit = TypeVar("Fit", bound=Callable[..., Any])
_UNKNOWN_LEVELS = "error", "ignore"


class Inputs(NamedTuple):
    """What a fit remembers beside `n_features_in_` and `feature_names_in_`."""

    coding: Coding | None = None
    fill_values: np.ndarray | None = None
    offset: bool | str = False  # whether there was one, or the name of its column
    # If the fit took columns by name, so do predictions. These are the names of y, the weight, ...
    roles: dict[str, list[str]] | None = None
    first_index: int | None = None  # that of the first feature in a LIBSVM file


class Exposure(NamedTuple):
    """An offset that is given as the values whose logarithms it is."""

    values: Any


def offset_from(offset: Any, exposure: Any) -> Any:
    """The `offset` that this module's functions take for the two arguments of an estimator."""
    if offset is not None and exposure is not None:
        raise ValueError(f"Give {option('offset')} or {option('exposure')}, not both.")
    return offset if exposure is None else Exposure(exposure)


def inputs_of(model: Any) -> Inputs:
    """What the model remembers of its columns. It is empty before a fit."""
    return model._fitted_.inputs


def column_attributes(data: Source | Moments, offset: Any = None) -> dict[str, Any]:
    """The attributes by which a fit to `data` remembers its columns. `offset` is as given."""
    inputs = Inputs(data.coding)
    if isinstance(data, Source):
        kept = offset if isinstance(offset, str) else "offset" in data.extra_names
        inputs = Inputs(data.coding, data.fill_values(), kept, data.named_roles(), data.first_index)
    if data.coding is not None and data.coding.formula is not None:
        read = np.array(data.coding.formula.names, object)
        return {"inputs": inputs, "n_features_in_": len(read), "feature_names_in_": read}
    names = {} if data.column_names is None else {"feature_names_in_": data.column_names}
    return {"inputs": inputs, "n_features_in_": data.n_columns, **names}


def set_coding(model: Any, coding: Coding | None) -> None:
    """Replace the levels of a fitted model, as when `partial_fit` meets new ones."""
    if coding is not inputs_of(model).coding:
        model._fitted_ = model._fitted_._replace(inputs=inputs_of(model)._replace(coding=coding))


def source_from(
    model: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    group: Any = None,
) -> Source:
    """The Source of these arguments, with no categories found and no columns checked."""
    if isinstance(X, Moments):
        raise TypeError(f"{type(model).__name__} needs rows here, not Moments. Pass X itself.")
    if model.n_jobs is not None:
        count_threads(model.n_jobs)
    extras = {} if group is None else {"group": group}
    source = as_source(X, y, sample_weight, **_as_arguments(offset), extras=extras)
    require_taken(type(model).__name__, getattr(model, "_takes", ["device"]), source)
    n_jobs = source.n_jobs if model.n_jobs is None else model.n_jobs
    return source.configured(n_jobs, bool(getattr(model, "verbose", False)) or source.verbose)


def _as_arguments(offset: Any) -> dict[str, Any]:
    return {"exposure": offset.values} if isinstance(offset, Exposure) else {"offset": offset}


def _with_blanks(model: Any, source: Source) -> Source:
    """Rows to fit, under the model's `missing`."""
    missing = checked_missing(getattr(reader_of(model), "missing", None))
    if missing and source.missing not in (None, missing):
        raise ValueError(
            f"The estimator has {option('missing', missing)}, but its rows are read with "
            f"{option('missing', source.missing)}. Leave out one of them."
        )
    if missing in ("drop", "impute") and not source.missing:
        source = source.with_missing(missing)
    return source.spooled(at_once=False)


def fitted_formula(model: Any) -> Formula | None:
    """The formula of the model's fit, whatever its parameter has become since."""
    coding = inputs_of(model).coding
    return coding.formula if coding else None


def with_known_columns(model: Any, source: Source, predicting: bool = False) -> Source:
    """The fit's features among these rows' columns, if it took them by name."""
    fitted, held = inputs_of(model), vars(model)
    if (formula := fitted_formula(model)) is not None:
        return formulas.rows_as_fitted(formula, source, predicting)
    if fitted.roles is not None and "feature_names_in_" in held:
        return source.with_features(held["feature_names_in_"])
    if source.first_index is not None and "n_features_in_" in held:
        ignores = getattr(reader_of(model), "handle_unknown", None) == "ignore"
        return source.with_width(held["n_features_in_"], fitted.first_index, cut=ignores)
    return source


def reader_of(model: Any) -> Any:
    """Whoever has the parameters for categories: a meta-estimator leaves them to its estimator."""
    return vars(model).get("estimator", model)


def _require_target(model: Any, source: Source) -> None:
    if not source.n_targets:
        raise ValueError(
            f"{type(model).__name__} requires y to be passed, but the target y is None. "
            "Pass y, or a Source that carries one."
        )


def training_source(
    model: Any, X: Any, y: Any, sample_weight: Any, offset: Any = None, group: Any = None
) -> Source:
    """The rows to fit, which must have a y. Their categories are found, and no level is held."""
    return _surveyed(model, source_from(model, X, y, sample_weight, offset, group))


def _categorical(model: Any, data: Source | Moments) -> Any:
    """The model's `categorical`, unless a formula has taken account of it."""
    return None if formulas.formula_of(data) else getattr(reader_of(model), "categorical", None)


def glancing(fit: Fit) -> Fit:
    """The method, first tried with the levels of a long file's first rows, which spares a pass.

    It must read every row. So if it meets no other level, its result is the same.
    """

    @wraps(fit)
    def tried(model: Any, X: Any, *args: Any, **options: Any) -> Any:
        if type(X) is TableSource and (hasty := X.at_a_glance()) is not None:
            with suppress(UnknownLevel):
                return fit(model, hasty, *args, **options)
        return fit(model, X, *args, **options)

    return cast(Fit, tried)


def _surveyed(model: Any, source: Source) -> Source:
    if hasattr(reader_of(model), "formula"):
        source = formulas.rows_to_fit(reader_of(model), source)
    _require_target(model, source)
    require_room_to_fit(source.n_features, source.n_targets)
    source = _with_blanks(model, source)
    if hasattr(reader := reader_of(model), "handle_unknown"):
        check.choice(reader, "handle_unknown", _UNKNOWN_LEVELS)
    if hasattr(reader, "categorical"):
        return source.categorised(_categorical(model, source))
    if source.coding is not None:
        raise ValueError(f"{type(reader).__name__} takes no categories. Leave them out.")
    return source


def carrying_groups(model: Any, X: Any, y: Any, weight: Any, groups: Any) -> tuple[Any, Any, Any]:
    """X, y and the weights, with a splitter's `groups` if those name a column or may lose rows."""
    require_same_order(X, y, "groups", groups)
    drops = (model.missing or (isinstance(X, Source) and X.missing)) in ("drop", "impute")
    if isinstance(groups, str) or (groups is not None and drops):
        return as_source(X, y, weight, extras={"group": groups}), None, None
    return X, y, weight


def training_data(model: Any, X: Any, y: Any, sample_weight: Any) -> Source | Moments:
    """As `training_source`, for what can be fitted from Moments too."""
    if not isinstance(X, Moments):
        return training_source(model, X, y, sample_weight)
    if y is not None or sample_weight is not None or not X.n_targets:
        raise ValueError(
            "Moments carry their own y and weights. Build them with "
            "Moments.from_data(X, y, sample_weight), and pass them alone."
        )
    formulas.require_same(check.formula(model), formulas.formula_of(X))
    require_coded(X, _categorical(model, X))
    return X


def panel_source(
    model: Any, absorb: list[Any], X: Any, y: Any, sample_weight: Any, offset: Any = None
) -> tuple[Source, list[int]]:
    """The rows to fit, with the columns `absorb` among their categories, and their numbers."""
    if isinstance(X, Moments):
        raise TypeError("absorb needs the rows, not Moments. Pass X itself.")
    check.choice(model, "handle_unknown", _UNKNOWN_LEVELS)
    source = source_from(model, X, y, sample_weight, offset)
    source.require_host("A fit with absorb")
    source = formulas.rows_to_fit(model, source)
    source = _with_blanks(model, source).spooled(at_once=True)
    _require_target(model, source)
    table = source.n_columns, source.column_names
    formula, given = formulas.formula_of(source), _categorical(model, source)
    absorb = absorb if formula is None else formula.of_part("absorbed")
    columns = dict.fromkeys(named_columns(absorb, *table, "absorb"))
    if source.is_sparse and not (source.coding and columns.keys() <= {*source.coding.levels}):
        raise ValueError(
            "`absorb` needs columns of labels, but these are already numbers: a sparse matrix "
            "or a view keeps the columns that it was made with. Pass the table itself, or "
            "list the absorbed columns in its `categorical` too."
        )
    named = [*columns, *named_columns(given, *table)]
    categorical = AutoAnd(named) if is_auto(given) else named
    if source.coding is None and (coding := source.find_coding(categorical)):
        source = source.with_coding(replace(coding, unnamed=tuple(columns)))  # names are dear
    return source.categorised(categorical), [*columns]


def further_data(
    model: Any, X: Any, y: Any, sample_weight: Any, group: Any = None
) -> Source | Moments:
    """The rows of a `partial_fit`, read with the model's levels so far and any new ones."""
    known, fill_values = inputs_of(model)[:2]
    data: Source | Moments
    if isinstance(X, Moments):
        data = training_data(model, X, y, sample_weight)
    else:
        data = with_known_columns(model, source_from(model, X, y, sample_weight, group=group))
        data = _surveyed(model, data) if known is None else _with_blanks(model, data)
        _require_target(model, data)
    if "n_features_in_" not in vars(model):
        return data
    formulas.require_same(check.formula(reader_of(model)), fitted_formula(model))
    require_known_columns(model, data)
    if known is not None and isinstance(data, Source):
        data = data.categorised(known)
        assert data.coding is not None
        data = data.with_coding(known.merged(data.coding))
        require_coded(data, _categorical(model, data))
    require_same_categories(known, data.coding)
    return data.with_fill_values(fill_values) if isinstance(data, Source) else data


def validation_source(model: Any, training: Source, X: Any, y: Any, sample_weight: Any) -> Source:
    """Rows that judge a fit while it runs, read as the `training` rows are."""
    source = source_from(model, X, y, sample_weight)
    if (formula := formulas.formula_of(training)) is not None:
        source = formulas.rows_as_fitted(formula, source, predicting=False)
    _require_target(model, source)
    if training.named_roles() is not None and training.column_names is not None:
        source = source.with_features(training.column_names)
    source = _with_blanks(model, source.with_width(training.n_columns, training.first_index, False))
    source = source.spooled(at_once=True)
    require_same_columns(training.column_names, source.column_names, "X_val")
    if source.n_columns != training.n_columns:
        raise ValueError(
            f"X_val has {source.n_columns} features, but X has {training.n_columns}. "
            "Pass the same columns."
        )
    return read_like(model, training.coding, source).with_fill_values(training.fill_values())


def read_like(
    model: Any, coding: Coding | None, source: Source, predicting: bool = False
) -> Source:
    if coding is None:
        require_same_categories(None, source.coding)
        return source
    ignore = check.choice(reader_of(model), "handle_unknown", _UNKNOWN_LEVELS) == "ignore"
    if coding.absent and not (ignore or predicting):
        return for_scores(source, coding)
    return source.with_coding(coding.for_predictions(ignore))


def require_known_columns(model: Any, data: Source | Moments) -> None:
    """Raise unless these are the columns of the model's fit."""
    if fitted_formula(model) is not None:  # which has found its own
        return
    names, name = vars(model).get("feature_names_in_"), type(model).__name__
    require_same_columns(names, data.column_names, "X")
    if data.n_columns != model.n_features_in_:
        raise ValueError(
            f"X has {data.n_columns} features, but {name} is expecting {model.n_features_in_} "
            "features as input. Pass the columns that it was fitted on."
        )
    if names is not None and data.column_names is None:
        message = f"X does not have valid feature names, but {name} was fitted with feature names"
        warn(message)
    elif names is None and data.column_names is not None:
        message = f"X has feature names, but {name} was fitted without feature names"
        warn(message)


def with_one_target(source: Source, remedy: str) -> Source:
    """The same rows, once it is checked that y is one column."""
    if source.n_targets > 1:
        raise ValueError(f"y should be a 1d array, but has {source.n_targets} columns. {remedy}")
    if not source.flat_target:
        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
        warn(message, DataConversionWarning)
    return source


def coefficient_names(model: Any, width: int) -> np.ndarray:
    """The name of each of the model's features. `width` counts them, where they have no names."""
    if (coding := inputs_of(model).coding) is not None:
        return coding.feature_names.copy()
    return np.array(getattr(model, "feature_names_in_", [f"x{j}" for j in range(width)]), object)


def categories(model: Any) -> dict[Any, np.ndarray]:
    """The levels of each categorical column, by its name or else its number."""
    if (coding := inputs_of(model).coding) is None:
        return {}
    names = coding.column_names
    return {j if names is None else names[j]: own.listed() for j, own in coding.levels.items()}


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """A model's attributes, with those that 0.1 and 0.2 kept apart joined in an `Inputs`."""
    names = {"_coding_": "coding", "fill_values_": "fill_values", "fitted_offset_": "offset"}
    found = {new: state[old] for old, new in names.items() if old in state}
    rest = {name: value for name, value in state.items() if name not in names}
    return rest | {"_inputs_": Inputs(**found)} if found else rest
