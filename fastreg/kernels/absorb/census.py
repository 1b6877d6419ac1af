"""Records of rows in 32-bit words, and their sums for each level, which wrap around.

A record is the word 1, the row's levels, and last the bits of its weight and y. Such sums lose
nothing: taking records out again leaves exactly the sum of the others.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types, uint64
from numba.extending import intrinsic

from fastreg.kernels.absorb.levels import AHEAD
from fastreg.kernels.jit import kernel
from fastreg.kernels.vector.simd import emit_address, prefetch

WORDS = 8  # in a vector; a record is padded to whole ones


@intrinsic
def _add_words(typing: Any, table: Any, cell: Any, records: Any, offset: Any, sign: Any) -> Any:
    """`table[cell:] += sign * records[offset:]`, for one vector."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        pointer, span = ir.VectorType(ir.IntType(32), WORDS).as_pointer(), args[1].type(WORDS)
        target = b.bitcast(emit_address(context, b, table, args[0], args[1], span), pointer)
        source = b.bitcast(emit_address(context, b, records, args[2], args[3], span), pointer)
        words = b.load(source, align=4)
        words = b.select(b.icmp_signed("<", args[4], args[4].type(0)), b.neg(words), words)
        b.store(b.add(b.load(target, align=4), words), target, align=4)
        return context.get_dummy_value()

    return types.void(table, types.intp, records, types.intp, types.intp), emit


@kernel
def write_records(
    levels: np.ndarray, weight: np.ndarray, y: np.ndarray, words: np.ndarray, values: np.ndarray
) -> int:
    """Write a record for each row with weight, and return their number.

    `words` and `values` are the same zeroed memory, as integers and as doubles.
    """
    count, first = 0, uint64(values.shape[1] - y.shape[1])
    for i in range(len(levels)):
        words[count, 0] = 1
        for a in range(levels.shape[1]):
            words[count, uint64(1 + a)] = levels[i, a]
        values[count, first - uint64(1)] = w = weight[i] if len(weight) else 1.0
        for t in range(y.shape[1]):
            values[count, first + uint64(t)] = y[i, t]
        count += w > 0
    return count


@kernel
def add_records(records: np.ndarray, n_factors: int, sign: int, table: np.ndarray) -> None:
    """Add each record to the `table` of its levels. A `sign` of -1 takes it out."""
    n, width = records.shape
    for i in range(n):
        for a in range(uint64(1), uint64(1 + n_factors)):
            prefetch(table, np.int64(records[uint64(min(i + AHEAD, n - 1)), a]) * width)
            cell = np.int64(records[i, a]) * width
            for j in range(0, width, WORDS):
                _add_words(table, cell + j, records, i * width + j, sign)
