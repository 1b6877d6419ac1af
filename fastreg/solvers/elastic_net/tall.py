"""The elastic net on tall data: one pass gives the Moments, and `quadratic` does the rest."""

import numpy as np

from fastreg.data.source import Source
from fastreg.kernels.lasso.gram_descent import Trace
from fastreg.kernels.lasso.penalty import EPS, PenaltyWeights
from fastreg.solvers import choose
from fastreg.solvers.elastic_net.pivots import by_pivots
from fastreg.solvers.elastic_net.quadratic import MAX_ITER, TOLERANCE, follow, make_quadratic
from fastreg.solvers.linalg.twofold import plus, widened
from fastreg.solvers.objective import Objective
from fastreg.solvers.statistics.measuring import measure
from fastreg.solvers.statistics.moments import Moments
from fastreg.solvers.statistics.small_table import easy_moments


class Tall:
    """The problem as its Moments give it. `wide.Wide` has the same members."""

    name = "gram"

    def __init__(self, data: Source | Moments, objective: Objective) -> None:
        self._source, self._fit_intercept = None, objective.fit_intercept
        if isinstance(data, Source):
            self._source = choose.serial_if_small_gram(data).counted()
            data = easy_moments(self._source) or measure(self._source, suffices=lambda first: True)
        self._hold(data)

    @property
    def n_passes(self) -> int:
        return 0 if self._source is None else self._source.n_passes

    def _hold(self, moments: Moments) -> None:
        self.moments, self.centring = moments, moments.centring(self._fit_intercept)
        self.twofold_mean = moments.twofold_mean * self._fit_intercept
        self.products = moments.products(self._fit_intercept)
        self.norms = self.sizes = np.sqrt(self.centring.squares)
        self.gram_error = 0.0 if moments.refined else EPS  # in its weak directions

    def refine(self) -> bool:
        """Whether the rows were read again, which makes the weak directions more accurate."""
        if self._source is None or not self.gram_error:
            return False
        self._hold(measure(self._source))
        return True

    def follow(
        self,
        target: int,
        penalty: PenaltyWeights,
        alphas: np.ndarray,
        start: np.ndarray,
        tol: float,
        max_iter: int,
        live: np.ndarray | bool = True,
    ) -> Trace:
        """The solutions, in units of the summed loss."""
        gram, xy, yy = (part[0] for part in self.products)
        problem = make_quadratic(gram, xy[target], yy[target] / 2, self.centring.live & live)
        task = problem, penalty, alphas, start, tol, max_iter
        is_small = self.moments.n_rows * len(start) <= choose.LARGEST_UNCOMPILED
        return (by_pivots(*task) if is_small or len(alphas) == 1 else None) or follow(*task)

    def resolves(self, n_columns: int) -> bool:
        """Whether so many columns may be independent, and have a Gram matrix that fits."""
        return True

    def gram(self, index: np.ndarray) -> np.ndarray:
        return self.products.gram[0][np.ix_(index, index)]

    def evaluate(self, target: int, coef: np.ndarray) -> tuple[np.ndarray, float]:
        """`X.T @ residual` and the loss, for the sum of the two rows of `coef`."""
        slope, squares = self.products.residuals(plus(widened(coef[:1]), coef[1:]), [target])
        return -slope[0, 0] * self.centring.live, max(float(squares[0, 0]) / 2, 0.0)

    def slope_when_empty(self, target: int, penalty: PenaltyWeights) -> np.ndarray:
        """`X.T @ residual` of the fit that uses the unpenalised columns alone."""
        coef, free = np.zeros((2, len(self.norms))), penalty.l1 == 0
        if not free.any():
            return self.products.xy[0, target] * self.centring.live
        fit = self.follow(target, penalty, np.zeros(1), coef[0], TOLERANCE, MAX_ITER, free)
        coef[0] = fit.coef[0]
        return self.evaluate(target, coef)[0]
