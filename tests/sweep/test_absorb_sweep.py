"""Fixed effects beside hard columns, on every shape of graph, against dense projections."""

from fractions import Fraction

import numpy as np
import pytest
from scipy.special import xlogy

import fastreg as fr
from fastreg.solvers.absorb import pairs, schur, system
from sweep import pick, seeds
from sweep.designs import draw_design
from sweep.verdict import fit_and_listen, judge, margins

LONG = np.longdouble
pytestmark = pytest.mark.skipif(np.finfo(LONG).eps > 1e-18, reason="long double is a double here")


def draw_levels(rng, n):
    """One to four factors. Each later one mixes with the first, or chains, nests or splits it."""
    first = rng.integers(n // pick(rng, 4, 8, 30), size=n)
    later = [
        lambda: rng.integers(pick(rng, 1, 3, n // 10), size=n),
        lambda: (first + rng.integers(2, size=n)) // 2,
        lambda: first // 3,
        lambda: first % 3 * 10 + rng.integers(2, size=n),
        lambda: np.where(rng.random(n) < 0.05, n + np.arange(n), 0),
    ]
    return np.column_stack([first, *(pick(rng, *later)() for _ in range(rng.integers(4)))])


def draw(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    for module, name in (pairs, "_LEAST_BATCH"), (pairs, "_PART"), (system, "_FEW_LEVELS"):
        if rng.random() < 0.7:
            monkeypatch.setattr(module, name, 1)
    if seed % 2:
        monkeypatch.setattr(schur.Schur, "suits_bundles", True)
    d = draw_design(rng, shapes=("tall",), storages=("C", "F", "frame", "stream"))
    X, levels = d.X, draw_levels(rng, len(d.X))
    dummies = np.hstack([own[:, None] == np.unique(own) for own in levels.T]) * 1.0
    d.X, absorb = np.hstack([X, levels]), list(range(-levels.shape[1], 0))
    return rng, d, X, dummies, absorb


def fitted_margins(model, d, p):
    factors = zip(model.fixed_effects_.values(), d.X[d.weight > 0, p:].T, strict=True)
    effects = [values[levels.searchsorted(own)] for (levels, values), own in factors]
    # The effects may cancel a far column's share, which doubles would round.
    first = Fraction(model.intercept_) + sum(Fraction(own[0]) for own in effects)
    rest = float(first - Fraction(float(first)))
    moved = sum(own.astype(LONG) - own[0] for own in effects) + rest
    return margins(d.X[d.weight > 0, :p], model.coef_, first) + moved


def projected(columns, weight, response):
    """The best fit of `response`, whose directions are kept down to 1e-9."""
    root = np.sqrt(weight)[:, None]
    scaled = root * columns / np.linalg.norm(root * columns, axis=0).clip(1e-300)
    left, sizes, _ = np.linalg.svd(scaled, full_matrices=False)
    basis = left[:, sizes > 1e-9 * sizes[0]]
    return basis @ (basis.T @ (root[:, 0] * response)) / root[:, 0]


@seeds(40)
def test_least_squares(seed, monkeypatch, small_blocks):
    rng, d, X, dummies, absorb = draw(seed, monkeypatch)
    y = d.signal + dummies @ rng.normal(size=dummies.shape[1]) * pick(rng, 0, 1, 1e3)
    y += pick(rng, 1e-3, 1.0) * rng.normal(size=len(y)) + pick(rng, 0, 1e4)
    model = fr.LinearRegression(absorb=absorb, fit_intercept=pick(rng, True, False))
    model, warned = fit_and_listen(model.fit, *d.held(y))
    kept = d.weight > 0
    y, weight, columns = y[kept], d.weight[kept], np.hstack([X - X[0], dummies])[kept]
    reached = weight @ (y - fitted_margins(model, d, X.shape[1])) ** 2
    rival = weight @ (y - y[0] - projected(columns, weight, y - y[0])) ** 2
    floor = 1e-16 * weight @ (y - y.mean()) ** 2
    far = d.beyond_doubles or (d.kind == "unix_time" and not model.fit_intercept)
    judge(
        model.solution_, warned, reached, rival, tol=1e-6, floor=floor, beyond_doubles=far, digits=4
    )


@seeds(12)
def test_poisson(seed, monkeypatch):
    rng, d, X, dummies, absorb = draw(seed, monkeypatch)
    margin = d.signal / 2 + dummies @ rng.normal(size=dummies.shape[1]) + pick(rng, 0, 5)
    y = rng.poisson(np.exp(margin)) + 0.5
    model = fr.PoissonRegressor(alpha=0, absorb=absorb)
    model, warned = fit_and_listen(model.fit, *d.held(y))
    kept = d.weight > 0
    y, weight, columns = y[kept], d.weight[kept], np.hstack([X - X[0], dummies])[kept]
    best = np.log(y)
    for _ in range(15):
        best = projected(columns, weight * np.exp(best), best + y * np.exp(-best) - 1)
    reached, rival = (
        weight @ (xlogy(y, y) - y * own - y + np.exp(own)) / weight.sum()
        for own in (fitted_margins(model, d, X.shape[1]), best)
    )
    judge(model.solution_, warned, reached, rival, tol=1e-6, floor=1e-12 * y.mean(), digits=5)
