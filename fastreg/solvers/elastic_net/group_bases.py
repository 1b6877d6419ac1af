"""What a sweep needs of each group: its columns, and the eigenvectors of their Gram matrix."""

from collections.abc import Callable
from itertools import chain

import numpy as np

from fastreg.data.block import frozen
from fastreg.data.storage.sparse import make_csr
from fastreg.data.threads import map_in_order
from fastreg.kernels.lasso.group_sweeps import Blocks
from fastreg.solvers.penalties.group import GroupNorms

# A group makes do with a diagonal above its Gram matrix, and no eigenvectors, beyond these.
_LARGEST_BASIS = 512  # columns
_WIDEST_SPREAD = 1e8  # between their sums of squares
_RUN = 512  # columns whose bases one thread finds at a time
_LEAST_CURVATURE = 1e-11  # beside a group's largest: what rounding may take from an eigenvalue


def blocks_of(
    penalty: GroupNorms,
    norms: np.ndarray,
    mean: np.ndarray,
    grams_of: Callable[[np.ndarray], np.ndarray],
    diagonal_above: Callable[[np.ndarray], np.ndarray],
    n_jobs: int | None = 1,
) -> Blocks:
    """The live columns by group. The free ones make one last group, so their slopes end at zero."""
    alone = len(penalty.radius) + np.where(penalty.free, len(norms), np.arange(len(norms)))
    groups, live = np.where(penalty.sparse, penalty.groups, alone), np.flatnonzero(norms)
    order = live[groups[live].argsort(kind="stable")]
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    shape = np.where(penalty.sparse, penalty.shape, norms)[order]
    curvature = (norms[order] / shape) ** 2
    spread = np.maximum.reduceat(curvature, starts) / np.minimum.reduceat(curvature, starts)
    is_turned = np.repeat((sizes <= _LARGEST_BASIS) & (spread < _WIDEST_SPREAD), sizes)
    indptr = np.append(0, np.where(is_turned, np.repeat(sizes, sizes), 1).cumsum())
    vectors, indices = np.ones(indptr[-1]), np.empty(indptr[-1], np.uint32)
    indices[indptr[:-1]] = np.arange(len(order))

    def diagonalise(places: np.ndarray) -> None:
        """`places` has a row for each of some groups of one size."""
        for own in places[~is_turned[places[:, 0]]]:
            curvature[own] = diagonal_above(order[own]) / shape[own] ** 2
        if not len(places := places[is_turned[places[:, 0]]]):
            return
        scale, size = shape[places], places.shape[1]
        values, bases = np.linalg.eigh(
            grams_of(order[places]) / scale[:, None] / scale[..., None], "U"
        )
        least = _LEAST_CURVATURE * values[:, -1:]
        # Without a norm to hold it, rounding would drive a step along dependent columns.
        adrift = (values < least) & penalty.free[order[places]]
        curvature[places] = np.where(adrift, values[:, -1:], values.clip(0) + least)
        stored = indptr[places, None] + np.arange(size)
        vectors[stored], indices[stored] = bases.swapaxes(1, 2), places[:, None]

    alike = (starts[sizes == size, None] + np.arange(size) for size in np.unique(sizes[sizes > 1]))
    runs = (np.array_split(own, min(len(own), 1 + own.size // _RUN)) for own in alike)
    list(map_in_order(diagonalise, chain.from_iterable(runs), n_jobs if len(order) > _RUN else 1))
    radius = (penalty.radius[penalty.groups] * penalty.sparse)[order[starts]]
    columns = (
        np.append(starts, len(order)),
        radius,
        order,
        order,
        shape,
        penalty.l2[order],
        mean[order],
    )
    basis = make_csr(vectors, indices, indptr, len(order))
    return Blocks._make([*map(frozen, columns), basis, frozen(curvature)])
