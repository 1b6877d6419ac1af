"""Cross-validation for solvers that take many passes: the folds share each of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from fastreg.data.folds.cells import EMPTY_FOLD, Cells
from fastreg.data.folds.splits import Split
from fastreg.data.memory import fits_in_memory
from fastreg.data.source import Source
from fastreg.data.threads import map_in_order
from fastreg.data.views.labels import beneath_weights
from fastreg.solvers import choose
from fastreg.solvers.cross_validation.driver import Fits, Trials
from fastreg.solvers.cross_validation.lockstep import in_lockstep
from fastreg.solvers.solution import Solution

MOST_FOLDS_AT_ONCE = 20


def folds_at_once(source: Source, n_margins: int) -> int:
    """The folds that share a pass: as many as memory holds, or one if it holds the rows."""
    in_memory = source.device or fits_in_memory(8.0 * (source.n_rows or 0) * source.row_size)
    if source.seekable and in_memory:
        return 1
    size = n_margins * source.n_features
    # A fit keeps a sample of the rows, a Hessian and some vectors.
    each = 12 * choose.LARGEST_SAMPLE + 96 * min(size, choose.LARGEST_HESSIAN) ** 2 + 400 * size
    return max(1, sum(fits_in_memory(each * (n + 1.0)) for n in range(MOST_FOLDS_AT_ONCE)))


def _on_rows(
    work: Callable[[Source], Any], cells: Cells, counts: np.ndarray, source: Source
) -> Any:
    rows = cells.view(source, counts)
    if rows.n_rows == 0:
        raise ValueError(EMPTY_FOLD)
    return work(rows)


def _on_training_rows(fit: Callable[[Source], Fits], split: Split, source: Source) -> Fits:
    if choose.weighs_rows_out(beneath_weights(source), split.cells.size(split.train) or 0):
        return fit(split.cells.reweighted(source, split.train))
    return _on_rows(fit, split.cells, split.train, source)


def cross_validate_rows(
    source: Source,
    splits: Iterable[Split],
    fit: Callable[[Source], Fits],
    score: Callable[[Split, Fits, Source], Any],
    *,
    judged: Source | None = None,
    n_margins: int = 1,
    share_scores: bool = True,
    n_jobs: int | None = 1,
) -> Trials:
    """The trials of `fit` on each split's training rows, by `score` on its test rows.

    The test rows come from `judged`, where that weighs the same rows in another way. Folds that
    share no pass are fitted on `n_jobs` threads.
    """
    size, remaining = folds_at_once(source, n_margins), iter(splits)
    judged, batches = (
        source if judged is None else judged,
        iter(lambda: [*islice(remaining, size)], []),
    )

    def fitted(batch: list[Split]) -> tuple[list[Split], list[Fits]]:
        return batch, in_lockstep(source, [partial(_on_training_rows, fit, s) for s in batch])

    def scored() -> Iterator[tuple[Any, Sequence[Solution]]]:
        for batch, fits in map_in_order(fitted, batches, n_jobs if size == 1 else 1):
            works = [
                partial(_on_rows, partial(score, split, own), split.cells, split.test)
                for split, own in zip(batch, fits, strict=True)
            ]
            scores = (
                in_lockstep(judged, works) if share_scores else [work(judged) for work in works]
            )
            yield from zip(scores, (own.solutions for own in fits), strict=True)

    return Trials.of(scored(), keep=True)
