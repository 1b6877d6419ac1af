"""Held rows as the matrix A of an interior-point method, in coordinates that suit it.

A has the data's rows, and then one for each l1 penalty: `l1 * abs(coef)` is the loss of a row that
holds only that column. Dense rows are whitened, which removes dependent directions and spares the
Newton systems the columns' own condition number. Large sparse ones are scaled, and only their
nearly dependent columns are whitened.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import cho_solve, eigh, qr, svd

from fastreg.data.block import frozen
from fastreg.data.memory import fits_in_memory, require_memory
from fastreg.data.storage import Storage, storage_of
from fastreg.data.storage.plain import plain
from fastreg.data.storage.sparse import from_scipy
from fastreg.solvers import choose
from fastreg.solvers.linalg.pivoting import pivot
from fastreg.solvers.linalg.semidefinite import Solve, cg_solver, cholesky_solver
from fastreg.solvers.linalg.twofold import EPS
from fastreg.solvers.robust.problem import RobustProblem

_WELL_CONDITIONED = 1e-9  # a Gram matrix's least eigenvalue, on a unit diagonal
_WEAK_PIVOT = 1e-6  # the share of a sparse column that the others leave unexplained
_CG_TOLERANCE = 1e-10
_CG_DAMPING = 1e-14  # keeps rounding errors from driving steps along dependent columns


class DesignMatrix(NamedTuple):
    """A step s moves the margins by `A @ s`, and the scaled coefficients by `basis @ s`."""

    A: Any  # (rows, q), dense or sparse
    basis: Any  # (columns and the intercept, q)
    ridge_root: Any  # (penalised columns, q): what s adds to `sqrt(l2) * coef`
    ridge: Any  # (q, q): `ridge_root.T @ ridge_root`
    mean: np.ndarray  # what has been subtracted from each column
    is_plain: bool = False  # whether the table is so small that it does without kernels

    @property
    def is_white(self) -> bool:
        return not sp.issparse(self.A)

    def solver(self, weight: np.ndarray, ridge: float = 1.0, extra: Any = None) -> Solve:
        """The solver of `A' diag(weight) A + ridge * self.ridge`.

        `extra` is one more column of A, and what to add to that column's diagonal entry.
        """
        A, q = self.A, self.A.shape[1]
        column, corner = extra or (np.empty((len(weight), 0)), np.empty(0))
        if sp.issparse(A) and not choose.hessian_fits(q):
            return self._iterative(weight, ridge, column, corner)
        storage = storage_of(from_scipy(A) if sp.issparse(A) else plain(A) if self.is_plain else A)
        size = q + len(corner)
        gram = storage.sandwich(frozen(column), frozen(weight), np.zeros(size))[:size, :size]
        gram[:q, :q] += ridge * self.ridge
        gram[q:, q:] += corner
        return cholesky_solver(gram)

    def _iterative(
        self, weight: np.ndarray, ridge: float, column: np.ndarray, corner: np.ndarray
    ) -> Solve:
        A, q = self.A, self.A.shape[1]
        added = np.append(ridge * self.ridge.diagonal(), corner)

        def times(step: np.ndarray) -> np.ndarray:
            weighted = weight * (A @ step[:q] + column @ step[q:])
            penalised = np.append(ridge * (self.ridge @ step[:q]), corner * step[q:])
            return np.append(weighted @ A, weighted @ column) + penalised + damping * step

        diagonal = np.append(weight @ A.power(2), weight @ column**2) + added
        damping = _CG_DAMPING * diagonal
        ridged = np.flatnonzero(added[:q])
        if len(ridged) > A.shape[0]:  # only the ridge's shape keeps steps in the span of the rows
            diagonal[ridged] = added[ridged] * np.mean(diagonal[ridged] / added[ridged])
        return cg_solver(times, diagonal, _CG_TOLERANCE)


def _whitening(rows: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The B for which `rows @ B` is orthonormal, and spans all but the rounding of `rows`.

    `noise` is the norm of the rounding errors in each column.
    """
    gram = rows.T @ rows
    norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    squares, directions = eigh(gram / norms / norms[:, None], driver="evd")
    errors = noise / norms + EPS
    if (squares > _WELL_CONDITIONED + (64 * errors.max(initial=0)) ** 2).all():
        return directions / np.sqrt(squares) / norms[:, None]
    triangle = qr(rows / norms, mode="r", overwrite_a=True)[0][: len(norms)]
    _, singular, right = svd(triangle, full_matrices=False, lapack_driver="gesvd")
    real = singular > 4 * np.sqrt(right**2 @ errors**2) + 16 * EPS * singular[0]
    return right[real].T / singular[real] / norms[:, None]


