"""The records that a file may hold, field by field. These names are the format.

A stored name never changes: if its attribute is renamed, write `stored:attribute`. A new field
needs a default, since earlier files lack it.
"""

from typing import NamedTuple

from fastreg.data.block import Block
from fastreg.data.design.coding import Coding
from fastreg.data.design.levels import Levels
from fastreg.data.views.monomials import Monomials
from fastreg.estimators.inputs import Inputs
from fastreg.estimators.search import Search
from fastreg.inference.likelihood import Likelihood
from fastreg.inference.separation import Separation
from fastreg.kernels.rows import Csr
from fastreg.kernels.sgd.state import Rule
from fastreg.solvers import Moments, Solution
from fastreg.solvers.absorb.effects import Demeaning, Effects
from fastreg.solvers.losses import Binomial, NegativeBinomial, Tweedie
from fastreg.solvers.sgd.progress import Progress
from fastreg.solvers.small_fits.group_moments import GroupMoments
from fastreg.solvers.statistics.column_stats import ColumnStats
from fastreg.solvers.statistics.running_moments import RunningMoments


class Record(NamedTuple):
    type: type
    fields: str

    @property
    def attributes(self) -> dict[str, str]:
        """The attribute that each stored name stands for."""
        return {field.split(":")[0]: field.split(":")[-1] for field in self.fields.split()}


RECORDS = {
    "Moments": Record(
        Moments,
        "n_rows n_features twofold_weight twofold_mean twofold_cross sharp:refined feature_names "
        "flat_target coding",
    ),
    "Inputs": Record(Inputs, "coding fill_values offset"),
    "Coding": Record(Coding, "n_columns column_names levels held ignore_unknown"),
    "Levels": Record(Levels, "labels declared blank"),
    "Effects": Record(Effects, "columns values"),
    "Demeaning": Record(
        Demeaning,
        "shift effects moments noise counted n_sets n_observations null_value value saturated",
    ),
    "Solution": Record(
        Solution,
        "coef intercept solver objectives gap gap_is_bound converged n_iter n_passes rank history "
        "shortfall separating",
    ),
    "RunningMoments": Record(RunningMoments, "moments waiting n_waiting coding optional"),
    # Only files of 0.1 and 0.2 hold rows.
    "Block": Record(Block, "X y weight start origin extras names"),
    "Csr": Record(Csr, "data indices indptr shape"),
    "Progress": Record(Progress, "table clock:scalars rule stats seed calm:baseline warm"),
    "DescentRule": Record(Rule, "loss epsilon l1 l2 tuned average_from on_labels smoothing"),
    "ColumnStats": Record(ColumnStats, "n_rows weight mean variance full"),
    "GroupMoments": Record(GroupMoments, "labels packed n_features"),
    "Tweedie": Record(Tweedie, "power link"),
    "Binomial": Record(Binomial, "link"),
    "NegativeBinomial": Record(NegativeBinomial, "theta link"),
    "Likelihood": Record(
        Likelihood,
        "fit_intercept weight n_observations deviance null_deviance log_likelihood dispersion "
        "trials separation n_separated",
    ),
    "Separation": Record(Separation, "information most_variance"),
    "Search": Record(Search, "parameter measure l1_ratios strengths values"),
    "Monomials": Record(Monomials, "n_features lowest highest distinct bias"),
}
