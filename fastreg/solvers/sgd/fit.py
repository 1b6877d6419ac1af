"""A whole fit by gradient descent over a Source.

It minimises `mean(weight * loss) + l1 * sum(abs(coef)) + l2 / 2 * sum(coef**2)` by stochastic
gradient steps on shuffled rows or mini-batches (Bottou 2012). Under "auto" the columns are
preconditioned, the step is distance over gradients (Ivgi, Hinder and Carmon 2023), and the result
is a polynomial-decay average (Shamir and Zhang 2013). On all rows at once it is L-BFGS,
which also checks every other descent that claims to have converged.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.memory import fits_in_memory
from fastreg.data.source import NO_ROWS, Source
from fastreg.data.views.basic import InMemory
from fastreg.data.views.shuffling import BUFFER_SIZE, buffer_of, concatenate_all, shuffler_of
from fastreg.kernels.sgd.state import Iterate, view_state
from fastreg.solvers import choose
from fastreg.solvers.sgd.batch import RESOLUTION, batch_bytes, descend_in_batch
from fastreg.solvers.sgd.history import History, mean_loss, path_arrays
from fastreg.solvers.sgd.plan import Plan
from fastreg.solvers.sgd.progress import Progress, epoch_seed, first_table, tune_to
from fastreg.solvers.sgd.steps import Stepper
from fastreg.solvers.sgd.survey import survey
from fastreg.solvers.solution import Solution, Status, certify
from fastreg.solvers.statistics.column_stats import NO_WEIGHT, ColumnStats


class DescentResult(NamedTuple):
    solution: Solution
    progress: Progress
    best_epoch: int  # counting from 1


def _held_if_small(source: Source) -> Source:
    """The source, or its one block in memory: a pass over that starts no threads."""
    if source.device or source.n_rows is None or source.n_rows > source.block_rows:
        return source
    return InMemory(source, [concatenate_all(source, source.block_rows)])


class _Start(NamedTuple):
    table: np.ndarray
    state: Iterate
    margin_scale: float  # how far margins may have to move, if the steps are tuned
    warm: bool


class _End(NamedTuple):
    history: History  # that has the model to return
    gap: float
    status: Status  # of whatever found the gap
    tol: float = 0.0  # the gap that counts as converged


def _start(plan: Plan, initial: np.ndarray, stats: ColumnStats | None) -> _Start:
    constant_y = stats is not None and plan.regresses and not stats.variance[-1]
    if stats is not None and constant_y and (plan.objective.fit_intercept or not stats.mean[-1]):
        initial = np.zeros_like(initial)  # a start from nothing is exact
    table, scalars = first_table(plan, initial, stats)
    state, margin_scale, warm = view_state(plan.rule, table, scalars), 0.0, bool(initial.any())
    if stats is not None:
        margin_scale = tune_to(stats, plan, state, stats.n_rows, warm)
        still = np.flatnonzero(state.rate[:-1] == 0)  # constant columns: the intercept takes over
        state.weights[:, still] = state.start[:, still] = 0.0
    return _Start(table, state, margin_scale, warm)


def fit_sgd(
    source: Source,
    plan: Plan,
    initial: np.ndarray,
    seed: int = 0,
    validation: Source | None = None,
    baseline: float = 0.0,
) -> DescentResult:
    """The result of a descent from `initial`, whose rows are [coef intercept], one for each output.

    For a classifier y holds class numbers. With `validation`, the best epoch on it is returned.
    """
    if source.n_rows == 0:
        raise ValueError(NO_ROWS)
    source, validation = source.counted(), validation.counted() if validation else None
    stats = None
    shuffler = plan.batch_size and shuffler_of(source, plan.shuffle, plan.batch_size, len(initial))
    unsure_of_order = shuffler and plan.shuffle and not source.seekable
    if plan.rule.tuned or unsure_of_order:
        found = survey(source)
        if not found.stats.weight:
            raise ValueError(NO_WEIGHT)
        stats = found.stats if plan.rule.tuned else None
        if shuffler and unsure_of_order and found.is_sorted:
            shuffler.sample_each_pass(found.stats.n_rows)
    start = _start(plan, initial, stats)
    data = source if shuffler else _held_if_small(source)
    stepper = Stepper(plan, start.state, data, baseline, stats.n_rows if stats else 0)
    history = History(plan, validation)
    whole = stats is not None and (plan.batch_size or math.inf) >= stats.n_rows
    # The perceptron's optimum is the zero model, which nobody wants.
    by_lbfgs = whole and not plan.average and plan.loss != "perceptron"
    if by_lbfgs:
        gap, status = descend_in_batch(stepper, history, start.margin_scale)
        end = _End(history, gap, status, math.inf if status is Status.CONVERGED else -math.inf)
    else:
        if (
            isinstance(data, InMemory)
            and len(data.kept) == 1
            and _stops_by_gradient(plan, validation)
        ):
            stopped = _many_whole_steps(stepper, history, data)
        else:
            stopped = _epochs(stepper, history, shuffler or None, seed)
        stepper.require_bounded(history.loss, growth=1e4)
        if stopped or (plan.tol > -math.inf and len(history.train_losses) > 1):
            history.loss = mean_loss(plan, data, history.model)
        if not stopped:
            end = _End(history, math.inf, Status.OUT_OF_ITERATIONS)
        elif validation is not None or plan.loss == "perceptron":
            end = _End(history, math.inf, Status.STOPPED_EARLY)
        else:
            end = _checked(_held_if_small(source), history, stats or survey(source).stats)

    model, n_iter = end.history.model, len(history.train_losses)
    if stepper.path and end.history is not history:
        stepper.path[-1][-1] = model
    solution = certify(
        coef=model[:, :-1],
        intercept=model[:, -1],
        solver=plan.name,
        objectives=np.array([end.history.objective]),
        gap=end.gap,
        tol=end.tol,
        shortfall=Status.STALLED if end.status is Status.CONVERGED else end.status,
        n_iter=n_iter,
        n_passes=source.n_passes + (validation.n_passes if validation else 0),
        history=history.arrays() | path_arrays(stepper.path),
    )
    carries_on = not by_lbfgs and end.history is history and history.best_epoch == n_iter
    table, scalars = start.table if carries_on else None, start.state.scalars
    progress = Progress(table, scalars, plan.rule, stats, seed, stepper.baseline, start.warm)
    return DescentResult(solution, progress, history.best_epoch)


def _checked(data: Source, history: History, stats: ColumnStats) -> _End:
    """The model to return and its gap, once batch descent has looked for a better one.

    Epochs that stall prove nothing. Under "auto" the steps were ours to choose, so the model of
    that descent is taken if it is clearly better.
    """
    plan, tol = history.plan, max(history.plan.tol, RESOLUTION)
    allowed, may_replace = math.sqrt(tol), plan.rule.tuned and not plan.average
    batch = replace(plan, learning_rate="auto", batch_size=None, average=0, track_path=False)
    # Without a penalty the optimum may be zero, and a relative gap would never close.
    penalised = plan.objective.l1 or plan.objective.l2
    floor = (RESOLUTION if penalised else min(tol, 1e-3)) * history.train_losses[0] or 1.0
    most = max(plan.max_iter, choose.CHECKING_STEPS)
    for max_iter in [most] if may_replace else [choose.REFUTING_STEPS, most]:
        found = History(replace(batch, tol=min(3 * tol, 0.01), max_iter=max_iter), None)
        start = _start(found.plan, history.model, stats)
        if not fits_in_memory(batch_bytes(start.state)):
            return _End(history, math.inf, Status.STALLED)  # unchecked, so it must warn
        stepper = Stepper(found.plan, start.state, data, 0.0, stats.n_rows)
        gap, status = descend_in_batch(stepper, found, start.margin_scale, floor)
        gain = (history.objective + floor) / (found.objective + floor) - 1
        if status is not Status.OUT_OF_ITERATIONS:
            break
        if gain > allowed and not may_replace:
            return _End(history, gain, Status.STALLED)
    if may_replace and gain > min(10 * tol, allowed / 2):
        return _End(found, gap, status, allowed)
    return _End(history, max((1 + gain) * (1 + gap) - 1, 0.0), status, allowed)


def _epochs(stepper: Stepper, history: History, shuffler: Any, seed: int) -> bool:
    """Whether the epochs, which it runs, stopped before `max_iter`."""
    plan = stepper.plan
    for _ in range(plan.max_iter):
        flat = False
        if shuffler is None:
            summed, flat = stepper.whole_step()
        else:
            summed = stepper.run(shuffler.epoch(epoch_seed(seed, stepper.steps)))
        if not summed.n_rows:
            raise ValueError(NO_WEIGHT)
        history.record(summed.mean, *stepper.model())
        if flat:
            return True
        if history.is_stalled:
            if plan.learning_rate == "adaptive" and plan.eta0 / stepper.slowdown > 1e-6:
                stepper.slowdown, history.stalled = 5 * stepper.slowdown, 0
            elif shuffler or not _stops_by_gradient(plan, history.validation):
                return True
    return False


def _stops_by_gradient(plan: Plan, validation: Source | None) -> bool:
    """Whether a batch descent ends by its gradient alone."""
    by_gradient = not plan.has_kink or plan.tol == -math.inf
    return by_gradient and validation is None and plan.learning_rate not in ("auto", "adaptive")


def _many_whole_steps(stepper: Stepper, history: History, data: InMemory) -> bool:
    """Whether the gradient fell below `tol`. Each call from Python takes many steps."""
    buffer, max_iter = buffer_of(data.kept[0]), stepper.plan.max_iter
    if not len(buffer.rows):
        raise ValueError(NO_WEIGHT)
    most = max(1, BUFFER_SIZE // (stepper.state.weights.size * data.n_rows + 100))
    while (done := len(history.train_losses)) < max_iter:
        losses, flat = stepper.whole_steps(buffer, min(most, max_iter - done))
        for _ in losses:
            data.count_pass()
        history.train_losses.extend(losses[:-1].tolist())
        history.record(float(losses[-1]), *stepper.model())
        if flat:
            return True
    return False
