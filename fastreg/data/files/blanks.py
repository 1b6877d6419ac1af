"""Blank cells: the rows that have none, the error for one, and the means that fill them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastreg.data.block import Block, Index
from fastreg.data.files.file import File, RawRows
from fastreg.data.inputs.arrays import blanks
from fastreg.data.storage.base import Codes
from fastreg.data.tables.columns import Column
from fastreg.data.tables.labels import BLANK
from fastreg.messages import option

_SKIP = f"skip incomplete rows with {option('missing', 'drop')}"
_IMPUTE = f"fit with {option('missing', 'impute')}"


def complete_rows(raw: RawRows) -> Index:
    incomplete = np.zeros(len(raw.X), bool)
    for part in raw.parts[1:] if raw.is_finite else raw.parts:
        incomplete |= blanks(part).any(axis=1)
    for column in raw.labels.values():
        incomplete |= column.codes == BLANK
    return np.flatnonzero(~incomplete) if incomplete.any() else slice(None)


def require_readable(file: File, first_row: int, raw: RawRows, kept: Index, imputes: bool) -> None:
    """Raise at an infinity, and at a blank that will not be filled."""

    def place(column: Column, row: int) -> str:
        return file.place(column, first_row + int(np.arange(len(raw.y))[kept][row]))

    beside = ([column] for column in file.beside.values())
    for part, columns in zip(raw.parts, (None, file.targets, *beside), strict=True):
        if (is_X := columns is None) and raw.is_finite:
            continue
        values = part[kept]
        if is_X and imputes:
            sound = ~np.isinf(values)
        else:
            sound = np.isfinite(values) if values.dtype.kind == "f" else ~blanks(values)
        if sound.all():
            continue
        row, j = divmod(int(sound.argmin()), part.shape[1])
        column = file.features[file.numeric()[j]] if columns is None else columns[j]
        where = place(column, row)
        if not blanks(values[row])[j]:
            raise ValueError(f"There is an infinity in {where}. Correct it, or leave it blank.")
        remedy = f"Fill it in, {_SKIP}, or {_IMPUTE}." if is_X else f"Fill it in, or {_SKIP}."
        if imputes:
            remedy = f"Only features are imputed. {remedy}"
        if is_X and len(part) > 1 and blanks(part[:, j]).all():
            remedy = f"So are the cells below it: leave it out with {option('drop', [column])}."
        raise ValueError(f"A value is missing (blank or NaN) in {where}. {remedy}")
    for j, labels in raw.labels.items():
        if not imputes and (blank := labels.codes[kept] == BLANK).any():
            column, remedy = file.features[j], f"Fill it in, {_SKIP}, or {_IMPUTE}."
            if not file.is_typed:
                remedy += f" If NA is a label, fit with {option('categorical', [column])}."
            raise ValueError(f"A label is missing in {place(column, blank.argmax())}. {remedy}")


class Filled(NamedTuple):
    """For each column of numbers, over its cells that are filled and have weight."""

    weight: np.ndarray
    total: np.ndarray
    least: np.ndarray
    most: np.ndarray

    @classmethod
    def of(cls, block: Block) -> "Filled":
        X = np.asarray(block.X.numbers if isinstance(block.X, Codes) else block.X, np.float64)
        weight = block.full_weight()
        counted = ~np.isnan(X) & (weight > 0)[:, None]
        least = X.min(axis=0, initial=np.inf, where=counted)
        most = X.max(axis=0, initial=-np.inf, where=counted)
        return cls(weight @ counted, weight @ np.where(counted, X, 0.0), least, most)

    def merged(self, other: "Filled") -> "Filled":
        ends = np.minimum(self.least, other.least), np.maximum(self.most, other.most)
        return Filled(self.weight + other.weight, self.total + other.total, *ends)

    def means(self, columns: Sequence[Column]) -> np.ndarray:
        if empty := [columns[j] for j in np.flatnonzero(self.weight == 0).tolist()]:
            raise ValueError(
                f"Column {empty[0]!r} is blank in every row that has weight, so it has no mean to "
                f"impute. Leave it out with {option('drop', empty)}."
            )
        # Rounding must not make a constant column vary.
        return np.clip(self.total / self.weight, self.least, self.most)
