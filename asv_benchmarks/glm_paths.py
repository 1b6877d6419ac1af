"""Generalised linear models under bounds, and along a cross-validated path."""

import numpy as np

import fastreg as fr

from . import common


class BoundedPoisson(common.Fit):
    params = common.grid(["small", "tall"], ["float64"], ["memory", "sparse"])

    def model(self):
        return fr.GeneralizedLinearRegressor(family="poisson", lower_bounds=0)

    def target(self, y):
        return np.round(np.exp(y / y.std() / 2))


class GroupedPoisson(BoundedPoisson):
    def model(self):
        return fr.PoissonRegressor(alpha=0.02, l1_ratio=1, groups=5)


class PoissonCV(BoundedPoisson):
    params = common.grid(["small", "tall"], ["float64"], ["memory"])

    def model(self):
        return fr.GeneralizedLinearRegressorCV(family="poisson", l1_ratio=1, n_alphas=5, cv=3)
