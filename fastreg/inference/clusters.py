"""Sums of rows by their labels. They grow with the clusters, not the rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastreg.data.block import frozen
from fastreg.data.tables.labels import encode
from fastreg.kernels.clusters import add_scores
from fastreg.kernels.vector.simd import LANES
from fastreg.solvers import choose

_NAME = "cluster"


class Clusters(NamedTuple):
    """Each has a label in one or two columns, and a row of weighted sums."""

    labels: Sequence[np.ndarray]
    weight: np.ndarray
    score: np.ndarray
    scored: Any  # the scores times X; sparse if that is

    def by(self, column: int) -> "Clusters":
        """The clusters of this one column of labels."""
        return summed([self.labels[column]], self.weight, self.score, self.scored).filled()

    def filled(self) -> "Clusters":
        """Those that have any weight."""
        kept = slice(None) if self.weight.all() else np.flatnonzero(self.weight)
        return Clusters([own[kept] for own in self.labels], *(own[kept] for own in self[1:]))

    def is_like(self, other: "Clusters") -> bool:
        """Whether both have dense sums of the same labels, as blocks in no order often do."""
        is_dense = not (sp.issparse(self.scored) or sp.issparse(other.scored))
        return is_dense and all(map(np.array_equal, self.labels, other.labels))


def _numbered(columns: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """A number for each row's combination of labels, and the labels of each number."""
    first, *others = (encode(column, _NAME) for column in columns)
    if not others:
        return first.codes, [first.labels]
    (second,) = others
    pairs = encode(first.codes.astype(np.int64) * len(second.labels) + second.codes)
    left, right = np.divmod(pairs.labels, len(second.labels))
    return pairs.codes, [first.labels[left], second.labels[right]]


def summed(
    labels: Sequence[np.ndarray], weight: np.ndarray, score: np.ndarray, X: Any, factor: Any = None
) -> Clusters:
    """The sums of `weight`, `score` and `factor * X` for each cluster. Some may have no row."""
    codes, distinct = _numbered(labels)
    (n, p), size = X.shape, len(distinct[0])
    if factor is score and not sp.issparse(X) and X.size > choose.LARGEST_UNCOMPILED:
        sums = np.zeros(size), np.zeros(size), np.zeros(size * p + LANES)
        add_scores(frozen(codes, np.int64), frozen(weight), frozen(score), frozen(X), sums)
        return Clusters(distinct, *sums[:2], sums[2][:-LANES].reshape(size, p))
    factor = np.ones(n) if factor is None else factor
    adder = sp.csc_array((factor, codes, np.arange(n + 1)), (size, n))
    scored = adder.tocsr() @ X if sp.issparse(X) else adder @ X
    return Clusters(
        distinct, np.bincount(codes, weight, size), np.bincount(codes, score, size), scored
    )


def joined(parts: Sequence[Clusters]) -> Clusters:
    """The sums of all the parts, for each cluster that has any weight."""
    parts = [part.filled() for part in parts if part.weight.any()] or [parts[0].filled()]
    if len(parts) == 1:
        return parts[0]
    labels, weight, score, scored = zip(*parts, strict=True)
    if any(map(sp.issparse, scored)):
        stacked = sp.vstack([sp.csr_array(part) for part in scored], "csr")
    else:
        stacked = np.concatenate(scored)
    columns = [np.concatenate(column) for column in zip(*labels, strict=True)]
    return summed(columns, np.concatenate(weight), np.concatenate(score), stacked).filled()


def merged(parts: list[Clusters], more: list[Clusters]) -> list[Clusters]:
    """Both lists as one. Parts wait until they outnumber what is joined, for linear time.

    It may add to the arrays of `parts`.
    """
    if parts and len(more) == 1 and parts[-1].is_like(more[0]):
        for total, own in zip(parts[-1][1:], more[0][1:], strict=True):
            total += own
        return parts
    first, *waiting = parts = parts + more
    return [joined(parts)] if sum(len(p.weight) for p in waiting) > len(first.weight) else parts
