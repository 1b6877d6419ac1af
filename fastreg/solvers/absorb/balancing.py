"""Poisson's best effects of the first factor, given all else: each level's means add up to its y.

Those levels have the fewest rows, so a Newton step misses their effects by the most. Putting them
right after the first steps spares a later one, and costs no more than judging the step would.
"""

from collections.abc import Callable
from functools import partial
from operator import iadd

import numpy as np

from fastreg.data.block import Block
from fastreg.data.source import Source
from fastreg.solvers.absorb.panel import Panel, Rows
from fastreg.solvers.losses.families import FAMILIES
from fastreg.solvers.losses.fused import weighted_derivatives
from fastreg.solvers.losses.rows import quiet

POISSON = FAMILIES["poisson"]

Opener = Callable[[Block], tuple[Rows, np.ndarray]]  # gives a block's rows and their margins


def _sums(panel: Panel, opened: Opener, source: Source) -> np.ndarray:
    """The weighted means of each level of the first factor, and last the loss."""

    @quiet
    def of_block(block: Block) -> tuple[np.ndarray, ...]:
        rows, margin = opened(block)
        value, _, means = weighted_derivatives(POISSON, margin, rows.block)
        return rows.levels[:, 0].astype(np.intp), means, value

    sums = np.zeros(panel.n_levels + 2)
    for levels, means, value in source.map(of_block, panel.block_rows(source)):
        np.add.at(sums, levels, means)
        sums[-1] += value
    return sums


@quiet
def balance(
    source: Source, panel: Panel, opened: Opener, y_sums: np.ndarray
) -> tuple[np.ndarray, float]:
    """One pass: what to add to each effect, and the summed loss after that."""
    sums, first = source.reduce_parts(partial(_sums, panel, opened), iadd), panel.spans[0]
    change, means, wanted = np.zeros(len(y_sums)), sums[first], y_sums[first]
    change[first] = np.where(wanted > 0, np.log(wanted / means), 0.0)
    gain = np.sum(means - wanted) + wanted @ change[first]
    # A gain that dwarfs what it leaves would cancel the digits of that.
    return change, sums[-1] - gain if gain < 0.999 * sums[-1] else np.inf
