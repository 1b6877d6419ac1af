"""The inner loop of a matrix product: one tile of the result, summed in registers.

A tile has `LANES` rows, and up to `STRIPS` vectors in each. An operand is a tuple
`(array, first, across, down)` of a C-contiguous float64 array and offsets in it. Line `i` of the
operand begins at `first + i * down`, and its items lie `across` apart. So one tile serves any
layout, transposed or packed. The factors alone may be float32.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastreg.kernels.vector.simd import (
    DOUBLES,
    LANES,
    aligned_zeros,
    emit_address,
    emit_multiply_add,
    emit_splat,
    padded,
)

STRIPS = 3  # more would not leave registers for the operands


def in_strips(matrix: np.ndarray) -> np.ndarray:
    """`LANES` of its columns at a time, as (strips, rows, LANES), padded with zeros."""
    strips = aligned_zeros(padded(matrix.shape[1]) // LANES, len(matrix), LANES)
    for s, strip in enumerate(strips):
        part = matrix[:, s * LANES : (s + 1) * LANES]
        strip[:, : part.shape[1]] = part
    return strips


def _locator(context: Any, b: Any, kind: Any, operand: Any, span: int) -> Any:
    """A function from a line and an item to the address of its `span` elements."""
    array, *offsets = cgutils.unpack_tuple(b, operand)
    first, across, down = (
        context.cast(b, value, of, types.intp) if isinstance(of, types.Integer) else value
        for value, of in zip(offsets, kind[1:], strict=True)
    )

    def address(line: Any, item: int) -> Any:
        if isinstance(kind[2], types.Array):
            within = b.load(
                emit_address(context, b, kind[2], across, b.add(first, line.type(item)))
            )
        else:
            within = b.add(first, b.mul(across, line.type(item)))
        offset = b.add(within, b.mul(line, down))
        found = emit_address(context, b, kind[0], array, offset, line.type(span))
        return found if span == 1 else b.bitcast(found, DOUBLES.as_pointer())

    return address


@intrinsic
def add_tile(typing: Any, strips: Any, depth: Any, factors: Any, vectors: Any, out: Any) -> Any:
    """`out += factors.T @ vectors`, over `depth` lines and the first `strips` vectors, or `STRIPS`.

    A line of `factors` has `LANES` numbers. They may lie anywhere: if `across` is an array, it
    lists their offsets from `across[first]` on.
    """

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        number = args[0].type
        factor_at = _locator(context, b, factors, args[2], 1)
        vector_at = _locator(context, b, vectors, args[3], LANES)
        cell_at = _locator(context, b, out, args[4], LANES)
        zero, done = DOUBLES([0.0] * LANES), b.append_basic_block()
        cases = [b.append_basic_block() for _ in range(STRIPS)]
        switch = b.switch(args[0], cases[-1])
        for count, case in enumerate(cases, 1):
            switch.add_case(count, case)
            b.position_at_end(case)
            sums = [
                [cgutils.alloca_once_value(b, zero) for _ in range(count)] for _ in range(LANES)
            ]
            with cgutils.for_range(b, args[1]) as loop:
                line = [b.load(vector_at(loop.index, s), align=8) for s in range(count)]
                for lane, row in enumerate(sums):
                    value = b.load(factor_at(loop.index, lane))
                    factor = emit_splat(b, context.cast(b, value, factors[0].dtype, types.float64))
                    for vector, held in zip(line, row, strict=True):
                        b.store(emit_multiply_add(b, factor, vector, b.load(held)), held)
            for lane, row in enumerate(sums):
                for s, held in enumerate(row):
                    cell = cell_at(number(lane), s)
                    b.store(b.fadd(b.load(cell, align=8), b.load(held)), cell, align=8)
            b.branch(done)
        b.position_at_end(done)
        return context.get_dummy_value()

    return types.void(types.intp, types.intp, factors, vectors, out), emit
