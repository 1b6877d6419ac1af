"""A .npy file, memory-mapped. Its target and weight are columns of it, or files of their own.

If `X.levels.json` lies beside `X.npy`, the columns that it lists hold the numbers of their levels.
"""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

from fastreg.data.block import Index
from fastreg.data.files.file import Stamps
from fastreg.data.tables.frames import ArrayFrame
from fastreg.data.tables.labels import BLANK, Encoded, encode
from fastreg.data.tables.table import Held


def _mapped(path: Path) -> np.ndarray:
    try:
        values = open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(
            f"{path} cannot be mapped ({error}). It is cut short, or numpy.save did not write it "
            "from an array of numbers or fixed-width text."
        ) from None
    if values.ndim not in (1, 2) or values.dtype.names:
        raise ValueError(
            f"{path} holds an array of shape {values.shape} and type {values.dtype}. Save a plain "
            "array of (rows, columns)."
        )
    return values


def levels_file(path: Path) -> Path:
    return path.with_suffix(".levels.json")


def _stored_levels(path: Path) -> dict[int, np.ndarray]:
    if not (path := levels_file(path)).is_file():
        return {}
    try:
        columns = {int(j): encode(labels) for j, labels in json.loads(path.read_bytes()).items()}
        if all(each.codes.min(initial=0) >= 0 for each in columns.values()):
            return {j: each.labels[each.codes] for j, each in columns.items()}
    except (AttributeError, TypeError, ValueError):
        pass
    raise ValueError(f"{path} does not list the levels of each column. Convert the table again.")


class _Mapped(ArrayFrame):
    def __init__(self, path: Path) -> None:
        values = _mapped(path)
        super().__init__(values[:, None] if values.ndim == 1 else values)
        self.title, self.levels = path, _stored_levels(path)

    def labels(self, column: int, rows: Index = slice(None)) -> Encoded:
        if (labels := self.levels.get(int(self.positions[column]))) is None:
            return super().labels(column, rows)
        values = self.cells(column, rows)
        blank = values != values
        is_level = (values >= 0) & (values < len(labels)) & (values == values.round())
        if not (blank | is_level).all():
            raise ValueError(
                f"Column {self.name(column)} of {self.title} does not hold the levels that "
                f"{levels_file(Path(str(self.title)))} lists. Convert the table again."
            )
        return Encoded(np.where(blank, BLANK, values).astype(np.int32), labels, declared=True)


class NpyFile(Held):
    is_file = True

    def __init__(self, path: Path, files: Mapping[str, Path]) -> None:
        """`files` holds those of "y", the weight and the extras that are no columns of X's file."""
        self.stamps, frame = Stamps([path, *files.values()]), _Mapped(path)
        super().__init__(frame, {role: _mapped(file) for role, file in files.items()})
        self.batch, self.categories = self.batch._replace(file=self), list(frame.levels)

    def guard(self) -> None:
        """Touching the map of a file that has been cut short kills the process, so look first."""
        self.stamps.require_unchanged()
