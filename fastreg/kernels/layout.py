"""Turn other layouts into blocks of rows, and vet sparse structure before anything trusts it."""

from typing import Any, NamedTuple

import numpy as np
from numba import types, uint64
from numba.extending import intrinsic, overload

from fastreg.kernels.jit import kernel, strict_kernel, subroutine
from fastreg.kernels.rows import INLINED, Csr
from fastreg.kernels.vector.simd import LANES, LINE, prefetch, prefetch_address, store
from fastreg.kernels.vector.transpose import rows_of_columns

_PATCH = 64  # rows that stay in cache while each column is written among the others
_RUN = 2048  # rows of a vector that stay in the first-level cache


class Piece(NamedTuple):
    """Rows over which every column is contiguous. Its maker keeps the columns alive."""

    addresses: np.ndarray  # (p,) intp
    like: np.ndarray  # an empty read-only vector of their dtype, float32 or float64
    shape: tuple[int, int]


@intrinsic
def _pointer(typing: Any, address: Any, like: Any) -> Any:
    """An address as a pointer to values of the type that the array `like` holds."""
    kind = types.CPointer(like.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(kind))

    return kind(address, like), emit


def cell(X: Any, i: int, j: int) -> float:
    """`X[i, j]` of C-ordered rows or of a Piece, inside a kernel."""
    raise NotImplementedError("cell runs only inside compiled code")


@overload(cell, jit_options=INLINED, strict=False)
def _choose_cell(X: Any, i: Any, j: Any) -> Any:
    if isinstance(X, types.Array):
        return lambda X, i, j: X[uint64(i), uint64(j)]
    return lambda X, i, j: _pointer(X.addresses[uint64(j)], X.like)[i]


def prefetch_share(X: Any, start: int, rows: int, turn: int, share: float) -> None:
    """Ask for a `share` of these rows' memory, and for the next share on the next `turn`."""
    raise NotImplementedError("prefetch_share runs only inside compiled code")


