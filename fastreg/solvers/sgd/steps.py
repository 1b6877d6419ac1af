"""Stepper: a gradient descent under way. It picks the kernels, and watches for divergence."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fastreg.data.block import Block
from fastreg.data.device import on_device, refuse_on_device
from fastreg.data.memory import require_memory
from fastreg.data.source import Source
from fastreg.data.storage import storage_of
from fastreg.data.threads import map_in_order
from fastreg.data.views.shuffling import buffer_of
from fastreg.kernels.rows import Rows
from fastreg.kernels.sgd.batch_steps import (
    add_gradient,
    batch_steps,
    gradient_step,
    steepest_slope,
    whole_steps,
)
from fastreg.kernels.sgd.losses import summed_loss
from fastreg.kernels.sgd.row_steps import row_steps
from fastreg.kernels.sgd.rows import Buffer, Scratch
from fastreg.kernels.sgd.state import (
    N_SCALARS,
    SCALE,
    STEPS,
    Iterate,
    Rule,
    flush,
    table_shape,
    view_state,
    write_model,
)
from fastreg.kernels.vector.simd import aligned_zeros
from fastreg.solvers import choose
from fastreg.solvers.sgd import device_steps
from fastreg.solvers.sgd.plan import Plan

_Arguments = tuple[Buffer, np.ndarray, Rule, Iterate, Scratch, np.ndarray]
_NO_ETAS, _NO_PATH, _NO_COLUMNS = np.empty(0), np.empty((0, 0, 0)), np.empty(0, np.uint32)


class LossSum(NamedTuple):
    loss: float  # weighted and summed
    n_rows: int

    @property
    def mean(self) -> float:
        return self.loss / (self.n_rows or 1)


def new_table(plan: Plan, model: np.ndarray, steps: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The table and the scalars of a descent from rows of [coef intercept], after so many steps."""
    (k, p), rule = model[:, :-1].shape, plan.rule
    require_memory(80 * model.size, "The coefficients", "Use fewer columns or classes.")
    table, scalars = aligned_zeros(*table_shape(rule, k, p)), np.zeros(N_SCALARS)
    state = view_state(rule, table, scalars)
    state.weights[:, :p], state.weights[:, -1] = model[:, :-1], model[:, -1]
    state.start[:] = state.weights[: len(state.start)]
    state.rate[:p] = 0.0 if rule.tuned else 1.0  # `tune` sets the tuned ones
    state.rate[-1] = 1.0 if plan.objective.fit_intercept else 0.0
    scalars[SCALE], scalars[STEPS] = 1.0, steps
    return table, scalars


def _scratch(X: Rows, state: Iterate) -> Scratch:
    k, width = state.weights.shape
    rated, values, weights = aligned_zeros(3, width)
    row = rated, np.empty(k), None if k == 1 else k, values, weights
    if not storage_of(X).is_sparse:
        return Scratch(*row, _NO_COLUMNS, _NO_COLUMNS, 0)
    columns, place = np.zeros((2, width), np.uint32)
    centred = np.flatnonzero(state.centre != 0)
    columns[: len(centred)], place[centred] = centred, 1 + np.arange(len(centred))
    return Scratch(*row, columns, place, len(centred))


def _gradient_of(
    rule: Rule, state: Iterate, buffer: Buffer, run: tuple[int, int]
) -> tuple[np.ndarray, float, int]:
    gradient = aligned_zeros(*state.weights.shape)
    loss = add_gradient(buffer, rule, state, _scratch(buffer.X, state), gradient, *run)
    return gradient, loss, run[1] - run[0]


def _added(a: tuple[np.ndarray, float, int], b: tuple[np.ndarray, float, int]) -> tuple:
    with np.errstate(all="ignore"):
        return a[0] + b[0], a[1] + b[1], a[2] + b[2]


def full_gradient(rule: Rule, state: Iterate, data: Source | Block) -> tuple[np.ndarray, LossSum]:
    """The gradient of the summed loss in centred columns, in one pass on the threads."""

    def of_block(block: Block) -> tuple[np.ndarray, float, int]:
        if on_device(block.X):
            return device_steps.block_gradient(rule, state, block)
        buffer = buffer_of(block)
        return _gradient_of(rule, state, buffer, (0, len(buffer.rows)))

    gradient, loss, n_rows = (
        of_block(data) if isinstance(data, Block) else data.reduce(of_block, _added)
    )
    return gradient, LossSum(float(loss), int(n_rows))


