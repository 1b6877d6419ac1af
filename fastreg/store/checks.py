"""Whether the parts of a model fit together, where no one field's shape can say so.

Kernels check no bounds, so this comes first. p counts the features, and k the targets or the rows
of coefficients.
"""

from typing import Any, cast

import numpy as np
from sklearn.base import is_classifier

from fastreg.data.block import Block
from fastreg.data.design.coding import Coding
from fastreg.data.design.levels import Levels
from fastreg.data.design.product import Product
from fastreg.data.formula.formula import Formula
from fastreg.data.storage.spline import Spline
from fastreg.data.views.monomials import Monomials
from fastreg.estimators.base import dense
from fastreg.estimators.by_group import ByGroup
from fastreg.estimators.fitted import Instruments
from fastreg.estimators.inputs import Inputs, fitted_formula, inputs_of
from fastreg.estimators.polynomial import PolynomialFeatures
from fastreg.estimators.search import Search
from fastreg.kernels.rows import Csr
from fastreg.kernels.sgd.state import STEPS, table_shape, view_state
from fastreg.solvers import Moments
from fastreg.solvers.absorb.effects import Effects
from fastreg.solvers.least_squares.two_stages import parts_of
from fastreg.solvers.sgd.progress import Progress
from fastreg.solvers.small_fits.group_moments import n_cells
from fastreg.solvers.smooth.posterior import Posterior
from fastreg.solvers.statistics.running_moments import RunningMoments
from fastreg.store.shapes import Sizes, counted, expect, expect_array, expect_type, moments_of


def _names(names: Any, p: int) -> None:
    if names is not None:
        expect_array(names, "the list of feature names", p, dtypes=(object,))
        expect(all(isinstance(name, str) for name in names), "a feature name is not text")


def _levels(levels: Any) -> None:
    expect_type(levels, Levels, "a category")
    expect_type(labels := levels.labels, np.ndarray, "a category's labels")
    expect_type(levels.blank, bool, "blank")
    expect(labels.ndim == 1 and labels.dtype.kind in "ObiufmM", "the levels are no labels")
    if labels.dtype == object:
        expect(all(isinstance(label, str) for label in labels), "a level is not text")
    expect(len(set(labels.tolist())) == len(labels), "a level is listed twice")


def _formula(coding: Any) -> None:
    """Each of its columns has the levels and the spline that it reads."""
    expect_type(formula := coding.formula, Formula, "the formula")
    words = formula.text, *formula.categories, *formula.absorb
    expect(all(isinstance(word, str) for word in words), "the formula is not text")
    expect(len(formula.columns) == coding.n_columns, "the formula has other columns")
    plain = [j for j, own in enumerate(formula.columns) if own.is_category]
    others = [j for j, own in enumerate(formula.columns) if not (own.is_category or own.is_number)]
    expect([*coding.levels] == plain and [*coding.products] == others, "a term is of another kind")
    for j, product in coding.products.items():
        expect_type(product, Product, "a product")
        expect_type(product.spline, Spline if formula.columns[j].curve else type(None), "a spline")
        expect(len(product.levels) == len(formula.columns[j].factors), "a factor is missing")
        for levels in product.levels:
            _levels(levels)
        product.require_modest("A product")


def _coding(coding: Any, p: int | None = None) -> None:
    if coding is None:
        return
    expect_type(coding, Coding, "coding")
    n_columns = counted(coding.n_columns, "n_columns", 1)
    _names(coding.column_names, n_columns)
    expect_type(coding.levels, dict, "the categories")
    columns = [counted(j, "a categorical column") for j in coding.levels]
    in_order = columns == sorted(columns) and max(columns, default=0) < n_columns
    expect(in_order, "the categorical columns are out of range")
    for levels in coding.levels.values():
        _levels(levels)
    if coding.formula is not None or coding.products or not columns:
        _formula(coding)
    width = n_columns + sum(len(own) - 1 for own in (coding.levels | coding.products).values())
    expect(p in (None, width), "the levels do not match the coefficients")
    expect_type(coding.held, tuple, "held")
    expect(all(counted(j, "a held level") < width for j in coding.held), "no such level is held")


