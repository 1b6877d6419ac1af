"""The group lasso (Yuan and Lin 2006) with a ridge. A group spans every row of the coefficients."""

import numpy as np

from fastreg.solvers.penalties.base import Penalty


class GroupNorms(Penalty):
    """`l2 @ params**2 / 2`, plus the norm of `l1 * params` in each group of columns.

    With one row, and a group for each column, that is the elastic net. Its minimisers are in
    `elastic_net.block_descent`, so it has no `prox`.
    """

    def __init__(self, l1: np.ndarray, l2: np.ndarray, groups: np.ndarray) -> None:
        """`groups` has the number of each column's group."""
        super().__init__(l2, l1 > 0, (l1 == 0) & (l2 == 0))
        self.l1, self.l2, self.groups = l1, l2, groups
        # l1 is a radius for each group times a shape of at most 1, whose squares cannot overflow.
        self.radius = np.zeros(groups.max(initial=0) + 1)
        np.maximum.at(self.radius, groups, l1)
        self.shape = _ratio(l1, self.radius[groups])
        self._per_shape = _ratio(np.ones(len(l1)), self.shape)

    def of(self, columns: np.ndarray, alpha: float = 1.0) -> "GroupNorms":
        """The penalty of some columns, times `alpha`."""
        groups = np.unique(self.groups[columns], return_inverse=True)[1]
        return GroupNorms(alpha * self.l1[columns], alpha * self.l2[columns], groups)

    def scaled(self, alpha: float) -> "GroupNorms":
        return GroupNorms(alpha * self.l1, alpha * self.l2, self.groups)

    def dots(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The sum of their products in each group."""
        return np.bincount(self.groups, (first * second).sum(axis=0), len(self.radius))

    def norms(self, params: np.ndarray) -> np.ndarray:
        """Of `shape * params`, in each group."""
        return np.sqrt(self.dots(shaped := params * self.shape, shaped))

    @np.errstate(over="ignore")
    def pressure(self, slope: np.ndarray) -> np.ndarray:
        """Each group's `slope`, over the most that its kink withstands. 0 where there is none."""
        return _ratio(np.sqrt(self.dots(shaped := slope * self._per_shape, shaped)), self.radius)

    def value(self, params: np.ndarray) -> float:
        return float(self.radius @ self.norms(params) + np.vdot(params * self.l2, params) / 2)

    def feasible_share(self, dual: np.ndarray, origin: np.ndarray, noise: np.ndarray) -> float:
        beyond_noise = np.maximum(np.abs(dual) - noise, 0.0) * (self.l2 == 0)
        return 1 / max(1.0, self.pressure(beyond_noise).max())

    def conjugate(self, dual: np.ndarray, origin: np.ndarray, noise: np.ndarray) -> float:
        """A bound, exact at the optimum: the norms take what they can of `dual`, l2 the rest."""
        norms, unmet = self.norms(origin), dual - self.l2 * origin
        slope = self.l1 * _ratio(self.shape * origin, norms[self.groups])  # of the norms
        unmet += np.clip(slope - unmet, -noise, noise)
        taken = unmet * self.sparse / np.maximum(self.pressure(unmet), 1.0)[self.groups]
        of_norms, miss = np.abs(self.radius * norms - self.dots(taken, origin)).sum(), unmet - taken
        return float(of_norms + np.vdot(_ratio(miss, self.l2), miss) / 2)

    def fall(self, params: np.ndarray, gradient: np.ndarray, step: np.ndarray) -> float:
        of_squares = self.dots((2 * params + step) * self.shape, step * self.shape)
        of_norms = _ratio(of_squares, self.norms(params) + self.norms(params + step))
        return float(-np.vdot(gradient, step) - self.radius @ of_norms)

    def support(self, params: np.ndarray) -> np.ndarray:
        used = np.bincount(self.groups, params.any(axis=0) & self.sparse) > 0
        return np.tile(used[self.groups] | ~self.sparse, (len(params), 1))

    def violation(self, params: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        beyond = 1 - 1 / np.maximum(self.pressure(gradient), 1.0)
        return np.where(self.support(params), 0.0, np.abs(gradient) * beyond[self.groups])


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """`above / below`, or 0 where nothing is below."""
    return np.divide(above, below, out=np.zeros(above.shape), where=below > 0)
