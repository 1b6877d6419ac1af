"""Seeded DataFrames: a table with categories, and a panel of workers and firms."""

import numpy as np

from . import common

LEVELS = {
    "many columns": (2, 3, 4, 6, 8, 12, 20, 30, 50, 100, 300, 1000),
    "many levels": (12, 200_000),
}


def _frame(X):
    import pandas as pd  # which a peer of other cases may lack

    return pd.DataFrame(X).add_prefix("x")


def _category(codes, labels):
    import pandas as pd

    return pd.Categorical.from_codes(codes, labels)


def table(n, levels):
    """Ten numeric columns, categories whose first levels are the commonest, and a target."""
    rng, (X, y) = np.random.default_rng(0), common.dense(n, 10)
    frame = _frame(X)
    for j, count in enumerate(map(common.rows, levels)):
        codes = (count * rng.random(len(y)) ** 2).astype(int)
        frame[f"c{j}"] = _category(codes, [f"level {i}" for i in range(count)])
        y += rng.normal(0, 0.3, count)[codes]
    return frame, y


CURVE_LEVELS = 6, 20, 50, 300
CURVES = " + ".join([*(f"s(x{j}, k=20)" for j in range(6)), *(f"c{j}" for j in range(4))])


def curves(n):
    """Six numbers and four categories, and the logarithm of each row's expected count."""
    rng = np.random.default_rng(0)
    X = rng.beta(2, 3, (common.rows(n), 6))
    frame, margin = _frame(X), np.sin(X * np.arange(0, 12, 2)).sum(axis=1) / 4
    for j, count in enumerate(CURVE_LEVELS):
        codes = (count * rng.random(len(X)) ** 2).astype(int)
        frame[f"c{j}"] = _category(codes, [f"{i:03}" for i in range(count)])
        margin += rng.normal(-0.4, 0.15, count)[codes]
    return frame, margin


FACTORS = ["worker", "firm", "year"]


def panel(n, moves):
    """Workers seen for ten years each, of whom a tenth change firm each year."""
    rng, workers = np.random.default_rng(0), common.rows(n) // 10
    firms = workers // 10
    reach = firms if moves == "anywhere" else 50
    steps = rng.integers(-reach, reach + 1, (workers, 10)) * (rng.random((workers, 10)) < 0.1)
    firm = (rng.integers(firms, size=(workers, 1)) + steps.cumsum(axis=1)).ravel() % firms
    codes = dict(
        zip(FACTORS, (np.arange(workers).repeat(10), firm, np.arange(len(firm)) % 10), strict=True)
    )
    effects = sum(rng.standard_normal(own.max() + 1)[own] for own in codes.values())
    X = rng.standard_normal((len(firm), 5)) + effects[:, None] / 2
    y, order = X.mean(axis=1) + effects + rng.standard_normal(len(X)), rng.permutation(len(X))
    return _frame(X).assign(**codes).iloc[order], y[order]
