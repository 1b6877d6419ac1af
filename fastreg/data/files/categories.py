"""The categories of a file. In a CSV file every label is text, which this matches to levels."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastreg.data.block import Index
from fastreg.data.design.coding import Coding
from fastreg.data.design.levels import Levels
from fastreg.data.design.survey import Survey
from fastreg.data.files.layout import BLANKS
from fastreg.data.tables.frames import Kind, Table
from fastreg.data.tables.labels import BLANK, Encoded, encode, plain, sort_of
from fastreg.messages import option

BLANK_WORDS = frozenset([*BLANKS, "NaN", "nan"])
_PLAIN_NUMBER = re.compile(r"(0|-?[1-9]\d{0,14})(\.0)?|-?(0|[1-9]\d{0,6})\.\d{0,7}[1-9]", re.ASCII)
_DECIMAL_COMMA = re.compile(r"holds '[+-]?\d+,\d+'")
_FRACTION = re.compile(r"-?\d+\.\d*")


class BatchTable(Table):
    """The features of one batch: its numbers side by side, and its labels."""

    def __init__(
        self,
        X: np.ndarray,
        labels: dict[int, Encoded],
        kinds: Sequence[Kind],
        names: np.ndarray | None,
        is_typed: bool,
    ) -> None:
        self.values, self.shape, self.names = X, (len(X), len(kinds)), names
        self._labels, self._kinds, self.is_typed = labels, kinds, is_typed
        numeric = (j for j in range(len(kinds)) if j not in labels)
        self._places = {j: place for place, j in enumerate(numeric)}

    def kinds(self) -> list[Kind]:
        return list(self._kinds)

    def numbers(self, column: int, rows: Index) -> np.ndarray:
        return self.values[rows, self._places[column]]

    def labels(self, column: int, rows: Index = slice(None)) -> Encoded:
        whole = self._labels[column]
        return whole._replace(codes=whole.codes[rows])


@dataclass(frozen=True, eq=False, kw_only=True)
class FileSurvey(Survey):
    """It knows what the Source knows: whether blanks are a level, and what text may be numbers."""

    imputes: bool
    spelt: Collection[int]  # columns whose labels are numbers, if all of them look it

    def coding(self, blanks: bool = False) -> Coding | None:
        try:
            coding = super().coding(self.imputes)
        except ValueError as error:
            if self.is_typed or not _DECIMAL_COMMA.search(str(error)):
                raise
            remedy = f"If ',' is the decimal mark, pass {option('decimal', ',')}."
            raise ValueError(f"{error} {remedy}") from None
        if coding is None:
            return None
        levels = {j: _parsed(own) if j in self.spelt else own for j, own in coding.levels.items()}
        return replace(coding, levels=levels)


def _parsed(levels: Levels) -> Levels:
    """As numbers, like those of a DataFrame of the same file, unless a spelling would be lost."""
    if levels.labels.tolist() == ["False", "True"]:
        return replace(levels, labels=np.array([False, True]))
    if not (len(levels.labels) and all(map(_PLAIN_NUMBER.fullmatch, levels.labels))):
        return levels
    numbers = encode(levels.labels.astype(np.float64))
    if len(distinct := np.unique(numbers.labels[numbers.codes])) < len(levels.labels):
        return levels
    return replace(levels, labels=distinct)


def as_spelt(coding: Coding) -> Coding:
    """The same features, with each level that is no text as a CSV file spells it."""

    def spelt(levels: Levels) -> Levels:
        if sort_of(levels.labels) == "text":
            return levels
        if levels.labels.dtype.kind == "f":
            text = [np.format_float_positional(label, trim="-") for label in levels.labels]
        else:
            text = [str(plain(label)) for label in levels.labels]
        return replace(levels, labels=np.array(text, object))

    return replace(coding, levels={j: spelt(levels) for j, levels in coding.levels.items()})


def without_last_zeros(column: Encoded) -> Encoded:
    """7.0 is the number 7, and 2.50 is 2.5. But 007 is no level of numbers."""
    text = [t.rstrip("0").rstrip(".") if _FRACTION.fullmatch(t) else t for t in column.labels]
    return column._replace(labels=np.array(text, object))


def blanked(column: Encoded, words: Collection[str]) -> Encoded:
    """With the rows that hold one of these words as blanks."""
    is_blank = np.array([label in words for label in column.labels], bool)
    if not is_blank.any():
        return column
    renumbered = np.append(np.where(is_blank, BLANK, np.cumsum(~is_blank) - 1), BLANK)
    return Encoded(renumbered.astype(column.codes.dtype)[column.codes], column.labels[~is_blank])
