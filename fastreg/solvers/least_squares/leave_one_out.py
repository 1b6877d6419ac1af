"""Exact leave-one-out errors of ridge, for all strengths at once.

Leaving out row i turns its residual r into `r / (1 - h)`, where h is its leverage (Allen, 1974).
In the coordinates of a `Spectrum`, h is a weighted sum of squares, so one rotation of the rows
serves every alpha. Where h is so near 1 that `1 - h` would cancel, the dual form is used: for a few
such rows given all the others, or for all rows of wide data.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg.data import as_source
from fastreg.data.block import Block, concatenate, frozen
from fastreg.data.device import doubted, refuse_on_device
from fastreg.data.memory import require_memory
from fastreg.data.predictions import margin_rows
from fastreg.data.source import Source, Transformed, gathered
from fastreg.data.storage import storage_of
from fastreg.data.threads import serial_blas
from fastreg.kernels.leverage import residuals_and_leverages
from fastreg.kernels.vector.simd import LANES, aligned_zeros, padded
from fastreg.kernels.vector.tiles import in_strips
from fastreg.solvers import choose
from fastreg.solvers.least_squares.bands import PANEL_ROWS, Bands
from fastreg.solvers.least_squares.dual_errors import (
    USE_FOLDS,
    Refit,
    dual_errors,
    easy_errors,
    require_room,
    require_wide_room,
)
from fastreg.solvers.least_squares.normal_equations import factorise, measure_and_factorise
from fastreg.solvers.least_squares.spectrum import (
    Spectrum,
    at_strength,
    ridge_spectrum,
)
from fastreg.solvers.least_squares.used_columns import without_empty_columns
from fastreg.solvers.objective import Objective
from fastreg.solvers.statistics.centring import far_from_zero
from fastreg.solvers.statistics.column_stats import block_stats, resolved_variance
from fastreg.solvers.statistics.measuring import measure, moments_bytes
from fastreg.solvers.statistics.moments import Moments

_PANEL_SIZE = 2**15  # values; a panel and its rotation stay in the second-level cache
_LARGEST_PANEL = 2**21  # values, where many targets make the rotation wide
_FUSED_ROWS = 32  # in a panel of the kernel
_LEAST_SLACK = 1e-4  # of 1 - h


class LeaveOneOut(NamedTuple):
    squares: np.ndarray  # (targets, alphas): the weighted sum of squared errors
    residuals: np.ndarray | None  # (rows, targets, alphas), if kept; 0 for a row of no weight
    variance: np.ndarray  # (targets,), of y
    weight: float
    n_rows: int
    moments: Moments | None  # if they were formed
    n_passes: int
    refit: Refit | None = None  # which takes alphas over the least of them


class _Rotation:
    """One matrix that takes `[x - mean, 1]` to its coordinates and its negated predictions.

    If `banded`, it gives the coordinates alone, and `Bands` make the predictions from those.
    """

    def __init__(
        self,
        moments: Moments,
        spectrum: Spectrum,
        ratios: np.ndarray,
        fit_intercept: bool,
        banded: bool = False,
    ) -> None:
        p, d = moments.n_features, len(spectrum.directions)
        xy, self.gains = moments.products(fit_intercept).xy[0], spectrum.gains(ratios)
        self._bands = Bands(self.gains, spectrum.directions @ xy.T) if banded else None
        coef = xy[:0] if banded else spectrum.solve(xy, ratios).reshape(-1, p)
        self.matrix = np.empty((p + 1, d + len(coef)))
        self.matrix[:p] = np.vstack([spectrum.directions, -coef]).T
        self.mean, rounding = moments.twofold_mean * fit_intercept
        self.matrix[p] = -rounding[:p] @ self.matrix[:p]
        self.matrix[p, d:] -= rounding[p:].repeat(len(ratios))[: len(coef)]
        self._y_rounding = rounding[p:]
        self.of_intercept = fit_intercept / moments.weight  # its share of each leverage
        # Sparse rows are centred by algebra, but for the columns whose digits that would cancel.
        far = far_from_zero(self.mean[:p], moments.variance(), digits=2)
        self._far = np.flatnonzero(far)
        self._near = self.matrix[:p] * ~far[:, None] if far.any() else self.matrix[:p]
        self._near_level = self.matrix[p] - self.mean[:p] @ self._near
        self._strips = None
        if not banded and choose.fuses_leave_one_out(moments.n_rows, *self.matrix.shape):
            self._strips = in_strips(self.matrix), in_strips(self.gains)

    def panel_rows(self, block: Block) -> int:
        """The rows of a panel: so few that their residuals and leverages stay in cache."""
        width = self.matrix.shape[1]
        if self._bands:
            return PANEL_ROWS
        if self._strips and not block.storage.is_sparse:
            return max(_PANEL_SIZE // (width - len(self.gains)) // _FUSED_ROWS, 8) * _FUSED_ROWS
        return max(_PANEL_SIZE // width, min(256, _LARGEST_PANEL // width + 16))

    def residuals_and_leverages(self, block: Block) -> tuple[Iterable[np.ndarray], np.ndarray]:
        """Residuals (n, targets, alphas) by runs of targets, and leverages (n, alphas).

        The leverages leave out the intercept and the weights.
        """
        if self._bands:
            coordinates = self._rotated(block)
            y = block.y - self.mean[block.X.shape[1] :] - self._y_rounding
            return self._bands.residuals(coordinates, y), np.square(coordinates) @ self.gains
        if not self._strips or block.storage.is_sparse:
            coordinates, residuals = self.apply(block)
            return [residuals], np.square(coordinates) @ self.gains
        (n, k), n_alphas = block.y.shape, self.gains.shape[1]
        # An odd number of vectors in a row keeps the rows from sharing cache sets.
        widths = (padded(width) // LANES | 1 for width in (*self.matrix.shape, n_alphas))
        scratch = (aligned_zeros(_FUSED_ROWS, width * LANES) for width in widths)
        out = np.empty((n, k, n_alphas)), np.empty((n, n_alphas))
        given: tuple[Any, ...] = block.storage.for_kernels(), block.y, self.mean, *self._strips
        residuals_and_leverages(*(*given, *scratch, *out))
        return out[:1], out[1]

    def _rotated(self, block: Block) -> np.ndarray:
        (n, p), X, far = block.X.shape, block.storage, self._far
        if X.is_sparse:
            out = X.matrix() @ self._near + self._near_level
            if len(far):
                out += (storage_of(X.columns(far)).toarray() - self.mean[far]) @ self.matrix[far]
        elif X.is_plain:
            out = (X.matrix() - self.mean[:p]) @ self.matrix[:p] + self.matrix[p]
        else:
            panel = np.empty((n, p + 1))
            np.subtract(X.toarray(), self.mean[:p], out=panel[:, :p])
            panel[:, p] = 1.0
            out = panel @ self.matrix
        return out

    def apply(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Coordinates (n, d) and residuals (n, targets, alphas)."""
        (n, p), d, out = block.X.shape, len(self.gains), self._rotated(block)
        y = block.y - self.mean[p:]
        return out[:, :d], out[:, d:].reshape(n, y.shape[1], -1) + y[:, :, None]


