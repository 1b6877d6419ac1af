"""The attributes of models that 0.1 and 0.2 stored, as this release keeps them."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from fastreg.estimators import inputs
from fastreg.estimators.fitted import Fitted
from fastreg.estimators.search import SCORE, Search


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """The parameters and attributes of a stored model, in the present layout."""
    state = dict(inputs.upgraded(state))
    if "r_squared_" in state:
        state["score_"] = state.pop("r_squared_")
    fields = {name: state.pop(f"_{name}_") for name in Fitted._fields if f"_{name}_" in state}
    fitted = state.get("_fitted_", Fitted())._replace(**fields)
    with suppress(ValueError):  # `set_params` has changed the grid since the fit
        fitted = fitted._replace(search=fitted.search or _search_in(state))
    return state | {"_fitted_": fitted} if fitted.set_fields() else state


def _search_in(state: dict[str, Any]) -> Search | None:
    """The record that the attributes of a model of 0.1 or 0.2 amount to."""
    if "mse_path_" in state:
        ratios, alphas = state.get("l1_ratio", 1.0), state["alphas_"]
        by_fold = state["mse_path_"].reshape(np.size(ratios) * alphas.shape[-1], -1).T
        return Search.of("alpha", "mean squared error", ratios, alphas, by_fold)
    if "deviance_path_" in state:
        grid = state["l1_ratio"], state["alphas_"]
        return Search.of("alpha", "deviance", *grid, state["deviance_path_"])
    if (scores := state.get("scores_")) is not None:
        if isinstance(scores, Mapping):  # (folds, Cs[, ratios]) for each class
            scores = np.atleast_3d(next(iter(scores.values()))).swapaxes(1, 2)
        return Search.of("C", SCORE, state["l1_ratios_"], state["Cs_"], scores)
    if "cv_results_" in state and state["scoring"] is None:
        rows = state["cv_results_"].reshape(-1, np.size(state["alphas"]))
        return Search.of("alpha", "mean squared error", 0.0, state["alphas"], rows.mean(axis=0))
    return None
