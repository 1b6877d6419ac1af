"""A file that Arrow reads. The names of its folders, such as year=2024, may give it columns."""

from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import pyarrow as pa

from fastreg.data.files.file import Stamps
from fastreg.data.tables.arrow import LABELS, ArrowTable
from fastreg.data.tables.columns import Header
from fastreg.data.tables.frames import UNTYPED, Kind
from fastreg.data.tables.spool import Pieces
from fastreg.data.tables.table import Wanted


class ArrowFile(ArrowTable):
    is_file = True
    _keys: Mapping[int, str | None] = {}  # the text of each column that a folder gives

    def __init__(self, path: Path) -> None:
        self.path, self.stamps, self.header = path, Stamps([path]), Header([], path)

    @abstractmethod
    def read(self, wanted: Wanted, n_rows: int, threads: int) -> Pieces:
        """As `pieces`, of the file's own columns."""

    def with_keys(self, keys: Mapping[str, tuple[str | None, Kind]]) -> Self:
        """The same file with these columns after its own, each with one value in all rows."""
        new = {name: key for name, key in keys.items() if name not in self.header.columns}
        return self.changed(
            header=Header([*self.header.columns, *new], self.path),
            kinds=[*self.kinds, *(kind for _, kind in new.values())],
            _keys={len(self.header) + j: text for j, (text, _) in enumerate(new.values())},
        )

    def pieces(self, wanted: Wanted, n_rows: int, threads: int) -> Pieces:
        own = {j: as_labels for j, as_labels in wanted.items() if j not in self._keys}
        for table, progress in self.read(own, n_rows, threads):
            for j in wanted.keys() & self._keys.keys():
                cell = pa.scalar(self._keys[j], pa.string())
                field = pa.field(self.header[j], LABELS, metadata=UNTYPED)
                table = table.append_column(field, pa.repeat(cell, len(table)).dictionary_encode())
            yield table, progress
