"""scikit-learn's metadata routing, for the estimators that hold a splitter and maybe a scorer."""

from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from fastreg.estimators import parameters as check
from fastreg.estimators.declaring import with_parameters
from fastreg.estimators.search import RULES


class Routed(NamedTuple):
    groups: Any  # for the splitter
    to_scorer: dict[str, Any] | None  # None unless a scorer states its own requests


@with_parameters
class RoutesMetadata(BaseEstimator):
    """A scorer that is given by name can make no request, and always gets the weights.

    Parameters
    ----------
    cv : int, splitter or iterable of (train, test), optional
        A number, 5 by default, gives the folds of `KFold`.
    rule : "min" or "1se"
        Choose the best candidate, or the strongest penalty of its `l1_ratio` whose mean error is
        within one standard error of that. A choice at the edge of the grid warns, unless the error
        has levelled off there.
    """

    cv: Any = None
    rule: str = "min"

    def get_metadata_routing(self) -> Any:
        """What this estimator, its splitter and its scorer request."""
        own, router = super().get_metadata_routing(), MetadataRouter(owner=type(self).__name__)
        handed_on = [(own.fit, "groups")]
        if hasattr(self.cv, "split"):
            calls = MethodMapping().add(caller="fit", callee="split")
            router.add(splitter=self.cv, method_mapping=calls)
        if callable(scoring := getattr(self, "scoring", None)):
            calls = MethodMapping().add(caller="fit", callee="score")
            if is_classifier(self):  # a regressor's own score is always R²
                calls.add(caller="score", callee="score")
                handed_on.append((own.score, "sample_weight"))
            router.add(scorer=scoring, method_mapping=calls)
        for method, name in handed_on:  # the part that uses it makes the request
            method.add_request(param=name, alias=method.requests.get(name) or False)
        return router.add_self_request(own)

    def _route(self, method: str, sample_weight: Any, groups: Any, **params: Any) -> Routed:
        name = type(self).__name__
        check.choice(self, "rule", RULES)
        if not get_config()["enable_metadata_routing"]:
            if params.keys() & {"offset", "exposure"}:
                raise ValueError(f"{name} takes no offset. Use GeneralizedLinearRegressorCV.")
            if params:
                raise ValueError(
                    f"Passing {min(params)} to {name}.{method} is only supported if "
                    "enable_metadata_routing=True. Set that with sklearn.set_config."
                )
            return Routed(groups, None)
        given = params | {"sample_weight": sample_weight, "groups": groups}
        routed = process_routing(self, method, **{k: v for k, v in given.items() if v is not None})
        to_splitter = routed.get("splitter", {}).get("split", {})
        if others := to_splitter.keys() - {"groups"}:
            raise ValueError(
                f"{name} gives a splitter only groups, not {min(others)}. Pass its splits as cv."
            )
        to_scorer = routed["scorer"]["score"] if callable(getattr(self, "scoring", None)) else None
        return Routed(to_splitter.get("groups", groups), to_scorer)
