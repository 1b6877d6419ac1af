"""The decorators that own Numba's flags.

Counting references to every array at every call would take much of the time to compile and to run.
So all but `allocating_kernel` leave that out, and with it any way to allocate or return an array.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numba
from numba.core.compiler_lock import global_compiler_lock

from fastreg.kernels.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Full fastmath would assume that there is no NaN, and NaN is how bad input is found.
REORDER = {"reassoc", "contract"}


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """Overrule NUMBA_DISABLE_JIT, as a coverage run sets it: kernels cannot run as plain Python."""
    with global_compiler_lock:
        disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, 0
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = disabled


def _compile(function: Function, fastmath: Any = REORDER, **flags: bool) -> Any:
    flags = {"nogil": True, "no_cfunc_wrapper": True, "_nrt": False} | flags
    decorate = numba.njit(error_model="numpy", fastmath=fastmath, **flags)
    if not numba.config.DISABLE_JIT:
        return decorate(function)
    with _jit_enabled():
        compiled = decorate(function)
    compiled.compile = _jit_enabled()(compiled.compile)
    return compiled


def _cached(compiled: Any) -> Any:
    compiled._cache = KernelCache(compiled.py_func)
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
