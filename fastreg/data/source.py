"""Source: rows of (X, y, weight), handed out in blocks.

A subclass says how to load its blocks. Loading and the work on a block run on a thread, and results
merge in block order. Block boundaries depend on the data's shape alone, so results are
bit-identical on any number of threads.
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from fastreg.data.block import Block, Index, concatenate, frozen
from fastreg.data.design.categorical import require_coded
from fastreg.data.design.coding import Coding, Columns, require_same_categories
from fastreg.data.design.steps import fill_block, relabelling
from fastreg.data.device import Device, Kept, map_deferred, on_device, refuse_on_device
from fastreg.data.progress import pass_name
from fastreg.data.tables.matrices import as_numbers
from fastreg.data.threads import map_in_order, serial_blas
from fastreg.messages import option

Result = TypeVar("Result")
Loader = Callable[[], Block]
Encoder = Callable[[np.ndarray], np.ndarray]

BLOCK_SIZE = 2**20  # values: enough to hide Python's overhead, few enough for the last-level cache
DEVICE_BLOCK_SIZES = 2**24, 2**27  # the least and the most: each call to a device must do much
NO_ROWS = "X has 0 sample(s) while a minimum of 1 is required. Pass at least one row."


class Source(Columns):
    """Rows that can be read any number of times. A Source is never changed, only viewed.

    Attributes
    ----------
    n_rows, n_features, n_targets : int
        Its shape. `n_rows` is None for a stream of unknown length, and `n_targets` 0 without a y.
    feature_names : array of str, or None
        The name of each feature.
    is_sparse : bool
        Whether its blocks hold CSR rows.
    n_jobs, verbose
        The threads of a pass, and whether it shows a progress bar. `configured` changes them.
    n_passes : int
        The passes that a `counted` view has made.

    Examples
    --------
    >>> import fastreg as fr
    >>> stream = fr.chunks(lambda: [([[0], [1]], [1, 3]), ([[2]], [5])])
    >>> isinstance(stream, fr.Source), stream.reduce(lambda block: block.n_rows)
    (True, 3)
    """

    n_rows: int | None = None  # None for a stream of unknown length
    n_features: int
    n_targets: int  # 0 where there is no y
    row_size: float  # values stored in an average row of X
    feature_names: np.ndarray | None = None
    extra_names: tuple[str, ...] = ()  # the keys of its blocks' `extras`
    is_sparse = False
    flat_target = True  # whether y came as a vector
    seekable = False  # whether `read` works
    resident = False  # whether X is an array at hand, so that whole columns can be read too
    is_distributed = False  # whether `reduce` runs where the partitions of a cluster lie
    device: Device | None = None  # where its blocks lie, if not on the host
    n_jobs: int | None = None
    verbose = False
    first_index: int | None = None  # that of the first feature in its LIBSVM file
    missing: str | None = None  # what a blank does, as in `fastreg.read`
    counters: tuple[list[None], ...] = ()  # each gets an entry for every pass; see `counted`
    encode: Encoder = staticmethod(partial(as_numbers, name="y"))

    def loaders(self, block_rows: int) -> Iterator[Loader]:
        """One pass: for each block in order, a function that any thread may call to load it."""
        assert self.n_rows is not None
        count = math.ceil(self.n_rows / block_rows)
        count += count % 2 if 1 < count < self.n_rows else 0  # equal shares for pairs of threads
        for b in range(count):
            yield partial(
                self.read, slice(b * self.n_rows // count, (b + 1) * self.n_rows // count)
            )

    def read(self, index: Index) -> Block:
        """A run of rows or the rows with the given numbers, if the source is `seekable`."""
        raise TypeError("A stream can be read only from its start. Use an array or a memory map.")

    def targets(self) -> "Source":
        """The same y, weights and extras beside an X of no columns. X stays unread if it can."""
        return Transformed(self, Block.without_features).changed(
            n_features=0, feature_names=None, coding=None
        )

    def of_targets(self, targets: np.ndarray) -> "Source":
        """The same rows, with these columns of y alone."""
        view = Transformed(self, lambda block: block._replace(y=frozen(block.y[:, targets])))
        return view.changed(n_targets=len(targets))

    def without_targets(self) -> "Source":
        """The same X and extras, for predictions. y and the weights stay unread if they can."""
        return self.recoded(_no_targets)

    def with_roles(self, given: Mapping[str, Any]) -> "Source":
        """The same rows with a y, weights or more extras, each given as to `as_source`."""
        raise ValueError(f"A view takes no {min(given)}. Give it to the Source below the view.")

    def with_missing(self, missing: str) -> "Source":
        """The same table, in which a blank does this."""
        raise ValueError(
            f"{option('missing', missing)} needs a table or a dense array on the host, not a view, "
            "a sparse matrix or a device. Fill the blanks first, or give `missing` to fastreg.read."
        )

    def with_features(self, names: np.ndarray) -> "Source":
        """The same rows with the features of these names, if it is a table that has names."""
        return self

    def with_width(self, n_features: int, first_index: int | None, cut: bool) -> "Source":
        """The same rows as wide as a model's, if its file states no width. `cut` drops the rest."""
        return self

    def named_roles(self) -> dict[str, list[str]] | None:
        """The names of the columns of y, the weight and so on. None if all went by position."""
        return None

    def find_coding(self, categorical: Any) -> Coding | None:
        """The levels of the columns that `categorical` takes, if any. It may take a pass."""
        return None

    def categorised(self, categorical: Any = None) -> "Source":
        """The same rows, with the columns that `categorical` takes read as categories."""
        if self.coding is None and (coding := self.find_coding(categorical)):
            return self.with_coding(coding)
        require_coded(self, categorical)
        return self

    def with_coding(self, coding: Coding) -> "Source":
        """The same rows, with these levels as features."""
        require_same_categories(coding, self.coding)
        assert self.coding is not None
        if self.coding.is_like(coding):
            return self
        return Transformed(self, relabelling(self.coding, coding)).coded_as(coding)

    def coded_as(self, coding: Coding, **attributes: Any) -> Self:
        """As `changed`, for a source whose blocks follow `coding`."""
        features = {"n_features": coding.n_features, "feature_names": coding.feature_names}
        rows = {"row_size": coding.n_columns, "is_sparse": True}
        return self.changed(coding=coding, **features, **rows, **attributes)

    def fill_values(self) -> np.ndarray | None:
        """What a blank reads as, in each column of numbers, if it imputes. It may take a pass."""
        return None

    def with_fill_values(self, values: np.ndarray | None) -> "Source":
        """The same rows, with a fit's `fill_values` for any blanks. Set the coding first."""
        return self if values is None else _Filled(self, values)

    def spooled(self, at_once: bool) -> Self:
        """The same rows. What is dear to parse is kept on disk, for as long as the result lives.

        Unless `at_once`, that waits until a second pass is certain.
        """
        return self

    def replayed(self) -> Self:
        """As `spooled`, for a solver of many passes: the blocks are kept too, if there is room."""
        return self.spooled(at_once=True)

    def as_stored(self) -> "Source":
        """The same rows for a pass in this process, in blocks that may leave X by columns."""
        return self

    def columns(self, index: Index) -> np.ndarray:
        """Whole columns of a `resident` X, as a dense (n, columns) array, not to be written to."""
        raise TypeError("Only an array or a memory map can be read by columns.")

    @property
    def block_rows(self) -> int:
        """Rows in a block by default. Smaller data gets smaller blocks, to occupy the threads."""
        width = self.row_size + self.n_targets
        if self.device:
            width += 16  # the temporaries of a loss
            least, most = DEVICE_BLOCK_SIZES
            return max(1, int(min(max((self.n_rows or 0) * width / 32, least), most) / width))
        size = BLOCK_SIZE if self.n_rows is None else self.n_rows * width / 8
        return max(1, int(min(max(size, BLOCK_SIZE / 4), BLOCK_SIZE) / width))

    @property
    def long_block_rows(self) -> int:
        """Rows in a block for work that reads each row once, and so needs no cache."""
        return self.block_rows

    @property
    def expected_rows(self) -> int | None:
        """`n_rows`, or else the best guess so far, for a progress bar."""
        return self.n_rows

    @property
    def n_given(self) -> int | None:
        """The rows of the user's table, those left out too. A pass may have to end first."""
        return self.n_rows

    @property
    def is_ordered(self) -> bool:
        """Whether the user's table gives its rows in the same order each time."""
        return True

    def blocks(self, block_rows: int | None = None) -> Iterator[Block]:
        """One pass in order, on the calling thread."""
        self.count_pass()
        return (load() for load in self.loaders(block_rows or self.block_rows))

    def map(
        self, function: Callable[[Block], Result], block_rows: int | None = None
    ) -> Iterator[Result]:
        """One pass: `function` of each block, computed on the threads and yielded in order.

        On a device the blocks are queued by this thread, and their results come to the host.
        """

        def work(load: Loader) -> tuple[int, Result]:
            block = load()
            return block.n_rows, function(block)

        self.count_pass()
        loaders = self.loaders(block_rows or self.block_rows)
        if self.device:
            done = map_deferred(work, loaders, holds_items=self.n_rows is not None)
        else:
            done = map_in_order(work, loaders, self.n_jobs)
        with serial_blas:
            for _, result in self.with_progress(done, operator.itemgetter(0)):
                yield result

    def with_progress(
        self, parts: Iterator[Result], count_rows: Callable[[Result], int]
    ) -> Iterator[Result]:
        """The parts of one pass. If `verbose`, a bar shows its name, speed and time left."""
        if not self.verbose:
            yield from parts
            return
        from tqdm.auto import tqdm

        name, total = pass_name(self.n_passes), self.expected_rows
        with tqdm(desc=name, total=total, unit=" rows", unit_scale=True, leave=False) as bar:
            for part in parts:
                rows = count_rows(part)
                if expected := self.expected_rows:
                    bar.total = max(expected, bar.n + rows)
                bar.update(rows)
                yield part

    def reduce(
        self,
        function: Callable[[Block], Result],
        merge: Callable[[Result, Result], Result] = operator.add,
        block_rows: int | None = None,
    ) -> Result:
        """One pass: merge `function` of each block in order. `merge` may reuse its first argument.

        A cluster runs `function` elsewhere: give it no side effects, and keep the source out of it.
        """
        results = self.map(function, block_rows)
        try:
            merged = next(results)
        except StopIteration:
            raise ValueError(NO_ROWS) from None
        for result in results:
            merged = merge(merged, result)
        return merged

    def reduce_parts(
        self, work: Callable[["Source"], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        """`work` of this source, for a pass whose sums are too large to have one for each block.

        A cluster runs it on each partition, and merges as `reduce` does.
        """
        return work(self)

    def collect(
        self, function: Callable[[Block], np.ndarray], block_rows: int | None = None
    ) -> Any:
        """One pass: `function` of each block, which has an entry for each row, as one array.

        On a device, it is an array of X's own library.
        """
        if self.n_rows == 0:
            raise ValueError(NO_ROWS)
        if self.device:
            kept = self.map(lambda block: Kept(function(block)), block_rows)
            joined: Any = np.concatenate([part.value for part in kept])
            return joined.values if on_device(joined) else joined
        parts = self.map(function, block_rows)
        if self.n_rows is None:
            return np.concatenate(list(parts))
        first = next(parts)
        out = np.empty((self.n_rows, *first.shape[1:]), first.dtype)
        out[: (filled := len(first))] = first
        for part in parts:
            out[filled : (filled := filled + len(part))] = part
        return out

    def for_every_row(
        self, function: Callable[[Block], np.ndarray], block_rows: int | None = None
    ) -> Any:
        """As `collect`, with NaN for each row of the user's table that was left out."""
        self.require_order()
        if self.device or (self.n_rows is not None and self.n_rows == self.n_given):
            return Source.collect(self, function, block_rows)
        parts = list(self.map(lambda block: (block.origin, function(block)), block_rows))
        return spread(parts, 0, self.n_given or sum(len(own) for _, own in parts))

    def require_order(self) -> None:
        """Raise unless a result for each row can be matched to the user's rows."""
        if not self.is_ordered:
            raise ValueError(
                "X may give its rows in another order each time, as after a join, a sort or a "
                "grouping, so results would not line up with it. Collect, persist() or save it "
                "first, or call the model on each of its batches."
            )

    def require_host(self, what: str, remedy: str = "") -> None:
        """For `what` cannot run on a device."""
        if self.device:
            refuse_on_device(what, remedy)

    def counted(self) -> Self:
        """The same rows, whose `n_passes` starts at 0. Passes over its views count too."""
        return self.with_settings(counters=(*self.counters, []))

    def count_pass(self) -> None:
        """`blocks`, `map` and `reduce` call this. So should whoever reads all of X another way."""
        for counter in self.counters:
            counter.append(None)  # unlike `+=`, this is safe on several threads

    @property
    def n_passes(self) -> int:
        return len(self.counters[-1]) if self.counters else 0

    def configured(self, n_jobs: int | None = None, verbose: bool = False) -> Self:
        """The same rows, read on `n_jobs` threads, with or without a progress bar."""
        return self.with_settings(n_jobs=n_jobs, verbose=bool(verbose))

    def recoded(self, encode: Encoder) -> Self:
        """The same rows, with `encode` turning each block's (n, k) labels into its y."""
        return self.with_settings(encode=encode)

    def with_settings(self, **settings: Any) -> Self:
        """As `changed`, for attributes that a view shares with the sources below it."""
        return self.changed(**settings)

    def set_like(self, other: "Source") -> Self:
        """The same rows, with the settings of `other`."""
        names = "n_jobs", "verbose", "encode", "counters"
        return self.with_settings(**{name: getattr(other, name) for name in names})

    def changed(self, **attributes: Any) -> Self:
        """A shallow copy with these attributes."""
        changed = object.__new__(type(self))
        vars(changed).update(self.__dict__, **attributes)
        return changed


_COLUMNS = (
    *("n_features", "n_targets", "row_size", "feature_names", "extra_names", "coding"),
    *("is_sparse", "flat_target", "missing", "first_index"),
)
_INHERITED = (
    *_COLUMNS,
    "n_rows",
    "seekable",
    "n_jobs",
    "verbose",
    "counters",
    "device",
    "is_distributed",
)


class View(Source):
    def __init__(self, parent: Source) -> None:
        self.__dict__.update({name: getattr(parent, name) for name in _INHERITED})
        self.parent = parent

    def with_settings(self, **settings: Any) -> Self:
        return self.changed(parent=self.parent.with_settings(**settings), **settings)

    def named_roles(self) -> dict[str, list[str]] | None:
        return self.parent.named_roles()

    def find_coding(self, categorical: Any) -> Coding | None:
        return self.parent.find_coding(categorical)

    def with_coding(self, coding: Coding) -> Source:
        if self.coding is not None:  # its steps, or the blocks that it holds, may rely on that one
            return super().with_coding(coding)
        return self.coded_as(coding, parent=self.parent.with_coding(coding))

    def fill_values(self) -> np.ndarray | None:
        return self.parent.fill_values()

    def with_fill_values(self, values: np.ndarray | None) -> Source:
        parent = self.parent.with_fill_values(values)
        return self if parent is self.parent else self.changed(parent=parent)

    def spooled(self, at_once: bool) -> Self:
        parent = self.parent.spooled(at_once)
        return self if parent is self.parent else self.changed(parent=parent)

    def replayed(self) -> Self:
        parent = self.parent.replayed()
        return self if parent is self.parent else self.changed(parent=parent)


class Transformed(View):
    """`step` of each block, run where the block is read. It keeps the rows and their order."""

    def __init__(self, parent: Source, step: Callable[[Block], Block]) -> None:
        super().__init__(parent)
        self.step = step

    def bound_step(self) -> Callable[[Block], Block]:
        """What runs on each block. It holds no source, since a cluster would have to send that."""
        return self.step

    def without_targets(self) -> Source:
        return self.changed(parent=self.parent.without_targets())

    def read(self, index: Index) -> Block:
        return self.bound_step()(self.parent.read(index))

    def loaders(self, block_rows: int) -> Iterator[Loader]:
        step = self.bound_step()
        for load in self.parent.loaders(block_rows):
            yield lambda load=load: step(load())  # type: ignore[misc]

    def reduce(
        self,
        function: Callable[[Block], Result],
        merge: Callable[[Result, Result], Result] = operator.add,
        block_rows: int | None = None,
    ) -> Result:
        step = self.bound_step()
        return self.parent.reduce(
            lambda block: function(step(block)), merge, block_rows or self.block_rows
        )

    def reduce_parts(
        self, work: Callable[[Source], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        step, columns = self.bound_step(), {name: getattr(self, name) for name in _COLUMNS}
        return self.parent.reduce_parts(
            lambda part: work(Transformed(part, step).changed(**columns)), merge
        )

    @property
    def n_given(self) -> int | None:
        return self.parent.n_given

    @property
    def is_ordered(self) -> bool:
        return self.parent.is_ordered


class _Filled(Transformed):
    def __init__(self, parent: Source, values: np.ndarray) -> None:
        super().__init__(parent, partial(fill_block, values))
        self._values = values

    def fill_values(self) -> np.ndarray:
        return self._values


def spread(parts: list[tuple[Any, np.ndarray]], first_row: int, stop: int) -> np.ndarray:
    """The values of each part at its rows, and NaN at the other rows up to `stop`."""
    values = np.concatenate([own for _, own in parts])
    if len(values) == stop - first_row:
        return values
    dtype = np.float64 if values.dtype.kind in "fiu" else object
    out = np.full((stop - first_row, *values.shape[1:]), np.nan, dtype)
    for origin, own in parts:
        out[np.asarray(origin, np.intp) - first_row] = own
    return out


def _no_targets(labels: np.ndarray) -> np.ndarray:
    return np.empty((len(labels), 0))


def gathered(source: Source, step: Callable[[Block], Block] = lambda block: block) -> Block:
    """One pass: a copy of all the rows, after `step`, as one block."""
    blocks: list[Block] = source.reduce(lambda block: [step(block)], operator.iadd)
    return concatenate(blocks)


def count_rows(source: Source) -> int:
    """Its rows. Where they are not known, this takes a pass over its targets."""
    return source.n_rows or source.targets().reduce(operator.attrgetter("n_rows"))
