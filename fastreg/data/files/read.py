"""`read`: a Source over .npy, CSV and Parquet files."""

import glob
import os
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fastreg.data.design.survey import is_auto
from fastreg.data.files.file import File
from fastreg.data.files.npy import NpyFile
from fastreg.data.files.source import FileSource
from fastreg.data.inputs.arrays import NO_EXTRAS, with_offset
from fastreg.data.source import Source
from fastreg.data.tables.columns import Column, Selection, listed
from fastreg.messages import option

FilePath = str | os.PathLike[str]


def read(
    path: FilePath,
    target: Column | FilePath | Sequence[Column] | None = None,
    features: Sequence[Column] | None = None,
    weight: Column | FilePath | None = None,
    *,
    offset: Column | FilePath | None = None,
    exposure: Column | FilePath | None = None,
    extras: Mapping[str, Column | FilePath] = NO_EXTRAS,
    drop: Sequence[Column] | None = None,
    categorical: Column | Sequence[Column] | None = None,
    missing: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip: int | None = None,
    header: bool | None = None,
) -> Source:
    """A Source over a local file, a folder of Parquet files, or the files that match a glob.

    Files are read in the order of their names. Subfolders called key=value give columns.

    Parameters
    ----------
    target, weight, offset : column name or number
        `target` may be a list. With .npy files, each may be the path of a second file.
    exposure : column name or number
        Positive numbers, such as years insured, whose logarithms are the offset.
    extras : dict
        Columns of labels, given like `weight`, such as {"cluster": "firm"}.
    features, drop : lists of column names or numbers
        By default the features are all columns that have no other part, but for stored row labels
        and those in `drop`.
    categorical : "auto", or a list of column names or numbers
        Features whose levels each get a coefficient. "auto" takes all text, also in a list.
    missing : "raise", "drop" or "impute"
        What a blank or NaN does: raise, skip its row, or take the feature's mean in the training
        rows, or a level of its own. By default it raises, unless the model was fitted by imputing.
    delimiter, decimal, encoding, skip
        For CSV: the separator, the decimal mark, the text encoding, and the number of lines above
        the header. The separator and those lines are found unless they are given.
    header : bool, optional
        For CSV: whether the first row holds names. Needed only where numbers may be names.
    """
    if missing not in (None, "raise", "drop", "impute"):
        raise ValueError(f"missing must be 'raise', 'drop' or 'impute', not {missing!r}.")
    paths = matching_files(path)
    given = {
        "delimiter": delimiter,
        "decimal": decimal,
        "encoding": encoding,
        "skip": skip,
        "header": header,
    }
    dialect = {name: value for name, value in given.items() if value is not None}
    kinds = {_kind(file) for file in paths}
    if len(kinds) > 1:
        raise ValueError(f"{path} matches {' and '.join(sorted(kinds))} files. Narrow the pattern.")
    if dialect and kinds != {"CSV"}:
        raise ValueError(f"{', '.join(dialect)}: only for CSV files, which {path} is not.")
    if offset is not None and exposure is not None:
        raise ValueError(f"Give {option('offset')} or {option('exposure')}, not both.")
    beside = with_offset(extras, offset if exposure is None else exposure)
    if listed(weight):
        beside["sample_weight"] = weight
    for role, column in beside.items():
        if len(listed(column)) != 1:
            raise ValueError(f"{role.removeprefix('sample_')} must be one column, not {column!r}.")
        [beside[role]] = listed(column)
    chosen = None if features is None else listed(features)
    wanted = Selection(chosen, listed(target), beside, listed(drop))

    files: Sequence[File]
    if kinds == {"npy"}:
        files = arrays = _arrays(paths, wanted)
        stored = [j for array in arrays for j in array.levels if j in array.features]
        is_plain = not (stored or listed(categorical)) and exposure is None
        if len(arrays) == 1 and is_plain and missing in (None, "raise"):
            return arrays[0].source
    else:
        files, stored = _tables(path, paths, wanted, dialect, "CSV" in kinds), []
    named = listed(categorical)
    auto = is_auto(categorical) or ("auto" in named and "auto" not in files[0].header)
    named = _features(files[0], [column for column in named if not (auto and is_auto(column))])
    files = [file.changed(has_exposure=exposure is not None) for file in files]
    return FileSource(files, missing, [*named, *stored], auto)


