"""glm_path."""

from dataclasses import field
from typing import Any

import numpy as np

from fastreg.data.memory import require_room_to_fit
from fastreg.data.threads import serial_blas
from fastreg.estimators import parameters as check
from fastreg.estimators.declaring import with_parameters
from fastreg.estimators.glm_cv import GeneralizedLinearRegressorCV
from fastreg.estimators.inputs import offset_from
from fastreg.estimators.logistic import LogisticRegression
from fastreg.estimators.paths import warn_if_short
from fastreg.estimators.per_feature import require_norms, shared_terms
from fastreg.solvers.cross_validation.driver import Fits
from fastreg.solvers.glm.logistic import null_of_classes
from fastreg.solvers.glm.path import GlmPath
from fastreg.solvers.objective import Objective
from fastreg.solvers.takes import PENALTIES, require_taken

_SOFTMAX = "multinomial", "softmax"


@with_parameters
class GlmPathOptions(GeneralizedLinearRegressorCV):
    """A path's arguments: those of a cross-validation, without its folds."""

    cv: Any = field(default=None, init=False)
    rule: str = field(default="min", init=False)

    def _of_family(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> GlmPath:
        self._family()  # a wrong name should cost no pass
        source = self._training_source(X, y, sample_weight, offset)
        return GlmPath(source, self._path_objective(source, self._family()))

    def _of_classes(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> GlmPath:
        check.choice(self, "link", ("auto", "logit"))
        reader, given = LogisticRegression(), self.get_params()
        reader.set_params(**{name: given[name] for name in given.keys() & reader.get_params()})
        source, counts = reader._labelled(reader._training_source(X, y, sample_weight, offset))
        objective = self._path_objective(source, "log_loss")
        require_taken("A multinomial path", (*PENALTIES, "groups", "device"), source, objective)
        if not counts.weights.all():
            weightless = counts.classes.tolist()[counts.weights.argmin()]
            raise ValueError(f"No row of the class {weightless!r} has weight. Leave its rows out.")
        null = null_of_classes(counts.weights, len(counts.classes) == 2, objective.fit_intercept)
        return GlmPath(source, objective, null)

    def _path_objective(self, source: Any, loss: Any) -> Objective:
        objective = Objective(loss=loss, averaged=True, **shared_terms(self, source))
        objective.require_width(source.n_features)
        return objective


@serial_blas
def glm_path(
    X: Any,
    y: Any = None,
    *,
    family: Any = "normal",
    l1_ratio: float = 1.0,
    alphas: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    exposure: Any = None,
    **options: Any,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fits of `GeneralizedLinearRegressor` from the largest alpha to the smallest.

    Each starts where those before it point. X may be a Source.

    Parameters
    ----------
    family : str or Loss
        Any of the estimator's. Or "multinomial": softmax regression on the labels in y, whose loss
        is the mean log loss. Under `groups`, a group's norm then spans all the classes.
    l1_ratio : float
        The share of the l1 penalty. Unlike the estimator's, it is 1 by default.
    alphas : int or sequence, optional
        The strengths, or their number (by default `n_alphas`). A number gives a geometric grid from
        the least alpha that keeps every penalised coefficient at 0.
    **options
        Parameters of `GeneralizedLinearRegressorCV` other than `cv` and `rule`, such as
        `min_alpha_ratio`, `standardize`, `groups` and `link`.

    Returns
    -------
    alphas : array of shape (n_alphas,), descending
    coefs : array of shape (n_features, n_alphas)
    intercepts : array of shape (n_alphas,)
        For "multinomial" these two have a first axis, as in `LogisticRegression`: for the sorted
        classes, or of length 1 for two.

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0], [1], [2], [3]], [1, 2, 4, 8]
    >>> alphas, coefs, intercepts = fr.glm_path(X, y, family="poisson", alphas=3)
    >>> coefs.round(2)
    array([[0.  , 0.69, 0.69]])
    """
    if isinstance(alphas, int | np.integer):
        alphas, options["n_alphas"] = None, alphas
    for name in options.keys() - GlmPathOptions().get_params().keys():
        raise check.ParameterError(f"glm_path takes no `{name}`. Leave it out.")
    given = GlmPathOptions(family=family, l1_ratio=l1_ratio, alphas=alphas, **options)
    ratios = np.array([check.number(given, "l1_ratio", high=1.0)])
    n_alphas, settings = given._count_alphas(), given._settings()
    require_norms(given, ratios)
    is_softmax = isinstance(family, str) and family in _SOFTMAX
    rows = given._of_classes if is_softmax else given._of_family
    path = rows(X, y, sample_weight, offset_from(offset, exposure))
    require_room_to_fit(path.rows.source.n_features, path.rows.null.loss.n_margins, n_alphas)
    [grid] = given._grid(path, ratios)
    solutions = path.follow([path.at(alpha, ratios[0]) for alpha in grid], *settings)
    warn_if_short([each for each in solutions if not each.converged], len(grid))
    coefs, intercepts, _ = Fits.of(solutions)
    coefs = coefs.transpose(0, 2, 1)
    return (grid, coefs, intercepts) if is_softmax else (grid, coefs[0], intercepts[0])
