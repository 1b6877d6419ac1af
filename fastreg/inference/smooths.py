"""The Fit of a model with `s` or `re` terms. Its covariance is that of the Posterior."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from fastreg.data.design.coding import Coding
from fastreg.data.source import Source
from fastreg.inference.bread import Bread
from fastreg.inference.fit import Fit
from fastreg.inference.least_squares import normal_figures
from fastreg.inference.likelihood import likelihood_figures
from fastreg.messages import escaped
from fastreg.solvers.glm.null import null_loss
from fastreg.solvers.losses import Family, Loss
from fastreg.solvers.losses.likelihoods import dispersion_and_likelihood
from fastreg.solvers.smooth.fit import SmoothFit
from fastreg.solvers.smooth.posterior import Posterior
from fastreg.solvers.solution import Solution
from fastreg.solvers.statistics.centring import Centring
from fastreg.solvers.statistics.measuring import measure
from fastreg.solvers.statistics.moments import Moments

_NEARLY_FULL = 0.9  # of a curve's coefficients


def least_squares_figures(fit: SmoothFit, data: Source | Moments, centred: bool) -> dict[str, Any]:
    """The figures of a Summary. They take a pass over the y of a Source."""
    moments = data if isinstance(data, Moments) else measure(data.targets())
    total, posterior = moments.centring(centred).y_squares[0], fit.posterior
    n, edf = posterior.n_observations, min(posterior.edf, posterior.n_observations - 1e-6)
    return normal_figures(2 * fit.value, total, n, edf, moments.log_weight / 2, centred)


def glm_figures(fit: SmoothFit, source: Source, loss: Loss) -> dict[str, Any]:
    """Likewise, for a Family or the logistic loss."""
    posterior = fit.posterior
    log_likelihood: float | None = -fit.value
    if isinstance(loss, Family):
        sums = posterior.n_observations, posterior.edf, fit.value, fit.pearson
        log_likelihood = dispersion_and_likelihood(source, loss, *sums, counts=False)[1]
    deviances = 2 * fit.value, 2 * float(null_loss(loss, source)[1])
    return likelihood_figures(loss, *deviances, log_likelihood, posterior.edf, posterior.dispersion)


class _PosteriorBread(Bread):
    """For the coefficients of some `features`. Its matrices are made when they are read."""

    def __init__(self, posterior: Posterior, features: np.ndarray) -> None:
        self._posterior, self._features = posterior, features
        self.rank, p = len(posterior.root), len(features)
        self.undetermined = np.zeros(posterior.has_intercept + p, bool)  # such features are held
        self.shift, self.mean = np.zeros(p), posterior.shift[features]
        self.centring = Centring.of(posterior.weight, self.mean, np.zeros(p), p, True)

    @cached_property
    def whitener(self) -> np.ndarray:
        own = self._posterior.features
        if not np.isin(self._features, own).all():
            raise ValueError(
                "This needs the covariance of all the coefficients, which a category with so many "
                "levels does not keep. `table()` has the interval of each level."
            )
        return self._posterior.root[:, np.append(own.searchsorted(self._features), -1)]

    def in_whitened(self, functions: np.ndarray) -> np.ndarray:
        assert not len(functions), "only robust errors and undetermined features need this"
        return np.zeros((0, self.rank))

    @cached_property
    def combinations(self) -> np.ndarray:  # type: ignore[override]
        slopes, intercept = np.eye(self.whitener.shape[1])[:-1], np.append(-self.mean, 1.0)
        return np.vstack([intercept, slopes]) if self._posterior.has_intercept else slopes

    @cached_property
    def inverse(self) -> np.ndarray:
        moves = self.whitener @ self.combinations.T
        return moves.T @ moves


def term_notes(
    posterior: Posterior, coding: Coding, edf: Mapping[str, float], strengths: Mapping[str, float]
) -> tuple[str, ...]:
    """A line for each term that has no rows in a Summary."""
    notes = []
    for j, span in enumerate(coding.columns):
        if (name := coding.name(j)) not in strengths and span.start in posterior.features:
            continue
        line = f"{escaped(name)}: {edf[name]:,.2f} effective degrees of freedom"
        if j in coding.levels:
            line += f" for {span.stop - span.start:,} levels"
        if j in coding.levels and name in strengths:
            line += f", standard deviation {(posterior.dispersion / strengths[name]) ** 0.5:.4g}"
        elif j in coding.products:
            *cells, k = coding.products[j].shape
            if edf[name] > _NEARLY_FULL * (k - 1) * np.prod(cells):
                line += ". A larger k may fit better"
        notes.append(line)
    return (*notes, "Errors are Bayesian, and take the penalties' strengths as known.")


def smooth_fit(
    posterior: Posterior, solution: Solution, loss: Loss | None, features: np.ndarray | None
) -> Fit:
    """The Fit of these features' coefficients, or of all. It has no rows."""
    assert posterior.figures is not None
    features = np.arange(len(posterior.shift)) if features is None else features
    separated = np.flatnonzero(np.isin(features, solution.separating)) + posterior.has_intercept
    return Fit(
        coef=solution.coef[0, features],
        intercept=solution.intercept[0],
        bread=_PosteriorBread(posterior, features),
        loss=loss,
        dispersion=posterior.dispersion,
        n_observations=posterior.n_observations,
        n_parameters=posterior.edf,
        rows=None,
        weight=posterior.weight,
        value=np.nan,
        figures=posterior.figures,
        separated=separated.tolist(),
    )
