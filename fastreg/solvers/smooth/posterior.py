"""Posterior: how uncertain a fit's coefficients are, if its penalties are taken as their priors.

A curve's bands then allow for the bias of smoothing, and cover at about their level on average
along it (Marra and Wood 2012). The strengths are taken as known.
"""

from typing import Any, NamedTuple

import numpy as np

from fastreg.solvers.smooth.coordinates import Coordinates
from fastreg.solvers.smooth.system import System


class Posterior(NamedTuple):
    features: np.ndarray  # rising: all, but for the levels of a category that has too many
    root: np.ndarray  # dispersion * root.T @ root is the covariance of theirs and the intercept
    shift: np.ndarray  # (p,): that intercept is the one of X - shift
    variances: np.ndarray  # (p,), with the dispersion
    dispersion: float
    weight: float
    n_observations: int
    edf: float  # of all the terms and the intercept
    has_intercept: bool
    aliased: tuple[int, ...]  # features that are 0 since a curve's line, or others, explain them
    figures: dict[str, Any] | None = None  # as a Summary names them, if there can be one

    def covariance(self, span: slice) -> np.ndarray:
        """That of a run of coefficients, such as a term's."""
        start, stop = self.features.searchsorted([span.start, span.stop])
        if stop - start < span.stop - span.start:
            raise ValueError("A category with so many levels keeps their variances alone.")
        root = self.root[:, start:stop]
        return self.dispersion * (root.T @ root)


def spread(system: System, coordinates: Coordinates, many: bool) -> tuple[np.ndarray, ...]:
    """A Posterior's features and root, and its variances at a dispersion of 1."""
    levels, basis = coordinates.levels, coordinates.basis
    features = np.arange(basis.shape[0] - 1 + len(system.of_levels))
    if not many:
        root = np.ascontiguousarray(coordinates.params(system.whole_root.T).T)
        return features, root, np.square(root[:, :-1]).sum(axis=0)
    root = np.ascontiguousarray(system.root @ basis.T)
    of_levels = system.variances(system.root)[coordinates.size :]
    variances = np.insert(np.square(root[:, :-1]).sum(axis=0), levels.start, of_levels)
    return np.delete(features, levels), root, variances
