"""Build on fastreg: a Penalty of your own, which makes the effects of adjacent lags alike.

It then works with any family, on any Source.
"""

import numpy as np

import fastreg as fr
from fastreg.solvers import Penalty


class Smooth(Penalty):
    """Half the squared second differences of the coefficients, times `strength`."""

    def __init__(self, n_features, strength):
        differences = np.diff(np.eye(n_features), 2, axis=0)
        self.matrix = strength * differences.T @ differences
        self.inverse = np.linalg.pinv(self.matrix, hermitian=True)
        kinks, free = np.zeros(n_features, bool), np.ones(n_features, bool)  # a line costs nothing
        super().__init__(self.matrix.diagonal(), kinks, free)

    def value(self, params):
        return np.vdot(params, self.times(params)) / 2

    def times(self, directions):
        return directions @ self.matrix

    def add_to_hessian(self, matrix, chosen):
        matrix += self.matrix[np.ix_(chosen[0], chosen[0])]

    def conjugate(self, dual, origin, noise):
        miss = dual - self.times(origin)
        return np.vdot(miss, miss @ self.inverse) / 2


rng = np.random.default_rng(0)
lags = np.lib.stride_tricks.sliding_window_view(rng.normal(size=420), 20)
truth = 0.15 * np.sin(np.linspace(0, np.pi, 20))
counts = rng.poisson(np.exp(lags @ truth))

for name, penalty in ("no penalty", None), ("smooth", Smooth(20, strength=20.0)):
    model = fr.GeneralizedLinearRegressor(family="poisson", own_penalty=penalty).fit(lags, counts)
    miss = np.abs(model.coef_ - truth).max()
    print(f"{name}: within {miss:.3f} of the truth; {model.solution_.explain()}")
