"""Polynomial features, as a matrix and as a lazy view."""

import numpy as np

import fastreg as fr

from . import common


class Transform:
    param_names = ["storage", "dtype"]
    params = common.grid(["dense", "sparse"], ["float64", "float32"])

    def setup(self, storage, dtype):
        if storage == "dense":
            self.X, degree = common.dense(100_000, 10, dtype)[0], 3
        else:
            self.X, degree = common.text(50_000, 10_000, 20, dtype)[0], 2
        self.features = fr.PolynomialFeatures(degree).fit(self.X)
        self.features.transform(self.X[:2])

    def time_transform(self, *params):
        self.features.transform(self.X)


class CubicRidge:
    param_names = ["lazy"]
    params = common.grid([True, False])
    rounds, repeat, number, warmup_time = 2, (3, 10, 2.0), 1, 0

    def setup(self, lazy):
        rng = np.random.default_rng(0)
        self.X = rng.uniform(-1, 1, (common.rows(200_000), 10))
        self.y = self.X[:, :3].prod(axis=1) + rng.standard_normal(len(self.X))
        self.features = fr.PolynomialFeatures(3, lazy=lazy).fit(self.X)
        self.fitted = self.fit()
        self.fitted.predict(self.features.transform(self.X[:2]))

    def fit(self):
        return fr.Ridge().fit(self.features.transform(self.X), self.y)

    def time_fit(self, lazy):
        self.fit()

    def time_predict(self, lazy):
        self.fitted.predict(self.features.transform(self.X))

    def peakmem_fit(self, lazy):
        self.fit()

    def track_working_memory(self, lazy):
        return common.working_memory(self.fit)

    def track_passes(self, lazy):
        return self.fitted.solution_.n_passes

    track_working_memory.unit = "bytes"
    track_passes.unit = "passes"