@overload(prefetch_share, jit_options=INLINED, strict=False)
def _choose_prefetch_share(X: Any, start: Any, rows: Any, turn: Any, share: Any) -> Any:
    def by_rows(X: Any, start: int, rows: int, turn: int, share: float) -> None:
        p, step = X.shape[1], LINE // X.itemsize
        lines = np.int64(rows * p // step * share) + 1
        for line in range(turn * lines, (turn + 1) * lines):
            prefetch(X, start * p + line * step)

    def by_columns(X: Any, start: int, rows: int, turn: int, share: float) -> None:
        p, size = X.shape[1], X.like.itemsize
        for j in range(np.int64(p * share * turn), min(np.int64(p * share * (turn + 1)), p)):
            for offset in range(start * size, (start + rows) * size + LINE - 1, LINE):
                prefetch_address(X.addresses[uint64(j)] + offset)

    return by_rows if isinstance(X, types.Array) else by_columns


@subroutine
def _copy_patch(addresses: np.ndarray, first: int, count: int, out: np.ndarray, top: int) -> None:
    """`out[top:][:count] = X[first:][:count]`, by squares."""
    p, size = out.shape[1], out.itemsize
    if p < LANES or count < LANES:
        for j in range(p):
            column = _pointer(addresses[j], out)
            for i in range(count):
                out[uint64(top + i), uint64(j)] = column[first + i]
        return
    for next_left in range(0, p, LANES):
        left = min(next_left, p - LANES)  # the last square may overlap the one before
        for next_row in range(0, count, LANES):
            i = min(next_row, count - LANES)
            square = rows_of_columns(addresses, left, out, first + i)
            for r in range(LANES):
                prefetch_address(addresses[uint64(left + r)] + (first + count + i) * size)
                store(out, (top + i + r) * p + left, square[r])


@kernel
def interleave(addresses: np.ndarray, out: np.ndarray) -> None:
    """Copy the contiguous columns at these addresses into `out`, in patches that stay in cache."""
    for top in range(0, len(out), _PATCH):
        _copy_patch(addresses, top, min(_PATCH, len(out) - top), out, top)


@kernel
def take_rows(addresses: np.ndarray, edges: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """`out[:] = X[rows]`. Rows `edges[s]` to `edges[s + 1]` of X begin at `addresses[s]`."""
    top = 0
    while top < len(rows):
        first, count, s, beyond = rows[top], 1, 0, len(addresses)
        while beyond - s > 1:
            middle = (s + beyond) // 2
            s, beyond = (middle, beyond) if edges[middle] <= first else (s, middle)
        most = min(_PATCH, len(rows) - top, edges[s + 1] - first)
        while count < most and rows[top + count] == first + count:
            count += 1
        _copy_patch(addresses[s], first - edges[s], count, out, top)
        top += count


@strict_kernel  # so that a row's sum does not depend on its place in the block
def add_columns(X: Piece, coef: np.ndarray, out: np.ndarray) -> None:
    """`out += X @ coef`. Four columns share each trip through a run of `out`."""
    (n, p), at = X.shape, X.addresses
    for top in range(0, n, _RUN):
        rows = range(uint64(top), uint64(min(top + _RUN, n)))
        for j in range(0, p - 3, 4):
            a, b = _pointer(at[j], X.like), _pointer(at[j + 1], X.like)
            c, d = _pointer(at[j + 2], X.like), _pointer(at[j + 3], X.like)
            wa, wb, wc, wd = coef[j], coef[j + 1], coef[j + 2], coef[j + 3]
            for i in rows:
                out[i] += (a[i] * wa + b[i] * wb) + (c[i] * wc + d[i] * wd)
        for j in range(p - p % 4, p):
            a, wa = _pointer(at[j], X.like), coef[j]
            for i in rows:
                out[i] += a[i] * wa


@kernel
def add_column_dots(X: Piece, vector: np.ndarray, out: np.ndarray) -> None:
    """`out += vector @ X`. Four columns share each trip through `vector`."""
    (n, p), at = X.shape, X.addresses
    for j in range(0, p - 3, 4):
        a, b = _pointer(at[j], X.like), _pointer(at[j + 1], X.like)
        c, d = _pointer(at[j + 2], X.like), _pointer(at[j + 3], X.like)
        sa = sb = sc = sd = 0.0
        for i in range(uint64(n)):
            v = vector[i]
            sa, sb, sc, sd = sa + a[i] * v, sb + b[i] * v, sc + c[i] * v, sd + d[i] * v
        out[j], out[j + 1] = out[j] + sa, out[j + 1] + sb
        out[j + 2], out[j + 3] = out[j + 2] + sc, out[j + 3] + sd
    for j in range(p - p % 4, p):
        a, sa = _pointer(at[j], X.like), 0.0
        for i in range(uint64(n)):
            sa += a[i] * vector[i]
        out[j] += sa


@kernel
def strictly_sorted(indices: np.ndarray, indptr: np.ndarray) -> bool:
    """Whether the indices rise within every row of a CSR (or column of a CSC) matrix."""
    falls = 0
    for k in range(uint64(1), uint64(indptr[-1])):
        falls += indices[k] <= indices[k - uint64(1)]
    for i in range(1, len(indptr) - 1):
        first = indptr[i]
        if 0 < first < indptr[i + 1]:
            falls -= indices[first] <= indices[first - 1]
    return falls == 0


@kernel
def has_duplicates(indices: np.ndarray, indptr: np.ndarray, last_row: np.ndarray) -> bool:
    """Whether a CSR row holds a column twice. `last_row` is scratch: a zero for each column."""
    for i in range(1, len(indptr)):
        for k in range(indptr[i - 1], indptr[i]):
            if last_row[indices[k]] == i:
                return True
            last_row[indices[k]] = i
    return False


@kernel
def first_at_or_after(indices: np.ndarray, indptr: np.ndarray, row: int, out: np.ndarray) -> None:
    """For each sorted column of a CSC matrix, where its entries from `row` onwards begin."""
    for j in range(len(out)):
        low, high = np.int64(indptr[j]), np.int64(indptr[j + 1])
        while low < high:
            middle = (low + high) // 2
            if indices[middle] < row:
                low = middle + 1
            else:
                high = middle
        out[j] = low


@kernel
def copy_rows(
    X: Csr, starts: np.ndarray, stops: np.ndarray, data: np.ndarray, indices: np.ndarray
) -> None:
    """Copy the entries from each of the `starts` to its stop, end to end."""
    at = uint64(0)
    for i in range(len(starts)):
        for k in range(uint64(starts[i]), uint64(stops[i])):
            data[at], indices[at] = X.data[k], X.indices[k]
            at += uint64(1)
