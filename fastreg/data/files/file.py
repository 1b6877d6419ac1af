"""What a Source needs of one file, whatever its format."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from fastreg.data.tables.columns import Column
from fastreg.data.tables.frames import Kind
from fastreg.data.tables.labels import Encoded

if TYPE_CHECKING:  # it needs Arrow, which .npy files do not
    from fastreg.data.files.spool import Spool


class RawRows(NamedTuple):
    """Rows as a file holds them, each part as (n, columns). A blank is NaN or None."""

    X: np.ndarray  # the features that are numbers
    y: np.ndarray
    beside: dict[str, np.ndarray]
    labels: dict[int, Encoded]  # the others, by their number among the features
    is_finite: bool = False  # whether X is known to be

    @property
    def parts(self) -> list[np.ndarray]:
        return [self.X, self.y, *self.beside.values()]


class Batch(NamedTuple):
    n_rows: int
    raw: Callable[[], RawRows]  # any thread may call it
    progress: float  # the share of the file that has been read; 0 if that is not known


class Stamps:
    """What some files were like when they were opened."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._stamps = {path: self._stamp(path) for path in paths}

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


class File(ABC):
    n_rows: int | None = None
    header: Sequence[Column]
    features: Sequence[Column]
    targets: Sequence[Column]
    beside: dict[str, Column]
    flat_target: bool
    whole_targets = False  # whether they are integers, even if they arrive as floats
    has_exposure = False  # whether its offsets are yet to be taken the logarithm of
    is_typed = True  # if not, its labels arrive as text, whatever they spell
    categories: tuple[int, ...] = ()  # the features that are read as labels
    skips_numbers = skips_labels = False  # whether a pass has no use for those features
    spool: "Spool | None" = None

    def __init__(self, path: Path, *beside: Path) -> None:
        self.path, self.stamps = path, Stamps([path, *beside])

    @abstractmethod
    def batches(self, n_rows: int, threads: int, labels: bool) -> Iterator[Batch]:
        """The rows in order, at most `n_rows` at a time. Targets may be text if `labels`."""

    @abstractmethod
    def kinds(self) -> list[Kind]:
        """What each feature holds."""

    @abstractmethod
    def as_text(self) -> Iterator[tuple[str, ...]]:
        """The features of each row, as they are written. A blank is empty."""

    def new_spool(self) -> "Spool | None":
        """A place to keep what has been parsed, if parsing is dear."""
        return None

    def numeric(self) -> list[int]:
        """The features in a batch's X."""
        if self.skips_numbers:
            return []
        return np.delete(np.arange(len(self.features)), list(self.categories)).tolist()

    def labelled(self) -> tuple[int, ...]:
        """The features in a batch's labels."""
        return () if self.skips_labels else self.categories

    def changed(self, **attributes: Any) -> Self:
        file = copy(self)
        vars(file).update(attributes)
        return file

    def with_columns(self, names: dict[str, str]) -> Self:
        """The same file, with these columns as extras and not as features."""
        raise ValueError(f"The columns of {self.path} have no names. Give their numbers to read.")

    def place(self, column: Column, row: int) -> str:
        return f"column {column!r}, data row {row + 1} of {self.path}"
