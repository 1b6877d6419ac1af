"""LinearRegression, Ridge and RidgeCV by every route, against Householder QR in long double."""

import numpy as np
import pytest

import fastreg as fr
from fastreg.solvers import choose
from sweep import pick, seeds
from sweep.designs import draw_design
from sweep.verdict import fit_and_listen, judge, margins

LONG = np.longdouble
pytestmark = pytest.mark.skipif(np.finfo(LONG).eps > 1e-18, reason="long double is a double here")


def pivoted_qr_solve(rows, target, least):
    """Least squares on unit columns. It leaves out those that add less than `least`."""
    norms = np.sqrt(np.sum(rows**2, axis=0))
    norms[norms == 0] = 1
    table, order, rank = np.column_stack([rows / norms, target]), np.arange(len(norms)), 0
    while rank < min(rows.shape):
        sizes = np.sqrt(np.sum(table[rank:, rank:-1] ** 2, axis=0))
        if sizes.max() <= least:
            break
        pair = [rank, rank + sizes.argmax()]
        table[:, pair], order[pair] = table[:, pair[::-1]], order[pair[::-1]]
        mirror = table[rank:, rank].copy()
        mirror[0] += np.copysign(sizes.max(), mirror[0])
        table[rank:] -= np.outer(mirror, 2 * mirror @ table[rank:] / (mirror @ mirror))
        rank += 1
    coef = np.zeros(len(norms), LONG)
    for i in reversed(range(rank)):
        coef[i] = (table[i, -1] - table[i, :-1] @ coef) / table[i, i]
    return coef[np.argsort(order)] / norms


def centred(values, weight):
    values = values.astype(LONG) - values[0]
    return values - weight @ values / weight.astype(LONG).sum()


def objective(d, y, ridge, coef, intercept):
    return d.weight @ (y - margins(d.X, coef, intercept)) ** 2 + ridge @ coef.astype(LONG) ** 2


def best_objective(d, y, ridge, fit_intercept):
    """At the oracle's coefficients, rounded to doubles, with an intercept that is not rounded."""
    X, target = (centred(a, d.weight) if fit_intercept else a.astype(LONG) for a in (d.X, y))
    root = np.sqrt(d.weight.astype(LONG))
    rows = np.vstack([X * root[:, None], np.diag(np.sqrt(ridge))])
    target = np.append(target * root, np.zeros(len(ridge)))
    points = [pivoted_qr_solve(rows, target, least).astype(float) for least in (1e-7, 1e-11)]
    return min(np.sum((rows @ coef - target) ** 2) for coef in points)


def lower_thresholds(rng, monkeypatch):
    for name, lowered in [
        ("FEW_FEATURES", 0),
        ("FREE_EXACT_SUMS", 0),
        ("CHEAP_EXACT_FEATURES", 0),
        ("MANY_TARGETS", 1),
        ("FREE_CG_READS", 0),
        ("FEW_ALPHAS", 0),
        ("SPARSE_DUAL_DENSITY", 1),
        ("MANY_WEAK_COLUMNS", 0),
        ("cg_steps_before_cholesky", lambda source, *_: 50 if source.is_sparse else 0),
    ]:
        if rng.random() < 0.7:
            monkeypatch.setattr(choose, name, lowered)
    if rng.random() < 0.3:
        monkeypatch.setattr("fastreg.data.source.BLOCK_SIZE", 2**10)
        monkeypatch.setattr(choose, "LARGEST_UNTHREADED", 0)
        monkeypatch.setattr(choose, "LEAST_TRIDIAGONAL", 2)
        monkeypatch.setattr(choose, "slices_weak_columns", lambda *_: True)
        monkeypatch.setattr("fastreg.solvers.statistics.measuring._LEAST_ROWS", 1)


def draw_model(rng, d, k):
    p = d.X.shape[1]
    options = {"fit_intercept": rng.random() < 0.8, "standardize": rng.random() < 0.3, "n_jobs": 1}
    factors = rng.uniform(0.2, 5, p)
    options["penalty_factor"] = pick(rng, None, None, factors, factors * (np.arange(p) != 2))
    solver = pick(
        rng, "auto", "auto", "cholesky", "svd", "cg", "auto" if d.storage == "stream" else "dual"
    )
    alpha = 10 ** rng.uniform(-7, 2) * d.weight.mean()
    return pick(
        rng,
        fr.LinearRegression(solver=solver, **options),
        fr.LinearRegression(solver=solver, **options),
        fr.Ridge(alpha, solver=solver, **options),
        fr.Ridge(alpha, solver=solver, **options),
        fr.Ridge(alpha * 10 ** rng.uniform(-1, 1, k), solver=solver, **options),
        fr.RidgeCV(alpha * np.array([1, 30]), cv=pick(rng, None, 3), **options),
    )


