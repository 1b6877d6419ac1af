"""A fit's dispersion and log-likelihood, from its sums and one pass over y."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastreg.data.block import Block
from fastreg.data.device import on_device
from fastreg.data.source import Source
from fastreg.solvers.losses.families import FAMILIES, Family, Tweedie
from fastreg.solvers.losses.rows import quiet

_GRID = 2049  # points


def _interpolated(function: Callable[[np.ndarray], np.ndarray], y: np.ndarray) -> np.ndarray:
    """A dear function of y > 0 from a spline, if one on half the knots meets the others to 1e-9."""
    from scipy.interpolate import CubicSpline  # slow to import

    if len(y) > 2 * _GRID and y.max() > 1.001 * y.min():
        logs = np.log(y)
        grid = np.linspace(logs.min(), logs.max(), _GRID)
        values = function(np.exp(grid))
        if np.isfinite(values).all():
            missed = CubicSpline(grid[::2], values[::2])(grid) - values
            if np.abs(missed).max() < 1e-9:
                return CubicSpline(grid, values)(logs)
    return function(y)


@quiet
def _saturated(family: Family, dispersion: float, counts: bool, block: Block) -> float:
    """The log-likelihood where each mean is its y. A y that then has no variance is certain."""
    y, weight = block.y[:, 0], block.full_weight()
    counted = (weight > 0) & (family.variance(y) != 0)
    y, weight = y[counted], weight[counted]
    repeats, precision = (weight, 1.0) if counts and family.has_dispersion else (1.0, weight)
    if not (isinstance(family, Tweedie) and 1 < family.power < 2):
        return float((repeats * family.log_likelihood(y, y, precision, dispersion)).sum())
    if on_device(y):  # which lacks Wright's function
        return np.nan

    # The series takes microseconds for each row. Scaled to a y of 1, a row has one argument left.
    def at_one(precision: np.ndarray) -> np.ndarray:
        ones = np.ones(len(precision))
        return family.log_likelihood(ones, ones, precision, dispersion)

    scaled = _interpolated(at_one, precision * y ** (2 - family.power))
    return float((repeats * (scaled - np.log(y))).sum())


def dispersion_and_likelihood(
    rows: Source, family: Family, n: float, rank: float, value: float, pearson: float, counts: bool
) -> tuple[float, float | None]:
    """Those of `n` observations with this summed loss, and this Pearson's statistic.

    The log-likelihood is None where the family's density is not known, or overflows.
    """
    dispersion = scale = 1.0
    if family.has_dispersion:
        dispersion = float(pearson / (n - rank)) if n > rank else np.inf
        # As in least squares, the normal family's likelihood is at its maximum over the scale.
        scale = 2 * value / n if family == FAMILIES["normal"] else dispersion
    if not family.has_likelihood:
        return dispersion, None
    if not scale > 0:
        return dispersion, np.inf
    constant = rows.targets().reduce(partial(_saturated, family, scale, counts))
    return dispersion, float(constant - value / scale) if np.isfinite(constant) else None
