"""Of all the coefficients that give a model's margins, those that a ridge charges least.

They are what any loss under that ridge has at its optimum. A faint ridge gains less by them than a
solver's tolerance or rounding, so a solver may end at others, where columns are dependent.
"""

from collections.abc import Iterator
from functools import partial

from fastreg.data.block import Block, frozen
from fastreg.data.source import Source, Transformed
from fastreg.data.storage import Coefficients
from fastreg.solvers import choose
from fastreg.solvers.least_squares.fit import solve_least_squares
from fastreg.solvers.objective import Objective
from fastreg.solvers.solution import Start

FAINT = 1e-8  # a ridge, as a share of its column's curvature
_MOST_STEPS = 1000  # of conjugate gradients


def _with_margins_as_y(model: Coefficients, block: Block) -> Block:
    return block._replace(y=frozen(block.storage.matvec(model).T.copy()), extras={})


def least_charged(
    model: Coefficients, objective: Objective, source: Source, n_rows: int, sample: Source | None
) -> Iterator[Start]:
    """Fits to the margins, under a still fainter ridge: of the sample, and then of all the rows.

    The caller checks each, since a sample may miss a column and the steps may not suffice.
    """
    method = "auto" if source.n_features <= max(n_rows, choose.LARGEST_WIDE_CHOLESKY) else "cg"
    fainter = Objective(
        l2=1e-12 * objective.l2 / objective.loss_weight,
        averaged=objective.averaged,
        factors=objective.factors,
        standardize=objective.standardize,
        fit_intercept=objective.fit_intercept,
    )
    for rows in [sample, source] if sample and not objective.standardize else [source]:
        margins = Transformed(rows, partial(_with_margins_as_y, model))
        margins = margins.changed(n_targets=len(model.coef), extra_names=())
        fit = solve_least_squares(margins, fainter, method=method, max_iter=_MOST_STEPS)
        yield fit.coef, fit.intercept
