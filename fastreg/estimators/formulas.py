"""`formula=`: the rows of a fit under it, and those of a fitted model."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastreg.data.design import binding
from fastreg.data.formula.expressions import Name
from fastreg.data.formula.formula import Formula
from fastreg.data.inputs.designed import Designed
from fastreg.data.source import Source
from fastreg.data.tables.columns import listed
from fastreg.estimators import parameters as check
from fastreg.messages import option
from fastreg.solvers.statistics.moments import Moments
from fastreg.solvers.takes import require_taken


def formula_of(data: Source | Moments) -> Formula | None:
    """The formula whose columns these are."""
    if data.coding is None and isinstance(data, Designed) and "design" in vars(data):
        return data.design.formula
    return data.coding.formula if data.coding else None


def _table_of(source: Source) -> Designed:
    if not (isinstance(source, Designed) and source.design.table.has_columns) or source.coding:
        raise ValueError(
            "A formula needs a table or a dense array on the host, not a view, a sparse matrix, a "
            "device or a Source whose categories are already found. Pass the table itself."
        )
    return source


def _with_pairs(source: Source, absorb: list[Any]) -> Formula | None:
    """The formula that `absorb` stands for, if it has a pair such as "industry^year"."""
    known = [] if source.column_names is None else source.column_names.tolist()
    if not any(isinstance(own, str) and "^" in own and own not in known for own in absorb):
        return None
    names = [name.strip() for own in absorb for name in str(own).split("^")]
    return Formula(binding.features_as_text(_table_of(source).design, names))


def rows_to_fit(model: Any, source: Source) -> Source:
    """The rows under the model's formula, if it has one."""
    absorb, given = listed(getattr(model, "absorb", None)), check.formula(model)
    if (applied := formula_of(source)) is not None:  # as in a fold, or a group
        require_same(given, applied)
    elif (formula := given or _with_pairs(source, absorb)) is not None:
        table, formula = _table_of(source), replace(formula, absorb=tuple(map(str, absorb)))
        applied, design = binding.formula_for(table.design, formula, model.categorical)
        if applied.offset is not None and "offset" in source.extra_names:
            raise ValueError("The offset is given twice: the formula has one. Leave out the other.")
        source = table.redesigned(binding.bound(design, applied, bool(applied.targets), True))
    if applied is not None:
        _require_taken(model, applied, source)
    return source


def require_same(given: Formula | None, applied: Formula | None) -> None:
    if given is not None and given.text != (applied and applied.text):
        raise ValueError(
            f"The formula is {given.text!r}, but the earlier rows or the Moments were read under "
            f"{applied and applied.text!r}. Fit the table anew."
        )


def _require_taken(model: Any, formula: Formula, source: Source) -> None:
    name, takes = type(model).__name__, model._takes
    require_taken(name, takes, source)
    is_bounded = getattr(model, "positive", False) or any(
        getattr(model, bounds, None) is not None for bounds in ("lower_bounds", "upper_bounds")
    )
    for column in formula.columns:
        if column.is_penalised and "smooths" not in takes:
            raise ValueError(
                f"{name} takes no s() or re(), such as {column.name}. Write bs() or C() for a "
                "fixed basis, or use `LinearRegression`, `LogisticRegression` or a GLM."
            )
        if column.is_penalised and any(own.part != "exogenous" for own in formula.columns):
            raise ValueError(
                f"{column.name} cannot stand beside absorbed factors or instruments. Write a "
                "factor as a term, C(g) or re(g), of which the largest may have any number of "
                "levels; or write bs() for a fixed basis."
            )
        if column.part == "instrument" and "instruments" not in takes:
            raise ValueError(f"{name} takes no instruments. Use `LinearRegression`.")
        if column.part == "absorbed" and not hasattr(model, "absorb"):
            raise ValueError(
                f"{name} cannot absorb {column.name}. Make it a term, as C({column.name}), or use "
                "`LinearRegression` or a GLM."
            )
        for factor in (own for own in column.factors if own.base is not None):
            if model._has_strength() or is_bounded:
                raise ValueError(
                    f"Under a penalty or bounds every level has its own coefficient, so "
                    f"{factor.name} can have no base. Leave it out, or fit with "
                    f"{option('C', np.inf) if hasattr(model, 'C') else option('alpha', 0)}."
                )


def rows_as_fitted(formula: Formula, source: Source, predicting: bool) -> Source:
    """New rows under a fit's formula. A y or an offset that they carry stands in for its own."""
    if formula_of(source) is not None:
        return source
    design = (table := _table_of(source)).design
    is_computed = not all(isinstance(own, Name) for own in formula.targets.values())
    targets = is_computed if source.n_targets else binding.has_targets(design, formula)
    has_offset = "offset" in source.extra_names
    return table.redesigned(
        binding.bound(design, formula, targets and not predicting, not has_offset)
    )
