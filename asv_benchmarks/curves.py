"""Learning and validation curves, beside the one fit that they should cost little more than."""

from timeit import repeat

import numpy as np
from sklearn import linear_model, model_selection

import fastreg as fr

from . import common

POINTS = np.linspace(0.05, 1, 20)


class Curves:
    """20 points and 5 folds on 1,000,000 x 100."""

    param_names = ["model"]
    params = common.grid(["Ridge", "Lasso"])
    rounds, repeat, number, warmup_time = 2, (3, 10, 2.0), 1, 0

    def setup(self, model):
        self.X, self.y = common.dense(1_000_000, 100)
        self.model = getattr(fr, model)(alpha=0.01)
        self.time_learning_curve(model)

    def time_one_fit(self, model):
        self.model.fit(self.X, self.y)

    def time_learning_curve(self, model):
        fr.learning_curve(self.model, self.X, self.y, train_sizes=POINTS)

    def time_validation_curve(self, model):
        fr.validation_curve(self.model, self.X, self.y, param_name="alpha", param_range=POINTS)

    def track_learning_curve_in_fits(self, model):
        def best(function):
            return min(repeat(lambda: function(model), number=1, repeat=5))

        return best(self.time_learning_curve) / best(self.time_one_fit)

    def track_working_memory(self, model):
        return common.working_memory(lambda: self.time_learning_curve(model))

    track_learning_curve_in_fits.unit = "fits"
    track_working_memory.unit = "bytes"


class Agreement:
    timeout = 1200  # scikit-learn makes 100 fits

    def track_difference_from_scikit_learn(self):
        X, y = common.dense(1_000_000, 100)
        ours = fr.learning_curve(fr.Ridge(), X, y, train_sizes=POINTS)
        theirs = model_selection.learning_curve(linear_model.Ridge(), X, y, train_sizes=POINTS)
        difference = np.abs(np.subtract(ours[1:], theirs[1:])).max()
        return max(float(difference), 1e-10)  # changes in rounding are no regression

    track_difference_from_scikit_learn.unit = "R^2"
