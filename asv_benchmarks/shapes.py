"""Time fastreg beside scikit-learn over many shapes: `python -m asv_benchmarks.shapes [NAME ...]`.

A name selects a part, a shape or a model, as the output spells them. fastreg runs at its defaults.
scikit-learn runs at the loosest tolerance that comes within 1e-6 of fastreg's objective, but for
cross-validation and SGD, which keep their defaults. It exits with 1 if fastreg is ever slower.
"""

import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn import linear_model

import fastreg as fr

from .common import classes, dense, rows, text
from .peers import objectives

TOLERANCES = 10.0 ** -np.arange(2, 15)
LONG_SECONDS = 0.25  # a peer that takes longer, and is behind, need not reach the optimum


def one_hot(n, *levels):
    rng, n = np.random.default_rng(0), rows(n)
    X = sp.hstack([sp.eye_array(k, format="csr")[rng.integers(k, size=n)] for k in levels], "csr")
    return X, X @ rng.standard_normal(X.shape[1]) + rng.standard_normal(n)


def spectra(n, p):
    """Sums of a few smooth peaks, beside faint noise: neighbouring columns are nearly equal."""
    rng, n = np.random.default_rng(0), rows(n)
    peaks = np.exp(-(((np.linspace(0, 1, p) - rng.random((40, 1))) / 0.05) ** 2))
    amounts = rng.random((n, 40))
    X = amounts @ peaks + 1e-4 * rng.standard_normal((n, p))
    return X, amounts[:, :5].sum(axis=1) + 0.1 * rng.standard_normal(n)


def float32(X, y):
    return X.astype(np.float32), y


def weights(X, y):
    return X, y, 1.0 + np.arange(len(y)) % 3


def fortran(X, y):
    return np.asfortranarray(X), y


def dataframe(X, y):
    return pd.DataFrame(X).rename(columns=str), y


def unit_rows(X, y):
    return sp.csr_array(X / np.sqrt(X.power(2).sum(axis=1))[:, None]), y


def csc(X, y):
    return X.tocsc(), y


def targets(k, X, y):
    return X, y[:, None] + np.random.default_rng(1).standard_normal((len(y), k)) * y.std()


class Model(NamedTuple):
    estimator: str
    parameters: Callable = lambda X, y: {}
    objective: Callable | None = None  # of (fit, X, y); without one the peer keeps its tolerance
    target: Callable = lambda y: y


def l1_alpha(X, y, share=0.05):
    """A share of the least alpha that leaves the model empty."""
    return {"alpha": float(np.abs(X.T @ (y - y.mean(axis=0))).max()) / len(y) * share}


def ridge(fit, X, y):
    return objectives.squares(fit, X, y, l2=getattr(fit, "alpha", 0) / y.size)


def elastic_net(fit, X, y):
    alpha = fit.alpha * len(y) / y.size
    return objectives.squares(fit, X, y, alpha * fit.l1_ratio, alpha * (1 - fit.l1_ratio))


def logistic(fit, X, y):
    return objectives.log_loss(fit, X, y, l2=1 / len(y))


def gamma(fit, X, y):
    ratio = y / np.exp(objectives.margins(fit, X))
    return np.mean(ratio - 1 - np.log(ratio)) + objectives.penalty(fit, 0, fit.alpha)


def amounts(y):
    return np.exp((y - y.mean()) / y.std() / 2)


def given(**parameters):
    return lambda X, y: parameters


ALPHAS = np.geomspace(0.1, 1e3, 10)
EPOCHS = given(max_iter=5, tol=None, random_state=0)
SHORT_PATH = given(alphas=20, eps=0.03, cv=3)
MODELS = {
    "ols": Model("LinearRegression", objective=ridge),
    "ridge": Model("Ridge", objective=ridge),
    "ridge-cv": Model("RidgeCV", given(alphas=ALPHAS)),
    "ridge-folds": Model("RidgeCV", given(alphas=ALPHAS[::3], cv=3)),
    "ridge-each": Model("RidgeCV", given(alphas=ALPHAS, alpha_per_target=True)),
    "lasso": Model("Lasso", l1_alpha, elastic_net),
    "lasso-weak": Model("Lasso", partial(l1_alpha, share=1e-3), elastic_net),
    "lasso-cv": Model("LassoCV", SHORT_PATH),
    "net": Model("ElasticNet", l1_alpha, elastic_net),
    "net-cv": Model("ElasticNetCV", SHORT_PATH),
    "logistic": Model("LogisticRegression", objective=logistic, target=classes),
    "softmax": Model(
        "LogisticRegression", objective=logistic, target=partial(classes, n_classes=5)
    ),
    "logistic-cv": Model("LogisticRegressionCV", given(Cs=[0.01, 0.1, 1], cv=3), target=classes),
    "poisson": Model(
        "PoissonRegressor", given(alpha=1e-3), partial(objectives.poisson, l2=1e-3), amounts
    ),
    "gamma": Model("GammaRegressor", given(alpha=1e-3), gamma, amounts),
    "tweedie": Model(
        "TweedieRegressor",
        given(power=1.5, alpha=1e-3),
        partial(objectives.tweedie, l2=1e-3),
        amounts,
    ),
    "huber": Model("HuberRegressor", objective=objectives.huber),
    "quantile": Model("QuantileRegressor", given(alpha=0)),
    "sgd": Model("SGDRegressor", EPOCHS),
    "sgd-classes": Model("SGDClassifier", EPOCHS, target=classes),
}

