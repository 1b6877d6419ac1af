"""LIBSVM files: a label and index:value pairs on each line. scikit-learn reads them whole."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from fastreg.data.files.text import unpacked
from fastreg.data.inputs.arrays import ArraySource
from fastreg.data.memory import require_memory
from fastreg.data.source import Source
from fastreg.data.tables.labels import as_whole


class LibsvmSource(ArraySource):
    """A file does not say whether its indices begin at 0 or 1, nor where they end. A model does."""

    def __init__(self, paths: Sequence[Path]) -> None:
        from sklearn.datasets import load_svmlight_files

        size = sum(path.stat().st_size for path in paths)
        require_memory(
            3.0 * size, f"Reading {paths[0]}", "Split it, and give partial_fit each part."
        )
        try:
            with ExitStack() as stack:
                files = [stack.enter_context(unpacked(path))[0] for path in paths]
                parts = load_svmlight_files(files, zero_based=True)
        except (OSError, ValueError) as error:
            raise ValueError(f"{paths[0]} cannot be read as LIBSVM: {error}") from None
        self._by_index = sp.vstack(parts[::2], "csr")
        self._set_columns(int(self._by_index.indices.all()), None, np.concatenate(parts[1::2]))

    def _set_columns(self, first_index: int, width: int | None, y: np.ndarray) -> None:
        rows = self._by_index
        if first_index and not rows.indices.all():
            raise ValueError(
                "This LIBSVM file has the index 0, but the model's indices began at 1."
            )
        shape = rows.shape[0], max(rows.shape[1] - first_index, width or 1)
        X = sp.csr_array((rows.data, rows.indices - first_index, rows.indptr), shape)
        super().__init__(X, as_whole(y), None, getattr(self, "extras", {}))
        self.first_index = first_index

    def with_width(self, n_features: int, first_index: int | None, cut: bool) -> Source:
        source = self.changed()
        source._set_columns(
            int(self.first_index or 0) if first_index is None else first_index, n_features, self.y
        )
        if cut and source.n_features > n_features:
            ArraySource.__init__(
                source, source.matrix.values[:, :n_features], self.y, None, self.extras
            )
        return source
