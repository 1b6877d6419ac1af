"""A .npy file, memory-mapped. Its target and weight are columns of it, or files of their own.

If `X.levels.json` lies beside `X.npy`, the columns that it lists hold the numbers of their levels.
"""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.lib.format import open_memmap

from fastreg.data.block import Block, Index, frozen
from fastreg.data.files.file import Batch, File, RawRows, Stamps
from fastreg.data.inputs.arrays import ArraySource
from fastreg.data.tables.columns import Selection
from fastreg.data.tables.frames import Kind, Table, as_table
from fastreg.data.tables.labels import BLANK, Encoded, encode
from fastreg.data.tables.matrices import Matrix, as_numbers
from fastreg.kernels.rows import Rows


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


def _as_index(columns: list[int]) -> slice | list[int]:
    """A slice where one will do, since that gives a view."""
    run = range(columns[0], columns[-1] + 1)
    return slice(run.start, run.stop) if columns == list(run) else columns


class _Picked(Matrix):
    """Scattered columns of a map. Indexing them all at once would copy the file."""

    def __init__(self, values: np.ndarray, columns: list[int]) -> None:
        self.values, self._columns = values, np.array(columns)
        self.shape, self.dtype = (len(values), len(columns)), values.dtype

    def __getitem__(self, cells: tuple[Index, int]) -> np.ndarray:
        return self.values[cells[0], self._columns[cells[1]]]

    def as_table(self) -> Table:
        return as_table(self)

    def rows(self, index: Index) -> Rows:
        return frozen(as_numbers(np.take(self.values[index], self._columns, axis=1), "X"))


class _PickedTargets:
    """As `_Picked`, with what `as_array` takes for an array that stays on disk."""

    chunks = None

    def __init__(self, values: np.ndarray, columns: list[int]) -> None:
        self._values, self._columns = values, columns
        self.shape, self.dtype = (len(values), len(columns)), values.dtype

    def __getitem__(self, index: Index) -> np.ndarray:
        return self._values[index][:, self._columns]


class _MappedSource(ArraySource):
    """Touching the map of a file that has been cut short kills the process, so look first."""

    def __init__(self, stamps: Stamps, *arrays: Any) -> None:
        super().__init__(*arrays)
        self._stamps = stamps

    def configured(self, n_jobs: int | None = None, verbose: bool = False) -> Self:
        self._stamps.require_unchanged()  # for solvers that read the matrix in place
        return super().configured(n_jobs, verbose)

    def read(self, index: Index) -> Block:
        self._stamps.require_unchanged()
        return super().read(index)


class NpyFile(File):
    def __init__(self, path: Path, wanted: Selection, files: dict[str, Path]) -> None:
        """`files` holds those of "y", the weight and the extras that are no columns of X's file."""
        super().__init__(path, *files.values())
        values = _mapped(path)
        values = values[:, None] if values.ndim == 1 else values
        self.header, self._values, self.levels = (
            range(values.shape[1]),
            values,
            _stored_levels(path),
        )
        features, targets, beside = wanted.among(self.header, path)
        columns = _as_index(features)
        X = values[:, columns] if isinstance(columns, slice) else _Picked(values, columns)
        arrays: dict[str, Any] = {role: _mapped(file) for role, file in files.items()}
        arrays |= {role: values[:, j] for role, j in beside.items()}
        y = arrays.pop("y", None)
        if targets:
            y = values[:, targets[0]] if len(targets) == 1 else _PickedTargets(values, targets)
        self._arrays = dict(arrays)
        self.source = _MappedSource(self.stamps, X, y, arrays.pop("sample_weight", None), arrays)
        self.n_rows, self.flat_target = len(values), self.source.flat_target
        self.features: list[int] = features
        self.targets = [files["y"].name] * self.source.n_targets if "y" in files else targets
        self.beside = {r: files[r].name if r in files else beside[r] for r in self._arrays}

    def batches(self, n_rows: int, threads: int, labels: bool) -> Iterator[Batch]:
        total = self.source.n_rows
        for start in range(0, total, n_rows):
            stop = min(start + n_rows, total)
            yield Batch(stop - start, partial(self._rows, slice(start, stop)), stop / total)

    def kinds(self) -> list[Kind]:
        return ["text" if self._values.dtype.kind in "US" else "number"] * len(self.features)

    def as_text(self) -> Iterator[tuple[str, ...]]:
        for start in range(0, len(self._values), step := 2**15):
            self.stamps.require_unchanged()
            columns = (self._labels(j, slice(start, start + step)) for j in self.features)
            text = (np.append(each.labels.astype(str), "")[each.codes] for each in columns)
            yield from zip(*(column.tolist() for column in text), strict=True)

    def _labels(self, column: int, rows: slice) -> Encoded:
        values = self._values[rows, column]
        if (labels := self.levels.get(column)) is None:
            return encode(values)
        blank = values != values
        if not (
            blank | ((values >= 0) & (values < len(labels)) & (values == values.round()))
        ).all():
            raise ValueError(
                f"Column {column} of {self.path} does not hold the levels that "
                f"{levels_file(self.path)} lists. Convert the table again."
            )
        return Encoded(np.where(blank, BLANK, values).astype(np.int32), labels, declared=True)

    def _rows(self, rows: slice) -> RawRows:
        self.stamps.require_unchanged()
        if len(numeric := self.numeric()) == len(self.features):
            X = np.asarray(self.source.matrix.rows(rows))
        else:
            X = as_numbers(self._values[rows].take([self.features[i] for i in numeric], 1), "X")
        y = np.reshape(self.source.y[rows], (len(X), self.source.n_targets))
        beside = {role: values[rows, None] for role, values in self._arrays.items()}
        labels = {i: self._labels(self.features[i], rows) for i in self.labelled()}
        return RawRows(X, y, beside, labels)
