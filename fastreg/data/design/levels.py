"""The levels of one column: counted across its parts, put in order, and matched by label."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any, NoReturn

import numpy as np

from fastreg.data.tables.labels import (
    BLANK,
    WHOLE_NUMBER,
    Encoded,
    encode,
    plain,
    sort_of,
    tidy,
    value_of,
)
from fastreg.messages import some

UNKNOWN = -1
_Counted = tuple[np.ndarray, np.ndarray]  # labels, and the rows of each


class UnknownLevel(ValueError):
    """A label, or a blank, that is no level."""


@dataclass(frozen=True, eq=False)
class Levels:
    """Distinct labels, in the order that a dtype declared, or else sorted."""

    labels: np.ndarray
    declared: bool = False
    blank: bool = False  # whether blanks are a level too, the last one

    @classmethod
    def of(cls, column: Any, name: str = "The column") -> "Levels":
        return Tally.of(encode(column, name), name).levels()

    def __len__(self) -> int:
        return len(self.labels) + self.blank

    def listed(self) -> np.ndarray:
        """The labels, with None for the level of blanks."""
        return np.array([*self.labels, None], object) if self.blank else self.labels.copy()

    def texts(self) -> list[str]:
        """The labels as names show them. That of blanks is empty."""
        labels = self.labels.tolist() if self.labels.dtype == object else map(plain, self.labels)
        return [*map(str, labels), *[""] * self.blank]

    def places_of(self, other: "Levels", name: str) -> np.ndarray:
        """The number that each of the other's levels has among these, or `UNKNOWN`."""
        return self.lookup(other.labels, name)[: len(other)]

    def same_as(self, other: "Levels") -> bool:
        return self.blank == other.blank and np.array_equal(self.labels, other.labels)

    def merged(self, other: "Levels", name: str = "The column") -> "Levels":
        """The levels of both. The result does not depend on which came first."""
        if self.same_as(other) and self.declared >= other.declared:
            return self
        tallies = [
            Tally(name, each.labels, np.ones(len(each.labels) + 1, np.int64), each.declared)
            for each in (self, other)
        ]
        return (tallies[0] + tallies[1]).levels(self.blank or other.blank)

    def typed(self) -> "Levels":
        """The levels that a DataFrame would make of untyped text, unless a spelling is lost."""
        texts = self.labels.tolist()
        values = list(map(value_of, texts))
        kinds = set(map(type, values))
        if not (
            values and len({*values}) == len(values) and (kinds <= {int, float} or kinds == {bool})
        ):
            return self
        is_exact = all(
            WHOLE_NUMBER.fullmatch(text) or text.lower() == str(value).lower()
            for text, value in zip(texts, values, strict=True)
        )
        found = encode(values) if is_exact else None
        if found is None or sort_of(found.labels) == "text":
            return self
        return Levels(np.unique(found.labels[found.codes]), blank=self.blank)

    @cached_property
    def _by_label(self) -> dict[Any, int]:
        """The level of each label, as `tidy` and `value_of` give it. Stored text may be untidy."""
        labels = self.labels
        if labels.dtype == object:
            keys = labels.tolist()
            return {tidy(key): i for i, key in enumerate(keys)} | {
                key: i for i, key in enumerate(keys)
            }
        if labels.dtype.kind in "fM":
            labels = labels.astype(str).astype(float if labels.dtype.kind == "f" else "M8[us]")
        return {key: i for i, key in enumerate(labels.tolist())}

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.labels, kind="stable")
        return self.labels[order], order

    def lookup(
        self, labels: np.ndarray, name: str = "The column", untyped: bool = False
    ) -> np.ndarray:
        """The level of each label and, last, of a blank; or `UNKNOWN`. Index it with codes."""
        found = np.full(len(labels) + 1, UNKNOWN)
        found[-1] = len(self.labels) if self.blank else UNKNOWN
        if labels.dtype == self.labels.dtype and (
            labels is self.labels or np.array_equal(labels, self.labels)
        ):
            found[:-1] = np.arange(len(labels))  # which spares the hashing
            return found
        if not self.blank and self.labels.dtype == object:  # a stored model may have this level
            found[-1] = self._by_label.get("", UNKNOWN)
        if not (len(labels) and len(self.labels)):
            return found
        if untyped and self.labels.dtype != object:
            found[:-1] = [self._by_label.get(value_of(label), UNKNOWN) for label in labels]
            return found
        _require_one_sort(name, self.labels, labels)
        if labels.dtype == object:
            found[:-1] = list(map(self._by_label.get, labels.tolist(), repeat(UNKNOWN)))
            for i in np.flatnonzero(found[:-1] == UNKNOWN):
                found[i] = self._by_label.get(tidy(labels[i]), UNKNOWN)
        else:
            rising, order = self._sorted
            at = rising.searchsorted(labels).clip(max=len(order) - 1)
            found[:-1] = np.where(rising[at] == labels, order[at], UNKNOWN)
        return found

    def codes(self, column: Any, name: str = "The column") -> np.ndarray:
        """The level of each row, or `UNKNOWN`."""
        encoded = encode(column, name)
        return self.lookup(encoded.labels, name, encoded.untyped)[encoded.codes]

    def refuse(self, name: str, label: Any, row: int | None) -> NoReturn:
        """For a label that is no level. None stands for a blank."""
        place = "" if row is None else f" at row {row} (counting from 0)"
        if label is None:
            raise UnknownLevel(f"{name} is blank{place}. Drop that row, or give blanks a label.")
        known = some(list(map(plain, self.labels)), 5)
        raise UnknownLevel(
            f"{name} holds the unknown level {plain(label)!r}{place}. Its levels are {known}. "
            "Set `handle_unknown='ignore'` to let an unknown level add nothing to a prediction."
        )


