"""Lasso and elastic net, their paths, and cross-validation."""

import numpy as np

import fastreg as fr

from . import common

IN_MEMORY = common.grid(list(common.SHAPES), ["float64"], ["memory"])


class Lasso(common.Fit):
    def setup(self, size, dtype, storage):
        self.alpha = 2e-4 if storage == "sparse" else 0.1
        super().setup(size, dtype, storage)

    def model(self):
        return fr.Lasso(self.alpha)


class ElasticNet(common.Fit):
    params = IN_MEMORY

    def model(self):
        return fr.ElasticNet(0.2)


class LassoCV(common.Fit):
    params = IN_MEMORY

    def model(self):
        return fr.LassoCV(cv=5, eps=0.03)


class GroupLasso(common.Fit):
    params = IN_MEMORY

    def model(self):
        return fr.GroupLasso(groups=5, alpha=0.1)


class MultiTaskLasso(common.Fit):
    params = IN_MEMORY

    def model(self):
        return fr.MultiTaskLasso(0.2)

    def target(self, y):
        return np.column_stack([y, np.abs(y), np.tanh(y)])


class MultiTaskElasticNetCV(MultiTaskLasso):
    def model(self):
        return fr.MultiTaskElasticNetCV(cv=3, alphas=10, eps=0.1)


class RidgeCV(common.Fit):
    params = IN_MEMORY

    def model(self):
        return fr.RidgeCV(np.geomspace(1e-2, 1e4, 20))


class Path:
    param_names = ["size"]
    params = common.grid(list(common.SHAPES))

    def setup(self, size):
        self.X, self.y = common.dense(*common.SHAPES[size])
        self.time_path(size)

    def time_path(self, size):
        fr.lasso_path(self.X, self.y, eps=0.01, fit_intercept=True)


class SoftmaxPath(Path):
    def time_path(self, size):
        labels = np.digitize(self.y, [-1, 1])
        fr.glm_path(self.X, labels, family="multinomial", alphas=10, min_alpha_ratio=0.1)
