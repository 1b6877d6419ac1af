"""Results, as text in columns or as JSON."""

import json
import math
import sys
from collections.abc import Sequence
from typing import Any


def printable(name: object) -> str:
    """The name as the terminal will show it, so that columns line up."""
    text = str(name) if str(name).isprintable() else ascii(name)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def table_as_text(rows: Sequence[Sequence[str]]) -> str:
    """The first column is set to the left, and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ([row[0].ljust(first), *map(str.rjust, row[1:], widths)] for row in rows)
    return "\n".join(map("  ".join, lines))


def facts_as_text(facts: dict[str, Any]) -> str:
    width = max(8, *map(len, facts)) + 2
    return "\n".join(f"{name:<{width}}{value}" for name, value in facts.items())


def count_of_rows(result: dict[str, Any]) -> str:
    skipped = f", after skipping {result['dropped']:,}" if result["dropped"] else ""
    return f"{result['rows']:,}{skipped}"


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_json(result: dict[str, Any]) -> str:
    return json.dumps(_finite(result), allow_nan=False)
