"""The decorators that own Numba's flags and its disk cache.

Counting references to every array at every call would take much of the time to compile and to run.
So all but `allocating_kernel` leave that out, and with it any way to allocate or return an array.
"""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

Function = TypeVar("Function", bound=Callable[..., Any])

# Full fastmath would assume that there is no NaN, and NaN is how bad input is found.
REORDER = {"reassoc", "contract"}


@cache
def _digest(module: str) -> str:
    """A hash of a kernel module and of every kernel module that it imports."""
    source = Path(__file__).with_name(f"{module}.py").read_text(encoding="utf-8")
    imported = re.findall(r"^from fastreg\.kernels\.(\w+) import", source, re.MULTILINE)
    return hashlib.sha256("".join([source, *map(_digest, imported)]).encode()).hexdigest()


class _NamedFiles(IndexDataCacheFile):
    """Numba numbers a kernel's files as they come, so two processes that compile at once can give
    one file to two signatures. Here a file is named after its key.
    """

    def save(self, key: Any, data: Any) -> None:
        digest = hashlib.sha256(repr((key, numba.__version__)).encode()).digest()
        name = self._data_name(int.from_bytes(digest[:8]))
        self._save_data(name, data)
        self._save_index(self._load_index() | {key: name})


class _Cache(FunctionCache):
    """Numba's own cache misses an edit to a callee in another file."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file.__class__ = _NamedFiles

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        module = self._py_func.__module__.rpartition(".")[2]
        return (*super()._index_key(sig, codegen), _digest(module))


def _compile(function: Function, fastmath: Any = REORDER, **flags: bool) -> Any:
    flags = {"nogil": True, "no_cfunc_wrapper": True, "_nrt": False} | flags
    return numba.njit(function, error_model="numpy", fastmath=fastmath, **flags)


def _cached(compiled: Any) -> Any:
    with suppress(RuntimeError):  # no writable cache folder: compile in each process
        compiled._cache = _Cache(compiled.py_func)
    return compiled


def kernel(function: Function) -> Function:
    """Compile and cache a function whose sums may be reordered, so that they vectorise."""
    return _cached(_compile(function))


def allocating_kernel(function: Function) -> Function:
    """As `kernel`, for a function that makes arrays of its own."""
    return _cached(_compile(function, _nrt=True))


def strict_kernel(function: Function) -> Function:
    """As `kernel`, with arithmetic exactly as written."""
    return _cached(_compile(function, fastmath=False))


def subroutine(function: Function) -> Function:
    """Compile a function for kernels to call. Python must not call it, nor an `inline` one."""
    return _compile(function, no_cpython_wrapper=True)


def inline(function: Function) -> Function:
    """Compile a small function into the kernels that call it."""
    return _compile(function, no_cpython_wrapper=True, forceinline=True)


def strict_inline(function: Function) -> Function:
    """As `inline`, with arithmetic exactly as written, whatever the caller allows."""
    return _compile(function, fastmath=False, no_cpython_wrapper=True, forceinline=True)
