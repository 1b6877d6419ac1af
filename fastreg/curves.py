"""Learning and validation curves, with scikit-learn's signatures and results.

Least squares, ridge, lasso and elastic net need no rows to be fitted or scored, only Moments. So
the rows are cut into cells wherever a training or test set begins or ends, one pass measures the
cells, and every point of the curve is a small solve. Anything else is refitted by scikit-learn.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, tee
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import get_config, model_selection
from sklearn.base import clone
from sklearn.utils import check_random_state

from fastreg.data.folds.cells import Runs
from fastreg.data.folds.splits import (
    Split,
    count_folds,
    fold_edges,
    group_rows,
    index_pairs,
    read_targets,
    split_rows,
)
from fastreg.data.source import Source
from fastreg.data.threads import serial_blas
from fastreg.estimators.base import LinearModel
from fastreg.estimators.elastic_net import ElasticNet, Lasso
from fastreg.estimators.inputs import training_source
from fastreg.estimators.least_squares import LinearRegression, Ridge
from fastreg.estimators.moments_regressor import check_parameters
from fastreg.estimators.per_feature import by_position, shared_terms
from fastreg.estimators.polynomial import PolynomialFeatures
from fastreg.estimators.scoring import QUADRATIC, plain_cv, quadratic_scores
from fastreg.messages import warn
from fastreg.solvers.cross_validation.driver import Fits, cross_validate
from fastreg.solvers.cross_validation.folds import Fold, SquaredErrorFolds
from fastreg.solvers.cross_validation.squared_error import errors
from fastreg.solvers.elastic_net.path import choose_method
from fastreg.solvers.objective import Objective


def learning_curve(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    train_sizes: Any = (0.1, 0.325, 0.55, 0.775, 1.0),
    cv: Any = None,
    scoring: Any = None,
    exploit_incremental_learning: bool = False,
    n_jobs: int | None = None,
    pre_dispatch: int | str = "all",
    verbose: int = 0,
    shuffle: bool = False,
    random_state: Any = None,
    error_score: Any = np.nan,
    return_times: bool = False,
    params: dict[str, Any] | None = None,
) -> tuple[np.ndarray, ...]:
    """Scores of fits to the first rows of each training fold, as their number grows.

    Returns the sizes, and the training and test scores as (sizes, folds). `train_sizes` holds
    numbers of rows, or shares of the first training fold. `return_times` adds the times to fit and
    to score, and so asks for real refits. The arguments are those of scikit-learn's function.
    """
    arguments = dict(locals())
    sources = None if return_times else _sources(estimator, X, y, scoring, params, n_jobs, verbose)
    if sources is None:
        return model_selection.learning_curve(**arguments | {"X": _for_refits(estimator, X)})
    # Their partial_fit equals fit, so exploit_incremental_learning changes nothing here.
    draw = check_random_state(random_state) if shuffle else None
    sizes, splits = _growing_splits(sources[0], cv, groups, train_sizes, draw)
    train, test = _scores([clone(estimator)], sources, splits, scoring)
    return sizes, train.reshape(-1, len(sizes)).T, test.reshape(-1, len(sizes)).T


def validation_curve(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    param_name: str,
    param_range: Any,
    groups: Any = None,
    cv: Any = None,
    scoring: Any = None,
    n_jobs: int | None = None,
    pre_dispatch: int | str = "all",
    verbose: int = 0,
    error_score: Any = np.nan,
    params: dict[str, Any] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Training and test scores, each as (values, folds), for the values of one parameter.

    The arguments are those of scikit-learn's function.
    """
    arguments = dict(locals())
    if not isinstance(param_range, Collection) or not len(param_range):
        raise ValueError(f"param_range must list one or more values, not {param_range!r}.")
    sources = None
    if param_name in ("alpha", "l1_ratio"):
        sources = _sources(estimator, X, y, scoring, params, n_jobs, verbose)
    if sources is None:
        return model_selection.validation_curve(**arguments | {"X": _for_refits(estimator, X)})
    models = [clone(estimator).set_params(**{param_name: value}) for value in param_range]
    splits = split_rows(sources[0], plain_cv(cv, sources[0].n_rows), groups)
    return _scores(models, sources, splits, scoring)


def _sources(
    model: Any, X: Any, y: Any, scoring: Any, params: Any, n_jobs: int | None, verbose: int
) -> list[Source] | None:
    """The rows to fit, then the rows to score if they differ. None where refits are needed."""
    params = params or {}
    if (
        type(model) not in (LinearRegression, Ridge, Lasso, ElasticNet)
        or model.solver in ("dual", "cg", "working_set")
        or scoring not in QUADRATIC
        or params.keys() - {"sample_weight"}
        or (params and get_config()["enable_metadata_routing"])
    ):
        return None
    # As in scikit-learn, weights in `params` count in the fits and not in the scores.
    weights = [params["sample_weight"], None] if params else [None]
    sources = [training_source(model, X, y, weight) for weight in weights]
    if sources[0].resident and sources[0] is not X and not _is_tall(sources[0]):
        return None
    return [
        s.configured(s.n_jobs if n_jobs is None else n_jobs, s.verbose or verbose > 0)
        for s in sources
    ]


def _is_tall(source: Source) -> bool:
    return choose_method(source) == "gram"


