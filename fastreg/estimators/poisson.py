"""PoissonRegressor: the one generalised linear model that absorbs fixed effects."""

from typing import Any, Self

from fastreg.estimators import absorbing
from fastreg.estimators.declaring import with_parameters
from fastreg.estimators.glm import GlmRegressor
from fastreg.solvers.losses import Loss
from fastreg.solvers.losses.families import FAMILIES


@with_parameters
class PoissonRegressor(GlmRegressor):
    """Counts and rates, with the log link. The rest is as in `GeneralizedLinearRegressor`.

    Parameters
    ----------
    absorb : list of column names or numbers, optional
        Factors that get an effect for each level, however many, in `fixed_effects_`. `alpha`
        penalises the other columns alone.
    """

    absorb: Any = None

    fixed_effects_ = property(absorbing.fixed_effects)

    def _family(self) -> Loss:
        return FAMILIES["poisson"]

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """X may be a Source, which carries its own y. A stream is replayed for each pass.

        `offset` has a value for each row, or is the name of a column of X.
        """
        if not absorbing.absorbed_columns(self):
            return super().fit(X, y, sample_weight, offset=offset)
        source, fit = absorbing.fit_glm(self, X, y, sample_weight, offset)
        attributes = {"family_": self._family(), "penalised": bool(self.alpha)}
        return self._replace_absorbed_fit(source, fit, offset=offset, **attributes)
