"""One pass over files: their batches in order, which rows are kept, and how many there were."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fastreg.data.block import Index
from fastreg.data.files.blanks import complete_rows
from fastreg.data.files.file import Batch, File, RawRows
from fastreg.messages import option


class Part(NamedTuple):
    """A batch, and where it lies."""

    file: File
    row: int  # in its file
    origin: int  # among the rows of all the files
    start: int  # among those that are kept
    raw: Callable[[], RawRows]
    kept: Index


class Passes:
    """It keeps what the passes have learned. Every view of a source shares one."""

    n_kept: int | None = None
    n_dropped: int | None = None
    estimate: int | None = None

    def parts(
        self, files: Sequence[File], batches: Callable[[File], Iterator[Batch]], drops: bool
    ) -> Iterator[Part]:
        for file in files:
            file.stamps.require_unchanged()
        sizes = [file.path.stat().st_size for file in files]
        n_kept = n_read = done = 0
        total = sum(sizes)
        for file, size in zip(files, sizes, strict=True):
            row = 0
            for n_rows, raw, progress in batches(file):
                part = Part(file, row, n_read + row, n_kept, raw, slice(None))
                row += n_rows
                if drops:  # read now, since the next block's start depends on it
                    part = _complete(part)
                    n_rows = n_rows if isinstance(part.kept, slice) else len(part.kept)
                n_kept += n_rows
                if done or progress:
                    self.estimate = int(n_kept * total / (done + progress * size))
                if n_rows:
                    yield part
            file.stamps.require_unchanged()
            n_read, done = n_read + row, done + size
        self._end(files[0], n_kept, n_read - n_kept)

    def _end(self, first: File, n_kept: int, n_dropped: int) -> None:
        if n_dropped and not n_kept:
            raise ValueError(
                f"Every row of {first.path} has a blank. Leave out the empty columns with "
                f"{option('drop')}."
            )
        if not n_kept:
            raise ValueError(f"{first.path} has no rows of data.")
        is_news = self.n_kept is None
        self.n_kept, self.n_dropped = n_kept, n_dropped
        if is_news and n_dropped:
            message = f"Skipped {n_dropped} incomplete rows of {n_kept + n_dropped}."
            warnings.warn(message, stacklevel=2)


def _complete(part: Part) -> Part:
    raw = part.raw()
    return part._replace(raw=lambda: raw, kept=complete_rows(raw))