def _for_refits(estimator: Any, X: Any) -> Any:
    """X as scikit-learn should index it. It would copy each fold of a memory map into memory."""
    if isinstance(X, Source):
        raise TypeError(
            "On a Source, curves cover LinearRegression, Ridge, Lasso and ElasticNet, scored by "
            "R², MSE or RMSE, over sizes, alpha or l1_ratio, and without return_times. For "
            "anything else, pass X and y as arrays or memory maps."
        )
    if isinstance(X, np.memmap) and isinstance(estimator, LinearModel):
        return PolynomialFeatures(1, include_bias=False, lazy=True).fit_transform(X)
    return X


def _weakest_penalty(models: Sequence[Any], source: Source) -> Objective | None:
    """The least-squares problem that asks most of the moments' accuracy, if there is one."""
    alpha = min(np.min(getattr(model, "alpha", 0.0)) for model in models)
    if isinstance(models[0], ElasticNet) and alpha > 0:
        return None
    return Objective(l2=alpha, **shared_terms(models[0], source))


@serial_blas
def _scores(
    models: Sequence[Any], sources: list[Source], splits: Iterator[Split], scoring: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """The training and the test scores, each as (models, splits)."""
    for model in models:
        model.set_params(**by_position(model, sources[0]))
        check_parameters(model, sources[0])  # a bad parameter fails before the pass
    tall, weakest = _is_tall(sources[0]), _weakest_penalty(models, sources[0])
    copies = zip(sources, tee(splits, len(sources)), strict=True)
    folds = [SquaredErrorFolds(source, own, tall, weakest) for source, own in copies]

    def fit(alike: tuple[Fold, ...]) -> Fits:
        return Fits.of([model.fit(alike[0].train).solution_ for model in models])

    def score(alike: tuple[Fold, ...], fits: Fits) -> list[np.ndarray]:
        fitted, scored = alike[0].train, alike[-1]
        sets = scored.train, scored.test
        if isinstance(fitted, Source):
            sets = scored.split.views(sources[-1])
        return [quadratic_scores(scoring, errors(rows, fits, fitted)) for rows in sets]

    train, test = np.moveaxis(cross_validate(zip(*folds, strict=True), fit, score).scores, 0, -1)
    return train, test


def _row_counts(train_sizes: Any, most: int) -> np.ndarray:
    """`train_sizes` as rising numbers of rows."""
    given = np.asarray(train_sizes)
    shares = given.dtype.kind == "f"
    listed = given.ndim == 1 and len(given) and given.dtype.kind in "fiu"
    if not (listed and ((given > 0) & (given <= (1 if shares else most))).all()):
        raise ValueError(
            f"train_sizes must list shares in (0, 1], or whole numbers of rows from 1 to {most}, "
            f"the size of the first training fold, not {train_sizes!r}."
        )
    sizes = np.unique((given * most).astype(int).clip(1, most) if shares else given.astype(int))
    if len(sizes) < len(given):
        message = f"Removed duplicate entries from 'train_sizes': {len(sizes)} are left."
        warn(message, RuntimeWarning)
    return sizes


def _growing_splits(
    source: Source, cv: Any, groups: Any, train_sizes: Any, draw: np.random.RandomState | None
) -> tuple[np.ndarray, Iterator[Split]]:
    """The sizes, and fold by fold a split for each size. `draw` shuffles the training rows."""
    cv, n = plain_cv(cv, source.n_rows), source.n_rows
    if cv is None or isinstance(cv, Integral):
        n = len(read_targets(source, bool)) if n is None else n
        k = count_folds(cv, n, groups)
        if draw is None:
            edges = fold_edges(n, k)
            sizes = _row_counts(train_sizes, n - edges[1])
            return sizes, _growing_runs(edges, sizes)
        pairs: Iterator[Any] = model_selection.KFold(k).split(np.empty((n, 0)))
    else:
        n, pairs = index_pairs(source, cv, groups)
    first = next(pairs)
    sizes = _row_counts(train_sizes, len(first[0]))
    pairs = chain([first], pairs)
    if draw is not None:
        pairs = ((draw.permutation(train), test) for train, test in pairs)
    return sizes, _growing_sets(source, n, pairs, sizes)


def _growing_runs(edges: np.ndarray, sizes: np.ndarray) -> Iterator[Split]:
    """The splits of k folds in row order. Each trains on the rows up to an end, less its fold."""
    starts, stops = edges[:-1, None], edges[1:, None]
    ends = np.where(sizes > starts, sizes + stops - starts, sizes)
    cells = Runs(np.union1d(edges, ends))
    for fold, own_ends in enumerate(ends):
        test = cells.between(edges[fold], edges[fold + 1])
        for end in own_ends:
            yield Split(cells, cells.between(0, end) * (1 - test), test)


def _growing_sets(
    source: Source, n_rows: int, pairs: Iterable[Any], sizes: np.ndarray
) -> Iterator[Split]:
    """The splits of any (train, test) row numbers. Each size adds rows to those of the last."""
    folds = ([test, *np.split(train, sizes)[:-1]] for train, test in pairs)
    for cells, (test, *additions) in group_rows(source, n_rows, folds):
        yield from (Split(cells, train, test) for train in np.cumsum(additions, axis=0))
