"""The Table of a stream of chunks, which is replayed for each pass."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from fastreg.data.design.design import Design
from fastreg.data.inputs.arrays import ArraySource, require_same_columns
from fastreg.data.inputs.held_source import HeldSource
from fastreg.data.inputs.opening import as_source
from fastreg.data.inputs.table_source import TableSource
from fastreg.data.source import Source
from fastreg.data.tables.columns import Header
from fastreg.data.tables.frames import Frame, Kind
from fastreg.data.tables.table import Batch, Request, Table

PASS_A_FUNCTION = (
    "Pass a function that returns a new iterator each time it is called, as in "
    "fastreg.chunks(read_chunks), or feed a stream that can be read only once to partial_fit."
)


class Stream(Table):
    """The first chunk tells its columns."""

    lends = True

    def __init__(self, make_iterator: Callable[[], Iterable[Any]]) -> None:
        if not callable(make_iterator):
            raise TypeError(
                f"A {type(make_iterator).__name__} cannot be replayed. {PASS_A_FUNCTION}"
            )
        self._make_iterator = make_iterator
        started = self._chunks()
        if (first := next(started, None)) is None:
            raise ValueError(
                f"The stream has no rows, or its generator is spent. {PASS_A_FUNCTION}"
            )
        frame = _frame(first)
        self.header, self._names = (
            Header.of(first.feature_names, first.n_features),
            first.feature_names,
        )
        self.is_typed, self.has_columns = frame.is_typed, frame.has_columns
        self._kinds = [frame.kind(j) for j in range(first.n_features * frame.has_columns)]
        self.is_sparse, self.device, self._n_targets = (
            first.is_sparse,
            first.device,
            first.n_targets,
        )
        self.row_size = None if frame.has_columns else first.row_size
        self._extras = {*first.extras}
        self.row_shapes = dict.fromkeys([*first.extras, "sample_weight"], ())  # any chunk may weigh
        if first.n_targets:
            self.row_shapes["y"] = tuple(first.y.shape[1:])
        self._started: list[Iterator[ArraySource]] = [chain(iter([first]), started)]
        self._lengths: list[int] = []

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_started": []}

    def kind(self, column: int) -> Kind:
        return self._kinds[column] if self.has_columns else "float"

    def _chunks(self) -> Iterator[ArraySource]:
        return (source for source in map(_opened, self._make_iterator()) if source.n_rows)

    def batches(self, request: Request) -> Iterator[Batch]:
        position, wanted = 0, request.wanted
        by_columns = self.has_columns and (len(wanted) < len(self.header) or any(wanted.values()))
        for chunk in self._started.pop() if self._started else self._chunks():
            self._require_like_first(chunk, position)
            if not (frame := _frame(chunk)).has_columns and by_columns:
                raise ValueError(
                    f"The chunk at row {position} is sparse, but the stream has categories or "
                    "named columns. Yield tables or arrays."
                )
            yield Batch(frame, chunk.arrays(), position)
            position += chunk.n_rows
        if not self._lengths and position:
            self._lengths.append(position)
        if [position] != self._lengths:
            raise ValueError(
                f"The stream gave {position} rows on this pass and another number before: its "
                f"generator is spent, or its data changed. {PASS_A_FUNCTION}"
            )

    def _require_like_first(self, chunk: ArraySource, row: int) -> None:
        require_same_columns(self._names, chunk.feature_names, "every chunk")
        if (chunk.n_features, chunk.n_targets) != (len(self.header), self._n_targets):
            raise ValueError(
                f"The chunk at row {row} has {chunk.n_features} features and {chunk.n_targets} "
                f"targets, but the first had {len(self.header)} and {self._n_targets}. Give every "
                "chunk the same columns."
            )
        if chunk.device != self.device:
            raise ValueError(
                f"The chunk at row {row} is on {chunk.device or 'the host'}, but the first was on "
                f"{self.device or 'the host'}. Put every chunk in the same place."
            )
        if differing := {*chunk.extras} ^ self._extras:
            raise ValueError(
                f"Only one of the first chunk and that at row {row} has {min(differing)}. Give it "
                "to every chunk, or to none."
            )


def _frame(chunk: ArraySource) -> Frame:
    if isinstance(chunk, HeldSource) and chunk.coding is None:
        return chunk.frame.selected(chunk.design.features)
    return Frame(chunk.matrix.values if chunk.device else chunk.matrix, chunk.feature_names)


def _opened(chunk: Any) -> ArraySource:
    parts = chunk if isinstance(chunk, tuple) else (chunk,)
    if not 1 <= len(parts) <= 4:
        raise ValueError(
            f"A chunk has {len(parts)} parts. Yield (X, y), and at most a weight and an offset."
        )
    X, y, weight, offset = (*parts, None, None, None)[:4]
    if not isinstance(source := as_source(X, y, weight, offset=offset), ArraySource):
        raise TypeError(f"A chunk must be in memory, and a {type(X).__name__} is not. Compute it.")
    return source


def chunks(make_iterator: Callable[[], Iterable[Any]]) -> Source:
    """A Source over a stream, for data that is larger than memory.

    `make_iterator()` returns a new iterator of chunks, and is called once for each pass. A chunk is
    `(X, y)`, `(X, y, weight)` or `(X, y, weight, offset)`, with None for a part that it lacks, or
    what `as_source` makes of arrays. For `predict`, X alone will do. The first chunk is read at
    once, to learn the columns. Chunks may be arrays on a GPU, and are then computed on there.
    """
    return TableSource(Design.of(Stream(make_iterator), {}))
