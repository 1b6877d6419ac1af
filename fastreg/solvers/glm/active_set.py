"""Projected Newton steps (Bertsekas 1982) on all rows, under an elastic net and any bounds.

They check what the models of `proximal` cannot prove, and finish where nearly dependent columns
hide from those in rounding. A step keeps to one Face, on which the objective is smooth.
"""

import numpy as np

from fastreg.solvers.glm.blocks import Correction
from fastreg.solvers.glm.certificate import NewtonStep, judge_free, newton_step
from fastreg.solvers.glm.descent import Descent
from fastreg.solvers.penalties.box import Face
from fastreg.solvers.penalties.elastic_net import ElasticNet
from fastreg.solvers.solution import Status

_MOST_FACES = 10  # tried for one verdict
_MOST_IDLE_STEPS = 3
_SMALL = 1e-6  # a relative gain


class ActiveSet:
    def __init__(self, descent: Descent, penalty: ElasticNet) -> None:
        self.descent, self.problem, self.penalty = descent, descent.problem, penalty

    def _face(self) -> Face:
        problem, point = self.problem, self.descent.point
        gradient, noise = problem.gradient(point), problem.noise(point)
        face = Face.of(point.params, gradient, noise, self.penalty.l1, self.penalty.box)
        return face._replace(inside=face.inside & problem.live)

    def _newton_step(self, face: Face, chosen: np.ndarray) -> NewtonStep:
        if not chosen.any():
            return NewtonStep(np.zeros(chosen.shape), 0.0)
        goal = self.descent.tol * self.descent.scale
        return newton_step(self.problem, self.descent.point, face.slope, chosen, goal)

    def _settle(self, correction: Correction, chosen: np.ndarray) -> None:
        problem, descent, point = self.problem, self.descent, self.descent.point
        if descent.settle(problem.gap(point, correction)):
            return
        # A wide box magnifies what rounding leaves of a gradient. It then counts as no box.
        cancelled = chosen & (self.penalty.l1 == 0) & (self.penalty.l2 == 0)
        correction = correction._replace(slope=np.where(cancelled, -point.slope, correction.slope))
        gap = problem.gap(point, correction)
        if gap <= min(descent.tol, _SMALL**2) * descent.scale:
            descent.settle(gap)
            descent.estimated = True

    def _judge(self, face: Face, step: NewtonStep) -> None:
        """Set the gap from a Newton step on the face, which need not keep within the bounds."""
        problem, descent, point = self.problem, self.descent, self.descent.point
        chosen, box = face.inside | face.entering, self.penalty.box
        descent.settle(np.inf)
        for _ in range(_MOST_FACES):
            if not (step.solved or problem.may_separate(step.excess)):
                break
            correction = problem.loss.correction(point.params, point.params, step.direction)
            if correction.leaves_domain:
                if step.excess > max(problem.negligible, _SMALL * descent.scale):
                    break
                # Some rows are fitted ever better along the step, unless a bound will end that.
                moves = np.abs(step.direction) * np.sqrt(problem.spread)
                far = moves > 1e-6 * moves[:, :-1].max()
                changed = far & np.isfinite(box.end(step.direction))
                if not changed.any():
                    # In between, a nearly perfect fit may still have an optimum.
                    clear = not _SMALL < step.excess / descent.scale < 0.1
                    if clear and problem.may_separate(step.excess):
                        descent.escape = step.direction
                    return
            elif not step.solved:
                break
            else:
                # The gap takes it on trust that nothing is drawn towards an open end.
                dual = -(point.slope + correction.slope)
                drawn = np.isinf(box.end(dual)) & (np.abs(dual) > problem.noise(point))
                changed = drawn & problem.free & ~chosen
                if not changed.any():
                    self._settle(correction, chosen)
                    return
            step = self._newton_step(face, chosen := chosen ^ changed)
        if problem.penalised:
            descent.settle(*judge_free(problem, point))

    def _follow(self, face: Face, step: NewtonStep) -> bool:
        """Whether the step, clipped to the face's pieces, leads lower. It moves there."""
        problem, descent, point = self.problem, self.descent, self.descent.point
        chosen = face.inside | face.entering
        for _ in range(_MOST_FACES):
            if not (blocked := face.blocked(point.params, step.direction)).any():
                break
            step = self._newton_step(face, chosen := chosen & ~blocked)
        *clipped, straight = face.piece.along(point.params, step.direction)
        for target in clipped[::2]:
            fall = -float(np.vdot(face.slope, target - point.params))
            if fall > descent.noise:
                trial = problem.at(target)
                if problem.value(trial) < descent.values[-1] - fall / 100:
                    descent.move(trial, fall)
                    return True
        move = self.penalty.box.step(point.params, straight)
        return descent.line_search(move, -float(np.vdot(face.slope, move)))

    def run(self, most_steps: float = np.inf) -> bool:
        """Whether the descent has ended, as it does unless `most_steps` are taken first."""
        descent, steps = self.descent, 0
        descent.idle = 0
        while steps < most_steps:
            face = self._face()
            step = self._newton_step(face, face.inside | face.entering)
            self._judge(face, step)
            if descent.is_over:
                polished = step.excess <= descent.target * descent.scale or descent.idle
                if polished or descent.separated or descent.target == descent.tol:
                    return True
            elif descent.n_iter >= descent.max_iter:
                descent.shortfall = Status.OUT_OF_ITERATIONS
                return True
            if descent.idle >= _MOST_IDLE_STEPS or not self._follow(face, step):
                if step.excess <= 1e-9 * descent.scale + descent.noise:
                    descent.shortfall = Status.LIMITED_BY_ROUNDING
                return True
            steps += 1
            descent.n_iter += not descent.is_over
            if self._face().inside.sum() < face.inside.sum():
                descent.idle = 0
        return False
