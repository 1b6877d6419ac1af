"""Build on fastreg: Huber regression by reweighting, from a kernel of your own and its solver.

The result streams memory maps, sparse matrices and chunks on all cores, because a Source does.
"""

from functools import partial

import numba
import numpy as np
import scipy.sparse as sp

from fastreg.kernels import row_dot
from fastreg.solvers import Objective, Transformed, as_source, solve_least_squares


@numba.njit(nogil=True)
def huber_weights(X, y, coef, intercept, threshold):
    weight = np.empty(X.shape[0])
    for i in range(X.shape[0]):
        residual = abs(y[i, 0] - row_dot(X, i, coef) - intercept)  # X may be dense or sparse
        weight[i] = 1.0 if residual <= threshold else threshold / residual
    return weight


def reweighted(solution, threshold, block):
    weight = huber_weights(block.X, block.y, solution.coef[0], solution.intercept[0], threshold)
    return block._replace(weight=weight)


class HuberRegression:
    def __init__(self, threshold=1.0):
        self.threshold = threshold

    def fit(self, X, y=None):
        source = as_source(X, y)
        solution = solve_least_squares(source, Objective())
        for _ in range(50):
            view = Transformed(source, partial(reweighted, solution, self.threshold))
            previous, solution = solution, solve_least_squares(view, Objective())
            if np.allclose(solution.coef, previous.coef, atol=1e-8):
                break
        self.coef_, self.intercept_ = solution.coef[0], solution.intercept[0]
        return self


rng = np.random.default_rng(0)
X = rng.normal(size=(5000, 3)) * (rng.random((5000, 3)) < 0.5)
y = X @ [1.0, -2.0, 3.0] + rng.normal(scale=0.1, size=5000)
y[:250] += 100 * X[:250, 0]  # outliers

print("true          [ 1. -2.  3.]")
print("least squares", solve_least_squares(as_source(X, y), Objective()).coef[0].round(2))
print("Huber, dense ", HuberRegression().fit(X, y).coef_.round(2))
print("Huber, sparse", HuberRegression().fit(sp.csr_array(X), y).coef_.round(2))
