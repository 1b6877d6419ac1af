"""Progress: where a descent stands, and how it carries on with further rows."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.block import Block
from fastreg.data.design.coding import Coding
from fastreg.data.source import Source
from fastreg.data.views.shuffling import buffer_of, shuffler_of
from fastreg.kernels.sgd.online import online_step
from fastreg.kernels.sgd.state import STEPS, Iterate, Rule, table_shape, view_state
from fastreg.kernels.sgd.tuning import tune
from fastreg.kernels.vector.simd import aligned_zeros
from fastreg.solvers.sgd.history import path_arrays
from fastreg.solvers.sgd.plan import Plan
from fastreg.solvers.sgd.steps import Stepper, new_table
from fastreg.solvers.sgd.survey import with_rows
from fastreg.solvers.solution import Solution, certify
from fastreg.solvers.statistics.column_stats import ColumnStats


class Progress(NamedTuple):
    """All that a descent needs to carry on. It is never changed."""

    table: np.ndarray | None  # of its `Iterate`; None if it must start again from the model
    scalars: np.ndarray
    rule: Rule  # under which the state was reached
    stats: ColumnStats | None  # of every row so far, if the steps are tuned
    seed: int
    baseline: float = 0.0
    warm: bool = False  # whether it began from a given model

    @property
    def steps(self) -> int:
        return int(self.scalars.item(STEPS))

    def carries_on_under(self, plan: Plan) -> bool:
        """Whether the state still means the same. The schedule may change; the objective not."""
        if self.table is None or self.rule != plan.rule:
            return False
        return self.table.item(0, -1) == plan.objective.fit_intercept  # the intercept's rate

    def widened(self, own: Coding, wider: Coding) -> "Progress":
        """The same progress, as if the new levels had been there all along, in no row."""
        table, stats, p = self.table, self.stats, wider.n_features
        if self.table is not None:
            table = np.zeros((len(self.table), table_shape(self.rule, 1, p)[1]))
            table[0, :p] = 0.0 if self.rule.tuned else 1.0  # the rates
            table[:, own.places_in(wider)] = self.table[:, : own.n_features]
            table[:, -1] = self.table[:, -1]
        if stats is not None:
            stats = ColumnStats(*stats[:2], *(own.spread(part, wider) for part in stats[2:]))
        return self._replace(table=table, stats=stats)


def epoch_seed(seed: int, steps: int) -> int:
    return (seed + steps * 0x2545F4914F6CDD1D) % 2**62


def first_table(
    plan: Plan, model: np.ndarray, stats: ColumnStats | None, steps: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """A tuned regression with nothing to go on starts from the mean of y."""
    if stats is not None and plan.regresses and plan.objective.fit_intercept and not model.any():
        model = model.copy()
        model[:, -1] = stats.mean[-1]
    return new_table(plan, model, steps)


def tune_to(stats: ColumnStats, plan: Plan, state: Iterate, epoch_rows: int, warm: bool) -> float:
    """The distance that margins may have to move. It sets the "auto" learning rate."""
    counts = int(stats.n_rows), float(stats.weight), min(plan.batch_size or epoch_rows, epoch_rows)
    return tune(plan.rule, state, stats.mean, stats.variance, *counts, bool(warm))


def _after_epoch(
    build: Callable[..., Solution], plan: Plan, model: np.ndarray, loss: float, penalty: float
) -> Solution:
    """The Solution after one epoch, which shows nothing of the gap."""
    return build(
        coef=model[:, :-1],
        intercept=model[:, -1],
        solver=plan.name,
        objectives=np.array([loss + penalty]),
        gap=math.inf,
        converged=False,
        n_passes=1,
        history={"train_loss": np.array([loss])},
    )


def continue_sgd(
    data: Source | Block, plan: Plan, progress: Progress, model: np.ndarray | None
) -> tuple[Solution, Progress] | None:
    """The result of one epoch on further rows, or None if they have no weight.

    `model` is where to start if `progress` has no table. A Block is small, dense and unweighted.
    """
    earlier, scalars, _, stats, seed, baseline, warm = progress
    data = data if isinstance(data, Block) else data.counted()
    stats = with_rows(stats, data) if plan.rule.tuned else None
    if stats is not None and not stats.weight:
        return None
    if earlier is None:
        assert model is not None
        (table, scalars), warm = first_table(plan, model, stats, progress.steps), bool(model.any())
    else:
        table, scalars = aligned_zeros(*earlier.shape), scalars.copy()
        table[:] = earlier
    state, order = view_state(plan.rule, table, scalars), epoch_seed(seed, progress.steps)
    added = 0
    if stats is not None:
        added = max(1, stats.n_rows - (progress.stats.n_rows if progress.stats else 0))
        tune_to(stats, plan, state, added, warm)
    stepper = Stepper(plan, state, data, baseline, added)
    if plan.batch_size is None:
        summed = stepper.whole_step()[0]
    elif isinstance(data, Block):
        summed = stepper.run([buffer_of(data, order if plan.shuffle else None)])
    else:
        shuffler = shuffler_of(data, plan.shuffle, plan.batch_size, len(state.weights))
        summed = stepper.run(shuffler.epoch(order))
    if not summed.n_rows:
        return None
    model, penalty = stepper.model()
    solution = _after_epoch(partial(certify, tol=plan.tol), plan, model, summed.mean, penalty)
    if isinstance(data, Source):
        solution.n_passes = data.n_passes
    solution.history.update(path_arrays(stepper.path))
    return solution, Progress(table, scalars, plan.rule, stats, seed, stepper.baseline, warm)


def continue_on_row(
    X: np.ndarray, y: float, plan: Plan, progress: Progress, n_outputs: int
) -> tuple[Solution, Progress] | None:
    """The result of `continue_sgd` for one row under an `online` plan, or None for a bad row."""
    table, scalars, rule, stats, seed, baseline, warm = progress
    assert table is not None and stats is not None
    n_rows, weight, mean, variance, full = stats
    table, scalars, mean, variance = table.copy(), scalars.copy(), mean.copy(), variance.copy()
    n_rows, weight, model = n_rows + 1, weight + 1.0, np.empty((n_outputs, len(mean)))
    loss, penalty = online_step(
        X, y, rule, table, scalars, mean, variance, n_rows, weight, warm, model
    )
    if not math.isfinite(loss + penalty):
        return None
    stats = ColumnStats(n_rows, weight, mean, variance, full)
    # The kernel has checked all that `certify` would, in a fraction of the time.
    solution = _after_epoch(Solution, plan, model, loss, penalty)
    return solution, Progress(table, scalars, rule, stats, seed, baseline, warm)
