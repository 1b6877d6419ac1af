"""SummedLoss: a Loss over the rows of a Source. Each of its methods is one pass."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import iadd
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.block import Block
from fastreg.data.memory import fits_in_memory
from fastreg.data.source import Source
from fastreg.data.storage import Coefficients
from fastreg.data.storage.cell_sums import CellSums
from fastreg.data.threads import count_threads
from fastreg.solvers import choose
from fastreg.solvers.glm import blocks
from fastreg.solvers.glm.blocks import Correction
from fastreg.solvers.losses.base import Loss, LossSums
from fastreg.solvers.statistics.block_gram import spread_over_levels


class GlmPoint(NamedTuple):
    """Parameters, and the `LossSums` of the loss alone."""

    params: np.ndarray  # (k, p + 1): the coefficients of [X - centre, 1]
    loss: float
    slope: np.ndarray
    absolute_loss: float
    absolute_slope: float
    pearson: float


class Dual(NamedTuple):
    """Each row's slope at `params`, plus its linear response at `anchor` to a `step`."""

    params: np.ndarray
    anchor: np.ndarray
    step: np.ndarray


@dataclass(eq=False)
class SummedLoss:
    of_row: Loss
    source: Source
    n_rows: int
    centre: np.ndarray
    stride: float | None = None  # in a sample, the rows that one stands for, on average

    @property
    def k(self) -> int:
        return self.of_row.n_margins

    def model(self, params: np.ndarray) -> Coefficients:
        coef = params[:, :-1]
        return Coefficients(coef, params[:, -1] - coef @ self.centre, reused=True)

    def threads_for(self, size: int) -> int:
        """As many as memory allows, if each makes results of `size` values."""
        threads = count_threads(self.source.n_jobs)
        while threads > 1 and not fits_in_memory(16.0 * (4 + 2 * threads) * size):
            threads //= 2
        return threads

    def _reduce(
        self, function: Callable[[Block], Any], merge: Any, least_rows: float, size: int
    ) -> Any:
        """The merged results of blocks with enough rows to outweigh building and merging them."""
        source = self.source
        if (threads := self.threads_for(size)) < count_threads(source.n_jobs):
            source = source.configured(threads, source.verbose)
        least_rows = max(least_rows, 16 * source.n_features / source.row_size)
        rows = max(source.block_rows, min(int(least_rows), -(-self.n_rows // 2)))
        return source.reduce(function, merge, rows)

    def _sum(self, function: Any, *models: Coefficients, merge: Any = iadd, rows: int = 0) -> Any:
        """The sum of `function(loss, *models, block)`, which is about as large as a model."""
        in_runs = partial(blocks.in_runs, partial(function, self.of_row, *models), merge, self.k)
        return self._reduce(in_runs, merge, rows, self.k * len(self.centre))

    def _centred(self, sums: np.ndarray) -> np.ndarray:
        sums[:, :-1] -= sums[:, -1:] * self.centre
        return sums

    def at(self, params: np.ndarray) -> GlmPoint:
        rows = self.source.long_block_rows
        sums = self._sum(blocks.sums, self.model(params), merge=LossSums.merged, rows=rows)
        return GlmPoint(params, sums.value, self._centred(sums.gradient), *sums[2:])

    def exact_value(self, params: np.ndarray, huge: np.ndarray) -> float:
        """The loss, where the terms of the `huge` columns cancel."""
        return self.source.reduce(
            partial(blocks.exact_value, self.of_row, self.model(params), huge)
        )

    def hessian(self, params: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """The Hessian in the `chosen` coordinates, a mask shaped like `params`."""
        return self.as_matrix(self.hessian_sums(params, chosen), chosen)

    def hessian_sums(self, params: np.ndarray, chosen: np.ndarray) -> np.ndarray | CellSums:
        """The same, which categories leave summed by cell."""
        of_block = partial(blocks.hessian, self.of_row, self.model(params), self.centre, chosen)
        size = int(chosen.sum())
        rows = 8 * (size / self.source.row_size) ** 2 if self.source.is_sparse else 0
        rows *= 4 if self.source.coding else 1  # a row of cells costs less
        return self._reduce(of_block, iadd, max(rows, min(32 * size, 4096)), size**2)

    def as_matrix(self, sums: np.ndarray | CellSums, chosen: np.ndarray) -> np.ndarray:
        """The Hessian, from its `hessian_sums`. It takes no pass."""
        if not isinstance(sums, CellSums):
            return sums
        matrix = blocks.about_centre(*spread_over_levels(sums), self.centre[chosen[0, :-1]])
        return matrix[: chosen.sum(), : chosen.sum()]

    def hessian_times(self, params: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """The Hessian times `directions`: an array shaped like `params`, or a stack of them."""
        stacked = self.model(directions.reshape(-1, params.shape[1]))
        products = self._sum(blocks.hessian_times, self.model(params), stacked)
        return self._centred(products).reshape(directions.shape)

    def diagonal(self, params: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each margin's total curvature, and the columns' means and variances under it."""
        sums, squares = self._sum(blocks.diagonal, self.model(params))
        total = np.maximum(sums[:, -1:], 1e-300)
        mean, square = sums[:, :-1] / total, squares[:, :-1] / total
        return total, mean - self.centre, np.maximum(square - mean**2, 1e-12 * square)

    def one_sided_columns(self) -> np.ndarray:
        """The columns whose coefficient can rise for ever and harm no row, or fall, as (2, p)."""
        return (self._sum(blocks.objections) == 0).any(axis=1)

    def stranded(self, params: np.ndarray, level: float) -> np.ndarray:
        """The loss of the rows on a plateau, and their squared distance from their best margins.

        Their slope is below `level` times its mean on the way there. A convex loss has 1 or more.
        """
        return self._sum(partial(blocks.stranded, level), self.model(params))

    def correction(self, params: np.ndarray, anchor: np.ndarray, step: np.ndarray) -> Correction:
        model = self.model(params)
        models = model, model if anchor is params else self.model(anchor), self.model(step)
        found = self._sum(blocks.correction, *models, merge=Correction.merged)
        return found._replace(slope=self._centred(found.slope))

    def dual_variables(self, dual: Dual) -> np.ndarray:
        """The weighted variable of each margin and row, as (k, n)."""
        model, anchor, step = map(self.model, dual)
        of_block = partial(blocks.dual_variables, self.of_row, model, anchor, step)
        return self.source.collect(of_block, self.source.long_block_rows).T

    def margins(self, params: np.ndarray) -> np.ndarray:
        """Each row's only margin, without any offset."""
        model, rows = self.model(params), self.source.long_block_rows
        return self.source.collect(lambda block: block.storage.matvec(model)[0], rows)

    def curvatures(self, params: np.ndarray) -> np.ndarray:
        """Each row's weighted curvature in its only margin."""
        weigh = partial(blocks.weighted_by_curvature, self.of_row, self.model(params))
        return self.source.collect(lambda block: weigh(block).weight, self.source.long_block_rows)

    def pass_seconds(self) -> float:
        return choose.pass_seconds(self.source, self.n_rows, self.k)

    def hessian_seconds(self, size: float) -> float:
        return choose.hessian_seconds(self.source, self.n_rows, self.k, size)
