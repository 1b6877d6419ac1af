"""The Source that streams files one after another."""

import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial, reduce
from typing import Any, Self

import numpy as np

from fastreg.data.block import Block, frozen
from fastreg.data.design.coded_matrix import CodedMatrix
from fastreg.data.design.coding import Coding
from fastreg.data.design.survey import Reason, Survey, candidates, named_columns
from fastreg.data.files import categories as text
from fastreg.data.files.blanks import Filled, require_readable
from fastreg.data.files.categories import BLANK_WORDS, BatchTable, FileSurvey
from fastreg.data.files.file import Batch, File, RawRows
from fastreg.data.files.passes import Part, Passes
from fastreg.data.inputs.arrays import ArraySource, Extras, named
from fastreg.data.source import Loader, Source
from fastreg.data.tables.columns import Column
from fastreg.data.tables.labels import BLANK, sort_of
from fastreg.data.tables.matrices import DenseMatrix, Matrix
from fastreg.data.threads import count_threads, map_in_order
from fastreg.data.views.extras import with_arrays
from fastreg.data.views.filled import filled
from fastreg.messages import IN_PYTHON, option


class FileSource(Source):
    """Its categories are found when a fit asks, so that `predict` pays no pass for them."""

    _fill_values: np.ndarray | None = None  # a fit's, in place of these rows' own means
    _blank_words: dict[int, Collection[str]] = {}  # noqa: RUF012  for each category in text
    _as_spelt: Coding | None = None  # the coding, with levels as the files hold them

    def __init__(
        self,
        files: Sequence[File],
        missing: str | None,
        categorical: Sequence[Column] = (),
        auto: bool = False,
    ) -> None:
        first = files[0]
        self.files, self._missing, self._passes = files, missing, Passes()
        self._means: dict[tuple[int, ...], np.ndarray] = {}  # by the categories; views share it
        self._categorical, self._auto = categorical, auto
        self.n_features = self.row_size = len(first.features)
        self.n_targets, self.flat_target = len(first.targets), first.flat_target
        self.extra_names = tuple(role for role in first.beside if role != "sample_weight")
        if isinstance(first.features[0], str):
            self.feature_names = np.array(first.features, dtype=object)
        for file in files:
            if (len(file.features), len(file.targets)) != (self.n_features, self.n_targets):
                raise ValueError(
                    f"{file.path} has {len(file.features)} features and {len(file.targets)} "
                    f"targets, but {first.path} has {self.n_features} and {self.n_targets}. "
                    f"Name the columns that they share with {option('features')}."
                )
        if missing != "drop" and all(file.n_rows is not None for file in files):
            self.n_rows = sum(file.n_rows or 0 for file in files)

    @property
    def n_dropped(self) -> int | None:
        """The incomplete rows that were skipped. None until a pass has ended."""
        return self._passes.n_dropped

    @property
    def expected_rows(self) -> int | None:
        return self.n_rows or self._passes.n_kept or self._passes.estimate

    @property
    def _labels(self) -> bool:
        """Whether the targets go to an encoder of labels, and need not be numbers."""
        return self.encode is not Source.encode

    def _with_files(self, **attributes: Any) -> Self:
        return self.changed(files=[file.changed(**attributes) for file in self.files])

    def with_extras(self, extras: Extras) -> Source:
        if not (names := named(extras)):
            return with_arrays(self, extras)
        files = [file.with_columns(names) for file in self.files]
        source = FileSource(files, self._missing, self._categorical, self._auto)
        return with_arrays(source.set_like(self), extras)

    def targets(self) -> Source:
        self._expect_more_passes()
        if self._missing == "drop" or not self.n_targets:  # X decides which rows there are
            return super().targets()
        return self._with_files(skips_numbers=True, skips_labels=True).changed(
            n_features=0, row_size=1, feature_names=None, counters=(), coding=None, _as_spelt=None
        )

    def spooled(self, at_once: bool) -> Self:
        if (spool := self.files[0].spool or self.files[0].new_spool()) is None:
            return self
        spool.at_once |= at_once
        return self._with_files(spool=spool)

    def _expect_more_passes(self) -> None:
        if self.files[0].spool:
            self.files[0].spool.at_once = True

    # Categories

    def _named(self) -> list[int]:
        """The features that `read` was told are categories."""
        wanted = {*self._categorical}
        return [j for j, column in enumerate(self.files[0].features) if column in wanted]

    def _candidates(self, categorical: Any) -> dict[int, Reason]:
        reasons: dict[int, Reason] = {}
        for kinds in dict.fromkeys(tuple(file.kinds()) for file in self.files):
            table = BatchTable(np.empty(0), {}, kinds, self.column_names, self.files[0].is_typed)
            for asked in self._named(), "auto" if self._auto else None, categorical:
                found = candidates(table, asked)
                reasons |= {j: why for j, why in found.items() if reasons.get(j) != "named"}
        return dict(sorted(reasons.items()))

    def _reading_labels(self, words: dict[int, Collection[str]]) -> Self:
        """With these features read as labels. `words` are those that stand for a blank in each."""
        source = self._with_files(categories=tuple(words))
        return source.changed(_blank_words={} if self.files[0].is_typed else words)

    def survey(self, categorical: Any) -> Survey | None:
        if not (reasons := self._candidates(categorical)):
            return None
        words: dict[int, Collection[str]] = dict.fromkeys(reasons, BLANK_WORDS)
        spelt = set() if self.files[0].is_typed else {*reasons}
        if isinstance(categorical, Coding):
            words |= _blank_words(categorical)
            spelt -= {j for j, own in categorical.levels.items() if sort_of(own.labels) == "text"}
        else:
            words |= dict.fromkeys(
                named_columns(categorical, self.n_columns, self.column_names), ()
            )
        source = self._reading_labels(words | dict.fromkeys(self._named(), ()))
        source = source._with_files(skips_numbers=self._missing != "drop").recoded(np.asarray)
        self._expect_more_passes()
        self.count_pass()
        parts = source._parts(self.block_rows)
        surveys = map_in_order(partial(source._survey, reasons), parts, self.n_jobs)
        counted = self.with_progress(surveys, operator.itemgetter(0))
        whole = reduce(operator.add, (survey for _, survey in counted))
        return FileSurvey(**vars(whole), imputes=self._missing == "impute", spelt=spelt)

    def _survey(self, reasons: dict[int, Reason], part: Part) -> tuple[int, Survey]:
        raw = part.raw()
        if not isinstance(part.kept, slice):  # blanked, so that the others keep their numbers
            is_kept = np.isin(np.arange(len(raw.y)), part.kept)
            for j, column in raw.labels.items():
                raw.labels[j] = column._replace(codes=np.where(is_kept, column.codes, BLANK))
        table = self._table(part.file, raw)
        return len(raw.y), Survey.of(table, reasons, part.origin, self._missing == "impute")

    def _table(self, file: File, raw: RawRows) -> BatchTable:
        return BatchTable(raw.X, raw.labels, file.kinds(), self.column_names, file.is_typed)

    def with_coding(self, coding: Coding) -> Source:
        if self.n_columns != coding.n_columns:
            return super().with_coding(coding)
        as_spelt = coding if self.files[0].is_typed else text.as_spelt(coding)
        words = _blank_words(coding) | {j: () for j in self._named() if j in coding.levels}
        return self._reading_labels(words).coded_as(coding, _as_spelt=as_spelt)

    def _require_coded(self) -> None:
        first = self.files[0]
        for j in {*self._named()} - {*first.categories} if self.n_features else ():
            raise ValueError(
                f"Column {first.features[j]!r} of {first.path} is a category, but here it would be "
                "read as numbers: the model was fitted so, or this use takes no categories. "
                f"Leave it out of `categorical`.{IN_PYTHON}call the Source's categorised()."
            )

    # Blanks

    def fill_values(self) -> np.ndarray | None:
        if self._missing != "impute" or self._fill_values is not None or not self.n_features:
            return self._fill_values
        first, known = self.files[0], self._means
        if first.categories not in known:
            self._expect_more_passes()
            columns = [first.features[j] for j in first.numeric()]
            unfilled = self.changed(_fill_values=np.full(len(columns), np.nan)).recoded(_unused)
            known[first.categories] = unfilled.reduce(Filled.of, Filled.merged).means(columns)
        return known[first.categories]

    def with_fill_values(self, values: np.ndarray | None) -> Source:
        if self._missing in ("raise", "drop") or (values is None and self._missing is None):
            return self
        # These rows' own means would make each prediction depend on the other rows.
        return self.changed(_missing="raise" if values is None else "impute", _fill_values=values)

    # A pass

    def loaders(self, block_rows: int) -> Iterator[Loader]:
        self._require_coded()
        fill_values = self.fill_values()
        for part in self._parts(block_rows):
            yield partial(self._block, part, fill_values)

    def _parts(self, block_rows: int) -> Iterator[Part]:
        def batches(file: File) -> Iterator[Batch]:
            for batch in file.batches(block_rows, count_threads(self.n_jobs), self._labels):
                yield batch._replace(raw=partial(self._with_blanks, batch.raw))

        return self._passes.parts(self.files, batches, self._missing == "drop")

    def _with_blanks(self, read: Callable[[], RawRows]) -> RawRows:
        raw = read()
        for j in raw.labels.keys() & self._blank_words.keys():
            raw.labels[j] = text.blanked(raw.labels[j], self._blank_words[j])
        return raw

    def _block(self, part: Part, fill_values: np.ndarray | None) -> Block:
        raw, imputes = part.raw(), self._missing == "impute"
        require_readable(part.file, part.row, raw, part.kept, imputes)
        if fill_values is not None and self.n_features and not raw.is_finite:
            raw = raw._replace(X=filled(raw.X, fill_values))
        extras = {role: values[:, 0] for role, values in raw.beside.items()}
        if part.file.has_exposure:
            extras["offset"] = _logarithms(part, extras["offset"])
        weight = extras.pop("sample_weight", None)
        rows = ArraySource(self._matrix(part, raw), raw.y, weight, extras)
        rows.first_row = part.origin
        whole = part.file.whole_targets and self._labels
        rows.encode = lambda y: self.encode(_as_whole(y) if whole else _unboxed(y))
        block = rows.read(part.kept)
        extras = {role: frozen(_unboxed(values)) for role, values in block.extras.items()}
        return block._replace(start=part.start, extras=extras)

    def _matrix(self, part: Part, raw: RawRows) -> Matrix:
        if self.coding is None or self._as_spelt is None:
            return DenseMatrix(raw.X)
        for j, levels in self.coding.levels.items():
            if levels is not self._as_spelt.levels[j]:
                raw.labels[j] = text.without_last_zeros(raw.labels[j])
        matrix = CodedMatrix(self._table(part.file, raw), self._as_spelt, part.origin)
        matrix.blank_is_label = self._missing == "impute"
        return matrix


