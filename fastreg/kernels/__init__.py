"""Every compiled function: arrays in, arrays out.

Kernels are serial, release the GIL and check no bounds. The floor above validates their input,
gives it one layout and runs them on threads.
"""

from numba.core import event

from fastreg.kernels.rows import row_axpy, row_dot
from fastreg.kernels.waiting import Waiting

__all__ = ["row_axpy", "row_dot"]

event.register("numba:compile", Waiting())
