"""The levels of a GLM that have no finite effect, and a start for the others.

A level whose y all lie at one end of their range, as counts of 0 do, is fitted ever better as its
effect grows. Its rows are left out. Where the range has two ends, that may leave the rest of
another level's y at one of them, so the search is repeated.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.block import Block, frozen
from fastreg.data.source import Source
from fastreg.solvers.absorb.gathering import gather
from fastreg.solvers.absorb.panel import Panel, Rows, marked
from fastreg.solvers.losses.base import Loss

_MOST_ROUNDS = 30  # the fit's own steps find what is left


class Survey(NamedTuple):
    """Each array has an entry for each level, and last for none. Means are of the rows left."""

    total_weight: float
    weight: np.ndarray
    separated: np.ndarray  # whether it has weight, and none of its rows is left
    push: np.ndarray  # its effect in infinities, so that an earlier round outweighs the later ones
    y_sums: np.ndarray
    y_mean: np.ndarray
    offset_mean: np.ndarray


def _survey_rows(panel: Panel, loss: Loss, left_out: np.ndarray | None, block: Block) -> Rows:
    """The levels beside y, whether it resists a rise and a fall, the offset, and 1; or else 0s."""
    y, ones = block.y[:, 0], np.ones(block.n_rows)
    side, offset = loss.escape_side(y), block.extras.get("offset", 0 * ones)
    rows, columns = panel.without_features(block), [y, side != 1, side != -1, offset, ones]
    if left_out is not None:
        kept = rows.only(ones, left_out)
        columns = [own * kept for own in columns]
    X = frozen(np.column_stack(columns))
    return rows._replace(block=block._replace(X=X, y=frozen(block.y[:, :0]), names=None))


def survey(source: Source, panel: Panel, loss: Loss) -> Survey:
    """One pass, and one more for each round that finds levels where y has two ends."""
    push = np.zeros(panel.n_levels + 1)
    for n_rounds in range(_MOST_ROUNDS):
        read = partial(_survey_rows, panel, loss, marked(push[:-1] == 0))
        total, sums, *_ = gather(source, panel, read, np.zeros(5))
        y, above, below, offsets, left, weight = sums[:, :6].T
        if not (n_rounds or total.squares[0] or (above.any() and below.any())):
            raise ValueError(
                f"y is {total.mean[0]:g} in every row, so no effect is finite. Add others."
            )
        sides = 1.0 * (below > 0) - (above > 0)
        if not (finite := (left > 0) & (sides == 0)).any():
            raise ValueError(
                "The absorbed levels separate every row: within each, y does not vary. Absorb "
                "factors with fewer levels, or pass them in `categorical` with a penalty."
            )
        if sides.any():
            push = (len(panel.spans) - 1) * push + np.sign(push) + sides
        if not (sides.any() and total.squares[1:3].all()):
            break
    separated = (weight > 0) & ~finite
    return Survey(total.weight, weight.copy(), separated, push, y.copy(), y / left, offsets / left)
