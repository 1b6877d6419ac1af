"""What all files share, whatever their format: stamps, partition keys, and being read in turn."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from fastreg.data.tables.columns import Header
from fastreg.data.tables.frames import Kind
from fastreg.data.tables.table import Batch, Request, Table
from fastreg.messages import option


class Stamps:
    """What some files were like when they were opened."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._stamps = {path: self._stamp(path) for path in paths}
        self.size = sum(stamp[0] for stamp in self._stamps.values())

    @staticmethod
    def _stamp(path: Path) -> tuple[int, int, bytes]:
        """With the first bytes, since a quick rewrite may fall within one tick of the clock."""
        with path.open("rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            return status.st_size, status.st_mtime_ns, file.read(512)

    def require_unchanged(self) -> None:
        for path, stamp in self._stamps.items():
            if not path.exists() or self._stamp(path) != stamp:
                raise ValueError(f"{path} has changed since it was first read. Start again.")


class Files(Table):
    """Files end to end. Their columns are matched by name, and the header has those of all."""

    is_file = True

    def __init__(self, files: Sequence[Any]) -> None:
        """Each is a Table that has `stamps`."""
        self._files, first = files, files[0]
        self.header = _united([file.header for file in files])
        self._places = [_places(self.header, file.header) for file in files]
        self.is_typed, self.row_shapes = first.is_typed, first.row_shapes
        self.row_labels = [self.header.find(f.header[j]) for f in files for j in f.row_labels]
        if all(file.n_rows is not None for file in files):
            self.n_rows = sum(file.n_rows for file in files)
        self._kinds: dict[int, Kind] = {}

    def _having(self, column: int) -> Iterator[tuple[Table, int | None]]:
        for file, places in zip(self._files, self._places, strict=True):
            yield file, column if places is None else places[column]

    def kind(self, column: int) -> Kind:
        if column not in self._kinds:
            kinds = {file.kind(j) for file, j in self._having(column) if j is not None}
            for kind in "category", "text", "other", "decimal", "float", "integer", "boolean":
                if kind in kinds:
                    return self._kinds.setdefault(column, kind)
        return self._kinds[column]

    def check_choice(self, named: set[str], features: Sequence[int]) -> None:
        first, places = self._files[0], self._places[0]
        own = features if places is None else [j for i in features if (j := places[i]) is not None]
        first.check_choice(named, own)

    def advice(self, text: str | None) -> str:
        return str(self._files[0].advice(text))

    def spooled(self, at_once: bool) -> Self:
        if (first := self._files[0].spooled(at_once)) is self._files[0]:
            return self
        return self.changed(_files=[file.changed(spool=first.spool) for file in self._files])

    def expect_more_passes(self) -> None:
        self._files[0].expect_more_passes()

    def _require_everywhere(self, column: int) -> None:
        found = list(self._having(column))
        for file, j in found:
            if j is None:
                holder = next(other for other, place in found if place is not None)
                name = self.header[column]
                raise ValueError(
                    f"{file.title} has no column {name!r}, which {holder.title} has. Add it, or "
                    f"leave it out with {option('drop', [name])}."
                )

    def batches(self, request: Request) -> Iterator[Batch]:
        for column in request.every:
            self._require_everywhere(column)
        for file in self._files:
            file.stamps.require_unchanged()
        n_read, done, total = 0, 0, sum(file.stamps.size for file in self._files)
        for file, places in zip(self._files, self._places, strict=True):
            own, n_rows = request, 0
            if places is not None:
                wanted, every = (
                    {places[j] or 0: how for j, how in each.items()} for each in request[:2]
                )
                own = request._replace(wanted=wanted, every=every)
            for batch in file.batches(own):
                frame = (
                    batch.frame
                    if places is None
                    else batch.frame.selected([j or 0 for j in places])
                )
                progress = (done + batch.progress * file.stamps.size) / total
                yield batch._replace(frame=frame, first_row=n_read + n_rows, progress=progress)
                n_rows += frame.shape[0]
            file.stamps.require_unchanged()
            n_read, done = n_read + n_rows, done + file.stamps.size


def _places(whole: Header, own: Header) -> list[int | None] | None:
    """Where each column of the whole is in one file, or None if all are in their own places."""
    if own.columns == whole.columns:
        return None
    exact = {*whole.columns}  # a column that has its very name stands for no other
    found = ((name, own.get(name)) for name in whole.columns)
    return [j if j is None or own[j] == name or own[j] not in exact else None for name, j in found]


def _united(headers: Sequence[Header]) -> Header:
    whole = headers[0]
    if not whole.is_named:
        return Header(range(max(map(len, headers))), whole.title)
    for header in headers[1:]:
        if (places := _places(whole, header)) is not None:
            new = sorted({*range(len(header))} - {*places})
            whole = Header(
                [*whole.columns, *(header[j] for j in new if j is not None)], whole.title
            )
    return whole