@seeds(300)
def test_a_fit_is_at_its_optimum_or_says_so(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    d, k = draw_design(rng), pick(rng, 1, 1, 2)
    Y = d.signal[:, None] + pick(rng, 0, 1e-3, 0.3, 1) * rng.normal(size=(len(d.X), k))
    lower_thresholds(rng, monkeypatch)
    assert_optimal(draw_model(rng, d, k), d, Y, Y)


def weak(rng, Z):
    """Columns that two factors explain to about three digits."""
    X = Z[:, :2] @ rng.normal(size=(2, Z.shape[1])) + 10 ** -rng.uniform(2.7, 3.7) * Z
    return X + pick(rng, 0, 100), Z


@seeds(40)
def test_the_routes_for_many_weak_columns_or_wide_rows_reach_the_optimum(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    for name, lowered in [
        ("LARGEST_UNCOMPILED", 0),
        ("FREE_EXACT_SUMS", 0),
        ("MANY_WEAK_COLUMNS", 0),
        ("LEAST_TRIDIAGONAL", 2),
        ("slices_weak_columns", lambda *_: True),
    ]:
        monkeypatch.setattr(choose, name, lowered)
    d = draw_design(rng, [weak], storages=["C", "F", "float32", "frame"])
    Y = d.signal[:, None] + pick(rng, 1e-3, 1) * rng.normal(size=(len(d.X), 1))
    alphas = d.weight.mean() * np.array([1, 30])
    model = fr.RidgeCV(alphas) if d.shape == "wide" else fr.LinearRegression()
    assert_optimal(model, d, Y, Y)


@seeds(30)
def test_a_ridge_classifier_is_at_its_optimum_or_says_so(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    d, k = draw_design(rng), pick(rng, 2, 3)
    labels = np.argsort(np.argsort(d.signal + rng.normal(size=len(d.X)))) * k // len(d.X)
    signs = np.where(labels[:, None] == np.arange(k), 1.0, -1.0)[:, k == 2 :]
    lower_thresholds(rng, monkeypatch)
    while isinstance(like := draw_model(rng, d, signs.shape[1]), fr.LinearRegression):
        pass
    model = fr.RidgeClassifier() if isinstance(like, fr.Ridge) else fr.RidgeClassifierCV()
    model.set_params(**{key: vars(like)[key] for key in vars(like).keys() & vars(model).keys()})
    assert_optimal(model, d, labels, signs)


def assert_optimal(model, d, given, Y):
    """The model is fitted to the y that is `given`, which stands for the targets Y."""
    p, k = d.X.shape[1], Y.shape[1]
    if hasattr(model, "cv") and (d.storage == "stream" or d.weights == "whole"):
        model.cv = None  # a stream has no folds without a length, and a fold may have no weight
    print(d, d.X.shape, model)
    try:
        _, warned = fit_and_listen(model.fit, *d.held(given))
    except ValueError as error:
        assert "Leave-one-out is undefined" in str(error)
        return

    variance = (d.weight @ centred(d.X, d.weight) ** 2 / d.weight.sum()).astype(float)
    ridge = np.ones(p) if model.penalty_factor is None else model.penalty_factor
    if model.standardize:
        ridge = ridge * np.where(variance > 0, variance, 1)
    alphas = np.broadcast_to(getattr(model, "alpha_", getattr(model, "alpha", 0.0)), k)
    solution, reached, rival = model.solution_, 0, 0
    for t, y in enumerate(Y.T):
        reached += objective(d, y, alphas[t] * ridge, solution.coef[t], solution.intercept[t])
        rival += best_objective(d, y, alphas[t] * ridge, model.fit_intercept)
    print(solution, float(reached), float(rival))
    total = float(np.sum(d.weight @ Y**2))
    if getattr(model, "solver", "") == "cg" and solution.status in ("out of iterations", "stalled"):
        # Such units are beyond any diagonal preconditioner. "auto" has other methods for them.
        assert warned and d.kind in ("mixed_units", "two_timestamps")
        assert rival < 1e-10 * total or reached - rival <= 1.001 * solution.gap * rival
        return
    floor = 1e-14 * total
    judge(solution, warned, reached, rival, tol=1e-6, floor=floor, beyond_doubles=d.beyond_doubles)
    assert reached - rival - floor <= max(2 * solution.gap, 1e-9) * rival, "the gap is too small"
