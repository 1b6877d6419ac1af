"""Results, as text in columns, as CSV or as JSON."""

import json
import math
import re
import sys
from typing import Any

from fastreg.messages import escaped

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?")
_NEEDS_QUOTES = re.compile(r'^$|[",;\t\r\n]')


def csv_cell(label: object) -> str:
    """A label as a CSV cell. A leading apostrophe keeps a spreadsheet from running it."""
    if not isinstance(label, str | bytes):
        return str(label)
    text = label.decode(errors="replace") if isinstance(label, bytes) else label
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def printable(name: object) -> str:
    """The name as the terminal will show it, so that columns line up."""
    encoding = sys.stdout.encoding or "utf-8"
    return escaped(str(name)).encode(encoding, "backslashreplace").decode(encoding)


def facts_as_text(facts: dict[str, Any]) -> str:
    width = max(8, *map(len, facts)) + 2
    return "\n".join(f"{name:<{width}}{value}" for name, value in facts.items())


def count_of_rows(result: dict[str, Any]) -> str:
    skipped = f", after skipping {result['dropped']:,}" if result["dropped"] else ""
    return f"{result['rows']:,}{skipped}"


def _finite(value: Any) -> Any:
    """The value with None for NaN and infinity, which JSON lacks."""
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_json(result: dict[str, Any]) -> str:
    return json.dumps(_finite(result), allow_nan=False)
