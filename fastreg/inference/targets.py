"""Summaries: the tables of all the targets of one least-squares fit, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from fastreg.inference.summary import Summary
from fastreg.inference.typesetting import Page
from fastreg.solvers.losses.rows import quiet

_BY_TARGET = (
    *("coef", "stderr", "r_squared", "adjusted_r_squared", "within_r_squared"),
    *("residual_stderr", "log_likelihood", "aic", "f_statistic"),
)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Summaries(Summary):
    """A Summary whose numbers have a first axis for the targets. It holds no `covariance`."""

    targets: Sequence[Any] = ()  # their names, or else their numbers

    @classmethod
    @quiet
    def scaled(
        cls, unit: Summary, coef: np.ndarray, figures: dict[str, Any], targets: Sequence[Any]
    ) -> "Summaries":
        """Under classical errors, which are those at a `unit` dispersion times each one's own."""
        stderr = np.outer(figures["residual_stderr"], unit.stderr)
        stderr[:, np.isinf(unit.stderr)] = np.inf
        fields = vars(unit) | figures
        fields.update(coef=coef, stderr=stderr, covariance=None)
        return cls(**fields, targets=targets)

    @classmethod
    def stacked(cls, each: Sequence[Summary], targets: Sequence[Any]) -> "Summaries":
        """Those of the Summary of each target. An F that one of them lacks is NaN."""
        fields: dict[str, Any] = dict(vars(each[0]), covariance=None)
        for name in _BY_TARGET:
            if any(getattr(own, name) is not None for own in each):
                fields[name] = np.array([getattr(own, name) for own in each], float)
        fields["df_model"] = next((own.df_model for own in each if own.df_model), None)
        fields["notes"] = tuple(dict.fromkeys(note for own in each for note in own.notes))
        return cls(**fields, targets=targets)

    def _index(self) -> Any:
        pd = import_module("pandas")
        return pd.MultiIndex.from_product([self.targets, self.names], names=["target", "name"])

    def _page(self) -> Page:
        shape = f"{len(self.targets):,} targets and {len(self.names):,} coefficients"
        advice = (
            "Read coef, stderr, pvalue and the rest, with a row for each target, or to_frame()."
        )
        return Page([f"{self.title}: {shape}", *self._errors(), advice], [], self.notes)
