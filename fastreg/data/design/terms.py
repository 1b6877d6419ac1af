"""Terms: what makes features of a table's columns.

A term observes each part of the rows on its own. What it sees merges with `+`, and it learns only
from the whole, so the outcome does not depend on batches, threads or workers.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.block import Index, pick
from fastreg.data.design.categorical import may_be_mistaken, mistake
from fastreg.data.design.levels import Levels, Tally
from fastreg.data.tables.frames import Frame
from fastreg.data.tables.labels import BLANK, BLANK_WORDS, Encoded, reads_as_number, sort_of
from fastreg.data.tables.table import Table, Wanted
from fastreg.messages import option


class Rows(NamedTuple):
    """Some rows of a batch, as a term observes them."""

    frame: Frame
    chosen: Index
    first_row: int  # of the frame in its table
    weights: Callable[[], np.ndarray] | None = None  # None if each is 1

    def number(self, row: int) -> int:
        """Which row of the table this one is."""
        own = (
            range(self.frame.shape[0])[self.chosen]
            if isinstance(self.chosen, slice)
            else self.chosen
        )
        return self.first_row + int(pick(own, np.array([row]))[0])


class Term(ABC):
    @property
    @abstractmethod
    def wanted(self) -> Wanted:
        """The columns of the table that it reads."""

    @abstractmethod
    def blanks(self, frame: Frame, rows: Index) -> np.ndarray:
        """Whether each row is blank in one of those."""

    @abstractmethod
    def observe(self, rows: Rows) -> Any:
        """What it can learn from these rows. It merges with `+`."""

    @abstractmethod
    def learned(self, observed: Any, table: Table) -> "Term | None":
        """The term with what it has learned from all rows, or None if it has no place."""


@dataclass(frozen=True, eq=False)
class _Filled:
    """For each column, over its cells that are filled and have weight."""

    weight: np.ndarray
    total: np.ndarray
    least: np.ndarray
    most: np.ndarray

    def __add__(self, other: "_Filled") -> "_Filled":
        ends = np.minimum(self.least, other.least), np.maximum(self.most, other.most)
        with np.errstate(all="ignore"):
            return _Filled(self.weight + other.weight, self.total + other.total, *ends)


@dataclass(frozen=True, eq=False)
class Numbers(Term):
    """Each column is a feature as it is. It learns the weighted means that fill blanks."""

    columns: Sequence[int]
    means: np.ndarray | None = None

    @property
    def wanted(self) -> Wanted:
        return dict.fromkeys(self.columns, False)

    def blanks(self, frame: Frame, rows: Index) -> np.ndarray:
        return np.isnan(frame.selected(self.columns).rectangle(rows)).any(axis=1)

    def observe(self, rows: Rows) -> _Filled:
        X = np.asarray(rows.frame.selected(self.columns).rectangle(rows.chosen), np.float64)
        weight = np.ones(len(X)) if rows.weights is None else rows.weights()
        counted = ~np.isnan(X) & (weight > 0)[:, None]
        least = X.min(axis=0, initial=np.inf, where=counted)
        most = X.max(axis=0, initial=-np.inf, where=counted)
        with np.errstate(all="ignore"):  # an infinity is refused when its row is fitted
            return _Filled(weight @ counted, weight @ np.where(counted, X, 0.0), least, most)

    def learned(self, observed: _Filled, table: Table) -> "Numbers":
        if empty := [
            table.header[self.columns[j]] for j in np.flatnonzero(observed.weight == 0).tolist()
        ]:
            how = f" with {option('drop', empty)}" * table.is_file
            raise ValueError(
                f"Column {empty[0]!r} is blank in every row that has weight, so it has no mean to "
                f"impute. Leave it out{how}."
            )
        # Rounding must not make a constant column vary.
        means = np.clip(observed.total / observed.weight, observed.least, observed.most)
        return replace(self, means=np.where(np.isfinite(means), means, 0.0))


class _Seen(NamedTuple):
    tally: Tally
    untyped: bool
    first_text: str | None  # the first cell that is no number, and its row

    def __add__(self, later: "_Seen") -> "_Seen":  # type: ignore[override]
        untyped, first_text = self.untyped or later.untyped, self.first_text or later.first_text
        return _Seen(self.tally + later.tally, untyped, first_text)


def _first_text(found: Encoded, rows: Rows) -> str | None:
    def is_text(code: int) -> bool:
        return code != BLANK and not reads_as_number(found.labels[code])

    codes, row = found.codes, 0
    if not (len(codes) and is_text(codes[0])):  # it is usually the very first
        if not (texts := list(filter(is_text, np.unique(codes)))):
            return None
        row = int(np.isin(codes, texts).argmax())
    return f"{found.labels[codes[row]]!r} at row {rows.number(row)} (counting from 0)"


@dataclass(frozen=True, eq=False)
class Category(Term):
    """Each level of one column is a feature. It learns the levels."""

    column: int
    title: str
    levels: Levels | None = None  # it keeps their sort if it learns again
    is_guess: bool = False  # whether "auto" took it, and it may yet prove to be something else
    keeps_words: bool = False  # whether untyped text such as NA is a label, even if it is no level
    blank_is_level: bool = False

    @cached_property
    def _words(self) -> frozenset[str]:
        known = [] if self.levels is None else self.levels.labels.tolist()
        return frozenset() if self.keeps_words else BLANK_WORDS.difference(known)

    @property
    def wanted(self) -> Wanted:
        return {self.column: True}

    def labels(self, frame: Frame, rows: Index) -> Encoded:
        found = frame.labels(self.column, rows)
        return found.without(self._words) if found.untyped else found

    def blanks(self, frame: Frame, rows: Index) -> np.ndarray:
        return self.labels(frame, rows).codes == BLANK

    def observe(self, rows: Rows) -> _Seen:
        found, first_text = self.labels(rows.frame, rows.chosen), None
        if self.is_guess and sort_of(found.labels) == "text":
            first_text = _first_text(found, rows)
        if found.declared and not self.blank_is_level:  # its levels are known without a look
            found = found._replace(codes=found.codes[:0])
        return _Seen(Tally.of(found, self.title), found.untyped, first_text)

    def seems_complete(self, observed: _Seen) -> bool:
        """Whether more rows are unlikely to add a level, and can change nothing else."""
        labels, counts = observed.tally.counted()
        is_plain = sort_of(labels) == "text" and not observed.untyped and not observed.tally.n_blank
        is_varied = len(labels) > 1 and counts.min() > 2  # a sorted column begins with one label
        return bool(is_plain and is_varied and not (self.is_guess and may_be_mistaken(labels)))

    def learned(self, observed: _Seen, table: Table) -> "Category | None":
        labels, counts = observed.tally.counted()
        if self.is_guess and len(labels):
            may_be_numbers = observed.untyped or not table.is_typed
            if sort_of(labels) == "numbers" or (may_be_numbers and observed.first_text is None):
                return None
            if problem := mistake(labels, counts, observed.first_text):
                name = option("categorical", [table.header[self.column]])
                advice = table.advice((observed.first_text or "''").split("'")[1])
                remedy = f"If it is a category, name it in {name}. {advice}".strip()
                raise ValueError(f"{self.title} {problem}. {remedy}")
        levels = observed.tally.levels(self.blank_is_level and observed.tally.n_blank > 0)
        stays_text = self.levels is not None and sort_of(self.levels.labels) == "text"
        return replace(
            self, levels=levels.typed() if observed.untyped and not stays_text else levels
        )
