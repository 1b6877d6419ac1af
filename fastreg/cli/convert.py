"""`fastreg convert`: one pass from a table to .npy files."""

import glob
import json
import os
import shlex
import shutil
from argparse import Namespace
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

import numpy as np
from numpy.lib.format import dtype_to_descr, write_array_header_1_0

from fastreg.cli.reading import names_file, open_source
from fastreg.data.block import Block
from fastreg.data.source import Source
from fastreg.store.atomic import replacing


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


def _write(source: Source, folder: Path, weighted: bool) -> list[str]:
    """Returns the names of the arrays. None of the files appears unless the whole pass succeeds."""

    def parts(block: Block) -> dict[str, np.ndarray]:
        block.require_finite()
        found = {"X": np.asarray(block.X)}
        if source.n_targets:
            found["y"] = block.y[:, 0] if source.flat_target else block.y
        return found | ({"weight": block.full_weight()} if weighted else {})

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
        if source.feature_names is not None:
            names = json.dumps(source.feature_names.tolist())
            files.enter_context(replacing(names_file(folder / "X.npy"))).write(names.encode())
    return list(arrays)


def _folder(options: Namespace) -> Path:
    if not options.out and glob.has_magic(options.file) and not os.path.exists(options.file):
        raise ValueError("For a pattern of files, name the new folder with --out.")
    folder = Path(options.out or Path(options.file).name.partition(".")[0] + "-npy").expanduser()
    if folder.suffix == ".npy" or folder.is_file():
        raise ValueError(f"--out names a folder for X.npy and y.npy, not a file such as {folder}.")
    for path in (
        *(folder / f"{name}.npy" for name in ("X", "y", "weight")),
        names_file(folder / "X"),
    ):
        if path.exists():  # an old y beside a new X would fit without complaint
            raise FileExistsError(f"{path} exists. Remove it, or name another folder with --out.")
    return folder


def run(options: Namespace) -> None:
    folder = _folder(options)
    source = open_source(options, options.features)
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        written = _write(source, folder, weighted=options.weight is not None)
    except BaseException:
        if is_new:
            with suppress(OSError):
                folder.rmdir()
        raise
    paths = {name: shlex.quote(str(folder / f"{name}.npy")) for name in written}
    weight = f" --weight {paths['weight']}" if "weight" in paths else ""
    print(f"Wrote {source.expected_rows:,} rows of {source.n_features:,} features. Fit them with")
    print(f"  fastreg fit {paths['X']} --target {paths.get('y', 'COLUMN')}{weight}")
