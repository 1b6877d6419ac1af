"""Coding: where each column of a table, and each level of its categories, has its coefficient."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from fastreg.data.design.levels import UNKNOWN, Levels
from fastreg.data.design.product import Product
from fastreg.data.formula.formula import Formula


def column_title(column: int, names: np.ndarray | None) -> str:
    return f"Column {column if names is None else str(names[column])!r} of X"


@dataclass(frozen=True, eq=False)
class Coding:
    """Features are the table's columns in order, with each category's levels in its place.

    Under a formula the columns are its own, and may also be products.
    """

    n_columns: int
    column_names: np.ndarray | None
    levels: dict[int, Levels]  # of each categorical column, by its rising number
    held: tuple[int, ...] = ()  # features that read as 0, which holds their coefficients at 0
    ignore_unknown: bool = False  # whether a label that is no level reads as none, or is an error
    absent: tuple[int, ...] = ()  # levels of which an unpenalised fit saw no row
    refuses_absent: bool = False  # whether those are unknown, as they are to a prediction
    unnamed: tuple[int, ...] | None = None  # categories whose levels all go by the column's name
    formula: Formula | None = None
    products: dict[int, Product] = field(default_factory=dict)
    aliased: tuple[int, ...] = ()  # those held because earlier features explain them

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"products": {}} | state)  # which pickles of 0.2 lack

    @cached_property
    def sizes(self) -> np.ndarray:
        """The features of each column."""
        sizes = np.ones(self.n_columns, np.intp)
        sizes[list(self.levels)] = [len(own) for own in self.levels.values()]
        sizes[list(self.products)] = [len(own) for own in self.products.values()]
        return sizes

    @property
    def n_features(self) -> int:
        return int(self.sizes.sum())

    @cached_property
    def columns(self) -> list[slice]:
        """The features of each column."""
        ends = self.sizes.cumsum().tolist()
        return list(map(slice, [0, *ends], ends))

    @cached_property
    def spans(self) -> dict[int, slice]:
        """The features of each categorical column."""
        return {j: self.columns[j] for j in self.levels}

    def name(self, column: int) -> str:
        return f"x{column}" if self.column_names is None else str(self.column_names[column])

    @property
    def terms(self) -> dict[str, slice]:
        """The features of each term of the formula, or else of each column."""
        found: dict[str, slice] = {}
        for j, span in enumerate(self.columns):
            name = self.formula.columns[j].term if self.formula else self.name(j)
            found[name] = slice(found.get(name, span).start, span.stop)
        return found

    @cached_property
    def penalised_columns(self) -> list[int]:
        """Those of the formula's `s` and `re` terms."""
        columns = self.formula.columns if self.formula else ()
        return [j for j, column in enumerate(columns) if column.is_penalised]

    @property
    def is_penalised(self) -> np.ndarray:
        """For each feature, whether it belongs to one of those."""
        return np.isin(np.arange(self.n_columns), self.penalised_columns).repeat(self.sizes)

    @cached_property
    def numeric_columns(self) -> np.ndarray:
        return np.delete(np.arange(self.n_columns), [*self.levels, *self.products])

    @cached_property
    def numeric_features(self) -> np.ndarray:
        return self.sizes.cumsum()[self.numeric_columns] - 1

    @cached_property
    def feature_names(self) -> np.ndarray:
        """`age` for a number, and `region[north]` for a level."""
        names = np.array([*map(self.name, range(self.n_columns))], object).repeat(self.sizes)
        for j in self.levels.keys() - {*(self.unnamed or ())}:
            name = self.name(j)
            names[self.columns[j]] = [f"{name}[{label}]" for label in self.levels[j].texts()]
        for j, own in self.products.items():
            assert self.formula is not None
            names[self.columns[j]] = [*own.names(self.formula.columns[j])]
        return names

    def title(self, column: int) -> str:
        return column_title(column, self.column_names)

    def changed(self, held: tuple[int, ...] = (), ignore_unknown: bool = False) -> "Coding":
        """The same features. What was worked out about them is shared."""
        rules = {"absent": (), "refuses_absent": False, "aliased": ()}
        return self.with_fields(held=held, ignore_unknown=ignore_unknown, **rules)

    def for_predictions(self, ignore_unknown: bool) -> "Coding":
        """The same features, for new rows: nothing tells the effect of a level that is absent."""
        rules = {"ignore_unknown": ignore_unknown, "refuses_absent": bool(self.absent)}
        return self.with_fields(held=(), aliased=(), **rules)

    def with_fields(self, **fields: Any) -> "Coding":
        """As `replace`, for fields that leave the features as they are."""
        if all(getattr(self, name) == value for name, value in fields.items()):
            return self
        other = replace(self, **fields)
        vars(other).update(vars(self) | vars(other))
        return other

    def without_instruments(self) -> "Coding":
        """The features before those of the formula's instruments."""
        if not (self.formula and (left_out := self.formula.of_part("instrument"))):
            return self
        n, p = left_out[0], self.columns[left_out[0]].start
        kept: dict[str, Any] = {
            name: tuple(i for i in getattr(self, name) if i < p)
            for name in ("held", "absent", "aliased")
        }
        for name in "levels", "products":
            kept[name] = {j: own for j, own in getattr(self, name).items() if j < n}
        names = np.array([*map(self.name, range(n))], object)
        formula = replace(self.formula, reads_instruments=False)
        return replace(self, n_columns=n, column_names=names, formula=formula, **kept)

    @property
    def can_release(self) -> bool:
        """Whether the sums of the held features follow from the others': each is a reference."""
        spans = self.spans.values()
        return not self.aliased and all(
            any(s.start <= i < s.stop for s in spans) for i in self.held
        )

    def as_read(self, features: np.ndarray) -> np.ndarray:
        """What rows have in place of these features: `n_features` for none, `UNKNOWN` to refuse."""
        read = np.where(np.isin(features, self.held), self.n_features, features)
        if self.refuses_absent:
            read[np.isin(read, self.absent)] = UNKNOWN
        return np.where((read == UNKNOWN) & self.ignore_unknown, self.n_features, read)

    def features_of(self, column: int, levels: np.ndarray) -> np.ndarray:
        """The feature of each of these levels, `as_read`."""
        return self.as_read(np.where(levels == UNKNOWN, UNKNOWN, levels + self.spans[column].start))

    def refuse(self, column: int, label: Any, row: int) -> NoReturn:
        """For a label that `features_of` refuses, or the name of a product's feature.

        None stands for a blank.
        """
        if column in self.products:
            raise ValueError(
                f"Row {row} (counting from 0) needs {label}, which no training row had. Set "
                "`handle_unknown='ignore'` to let it add nothing to a prediction."
            )
        own, span = self.levels[column], self.spans[column]
        seen = ~np.isin(np.arange(span.start, span.start + len(own.labels)), self.absent)
        Levels(own.labels[seen]).refuse(self.title(column), label, row)

    def label_of(self, feature: int) -> tuple[int, Any]:
        """The column and label by which to `refuse` a level's feature."""
        j = int(self.sizes.cumsum().searchsorted(feature, "right"))
        if j in self.products:
            return j, self.feature_names[feature]
        return j, self.levels[j].listed()[feature - self.spans[j].start]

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
        products = {j: p.merged(other.products[j], self.title(j)) for j, p in self.products.items()}
        if levels == self.levels and products == self.products:
            return self.changed()
        names = other.column_names if self.column_names is None else self.column_names
        return Coding(self.n_columns, names, levels, formula=self.formula, products=products)

    def same_features(self, other: "Coding") -> bool:
        require_same_categories(self, other)
        same_levels = all(own.same_as(other.levels[j]) for j, own in self.levels.items())
        return same_levels and all(p.same_as(other.products[j]) for j, p in self.products.items())

    def places_in(self, other: "Coding") -> np.ndarray:
        """The number that each feature has in `other`, or `UNKNOWN`."""
        require_same_categories(self, other)
        places = np.empty(self.n_features, np.intp)
        places[self.numeric_features] = other.numeric_features
        for j in *self.levels, *self.products:
            if j in self.levels:
                found = other.levels[j].places_of(self.levels[j], self.title(j))
            else:
                found = self.products[j].places_in(other.products[j], self.title(j))
            first = other.columns[j].start
            places[self.columns[j]] = np.where(found == UNKNOWN, found, found + first)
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

    texts = [each and each.formula and each.formula.text for each in (expected, found)]
    if texts[0] != texts[1]:
        raise ValueError(
            f"The formula was {texts[0]!r}, but here it is {texts[1]!r}. Pass the table itself."
        )
    shapes = [
        each and (each.n_columns, *each.levels, -1, *each.products) for each in (expected, found)
    ]
    if shapes[0] != shapes[1]:
        raise ValueError(
            f"The categorical columns were {listed(expected)}, but here they are {listed(found)}. "
            "Pass the same columns, with the same dtypes and the same `categorical`."
        )
