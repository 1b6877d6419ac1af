"""The rows of a Source in random order, a buffer at a time, in constant memory.

Rows that can be read in any order are cut into strata, and each stratum into runs. A buffer takes
one run from every stratum (after CorgiPile, Xu et al. 2022), so it resembles the whole even when
the rows are sorted. An array is read in place, by row number.

Memory is slow to yield random rows. So a buffer is dealt into windows, which take a piece of every
run and are shuffled. While a kernel steps through one window, it fetches the next in order.

A stream is shuffled within each buffer. That is no help if it is sorted, so each pass over a sorted
stream fills just one buffer, with a new even sample of the whole.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from fastreg.data.block import Block, concatenate, frozen, pick
from fastreg.data.inputs.arrays import ArraySource
from fastreg.data.memory import fits_in_memory, require_memory
from fastreg.data.source import Source
from fastreg.data.storage import storage_of
from fastreg.data.tables.matrices import SparseMatrix, as_matrix
from fastreg.data.threads import map_in_order
from fastreg.data.views.device_shuffling import DeviceShuffler
from fastreg.data.views.labels import Reweighted
from fastreg.kernels.rows import Rows
from fastreg.kernels.sgd.rows import Buffer
from fastreg.kernels.shuffling import deal_runs, shuffle_windows

BUFFER_SIZE = 2**21  # values
WINDOW_SIZE = 2**15  # values; two windows fit in a core's own cache
SAMPLE_SIZE = 2**23  # values drawn from each pass over a sorted stream
_STRATA = 64
_GOLDEN = (5**0.5 - 1) / 2


def _evenly_chosen(block: Block, share: float, seed: int) -> np.ndarray:
    """A mask of about `share` of every run of rows, which follows no period in the data."""
    numbers = pick(block.origin, np.arange(block.n_rows, like=block.y))
    return (numbers * _GOLDEN + seed % 1009 / 1009) % 1 < share


def _keep_side(share: float, seed: int, held: bool, block: Block) -> Block:
    kept = _evenly_chosen(block, share, seed) == held
    return block._replace(weight=frozen(block.full_weight() * kept))


def hold_out(source: Source, share: float, seed: int) -> tuple[Source, Source]:
    """Views for training and for validation. Each gives the other's rows a weight of 0."""
    side = partial(_keep_side, share, seed)
    return Reweighted(source, partial(side, False)), Reweighted(source, partial(side, True))


def _piece(X: Rows) -> int:
    """The rows that a window takes from each run. A sparse model needs the cache for itself."""
    storage = storage_of(X)
    size = WINDOW_SIZE / 4 if storage.is_sparse else WINDOW_SIZE
    return max(1, int(size / _STRATA / storage.row_size))


def _dealt(X: Rows, starts: np.ndarray, lengths: np.ndarray, seed: int) -> np.ndarray:
    rows = np.empty(lengths.sum(), np.int64)
    deal_runs(starts, lengths, _piece(X), seed, rows)
    return rows


def _columns(block: Block) -> list[np.ndarray]:
    """All that has an entry for each row, apart from X. The weights may be empty."""
    return [block.y, block.weight, *block.extras.values()]


def _taken(columns: list[np.ndarray], positions: np.ndarray) -> list[np.ndarray]:
    return [column.take(positions, 0) if len(column) else column for column in columns]


def _buffer(X: Rows, rows: np.ndarray, columns: list[np.ndarray], seed: int | None) -> Buffer:
    """Of the rows that have weight, shuffled within windows if there is a seed."""
    if not (weight := columns[1]).all():
        rows, *columns = _taken([rows, *columns], np.flatnonzero(weight))
    if seed is None:
        ahead = rows[1 + int(512 / storage_of(X).row_size) :]
    else:
        window, listed, order = _STRATA * _piece(X), rows, np.empty(len(rows), np.int64)
        shuffle_windows(window, seed, order)
        rows, *columns = _taken([rows, *columns], order)
        ahead = listed[window:] if window > _STRATA else rows[1:]  # wide rows would not fit
    y, weight, *extras = map(frozen, columns)
    return Buffer(X, rows, y, weight, ahead, tuple(extras))


def buffer_of(block: Block, seed: int | None = None) -> Buffer:
    """A block's rows, shuffled if there is a seed."""
    X, n = block.storage.for_kernels(), block.n_rows
    if seed is None or n <= _STRATA * _piece(X):
        return _buffer(X, np.arange(n), _columns(block), seed)
    bounds = np.arange(_STRATA + 1) * n // _STRATA
    rows = _dealt(X, bounds[:-1], np.diff(bounds), seed)
    return _buffer(X, rows, _taken(_columns(block), rows), seed)


def _in_place(source: Source) -> tuple[Rows, Source] | None:
    """All of X, if kernels can read it where it lies, and a source of its y and weights."""
    if isinstance(source, Reweighted) and (found := _in_place(source.parent)):
        return found[0], Reweighted(found[1], source.step)
    if not isinstance(source, ArraySource) or source.device:
        return None
    matrix, values = source.matrix, source.matrix.values
    by_columns = isinstance(matrix, SparseMatrix) and values.format == "csc"
    if by_columns and fits_in_memory(32 * values.nnz):
        # Its rows are scattered over every column, and each epoch would gather them again.
        matrix = as_matrix(values.tocsr())
    elif not matrix.in_place:
        return None
    return storage_of(matrix.rows(slice(None))).for_kernels(), source.targets()


