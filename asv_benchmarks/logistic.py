"""Logistic and softmax regression, and the ridge classifiers."""

import numpy as np

import fastreg as fr

from . import common

IN_FLOAT64 = common.grid(list(common.SHAPES), ["float64"], ["memory", "sparse"])


class Logistic(common.Fit):
    def model(self):
        return fr.LogisticRegression()

    def target(self, y):
        return common.classes(y)


class LogisticL1(Logistic):
    params = IN_FLOAT64

    def model(self):
        return fr.LogisticRegression(l1_ratio=1)


class Softmax(Logistic):
    params = IN_FLOAT64

    def target(self, y):
        return common.classes(y, 5)


class RidgeClassifier(Softmax):
    def model(self):
        return fr.RidgeClassifier()


class RidgeClassifierCV(Softmax):
    params = common.grid(["small", "tall"], ["float64"], ["memory"])

    def model(self):
        return fr.RidgeClassifierCV(np.geomspace(1e-2, 1e4, 20))


class LogisticCV(Logistic):
    params = common.grid(["small", "tall"], ["float64"], ["memory"])

    def model(self):
        return fr.LogisticRegressionCV(Cs=5, cv=3)


class LogisticPath(Logistic):
    params = common.grid(["wide"], ["float64"], ["memory"])

    def model(self):
        return fr.LogisticRegressionCV(Cs=np.geomspace(0.01, 0.1, 30), l1_ratios=[1], cv=3)
