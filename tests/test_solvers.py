"""The functional API: every solver reaches the same minimum of an Objective as SciPy does."""

from dataclasses import fields

import numpy as np
import pytest
from scipy.optimize import minimize

from fastreg import solvers
from fastreg.solvers import Objective, as_source
from fastreg.solvers.penalties.elastic_net import ElasticNet
from fastreg.solvers.takes import require_taken

LOSSES = {
    "squared_error": lambda y, margin: (y - margin) ** 2 / 2,
    "log_loss": lambda y, margin: np.logaddexp(0, margin) - y * margin,
}


@pytest.mark.parametrize("averaged", [False, True])
@pytest.mark.parametrize(
    ("solver", "loss", "l1", "accuracy"),
    [
        ("solve_least_squares", "squared_error", 0.0, 1e-7),
        ("solve_elastic_net", "squared_error", 0.02, 1e-7),
        ("solve_logistic", "log_loss", 0.02, 1e-7),
        ("solve_sgd", "squared_error", 0.02, 1e-2),
        ("solve_sgd", "log_loss", 0.02, 1e-2),
    ],
)
def test_the_minimum_is_that_of_the_written_objective(solver, loss, l1, accuracy, averaged, rng):
    X, weight = rng.normal(size=(2000, 3)), rng.integers(4, size=2000) * 1.0
    y = (X @ [1, -2, 0.5] + rng.logistic(size=2000) > 1) * 1.0
    total = weight.sum()
    l1, l2 = np.array([l1, 0.3]) * (1 if averaged else total)

    def value(params):
        coef, summed = params[1:], weight @ LOSSES[loss](y, X @ params[1:] + params[0])
        return 3 * summed / (total if averaged else 1) + l1 * abs(coef).sum() + l2 / 2 * coef @ coef

    objective = Objective(loss=loss, loss_weight=3, averaged=averaged, l1=l1, l2=l2)
    solution = getattr(solvers, solver)(as_source(X, y, weight), objective)
    best = minimize(value, np.ones(4), method="Powell", tol=1e-12).fun
    assert value(np.append(solution.intercept, solution.coef)) == pytest.approx(best, accuracy)
    assert solution.converged and solution.objective == pytest.approx(best, 5 * accuracy)


@pytest.mark.parametrize(
    ("solver", "terms", "message"),
    [
        ("solve_least_squares", {"l1": 1}, "l1"),
        ("solve_elastic_net", {"loss": "log_loss"}, "squared_error"),
        ("solve_logistic", {"loss": "log_loss", "positive": True}, "positive"),
        ("solve_logistic", {"loss": "log_loss"}, "class numbers"),
        ("solve_sgd", {"loss": "hinge"}, "class numbers"),
        ("solve_sgd", {"loss": "huber"}, "huber"),
        ("solve_sgd", {"standardize": True}, "standardize"),
    ],
)
def test_what_a_solver_cannot_minimise_is_refused(solver, terms, message):
    with pytest.raises(ValueError, match=message):
        getattr(solvers, solver)(as_source(np.eye(3), [0, 1, 5]), Objective(**terms))


@pytest.mark.parametrize(
    ("solver", "terms", "options"),
    [
        (solvers.solve_elastic_net, {"l1": 9.0}, {"max_iter": 0}),
        (solvers.solve_glm, {"loss": "poisson"}, {"max_iter": 0}),
        (solvers.solve_logistic, {"loss": "log_loss"}, {"max_iter": 0, "n_classes": 3}),
        (solvers.solve_sgd, {}, {"max_iter": 1, "batch_size": None}),
    ],
)
def test_a_solver_starts_from_a_solution(solver, terms, options, rng):
    X = rng.normal(size=(300, 4)) @ rng.normal(size=(4, 4))
    y = np.digitize(X[:, 0] + rng.normal(size=300), [-1, 1])
    source, objective = as_source(X, y), Objective(l2=1.0, **terms)
    best = solver(source, objective, **options | {"max_iter": 100})
    warm, cold = (solver(source, objective, start=start, **options) for start in (best, None))
    assert warm.objective <= best.objective * (1 + 1e-9) < cold.objective
    with pytest.raises(ValueError, match="shape"):
        solver(as_source(X[:, :3], y), objective, start=best, **options)


OPTIONS = {"l1": 1, "factors": [1], "standardize": True, "positive": True, "lower": 0, "upper": 0}
OPTIONS |= {"groups": [0], "own_penalty": ElasticNet(np.zeros(1), np.ones(1))}


@pytest.mark.parametrize("name", OPTIONS)
def test_an_option_is_refused_unless_it_is_listed(name):
    listed = "bounds" if name in ("lower", "upper") else name
    others = {*OPTIONS, "bounds"} - {listed}
    require_taken("Mine", [listed], None, Objective(**{name: OPTIONS[name]}))
    with pytest.raises(ValueError, match=f"Mine takes no .*{name}"):
        require_taken("Mine", others, None, Objective(**{name: OPTIONS[name]}))


def test_no_field_of_an_objective_escapes_the_check():
    every_solver_takes = {"loss", "loss_weight", "averaged", "l2", "fit_intercept"}
    assert {field.name for field in fields(Objective)} == {
        *OPTIONS,
        *every_solver_takes,
        "group_weights",
    }
    with pytest.raises(ValueError, match="needs `groups`"):
        Objective(group_weights=[1])


def test_softmax_refuses_an_offset():
    source = as_source(np.eye(3), [0, 1, 2], offset=np.ones(3))
    with pytest.raises(ValueError, match="3 classes takes no offset"):
        solvers.solve_logistic(source, Objective(loss="log_loss", l2=1), 3)
