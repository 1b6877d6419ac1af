"""Absorbed workers, firms and years, with firms that mix well or only locally."""

import warnings

import numpy as np

import fastreg as fr

from . import common
from .tables import FACTORS, panel


class Absorb:
    param_names = ["moves"]
    params = common.grid(["anywhere", "nearby"])

    def setup(self, moves):
        self.X, self.y = panel(1_000_000, moves)
        self.counts = np.random.default_rng(0).poisson(np.exp(1.5 + self.y / 8))
        self.model = self.time_least_squares(moves)
        self.time_clustered_errors(moves)

    def time_least_squares(self, moves):
        return fr.LinearRegression(absorb=FACTORS).fit(self.X, self.y)

    def time_clustered_errors(self, moves):
        self.model.summary(cov="cluster", cluster="firm", X=self.X, y=self.y)

    def time_poisson(self, moves):
        fr.PoissonRegressor(alpha=0, absorb=FACTORS).fit(self.X, self.counts)

    def time_logit(self, moves):
        with warnings.catch_warnings(action="ignore"):  # of the workers whose y never changes
            fr.LogisticRegression(C=np.inf, absorb=FACTORS).fit(self.X, self.counts > 4)

    def track_steps(self, moves):
        return self.model.n_iter_


class Instruments:
    param_names = ["absorbed"]
    params = common.grid(["| worker + firm + year", ""])

    def setup(self, absorbed):
        X, y = panel(1_000_000, "anywhere")
        z = np.random.default_rng(0).standard_normal(len(y))
        self.table = X.assign(x0=X.x0 + z, z=z, y=y + z)
        self.model = self.time_fit(absorbed)
        self.time_clustered_errors(absorbed)

    def time_fit(self, absorbed):
        formula = f"y ~ x1 + x2 + x3 + x4 {absorbed} | x0 ~ z"
        return fr.LinearRegression(formula=formula).fit(self.table)

    def time_clustered_errors(self, absorbed):
        self.model.summary(cov="cluster", cluster="firm", X=self.table)
