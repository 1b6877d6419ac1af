"""A polynomial expansion of rows: as one matrix, or as a view that expands each block it reads."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastreg.data.block import Block, Index, frozen
from fastreg.data.design.coding import Coding
from fastreg.data.inputs.arrays import ArraySource
from fastreg.data.memory import require_memory
from fastreg.data.source import Source, Transformed, View
from fastreg.data.storage.sparse import make_csr
from fastreg.data.tables.matrices import Matrix
from fastreg.data.threads import map_in_order
from fastreg.data.views.basic import Subset
from fastreg.data.views.monomials import FEWER_TERMS, Monomials
from fastreg.kernels.rows import Csr

_LARGEST = 1e150  # solvers square what a view yields
_LONGEST_ROW = 2**20  # values; a longer row is larger than a whole block
_SOLVER_VECTORS = 16  # of one number for each column; the leanest solvers need about this many
_BE_LAZY = "Set lazy=True, which never stores it, or lower the degree."
NO_CATEGORIES = (
    "PolynomialFeatures cannot expand categories. Expand the numeric columns alone, and join the "
    "categorical ones to the result."
)


def _row_size(source: Source, terms: Monomials) -> int:
    return max(1, terms.count(min(math.ceil(source.row_size), source.n_features)))


def _block_rows(source: Source, terms: Monomials) -> int:
    return max(1, _LONGEST_ROW // 4 // _row_size(source, terms))


def expand_dense(source: Source, terms: Monomials, dtype: Any, order: Any = "C") -> np.ndarray:
    """The whole expansion of a dense source whose length is known."""
    assert source.n_rows is not None
    size = source.n_rows * terms.width * np.dtype(dtype).itemsize
    require_memory(size, f"{terms} for {source.n_rows:,} rows", _BE_LAZY)
    out = np.empty((source.n_rows, terms.width), dtype, order)

    def fill(block: Block) -> None:
        rows = out[block.start : block.start + block.n_rows]
        work = rows if order == "C" else np.empty(rows.shape, dtype)
        terms.fill_dense(block, float(np.finfo(dtype).max), work)
        if work is not rows:
            rows[:] = work

    for _ in source.map(fill, _block_rows(source, terms)):
        pass
    return out


def _sparse_arrays(X: Csr, terms: Monomials, remedy: str, dtype: Any, index_type: Any) -> Any:
    """Unfilled `data` and `indices`, and the `indptr`, of the expanded rows."""
    counts = terms.sparse_counts(X)
    total = counts.sum(dtype=np.float64)
    if index_type is None:
        index_type = np.int32 if max(total, terms.width) < 2**31 else np.int64
    size = total * (np.dtype(dtype).itemsize + np.dtype(index_type).itemsize)
    require_memory(size, f"{terms}, with {total:,.0f} non-zeros in {len(counts):,} rows,", remedy)
    indptr = np.append(0, np.cumsum(counts))
    return np.empty(indptr[-1], dtype), np.empty(indptr[-1], index_type), indptr


def expand_sparse(source: Source, terms: Monomials, dtype: Any) -> Any:
    """The whole expansion of a sparse, seekable source, as a `csr_array`."""
    whole = source.read(slice(None))
    assert isinstance(whole.X, Csr)
    data, indices, indptr = _sparse_arrays(whole.X, terms, _BE_LAZY, dtype, None)
    step = _block_rows(source, terms)

    def fill(start: int) -> None:
        stop = min(start + step, whole.n_rows)
        block, entries = whole.select(slice(start, stop)), slice(indptr[start], indptr[stop])
        terms.fill_sparse(block, float(np.finfo(dtype).max), data[entries], indices[entries])

    for _ in map_in_order(fill, range(0, whole.n_rows, step), source.n_jobs):
        pass
    return sp.csr_array((data, indices, indptr.astype(indices.dtype)), (whole.n_rows, terms.width))


def expand_block(terms: Monomials, block: Block) -> Block:
    if isinstance(block.X, Csr):
        data, indices, indptr = _sparse_arrays(block.X, terms, FEWER_TERMS, np.float64, np.uint32)
        terms.fill_sparse(block, _LARGEST, data, indices)
        return block._replace(X=make_csr(data, indices, indptr, terms.width))
    size = 8.0 * block.n_rows * terms.width
    require_memory(size, f"{terms} for {block.n_rows:,} rows at once", FEWER_TERMS)
    out = np.empty((block.n_rows, terms.width))
    terms.fill_dense(block, _LARGEST, out)
    return block._replace(X=frozen(out))


def expand_partitions(source: Source, terms: Monomials) -> Any:
    """The expansion of a Dask source, as a Dask array that is cut where the source is."""

    def expanded(block: Block) -> Any:
        return expand_block(terms, block).storage.matrix()

    return source.collect(expanded, _block_rows(source, terms))


def rows_in_partition(source: Source, terms: Monomials) -> int:
    """How many expanded rows make a Dask partition of the usual size, 128 MiB."""
    return max(1, 2**24 // _row_size(source, terms))


class PolynomialSource(Transformed):
    """A Source with X expanded, in float64. It has column names if its parent has."""

    def __init__(self, parent: Source, terms: Monomials) -> None:
        if parent.coding is not None:
            raise ValueError(NO_CATEGORIES)
        super().__init__(parent, partial(expand_block, terms))
        self.terms, self.n_features, self.row_size = terms, terms.width, _row_size(parent, terms)
        if not 0 < terms.width < 2**32 or self.row_size > _LONGEST_ROW:
            raise ValueError(
                f"{terms} is too {'large' if terms.width else 'small'} to solve: a lazy view holds "
                f"from 1 to {_LONGEST_ROW:,} values in a row, among fewer than 2**32 columns. "
                + (FEWER_TERMS if terms.width else "Lower the least degree.")
            )
        require_memory(8.0 * _SOLVER_VECTORS * terms.width, f"{terms}: a fit", FEWER_TERMS)
        if parent.feature_names is not None:
            self.feature_names = terms.names(parent.feature_names)

    def targets(self) -> Source:
        return self.parent.targets()

    def named_roles(self) -> None:
        """Products are no columns of a table."""

    def find_coding(self, categorical: Any) -> None:
        """Products are numbers, whatever their factors were."""

    def with_coding(self, coding: Coding) -> Source:
        raise ValueError(NO_CATEGORIES)

    def fill_values(self) -> None:
        """Those of the factors are the transformer's to keep."""

    def with_fill_values(self, values: np.ndarray | None) -> Source:
        return Source.with_fill_values(self, values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("A lazy view stores no array, so it cannot give one without a copy.")
        if self.n_rows is not None:
            size = 8.0 * self.n_rows * self.n_features
            remedy = "Give the view straight to a fastreg estimator, which can also standardize."
            require_memory(size, f"{self.terms} as an array of {self.n_rows:,} rows", remedy)
            if self.seekable and not self.is_sparse:
                return np.asarray(expand_dense(self.parent, self.terms, np.float64), dtype)
        parts, size = [np.empty((0, self.n_features))], 0.0
        for block in self.blocks():
            size += 16.0 * block.n_rows * self.n_features
            require_memory(size, f"{self.terms} as an array", "Give the view to an estimator.")
            parts.append(block.storage.toarray())
        return np.concatenate(parts, dtype=dtype)


def _row_numbers(key: Any, n_rows: int) -> range | np.ndarray:
    """What `np.arange(n_rows)[key]` holds, without making that array."""
    if isinstance(key, slice):
        return range(n_rows)[key]
    key = np.asarray(key)
    if key.dtype == bool and key.shape == (n_rows,):
        return np.flatnonzero(key)
    numbers = key.ndim == 1 and (key.dtype.kind in "iu" or not len(key))
    if not numbers or ((key < -n_rows) | (key >= n_rows)).any():
        raise IndexError(f"Select among the {n_rows:,} rows by a slice, a mask or their numbers.")
    return key.astype(np.intp) % max(n_rows, 1)


class PolynomialView(Matrix):
    """The expansion of an array, which estimators take in place of X, beside their own y.

    Selecting rows gives another view and copies nothing. `np.asarray` makes the whole matrix.
    """

    ndim, dtype = 2, np.dtype(np.float64)

    def __init__(self, source: PolynomialSource) -> None:
        assert source.n_rows is not None
        self._source, self.shape = source, (source.n_rows, source.n_features)
        self.feature_names, self.is_sparse = source.feature_names, source.is_sparse

    @property
    def values(self) -> "PolynomialView":
        return self

    @property
    def row_size(self) -> float:
        return self._source.row_size

    def rows(self, index: Index) -> Any:
        return self._source.read(index).X

    def columns(self, index: Index) -> np.ndarray:
        """Only these columns' products are computed, as solvers for wide data need."""
        wanted = np.arange(*index.indices(self.shape[1])) if isinstance(index, slice) else index
        factors = self._source.terms.factors(np.asarray(wanted, np.int64))
        used, where = np.unique(factors, return_inverse=True)
        out = np.ones((len(factors), len(self)))
        for block in self._source.parent.blocks():
            values = block.storage.matrix()[:, used.clip(0)]
            values = np.array((values.toarray() if self.is_sparse else values).T, float, order="C")
            values[used < 0] = 1.0
            part = out[:, block.start : block.start + block.n_rows]
            with np.errstate(all="ignore"):
                for factor in where.reshape(factors.shape).T[::-1]:  # the kernels' order
                    part *= values[factor]
            if not np.abs(part).max(initial=0) < _LARGEST:
                self._source.terms.refuse(block, _LARGEST)
        return out.T

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self._source.__array__(dtype, copy)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        rows, *rest = key if isinstance(key, tuple) else (key,)
        if rows is ...:
            rows = slice(None)
        if isinstance(rows, int | np.integer):
            return np.asarray(self[[rows]])[0, *rest]
        chosen = _row_numbers(rows, len(self))
        parent = Subset(self._source.parent, chosen)
        view = PolynomialView(self._source.changed(parent=parent, n_rows=len(chosen)))
        if all(part is ... or (isinstance(part, slice) and part == slice(None)) for part in rest):
            return view
        if isinstance(rows, slice) or isinstance(rest[0], slice):
            return np.asarray(view)[:, *rest]
        return np.asarray(view)[np.arange(len(view)), *rest]

    def __repr__(self) -> str:
        return f"<lazy polynomial features of shape {self.shape}>"


class _Factors(View):
    """The y and weights of a source over a lazy view, beside the rows that the view expands."""

    def __init__(self, parent: ArraySource, factors: Source) -> None:
        super().__init__(parent)
        self.factors, self.n_features, self.row_size = factors, factors.n_features, factors.row_size

    def read(self, index: Index) -> Block:
        rows = self.factors.read(index)
        block = self.parent.targets().read(index)
        return block._replace(X=rows.X, origin=rows.origin, names=rows.names)


def unexpanded(source: Source) -> tuple[Source, Monomials] | None:
    """The same rows before their expansion, and its terms, if the source is an expansion."""
    if isinstance(source, PolynomialSource):
        return source.parent, source.terms
    if isinstance(source, ArraySource) and isinstance(source.matrix, PolynomialView):
        expansion = source.matrix._source
        return _Factors(source, expansion.parent), expansion.terms
    return None