def is_csv(path: FilePath) -> bool:
    return _kind(matching_files(path)[0]) == "CSV"


def _features(file: File, columns: list[Column]) -> list[Column]:
    """These columns of the file, as its features are called."""
    if not columns:
        return []
    own = Selection([*file.features], [], {}, []).among(file.header, file.path).features
    called = dict(zip(own, file.features, strict=True))
    found = Selection(columns, [], {}, []).among(file.header, file.path).features
    for j in found:
        if j not in called:
            raise ValueError(
                f"Column {file.header[j]!r} of {file.path} is no feature. Take it out of "
                f"{option('categorical')}."
            )
    return [called[j] for j in found]


def _arrays(paths: list[Path], wanted: Selection) -> list[NpyFile]:
    """Their columns have no names, so a name is that of a second file."""
    given = {"y": wanted.targets[0]} | wanted.beside if len(wanted.targets) == 1 else wanted.beside
    files = {
        role: _second_files(name, len(paths))
        for role, name in given.items()
        if isinstance(name, str | os.PathLike)
    }
    wanted = wanted._replace(
        targets=[] if "y" in files else wanted.targets,
        beside={role: column for role, column in wanted.beside.items() if role not in files},
    )
    return [
        NpyFile(path, wanted, {role: found[i] for role, found in files.items()})
        for i, path in enumerate(paths)
    ]


def _tables(
    given: FilePath, paths: list[Path], wanted: Selection, dialect: dict[str, Any], csv: bool
) -> Sequence[File]:
    if not find_spec("pyarrow"):
        raise ImportError(
            "Reading CSV and Parquet files needs fastreg's `tables` extra: pip install pyarrow"
        )
    from fastreg.data.files.csv import CsvFile, Dialect
    from fastreg.data.files.folder import partition_keys
    from fastreg.data.files.parquet import ParquetFile
    from fastreg.data.files.tables import Table, choose_columns

    tables: Sequence[Table]
    if csv:
        tables = [CsvFile(path, Dialect(**dialect), wanted) for path in paths]
    elif (folder := Path(given).expanduser().absolute()).is_dir():
        tables = list(map(ParquetFile, paths, partition_keys(folder, paths)))
    else:
        tables = [ParquetFile(path, {}) for path in paths]
    choose_columns(tables, wanted)
    return tables


def matching_files(pattern: FilePath) -> list[Path]:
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
    if found := sorted(filter(_is_parquet, found)):
        return found
    raise IsADirectoryError(
        f"{folder} is a folder that holds no Parquet file. Name its files, as in '{folder}/*.csv'."
    )


def _is_parquet(path: Path) -> bool:
    if path.suffix.lower() in (".parquet", ".parq", ".pq"):
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _second_files(column: FilePath, count: int) -> list[Path]:
    try:
        found = matching_files(column)
    except FileNotFoundError:
        raise FileNotFoundError(
            f"No file matches {column}. The columns of a .npy file have no names: give a column's "
            "number, or the path of a second .npy file."
        ) from None
    if len(found) != count:
        raise ValueError(f"{column} matches {len(found)} files, but X is in {count}.")
    return found


def _kind(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(6)
    if start == b"\x93NUMPY" or path.suffix.lower() == ".npy":
        return "npy"
    if start.startswith(b"PK\x03\x04"):
        raise ValueError(
            f"{path} is a zip archive, such as .xlsx or .npz. Unpack it, or save its table as CSV, "
            "Parquet or .npy."
        )
    return "Parquet" if _is_parquet(path) else "CSV"
