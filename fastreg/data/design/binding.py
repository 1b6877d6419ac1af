"""A formula on a table: the Design whose features are the formula's columns."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastreg.data.design.design import Design
from fastreg.data.formula.derived import Derivation
from fastreg.data.formula.expressions import Expression, Name, names_in
from fastreg.data.formula.formula import Formula
from fastreg.data.tables.columns import Header, UnknownColumn, listed
from fastreg.data.tables.frames import NUMERIC


def _header(design: Design) -> Header:
    """Columns without names have those that the design gave them, or else x0, x1 and so on."""
    if (own := design.table.header).is_named:
        return own
    given = {} if design.names is None else dict(zip(design.features, design.names, strict=True))
    return Header([given.get(j, f"x{j}") for j in range(len(own))], own.title)


def _find(design: Design, header: Header, name: str) -> int:
    try:
        return header.find(name, "the formula")
    except UnknownColumn as error:
        raise UnknownColumn(f"{error} {design.table.advice(None)}".strip()) from None


def formula_for(design: Design, formula: Formula, categorical: Any) -> tuple[Formula, Design]:
    """The formula to fit, in which all text is a category, and the design with `categorical`."""
    header = _header(design)
    named = [own for own in listed(categorical) if own != "auto" or header.get(own) is not None]
    declared = design.categorical | {header.find(own, "`categorical`") for own in named}
    places = {name: _find(design, header, name) for name in formula.names}
    categories = tuple(
        name for name, j in places.items() if j in declared or design.table.kind(j) not in NUMERIC
    )
    return replace(formula, categories=categories), replace(design, categorical=declared)


def features_as_text(design: Design, left_out: Sequence[str]) -> str:
    """The right side of a formula with the design's features, but for these."""
    header = _header(design)
    others = {_find(design, header, name) for name in left_out}
    return " + ".join(["1", *(f"`{header[j]}`" for j in design.features if j not in others)])


def has_targets(design: Design, formula: Formula) -> bool:
    """Whether the formula has a left side, and the table has what that reads."""
    names = [name for own in formula.targets.values() for name in names_in(own)]
    return bool(names) and all(_header(design).get(name) is not None for name in names)


def bound(design: Design, formula: Formula, targets: bool, offset: bool) -> Design:
    """The design under the formula. Its left side and offset take their roles, if asked for."""
    header, titles = _header(design), dict[Expression, str]()
    for column in formula.columns:
        titles |= {factor.expression: factor.name for factor in column.factors}
        titles |= dict.fromkeys(
            [own for own in column.expressions if own not in titles], column.name
        )
    roles: dict[str, list[Expression]] = {}
    if targets:
        titles |= {own: name for name, own in formula.targets.items()}
        roles["y"] = [*formula.targets.values()]
    if offset and formula.offset is not None:
        titles.setdefault(formula.offset, "The offset")
        roles["offset"] = [formula.offset]
    named = {name: _find(design, header, name) for own in titles for name in names_in(own)}
    derived = [own for own in titles if not isinstance(own, Name)]
    places: dict[Expression, int] = {Name(name): j for name, j in named.items()}
    places |= {own: len(header) + i for i, own in enumerate(derived)}
    found = {role: tuple(places[own] for own in each) for role, each in roles.items()}
    if design.roles.get("y", found.get("y")) != found.get("y") and targets:
        raise ValueError(
            f"y is given twice: the formula has {' + '.join(formula.targets)} left of ~. Pass the "
            "table alone, or leave out the formula's left side."
        )
    ys = {*found.get("y", design.roles.get("y", ()))}
    for j in ys & {named[name] for name in formula.names}:
        raise ValueError(f"Column {header[j]!r} is both the target and in a term. Leave it in one.")
    whole = Header([*header.columns, *(titles[own] for own in derived)], header.title)
    numeric = frozenset(j for j in named.values() if not design.holds_labels(j))
    return replace(
        design,
        table=design.table.extended(Derivation(whole, derived, named, numeric)),
        features=[places[column.expressions[0]] for column in formula.columns],
        names=np.array([column.name for column in formula.columns], object),
        roles={**design.roles, **found},
        formula=formula,
        places=places,
        fill_values=None,
    )
