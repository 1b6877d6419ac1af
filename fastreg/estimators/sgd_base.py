"""What SGDRegressor and SGDClassifier share: their plan, their start, and carrying on."""

from collections.abc import Callable, Collection
from dataclasses import field
from operator import attrgetter
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning

from fastreg.data.block import UNWEIGHTED, Block, frozen
from fastreg.data.memory import require_room_to_fit
from fastreg.data.source import Source
from fastreg.data.views.shuffling import hold_out
from fastreg.estimators import parameters as check
from fastreg.estimators.base import LinearModel, dense, densify, sparsify
from fastreg.estimators.declaring import with_parameters
from fastreg.estimators.inputs import (
    further_data,
    inputs_of,
    set_coding,
    validation_source,
    with_one_target,
)
from fastreg.kernels.sgd.state import N_SCALARS
from fastreg.messages import IN_PYTHON, warn
from fastreg.solvers.objective import Objective
from fastreg.solvers.sgd.fit import fit_sgd
from fastreg.solvers.sgd.plan import REGRESSION_LOSSES, SCHEDULES, Plan
from fastreg.solvers.sgd.progress import Progress, continue_on_row, continue_sgd
from fastreg.solvers.solution import Solution, Status

_PLANNED = (
    *("loss", "penalty", "alpha", "l1_ratio", "fit_intercept", "max_iter", "tol", "shuffle"),
    *("epsilon", "learning_rate", "eta0", "power_t", "n_iter_no_change", "average"),
    *("batch_size", "track_path", "early_stopping", "validation_fraction", "warm_start"),
    "formula",
)
_planned_values = attrgetter(*_PLANNED)
# Checking the parameters would cost a one-row partial_fit more than its step.
_checked_plans: dict[tuple[Any, ...], Plan] = {}


def _shortfall(solution: Solution, plan: Plan) -> str:
    """Why a descent has not converged. The usual remedies name options that these models lack."""
    if solution.status is Status.OUT_OF_ITERATIONS:
        return (
            f"was still improving after `max_iter={plan.max_iter}` epochs. Maximum number of "
            "iteration reached before convergence. Consider increasing max_iter to improve the "
            f"fit.{IN_PYTHON}set tol=None to run a fixed number."
        )
    remedy = "Lower `tol`, or leave the steps to learning_rate='auto' without average."
    if plan.rule.tuned and not plan.average:
        remedy = "More epochs would not help. Raise `alpha` or `tol`, or drop dependent columns."
    return f"stalled with a relative gap of {solution.gap:.1e} to the optimum. {remedy}"


