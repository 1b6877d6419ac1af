"""Newton's method on the groups that are not zero, where their norms are smooth.

Each norm adds a diagonal to the Gram matrix, less a matrix of rank one. By Woodbury's identity a
step then takes two factors, of the columns and of the groups, however many targets there are.
"""

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs, dtrtri

from fastreg.solvers.penalties.group import GroupNorms

_MOST_STEPS = 30
_DAMPINGS = 1e-13, 1e-9, 1e-5  # shares of the diagonal, which make dependent columns regular
_HALVINGS = 0.5 ** np.arange(12)


def _direction(
    gram: np.ndarray, gradient: np.ndarray, coef: np.ndarray, penalty: GroupNorms
) -> np.ndarray:
    """The Newton step, or zero if no factor exists. `gradient` leaves the norms out."""
    groups, norms = penalty.groups, penalty.norms(coef)
    kinked = np.flatnonzero(norms)
    norms[norms == 0] = np.inf
    bend = (penalty.radius / norms)[groups] * penalty.shape**2
    unmet = -(gradient + bend * coef)
    # The Hessian of a norm is `diag(bend) - outer(radial, radial)`.
    radial = np.sqrt(bend) * penalty.shape * coef / norms[groups]
    for damping in _DAMPINGS:
        matrix = gram + np.diag(penalty.l2 + bend + damping * (gram.diagonal() + bend))
        factor, failed = dpotrf(matrix.T, lower=1, overwrite_a=1)
        if failed:
            continue
        step = dpotrs(factor, unmet.T, lower=1)[0].T
        if not len(kinked):
            return step
        root, member = dtrtri(factor, lower=1)[0], 1.0 * (groups[:, None] == kinked)
        between = member.T @ (root.T @ root * (radial.T @ radial)) @ member
        of_groups, failed = dpotrf(np.eye(len(kinked)) - between, lower=1)
        if not failed:
            along = dpotrs(of_groups, penalty.dots(radial, step)[kinked], lower=1)[0]
            return step + dpotrs(factor, (radial * (member @ along)).T, lower=1)[0].T
    return np.zeros(coef.shape)


def _searched(
    gram: np.ndarray, gradient: np.ndarray, coef: np.ndarray, penalty: GroupNorms
) -> tuple[np.ndarray, float]:
    """A step that gains, and what it gains. A group that would pass through zero stops there."""
    direction = _direction(gram, gradient, coef, penalty)
    inward = -penalty.dots(coef * penalty.shape, direction * penalty.shape)
    room = np.divide(penalty.norms(coef) ** 2, inward, out=inward + np.inf, where=inward > 0)
    room, first = np.where(penalty.sparse, room[penalty.groups], np.inf), min(1.0, room.min())
    for length in *_HALVINGS[first < _HALVINGS], *(first * _HALVINGS):
        step = np.where(room <= length, -coef, length * direction)
        curved = np.vdot(step @ gram + penalty.times(step), step) / 2
        if (fall := penalty.fall(coef, gradient, step) - curved) > 0:
            return step, fall
    return np.zeros(coef.shape), 0.0


def minimise_on_support(
    gram: np.ndarray, slope: np.ndarray, coef: np.ndarray, penalty: GroupNorms, enough: float
) -> np.ndarray:
    """The coefficients after steps that end when one gains less than `enough`, and zeroes nothing.

    No group of `coef` is zero. `slope` is minus the gradient of the loss there.
    """
    found, kept = np.zeros(coef.shape), np.arange(len(gram))
    for _ in range(_MOST_STEPS):
        step, fall = _searched(gram, penalty.times(coef) - slope, coef, penalty)
        coef, slope = coef + step, slope - step @ gram
        if not (stays := penalty.support(coef)[0]).all():
            kept, coef, slope = kept[stays], coef[:, stays], slope[:, stays]
            gram, penalty = gram[np.ix_(stays, stays)], penalty.of(stays)
        if not len(kept) or (stays.all() and fall <= enough):
            break
    found[:, kept] = coef
    return found
