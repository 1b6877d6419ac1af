"""Parameters with a value for each feature: penalty factors, bounds and groups.

Each is given by position, for the features or for the columns of X, or else by name, in a dict or
a pandas Series. A category's name stands for all its levels, and `region[north]` for one.
"""

from collections.abc import Mapping
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from fastreg.estimators import parameters as check
from fastreg.messages import some

_UNLISTED = {"penalty_factor": 1.0, "lower_bounds": -np.inf, "upper_bounds": np.inf}
_OF_ROWS = " Groups of rows, for the folds, go to `fit(groups=)`."


class Columns(NamedTuple):
    """What these functions read of a Source or of Moments, for those who have neither."""

    n_columns: int
    column_names: np.ndarray | None
    coding: Any


def is_series(values: Any) -> bool:
    return hasattr(values, "index") and hasattr(values, "items")


def shared_terms(model: Any, data: Any) -> dict[str, Any]:
    """The arguments of `Objective` that every estimator spells the same way."""
    given = by_position(model, data)
    factors = given.get("penalty_factor")
    return {
        "fit_intercept": check.intercept(model),
        "standardize": check.flag(model, "standardize"),
        "factors": None if factors is None else check.numbers(model, "penalty_factor", of=factors),
        "lower": given.get("lower_bounds"),
        "upper": given.get("upper_bounds"),
        "own_penalty": getattr(model, "own_penalty", None),
        "groups": given.get("groups"),
        "group_weights": given.get("weights", given.get("group_weights")),
    }


def by_position(model: Any, data: Any) -> dict[str, Any]:
    """Those of the parameters that are set, in the order of the features of `data`.

    A model that is refitted to rows without names needs these in place of its own.
    """
    found = {}
    for name in _UNLISTED:
        if (values := getattr(model, name, None)) is None:
            continue
        if isinstance(values, Mapping) or (is_series(values) and _is_named(values, data)):
            values = _by_name(name, values, data)
        elif data.coding is not None and np.shape(values) == (data.n_columns,):
            values = np.repeat(np.asarray(values), data.coding.sizes)
        found[name] = np.asarray(values) if is_series(values) else values
    if (weights := getattr(model, "_weights_of_groups", None)) is None:
        return found
    if model.groups is not None or weights == "weights":  # a group lasso requires them
        found["groups"], labels = _numbered_groups(model, data)
        found[weights] = _group_weights(model, weights, labels, np.bincount(found["groups"]))
    elif model.group_weights is not None:
        raise check.ParameterError("`group_weights` needs `groups`. Give those, or leave it out.")
    return found


def require_norms(model: Any, l1_ratios: Any) -> None:
    """Raise if `groups` would have no effect, since they belong to the l1 penalty."""
    if model.groups is not None and not np.any(l1_ratios):
        raise check.ParameterError(
            "`groups` of features share an l1 penalty, and there is none. Set `l1_ratio` above 0, "
            "or leave `groups` out." + _OF_ROWS * hasattr(model, "cv")
        )


def _is_by_name(values: Any) -> bool:
    is_named = is_series(values) and any(isinstance(key, str) for key in values.index)
    return is_named or isinstance(values, Mapping)


def _numbered_groups(model: Any, data: Any) -> tuple[np.ndarray, list[Any]]:
    """The number of each feature's group, and the label of each number."""
    given, coding = model.groups, data.coding
    p = data.n_columns if coding is None else coding.n_features
    if isinstance(given, Integral) and not isinstance(given, bool) and int(given) > 0:
        numbers = np.arange(p) // min(int(given), p)
        return numbers, list(range(numbers[-1] + 1))
    if _is_by_name(given) or (isinstance(given, str) and given == "terms"):
        names, places = _term_of_each_feature(data), _places(data)[0]
        labels = {} if isinstance(given, str) else dict(given.items())
        for name in labels.keys() - places.keys():
            raise _unknown("groups", name, list(places))
        for name in filter(labels.__contains__, places):  # so a level overrules its category
            names[places[name]] = labels[name]
        number_of = {label: i for i, label in enumerate(dict.fromkeys(names))}
        return np.array([number_of[label] for label in names]), list(number_of)
    refusal = f"`groups` of {type(model).__name__} must be"
    try:
        known, numbers = np.unique(values := np.asarray(given), return_inverse=True)
    except (TypeError, ValueError):  # they are ragged, or cannot be sorted
        values = np.empty(())
    if values.ndim != 1 or (known != known).any():
        raise check.ParameterError(
            f"{refusal} a size of at least 1, a label for each feature, a dict of labels by name, "
            f"or 'terms', not {given!r:.80}."
        )
    if coding is not None and len(values) == data.n_columns:
        numbers = np.repeat(numbers, coding.sizes)
    if len(numbers) != p:
        raise check.ParameterError(
            f"{refusal} a label for each of the {p} features, but has {len(values):,}."
            + _OF_ROWS * hasattr(model, "cv")
        )
    return numbers, known.tolist()


