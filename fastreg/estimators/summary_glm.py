"""`summary()` of fits by maximum likelihood: the GLMs, and binary logistic regression."""

from typing import Any

import numpy as np

from fastreg.data.source import Source
from fastreg.data.storage import Coefficients
from fastreg.data.views.labels import count_classes, with_class_numbers
from fastreg.estimators.classifier import LinearClassifier
from fastreg.estimators.summary import WITHOUT_LEVERAGE, Summarised, Summary, coefficient_fields
from fastreg.solvers.inference.bread import Bread
from fastreg.solvers.inference.likelihood import (
    Likelihood,
    is_canonical,
    measure_likelihood,
    null_deviance_of_classes,
)
from fastreg.solvers.inference.sandwich import Fit, Robust, sandwich
from fastreg.solvers.inference.separation import separated_terms, without_separated
from fastreg.solvers.losses import Loss
from fastreg.solvers.losses.classification import Logistic
from fastreg.solvers.losses.families import Family
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Solution
from fastreg.solvers.statistics.moments import Moments


class LikelihoodSummary(Summarised):
    tol: float
    _without_penalty: str  # how to ask for that
    _penalised_: bool  # or bounded
    _information_: Moments | None  # of X, weighted by the expected curvature at the optimum
    _likelihood_: Likelihood | None

    def _summary_state(
        self, source: Source, loss: Loss | None, objective: Objective, solution: Solution
    ) -> dict[str, Any]:
        """What a fit keeps for `summary`. It reads the rows only if there can be one."""
        penalised = not objective.is_unpenalised
        found: Any = None, None
        if loss is not None and not penalised:
            found = measure_likelihood(source, loss, solution, objective.fit_intercept, self.tol)
        return {"_penalised_": penalised, "_information_": found[0], "_likelihood_": found[1]}

    def _summary_loss(self) -> Loss:
        """Raises if the fitted model has no likelihood of one margin."""
        raise NotImplementedError

    def _summary_likelihood(self) -> Likelihood:
        assert self._likelihood_ is not None
        return self._likelihood_

    def _summary_targets(self, rows: Source) -> Source:
        return rows

    def summary(
        self,
        level: float = 0.95,
        *,
        names: Any = None,
        cov: str = "classical",
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        cluster: Any = None,
    ) -> Summary:
        """Standard errors, z tests and intervals at `level`, for a fit without a penalty.

        `cov` is "classical", which reads no data, "HC0", "HC1" or "cluster". Those take one pass
        over the rows of the fit. `cluster` is one or two columns: names, or each row's label.
        `names` replaces the feature names. Weights count as repeats of their rows.
        """
        self._require_fitted()
        self._require_state("summary")
        given = X, y, sample_weight, offset, cluster
        if "_effects_" in self.__dict__:
            return self._absorbed_summary(level, names, None, cov, given)
        if self._penalised_:
            raise self._no_summary(
                "a penalty or a bound holds the coefficients back, so the usual standard errors "
                f"and p-values would be wrong. Fit with {self._without_penalty}."
            )
        loss = self._summary_loss()
        if self._information_ is None:
            raise self._no_summary(
                "there is no Hessian at a maximum of the likelihood. The outcomes are separable, "
                "or the fit stopped early (fit warns of both), or there are too many features."
            )
        found = self._summary_likelihood()
        centred = found.fit_intercept
        heading, terms = self._summary_heading(level), self._summary_terms(names, 0, centred)
        rows = self._summary_rows(cov, WITHOUT_LEVERAGE, *given)
        bread = Bread(self._information_, centred)
        if rows is not None or found.dispersion != 1:
            self._require_freedom(found.n_observations, bread.rank)
        errors: np.ndarray | Robust = bread.inverse * found.dispersion
        if rows is not None:
            errors = self._robust(self._summary_targets(rows), loss, found, bread, cov)
        separated, notes = [], []
        if found.separation is not None:
            separated = separated_terms(found.separation, bread, self.solution_.separating, centred)
            notes = [f"{found.n_separated:,.12g} separated observations are left out."]
        fields = coefficient_fields(
            **terms,
            errors=errors,
            n_parameters=bread.rank,
            undetermined=bread.undetermined,
            separated=separated,
        )
        fields["notes"] = (*fields["notes"], *notes)
        log_likelihood = found.log_likelihood
        return Summary(
            **heading,
            **fields,
            n_observations=found.n_observations,
            df_residual=found.n_observations - bread.rank,
            r_squared=1 - found.deviance / found.null_deviance if found.null_deviance > 0 else 1.0,
            log_likelihood=log_likelihood,
            aic=None if log_likelihood is None else 2 * bread.rank - 2 * log_likelihood,
            dispersion=found.dispersion,
            deviance=found.deviance,
            null_deviance=found.null_deviance,
        )

    def _robust(
        self, rows: Source, loss: Loss, found: Likelihood, bread: Bread, cov: str
    ) -> Robust:
        coef, intercept = self.solution_.coef, self.solution_.intercept
        if found.separation is not None:
            model = Coefficients(coef, intercept)
            rows = without_separated(rows, loss, model, found.fit_intercept, found.separation)
        fit = Fit(coef[0], intercept[0], found.weight, found.deviance / 2, loss)
        fit = fit._replace(expected=not is_canonical(loss), trials=found.trials)
        return sandwich(rows, fit, bread, cov)


class GlmSummary(LikelihoodSummary):
    family_: Loss
    _without_penalty = "`alpha=0` and no bounds"

    def _summary_loss(self) -> Loss:
        if not isinstance(self.family_, Family):
            raise self._no_summary(
                f"a {type(self.family_).__name__} is a loss with no known variance. Choose one of "
                "the families by name."
            )
        return self.family_

    def _summary_heading(self, level: float) -> dict[str, Any]:
        family = str(self.family_).removeprefix("the ")
        title = f"{type(self).__name__} ({family}, {getattr(self.family_, 'link', 'own')} link)"
        return super()._summary_heading(level) | {"title": title}


class LogisticSummary(LikelihoodSummary, LinearClassifier):
    _without_penalty = "`C=np.inf`, which means no penalty"
    fit_intercept: bool
    _class_totals_: np.ndarray  # the weight of each class

    def _summary_loss(self) -> Loss:
        if len(self.solution_.coef) > 1:
            raise self._no_summary("it covers two classes only. Fit one class against the rest.")
        return Logistic()

    def _summary_likelihood(self) -> Likelihood:
        if "_likelihood_" in self.__dict__:
            return super()._summary_likelihood()
        n, loss = float(self._class_totals_.sum()), self.solution_.objective  # from version 0.1
        null = null_deviance_of_classes(self._class_totals_)
        return Likelihood(bool(self.fit_intercept), n, n, 2 * loss, null, -loss)

    def _summary_targets(self, rows: Source) -> Source:
        """Class numbers and class weights. Only "balanced" ones take a pass over y."""
        totals = self._class_totals_
        if isinstance(self.class_weight, str):
            totals = count_classes(rows).weights
        return with_class_numbers(rows, self.classes_, self._class_factors(self.classes_, totals))
