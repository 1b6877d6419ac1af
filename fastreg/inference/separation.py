"""The rows that a separated fit meets ever better, and the coefficients that go with them.

At the limit those rows have neither slope nor curvature. So the other coefficients, and their
errors, are those of a fit to the other rows (Geyer, 2009).
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.block import Block, frozen
from fastreg.data.source import Source, Transformed
from fastreg.data.storage import Coefficients
from fastreg.inference.bread import Bread
from fastreg.solvers.losses.base import Loss
from fastreg.solvers.losses.rows import quiet, with_offset
from fastreg.solvers.statistics.moments import Moments

_NO_SLOPE = 1e-40  # no sum shows a row with less, and a column of such rows would underflow


class Separation(NamedTuple):
    """What tells the separated rows from the others, whenever they are read."""

    information: Moments  # before they were left out
    most_variance: float  # of the margin of any other row


def most_variance(weight: float, n_rows: float) -> float:
    """A fit goes on until the separated rows' curvature is a thousandth of this one's inverse."""
    return 1e-3 / (weight * max(1e-7 / n_rows, 1e-12))


@quiet
def _without(
    loss: Loss, model: Coefficients, bread: Bread | None, most: float, block: Block
) -> Block:
    y, margin = block.y[:, 0], with_offset(block.storage.matvec(model), block)
    far = np.abs(loss.derivatives(y, margin)[1]) < _NO_SLOPE
    if bread is not None:
        far |= bread.margin_variances(bread.shifted(block)) > most
    kept = ~far | (loss.escape_side(y) == 0)
    return block._replace(weight=frozen(block.full_weight() * kept))


def without_separated(
    source: Source,
    loss: Loss,
    model: Coefficients,
    fit_intercept: bool,
    separation: Separation | None,
) -> Source:
    """The rows, with no weight on separated ones: without a `separation`, on the farthest."""
    if separation is None:
        return Transformed(source, partial(_without, loss, model, None, np.inf))
    bread = Bread(separation.information, fit_intercept)
    return Transformed(source, partial(_without, loss, model, bread, separation.most_variance))


def separated_terms(
    separation: Separation, bread: Bread, columns: tuple[int, ...], fit_intercept: bool
) -> list[int]:
    """Positions among the coefficients: the `columns`, and whatever only those rows determine."""
    marked = bread.undetermined & ~Bread(separation.information, fit_intercept).undetermined
    of_features = marked[int(fit_intercept) :]
    of_features[list(columns)] = True
    # A column that is constant on the other rows takes the intercept with it.
    constant = ~bread.centring.live & (bread.centring.mean != 0)
    if fit_intercept and (of_features & constant).any():
        marked[0] = True
    return np.flatnonzero(marked).tolist()
