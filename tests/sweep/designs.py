"""Small hard problems drawn from a seed, and the ways to hold their rows."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import scipy.sparse as sp
from tables import one_hot as one_hot_matrix

import fastreg as fr
from sweep import pick

# Each kind turns independent normal columns Z into X. It also returns well-scaled columns that X
# and an intercept span, from which the signal is made.


def plain(rng, Z):
    return Z, Z


def spectra(rng, Z):
    X = Z.cumsum(axis=1) + pick(rng, 0, 10) * rng.normal(size=(len(Z), 1))
    return X, X / X.std()


def low_rank(rng, Z):
    peaks = np.exp(-(((np.linspace(0, 1, Z.shape[1]) - rng.random((3, 1))) / 0.3) ** 2))
    X = rng.normal(size=(len(Z), 3)) @ peaks + pick(rng, 0, 1e-4, 1e-2) * Z
    return X, X


def correlated(rng, Z):
    X = rng.normal(size=(len(Z), 1)) + pick(rng, 0.3, 0.03, 0.003) * Z
    return X, X


def duplicates(rng, Z):
    Z[:, 1], Z[:, -1] = Z[:, 0], pick(rng, -2 * Z[:, 0], Z[:, 0] + Z[:, 2])
    return Z, Z


def constant(rng, Z):
    X = Z.copy()
    X[:, 1], X[:, -1], Z[:, [1, -1]] = pick(rng, 1.0, 0.1, 2024.0), 0, 0
    return X, Z


def one_hot(rng, Z):
    levels = min(Z.shape[1] - 1, 6)
    Z[:, :levels] = rng.integers(levels, size=(len(Z), 1)) == np.arange(levels)
    return Z, Z


def mixed_units(rng, Z):
    return (Z + rng.normal(size=Z.shape[1])) * 10 ** rng.uniform(-4, 5, Z.shape[1]), Z


def unix_time(rng, Z):
    X = Z.copy()
    X[:, 0] = np.round(1.7e9 + pick(rng, 1e3, 1e7) * Z[:, 0])
    return X, Z


def two_timestamps(rng, Z):
    X = Z.copy()
    X[:, 1] = np.round(1.7e9 + 1e7 * Z[:, 1])
    X[:, 0] = X[:, 1] + 100 + 30 * Z[:, 0]
    return X, Z


def far_column(rng, Z):
    X = Z.copy()
    X[:, 0] = 1e12 + pick(rng, 1.0, 1e3, 1e11) * Z[:, 0]
    return X, Z


def sparse(rng, Z):
    Z *= rng.random(Z.shape) < pick(rng, 0.1, 0.3)
    return Z, Z


KINDS = (
    *(plain, spectra, low_rank, correlated, duplicates, constant, one_hot),
    *(mixed_units, unix_time, two_timestamps, far_column, sparse),
)
BEYOND_DOUBLES = (two_timestamps, far_column)  # where rounding may honestly stop a proof
SHAPES = {
    "tall": ((60, 300), (4, 16)),
    "square": ((20, 36), (20, 36)),
    "wide": ((12, 30), (40, 90)),
}
WEIGHTS = ("none", "whole", "real")
STORAGES = ("C", "F", "float32", "csr", "csc", "frame", "stream")

CODES = "codes"  # only on request: an unpenalised fit holds a level, in place of the least norm


@dataclass
class Design:
    kind: str
    shape: str
    weights: str
    storage: str
    beyond_doubles: bool
    X: np.ndarray = field(repr=False)  # float64, and exactly the values that `held` gives
    signal: np.ndarray = field(repr=False)  # X @ coef + intercept, with mean 0 and variance 1
    weight: np.ndarray = field(repr=False)  # ones, if `weights` is "none"
    table: pd.DataFrame | None = field(default=None, repr=False)  # X, with its categories as such

    def held(self, y):
        """The arguments of `fit`: X, y and sample_weight, or a stream and None twice."""
        weight = None if self.weights == "none" else self.weight
        if self.storage == CODES:
            return self.table, y, weight
        if self.storage != "stream":
            return _HOLDERS[self.storage](self.X), y, weight
        X = self.X if self.table is None else self.table
        arrays = (X, y) if weight is None else (X, y, weight)
        runs = [slice(start, start + 17) for start in range(0, len(y), 17)]
        return fr.chunks(lambda: (tuple(part[run] for part in arrays) for run in runs)), None, None


_HOLDERS = {
    "C": np.array,
    "F": np.asfortranarray,
    "float32": np.float32,
    "csr": sp.csr_array,
    "csc": sp.csc_array,
    "frame": lambda X: pd.DataFrame(X).add_prefix("x"),
}


def with_categories(rng, X, signal):
    """A table of X and some categories, in any order; its one-hot matrix; and a signal in both."""
    n, columns = len(X), {f"x{j}": column for j, column in enumerate(X.T)}
    codes = np.zeros(n, int)
    for j in range(rng.integers(1, 5)):
        count = pick(rng, 1, 2, 5, 12)
        shares = pick(rng, 1.0, 0.5, 0.02) ** np.arange(count)
        nested = codes % count  # within the category before
        codes = pick(rng, nested, *[rng.choice(count, n, p=shares / shares.sum())] * 3)
        columns[f"c{j}"] = pd.Categorical.from_codes(codes, [f"l{i}" for i in range(count)])
        signal = signal + rng.normal(size=count)[codes] / 2
    table = pd.DataFrame(columns)[rng.permutation(list(columns))]
    return table, one_hot_matrix(table), (signal - signal.mean()) / (signal.std() or 1.0)


def draw_design(rng, kinds=KINDS, shapes=tuple(SHAPES), weights=WEIGHTS, storages=STORAGES):
    kind, shape = pick(rng, *kinds), pick(rng, *shapes)
    weighting, storage = pick(rng, *weights), pick(rng, *storages)
    n, p = (rng.integers(*limits) for limits in SHAPES[shape])
    X, spanned = kind(rng, rng.normal(size=(n, p)))
    if storage == "float32":
        X = X.astype(np.float32).astype(np.float64)
    coef = rng.normal(size=p) * (rng.random(p) < 4 / p)
    coef[0] = 1.5
    signal = spanned @ coef
    signal = (signal - signal.mean()) / (signal.std() or 1.0)
    weight = np.ones(n)
    if weighting == "whole":
        weight[4:] = rng.integers(0, 4, n - 4)
    elif weighting == "real":
        weight = rng.lognormal(size=n) * pick(rng, 1e-3, 1.0, 1e3)
    table = None
    if storage == CODES:
        table, X, signal = with_categories(rng, X, signal)
    return Design(
        kind.__name__, shape, weighting, storage, kind in BEYOND_DOUBLES, X, signal, weight, table
    )


def mixed(rng, design):
    """The design with its columns in any order, as a rule among categories, in any storage."""
    X = design.X[:, rng.permutation(design.X.shape[1])]
    if rng.random() < 0.25:
        return replace(design, X=X)
    table, X, signal = with_categories(rng, X, design.signal)
    storage = pick(rng, CODES, CODES, CODES, "stream", "stream", "csr", "F")
    return replace(design, X=X, signal=signal, table=table, storage=storage)
