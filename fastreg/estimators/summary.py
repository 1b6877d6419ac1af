"""`summary()` of unpenalised fits: standard errors, tests and intervals.

A sample weight is a count here: a row of weight 3 is three observations, and one of weight 0 none.
"""

from fractions import Fraction
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastreg.data.source import Source
from fastreg.data.views import clusters
from fastreg.estimators.base import LinearModel
from fastreg.estimators.inputs import inputs_of, new_source
from fastreg.estimators.summary_table import Summary as Summary
from fastreg.solvers.inference.bread import Bread
from fastreg.solvers.inference.sandwich import Fit, Robust, exact_dot, sandwich
from fastreg.solvers.least_squares.normal_equations import factorise
from fastreg.solvers.objective import Objective
from fastreg.solvers.statistics.moments import Moments
from fastreg.solvers.statistics.running_moments import RunningMoments

COVARIANCES = "classical", "HC0", "HC1", "HC2", "HC3", "cluster"
WITHOUT_LEVERAGE = "classical", "HC0", "HC1", "cluster"


def coefficient_fields(
    names: Any,
    coef: np.ndarray,
    errors: np.ndarray | Robust,
    n_parameters: float,
    undetermined: np.ndarray,
    held: Any = (),
    separated: Any = (),
) -> dict[str, Any]:
    """The fields of a Summary that have an entry for each coefficient, or that explain one.

    `errors` is the classical covariance, or a robust one. `held` and `separated` are positions.
    """
    names, fields, notes = np.array([str(name) for name in names], object), {}, []
    if isinstance(errors, Robust):
        fields = {"cov": errors.cov, "n_clusters": errors.n_clusters}
        if errors.weighted and not errors.n_clusters:
            notes.append("A row of weight w counts as w equal rows.")
        errors = errors.covariance(n_parameters)
    covariance, unknown = (errors + errors.T) / 2, undetermined.copy()
    unknown[[*held, *separated]] = False
    if unknown.any():
        notes.append("inf: the column is constant, or a combination of others.")
    unknown[list(separated)] = True
    negative = (covariance.diagonal() < 0) & ~undetermined
    if len(fields.get("n_clusters", ())) == 2 and negative.any():
        notes.append("inf: the two-way variance came out negative. Cluster by one column.")
        unknown |= negative
    variances = np.where(unknown, np.inf, covariance.diagonal().clip(0))
    covariance[unknown] = covariance[:, unknown] = 0.0
    np.fill_diagonal(covariance, variances)
    shown = np.delete(np.arange(len(names)), list(held))
    return fields | {
        "names": names[shown],
        "coef": coef[shown],
        "stderr": np.sqrt(variances[shown]),
        "covariance": covariance[np.ix_(shown, shown)],
        "reference_levels": tuple(names[list(held)]),
        "separated": tuple(names[list(separated)]),
        "notes": tuple(notes),
    }


class Summarised(LinearModel):
    """What every `summary` shares: its arguments, and reading the rows again."""

    def _no_summary(self, reason: str) -> ValueError:
        return ValueError(f"This {type(self).__name__} has no summary: {reason}")

    def _summary_heading(self, level: float) -> dict[str, Any]:
        if not (isinstance(level, Real) and 0 < level < 1):
            raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
        return {"title": type(self).__name__, "level": float(level)}

    def _summary_terms(self, names: Any, target: int, fit_intercept: bool) -> dict[str, Any]:
        """`names`, `coef` and `held` for `coefficient_fields`."""
        coef, intercept = self.solution_.coef[target], self.solution_.intercept[target]
        names = self.coef_names_ if names is None else names
        if np.shape(names) != coef.shape:
            raise ValueError(f"names must list the {len(coef)} features, without the intercept.")
        coding = inputs_of(self).coding
        held = () if coding is None else coding.held
        if not fit_intercept:
            return {"names": names, "coef": coef, "held": held}
        held = tuple(j + 1 for j in held)
        return {"names": ["intercept", *names], "coef": np.append(intercept, coef), "held": held}

    def _require_freedom(self, n: float, n_parameters: float) -> None:
        if n - n_parameters < 1e-9:
            raise self._no_summary(
                f"{n:g} observations leave no degrees of freedom beside {n_parameters} "
                "coefficients. Add rows. Sample weights count as repeats: scale them to sum to the "
                "number of rows."
            )

    def _absorbed_summary(
        self, level: float, names: Any, target: int | None, cov: str, given: tuple[Any, ...]
    ) -> Summary:
        raise NotImplementedError

    def _summary_rows(
        self,
        cov: str,
        allowed: tuple[str, ...],
        X: Any,
        y: Any,
        weight: Any,
        offset: Any,
        cluster: Any,
    ) -> Source | None:
        """The rows, coded as in the fit and with any clusters as extras, if `cov` needs them."""
        if not (isinstance(cov, str) and cov in allowed):
            raise ValueError(f"`cov` must be one of {list(allowed)} for this model, not {cov!r}.")
        if cov != "cluster" and cluster is not None:
            raise ValueError(f"cluster has no effect under cov={cov!r}. Pass cov='cluster'.")
        if cov == "classical":
            if any(given is not None for given in (X, y, weight, offset)):
                raise ValueError(
                    "Classical errors need no rows. Leave them out, or pass cov='HC1'."
                )
            return None
        if X is None or isinstance(X, Moments):
            raise ValueError(
                f"cov={cov!r} reads the rows of the fit again. Pass them as X= and y=."
            )
        labels, names = clusters.listed_clusters(cluster), self.__dict__.get("feature_names_in_")
        columns = clusters.among_features(labels, names, self.n_features_in_)
        beside = {role: given for role, given in labels.items() if role not in columns}
        source = clusters.with_labels(X, y, weight, beside)
        # Under absorb, a row without weight may have a level that the fit has dropped.
        source = new_source(self, source, offset=offset, ignore_unknown="_effects_" in vars(self))
        source.require_host(f"A summary with cov={cov!r}", "Use cov='classical'")
        if source.n_targets != len(self.solution_.coef):
            raise ValueError(
                f"The fit had {len(self.solution_.coef)} columns of y, and these rows have "
                f"{source.n_targets}. Pass X and y as in fit."
            )
        source = clusters.with_features_as_labels(source, columns)
        if cov == "cluster" and clusters.CLUSTERS[0] not in source.extra_names:
            raise ValueError("cov='cluster' needs cluster=: a column's name, or each row's label.")
        return source


