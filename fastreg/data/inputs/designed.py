"""What every Source over a table shares: it has a Design, which it can change and teach."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastreg.data.block import Index
from fastreg.data.design.coding import Coding
from fastreg.data.design.design import Design
from fastreg.data.design.terms import Category, Numbers, Rows, Term
from fastreg.data.inputs.arrays import checked_weights, extra_name
from fastreg.data.source import NO_ROWS, Source
from fastreg.data.tables.columns import Header, listed
from fastreg.data.tables.frames import NUMERIC
from fastreg.data.tables.labels import BLANK, as_whole, sort_of, value_of
from fastreg.data.tables.table import NUMBERS, Batch
from fastreg.messages import IN_PYTHON, option


class _Cells:
    """The columns of one role in a batch. Like an array on disk, it is read when it is sliced."""

    chunks = dtype = None

    def __init__(self, design: Design, batch: Batch, role: str) -> None:
        self._design, self._batch, self._role = design, batch, role
        self.columns = [design.table.header[j] for j in design.roles[role]]
        self.shape = (batch.frame.shape[0], len(self.columns))[: 1 + (len(self.columns) > 1)]

    def __getitem__(self, rows: Index) -> np.ndarray:
        columns = [self._read(term, rows) for term in self._design.role_terms[self._role]]
        return columns[0] if len(columns) == 1 else np.column_stack(columns)

    def _read(self, term: Term, rows: Index) -> np.ndarray:
        [column], frame, table = term.wanted, self._batch.frame, self._design.table
        kind = table.kind(column)
        if self._role in NUMBERS or (isinstance(term, Numbers) and kind not in NUMERIC):
            return frame.numbers(column, rows)
        if isinstance(term, Numbers) or (
            table.is_typed and kind in ("float", "integer", "boolean")
        ):
            values = frame.cells(column, rows)
            return as_whole(values) if kind == "integer" else values
        assert isinstance(term, Category)
        found = term.labels(frame, rows)
        for row in np.flatnonzero(found.codes == BLANK)[:1]:
            number = Rows(frame, rows, self._batch.first_row).number(row)
            raise ValueError(
                f"{term.title} is blank at row {number} (counting from 0). Give it a label, or "
                f"skip incomplete rows with {option('missing', 'drop')}."
            )
        if self._design.numbered.get(self._role):
            return np.array(list(map(value_of, found.labels[found.codes])))
        return found.decoded()


def role_arrays(design: Design, batch: Batch) -> dict[str, Any]:
    """The values of y, the weight and the extras in a batch."""
    found = {role: _Cells(design, batch, role) for role, own in design.roles.items() if own}
    for role in found.keys() & batch.arrays.keys():
        raise ValueError(f"This Source carries its own {role}. Pass it only once.")
    return {role: own for role, own in {**batch.arrays, **found}.items() if role in design.roles}


def observed(design: Design, terms: Sequence[Term], batch: Batch, index: Index) -> list[Any]:
    """What each term sees in these rows."""
    weights = partial(_weights, design, batch, index) if "sample_weight" in design.roles else None
    return [term.observe(Rows(batch.frame, index, batch.first_row, weights)) for term in terms]


def _weights(design: Design, batch: Batch, index: Index) -> np.ndarray:
    n, given = batch.frame.shape[0], role_arrays(design, batch).get("sample_weight", 1.0)
    origin = np.arange(*index.indices(n)) if isinstance(index, slice) else index
    values = given[index] if np.shape(given) else np.full(len(origin), given)
    return checked_weights(values, origin + batch.first_row)


def merged(earlier: list[Any], later: list[Any]) -> list[Any]:
    """What terms have seen in both parts. A part without rows has an empty list."""
    return (
        [a + b for a, b in zip(earlier, later, strict=True)]
        if earlier and later
        else earlier or later
    )


def is_by_name(role: str, values: Any, n_rows: int | None) -> bool:
    """Whether these are names of columns. A list with an entry for each row holds labels."""
    several = role == "y" and isinstance(values, list) and 0 < len(values) != n_rows
    return isinstance(values, str) or (several and all(isinstance(v, str) for v in values))


def parted(
    given: Mapping[str, Any], n_rows: int | None
) -> tuple[dict[str, list[Any]], dict[str, Any]]:
    """Those that name columns, and the others."""
    named = {role: listed(own) for role, own in given.items() if is_by_name(role, own, n_rows)}
    return named, {role: own for role, own in given.items() if role not in named}


class Designed(Source, ABC):
    design: Design
    _learned: dict[Any, Any]  # what took a pass to find out. Its views share it

    @abstractmethod
    def redesigned(self, design: Design) -> Source:
        """The same table under another design."""

    @abstractmethod
    def observe(self, terms: Sequence[Term], read: Sequence[Term]) -> list[Any]:
        """One pass: what each of the `terms` sees. A blank in any of `read` may drop a row."""

    def adopt(self, design: Design) -> None:
        """Take the design, and describe the blocks that it makes."""
        self.design, self.missing, self.coding = design, design.missing, design.coding
        table = design.table
        self.n_features, self.feature_names = len(design.features), design.names
        self.row_size, self.is_sparse = table.row_size or max(1, self.n_features), table.is_sparse
        if design.coding is not None:
            self.n_features, self.is_sparse = design.coding.n_features, True
            self.feature_names = design.coding.feature_names
        shape: Sequence[int] = (0,)
        if (columns := design.roles.get("y")) is not None:
            shape = (
                (len(columns),) if len(columns) > 1 else () if columns else table.row_shapes["y"]
            )
        self.n_targets, self.flat_target = shape[0] if shape else 1, not shape
        self.extra_names = tuple(
            extra_name(r) for r in design.roles if r not in ("y", "sample_weight")
        )

    @property
    def is_ordered(self) -> bool:
        return self.design.table.is_ordered

    def _learn(self, terms: Sequence[Term], read: Sequence[Term]) -> list[Any]:
        self.design.table.expect_more_passes()
        if not (seen := self.observe(terms, read)):
            raise ValueError(NO_ROWS)
        return [term.learned(own, self.design.table) for term, own in zip(terms, seen, strict=True)]

    def with_roles(self, given: Mapping[str, Any]) -> Source:
        named, arrays = parted(given, self.design.table.n_rows)
        if named and self.coding is not None:
            raise ValueError("Name the columns of extras before finding the categories.")
        return self.redesigned(self.design.with_roles(named, arrays))

    def with_missing(self, missing: str) -> Source:
        if not self.design.table.has_columns:
            return super().with_missing(missing)
        return self.redesigned(replace(self.design, missing=missing))

    def with_features(self, names: np.ndarray) -> Source:
        design = self.design
        if (
            design.names is None
            or self.coding
            or design.formula
            or np.array_equal(design.names, names)
        ):
            return self
        # An offset or a cluster may have been a feature too.
        beside = {j for role, own in design.roles.items() if role != "y" for j in own}
        known = dict(zip(design.features, design.names, strict=True))
        known |= {j: design.table.header[j] for j in beside - known.keys()}
        own, columns = Header([*known.values()], design.table.title), [*known]
        features = [columns[own.find(name, "a feature of the model")] for name in names]
        design = replace(design, features=features, names=names, fill_values=None)
        design.require_distinct()
        return self.redesigned(design)

    def named_roles(self) -> dict[str, list[str]] | None:
        named, table = self.design.named_roles(), self.design.table
        return named if named or (table.is_file and table.header.is_named) else None

    def find_coding(self, categorical: Any) -> Coding | None:
        design = self.design
        terms = design.candidates(categorical) if self.n_features else {}
        learned = self._learn(list(terms.values()), design.terms_with(terms)) if terms else []
        found: dict[int, Any] = dict(zip(terms, learned, strict=True))
        levels: dict[int, Any] = {
            i: term.levels for i, term in found.items() if isinstance(term, Category)
        }
        if design.formula is None:
            return Coding(self.n_columns, self.column_names, levels) if levels else None
        for name in (design.formula.columns[i].name for i, term in found.items() if not term):
            raise ValueError(
                f"A column of {name} seemed to be text, but holds numbers. Write it as C(x) for a "
                "category, or as I(x) for a number."
            )
        products = {i: term.product for i, term in found.items() if i not in levels}
        return Coding(
            self.n_columns, design.names, levels, formula=design.formula, products=products
        )

    def with_coding(self, coding: Coding) -> Source:
        if coding is self.coding:
            return self
        if self.n_columns != coding.n_columns or not self.design.table.has_columns:
            return super().with_coding(coding)
        return self.coded_as(coding, design=replace(self.design, coding=coding))

    def fill_values(self) -> np.ndarray | None:
        design = self.design
        if design.missing != "impute" or design.fill_values is not None or not self.n_features:
            return design.fill_values
        if (key := tuple(design.numeric)) not in self._learned:
            learned = self._learn([Numbers(key)], design.terms)[0].means if key else np.empty(0)
            self._learned[key] = learned
        return self._learned[key]

    def with_fill_values(self, values: np.ndarray | None) -> Source:
        if self.missing in ("raise", "drop") or (values is None and self.missing is None):
            return self
        if not self.design.table.has_columns:
            return super().with_fill_values(values)
        # These rows' own means would make each prediction depend on the other rows.
        missing = "raise" if values is None else "impute"
        return self.redesigned(replace(self.design, missing=missing, fill_values=values))

    def completed(self) -> Design:
        """The design, with all that it must learn before it can make a block."""
        design = self.design
        for i in {*design.declared()} - {*design.categories}:
            raise ValueError(
                f"Column {design.table.header[design.features[i]]!r} of {design.table.title} is a "
                "category, but here it would be read as numbers: the model was fitted so, or this "
                f"use takes no categories. Leave it out of `categorical`.{IN_PYTHON}call the "
                "Source's categorised()."
            )
        if self.encode is Source.encode and any(
            map(design.may_be_classes, design.roles.get("y", ()))
        ):
            design = replace(design, y_is_number=True)
        for role, term in design.uncertain_roles().items():
            if role not in self._learned:
                learned = self._learn([term], design.terms)
                self._learned[role] = all(
                    sort_of(own.levels.labels) == "numbers" for own in learned
                )
            design = replace(design, numbered={**design.numbered, role: self._learned[role]})
        if design.missing == "impute" and design.fill_values is None:
            design = replace(design, fill_values=self.fill_values())
        return design