def _blank_words(coding: Coding) -> dict[int, Collection[str]]:
    """A word such as NA is a label where it is a level."""
    return {j: BLANK_WORDS.difference(own.labels.tolist()) for j, own in coding.levels.items()}


def _logarithms(part: Part, exposure: np.ndarray) -> np.ndarray:
    rows = np.arange(len(exposure))[part.kept]
    for row in rows[exposure[rows] <= 0][:1]:
        place = part.file.place(part.file.beside["offset"], part.row + row)
        raise ValueError(
            f"The exposure is {exposure[row]:g} in {place}, but it must be above 0. Correct it, or "
            "leave out that row."
        )
    with np.errstate(all="ignore"):  # in rows that are skipped
        return np.log(exposure, dtype=np.float64)


def _unused(labels: np.ndarray) -> np.ndarray:
    return np.empty((len(labels), 0))


def _unboxed(labels: np.ndarray) -> np.ndarray:
    """Whole numbers and booleans are objects only for the sake of blanks, which have gone."""
    boxed = labels.dtype == object and isinstance(labels.flat[0], int)
    return np.array(labels.tolist()) if boxed else labels


def _as_whole(y: np.ndarray) -> np.ndarray:
    """So that the class 1 is not called 1.0."""
    y = _unboxed(y)
    exact = y.dtype.kind == "f" and (np.abs(y) < 2**53).all() and (y == np.floor(y)).all()
    return y.astype(np.int64) if exact else y
