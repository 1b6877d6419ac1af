"""The workloads. Each lists fastreg, and then the peers that are quickest at such work."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from .. import common, tables
from . import objectives
from .entrants import (
    GROUPING,
    LOGISTIC_PATH,
    SMOOTHING,
    absorbing,
    adelie,
    cubic,
    estimator,
    from_file,
    glum,
    quantreg,
)

SKLEARN, INTELEX = "sklearn.linear_model", "sklearnex.linear_model"
TALL, MEDIUM, FEW = map(common.rows, (1_000_000, 200_000, 50_000))


class Case(NamedTuple):
    title: str
    data: Callable
    objective: Callable
    entrants: list
    accuracy: float = 1e-6  # how far above fastreg's objective a peer may end


def ours(name, **parameters):
    return estimator(f"fastreg.{name}", **parameters)


def alike(name, libraries=(SKLEARN,), **parameters):
    return [estimator(f"{library}.{name}", **parameters) for library in ("fastreg", *libraries)]


def dense(n, p, target=lambda y: y, layout=np.asarray):
    def data():
        X, y = common.dense(n, p)
        return layout(X), target(y)

    return data


def words(n, target=lambda y: y, layout="csr"):
    def data():
        X, y = common.text(n, 200_000, words=100)
        X = sp.csr_matrix(X).asformat(layout)  # Snap ML takes no sparse arrays
        X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
        return X, target(y)

    return data


def table(target=lambda y: y):
    def data():
        X, y = tables.table(TALL, tables.LEVELS["many columns"])
        return X, target(y)

    return data


class SavedTable:
    """A table in a temporary file, with its categories as text."""

    def __init__(self, frame, y, suffix):
        import pyarrow as pa
        from pyarrow import csv, parquet

        self._folder = tempfile.TemporaryDirectory()
        self.path, self.frame = Path(self._folder.name, f"table{suffix}"), frame
        labels = frame.select_dtypes("category")
        self.categories = list(labels)
        for name, column in labels.items():  # as a reader will order them
            column = column.cat.remove_unused_categories()
            frame[name] = column.cat.reorder_categories(sorted(column.cat.categories))
        plain = pa.table(frame.astype(dict.fromkeys(labels, str)).assign(y=y))
        (csv.write_csv if suffix == ".csv" else parquet.write_table)(plain, self.path)


def on_file(title, suffix, target, objective, entrants):
    def data():
        X, y = table(target)()
        return SavedTable(X, y, suffix), y

    return Case(
        title, data, lambda fit, X, y: objective(fit, X.frame, y), [*map(from_file, entrants)]
    )


def groups():
    X, y = common.dense(2_000_000, 10)
    return (X, np.random.default_rng(1).permutation(len(y)) % (len(y) // 100)), y


def instrumented():
    X, y = tables.panel(TALL, "anywhere")
    return X.assign(z=X.x0 + np.random.default_rng(1).standard_normal(len(y))), y


def curves():
    frame, margin = tables.curves(TALL)
    return (frame, margin), np.random.default_rng(1).poisson(np.exp(margin)).astype(float)


def standardized(X):
    return (X - X.mean(axis=0)) / X.std(axis=0)


def counts(y):
    return np.random.default_rng(1).poisson(np.exp(standardized(y) / 2 - 1)).astype(float)


def costs(y):
    return np.random.default_rng(2).gamma(2 * counts(y), 300)


def heavy_tails(y):
    return y + np.random.default_rng(1).standard_t(2, len(y))


def cubic_squares(fit, X, y):
    from sklearn.preprocessing import PolynomialFeatures

    expanded = PolynomialFeatures(3, include_bias=False).fit_transform(X)
    return objectives.squares(fit, expanded, y, l2=1 / len(y))


def logistic(solver):
    return estimator(f"{SKLEARN}.LogisticRegression", "tol", solver=solver, max_iter=10**4)


FIVE_EPOCHS = {"max_iter": 5, "tol": None, "random_state": 0}

CASES = {
    "least-squares": Case(
        "Least squares, 1,000,000 x 100",
        dense(TALL, 100),
        objectives.squares,
        alike("LinearRegression", [INTELEX]),
    ),
    "ridge": Case(
        "Ridge, 1,000,000 x 100",
        dense(TALL, 100),
        partial(objectives.squares, l2=1 / TALL),
        alike("Ridge", [SKLEARN, INTELEX]),
    ),
    "ridge-cv": Case(
        "Ridge, leave-one-out, 20 alphas, 200,000 x 100",
        dense(MEDIUM, 100),
        objectives.squares,
        alike("RidgeCV", alphas=np.geomspace(1e-2, 1e4, 20)),
        accuracy=1e-5,
    ),
    "lasso": Case(
        "Lasso, 1,000,000 x 100",
        dense(TALL, 100),
        partial(objectives.squares, l1=0.01),
        [
            ours("Lasso", alpha=0.01),
            estimator(f"{SKLEARN}.Lasso", "tol", alpha=0.01, precompute=True, max_iter=10**5),
            glum("normal", 0.01, 1),
        ],
    ),
    "lasso-cv": Case(
        "Lasso, 5 folds, 100 alphas, 200,000 x 100",
        dense(MEDIUM, 100),
        objectives.squares,
        alike("LassoCV", cv=5),
        accuracy=1e-3,
    ),
    "lasso-wide": Case(
        "Lasso, 1,000 x 20,000",
        dense(1000, 20_000, layout=np.asfortranarray),
        partial(objectives.squares, l1=0.08),
        [ours("Lasso", alpha=0.08), adelie(0.08), estimator("skglm.Lasso", "tol", alpha=0.08)],
    ),
    "group-lasso": Case(
        "Group lasso, 2,000 x 20,000 in tens",
        dense(2000, 20_000, layout=np.asfortranarray),
        partial(objectives.group_lasso, alpha=0.06, size=10),
        [ours("GroupLasso", groups=10, alpha=0.06), adelie(0.06, 10)],
    ),
    "lasso-sparse": Case(
        "Lasso, sparse 50,000 x 200,000",
        words(FEW, layout="csc"),
        partial(objectives.squares, l1=1e-4),
        [ours("Lasso", alpha=1e-4), estimator("skglm.Lasso", "tol", alpha=1e-4)],
    ),
    "polynomial": Case(
        "Ridge on cubics of 500,000 x 10",
        dense(500_000, 10),
        cubic_squares,
        [
            cubic("fastreg", ours("Ridge"), lazy=True),
            cubic("sklearn.preprocessing", estimator(f"{INTELEX}.Ridge")),
        ],
    ),
    "logistic": Case(
        "Logistic, 1,000,000 x 100",
        dense(TALL, 100, common.classes),
        partial(objectives.log_loss, l2=1 / TALL),
        [ours("LogisticRegression"), logistic("newton-cholesky"), glum("binomial", 1 / TALL)],
    ),
    "softmax": Case(
        "Softmax, 10 classes, 50,000 x 100",
        dense(FEW, 100, partial(common.classes, n_classes=10)),
        partial(objectives.log_loss, l2=1 / FEW),
        [ours("LogisticRegression"), logistic("newton-cg"), logistic("newton-cholesky")],
    ),
    "logistic-sparse": Case(
        "Logistic, sparse 200,000 x 200,000",
        words(MEDIUM, common.classes),
        partial(objectives.log_loss, l2=1 / MEDIUM),
        [
            ours("LogisticRegression"),
            logistic("newton-cg"),
            estimator("snapml.LogisticRegression", "tol", fit_intercept=True, dual=True, n_jobs=2),
        ],
    ),
    "logistic-l1": Case(
        "Logistic, l1, sparse 200,000 x 200,000",
        words(MEDIUM, common.classes),
        partial(objectives.log_loss, l1=1 / MEDIUM),
        [
            ours("LogisticRegression", l1_ratio=1),
            estimator(
                "skglm.SparseLogisticRegression", "tol", (1e-4, 3e-5, 1e-5), alpha=1 / MEDIUM
            ),
        ],
    ),
    "logistic-path": Case(
        "Logistic, l1, 5 folds, 50 alphas, 2,000 x 20,000",
        dense(2000, 20_000, common.classes, np.asfortranarray),
        lambda fit, X, y: objectives.log_loss(fit, X, y, l1=fit.alpha_),
        LOGISTIC_PATH,
        accuracy=1e-5,
    ),
    "sgd": Case(
        "SGD, 5 epochs, 1,000,000 x 100",
        dense(TALL, 100, layout=standardized),
        objectives.squares,
        alike("SGDRegressor", **FIVE_EPOCHS),
        accuracy=2e-2,
    ),
    "sgd-sparse": Case(
        "SGD, 5 epochs, sparse 200,000 x 200,000",
        words(MEDIUM, common.classes),
        partial(objectives.log_loss, l2=1e-5),
        alike("SGDClassifier", loss="log_loss", alpha=1e-5, **FIVE_EPOCHS),
        accuracy=2e-2,
    ),
    "poisson": Case(
        "Poisson, 1,000,000 x 100",
        dense(TALL, 100, counts),
        partial(objectives.poisson, l2=1e-4),
        [ours("PoissonRegressor", alpha=1e-4), glum("poisson", 1e-4)],
    ),
    "huber": Case(
        "Huber, 200,000 x 40",
        dense(MEDIUM, 40, heavy_tails),
        objectives.huber,
        [ours("HuberRegressor"), estimator(f"{SKLEARN}.HuberRegressor", "tol", max_iter=10**4)],
    ),
    "quantile": Case(
        "Quantile, 500,000 x 40",
        dense(500_000, 40, heavy_tails),
        partial(objectives.pinball, quantile=0.9),
        [ours("QuantileRegressor", quantile=0.9, alpha=0), quantreg(0.9)],
    ),
    "table-ridge": Case(
        "Ridge, 1,000,000 rows with 12 categories",
        table(),
        partial(objectives.squares, l2=1 / TALL),
        [ours("Ridge"), glum("normal", 1 / TALL)],
    ),
    "table-tweedie": Case(
        "Tweedie, 1,000,000 rows with 12 categories",
        table(costs),
        partial(objectives.tweedie, l2=1e-3),
        [ours("TweedieRegressor", power=1.5, alpha=1e-3), glum("tweedie(1.5)", 1e-3)],
    ),
    "table-poisson-l1": Case(
        "Poisson, l1, 1,000,000 rows with 12 categories",
        table(counts),
        partial(objectives.poisson, l1=2e-5),
        [ours("PoissonRegressor", alpha=2e-5, l1_ratio=1), glum("poisson", 2e-5, 1)],
    ),
    "parquet": on_file(
        "Ridge, 12 categories, from Parquet",
        ".parquet",
        lambda y: y,
        partial(objectives.squares, l2=1 / TALL),
        [ours("Ridge"), glum("normal", 1 / TALL)],
    ),
    "csv": on_file(
        "Poisson, 12 categories, from CSV",
        ".csv",
        counts,
        partial(objectives.poisson, l2=1e-5),
        [ours("PoissonRegressor", alpha=1e-5), glum("poisson", 1e-5)],
    ),
    "absorb": Case(
        "Fixed effects, 1,000,000 rows, 110,000 levels",
        partial(tables.panel, TALL, "anywhere"),
        lambda fit, X, y: fit.loss(),
        absorbing("y ~ x0 + x1 + x2 + x3 + x4 | worker + firm + year"),
    ),
    "instruments": Case(
        "Fixed effects and an instrument, 1,000,000 rows",
        instrumented,
        lambda fit, X, y: fit.loss(),
        absorbing("y ~ x1 + x2 + x3 + x4 | worker + firm + year | x0 ~ z"),
    ),
    "smooth": Case(
        "Poisson, 1,000,000 rows with 6 smooth curves",
        curves,
        objectives.distance_from_truth,
        SMOOTHING,
        accuracy=0.1,
    ),
    "groups": Case("20,000 groups in 2,000,000 x 10", groups, objectives.grouped_squares, GROUPING),
}
