"""Shuffle row numbers from a seed, the same way on every machine."""

import numpy as np
from numba import int64, uint64

from fastreg.kernels.jit import inline, kernel


@inline
def _below(bound: int, seed: int, draw: int) -> int:
    """The given draw of SplitMix64, as a number from 0 to `bound - 1`, which is below 2**32."""
    bits = uint64(seed) + uint64(draw + 1) * uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return int64(((bits >> uint64(32)) * uint64(bound)) >> uint64(32))


@kernel
def deal_runs(
    starts: np.ndarray, lengths: np.ndarray, piece: int, seed: int, out: np.ndarray
) -> None:
    """List the numbers of all the runs, taking a `piece` of each in turn.

    Each run begins at a random place and wraps around.
    """
    filled = taken = 0
    while filled < len(out):
        for run in range(len(starts)):
            length = lengths[run]
            turn = _below(length, ~seed, run)
            for k in range(turn + taken, turn + min(taken + piece, length)):
                out[uint64(filled)] = starts[run] + (k if k < length else k - length)
                filled += 1
        taken += piece


@kernel
def shuffle_windows(window: int, seed: int, out: np.ndarray) -> None:
    """Fill `out` with 0, 1, 2, ..., shuffled within each `window` by inside-out Fisher-Yates."""
    for first in range(0, len(out), window):
        for k in range(first, min(first + window, len(out))):
            place = uint64(first + _below(k - first + 1, seed, k))
            out[uint64(k)] = out[place]
            out[place] = k
