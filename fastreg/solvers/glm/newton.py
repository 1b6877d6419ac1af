"""Minimise a Loss under a quadratic penalty, or none, by quasi-Newton steps on all rows.

A step costs one pass. An iteration measures some curvature, and then takes L-BFGS steps on top of
it. The measures rise in price: the diagonal, the Hessian of a sample, the Hessian of all rows. One
is kept until its slow steps have cost as much as the next would. So an easy problem never pays for
a Hessian, and a hard one pays at most about twice what it had to. A wide X under a ridge gets its
Hessian's inverse from the products of its rows.

Where L-BFGS on the diagonal gains no more and has no proof, Newton-CG checks it and carries on.
"""

from collections.abc import Iterator
from itertools import count

import numpy as np

from fastreg.solvers import choose
from fastreg.solvers.glm.blocks import Correction
from fastreg.solvers.glm.certificate import (
    FORCING,
    MOST_PRODUCTS,
    conjugate_gradients,
    judge,
    judge_free,
)
from fastreg.solvers.glm.curvature import MEMORY, Diagonal, Hessian, Inverse, QuasiNewton
from fastreg.solvers.glm.descent import HANDOVER, SLOW, Descent
from fastreg.solvers.glm.passes import SummedLoss
from fastreg.solvers.glm.row_gram import RowGram, Woodbury
from fastreg.solvers.solution import Status

_POLISHING_STEPS = 200
_MOST_IDLE_STEPS = 2  # on a Hessian. Steps on its diagonal gain less evenly, and get MEMORY
_MOST_DIAGONALS = 6  # some 400 slow steps, after which Newton-CG does better
_MOST_WOODBURYS = 20  # more are a sign that rounding has spoiled them
_MET = 1e-17  # of the scale: a fit that leaves no more loss has met every y to 13 digits