def _require_one_sort(name: str, known: np.ndarray, found: np.ndarray) -> None:
    if sort_of(known) != sort_of(found):
        raise ValueError(
            f"{name} holds {sort_of(found)} such as {plain(found[0])!r}, but its levels are "
            f"{sort_of(known)} such as {plain(known[0])!r}. Give it the same type throughout."
        )


class Tally:
    """The rows of each label in some parts of a column. `a + b` is the tally of both.

    Parts wait until they outweigh what is merged, so that many small ones cost linear time.
    """

    def __init__(self, name: str, labels: np.ndarray, counts: np.ndarray, declared: bool) -> None:
        """`counts` has one more entry, for the blanks."""
        self.name, self.n_blank = name, int(counts[BLANK])
        self._parts = [(labels, counts[:-1] + declared)]  # a label with no count is no level
        self._orders = [labels] if declared else []  # the longest that any dtype declared

    @classmethod
    def of(cls, encoded: Encoded, name: str = "The column") -> "Tally":
        return cls(name, encoded.labels, encoded.counts(), encoded.declared)

    def __add__(self, other: "Tally") -> "Tally":
        both = object.__new__(Tally)
        both.name, both.n_blank = self.name, self.n_blank + other.n_blank
        both._parts = self._parts + other._parts
        if len(other._parts) == 1 and (last := self._parts[-1])[0] is other._parts[0][0]:
            both._parts[-2:] = [(last[0], last[1] + other._parts[0][1])]  # a dictionary recurs
        both._orders = _longest(self._orders + other._orders)
        if sum(len(labels) for labels, _ in both._parts[1:-1]) >= len(both._parts[0][0]):
            both._parts = [both._joined(both._parts[:-1]), both._parts[-1]]
        return both

    def _joined(self, parts: list[_Counted]) -> _Counted:
        found = [(labels[counts > 0], counts[counts > 0]) for labels, counts in parts]
        if len(found := [part for part in found if len(part[0])] or found[:1]) == 1:
            return found[0]
        for labels, _ in found:
            _require_one_sort(self.name, found[0][0], labels)
        labels, counts = map(np.concatenate, zip(*found, strict=True))
        encoded = encode(labels, self.name)
        kept = encoded.codes != BLANK
        totals = np.bincount(encoded.codes[kept], counts[kept], len(encoded.labels)).astype(
            np.int64
        )
        return encoded.labels[totals > 0], totals[totals > 0]

    def counted(self) -> _Counted:
        """The labels, in no order, and the rows of each. Declared ones count one row more."""
        self._parts = [self._joined(self._parts)]
        return self._parts[0]

    def levels(self, blank: bool = False) -> Levels:
        """In a dtype's order if it lists every label and no other such dtype disagrees."""
        labels = self.counted()[0]
        complete = [order for order in self._orders if len(order) == len(labels)]
        if len(complete) == 1:
            return Levels(complete[0], True, blank)
        rising = np.array(sorted(labels), object) if labels.dtype == object else np.sort(labels)
        return Levels(rising, bool(complete), blank)


def _longest(orders: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Those of the greatest length: one if they agree, otherwise two that differ."""
    most = max(map(len, orders), default=0)
    longest = [order for order in orders if len(order) == most]
    others = (order for order in longest if order is not longest[0])  # comparing text is dear
    return longest[:1] + [o for o in others if not np.array_equal(o, longest[0])][:1]
