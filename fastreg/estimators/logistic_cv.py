"""LogisticRegressionCV."""

from itertools import product
from numbers import Integral
from typing import Any, Self

import numpy as np

from fastreg.data.folds.cells import Runs
from fastreg.data.folds.splits import Split, split_rows
from fastreg.data.memory import require_room_to_fit
from fastreg.data.source import Source, gathered
from fastreg.data.storage import Coefficients
from fastreg.data.threads import serial_blas
from fastreg.data.views.labels import class_totals, comparable, with_class_numbers
from fastreg.estimators import parameters as check
from fastreg.estimators.declaring import with_parameters
from fastreg.estimators.fitted import Fitted
from fastreg.estimators.inputs import carrying_groups
from fastreg.estimators.logistic import LogisticModel, LogisticRegression
from fastreg.estimators.per_feature import require_norms
from fastreg.estimators.routing import RoutesMetadata
from fastreg.estimators.scoring import BY_BLOCKS, Scorer, candidate, scores_by_blocks
from fastreg.estimators.search import SCORE, searched
from fastreg.solvers.cross_validation.driver import Fits, Trials
from fastreg.solvers.glm.path import cross_validate_paths, on_support
from fastreg.solvers.least_squares.identify import identified
from fastreg.solvers.solution import Status, certify


