"""BoundedProblem: a Problem whose penalty is infinite outside a Box.

That changes the penalty's conjugate alone. A gradient may press a coefficient against its bound at
no cost, and elsewhere costs its size times the way to the bound. So a feature with two finite
bounds needs no penalty for a true duality gap.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from fastreg.data.block import Block
from fastreg.data.source import Transformed
from fastreg.data.storage import Coefficients
from fastreg.solvers.glm.bounds.box import Box, Face
from fastreg.solvers.glm.null import NullModel, null_model
from fastreg.solvers.glm.passes import Point
from fastreg.solvers.glm.prepare import Prepared
from fastreg.solvers.glm.problem import Problem
from fastreg.solvers.losses import Loss
from fastreg.solvers.losses.rows import with_offset
from fastreg.solvers.objective import Objective, penalty_value


@dataclass(frozen=True, eq=False)
class BoundedProblem(Problem):
    box: Box  # (p + 1,); a column that is not live is held at its bound nearest to 0

    @cached_property
    def free(self) -> np.ndarray:
        """The live columns that neither a penalty nor their bounds keep finite."""
        endless = np.isinf(self.box.lower) | np.isinf(self.box.upper)
        return self.live & (self.l1 == 0) & (self.l2 == 0) & endless

    @cached_property
    def one_sided(self) -> np.ndarray:
        if self.penalised:
            return self.free[:-1]
        endless = np.isinf([self.box.upper[:-1], self.box.lower[:-1]])
        return self.free[:-1] & (self.loss.one_sided_columns() & endless).any(axis=0)

    def at(self, params: np.ndarray) -> Point:
        return self.loss.at(self.box.clip(params))

    def face(self, point: Point) -> Face:
        return Face.of(point.params, self.gradient(point), self.noise(point), self.l1, self.box)

    def feasible_share(self, params: np.ndarray, dual: np.ndarray, noise: np.ndarray) -> float:
        return super().feasible_share(params, dual * (self.box.end(dual) != params), noise)

    def misfit(self, params: np.ndarray, dual: np.ndarray, noise: np.ndarray) -> float:
        l1, l2 = self.l1, self.l2
        slope = np.where(params == 0, np.clip(dual, -l1, l1), l1 * np.sign(params) + l2 * params)
        dual = dual + np.clip(slope - dual, -noise, noise)
        # Towards an open end, shrinking or a correction has left nothing beyond l1 but rounding.
        held = np.clip(dual, -l1, l1)
        dual = np.where((l2 == 0) & np.isinf(self.box.end(dual)), held, dual)
        best = self.box.clip(np.where(dual == held, 0.0, (dual - held) / l2))
        smooth = (best - params) * (dual - l2 * (best + params) / 2)
        return np.abs(smooth - l1 * (np.abs(best) - np.abs(params))).sum()


def _with_margins_as_offset(model: Coefficients, block: Block) -> Block:
    offset = with_offset(block.storage.matvec(model), block)
    return block._replace(extras={**block.extras, "offset": offset})


def _null_model_at(nearest: np.ndarray, rows: Prepared, loss: Loss) -> NullModel:
    model = rows.summed_loss().model(np.append(nearest, 0.0)[None])
    moved = Transformed(rows.source, partial(_with_margins_as_offset, model))
    try:
        return null_model(loss, moved.changed(extra_names=("offset",)), rows.fit_intercept)
    except ValueError as error:
        error.add_note("The bounds force coefficients away from 0. Check their units.")
        raise


class Bounds:
    """The bounds of some rows' fits. Their null model has each coefficient as near 0 as it may."""

    def __init__(self, rows: Prepared, objective: Objective) -> None:
        lower, upper = objective.bounds_for(rows.source.n_features)
        self._nearest = nearest = np.clip(0.0, lower, upper)
        live, intercept_bound = rows.centring.live, np.inf if rows.fit_intercept else 0.0
        self._box = Box(
            np.append(np.where(live, lower, nearest), -intercept_bound),
            np.append(np.where(live, upper, nearest), intercept_bound),
        )
        self._rows = rows
        if nearest.any():
            null = _null_model_at(nearest, rows, objective.smooth_loss)
            self._rows = rows._replace(null=null._replace(loss=rows.null.loss))

    def applied_to(self, problem: Problem) -> BoundedProblem:
        null, l1, l2 = self._rows.null, problem.l1, problem.l2
        null = null._replace(value=null.value + penalty_value(self._nearest, l1[:-1], l2[:-1]))
        return BoundedProblem(self._rows._replace(null=null), problem.loss, l1, l2, self._box)
