"""The step of a proximal Newton method: minimise the loss's quadratic model plus the penalty.

It moves only the `chosen` coordinates, a mask shaped like the parameters. A Hessian needs no memory
for rows, and is exact however the columns are correlated. `on_columns` serves larger sets.
"""

import numpy as np

from fastreg.solvers.elastic_net.block_descent import GramBlocks
from fastreg.solvers.elastic_net.pivots import by_pivots
from fastreg.solvers.elastic_net.quadratic import (
    MAX_ITER,
    follow,
    make_penalty,
    make_quadratic,
    new_state,
)
from fastreg.solvers.glm.curvature import pin_common_shift
from fastreg.solvers.glm.inner_solvers import minimise_by_prox, minimise_in_box
from fastreg.solvers.glm.passes import GlmPoint, SummedLoss
from fastreg.solvers.glm.problem import GlmProblem
from fastreg.solvers.penalties.box import Box
from fastreg.solvers.penalties.elastic_net import ElasticNet
from fastreg.solvers.penalties.group import GroupNorms

_MOST_ROUNDS = 100  # of block descent


class OnHessian:
    def __init__(
        self,
        problem: GlmProblem,
        loss: SummedLoss,
        anchor: np.ndarray,
        chosen: np.ndarray,
        damping: float,
    ) -> None:
        """`damping`, a share of the diagonal, holds back steps along dependent columns."""
        self.problem, self.loss, self.anchor, self.chosen = problem, loss, anchor, chosen
        self._matrix = matrix = loss.hessian(anchor, chosen)
        self.complete = bool(matrix.diagonal().all())  # a sample may miss a rare column
        self._compiled = type(problem.penalty) is ElasticNet  # which adds its own l2
        pin_common_shift(matrix, chosen, problem.live & ~problem.penalty.kinked)
        if self._compiled:
            self._state = new_state(len(matrix))  # whose factor serves every step
        else:
            least = 1e-6 * (problem.rows.null.curvature[:, None] * problem.spread)[chosen]
            matrix.flat[:: len(matrix) + 1] += damping * np.maximum(matrix.diagonal(), least)
            problem.penalty.add_to_hessian(matrix, chosen)
        if isinstance(penalty := problem.penalty, GroupNorms):
            own = penalty.of(chosen.nonzero()[1])
            self._blocks = GramBlocks(matrix, GroupNorms(own.l1, 0 * own.l2, own.groups))

    def is_exact_at(self, point: GlmPoint) -> bool:
        return self.anchor is point.params and self.loss is self.problem.loss

    def step(self, point: GlmPoint, tol: float) -> np.ndarray:
        problem, penalty, chosen = self.problem, self.problem.penalty, self.chosen
        start, target = point.params[chosen], point.params.copy()

        def picked(columns: np.ndarray) -> np.ndarray:
            return np.broadcast_to(columns, chosen.shape)[chosen]

        def prox(values: np.ndarray, length: float) -> np.ndarray:
            target[chosen] = values
            return penalty.prox(target, length)[chosen]

        if isinstance(penalty, GroupNorms):
            blocks, slope = self._blocks, problem.gradient(point)[chosen]
            blocks.linear = linear = (self._matrix @ start - slope)[None]
            # A gap needs a model that is nowhere below zero, but its height changes no step.
            blocks.constant = (
                problem.scale(point, problem.value(point)) + start @ (linear[0] - slope) / 2
            )
            best = blocks.minimise(1.0, start[None], tol, _MOST_ROUNDS, polish=True)[0][0]
        elif not isinstance(penalty, ElasticNet):
            best = minimise_by_prox(self._matrix, start, problem.gradient(point)[chosen], prox)
        elif self._compiled:
            slope, l1, l2 = map(picked, (point.slope, penalty.l1, penalty.l2))
            linear = self._matrix @ start - slope
            constant = point.loss + start @ (linear - slope) / 2
            model = make_quadratic(self._matrix, linear, constant)
            task = model, make_penalty(l1, l2, False), np.ones(1), start, tol, MAX_ITER
            best = (by_pivots(*task) or follow(*task, self._state)).coef[0]
        else:
            gradient, noise = problem.gradient(point)[chosen], picked(problem.noise(point))
            box = Box(*map(picked, penalty.box))
            best = minimise_in_box(self._matrix, start, gradient, noise, picked(penalty.l1), box)
        target[chosen] = best
        return (
            penalty.box.step(point.params, target) if problem.is_bounded else target - point.params
        )
