"""`kernel` and `inline` for functions that pass tuples of arrays around and allocate nothing.

Counting references to every array at every call would take most of their compile time and much of
their run time. These leave that out, and with it any way to allocate.
"""

from fastreg.kernels.jit import REORDER, Function, compile_with


def kernel(function: Function) -> Function:
    return compile_with(function, cached=True, fastmath=REORDER, _nrt=False)


def inline(function: Function) -> Function:
    """Python cannot call the result."""
    flags = {"forceinline": True, "no_cpython_wrapper": True, "_nrt": False}
    return compile_with(function, cached=False, fastmath=REORDER, **flags)
