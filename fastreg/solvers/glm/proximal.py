"""Minimise a Loss under a penalty with kinks or bounds: proximal Newton on working sets.

Each pass gives the gradient of every coefficient. The working set is those that lie on no kink, and
those that most want to leave one. A step minimises a quadratic model over that set (Yuan, Ho and
Lin 2012; Lee, Sun and Saunders 2014). As in `newton`, a Hessian is kept until its slow steps have
cost as much as a new one.

Nearly dependent columns slow the model's solver, or hide from it in rounding. Then `active_set`
takes over. It also has the last word on free columns that have a bound.
"""

import numpy as np

from fastreg.data.memory import fits_in_memory
from fastreg.solvers import choose
from fastreg.solvers.glm.active_set import ActiveSet
from fastreg.solvers.glm.certificate import free_step, judge, judge_free
from fastreg.solvers.glm.descent import SLOW, Descent
from fastreg.solvers.glm.inner_solvers import minimise_by_lbfgsb
from fastreg.solvers.glm.on_columns import OnColumns
from fastreg.solvers.glm.on_hessian import OnHessian
from fastreg.solvers.glm.orthant import descend_in_orthants
from fastreg.solvers.glm.passes import Dual, SummedLoss
from fastreg.solvers.penalties.elastic_net import ElasticNet
from fastreg.solvers.solution import Status

_FIRST_SET = 128  # coordinates
_LIKELY = 0.7  # a gradient beyond this share of what a kink withstands may soon overcome it
_MOST_SWEEPS = 200  # in one step
_PATIENCE = 15  # iterations, after which each is followed by an active-set step
_MOST_CRAWLS = 3  # likewise: steps on a new Hessian that gain little, and no less than the last
_MOST_IDLE_STEPS = 2


