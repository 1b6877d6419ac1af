"""Curves of any shape and noise, beside random intercepts: a fit must be REML's, or say so."""

import numpy as np
import pandas as pd
from smooth_oracle import Oracle, curve, levels

import fastreg as fr
from fastreg.solvers import choose
from sweep import pick, seeds
from sweep.verdict import fit_and_listen

SHAPES = np.zeros_like, np.positive, lambda u: np.sin(9 * u), lambda u: 1.0 * (u > 0.6), np.square
FAMILIES = {
    "normal": lambda rng, s: s + pick(rng, 1e-3, 0.3, 3) * rng.normal(size=len(s)),
    "poisson": lambda rng, s: rng.poisson(np.exp(s) * pick(rng, 0.3, 1, 100)),
    "binomial": lambda rng, s: 1.0 * (rng.logistic(size=len(s)) < 2 * s),
    "gamma": lambda rng, s: rng.gamma(pick(rng, 1, 20), np.exp(s)) * pick(rng, 1e-3, 1e4),
    "tweedie(1.5)": lambda rng, s: rng.gamma(rng.poisson(np.exp(s / 2)), np.exp(s / 2)),
    "negative.binomial(0.5)": lambda rng, s: rng.poisson(rng.gamma(2, np.exp(s) / 2)),
}


def arguments(rng, n):
    """From 0 to 1: even, skewed, with few values, or with a gap."""
    u = rng.random(n)
    u = pick(rng, u, u**4, np.round(u * 5), np.where(u < 0.5, u, u + 2))
    return u / u.max()


@seeds(24)
def test_strengths_and_coefficients_are_optimal_for_each_other(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    n, family = pick(rng, 150, 400, 1500), pick(rng, *FAMILIES)
    weight = pick(rng, np.ones(n), rng.integers(0, 3, n) * pick(rng, 0.5, 4.0))
    g, z = rng.integers(0, pick(rng, 4, 25), n), rng.normal(size=n)
    rows, terms = pd.DataFrame({"z": z * pick(rng, 1e-6, 1, 1e6), "g": g}), {}
    signal = z / 3
    for j in range(pick(rng, 1, 2, 3)):
        u, k, cyclic = arguments(rng, n), pick(rng, 4, 10, 20), pick(rng, False, False, True)
        u[weight == 0] = u[weight > 0][0]
        rows[f"x{j}"] = pick(rng, 0, 1e6) + u * pick(rng, 1, 1e4)
        terms[f"s(x{j}, k={k}, cyclic={cyclic})"] = curve(u, k, weight, cyclic)
        signal += pick(rng, *SHAPES)(u) * pick(rng, -1, 1)
    if pick(rng, False, True):
        terms["re(g)"] = levels(g)
        signal += rng.normal(size=25)[g] * pick(rng, 0, 0.5)
    monkeypatch.setattr(choose, "MOST_DENSE_LEVELS", pick(rng, 2, 99))
    size = pick(rng, 0, 0, n // 4)
    monkeypatch.setattr(choose, "sample_size", lambda source, n_rows: size)

    y = FAMILIES[family](rng, signal).astype(float)
    model = fr.GeneralizedLinearRegressor(formula=" + ".join(["z", *terms]), family=family)
    _, warned = fit_and_listen(model.fit, rows, y, weight)
    assert model.solution_.converged and not warned
    oracle = Oracle(np.column_stack([np.ones(n), z]), terms, model.family_, y, weight)
    oracle.judge(model, model._margins(rows)[:, 0])