class LeastSquaresSummary(Summarised):
    positive: bool
    _running_: RunningMoments | None
    _spectrum_: tuple[Any, bool]

    def _summary_target(self, target: int | None) -> int:
        k = len(self.solution_.coef)
        target = 0 if target is None and k == 1 else target
        if not (isinstance(target, Integral) and 0 <= target < k):
            raise ValueError(f"y has {k} targets. Choose one with summary(target=0 to {k - 1}).")
        return int(target)

    def summary(
        self,
        level: float = 0.95,
        *,
        names: Any = None,
        target: int | None = None,
        cov: str = "classical",
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        cluster: Any = None,
    ) -> Summary:
        """Standard errors, t tests and intervals at `level`.

        `cov` is "classical", which reads no data, "HC0" to "HC3", or "cluster". Those take one pass
        over the rows of the fit. `cluster` is one or two columns: names, or each row's label.
        `names` replaces the feature names, and `target` picks one of several columns of y.
        Sample weights count as repeats of their rows.
        """
        self._require_fitted()
        self._require_state("summary")
        if "_effects_" in self.__dict__:
            given = X, y, sample_weight, offset, cluster
            return self._absorbed_summary(level, names, target, cov, given)
        if self.positive:
            raise self._no_summary("t tests do not hold under positive=True. Fit without it.")
        if self._running_ is None:
            reason = "it kept no Gram matrix. It needs more rows than features, and solver='svd'."
            raise self._no_summary(reason)
        target, centred = self._summary_target(target), bool(self._spectrum_[1])
        heading, terms = self._summary_heading(level), self._summary_terms(names, target, centred)
        rows = self._summary_rows(cov, COVARIANCES, X, y, sample_weight, offset, cluster)
        moments = self._running_.total(self.n_jobs)
        bread, n = Bread(moments, centred), moments.weight
        self._require_freedom(n, rank := bread.rank)
        # X may hold a constant of its own: a column of ones, or the dummies of every level.
        has_constant = centred or factorise(moments, Objective()).rank < rank
        residual = self.solution_.objectives[target]
        total = moments.centring(has_constant).y_squares[target]
        unexplained, noise = residual / total if total > 0 else 0.0, residual / (n - rank)
        errors: np.ndarray | Robust = bread.inverse * noise
        if rows is not None:
            coef = self.solution_.coef[target]
            intercept = _exact_intercept(moments, coef, target) if centred else 0.0
            fit = Fit(coef, intercept, n, residual)
            errors = sandwich(rows.of_targets(np.array([target])), fit, bread, cov)
        with np.errstate(divide="ignore"):
            log_likelihood = -n / 2 * (np.log(2 * np.pi * residual / n) + 1)
        return Summary(
            **heading,
            **coefficient_fields(
                **terms, errors=errors, n_parameters=rank, undetermined=bread.undetermined
            ),
            n_observations=n,
            df_residual=n - rank,
            r_squared=float(1 - unexplained),
            log_likelihood=float(log_likelihood),
            aic=float(2 * rank - 2 * log_likelihood),
            adjusted_r_squared=float(1 - unexplained * (n - has_constant) / (n - rank)),
            residual_stderr=float(np.sqrt(noise)),
        )


def _exact_intercept(moments: Moments, coef: np.ndarray, target: int) -> Fraction:
    """Beside a timestamp, the rounding of `intercept_` would show in every residual."""
    weights = np.append(-coef, np.arange(moments.n_targets) == target)
    return sum((exact_dot(part, weights) for part in moments.twofold_mean), Fraction())