SQUARES = "ols ridge lasso"
# Each shape: its maker, the maker's sizes, what then changes the data, and the models to fit.
PARTS = {
    "dense": [
        (dense, (100, 5), None, f"{SQUARES} logistic sgd"),
        (dense, (1000, 10), None, f"{SQUARES} ridge-cv lasso-cv logistic poisson huber quantile"),
        (dense, (10_000, 20), None, f"{SQUARES} net logistic gamma tweedie sgd sgd-classes"),
        (dense, (20_000, 50), None, "ridge-cv ridge-folds lasso-cv net-cv logistic-cv huber"),
        (dense, (500_000, 2), None, f"{SQUARES} logistic"),
        (dense, (300_000, 10), None, f"{SQUARES} logistic sgd"),
        (dense, (30_000, 100), None, f"{SQUARES} softmax poisson"),
        (dense, (3000, 200), None, f"{SQUARES} ridge-cv logistic"),
        (dense, (5000, 600), None, f"{SQUARES} lasso-weak lasso-cv ridge-cv logistic"),
    ],
    "square": [
        (dense, (100, 100), None, f"{SQUARES} ridge-cv"),
        (dense, (300, 300), None, f"{SQUARES} ridge-cv lasso-cv"),
        (dense, (1000, 1000), None, f"{SQUARES} ridge-cv net logistic sgd"),
        (dense, (1200, 800), None, "ridge ridge-cv ridge-folds lasso lasso-weak"),
        (dense, (800, 1200), None, f"{SQUARES} ridge-cv"),
        (dense, (2000, 2000), None, "ridge lasso"),
    ],
    "wide": [
        (dense, (50, 500), None, f"{SQUARES} ridge-cv"),
        (dense, (100, 5000), None, f"{SQUARES} lasso-weak ridge-cv lasso-cv logistic"),
        (dense, (50, 50_000), None, f"{SQUARES} ridge-cv"),
        (dense, (500, 5000), None, f"{SQUARES} ridge-cv ridge-folds net logistic poisson sgd"),
        (dense, (500, 5000), fortran, "ridge lasso lasso-weak"),
    ],
    "words": [
        (text, (2000, 500), None, f"{SQUARES} ridge-cv logistic"),
        (text, (20_000, 200), None, f"{SQUARES} logistic"),
        (text, (20_000, 2000), None, f"{SQUARES} logistic poisson sgd"),
        (text, (20_000, 2000), unit_rows, "ols ridge"),
        (text, (20_000, 2000), csc, "ridge lasso lasso-cv"),
        (text, (10_000, 20_000), None, "ridge ridge-folds lasso net logistic softmax sgd-classes"),
        (text, (300, 100_000), None, f"{SQUARES} logistic"),
        (text, (1000, 50_000), None, f"{SQUARES} ridge-cv"),
    ],
    "one-hot": [
        (one_hot, (5000, 10, 20, 30), None, f"{SQUARES} ridge-cv logistic"),
        (one_hot, (100_000, 10, 20, 30), None, f"{SQUARES} logistic"),
        (one_hot, (100_000, 200, 200), None, f"{SQUARES} poisson"),
        (one_hot, (100_000, 1000, 100, 10), None, f"{SQUARES} logistic"),
        (one_hot, (100_000, 3000, 1000, 200), None, f"{SQUARES} sgd"),
        (one_hot, (100_000, 20_000, 50), None, "ols ridge"),
    ],
    "spectra": [
        (spectra, (100, 700), None, "ols ridge ridge-cv"),
        (spectra, (500, 200), None, f"{SQUARES} ridge-cv"),
        (spectra, (10_000, 100), None, f"{SQUARES} ridge-cv"),
        (spectra, (3000, 1000), None, "ols ridge ridge-cv"),
    ],
    "float32": [
        (dense, (50_000, 100), float32, f"{SQUARES} ridge-cv logistic sgd"),
        (dense, (1000, 1000), float32, f"{SQUARES} ridge-cv"),
        (dense, (500, 5000), float32, "ridge lasso"),
        (text, (20_000, 2000), float32, "ridge lasso logistic"),
    ],
    "weights": [
        (dense, (50_000, 100), weights, f"{SQUARES} ridge-cv logistic gamma sgd"),
        (dense, (500, 5000), weights, "ridge lasso"),
        (text, (20_000, 2000), weights, f"{SQUARES}"),
        (one_hot, (100_000, 200, 200), weights, "ols ridge"),
    ],
    "layouts": [
        (dense, (50_000, 100), fortran, f"{SQUARES} logistic sgd"),
        (dense, (50_000, 100), dataframe, f"{SQUARES} logistic sgd"),
    ],
    "targets": [
        (dense, (20_000, 50), partial(targets, 10), f"{SQUARES} ridge-cv"),
        (dense, (2000, 20), partial(targets, 2000), "ols ridge ridge-each"),
        (dense, (2000, 300), partial(targets, 500), "ols ridge ridge-each ridge-folds"),
        (dense, (300, 2000), partial(targets, 500), "ols ridge ridge-each"),
        (dense, (300, 2000), partial(targets, 10), "lasso"),
        (text, (5000, 1000), partial(targets, 20), "ols ridge ridge-each"),
        (spectra, (1000, 200), partial(targets, 300), "ols ridge ridge-each"),
    ],
}


