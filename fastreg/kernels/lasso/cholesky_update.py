"""A Cholesky factor that gains and loses columns, each at the cost of one triangular solve.

`upper[:size, :size]` holds U, with `U.T @ U` as the matrix. Its lower triangle means nothing.
Indices are unsigned, which lets the inner loops vectorise.
"""

import numpy as np
from numba import uint64

from fastreg.kernels.jit import inline, subroutine

# Added to the diagonal, as a share of it. A dependent column then has a pivot too, and a step
# along its null direction is merely very long.
DAMPING = 1e-14
INDEFINITE = -DAMPING / 2
DEPENDENT = 1e3 * DAMPING  # a column with less than this unexplained is nearly dependent


@inline
def _solve_transposed(upper: np.ndarray, size: int, vector: np.ndarray) -> None:
    """Four rows at a time, which memory yields faster, and which share the trip over `vector`."""
    for top in range(0, size, 4):
        end = min(top + 4, size)
        for i in range(top, end):
            vector[i] /= upper[i, i]
            for j in range(i + 1, end):
                vector[j] -= vector[i] * upper[i, j]
        if end < size:
            a, b, c, d = vector[top], vector[top + 1], vector[top + 2], vector[top + 3]
            first, second, third, fourth = (
                upper[top],
                upper[top + 1],
                upper[top + 2],
                upper[top + 3],
            )
            for j in range(uint64(end), uint64(size)):
                vector[j] -= a * first[j] + b * second[j] + c * third[j] + d * fourth[j]


@subroutine
def solve(upper: np.ndarray, size: int, vector: np.ndarray) -> None:
    """Replace `vector[:size]` with the inverse of the matrix times it."""
    _solve_transposed(upper, size, vector)
    for i in range(size - 1, -1, -1):
        known = 0.0
        for j in range(uint64(i + 1), uint64(size)):
            known += upper[uint64(i), j] * vector[j]
        vector[i] = (vector[i] - known) / upper[i, i]


@subroutine
def append(upper: np.ndarray, size: int, column: np.ndarray, diagonal: float) -> float:
    """Border the matrix with `column[:size]`, which is overwritten, and `diagonal`.

    Returns the share of the diagonal that the other columns leave unexplained. Where rounding has
    made it `INDEFINITE` or less, nothing more may be appended: the errors would grow without bound.
    """
    _solve_transposed(upper, size, column)
    explained = 0.0
    for i in range(size):
        upper[i, size] = column[i]
        explained += column[i] * column[i]
    upper[size, size] = np.sqrt(abs(diagonal - explained) + DAMPING * diagonal)
    return 1 - explained / diagonal


@subroutine
def remove(upper: np.ndarray, size: int, position: int, spare: np.ndarray) -> None:
    """Delete a row and column of the matrix. Givens rotations restore the triangle."""
    one, last = uint64(1), uint64(size - 1)
    for i in range(uint64(position + 1)):
        for j in range(uint64(position), last):
            spare[j] = upper[i, j + one]
        for j in range(uint64(position), last):
            upper[i, j] = spare[j]
    for i in range(uint64(position), last):
        length = np.sqrt(spare[i] ** 2 + upper[i + one, i + one] ** 2)
        cosine, sine = spare[i] / length, upper[i + one, i + one] / length
        above, below = upper[i], upper[i + one]
        for j in range(i, last):
            carried, fresh = spare[j], below[j + one]
            above[j] = cosine * carried + sine * fresh
            spare[j] = cosine * fresh - sine * carried