def moments(found: Moments) -> None:
    counted(found.n_rows, "n_rows")
    p, q = counted(found.n_features, "n_features"), np.shape(found.twofold_mean)[-1]
    expect(p <= q, f"Moments of {q} columns have {p} features")
    expect_array(found.twofold_mean, "twofold_mean", 2, q)
    rows = p + 1 if p < q and np.shape(found.twofold_cross)[1:2] == (p + 1,) else q
    expect_array(found.twofold_cross, "twofold_cross", 2, rows, q)
    expect_type(found.twofold_weight, tuple, "twofold_weight")
    expect_array(np.array(found.twofold_weight), "twofold_weight", 2)
    expect(0 <= found.weight < np.inf, f"the total weight is {found.weight}")
    _names(found.feature_names, p)
    _coding(found.coding, p)


def _block(block: Any, p: int, k: int) -> None:
    expect_type(block, Block, "a waiting block")
    expect_array(block.y, "y", n := len(block.y), k)
    expect_array(block.weight, "weight", n if len(block.weight) else 0)
    if not isinstance(X := block.X, Csr):
        return expect_array(X, "X", n, p, dtypes=(np.float32, np.float64))
    expect(X.shape == (n, p), f"waiting rows have shape {X.shape}, not {n, p}")
    expect_array(X.indptr, "indptr", n + 1, dtypes=(np.int64,))
    expect(X.indptr[0] == 0 and (X.indptr[:-1] <= X.indptr[1:]).all(), "indptr is out of order")
    expect_array(X.data, "data", int(X.indptr[-1]), dtypes=(np.float32, np.float64))
    expect_array(X.indices, "indices", len(X.data), dtypes=(np.uint32,))
    expect((X.indices < p).all(), "a column index is out of range")


def running(found: RunningMoments, name: str, sizes: Sizes) -> None:
    _coding(found.coding, sizes["p"])
    earlier = getattr(found.moments, "coding", None)  # it may lack the latest levels
    if found.moments is not None:
        moments_of("p" if earlier is None else earlier.n_features, "k")(found.moments, name, sizes)
    expect(earlier is None or found.coding, "the running moments have lost their levels")
    for block in found.waiting:
        _block(block, sizes["p"], sizes["k"])
    n_rows = sum(block.n_rows for block in found.waiting)
    expect(found.n_waiting == n_rows and found.n_rows, "the waiting rows are miscounted")


def spectrum(found: Any, name: str, sizes: Sizes) -> None:
    if not isinstance(found[0], np.ndarray | None):
        moments_of("p", "k")(found[0], name, sizes)


def posterior(found: Posterior, name: str, sizes: Sizes) -> None:
    expect_array(found.features, "features", len(found.features), dtypes=(np.int32, np.int64))
    expect_array(found.root, "root", len(found.root), len(found.features) + 1)
    known = np.isin([*found.features, *found.aliased], np.arange(sizes["p"]))
    expect(known.all(), "the posterior is of other features")


def progress(found: Progress, name: str, sizes: Sizes) -> None:
    expect(0 <= found.scalars[STEPS] < 2**63, "the step count is out of range")
    if found.table is not None:
        expect_array(found.table, "table", *table_shape(found.rule, sizes["k"], p := sizes["p"]))
        centre = view_state(found.rule, found.table, found.scalars).centre
        expect(not centre[p:].any(), "the intercept is centred")  # it would be listed as a column
        expect(found.stats or not found.rule.tuned, "stats is missing")


def terms(found: Monomials, name: str, sizes: Sizes) -> None:
    expect(found.lowest <= max(found.highest, 1), "the degrees are out of order")


def instruments(found: Instruments, name: str, sizes: Sizes) -> None:
    """The model within has checked itself."""
    parts = parts_of(inputs_of(found.whole).coding)
    expect(parts.n_endogenous and sum(parts) == sizes["p"], f"{name} is of other columns")
    if sizes["levels"]:
        expect_array(found.totals, "totals", 2, parts.n_endogenous)


def search(found: Search, name: str, sizes: Sizes) -> None:
    grid = len(found.l1_ratios), np.shape(found.strengths)[-1]
    expect_array(found.strengths, "strengths", *grid)
    expect(np.shape(found.values)[1:] == grid, "the scores are of other candidates")


