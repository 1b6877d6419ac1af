"""While Numba compiles our kernels: tell a terminal why it waits, and pause the garbage collector.

Each full collection walks every imported library, which would be an eighth of the wait.
"""

import gc
import sys
import time
from contextlib import suppress
from typing import Any

from numba.core import event

PATIENCE = 1.0  # seconds of compiling, in all
NOTICE = "fastreg is compiling for this processor. It keeps the result, so this happens only once."


class Waiting(event.Listener):
    """Numba compiles under one lock, and a kernel's callees within the kernel's own turn."""

    def __init__(self) -> None:
        self._kernel: Any = None
        self._since = self._waited = 0.0
        self._collects = self._has_told = False

    def on_start(self, compiling: Any) -> None:
        is_ours = compiling.data["dispatcher"].py_func.__module__.startswith("fastreg.")
        if self._kernel is None and is_ours:
            self._kernel, self._since = compiling.data, time.monotonic()
            self._collects = gc.isenabled()
            gc.disable()
        if self._kernel is not None and self._waited + time.monotonic() - self._since >= PATIENCE:
            self._tell()

    def on_end(self, compiling: Any) -> None:
        if compiling.data is self._kernel:
            self._kernel = None
            self._waited += time.monotonic() - self._since
            if self._collects:
                gc.enable()

    def _tell(self) -> None:
        if not self._has_told:
            self._has_told = True
            with suppress(AttributeError, OSError, ValueError):  # it may be None, or closed
                if sys.stderr.isatty():
                    print(NOTICE, file=sys.stderr, flush=True)
