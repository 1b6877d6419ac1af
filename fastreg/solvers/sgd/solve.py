"""Gradient descent over a Source: whole fits, and one more epoch on further rows."""

import math
from typing import NamedTuple

import numpy as np

from fastreg.data.block import Block
from fastreg.data.shuffling import BUFFER_SIZE, Shuffler, buffer_of, concatenate_all
from fastreg.data.source import NO_ROWS, Source
from fastreg.kernels.step_state import Rule, State
from fastreg.solvers.columns import NO_WEIGHT, ColumnStats
from fastreg.solvers.sgd.batch import descend_in_batch
from fastreg.solvers.sgd.history import History, path_arrays
from fastreg.solvers.sgd.plan import Plan
from fastreg.solvers.sgd.steps import Descent, new_state
from fastreg.solvers.sgd.tuning import margin_scale, require_weight, survey, tune, with_rows
from fastreg.solvers.solution import Solution


class Progress(NamedTuple):
    """All that a descent needs to carry on. It is never changed."""

    state: State | None  # None if it must start again from the model
    rule: Rule  # under which the state was reached
    stats: ColumnStats | None  # of every row so far, if the steps are tuned
    steps: int
    seed: int
    calm: float = 0.0
    warm: bool = False  # whether it began from a given model

    def carries_on_under(self, plan: Plan) -> bool:
        """Whether the state still means the same. The schedule may change; the objective not."""
        if self.state is None or self.rule != plan.rule:
            return False
        return self.state.rate.item(-1) == plan.fit_intercept


class Fit(NamedTuple):
    solution: Solution
    progress: Progress
    best_epoch: int  # counting from 1


def _epoch_seed(seed: int, steps: int) -> int:
    return (seed + steps * 0x2545F4914F6CDD1D) % 2**62


def _name(plan: Plan) -> str:
    return {1: "sgd", None: "batch"}.get(plan.batch_size, "mini-batch")


def _start(plan: Plan, model: np.ndarray, stats: ColumnStats | None, steps: int = 0) -> State:
    """A tuned regression with nothing to go on starts from the mean of y."""
    if stats is not None and plan.regresses and plan.fit_intercept and not model.any():
        model = model.copy()
        model[:, -1] = stats.mean[-1]
    return new_state(plan, model, steps)


def solve_sgd(
    source: Source,
    plan: Plan,
    initial: np.ndarray,
    seed: int = 0,
    validation: Source | None = None,
    calm: float = 0.0,
) -> Fit:
    """Descend from `initial`, whose rows are [coef intercept], one for each output.

    For a classifier y holds class numbers. With `validation`, the best epoch on it is returned.
    """
    if source.n_rows == 0:
        raise ValueError(NO_ROWS)
    tuned, warm, stats, n_passes = plan.rule.tuned, bool(initial.any()), None, 0
    shuffler = plan.batch_size and Shuffler(source, plan.shuffle, plan.batch_size, len(initial))
    unsure_of_order = shuffler and plan.shuffle and not source.seekable
    if tuned or unsure_of_order:
        found, n_passes = survey(source), 1
        require_weight(found.stats)
        stats = found.stats if tuned else None
        if shuffler and unsure_of_order and found.is_sorted:
            shuffler.sample_each_pass(found.stats.n_rows)
    if stats is not None and not margin_scale(plan, stats):
        initial, warm = np.zeros_like(initial), False  # y is constant, and that start is exact
    state = _start(plan, initial, stats)
    if stats is not None:
        tune(plan, state, stats, min(plan.batch_size or stats.n_rows, stats.n_rows), warm)
        still = np.flatnonzero(state.rate[:-1] == 0)  # constant columns: the intercept takes over
        state.weights[:, still] = state.start[:, still] = 0.0

    small = source.n_rows is not None and source.n_rows <= source.block_rows
    data = concatenate_all(source, source.block_rows) if small and not shuffler else source
    descent, history = Descent(plan, state, data, calm), History(plan, validation)
    resumable = True
    if stats is not None and (plan.batch_size or math.inf) >= stats.n_rows and not plan.average:
        converged, passes = descend_in_batch(descent, history, margin_scale(plan, stats))
        resumable = False
    else:
        if isinstance(data, Block) and _runs_unwatched(plan, validation):
            converged = _many_whole_steps(descent, history, data)
        else:
            converged = _epochs(descent, history, shuffler or None, seed)
        passes = len(history.train_losses)
        descent.require_sound(history.train_losses[history.best_epoch - 1], growth=1e4)

    assert history.model is not None
    n_iter = len(history.train_losses)
    solution = Solution(
        coef=history.model[:, :-1],
        intercept=history.model[:, -1],
        solver=_name(plan),
        objectives=np.array([history.objective]),
        gap=history.gain,
        converged=converged,
        n_iter=n_iter,
        n_passes=n_passes + passes + len(history.validation_losses),
        history=history.arrays() | path_arrays(descent.path),
    )
    kept = state if resumable and history.best_epoch == n_iter else None
    progress = Progress(kept, plan.rule, stats, descent.steps, seed, descent.calm, warm)
    return Fit(solution, progress, history.best_epoch)