def _n_features(model: Any) -> int:
    expect_type(inputs := inputs_of(model), Inputs, "inputs")
    if inputs.coding is None:
        return model.n_features_in_
    _coding(inputs.coding)
    formula = inputs.coding.formula
    n_read = inputs.coding.n_columns if formula is None else len(formula.names)
    expect(n_read == model.n_features_in_, "the categories are of other columns")
    return inputs.coding.n_features


def _n_absorbed_levels(model: Any) -> int:
    if (effects := model._fitted_.effects) is None:
        return 0
    _n_features(model)
    expect_type(effects, Effects, "effects")
    expect_type(coding := inputs_of(model).coding, Coding, "coding")
    columns, levels = effects.columns, cast(Coding, coding).levels
    distinct = isinstance(columns, tuple) and 0 < len(columns) == len(levels.keys() & columns)
    expect(distinct, "the absorbed columns are not categories")
    return sum(len(levels[j]) for j in columns)


def _coefficients(model: Any) -> tuple[int, int]:
    """(k, p). The user may have assigned `coef_` and `intercept_`, as any sequence of numbers."""
    coef = np.atleast_2d(dense(model.coef_))
    intercept = np.asarray(vars(model).get("intercept_", 0.0))
    expect(coef.ndim == 2 and coef.dtype.kind in "fiub", "coef_ is not a matrix of numbers")
    fits = intercept.shape in ((), (1,), coef.shape[:1]) and intercept.dtype.kind in "fiub"
    expect(fits, "intercept_ does not match coef_")
    return coef.shape[0], coef.shape[1]


def _linear_model(model: Any) -> Sizes:
    results, fitted, levels = vars(model), model._fitted_, _n_absorbed_levels(model)
    if "coef_" in results:  # `hasattr` would solve from moments that are not checked yet
        k, p = _coefficients(model)
        fits = "n_features_in_" not in results or _n_features(model) - levels == p
        expect(fits, "coef_ does not match n_features_in_")
    else:
        expect(fitted.running and fitted.unsolved, "coef_ is missing")
        k, p = counted(fitted.n_targets, "n_targets", 1), _n_features(model)
    expect(fitted.running is None or fitted.n_targets, "n_targets is missing")
    if is_classifier(model):
        expect_type(classes := model.classes_, np.ndarray, "classes_")
        expect(classes.shape == (max(k, 2),), f"classes_ has shape {classes.shape} for {k} outputs")
        expect((classes[:-1] < classes[1:]).all(), "classes_ is not sorted")
    if fitted.progress is not None:
        expect("solution_" in results and "n_features_in_" in results, "solution_ is missing")
        # Under several classes y is an index into the margins, so there must be one for each.
        expect(k != 2 if is_classifier(model) else k == 1, f"the descent has {k} outputs")
    return {"p": p, "k": k, "levels": levels}


def _groups(model: Any) -> Sizes:
    expect_type(labels := model.groups_, np.ndarray, "groups_")
    expect(labels.ndim == 1 and (labels[:-1] < labels[1:]).all(), "groups_ is not sorted")
    expect(len(getattr(model, "estimators_", labels)) == len(labels), "estimators_ is miscounted")
    if (constants := model._fitted_.constants) is not None:
        expect(np.shape(constants)[:1] == labels.shape, "constants is miscounted")
    if (found := model._fitted_.group_moments) is not None:
        expect(np.array_equal(found.labels, labels), "the moments are of other groups")
    return {"p": (p := _n_features(model)), "groups": len(labels), "cells": n_cells(p)}


def sizes_of(model: Any) -> Sizes:
    """The sizes of a fitted model, once its results are found to agree on them."""
    if hasattr(model, "n_features_in_"):
        n_columns = counted(
            model.n_features_in_, "n_features_in_", 0 if fitted_formula(model) else 1
        )
        _names(getattr(model, "feature_names_in_", None), n_columns)
    if isinstance(model, PolynomialFeatures):
        expect(model._fitted_.terms is not None, "terms is missing")
        return {"p": model.n_features_in_}
    return _groups(model) if isinstance(model, ByGroup) else _linear_model(model)
