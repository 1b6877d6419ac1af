"""Shuffle row numbers from a seed, the same way on every machine."""

import numpy as np
from numba import uint64

from fastreg.kernels.jit import kernel


@kernel
def shuffled_runs(starts: np.ndarray, lengths: np.ndarray, seed: int, out: np.ndarray) -> None:
    """Fill `out` with the numbers of each run, in random order. It holds fewer than 2**32.

    This is the inside-out Fisher-Yates shuffle, drawing from SplitMix64.
    """
    counter, filled = uint64(seed), uint64(0)
    for run in range(len(starts)):
        for number in range(starts[run], starts[run] + lengths[run]):
            counter += uint64(0x9E3779B97F4A7C15)
            bits = (counter ^ (counter >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
            place = ((bits >> uint64(32)) * (filled + uint64(1))) >> uint64(32)
            out[filled] = out[place]
            out[place] = number
            filled += uint64(1)
