"""The one check of what a solver or an estimator takes.

Each lists the options that it takes, and is refused every other by name. So an option that is added
here is an error wherever it would otherwise be ignored.
"""

from collections.abc import Collection
from typing import Any

from fastreg.data.device import refuse_on_device
from fastreg.solvers.objective import Objective

# Of each option: its words in an error, and whether an Objective asks for it.
_OF_OBJECTIVE = {
    "l1": ("l1 penalty", lambda objective: objective.l1),
    "factors": ("penalty factors", lambda objective: objective.factors is not None),
    "standardize": ("`standardize=True`", lambda objective: objective.standardize),
    "positive": ("`positive=True`", lambda objective: objective.positive),
    "groups": ("`groups`", lambda objective: objective.groups is not None),
    "own_penalty": ("`own_penalty`", lambda objective: objective.own_penalty is not None),
    "bounds": (
        "lower or upper bounds",
        lambda objective: objective.lower is not None or objective.upper is not None,
    ),
}
PENALTIES = "l1", "factors", "standardize"


def require_taken(
    taker: str,
    takes: Collection[str],
    data: Any,
    objective: Objective | None = None,
    losses: Collection[str] | None = None,
    remedy: str = "use solve_glm",
) -> None:
    """Raise if the data or the objective asks for an option that is not in `takes`.

    A Source may ask for "offset" and "device". An Objective may ask for the options of
    `_OF_OBJECTIVE`, and its loss must be among `losses`, if those are given.
    """
    if "offset" not in takes and "offset" in getattr(data, "extra_names", ()):
        raise ValueError(
            f"{taker} takes no offset. Leave it out; for a squared error, subtract it from y."
        )
    if "device" not in takes and getattr(data, "device", None):
        refuse_on_device(taker)
    if objective is None:
        return
    if losses is not None and objective.loss not in losses:
        raise ValueError(f"{taker} takes the loss {' or '.join(losses)}, not {objective.loss!r}.")
    for option, (words, is_asked) in _OF_OBJECTIVE.items():
        if option not in takes and is_asked(objective):
            raise ValueError(f"{taker} takes no {words}. Leave that out, or {remedy}.")
