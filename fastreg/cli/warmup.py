"""`fastreg warmup`: small fits that between them reach every kernel, for each kind of block.

Numba compiles on one thread, so each kind of block goes to a process of its own.
"""

import time
import warnings
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier
from sklearn.utils import get_tags

import fastreg as fr
from fastreg.catalogue import COMMANDS, ESTIMATORS
from fastreg.data.block import frozen
from fastreg.data.threads import count_threads
from fastreg.kernels.coded import add_counts, add_looked_up

_LAYOUTS = (np.asarray, np.asfortranarray), (sp.csr_array, sp.csc_array)
_KINDS = [(dtype, layouts) for dtype in (np.float64, np.float32) for layouts in _LAYOUTS]


def _matrices(dtype: type, layouts: Any) -> Iterator[Any]:
    rng = np.random.default_rng(0)
    for n, p in (60, 3), (6000, 24), (70, 700):
        values = rng.normal(size=(n, p)) * (rng.random((n, p)) < 0.6)
        values[:, 1] = values[:, 0]  # dependent columns take kernels of their own
        yield from (layout(values.astype(dtype)) for layout in layouts)


def _fit_models(names: list[str], X: Any, y: np.ndarray) -> None:
    n, p = X.shape
    for name in names:
        if p > n and ESTIMATORS[name].module == "sgd":  # its kernels are the same at any width
            continue
        for parameters in ESTIMATORS[name].warmups:
            model = getattr(fr, name)(**parameters)
            amounts = np.exp(y / 4) if get_tags(model).target_tags.positive_only else y
            for target in (y > 0, np.arange(n) % 3) if is_classifier(model) else (amounts,):
                model.fit(X, target).score(X, target)
                model.predict(X)


def _use_other_tools(X: Any, y: np.ndarray) -> None:
    fr.PolynomialFeatures().fit_transform(X)
    fr.Ridge().fit(fr.PolynomialFeatures(lazy=True).fit_transform(X), y)
    fr.SGDRegressor().partial_fit(X[:1], y[:1]).partial_fit(X[1:2], y[1:2])
    fr.LinearRegression().fit(X, y).summary()
    # Double-double sums and solves, which only the smallest tables do without.
    fr.LinearRegression().fit(fr.chunks(lambda: [(X[:2], y[:2])]))
    fr.LinearRegression(fit_intercept=False).fit(np.ones((200, 100)), np.ones(200))
    groups = np.arange(len(y)) % 2
    for inner in fr.Ridge(), fr.Lasso(0.05):
        (by_group := fr.ByGroup(inner)).fit(X, y, groups=groups).predict(X, groups=groups)
    if moments := by_group._fitted_.group_moments:
        moments.merged(moments)  # as a cluster does
    long_X, long_y = X[np.arange(2**15) % len(y)], np.resize(y, 2**15)
    fr.rolling(fr.Ridge(), long_X[: 2**14], long_y[: 2**14])
    fr.RidgeCV().fit(long_X, long_y)
    rows = {"X": long_X[np.arange(2**17) % 2**15], "y": np.tile(long_y, 4)}
    fr.LinearRegression().fit(**rows).summary(cov="cluster", cluster=np.arange(2**17) % 2, **rows)
    fr.Ridge().fit(fr.PolynomialFeatures(lazy=True).fit_transform(long_X), long_y)
    # Unsorted sparse rows, and predictions for many rows that are stored by columns.
    tall = np.arange(2**19, dtype=X.dtype).reshape(2, -1).T
    model = fr.Ridge().fit(tall[:9], tall[:9, 0])
    model.predict(tall)
    model.predict(sp.csr_array((np.ones(2, X.dtype), np.array([1, 0], np.int32), [0, 2])))


def _use_tiles() -> None:
    """Kernels that only many targets, or a large wide X, repay."""
    X = np.random.default_rng(0).normal(size=(2**15, 65))
    fr.RidgeCV(np.geomspace(1, 9, 64)).fit(X[:, :3], X)
    for dtype in np.float64, np.float32:
        fr.lasso_path(X.astype(dtype).T, X[0], alphas=4, eps=0.8)
        wide: Any = X.reshape(512, -1).astype(dtype, order="F")
        for rows in wide, (words := sp.csr_array(wide * (wide > 2))):  # too wide for a Hessian
            fr.LogisticRegression(l1_ratio=0.1).fit(rows, wide[:, 0] > 0)
        fr.Lasso(0.01).fit(words, wide[:, 0], np.arange(512))


def _use_categories() -> None:
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 9, (3000, 6)), rng.random(3000)
    fr.LinearRegression(categorical=[0, 1]).fit(X, y).predict(X)
    fr.PoissonRegressor(categorical=[0, 1]).fit(X, y)
    for floats in np.float64, np.float32:  # numbers that are read by columns
        tall = np.asfortranarray(np.resize(X, (2**15 + 1, 6)), floats)
        fr.PoissonRegressor(categorical=[0, 1]).fit(tall, np.resize(y, len(tall)))
    fr.Ridge(categorical=[0, 1]).partial_fit(X[:9], y[:9])  # rows that wait are spelled out
    for dtype in np.int8, np.int16, np.int32:  # a DataFrame's codes are as narrow as they can be
        add_looked_up(frozen([0], dtype), frozen([0], np.uint32), np.empty(1, np.uint16))
        add_counts(frozen([0], dtype), np.zeros((1, 4), np.int64))


def _use_splines() -> None:
    X, y = np.random.default_rng(0).random((300, 2)), np.arange(300) % 3
    fr.PoissonRegressor(formula="s(x0) + x1").fit(X, y)
    fr.SGDRegressor(formula="bs(x0) + x1").fit(X, y)


def _use_fixed_effects() -> None:
    row = np.arange(600)
    X, y = np.column_stack([np.cos(row), row // 3, (row + 1) // 3]), np.sin(row) + 2  # a chain
    for model in fr.LinearRegression(absorb=[1, 2]), fr.PoissonRegressor(alpha=0, absorb=[1, 2]):
        model.fit(X, y).summary(cov="cluster", cluster=1, X=X, y=y)


def _compile(models: list[str], kind: tuple[type, Any]) -> None:
    with warnings.catch_warnings(action="ignore"):
        for X in _matrices(*kind):
            y = X @ np.linspace(1, 0, X.shape[1]) ** 50
            _fit_models([COMMANDS[model] for model in models or COMMANDS], X, y)
            if X.shape[1] < 10 and not models:
                _use_other_tools(X, y)
        if kind == _KINDS[0]:
            if not models:
                _use_tiles()
            _use_categories()
            _use_fixed_effects()
            if find_spec("formulaic"):  # of the `tables` extra
                _use_splines()


def run(options: Namespace) -> None:
    start, work = time.perf_counter(), partial(_compile, options.models)
    if (processes := min(count_threads(options.n_jobs), len(_KINDS))) == 1:
        list(map(work, _KINDS))
    else:
        with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
            list(pool.map(work, _KINDS))
    print(f"The kernels are compiled. That took {time.perf_counter() - start:.0f} s.")