def _epochs(descent: Descent, history: History, shuffler: Shuffler | None, seed: int) -> bool:
    """Returns whether it stopped before `max_iter`."""
    plan = descent.plan
    for _ in range(plan.max_iter):
        flat = False
        if shuffler is None:
            tally, flat = descent.whole_step()
        else:
            tally = descent.run(shuffler.epoch(_epoch_seed(seed, descent.steps)))
        if not tally.n_rows:
            raise ValueError(NO_WEIGHT)
        history.record(tally.mean, *descent.model())
        if flat:
            return True
        if history.is_stalled:
            if plan.learning_rate == "adaptive" and plan.eta0 / descent.slowdown > 1e-6:
                descent.slowdown, history.stalled = 5 * descent.slowdown, 0
            elif shuffler or not _runs_unwatched(plan, history.validation):
                return True
    return False


def _runs_unwatched(plan: Plan, validation: Source | None) -> bool:
    """Whether a batch descent ends by its gradient alone."""
    by_gradient = plan.loss != "hinge" or plan.tol == -math.inf  # a kink keeps its slope
    return by_gradient and validation is None and plan.learning_rate not in ("auto", "adaptive")


def _many_whole_steps(descent: Descent, history: History, block: Block) -> bool:
    """On few rows a step is quicker than a call from Python, so each call takes many."""
    buffer, left, flat = buffer_of(block), descent.plan.max_iter, False
    if not len(buffer.rows):
        raise ValueError(NO_WEIGHT)
    most = max(1, BUFFER_SIZE // (descent.state.weights.size * block.n_rows + 100))
    while left and not flat:
        # The last step goes alone, so that the history sees the fall over it.
        losses, flat = descent.whole_steps(buffer, min(most, max(1, left - 1)))
        history.train_losses.extend(losses[:-1].tolist())
        history.record(float(losses[-1]), *descent.model())
        left -= len(losses)
    return flat


def continue_sgd(
    data: Source | Block, plan: Plan, progress: Progress, model: np.ndarray | None
) -> tuple[Solution, Progress] | None:
    """One epoch on further rows, or None if they have no weight.

    `model` is where to start if `progress` has no state. A Block is small, dense and unweighted.
    """
    state, _, stats, steps, seed, calm, warm = progress
    stats = with_rows(stats, data) if plan.rule.tuned else None
    if stats is not None and not stats.weight:
        return None
    if state is None:
        assert model is not None
        state, warm = _start(plan, model, stats, steps), bool(model.any())
    else:
        state = State(*[part.copy() for part in state])
    if stats is not None:
        added = max(1, stats.n_rows - (progress.stats.n_rows if progress.stats else 0))
        tune(plan, state, stats, min(plan.batch_size or added, added), warm)
    descent = Descent(plan, state, data, calm)
    if plan.batch_size is None:
        tally = descent.whole_step()[0]
    elif isinstance(data, Block):
        tally = descent.run([buffer_of(data, _epoch_seed(seed, steps) if plan.shuffle else None)])
    else:
        shuffler = Shuffler(data, plan.shuffle, plan.batch_size, len(state.weights))
        tally = descent.run(shuffler.epoch(_epoch_seed(seed, steps)))
    if not tally.n_rows:
        return None
    model, penalty = descent.model()
    solution = Solution(
        coef=model[:, :-1],
        intercept=model[:, -1],
        solver=_name(plan),
        objectives=np.array([tally.mean + penalty]),
        gap=math.inf,
        converged=False,
        n_passes=1 + plan.rule.tuned,
        history={"train_loss": np.array([tally.mean]), **path_arrays(descent.path)},
    )
    return solution, Progress(state, plan.rule, stats, descent.steps, seed, descent.calm, warm)
