"""Four doubles at a time, which is as many as a cubic spline has in a row."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastreg.kernels.vector.simd import emit_address

_FOUR = ir.VectorType(ir.DoubleType(), 4)


@intrinsic
def add_four(typing: Any, out: Any, at: Any, factor: Any, values: Any, start: Any) -> Any:
    """`out.flat[at : at + 4] += factor * values.flat[start : start + 4]`."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        def address(kind: Any, array: Any, offset: Any) -> Any:
            first = emit_address(context, b, kind, array, offset, offset.type(4))
            return b.bitcast(first, _FOUR.as_pointer())

        target, source = address(out, *args[:2]), address(values, *args[3:])
        lane = b.insert_element(_FOUR(ir.Undefined), args[2], ir.IntType(32)(0))
        factors = b.shuffle_vector(lane, lane, ir.VectorType(ir.IntType(32), 4)([0] * 4))
        kind = ir.FunctionType(_FOUR, [_FOUR] * 3)
        multiply_add = cgutils.get_or_insert_function(b.module, kind, "llvm.fmuladd.v4f64")
        result = b.call(multiply_add, [factors, b.load(source, align=8), b.load(target, align=8)])
        b.store(result, target, align=8)
        return context.get_dummy_value()

    return types.void(out, types.intp, types.float64, values, types.intp), emit
