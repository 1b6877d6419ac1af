"""Pieces of the messages of errors and warnings. It imports nothing, so every floor may use it.

A message names an option or an estimator in backquotes, as Python spells it: `tol`,
`missing='drop'`, `LogisticRegression(C=np.inf)`. The command spells those as its flags. Advice
that only a program can follow comes last, after `IN_PYTHON`, and the command leaves it out.
"""

from collections.abc import Sequence
from typing import Any

IN_PYTHON = "\nIn Python, "


def option(name: str, value: Any = ...) -> str:
    """The option in backquotes, with its value if one is given."""
    return f"`{name}`" if value is ... else f"`{name}={value!r}`"


def some(names: Sequence[Any], most: int = 12) -> str:
    """The first names in quotes, and a count of the rest."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(name) for name in names[:most]) + more
