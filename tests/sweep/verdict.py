"""Whether a fit tells the truth about itself."""

import warnings
from fractions import Fraction

import numpy as np
from sklearn.exceptions import ConvergenceWarning


def margins(X, coef, intercept):
    """`X @ coef + intercept` in long double, for one row of coefficients.

    The first row's margin is exact and the others are taken from it, so that a column far from
    zero costs no digits.
    """
    first = sum(Fraction(x) * Fraction(c) for x, c in zip(X[0], coef, strict=True) if c)
    first += Fraction(float(intercept))
    high = float(first)
    start = np.longdouble(high) + float(first - Fraction(high))
    return start + (X.astype(np.longdouble) - X[0]) @ coef.astype(np.longdouble)


def fit_and_listen(fit, *arguments, **options):
    """What `fit` returns, and whether it gave a ConvergenceWarning. Other warnings are errors."""
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*at the edge of its grid")
        warnings.simplefilter("always", ConvergenceWarning)
        return fit(*arguments, **options), bool(heard)


def judge(solution, warned, reached, rival, *, tol, floor=0.0, beyond_doubles=False, digits=7):
    """Fails unless the Solution and the warning are true, and the fit is at its optimum.

    `reached` is the objective of the returned coefficients, and `rival` the least that the oracle
    found at a point held in doubles. Compute both from `margins`. Objectives within `floor` of
    each other count as equal, which matters for exact fits. The reported objective must have
    `digits` right. `beyond_doubles` allows the status "limited by rounding".
    """
    assert np.isfinite(solution.coef).all() and np.isfinite(solution.intercept).all()
    assert warned != solution.converged, f"warned={warned}, but the status is {solution.status}"
    excess = float(reached - rival - floor) / max(float(rival), floor, 1e-300) - 1e-13
    if solution.gap_is_bound:
        assert excess <= solution.gap * 1.001, "the gap is no bound"
    if not (beyond_doubles and solution.status == "limited by rounding"):
        assert excess <= tol, f"above the optimum, with the status {solution.status}"
        assert solution.converged, f"at its optimum, but {solution.explain()}"
        error = abs(solution.objective - reached)
        assert error <= 10.0**-digits * reached + floor, "the objective is not that of coef"
