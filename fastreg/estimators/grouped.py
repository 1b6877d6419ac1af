"""Penalties under which coefficients leave together: by group of features, or over all targets."""

from dataclasses import field
from typing import Any

from fastreg.estimators.declaring import with_parameters
from fastreg.estimators.elastic_net import ElasticNet
from fastreg.estimators.elastic_net_cv import ElasticNetCV
from fastreg.estimators.paths import lasso_path


@with_parameters
class GroupLasso(ElasticNet):
    """Minimise half the weighted mean squared error plus, summed over the groups,

        alpha * weight * norm(factor * coef)

    A group enters or leaves whole. With several targets, its norm spans them all.

    Attributes
    ----------
    dual_gap_ : float
        The duality gap in the objective's units. `solution_.gap` is relative.

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[1, 0, 1], [-1, 0, 1], [0, 1, -1], [0, -1, -1]], [6, -6, 8, -8]
    >>> fr.GroupLasso(groups=["a", "a", "b"], alpha=1, weights=[2.5, 1]).fit(X, y).coef_.round(6)
    array([3., 4., 0.])
    """

    groups: Any = field(default="terms", kw_only=False)
    alpha: float = 1.0
    weights: Any = None
    l1_ratio: float = field(default=1.0, init=False)
    positive: bool = field(default=False, init=False)
    _weights_of_groups = "weights"  # the parameter that holds them


@with_parameters
class GroupLassoCV(ElasticNetCV):
    """`GroupLasso`, with alpha chosen by cross-validation.

    Tall data is read once, for all folds and the final fit. The constructor's `groups` are of
    features; those of `fit` are of rows, and go to the splitter.

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [1, 3, 5, 7]
    >>> print(fr.GroupLassoCV(groups=2, alphas=[0, 9], cv=4).fit(X, y).alpha_)
    0.0
    """

    groups: Any = field(default="terms", kw_only=False)
    weights: Any = None
    l1_ratio: float = field(default=1.0, init=False)
    positive: bool = field(default=False, init=False)
    _weights_of_groups = "weights"
    _if_several_targets = None
    path = staticmethod(lasso_path)


@with_parameters
class MultiTaskElasticNet(ElasticNet):
    """Minimise half the weighted mean of each row's summed squared errors plus

        alpha * sum(factor * (l1_ratio * norm + (1 - l1_ratio) / 2 * norm**2))

    Each feature has the norm of its column of `coef_`. So all the targets use the same features.

    Attributes
    ----------
    dual_gap_, eps_ : float
        The duality gap in the objective's units, and the most that `tol` allows.

    Examples
    --------
    >>> import fastreg as fr
    >>> X, Y = [[-1], [1]], [[-6, -8], [6, 8]]
    >>> fr.MultiTaskElasticNet(alpha=2).fit(X, Y).coef_.round(6)
    array([[2.7],
           [3.6]])
    """

    positive: bool = field(default=False, init=False)
    _joins_targets = True

    @property
    def eps_(self) -> float:
        self._require_fitted()
        return self.tol * self.solution_.objective


@with_parameters
class MultiTaskLasso(ElasticNet):
    """Minimise half the weighted mean of each row's summed squared errors plus

        alpha * sum(factor * norm)

    Each feature has the norm of its column of `coef_`. So all the targets use the same features.

    Attributes
    ----------
    dual_gap_, eps_ : float
        The duality gap in the objective's units, and the most that `tol` allows.

    Examples
    --------
    >>> import fastreg as fr
    >>> X, Y = [[-1], [1]], [[-6, -8], [6, 8]]
    >>> fr.MultiTaskLasso(alpha=5).fit(X, Y).coef_.round(6)
    array([[3.],
           [4.]])
    """

    l1_ratio: float = field(default=1.0, init=False)
    positive: bool = field(default=False, init=False)
    _joins_targets = True
    eps_ = MultiTaskElasticNet.eps_


@with_parameters
class MultiTaskElasticNetCV(ElasticNetCV):
    """`MultiTaskElasticNet`, with alpha and `l1_ratio` chosen by the mean error of the targets.

    Tall data is read once, for all folds and the final fit.

    Examples
    --------
    >>> import fastreg as fr
    >>> X, Y = [[0], [1], [2], [3]], [[1, 0], [3, 1], [5, 2], [7, 3]]
    >>> print(fr.MultiTaskElasticNetCV(alphas=[0, 1], cv=2).fit(X, Y).alpha_)
    0.0
    """

    positive: bool = field(default=False, init=False)
    _if_several_targets = None
    _joins_targets = True


@with_parameters
class MultiTaskLassoCV(ElasticNetCV):
    """`MultiTaskLasso`, with alpha chosen by the mean error of the targets.

    Tall data is read once, for all folds and the final fit.

    Examples
    --------
    >>> import fastreg as fr
    >>> X, Y = [[0], [1], [2], [3]], [[1, 0], [3, 1], [5, 2], [7, 3]]
    >>> print(fr.MultiTaskLassoCV(alphas=[0, 1], cv=2).fit(X, Y).alpha_)
    0.0
    """

    l1_ratio: float = field(default=1.0, init=False)
    positive: bool = field(default=False, init=False)
    verbose: int = False
    _if_several_targets = None
    _joins_targets = True
    path = staticmethod(lasso_path)