@with_parameters
class LogisticRegressionCV(LogisticModel, RoutesMetadata):
    """`LogisticRegression`, with C and `l1_ratio` chosen by cross-validation.

    Each fold is a view of the data, and follows the `Cs` with warm starts. Unless the data is in
    memory, the folds share each pass.

    Parameters
    ----------
    Cs : int or sequence
        The values of C, or their number on a geometric grid from 1e-4 to 1e4.
    l1_ratios : sequence, optional
        From 0 to 1. By default the penalty is l2.
    cv : int, splitter or iterable of (train, test), optional
        A number, 5 by default, gives the folds of `StratifiedKFold`.
    scoring : str or callable, optional
        Accuracy by default. `score` uses it too.
    refit : bool
        Fit the best candidate to all rows. Otherwise average the best model of each fold,
        and `solution_.status` is "averaged".
    use_legacy_attributes : bool
        Which of scikit-learn's two layouts the attributes have.

    Attributes
    ----------
    C_, l1_ratio_
        The best candidate; in the legacy layout, repeated for each row of `coef_`.
    scores_, n_iter_, coefs_paths_
        Arrays that begin with the axes (folds, l1 ratios, Cs). In the legacy layout they have an
        entry for each class, with the axes (folds, Cs), and then the l1 ratios if any were given.
    Cs_, l1_ratios_ : array
        The values that were tried.

    Examples
    --------
    >>> import fastreg as fr
    >>> from sklearn.datasets import load_iris
    >>> model = fr.LogisticRegressionCV(Cs=[1e-4, 1, 1e8], scoring="neg_log_loss")
    >>> model.fit(*load_iris(return_X_y=True)).C_.tolist()
    [1.0, 1.0, 1.0]
    """

    Cs: Any = 10
    l1_ratios: Any = None
    scoring: Any = None
    refit: bool = True
    use_legacy_attributes: bool = True

    def _candidates(self) -> tuple[np.ndarray, np.ndarray]:
        """The l1 ratios and the Cs."""
        if self.penalty in (None, "none"):
            raise ValueError("penalty=None leaves no C to choose. Use LogisticRegression.")
        given = None if self.l1_ratios is None else check.numbers(self, "l1_ratios", high=1.0)
        if isinstance(self.Cs, Integral):
            return self._l1_ratios(given), np.logspace(-4, 4, check.count(self, "Cs"))
        Cs = np.array(self.Cs, ndmin=1)
        if Cs.ndim > 1 or not len(Cs) or Cs.dtype.kind not in "fiu" or not (Cs > 1e-300).all():
            raise ValueError(f"`Cs` must be a count, or list numbers above 0, not {self.Cs!r}.")
        return self._l1_ratios(given), Cs.astype(np.float64)

    @serial_blas
    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """The model, fitted to arrays or a Source. `groups` (of rows) and `params` go to `cv`."""
        groups, to_scorer = self._route("fit", sample_weight, groups, **params)
        X, y, sample_weight = carrying_groups(self, X, y, sample_weight, groups)
        (ratios, Cs), settings = self._candidates(), self._settings()
        require_norms(self, ratios)
        refit, legacy = check.flag(self, "refit"), check.flag(self, "use_legacy_attributes")
        if self.rule == "1se" and not refit:
            raise ValueError("`rule='1se'` chooses over all the folds. Leave `refit=True`.")
        given = self._training_source(X, y, sample_weight).counted()
        source, counts = self._labelled(given)
        # Class weights count in the fits, and not in the scores.
        judged = with_class_numbers(given, counts.classes)
        scorer = Scorer(self, judged, to_scorer, counts.classes)
        trials = self._try(source, judged, groups, ratios, Cs, counts.classes, scorer)
        search = searched(self, source, trials, "C", SCORE, ratios, Cs)
        folds, remedy = range(len(search.values)), "Choose another `scoring`."
        overall = search.choose(self, remedy)
        best = [overall] if refit else [search.best(remedy, fold) for fold in folds]
        r, c = np.transpose(best)

        def each(name: str) -> np.ndarray:
            return search.arranged(getattr(solution, name) for solution in trials.solutions)

        chosen, paths, intercepts = (folds, r, c), each("coef"), each("intercept")
        start: Any = paths[chosen].mean(axis=0), intercepts[chosen].mean(axis=0)
        C, ratio = float(Cs[c].mean()), float(ratios[r].mean())
        objective = self._objective(source, C if refit else 1.0, ratio)
        if refit:
            if objective.is_unpenalised and source.coding is not None:
                source, start = identified(source, objective.fit_intercept), None
            rows = self._rows(source, counts.weights, objective)
            [solution] = rows.follow([objective], *settings, start)
        else:
            mean = {"coef": start[0], "intercept": start[1], "solver": "mean_of_folds"}
            mean["objectives"] = each("objectives")[chosen].mean(axis=0)
            solution = certify(**mean, gap=np.inf, tol=0.0, shortfall=Status.AVERAGED)
        attributes = self._attributes(solution, objective, source, counts)

        if check.intercept(self):
            paths = np.concatenate([paths, intercepts[..., None]], axis=-1)
        found: dict[str, Any] = {"C_": C, "l1_ratio_": ratio, "coefs_paths_": paths}
        found |= {"scores_": search.values, "n_iter_": each("n_iter")}
        return self._replace_fit(
            source,
            **attributes,
            **self._in_legacy_layout(found, counts.classes) if legacy else found,
            search=search,
            Cs_=Cs,
            l1_ratios_=ratios,
        )

    def _try(
        self,
        source: Source,
        judged: Source,
        groups: Any,
        ratios: Any,
        Cs: Any,
        classes: np.ndarray,
        scorer: Scorer,
    ) -> Trials:
        grid = [[self._objective(source, C, ratio) for C in Cs] for ratio in ratios]
        against_rest = self._is_against_rest(len(classes))

        def rows_of(train: Source) -> Any:
            return self._rows(train, class_totals(train, len(classes)), grid[0][0])

        def score(split: Split, fits: Fits, test: Source) -> Any:
            if self.scoring in BY_BLOCKS:
                likelihood = self.scoring == "neg_log_loss"
                return scores_by_blocks(*on_support(fits.solutions, test), likelihood, against_rest)
            shared = {"classes_": scorer.classes, "_fitted_": Fitted(against_rest=against_rest)}
            models = (
                candidate(LogisticRegression(C=C, l1_ratio=r), s.coef, s.intercept, **shared)
                for (r, C), s in zip(product(ratios, Cs), fits.solutions, strict=True)
            )
            return scorer.on_fold(models, split, test)

        n_folds = self.cv if isinstance(self.cv, int) else 5  # a guess, for a splitter
        n_margins = len(classes) if len(classes) > 2 else 1
        require_room_to_fit(source.n_features, n_margins, n_folds * len(ratios) * len(Cs))
        return cross_validate_paths(
            source,
            split_rows(judged, self.cv, groups, stratified=True),
            rows_of,
            grid,
            self._settings(),
            score,
            judged=judged,
            n_margins=n_margins,
            share_scores=not callable(self.scoring),  # which is given its fold's X in memory
        )

    def _in_legacy_layout(self, found: dict[str, Any], classes: np.ndarray) -> dict[str, Any]:
        k = found["coefs_paths_"].shape[3]

        def by_cs(values: np.ndarray) -> np.ndarray:
            return values[:, 0] if self.l1_ratios is None else values.swapaxes(1, 2)

        labels, paths = classes[-k:].tolist(), np.moveaxis(by_cs(found["coefs_paths_"]), -2, 0)
        return {
            "C_": np.full(k, found["C_"]),
            "l1_ratio_": np.full(k, found["l1_ratio_"]),
            "n_iter_": by_cs(found["n_iter_"])[None],
            "scores_": dict.fromkeys(labels, by_cs(found["scores_"])),
            "coefs_paths_": dict(zip(labels, paths, strict=True)),
        }

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> float:
        """The score by `scoring`, or else accuracy. X may be a Source. `params` are routed."""
        _, to_scorer = self._route("score", sample_weight, None, **params)
        if self.scoring in (None, "accuracy"):
            return super().score(X, y, sample_weight)
        source, rest = self._test_source(X, y, sample_weight), self._fitted_.against_rest
        if source.device and self.scoring == "neg_log_loss":
            rows = with_class_numbers(source, self.classes_)
            return float(
                scores_by_blocks([Coefficients(*self._coefficients())], rows, True, rest)[0]
            )
        source.require_host(f"scoring={self.scoring!r}", "Score the predictions yourself")
        targets = gathered(source.targets().recoded(np.asarray))
        y = comparable(self.classes_, targets.y[:, 0])
        model: Any = self
        if source.missing in ("drop", "impute"):  # predictions for X would cover the skipped rows
            shared: Any = {"classes_": self.classes_, "_fitted_": Fitted(against_rest=rest)}
            model = candidate(LogisticRegression(), *self._coefficients(), **shared)
            X = Runs(np.array([0, targets.n_rows])).view(source, np.ones(1, np.intp))  # one fold
        return float(Scorer(self, source, to_scorer)(model, X, y, targets.weight))
