"""The Source over a stream of chunks, which is replayed for each pass."""

import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from itertools import chain
from typing import Any, NoReturn

from fastreg.data.block import Block, concatenate
from fastreg.data.design.coding import Coding
from fastreg.data.design.survey import Survey, candidates
from fastreg.data.inputs.arrays import (
    ArraySource,
    Extras,
    array_source,
    named,
    require_same_columns,
    with_offset,
)
from fastreg.data.source import Loader, Source
from fastreg.data.views.extras import with_arrays

PASS_A_FUNCTION = (
    "Pass a function that returns a new iterator each time it is called, as in "
    "fastreg.chunks(read_chunks), or feed a stream that can be read only once to partial_fit."
)


class ChunkSource(Source):
    """Chunks of any size are cut and joined into blocks of one size."""

    def __init__(self, make_iterator: Callable[[], Iterable[Any]]) -> None:
        if not callable(make_iterator):
            raise TypeError(
                f"A {type(make_iterator).__name__} cannot be replayed. {PASS_A_FUNCTION}"
            )
        self._make_iterator = make_iterator
        started = self._chunks()
        first = next(started, None)
        if first is None:
            raise ValueError(
                f"The stream has no rows, or its generator is spent. {PASS_A_FUNCTION}"
            )
        self.n_features, self.n_targets = first.n_features, first.n_targets
        self.row_size, self.is_sparse = first.row_size, first.is_sparse
        self.feature_names, self.flat_target = first.feature_names, first.flat_target
        self.extra_names, self.device = first.extra_names, first.device
        self._has_category_dtype = bool(candidates(first.table, None))
        # These lists are shared with every view of the stream.
        self._started: list[Iterator[ArraySource]] = [chain(iter([first]), started)]
        self._lengths: list[int] = []

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_started": []}

    @property
    def expected_rows(self) -> int | None:
        return self._lengths[0] if self._lengths else None

    def with_extras(self, extras: Extras) -> Source:
        if not (names := named(extras)):
            return with_arrays(self, extras)
        return with_arrays(ChunkSource(partial(self._chunks_with, names)).set_like(self), extras)

    def survey(self, categorical: Any) -> Survey | None:
        """The first chunk names the candidates."""
        if categorical is None and not self._has_category_dtype:
            return None
        every = self._checked_chunks()
        first = next(every, None)
        if first is None or not (reasons := candidates(first.table, categorical)):
            return None
        self.count_pass()
        parts = (
            Survey.of(chunk.table or _refuse_sparse(chunk), reasons, chunk.first_row)
            for chunk in chain([first], every)
        )
        return reduce(operator.add, parts)

    def with_coding(self, coding: Coding) -> Source:
        return self.coded_as(coding)

    def _chunks_with(self, names: Extras) -> Iterator[ArraySource]:
        return (chunk.with_extras(names) for chunk in self._chunks())

    def _chunks(self) -> Iterator[ArraySource]:
        for chunk in self._make_iterator():
            source = _opened(chunk)
            if source.n_rows:
                yield source

    def _require_like_first(self, chunk: ArraySource) -> None:
        require_same_columns(self.column_names, chunk.column_names, "every chunk")
        if (chunk.n_columns, chunk.n_targets) != (self.n_columns, self.n_targets):
            raise ValueError(
                f"The chunk at row {chunk.first_row} has {chunk.n_columns} features and "
                f"{chunk.n_targets} targets, but the first had {self.n_columns} and "
                f"{self.n_targets}. Give every chunk the same columns."
            )
        if chunk.device != self.device:
            raise ValueError(
                f"The chunk at row {chunk.first_row} is on {chunk.device or 'the host'}, but the "
                f"first was on {self.device or 'the host'}. Put every chunk in the same place."
            )
        if differing := {*chunk.extra_names} ^ {*self.extra_names}:
            raise ValueError(
                f"Only one of the first chunk and that at row {chunk.first_row} has "
                f"{min(differing)}. Give it to every chunk, or to none."
            )

    def _checked_chunks(self) -> Iterator[ArraySource]:
        position = 0
        for chunk in self._started.pop() if self._started else self._chunks():
            chunk = chunk.changed(first_row=position, encode=self.encode)
            self._require_like_first(chunk)
            yield chunk
            position += chunk.n_rows
        self._require_same_length(position)

    def loaders(self, block_rows: int) -> Iterator[Loader]:
        pieces: list[Block] = []
        position = 0
        for chunk in self._checked_chunks():
            rows = chunk if self.coding is None else chunk.with_coding(self.coding)
            while (taken := position - chunk.first_row) < chunk.n_rows:
                piece = rows.read(slice(taken, taken + block_rows - position % block_rows))
                # Copied now: the reader may refill this buffer while a thread still works on it.
                pieces.append(concatenate([piece]))
                position += piece.n_rows
                if position % block_rows == 0:
                    yield _joining(pieces)
                    pieces = []
        if pieces:
            yield _joining(pieces)

    def _require_same_length(self, n_rows: int) -> None:
        if not self._lengths and n_rows:
            self._lengths.append(n_rows)
        if [n_rows] != self._lengths:
            raise ValueError(
                f"The stream gave {n_rows} rows on this pass and another number before: its "
                f"generator is spent, or its data changed. {PASS_A_FUNCTION}"
            )


def _refuse_sparse(chunk: ArraySource) -> NoReturn:
    raise ValueError(
        f"The chunk at row {chunk.first_row} is sparse, but the stream has categories. Yield "
        "tables or arrays."
    )


def _opened(chunk: Any) -> ArraySource:
    if isinstance(chunk, ArraySource):
        return chunk
    parts = chunk if isinstance(chunk, tuple) else (chunk,)
    if not 1 <= len(parts) <= 4:
        raise ValueError(
            f"A chunk has {len(parts)} parts. Yield (X, y), and at most a weight and an offset."
        )
    X, y, weight, offset = (*parts, None, None, None)[:4]
    return array_source(X, y, weight, with_offset({}, offset))


def _joining(pieces: list[Block]) -> Loader:
    return lambda: pieces[0] if len(pieces) == 1 else concatenate(pieces)


def chunks(make_iterator: Callable[[], Iterable[Any]]) -> Source:
    """A Source over a stream, for data that is larger than memory.

    `make_iterator()` returns a new iterator of chunks, and is called once for each pass. A chunk is
    `(X, y)`, `(X, y, weight)` or `(X, y, weight, offset)`, with None for a part that it lacks, or
    what `as_source` makes of arrays. For `predict`, X alone will do. The first chunk is read at
    once, to learn the columns. Chunks may be arrays on a GPU, and are then computed on there.
    """
    return ChunkSource(make_iterator)
