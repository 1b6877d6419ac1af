"""X as working sets need it: every column times a few vectors, and a copy of a few columns.

Fortran-ordered arrays, DataFrames and CSC matrices are read a strip of columns at a time, in place.
Any other Source is read in its blocks of rows. Beside what is gathered, memory is O(n + p).
Columns are always handed over as the rows of a dense or CSR matrix.
"""

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fastreg.data.block import Block, concatenate, frozen
from fastreg.data.inputs.arrays import ArraySource
from fastreg.data.memory import require_memory
from fastreg.data.source import BLOCK_SIZE, Result, Source
from fastreg.data.storage import Coefficients, storage_of
from fastreg.data.storage.dense import MANY_VECTORS
from fastreg.data.storage.sparse import Sparse, make_csr
from fastreg.data.tables.frame_matrix import FrameMatrix
from fastreg.data.tables.matrices import READABLE, DenseMatrix, Matrix, SparseMatrix
from fastreg.data.threads import map_in_order, serial_blas
from fastreg.data.views.labels import beneath_weights
from fastreg.kernels.columns import (
    count_entries,
    dense_spreads,
    shift_and_scale,
    sparse_spreads,
    transpose_entries,
)
from fastreg.kernels.lasso.picked_rows import spreads_and_products
from fastreg.kernels.products import dense_times
from fastreg.kernels.rows import Csr, Rows
from fastreg.kernels.vector.simd import LANES
from fastreg.kernels.vector.tiles import in_strips

_MOST_PARTS = 8
_SPARSE_COST = 6  # of an entry, against a dense value that lies in cache
_LEAST_TILED = 2**21  # values; on fewer, a kernel would not repay its compiling
_REMEDY = "Raise the l1 penalty, so that fewer columns stay in the model."


