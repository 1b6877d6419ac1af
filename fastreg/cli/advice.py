"""A library's message as the command says it. `fastreg.messages` describes the marks."""

import ast
import re
import shlex
from typing import Any

from fastreg.cli.arguments import FLAGS, MODELS
from fastreg.messages import IN_PYTHON

_COMMANDS = {estimator: command for command, estimator in MODELS.items()}
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_MARKED = re.compile(rf"(?<!\S)`(\w+)((?:{_QUOTED}|[^`'\"])*)`")


def _csv_field(column: object) -> str:
    name = str(column)
    return '"' + name.replace('"', '""') + '"' if {*name} & {*',"\r\n'} else name


def _setting(name: str, source: str) -> str:
    """The flag that gives an option the value which `source` spells in Python."""
    value: Any = "inf" if source == "np.inf" else ast.literal_eval(source)
    if isinstance(value, bool):
        return FLAGS[name] if value else FLAGS[name].replace("--", "--no-")
    words = ",".join(map(_csv_field, value)) if isinstance(value, list) else str(value)
    return FLAGS[name] + ("=" if words.startswith("-") else " ") + shlex.quote(words)


def _as_flag(marked: re.Match[str]) -> str:
    name, rest = marked.groups()
    try:
        if name not in _COMMANDS:
            return _setting(name, rest.removeprefix("=")) if rest else FLAGS[name]
        setting = [_setting(*rest[1:-1].split("="))] if rest else []
        return " ".join(["--model", _COMMANDS[name], *setting])
    except (KeyError, SyntaxError, TypeError, ValueError):  # the user's own backquotes
        return marked[0]


def in_flags(message: str) -> str:
    return _MARKED.sub(_as_flag, message.partition(IN_PYTHON)[0])
