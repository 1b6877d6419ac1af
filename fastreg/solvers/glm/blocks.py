"""A loss on one block: its value, gradient and curvature.

A model has k rows of margins. Products are with the uncentred `[X 1]`, except in the Hessian.
"""

from collections.abc import Callable
from functools import reduce
from itertools import combinations_with_replacement
from operator import iadd
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.block import Block, frozen
from fastreg.data.device import doubted, on_device, stacked
from fastreg.data.storage import Coefficients, storage_of
from fastreg.data.storage.base import Codes
from fastreg.data.storage.cell_sums import CellSums
from fastreg.kernels.recentring import recentre
from fastreg.solvers import choose
from fastreg.solvers.linalg.twofold import few_dots, widened
from fastreg.solvers.losses.base import Loss, LossSums
from fastreg.solvers.losses.rows import quiet, weighted, with_offset
from fastreg.solvers.statistics.block_gram import cell_sums, shifted_gram
from fastreg.solvers.statistics.column_stats import require_in_range

_IN_CACHE = 2**17  # values in the temporaries for a run of rows
_ON_DEVICE = 2**25  # likewise, where there is no cache to fit, and calls are dear
_LEAST_RUN = 256  # rows, for a matrix product to be efficient


def _runs(block: Block, width: int) -> list[Block]:
    rows = max(_LEAST_RUN, (_ON_DEVICE if on_device(block.X) else _IN_CACHE) // width)
    if rows >= block.n_rows:
        return [block]
    return [block.select(slice(start, start + rows)) for start in range(0, block.n_rows, rows)]


def in_runs(function: Callable[[Block], Any], merge: Any, k: int, block: Block) -> Any:
    """`function` of a block, in runs of rows so short that their k margins each stay in cache."""
    if k == 1:
        return function(block)
    p = block.X.shape[1]
    # Each run builds a (k, p) result, which few sparse rows would not outweigh.
    width = max(1, min(k, _IN_CACHE // (4 * p + 1))) if block.storage.is_sparse else p + k
    return reduce(merge, map(function, _runs(block, 4 * k if on_device(block.X) else width)))


def _y_and_margins(model: Coefficients, block: Block) -> tuple[np.ndarray, np.ndarray]:
    return block.y[:, 0], with_offset(block.storage.matvec(model), block)


def _row_sums(factors: np.ndarray, block: Block) -> np.ndarray:
    """`factors @ [X 1]`."""
    factors = factors.reshape(-1, block.n_rows)
    return np.column_stack([block.storage.transpose_matvec(factors), factors.sum(axis=1)])


def plain_sums(loss: Loss, model: Coefficients, block: Block) -> LossSums:
    derivatives = loss.derivatives(*_y_and_margins(model, block))
    value, slope = (weighted(part, block) for part in derivatives[:2])
    return LossSums(value.sum(), _row_sums(slope, block), np.abs(value).sum(), np.abs(slope).sum())


def fused_sums(loss: Loss, model: Coefficients, block: Block) -> LossSums | None:
    """The sums from the loss's own kernel, or None if it has none that can read this block."""
    return None if block.storage.is_plain else loss.fused_sums(block, model)


@quiet
def sums(loss: Loss, model: Coefficients, block: Block) -> LossSums:
    found = fused_sums(loss, model, block) or plain_sums(loss, model, block)
    if doubted(~np.isfinite(found.gradient.sum())):
        block.require_finite()
    return found


@quiet
def exact_value(loss: Loss, model: Coefficients, huge: np.ndarray, block: Block) -> float:
    """The loss of one margin a row, whose terms in the `huge` columns cancel without rounding."""
    rest = _y_and_margins(Coefficients(model.coef * ~huge, model.intercept), block)[1]
    columns = storage_of(block.storage.columns(np.flatnonzero(huge))).toarray().astype(np.float64)
    margins = few_dots(*map(widened, (columns, model.coef[0, huge], rest)))[0]
    return weighted(loss.derivatives(block.y[:, 0], margins)[0], block).sum()


@quiet
def diagonal(loss: Loss, model: Coefficients, block: Block) -> np.ndarray:
    """The curvature times `[X 1]`, and times its square, as (2, k, p + 1)."""
    curvature = weighted(loss.curvature(*_y_and_margins(model, block)), block)
    if curvature.ndim == 1 and block.storage.is_sparse:  # which spares a copy
        sums = block.storage.deviations(np.zeros(block.X.shape[1]), frozen(curvature))[:2]
        return np.column_stack([sums, np.full(2, curvature.sum())])[:, None]
    squared = block._replace(X=block.storage.squared())
    return stacked([_row_sums(curvature, block), _row_sums(curvature, squared)])


@quiet
def weighted_by_curvature(loss: Loss, model: Coefficients, block: Block) -> Block:
    """The rows whose Gram matrix is the Hessian, if k is 1."""
    curvature = weighted(loss.curvature(*_y_and_margins(model, block)), block)
    return block._replace(y=frozen(block.y[:, :0]), weight=frozen(curvature))


def _some_columns(block: Block, columns: np.ndarray) -> Block:
    if len(columns) == block.X.shape[1]:
        return block
    if not len(columns):
        return block.without_features()
    return block._replace(X=block.storage.columns(columns))


def about_centre(gram: np.ndarray, shift: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The Gram matrix of the weighted `[X - centre, 1]`, from a `shifted_gram`."""
    p = len(centre)
    lower, out = gram[0], np.empty((p + 1, p + 1))
    move = np.append(shift - centre, 0.0)  # from the block's own shift to the common centre
    recentre(lower, move, lower[p, : p + 1] + lower[p, p] / 2 * move, out)
    return out


def _dense_hessian(
    loss: Loss, margins: np.ndarray, centre: np.ndarray, chosen: np.ndarray, block: Block
) -> np.ndarray:
    """The Hessian. Between two margins it is `-Z Z'`, for Z the columns times their coupling."""
    table = np.ones((len(centre) + 1, block.n_rows))
    np.subtract(block.storage.toarray().T, centre[:, None], table[:-1])
    parts = [table if mine.all() else table[mine] for mine in chosen]
    ends = np.cumsum([len(part) for part in parts])
    places = [slice(end - len(part), end) for part, end in zip(parts, ends, strict=True)]
    out = np.empty((ends[-1], ends[-1]))
    if len(chosen) > 1:
        Z = np.empty((ends[-1], block.n_rows))
        coupling = loss.coupling(margins) * np.sqrt(block.full_weight())
        for part, factor, place in zip(parts, coupling, places, strict=True):
            np.multiply(part, factor, out=Z[place])
        np.negative(np.matmul(Z, Z.T, out=out), out=out)
    roots = np.sqrt(np.atleast_2d(weighted(loss.curvature(block.y[:, 0], margins), block)))
    for part, root, place in zip(parts, roots, places, strict=True):
        scaled = part * root
        out[place, place] = scaled @ scaled.T
    if not np.isfinite(out.trace()):
        require_in_range(block, np.square(table[:-1]) @ block.full_weight(), centre)
    return out


def _device_hessian(
    loss: Loss, margins: Any, centre: np.ndarray, chosen: np.ndarray, block: Block
) -> Any:
    """The same, without assigning to part of an array: not every library allows that."""
    storage, picks = block.storage, [np.flatnonzero(mine) for mine in chosen]
    curvatures = np.atleast_2d(weighted(loss.curvature(block.y[:, 0], margins), block))
    grams = (storage.sandwich(block.y[:, :0], curvature, centre) for curvature in curvatures)
    own = [gram[mine][:, mine] for gram, mine in zip(grams, picks, strict=True)]
    out = own[0]
    if len(chosen) > 1:
        table = np.column_stack([storage.matrix() - centre, np.ones(block.n_rows, like=margins)]).T
        coupling = loss.coupling(margins) * np.sqrt(block.full_weight())
        Z = np.concatenate([table[mine] * u for mine, u in zip(picks, coupling, strict=True)])
        between, ends = -(Z @ Z.T), np.cumsum([0, *map(len, picks)]).tolist()
        strips = (
            np.hstack([between[a:b, :a], square, between[a:b, b:]])
            for a, b, square in zip(ends, ends[1:], own, strict=False)
        )
        out = np.concatenate(list(strips))
    if doubted(~np.isfinite(out.diagonal().sum())):
        require_in_range(block, storage.deviations(centre, block.weight)[1], centre)
    return out


def _gram_about(centre: np.ndarray, rows: Block) -> np.ndarray:
    """The Gram matrix of the weighted `[X - centre, 1]`."""
    if not rows.weight.any():
        return np.zeros((len(centre) + 1,) * 2)
    return about_centre(*shifted_gram(rows, exact=False), centre)


def _sparse_hessian(
    loss: Loss, margins: np.ndarray, centre: np.ndarray, chosen: np.ndarray, block: Block
) -> np.ndarray:
    """The same, from a Gram matrix of the rows as they are stored for each pair of margins."""
    picks, k = [np.flatnonzero(mine) for mine in chosen], len(chosen)
    places = np.append(0, np.cumsum([len(mine) for mine in picks]))
    out = np.zeros((places[-1], places[-1]))
    coupling, curvature = loss.coupling(margins), loss.curvature(block.y[:, 0], margins)
    for a, b in combinations_with_replacement(range(k), 2):
        weight = weighted(curvature[a] if a == b else coupling[a] * coupling[b], block)
        gram = _gram_about(centre, block._replace(y=frozen(block.y[:, :0]), weight=frozen(weight)))
        if len(picks[a]) < len(gram) or len(picks[b]) < len(gram):
            gram = gram[np.ix_(picks[a], picks[b])]
        here, there = slice(*places[a : a + 2]), slice(*places[b : b + 2])
        out[here, there] = gram if a == b else -gram
        out[there, here] = out[here, there].T
    return out


@quiet
def hessian(
    loss: Loss, model: Coefficients, centre: np.ndarray, chosen: np.ndarray, block: Block
) -> np.ndarray | CellSums:
    """The Hessian in the `chosen` coordinates of `[X - centre, 1]`, a (k, p + 1) mask.

    Categories leave it summed by cell, until all blocks have merged.
    """
    columns = np.flatnonzero(chosen[:, :-1].any(axis=0))
    centre, chosen = centre[columns], chosen[:, np.append(columns, -1)]
    if on_device(block.X):
        runs = _runs(block, 1 + int(chosen.sum()) * (len(chosen) > 1))
        given = ((_y_and_margins(model, run)[1], _some_columns(run, columns)) for run in runs)
        return reduce(iadd, (_device_hessian(loss, m, centre, chosen, run) for m, run in given))
    is_coded = isinstance(block.X, Codes)
    is_large = len(columns) > 8 and (is_coded or block.n_rows * len(columns) > 2**15)
    if len(chosen) == 1 and is_large and not block.storage.is_plain:
        rows = _some_columns(weighted_by_curvature(loss, model, block), columns)
        if is_coded:
            return cell_sums(rows)
        out = _gram_about(centre, rows)
        return out if chosen[0, -1] else out[:-1, :-1]
    storage, size = block.storage, int(chosen.sum())
    if storage.is_sparse and choose.hessian_by_pairs(storage.row_size, len(chosen), size):
        margins = _y_and_margins(model, block)[1]
        return _sparse_hessian(loss, margins, centre, chosen, _some_columns(block, columns))
    out = np.zeros((size, size))
    for run in _runs(block, max(size, 1) if size < 256 else size // 16):
        margins = _y_and_margins(model, run)[1]
        out += _dense_hessian(loss, margins, centre, chosen, _some_columns(run, columns))
    return out


@quiet
def hessian_times(
    loss: Loss, model: Coefficients, directions: Coefficients, block: Block
) -> np.ndarray:
    """The Hessian times each of several directions, whose k rows are stacked."""

    def of_run(run: Block) -> np.ndarray:
        y, margins = _y_and_margins(model, run)
        changes = run.storage.matvec(directions).reshape(-1, *margins.shape)
        return _row_sums(weighted(loss.response(y, margins, changes), run), run)

    return in_runs(of_run, iadd, len(directions.coef), block)


@quiet
def objections(loss: Loss, block: Block) -> np.ndarray:
    """The rows that would suffer if a coefficient rose without end, or fell, as (2, k, p)."""
    sides, X = np.atleast_2d(loss.escape_side(block.y[:, 0])), block.storage.matrix()
    up, down = (weighted(1.0 * (sides != side), block) for side in (1, -1))
    positive, negative = 1.0 * (X > 0), 1.0 * (X < 0)
    return stacked([up @ positive + down @ negative, down @ positive + up @ negative])


@quiet
def stranded(level: float, loss: Loss, model: Coefficients, block: Block) -> np.ndarray:
    """The loss of the rows on a plateau, and their squared distance from their best margins."""
    y, margins = _y_and_margins(model, block)
    (value, slope, _), miss = loss.derivatives(y, margins), margins - loss.best_margin(y)
    flat = np.abs(slope * miss) < level * value
    return stacked([weighted(np.where(flat, part, 0.0), block).sum() for part in (value, miss**2)])


class Correction(NamedTuple):
    """What it does to move each row's dual variable by its slope's linear response to a step."""

    divergence: float
    to_boundary: float  # the largest fraction of the way to the boundary of the dual's domain
    slope: np.ndarray  # the change in the gradient

    @property
    def leaves_domain(self) -> bool:
        """Whether it comes near turning a probability or a mean negative."""
        return not self.to_boundary < 0.9

    def merged(self, other: "Correction") -> "Correction":
        furthest = np.maximum(self.to_boundary, other.to_boundary)
        return Correction(self.divergence + other.divergence, furthest, self.slope + other.slope)


def _margins_and_response(
    loss: Loss, model: Coefficients, anchor: Coefficients, step: Coefficients, block: Block
) -> tuple[np.ndarray, np.ndarray]:
    y, margins = _y_and_margins(model, block)
    anchored = margins if anchor is model else _y_and_margins(anchor, block)[1]
    change = block.storage.matvec(step) if step.coef.any() else step.intercept[:, None]
    return margins, loss.response(y, anchored, change).reshape(margins.shape)


@quiet
def dual_variables(
    loss: Loss, model: Coefficients, anchor: Coefficients, step: Coefficients, block: Block
) -> np.ndarray:
    """The weighted slopes plus their response, as (n, k)."""
    margins, moved = _margins_and_response(loss, model, anchor, step, block)
    return np.atleast_2d(weighted(loss.derivatives(block.y[:, 0], margins)[1] + moved, block)).T


@quiet
def correction(
    loss: Loss, model: Coefficients, anchor: Coefficients, step: Coefficients, block: Block
) -> Correction:
    """The Correction, with the response at `anchor`. A sampled row moves for all it stands for."""
    margins, moved = _margins_and_response(loss, model, anchor, step, block)
    stride = block.extras.get("stride", 1.0)
    divergence, to_boundary = loss.divergence(block.y[:, 0], margins, moved * stride)
    if len(block.weight):
        to_boundary = np.where(block.weight > 0, to_boundary, 0.0)
    return Correction(
        weighted(divergence / stride, block).sum(),
        np.maximum(to_boundary.max(), 0.0),
        _row_sums(weighted(moved, block), block),
    )
