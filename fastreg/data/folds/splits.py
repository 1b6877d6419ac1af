"""Split a Source for cross-validation: into k folds, stratified folds, or as a splitter says."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.block import Block
from fastreg.data.device import fetched
from fastreg.data.folds.cells import EMPTY_FOLD, Cells, Labelled, Runs
from fastreg.data.inputs.arrays import ArraySource
from fastreg.data.source import Source, count_rows


class Split(NamedTuple):
    """Successive splits share their `cells` where they can, and then share a pass too."""

    cells: Cells
    train: np.ndarray  # how many times each cell is taken
    test: np.ndarray

    def views(self, source: Source) -> tuple[Source, Source]:
        """The training and the test rows of the source that was split, or of any view of it."""
        return self.cells.view(source, self.train), self.cells.view(source, self.test)


def split_rows(
    source: Source, cv: Any = None, groups: Any = None, *, stratified: bool = False
) -> Iterator[Split]:
    """The splits that `cv` names: a number (None is 5), a splitter, or (train, test) indices.

    A number gives the folds of `KFold`, for which a stream is counted first. `stratified` makes it
    `StratifiedKFold`, where y must hold class numbers from 0.
    """
    if cv is not None and not isinstance(cv, Integral):
        groupings = group_rows(source, *index_pairs(source, cv, groups))
        return (Split(cells, train, test) for cells, (train, test) in groupings)
    k = count_folds(cv, source.n_rows, groups)
    cells: Cells
    if stratified:
        classes = read_targets(source, np.int32)[:, 0]
        cells = Labelled(_stratify(classes, count_folds(k, len(classes))))
    else:
        n_rows = count_rows(source)
        cells = Runs(fold_edges(n_rows, count_folds(k, n_rows)))
    held_out = ((np.arange(k) == fold).astype(np.intp) for fold in range(k))
    return (Split(cells, 1 - test, test) for test in held_out)


def count_folds(cv: Any, n_rows: int | None, groups: Any = None) -> int:
    k = 5 if cv is None else int(cv)
    if k < 2:
        raise ValueError(f"`cv` must be at least 2 folds, not {cv!r}.")
    if groups is not None:
        raise ValueError(f"cv={cv!r} takes no account of groups. Pass cv=GroupKFold({k}).")
    if n_rows is not None and n_rows < k:
        raise ValueError(f"{k} folds need {k} rows, but X has {n_rows} sample(s). Lower `cv`.")
    return k


def fold_edges(n_rows: int, k: int) -> np.ndarray:
    """Where each of `KFold`'s folds begins, and the end. The first folds take the odd rows."""
    folds = np.arange(k + 1)
    return folds * (n_rows // k) + np.minimum(folds, n_rows % k)


def _stratify(classes: np.ndarray, k: int) -> np.ndarray:
    """Each class fills the folds in order, with the shares it would get if all were dealt out."""
    order = np.argsort(classes.astype(np.min_scalar_type(classes.max())), kind="stable")
    members = [rows for rows in np.split(order, np.bincount(classes).cumsum()) if len(rows)]
    labels = np.empty(len(classes), np.min_scalar_type(k))
    dealt = 0
    for rows in sorted(members, key=lambda rows: rows[0]):
        shares = np.diff(fold_edges(dealt + len(rows), k) - fold_edges(dealt, k))
        labels[rows] = np.arange(k).repeat(shares)
        dealt += len(rows)
    return labels


def read_targets(source: Source, dtype: type = np.float64) -> np.ndarray:
    """All of y, as (n, k). This takes a pass over a stream; of arrays it reads y alone."""

    def of_block(block: Block) -> list[tuple[int, np.ndarray]]:
        return [(block.start, block.y.astype(dtype))]

    parts = source.targets().reduce(of_block, list.__iadd__)
    if any(start + len(y) != following for (start, y), (following, _) in pairwise(parts)):
        raise ValueError(
            "These folds go by row number, and this Source does not number its rows. "
            "Give it known lengths, as with a Dask array's compute_chunk_sizes()."
        )
    return np.concatenate([y for _, y in parts])


def index_pairs(source: Source, cv: Any, groups: Any) -> tuple[int, Iterator[list[np.ndarray]]]:
    """The number of rows, and the checked [train, test] row numbers of each split."""
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise ValueError(
            f"cv must be a number of folds, a splitter or (train, test) indices, not {cv!r}."
        )
    if groups is not None and not hasattr(cv, "split"):
        raise ValueError("cv lists its splits already, so groups has no use. Leave it out.")
    if groups is not None and "group" in source.extra_names:
        parts = source.targets().reduce(lambda block: [block.extras["group"]], list.__iadd__)
        groups = np.concatenate(parts)
    if isinstance(source, ArraySource):
        X, y = source.matrix.values, source.y[:]
        if source.device:  # a splitter works on the host, and few look at more of X than its shape
            X, y = X.values, fetched(y)
    elif hasattr(cv, "split") or source.n_rows is None:
        y = read_targets(source)
        X, y = np.broadcast_to(0.0, (len(y), 1)), y[:, 0] if source.flat_target else y
    n = len(y) if source.n_rows is None else source.n_rows
    return n, _checked(cv.split(X, y, groups) if hasattr(cv, "split") else cv, n)


def _checked(pairs: Iterable[Any], n: int) -> Iterator[list[np.ndarray]]:
    empty = True
    for train, test in pairs:
        empty = False
        yield [_row_numbers(train, n), _row_numbers(test, n)]
    if empty:
        raise ValueError("cv gave no splits. If it is a spent generator, pass a list instead.")


def _row_numbers(index: Any, n: int) -> np.ndarray:
    rows = np.asarray(index)
    if rows.dtype == bool and rows.shape == (n,):
        rows = np.flatnonzero(rows)
    if not rows.size:
        raise ValueError(EMPTY_FOLD)
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or not -n <= rows.min() <= rows.max() < n:
        raise ValueError(f"cv must give row numbers from 0 to {n - 1}, not {rows!r}.")
    rows = rows.astype(np.intp, copy=False)
    return rows % n if rows.min() < 0 else rows


class _Grouping(NamedTuple):
    labels: np.ndarray  # the cell of each row
    counts: np.ndarray  # (sets, cells)

    def crossed(self, other: "_Grouping") -> "_Grouping":
        """Cells that are fine enough for the sets of both."""
        width = other.counts.shape[1]
        pairs = self.labels * width + other.labels
        present = np.bincount(pairs) > 0
        ours, theirs = np.divmod(np.flatnonzero(present), width)
        counts = np.vstack([self.counts[:, ours], other.counts[:, theirs]])
        return _Grouping((present.cumsum() - 1)[pairs], counts)


def _no_sets(n: int) -> _Grouping:
    return _Grouping(np.zeros(n, np.intp), np.zeros((0, 1), np.intp))


def _grouping(sets: Sequence[np.ndarray], n: int) -> _Grouping:
    labels = np.full(n, len(sets))
    for number, rows in enumerate(sets):
        labels[rows] = number
    if np.count_nonzero(labels < len(sets)) == sum(map(len, sets)):
        return _Grouping(labels, np.eye(len(sets), len(sets) + 1, dtype=np.intp))
    grouping = _no_sets(n)
    for rows in sets:  # they overlap, or repeat rows as a bootstrap does
        times = np.bincount(rows, minlength=n)
        grouping = grouping.crossed(_Grouping(times, np.arange(times.max() + 1)[None]))
    return grouping


def group_rows(
    source: Source, n_rows: int, folds: Iterable[Sequence[np.ndarray]]
) -> Iterator[tuple[Cells, np.ndarray]]:
    """For each fold, given as sets of row numbers: cells, and each set's counts of them.

    Folds share their cells until there would be too many to keep a p x p matrix for each.
    """
    most = np.clip(2**23 // source.n_features**2, 12, 128)
    shared = _no_sets(n_rows)
    lengths: list[int] = []

    def finished() -> Iterator[tuple[Cells, np.ndarray]]:
        cells = Labelled(shared.labels)
        return ((cells, counts) for counts in np.split(shared.counts, np.cumsum(lengths)[:-1]))

    for sets in folds:
        own = _grouping(sets, n_rows)
        both = shared.crossed(own)
        if lengths and both.counts.shape[1] > most:
            yield from finished()
            both, lengths = _no_sets(n_rows).crossed(own), []
        shared = both
        lengths.append(len(sets))
    yield from finished()
