"""Parameters with a value for each feature: penalty factors and bounds.

Each is given by position, for the features or for the columns of X, or else by name, in a dict or
a pandas Series. A category's name stands for all its levels, and `region[north]` for one.
"""

from collections.abc import Mapping
from difflib import get_close_matches
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fastreg.estimators import parameters as check
from fastreg.messages import some

_UNLISTED = {"penalty_factor": 1.0, "lower_bounds": -np.inf, "upper_bounds": np.inf}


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
    return found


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
