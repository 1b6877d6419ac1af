"""A preconditioner for `X'WX + ridge` that eliminates the levels of the largest category.

No row has two of them, so their block D is diagonal. With the other columns and the intercept,

    [D  B]
    [B' C]    is solved through the Schur complement  S = C - B' D^-1 B,

which has only the side of C (block Gaussian elimination). B is sparse: it
has an entry for each pair of levels that share a row. The inverse is exact but for rounding, so
conjugate gradients need a step or two. Steps have no part in the null space, which keeps the least
norm.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import qr
from scipy.linalg.lapack import dpstrf

from fastreg.data.block import Block, frozen
from fastreg.data.memory import fits_in_memory
from fastreg.data.source import Source
from fastreg.data.storage import storage_of
from fastreg.solvers import choose
from fastreg.solvers.least_squares.row_space import RowSpace
from fastreg.solvers.linalg.pivoting import Pivoted
from fastreg.solvers.linalg.twofold import EPS
from fastreg.solvers.statistics.centring import Centring, far_from_zero

FEWEST_ELIMINATED = 256  # columns; conjugate gradients cope with fewer
_NULL = 1e-11  # a pivot of S, as a share of its column's own sum of squares
_GLANCE = 4096  # rows that may show at no cost that X is not one-hot


def _nearest_partners(block: Block) -> np.ndarray:
    """The next column that shares a row with each column."""
    X = block.storage.matrix().copy()
    X.eliminate_zeros()
    X.sort_indices()
    p, columns = X.shape[1], X.indices.astype(np.intp)
    partners, nearest = np.roll(columns, -1), np.full(p, p)
    partners[X.indptr[1:][np.diff(X.indptr) > 0] - 1] = p
    np.minimum.at(nearest, columns, partners)
    return nearest


def _longest_run(nearest: np.ndarray) -> range:
    stops = np.minimum.accumulate(nearest[::-1])[::-1]
    start = int((stops - np.arange(len(stops))).argmax())
    return range(start, int(stops[start]))


def exclusive_columns(source: Source, penalised: bool, at_a_glance: bool = False) -> range | None:
    """The longest run of columns of which no row has two, if eliminating it would pay.

    `at_a_glance` judges a seekable source by its first rows, and so may find too long a run.
    """

    def pays(run: range) -> bool:
        rest = source.n_features - len(run)
        pairs = min(len(run) * (rest + 1), (source.n_rows or np.inf) * source.row_size)
        largest = (
            choose.LARGEST_SPARSE_CHOLESKY // 2 if penalised else choose.LARGEST_SPARSE_CHOLESKY
        )
        small = rest <= largest and fits_in_memory(48.0 * pairs + 64.0 * rest**2)
        return small and len(run) >= FEWEST_ELIMINATED

    if source.coding is not None:
        run = max(
            (range(s.start, s.stop) for s in source.coding.spans.values()),
            key=len,
            default=range(0),
        )
    elif not (source.is_sparse and pays(range(source.n_features))):
        return None
    else:
        run = range(source.n_features)
        if source.seekable:
            run = _longest_run(_nearest_partners(source.read(slice(0, _GLANCE))))
        if pays(run) and not at_a_glance:
            run = _longest_run(source.reduce(_nearest_partners, np.minimum))
    return run if pays(run) else None


class _Blocks(NamedTuple):
    """Without the penalty. The last column of B and C is the intercept's."""

    D: np.ndarray
    B: Any
    C: np.ndarray  # its lower triangle

    def merged(self, other: "_Blocks") -> "_Blocks":
        return _Blocks(self.D + other.D, self.B + other.B, np.add(self.C, other.C, out=self.C))


