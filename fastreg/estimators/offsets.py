"""What the models that take an offset share."""

from typing import Any

from fastreg.data import as_source
from fastreg.data.source import Source
from fastreg.estimators.base import LinearModel


class OffsetModel(LinearModel):
    """An offset joins each row's margin. A model that was fitted with one needs one to predict.

    `fitted_offset_` is False, True, or the name of the column that held it.
    """

    fitted_offset_: bool | str = False

    def _offset_attributes(self, source: Source, offset: Any) -> dict[str, Any]:
        kept = offset if isinstance(offset, str) else "offset" in source.extra_names
        return {"fitted_offset_": kept}

    def _offset_rows(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> tuple[Any, Any, Any]:
        """The arguments for `_training_source` or `_test_source`."""
        if offset is None:
            return X, y, sample_weight
        return as_source(X, y, sample_weight, offset=offset), None, None

    def _new_rows(
        self, X: Any, offset: Any, y: Any = None, sample_weight: Any = None
    ) -> tuple[Any, Any, Any]:
        """As `_offset_rows`, for a fitted model."""
        carried = isinstance(X, Source) and "offset" in X.extra_names
        if self.fitted_offset_ and offset is None and not carried:
            columns = X.column_names if isinstance(X, Source) else getattr(X, "columns", None)
            columns = getattr(X, "column_names", columns)
            if (
                self.fitted_offset_ is True
                or columns is None
                or self.fitted_offset_ not in [*columns]
            ):
                raise ValueError(
                    f"This {type(self).__name__} was fitted with an offset, so it needs that of "
                    "these rows too. Pass offset=..., or offset=0 for an exposure of 1."
                )
            offset = self.fitted_offset_
        return self._offset_rows(X, y, sample_weight, offset)
