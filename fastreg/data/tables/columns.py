"""Finding a column in a header, by its name or its number."""

import difflib
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any

from fastreg.data.tables.labels import tidy
from fastreg.messages import some

Column = str | int  # a name, or a position counted from 0; from the end if it is negative


def listed(columns: Any) -> list[Any]:
    """A list of the given columns, which may be one or None."""
    if columns is None:
        return []
    several = isinstance(columns, Iterable) and not isinstance(columns, str)
    return list(columns) if several else [columns]


class UnknownColumn(ValueError):
    """A name or number that the header lacks."""


class Header:
    """The columns of the table that is called `title`. Without names they are a range."""

    def __init__(self, columns: Sequence[Column], title: object = "X") -> None:
        self.columns, self.title = columns, title

    @classmethod
    def of(cls, names: Any, n_columns: int, title: object = "X") -> "Header":
        return cls(range(n_columns) if names is None else list(names), title)

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, position: int) -> Column:
        return self.columns[position]

    @property
    def is_named(self) -> bool:
        return not isinstance(self.columns, range)

    @cached_property
    def _exact(self) -> dict[Column, int]:
        counts = Counter(self.columns)
        return {name: j for j, name in enumerate(self.columns) if counts[name] == 1}

    @cached_property
    def _loose(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for position, name in enumerate(self.columns if self.is_named else ()):
            found.setdefault(_loosely(name), []).append(position)
        return found

    def get(self, column: Any) -> int | None:
        """Its position, or None. A name that is not there exactly may differ in case and spaces."""
        if isinstance(column, Integral) and not isinstance(column, bool):
            return int(column) % len(self) if -len(self) <= int(column) < len(self) else None
        if not (isinstance(column, str) and self.is_named):
            return None
        if column in self._exact:
            return self._exact[column]
        alike = self._loose.get(_loosely(column), [])
        return alike[0] if len(alike) == 1 else None

    def find(self, column: Any, purpose: str = "") -> int:
        """Its position, or an error that lists the columns. `purpose` says what it is for."""
        if (position := self.get(column)) is not None:
            return position
        if len(self._loose.get(_loosely(column), [])) > 1:
            raise ValueError(f"{self.title} has several columns called {column!r}. Rename them.")
        known = some(self.columns) if self.is_named else f"numbered from 0 to {len(self) - 1}"
        close = difflib.get_close_matches(_loosely(column), self._loose, 1, 0.7)
        raise UnknownColumn(
            f"{self.title} has no column {column!r}{purpose and ' for '}{purpose}. Its columns are "
            f"{known}."
            + "".join(f" Did you mean {self[self._loose[name][0]]!r}?" for name in close)
        )


def _loosely(name: Any) -> str:
    return " ".join(tidy(str(name)).casefold().split())
