"""Seeded data, and the measurements that every family of models shares.

With FASTREG_BENCH_SMALL=1 the data shrinks and one combination of parameters is left, which checks
that the benchmarks work without measuring anything.
"""

import os
import tempfile
import tracemalloc
from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np
import scipy.sparse as sp

SMALL = os.environ.get("FASTREG_BENCH_SMALL") == "1"
SHAPES = {"small": (10_000, 20), "tall": (500_000, 100), "wide": (500, 10_000)}


def grid(*axes):
    """asv's `params`: every combination, or only the first when SMALL."""
    return [axis[:1] if SMALL else axis for axis in axes]


def rows(n):
    return min(n, 500) if SMALL else n


def dense(n, p, dtype="float64"):
    """Correlated columns in mixed units and off centre, and a noisy linear target."""
    rng = np.random.default_rng(0)
    X, y = np.empty((rows(n), p), dtype), np.empty(rows(n))
    units, centre = 10 ** rng.uniform(-0.5, 0.5, p), rng.uniform(-1, 1, p)
    coef = np.zeros(p)
    coef[rng.choice(p, min(p, 30), replace=False)] = rng.standard_normal(min(p, 30)) / 3
    step = max(1, 2**20 // p)  # a block at a time, so that making it does not set the peak memory
    for start in range(0, len(X), step):
        Z = rng.standard_normal((len(X[start : start + step]), p + 1))
        Z = Z[:, 1:] + 0.7 * Z[:, :-1]
        X[start : start + step] = (Z + centre) * units
        y[start : start + step] = Z @ coef + 3 + rng.standard_normal(len(Z))
    return X, y


def text(n, p, words=50, dtype="float64"):
    """CSR rows of word counts over a Zipf vocabulary, and a noisy linear target."""
    rng, n = np.random.default_rng(0), rows(n)
    frequency = 1 / np.arange(10, p + 10)
    columns = rng.choice(p, n * words, p=frequency / frequency.sum())
    entries = np.full(n * words, words**-0.5, dtype)
    X = sp.csr_array((entries, np.int32([np.arange(n).repeat(words), columns])), (n, p))
    return X, X @ rng.standard_normal(p) * 2 + rng.standard_normal(n)


def classes(y, n_classes=2):
    """Equally common labels, cut from a numeric target."""
    return np.searchsorted(np.quantile(y, np.arange(1, n_classes) / n_classes), y)


def working_memory(function):
    """The most bytes that `function` allocates at once, beyond its input."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


class Fit(ABC):
    """Time, memory, passes and accuracy of one estimator, by size, dtype and storage.

    A subclass gives `model`, and may change `target` or `params`. `setup` fits once, so that
    compilation stays out of the timings.
    """

    param_names = ["size", "dtype", "storage"]
    params = grid(list(SHAPES), ["float64", "float32"], ["memory", "memmap", "sparse"])
    rounds, repeat, number, warmup_time = 2, (3, 10, 2.0), 1, 0

    @abstractmethod
    def model(self):
        """A new estimator."""

    def target(self, y):
        return y

    def setup(self, size, dtype, storage):
        n, p = SHAPES[size]
        self.folder = tempfile.TemporaryDirectory()
        if storage == "sparse":
            self.X, y = text(min(n, 50_000), 20 * p, dtype=dtype)
        else:
            self.X, y = dense(n, p, dtype)
        if storage == "memmap":
            np.save(path := Path(self.folder.name, "X.npy"), self.X)
            self.X = np.load(path, mmap_mode="r")
        self.y = self.target(y)
        self.fitted = self.fit()
        self.fitted.predict(self.X[:2])

    def teardown(self, *params):
        del self.X
        self.folder.cleanup()

    def fit(self):
        return self.model().fit(self.X, self.y)

    def time_fit(self, *params):
        self.fit()

    def time_predict(self, *params):
        self.fitted.predict(self.X)

    def peakmem_fit(self, *params):
        self.fit()

    def track_working_memory(self, *params):
        return working_memory(self.fit)

    def track_passes(self, *params):
        return self.fitted.solution_.n_passes

    def track_gap(self, *params):
        return max(self.fitted.solution_.gap, 1e-12)  # changes in rounding are no regression

    track_working_memory.unit = "bytes"
    track_passes.unit = "passes"
    track_gap.unit = "relative gap"