def _term_of_each_feature(data: Any) -> np.ndarray:
    if data.coding is not None:
        terms = data.coding.terms.items()
        return np.array(
            [name for name, span in terms for _ in range(span.start, span.stop)], object
        )
    numbered = [f"x{j}" for j in range(data.n_columns)]
    return np.array(numbered if data.column_names is None else data.column_names, object)


def _group_weights(model: Any, name: str, labels: list[Any], sizes: np.ndarray) -> np.ndarray:
    if (given := getattr(model, name)) is None:
        return np.sqrt(sizes)
    if _is_by_name(given):
        for label in {*given.keys()} - {*labels}:
            raise ValueError(f"`{name}` names {label!r}, but the groups are {some(labels)}.")
        given = [given.get(label, size**0.5) for label, size in zip(labels, sizes, strict=True)]
    if len(weights := check.numbers(model, name, of=given)) != len(labels):
        raise check.ParameterError(
            f"`{name}` must have an entry for each of the {len(labels)} groups of features, but "
            f"has {len(weights):,}. The weights of rows go to `fit`, as `sample_weight`."
        )
    if not weights.any():
        raise check.ParameterError(f"`{name}` is 0 for every group. Leave the penalty out instead.")
    return weights


def _is_named(series: Any, data: Any) -> bool:
    """Whether its index counts. Beside an X without names, only `x0` and the like can."""
    return data.column_names is not None or any(key in series.index for key in _places(data)[0])


def _places(data: Any) -> tuple[dict[Any, list[int]], int]:
    """The features that each name stands for, those of whole columns first, and their number."""
    n, coding = data.n_columns, data.coding
    names = [f"x{j}" for j in range(n)] if data.column_names is None else data.column_names
    ends = [0, *(range(1, n + 1) if coding is None else coding.sizes.cumsum().tolist())]
    terms = coding.terms.items() if coding and coding.formula else ()
    places = {term: [*range(span.start, span.stop)] for term, span in terms if term not in names}
    for j, name in enumerate(names):
        places.setdefault(name, []).extend(range(ends[j], ends[j + 1]))
    for j, name in enumerate(() if coding is None else coding.feature_names):
        places.setdefault(name, [j])
    return places, ends[-1]


def _by_name(parameter: str, given: Any, data: Any) -> np.ndarray:
    places, n_features = _places(data)
    if data.column_names is None:
        places = {j: places[f"x{j}"] for j in range(data.n_columns)} | places
    if len(values := dict(given.items())) < len(given):
        raise ValueError(f"`{parameter}` lists a name twice. Give each name one value.")
    for name, value in values.items():
        if name not in places:
            raise _unknown(parameter, name, [key for key in places if isinstance(key, str)])
        if not isinstance(value, Real):
            raise check.ParameterError(f"`{parameter}` needs a number for {name!r}, not {value!r}.")
    found = np.full(n_features, _UNLISTED[parameter])
    for name, features in places.items():  # so a level overrules its category
        if name in values:
            found[features] = values[name]
    return found


def _unknown(parameter: str, name: Any, known: list[str]) -> ValueError:
    folded = {key.casefold(): key for key in known}
    near = [folded[key] for key in get_close_matches(str(name).casefold(), folded)]
    hint = f"Did you mean {some(near)}?" if near else f"Choose from {some(known)}."
    if not isinstance(name, str):
        hint += " To give the values by position, pass a list or an array."
    return ValueError(f"`{parameter}` names {name!r}, which is no column or level of X. {hint}")
