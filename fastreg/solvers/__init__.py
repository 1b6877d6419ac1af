"""The algorithms: a Source and an Objective in, a Solution out. No scikit-learn is loaded."""

from fastreg.data import Block, Source, as_source, chunks
from fastreg.data.views import Transformed
from fastreg.solvers.least_squares import solve_least_squares
from fastreg.solvers.moments import Moments
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Solution

__all__ = [
    "Block",
    "Moments",
    "Objective",
    "Solution",
    "Source",
    "Transformed",
    "as_source",
    "chunks",
    "solve_least_squares",
]