def _block_sums(levels: np.ndarray, rest: np.ndarray, shift: np.ndarray, block: Block) -> _Blocks:
    own, others = (storage_of(block.storage.columns(index)) for index in (levels, rest))
    m, plain = len(rest) + 1, sp.csr_array(own.matrix(), dtype=np.float64)
    weighted = (sp.diags_array(block.full_weight()) @ plain).T.tocsr()
    totals = sp.csr_array(weighted.sum(axis=1)[:, None])
    B = weighted @ sp.csr_array(others.matrix()) - totals @ sp.csr_array(shift[None])
    C = others.sandwich(frozen(block.y[:, :0]), block.weight, shift)[:m, :m]
    return _Blocks(weighted.multiply(plain.T).sum(axis=1), sp.hstack([B, totals], "csr"), C)


def _squared(B: Any) -> np.ndarray:
    """`B.T @ B`. Unless B is very sparse, dense strips of it multiply faster."""
    if 16 * B.nnz < B.shape[0] * B.shape[1]:
        return (B.T @ B).toarray()
    out, step = np.zeros((B.shape[1],) * 2), max(1024, 2**20 // B.shape[1])
    for start in range(0, B.shape[0], step):
        strip = B[start : start + step].toarray()
        out += strip.T @ strip
    return out


class Elimination:
    """The pseudo-inverse of the centred matrix. Building it takes a pass. Vectors are rows."""

    def __init__(
        self, source: Source, run: range, centring: Centring, ridge: np.ndarray, intercept: bool
    ) -> None:
        live = np.flatnonzero(centring.live)
        inside = (live >= run.start) & (live < run.stop)
        self._levels, self._rest = levels, rest = live[inside], live[~inside]
        shift = (centring.mean * far_from_zero(centring.mean, centring.variance, 0))[rest]
        # A block should outweigh its own matrices, and adding them to the total.
        rows = max(source.block_rows, 2 * len(levels), int(len(rest) ** 2 / source.row_size))
        D, B, C = source.reduce(partial(_block_sums, levels, rest, shift), _Blocks.merged, rows)

        m = len(rest) + intercept
        self._root = np.sqrt(D + ridge[levels])
        self._B = (sp.diags_array(1 / self._root) @ B)[:, :m].tocsr()
        S = C[:m, :m] + np.diag(np.append(ridge[rest], 0.0)[:m])
        norms = np.sqrt(S.diagonal())
        S -= _squared(self._B)
        S /= np.outer(norms, norms)
        lower, order, rank = S, np.arange(m) + 1, 0
        if S.diagonal().max(initial=0) > _NULL:  # LAPACK takes any first pivot above 0
            lower, order, rank, _ = dpstrf(S, tol=_NULL, lower=1)
        self._pivoted = Pivoted(order - 1, norms[order - 1], lower[:, :rank], rank)
        self._factor = self._pivoted.leading(rank)
        self._size = source.n_features

    def _completed(self, own: np.ndarray | float, others: np.ndarray) -> np.ndarray:
        """Whole vectors, from their entries in the rest and their own scaled right-hand side."""
        out = np.zeros((len(others), self._size))
        out[:, self._rest] = others[:, : len(self._rest)]
        out[:, self._levels] = (own - others @ self._B.T) / self._root
        return out

    def row_space(self, scale: np.ndarray) -> RowSpace | None:
        """Its steps with the least norm of `scale * step`, if memory allows."""
        if not fits_in_memory(32.0 * len(self._pivoted.weak) * self._size):
            return None
        basis = np.empty((0, self._size))
        if len(self._pivoted.weak):
            # Rounding would tie in a column of tiny units, the more if it nearly has a twin.
            least = np.maximum(_NULL, 1e3 * EPS * self._factor.growth())
            null = self._pivoted.null_directions(self._B.shape[1], least)
            basis = qr((self._completed(0.0, null) * scale).T, mode="economic")[0].T
        return RowSpace(self._solve, basis / scale, basis * scale)

    def _solve(self, rows: np.ndarray) -> np.ndarray:
        own = rows[:, self._levels] / self._root
        sides = -(own @ self._B)
        sides[:, : len(self._rest)] += rows[:, self._rest]
        return self._completed(own, self._factor.solve(sides))