class _Tally(NamedTuple):
    squares: np.ndarray
    residuals: list[np.ndarray]
    deferred: list[Block]  # the rows of high leverage; `origin` holds their positions

    def merged(self, other: "_Tally") -> "_Tally":
        self.residuals.extend(other.residuals)
        self.deferred.extend(other.deferred)
        return self._replace(squares=self.squares + other.squares)


def _tally_block(rotation: _Rotation, keep: bool, block: Block) -> _Tally:
    tally, step = _Tally(np.zeros(()), [], []), rotation.panel_rows(block)
    for start in range(0, block.n_rows, step):
        panel = block.select(slice(start, min(start + step, block.n_rows)))
        weight = panel.full_weight()
        parts, leverages = rotation.residuals_and_leverages(panel)
        leverages += rotation.of_intercept
        if len(panel.weight):
            leverages *= weight[:, None]
        slack = np.subtract(1, leverages, out=leverages)
        deferred = []
        if slack.min() < _LEAST_SLACK:
            high = np.flatnonzero(slack.min(axis=1) < _LEAST_SLACK)
            deferred.append(panel.select(high)._replace(origin=panel.start + high))
            slack[high] = np.inf
        if len(panel.weight):
            slack[weight == 0] = np.inf
        squares, kept = [], []
        for residuals in parts:
            residuals /= slack[:, None]
            weighted = residuals * weight[:, None, None] if len(panel.weight) else residuals
            squares.append(np.einsum("ita,ita->ta", weighted, residuals))
            kept += [residuals] * keep
        tally = tally.merged(
            _Tally(np.vstack(squares), [np.hstack(kept)] if keep else [], deferred)
        )
    return tally


def _squares_on_device(rotation: _Rotation, block: Block) -> np.ndarray:
    coordinates, residuals = rotation.apply(block)
    weight = block.full_weight()
    slack = 1 - (np.square(coordinates) @ rotation.gains + rotation.of_intercept) * weight[:, None]
    if doubted((slack < _LEAST_SLACK).any()):
        refuse_on_device("Leave-one-out with a row whose leverage is nearly 1", "Pass `cv=5`")
    return weight @ np.square(residuals / slack[:, None]).reshape(len(weight), -1)


