"""What a progress bar calls its pass.

The name comes from the code that asked for the pass. So no solver hands one down through the views,
and a fit without a bar pays nothing.
"""

import inspect

# By a package, a module or a function. The innermost caller that is listed decides.
PASS_NAMES = {
    "data.inputs.designed.Designed.fill_values": "Means for blanks",
    "data.inputs.designed.Designed.find_coding": "Levels",
    "data.predictions": "Predictions",
    "data.views.labels": "Classes",
    "data.views.sample": "Sample",
    "estimators.by_group": "Groups",
    "inference": "Standard errors",
    "solvers.absorb": "Sums by level",
    "solvers.absorb.glm.absorb_glm.<locals>.attempt": "Line search",
    "solvers.absorb.samples": "Singletons",
    "solvers.cross_validation": "Folds",
    "solvers.elastic_net": "Working set",
    "solvers.glm.null": "Null model",
    "solvers.glm.passes.SummedLoss.correction": "Duality gap",
    "solvers.glm.passes.SummedLoss.at": "Gradient",
    "solvers.glm.passes.SummedLoss.diagonal": "Hessian",
    "solvers.glm.passes.SummedLoss.hessian_sums": "Hessian",
    "solvers.glm.passes.SummedLoss.hessian_times": "Hessian times a vector",
    "solvers.glm.theta": "Theta",
    "solvers.least_squares": "Least squares",
    "solvers.least_squares.leave_one_out": "Leave-one-out",
    "solvers.losses.likelihoods": "Standard errors",
    "solvers.robust": "Residuals",
    "solvers.sgd": "Epoch",
    "solvers.statistics": "Moments",
    "solvers.statistics.column_stats": "Means and variances",
}


def pass_name(number: int) -> str:
    """The title of the pass that the caller makes. A `number` of 0 is left out."""
    frame, name = inspect.currentframe(), None
    while frame and not name:
        place = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"
        while "." in place and not (name := PASS_NAMES.get(place.removeprefix("fastreg."))):
            place = place.rpartition(".")[0]
        frame = frame.f_back
    return f"{name or 'Rows'}{f', pass {number}' if number else ''}"
