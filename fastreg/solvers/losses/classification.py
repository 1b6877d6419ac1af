"""The log loss of two classes and of more. y holds class numbers.

The dual variables are probabilities, and the chi-squared distance bounds their divergence.
"""

import numpy as np

from fastreg.data.block import Block
from fastreg.data.storage import Coefficients
from fastreg.data.storage.base import Codes
from fastreg.kernels.families import LOGIT_BINOMIAL
from fastreg.kernels.logistic import binary_gradient, softmax_residuals
from fastreg.kernels.vector.simd import padded
from fastreg.solvers.losses.base import Derivatives, Loss, LossSums
from fastreg.solvers.losses.fused import family_sums
from fastreg.solvers.losses.probabilities import class_shares, log_softmax


def _chi_squared(shares: np.ndarray, moved: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    relative = moved / np.maximum(shares, 1e-300)
    return (moved * relative).sum(axis=0), -relative.min(axis=0)


def _is_fused(block: Block) -> bool:
    return block.storage.has_row_kernels and "offset" not in block.extras


class Logistic(Loss):
    """`log(1 + exp(margin)) - y * margin`."""

    y_range = "0 or 1"
    bounds_gap = True
    has_dispersion = False
    kernel_form = LOGIT_BINOMIAL, 0.0

    @np.errstate(under="ignore")
    def derivatives(self, y: np.ndarray, margin: np.ndarray) -> Derivatives:
        sign, odds = 1 - 2 * y, np.exp(-np.abs(margin))
        against, likely = sign * margin, 1 / (1 + odds)
        unlikely = odds * likely
        slope = sign * np.where(against > 0, likely, unlikely)
        return np.log1p(odds) + np.maximum(against, 0), slope, likely * unlikely

    def accepts(self, y: np.ndarray) -> np.ndarray:
        return (y == 0) | (y == 1)

    def start(self, mean: float) -> float:
        return np.log(mean / (1 - mean)) if 0 < mean < 1 else 0.0

    def curvature(self, y: np.ndarray, margin: np.ndarray) -> np.ndarray:
        return class_shares(margin[None]).prod(axis=0)

    def divergence(
        self, y: np.ndarray, margin: np.ndarray, moved: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return _chi_squared(class_shares(margin[None]), moved * [[-1.0], [1.0]])

    def fused_sums(self, block: Block, model: Coefficients) -> LossSums | None:
        if not _is_fused(block):
            return family_sums(*self.kernel_form, block, model)
        coef, out = model.coef[0], np.zeros((1, block.X.shape[1] + 1))
        value, odds = binary_gradient(
            block.storage.for_kernels(), *block[1:3], coef, model.intercept[0], out[0]
        )
        return LossSums(value, out, value, value, odds)


class Softmax(Loss):
    """`log(sum(exp(margin))) - margin[y]`, with a margin for each class."""

    bounds_gap = True
    has_dispersion = False

    def __init__(self, n_classes: int) -> None:
        self.n_margins = n_classes

    def _own(self, y: np.ndarray) -> np.ndarray:
        return y == np.arange(self.n_margins)[:, None]

    def derivatives(self, y: np.ndarray, margin: np.ndarray) -> Derivatives:
        own, shares = self._own(y), class_shares(margin)
        others = np.where(own, 0.0, shares).sum(axis=0)
        log_share = np.where(own, log_softmax(margin.T).T, 0.0).sum(axis=0)
        value = -np.where(others < 0.5, np.log1p(-others), log_share)
        return value, np.where(own, -others, shares), self.curvature(y, margin)

    def escape_side(self, y: np.ndarray) -> np.ndarray:
        return 2.0 * self._own(y) - 1

    def curvature(self, y: np.ndarray, margin: np.ndarray) -> np.ndarray:
        """`p * (1 - p)`, where a small `1 - p` is summed from the other classes."""
        shares = class_shares(margin)
        large = shares > 0.75
        return shares * np.where(large, np.where(large, 0.0, shares).sum(axis=0), 1 - shares)

    def coupling(self, margin: np.ndarray) -> np.ndarray:
        return class_shares(margin)

    def response(self, y: np.ndarray, margin: np.ndarray, change: np.ndarray) -> np.ndarray:
        shares = class_shares(margin)
        return shares * (change - (shares * change).sum(axis=-2, keepdims=True))

    def divergence(
        self, y: np.ndarray, margin: np.ndarray, moved: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return _chi_squared(class_shares(margin), moved)

    def fused_sums(self, block: Block, model: Coefficients) -> LossSums | None:
        has_products = block.storage.has_row_kernels or isinstance(block.X, Codes)
        if not has_products or "offset" in block.extras:
            return None
        (n, p), k = block.X.shape, self.n_margins
        table, out = np.zeros((k + 2, padded(n))), np.empty((k, p + 1))
        block.storage.matvec(model, table[:k])
        table[k, :n], table[k + 1, :n] = block.y[:, 0], block.full_weight()
        value, odds = softmax_residuals(table)
        out[:, :p], out[:, p] = block.storage.transpose_matvec(table[:k]), table[:k, :n].sum(axis=1)
        return LossSums(value, out, value, value, odds)