@with_parameters
class SGDModel(LinearModel):
    """Gradient descent on `mean(weight * loss) + alpha * penalty`.

    Parameters
    ----------
    penalty : "l2", "l1", "elasticnet" or None
        `sum(coef**2) / 2`, `sum(abs(coef))`, or `l1_ratio` of the second and the rest of the first.
    alpha : float
        The penalty's strength.
    epsilon : float
        The residual at which "huber" turns linear, and the two insensitive losses begin.
    eta0, power_t : float
        A schedule's first step, and the power of the step number by which "invscaling" divides it.
    shuffle : bool
        Take the rows in a new order in each epoch.
    random_state : int, RandomState or Generator, optional
        Seeds that order, and the choice of validation rows.
    batch_size : int or None
        Rows in each step; None for all of them.
    learning_rate : "auto", "constant", "invscaling", "optimal", "adaptive" or a function
        "auto" needs neither tuning nor scaled columns. A function maps the step number, from 1, to
        its size. Setting `eta0` or `power_t` under "auto" selects scikit-learn's default schedule.
    max_iter, tol, n_iter_no_change
        Stop after `max_iter` epochs, or after `n_iter_no_change` in a row that gain less than
        `tol`; then check that the gap to the optimum is below `sqrt(tol)`. Batch descent stops when
        its gap (under a schedule, its gradient) is below `tol`. `tol=None` never stops early.
    early_stopping, validation_fraction
        Hold out that share of the rows, stop by their loss, and keep the best epoch.
    average : bool or int
        Report the mean of the models from that step on.
    track_path : bool
        Keep the model after every step in `solution_.history`.

    Attributes
    ----------
    t_ : float
        The number of the next step.
    best_epoch_ : int
        Under early stopping, the epoch that was kept, counting from 1.
    n_iter_ : int
        The epochs that were run.
    """

    penalty: str | None = "l2"
    alpha: float = 1e-4
    l1_ratio: float = 0.15
    epsilon: float = 0.1
    batch_size: int | None = 1
    learning_rate: str | Callable[[int], float] = "auto"
    eta0: float | None = None
    power_t: float = 0.25
    max_iter: int = 1000
    tol: float | None = 1e-3
    n_iter_no_change: int = 5
    early_stopping: bool = False
    validation_fraction: float = 0.1
    average: int = False
    shuffle: bool = True
    random_state: Any = None
    warm_start: bool = False
    track_path: bool = False
    verbose: int = 0
    standardize: bool = field(default=False, init=False)
    penalty_factor: Any = field(default=None, init=False)
    _losses: ClassVar[Collection[str]]
    _usual_schedule: ClassVar[tuple[str, float]]  # scikit-learn's learning_rate and power_t

    sparsify, densify = sparsify, densify

    def _plan(self) -> Plan:
        values = _planned_values(self)
        key = type(self), values, *map(type, values)  # 1, 1.0 and True are not all allowed
        try:
            plan = _checked_plans.get(key)
        except TypeError:  # a value cannot be hashed
            return self._checked_plan()
        if plan is None:
            if len(_checked_plans) >= 16:
                _checked_plans.clear()
            plan = _checked_plans[key] = self._checked_plan()
        return plan

    def _checked_plan(self) -> Plan:
        alpha, power_t = check.number(self, "alpha"), check.number(self, "power_t")
        penalty = check.choice(self, "penalty", (None, "l2", "l1", "elasticnet"))
        if penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("l1_ratio must be set when penalty is 'elasticnet'. Give 0 to 1.")
        if penalty == "elasticnet":
            ratio = check.number(self, "l1_ratio", 0, 1)
        else:
            ratio = 1.0 if penalty == "l1" else 0.0
        schedule = self.learning_rate
        if not callable(schedule):
            check.choice(self, "learning_rate", SCHEDULES)
        if schedule == "auto" and (self.eta0 is not None or power_t != self._usual_schedule[1]):
            schedule = self._usual_schedule[0]
        if schedule == "optimal" and not alpha:
            raise ValueError("The 'optimal' learning_rate divides by alpha. Set alpha above 0.")
        if check.number(self, "validation_fraction", 0, 1, above=True) == 1:
            raise ValueError("validation_fraction must be below 1, to leave rows for training.")
        for name in "early_stopping", "warm_start":
            check.flag(self, name)
        endless = self.tol is None or (np.isscalar(self.tol) and self.tol == -np.inf)
        is_flag = isinstance(self.average, np.bool_)
        loss = check.choice(self, "loss", self._losses)
        l1, l2 = (alpha * ratio, alpha * (1 - ratio)) if penalty else (0.0, 0.0)
        fit_intercept = check.intercept(self)
        return Plan(
            objective=Objective(
                loss=loss, averaged=True, l1=l1, l2=l2, fit_intercept=fit_intercept
            ),
            epsilon=check.number(self, "epsilon", above=loss == "huber"),
            on_labels=isinstance(self, ClassifierMixin) and loss in REGRESSION_LOSSES,
            batch_size=None if self.batch_size is None else check.count(self, "batch_size"),
            learning_rate=schedule,
            eta0=0.01 if self.eta0 is None else check.number(self, "eta0", above=True),
            power_t=power_t,
            alpha=alpha,
            average=int(self.average) if is_flag else check.count(self, "average", 0),
            shuffle=check.flag(self, "shuffle"),
            max_iter=check.count(self, "max_iter"),
            tol=-np.inf if endless else check.number(self, "tol"),
            n_iter_no_change=check.count(self, "n_iter_no_change"),
            track_path=check.flag(self, "track_path"),
        )

    def _results(self, solution: Solution, progress: Progress) -> dict[str, Any]:
        return {
            "coef_": self._shaped(solution.coef.copy()),
            "intercept_": solution.intercept.copy(),
            "solution_": solution,
            "n_iter_": solution.n_iter,
            "t_": progress.steps + 1.0,
        }

    def _carry_on(self, solution: Solution, progress: Progress) -> Self:
        self.__dict__.update(self._results(solution, progress))
        self._fitted_ = self._fitted_.with_progress(progress)
        return self

    def _shaped(self, coef: np.ndarray) -> np.ndarray:
        return coef

    def _initial(self, shape: tuple[int, int], coef: Any, intercept: Any) -> np.ndarray:
        """The model to start from, as rows of [coef intercept]."""
        k, p = shape
        require_room_to_fit(p, k, n_models=3)  # with their average and their start
        model = np.zeros((k, p + 1))
        for name, given, part in (
            ("coef", coef, model[:, :p]),
            ("intercept", intercept, model[:, p]),
        ):
            if given is None:
                continue
            values = np.asarray(dense(given), np.float64)
            fits = values.shape == part.shape or (k == 1 and values.size == part.size)
            if not fits:
                raise ValueError(
                    f"Provided {name}_init does not match dataset: it (or {name}_, to carry on) "
                    f"has shape {values.shape}. Give it shape {part.shape}."
                )
            if not np.isfinite(values).all():
                raise ValueError(f"{name}_init (or {name}_, to carry on) must hold finite numbers.")
            part[...] = values.reshape(part.shape)
        return model

    def _with_targets(
        self, source: Source, validation: Source | None
    ) -> tuple[Source, Source | None, int, dict[str, Any]]:
        """Both sets of rows with the y that the loss takes, the outputs, and any `classes_`."""
        return source, validation, 1, {}

    def fit(
        self,
        X: Any,
        y: Any = None,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """The model, fitted to arrays or a Source. Passing `X_val` turns early stopping on."""
        plan, source = self._plan(), self._training_source(X, y, sample_weight)
        validation = self._validation_source(source, X_val, y_val, sample_weight_val)
        source, validation, n_outputs, attributes = self._with_targets(source, validation)
        coef, intercept = coef_init, intercept_init
        baseline, seed, training = 0.0, check.seed(self), source
        if self.warm_start and hasattr(self, "coef_"):
            if coef is None and (last := self._fitted_.progress) and self._is_untouched():
                # So that a slow divergence shows across many fits.
                baseline = last.baseline
            coef = self.coef_ if coef is None else coef
            intercept = self.intercept_ if intercept is None else intercept
        initial = self._initial((n_outputs, source.n_features), coef, intercept)
        if validation is None and self.early_stopping:
            training, validation = hold_out(source, check.number(self, "validation_fraction"), seed)
        solution, progress, best_epoch = fit_sgd(
            training, plan, initial, seed, validation, baseline
        )
        if plan.tol > -np.inf and solution.status not in (Status.CONVERGED, Status.STOPPED_EARLY):
            message = f"{type(self).__name__} {_shortfall(solution, plan)}"
            warn(message, ConvergenceWarning)
        if validation is not None:
            attributes["best_epoch_"] = best_epoch
        return self._replace_fit(
            source, **self._results(solution, progress), progress=progress, **attributes
        )

    def _validation_source(self, source: Source, X: Any, y: Any, weight: Any) -> Source | None:
        if X is None and y is None and weight is None:
            return None
        if X is None or (y is None and not (isinstance(X, Source) or self.formula)):
            raise ValueError("Pass X_val and y_val together, or a Source as X_val.")
        validation = validation_source(self, source, X, y, weight)
        return with_one_target(validation, "Pass one column as y_val.")

    def _has_strength(self) -> bool:
        return True  # stopping early is a penalty too

    def _chunk(self, X: Any, y: Any, sample_weight: Any) -> Source:
        self._require_state("partial_fit")
        if not isinstance(data := further_data(self, X, y, sample_weight), Source):
            raise TypeError(f"{type(self).__name__} needs rows here, not Moments. Pass X itself.")
        return with_one_target(data.spooled(at_once=True), "Fit a model to each.")

    def _is_untouched(self) -> bool:
        """Whether `coef_` and `intercept_` are as the last fit left them."""
        if self._fitted_.progress is None:
            return False
        last = self.solution_
        return (
            np.asarray(dense(self.coef_)).tobytes() == last.coef.tobytes()
            and np.asarray(self.intercept_).tobytes() == last.intercept.tobytes()
        )

    def _refuse_early_stopping(self) -> None:
        if self.early_stopping:
            raise ValueError(
                "early_stopping should be False with partial_fit. To stop early, use fit."
            )

    def _partial_fit_plain(self, X: np.ndarray, y: np.ndarray, n_outputs: int) -> Self:
        """The model after a few rows that it `takes_plainly`, with finite numbers for y."""
        plan, progress = self._plan(), self._fitted_.progress
        online = len(X) == 1 and plan.online and not self.early_stopping
        if online and progress and progress.carries_on_under(plan) and self._is_untouched():
            done = continue_on_row(frozen(X), y.item(), plan, progress, n_outputs)
            if done:  # if not, the long way says why
                return self._carry_on(*done)
        block = Block(frozen(X), frozen(y[:, None], np.float64), UNWEIGHTED, 0, range(len(X)))
        return self._partial_fit(block, n_outputs)

    def _partial_fit(self, data: Source | Block, n_outputs: int, **attributes: Any) -> Self:
        """The model after an epoch. A Block is for one that has begun, and was checked for it."""
        self._require_state("partial_fit")
        plan = self._plan()
        self._refuse_early_stopping()
        progress = self._fitted_.progress
        begun, model = progress is not None, None
        known, coding = inputs_of(self).coding, getattr(data, "coding", None)
        if progress is None:
            progress = Progress(None, np.zeros(N_SCALARS), plan.rule, None, check.seed(self))
        if not (progress.carries_on_under(plan) and self._is_untouched()):
            p = data.n_features if isinstance(data, Source) else self.n_features_in_
            given = self.__dict__.get("coef_"), self.__dict__.get("intercept_")
            model = self._initial((n_outputs, p if known is None else known.n_features), *given)
            progress = progress._replace(table=None, baseline=0.0)
        if known and coding and not known.same_features(coding):
            progress = progress.widened(known, coding)
            model = None if model is None else known.spread(model, coding)
        done = continue_sgd(data, plan, progress, model) if data.n_rows != 0 else None
        if begun:
            if done:
                self._carry_on(*done).__dict__.update(attributes)
                set_coding(self, coding if known and coding else known)
            return self
        if done is None:
            raise ValueError(
                "The first chunk has 0 sample(s), or a weight of zero for all. Start with a row."
            )
        assert isinstance(data, Source)
        attributes |= self._results(*done)
        return self._replace_fit(data, progress=done[1], exposures=None, **attributes)