def in_parts(
    function: Callable[[slice, Any], Result], columns: Rows, n_jobs: int | None
) -> Iterator[Result]:
    """`function` of runs of gathered columns, on the threads. The runs depend on the data alone."""
    storage, (m, n) = storage_of(columns), columns.shape
    least = max(BLOCK_SIZE // 2 * (1 if storage.is_sparse else _SPARSE_COST), 4 * n)
    count = min(_MOST_PARTS, m, len(storage.values) // least) // 2 * 2
    if count < 2:
        return iter([function(slice(0, m), columns)])
    ends = columns.indptr if isinstance(columns, Csr) else np.arange(m + 1)
    cuts = [*ends.searchsorted(np.arange(count) * ends[-1] // count).tolist(), m]
    runs = (slice(*pair) for pair in pairwise(cuts))
    return map_in_order(lambda run: function(run, storage.rows(run)), runs, n_jobs)


def products_with(vectors: np.ndarray, n_dense_values: int) -> Callable[[Rows], np.ndarray]:
    """The function `vectors @ columns.T`, for runs of columns of an X with so many dense values."""
    model = Coefficients(vectors)
    tiled = len(vectors) >= MANY_VECTORS and n_dense_values >= _LEAST_TILED
    strips = in_strips(vectors.T) if tiled else None

    def of_run(columns: Rows) -> np.ndarray:
        if len(vectors) == 1 and isinstance(columns, np.ndarray) and columns.dtype == np.float64:
            with np.errstate(all="ignore"):  # BLAS reads several columns at once, which is faster
                return columns.dot(vectors[0])[None]
        if strips is None or isinstance(columns, Csr):
            return storage_of(columns).matvec(model)
        out, whole = np.zeros((len(columns), len(strips) * LANES)), len(columns) // LANES * LANES
        dense_times(frozen(columns[:whole]), strips, out)
        out[whole:, : len(vectors)] = storage_of(columns[whole:]).matvec(model).T
        return out.T[: len(vectors)]

    return of_run


def spreads(columns: Rows, weight: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
    """Three rows: each column's mean, its variance, and whether it has no gaps."""
    measure, total = sparse_spreads if isinstance(columns, Csr) else dense_spreads, weight.sum()
    if isinstance(columns, Csr) and (weight == 1).all():
        weight = weight[:0]

    def of_part(_: slice, part: Any) -> np.ndarray:
        measure(part, frozen(weight), float(total), out := np.ones((3, part.shape[0])))
        return out

    return np.hstack(list(in_parts(of_part, columns, n_jobs)))


def spreads_and_products_with(
    vectors: np.ndarray, weight: np.ndarray, n_dense_values: int
) -> Callable[[Rows], np.ndarray]:
    """The function that gives the `spreads` of columns, and below them their `products_with`."""
    products, total = products_with(vectors, n_dense_values), float(weight.sum())

    def of_run(columns: Any) -> np.ndarray:
        if len(vectors) > 1 or n_dense_values <= _LEAST_TILED:
            return np.vstack([spreads(columns, weight), products(columns)])
        rows, out = frozen(np.arange(len(columns))), np.ones((4, len(columns)))
        spreads_and_products(columns, rows, frozen(weight), total, frozen(vectors[0]), out)
        return out

    return of_run


def shifted(
    columns: Rows, shift: np.ndarray, scale: np.ndarray | None = None, n_jobs: int | None = 1
) -> Rows:
    """The stored entries of each column less its `shift`, times the `scale` of their row."""
    if not shift.any() and (scale is None or (scale == 1).all()):
        return columns
    scale = np.ones(columns.shape[1]) if scale is None else scale
    if not isinstance(columns, Csr):
        centred = columns - shift[:, None]
        return frozen(np.multiply(centred, scale, out=centred))
    data, starts = np.empty(len(columns.data)), columns.indptr

    def fill(run: slice, part: Csr) -> None:
        shift_and_scale(part, shift[run], scale, data[starts[run.start] :])

    list(in_parts(fill, columns, n_jobs))
    return columns._replace(data=frozen(data))


def _column_major(source: Source) -> Matrix | None:
    matrix = source.matrix if isinstance(source, ArraySource) else None
    if isinstance(matrix, SparseMatrix):
        return matrix if matrix.values.format == "csc" else None
    if isinstance(matrix, DenseMatrix) and isinstance(matrix.values, np.ndarray):
        return matrix if matrix.values.strides[0] == matrix.values.itemsize else None
    return matrix if isinstance(matrix, FrameMatrix) and matrix.by_columns else None


def _strip(matrix: Matrix, index: slice | np.ndarray) -> Rows:
    if not matrix.is_sparse:
        return frozen(matrix.columns(index).T)
    stored = matrix.values
    if not isinstance(index, slice):
        stored, index = stored[:, index], slice(0, len(index))
    indptr = stored.indptr[index.start : index.stop + 1]
    entries = slice(indptr[0], indptr[-1])
    return make_csr(
        stored.data[entries], stored.indices[entries], indptr - indptr[0], stored.shape[0]
    )


def _picked(index: np.ndarray, slots: np.ndarray, block: Block) -> list[tuple[Rows, np.ndarray]]:
    """Some columns of a block, and if they are sparse, the entries in each."""
    X, counts = block.storage.for_kernels(), np.zeros(len(index), np.int64)
    if not isinstance(X, Csr):
        return [(storage_of(block.storage.columns(index)).toarray(), counts)]
    count_entries(X := Sparse(X).moved(slots, len(index)), counts)
    return [(X, counts)]


def _transposed(parts: list[tuple[Any, np.ndarray]], n_jobs: int | None) -> Rows:
    """The columns of picked blocks as rows. If a stream mixes storages, they are dense."""
    blocks, counts = zip(*parts, strict=True)
    if not all(isinstance(X, Csr) for X in blocks):
        dense = [storage_of(X).toarray().T for X in blocks]
        return frozen(np.concatenate(dense, axis=1, dtype=np.float64))
    indptr = np.append(0, sum(counts)).cumsum()
    require_memory(24.0 * indptr[-1], f"A working set of {len(indptr) - 1:,} columns", _REMEDY)
    rows, values = np.empty(indptr[-1], np.uint32), np.empty(indptr[-1])
    first_rows = [0, *accumulate(X.shape[0] for X in blocks)]
    tasks = zip(blocks, first_rows, accumulate(counts, initial=indptr[:-1]), strict=False)

    def fill(task: tuple[Csr, int, np.ndarray]) -> None:
        transpose_entries(*task[:2], task[2].copy(), rows, values)

    list(map_in_order(fill, tasks, n_jobs))
    return make_csr(values, rows, indptr, first_rows[-1])


def _products(vectors: np.ndarray, first_rows: dict[int, int] | None, block: Block) -> np.ndarray:
    first = block.start if first_rows is None else first_rows.get(block.start, 0)
    return block.storage.transpose_matvec(vectors[:, first : first + block.n_rows])


def _without_features(block: Block) -> list[Block]:
    return [block.without_features()] if block.n_rows else []


class ByColumns:
    """The columns of `X - shift`. `targets` is one block with every row's y, weight and extras."""

    def __init__(self, source: Source) -> None:
        self.source, self.shift = source.counted(), np.zeros(source.n_features)
        self._arrays = beneath_weights(source)
        self._matrix = _column_major(self._arrays)
        self.is_sparse, self.has_strips = source.is_sparse, self._matrix is not None
        self._first_rows: dict[int, int] | None = None
        self.targets = targets = self._read_targets()
        self.y, self.weight, self.n_rows = targets.y, targets.weight, targets.n_rows
        self.n_dense_values = 0 if self.is_sparse else self.n_rows * source.n_features
        if self.n_rows >= 2**32:
            raise ValueError("Working sets take fewer than 2**32 rows. Use solver='gram'.")

    def _read_targets(self) -> Block:
        if self._arrays.resident and self.source.n_rows:
            return self.source.targets().read(slice(None))
        blocks = self.source.reduce(_without_features, operator.iadd)
        positions = np.cumsum([0] + [block.n_rows for block in blocks])
        self._first_rows = {b.start: int(at) for b, at in zip(blocks, positions, strict=False)}
        return concatenate(blocks)

    @serial_blas
    def _over_strips(
        self, function: Callable[[slice, Rows], Result], join: Callable[[Iterator[Result]], Result]
    ) -> Result:
        matrix = self._matrix
        assert matrix is not None

        def of_strip(strip: slice) -> Result:
            return function(strip, shifted(_strip(matrix, strip), self.shift[strip]))

        self.source.count_pass()
        n, p = matrix.shape
        count = min(p, math.ceil(n * matrix.row_size / BLOCK_SIZE))
        if 1 < count < p:
            count += count % 2  # equal shares for pairs of threads
        strips = (slice(*ends) for ends in pairwise(np.arange(count + 1) * p // count))
        return join(map_in_order(of_strip, strips, self.source.n_jobs))

    def by_strips(self, function: Callable[[Rows], np.ndarray]) -> np.ndarray:
        """One pass, if X `has_strips`: `function` of each, joined along the last axis."""
        return self._over_strips(
            lambda _, columns: function(columns), lambda parts: np.concatenate([*parts], axis=-1)
        )

    def margins(self, coef: np.ndarray) -> np.ndarray:
        """`coef @ (X - shift).T` for coef of (m, p), in one pass, if X `has_strips`."""
        return self._over_strips(
            lambda strip, columns: storage_of(columns).transpose_matvec(coef[:, strip]),
            partial(reduce, operator.iadd),
        )

    def slopes(self, vectors: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """`vectors @ (X - shift - mean)` for vectors of (m, n), in one pass."""
        if self.has_strips:
            products = self.by_strips(products_with(vectors, self.n_dense_values))
        else:
            of_block = partial(_products, vectors, self._first_rows)
            products = self.source.reduce(of_block, operator.iadd)
        return np.ascontiguousarray(products) - vectors.sum(axis=1, keepdims=True) * mean

    def in_place(self) -> np.ndarray | None:
        """All the columns without a copy, if they lie in order and need no shift or weights."""
        matrix = self._matrix
        if not isinstance(matrix, DenseMatrix) or len(self.weight) or self.shift.any():
            return None
        is_ready = matrix.values.flags.f_contiguous and matrix.values.dtype in READABLE
        return frozen(matrix.values.T) if is_ready and matrix.values.flags.aligned else None

    def gather(self, index: np.ndarray) -> Rows:
        """The columns with these rising numbers, in float64. Sparse columns stay sparse."""
        if not self.is_sparse:
            size = 24.0 * len(index) * self.n_rows
            require_memory(size, f"A working set of {len(index):,} columns", _REMEDY)
            if self._arrays.resident:
                return shifted(frozen(self._arrays.columns(index).T, np.float64), self.shift[index])
        if self._matrix is not None and isinstance(columns := _strip(self._matrix, index), Csr):
            columns = columns._replace(data=frozen(columns.data, np.float64))
            return shifted(columns, self.shift[index])
        slots = np.full(len(self.shift), len(index), np.uint32)
        slots[index] = np.arange(len(index))
        parts = self.source.reduce(partial(_picked, index, slots), operator.iadd)
        return _transposed(parts, self.source.n_jobs)
