"""A column of labels from NumPy, pandas, Polars or Arrow, as a dictionary and a code for each row.

Whatever made the column, labels come out in one of three sorts: text as an object array of `str`,
numbers (as integers if they are whole), or dates and durations. Text stays as it was typed, but for
the spaces around it and Unicode's composed form.
"""

import datetime
import re
import unicodedata
from collections.abc import Set
from contextlib import suppress
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.storage.base import frozen
from fastreg.kernels.coded import add_counts

BLANK = -1
_MANY_CODES = 2**15  # fewer are not worth compiling a kernel for
BLANK_WORDS = frozenset(["NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan"])
WHOLE_NUMBER = re.compile(r"0|-?([1-9]\d{0,17}|[1-8]\d{18})", re.ASCII)  # that fits an int64
FRACTION = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d*)?([eE][-+]?\d+)?", re.ASCII)


class Encoded(NamedTuple):
    """Row i holds `labels[codes[i]]`, or is `BLANK`. Some labels may have no row."""

    codes: np.ndarray  # signed integers
    labels: np.ndarray  # distinct
    declared: bool = False  # whether the column's dtype lists the labels, in this order
    untyped: bool = False  # whether they are text only because their format has no types

    def without(self, words: Set[str]) -> "Encoded":
        """The same column, in which these words are blanks."""
        if words.isdisjoint(self.labels.tolist()):
            return self
        is_blank = np.array([label in words for label in self.labels], bool)
        renumbered = np.where(is_blank, BLANK, np.cumsum(~is_blank) - 1)
        return self.through(self._replace(codes=renumbered, labels=self.labels[~is_blank]))

    def through(self, dictionary: "Encoded") -> "Encoded":
        """The same rows with other labels. `dictionary` has a row for each of the present ones."""
        if np.array_equal(dictionary.codes, np.arange(len(dictionary.codes))):
            return dictionary._replace(codes=self.codes)
        places = _narrow(np.append(dictionary.codes, BLANK), len(dictionary.labels))
        return dictionary._replace(codes=places.take(self.codes))

    def decoded(self) -> np.ndarray:
        """The label of each row. A blank is None."""
        has_blanks = self.codes.min(initial=0) == BLANK
        return (np.array([*self.labels, None], object) if has_blanks else self.labels)[self.codes]

    def counts(self) -> np.ndarray:
        """The rows of each label, and last those that are blank."""
        n = len(self.labels) + 1
        if len(self.codes) < _MANY_CODES:
            return np.bincount(self.codes % np.intp(n), minlength=n)
        add_counts(frozen(self.codes), counts := np.zeros((n, 4 if n < 1024 else 1), np.int64))
        return counts.sum(axis=1)


def maker_of(value: Any) -> str:
    """The library that defines this value's class, or the class that it extends or stands for."""
    makers = (kind.__module__.partition(".")[0] for kind in value.__class__.__mro__)
    return next((name for name in makers if name in _ENCODERS), "numpy")


def encode(column: Any, name: str = "The column") -> Encoded:
    """The labels of a column. None, NaN, NaT and empty text are blanks."""
    try:
        found = _ENCODERS[maker_of(column)](column)
    except (NotImplementedError, TypeError) as error:  # lists and records cannot be hashed
        raise ValueError(f"{name} holds no single labels ({error}). Convert or drop it.") from None
    labels = _of_one_sort(found.labels, name)
    if labels.dtype != object or not len(labels):
        return found._replace(labels=labels)
    found = found._replace(labels=labels, untyped=not isinstance(found.labels[0], str | bytes))
    texts = labels.tolist()
    joined = "\0".join(texts)
    is_stripped = joined.split(None, 1) == [joined] or list(map(str.strip, texts)) == texts
    if is_stripped and all(texts) and unicodedata.is_normalized("NFC", joined):
        return found  # so a category dtype's own codes are used in place
    merged = _from_objects(np.array(list(map(tidy, texts)), object))
    return found.through(found._replace(codes=merged.codes, labels=merged.labels))


def tidy(text: str) -> str:
    """The text without the spaces around it, in Unicode's composed form."""
    return text.strip() if text.isascii() else unicodedata.normalize("NFC", text.strip())


