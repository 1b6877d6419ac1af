"""`fastreg show`: a saved model's table, or its SQL."""

import math
import sys
from argparse import Namespace
from typing import Any

from sklearn.pipeline import make_pipeline

from fastreg.cli.printing import as_json, csv_cell, printable
from fastreg.cli.saved import fitted_steps, matching_source
from fastreg.estimators.fitted_terms import require_linear
from fastreg.estimators.rating import exposures_for, outputs_of, table_columns
from fastreg.messages import table_lines
from fastreg.sql import to_sql

Table = dict[str, list[Any]]


def _is_empty(cell: Any) -> bool:
    return cell == "" or (isinstance(cell, float) and math.isnan(cell))


def _as_csv(table: Table) -> str:
    rows = [list(table), *zip(*table.values(), strict=True)]
    return "\n".join(",".join("" if _is_empty(c) else csv_cell(c) for c in row) for row in rows)


def _as_text(table: Table) -> str:
    """Without the columns that are empty. A relativity stands for its effect."""

    def text(cell: Any, name: str) -> str:
        if _is_empty(cell) or not isinstance(cell, float):
            return "" if _is_empty(cell) else printable(cell)
        return f"{cell:.15g}" if name == "x" else f"{cell + 0.0:.6g}"

    spare = ("low", "high") if "relativity" in table else ()
    columns = [
        [name.removeprefix("relativity_"), *(text(cell, name) for cell in cells)]
        for name, cells in table.items()
        if name not in spare and not all(map(_is_empty, cells))
    ]
    return "\n".join(map(str.rstrip, table_lines(list(zip(*columns, strict=True)))))


def _sql(model: Any, options: Namespace) -> str:
    outputs = model.classes_.tolist() if hasattr(model, "classes_") else outputs_of(model)
    output = {str(own): own for own in outputs}.get(options.output, options.output)
    exposure = 1.0 if options.exposure == "1" else options.exposure
    return to_sql(
        model, proba=options.proba, output=output, offset=options.offset, exposure=exposure
    )


def run(options: Namespace) -> None:
    if not options.sql and (options.proba or options.output is not None):
        raise ValueError("--proba and --output choose what --sql computes. Add --sql.")
    if options.sql and options.file:
        raise ValueError("--sql reads no rows. Leave out FILE.")
    if not (options.sql or options.file) and (options.weight or options.offset or options.exposure):
        raise ValueError("--weight, --offset and --exposure name columns of FILE. Give one.")
    *earlier, model = fitted_steps(options)
    require_linear(make_pipeline(*earlier, model) if earlier else model, "fastreg show")
    if options.sql:
        return _write(_sql(model, options))
    rows = matching_source(options, model) if options.file else None
    columns = table_columns(model, exposures_for(model, rows, None, None))
    table = {name: values.tolist() for name, values in columns.items()}
    if options.json:
        cells = zip(*table.values(), strict=True)
        print(as_json({"table": [dict(zip(table, row, strict=True)) for row in cells]}))
    elif options.csv:
        _write(_as_csv(table))
    else:
        print(_as_text(table))


def _write(text: str) -> None:
    """In UTF-8, whatever the terminal's encoding: an escape would spell another label."""
    sys.stdout.buffer.write(f"{text}\n".encode(errors="backslashreplace"))
