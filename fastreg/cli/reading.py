"""The Source that the command's flags describe."""

import json
import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from fastreg.data.files.npy import levels_file
from fastreg.data.files.read import matching_files, read
from fastreg.data.source import Source
from fastreg.data.tables.columns import Column, Selection, listed
from fastreg.store.atomic import require_writable

DIALECT = "delimiter", "decimal", "encoding", "skip", "header"
# The flags that name one column, with the name of its values in a Source.
BESIDE = {"weight": "sample_weight", "offset": "offset", "exposure": "exposure", "by": "group"}
_CLUSTERS = "cluster", "second cluster"


def is_npy(file: str) -> bool:
    return file.lower().endswith(".npy")


def names_file(file: str | Path) -> Path:
    """Where `convert` keeps the column names of a .npy file."""
    return Path(file).expanduser().with_suffix(".columns.json")


def has_names(file: str) -> bool:
    return not is_npy(file) or names_file(file).is_file()


def _npy_names(file: str) -> list[str]:
    path = names_file(file)
    try:
        names = json.loads(path.read_bytes())
    except ValueError:
        names = None
    valid = isinstance(names, list) and all(isinstance(name, str) for name in names)
    if not valid or len(names) != read(file).n_features:
        raise ValueError(f"{path} does not list the columns of {file}. Correct it or remove it.")
    return names


def second_file(words: list[str] | str | None) -> str | None:
    given = listed(words)
    return given[0] if len(given) == 1 and is_npy(given[0]) else None


def _read(
    options: Namespace, target: Any, features: Any, beside: dict[str, Any], **more: Any
) -> Source:
    extras, settings = dict(beside), {name: getattr(options, name) for name in DIALECT}
    settings |= {name: extras.pop(name, None) for name in ("offset", "exposure")} | more
    weight = extras.pop("sample_weight", None)
    return read(
        options.file, target, features, weight, extras=extras, missing=options.missing, **settings
    )


def _read_npy(options: Namespace, features: list[str] | None, beside: dict[str, str]) -> Source:
    """Here a column may be given by its number, and a target or weight by a second file."""
    file = options.file
    names = _npy_names(file) if has_names(file) else []
    header = names or range(read(file).n_features)

    def columns(words: Any) -> list[Column]:
        return [w if w in names or not re.fullmatch(r"-?\d+", w) else int(w) for w in listed(words)]

    y_file = second_file(options.target)
    found = Selection(
        columns(features) or None,
        [] if y_file else columns(options.target),
        {role: columns(word)[0] for role, word in beside.items() if not second_file(word)},
        columns(options.drop),
    ).among(header, file)
    categorical: list[Column] = []
    if named := [word for word in listed(options.categorical) if word != "auto"]:
        categorical += Selection(columns(named), [], {}, []).among(header, file).features
    target, parts = found.targets or y_file, {**beside, **found.beside}
    source = _read(options, target, found.features, parts, categorical=categorical)
    if names:
        source.feature_names = np.array(names, object)[found.features]
    return source


def open_source(options: Namespace, features: list[str] | None) -> Source:
    beside = {role: word for name, role in BESIDE.items() if (word := getattr(options, name))}
    if len(clusters := listed(options.cluster)) > len(_CLUSTERS):
        raise ValueError(f"--cluster takes one or two columns, not {len(clusters)}.")
    beside |= zip(_CLUSTERS, clusters, strict=False)
    if is_npy(options.file):
        source = _read_npy(options, features, beside)
    else:
        categorical = "auto" if options.categorical == ["auto"] else options.categorical
        source = _read(
            options, options.target, features, beside, drop=options.drop, categorical=categorical
        )
    return source.configured(options.n_jobs, sys.stderr.isatty() and not options.quiet)


def only(options: Namespace, **flags: Any) -> Namespace:
    """The same file and dialect, with these flags alone to say what each column is."""
    parts = dict.fromkeys((*BESIDE, "target", "cluster", "drop", "categorical"))
    return Namespace(**vars(options) | parts | flags)


def _input_files(options: Namespace) -> Iterator[Path]:
    """Every file that the flags may have the command read. A column's name may be a .npy file's."""
    columns = (listed(getattr(options, name)) for name in ("target", "cluster", *BESIDE))
    for pattern in filter(None, chain([options.file], *columns)):
        with suppress(OSError, ValueError):  # no file, or one that the reader will refuse
            for file in matching_files(pattern):
                yield from (file, names_file(file), levels_file(file))


def require_output(options: Namespace, *more_inputs: str) -> None:
    """Raise if --out cannot be written, or is an input under any name, before the work begins."""
    require_writable(options.out)
    if not (out := Path(options.out).expanduser()).exists():
        return
    for file in chain(_input_files(options), (Path(name).expanduser() for name in more_inputs)):
        if file.exists() and out.samefile(file):
            raise ValueError(
                f"--out would overwrite {file}, which is being read. Name another file."
            )
