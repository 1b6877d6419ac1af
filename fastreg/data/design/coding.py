"""Coding: where each column of a table, and each level of its categories, has its coefficient."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from fastreg.data.design.levels import UNKNOWN, Levels
from fastreg.data.tables.labels import plain


def column_title(column: int, names: np.ndarray | None) -> str:
    return f"Column {column if names is None else str(names[column])!r} of X"


@dataclass(frozen=True, eq=False)
class Coding:
    """Features are the table's columns in order, with each category's levels in its place."""

    n_columns: int
    column_names: np.ndarray | None
    levels: dict[int, Levels]  # of each categorical column, by its rising number
    held: tuple[int, ...] = ()  # features that read as 0, which holds their coefficients at 0
    ignore_unknown: bool = False  # whether a label that is no level reads as none, or is an error
    absent: tuple[int, ...] = ()  # levels of which an unpenalised fit saw no row
    refuses_absent: bool = False  # whether those are unknown, as they are to a prediction
    unnamed: tuple[int, ...] | None = None  # categories whose levels all go by the column's name

    @cached_property
    def sizes(self) -> np.ndarray:
        """The features of each column."""
        sizes = np.ones(self.n_columns, np.intp)
        sizes[list(self.levels)] = [len(levels) for levels in self.levels.values()]
        return sizes

    @property
    def n_features(self) -> int:
        return int(self.sizes.sum())

    @cached_property
    def spans(self) -> dict[int, slice]:
        """The features of each categorical column."""
        ends = self.sizes.cumsum().tolist()
        return {j: slice(ends[j] - len(levels), ends[j]) for j, levels in self.levels.items()}

    @cached_property
    def numeric_columns(self) -> np.ndarray:
        return np.delete(np.arange(self.n_columns), list(self.levels))

    @cached_property
    def numeric_features(self) -> np.ndarray:
        return self.sizes.cumsum()[self.numeric_columns] - 1

    @cached_property
    def feature_names(self) -> np.ndarray:
        """`age` for a number, and `region[north]` for a level."""
        names: list[str] = []
        for j in range(self.n_columns):
            name = f"x{j}" if self.column_names is None else self.column_names[j]
            if (levels := self.levels.get(j)) is None:
                names.append(name)
            elif j in (self.unnamed or ()):
                names += [name] * len(levels)
            else:
                text = levels.labels.dtype == object
                labels = levels.labels.tolist() if text else map(plain, levels.labels)
                names += [f"{name}[{label}]" for label in labels] + [f"{name}[]"] * levels.blank
        return np.array(names, object)

    def title(self, column: int) -> str:
        return column_title(column, self.column_names)

    def changed(self, held: tuple[int, ...] = (), ignore_unknown: bool = False) -> "Coding":
        """The same features. What was worked out about them is shared."""
        return self._with(held=held, ignore_unknown=ignore_unknown, absent=(), refuses_absent=False)

    def for_predictions(self, ignore_unknown: bool) -> "Coding":
        """The same features, for new rows: nothing tells the effect of a level that is absent."""
        return self._with(held=(), ignore_unknown=ignore_unknown, refuses_absent=bool(self.absent))

    def _with(self, **fields: Any) -> "Coding":
        if all(getattr(self, name) == value for name, value in fields.items()):
            return self
        other = replace(self, **fields)
        vars(other).update(vars(self) | vars(other))
        return other

    def features_of(self, column: int, levels: np.ndarray) -> np.ndarray:
        """The feature of each of these levels: `n_features` for none, or `UNKNOWN` to refuse it."""
        features = np.where(levels == UNKNOWN, UNKNOWN, levels + self.spans[column].start)
        features[np.isin(features, self.held)] = self.n_features
        if self.refuses_absent:
            features[np.isin(features, self.absent)] = UNKNOWN
        return np.where((features == UNKNOWN) & self.ignore_unknown, self.n_features, features)

    def refuse(self, column: int, label: Any, row: int) -> NoReturn:
        """For a label that `features_of` refuses. None stands for a blank."""
        own, span = self.levels[column], self.spans[column]
        seen = ~np.isin(np.arange(span.start, span.start + len(own.labels)), self.absent)
        Levels(own.labels[seen]).refuse(self.title(column), label, row)

    def holding_first(self, has_rows: np.ndarray, fit_intercept: bool) -> "Coding":
        """Hold each category's first level that has rows, and note those that have none.

        Without an intercept the first category stands in for it, and keeps all its levels.
        """
        spans = [span for span in self.spans.values() if has_rows[span].any()]
        firsts = tuple(span.start + int(has_rows[span].argmax()) for span in spans)
        return self.changed(held=firsts if fit_intercept else firsts[1:]).noting_absent(has_rows)

    def noting_absent(self, has_rows: np.ndarray) -> "Coding":
        """The same features, with the levels that have no rows as `absent`."""
        absent = np.setdiff1d(np.flatnonzero(~has_rows), self.numeric_features)
        return self._with(absent=tuple(absent.tolist()))

    def is_like(self, other: "Coding") -> bool:
        """Whether both have the same features, and hold the same ones."""
        same_rules = all(
            getattr(self, n) == getattr(other, n) for n in ("held", "absent", "refuses_absent")
        )
        return self is other or (same_rules and self.same_features(other))

    def merged(self, other: "Coding") -> "Coding":
        """The levels of both, with none held."""
        require_same_categories(self, other)
        levels = {j: own.merged(other.levels[j], self.title(j)) for j, own in self.levels.items()}
        if all(levels[j] is own for j, own in self.levels.items()):
            return self.changed()
        names = other.column_names if self.column_names is None else self.column_names
        return Coding(self.n_columns, names, levels)

    def same_features(self, other: "Coding") -> bool:
        require_same_categories(self, other)
        return all(own.same_as(other.levels[j]) for j, own in self.levels.items())

    def places_in(self, other: "Coding") -> np.ndarray:
        """The number that each feature has in `other`, or `UNKNOWN`."""
        require_same_categories(self, other)
        places = np.empty(self.n_features, np.intp)
        places[self.numeric_features] = other.numeric_features
        for j, levels in self.levels.items():
            found = other.levels[j].lookup(levels.labels, self.title(j))[: len(levels)]
            places[self.spans[j]] = np.where(found == UNKNOWN, found, found + other.spans[j].start)
        return places

    def spread(self, values: np.ndarray, wider: "Coding") -> np.ndarray:
        """`values` of these features, along the last axis, at their places in `wider`.

        Entries that follow the features, such as an intercept, stay at the end.
        """
        p, more = self.n_features, wider.n_features - self.n_features
        out = np.zeros((*values.shape[:-1], values.shape[-1] + more), values.dtype)
        out[..., self.places_in(wider)], out[..., p + more :] = values[..., :p], values[..., p:]
        return out


class Columns:
    """The columns as the user holds them. Under a `coding`, they are fewer than the features."""

    n_features: int
    feature_names: np.ndarray | None
    coding: Coding | None = None

    @property
    def n_columns(self) -> int:
        return self.n_features if self.coding is None else self.coding.n_columns

    @property
    def column_names(self) -> np.ndarray | None:
        return self.feature_names if self.coding is None else self.coding.column_names


def require_same_categories(expected: Coding | None, found: Coding | None) -> None:
    """Raise unless the same columns are categorical."""

    def listed(coding: Coding | None) -> list[int | str]:
        if coding is None:
            return []
        return [j if coding.column_names is None else coding.column_names[j] for j in coding.levels]

    shapes = [
        None if each is None else (each.n_columns, *each.levels) for each in (expected, found)
    ]
    if shapes[0] != shapes[1]:
        raise ValueError(
            f"The categorical columns were {listed(expected)}, but here they are {listed(found)}. "
            "Pass the same columns, with the same dtypes and the same `categorical`."
        )
