"""Whether the parts of a model fit together. Kernels check no bounds, so this comes first.

Throughout, p counts the features, and k the targets or the rows of coefficients.
"""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from fastreg.data.block import Block
from fastreg.data.design.coding import Coding
from fastreg.data.design.levels import Levels
from fastreg.data.views.monomials import Monomials
from fastreg.estimators.base import dense
from fastreg.estimators.by_group import ByGroup
from fastreg.estimators.inputs import Inputs
from fastreg.estimators.polynomial import PolynomialFeatures
from fastreg.inference.likelihood import Likelihood
from fastreg.inference.separation import Separation
from fastreg.kernels.rows import Csr
from fastreg.kernels.sgd.state import N_SCALARS, STEPS, Rule, table_shape, view_state
from fastreg.solvers import Moments, Solution
from fastreg.solvers.absorb.effects import Demeaning, Effects
from fastreg.solvers.sgd.progress import Progress
from fastreg.solvers.small_fits.group_moments import GroupMoments, n_cells
from fastreg.solvers.statistics.column_stats import ColumnStats
from fastreg.solvers.statistics.running_moments import RunningMoments


def expect(condition: Any, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _typed(value: Any, cls: Any, name: str) -> None:
    expect(isinstance(value, cls), f"{name} is a {type(value).__name__}")


def _count(value: Any, name: str, least: int = 0) -> int:
    whole = isinstance(value, int | np.integer) and least <= value < 2**63
    expect(whole, f"{name} is {value!r:.40}")
    return int(value)


def _array(value: Any, name: str, *shape: int, dtypes: tuple[type, ...] = (np.float64,)) -> None:
    _typed(value, np.ndarray, name)
    expect(value.dtype in dtypes, f"{name} holds {value.dtype}")
    expect(value.shape == shape, f"{name} has shape {value.shape}, not {shape}")


def _names(names: Any, p: int) -> None:
    if names is not None:
        _array(names, "the list of feature names", p, dtypes=(object,))
        expect(all(isinstance(name, str) for name in names), "a feature name is not text")


def _levels(levels: Any) -> None:
    _typed(levels, Levels, "a category")
    _typed(labels := levels.labels, np.ndarray, "a category's labels")
    _typed(levels.blank, bool, "blank")
    expect(labels.ndim == 1 and labels.dtype.kind in "ObiufmM", "the levels are no labels")
    if labels.dtype == object:
        expect(all(isinstance(label, str) for label in labels), "a level is not text")
    expect(len(set(labels.tolist())) == len(labels), "a level is listed twice")


def _coding(coding: Any, p: int | None = None) -> None:
    if coding is None:
        return
    _typed(coding, Coding, "coding")
    n_columns = _count(coding.n_columns, "n_columns", 1)
    _names(coding.column_names, n_columns)
    _typed(coding.levels, dict, "the categories")
    columns = [_count(j, "a categorical column") for j in coding.levels]
    in_order = columns and columns == sorted(columns) and columns[-1] < n_columns
    expect(in_order, "the categorical columns are out of range")
    for levels in coding.levels.values():
        _levels(levels)
    width = n_columns + sum(len(levels) - 1 for levels in coding.levels.values())
    expect(p in (None, width), "the levels do not match the coefficients")
    _typed(coding.held, tuple, "held")
    expect(all(_count(j, "a held level") < width for j in coding.held), "no such level is held")


def _coding_of(held: dict[str, Any]) -> Any:
    _typed(inputs := held.get("_inputs_", Inputs()), Inputs, "inputs")
    return inputs.coding


def _absorbed(held: dict[str, Any], k: int, p: int) -> None:
    n_levels = _n_absorbed_levels(held)
    _array(held["_effects_"].values, "the effects", k, n_levels)
    if (demeaning := held.get("_demeaning_")) is not None:
        _typed(demeaning, Demeaning, "demeaning")
        _array(demeaning.shift, "shift", p + k)
        _array(demeaning.effects, "the effects of the columns", n_levels + 1, p + k)
        _typed(demeaning.moments, Moments, "moments")
        _moments_of(demeaning.moments, p, k)
        _array(demeaning.noise, "noise", p)
        _array(demeaning.counted, "counted", n_levels, dtypes=(bool,))
        _array(demeaning.null_value, "null_value", k)
        _array(demeaning.value, "value", k)
        _count(demeaning.n_sets, "n_sets")


def _n_absorbed_levels(held: dict[str, Any]) -> int:
    if "_effects_" not in held:
        return 0
    _typed(held["_effects_"], Effects, "effects")
    _typed(_coding_of(held), Coding, "coding")
    columns, levels = held["_effects_"].columns, _coding_of(held).levels
    distinct = isinstance(columns, tuple) and 0 < len(columns) == len(levels.keys() & columns)
    expect(distinct, "the absorbed columns are not categories")
    return sum(len(levels[j]) for j in columns)


def _n_features(held: dict[str, Any]) -> int:
    if _coding_of(held) is None:
        return held["n_features_in_"]
    _typed(coding := _coding_of(held), Coding, "coding")
    _coding(coding)
    expect(coding.n_columns == held["n_features_in_"], "the categories are of other columns")
    return coding.n_features


def moments(found: Moments) -> None:
    _count(found.n_rows, "n_rows")
    p, q = _count(found.n_features, "n_features"), np.shape(found.twofold_mean)[-1]
    expect(p <= q, f"Moments of {q} columns have {p} features")
    _array(found.twofold_mean, "twofold_mean", 2, q)
    rows = p + 1 if p < q and np.shape(found.twofold_cross)[1:2] == (p + 1,) else q
    _array(found.twofold_cross, "twofold_cross", 2, rows, q)
    _typed(found.twofold_weight, tuple, "twofold_weight")
    _array(np.array(found.twofold_weight), "twofold_weight", 2)
    expect(0 <= found.weight < np.inf, f"the total weight is {found.weight}")
    _names(found.feature_names, p)
    _coding(found.coding, p)


def _moments_of(found: Any, p: int, k: int) -> None:
    if found is not None:
        _typed(found, Moments, "moments")
        expect((found.n_features, found.n_targets) == (p, k), "the moments are of other columns")


def _likelihood(found: Any, p: int) -> None:
    _typed(found, Likelihood, "likelihood")
    _typed(found.fit_intercept, bool, "fit_intercept")
    if found.separation is not None:
        _typed(found.separation, Separation, "separation")
        _moments_of(found.separation.information, p, 0)


def _sparse_rows(X: Csr, n: int, p: int) -> None:
    expect(X.shape == (n, p), f"waiting rows have shape {X.shape}, not {n, p}")
    _array(X.indptr, "indptr", n + 1, dtypes=(np.int64,))
    expect(X.indptr[0] == 0 and (X.indptr[:-1] <= X.indptr[1:]).all(), "indptr is out of order")
    _array(X.data, "data", int(X.indptr[-1]), dtypes=(np.float32, np.float64))
    _array(X.indices, "indices", len(X.data), dtypes=(np.uint32,))
    expect((X.indices < p).all(), "a column index is out of range")


def _block(block: Any, p: int, k: int) -> None:
    _typed(block, Block, "a waiting block")
    _array(block.y, "y", n := len(block.y), k)
    _array(block.weight, "weight", n if len(block.weight) else 0)
    if isinstance(block.X, Csr):
        _sparse_rows(block.X, n, p)
    else:
        _array(block.X, "X", n, p, dtypes=(np.float32, np.float64))


def _running(running: Any, p: int, k: int) -> None:
    _typed(running, RunningMoments, "running_moments")
    _coding(running.coding, p)
    earlier = getattr(running.moments, "coding", None)  # it may lack the latest levels
    _moments_of(running.moments, p if earlier is None else earlier.n_features, k)
    expect(earlier is None or running.coding, "the running moments have lost their levels")
    for block in running.waiting:
        _block(block, p, k)
    n_rows = sum(block.n_rows for block in running.waiting)
    expect(running.n_waiting == n_rows and running.n_rows, "the waiting rows are miscounted")


def _progress(progress: Any, p: int, k: int) -> None:
    _typed(progress, Progress, "progress")
    _typed(progress.rule, Rule, "rule")
    _count(progress.seed, "seed")
    _array(progress.scalars, "clock", N_SCALARS)
    expect(0 <= progress.scalars[STEPS] < 2**63, "the step count is out of range")
    if progress.table is not None:
        _array(progress.table, "table", *table_shape(progress.rule, k, p))
        centre = view_state(progress.rule, progress.table, progress.scalars).centre
        expect(not centre[p:].any(), "the intercept is centred")  # it would be listed as a column
        expect(progress.stats or not progress.rule.tuned, "stats is missing")
    if (stats := progress.stats) is not None:
        _typed(stats, ColumnStats, "stats")
        _count(stats.n_rows, "n_rows")
        _array(stats.mean, "mean", p + 1)
        _array(stats.variance, "variance", p + 1)
        _array(stats.full, "full", p + 1, dtypes=(bool,))


def _terms(terms: Any, p: int) -> None:
    _typed(terms, Monomials, "terms")
    expect(_count(terms.n_features, "n_features") == p, "the terms are of other columns")
    lowest, highest = _count(terms.lowest, "lowest", 1), _count(terms.highest, "highest")
    expect(lowest <= max(highest, 1), "the degrees are out of order")
    _typed(terms.distinct, bool, "distinct")
    _typed(terms.bias, bool, "bias")


def _coefficients(held: dict[str, Any]) -> tuple[int, int]:
    """(k, p). The user may have assigned `coef_` and `intercept_`, as any sequence of numbers."""
    coef, intercept = np.atleast_2d(dense(held["coef_"])), np.asarray(held.get("intercept_", 0.0))
    expect(coef.ndim == 2 and coef.dtype.kind in "fiub", "coef_ is not a matrix of numbers")
    fits = intercept.shape in ((), (1,), coef.shape[:1]) and intercept.dtype.kind in "fiub"
    expect(fits, "intercept_ does not match coef_")
    return coef.shape[0], coef.shape[1]


def _classes(classes: Any, k: int) -> None:
    _typed(classes, np.ndarray, "classes_")
    expect(classes.shape == (max(k, 2),), f"classes_ has shape {classes.shape} for {k} outputs")
    expect((classes[:-1] < classes[1:]).all(), "classes_ is not sorted")


def _linear_model(model: Any) -> None:
    held = vars(model)
    if "coef_" in held:
        k, p = _coefficients(held)
        fits = "n_features_in_" not in held or _n_features(held) - _n_absorbed_levels(held) == p
        expect(fits, "coef_ does not match n_features_in_")
    else:
        expect(held.get("_running_") and "_unsolved_" in held, "coef_ is missing")
        k, p = _count(held["_n_targets_"], "n_targets", 1), _n_features(held)
    if is_classifier(model):
        _classes(held.get("classes_"), k)
    if "solution_" in held:
        _typed(solution := held["solution_"], Solution, "solution_")
        _array(solution.coef, "solution_.coef", k, p)
        _array(solution.intercept, "solution_.intercept", k)
    if "_effects_" in held:
        _absorbed(held, k, p)
    if "_running_" in held:
        expect(held.get("_n_targets_") == k and "_flat_target_" in held, "n_targets is wrong")
    if held.get("_running_") is not None:
        _running(held["_running_"], p, k)
    if "_spectrum_" in held and not isinstance(held["_spectrum_"][0], np.ndarray):
        _moments_of(held["_spectrum_"][0], p, k)
    if (information := held.get("_information_")) is not None:
        _typed(information, Moments, "information")
        expect(information.n_features == p, "the information is of other columns")
        if "_likelihood_" in held:
            _likelihood(held["_likelihood_"], p)
    if "_progress_" in held:
        expect("solution_" in held and "n_features_in_" in held, "solution_ is missing")
        # Under several classes y is an index into the margins, so there must be one for each.
        expect(k != 2 if is_classifier(model) else k == 1, f"the descent has {k} outputs")
        _progress(held["_progress_"], p, k)


def _groups(held: dict[str, Any]) -> None:
    _typed(labels := held["groups_"], np.ndarray, "groups_")
    expect(labels.ndim == 1 and (labels[:-1] < labels[1:]).all(), "groups_ is not sorted")
    p = _n_features(held)
    if "estimators_" in held:
        expect(len(held["estimators_"]) == len(labels), "estimators_ does not match groups_")
    if (moments := held.get("_group_moments_")) is not None:
        _typed(moments, GroupMoments, "group_moments")
        expect(moments.n_features == p, "the moments are of other columns")
        expect(np.array_equal(moments.labels, labels), "the moments are of other groups")
        _array(moments.packed, "packed", len(labels), n_cells(moments.n_features), 2)


def estimator(model: Any) -> None:
    held = vars(model)
    if not any(name.endswith("_") for name in held):
        return  # not fitted; its parameters are checked by `fit`
    if "n_features_in_" in held:
        _names(held.get("feature_names_in_"), _count(held["n_features_in_"], "n_features_in_", 1))
    if isinstance(model, PolynomialFeatures):
        _terms(held.get("_terms_"), held["n_features_in_"])
    elif isinstance(model, ByGroup):
        _groups(held)
    else:
        _linear_model(model)
