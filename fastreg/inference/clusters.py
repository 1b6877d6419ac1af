"""Sums of rows by their labels. They grow with the clusters, not the rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastreg.data.tables.labels import encode

_NAME = "cluster"


class Clusters(NamedTuple):
    """Each has a label in one or two columns, and a row of weighted sums."""

    labels: Sequence[np.ndarray]
    weight: np.ndarray
    score: np.ndarray
    scored: Any  # the scores times X; sparse if that is

    def by(self, column: int) -> "Clusters":
        """The clusters of this one column of labels."""
        return summed([self.labels[column]], self.weight, self.score, self.scored)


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
    """The sums of `weight`, `score` and `factor * X` for each cluster that has any weight."""
    codes, distinct = _numbered(labels)
    n, size = len(codes), len(distinct[0])
    factor = np.ones(n) if factor is None else factor
    adder = sp.csc_array((factor, codes, np.arange(n + 1)), (size, n))
    scored = adder.tocsr() @ X if sp.issparse(X) else adder @ X
    weight, score = np.bincount(codes, weight, size), np.bincount(codes, score, size)
    kept = slice(None) if weight.all() else np.flatnonzero(weight)
    return Clusters([each[kept] for each in distinct], weight[kept], score[kept], scored[kept])


def joined(parts: Sequence[Clusters]) -> Clusters:
    parts = [part for part in parts if len(part.weight)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    labels, weight, score, scored = zip(*parts, strict=True)
    if any(map(sp.issparse, scored)):
        stacked = sp.vstack([sp.csr_array(part) for part in scored], "csr")
    else:
        stacked = np.concatenate(scored)
    columns = [np.concatenate(column) for column in zip(*labels, strict=True)]
    return summed(columns, np.concatenate(weight), np.concatenate(score), stacked)


def merged(parts: list[Clusters], more: list[Clusters]) -> list[Clusters]:
    """Both lists as one. Parts wait until they outnumber what is joined, for linear time."""
    first, *waiting = parts = parts + more
    return [joined(parts)] if sum(len(p.weight) for p in waiting) > len(first.weight) else parts
