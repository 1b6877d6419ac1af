"""What X is within a block, behind a few operations, so that no solver asks which it has."""

from collections.abc import Sequence

import scipy.sparse as sp

from fastreg.data.device import DeviceArray
from fastreg.data.storage.base import Codes, Coefficients, Curves, Storage, Stored
from fastreg.data.storage.coded import Coded
from fastreg.data.storage.column_major import ColumnMajor
from fastreg.data.storage.columnar import Columnar
from fastreg.data.storage.curved import Curved
from fastreg.data.storage.dense import Dense
from fastreg.data.storage.plain import Plain, Uncompiled
from fastreg.data.storage.sparse import Sparse, from_scipy
from fastreg.kernels.rows import Csr

__all__ = ["Coefficients", "Storage", "Stored", "stack_rows", "storage_of"]


def storage_of(X: Stored) -> Storage:
    if isinstance(X, Codes):
        return Coded(X)
    if isinstance(X, Curves):
        return Curved(X)
    if isinstance(X, ColumnMajor):
        return Columnar(X)
    if type(X) in (Uncompiled, DeviceArray):
        return Plain(X)
    return Sparse(X) if isinstance(X, Csr) else Dense(X)


def stack_rows(parts: Sequence[Stored]) -> Stored:
    """A copy of these rows, end to end. A stream may mix storages; then the result is sparse."""
    if len({type(part) for part in parts}) > 1:
        parts = [from_scipy(sp.csr_array(storage_of(part).matrix())) for part in parts]
    return storage_of(parts[0]).stack(parts)
