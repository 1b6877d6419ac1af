"""`absorb=`: what the estimators with fixed effects share.

The absorbed columns are categories of the model's coding, so new rows are read and predicted like
any others. Only their coefficients are kept apart, in `_effects_`.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from fastreg.data.design.coding import Coding
from fastreg.data.source import Source
from fastreg.data.views.clusters import among_features, listed_clusters
from fastreg.data.views.relabelled import levels_with_rows
from fastreg.estimators.base import dense, regression_attributes
from fastreg.estimators.inputs import inputs_of, panel_source, set_coding
from fastreg.estimators.summary import WITHOUT_LEVERAGE, Summarised, coefficient_fields
from fastreg.solvers.absorb.effects import AbsorbedFit, Demeaning, Effects
from fastreg.solvers.absorb.errors import nested_factors, within_rows
from fastreg.solvers.absorb.panel import Panel, largest_first
from fastreg.solvers.absorb.within import factor_of
from fastreg.solvers.inference.bread import Bread
from fastreg.solvers.inference.sandwich import Fit, Robust, sandwich


class FixedEffect(NamedTuple):
    """What each level of one factor adds to the margin."""

    levels: np.ndarray
    values: np.ndarray  # (levels,), or (targets, levels) if y has columns


class Absorbing(Summarised):
    absorb: Any
    categorical: Any
    _effects_: Effects  # only a fit that absorbs has these two
    _demeaning_: Demeaning

    @property
    def _absorbs(self) -> bool:
        return self.absorb is not None and len(self._listed()) > 0

    def _listed(self) -> list[Any]:
        several = isinstance(self.absorb, Iterable) and not isinstance(self.absorb, str)
        return list(self.absorb) if several else [self.absorb]

    def _refuse_beside_absorb(self, plain: Mapping[str, Any]) -> None:
        """Raise unless each of these parameters has its `plain` value."""
        for name, value in plain.items():
            if np.ndim(given := getattr(self, name)) or given != value:
                raise ValueError(
                    f"{type(self).__name__} cannot combine `absorb` with `{name}={given!r}`. Leave "
                    f"`{name}` at {value!r}, or pass those columns in `categorical` instead."
                )

    def _panel_source(
        self, X: Any, y: Any, sample_weight: Any, offset: Any = None, penalised: bool = False
    ) -> tuple[Source, tuple[int, ...]]:
        """The rows, with the absorbed columns among their categories, and those columns."""
        source, columns = panel_source(self, self._listed(), X, y, sample_weight, offset)
        assert source.coding is not None
        ordered = largest_first(source.coding, columns)
        return source if penalised else _holding_first_levels(source, ordered), ordered

    def _keep_fit(self, source: Source, fit: AbsorbedFit, **attributes: Any) -> Self:
        attributes |= regression_attributes(fit.solution, source.flat_target)
        self._replace_fit(source, **attributes, n_iter_=fit.solution.n_iter)
        set_coding(self, fit.coding)
        self._effects_, self._demeaning_ = fit[2:]
        return self

    @property
    def _coding(self) -> Coding:
        coding = inputs_of(self).coding
        assert coding is not None
        return coding

    def _panel(self) -> Panel:
        return Panel(self._coding, self._effects_.columns)

    @property
    def fixed_effects_(self) -> dict[Any, FixedEffect]:
        """The levels and values of each absorbed column, by its name or else its number."""
        if "_effects_" not in self.__dict__:
            raise AttributeError("fixed_effects_ needs a model that was fitted with absorb=.")
        coding, values = self._coding, self._effects_.values
        values = values[0] if np.ndim(self.coef_) == 1 else values
        spans = sorted(zip(self._effects_.columns, self._panel().spans, strict=True))
        return {
            _key(coding, j): FixedEffect(coding.levels[j].listed(), values[..., span].copy())
            for j, span in spans
        }

    @property
    def coef_names_(self) -> np.ndarray:
        """The name of each coefficient: `age` for a number, and `region[north]` for a level."""
        return self._panel().names if "_effects_" in self.__dict__ else super().coef_names_

    @property
    def categories_(self) -> dict[Any, np.ndarray]:
        """The levels of each categorical column that is not absorbed."""
        categories = super().categories_
        for j in self._effects_.columns if "_effects_" in self.__dict__ else ():
            del categories[_key(self._coding, j)]
        return categories

    def _coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        """With the effects in their places among the coding's features."""
        coef, intercept = super()._coefficients()
        if "_effects_" not in self.__dict__:
            return coef, intercept
        panel, values = self._panel(), self._effects_.values
        if coef.shape != (len(values), len(panel.features)):
            raise ValueError(
                f"coef_ has shape {np.shape(dense(self.coef_))}, but {len(panel.features)} "
                "features are not absorbed. Fit the model again."
            )
        every = np.empty((len(coef), self._coding.n_features))
        every[:, panel.features], every[:, panel.dummies] = coef, values
        return every, intercept

    def _within_fields(
        self, level: float, names: Any, target: int, fit: Fit, cov: str, given: tuple[Any, ...]
    ) -> tuple[dict[str, Any], int]:
        """What every absorbed Summary has, and the number of all its parameters.

        `given` holds the arguments X, y, sample_weight, offset and cluster.
        """
        panel, demeaning, n = self._panel(), self._demeaning_, fit.weight
        if not len(fit.coef):
            raise self._no_summary("every column is absorbed. Read fixed_effects_.")
        heading, terms = self._summary_heading(level), self._summary_terms(names, target, False)
        terms["held"] = panel.features.searchsorted(terms["held"]).tolist()
        rows = self._summary_rows(cov, WITHOUT_LEVERAGE, *given)
        bread = Bread(demeaning.moments, False, factor_of(demeaning.moments, demeaning.noise))
        self._require_freedom(n, rank := bread.rank + demeaning.n_parameters(panel))
        errors: np.ndarray | Robust = bread.inverse * (1.0 if fit.loss else fit.value / (n - rank))
        nested: frozenset[int] = frozenset()
        if rows is not None:
            within = within_rows(rows, panel, demeaning, is_poisson=fit.loss is not None)
            errors = sandwich(within.of_targets(np.array([target])), fit, bread, cov)
            columns = self._coding.column_names, self.n_features_in_
            clusters = among_features(listed_clusters(given[-1]), *columns).values()
            same = [factor for factor, j in enumerate(self._effects_.columns) if j in clusters]
            nested = nested_factors(rows, panel, demeaning.counted, same)
        fields = coefficient_fields(
            **terms,
            errors=errors,
            n_parameters=bread.rank + demeaning.n_parameters(panel, nested),
            undetermined=bread.undetermined,
            separated=self.solution_.separating,
        )
        fields["notes"] = (*fields["notes"], self._absorbed_note(panel, nested))
        return heading | fields | {"n_observations": n, "df_residual": n - rank}, rank

    def _absorbed_note(self, panel: Panel, nested: frozenset[int]) -> str:
        factors = {
            j: f"{_key(self._coding, j)!r} ({self._demeaning_.counted[span].sum():,} levels"
            + (", nested in the clusters)" if factor in nested else ")")
            for factor, (j, span) in enumerate(
                zip(self._effects_.columns, panel.spans, strict=True)
            )
        }
        listed = ", ".join(factors[j] for j in sorted(factors))
        return f"Absorbed: {listed}. A column that they explain is undetermined."


def _key(coding: Coding, column: int) -> Any:
    return column if coding.column_names is None else coding.column_names[column]


def _holding_first_levels(source: Source, absorbed: tuple[int, ...]) -> Source:
    """The effects include a constant, so each other category holds its first level at 0."""
    coding = source.coding
    assert coding is not None
    spans = [span for j, span in coding.spans.items() if j not in absorbed]
    if not spans:
        return source
    has_rows = np.zeros(coding.n_features, bool)
    for block in source.blocks():
        has_rows |= levels_with_rows(block)
        if all(has_rows[span][:1].all() for span in spans):
            break
    firsts = tuple(span.start + int(has_rows[span].argmax()) for span in spans)
    return source.with_coding(coding.changed(held=firsts))