def _row_space(Z: np.ndarray, root: np.ndarray) -> np.ndarray:
    """Directions that hold the optimum: a ridge keeps its coefficients in the span of the rows."""
    ridged = root > 0
    span = qr((Z[:, ridged] / root[ridged]).T, mode="economic")[0] / root[ridged, None]
    basis = np.zeros((len(root), span.shape[1] + np.count_nonzero(~ridged)))
    basis[ridged, : span.shape[1]] = span
    basis[~ridged, span.shape[1] :] = np.eye(int(np.sum(~ridged)))
    return basis


def _whitened(
    Z: np.ndarray, weight: np.ndarray, root: np.ndarray, noise: np.ndarray, scale: float
) -> tuple[np.ndarray, ...]:
    """The whitened A, its basis and the ridge's root. `scale` is that of the residuals."""
    ridged, root_weight = root > 0, np.sqrt(weight)[:, None]
    if ridged.sum() > max(2 * len(Z), choose.FEW_WORKING_COLUMNS):
        span = _row_space(Z, root)
        rows = np.vstack([Z @ span * root_weight, scale**0.5 * root[:, None] * span])
        basis = span @ _whitening(rows, np.zeros(span.shape[1]))
    elif len(root) > 2 * len(Z) and not ridged.any():
        span = qr(Z.T, mode="economic")[0]
        basis = span @ _whitening(Z @ span * root_weight, np.sqrt(noise**2 @ span**2))
    else:
        rows = np.vstack([Z, np.diag(scale**0.5 * root)[ridged]])
        rows[: len(Z)] *= root_weight
        basis = _whitening(rows, noise)
        del rows
    ridge_root = root[ridged, None] * basis[ridged]
    if ridged.any():  # directions that only the ridge sees get columns of their own
        rotation = eigh(ridge_root.T @ ridge_root, driver="evd")[1]
        basis, ridge_root = basis @ rotation, ridge_root @ rotation
    return frozen(Z @ basis), basis, ridge_root


