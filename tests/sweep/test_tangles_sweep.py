"""Numbers and small categories that explain one another, beside too many levels for a Hessian.

A gap within `tol` does not show how they share their fit. So the oracle moves the coefficients
along each dependence, which changes no prediction, and asks whether the penalty falls.
"""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize_scalar

import fastreg as fr
from fastreg.solvers import choose
from sweep import pick, seeds

N_LEVELS, N_SMALL = 300, 4


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    limits = {"LARGEST_TANGLE": 12, "LARGEST_HESSIAN": 40, "LARGEST_GRAM_OF_SET": 40}
    for name in "SMALL_GLM", "SMALL_LASSO", "FREE_CG_READS", "MODEST_FEATURES":
        limits[name] = 0
    for name in "LARGEST_GRAM_OF_ALL", "LARGEST_SPARSE_CHOLESKY":
        limits[name] = 0
    for name, value in limits.items():
        monkeypatch.setattr(choose, name, value)


def draw(rng, n=20_000):
    """The table, its margin, and the directions in which the coefficients change no prediction."""
    x, z = rng.normal(size=(2, n))
    small = np.sort(rng.choice(N_SMALL, n, p=[0.5, 0.3, 0.15, 0.05]))
    level, multiple = rng.permutation(n) % N_LEVELS, pick(rng, 2.0, -0.5)
    margin = x + 0.3 * z + (small == 1) + 0.5 * rng.normal(size=N_LEVELS)[level]
    X = pd.DataFrame({"x": x, "copy": multiple * x + pick(rng, 0, 3), "z": z})
    X = X.assign(small=pd.Categorical(small), level=pd.Categorical(level))
    if holder := pick(rng, None, sp.csr_array, sp.csc_array):
        X = holder(pd.get_dummies(X).to_numpy(float))
    null = np.zeros((2, 3 + N_SMALL + N_LEVELS))
    null[0, :2], null[1, 3 : 3 + N_SMALL] = (multiple, -1), 1
    return X, margin, null, pick(rng, None, rng.uniform(0.5, 2, n))


def assert_no_cheaper_split(coef, null, l1_ratio):
    def charge(moved):
        return l1_ratio * np.abs(moved).sum() + (1 - l1_ratio) / 2 * np.sum(moved**2)

    for direction in null:
        best = minimize_scalar(lambda t, v=direction: charge(coef + t * v), bracket=(-1, 1))
        assert charge(coef) - best.fun < 1e-4


@seeds(16)
def test_squared_error(seed):
    rng = np.random.default_rng(seed)
    X, margin, null, weight = draw(rng)
    y, l1_ratio = margin + rng.normal(size=len(margin)), pick(rng, 0, 0.5, 1)
    model = fr.ElasticNet(10 ** -rng.uniform(5, 8), l1_ratio=l1_ratio)
    if not l1_ratio:
        model = fr.Ridge(10 ** -rng.uniform(4, 10), solver="sparse_cg")
    solution = model.fit(X, y, sample_weight=weight).solution_
    assert solution.converged
    assert solution.solver == ("working_set" if l1_ratio else "cg")
    assert_no_cheaper_split(model.coef_, null, l1_ratio)


@seeds(16)
def test_classes(seed):
    rng = np.random.default_rng(seed)
    X, margin, null, weight = draw(rng)
    y = np.digitize(margin + rng.logistic(size=len(margin)), pick(rng, [0], [0], [-0.5, 1]))
    l1_ratio = pick(rng, 0, 0.5, 1)
    model = fr.LogisticRegression(C=10 ** rng.uniform(0, 2 if l1_ratio else 12), l1_ratio=l1_ratio)
    solution = model.fit(X, y, sample_weight=weight).solution_
    assert solution.converged
    assert solution.solver != "newton"
    for coef in model.coef_:
        assert_no_cheaper_split(coef, null, l1_ratio)
