"""Projected Newton steps (Bertsekas 1982) on all rows, under an elastic net and any bounds.

They check what the models of `proximal` cannot prove, and finish where nearly dependent columns
hide from those in rounding. A step keeps to one Face, on which the objective is smooth.
"""

import numpy as np

from fastreg.solvers import choose
from fastreg.solvers.glm.blocks import Correction
from fastreg.solvers.glm.certificate import NewtonStep, judge_free, newton_step
from fastreg.solvers.glm.descent import Descent
from fastreg.solvers.glm.inner_solvers import minimise_in_box
from fastreg.solvers.glm.passes import GlmPoint
from fastreg.solvers.penalties.box import Box, Face
from fastreg.solvers.penalties.elastic_net import ElasticNet
from fastreg.solvers.solution import Status

_MOST_FACES = 10  # tried for one verdict
_MOST_KINKS, _SLIDING_PASSES = 64, 2000  # between two steps of coordinate descent
_MOST_IDLE_STEPS = 3
_SMALL = 1e-6  # a relative gain


class ActiveSet:
    def __init__(self, descent: Descent, penalty: ElasticNet) -> None:
        self.descent, self.problem, self.penalty = descent, descent.problem, penalty
        self._point: GlmPoint | None = None  # the one that was judged last

    def _face(self) -> Face:
        problem, point = self.problem, self.descent.point
        gradient, noise = problem.gradient(point), problem.noise(point)
        face = Face.of(point.params, gradient, noise, self.penalty.l1, self.penalty.box)
        if not problem.is_bounded:  # the model's solver lets many in; here they may be dependent
            urgency = np.where(face.entering, np.abs(face.slope) / np.sqrt(problem.spread), 0.0)
            face = face._replace(entering=face.entering & (urgency == urgency.max()))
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

    def _endless_step(self) -> NewtonStep:
        """The Newton step among the directions that no bound and no penalty would ever stop."""
        problem, point, free = self.problem, self.descent.point, self.problem.free
        matrix = problem.loss.hessian(point.params, free[None])
        matrix.flat[:: len(matrix) + 1] *= 1 + 1e-14
        cone = Box(*(np.where(np.isinf(end), end, 0.0)[free] for end in self.penalty.box))
        zero, direction = np.zeros(len(matrix)), np.zeros(point.params.shape)
        noise = problem.noise(point)[free]
        direction[0, free] = minimise_in_box(matrix, zero, point.slope[0, free], noise, zero, cone)
        return NewtonStep(direction, -float(np.vdot(point.slope, direction)) / 2)

    def _escapes(self, step: NewtonStep) -> bool:
        """Whether a step that moves some rows far, and meets no bound, shows separation."""
        # In between, a nearly perfect fit may still have an optimum.
        clear = not _SMALL < step.excess / self.descent.scale < 0.1
        if clear and self.problem.may_separate(step.excess):
            self.descent.escape = step.direction
        return self.descent.separated

    def judge(self) -> bool:
        """Whether the gap that a Newton step gives, which is recorded, ends the descent."""
        if self._point is not (point := self.descent.point):
            face = self._face()
            step = self._newton_step(face, face.inside | face.entering)
            if not self.problem.is_bounded and face.blocked(point.params, step.direction).any():
                face = face._replace(entering=np.zeros_like(face.entering))
                step = self._newton_step(face, face.inside)
            self._point, self.face, self.step = point, face, step
            self._judge(face, step)
        return self.descent.is_over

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
                    self._escapes(step)
                    return
                if (
                    step is self.step
                    and not problem.penalised
                    and choose.hessian_fits(problem.free.sum())
                ):
                    ray = self._endless_step()
                    moved = problem.loss.correction(point.params, point.params, ray.direction)
                    if moved.leaves_domain and self._escapes(ray):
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

    def follow(self) -> bool:
        """Whether the last verdict's step, clipped to its face, leads lower. It moves there."""
        return self._follow(self.face, self.step)

    def slide(self) -> None:
        """Go on to the minimum of the face, over the kinks at which the last steps have stopped.

        Coordinate descent would leave each such kink again, and so undo a single step.
        """
        source, before = self.problem.loss.source, self.face
        last_pass = source.n_passes + _SLIDING_PASSES
        for _ in range(_MOST_KINKS):
            face = self._face()._replace(entering=np.zeros_like(before.entering))
            if not (before.inside & ~face.inside).any() or source.n_passes > last_pass:
                return
            if not self._follow(before := face, self._newton_step(face, face.inside)):
                return

    def _follow(self, face: Face, step: NewtonStep) -> bool:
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

    def finish(self) -> None:
        """Take steps until one proves the optimum, or they stop gaining."""
        descent = self.descent
        descent.idle = 0
        while not self.judge():
            if descent.n_iter >= descent.max_iter:
                descent.shortfall = Status.OUT_OF_ITERATIONS
                return
            if descent.idle >= _MOST_IDLE_STEPS or not self.follow():
                descent.stall(self.step.excess)
                return
            descent.n_iter += 1
            if self._face().inside.sum() < self.face.inside.sum():
                descent.idle = 0
