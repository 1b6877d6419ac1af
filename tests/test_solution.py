"""The one judge of convergence."""

import numpy as np
import pytest

import fastreg as fr
from fastreg.solvers import Solution, Status
from fastreg.solvers.solution import certify, stack


def fields(**changes):
    given = {"coef": np.ones((1, 2)), "intercept": np.zeros(1), "objectives": np.ones(1)}
    return given | {"solver": "test", "gap": 0.0} | changes


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"gap": 1e-7}, "converged"),
        ({"gap": 1e-7, "shortfall": Status.STALLED}, "converged"),
        ({"gap": 1e-5}, "out of iterations"),
        ({"gap": 1e-5, "shortfall": Status.STALLED}, "stalled"),
        ({"gap": np.nan}, "out of iterations"),
        ({"gap": -1e-15}, "converged"),
        ({"gap": -0.5}, "out of iterations"),
        ({"objectives": np.array([np.nan])}, "limited by rounding"),
        ({"shortfall": Status.SEPARATED}, "separated"),
    ],
)
def test_status(changes, status):
    solution = certify(tol=1e-6, **fields(**changes))
    assert (solution.status, solution.converged) == (status, status == "converged")


@pytest.mark.parametrize("name", ["coef", "intercept"])
def test_coefficients_that_are_not_finite_are_an_error(name):
    with pytest.raises(ValueError, match="overflowed"):
        certify(tol=1, **fields(**{name: np.array([np.nan])}))


def test_each_status_has_its_own_remedy():
    short = [certify(tol=0, **fields(gap=1, shortfall=s)) for s in Status if s != "converged"]
    assert len({solution.explain().partition(". ")[2] for solution in short}) == len(Status) - 1


def test_separation_names_its_columns():
    solution = certify(tol=1, **fields(shortfall=Status.SEPARATED, separating=(1,)))
    assert "column 1:" in solution.explain() and "column 'b':" in solution.explain(["a", "b"])


def test_a_stack_is_as_good_as_its_worst_part():
    good, bad = (certify(tol=0.1, **fields(gap=g, shortfall=Status.STALLED)) for g in (0.01, 0.5))
    assert stack([good, good]).converged
    both = stack([good, bad])
    assert (both.status, both.gap, both.coef.shape) == ("stalled", 0.5, (2, 2))


def test_a_solution_made_by_hand_has_a_status():
    assert Solution(**fields(converged=False)).status == "out of iterations"


@pytest.mark.parametrize(
    "model",
    [
        fr.PoissonRegressor(max_iter=1),
        fr.SGDRegressor(max_iter=1),
        fr.RidgeCV([1e3, 1e4]),
        fr.GeneralizedLinearRegressorCV(family="poisson", max_iter=1, n_alphas=2, cv=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_warning_points_at_the_line_that_called(model, rng):
    X = rng.normal(size=(100, 3))
    with pytest.warns(UserWarning, match="max_iter|edge") as caught:
        model.fit(X, rng.poisson(np.exp(X.sum(axis=1))))
    assert {warning.filename for warning in caught} == {__file__}
