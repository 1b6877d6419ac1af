"""A user's Penalty, as the solvers need it: in units of the summed loss, with a free intercept."""

import numpy as np

from fastreg.solvers.penalties.base import Penalty

_AGREEMENT = 1e-6  # between the methods, relative to the values that they give


def require_sound(penalty: Penalty, n_features: int) -> None:
    """Raise unless it suits these features, and its methods agree at one trial point.

    A wrong `conjugate` would certify any point, and a wrong `prox` leads to the wrong one.
    """
    name = type(penalty).__name__
    if {np.shape(part) for part in (penalty.diagonal, penalty.sparse, penalty.free)} != {
        (n_features,)
    }:
        raise ValueError(
            f"`diagonal`, `sparse` and `free` of {name} must each have an entry for each of the "
            f"{n_features} features, and none for the intercept."
        )
    if penalty.bounded.any():
        raise ValueError(f"{name} has a box, which only the elastic net takes. Leave it out.")
    trial, no_noise = 2 * np.cos(np.arange(1.0, n_features + 1))[None], np.zeros(n_features)
    size = penalty.value(trial) - penalty.value(0 * trial)
    length = np.vdot(trial, trial) / (4 * size) if size > 0 else 1.0
    point, allowed = penalty.prox(trial.copy(), length), _AGREEMENT * abs(size) + 1e-12 / length
    dual = (trial - point) / length + penalty.times(point)  # a subgradient at the point
    for moved in 0.99 * point, 1.01 * point, 0.99 * point + 0.01 * trial:
        if (
            not penalty.value(moved) - penalty.value(point)
            >= np.vdot(dual, moved - point) - allowed
        ):
            raise ValueError(f"The `value` of {name} disagrees with its `prox` or its `times`.")
    is_tight = abs(penalty.conjugate(dual, point, no_noise)) <= allowed
    if not (is_tight and penalty.conjugate(0 * trial, trial, no_noise) >= size - allowed):
        raise ValueError(
            f"The `conjugate` of {name} disagrees with its `value`. It is taken about `origin`: "
            "0 where `dual` is the penalty's slope there, and above 0 elsewhere."
        )


def _with_intercept(features: np.ndarray, intercept: np.ndarray | float) -> np.ndarray:
    out = np.empty((*features.shape[:-1], features.shape[-1] + 1), features.dtype)
    out[..., :-1], out[..., -1] = features, intercept
    return out


class OwnPenalty(Penalty):
    """`factor` times a penalty of all the columns but the last."""

    def __init__(self, own: Penalty, factor: float) -> None:
        self._own, self._factor = own, factor
        super().__init__(
            np.append(factor * own.diagonal, 0.0),
            np.append(own.sparse, False),
            np.append(own.free, True),
        )

    def _own_terms(
        self, dual: np.ndarray, origin: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        return dual[:, :-1] / self._factor, origin[:, :-1], noise[:-1] / self._factor

    def value(self, params: np.ndarray) -> float:
        return self._factor * float(self._own.value(params[:, :-1]))

    def conjugate(self, dual: np.ndarray, origin: np.ndarray, noise: np.ndarray) -> float:
        return self._factor * self._own.conjugate(*self._own_terms(dual, origin, noise))

    def feasible_share(self, dual: np.ndarray, origin: np.ndarray, noise: np.ndarray) -> float:
        return self._own.feasible_share(*self._own_terms(dual, origin, noise))

    def prox(self, params: np.ndarray, length: float) -> np.ndarray:
        shrunk = self._own.prox(params[:, :-1].copy(), length * self._factor)
        return _with_intercept(shrunk, params[:, -1])

    def times(self, directions: np.ndarray) -> np.ndarray:
        return _with_intercept(self._factor * self._own.times(directions[..., :-1]), 0.0)

    def add_to_hessian(self, matrix: np.ndarray, chosen: np.ndarray) -> None:
        features = np.flatnonzero(chosen.nonzero()[1] < chosen.shape[1] - 1)
        self._own.add_to_hessian(own := np.zeros((len(features),) * 2), chosen[:, :-1])
        matrix[np.ix_(features, features)] += self._factor * own

    def support(self, params: np.ndarray) -> np.ndarray:
        return _with_intercept(self._own.support(params[:, :-1]), True)
