"""Checks of an estimator's parameters. Each returns the value, or raises with its name.

The built-in types come before the abstract ones, which are ten times slower to test for.
"""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastreg.data.formula.formula import Formula


class ParameterError(ValueError, TypeError):
    """Code written for scikit-learn may catch a bad parameter as either."""


def _refuse(owner: object, name: str, wanted: str) -> ParameterError:
    value = getattr(owner, name)
    return ParameterError(f"`{name}` of {type(owner).__name__} must be {wanted}, not {value!r}.")


def number(
    owner: object, name: str, low: float = 0.0, high: float = np.inf, *, above: bool = False
) -> float:
    """A finite number from `low` (or `above` it) to `high`."""
    value = getattr(owner, name)
    found = float(value) if isinstance(value, (float, Real)) else np.nan
    if (low < found if above else low <= found) and found <= high and found < np.inf:
        return found
    upper = f" and at most {high:g}" if high < np.inf else ""
    raise _refuse(
        owner, name, f"a finite number {'above' if above else 'of at least'} {low:g}{upper}"
    )


def count(owner: object, name: str, low: int = 1) -> int:
    value = getattr(owner, name)
    if not isinstance(value, (int, Integral)) or int(value) < low:
        raise _refuse(owner, name, f"a whole number of at least {low}")
    return int(value)


def flag(owner: object, name: str) -> bool:
    value = getattr(owner, name)
    if not isinstance(value, (int, Integral, np.bool_)) or value not in (0, 1):
        raise _refuse(owner, name, "True or False")
    return bool(value)


def formula(owner: object) -> Formula | None:
    if (text := getattr(owner, "formula", None)) is None:
        return None
    if not isinstance(text, str):
        raise _refuse(owner, "formula", "text such as 'y ~ x + log(z)'")
    return Formula(text)


def intercept(owner: object) -> bool:
    """Whether there is one. `fit_intercept` may remove it, and so may a formula."""
    return flag(owner, "fit_intercept") and ((own := formula(owner)) is None or own.has_intercept)


def choice(owner: object, name: str, options: Collection[Any]) -> Any:
    value = getattr(owner, name)
    if not (value is None or isinstance(value, str) or np.isscalar(value)) or value not in options:
        raise _refuse(owner, name, "one of " + ", ".join(map(repr, options)))
    return value


def numbers(
    owner: object, name: str, high: float = np.inf, *, above: bool = False, of: Any = None
) -> np.ndarray:
    """A number or a flat sequence of them, each finite and from 0 (or `above` it) to `high`.

    `of` stands in for the parameter's value, where that had to be read first.
    """
    given = getattr(owner, name) if of is None else of
    values = np.array(given, ndmin=1)
    if type(given) is float and 0 < given < high:
        return values
    upper = f" and at most {high:g}" if high < np.inf else ""
    wanted = f"one or more finite numbers {'above' if above else 'of at least'} 0{upper}"
    if values.ndim != 1 or not len(values):
        raise _refuse(owner, name, wanted)
    refusal = f"`{name}` of {type(owner).__name__} must be {wanted}"
    if values.dtype.kind not in "fiub":
        for i, value in enumerate(np.array(given, object, ndmin=1)):
            if not isinstance(value, Real):
                problem = f"must be an instance of float, not {type(value).__name__}"
                raise ParameterError(f"{refusal}: {name}[{i}] {problem}.")
    floats = values.astype(np.float64)
    low = floats <= 0 if above else floats < 0
    for i in np.flatnonzero(low | (floats > high) | ~np.isfinite(floats))[:1]:
        problem = f"must be {'>' if above else '>='} 0.0" if low[i] else "is out of range"
        raise ParameterError(f"{refusal}: {name}[{i}] == {values[i]}, {problem}.")
    return floats


def seed(owner: Any) -> int:
    """A seed from `random_state`. As in scikit-learn, None draws it from NumPy's global state."""
    given = owner.random_state
    if given is None:
        return int.from_bytes(np.random.bytes(7))  # noqa: NPY002
    if isinstance(given, np.random.RandomState | np.random.Generator):
        return int.from_bytes(given.bytes(7))
    if not isinstance(given, Integral) or int(given) < 0:
        wanted = "None, a whole number of at least 0, a RandomState or a Generator"
        raise _refuse(owner, "random_state", wanted)
    return int(given) * 0x9E3779B97F4A7C15 % (2**61 - 1)