class ProximalNewton:
    def __init__(self, descent: Descent) -> None:
        self.descent, self.problem, self.penalty = descent, descent.problem, descent.problem.penalty
        descent.solver = "projected_newton" if self.problem.is_bounded else "proximal_newton"
        self.hessian: OnHessian | None = None
        self.columns: OnColumns | None = None
        self.on_tangle: OnHessian | None = None
        self.allowance = 0.0  # slow steps that the Hessian may still take
        self.crawled = 0
        self.sampled = 0  # Hessians that the sample has given
        self.sweeps = 20.0  # what a step on columns is expected to take
        self._model_proves_nothing = self.problem.is_bounded and not self.problem.penalised
        self.active_set = None
        if descent.needs_proof and isinstance(self.penalty, ElasticNet):
            self.active_set = ActiveSet(descent, self.penalty)

    def _working_set(self) -> np.ndarray:
        problem, point = self.problem, self.descent.point
        support = self.penalty.support(point.params) & problem.live
        violation = self.penalty.violation(point.params, problem.gradient(point))
        violation /= np.sqrt(np.where(problem.live, problem.spread, np.inf))
        added = max(_FIRST_SET, int(support.sum()))
        if problem.loss.source.is_sparse and not problem.is_bounded:  # more columns cost little
            added = max(added, problem.loss.n_rows // 8)
        least = 0.0
        if added < np.count_nonzero(violation):
            least = np.partition(violation.ravel(), -added - 1)[-added - 1]
        entering = ((violation >= least) | ~self.penalty.sparse) & (violation > 0)
        return support | self.penalty.whole_groups(entering) & problem.live

    def _likely(self) -> np.ndarray:
        penalty, point = self.penalty, self.descent.point
        near = penalty.violation(point.params, self.problem.gradient(point) / _LIKELY) > 0
        used = penalty.whole_groups(near) | penalty.support(point.params) | ~penalty.sparse
        return self.problem.live & used

    def _sweeps_for_hessian(self, size: int) -> float:
        """The sweeps over columns that cost as much as a Hessian does."""
        loss = self.problem.loss
        source = loss.source
        if not choose.hessian_fits(size):
            return np.inf
        if source.device or type(self.penalty) is not ElasticNet:
            return 0.0
        if source.coding and loss.k == 1 and loss.n_rows > 20 * size:
            return 0.0  # levels add up to the intercept, which makes for many sweeps
        if not source.is_sparse and loss.k == 1 and size <= min(loss.n_rows, choose.QUICK_HESSIAN):
            return 0.0
        stored = loss.n_rows * min(size, source.row_size * loss.k)
        if not (source.is_sparse or loss.n_rows <= 4 * size) or not fits_in_memory(48 * stored):
            return 0.0
        return (loss.hessian_seconds(size) + 1e-10 * size**3) / (2e-9 * stored + 1e-4 * loss.k)

    def _measure(self, chosen: np.ndarray, sample: SummedLoss | None) -> OnHessian:
        problem, loss, params = self.problem, self.problem.loss, self.descent.point.params
        size = loss.k * int(problem.live.sum())
        is_cheap = size <= 2 * max(_FIRST_SET, chosen.sum()) or (loss.source.coding and loss.k == 1)
        if is_cheap and choose.hessian_fits(size):
            chosen = chosen | self._likely()
        price = loss.hessian_seconds(chosen.sum()) / loss.pass_seconds()
        self.allowance = price / 8
        is_hard = self.crawled or self.descent.n_iter >= _PATIENCE
        damping = 1e-13 if is_hard or not isinstance(self.penalty, ElasticNet) else 1e-10
        if sample and self.sampled < 2:
            hessian = OnHessian(problem, sample, params, chosen, damping)
            if hessian.complete:
                return hessian
        return OnHessian(problem, loss, params, chosen, damping)

    def _step(self, sample: SummedLoss | None, needed: float) -> np.ndarray | None:
        """The step to the minimum of a model, or None if no model can be formed."""
        descent, penalty, chosen = self.descent, self.penalty, self._working_set()
        if self.hessian is None or self.allowance <= 0 or (chosen & ~self.hessian.chosen).any():
            descent.n_iter += 1
            self.sampled += self.hessian is not None and self.allowance <= 0
            self.hessian, worth = None, self._sweeps_for_hessian(int(chosen.sum()))
            if not chosen.any():
                return np.zeros(chosen.shape)
            if self.sweeps >= worth:
                self.hessian = self._measure(chosen, sample)
            elif not isinstance(penalty, ElasticNet):
                raise ValueError(
                    f"This penalty needs a Hessian, and {chosen.sum():,} coefficients are too "
                    "many for one. Raise the penalty, or use fewer features."
                )
            elif self.problem.is_bounded:
                descent.move(minimise_by_lbfgsb(descent, penalty))
                return None
            else:
                self.columns = self.columns or OnColumns(self.problem, penalty)
                likely = np.asarray(self._likely().any(axis=0)) & self.problem.loss.source.is_sparse
                step = self.columns.step(
                    descent.point, chosen, likely, min(worth, _MOST_SWEEPS), needed
                )
                self.sweeps = self.columns.sweeps if self.columns.sweeps < _MOST_SWEEPS else 1e300
                return step
        # A duality gap lies far above the excess, and a sample's optimum is only a start.
        tol = 1e-3 * descent.tol if descent.needs_proof else min(10 * descent.tol, 1e-2)
        return self.hessian.step(descent.point, tol)

    def _untangle(self) -> None:
        """Take a step in the columns that sweeps would trade against one another for ever."""
        problem, descent, point = self.problem, self.descent, self.descent.point
        if self.on_tangle is None:
            chosen = np.zeros(point.params.shape, bool)
            chosen[:, [*(tangled := problem.tangled(point.params)), -1]] = True
            chosen &= problem.live
            if not (len(tangled) and choose.hessian_fits(chosen.sum())):
                return
            self.on_tangle = OnHessian(problem, problem.loss, point.params, chosen, 1e-10)
        step = self.on_tangle.step(point, 0.0)
        if (fall := self.penalty.fall(point.params, problem.gradient(point), step)) > descent.noise:
            descent.line_search(step, fall)

    def _judge(self, step: np.ndarray) -> bool:
        """Whether the gap that the model's step gives, which is recorded, ends the descent."""
        problem, point, hessian = self.problem, self.descent.point, self.hessian
        if self.active_set and self._model_proves_nothing:
            return self.active_set.judge()
        if hessian is None:
            return self.descent.settle(*judge_free(problem, point))
        dual = Dual(point.params, hessian.anchor, step)
        gap, escape = problem.gap(point, hessian.loss.correction(*dual)), None
        if not problem.penalised:  # the subproblem's rounding can hide what free columns may gain
            free = free_step(problem, point)
            gap += 2 * free.excess
            if problem.may_separate(free.excess):
                escape = judge(problem, point, free).escape
        return self.descent.settle(gap, escape, dual)

    def _ends_before_polishing(self, step: np.ndarray, fall: float) -> bool:
        """Whether an early verdict ends the descent. Polishing would round separation away."""
        descent = self.descent
        if descent.is_over or not (descent.needs_proof and self.problem.may_separate(fall / 2)):
            return False
        return self._judge(step) and not descent.polishes

    def run(self, sample: SummedLoss | None) -> None:
        problem, descent = self.problem, self.descent
        previous = fall = np.inf
        if self.active_set and descend_in_orthants(descent, self.active_set.penalty.l1):
            descent.solver = "lbfgs"
            self._untangle()
            return
        while True:
            point, scale = descent.point, descent.scale
            gap = problem.gap(point) if self.columns and not self.hessian else np.inf
            if gap <= descent.tol * scale and descent.settle(*judge_free(problem, point)):
                return
            if (step := self._step(sample, descent.tol * scale / max(gap, 1e-300))) is None:
                break
            hessian = self.hessian
            forecast = fall = self.penalty.fall(point.params, problem.gradient(point), step)
            if hessian and descent.needs_proof and not self._model_proves_nothing:
                forecast *= hessian.loss.stride or 1.0
            most = descent.max_iter
            if last := descent.n_iter >= most or len(descent.values) > 20 * most:
                descent.shortfall = Status.OUT_OF_ITERATIONS
            idle = descent.idle >= _MOST_IDLE_STEPS or previous <= fall < 1e-17 * scale or fall <= 0
            due = forecast <= descent.target * scale and (hessian or not descent.needs_proof)
            if last or idle or due:
                if not descent.needs_proof or descent.is_over or self._judge(step) or last:
                    return
            elif self._ends_before_polishing(step, fall):
                return
            if idle or not descent.line_search(step, fall):
                if not hessian or hessian.is_exact_at(point):
                    break
                self.allowance = 0
            if self.columns and not hessian and descent.needs_proof:
                self._untangle()
            self.allowance -= fall > SLOW * previous
            fresh = hessian is not None and hessian.is_exact_at(point)
            self.crawled += fresh and previous / 2 < fall < 1e-2 * scale
            previous = fall
            late = descent.n_iter >= _PATIENCE * (1 if fall < 1e-3 * scale else 2)
            if self.active_set and (late or self.crawled >= _MOST_CRAWLS):
                if self.active_set.judge() and not descent.polishes:
                    return
                if self.active_set.follow() and not hessian:
                    self.active_set.slide()
        if self.active_set:
            self.active_set.finish()
        elif descent.needs_proof:
            descent.settle(*judge_free(problem, descent.point))
            descent.stall(fall)
