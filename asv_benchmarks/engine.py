"""What all models share: the first call, and a stream that is larger than memory."""

import itertools

import fastreg as fr

from . import common

FIRST_FIT = """
import os, tempfile
if {empty_cache}:
    folder = tempfile.TemporaryDirectory()
    os.environ["NUMBA_CACHE_DIR"] = folder.name
import numpy as np
from fastreg import {name} as Model
X = np.random.default_rng(0).standard_normal((10_000, 20))
y = (X[:, 0] > X[:, 1] ** 2) * 1.0
"""


class FirstCall:
    """The first fit in a new process, imports aside."""

    param_names = ["estimator", "cache"]
    params = common.grid(
        ["Ridge", "Lasso", "LogisticRegression", "SGDRegressor"], ["warm", "empty"]
    )
    rounds, repeat = 1, 2

    def setup(self, name, cache):
        exec(FIRST_FIT.format(name=name, empty_cache=False) + "Model().fit(X, y)", {})

    def timeraw_fit(self, name, cache):
        return "Model().fit(X, y)", FIRST_FIT.format(name=name, empty_cache=cache == "empty")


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
