"""Every field that a file may hold: its name there, its shape, and whether `predict` needs it.

These names are the format. A stored name never changes: if its attribute is renamed, give the old
one as `stored`. A new field needs a default, since earlier files lack it.
"""

from inspect import signature
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.block import Block
from fastreg.data.design.coding import Coding
from fastreg.data.design.levels import Levels
from fastreg.data.design.product import Product
from fastreg.data.formula.formula import Formula
from fastreg.data.storage.spline import Spline
from fastreg.data.views.monomials import Monomials
from fastreg.estimators.fitted import Fitted, Instruments
from fastreg.estimators.inputs import Inputs
from fastreg.estimators.least_squares import LinearRegression
from fastreg.estimators.search import Search
from fastreg.inference.likelihood import Likelihood
from fastreg.inference.separation import Separation
from fastreg.kernels.rows import Csr
from fastreg.kernels.sgd.state import N_SCALARS, Rule
from fastreg.solvers import Moments, Solution
from fastreg.solvers.absorb.effects import Demeaning, Effects
from fastreg.solvers.absorb.samples import Sample
from fastreg.solvers.losses.families import (
    Binomial,
    NegativeBinomial,
    QuasiBinomial,
    QuasiPoisson,
    Tweedie,
)
from fastreg.solvers.sgd.progress import Progress
from fastreg.solvers.small_fits.group_moments import GroupMoments
from fastreg.solvers.smooth.posterior import Posterior
from fastreg.solvers.statistics.column_stats import ColumnStats
from fastreg.solvers.statistics.running_moments import RunningMoments
from fastreg.store import checks
from fastreg.store.shapes import Check, Sizes, array, count, equal_to, expect_type, moments_of


class Field(NamedTuple):
    holds: Any = object  # a type, which may be another record's, or a Check
    stored: str | None = None  # its name in a file, if that is not the attribute's
    predicts: bool = False  # whether a model keeps it under `state=False`


class Record:
    """A class and its fields. Those that are `plain` reach no kernel, or are seen to by `check`."""

    def __init__(self, cls: type, plain: str = "", check: Check | None = None, **fields: Any):
        self.type, self.check = cls, check
        self.fields = dict.fromkeys(plain.split(), Field()) | {
            name: own if isinstance(own, Field) else Field(own) for name, own in fields.items()
        }
        # The attribute that each stored name stands for.
        self.attributes = {own.stored or name: name for name, own in self.fields.items()}
        parameters = signature(cls).parameters.values()
        self.optional = {p.name for p in parameters if p.default is None}


def _samples(samples: Any, name: str, sizes: Sizes) -> None:
    by_rows, by_weight = samples
    for sample in by_rows, by_weight:
        _check(sample, Sample, name, sizes)


# An estimator's file has these among its own fields, beside its parameters and its results.
FITTED = Record(
    Fitted,
    "flat_target unsolved penalised class_totals exposures",
    inputs=Field(Inputs, predicts=True),
    effects=Field(Effects, predicts=True),
    against_rest=Field(predicts=True),
    terms=Field(Monomials, predicts=True),
    absent_levels=Field(array("groups", "p", dtype=bool), predicts=True),
    constants=Field(predicts=True),
    n_targets=equal_to("k"),
    running=Field(RunningMoments, stored="running_moments"),
    progress=Progress,
    group_moments=GroupMoments,
    spectrum=checks.spectrum,
    information=moments_of("p"),
    likelihood=Likelihood,
    demeaning=Demeaning,
    posterior=Posterior,
    instruments=Instruments,
    search=Search,
)
# The results that `state=False` leaves out. They grow with the rows, the folds or the candidates.
LONG_RESULTS = (
    *("alphas_", "Cs_", "l1_ratios_", "cv_results_", "scores_", "outliers_", "mse_path_"),
    *("deviance_path_", "train_deviance_path_", "coef_path_", "coefs_paths_", "intercept_path_"),
)

