"""How an estimator is declared: its parameters are dataclass fields, which subclasses inherit.

    @with_parameters
    class Ridge(_LeastSquares):
        alpha: float = field(default=1.0, kw_only=False)  # may be given by position
        random_state: Any = None
        solver_: str = field(init=False)  # no parameter: `fit` sets it

The constructor only stores its arguments, as scikit-learn's `clone` requires.
"""

from dataclasses import dataclass, field, is_dataclass
from inspect import get_annotations, signature
from typing import Any, TypeVar, dataclass_transform

from fastreg.estimators.docstrings import assembled

Class = TypeVar("Class", bound=type[Any])


@dataclass_transform(eq_default=False, kw_only_default=True, field_specifiers=(field,))
def with_parameters(cls: Class) -> Class:
    """The class, with a constructor that lists its own parameters first, and a full docstring."""
    own = cls.__doc__
    dataclass(cls, eq=False, repr=False, kw_only=True)
    declared = (name for base in cls.__mro__ for name in get_annotations(base))
    place = {name: i for i, name in enumerate(declared)}  # where it was first declared
    constructor = signature(cls.__init__)
    self, *listed = constructor.parameters.values()
    listed.sort(key=lambda parameter: (parameter.kind, place[parameter.name]))
    cls.__init__.__signature__ = constructor.replace(parameters=[self, *listed])
    ancestors = [base.__doc__ for base in cls.__mro__[1:] if is_dataclass(base)]
    cls.__doc__ = assembled([own, *ancestors], [p.name for p in listed])
    return cls
