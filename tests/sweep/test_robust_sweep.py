"""Quantile and Huber regression on hard data, whole and by the routes for many rows."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from robust_oracles import huber, linear_program, pinball, reweighted_least_squares

import fastreg as fr
from fastreg.solvers import choose
from sweep import designs, pick, seeds
from sweep.verdict import fit_and_listen, judge, margins

routes = pytest.mark.parametrize("many_rows", [False, True])


MOST_PASSES = 80


def lower_thresholds(rng, many_rows, monkeypatch):
    monkeypatch.setattr(choose, "FEW_WORKING_COLUMNS", pick(rng, 16, 128))
    monkeypatch.setattr(choose, "LARGEST_DENSE_DESIGN", pick(rng, 0, 2**22))
    if many_rows:
        monkeypatch.setattr(choose, "LEAST_STRATUM", 50)
        monkeypatch.setattr(choose, "STRATUM_ROWS_PER_FEATURE", pick(rng, 3, 10))
        monkeypatch.setattr("fastreg.data.source.BLOCK_SIZE", 2**14)


def uneven_weights(rng, n):
    """A few heavy rows, a long tail, or many rows that hardly count."""
    heavy = np.where(rng.permutation(n) < 5, pick(rng, 1e3, 1e6), 1.0)
    faint = np.where(rng.random(n) < 0.5, 1e-6, 1.0)
    return pick(rng, heavy, faint, rng.lognormal(0, 3, n), rng.pareto(0.7, n))


def draw(rng, many_rows, monkeypatch):
    """A design, its y, the shared options, and each column's share of the penalty."""
    lower_thresholds(rng, many_rows, monkeypatch)
    monkeypatch.setitem(designs.SHAPES, "long", ((1500, 2500), (4, 9)))
    shapes = ("long",) if many_rows else ("tall", "square", "wide")
    storages = (*designs.STORAGES, "csr", designs.CODES, designs.CODES)
    design = designs.draw_design(rng, shapes=shapes, storages=storages)
    if design.table is None:
        design.X = design.X[:, rng.permutation(design.X.shape[1])]
    if design.weights == "real" and rng.random() < 0.7:
        design.weight = uneven_weights(rng, len(design.X))
    (n, p), signal = design.X.shape, design.signal
    noise = rng.standard_t(2, n)
    counts = rng.poisson(np.exp(signal / 3)).astype(float)
    y = pick(rng, signal + noise, signal + noise, counts, signal + noise * (rng.random(n) < 0.2))
    options = {
        "fit_intercept": design.beyond_doubles or pick(rng, True, True, False),
        "standardize": pick(rng, False, True),
        "penalty_factor": pick(rng, None, None, rng.integers(0, 3, p)),
    }
    centred = design.X - design.X[0]
    centred -= np.average(centred, 0, design.weight)
    spread = np.sqrt(np.average(centred**2, 0, design.weight))
    units = np.where(spread > 0, spread, 1) if options["standardize"] else np.ones(p)
    factors = 1 if options["penalty_factor"] is None else options["penalty_factor"]
    return design, y, options, factors, units


def check_route(model, design, many_rows):
    if design.table is None:  # many levels make the rows few
        assert (model.solution_.solver != "interior_point") == many_rows
    assert model.solution_.n_passes <= MOST_PASSES


def rounding(X, y, model):
    """Of a prediction, in doubles."""
    size = np.sqrt(np.mean(X**2, axis=0)) @ np.abs(model.coef_) + abs(model.intercept_)
    return 4e-15 * (size + np.abs(y).mean())


@seeds(15)
@routes
def test_quantile(seed, many_rows, monkeypatch):
    rng = np.random.default_rng(seed)
    design, y, options, factors, units = draw(rng, many_rows, monkeypatch)
    quantile, alpha = pick(rng, 0.5, 0.5, 0.9, 0.01), pick(rng, 0, 0, 1e-5, 1e-2, 0.1)
    model = fr.QuantileRegressor(quantile=quantile, alpha=alpha, **options)
    _, warned = fit_and_listen(model.fit, *design.held(y))
    l1 = alpha * factors * units

    def objective(coef, intercept):
        residual = y - margins(design.X, coef, intercept)
        return pinball(residual, design.weight, quantile) + l1 @ np.abs(coef)

    rival = linear_program(design.X, y, design.weight, quantile, l1, model.fit_intercept)
    check_route(model, design, many_rows)
    judge(
        model.solution_,
        warned,
        objective(model.coef_, model.intercept_),
        objective(*rival),
        tol=model.tol,
        floor=rounding(design.X, y, model),
        beyond_doubles=design.beyond_doubles,
    )