def _weak_directions(rows: Any) -> tuple[np.ndarray, np.ndarray]:
    """The sparse columns that others nearly explain, and steps that move only what is left of each.

    Columns that others explain exactly do no harm, and are not listed. Where no Gram matrix fits,
    only the fullest columns are searched.
    """
    q = rows.shape[1]
    searched = np.arange(q)
    if not choose.hessian_fits(q):
        searched = np.argsort(-np.diff(rows.indptr), kind="stable")[: choose.FULLEST_COLUMNS]
    gram = (rows[:, searched].T @ rows[:, searched]).toarray()
    order, norms, lower, _ = pivot(gram, gram.diagonal())
    rank = int(np.sum(lower.diagonal() ** 2 >= _WEAK_PIVOT))
    strong, weak = searched[order[:rank]], searched[order[rank:]]
    factor, scale = (np.asfortranarray(lower[:rank, :rank]), True), norms[:rank, None]
    found, steps, S = [], [], rows[:, strong]
    for some in np.array_split(weak, 1 + len(weak) * max(rows.shape) // 2**20):
        left, step = rows[:, some].toarray(), np.zeros((q, len(some)))
        step[some, np.arange(len(some))] = 1.0
        for _ in range(3 if len(some) else 0):
            share = cho_solve(factor, S.T @ left / scale, check_finite=False) / scale
            step[strong] -= share
            left -= S @ share
        real = np.linalg.norm(left, axis=0) > 16 * EPS * (norms[:rank] @ np.abs(step[strong]))
        found.append(some[real])
        steps.append(step[:, real])
    return np.concatenate(found), np.hstack(steps)


def _partly_whitened(
    Z: Any, n: int, weight: np.ndarray, root: np.ndarray, noise: np.ndarray, scale: float
) -> tuple[Any, ...]:
    """The same three as `_whitened` gives, for a sparse Z whose first n rows are the data's."""
    rows = sp.diags_array(np.sqrt(weight)) @ Z
    weak, steps = _weak_directions(sp.csc_array(rows[:n]))
    basis = sp.eye_array(len(root), format="csc")
    ridge_root = sp.diags_array(root, format="csr")[root > 0]
    if len(weak):
        purpose = f"A fit of {len(weak):,} nearly dependent features"
        require_memory(64.0 * len(weight) * len(weak), purpose, "Use fewer features.")
        errors = noise + EPS * np.sqrt(rows.power(2).sum(axis=0))
        moved = np.vstack([rows @ steps, scale**0.5 * (ridge_root @ steps)])
        steps = steps @ _whitening(moved, np.sqrt(errors**2 @ steps**2))
        steps *= np.sqrt(weight[:n].sum())  # the length of the other columns
        basis = sp.hstack([basis[:, np.setdiff1d(np.arange(len(root)), weak)], steps], format="csr")
        Z, ridge_root = (Z @ basis).sorted_indices(), ridge_root @ basis
    return Z, basis, ridge_root


def make_design(
    problem: RobustProblem, X: Storage, columns: np.ndarray, weight: np.ndarray, scale: float
) -> DesignMatrix:
    """The matrix of some `columns` of X, each over its spread. `weight` is for each row of A."""
    n, k, q = X.X.shape[0], len(columns), len(columns) + problem.fit_intercept
    spread, mean = problem.spread[columns], problem.centring.mean[columns]
    kinked = np.flatnonzero(problem.l1[columns])
    root = np.append(np.sqrt(problem.l2[columns]) / spread, np.zeros(q - k))
    part = X if k == X.X.shape[1] else storage_of(X.columns(columns))
    offset = np.abs(mean + problem.centring.shift[columns]) / spread
    # Whole numbers, such as timestamps, are exact however far out they lie.
    noise = np.append(EPS * offset.clip(max=1e9), np.zeros(q - k)) * np.sqrt(weight[:n].sum())
    dense_bytes, is_small = 40.0 * len(weight) * q, len(weight) * q <= choose.LARGEST_DENSE_DESIGN
    may_be_dense = problem.is_hard and choose.hessian_fits(q) and fits_in_memory(dense_bytes)
    if X.is_sparse and not (is_small or may_be_dense):
        data = sp.hstack([part.matrix() @ sp.diags_array(1 / spread), np.ones((n, q - k))])
        Z = sp.vstack([data, sp.eye_array(q, format="csr")[kinked]], format="csr")
        A, basis, ridge_root = _partly_whitened(Z, n, weight, root, noise, scale)
        return DesignMatrix(A, basis, ridge_root, ridge_root.T @ ridge_root, np.zeros(k))
    require_memory(dense_bytes, f"A fit of {k:,} dense features", "Use fewer features.")
    Z = np.zeros((len(weight), q))
    np.subtract(part.toarray(), mean, out=Z[:n, :k])
    Z[:n, :k] /= spread
    Z[:n, k:] = 1.0
    Z[n + np.arange(len(kinked)), kinked] = 1.0
    if not q:
        return DesignMatrix(frozen(Z), Z[:0], Z[:0], Z[:0], mean, X.is_plain)
    A, basis, ridge_root = _whitened(Z, weight, root, noise, scale)
    return DesignMatrix(A, basis, ridge_root, ridge_root.T @ ridge_root, mean, X.is_plain)
