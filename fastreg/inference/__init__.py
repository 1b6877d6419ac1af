"""The sampling covariance of unpenalised coefficients, and the tests that follow from it.

`least_squares`, `likelihood` and `fixed_effects` each turn what a model kept into a `Fit`: its
bread, the scores of its rows and its degrees of freedom. `covariances` estimates from any Fit, and
`summary` makes the table.
"""

COVARIANCES = "classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"
WEIGHTS = "precision", "counts"


def spelled(cov: object) -> object:
    """The covariance's name as `COVARIANCES` has it, whatever its case. All else is unchanged."""
    return next((name for name in COVARIANCES if name.lower() == str(cov).lower()), cov)
