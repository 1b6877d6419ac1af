"""The Fit of quantile regression, whose errors rest on the residuals' density at 0.

Classical errors take one density for all rows (Koenker and Bassett, 1978). The others weigh each
row's `x x'` by a kernel of its residual, which stands in for the Hessian (Powell, 1991). The kernel
is Epanechnikov's and the bandwidth Hall and Sheather's, as in statsmodels.
"""

import math
import operator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from fastreg.data.block import Block
from fastreg.data.histogram import Histogram
from fastreg.data.predictions import block_margins
from fastreg.data.source import Source
from fastreg.data.threads import serial_blas
from fastreg.inference.bread import Bread
from fastreg.inference.fit import Fit, require_freedom
from fastreg.inference.least_squares import explained
from fastreg.solvers.losses.base import Derivatives, Loss
from fastreg.solvers.solution import Solution
from fastreg.solvers.statistics.measuring import measure

_MET = 1e-4  # bandwidths. A smaller residual is one that the fit meets, and its sign is rounding
_MOST_TIES = 0.02  # of the observations, beyond those that any fit meets


def _pinball(residual: np.ndarray, quantile: float) -> np.ndarray:
    return residual * (quantile - (residual < 0))


@dataclass(frozen=True)
class _Pinball(Loss):
    """Its curvature is the kernel."""

    quantile: float
    bandwidth: float

    def kernel(self, residual: np.ndarray) -> np.ndarray:
        return 0.75 * (1 - np.minimum(np.abs(residual) / self.bandwidth, 1) ** 2) / self.bandwidth

    def derivatives(self, y: np.ndarray, margin: np.ndarray) -> Derivatives:
        slope = ((residual := y - margin) <= _MET * self.bandwidth) - self.quantile
        return _pinball(residual, self.quantile), slope, self.kernel(residual)


def _bandwidth(quantile: float, n: float, scale: float) -> float:
    """In the units of y, for normal residuals of this scale."""
    z = ndtri(quantile)
    half = (ndtri(0.975) ** 2 * 1.5 * np.exp(-z * z) / (2 * np.pi) / (2 * z * z + 1) / n) ** (1 / 3)
    while not half < min(quantile, 1 - quantile):  # as R's quantreg does
        half /= 2
    return float(scale * (ndtri(quantile + half) - ndtri(quantile - half)))


def _tallies(solution: Solution, quantile: float, centre: float, block: Block) -> tuple[Any, ...]:
    """Histograms of the residuals and of y, and the loss."""
    y, weight = block.y[:, 0], block.full_weight()
    residual = y - block_margins(block, solution.coef, solution.intercept)[:, 0]
    kept = weight > 0
    found = (Histogram.of(own[kept], weight[kept]) for own in (residual, y - centre))
    return *found, weight @ _pinball(residual, quantile)


def _merged(earlier: tuple[Any, ...], later: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(operator.add, earlier, later))


def _null_loss(y: Histogram, quantile: float) -> float:
    ends, values = y.counts.cumsum(), y.middles()
    return float(
        y.counts @ _pinball(values - values[ends.searchsorted(quantile * ends[-1])], quantile)
    )


@serial_blas
def quantile_fit(
    solution: Solution,
    quantile: float,
    fit_intercept: bool,
    classical: bool,
    counts: bool,
    rows: Source,
) -> Fit:
    """The Fit, from two passes. `counts` says whether weights are repeats."""
    moments = measure(rows)
    bread, weight = Bread(moments, fit_intercept), moments.weight
    require_freedom(n := weight if counts else moments.n_weighted or 0, bread.rank)
    are_equal = math.isclose(moments.log_weight, n * math.log(weight / n), abs_tol=1e-9 * n)
    if classical and not (counts or are_equal):
        raise ValueError(
            "Classical errors of a quantile take every row to be equally precise. Under weights, "
            "use `cov='HC1'`, or `weights='counts'` if they are repeats."
        )
    residuals, y, value = rows.reduce(
        partial(_tallies, solution, quantile, moments.mean[-1]), _merged
    )
    residuals = residuals._replace(counts=residuals.counts * (n / weight))
    low, high = residuals.quantiles(np.array([0.25, 0.75]))
    deviation, values = (moments.squares[-1] / weight) ** 0.5, residuals.middles()
    if not high - low > 1e-7 * deviation:
        raise ValueError(
            "There is no summary: the fit meets half of the rows or more, so the residuals have no "
            "density. Bootstrap the rows, by fitting with random whole weights."
        )
    loss = _Pinball(quantile, _bandwidth(quantile, n, min(deviation, (high - low) / 1.34)))
    density, notes = residuals.counts @ loss.kernel(values) / n, []
    n_met = residuals.counts[np.abs(values) <= _MET * loss.bandwidth].sum()
    if n_met > _MOST_TIES * n + bread.rank * max(1.0, n / (moments.n_weighted or n)):
        notes.append(
            f"The fit meets {n_met / n:.0%} of the rows. Such ties make errors unreliable."
        )
    fit = Fit(
        coef=solution.coef[0],
        intercept=solution.intercept[0],
        bread=bread,
        loss=loss,
        expected=True,
        dispersion=quantile * (1 - quantile) * weight / n / (density or np.nan) ** 2,
        n_observations=n,
        n_parameters=bread.rank,
        rows=rows,
        weight=weight,
        value=solution.objective * weight,
        lacks_count=True,
        figures={
            "r_squared": explained(value, _null_loss(y, quantile)),
            "log_likelihood": None,
            "uses_t": True,
        },
        notes=tuple(notes),
    )
    fit.require_own_rows(weight, value)
    return fit
