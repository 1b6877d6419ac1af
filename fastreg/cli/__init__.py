"""The `fastreg` command. Each subcommand is a module whose `run(options)` may return a status.

Nothing heavy is imported before the arguments are parsed, so `--help` answers at once.
"""

import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper
from typing import Any

from fastreg.cli.advice import in_flags
from fastreg.cli.arguments import parser

__all__ = ["main"]

# What the library raises for bad input. Anything else is a bug, and keeps its traceback.
_MISTAKES = ValueError, TypeError, OSError, MemoryError, ImportError, ArithmeticError


def _say(level: str, message: object) -> None:
    print(f"fastreg: {level}: {in_flags(str(message) or repr(message))}", file=sys.stderr)


def _show_warning(message: Any, *where: Any, **how: Any) -> None:
    _say("warning", message)


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status of the command, which it runs."""
    if isinstance(sys.stdout, TextIOWrapper):  # a label may be beyond the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    options = parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = _show_warning
            status = import_module(f"fastreg.cli.{options.command}").run(options)
            sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has all it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        return 141
    except KeyboardInterrupt:
        _say("error", "Interrupted.")
        return 130
    except _MISTAKES as error:
        _say("error", error)
        return 1
    return status or 0
