"""The view for a user's own step, whose results no kernel may see unchecked."""

from collections.abc import Callable
from functools import partial
from typing import NoReturn

import numpy as np

from fastreg.data import source
from fastreg.data.block import Block, frozen
from fastreg.data.inputs.arrays import checked_extra, checked_weights, require_finite_rows
from fastreg.data.source import Source
from fastreg.data.storage import storage_of
from fastreg.data.storage.base import codes_in
from fastreg.data.tables.matrices import as_matrix, as_numbers
from fastreg.kernels.rows import Csr


class Transformed(source.Transformed):
    """`step` of each block, run where the block is read. It keeps the rows and the shapes.

    What the step returns is converted and checked like any X, y and weights.

    Parameters
    ----------
    parent : Source
        The rows. The view has the same attributes.
    step : function from a Block to a Block
        It may run on several threads at once.

    Examples
    --------
    >>> from fastreg.solvers import Transformed, as_source
    >>> rows = as_source([[1.0], [2.0]], [3, 4])
    >>> next(Transformed(rows, lambda block: block._replace(y=-block.y)).blocks()).y.ravel()
    array([-3., -4.])
    """

    def __init__(self, parent: Source, step: Callable[[Block], Block]) -> None:
        parent.require_host("A Transformed view", "Change the chunks of fastreg.chunks instead")
        super().__init__(parent, step)

    def bound_step(self) -> Callable[[Block], Block]:
        return partial(_checked, self.step, self.n_features, self.n_targets)


def _checked(step: Callable[[Block], Block], n_features: int, n_targets: int, old: Block) -> Block:
    new = step(old)
    if not isinstance(new, Block):
        raise TypeError(
            f"A Transformed step returned a {type(new).__name__}. Return block._replace(...)."
        )
    if codes_in(old.X) and new.X is not old.X:
        raise ValueError(
            "A Transformed step may not change an X that has categories. Change the table itself, "
            "or each chunk of it."
        )
    if np.shape(new.X) != (old.n_rows, n_features):
        _refuse("X", np.shape(new.X), (old.n_rows, n_features))
    X, y, weight = new[:3]
    if X is not old.X:
        X = as_matrix(storage_of(X).matrix() if isinstance(X, Csr) else X).rows(slice(None))
    if y is not old.y:
        y = as_numbers(np.asarray(y), "y")
        y = frozen(y[:, None] if y.ndim == 1 else y, np.float64)
        if y.shape not in (old.y.shape, (old.n_rows, n_targets)):
            _refuse("y", y.shape, old.y.shape)
        require_finite_rows("y", y, old.origin)
    if weight is not old.weight:
        if np.shape(weight) not in ((0,), (old.n_rows,)):
            _refuse("weight", np.shape(weight), (old.n_rows,))
        weight = checked_weights(weight, old.origin)
    extras = {name: frozen(values) for name, values in ({**old.extras, **new.extras}).items()}
    for name, values in extras.items():
        if values.shape != (old.n_rows,):
            _refuse(name, values.shape, (old.n_rows,))
    if "offset" in extras and extras["offset"] is not old.extras.get("offset"):
        if "offset" not in old.extras:  # an estimator looks for one before it reads any block
            raise ValueError(
                "A Transformed step may change an offset, but not add one. Give the Source below "
                "it one to change, with as_source(source, offset=0)."
            )
        extras["offset"] = checked_extra("offset", extras["offset"], old.origin)
    return old._replace(X=X, y=y, weight=weight, extras=extras)


def _refuse(name: str, found: tuple[int, ...], wanted: tuple[int, ...]) -> NoReturn:
    raise ValueError(
        f"A Transformed step returned {name} of shape {found} in place of {wanted}. Keep the rows "
        "and the columns; a weight of 0 leaves a row out."
    )
