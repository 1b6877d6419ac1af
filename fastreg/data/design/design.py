"""Design: what each column of a table is to a model, and what a blank does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastreg.data.design.categorical import by_dtype, is_auto, named_columns
from fastreg.data.design.coded_matrix import CodedMatrix, Lookups
from fastreg.data.design.coding import Coding, column_title
from fastreg.data.design.interaction import Interaction
from fastreg.data.design.knots import Knots
from fastreg.data.design.terms import Category, Numbers, Term
from fastreg.data.formula.columns import Factor
from fastreg.data.formula.expressions import Expression, Name
from fastreg.data.formula.formula import Formula
from fastreg.data.tables.columns import Column, UnknownColumn
from fastreg.data.tables.frame_matrix import matrix_of
from fastreg.data.tables.frames import NUMERIC
from fastreg.data.tables.table import NUMBERS, Batch, Table, Wanted
from fastreg.messages import some

MISSING = None, "raise", "drop", "impute"
_PURPOSES = {"y": "the target", "sample_weight": "the weight", "group": "the groups"}


def checked_missing(missing: Any) -> str | None:
    if not (missing is None or (isinstance(missing, str) and missing in MISSING)):
        raise ValueError(f"missing must be 'raise', 'drop' or 'impute', not {missing!r}.")
    return missing


@dataclass(frozen=True, eq=False)
class Design:
    """Columns are given by their positions in the table's header."""

    table: Table
    features: Sequence[int]
    names: np.ndarray | None  # of the features, as the user spells them
    # The columns of "y", of the NUMBERS, and of labels such as "cluster". A role without any comes
    # as an array with each batch.
    roles: Mapping[str, tuple[int, ...]]
    missing: str | None = None
    categorical: frozenset[int] = frozenset()  # the features that were declared categories
    auto: bool = False  # whether all text was
    coding: Coding | None = None
    fill_values: np.ndarray | None = None  # for the blanks of each column of numbers
    y_is_number: bool = False  # whether a y of text must be numbers, and is not classes
    numbered: Mapping[str, bool] = field(default_factory=dict)  # see `uncertain_roles`
    formula: Formula | None = None  # if it has one, each feature is one of its columns
    places: Mapping[Expression, int] = field(default_factory=dict)  # the column of each expression

    @classmethod
    def of(
        cls,
        table: Table,
        roles: Mapping[str, Sequence[Column]],
        features: Sequence[Column] | None = None,
        drop: Sequence[Column] = (),
    ) -> "Design":
        """The design with these columns. By default the features are all that have no role."""
        header = table.header
        others = [column for own in (*roles.values(), drop) for column in own]
        table.check_choice({column for column in others if isinstance(column, str)}, ())
        found = {role: _found(table, own, _PURPOSES.get(role, role)) for role, own in roles.items()}
        dropped, spellings = {*_found(table, drop)}, {}
        chosen: Sequence[int] = range(len(header))
        if features is not None:
            chosen = [j for j in _found(table, features) if j not in dropped]
            spellings = {header.find(name): name for name in features if isinstance(name, str)}
        elif taken := dropped.union(table.row_labels, *found.values()):
            chosen = [j for j in chosen if j not in taken]
        names = [spellings.get(j, header[j]) for j in chosen] if header.is_named else None
        found = dict.fromkeys(table.row_shapes, ()) | found
        design = cls(table, chosen, None if names is None else np.array(names, object), found)
        if others or features is not None:
            design.require_distinct()
        table.check_choice(set(), chosen if features is None else ())
        return design

    def require_distinct(self) -> None:
        header, seen = self.table.header, set()
        if not len(self.features):
            raise ValueError(
                f"{header.title} has no feature left. Its columns are {some(header.columns)}."
            )
        for j in *self.features, *self.roles.get("y", ()), *self.roles.get("sample_weight", ()):
            if j in seen:
                raise ValueError(
                    f"Column {header[j]!r} is named twice among the features, the target and the "
                    "weight. Name it once."
                )
            seen.add(j)

    def keeping(self, features: Sequence[int]) -> "Design":
        """The design with these of its features alone, which are counted among its own."""
        kept = [self.features[i] for i in features]
        names = None if self.names is None else self.names[list(features)]
        return replace(
            self, features=kept, names=names, coding=None, fill_values=None, formula=None
        )

    def with_roles(
        self, named: Mapping[str, Sequence[Column]], arrays: Mapping[str, Any]
    ) -> "Design":
        """The design with more roles. The columns that they name are no longer features."""
        table = self.table.with_arrays(arrays) if arrays else self.table
        found = {role: _found(table, own, _PURPOSES.get(role, role)) for role, own in named.items()}
        roles = {**self.roles, **dict.fromkeys(arrays, ()), **found}
        design = replace(self, table=table, roles=roles)
        if not found or self.formula:
            return design
        taken = set().union(*found.values())
        design = design.keeping([i for i, j in enumerate(self.features) if j not in taken])
        design.require_distinct()
        return design

    def without_roles(self, *roles: str) -> "Design":
        kept = {role: own for role, own in self.roles.items() if role not in roles}
        return replace(self, roles=kept)

    def named_roles(self) -> dict[str, list[str]]:
        """The names of the columns of each role that has named ones."""
        if not (header := self.table.header).is_named:
            return {}
        derived = {j for own, j in self.places.items() if not isinstance(own, Name)}
        named = {role: own for role, own in self.roles.items() if own and derived.isdisjoint(own)}
        return {role: [str(header[j]) for j in own] for role, own in named.items()}

    # Terms

    def _category(self, i: int, is_named: bool = False, **more: Any) -> Category:
        """The term of feature `i`. Among numbers, NA is a blank even if the user named them."""
        column = self.features[i]
        keeps_words = (is_named or column in self.categorical) and self.holds_labels(column)
        title, imputes = column_title(i, self.names), self.missing == "impute"
        return Category(column, title, keeps_words=keeps_words, blank_is_level=imputes, **more)

    def _factor(self, factor: Factor, levels: Any, is_named: bool) -> Category:
        """Text that stands bare in a formula is judged as "auto" judges it."""
        column = self.places[factor.expression]
        is_named |= factor.expression != Name(factor.name) or column in self.categorical
        return Category(
            column,
            f"Column {self.table.header[column]!r} of {self.table.title}",
            levels,
            is_guess=not (is_named or levels or self.table.kind(column) == "category"),
            keeps_words=is_named and self.holds_labels(column),
            blank_is_level=self.missing == "impute",
        )

    def _formula_term(self, i: int, known: Coding | None) -> Category | Interaction:
        assert self.formula is not None
        own = self.formula.columns[i]
        if own.is_category:
            return self._factor(own.factors[0], known and known.levels[i], own.part == "absorbed")
        product = known.products[i] if known else None
        levels = product.levels if product else [None] * len(own.factors)
        factors = (self._factor(*pair, False) for pair in zip(own.factors, levels, strict=True))
        number = None if own.number is None else self.places[own.number]
        spline = product.spline if product else None
        knots = own.curve and Knots(self.places[own.curve.expression], own.curve, spline)
        imputes = self.missing in (None, "impute") if product else self.missing == "impute"
        return Interaction(own.name, tuple(factors), number, knots, imputes, product)

    def holds_labels(self, column: int) -> bool:
        return self.table.kind(column) not in NUMERIC

    def may_be_classes(self, column: int) -> bool:
        """Whether a classifier must read this y as labels."""
        is_long = self.table.kind(column) == "decimal" and not self.table.is_typed
        return is_long or self.holds_labels(column)

    def candidates(self, categorical: Any) -> dict[int, Any]:
        """The terms of the features that may be no numbers, by their number among the features.

        `categorical` is None, "auto", names or numbers; or a Coding, for its columns.
        """
        n, auto = len(self.features), self.auto or is_auto(categorical)
        if not self.table.has_columns:
            return {}
        if self.formula:
            known = categorical if isinstance(categorical, Coding) else None
            wide = (i for i, own in enumerate(self.formula.columns) if not own.is_number)
            return {i: self._formula_term(i, known) for i in wide}
        if isinstance(categorical, Coding):
            return {i: self._category(i, levels=own) for i, own in categorical.levels.items()}
        found = {}
        if auto or self.table.is_typed or self.table.is_file:
            guesses = by_dtype(lambda i: self.table.kind(self.features[i]), n, auto)
            found = {i: self._category(i, is_guess=is_guess) for i, is_guess in guesses.items()}
        for i in *self.declared(), *named_columns(categorical, n, self.names):
            found[i] = self._category(i, is_named=True)
        return dict(sorted(found.items()))

    def declared(self) -> list[int]:
        """The features that were declared categories, by their number among the features."""
        if self.formula or not self.categorical:  # the features may be millions
            return []
        return [i for i, j in enumerate(self.features) if j in self.categorical]

    @cached_property
    def categories(self) -> dict[int, Any]:
        """The Category or Interaction of each feature that is no number."""
        return self.candidates(self.coding) if self.coding or self.formula else {}

    @cached_property
    def numeric(self) -> list[int]:
        """The features that are numbers."""
        return [j for i, j in enumerate(self.features) if i not in self.categories]

    @cached_property
    def _lookups(self) -> Lookups | None:
        return None if self.coding is None else Lookups(self.coding, self.categories)

    def matrix(self, batch: Batch) -> Any:
        """The batch's features: a Matrix, or an array on a device."""
        if self._lookups is None:
            return matrix_of(batch.frame.selected(self.features))
        return CodedMatrix(batch.frame, self.numeric, self._lookups, batch.first_row)

    def terms_with(self, categories: Mapping[int, Term]) -> list[Term]:
        """These, and one term for all the other features, which are numbers."""
        if not self.table.has_columns:
            return []
        numbers = [j for i, j in enumerate(self.features) if i not in categories]
        return [*([Numbers(numbers)] if numbers else []), *categories.values()]

    @cached_property
    def terms(self) -> list[Term]:
        return self.terms_with(self.categories)

    @cached_property
    def role_terms(self) -> dict[str, list[Term]]:
        """How the columns of each role are read."""
        return {role: [self._role_term(role, j) for j in own] for role, own in self.roles.items()}

    def _role_term(self, role: str, column: int) -> Term:
        if role in NUMBERS:
            return Numbers([column])
        if role == "y" and (self.y_is_number or not self.may_be_classes(column)):
            return Numbers([column])
        title = f"Column {self.table.header[column]!r} of {self.table.title}"
        return Category(column, title, keeps_words=role != "y" and self.holds_labels(column))

    def uncertain_roles(self) -> dict[str, Term]:
        """The labels that may be numbers or text: in an untyped table only all the rows tell.

        `numbered` says for each, once that is known.
        """
        return {
            role: term
            for role, terms in self.role_terms.items()
            for term in terms
            if isinstance(term, Category) and role not in self.numbered
            if not (self.table.is_typed or self.holds_labels(term.column))
        }

    def wanted(self, terms: Sequence[Term]) -> Wanted:
        """The columns that these terms and the roles read."""
        found: dict[int, bool] = {}
        for term in *terms, *(term for own in self.role_terms.values() for term in own):
            found |= {j: found.get(j, False) or labels for j, labels in term.wanted.items()}
        return dict(sorted(found.items()))  # so that a message names the leftmost mistake

    @property
    def may_drop(self) -> bool:
        """Whether a blank leaves a row out."""
        return self.missing == "drop" or (self.missing == "impute" and "y" in self.roles)


def _found(table: Table, columns: Sequence[Column], purpose: str = "") -> tuple[int, ...]:
    try:
        return tuple(table.header.find(column, purpose) for column in columns)
    except UnknownColumn as error:
        raise UnknownColumn(f"{error} {table.advice(None)}".strip()) from None
