"""`fastreg predict`. The output has a line for every row, so that it lines up with the input."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from fastreg.cli.printing import csv_cell
from fastreg.cli.reading import only, open_source, require_output
from fastreg.cli.saved import fitted_steps, last_step_rows, matching_source
from fastreg.data.block import Block
from fastreg.data.inputs.table_source import TableSource
from fastreg.data.source import Source
from fastreg.data.tables.labels import Encoded, plain
from fastreg.data.tables.table import Request
from fastreg.data.views.basic import InMemory
from fastreg.estimators.intervals import intervals_of
from fastreg.estimators.new_rows import UNUSED
from fastreg.inference.intervals import Intervals
from fastreg.store.atomic import replacing


def _columns(model: Any, proba: bool) -> tuple[list[str], Callable[[Source], list[Any]]]:
    """The header, and a function from rows to the text of each column."""
    if proba and not hasattr(model, "predict_proba"):
        raise ValueError(
            "--proba needs a model from --model logistic, or sgd-classifier with --loss log_loss."
        )
    if not is_classifier(model):
        k = len(np.atleast_2d(model.coef_[0] if hasattr(model, "groups_") else model.coef_))
        header = ["prediction"] if k == 1 else [f"prediction_{t + 1}" for t in range(k)]
        return header, lambda X: _as_text(model.predict(X).reshape(-1, k))
    labels = np.array([csv_cell(label) for label in model.classes_.tolist()], object)

    def classified(X: Source) -> list[Any]:
        best = labels[model.classes_.searchsorted(model.predict(X))]
        return [best, *(_as_text(model.predict_proba(X)) if proba else [])]

    return ["prediction", *(labels if proba else [])], classified


def _as_text(numbers: np.ndarray) -> list[Any]:
    return [map(repr, column) for column in numbers.T.tolist()]


def _intervals(model: Any, options: Namespace) -> Intervals | None:
    if options.interval is None:
        if options.level:
            raise ValueError("--level has no effect without --interval. Add that, or leave it out.")
        return None
    if hasattr(model, "groups_"):
        raise ValueError("--interval cannot be combined with a model for each group.")
    return intervals_of(model, options.level or 0.95, options.interval)


def _lines(source: Source, steps: list[Any], options: Namespace) -> Iterator[list[str]]:
    """The output, a block at a time. The header comes with the first, in case that fails."""
    rows = last_step_rows(source, steps, UNUSED)
    header, columns = _columns(steps[-1], options.proba)
    header += ["low", "high"] if (intervals := _intervals(steps[-1], options)) else []
    pending, skipped = [",".join(header)], '""' + "," * (len(header) - 1)

    def of_block(block: Block) -> tuple[Any, list[str]]:
        cells = columns(InMemory(rows, [block]))
        cells += _as_text(intervals.of_block(block)) if intervals else []
        return block.origin, list(map(",".join, zip(*cells, strict=True)))

    done = 0
    for origin, found in rows.map(of_block):
        if (span := origin[-1] + 1 - done) > len(found):
            spread = np.full(span, skipped, object)
            spread[np.asarray(origin) - done] = found
            found = spread.tolist()
        yield pending + found
        pending, done = [], done + span
    yield [skipped] * ((source.n_given or done) - done)


def _kept(options: Namespace) -> Iterator[Iterable[str]]:
    """The header of the columns to copy, and then each row. They may hold anything, or nothing."""
    source = open_source(only(options, missing="drop"), options.keep)
    assert isinstance(source, TableSource)
    yield options.keep
    wanted = dict.fromkeys(source.design.features, True)
    for batch in source.design.table.batches(Request(wanted, wanted, 2**15)):
        yield from zip(*(_as_cells(batch.frame.labels(j)) for j in wanted), strict=True)


def _as_cells(column: Encoded) -> list[str]:
    texts = [
        str(plain(label) if column.labels.dtype.kind == "M" else label) for label in column.labels
    ]
    return list(np.array([*texts, ""], object)[column.codes])


def _beside(kept: Iterator[Iterable[str]], blocks: Iterable[list[str]]) -> Iterator[list[str]]:
    for lines in blocks:
        yield [",".join([*map(csv_cell, next(kept)), line]) for line in lines]


def run(options: Namespace) -> None:
    if options.out:
        if options.out.lower().endswith((".npy", ".npz", ".parquet", ".xlsx", ".gz", ".zst")):
            raise ValueError(
                f"Predictions are plain CSV. Give --out a .csv name, not {options.out}."
            )
        require_output(options, options.model)
    steps = fitted_steps(options)
    blocks = _lines(matching_source(options, steps[0]), steps, options)
    if options.keep:
        blocks = _beside(_kept(options), blocks)
    with replacing(options.out) if options.out else nullcontext(sys.stdout.buffer) as file:
        for lines in filter(None, blocks):
            file.write(("\n".join(lines) + "\n").encode(errors="backslashreplace"))
