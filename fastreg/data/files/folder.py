"""The files that a path, a glob or a folder stands for, and the columns that their folders give."""

import glob
import os
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from fastreg.data.files.formats import stated_format
from fastreg.data.tables.frames import Kind
from fastreg.data.tables.labels import FRACTION, WHOLE_NUMBER

FilePath = str | os.PathLike[str]

_BLANK = "__HIVE_DEFAULT_PARTITION__"
_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


def matching_files(pattern: FilePath) -> list[Path]:
    """In the order of their names."""
    if not isinstance(pattern, str | os.PathLike):
        raise TypeError(f"Pass a file's path or a glob, not a {type(pattern).__name__}.")
    name = os.path.expanduser(pattern)
    if os.path.isdir(name):
        return _parquet_files(Path(name).absolute())
    names = [name] if os.path.exists(name) else sorted(glob.glob(name, recursive=True))
    if not names:
        raise FileNotFoundError(f"No local file matches {name}. Check the path.")
    for name in names:
        if not os.path.isfile(name):
            raise ValueError(f"{name} is not a regular file, so it cannot be read more than once.")
    return [Path(name).absolute() for name in names]


def _parquet_files(folder: Path) -> list[Path]:
    """At any depth, but for names that begin with a dot or an underscore, as writers' notes do."""

    def is_note(name: str) -> bool:
        return name.startswith(".") or (name.startswith("_") and "=" not in name)

    def refuse(error: OSError) -> None:
        raise error  # or a partition would be left out in silence

    found = []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if not is_note(name)]
        found += [Path(parent, name) for name in names if not is_note(name)]
    if found := sorted(
        path for path in found if path.is_file() and stated_format(path) == "Parquet"
    ):
        return found
    raise IsADirectoryError(
        f"{folder} is a folder that holds no Parquet file. Name its files, as in '{folder}/*.csv'."
    )


def require_no_log(pattern: FilePath, paths: Sequence[Path]) -> None:
    """Raise if these were gathered from a table whose log alone tells which of them still count."""
    if os.path.isfile(os.path.expanduser(pattern)):
        return
    for folder in {parent for path in paths for parent in path.parents}:
        for mark, name in _LOGS.items():
            if glob.glob(mark, root_dir=folder):
                raise ValueError(
                    f"{folder} is a {name} table, whose files may hold rows that were removed. "
                    "Open it with Polars or DuckDB, and pass that lazy table or save it as Parquet."
                )


def partition_keys(
    pattern: FilePath, paths: Sequence[Path]
) -> list[dict[str, tuple[str | None, Kind]]]:
    """For each file, the text and kind of each folder called key=value that the pattern spans."""
    given = Path(pattern).expanduser().absolute()
    fixed = (
        given.parts
        if given.exists()
        else [*takewhile(lambda part: not glob.has_magic(part), given.parts)]
    )
    found = []
    for path in paths:
        pairs = (name.partition("=") for name in path.parts[len(fixed) : -1])
        found.append({unquote(key): unquote(value) for key, mark, value in pairs if key and mark})
    keys: list[dict[str, tuple[str | None, Kind]]] = [{} for _ in paths]
    for name in dict.fromkeys(name for own in found for name in own):
        values = [None if own.get(name, _BLANK) == _BLANK else own[name] for own in found]
        kind = _kind({value for value in values if value is not None})
        for own, value in zip(keys, values, strict=True):
            own[name] = value, kind
    return keys


def _kind(values: set[str]) -> Kind:
    """A key holds numbers if all its values are plain ones: 7, but not 007."""
    if all(map(WHOLE_NUMBER.fullmatch, values)):
        return "integer"
    return "float" if all(map(FRACTION.fullmatch, values)) else "category"
