"""PoissonRegressor: the one generalised linear model that absorbs fixed effects."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastreg.estimators import parameters as check
from fastreg.estimators.absorbing import Absorbing
from fastreg.estimators.declaring import with_parameters
from fastreg.estimators.glm import GlmRegressor
from fastreg.estimators.inputs import with_one_target
from fastreg.estimators.summary import Summary
from fastreg.messages import some
from fastreg.solvers.absorb.effects import AbsorbedFit
from fastreg.solvers.absorb.panel import Panel
from fastreg.solvers.absorb.poisson import absorb_poisson
from fastreg.solvers.inference.sandwich import Fit
from fastreg.solvers.losses import Loss
from fastreg.solvers.losses.families import FAMILIES
from fastreg.solvers.solution import Status


@with_parameters
class PoissonRegressor(Absorbing, GlmRegressor):
    """Counts and rates, with the log link. The rest is as in `GeneralizedLinearRegressor`.

    Parameters
    ----------
    absorb : list of column names or numbers, optional
        Factors that get an effect for each level, however many, in `fixed_effects_`. `alpha`
        penalises the other columns alone.
    """

    absorb: Any = None

    def _family(self) -> Loss:
        return FAMILIES["poisson"]

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """X may be a Source, which carries its own y. A stream is replayed for each pass.

        `offset` has a value for each row, or is the name of a column of X.
        """
        if not self._absorbs:
            return super().fit(X, y, sample_weight, offset=offset)
        self._refuse_beside_absorb(
            {"l1_ratio": 0.0, "standardize": False, "penalty_factor": None, "warm_start": False}
        )
        alpha = 0.0 if self.alpha is None else check.number(self, "alpha")
        settings = check.flag(self, "fit_intercept"), alpha, *self._settings()
        source, columns = self._panel_source(X, y, sample_weight, offset, penalised=alpha > 0)
        fit = absorb_poisson(with_one_target(source, "Fit a model to each."), columns, *settings)
        self._warn_of(fit)
        attributes = {"offset": offset, "family_": self._family()}
        return self._keep_fit(source, fit, **attributes, _penalised_=alpha > 0)

    def _warn_of(self, fit: AbsorbedFit) -> None:
        panel, solution = Panel(fit.coding, fit.effects.columns), fit.solution
        levels = fit.coding.feature_names[panel.dummies[~fit.demeaning.counted]]
        if len(levels):
            warnings.warn(
                f"{type(self).__name__} found the outcomes separated by the levels "
                f"{some(levels.tolist(), 10)}: their y are all 0. They predict 0, "
                "and the rest is the fit without their rows. Drop those rows to silence this.",
                ConvergenceWarning,
                stacklevel=3,
            )
        if not len(levels) or solution.separating or solution.status is not Status.SEPARATED:
            self._warn_unless_converged(solution, panel.names)

    def _absorbed_summary(
        self, level: float, names: Any, target: int | None, cov: str, given: tuple[Any, ...]
    ) -> Summary:
        if self._penalised_:
            raise self._no_summary("a penalty would make the errors wrong. Fit with `alpha=0`.")
        if self.solution_.status not in (Status.CONVERGED, Status.SEPARATED):
            raise self._no_summary(f"the fit {self.solution_.explain()}")
        demeaning = self._demeaning_
        value, null = float(demeaning.value[0]), float(demeaning.null_value[0])
        fit = Fit(self.solution_.coef[0], 0.0, demeaning.n_observations, value, self.family_)
        fields, rank = self._within_fields(level, names, 0, fit, cov, given)
        if n_separated := np.sum(~demeaning.counted):
            note = f"Left out: the rows of {n_separated:,} levels whose y are all 0."
            fields["notes"] = (*fields["notes"], note)
        return Summary(
            **fields,
            r_squared=1 - value / null if null > 0 else 1.0,
            log_likelihood=demeaning.saturated - value,
            aic=2 * (rank - demeaning.saturated + value),
            dispersion=1.0,
            deviance=2 * value,
            null_deviance=2 * null,
        )