class Stepper:
    """It changes `state` in place. `baseline` is the mean loss of a model that has not diverged."""

    def __init__(
        self, plan: Plan, state: Iterate, data: Source | Block, baseline: float, epoch_rows: int
    ) -> None:
        self.plan, self.rule, self.state = plan, plan.rule, state
        self.data, self.baseline = data, baseline
        self._epoch_rows = epoch_rows  # 0 unless tuned: then all rows count alike
        self.slowdown = 1.0  # of the "adaptive" schedule
        p = data.X.shape[1] if isinstance(data, Block) else data.n_features
        self._shape = len(state.weights), p + 1
        self._scratches: dict[bool, Scratch] = {}  # a stream may mix dense and sparse blocks
        self._on_device = isinstance(data, Source) and bool(data.device)
        if self._on_device and plan.track_path and plan.batch_size:
            refuse_on_device("track_path with mini-batches", "Set batch_size=None")
        self.path = [self.model()[0][None]] if plan.track_path else []

    @property
    def steps(self) -> int:
        return int(self.state.scalars.item(STEPS))

    def model(self) -> tuple[np.ndarray, float]:
        """Rows of [coef intercept], and their penalty."""
        model = np.empty(self._shape)
        penalty = write_model(self.rule, self.state, model)
        if not math.isfinite(penalty):
            self._fail()
        return model, penalty

    def run(self, buffers: Iterable[Any]) -> LossSum:
        """The loss of the rows, stepped through `batch_size` at a time. A device gives Blocks."""
        loss, n_rows, size = 0.0, 0, self.plan.batch_size or 1
        if self._on_device:
            return self._run_on_device(buffers, size)
        for buffer in buffers:
            if n := len(buffer.rows):
                self._note_baseline(buffer)
                part = self._row_steps(buffer) if size == 1 else self._batch_steps(buffer, size)
                self.require_bounded(part / n)
                loss, n_rows = loss + part, n_rows + n
        self._flush()
        return LossSum(loss, n_rows)

    def _run_on_device(self, blocks: Iterable[Block], size: int) -> LossSum:
        def etas(first: int, count: int) -> np.ndarray:
            return self.plan.etas(first, count) / self.slowdown

        self._note_first_baseline()
        loss, n_rows, baseline = device_steps.run_epoch(self.rule, self.state, blocks, size, etas)
        self.baseline, summed = max(self.baseline, float(baseline)), LossSum(float(loss), n_rows)
        self.require_bounded(summed.mean)
        return summed

    def whole_step(self) -> tuple[LossSum, bool]:
        """The loss of one step on all the rows, and whether its gradient was below `tol`."""
        rule, state, data = self.rule, self.state, self.data
        self._note_first_baseline()
        gradient, summed = full_gradient(rule, state, data)
        if not summed.n_rows:
            return summed, False
        self.require_bounded(summed.mean)
        flat = steepest_slope(gradient, summed.n_rows, rule, state) < self.plan.tol
        self._step(gradient, *summed, summed.n_rows)
        self._flush()
        return summed, flat

    def whole_steps(self, buffer: Buffer, count: int) -> tuple[np.ndarray, bool]:
        """The mean losses of so many whole steps in one call, and whether they ended flat."""
        self._note_baseline(buffer)
        arguments, losses = self._arguments(buffer, count), np.empty(count)
        gradient = np.zeros(self.state.weights.shape)
        count, flat = whole_steps(*arguments, self.plan.tol, gradient, losses)
        if self.path:
            self.path[-1] = self.path[-1][:count]
        losses = losses[:count] / len(buffer.rows)
        self.require_bounded(losses.max())
        return losses, flat

    def _flush(self) -> None:
        flush(self.rule, self.state)
        if self.path:
            self.path[-1][-1] = self.model()[0]

    def _etas(self, count: int) -> np.ndarray:
        return (
            _NO_ETAS if self.rule.tuned else self.plan.etas(self.steps + 1, count) / self.slowdown
        )

    def _more_path(self, count: int) -> np.ndarray:
        if not self.path:
            return _NO_PATH
        size = (sum(map(len, self.path)) + count) * self.state.weights.nbytes
        require_memory(2 * size, "track_path", "Take fewer steps: lower max_iter or use batches.")
        self.path.append(np.empty((count, *self._shape)))
        return self.path[-1]

    def _arguments(self, buffer: Buffer, count: int) -> _Arguments:
        sparse, rule, state = storage_of(buffer.X).is_sparse, self.rule, self.state
        if sparse not in self._scratches:
            self._scratches[sparse] = _scratch(buffer.X, state)
        etas, path = self._etas(count), self._more_path(count)
        return buffer, etas, rule, state, self._scratches[sparse], path

    def _row_steps(self, buffer: Buffer) -> float:
        return row_steps(*self._arguments(buffer, len(buffer.rows)))

    def _batch_steps(self, buffer: Buffer, size: int) -> float:
        n, p, row_size = len(buffer.rows), buffer.X.shape[1], storage_of(buffer.X).row_size
        size, piece = (
            min(size, self._epoch_rows or n),
            int(max(choose.BATCH_PIECE, 8 * p) / row_size),
        )
        if size >= 2 * piece:
            return sum(self._large_batch(buffer, first, size, piece) for first in range(0, n, size))
        listed = p + 1 if 4 * size * row_size < p else 0
        scratch = aligned_zeros(*self.state.weights.shape), np.empty(listed, np.uint32)
        arguments = self._arguments(buffer, math.ceil(n / size))
        return batch_steps(*arguments, size, *scratch, np.zeros(listed, bool))

    def _large_batch(self, buffer: Buffer, first: int, size: int, piece: int) -> float:
        last = min(first + size, len(buffer.rows))
        runs = ((start, min(start + piece, last)) for start in range(first, last, piece))
        n_jobs = self.data.n_jobs if isinstance(self.data, Source) else 1
        parts = map_in_order(partial(_gradient_of, self.rule, self.state, buffer), runs, n_jobs)
        total = next(parts)
        for part in parts:
            total = _added(total, part)
        self._step(*total, size)
        return total[1]

    def _step(self, gradient: np.ndarray, loss: float, n_rows: int, batch_size: int) -> None:
        eta = 0.0 if self.rule.tuned else self._etas(1).item()
        gradient_step(gradient, _NO_COLUMNS, loss, n_rows, batch_size, eta, self.rule, self.state)
        if self.path:
            write_model(self.rule, self.state, self._more_path(1)[0])

    def _note_first_baseline(self) -> None:
        if self.baseline or self.rule.tuned:
            return
        block = self.data if isinstance(self.data, Block) else next(self.data.blocks())
        if self._on_device:
            self.baseline = device_steps.first_baseline(self.rule, self.state, block)
        else:
            self._note_baseline(buffer_of(block))

    def _note_baseline(self, buffer: Buffer) -> None:
        """Raise the baseline: no sound model does far worse than both its start and zero."""
        if self.rule.tuned or not (n := len(buffer.rows)):
            return
        zeros = np.zeros((n, len(self.state.weights)))
        baseline = summed_loss(self.rule, buffer.y, buffer.weight, zeros) / n
        if not self.baseline and self.state.weights.any():
            _, loss, n = _gradient_of(self.rule, self.state, buffer, (0, min(n, 256)))
            baseline = max(baseline, loss / n)
        self.baseline = max(self.baseline, baseline)

    def require_bounded(self, mean_loss: float, growth: float = 1e6) -> None:
        if not math.isfinite(mean_loss):
            self._fail()
        # A perceptron stays bounded at any step, and its loss has no scale.
        may_diverge = not self.rule.tuned and self.plan.loss != "perceptron"
        if may_diverge and mean_loss > growth * self.baseline > 0:
            # "optimal" starts with wild steps by design, and a bounded slope recovers from them.
            unbounded = self.plan.loss.startswith("squared")
            if unbounded or self.plan.learning_rate != "optimal":
                self._fail()

    def _fail(self) -> NoReturn:
        for block in [self.data] if isinstance(self.data, Block) else self.data.blocks():
            block.require_finite()
        if self.rule.tuned:
            raise ValueError("The loss overflows. Rescale X, y, the weights or the initial model.")
        raise ValueError(
            f"The fit diverged by step {self.steps}: the learning rate is too large for this data. "
            "Lower eta0 (or what your schedule returns), rescale X with StandardScaler, or leave "
            "eta0 unset with learning_rate='auto', which needs neither."
        )
