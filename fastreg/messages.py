"""Pieces of errors, warnings and printed tables. Every floor may use it.

A message names an option or an estimator in backquotes, as Python spells it: `tol`,
`missing='drop'`, `LogisticRegression(C=np.inf)`. The command spells those as its flags. Advice
that only a program can follow comes last, after `IN_PYTHON`, and the command leaves it out.
"""

import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any

IN_PYTHON = "\nIn Python, "


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called into fastreg, however deep this is."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("fastreg.", "contextlib")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def option(name: str, value: Any = ...) -> str:
    """The option in backquotes, with its value if one is given."""
    return f"`{name}`" if value is ... else f"`{name}={value!r}`"


def some(names: Sequence[Any], most: int = 12, shown: Callable[[Any], str] = repr) -> str:
    """The first names, by default in quotes, and a count of the rest."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(shown, names[:most])) + more


def table_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    """The rows as lines, with the first column set to the left and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]


def escaped(name: str) -> str:
    """The name, with escapes if it holds a line break or another character that does not print."""
    return name if name.isprintable() else ascii(name)