def value_of(text: str) -> Any:
    """The number, truth value or time that an untyped cell spells, or else its text: 007 stays."""
    if WHOLE_NUMBER.fullmatch(text):
        return int(text)
    if FRACTION.fullmatch(text):
        return float(text)
    with suppress(ValueError):
        return datetime.datetime.fromisoformat(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def blanks(values: np.ndarray) -> np.ndarray:
    """Where there is NaN, NaT, None, pandas' NA or empty text."""
    if values.dtype.kind not in "OUT":
        return values != values
    cells = values.ravel().tolist()
    if not any(map(_is_blank, set(cells))):
        return np.zeros(values.shape, bool)
    return np.array(list(map(_is_blank, cells))).reshape(values.shape)


def sort_of(labels: np.ndarray) -> str:
    return {"O": "text", "M": "dates", "m": "durations"}.get(labels.dtype.kind, "numbers")


def plain(label: Any) -> Any:
    """A label as a message or a name shows it."""
    if isinstance(label, np.datetime64):
        return str(np.datetime_as_string(label, "auto"))
    if isinstance(label, np.timedelta64):
        return str(label)
    return label.item() if isinstance(label, np.generic) else label


def reads_as_number(label: Any) -> bool:
    try:
        float(label)
    except (TypeError, ValueError):
        return False
    return True


def _of_one_sort(labels: np.ndarray, name: str) -> np.ndarray:
    if labels.dtype.kind in "UST":
        return (labels.astype(str) if labels.dtype.kind == "S" else labels).astype(object)
    if labels.dtype == object:
        labels = _unboxed(labels, name)
    return as_whole(labels)  # one blank makes floats of a column of integers


def as_whole(values: np.ndarray) -> np.ndarray:
    """Integers for floats that are all exactly whole, so that the label 1 is not called 1.0."""
    if values.dtype.kind == "f" and (np.abs(values) < 2**53).all():
        return whole if ((whole := values.astype(np.int64)) == values).all() else values
    return values


def _unboxed(labels: np.ndarray, name: str) -> np.ndarray:
    kinds = set(map(type, labels))
    if all(issubclass(kind, str) for kind in kinds):
        return labels if kinds <= {str} else np.array([str(label) for label in labels], object)
    if all(issubclass(kind, datetime.date) for kind in kinds):
        return labels.astype("M8[us]")
    if all(issubclass(kind, Real | np.bool_) for kind in kinds):
        unboxed = np.array(labels.tolist())
        if unboxed.dtype != object and unboxed.tolist() == labels.tolist():
            return unboxed
    if all(issubclass(kind, Integral | Decimal) for kind in kinds):  # floats would lose digits
        return np.array([format(Decimal(label), "f") for label in labels], object)
    examples = {type(label): label for label in labels[::-1]}.values()
    raise ValueError(
        f"{name} holds {' and '.join(repr(plain(label)) for label in examples)}, but its labels "
        "must be all text, all numbers or all dates. Correct the cell, or convert them to text."
    )


def _is_blank(label: Any) -> bool:
    if isinstance(label, str):
        return not label.strip()
    # pandas' NA is neither equal nor unequal to itself.
    return label is None or type(label).__name__ == "NAType" or label != label


def _with_blanks(present: np.ndarray, found: Encoded) -> Encoded:
    codes = np.full(len(present), BLANK, found.codes.dtype)
    codes[present] = found.codes
    return found._replace(codes=codes)


def _from_objects(values: np.ndarray) -> Encoded:
    cells = values.tolist()
    distinct = dict.fromkeys(cells, BLANK)
    is_text = set(map(type, distinct)) == {str}  # then the test needs no call in Python
    labels = [*filter(str.strip if is_text else lambda label: not _is_blank(label), distinct)]
    distinct.update(zip(labels, range(len(labels)), strict=True))
    codes = np.fromiter(map(distinct.__getitem__, cells), np.int32, len(cells))
    return Encoded(codes, np.fromiter(labels, object, len(labels)))


def _from_numpy(column: Any) -> Encoded:
    values = np.asarray(column, object if isinstance(column, list | tuple) else None)
    if values.ndim != 1:
        raise ValueError(f"Labels must be one column, not of shape {values.shape}.")
    kind = values.dtype.kind
    if kind in "OUT":
        return _from_objects(values)
    if kind in "fmM" and not (present := values == values).all():
        return _with_blanks(present, _from_numpy(values[present]))
    values = _of_one_sort(values, "")
    if values.dtype.kind in "iu" and len(values):
        low, high = int(values.min()), int(values.max())
        if high - low < len(values) and high < 2**63 - 1:  # counting beats sorting
            return Encoded(np.subtract(values, low, dtype=np.int64), np.arange(low, high + 1))
    labels, codes = np.unique(values, return_inverse=True)
    return Encoded(codes, labels)


def _from_pandas(column: Any) -> Encoded:
    values = getattr(column, "array", column)
    if values.dtype.name == "category":
        return Encoded(values.codes, _pandas_labels(values.categories), True)
    if hasattr(values.dtype, "pyarrow_dtype"):
        return _from_arrow(values.__arrow_array__())
    codes, labels = values.factorize()
    return Encoded(_narrow(codes, len(labels)), _pandas_labels(labels))


def _pandas_labels(labels: Any) -> np.ndarray:
    if labels.dtype.name.startswith(("interval", "period")):  # as from pd.cut
        labels = labels.astype(str)
    return np.asarray(labels.tz_convert(None) if getattr(labels, "tz", None) else labels)


def _from_polars(column: Any) -> Encoded:
    import polars as pl

    declared = column.dtype == pl.Enum
    if column.dtype in (pl.String, pl.Categorical):
        text = column.cast(pl.String)
        column = text.cast(pl.Enum(text.drop_nulls().unique()))
    if column.dtype == pl.Decimal:
        return _from_objects(np.array(column.to_list(), object))
    if column.dtype != pl.Enum:
        found = _from_numpy(column.drop_nulls().to_numpy())
        return _with_blanks(column.is_not_null().to_numpy(), found)
    labels = column.dtype.categories.to_numpy()
    codes = column.to_physical().cast(pl.Int32).fill_null(BLANK).to_numpy()
    return Encoded(_narrow(codes, len(labels)), labels, declared)


def _from_arrow(column: Any) -> Encoded:
    import pyarrow as pa

    if pa.types.is_struct(getattr(column.type, "storage_type", column.type)):
        return _from_objects(_arrow_labels(column))
    codes, dictionary = arrow_codes(column)
    labels = _arrow_labels(dictionary)
    found = Encoded(_narrow(codes, len(labels)), labels, getattr(column.type, "ordered", False))
    own = _from_numpy(labels)  # a dictionary may repeat a label, or hold a blank
    return found.through(own) if own.counts().max() > 1 or own.counts()[BLANK] else found


def arrow_codes(column: Any) -> tuple[np.ndarray, Any]:
    """The place of each row in the dictionary of an Arrow column, and that dictionary."""
    import pyarrow as pa

    if not pa.types.is_dictionary(column.type):
        is_view = pa.types.is_string_view(column.type) or pa.types.is_null(column.type)
        column = (column.cast(pa.large_string()) if is_view else column).dictionary_encode()
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    places = column.indices
    if places.null_count or not pa.types.is_signed_integer(places.type):
        places = places.cast(pa.int32()).fill_null(BLANK)
    return places.to_numpy(), column.dictionary


def _arrow_labels(values: Any) -> np.ndarray:
    storage = getattr(values.type, "storage_type", values.type)
    if [storage.field(i).name for i in range(storage.num_fields)] != ["left", "right"]:
        return values.to_numpy(zero_copy_only=False)
    # pandas stores the intervals of `cut` so. They are spelled as it prints them.
    form = (
        "[{left}, {right})" if getattr(values.type, "closed", "") == "left" else "({left}, {right}]"
    )
    return np.array(
        [ends and form.format(**ends) for ends in values.cast(storage).to_pylist()], object
    )


def _narrow(codes: np.ndarray, n_labels: int) -> np.ndarray:
    """Codes are kept for as long as a fit lasts."""
    return codes.astype(np.min_scalar_type(-n_labels - 1), copy=False)


_ENCODERS = {
    "numpy": _from_numpy,
    "pandas": _from_pandas,
    "polars": _from_polars,
    "pyarrow": _from_arrow,
}
