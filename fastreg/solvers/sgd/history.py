"""History: the losses of each epoch, the best model so far, and whether to stop."""

import math
from array import array

import numpy as np

from fastreg.data.block import Block, frozen
from fastreg.data.device import on_device, stacked
from fastreg.data.predictions import block_margins
from fastreg.data.source import Source
from fastreg.kernels.sgd.losses import summed_loss
from fastreg.solvers.sgd.array_losses import loss_and_slopes
from fastreg.solvers.sgd.plan import Plan


def mean_loss(plan: Plan, data: Source, model: np.ndarray) -> float:
    """The mean loss of a model that has rows of [coef intercept]. One pass."""
    coef, intercept = frozen(model[:, :-1]), frozen(model[:, -1])

    def of_block(block: Block) -> np.ndarray:
        if on_device(block.X):
            margins = block_margins(block, coef, intercept).T
            loss = loss_and_slopes(plan.rule, block.y[:, 0], block.weight, margins)[0]
            return stacked([block.n_weighted, loss])
        if len(block.weight) and not block.weight.all():
            block = block.select(np.flatnonzero(block.weight))
        margins = block_margins(block, coef, intercept)
        return np.array([block.n_rows, summed_loss(plan.rule, block.y, block.weight, margins)])

    n_rows, loss = data.reduce(of_block)
    if not n_rows:
        raise ValueError(
            "The sample weights for validation set are all zero, consider using a different "
            "random state. Or raise validation_fraction, or pass X_val with rows that have weight."
        )
    return float(loss / n_rows)


class History:
    """It watches the validation loss if there is one, and otherwise the objective."""

    def __init__(self, plan: Plan, validation: Source | None) -> None:
        self.plan, self.validation = plan, validation
        self.train_losses, self.validation_losses = array("d"), array("d")
        self.model = np.empty((0, 0))  # the best on validation, or else the latest
        self.loss = self.penalty = math.nan  # of that model
        self.best_epoch = 0
        self.stalled = 0  # epochs in a row without improvement
        self._best = self._first = math.inf

    @property
    def objective(self) -> float:
        return self.loss + self.penalty

    def record(self, train_loss: float, model: np.ndarray, penalty: float) -> None:
        """Note an epoch. `train_loss` is the mean loss as its steps met the rows."""
        self.train_losses.append(train_loss)
        watched = train_loss + penalty
        if self.validation is not None:
            watched = mean_loss(self.plan, self.validation, model)
            self.validation_losses.append(watched)
        if self.validation is None or not self.best_epoch or watched < self._best:
            self.model, self.loss, self.penalty = model, train_loss, penalty
            self.best_epoch = len(self.train_losses)
        needed = tol = self.plan.tol
        self._first = watched if self._first == math.inf else self._first
        if tol > 0 and (self.plan.rule.tuned or self.validation is not None):
            needed *= watched + tol * self._first  # the second term ends a fall towards zero
        improved = tol == -math.inf or watched < self._best - needed
        self.stalled = 0 if improved else self.stalled + 1
        self._best = min(self._best, watched)

    @property
    def is_stalled(self) -> bool:
        return self.stalled >= self.plan.n_iter_no_change

    def arrays(self) -> dict[str, np.ndarray]:
        losses = {"train_loss": self.train_losses, "validation_loss": self.validation_losses}
        return {name: np.array(values) for name, values in losses.items() if values}


def path_arrays(path: list[np.ndarray]) -> dict[str, np.ndarray]:
    if not path:
        return {}
    models = np.concatenate(path)
    return {"coef": models[..., :-1], "intercept": models[..., -1]}
