"""Least squares and ridge from Moments: minimise `|y - X coef|^2 + ridge @ coef**2`.

The normal equations `(X'X + diag(ridge)) coef = X'y` are solved by iterative refinement with
double-double residuals (Wilkinson, Rounding Errors in Algebraic Processes, 1963). That makes the
coefficients as accurate as the moments are, whichever factorisation supplies the steps. The gap is
the Newton decrement at the coefficients as they are rounded to doubles.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastreg.data.source import Source
from fastreg.kernels.twofold import add_scaled
from fastreg.solvers import choose
from fastreg.solvers.least_squares.certificate import CentredFit, conclude
from fastreg.solvers.linalg.factor import Factor, rounding_noise
from fastreg.solvers.linalg.twofold import EPS, plus, widened
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Solution
from fastreg.solvers.statistics.level_sums import commonest_levels
from fastreg.solvers.statistics.measuring import measure
from fastreg.solvers.statistics.moments import Moments, Products
from fastreg.solvers.statistics.tangle import Tangle

_MOST_STEPS = 8


def factorise(moments: Moments, objective: Objective, n_jobs: int | None = 1) -> Factor:
    centring, p = moments.centring(objective.fit_intercept), moments.n_features
    ridge = objective.strengths(centring.variance, moments.weight).l2
    # A penalty decides between columns that differ only by their rounding, so none is dropped.
    offset = np.where(ridge > 0, 0.0, moments.weight * moments.mean[:p] ** 2)
    gram = moments.gram(objective.fit_intercept)
    noise = rounding_noise(gram[0].diagonal()[:p], offset, moments.refined)
    return Factor(
        gram,
        ridge,
        centring.live,
        noise,
        n_jobs,
        commonest_levels(moments.coding, moments.twofold_mean),
    )


def measure_and_factorise(
    source: Source,
    build: Callable[[Moments], Factor],
    serves: Callable[[Factor], bool] = lambda factor: False,
) -> tuple[Moments, Factor]:
    """Moments and their factor. One factorisation both checks and solves.

    The rows are read again unless the first factor's only weak columns are levels that add up to 1,
    whose moments are exact, or unless it `serves` all the same.
    """
    accepted = None

    def suffices(first: Moments) -> bool:
        nonlocal accepted
        if (factor := build(first)).is_as_expected or serves(factor):
            accepted = factor
        return accepted is not None

    moments = measure(source, suffices)
    return moments, accepted or build(moments)


def untangled(coef: np.ndarray, tangle: Tangle, ridge: np.ndarray) -> np.ndarray:
    """`coef`, with the least `ridge` that the Tangle's dependences allow. Centred margins stay."""
    coef = coef.copy()
    if (ridge := ridge[own := tangle.columns]).any():
        scale = np.sqrt(np.where(ridge > 0, ridge, 1e-8 * ridge[ridge > 0].min()))
        factor = factorise(tangle.moments, Objective(fit_intercept=tangle.fit_intercept))
        coef[:, own] += factor.without_null(coef[:, own], scale)
    return coef


def _tie_breaker(objective: Objective, variance: np.ndarray) -> np.ndarray:
    """The units of the least norm. They follow a penalty that is too weak to show in the sums."""
    factors = objective.factors_for(len(variance))
    if not (objective.l2 and factors.any()):
        return objective.scale(variance)
    return objective.scale(variance) * np.sqrt(np.maximum(factors / factors.max(), 1e-8))


def _in_doubles(
    products: Products, ridge: np.ndarray, solve: Callable[[np.ndarray], np.ndarray]
) -> CentredFit:
    """The fit of well-conditioned sums in plain doubles, where more digits would be only noise.

    One step of refinement makes the solve as stable as those sums are (Skeel, 1980). The gap is
    that from before the step.
    """
    coef = solve(products.xy[0])
    slope, squares = products.residuals_in_doubles(coef)
    slope += (pull := ridge * coef)
    value, step = np.maximum(squares, 0.0) + np.vecdot(pull, coef), solve(slope)
    return CentredFit(coef - step, value, np.abs(np.vecdot(slope, step)))


def solve_moments(
    moments: Moments, objective: Objective, factor: Factor, method: str, n_passes: int
) -> Solution:
    centring = moments.centring(objective.fit_intercept)
    ridge = objective.strengths(centring.variance, moments.weight).l2
    products = moments.products(objective.fit_intercept)
    whitened = factor.pseudo_inverse_root() if method == "svd" else None

    def inverse(rows: np.ndarray) -> np.ndarray:
        if whitened is not None:
            return rows @ whitened.T @ whitened
        is_rough = factor.n_weak > _MOST_STEPS * len(rows) and factor.is_roughly_inverted
        return factor.preconditioner.solve(rows) if is_rough else factor.solve(rows)

    # Rough sums cannot tell a dependent column from a nearly dependent one.
    solve = factor.steadied(inverse) if moments.refined or factor.is_as_expected else inverse

    def newton(coef: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The step from double-double `coef`, what it gains, and the squared residuals there."""
        if coef[0].size * moments.n_features <= choose.FEW_PRODUCTS:
            slope, squares = products.few_residuals(coef)
            slope[0] = (slope[0] + ridge * coef[0]) + (slope[1] + ridge * coef[1])
        else:
            slope, (squares, _) = products.residuals(coef)
            add_scaled(ridge, coef, slope)
        step = solve(slope[0])
        return -step, np.abs(np.einsum("tj,tj->t", slope[0], step)), squares

    concluded = partial(
        conclude,
        centring=centring,
        objective=objective,
        centre=moments.twofold_mean,
        solver=method,
        n_passes=n_passes,
        rank=factor.rank,
    )
    has_more_digits = moments.refined or products.gram[1].any()
    dear = products.xy[0].size * moments.n_features > choose.MANY_PRODUCTS
    if factor.well_conditioned and (dear or not has_more_digits):
        return concluded(_in_doubles(products, ridge, solve))

    coef, previous = widened(solve(products.xy[0])), np.full(moments.n_targets, np.inf)
    for _ in range(_MOST_STEPS):
        step, gain = newton(coef)[:2]
        coef = plus(coef, step)
        is_settled = (np.abs(step) <= EPS**1.25 * np.abs(coef[0])).all()
        if factor.well_conditioned or is_settled or (gain >= previous / 4).all():
            break
        previous = gain
    if not factor.well_conditioned:
        coef = plus(coef, factor.without_null(coef[0], _tie_breaker(objective, centring.variance)))

    rounded_off, coef[1] = coef[1].copy(), 0.0
    excess, squares = newton(coef)[1:]
    squares[squares < EPS**2 * products.yy[0]] = 0.0  # the rounding of double-double sums
    if not (moments.refined or factor.well_conditioned):  # the rounding of the sums moves the slope
        excess += EPS**2 * (coef[0] ** 2 @ centring.squares) * factor.inverse_trace()
    value = squares + (ridge * coef[0] * coef[0]).sum(1)
    return concluded(CentredFit(coef[0].copy(), value, excess), rounded_off=rounded_off)
