"""PolynomialFeatures."""

from dataclasses import field
from numbers import Integral
from typing import Any, Self, cast

import numpy as np
import scipy.sparse as sp
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fastreg.data import as_source
from fastreg.data.inputs.opening import is_dask
from fastreg.data.source import NO_ROWS, Source
from fastreg.data.threads import count_threads
from fastreg.data.views.monomials import Monomials
from fastreg.data.views.polynomial import (
    NO_CATEGORIES,
    PolynomialSource,
    PolynomialView,
    expand_dense,
    expand_partitions,
    expand_sparse,
    rows_in_partition,
)
from fastreg.estimators import parameters as check
from fastreg.estimators.base import Estimator
from fastreg.estimators.declaring import with_parameters
from fastreg.estimators.inputs import inputs_of, require_known_columns, with_known_columns


def _check_first_rows(source: Source) -> np.dtype:
    """The type of the first rows. Checking them catches most bad input without a scan of all X."""
    block = source.read(slice(0, min(source.block_rows, 1024)))
    block.require_finite()
    return block.storage.values.dtype


@with_parameters
class PolynomialFeatures(TransformerMixin, Estimator):
    """Every product of the features up to a degree: `[a, b]` becomes `[1, a, b, a², ab, b²]`.

    Parameters
    ----------
    degree : int, or (least, most)
        The most factors in a product, or the least and the most.
    interaction_only : bool
        Use each feature at most once in a product.
    include_bias : bool
        Start with a column of ones.
    order : "C" or "F"
        The layout of a dense result.
    lazy : bool
        Return a view in place of the matrix. fastreg's estimators expand it a block at a time, in
        float64, so it is never stored. A Source always gives a view, which is a Source too.

    Attributes
    ----------
    powers_ : array of shape (n_output_features, n_features)
        The exponent of each feature in each column. Computed when read.
    n_output_features_ : int
        The columns of the result.

    Examples
    --------
    >>> import fastreg as fr
    >>> fr.PolynomialFeatures(2).fit_transform([[2, 3]])
    array([[1., 2., 3., 4., 6., 9.]])
    """

    degree: int | tuple[int, int] = field(default=2, kw_only=False)
    interaction_only: bool = False
    include_bias: bool = True
    order: str = "C"
    lazy: bool = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64"] if self.lazy else ["float64", "float32"]
        return tags

    @property
    def _terms(self) -> Monomials:
        return cast(Monomials, self._fitted_.terms)

    def _degrees(self) -> tuple[int, int]:
        pair: Any = (0, self.degree) if isinstance(self.degree, Integral) else self.degree
        pair = list(pair) if np.iterable(pair) else []
        whole = len(pair) == 2 and all(isinstance(degree, Integral) for degree in pair)
        if not (whole and 0 <= pair[0] <= pair[1]):
            raise ValueError(
                "degree must be a whole number of at least 0, or a pair (min_degree, max_degree) "
                f"of them in rising order, not {self.degree!r}."
            )
        if pair[1] == 0 and not self.include_bias:
            raise ValueError("degree 0 without a bias leaves no columns. Raise the degree.")
        return max(1, int(pair[0])), int(pair[1])

    def _source(self, X: Any) -> Source:
        check.choice(self, "order", ("C", "F"))
        check.flag(self, "lazy")
        count_threads(self.n_jobs)
        source = X if isinstance(X, Source) else as_source(X).configured(self.n_jobs)
        source.require_host("PolynomialFeatures", "Build the columns with the array's own library")
        return source

    def fit(self, X: Any, y: Any = None) -> Self:
        """The model, with the columns of X. The first rows are checked; the rest as they expand."""
        source = self._source(X)
        if (source.categorised() if source.resident else source).coding:
            raise ValueError(NO_CATEGORIES)
        flags = check.flag(self, "interaction_only"), check.flag(self, "include_bias")
        terms = Monomials(source.n_features, *self._degrees(), *flags)
        if not is_dask(X):  # which would have to be computed
            if source.n_rows == 0:
                raise ValueError(NO_ROWS)
            if source is not X and source.seekable:
                _check_first_rows(source)
        return self._replace_fit(source, terms=terms, n_output_features_=terms.width)

    def transform(self, X: Any) -> Any:
        """The expanded rows: an array, a sparse matrix for a sparse X, or a view if `lazy`.

        A Dask collection gives a Dask array, and nothing is computed.
        """
        check_is_fitted(self)
        source = self._source(X)
        require_known_columns(self, source := with_known_columns(self, source))
        if isinstance(X, Source):
            return PolynomialSource(
                source.with_fill_values(inputs_of(self).fill_values), self._terms
            )
        if is_dask(X):
            return self._of_dask(X, source)
        source = source.with_fill_values(inputs_of(self).fill_values)
        if not source.seekable:  # a lazy table
            if self.lazy:
                raise ValueError("For a lazy view of a query, pass fastreg.data.as_source(X, y).")
            source.require_order()
            return np.asarray(PolynomialSource(source, self._terms), order=cast(Any, self.order))
        dtype = _check_first_rows(source)
        if self.lazy:
            return PolynomialView(PolynomialSource(source, self._terms))
        if source.n_rows == 0:
            raise ValueError(NO_ROWS)
        if not source.is_sparse:
            return expand_dense(source, self._terms, dtype, self.order)
        out = expand_sparse(source, self._terms, dtype)
        out = sp.csr_matrix(out) if sp.isspmatrix(X) else out
        return out.tocsc() if getattr(X, "format", None) == "csc" else out

    def _of_dask(self, X: Any, source: Source) -> Any:
        most = rows_in_partition(source, self._terms)
        if hasattr(X, "chunks") and not source.is_sparse and max(X.chunks[0]) > most:
            source = as_source(X.rechunk({0: most}, method="tasks"))
        return expand_partitions(source, self._terms)

    @property
    def powers_(self) -> np.ndarray:
        check_is_fitted(self)
        return self._terms.powers()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Names such as "x0^2 x1", from `input_features` or else the names seen in `fit`."""
        check_is_fitted(self)
        known = getattr(self, "feature_names_in_", None)
        if input_features is None:
            unnamed = [f"x{j}" for j in range(self.n_features_in_)]
            return self._terms.names(unnamed if known is None else known)
        names = np.asarray(input_features, object)
        if known is not None and not np.array_equal(known, names):
            raise ValueError("input_features is not equal to feature_names_in_. Leave it out.")
        if names.shape != (self.n_features_in_,):
            raise ValueError(
                "input_features should have length equal to number of features "
                f"({self.n_features_in_}), got {names.size}."
            )
        return self._terms.names(names)
