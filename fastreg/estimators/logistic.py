"""LogisticRegression, and what LogisticRegressionCV shares with it."""

from dataclasses import field, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from fastreg.data.source import Source
from fastreg.data.views.labels import ClassCounts
from fastreg.estimators import absorbing, smoothing
from fastreg.estimators import parameters as check
from fastreg.estimators.classifier import LinearClassifier
from fastreg.estimators.declaring import with_parameters
from fastreg.estimators.inputs import glancing
from fastreg.estimators.per_feature import require_norms, shared_terms
from fastreg.estimators.summary import likelihood_state, likelihood_summary
from fastreg.messages import warn
from fastreg.solvers.glm.fit import MAX_ITER, TOLERANCE
from fastreg.solvers.glm.logistic import AgainstRest, LogisticRows
from fastreg.solvers.losses import probabilities
from fastreg.solvers.losses.classification import Logistic
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Solution
from fastreg.solvers.takes import require_taken

_SOLVERS = ("auto", "lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga")
_PENALTIES = ("deprecated", "l1", "l2", "elasticnet", None, "none")


@with_parameters
class LogisticModel(LinearClassifier):
    """What a fit and a cross-validated fit share.

    Parameters
    ----------
    penalty : "l1", "l2", "elasticnet" or None, optional
        The older spelling of `l1_ratio=1`, `l1_ratio=0`, any `l1_ratio`, and `C=np.inf`.
    multi_class : "auto", "multinomial" or "ovr"
        For three classes or more: softmax, unless "ovr" asks for each class against the rest.
    solver : str
        It chooses a route to this optimum in scikit-learn; here the data's shape does.
    """

    penalty: str | None = "deprecated"
    groups: Any = None
    group_weights: Any = None
    multi_class: str = "auto"
    tol: float = TOLERANCE
    max_iter: int = MAX_ITER
    solver: str = "auto"
    dual: bool = False
    intercept_scaling: float = 1.0
    random_state: Any = None
    _weights_of_groups = "group_weights"
    summary = likelihood_summary

    def _settings(self) -> tuple[float, int]:
        """`tol` and `max_iter`. The other options checked here only name routes to the optimum."""
        check.choice(self, "solver", _SOLVERS)
        check.flag(self, "dual")
        check.number(self, "intercept_scaling", above=True)
        return check.number(self, "tol"), check.count(self, "max_iter", 0)

    def _l1_ratios(self, given: np.ndarray | None) -> np.ndarray:
        """The l1 ratios as given, unless `penalty` names one."""
        penalty = check.choice(self, "penalty", _PENALTIES)
        if penalty == "elasticnet" and given is None:
            raise ValueError("`penalty='elasticnet'` needs `l1_ratio`, from 0 to 1.")
        if penalty in ("deprecated", "elasticnet"):
            return np.zeros(1) if given is None else given
        named = float(penalty == "l1")
        if given is not None and not np.isin(given, (0, named)).all():
            message = (
                "The l1_ratio parameter is only used when penalty is 'elasticnet'. "
                f"Got (penalty={penalty}). Leave one of them out."
            )
            warn(message)
        return np.array([named])

    def _objective(self, source: Source, C: float, l1_ratio: float) -> Objective:
        plain = Objective(loss="log_loss", **shared_terms(self, source))
        if np.inf == C or (plain.factors is not None and not plain.factors.any()):
            return plain
        return replace(plain, loss_weight=C, l1=l1_ratio, l2=1 - l1_ratio)

    def _is_against_rest(self, n_classes: int) -> bool:
        scheme = check.choice(self, "multi_class", ("auto", "multinomial", "ovr"))
        return scheme == "ovr" and n_classes > 2

    def _rows(self, source: Source, totals: np.ndarray, objective: Objective) -> Any:
        kind = AgainstRest if self._is_against_rest(len(totals)) else LogisticRows
        return kind(source, totals, objective)

    def _attributes(
        self,
        solution: Solution,
        objective: Objective,
        source: Source,
        counts: ClassCounts,
        kept: Any = None,
    ) -> dict[str, Any]:
        """The attributes of every fit. What `summary` needs may take a pass, if not `kept`."""
        self._warn_unless_converged(solution, source.feature_names)
        loss = Logistic() if len(solution.coef) == 1 else None
        summary_state = kept or likelihood_state(self, source, loss, objective, solution)
        return {
            "classes_": counts.classes,
            "coef_": solution.coef.copy(),
            "intercept_": solution.intercept.copy(),
            "solution_": replace(solution, n_passes=source.n_passes),
            "against_rest": self._is_against_rest(len(counts.classes)),
            "class_totals": counts.weights,
            **summary_state,
        }

    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """A column for each class, computed a block at a time. X may be a Source."""
        rest = self._fitted_.against_rest
        return self._margins(
            X, probabilities.one_against_rest if rest else probabilities.softmax, offset
        )

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Any:
        """The logarithm of `predict_proba`, which stays finite where that rounds to 0."""
        if self._fitted_.against_rest:
            return self._margins(X, probabilities.log_one_against_rest, offset)
        return self._margins(X, probabilities.log_softmax, offset)


