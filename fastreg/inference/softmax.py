"""The Fit of softmax regression, whose coefficients are each class's less those of the first.

A row's score is its residual for each further class, times its `[x 1]`. X is whitened first, so
the Hessian of those scores is well conditioned and knows nothing of dependent columns.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from fastreg.data.block import Block, frozen
from fastreg.data.memory import require_memory
from fastreg.data.predictions import block_margins
from fastreg.data.source import Source, Transformed
from fastreg.data.threads import serial_blas
from fastreg.inference.bread import Bread
from fastreg.inference.fit import Fit, Scores, observations_in, other_rows, require_same_weight
from fastreg.inference.likelihood import likelihood_figures, null_deviance_of_classes
from fastreg.solvers.linalg.twofold import widened
from fastreg.solvers.losses.classification import Softmax
from fastreg.solvers.losses.probabilities import class_shares
from fastreg.solvers.losses.rows import quiet, weighted
from fastreg.solvers.solution import Solution
from fastreg.solvers.statistics.measuring import measure, moments_block_rows
from fastreg.solvers.statistics.moments import Moments


class _Model(NamedTuple):
    coef: np.ndarray
    intercept: np.ndarray
    of_X: Bread  # without the curvature

    def _parts(self, block: Block) -> tuple[np.ndarray, ...]:
        """The whitened rows, and for each class their margins."""
        bread = self.of_X
        X = bread.apply(
            bread.whitener, bread.shifted(block).storage.matrix(), np.ones(block.n_rows)
        )
        return X, block_margins(block, self.coef, self.intercept).T

    @quiet
    def sums(self, block: Block) -> np.ndarray:
        """The Hessian, flattened, then the loss and the observations."""
        X, margins = self._parts(block)
        shares, root = class_shares(margins)[1:], np.sqrt(block.full_weight())[:, None]
        X *= root
        hessian = block_diag(*((X.T * share) @ X for share in shares))
        hessian -= (crossed := _crossed(shares, X)).T @ crossed
        value = Softmax(len(margins)).derivatives(block.y[:, 0], margins)[0]
        return np.append(hessian, [weighted(value, block).sum(), observations_in(block).sum()])

    @quiet
    def scored(self, block: Block) -> Block:
        """The block, with each row's score as its X."""
        X, margins = self._parts(block)
        slope = Softmax(len(margins)).derivatives(block.y[:, 0], margins)[1]
        return block._replace(X=frozen(_crossed(slope[1:], X)))


def _crossed(by_class: np.ndarray, X: np.ndarray) -> np.ndarray:
    return (by_class.T[:, :, None] * X[:, None]).reshape(len(X), -1)


class _ClassBread(Bread):
    """It takes whitened scores, and its results are for the coefficients of X."""

    def __init__(self, hessian: Moments, of_X: Bread, n_classes: int) -> None:
        super().__init__(hessian, fit_intercept=False)
        to_coef = np.kron(np.eye(n_classes - 1), of_X.combinations @ of_X.whitener.T)
        self.inverse, self.influence = to_coef @ self.inverse @ to_coef.T, to_coef @ self.influence
        self.undetermined = np.tile(of_X.undetermined, n_classes - 1)


class _SoftmaxFit(Fit):
    """Its rows are their own scores."""

    def scores(self, block: Block) -> Scores:
        weight = block.full_weight()
        return Scores(block, block, weight, observations_in(block), np.ones(len(weight)), 0.0)

    def require_own_rows(self, weight: float, value: float) -> None:
        """The pass for the Hessian has seen to that."""


@serial_blas
def softmax_fit(solution: Solution, totals: np.ndarray, fit_intercept: bool, rows: Source) -> Fit:
    """The Fit, from two passes. `totals` is the weight of each class."""
    k, size = len(totals), (len(totals) - 1) * (rows.n_features + fit_intercept)
    require_memory(160.0 * size**2, f"The errors of {size:,} coefficients", "Use fewer features.")
    moments = measure(rows)
    require_same_weight(moments.weight, totals.sum())
    model = _Model(solution.coef, solution.intercept, Bread(moments, fit_intercept))
    rank = (k - 1) * model.of_X.rank
    scored = Transformed(rows, model.scored).changed(
        n_features=rank, row_size=rank, feature_names=None, coding=None, is_sparse=False
    )
    sums = rows.reduce(model.sums, block_rows=moments_block_rows(scored))
    hessian, (value, n) = sums[:-2].reshape(rank, rank), sums[-2:]
    if not math.isclose(value, solution.objective, rel_tol=1e-8):
        raise other_rows(f"their loss is {value:.9g}, and the fit's was {solution.objective:.9g}")
    information = Moments(moments.n_rows, rank, (1.0, 0.0), np.zeros((2, rank)), widened(hessian))
    every = np.column_stack([solution.intercept, solution.coef])[:, 1 - fit_intercept :]
    null = null_deviance_of_classes(totals)
    return _SoftmaxFit(
        coef=(every[1:] - every[0]).ravel(),
        intercept=0.0,
        bread=_ClassBread(information, model.of_X, k),
        dispersion=1.0,
        n_observations=n,
        n_parameters=rank,
        rows=scored,
        weight=moments.weight,
        value=value,
        lacks_count=True,
        figures=likelihood_figures(Softmax(k), 2 * value, null, -value, rank, 1.0),
    )
