"""Random formulas on tables with empty cells and repeated columns, against their full matrices."""

from functools import reduce

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

import fastreg as fr
from fastreg.data import source
from fastreg.solvers import choose
from sweep import pick, seeds


def dummies(labels):
    return pd.get_dummies(labels).to_numpy(float)


def b_splines(x):
    return BSpline.design_matrix(x, np.r_[[0.0] * 4, 1.5, [4.0] * 4], 3).toarray()[:, 1:]


VARIABLES = {
    "a": lambda t: dummies(t.a),
    "b": lambda t: dummies(t.b),
    "nested": lambda t: dummies(t.nested),
    "C(k)": lambda t: dummies(t.k),
    "cut(z, [0])": lambda t: dummies(t.z > 0),
    "x": lambda t: t[["x"]].to_numpy(),
    "z": lambda t: t[["z"]].to_numpy(),
    "k": lambda t: t[["k"]].to_numpy(float),
    "I(2 * x - z)": lambda t: (2 * t.x - t.z).to_numpy()[:, None],
    "poly(z, 2)": lambda t: np.column_stack([t.z, t.z**2]),
    "bs(x, knots=[1.5], bounds=[0, 4])": lambda t: b_splines(t.x),
}


def crossed(left, right):
    return (left[:, :, None] * right[:, None]).reshape(len(left), -1)


def draw(seed, monkeypatch):
    rng, n = np.random.default_rng(seed), 1500
    if rng.random() < 0.5:
        monkeypatch.setattr(source, "BLOCK_SIZE", 4096)
        monkeypatch.setattr(choose, "LARGEST_UNCOMPILED", 0)
    table = pd.DataFrame({"x": rng.uniform(0, 4, n), "z": rng.normal(size=n)})
    table["a"], table["k"] = rng.choice([*"pqr"], n), rng.integers(3, size=n)
    table["b"] = np.where((table.a == "q") & (rng.random() < 0.5), "v", rng.choice([*"uv"], n))
    table["nested"] = np.where(table.a == "p", "left", "right")
    table = table.sort_values(pick(rng, "a", "x"), ignore_index=True)
    terms = [rng.choice([*VARIABLES], pick(rng, 1, 1, 2, 2, 3), False) for _ in range(5)]
    intercept = rng.random() < 0.8
    formula = " + ".join([str(int(intercept)), *(":".join(term) for term in terms)])
    blocks = [reduce(crossed, (VARIABLES[name](table) for name in term)) for term in terms]
    X = np.hstack([np.ones((n, int(intercept))), *blocks])
    table["w"] = rng.uniform(0.5, 2, n) if rng.random() < 0.5 else 1.0
    table["y"] = rng.poisson(np.exp(2 + np.sin(table.x) / 2 + table.z / 4))
    rows = (
        table
        if rng.random() < 0.6
        else fr.chunks(lambda: (table[i : i + 400] for i in range(0, n, 400)))
    )
    left, sizes, _ = np.linalg.svd(X / np.linalg.norm(X, axis=0).clip(1e-300), False)
    return f"y ~ {formula}", rows, table, left[:, sizes > 1e-10 * sizes[0]]


@seeds(12)
@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_a_formula_spans_its_matrix_with_no_column_to_spare(seed, family, monkeypatch):
    formula, rows, table, basis = draw(seed, monkeypatch)
    model = fr.LinearRegression() if family == "normal" else fr.PoissonRegressor(alpha=0, tol=1e-12)
    means = model.set_params(formula=formula).fit(rows, "y", "w").predict(table)
    margins = means if family == "normal" else np.log(means)
    assert_allclose(basis @ (basis.T @ margins), margins, atol=1e-6, err_msg=formula)
    assert_allclose(basis.T @ (table.w * (table.y - means)), 0, atol=1e-3, err_msg=formula)
    errors = model.summary().stderr
    assert len(errors) == basis.shape[1] and np.isfinite(errors).all(), formula
