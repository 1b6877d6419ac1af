"""Pivoted Cholesky, which sorts a Gram matrix's columns into strong and weak ones.

On a unit diagonal, a pivot is the share of a column that the columns before it do not explain.
Rounding errors in the matrix grow by about the reciprocal of the smallest pivot.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.blas import dtrsv
from scipy.linalg.lapack import dpotrf, dpotrs, dpstrf, dtrtri

from fastreg.data.threads import map_in_order
from fastreg.solvers.linalg.twofold import EPS

WEAK = 1e-5  # below this pivot, plain doubles would keep fewer than about 11 digits
_FAINT = 1e-9  # below this pivot, rounding can outweigh the ridge that holds a dependent column
NOISE = 1e-13  # below this pivot, they cannot tell a column from a dependent one
_TILE, _STRIP = 192, 32
_MANY_ROWS = 64


@dataclass(frozen=True, eq=False)
class Cholesky:
    """The factor of some columns of a matrix, which were scaled to a unit diagonal."""

    columns: np.ndarray
    norms: np.ndarray
    upper: np.ndarray

    @cached_property
    def _inverse(self) -> np.ndarray:
        """Products with it are several times quicker than LAPACK's triangular solves."""
        return np.triu(dtrtri(self.upper)[0])

    def solve(self, rows: np.ndarray) -> np.ndarray:
        """The solution for a vector, or for each of some rows. It is 0 in the other columns."""
        out = np.zeros(rows.shape)
        if (
            rows.ndim == 2
            and len(rows) >= max(_MANY_ROWS, len(self.columns) / 4)
            and self.upper.size
        ):
            root = np.zeros((rows.shape[1], len(self.columns)))
            root[self.columns] = self._inverse / self.norms[:, None]
            return rows @ root @ root.T
        if len(self.columns):
            scaled = (rows[..., self.columns] / self.norms).T
            out[..., self.columns] = _solved(self.upper, scaled).T / self.norms
        return out

    def least_curvature(self) -> float:
        return _least_curvature(self.upper)

    def growth(self) -> np.ndarray:
        """About how much a solve magnifies errors in each of its columns, on the unit diagonal."""
        if not (size := len(self.columns)):
            return np.empty(0)
        probes = np.random.default_rng(0).standard_normal((size, 4))
        return np.abs(_solved(self.upper, probes)).max(axis=1)


def _least_curvature(upper: np.ndarray) -> float:
    """About the least eigenvalue of `upper.T @ upper`, by a step of inverse iteration."""
    probe = np.random.default_rng(0).standard_normal(len(upper))
    grown = _solved(upper, probe)
    return float(grown @ probe / (grown @ grown))


