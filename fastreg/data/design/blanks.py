"""Cells that a model cannot take as they are: the rows that they drop, and the errors for them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from fastreg.data.block import Index
from fastreg.data.design.design import Design
from fastreg.data.design.terms import Category, Term
from fastreg.data.tables.columns import Column
from fastreg.data.tables.frames import NotNumbers
from fastreg.data.tables.labels import blanks
from fastreg.data.tables.table import Batch
from fastreg.messages import option


def is_dropped(design: Design, terms: Sequence[Term], batch: Batch, rows: slice) -> np.ndarray:
    """For each of these rows, whether a blank leaves it out. Under "impute" only y's does."""
    found = np.zeros(rows.stop - rows.start, bool)
    if not design.may_drop:
        return found
    drops = design.missing == "drop"
    for term in terms if drops else ():
        found |= term.blanks(batch.frame, rows)
    for role in design.roles if drops else ["y"]:
        for term in design.role_terms[role]:
            found |= term.blanks(batch.frame, rows)
        if np.shape(batch.arrays.get(role, 0)):
            found |= (
                blanks(np.asarray(batch.arrays[role][rows])).reshape(len(found), -1).any(axis=1)
            )
    return found


def explain_cells(design: Design, batch: Batch, rows: Index) -> None:
    """Raise at the first infinity in these rows, or the first blank that will not be filled."""
    numbers = np.arange(batch.frame.shape[0])[rows]
    roles = (term for own in design.role_terms.values() for term in own)
    for term in *design.terms, *roles:
        is_filled = design.missing == "impute" and term in design.terms
        for j, as_labels in term.wanted.items():
            column = design.table.header[j]
            values = None if as_labels else batch.frame.numbers(j, rows)
            own = next((f for f in getattr(term, "factors", ()) if f.column == j), term)
            blank = own.blanks(batch.frame, rows) if values is None else np.isnan(values)
            for row in () if values is None else numbers[np.isinf(values)][:1]:
                raise ValueError(
                    f"There is an infinity in {batch.place(column, row)}. Correct it, or leave "
                    "it blank."
                )
            if values is not None and (j,) == design.roles.get("exposure"):
                for row in np.flatnonzero(values <= 0)[:1]:
                    raise ValueError(
                        f"The exposure is {values[row]:g} in {batch.place(column, numbers[row])}, "
                        "but it must be above 0. Correct it, or leave out that row."
                    )
            if blank.any() and not is_filled:
                place = batch.place(column, numbers[blank.argmax()])
                remedy = _remedy(design, term, column, len(blank) > 1 and bool(blank.all()))
                raise ValueError(f"A value is missing (blank or NaN) in {place}. {remedy}")


def _remedy(design: Design, term: Term, column: Column, is_empty: bool) -> str:
    skip = f"skip incomplete rows with {option('missing', 'drop')}"
    if term not in design.terms:
        return (
            "Only features are imputed. " * (design.missing == "impute") + f"Fill it in, or {skip}."
        )
    if is_empty and design.table.is_file:
        return f"So are the cells below it: leave it out with {option('drop', [column])}."
    remedy = f"Fill it in, {skip}, or fit with {option('missing', 'impute')}."
    if isinstance(term, Category) and not design.table.is_typed:
        remedy += f" If NA is a label, fit with {option('categorical', [column])}."
    return remedy


def _remedy_for_text(design: Design, column: Column) -> str:
    """What to do about a column that should hold numbers and does not."""
    header = design.table.header
    if column in (text := [header[j] for j in design.numeric if design.holds_labels(j)]):
        how = f" with {option('drop', text)}" * design.table.is_file
        levels = option("categorical", text)
        return f"Correct it, fit it as levels with {levels}, or leave it out{how}."
    if column in [header[j] for j in design.roles.get("y", ()) if design.holds_labels(j)]:
        return "Correct it, or use a classifier if these are labels."
    return "Correct it, or leave it blank."


@contextmanager
def advised(design: Design) -> Iterator[None]:
    """Gives text among numbers the remedy that suits the format and the column's role."""
    try:
        yield
    except NotNumbers as error:
        cause, _, column, text = error.args
        remedy = design.table.advice(text) or _remedy_for_text(design, column)
        raise NotNumbers(cause, remedy, column, text) from None
