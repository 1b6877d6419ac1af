"""Each dense row's residuals and leverages at every strength of a ridge, in one sweep.

`fastreg.solvers.least_squares.leave_one_out` says what they are for. A matrix is given `in_strips`.
"""

import numpy as np
from numba import uint64

from fastreg.kernels.jit import kernel, subroutine
from fastreg.kernels.vector.simd import LANES, LINE, load, prefetch, splat, store
from fastreg.kernels.vector.tiles import STRIPS, add_tile


@subroutine
def _multiply(
    rows: np.ndarray, matrix: np.ndarray, out: np.ndarray, X: np.ndarray, ahead: int, stop: int
) -> None:
    """`out = rows[:, :depth] @ matrix`. Meanwhile X is prefetched from `ahead` to `stop`."""
    (strips, depth), width, step = matrix.shape[:2], out.shape[1], LINE // X.itemsize
    lines_per_tile = (stop - ahead) * LANES // step // len(rows) // (-(-strips // STRIPS) or 1) + 1
    for i in range(len(out)):
        for j in range(width):
            out[uint64(i), uint64(j)] = 0.0
    for left in range(0, strips, STRIPS):
        for top in range(0, len(rows), LANES):
            for _ in range(lines_per_tile):
                prefetch(X, ahead)
                ahead += step
            add_tile(
                strips - left,
                depth,
                (rows, top * rows.shape[1], rows.shape[1], 1),
                (matrix, left * depth * LANES, depth * LANES, LANES),
                (out, top * width + left * LANES, LANES, width),
            )


@kernel
def residuals_and_leverages(
    X: np.ndarray,
    y: np.ndarray,
    mean: np.ndarray,
    rotation: np.ndarray,
    gains: np.ndarray,
    centred: np.ndarray,
    rotated: np.ndarray,
    summed: np.ndarray,
    residuals: np.ndarray,
    leverages: np.ndarray,
) -> None:
    """`[x - mean, 1] @ rotation` is a row's d coordinates, and then its negated predictions.

    The `residuals` (n, targets, alphas) add `y - mean` to those. The `leverages` (n, alphas) are
    the squared coordinates times `gains`. The three scratch arrays have a multiple of `LANES` rows.
    They are zeroed, and as wide as `rotation` is deep, as it is wide, and as `gains` is wide.
    """
    (n, p), depth, d, n_alphas = X.shape, len(centred), gains.shape[1], leverages.shape[1]
    for start in range(0, n, depth):
        rows, ahead = uint64(min(depth, n - start)), (start + depth) * p
        for i in range(rows):
            for j in range(uint64(p)):
                centred[i, j] = X[uint64(start) + i, j] - mean[j]
            centred[i, uint64(p)] = 1.0
        _multiply(centred, rotation, rotated, X, ahead, ahead + depth * p)
        for i in range(rows):
            for j in range(uint64(d)):
                rotated[i, j] *= rotated[i, j]
        _multiply(rotated, gains, summed, X, ahead, ahead)
        for i in range(rows):
            row = uint64(start) + i
            for a in range(uint64(n_alphas)):
                leverages[row, a] = summed[i, a]
            for t in range(y.shape[1]):
                target, first = y[row, t] - mean[p + t], uint64(d + t * n_alphas)
                for a in range(uint64(n_alphas)):
                    residuals[row, uint64(t), a] = rotated[i, first + a] + target


@kernel
def add_banded(
    coordinates: np.ndarray,
    slopes: np.ndarray,
    firsts: np.ndarray,
    bases: np.ndarray,
    mixture: np.ndarray,
    scaled: np.ndarray,
    parts: np.ndarray,
    out: np.ndarray,
) -> None:
    """`out[i, a, t] += sum(mixture[r, a] * (coordinates[band, i] * bases[r]) @ slopes[band, t])`.

    The sum is over r, whose band begins at `firsts[r]`. `slopes` is in strips, and each axis of
    `out` is padded. `scaled` is scratch of (*bases.shape, LANES), and `parts` of a tile for each r.
    """
    (d, n), (rank, band), (_, n_alphas, width) = coordinates.shape, bases.shape, out.shape
    line = STRIPS * LANES
    for top in range(0, n, LANES):
        for r in range(rank):
            for j in range(min(band, d - firsts[r])):
                rows = load(coordinates, (firsts[r] + j) * n + top)
                store(scaled, (r * band + j) * LANES, rows * splat(bases[r, j]))
        for left in range(0, len(slopes), STRIPS):
            for r in range(rank):
                for cell in range(0, LANES * line, LANES):
                    store(parts, r * LANES * line + cell, splat(0.0))
                add_tile(
                    len(slopes) - left,
                    min(band, d - firsts[r]),
                    (scaled, r * band * LANES, 1, LANES),
                    (slopes, (left * d + firsts[r]) * LANES, d * LANES, LANES),
                    (parts, r * LANES * line, LANES, line),
                )
            for i in range(LANES):
                for a in range(0, n_alphas, LANES):
                    add_tile(
                        len(slopes) - left,
                        rank,
                        (mixture, a, 1, n_alphas),
                        (parts, i * line, LANES, LANES * line),
                        (out, ((top + i) * n_alphas + a) * width + left * LANES, LANES, width),
                    )
