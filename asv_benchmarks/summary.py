"""Robust errors, which take one further pass; the summary of many targets; marginal effects."""

import numpy as np

import fastreg as fr

from . import common


class Summary:
    param_names = ["cov"]
    params = common.grid(["two-way", "cluster", "HC1", "HC3", "HAC"])

    def setup(self, cov):
        X, y = common.dense(2_000_000, 5)
        firm, year = np.random.default_rng(0).integers([[20_000], [20]], size=(2, len(y)))
        cluster = {"cluster": firm, "two-way": [firm, year]}.get(cov)
        self.model = fr.LinearRegression().fit(X, y)
        self.given = {
            "cov": cov if cluster is None else "cluster",
            "cluster": cluster,
            "X": X,
            "y": y,
        }
        self.time_summary(cov)

    def time_summary(self, cov):
        self.model.summary(**self.given)


class AllTargets:
    def setup(self):
        X, _ = common.dense(1000, 10)
        self.X, self.Y = X, np.random.default_rng(0).normal(size=(len(X), 20_000))
        self.time_fit()
        self.time_summary()

    def time_fit(self):
        self.model = fr.LinearRegression().fit(self.X, self.Y)

    def time_summary(self):
        return self.model.summary(target="all").pvalue


class MarginalEffects:
    def setup(self):
        self.X, y = common.dense(1_000_000, 5)
        formula = "x0 + I(x0**2) + x1:x2 + bs(x3, df=5) + x4"
        self.model = fr.LogisticRegression(C=np.inf, formula=formula).fit(self.X, y > np.median(y))
        self.time_effects()

    def time_effects(self):
        self.model.marginal_effects(self.X)
