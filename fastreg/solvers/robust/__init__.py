"""Quantile and Huber regression: losses that grow linearly, so that their duals lie in a box.

`problem` states both. Rows that are `held` are solved by the `interior_point` method, on the
program that `restricted` builds in the coordinates of `design`. On more rows, `quantile` holds only
the `working_rows` near the fit, and `huber` takes Newton steps on `huber_model`. Each offers points
and lower bounds to the Certifier in `certificate`.
"""

from fastreg.solvers.robust.huber import solve_huber
from fastreg.solvers.robust.quantile import solve_quantile

__all__ = ["solve_huber", "solve_quantile"]
