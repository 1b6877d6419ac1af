"""Whether a user's Loss is consistent. With a wrong slope, a fit would end at the wrong point."""

import numpy as np

from fastreg.data.device import fetched
from fastreg.solvers.losses.base import Derivatives, Loss

_ROWS = 64
_STEP = 1e-4  # of a margin, or of 1


def _derivatives(loss: Loss, y: np.ndarray, margin: np.ndarray) -> Derivatives:
    parts = loss.derivatives(y, margin)
    if [np.shape(part) for part in parts] != [y.shape] * 3:
        raise ValueError("derivatives must return value, slope and curvature, each shaped like y.")
    return parts


def require_consistent(loss: Loss, y: np.ndarray) -> None:
    """Raise if, on some of these y, the slope is not the derivative of the value.

    A difference quotient equals the slope somewhere within its step, so it lies among the slopes
    there, even across a kink. The curvature may be approximate, and is not checked.
    """
    if type(loss).__module__.startswith("fastreg.") or not len(y):
        return
    y = fetched(y[:: len(y) // _ROWS + 1])
    start = float(loss.start(y.mean()))
    for margin in start, 1.1 * start + 0.1:  # at 0, a factor such as exp(margin) would not show
        step = _STEP * max(abs(margin), 1.0)
        near = [_derivatives(loss, y, np.full(len(y), margin + side * step)) for side in (-1, 0, 1)]
        values, slopes, _ = np.array(near, np.float64).swapaxes(0, 1)
        quotient = (values[2] - values[0]) / (2 * step)
        allowed = 2 * np.ptp(slopes, axis=0) + 1e-3 * np.abs(quotient)
        allowed += 1e-12 * (1 + np.abs(values).max(axis=0)) / step  # for rounding
        wrong = np.abs(quotient - slopes[1]) > allowed
        if wrong.mean() > 0.05:  # a few may lie where the loss clips its arguments
            row = wrong.argmax()
            raise ValueError(
                f"The slope of {loss} disagrees with its value. At y = {y[row]:g} and a margin of "
                f"{margin:g}, derivatives gives the slope {slopes[1, row]:.6g}, but the value "
                f"changes at the rate {quotient[row]:.6g}. Differentiate the value by the margin, "
                "and mind signs and factors."
            )
