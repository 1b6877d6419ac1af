"""The Source that the command's flags describe."""

import json
import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from fastreg.data import as_source
from fastreg.data.files.folder import matching_files
from fastreg.data.files.npy import levels_file
from fastreg.data.files.read import read
from fastreg.data.formula.formula import Formula
from fastreg.data.inputs.designed import Designed
from fastreg.data.source import Source
from fastreg.data.tables.columns import Column, Header, listed
from fastreg.data.views.clusters import CLUSTERS, TIME
from fastreg.store.atomic import require_writable

DIALECT = "delimiter", "decimal", "encoding", "skip", "header", "sheet"
# The flags that name one column, with the name of its values in a Source.
BESIDE = {"weight": "sample_weight", "offset": "offset", "exposure": "exposure", "by": "group"}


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
    header = Header(names or range(read(file).n_features), file)

    def columns(words: Any) -> list[Column]:
        given = (
            w if w in names or not re.fullmatch(r"-?\d+", w) else int(w) for w in listed(words)
        )
        return [*map(header.find, given)]

    source = _read(
        options,
        second_file(options.target) or columns(options.target),
        columns(features) or None,
        {role: second_file(word) or columns(word)[0] for role, word in beside.items()},
        drop=columns(options.drop),
        categorical=columns([word for word in listed(options.categorical) if word != "auto"]),
    )
    assert isinstance(source, Designed)
    return (
        renamed(source, np.array(names, object)[list(source.design.features)]) if names else source
    )


def renamed(source: Source, names: np.ndarray | None) -> Source:
    """The same table, whose features have these names."""
    if not isinstance(source, Designed):
        return source
    return source.redesigned(replace(source.design, names=names))


def open_source(options: Namespace, features: list[str] | None) -> Source:
    beside = {role: word for name, role in BESIDE.items() if (word := getattr(options, name))}
    if len(clusters := listed(options.cluster)) > len(CLUSTERS):
        raise ValueError(f"--cluster takes one or two columns, not {len(clusters)}.")
    beside |= zip(CLUSTERS, clusters, strict=False)
    beside |= {TIME: options.time} if options.time else {}
    rates = beside.get("exposure") == "1" and beside.pop("exposure")
    if is_npy(options.file):
        source = _read_npy(options, features, beside)
    else:
        categorical = "auto" if options.categorical == ["auto"] else options.categorical
        source = _read(
            options, options.target, features, beside, drop=options.drop, categorical=categorical
        )
    source = as_source(source, exposure=1.0) if rates else source
    return source.configured(options.n_jobs, sys.stderr.isatty() and not options.quiet)


def formula_source(options: Namespace, formula: Formula) -> Source:
    """The file, in which the formula will find its own columns."""
    for name in "features", "drop", "degree":
        if getattr(options, name, None):
            raise ValueError(f"The formula says what the features are. Leave out --{name}.")
    # A column that has a role is no feature, and the others that are never read should not matter.
    roles = (listed(getattr(options, name)) for name in ("target", "cluster", "time", *BESIDE))
    taken = {"auto", *chain(*roles)}
    own = [name for name in (*formula.names[:1], *listed(options.categorical)) if name not in taken]
    return open_source(options, None if is_npy(options.file) else [*dict.fromkeys(own)] or None)


def only(options: Namespace, **flags: Any) -> Namespace:
    """The same file and dialect, with these flags alone to say what each column is."""
    parts = dict.fromkeys((*BESIDE, "target", "cluster", "time", "drop", "categorical"))
    return Namespace(**vars(options) | parts | flags)


def _input_files(options: Namespace) -> Iterator[Path]:
    """Every file that the flags may have the command read. A column's name may be a .npy file's."""
    columns = (listed(getattr(options, name)) for name in ("target", "cluster", "time", *BESIDE))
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
