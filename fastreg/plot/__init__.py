"""Plots of fitted models. They need matplotlib, which the `plot` extra installs.

Each function draws on `ax`, or on a new figure, and returns the axes; `terms` fills a figure. None
calls `show`. Where a function takes `models`, pass one model or a dict from labels to models.
Large data is thinned to a few thousand points. Colours are Okabe and Ito's, which stay distinct
under colour blindness, and lines and markers differ in shape too.
"""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("fastreg.plot needs matplotlib. Run: pip install matplotlib") from error

from fastreg.plot.effects import terms
from fastreg.plot.intervals import coefficients
from fastreg.plot.predictions import class_probabilities, decision_regions, fitted_curve
from fastreg.plot.ranked import calibration, lift
from fastreg.plot.training import (
    coefficient_path,
    cv_error,
    descent_paths,
    learning_curve,
    loss_curves,
)

__all__ = [
    "calibration",
    "class_probabilities",
    "coefficient_path",
    "coefficients",
    "cv_error",
    "decision_regions",
    "descent_paths",
    "fitted_curve",
    "learning_curve",
    "lift",
    "loss_curves",
    "terms",
]
