"""Win back the digits that a Gram matrix loses on nearly dependent columns.

A Gram matrix in doubles is wrong by about eps in every direction, which swamps the directions in
which X hardly varies. So the rows are read again and projected on those weak directions. The
projections are small numbers, so their products have small errors, and they replace what the
matrix said there, in its low part. The result is as good as a QR factorisation (this is
CholeskyQR2, on the weak directions alone), and costs a fraction of the first pass.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular

from fastreg.data.block import Block
from fastreg.solvers.linalg.pivoting import Pivoted
from fastreg.solvers.linalg.twofold import add_to, product, widened
from fastreg.solvers.statistics.block_gram import projected_gram

Summer = Callable[[Callable[[Block], np.ndarray]], np.ndarray]  # sums a function over the blocks


def _weak_directions(pivoted: Pivoted, width: int) -> np.ndarray:
    """Rows that give each weak column less its regression on the columns before it."""
    order, norms, lower, strong = pivoted
    triangle = np.eye(len(order))
    triangle[:, : lower.shape[1]] = lower
    picks = np.eye(len(order), len(order) - strong, -strong) * triangle.diagonal()[strong:]
    directions = np.zeros((len(order) - strong, width))
    directions[:, order] = solve_triangular(triangle, picks, lower=True, trans="T").T / norms
    return directions


def refine(
    weight: float,
    mean: np.ndarray,
    cross: np.ndarray,
    squares: np.ndarray,
    pivoted: Pivoted,
    sum_blocks: Summer,
    n_jobs: int | None,
) -> None:
    """Correct the double-double `mean` and `cross` in place, with one more read of their rows.

    `squares` is the diagonal of `cross`, which is laid out as in `Moments`.
    """
    whole = cross.shape[1] if cross.shape[1] == cross.shape[2] else cross.shape[1] - 1
    q, weak = mean.shape[1], pivoted.weak
    directions = _weak_directions(pivoted, q)
    wide = widened(directions)

    # Only columns that need it are shifted, so that sparse ones stay sparse.
    shift = np.where(weight * mean[0] ** 2 > squares, mean[0], 0.0)
    rest = mean.copy()
    add_to(rest, -shift)
    offset = product(wide, rest[:, :, None])[:, :, 0]
    sums = sum_blocks(partial(projected_gram, shift, np.column_stack([directions, -offset[0]])))

    level = sums[:, q] / weight  # the mean of each projection
    with_columns = sums[:, :q] - weight * np.outer(level, rest[0])
    with_itself = np.tril(sums[:, q + 1 :]) + np.tril(sums[:, q + 1 :], -1).T
    with_itself -= weight * np.outer(level, level)

    believed = product(wide[:, :, :whole], cross, n_jobs)
    error = with_columns - believed[0]
    error[:, weak] = 0.0
    spill = error @ directions.T
    own_error = (
        with_itself - product(believed, wide.transpose(0, 2, 1), n_jobs)[0] - spill - spill.T
    )

    # Put the whole correction on the weak columns, by undoing the mixing among them.
    unmix = partial(solve_triangular, directions[:, weak], lower=True)
    correction = np.zeros(cross.shape[1:])
    correction[weak] = unmix(error)
    correction[np.ix_(weak, weak)] = unmix(unmix(own_error).T) / 2
    correction[:whole, weak] += correction[weak, :whole].T
    add_to(cross, correction)
    step = np.zeros(q)
    step[weak] = unmix(level - offset[1])
    add_to(mean, step)