def _tally(source: Source, rotation: _Rotation, keep: bool) -> _Tally:
    if not source.device:
        return source.reduce(partial(_tally_block, rotation, keep), _Tally.merged)
    rows = margin_rows(source, rotation.matrix.shape[1])
    return _Tally(source.reduce(partial(_squares_on_device, rotation), block_rows=rows), [], [])


def _without(positions: np.ndarray, block: Block) -> Block:
    left_out = np.isin(np.arange(block.start, block.start + block.n_rows), positions)
    return block._replace(weight=frozen(block.full_weight() * ~left_out))


def _residuals_of_few(
    source: Source, few: Block, objective: Objective, ratios: np.ndarray
) -> np.ndarray:
    """The fit to all other rows is a Gaussian prior for these, whose errors then covary."""
    others = measure(Transformed(source, partial(_without, np.asarray(few.origin))))
    if others.weight == 0:
        return dual_errors(as_source(few), objective, ratios)
    spectrum = ridge_spectrum(others, objective, factorise(others, objective))
    spectrum = spectrum.completed(objective.factors_for(source.n_features))
    rotation = _Rotation(others, spectrum, ratios, objective.fit_intercept)
    coordinates, residuals = rotation.apply(few)
    for a, gains in enumerate(rotation.gains.T):
        covariance = coordinates * gains @ coordinates.T + rotation.of_intercept
        covariance += np.diag(1 / few.full_weight())
        size = np.sqrt(covariance.diagonal())[:, None]
        precision = np.linalg.pinv(covariance / size / size.T, hermitian=True)
        scaled = precision @ (residuals[:, :, a] / size)
        residuals[:, :, a] = size * scaled / precision.diagonal()[:, None]
    return residuals


def _primal(source: Source, objective: Objective, ratios: np.ndarray, keep: bool) -> LeaveOneOut:
    p, k = source.n_features, source.n_targets
    require_memory(moments_bytes(source), f"Leave-one-out on {p:,} features", USE_FOLDS)
    moments, factor = measure_and_factorise(source, partial(factorise, objective=objective))
    if keep:
        require_room(moments.n_rows, k, ratios)
    spectrum = ridge_spectrum(moments, objective, factor)
    banded = choose.bands_leave_one_out(source, moments.n_rows, len(ratios))
    banded &= len(spectrum.directions) > 0
    rotation = _Rotation(moments, spectrum, ratios, objective.fit_intercept, banded)
    tally = _tally(source, rotation, keep)
    squares = tally.squares.reshape(k, -1)
    residuals = np.concatenate(tally.residuals) if keep else None
    if tally.deferred:
        few = concatenate(tally.deferred)
        ridge = objective.strengths(moments.variance(), moments.weight).l2
        fixed = Objective(l2=1.0, factors=ridge, fit_intercept=objective.fit_intercept)
        found = _residuals_of_few(source, few, fixed, ratios)
        squares = squares + np.tensordot(few.full_weight(), found**2, 1)
        if residuals is not None:
            residuals[few.origin] = found
    variance = moments.centring(True).y_squares / moments.weight
    return LeaveOneOut(
        squares, residuals, variance, moments.weight, moments.n_rows, moments, source.n_passes
    )


def _wide(source: Source, objective: Objective, ratios: np.ndarray) -> LeaveOneOut:
    require_wide_room(source, ratios)
    held, n = source, source.n_rows or 0
    if not source.resident:
        require_memory(16.0 * n * source.row_size, f"Holding {n:,} wide rows", USE_FOLDS)
        held = as_source(gathered(source)).configured(source.n_jobs, source.verbose)
    residuals, refit = easy_errors(held, objective, ratios) or (
        dual_errors(*without_empty_columns(held, objective)[:2], ratios),
        None,
    )
    rows = held.targets().read(slice(None))
    squares, y = np.tensordot(rows.full_weight(), residuals**2, 1), block_stats(rows)
    variance = resolved_variance(y.variance, y.mean)
    return LeaveOneOut(squares, residuals, variance, y.weight, n, None, source.n_passes, refit)


@serial_blas
def leave_one_out(
    source: Source, objective: Objective, alphas: np.ndarray, keep: bool = False
) -> LeaveOneOut:
    """Each of the `alphas`, all above 0, multiplies `objective.l2`. `keep` keeps the residuals.

    Under `standardize`, the scale of each column is that of all rows.
    """
    weakest, ratios = at_strength(objective, alphas.min()), alphas / alphas.min()
    source, n, p = source.counted(), source.n_rows, source.n_features
    if keep:
        kept = "Leave-one-out under store_cv_results, a scorer or `rule='1se'`"
        source.require_host(kept, "Pass `cv=5`")
    if n is None or n > p + 1:
        return _primal(source, weakest, ratios, keep)
    source.require_host("Leave-one-out on a wide X", "Pass `cv=5`")
    return _wide(source, weakest, ratios)
