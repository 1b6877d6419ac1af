"""`fastreg convert`: one pass from a table to .npy files."""

import glob
import json
import os
import shlex
import shutil
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.format import dtype_to_descr, write_array_header_1_0

from fastreg.cli.reading import names_file, open_source
from fastreg.data.block import Block
from fastreg.data.design.coding import Coding
from fastreg.data.files.npy import levels_file
from fastreg.data.source import Source
from fastreg.data.storage.base import Codes
from fastreg.data.tables.labels import plain
from fastreg.store.atomic import provisional, replacing


class _GrowingArray:
    """A .npy file whose length and type are known only when its last rows have come."""

    def __init__(self, file: BinaryIO, folder: Path, first: np.ndarray) -> None:
        self.file, self.folder, self.row_shape = file, folder, first.shape[1:]
        self._restart(first.dtype)

    def _restart(self, dtype: np.dtype) -> None:
        self.dtype, self.n_rows = dtype, 0
        self.write_header()
        self.start = self.file.truncate()

    def write_header(self) -> None:
        """NumPy pads it, so that its size does not change with the number of rows."""
        shape = (self.n_rows, *self.row_shape)
        header = {"descr": dtype_to_descr(self.dtype), "fortran_order": False, "shape": shape}
        self.file.seek(0)
        write_array_header_1_0(self.file, header)

    def append(self, rows: np.ndarray) -> None:
        if (wider := np.result_type(self.dtype, rows.dtype)) != self.dtype:
            self._widen(wider)
        self.file.write(np.ascontiguousarray(rows, self.dtype).data)
        self.n_rows += len(rows)

    def _widen(self, dtype: np.dtype) -> None:
        """Rewrite the rows so far, for a longer label or a fraction after whole numbers."""
        row = np.dtype((self.dtype, self.row_shape))
        with TemporaryFile(dir=self.folder) as earlier:
            self.file.seek(self.start)
            shutil.copyfileobj(self.file, earlier)
            earlier.seek(0)
            self._restart(dtype)
            while chunk := earlier.read(row.itemsize * (1 + 2**22 // row.itemsize)):
                self.append(np.frombuffer(chunk, row))


def _as_stored(labels: np.ndarray) -> np.ndarray:
    return labels.astype(str) if labels.dtype == object else labels


def _by_column(X: Codes, coding: Coding) -> np.ndarray:
    """Each category as the numbers of its levels, with NaN for a blank."""
    cells = np.empty((X.shape[0], coding.n_columns))
    cells[:, coding.numeric_columns] = X.numbers
    for category, (j, span) in enumerate(coding.spans.items()):
        level = X.features_of(category) - span.start
        cells[:, j] = np.where(level < len(coding.levels[j].labels), level, np.nan)
    return cells


def _notes(source: Source, X: Path) -> dict[Path, Any]:
    """What the JSON files beside X hold."""
    notes: dict[Path, Any] = {}
    if source.column_names is not None:
        notes[names_file(X)] = source.column_names.tolist()
    if source.coding is not None:
        levels = source.coding.levels.items()
        notes[levels_file(X)] = {j: list(map(plain, own.labels)) for j, own in levels}
    return notes


def _write(source: Source, folder: Path, weighted: bool) -> list[str]:
    """The names of the arrays that one pass writes."""

    def parts(block: Block) -> dict[str, np.ndarray]:
        block.require_finite()
        X, coding = block.X, source.coding
        found = {"X": _by_column(X, coding) if isinstance(X, Codes) and coding else np.asarray(X)}
        if source.n_targets:
            found["y"] = block.y[:, 0] if source.flat_target else block.y
        return found | ({"weight": block.full_weight()} if weighted else {}) | {**block.extras}

    arrays: dict[str, _GrowingArray] = {}
    with ExitStack() as files:
        for found in source.recoded(_as_stored).map(parts):
            for name, rows in found.items():
                if name not in arrays:
                    file = files.enter_context(replacing(folder / f"{name}.npy"))
                    arrays[name] = _GrowingArray(file, folder, rows)
                arrays[name].append(rows)
        for array in arrays.values():
            array.write_header()
        for path, note in _notes(source, folder / "X.npy").items():
            files.enter_context(replacing(path)).write(json.dumps(note).encode())
    return list(arrays)


def _outputs(folder: Path) -> list[Path]:
    arrays = [folder / f"{name}.npy" for name in ("X", "y", "weight", "offset")]
    return [*arrays, names_file(arrays[0]), levels_file(arrays[0])]


def _folder(options: Namespace) -> Path:
    if not options.out and glob.has_magic(options.file) and not os.path.exists(options.file):
        raise ValueError("For a pattern of files, name the new folder with --out.")
    folder = Path(options.out or Path(options.file).name.partition(".")[0] + "-npy").expanduser()
    if folder.suffix == ".npy" or folder.is_file():
        raise ValueError(f"--out names a folder for X.npy and y.npy, not a file such as {folder}.")
    for path in filter(os.path.lexists, _outputs(folder.resolve())):
        # Even an old y beside a new X would fit without complaint.
        raise FileExistsError(f"{path} exists. Remove it, or name another folder with --out.")
    return folder


def run(options: Namespace) -> None:
    folder = _folder(options)
    source = open_source(options, options.features).spooled(at_once=False).categorised()
    if source.first_index is not None:
        raise ValueError(f"{options.file} is sparse, and a .npy file is not. Fit it as it is.")
    place = folder.resolve()
    with provisional(*_outputs(place), *(f for f in (place, *place.parents) if not f.exists())):
        folder.mkdir(parents=True, exist_ok=True)
        written = _write(source, folder, weighted=options.weight is not None)
    paths = {name: shlex.quote(str(folder / f"{name}.npy")) for name in written}
    flags = "".join(f" --{name} {paths[name]}" for name in ("weight", "offset") if name in paths)
    if options.missing == "impute":  # the filled columns have the same means
        flags += " --missing impute"
    print(f"Wrote {source.expected_rows:,} rows of {source.n_columns:,} features. Fit them with")
    print(f"  fastreg fit {paths['X']} --target {paths.get('y', 'COLUMN')}{flags}")
