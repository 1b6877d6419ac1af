"""PoissonRegressor: the one generalised linear model that absorbs fixed effects."""

from typing import Any, Self

from fastreg.estimators import absorbing
from fastreg.estimators.declaring import with_parameters
from fastreg.estimators.glm import GlmRegressor
from fastreg.estimators.inputs import offset_from
from fastreg.solvers.losses import Loss
from fastreg.solvers.losses.families import FAMILIES


@with_parameters
class PoissonRegressor(GlmRegressor):
    """Counts and rates, with the log link. The objective is that of `GeneralizedLinearRegressor`.

    Attributes
    ----------
    fixed_effects_

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0], [1], [2], [3]], [1, 2, 4, 8]
    >>> fr.PoissonRegressor(alpha=0).fit(X, y).predict([[4]]).round(2)
    array([16.])
    """

    absorb: Any = None

    fixed_effects_ = property(absorbing.fixed_effects)

    def _family(self) -> Loss:
        return FAMILIES["poisson"]

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        exposure: Any = None,
    ) -> Self:
        """The model, fitted to arrays or a Source. A stream is replayed for each pass.

        y, `sample_weight`, `offset` and `exposure` each have a value for each row, or are the name
        of a column of X. An exposure is an offset of its logarithm.
        """
        offset = offset_from(offset, exposure)
        if not absorbing.absorbed_columns(self):
            return super().fit(X, y, sample_weight, offset=offset)
        source, fit = absorbing.fit_glm(self, X, y, sample_weight, offset)
        attributes = {"family_": self._family(), "penalised": bool(self.alpha)}
        return self._replace_absorbed_fit(source, fit, offset=offset, **attributes)
