"""Block descent on columns of X, at the cost of their non-zeros. Centring is by algebra."""

from collections.abc import Callable

import numpy as np

from fastreg.data.block import frozen
from fastreg.data.columns import shifted
from fastreg.data.storage import storage_of
from fastreg.kernels.lasso.group_sweeps import Blocks, sweep_groups
from fastreg.kernels.lasso.picked_rows import picked_grams, picked_times, subtract_picked
from fastreg.kernels.rows import Rows
from fastreg.solvers.elastic_net.block_descent import BlockDescent
from fastreg.solvers.elastic_net.group_bases import blocks_of
from fastreg.solvers.elastic_net.wide import Wide
from fastreg.solvers.penalties.group import GroupNorms


class ColumnBlocks(BlockDescent):
    """The columns `index` of a problem: where they lie, or in the parts that were gathered."""

    def __init__(self, problem: Wide, penalty: GroupNorms) -> None:
        self._problem, self._whole_penalty = problem, penalty
        self.index, self._parts = np.empty(0, np.intp), list[tuple[Rows, Blocks]]()

    def admit(self, new: np.ndarray) -> None:
        """Add these whole groups. All free columns must come in the first call."""
        problem, whole, X = self._problem, self._whole_penalty, self._problem.X
        columns: Rows
        if (lying := X.in_place()) is not None:
            columns, rows = lying, new
        else:
            columns = shifted(X.gather(new), np.zeros(len(new)), problem.root, X.source.n_jobs)
            rows = np.arange(len(new))
        mean, norms, storage = problem.centring.mean[new], problem.norms[new], storage_of(columns)

        def grams_of(index: np.ndarray) -> np.ndarray:
            grams = np.zeros((*index.shape, index.shape[1]))
            picked_grams(columns, frozen(rows[index]), grams, 0 * problem.root)
            return grams - problem.centring.weight * mean[index[:, None]] * mean[index[..., None]]

        def diagonal_above(index: np.ndarray) -> np.ndarray:
            sizes = abs(storage_of(storage.rows(rows[index])).matrix())
            return sizes @ (sizes.T @ (1 / norms[index])) * norms[index]

        blocks = blocks_of(whole.of(new), norms, mean, grams_of, diagonal_above, X.source.n_jobs)
        rows, places = frozen(rows[blocks.rows]), frozen(len(self.index) + blocks.places)
        self._parts.append((columns, blocks._replace(rows=rows, places=places)))
        self.index = index = np.append(self.index, new)
        self.penalty, self._mean = whole.of(index), problem.centring.mean[index]
        self.norms, self.sizes = problem.norms[index], problem.sizes[index]
        self.column_work = self.gram_work = storage.row_size

    def state(self, coef: np.ndarray) -> tuple[np.ndarray, float]:
        problem, root = self._problem, self._problem.root
        residuals = np.multiply(problem.y + (coef @ self._mean)[:, None], root, order="C")
        for columns, blocks in self._parts:
            used = coef[:, blocks.places].any(axis=0)
            for residual, own in zip(residuals, coef, strict=True):
                subtract_picked(
                    columns, frozen(blocks.rows[used]), own[blocks.places[used]], residual
                )
        residuals = self.centred(residuals)
        return residuals, float(np.vdot(residuals, residuals)) / 2

    def centred(self, residuals: np.ndarray) -> np.ndarray:
        """The residuals under the best intercept."""
        problem, root = self._problem, self._problem.root
        offsets = residuals @ root / problem.centring.weight * problem.fit_intercept
        return residuals - np.outer(offsets, root)

    def slope(self, state: np.ndarray) -> np.ndarray:
        slope = np.empty((len(state), len(self.index)))
        for columns, blocks in self._parts:
            for residual, own in zip(state, slope, strict=True):
                picked_times(columns, blocks.rows, residual, found := np.empty(len(blocks.rows)))
                own[blocks.places] = found
        return slope

    def gram(self, index: np.ndarray) -> np.ndarray:
        picked, places = [], []
        for columns, blocks in self._parts:
            wanted = np.isin(blocks.places, index)
            picked.append(storage_of(columns).rows(blocks.rows[wanted]))
            places.append(blocks.places[wanted])
        matrix = storage_of(storage_of(picked[0]).stack(picked)).matrix()
        matrix = matrix.astype(np.float64, copy=False)[np.concatenate(places).argsort()]
        gram, mean = matrix @ matrix.T, self._mean[index]
        gram = gram if isinstance(gram, np.ndarray) else gram.toarray()
        return gram - self._problem.centring.weight * np.outer(mean, mean)

    def sweeper(self, alpha: float, coef: np.ndarray, state: np.ndarray) -> Callable[[bool], float]:
        weight = float(self._problem.centring.weight)
        changing = coef, state, np.zeros(len(coef)), np.empty((5, *coef.shape))

        def sweep(everywhere: bool) -> float:
            return sum(
                sweep_groups(rows, False, blocks, alpha, weight, *changing, everywhere)
                for rows, blocks in reversed(self._parts)  # the free columns come last
            )

        return sweep
