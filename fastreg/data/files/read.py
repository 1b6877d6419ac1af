"""`read`: a Source over files."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fastreg.data.design.categorical import is_auto
from fastreg.data.design.design import Design, checked_missing
from fastreg.data.files.file import Files
from fastreg.data.files.folder import FilePath, matching_files, partition_keys, require_no_log
from fastreg.data.files.formats import format_of
from fastreg.data.files.libsvm import LibsvmSource
from fastreg.data.files.npy import NpyFile
from fastreg.data.inputs.arrays import NO_EXTRAS
from fastreg.data.inputs.held_source import source_of
from fastreg.data.inputs.opening import roles_of
from fastreg.data.inputs.table_source import TableSource
from fastreg.data.source import Source
from fastreg.data.tables.columns import Column, listed
from fastreg.messages import option

_OPTIONS = {  # of the formats that take any
    "CSV": ("delimiter", "decimal", "encoding", "skip", "header"),
    "workbook": ("sheet", "skip", "header"),
}
_LIBRARIES = {"workbook": "fastexcel", "Stata": "pandas"}  # that a format needs beside Arrow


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
    sheet: str | int | None = None,
) -> Source:
    """A Source over a local file, a folder of Parquet files, or the files that match a glob.

    It reads CSV and other text (also in .gz, .bz2, .zst, .xz and .zip), Parquet, Feather, ORC, JSON
    Lines, workbooks, Stata, LIBSVM and .npy. Files are read in the order of their names. Subfolders
    called key=value give columns.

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
        rows, or a level of its own. "impute" skips a row whose target is blank. By default the
        estimator's own `missing` decides.
    delimiter, decimal, encoding, skip
        For CSV: the separator, the decimal mark, the text encoding, and the number of lines above
        the header. The separator and those lines are found unless they are given.
    header : bool, optional
        For CSV: whether the first row holds names. Needed only where numbers may be names.
    sheet : str or int, optional
        For a workbook with several sheets: the name or number of one.
    """
    checked_missing(missing)
    paths = matching_files(path)
    given = {"delimiter": delimiter, "decimal": decimal, "encoding": encoding, "skip": skip}
    given |= {"header": header, "sheet": sheet}
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    kind = _one_format(path, paths, options)
    roles = roles_of(listed(target) or None, listed(weight) or None, offset, exposure, extras)
    roles = {role: listed(columns) for role, columns in roles.items()}
    for role, columns in roles.items():
        if role != "y" and len(columns) != 1:
            raise ValueError(f"{role.removeprefix('sample_')} must be one column, not {columns!r}.")
    if kind == "LIBSVM":
        choices = {"features": features, "drop": drop, "categorical": categorical}
        _refuse_columns(path, roles | {name: v for name, v in choices.items() if listed(v)})
        source = LibsvmSource(paths)
        return source.with_missing(missing) if missing in ("drop", "impute") else source
    dropped, named = listed(drop), listed(categorical)
    files: Sequence[Any]
    if kind == "npy":
        files, roles = _arrays(paths, roles)
    else:
        require_no_log(path, paths)
        columns = [*listed(features), *dropped, *(each for own in roles.values() for each in own)]
        files = _tables(kind, paths, options, {name for name in columns if isinstance(name, str)})
        files = [*map(type(files[0]).with_keys, files, partition_keys(path, paths))]
        dropped = [name for name in dropped if name not in getattr(files[0], "padding", ())]
    table = files[0] if kind == "npy" and len(files) == 1 else Files(files)
    design = Design.of(table, roles, None if features is None else listed(features), dropped)
    auto = is_auto(categorical) or ("auto" in named and "auto" not in table.header.columns)
    declared = {table.header.find(name) for name in named if not (auto and is_auto(name))}
    for j in declared - {*design.features}:
        raise ValueError(
            f"Column {table.header[j]!r} of {table.title} is no feature. Take it out of "
            f"{option('categorical')}."
        )
    declared.update(*(getattr(file, "categories", ()) for file in files))
    design = replace(design, missing=missing, categorical=frozenset(declared), auto=auto)
    return TableSource(design) if missing in ("drop", "impute") else source_of(design)


def options_of(path: FilePath) -> Sequence[str]:
    """The arguments of `read` that say how the format of these files is laid out."""
    return _OPTIONS.get(format_of(matching_files(path)[0]), ())


def _one_format(pattern: FilePath, paths: list[Path], options: dict[str, Any]) -> str:
    kinds = sorted({format_of(path) for path in paths})
    if len(kinds) > 1:
        raise ValueError(f"{pattern} matches {' and '.join(kinds)} files. Narrow the pattern.")
    for name in options.keys() - _OPTIONS.get(kinds[0], ()):
        takers = " and ".join(kind for kind, own in _OPTIONS.items() if name in own)
        raise ValueError(f"{option(name)} is only for {takers} files, which {pattern} is not.")
    return kinds[0]


def _refuse_columns(path: FilePath, given: dict[str, Any]) -> None:
    if given.get("y") in ([0], ["label"], ["target"], ["y"]):
        del given["y"]
    for role in given:
        name = {"y": "target", "sample_weight": "weight"}.get(role, role)
        raise ValueError(
            f"{path} is a LIBSVM file, whose lines hold a target and all the features. Leave out "
            f"{option(name)}."
        )


def _arrays(paths: list[Path], roles: dict[str, Any]) -> tuple[list[NpyFile], dict[str, Any]]:
    """The files, and the roles that are columns. Columns have no names: a name is a file's."""
    beside = {
        role: _second_files(own[0], len(paths))
        for role, own in roles.items()
        if len(own) == 1 and isinstance(own[0], str | os.PathLike)
    }
    files = [
        NpyFile(path, {r: own[i] for r, own in beside.items()}) for i, path in enumerate(paths)
    ]
    return files, {role: own for role, own in roles.items() if role not in beside}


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


def _tables(
    kind: str, paths: list[Path], options: dict[str, Any], named: set[str]
) -> Sequence[Any]:
    for library in "pyarrow", _LIBRARIES.get(kind, "pyarrow"):
        if not find_spec(library):
            raise ImportError(
                f"Reading {kind} files needs fastreg's `tables` extra: pip install {library}"
            )
    from fastreg.data.files import csv, typed

    sheet = options.pop("sheet", None)
    if kind == "workbook":
        from fastreg.data.files.workbook import Workbook

        return [Workbook(path, csv.Dialect(**options), named, sheet) for path in paths]
    if kind == "CSV":
        return [csv.CsvFile(path, csv.Dialect(**options), named) for path in paths]
    return [typed.READERS[kind](path) for path in paths]
