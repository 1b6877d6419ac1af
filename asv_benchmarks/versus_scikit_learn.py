"""Time fastreg beside scikit-learn: `python -m asv_benchmarks.versus_scikit_learn [shapes]`.

With no argument it compares at equal accuracy: fastreg runs at its defaults, and scikit-learn at
the loosest tolerance that comes as close to the optimum as the case asks. With `shapes`, both
run at their defaults over many shapes and layouts. Further words select cases or shapes by name.
"""

import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_softmax
from sklearn import linear_model

import fastreg as fr

from . import common

TOLERANCES = [1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8]
FIVE_EPOCHS = {"max_iter": 5, "tol": None, "random_state": 0}


def timed(function):
    """The best of up to 30 calls, stopping once they have taken a second; and the result."""
    time.sleep(0.1)  # the last run's BLAS threads are still spinning
    times = []
    while len(times) < 30 and sum(times) < 1:
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def squares(model, X, y):
    return np.sum((y - model.predict(X)) ** 2)


def ridge(model, X, y):
    return squares(model, X, y) + model.alpha * np.sum(model.coef_**2)


def lasso(model, X, y):
    return squares(model, X, y) / (2 * len(y)) + model.alpha * np.abs(model.coef_).sum()


def logistic(model, X, y):
    margins = model.decision_function(X)
    if margins.ndim == 1:
        margins = np.column_stack([np.zeros(len(y)), margins])
    return np.sum(model.coef_**2) / 2 - log_softmax(margins, axis=1)[np.arange(len(y)), y].sum()


class Case(NamedTuple):
    estimator: str
    objective: Callable
    parameters: dict = {}
    n_classes: int = 0
    rows: int = 1_000_000
    accuracy: float = 1e-6
    theirs: dict | None = None  # scikit-learn's fastest settings, if its tolerance is to be tuned


CASES = {
    "least-squares": Case("LinearRegression", squares),
    "ridge": Case("Ridge", ridge),
    "ridge-cv": Case("RidgeCV", squares, {"alphas": np.geomspace(1e-2, 1e4, 20)}, accuracy=1e-5),
    "lasso": Case("Lasso", lasso, {"alpha": 0.05}, theirs={"precompute": True, "max_iter": 10**5}),
    "lasso-cv": Case("LassoCV", squares, {"cv": 5}, accuracy=1e-3),
    "logistic": Case("LogisticRegression", logistic, {}, 2, theirs={"solver": "newton-cholesky"}),
    "softmax": Case(
        "LogisticRegression", logistic, {}, 10, 200_000, theirs={"solver": "newton-cg"}
    ),
    "sgd": Case("SGDRegressor", squares, FIVE_EPOCHS, accuracy=2e-2),
}
SHAPES = [(100, 5), (10_000, 20), (10_000_000, 10), (100_000, 1_000), (5_000, 5_000)]
FAMILIES = ["least-squares", "ridge", "lasso", "logistic", "sgd"]


def prepared(case, X, y):
    if case.estimator == "SGDRegressor":  # scikit-learn's diverges on unscaled columns
        X = (X - X.mean(axis=0)) / X.std(axis=0)
    return X, common.classes(y, case.n_classes) if case.n_classes else y


def fitted(library, case, *data, **settings):
    model = getattr(library, case.estimator)(**case.parameters, **settings)
    return timed(partial(model.fit, *data))


def at_equal_accuracy(names):
    print("| Case | fastreg | scikit-learn | Ratio | Above the best: fastreg, scikit-learn |")
    for name in names or CASES:
        case = CASES[name]
        X, y = prepared(case, *common.dense(case.rows, 100))
        fitted(fr, case, X, y)  # compile
        ours, model = fitted(fr, case, X, y)
        value = case.objective(model, X, y)
        trials = [{}] if case.theirs is None else [case.theirs | {"tol": t} for t in TOLERANCES]
        for settings in trials:
            theirs, model = fitted(linear_model, case, X, y, **settings)
            if (reached := case.objective(model, X, y)) <= value * (1 + case.accuracy):
                break
        above = ", ".join(f"{v / min(value, reached) - 1:.0e}" for v in (value, reached))
        print(f"| {name} | {ours:.3f} s | {theirs:.2f} s | {theirs / ours:.1f}x | {above} |")


def forget(path):
    """Drop a file from the page cache (Linux)."""
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def from_disk(library, case, X, y):
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "X.npy"), X)
        forget(path)
        model = getattr(library, case.estimator)(**case.parameters)
        start = time.perf_counter()
        model.fit(np.load(path, mmap_mode="r"), y)
        return time.perf_counter() - start


LAYOUTS = {
    "float32": lambda X, y: (X.astype(np.float32), y),
    "fortran": lambda X, y: (np.asfortranarray(X), y),
    "weights": lambda X, y: (X, y, np.linspace(0.5, 1.5, len(y))),
    "dataframe": lambda X, y: (pd.DataFrame(X).rename(columns=str), y),
}


def cell(case, layout, X, y):
    """scikit-learn's time over fastreg's, for `fit` and for `predict`."""
    if layout == "cold-memmap":
        return f"{from_disk(linear_model, case, X, y) / from_disk(fr, case, X, y):.1f}"
    X, y, *weight = LAYOUTS[layout](X, y) if layout else (X, y)
    times = []
    for library in linear_model, fr:
        model = getattr(library, case.estimator)(**case.parameters)
        fit = partial(model.fit, X, y, sample_weight=weight[0] if weight else None)
        if library is fr:
            fit().predict(X)  # compile
        times.append([timed(fit)[0], timed(partial(model.predict, X))[0]])
    return "{:.1f} / {:.1f}".format(*np.divide(*times))


def over_shapes(words):
    families = [name for name in FAMILIES if name in words] or FAMILIES
    lines = {f"{n}x{p}": (n, p, None) for n, p in SHAPES}
    lines |= {layout: (500_000, 100, layout) for layout in [*LAYOUTS, "cold-memmap"]}
    print("| scikit-learn's time over fastreg's: fit / predict |", " | ".join(families), "|")
    for name in [name for name in lines if name in words] or lines:
        n, p, layout = lines[name]
        data = common.dense(n, p)
        cells = [cell(CASES[f], layout, *prepared(CASES[f], *data)) for f in families]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    over_shapes(sys.argv[2:]) if sys.argv[1:2] == ["shapes"] else at_equal_accuracy(sys.argv[1:])
