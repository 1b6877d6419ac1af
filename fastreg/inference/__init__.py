"""The sampling covariance of unpenalised coefficients, and the tests that follow from it.

`least_squares`, `likelihood`, `softmax`, `quantile` and the like each turn a model into a `Fit`:
its bread, the scores of its rows and its degrees of freedom. `covariances` estimates from any Fit,
and `summary` makes the table. `hypotheses`, `intervals` and `effects` are for derived values.
"""

COVARIANCES = "classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"
WEIGHTS = "precision", "counts"
INTERVALS = "mean", "observation"


def spelled(cov: str) -> str:
    """The covariance's name as `COVARIANCES` has it, whatever its case. All else is unchanged."""
    return next((name for name in COVARIANCES if name.lower() == str(cov).lower()), cov)