def _by_columns(source: Source) -> bool:
    if isinstance(source, Reweighted):
        return _by_columns(source.parent)
    return isinstance(source, ArraySource) and source.matrix.by_columns


class Shuffler:
    """Epochs over a source. A full buffer holds whole batches, and keeps a kernel call short."""

    def __init__(self, source: Source, shuffle: bool, batch_size: int, n_outputs: int) -> None:
        self.source, self.shuffle = source, shuffle
        self.width = source.row_size + 2
        rows = int(min(BUFFER_SIZE / self.width / max(1, n_outputs / 32), 2**16))
        self.size = batch_size * max(1, rows // batch_size)
        self.sample_share: float | None = None
        self._small = source.n_rows is not None and source.n_rows <= self.size
        self._only: Block | None = None
        self._in_place = _in_place(source) if shuffle and not self._small else None
        if not self._in_place:
            held = min(self.size, source.n_rows or self.size)
            require_memory(80 * held * self.width, "Batches", "Lower batch_size, or pass None.")

    def sample_each_pass(self, n_rows: int) -> None:
        """Treat the source as a sorted stream of so many rows."""
        if n_rows > self.size:
            self.sample_share = min(1.0, max(SAMPLE_SIZE / self.width, self.size) / n_rows)

    def epoch(self, seed: int) -> Iterator[Buffer]:
        """The threads prepare the next buffers while the caller works on this one."""
        source = self.source
        if self.sample_share:
            return self._sampled(self.sample_share, seed)
        source.count_pass()
        if self._small:
            self._only = self._only or concatenate_all(source, self.size)
            return iter([buffer_of(self._only, seed if self.shuffle else None)])
        if self.shuffle and source.seekable:
            makers = self._stratified(seed)
        else:
            makers = self._consecutive(seed)
        threads = 1 if source.n_jobs == 1 else 2  # more would only hold more buffers
        return map_in_order(lambda make: make(), makers, threads)

    def _consecutive(self, seed: int) -> Iterator[Callable[[], Buffer]]:
        source, loaders = self.source, self.source.loaders(self.size)
        if source.seekable and source.n_rows:  # its own blocks would cut through batches
            starts = range(0, source.n_rows, self.size)
            runs = (slice(start, min(start + self.size, starts.stop)) for start in starts)
            loaders = (partial(source.read, run) for run in runs)
        for b, load in enumerate(loaders):
            yield partial(_loaded, load, seed + b if self.shuffle else None)

    def _stratified(self, seed: int) -> Iterator[Callable[[], Buffer]]:
        assert self.source.n_rows is not None
        sizes = np.diff(np.arange(0, self.source.n_rows, self.size), append=self.source.n_rows)
        lengths = np.diff(np.arange(_STRATA + 1)[:, None] * sizes // _STRATA, axis=0)
        # For each stratum, the buffers in the order in which they take its rows.
        takers = np.random.default_rng(seed).permuted(np.indices(lengths.shape)[1], axis=1)
        laid_out = np.take_along_axis(lengths, takers, axis=1)
        starts = np.empty_like(lengths)
        np.put_along_axis(starts, takers, laid_out.cumsum().reshape(lengths.shape) - laid_out, 1)
        for b in range(len(sizes)):
            yield partial(self._of_runs, starts[:, b].copy(), lengths[:, b].copy(), seed + b)

    def _of_runs(self, starts: np.ndarray, lengths: np.ndarray, seed: int) -> Buffer:
        if self._in_place:
            X, targets = self._in_place
            block = targets.read(rows := _dealt(X, starts, lengths, seed))
            return _buffer(X, rows, _columns(block), seed)
        if _by_columns(self.source):  # where a read costs a call for each column
            ends = lengths.cumsum()
            rows = np.arange(ends[-1]) + (starts - ends + lengths).repeat(lengths)
            return buffer_of(self.source.read(rows), seed)
        runs = [
            slice(a, a + n) for a, n in zip(starts.tolist(), lengths.tolist(), strict=True) if n
        ]
        return buffer_of(concatenate([self.source.read(run) for run in runs]), seed)

    def _sampled(self, share: float, seed: int) -> Iterator[Buffer]:
        def sample(block: Block) -> Block:
            return block.select(np.flatnonzero(_evenly_chosen(block, share, seed)))

        yield buffer_of(concatenate(list(self.source.map(sample))), seed)


def shuffler_of(
    source: Source, shuffle: bool, batch_size: int, n_outputs: int
) -> Shuffler | DeviceShuffler:
    if source.device:
        return DeviceShuffler(source, shuffle, batch_size)
    return Shuffler(source, shuffle, batch_size, n_outputs)


def _loaded(load: Callable[[], Block], seed: int | None) -> Buffer:
    return buffer_of(load(), seed)


def concatenate_all(source: Source, most_rows: int) -> Block:
    """A source of at most so many rows as one block, read in place if it can be."""
    if source.seekable:
        return source.read(slice(0, source.n_rows))
    return concatenate([load() for load in source.loaders(most_rows)])
