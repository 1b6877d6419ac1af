"""An Objective in the form that the kernels of small fits take."""

from fastreg.data.block import frozen
from fastreg.kernels.small_solves import Terms
from fastreg.solvers.objective import Objective
from fastreg.solvers.takes import PENALTIES, require_taken


def terms_of(objective: Objective, n_features: int) -> Terms:
    require_taken("A fit by group or window", (*PENALTIES, "positive"), None, objective)
    return Terms(
        float(objective.l1 / objective.loss_weight),
        float(objective.l2 / objective.loss_weight),
        frozen(objective.factors_for(n_features)),
        bool(objective.averaged),
        bool(objective.standardize),
        bool(objective.positive),
        bool(objective.fit_intercept),
    )
