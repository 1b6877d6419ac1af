"""Lead a descent off the plateaus of a loss that is not convex.

Where a loss levels out, a row that a long step has carried far from its y has neither slope nor
curvature, and looks as if it were at its optimum. So a pull draws every row towards its y, and the
descent starts again from where that leads. A strong pull gives a fresh start. A weak one frees the
rows that can move at no cost to the others. A point stands only if that gains nothing.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastreg.solvers.glm.descent import Descent
from fastreg.solvers.losses.base import Pulled
from fastreg.solvers.solution import Status

_LEVEL = 1e-2  # a row is stranded below this share of the least slope that a convex loss has
_MATTERS = 1e-2  # the stranded rows' share of the objective that calls for a fresh start
_WEAK = 1e-2  # what a weak pull on the stranded rows is worth, as a share of their loss
_MOST_WEAK_PULLS = 3


class Restarts:
    def __init__(self, descent: Descent, minimise: Callable[[Descent], Descent]) -> None:
        self.problem, self._minimise = descent.problem, minimise
        self._keep(descent)

    def _keep(self, descent: Descent) -> None:
        self.best, self._enough = descent, descent.tol * descent.scale + descent.noise
        self._stranded = self._squared_distance = 0.0
        cut_short = descent.shortfall is Status.OUT_OF_ITERATIONS and not descent.is_over
        if not (descent.separated or cut_short):
            loss, self._squared_distance = self.problem.loss.stranded(descent.point.params, _LEVEL)
            self._stranded = loss if loss > self._enough else 0.0

    def _gains(self, params: np.ndarray, strength: float, tol: float) -> bool:
        """Whether a descent from where this pull leads ends below the best, which it replaces."""
        problem, best = self.problem, self.best
        loss = replace(problem.loss, of_row=Pulled(problem.loss.of_row, strength))
        pulled = replace(problem, loss=loss)
        detour = self._minimise(Descent(pulled, pulled.at(params), tol, best.max_iter))
        start = problem.at(detour.point.params)
        again = self._minimise(Descent(problem, start, best.tol, best.max_iter))
        # A proved end replaces an unproved one that is as low.
        margin = -self._enough if again.is_over and not best.is_over else self._enough
        if not again.values[-1] < best.values[-1] - margin:
            return False
        if best.polishes and again.is_over:
            again = self._minimise(Descent(problem, again.point, best.tol, best.max_iter, True))
        again.values[:-1], again.n_iter = best.values, max(again.n_iter, best.n_iter)
        self._keep(again)
        return True

    def run(self, origin: np.ndarray) -> Descent:
        """The lowest descent. `origin` holds the parameters of the null model."""
        null, first = self.problem.rows.null, self.best
        # Steps over a plateau can leave huge coefficients, whose rounding hides the optimum.
        unproved = not first.is_over and first.shortfall is Status.LIMITED_BY_ROUNDING
        if unproved or self._stranded > _MATTERS * first.scale:
            self._gains(origin, null.curvature[0] / null.weight, 1e-2)
        for _ in range(_MOST_WEAK_PULLS):
            if not self._stranded:
                break
            worth = _WEAK * self._stranded
            strength, tol = 2 * worth / self._squared_distance, 1e-2 * worth / self.best.scale
            if not self._gains(self.best.point.params, strength, tol):
                return self.best
        if self._stranded:
            self.best.gap, self.best.shortfall = np.inf, Status.ON_A_PLATEAU
        return self.best