RECORDS = {
    "Moments": Record(
        Moments,
        "n_rows n_features twofold_weight twofold_mean twofold_cross feature_names flat_target "
        "coding log_weight",
        n_weighted=count(),
        refined=Field(stored="sharp"),
    ),
    "Inputs": Record(Inputs, "coding fill_values offset roles first_index"),
    "Coding": Record(
        Coding,
        "n_columns column_names levels held ignore_unknown absent refuses_absent unnamed "
        "formula products aliased",
    ),
    "Formula": Record(Formula, "text categories absorb reads_instruments"),
    "Product": Record(Product, "levels spline fills"),
    "Levels": Record(Levels, "labels declared blank"),
    "Spline": Record(Spline, "breaks degree ends"),  # it checks itself as it is built
    "Effects": Record(Effects, "columns", values=array("k", "levels")),
    "Demeaning": Record(
        Demeaning,
        "saturated",
        least_slope=float,
        weight=Field(stored="n_observations"),
        samples=_samples,
        shift=array("p+k"),
        effects=array("levels+1", "p+k"),
        moments=moments_of("p", "k"),
        noise=array("p"),
        counted=array("levels", dtype=bool),
        n_sets=count(),
        null_value=array("k"),
        value=array("k"),
    ),
    "Instruments": Record(
        Instruments, check=checks.instruments, whole=LinearRegression, totals=np.ndarray
    ),
    "Sample": Record(
        Sample,
        "n_observations constant dispersion trials",
        counted=array("levels", dtype=bool),
        n_singletons=count(),
        null_value=array("k"),
    ),
    "Solution": Record(
        Solution,
        "solver objectives gap gap_is_bound converged n_iter n_passes rank history shortfall "
        "separating",
        coef=array("k", "p"),
        intercept=array("k"),
    ),
    "RunningMoments": Record(
        RunningMoments, "moments waiting n_waiting coding optional", checks.running
    ),
    # Only files of 0.1 and 0.2 hold rows.
    "Block": Record(Block, "X y weight start origin extras names"),
    "Csr": Record(Csr, "data indices indptr shape"),
    "Progress": Record(
        Progress,
        "table warm",
        checks.progress,
        scalars=Field(array(N_SCALARS), stored="clock"),
        rule=Rule,
        stats=ColumnStats | None,
        seed=count(),
        baseline=Field(stored="calm"),
    ),
    "DescentRule": Record(Rule, "loss epsilon l1 l2 tuned average_from on_labels smoothing"),
    "ColumnStats": Record(
        ColumnStats,
        "weight",
        n_rows=count(),
        mean=array("p+1"),
        variance=array("p+1"),
        full=array("p+1", dtype=bool),
    ),
    "GroupMoments": Record(
        GroupMoments, "labels", packed=array("groups", "cells", 2), n_features=equal_to("p")
    ),
    "Tweedie": Record(Tweedie, "power link"),
    "Binomial": Record(Binomial, "link"),
    "NegativeBinomial": Record(NegativeBinomial, "theta link", estimated=bool),
    "QuasiPoisson": Record(QuasiPoisson, "link"),
    "QuasiBinomial": Record(QuasiBinomial, "link"),
    "Likelihood": Record(
        Likelihood,
        "weight n_observations deviance null_deviance log_likelihood dispersion trials n_separated",
        fit_intercept=bool,
        separation=Separation,
        by_rows=Likelihood,
        class_weighted=bool,
    ),
    "Posterior": Record(
        Posterior,
        "features root aliased",
        checks.posterior,
        shift=array("p"),
        variances=array("p"),
        dispersion=float,
        weight=float,
        n_observations=count(),
        edf=float,
        has_intercept=bool,
        figures=dict,
    ),
    "Separation": Record(Separation, "most_variance", information=moments_of("p", 0)),
    "Search": Record(Search, "parameter measure l1_ratios strengths values", checks.search),
    "Monomials": Record(
        Monomials,
        check=checks.terms,
        n_features=equal_to("p"),
        lowest=count(1),
        highest=count(),
        distinct=bool,
        bias=bool,
    ),
}
_BY_TYPE = {record.type: record for record in (FITTED, *RECORDS.values())}


def _check(value: Any, holds: Any, name: str, sizes: Sizes) -> None:
    if isinstance(holds, FunctionType):
        return holds(value, name, sizes)
    expect_type(value, holds, name)
    if holds is object or (record := _BY_TYPE.get(type(value))) is None:
        return
    for attribute, field in record.fields.items():
        if (own := getattr(value, attribute)) is not None or attribute not in record.optional:
            _check(own, field.holds, f"{name}.{attribute}", sizes)
    if record.check is not None:
        record.check(value, name, sizes)


def check_estimator(model: Any) -> None:
    """Raise ValueError unless every field of the model has the shape that the others imply."""
    if any(name.endswith("_") for name in vars(model)):  # `fit` checks the parameters
        sizes = checks.sizes_of(model)
        _check(vars(model).get("solution_"), Solution | None, "solution_", sizes)
        _check(model._fitted_, Fitted, "model", sizes)
