"""Expressions: values that are computed row by row, by the functions listed here and no others."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Name:
    name: str


@dataclass(frozen=True)
class Constant:
    value: float | str


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple["Expression", ...]


Expression = Name | Constant | Call

FUNCTIONS: dict[str, np.ufunc] = {
    "log": np.log,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.absolute,
}
ARITHMETIC: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "%": np.remainder,
    "neg": np.negative,
}
COMPARISONS: dict[str, np.ufunc] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
# Of each part of a time: the unit that counts it, its value at the start of 1970, and its cycle.
CALENDAR = {
    "year": ("Y", 1970, range(0)),
    "month": ("M", 1, range(1, 13)),
    "weekday": ("D", 3, range(7)),  # Monday is 0
    "hour": ("h", 0, range(24)),
}
LABELS = "cut", "^"  # the functions that give no numbers


def names_in(expression: Expression | None) -> list[str]:
    """The columns of the table that it reads, each once."""
    if isinstance(expression, Call):
        return [*dict.fromkeys(name for own in expression.arguments for name in names_in(own))]
    return [expression.name] if isinstance(expression, Name) else []


def calendar_part(part: str, times: np.ndarray) -> np.ndarray:
    """The year, month, weekday or hour of each time, and NaN for NaT."""
    unit, first, cycle = CALENDAR[part]
    values = times.astype(f"M8[{unit}]").astype(np.int64) + first
    if cycle:
        values = (values - cycle.start) % len(cycle) + cycle.start
    return np.where(np.isnat(times), np.nan, values)


def cut_labels(edges: Sequence[Any]) -> list[str]:
    """The intervals between the edges, and beyond the outer ones. Each holds its upper end."""
    ends = ["-inf", *(repr(float(edge)).removesuffix(".0") for edge in edges)]
    inner = [f"({low}, {high}]" for low, high in pairwise(ends)]
    return [*inner, f"({ends[-1]}, inf)"]
