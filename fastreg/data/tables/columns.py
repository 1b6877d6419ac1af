"""Which of a file's columns are the features, the targets, the weight and the extras."""

import difflib
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from fastreg.messages import some

Column = str | int  # a name, or a position counted from 0


def listed(columns: Any) -> list[Any]:
    if columns is None:
        return []
    several = isinstance(columns, Iterable) and not isinstance(columns, str)
    return list(columns) if several else [columns]


class UnknownColumn(ValueError):
    """A name that the file's header lacks."""


class Positions(NamedTuple):
    features: list[int]
    targets: list[int]
    beside: dict[str, int]


class Selection(NamedTuple):
    features: list[Column] | None  # None for all that have no other part
    targets: list[Column]
    beside: dict[str, Column]  # "sample_weight", "offset" and any other extras
    drop: list[Column]

    def names(self) -> set[str]:
        columns = *(self.features or ()), *self.targets, *self.beside.values(), *self.drop
        return {column for column in columns if isinstance(column, str)}

    def among(self, header: Sequence[Column], file: object) -> Positions:
        """Find the columns. A name that is not there exactly may differ in case and spaces."""
        exact = {name: position for position, name in enumerate(header)}
        loose: dict[str, list[int]] = {}
        for position, name in enumerate(header):
            loose.setdefault(_plain(name), []).append(position)

        def find(column: Column) -> int:
            if isinstance(column, Integral) and -len(header) <= int(column) < len(header):
                return int(column) % len(header)
            if isinstance(column, str) and column in exact:
                return exact[column]
            if isinstance(column, str) and len(alike := loose.get(_plain(column), [])) == 1:
                return alike[0]
            close = difflib.get_close_matches(_plain(column), loose, 1, 0.7)
            raise UnknownColumn(
                f"{file} has no column {column!r}. Its columns are {some(header)}."
                + "".join(f" Did you mean {header[loose[name][0]]!r}?" for name in close)
            )

        targets, drop = list(map(find, self.targets)), {*map(find, self.drop)}
        beside = {role: find(column) for role, column in self.beside.items()}
        weight = [beside["sample_weight"]] if "sample_weight" in beside else []
        if self.features is None:
            taken = {*targets, *beside.values(), *drop}
            features = [position for position in range(len(header)) if position not in taken]
        else:
            features = [position for position in map(find, self.features) if position not in drop]
        if not features:
            raise ValueError(f"{file} has no feature left. Its columns are {some(header)}.")
        seen: set[int] = set()
        for position in features + targets + weight:
            if position in seen:
                raise ValueError(
                    f"Column {header[position]!r} is named twice among the features, the target "
                    "and the weight. Name it once."
                )
            seen.add(position)
        return Positions(features, targets, beside)


def _plain(name: Column) -> str:
    return " ".join(str(name).casefold().split())
