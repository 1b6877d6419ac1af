"""LinearRegression and Ridge."""

from importlib import import_module

import numpy as np

import fastreg as fr
from fastreg.solvers import Objective, as_source, solve_least_squares

from . import common


class Ridge(common.Fit):
    def model(self):
        return fr.Ridge()


class LinearRegression(common.Fit):
    params = common.grid(list(common.SHAPES), ["float64"], ["memory"])

    def model(self):
        return fr.LinearRegression()


class OneHot:
    """Dependent columns take a second, cheaper pass."""

    param_names = ["rank"]
    params = common.grid(["deficient", "full"])

    def setup(self, rank):
        self.X, self.y = common.dense(500_000, 100)
        if rank == "deficient":
            levels = np.random.default_rng(0).integers(0, 10, (len(self.y), 3))
            self.X[:, :30] = np.eye(10)[levels].reshape(-1, 30)
        self.time_fit(rank)

    def time_fit(self, rank):
        fr.LinearRegression().fit(self.X, self.y)


class ManyTargets:
    """An alpha for each target, by leave-one-out."""

    def setup(self):
        self.X, y = common.dense(2000, 300)
        self.Y = y[:, None] + np.random.default_rng(0).standard_normal((len(y), 1000))
        self.time_fit()

    def time_fit(self):
        fr.RidgeCV(np.geomspace(1, 1e4, 20), alpha_per_target=True).fit(self.X, self.Y)


class PartialFit:
    param_names = ["chunk_rows"]
    params = common.grid([10, 10_000])

    def setup(self, chunk_rows):
        self.X, self.y = common.dense(50_000, 100)
        self.time_stream(chunk_rows)

    def time_stream(self, chunk_rows):
        model = fr.Ridge()
        for i in range(0, len(self.y), chunk_rows):
            model.partial_fit(self.X[i : i + chunk_rows], self.y[i : i + chunk_rows])
        return model.coef_


class Backend:
    """What a library pays for each of thousands of small problems, beside NumPy's own solver."""

    def setup(self):
        self.X, self.y = common.dense(200, 5)

    def time_solve(self):
        solve_least_squares(as_source(self.X, self.y), Objective())

    def time_lstsq(self):
        np.linalg.lstsq(self.X, self.y)


class Tiny:
    """A fit of 100 x 5, where the cost is Python's."""

    param_names = ["estimator", "library"]
    params = common.grid(
        ["LinearRegression", "Ridge", "Lasso", "LogisticRegression"],
        ["fastreg", "sklearn.linear_model"],
    )

    def setup(self, name, library):
        self.estimator, (self.X, y) = getattr(import_module(library), name), common.dense(100, 5)
        self.y = y > np.median(y) if name == "LogisticRegression" else y

    def time_fit(self, name, library):
        self.estimator().fit(self.X, self.y)
