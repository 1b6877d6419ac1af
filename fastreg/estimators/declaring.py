"""How an estimator is declared: its parameters are dataclass fields, which subclasses inherit.

    @with_parameters
    class Ridge(_LeastSquares):
        alpha: float = field(default=1.0, kw_only=False)  # may be given by position
        random_state: Any = None
        solver_: str = field(init=False)  # no parameter: `fit` sets it

The constructor only stores its arguments, as scikit-learn's `clone` requires.
"""

from dataclasses import dataclass, field
from inspect import get_annotations, signature
from typing import Any, TypeVar, dataclass_transform

Class = TypeVar("Class", bound=type[Any])


@dataclass_transform(eq_default=False, kw_only_default=True, field_specifiers=(field,))
def with_parameters(cls: Class) -> Class:
    """The class, with a constructor that lists its own parameters before those it inherits."""
    dataclass(cls, eq=False, repr=False, kw_only=True)
    order = ["self", *(name for base in cls.__mro__ for name in get_annotations(base))]
    constructor = signature(cls.__init__)
    listed = sorted(constructor.parameters.values(), key=lambda p: (p.kind, order.index(p.name)))
    cls.__init__.__signature__ = constructor.replace(parameters=listed)
    return cls
