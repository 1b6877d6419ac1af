"""The algorithms: a Source and an Objective in, a Solution out. No scikit-learn is loaded."""

from fastreg.data import Block, Source, as_source, chunks
from fastreg.data.views.checked import Transformed
from fastreg.solvers.elastic_net.path import solve_elastic_net
from fastreg.solvers.glm.fit import solve_glm
from fastreg.solvers.glm.logistic import solve_logistic
from fastreg.solvers.least_squares.fit import solve_least_squares
from fastreg.solvers.losses import Loss
from fastreg.solvers.objective import Objective
from fastreg.solvers.penalties.base import Penalty
from fastreg.solvers.sgd.solve import solve_sgd
from fastreg.solvers.solution import Solution, Status
from fastreg.solvers.statistics.moments import Moments

__all__ = [
    "Block",
    "Loss",
    "Moments",
    "Objective",
    "Penalty",
    "Solution",
    "Source",
    "Status",
    "Transformed",
    "as_source",
    "chunks",
    "solve_elastic_net",
    "solve_glm",
    "solve_least_squares",
    "solve_logistic",
    "solve_sgd",
]
