"""Gradient descent. Its gap is no bound, so accuracy is tracked against the exact optimum."""

import numpy as np

import fastreg as fr

from . import common

FIVE_EPOCHS = {"max_iter": 5, "tol": None, "random_state": 0}


class SGDRegressor(common.Fit):
    def model(self):
        return fr.SGDRegressor(alpha=1e-3, **FIVE_EPOCHS)

    def exact(self):
        return fr.Ridge(1e-3 * len(self.y))

    def losses(self, model):
        return (self.y - model.predict(self.X)) ** 2 / 2

    def track_gap(self, *params):
        reached, best = (
            self.losses(model).mean() + 1e-3 * np.sum(model.coef_**2) / 2
            for model in (self.fitted, self.exact().fit(self.X, self.y))
        )
        return float(reached / best - 1)

    track_gap.unit = "relative gap"


class SGDClassifier(SGDRegressor):
    params = common.grid(list(common.SHAPES), ["float64"], ["memory", "sparse"])

    def model(self):
        return fr.SGDClassifier("log_loss", alpha=1e-3, **FIVE_EPOCHS)

    def exact(self):
        return fr.LogisticRegression(C=1e3 / len(self.y))

    def target(self, y):
        return common.classes(y)

    def losses(self, model):
        return np.logaddexp(0, (1 - 2 * self.y) * model.decision_function(self.X))


class Perceptron(common.Fit):
    params = SGDClassifier.params
    track_gap = None  # it has no optimum to reach

    def model(self):
        return fr.Perceptron(**FIVE_EPOCHS)

    def target(self, y):
        return common.classes(y)


class Batches:
    param_names = ["batch_size"]
    params = common.grid([64, 16_384, None])

    def setup(self, batch_size):
        self.X, self.y = common.dense(500_000, 100)
        self.time_fit(batch_size)

    def time_fit(self, batch_size):
        fr.SGDRegressor(batch_size=batch_size, **FIVE_EPOCHS).fit(self.X, self.y)


class RowByRow:
    def setup(self):
        self.X, self.y = common.dense(2000, 100)
        self.time_learn_and_predict()

    def time_learn_and_predict(self):
        model = fr.SGDRegressor(random_state=0)
        for i in range(len(self.y)):
            model.partial_fit(self.X[i : i + 1], self.y[i : i + 1]).predict(self.X[i : i + 1])
