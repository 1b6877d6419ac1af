"""What all models share: the first call, and a stream that is larger than memory."""

import itertools
import os
import subprocess
import sys
import tempfile

import fastreg as fr

from . import common

FIRST_FIT = """
import sys, time
start = time.perf_counter()
import sklearn.linear_model
unit = time.perf_counter() - start
import numpy as np
import fastreg
name, n_rows = sys.argv[1:]
X = np.random.default_rng(0).standard_normal((int(n_rows), 20))
model, y = getattr(fastreg, name)(), (X[:, 0] > X[:, 1] ** 2) * 1.0
start = time.perf_counter()
model.fit(X, y)
print((time.perf_counter() - start) / unit)
"""


class FirstCall:
    """The first fit in a new process, over the time that it took to import scikit-learn."""

    param_names = ["estimator", "rows", "cache"]
    params = common.grid(
        [
            *("Ridge", "LinearRegression", "LogisticRegression", "PoissonRegressor"),
            *("HuberRegressor", "QuantileRegressor", "RidgeCV", "Lasso", "LassoCV"),
            "SGDRegressor",
        ],
        [2_000, 200_000],
        ["filled", "empty"],
    )

    def track_fit(self, name, n_rows, cache):
        command = [sys.executable, "-c", FIRST_FIT, name, str(n_rows)]
        with tempfile.TemporaryDirectory() as folder:
            settings = os.environ | {"NUMBA_CACHE_DIR": folder}
            for _ in range(2 if cache == "filled" else 1):
                ratio = float(subprocess.check_output(command, env=settings))
        return ratio

    track_fit.unit = "imports of sklearn.linear_model"


class Stream:
    """32 GB pass through one 16 MB chunk. The peak memory shows that none of it is kept."""

    rounds, repeat, number, warmup_time = 1, 2, 1, 0

    def setup(self):
        chunk = common.dense(100_000, 20)
        fr.Ridge().fit(*chunk)
        self.source = fr.chunks(lambda: itertools.repeat(chunk, common.rows(2_000)))

    def time_fit(self):
        fr.Ridge().fit(self.source)

    def peakmem_fit(self):
        fr.Ridge().fit(self.source)
