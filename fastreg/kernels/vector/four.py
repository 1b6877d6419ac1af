"""Four doubles at a time, which is as many as a cubic spline has in a row.

Offsets count elements from the start of a C-contiguous array, as in `simd`.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastreg.kernels.vector.simd import emit_address

_FOUR, _INT32 = ir.VectorType(ir.DoubleType(), 4), ir.IntType(32)
_LANES = ir.VectorType(_INT32, 4)


def _address(context: Any, b: Any, kind: Any, array: Any, offset: Any, ahead: int = 0) -> Any:
    offset = b.add(offset, offset.type(ahead))
    first = emit_address(context, b, kind, array, offset, offset.type(4))
    return b.bitcast(first, _FOUR.as_pointer())


def _splat(b: Any, scalar: Any) -> Any:
    first = b.insert_element(_FOUR(ir.Undefined), scalar, _INT32(0))
    return b.shuffle_vector(first, first, _LANES([0] * 4))


def _multiply_add(b: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(_FOUR, [_FOUR] * 3)
    return b.call(cgutils.get_or_insert_function(b.module, kind, "llvm.fmuladd.v4f64"), operands)


@intrinsic
def add_four(typing: Any, out: Any, at: Any, factor: Any, values: Any, start: Any) -> Any:
    """`out[at : at + 4] += factor * values[start : start + 4]`."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        target = _address(context, b, out, *args[:2])
        added = b.load(_address(context, b, values, *args[3:]), align=8)
        b.store(_multiply_add(b, _splat(b, args[2]), added, b.load(target, align=8)), target, 8)
        return context.get_dummy_value()

    return types.void(out, types.intp, types.float64, values, types.intp), emit


@intrinsic
def dot_four(typing: Any, left: Any, at: Any, right: Any, start: Any) -> Any:
    """`left[at : at + 4] @ right[start : start + 4]`."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        addresses = _address(context, b, left, *args[:2]), _address(context, b, right, *args[2:])
        products = b.fmul(*(b.load(address, align=8) for address in addresses))
        sums = b.fadd(products, b.shuffle_vector(products, products, _LANES([2, 3, 0, 1])))
        return b.fadd(*(b.extract_element(sums, _INT32(lane)) for lane in (0, 1)))

    return types.float64(left, types.intp, right, types.intp), emit


@intrinsic
def add_outer(
    typing: Any, out: Any, at: Any, width: Any, factor: Any, values: Any, down: Any, across: Any
) -> Any:
    """Add `factor` times the outer product of two fours of `values` to a square of `out`.

    Its corner is `at`, and its rows lie `width` apart. Every load comes before the first store.
    """

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        left, right = (
            b.load(_address(context, b, values, args[4], at), align=8) for at in args[5:]
        )
        right = b.fmul(right, _splat(b, args[3]))
        offsets = (b.add(args[1], b.mul(args[2], args[2].type(r))) for r in range(4))
        rows = [_address(context, b, out, args[0], offset) for offset in offsets]
        for r, sums in enumerate([b.load(row, align=8) for row in rows]):
            own = _splat(b, b.extract_element(left, _INT32(r)))
            b.store(_multiply_add(b, own, right, sums), rows[r], align=8)
        return context.get_dummy_value()

    index = types.intp
    return types.void(out, index, index, types.float64, values, index, index), emit


@intrinsic
def four_cubics(
    typing: Any, out: Any, at: Any, factor: Any, cubics: Any, start: Any, x: Any
) -> Any:
    """`out[at : at + 4] = factor * x**arange(4) @ cubics[start : start + 16].reshape(4, 4)`."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        addresses = (
            _address(context, b, cubics, args[3], args[4], 4 * power) for power in (3, 2, 1, 0)
        )
        total, *lower = (b.load(address, align=8) for address in addresses)
        for coefficients in lower:
            total = _multiply_add(b, total, _splat(b, args[5]), coefficients)
        b.store(b.fmul(total, _splat(b, args[2])), _address(context, b, out, *args[:2]), align=8)
        return context.get_dummy_value()

    return types.void(out, types.intp, types.float64, cubics, types.intp, types.float64), emit
