"""A model with s() and re() as dense matrices, and REML by its definition."""

import numpy as np
import pandas as pd
from scipy.interpolate import BSpline
from scipy.linalg import block_diag, null_space


def curve(x, k, weight, cyclic=False, by=None):
    """The columns of a P-spline under its constraint, and their penalty."""
    low, high = x[weight > 0].min(), x[weight > 0].max()
    pieces = k if cyclic else k - 3
    knots = low + (high - low) / pieces * np.arange(-3, pieces + 4)
    basis = BSpline(knots, np.eye(k)[np.arange(pieces + 3) % k], 3)(x)
    second = np.diff(np.eye(k)[np.arange(k + 2 * cyclic) % k], 2, axis=0)
    if by is not None and by.dtype.kind == "f":
        return basis * by[:, None], second.T @ second
    parts = [basis] if by is None else [basis * (by == own)[:, None] for own in np.unique(by)]
    frees = [null_space((weight @ part)[None]) for part in parts]
    columns = np.hstack([part @ free for part, free in zip(parts, frees, strict=True)])
    return columns, block_diag(*(free.T @ second.T @ second @ free for free in frees))


def levels(labels):
    dummies = pd.get_dummies(labels).to_numpy(float)
    return dummies, np.eye(dummies.shape[1])


def diagonalised(columns, penalty):
    """The same term with a diagonal penalty, so that a huge strength leaves its line free."""
    values, vectors = np.linalg.eigh(penalty)
    return columns @ vectors, np.diag(values * (values > 1e-10))


class Oracle:
    """`fixed` has the unpenalised columns, or those under a `ridge`. `terms` are by name."""

    def __init__(self, fixed, terms, family, y, weight, offset=0.0, ridge=0.0):
        self.family, self.y, self.weight, self.offset = family, y, weight, offset
        terms = {name: diagonalised(*term) for name, term in terms.items()}
        self.terms, self.ridge = terms, np.zeros(fixed.shape[1]) + ridge
        self.X = np.hstack([fixed, *(columns for columns, _ in terms.values())])
        self.ends = np.cumsum([fixed.shape[1], *(len(own) for _, own in terms.values())])
        self.ranks = np.array([np.linalg.matrix_rank(own) for _, own in terms.values()])
        self.n = np.count_nonzero(weight)

    def penalty(self, strengths):
        scaled = (
            strength * own
            for strength, (_, own) in zip(strengths, self.terms.values(), strict=True)
        )
        return block_diag(np.diag(self.ridge), *scaled)

    def working(self, margins):
        """The weights and the response of Fisher's scoring."""
        information = self.family.information(margins)
        slope = self.family.derivatives(self.y, margins)[1]
        return self.weight * information, margins - self.offset - slope / information

    def solve(self, margins, strengths):
        """The working model's coefficients, and its penalised Hessian."""
        w, z = self.working(margins)
        hessian = self.X.T * w @ self.X + self.penalty(strengths)
        return np.linalg.solve(hessian, self.X.T @ (w * z)), hessian

    def criterion(self, margins, strengths):
        """Twice the negative restricted log-likelihood of the working model, less a constant."""
        (w, z), (coef, hessian) = self.working(margins), self.solve(margins, strengths)
        misfit = w @ (z - self.X @ coef) ** 2 + coef @ self.penalty(strengths) @ coef
        if self.family.has_dispersion:
            n_free = self.X.shape[1] - self.ranks.sum() - np.count_nonzero(self.ridge)
            misfit = (self.n - n_free) * np.log(misfit)
        return misfit + np.linalg.slogdet(hessian)[1] - self.ranks @ np.log(strengths)

    def covariance(self, margins, strengths):
        """The Bayesian one, and the effective degrees of freedom of each column."""
        (w, z), (coef, hessian) = self.working(margins), self.solve(margins, strengths)
        edf = np.linalg.solve(hessian, self.X.T * w @ self.X).diagonal()
        dispersion = w @ (z - self.X @ coef) ** 2 / (self.n - edf.sum())
        return np.linalg.inv(hessian) * (dispersion if self.family.has_dispersion else 1), edf

    def judge(self, model, margins):
        """Fails unless the margins are optimal under the strengths, and those under the margins."""
        strengths = np.array([model.smoothing_[name] for name in self.terms])
        covariance, edf = self.covariance(margins, strengths)
        errors = np.sqrt((self.X @ covariance * self.X).sum(axis=1))
        miss = self.X @ self.solve(margins, strengths)[0] + self.offset - margins
        assert (np.abs(miss) <= 2e-3 * errors + 1e-9).all()
        own = np.add.reduceat(edf, self.ends[:-1])
        np.testing.assert_allclose([model.edf_[name] for name in self.terms], own, atol=2e-3)
        reached = self.criterion(margins, strengths)
        for change in np.vstack([np.eye(len(own)) * size for size in (-0.3, -0.02, 0.02, 0.3)]):
            assert self.criterion(margins, strengths * np.exp(change)) >= reached - 3e-5