@seeds(15)
@routes
def test_huber(seed, many_rows, monkeypatch):
    rng = np.random.default_rng(seed)
    design, y, options, factors, units = draw(rng, many_rows, monkeypatch)
    epsilon, alpha = pick(rng, 1.35, 1.35, 1, 1.1, 3, 1e4), pick(rng, 0, 1e-4, 1e-4, 10)
    model = fr.HuberRegressor(epsilon=epsilon, alpha=alpha, **options)
    _, warned = fit_and_listen(model.fit, *design.held(y))
    l2 = alpha * factors * units**2

    def objective(coef, intercept, scale):
        residual = y - margins(design.X, coef, intercept)
        return huber(residual, design.weight, scale, epsilon) + l2 @ coef**2

    rival = reweighted_least_squares(design.X, y, design.weight, epsilon, l2, model.fit_intercept)
    check_route(model, design, many_rows)
    judge(
        model.solution_,
        warned,
        objective(model.coef_, model.intercept_, model.scale_),
        objective(*rival),
        tol=model.tol,
        floor=rounding(design.X, y, model) * 4 * design.weight.sum(),
        beyond_doubles=design.beyond_doubles,
    )


@seeds(6)
@routes
@pytest.mark.parametrize("kind", [fr.QuantileRegressor, fr.HuberRegressor])
def test_weak_directions_in_sparse_rows(kind, seed, many_rows, monkeypatch):
    """A start and an end beside levels. The rival is fitted to the start and the duration."""
    rng = np.random.default_rng(seed)
    n, levels = 3000 if many_rows else 400, pick(rng, 3, 20)
    level, took = rng.integers(levels, size=n), np.round(pick(rng, 20, 1e4) * rng.random(n))
    start = np.round(pick(rng, 3e8, 3e10) * rng.random(n))
    start = pick(rng, start, 1.7e12 + start, start * (level < 2))
    took *= start > 0
    y = took / took.max() + rng.normal(size=levels)[level] / 3 + rng.standard_t(3, n) / 3
    weight = pick(rng, np.ones(n), np.ones(n), uneven_weights(rng, n))
    dummies = np.eye(levels)[level]
    tidy = kind(alpha=0).fit(np.c_[start, took, dummies], y, weight)
    rival = np.r_[tidy.coef_[0] - tidy.coef_[1], tidy.coef_[1:]]

    X, order = np.c_[start, start + took, dummies], rng.permutation(levels + 2)
    rows = sp.csr_array(X[:, order])
    if rng.random() < 0.5:
        rows = pd.DataFrame(
            {
                "level": pd.Categorical([f"s{n:02}" for n in level]),
                "start": start,
                "end": start + took,
            }
        )
        order = np.roll(np.arange(levels + 2), -2)
    lower_thresholds(rng, many_rows, monkeypatch)
    monkeypatch.setattr(choose, "LARGEST_DENSE_DESIGN", 0)
    if not many_rows:
        monkeypatch.setattr(choose, "LARGEST_HESSIAN", pick(rng, 4, 4096))
    model = kind(alpha=pick(rng, 0, 1e-4))
    _, warned = fit_and_listen(model.fit, rows, y, weight)

    def objective(fit, coef):
        residual = y - margins(X[:, order], coef, fit.intercept_)
        if kind is fr.QuantileRegressor:
            return pinball(residual, weight, 0.5) + model.alpha * np.abs(coef).sum()
        return huber(residual, weight, fit.scale_, 1.35) + model.alpha * coef @ coef

    reached, least = objective(model, model.coef_), objective(tidy, rival[order])
    floor = rounding(X[:, order], y, model) / 4
    floor *= 1 if kind is fr.QuantileRegressor else 4 * weight.sum()
    judge(model.solution_, warned, reached, least, tol=model.tol, floor=floor, beyond_doubles=True)
    assert reached <= least * (1 + 1e-4) + floor
    assert model.solution_.n_passes <= MOST_PASSES