@with_parameters
class LogisticRegression(LogisticModel):
    """Minimise C times the weighted, summed log loss plus

        sum(factor * (l1_ratio * abs(coef) + (1 - l1_ratio) / 2 * coef**2))

    Parameters
    ----------
    C : float
        The inverse of the penalty's strength. `np.inf` means no penalty.

    Attributes
    ----------
    n_iter_, fitted_offset_, fixed_effects_, edf_, smoothing_

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0], [1], [2], [3]], ["no", "no", "yes", "yes"]
    >>> fr.LogisticRegression().fit(X, y).predict_proba([[1.5]]).round(3)
    array([[0.5, 0.5]])
    """

    penalty: str | None = field(default="deprecated", kw_only=False)
    C: float = 1.0
    l1_ratio: float | None = 0.0
    warm_start: bool = False
    intercept_scaling: float = 1
    absorb: Any = None
    _takes = "offset", "device", "smooths"

    fixed_effects_ = property(absorbing.fixed_effects)

    def _strength(self) -> tuple[float, float]:
        """C and the l1 ratio, however they were spelled."""
        if not (isinstance(self.C, Real) and float(self.C) > 1e-300):
            raise ValueError(f"`C` must be above 0, or infinite for no penalty, not {self.C!r}.")
        given = None if self.l1_ratio is None else np.array([check.number(self, "l1_ratio", 0, 1)])
        ratio = float(self._l1_ratios(given)[0])
        if self.penalty not in (None, "none"):
            return float(self.C), ratio
        if self.C not in (1, np.inf):
            message = "Setting penalty=None will ignore the C given. Leave one of them out."
            warn(message)
        return np.inf, 0.0

    def _has_strength(self) -> bool:
        return np.inf != self.C and self.penalty not in (None, "none")

    @glancing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """The model, fitted to arrays or a Source. A stream is replayed for each pass.

        `offset` joins the log odds of two classes. It has a value for each row, or names a column.
        """
        strength, settings = self._strength(), self._settings()
        if absorbing.absorbed_columns(self):
            source, fit, kept = absorbing.fit_logistic(self, *strength, X, y, sample_weight, offset)
            return self._replace_absorbed_fit(source, fit, offset=offset, **kept)
        require_norms(self, strength[1] or not self._has_strength())
        given = self._training_source(X, y, sample_weight, offset).counted()
        objective, (source, counts) = self._objective(given, *strength), self._labelled(given)
        if len(counts.classes) > 2:
            require_taken("A model of more than two classes", ["device"], source)
        if smoothing.has_smooths(source):
            smoothing.require_two_classes(counts.classes)
            solution, smooths = smoothing.fit_glm(source, objective, *settings)
        else:
            rows, smooths = self._rows(source, counts.weights, objective), None
            [solution] = rows.follow([objective], *settings, self._warm_start(rows.shape))
        attributes = self._attributes(solution, objective, source, counts, smooths)
        n_iter = np.array([solution.n_iter], np.int32)
        return self._replace_fit(source, offset, **attributes, n_iter_=n_iter)

    def _test_source(
        self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None
    ) -> Source:
        source = super()._test_source(X, y, sample_weight, offset)
        if len(self._coefficients()[0]) > 1:
            require_taken("A model of more than two classes", ["device"], source)
        return source

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> float:
        """Accuracy, in one pass and constant memory."""
        return self._accuracy(self._test_source(X, y, sample_weight, offset))
