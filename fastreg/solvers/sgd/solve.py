"""solve_sgd: gradient descent on an Objective, for callers without an estimator."""

from dataclasses import replace
from functools import partial

import numpy as np

from fastreg.data.block import Block
from fastreg.data.device import stacked
from fastreg.data.memory import require_room_to_fit
from fastreg.data.source import Source
from fastreg.data.views.labels import require_class_numbers
from fastreg.solvers.objective import Objective
from fastreg.solvers.sgd.fit import fit_sgd
from fastreg.solvers.sgd.plan import CLASSIFICATION_LOSSES, Plan
from fastreg.solvers.solution import Solution, Start, start_from
from fastreg.solvers.statistics.column_stats import NO_WEIGHT
from fastreg.solvers.takes import require_taken

_LOSSES = ("squared_error", *CLASSIFICATION_LOSSES)


def _weight_and_rows(n_classes: int, block: Block) -> np.ndarray:
    if n_classes:
        require_class_numbers(block, n_classes)
    return stacked([block.total_weight, block.n_weighted])


def solve_sgd(
    source: Source,
    objective: Objective,
    n_classes: int = 2,
    *,
    batch_size: int | None = 1,
    tol: float | None = 1e-3,
    max_iter: int = 1000,
    seed: int = 0,
    start: Solution | Start | None = None,
) -> Solution:
    """An approximate minimiser of `objective`, under the "auto" learning rate.

    For a classifier's loss, y holds class numbers from 0 to `n_classes - 1`. `start` is as in
    `solve_glm`, and the other arguments are those of `SGDRegressor`.
    """
    require_taken("Gradient descent", ("l1", "device"), source, objective, _LOSSES)
    if source.n_targets != 1 or n_classes < 2:
        raise ValueError("Gradient descent needs one y for each row, and n_classes of at least 2.")
    if max_iter < 1 or seed < 0 or (batch_size is not None and batch_size < 1):
        raise ValueError("max_iter and batch_size must be at least 1, and seed at least 0.")
    if objective.loss not in CLASSIFICATION_LOSSES:
        n_classes = 0
    require_room_to_fit(p := source.n_features, k := n_classes if n_classes > 2 else 1)
    start = start_from(start, (k, p))
    source = source.counted()
    weight, n_rows = source.reduce(partial(_weight_and_rows, n_classes))
    if not weight:
        raise ValueError(NO_WEIGHT)
    # A plan takes the mean of the loss over the rows.
    unit = objective.loss_weight * n_rows / (weight if objective.averaged else 1.0)
    plan = Plan(
        objective=replace(
            objective, loss_weight=1.0, l1=objective.l1 / unit, l2=objective.l2 / unit
        ),
        batch_size=batch_size,
        tol=-np.inf if tol is None else tol,
        max_iter=max_iter,
    )
    initial = np.zeros((k, p + 1)) if start is None else np.column_stack(start)
    initial[:, -1] *= objective.fit_intercept
    solution = fit_sgd(source, plan, initial, seed % 2**61).solution
    solution.objectives, solution.n_passes = unit * solution.objectives, source.n_passes
    return solution
