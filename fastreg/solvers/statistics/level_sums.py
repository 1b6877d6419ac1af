"""Moments of categories, whose levels add up to 1 in every row.

So any one level's moments follow from the others'. Deriving them in double-double makes that
dependence exact, where rounding would blur it and a second read of the rows would have to find it.
`mean` and `cross` are laid out as in `Moments`.
"""

import numpy as np

from fastreg.data.design.coding import Coding
from fastreg.solvers.linalg.twofold import add_to, product


def commonest_levels(coding: Coding | None, mean: np.ndarray) -> list[int]:
    """The commonest level of each category without a reference. The rest is best conditioned."""
    if coding is None:
        return []
    whole = [
        s for s in coding.spans.values() if not any(s.start <= h < s.stop for h in coding.held)
    ]
    return [span.start + int(mean[0, span].argmax()) for span in whole]


def _full_rows(cross: np.ndarray) -> int:
    """The rows of the features and, unless their products are left out, of the targets."""
    return cross.shape[1] - (cross.shape[1] != cross.shape[2])


def derive_levels(
    coding: Coding | None, levels: list[int], mean: np.ndarray, cross: np.ndarray
) -> None:
    """Overwrite the moments of these levels with those of 1 less their category's other levels."""
    if coding is None or not levels:
        return
    rows = _full_rows(cross)
    others = np.zeros((2, len(levels), cross.shape[1]))
    for row, level in zip(others[0], levels, strict=True):
        row[next(span for span in coding.spans.values() if level < span.stop)] = -1.0
        row[level] = 0.0
    columns = others.transpose(0, 2, 1)
    shares = product(mean[:, None, : cross.shape[1]], columns)[:, 0]
    add_to(shares, np.ones(len(levels)))
    derived = product(others, cross)
    derived[:, :, levels] = product(derived[:, :, : cross.shape[1]], columns)
    mean[:, levels], cross[:, levels] = shares, derived
    cross[:, :rows, levels] = derived[:, :, :rows].transpose(0, 2, 1)


def recode(
    own: Coding, wanted: Coding, mean: np.ndarray, cross: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The means and products under the `wanted` coding, which has all its `own` levels."""
    if not own.can_release:
        raise ValueError("These Moments lack the features that a fit held. Measure the rows anew.")
    if own.held:
        mean, cross = mean.copy(), cross.copy()
        derive_levels(own, list(own.held), mean, cross)
    more = wanted.n_features - own.n_features
    places = np.append(own.places_in(wanted), np.arange(own.n_features, mean.shape[1]) + more)
    wider = np.zeros((2, cross.shape[1] + more, cross.shape[2] + more))
    wider[:, places[: cross.shape[1], None], places] = cross
    mean, held = own.spread(mean, wanted), list(wanted.held)
    mean[:, held] = wider[:, held] = wider[:, :, held] = 0.0
    return mean, wider
