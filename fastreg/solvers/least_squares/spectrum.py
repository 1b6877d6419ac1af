"""Ridge at every strength: minimise `|y - X coef|^2 + alpha * ridge @ coef**2` for many alphas.

One decomposition diagonalises Gram matrix and penalty alike (Demmler and Reinsch, 1975).
Where the problem is well conditioned that is a plain eigendecomposition. Otherwise the `Factor` at
the weakest penalty whitens the problem first, and an SVD of the whitened penalty finishes it. This
copes with columns in any units, dependent columns and unpenalised ones.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastreg.data.source import Source
from fastreg.solvers import choose
from fastreg.solvers.least_squares.fit import solve_least_squares
from fastreg.solvers.least_squares.normal_equations import factorise
from fastreg.solvers.linalg.factor import Factor
from fastreg.solvers.objective import Objective
from fastreg.solvers.statistics.moments import Moments

_MOST_SPREAD = 1e6  # of the eigenvalues; the smallest then keeps ten digits


class Spectrum(NamedTuple):
    """`inv(gram + ratio * diag(ridge)) = directions.T @ diag(gains(ratio)) @ directions`."""

    directions: np.ndarray  # (d, p)
    curvature: np.ndarray  # (d,), of the Gram matrix along each
    penalty: np.ndarray  # (d,), of the ridge

    def gains(self, ratios: np.ndarray) -> np.ndarray:
        """The factor on each of the d coordinates, as (d, ratios), for ratios of at least 1."""
        return 1 / (self.curvature[:, None] + np.outer(self.penalty, ratios))

    def solve(self, rows: np.ndarray, ratios: np.ndarray) -> np.ndarray:
        """Each of k rows times each inverse, as (k, ratios, p)."""
        scaled = (rows @ self.directions.T)[:, None] * self.gains(ratios).T
        flat = scaled.reshape(len(rows) * len(ratios), len(self.directions)) @ self.directions
        return flat.reshape(len(rows), len(ratios), -1)

    def solve_each(self, ratios: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Each row times the inverse at its own ratio, or at the one for all."""
        return (rows @ self.directions.T * self.gains(ratios).T) @ self.directions

    def inverse_diagonals(self, ratios: np.ndarray) -> np.ndarray:
        """The diagonal of each inverse, as (ratios, p)."""
        return self.gains(ratios).T @ self.directions**2

    def completed(self, ridge: np.ndarray) -> "Spectrum":
        """The Spectrum with the penalised columns too that were left out for being constant."""
        absent = np.flatnonzero(~self.directions.any(axis=0) & (ridge > 0))
        extra = (absent[:, None] == np.arange(len(ridge))) / np.sqrt(ridge[absent, None])
        return Spectrum(
            np.vstack([self.directions, extra]),
            np.append(self.curvature, np.zeros(len(absent))),
            np.append(self.penalty, np.ones(len(absent))),
        )


def keeps_digits(least: float, largest: float) -> bool:
    """Whether rotations in doubles resolve eigenvalues of this range, under a ridge of 1."""
    return bool(largest / _MOST_SPREAD < least + 1)


def plain_spectrum(gram: np.ndarray, ridge: np.ndarray, live: np.ndarray) -> Spectrum | None:
    """That of the `live` columns, if an eigendecomposition keeps enough digits."""
    with np.errstate(all="ignore"):
        diagonal = gram.diagonal()[live] / ridge[live]
    if live.any() and keeps_digits(diagonal.min(), diagonal.max()):
        unit = ridge[live] ** -0.5
        scaled = (gram if live.all() else gram[np.ix_(live, live)]) * unit
        curvature, rotation = np.linalg.eigh(np.multiply(scaled, unit[:, None], out=scaled))
        if keeps_digits(curvature[0], curvature[-1]):
            directions = np.zeros((len(ridge), len(unit)))
            directions[live] = np.multiply(rotation, unit[:, None], out=rotation)
            return Spectrum(directions.T, curvature, np.ones(len(unit)))
    return None


def diagonalise(gram: np.ndarray, ridge: np.ndarray, live: np.ndarray, factor: Factor) -> Spectrum:
    """The Spectrum, from the `factor` of `gram + diag(ridge)` over the `live` columns."""
    if spectrum := plain_spectrum(gram, ridge, live):
        return spectrum
    whitened = factor.pseudo_inverse_root()
    rotation, singular, _ = np.linalg.svd(whitened * np.sqrt(ridge), full_matrices=False)
    return Spectrum(rotation.T @ whitened, (1 - singular**2).clip(0), singular**2)


def ridge_spectrum(moments: Moments, objective: Objective, factor: Factor) -> Spectrum:
    centring, p = moments.centring(objective.fit_intercept), moments.n_features
    gram = moments.gram(objective.fit_intercept)[0, :p, :p]
    ridge = objective.strengths(centring.variance, moments.weight).l2
    return diagonalise(gram, ridge, centring.live, factor)


def at_strength(objective: Objective, alpha: float) -> Objective:
    return replace(objective, l2=objective.l2 * alpha)


def ridge_path(
    data: Source | Moments, objective: Objective, alphas: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """coef (k, alphas, p) and intercept (k, alphas), where each alpha multiplies `objective.l2`."""
    p, k = data.n_features, data.n_targets
    coef, intercept = np.empty((k, len(alphas), p)), np.zeros((k, len(alphas)))
    shared = np.zeros(len(alphas), bool)
    if isinstance(data, Moments) and np.count_nonzero(alphas) > choose.FEW_ALPHAS:
        shared = alphas > 0
        least = alphas[shared].min()
        weakest = at_strength(objective, least)
        spectrum = ridge_spectrum(data, weakest, factorise(data, weakest))
        slopes = data.products(objective.fit_intercept).xy[0]
        coef[:, shared] = spectrum.solve(slopes, alphas[shared] / least)
        if objective.fit_intercept:
            intercept[:, shared] = data.mean[p:, None] - coef[:, shared] @ data.mean[:p]
    for a in np.flatnonzero(~shared):
        solution = solve_least_squares(data, at_strength(objective, alphas[a]))
        coef[:, a], intercept[:, a] = solution.coef, solution.intercept
    return coef, intercept
