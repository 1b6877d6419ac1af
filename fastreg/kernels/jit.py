"""The one decorator that owns Numba's flags and its disk cache."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Full fastmath would assume that there is no NaN, and NaN is how bad input is found.
REORDER = {"reassoc", "contract"}


@cache
def _digest(module: str) -> str:
    """A hash of a kernel module and of every kernel module that it imports."""
    source = Path(__file__).with_name(f"{module}.py").read_text(encoding="utf-8")
    imported = re.findall(r"^from fastreg\.kernels\.(\w+) import", source, re.MULTILINE)
    return hashlib.sha256("".join([source, *map(_digest, imported)]).encode()).hexdigest()


class _Cache(FunctionCache):
    """Numba's own cache misses an edit to a callee in another file."""

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        module = self._py_func.__module__.rpartition(".")[2]
        return (*super()._index_key(sig, codegen), _digest(module))


def compile_with(function: Function, *, cached: bool, **flags: Any) -> Function:
    compiled = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **flags)
    if cached:
        with suppress(RuntimeError):  # no writable cache folder: compile in each process
            compiled._cache = _Cache(function)
    return cast(Function, compiled)


def kernel(function: Function) -> Function:
    """Compile and cache a function whose sums may be reordered, so that they vectorise."""
    return compile_with(function, cached=True, fastmath=REORDER)


def strict_kernel(function: Function) -> Function:
    """Compile and cache a function whose arithmetic runs exactly as written."""
    return compile_with(function, cached=True, fastmath=False)


def inline(function: Function) -> Function:
    """Compile a small function into the kernels that call it. Its sums may be reordered."""
    return compile_with(function, cached=False, fastmath=REORDER, forceinline=True)


def strict_inline(function: Function) -> Function:
    """As `inline`, with arithmetic exactly as written, whatever the caller allows."""
    return compile_with(function, cached=False, fastmath=False, forceinline=True)
