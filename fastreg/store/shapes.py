"""What a stored field may hold: a type, an array of some shape, or Moments of some columns.

A length is a number, or a sum of the model's sizes such as "p+1":

    p       the features
    k       the targets, or the rows of coefficients
    levels  the levels of all absorbed columns
    groups  the groups of a ByGroup, whose moments have so many `cells`
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastreg.solvers import Moments

Sizes = Mapping[str, int]
Check = Callable[[Any, str, Sizes], object]  # of a value and its name; it raises ValueError


def expect(condition: Any, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def expect_type(value: Any, cls: Any, name: str) -> None:
    expect(isinstance(value, cls), f"{name} is a {type(value).__name__}")


def expect_array(value: Any, name: str, *shape: int, dtypes: Any = (np.float64,)) -> None:
    expect_type(value, np.ndarray, name)
    expect(value.dtype in dtypes, f"{name} holds {value.dtype}")
    expect(value.shape == shape, f"{name} has shape {value.shape}, not {shape}")


def counted(value: Any, name: str, least: int = 0) -> int:
    """The value, if it is a whole number of at least `least`."""
    whole = isinstance(value, int | np.integer) and least <= value < 2**63
    expect(whole, f"{name} is {value!r:.40}")
    return int(value)


def _length(length: int | str, sizes: Sizes) -> int:
    return sum(int(term) if term.isdigit() else sizes[term] for term in str(length).split("+"))


def count(least: int = 0) -> Check:
    return lambda value, name, sizes: counted(value, name, least)


def equal_to(length: str) -> Check:
    return lambda value, name, sizes: expect(
        counted(value, name) == _length(length, sizes), f"{name} is {value}, not that of the model"
    )


def array(*shape: int | str, dtype: type = np.float64) -> Check:
    return lambda value, name, sizes: expect_array(
        value, name, *(_length(length, sizes) for length in shape), dtypes=(dtype,)
    )


def moments_of(features: int | str, targets: int | str | None = None) -> Check:
    """The check of their columns. Moments check the rest of themselves as they are built."""

    def check(value: Any, name: str, sizes: Sizes) -> None:
        expect_type(value, Moments, name)
        fits = targets is None or value.n_targets == _length(targets, sizes)
        expect(fits and value.n_features == _length(features, sizes), f"{name} is of other columns")

    return check