class Newton:
    def __init__(self, descent: Descent) -> None:
        self.descent, self.problem = descent, descent.problem
        self.base: Inverse  # the latest measure of curvature
        self.gap_ratio = 1.0  # how far the gap lay above its forecast
        self.plateau = False  # whether L-BFGS on the diagonal gains no more, but Newton-CG may
        self.took_diagonal = False
        self.goal = descent.tol  # Newton-CG solves its system in full only below this excess
        self.forcing, self.last_excess = FORCING, np.inf  # of its rough steps

    def _iterations(self, sample: SummedLoss | None) -> Iterator[bool]:
        """Each measure of curvature in turn, and whether its steps have ended the descent."""
        problem, descent, loss = self.problem, self.descent, self.problem.loss
        size = loss.k * int(problem.live.sum())

        def price(rows: SummedLoss) -> float:
            return rows.hessian_seconds(size) / loss.pass_seconds()

        budget = price(sample or loss) if choose.hessian_fits(size) else np.inf
        # Levels add up to the intercept, of which a diagonal knows nothing.
        cheap = choose.CHEAP_HESSIAN_PASSES * (4 if loss.source.coding else 1)
        if budget > cheap and budget * loss.pass_seconds() > choose.FREE_HESSIAN_SECONDS:
            descent.solver, self.took_diagonal = "lbfgs", True
            yield from self._wide_iterations()
            while budget > 0 and not self.plateau:
                turn = descent.n_iter + 1
                base = Diagonal(problem, descent.point.params if turn > 1 else None, problem.live)
                yield self._iterate(base, min(budget, 20 * turn))
                budget -= 20 * turn
                self.plateau |= turn >= _MOST_DIAGONALS
            # A cheap Hessian beats Newton-CG, and only a Hessian can polish.
            while self.plateau and budget > 30 and not (descent.polishes and budget < np.inf):
                descent.idle *= descent.solver == "newton_cg"
                descent.solver, before = "newton_cg", loss.source.n_passes
                yield self._newton_cg(min(budget / 2, MOST_PRODUCTS))
                budget -= 2 * (loss.source.n_passes - before)
        descent.solver, descent.idle = "newton", 0
        if sample:
            for allowance in min(price(sample), price(loss) / 4), price(loss):
                hessian = Hessian(problem, sample, descent.point.params, problem.live)
                if not hessian.full_rank:  # the sample may have missed a rare column
                    break
                yield self._iterate(hessian, allowance)
        descent.idle = 0
        while True:
            hessian = Hessian(problem, loss, descent.point.params, problem.live)
            descent.null_space = None if hessian.full_rank else hessian.null_space
            yield self._iterate(hessian, price(loss) / 2)

    def _wide_iterations(self) -> Iterator[bool]:
        """As `_iterations`, if the products of the rows suit. The other measures can follow."""
        problem, descent, loss = self.problem, self.descent, self.problem.loss
        ridge = problem.penalty.diagonal[:-1][problem.live[:-1]]
        suits = choose.row_gram_suits(loss.source, loss.n_rows, len(ridge))
        if not (suits and loss.k == 1 and loss.stride is None and ridge.all()):
            return
        diagonal = Diagonal(problem, None, problem.live)
        yield self._iterate(diagonal, choose.row_gram_passes(loss.n_rows))
        gram, self.plateau, descent.idle = RowGram(problem), False, 0
        for _ in range(min(_MOST_WOODBURYS, descent.max_iter // 2)):
            if self.plateau or not (inverse := Woodbury(gram, descent.point.params)).is_usable:
                break
            yield self._iterate(inverse, 2)
        self.plateau, descent.idle = False, 0

    def run(self, sample: SummedLoss | None) -> None:
        descent = self.descent
        for finished in self._iterations(sample):
            descent.n_iter += 1
            if finished:
                break
            if descent.n_iter >= descent.max_iter:
                descent.shortfall = Status.OUT_OF_ITERATIONS
                if descent.solver != "newton_cg":
                    self._judge(self.base, self._excess(self.base))
                break

    def _excess(self, inverse: Inverse | QuasiNewton) -> float:
        gradient = self.problem.gradient(self.descent.point)
        return float(np.vdot(gradient, inverse.solve(gradient)) / 2)

    def _separates(self) -> bool:
        if self.problem.separates(self.descent.point):
            self.descent.escape, self.descent.gap = self.descent.point.params, np.inf
        return self.descent.separated

    def _by_free_columns(self, escape: np.ndarray) -> np.ndarray | None:
        """The direction of separation, if there still is one while penalised columns stay put."""
        if (self.problem.live & ~self.problem.free).any():
            return judge_free(self.problem, self.descent.point).escape
        return escape

    def _newton_cg(self, most_products: float) -> bool:
        """Whether the descent is over, once a Newton step has judged the point and been taken."""
        problem, descent, point = self.problem, self.descent, self.descent.point
        gradient, target = problem.gradient(point), self._ridge_target()
        goal = min(self.goal, target) * descent.scale
        forcing = self.forcing * (descent.idle < _MOST_IDLE_STEPS)  # the last verdict is not rough
        step = conjugate_gradients(
            problem, point, gradient, problem.live, goal, most_products, forcing
        )
        if step.excess > self.last_excess / 2:  # rough steps crawl along nearly dependent columns
            self.forcing /= 100
        self.last_excess = step.excess
        descent.gap = np.inf
        if step.solved or problem.may_separate(step.excess):
            gap, escape, _ = judge(problem, point, step)
            escape = None if escape is None else self._by_free_columns(escape)
            if descent.settle(gap, escape):
                if not descent.separated and step.excess > target * descent.scale:
                    descent.line_search(step.direction, 2 * step.excess)  # the gap still holds
                return True
            if descent.gap == np.inf:  # some rows head for infinity; rough steps can follow them
                self.goal = min(self.goal, problem.negligible / descent.scale)
        if step.excess <= descent.tol * descent.scale and problem.one_sided.any():
            return True  # no optimum exists, and the other columns have reached their limit
        at_rounding = step.solved and step.excess < 1e-19 * descent.scale
        at_rounding |= descent.idle >= _MOST_IDLE_STEPS + step.solved  # which may gain more
        # A long step could carry separated rows so far that rounding hides them.
        extrapolate = step.excess > 1e4 * problem.negligible
        if at_rounding or not descent.line_search(step.direction, 2 * step.excess, extrapolate):
            self.plateau = False
            if choose.hessian_fits(problem.loss.k * int(problem.live.sum())):
                return False
            descent.stall(descent.gap * descent.scale)
            return True
        return self._separates()

    def _iterate(self, base: Inverse, allowance: float) -> bool:
        """Whether the descent is over, after steps on one measure of curvature."""
        problem, descent = self.problem, self.descent
        inverse, gradient = QuasiNewton(base), problem.gradient(descent.point)
        exact = isinstance(base, Hessian) and base.loss is problem.loss
        self.base, self.gap_ratio, previous = base, 1.0, np.inf
        descent.is_regular = isinstance(base, Hessian) and base.is_regular
        for step in count():
            if self._separates():
                return True
            direction = -inverse.solve(gradient)
            excess, value = -float(np.vdot(gradient, direction)) / 2, descent.scale
            if len(descent.values) > _POLISHING_STEPS:
                descent.target = descent.tol
            if exact and not step and problem.may_separate(excess):
                self._judge(base, excess)  # polishing would round the signs of separation away
                if descent.separated:
                    return True
            idle = descent.idle >= (_MOST_IDLE_STEPS if isinstance(base, Hessian) else MEMORY)
            at_rounding = idle or previous <= excess < 1e-19 * value
            if at_rounding or self._forecast(base, excess) <= self._target(base) * value:
                if self._judge(base, excess) or descent.separated:
                    return True
                if at_rounding and exact and step < 3 and (idle or descent.gap < np.inf):
                    if descent.gap < np.inf:
                        descent.shortfall = Status.LIMITED_BY_ROUNDING
                    return True
                if at_rounding or (self.gap_ratio == np.inf and (step or not exact)):
                    self.plateau = True
                    return False
            allowance -= excess > SLOW * previous
            if allowance <= 0:
                self.plateau = self._recent_gains() < 1e-3 * descent.tol * value
                return False
            start, extrapolate = descent.point.params, isinstance(base, Hessian) and not step
            if not descent.line_search(direction, 2 * excess, extrapolate):
                # Stuck. Only the true Hessian's failure is final.
                self.plateau = not step
                return not step and (self._judge(base, excess) or exact)
            before, gradient, previous = gradient, problem.gradient(descent.point), excess
            inverse.learn(descent.point.params - start, gradient - before)
        raise AssertionError

    def _target(self, base: Inverse) -> float:
        """The relative gap at which to ask for a verdict."""
        descent = self.descent
        if isinstance(base, Diagonal) and descent.needs_proof and not self.problem.penalised:
            return max(descent.tol, HANDOVER)
        return min(descent.target, self._ridge_target())

    def _ridge_target(self) -> float:
        return self.descent.tol_beside_penalty if self.took_diagonal else self.descent.tol

    def _recent_gains(self) -> float:
        values = self.descent.values
        return max(0.0, values[max(0, len(values) - 11)] - values[-1])

    def _forecast(self, base: Inverse, excess: float) -> float:
        """What `_judge` would find, without its passes."""
        if isinstance(base, Hessian):
            excess *= 2 * (base.loss.stride or 1.0) if self.descent.needs_proof else 2
        elif self.problem.penalised and self.descent.needs_proof:
            problem, point = self.problem, self.descent.point
            cancelled = -problem.gradient(point) * problem.stiff if problem.stiff.any() else 0.0
            excess += problem.gap(point, Correction(0.0, 0.0, np.asarray(cancelled)))
        else:
            excess += self._recent_gains()
        return excess * (self.gap_ratio if self.gap_ratio < np.inf else 1.0)

    def _judge(self, base: Inverse, excess: float) -> bool:
        """Whether the gap is small enough. It is recorded."""
        problem, descent, point = self.problem, self.descent, self.descent.point
        gap = forecast = self._forecast(base, excess)
        left = abs(descent.values[-1]) + point.absolute_loss + abs(excess)
        if left < _MET * descent.scale:
            gap = left  # no dual point can be built from slopes that are mere rounding
        elif self.descent.needs_proof and isinstance(base, Hessian):
            step = -base.solve(problem.gradient(point))
            correction = base.loss.correction(point.params, base.anchor, step)
            gap = problem.gap(point, correction)
            exact = base.anchor is point.params and base.loss is problem.loss
            if exact and correction.leaves_domain and problem.may_separate(excess):
                descent.escape = self._by_free_columns(step)
        elif self.descent.needs_proof:
            gap = judge_free(problem, point).gap if problem.penalised else np.inf
        self.gap_ratio *= gap / forecast if 0 < forecast < np.inf else 1.0
        if gap == np.inf:
            self.gap_ratio = np.inf
        descent.gap = gap / descent.scale
        return descent.gap <= descent.tol