def name_of(make, sizes, change):
    name = f"{make.__name__}-{'x'.join(map(str, sizes))}"
    if isinstance(change, partial):
        return f"{name}-{change.args[0]}-targets"
    return f"{name}-{change.__name__}" if change else name


def timed(function):
    """The best of up to 20 calls, stopping once they have taken 0.15 s."""
    times = []
    while len(times) < 20 and sum(times) < 0.15:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def prepared(model, X, y, weight=None):
    """fastreg's estimator, scikit-learn's, and the arguments of their `fit`."""
    if model.estimator.startswith("SGD") and not sp.issparse(X):
        X = (X - X.mean(axis=0)) / X.std(axis=0)  # scikit-learn's diverges on unscaled columns
    y = model.target(y)
    parameters = model.parameters(X, y)
    ours, theirs = (getattr(home, model.estimator)(**parameters) for home in (fr, linear_model))
    if model.objective and "max_iter" in theirs.get_params():
        theirs.set_params(max_iter=10_000)
    return ours, theirs, (X, y, weight)


def compare(model, *data):
    """fastreg's time, scikit-learn's, and whether that reached the same objective."""
    ours, theirs, (X, y, weight) = prepared(model, *data)
    fits = [partial(each.fit, X, y, sample_weight=weight) for each in (ours, theirs)]
    fits[0]()  # it compiles, and meanwhile the peer's BLAS threads stop spinning
    time.sleep(0.1)
    seconds, reached = timed(fits[0]), True
    if model.objective:
        repeated = slice(None) if weight is None else np.arange(len(y)).repeat(weight.astype(int))
        scored = (X if sp.issparse(X) else np.asarray(X))[repeated].astype(float), y[repeated]
        goal = (1 + 1e-6) * model.objective(ours, *scored) + 1e-10 * y.var()
        for tol in TOLERANCES:
            start, theirs.tol = time.perf_counter(), tol
            fits[1]()
            behind = time.perf_counter() - start > max(2 * seconds, LONG_SECONDS)
            if (reached := model.objective(theirs, *scored) <= goal) or behind:
                break
    return seconds, timed(fits[1]), reached


def selected(words):
    """The name, data and models of each shape that the words select."""
    models = set(words) & set(MODELS) or set(MODELS)
    places = set(words) - set(MODELS)
    for part, shapes in PARTS.items():
        for make, sizes, change, listed in shapes:
            name, own = name_of(make, sizes, change), [m for m in listed.split() if m in models]
            if own and (not places or places & {part, name}):
                yield name, change(*make(*sizes)) if change else make(*sizes), own


def main(words):
    ratios = []
    print(
        "scikit-learn's time over fastreg's, and fastreg's in ms. + marks a peer that fell short."
    )
    for name, data, models in selected(words):
        cells = []
        for model in models:
            ours, theirs, reached = compare(MODELS[model], *data)
            ratios.append(theirs / ours)
            cells.append(f"{model} {ratios[-1]:.2f}{'' if reached else '+'} ({1e3 * ours:.3g})")
        print(f"{name}:", ", ".join(cells), flush=True)
    if not ratios:
        return f"Nothing is named {' '.join(words)}. The parts are {', '.join(PARTS)}."
    slower = sum(ratio < 1 for ratio in ratios)
    print(f"{len(ratios)} fits, {slower} slower; the median ratio is {np.median(ratios):.1f}.")
    return int(slower > 0)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sys.exit(main(sys.argv[1:]))