def _solved(upper: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """As `dpotrs`, which would first repack the whole factor even for one vector."""
    if columns.size > len(upper):
        return dpotrs(upper, columns)[0]
    return dtrsv(upper, dtrsv(upper, columns.ravel(), trans=1)).reshape(columns.shape)


class Pivoted(NamedTuple):
    order: np.ndarray  # the live columns: the strong ones, the weak ones, then those in the noise
    norms: np.ndarray  # theirs, in that order
    lower: np.ndarray  # (live, above noise); what lies above its diagonal means nothing
    n_strong: int

    @property
    def weak(self) -> np.ndarray:
        return self.order[self.n_strong :]

    @property
    def rank(self) -> int:
        return self.lower.shape[1]

    @property
    def is_clear(self) -> bool:
        """Whether no pivot is faint."""
        return bool(np.sum(self.lower.diagonal() ** 2 > _FAINT) == len(self.order))

    def leading(self, count: int) -> Cholesky:
        """The factor of the first `count` columns in the order."""
        upper = np.ascontiguousarray(self.lower[:count, :count]).T
        return Cholesky(self.order[:count], self.norms[:count], upper)

    def null_directions(self, size: int, least: np.ndarray | float = 0.0) -> np.ndarray:
        """A row for each column in the noise: itself, less its regression on those above it.

        Coefficients below `least`, on the unit diagonal, count as rounding and are dropped.
        """
        dependent, out = self.lower[self.rank :], np.zeros((len(self.order) - self.rank, size))
        parts = solve_triangular(self.lower[: self.rank], dependent.T, lower=True, trans="T").T
        parts[np.abs(parts) < least] = 0.0
        out[:, self.order] = np.hstack([-parts, np.eye(len(parts))]) / self.norms
        return out


def to_least_norm(rows: np.ndarray, null: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The change along the rows of `null` that leaves `rows * scale` with the least norm."""
    if not len(null):
        return np.zeros(rows.shape)
    null = null / np.abs(null * scale).max(axis=1, keepdims=True).clip(1e-300)
    return -np.linalg.lstsq((null * scale).T, (rows * scale).T, rcond=EPS)[0].T @ null


def _lower_tiles(gram: np.ndarray, factors: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """The tiles up to the diagonal, which is 1, with each row and column times its factor."""
    unit = np.zeros(gram.shape)

    def fill(top: int) -> None:
        rows, stop = slice(top, top + _TILE), top + _TILE
        np.multiply(gram[rows, :stop], factors[:stop], out=unit[rows, :stop])
        unit[rows, :stop] *= factors[rows, None]

    list(map_in_order(fill, range(0, len(gram), _TILE), n_jobs))
    np.fill_diagonal(unit, 1.0)
    return unit


def _eliminate(row: np.ndarray, inverse: np.ndarray, below: np.ndarray) -> None:
    done = row.shape[1]
    tile = below[:, done : done + len(row)]
    tile[:] = (tile - below[:, :done] @ row.T) @ inverse.T


def _factorise_on_threads(unit: np.ndarray, n_jobs: int | None) -> bool:
    """Whether plain Cholesky, in place and by tiles, ends without a sign of a weak direction."""
    size = len(unit)
    for start in range(0, size, _TILE):
        tile = slice(start, start + _TILE)
        row = unit[tile, :start]
        corner, failed = dpotrf(unit[tile, tile] - row @ row.T, lower=1)
        if failed or corner.diagonal().min() ** 2 < WEAK:
            return False
        unit[tile, tile] = corner
        inverse = dtrtri(corner, lower=1)[0]
        below = (unit[top : top + 2 * _TILE] for top in range(start + _TILE, size, 2 * _TILE))
        list(map_in_order(partial(_eliminate, row, inverse), below, n_jobs))
    return _least_curvature(unit.T) > WEAK / 100  # without pivoting a weak direction can hide


def _with_last(unit: np.ndarray, first: np.ndarray, last: np.ndarray, rows: np.ndarray) -> Any:
    """The order and the factor. `unit` is factorised but for the `rows` of the `last` columns."""
    below = solve_triangular(unit.T, (rows * first).T, trans="T", check_finite=False).T
    corner, order, rank, _ = dpstrf(rows[:, last] - below @ below.T, tol=NOISE, lower=1)
    rank = int(np.sum(corner.diagonal()[:rank] ** 2 > NOISE))  # it takes any first pivot above 0
    kept, order = np.flatnonzero(first), order - 1
    lower = np.zeros((len(kept) + len(last), len(kept) + rank))
    _copy_corner(unit, first, lower)
    lower[len(kept) :] = np.hstack([below[order][:, kept], corner[:, :rank]])
    return np.append(kept, last[order]), lower


def _copy_corner(lower: np.ndarray, kept: np.ndarray, out: np.ndarray) -> np.ndarray:
    """`out`, with the kept rows and columns of a triangle. Strips need no large temporary."""
    index = np.flatnonzero(kept)
    for top in range(0, len(index), _STRIP):
        stop = min(top + _STRIP, len(index))
        out[top:stop, :stop] = lower[index[top:stop]].take(index[:stop], axis=1)
    return out


def pivot(
    gram: np.ndarray, diagonal: np.ndarray, n_jobs: int | None = 1, suspects: Sequence[int] = ()
) -> Pivoted:
    """The factor of `gram` with `diagonal` in place of its own. Columns with a 0 there drop out.

    If no columns but the `suspects` are weak, the others need no pivoting, which is faster.
    """
    live, norms = diagonal > 0, np.sqrt(diagonal)
    shrink = np.divide(1.0, norms, out=np.zeros(len(norms)), where=live)

    first, last = live.copy(), np.array([j for j in suspects if live[j]], np.intp)
    first[last] = False
    by_tiles = first.sum() > (2 if len(last) else 4) * _TILE
    if by_tiles and _factorise_on_threads(
        unit := _lower_tiles(gram, shrink * first, n_jobs), n_jobs
    ):
        if len(last):
            rows = gram[last] * shrink * shrink[last, None]
            rows[np.arange(len(last)), last] = 1.0
            order, lower = _with_last(unit, first, last, rows)
        else:
            order = np.flatnonzero(live)
            lower = unit if live.all() else _copy_corner(unit, live, np.zeros((len(order),) * 2))
    else:
        unit = gram * shrink
        unit *= shrink[:, None]
        np.fill_diagonal(unit, live)
        factor, order, rank, _ = dpstrf(unit.T, tol=NOISE, lower=1, overwrite_a=1)
        order, lower = order - 1, factor[:, :rank]
        if not live.all():
            lower, order = lower[live[order]], order[live[order]]
    return Pivoted(order, norms[order], lower, int(np.sum(lower.diagonal() ** 2 >= WEAK)))
