"""The Gram matrix of a polynomial expansion, from the distinct sums among its entries.

An entry is the sum of one monomial of up to twice the degree, and most monomials occur many times:
at degree 3 of 10 features, 8,008 fill 41,041 entries. Sort a monomial's factors and cut them in
half, and it is the product of a left term with a right term that begins no lower than the left one
ends. So each left term need only meet the terms from some place on.

Only unshifted terms share their sums. Where centring those would cancel digits, this gives up.
"""

import numpy as np

from fastreg.data.block import Block, frozen
from fastreg.data.views.monomials import Monomials
from fastreg.kernels.monomial_sums import add_monomial_sums
from fastreg.kernels.vector.simd import LANES, LINE, aligned_zeros, padded
from fastreg.solvers.statistics.column_stats import HUGE, TINY

_PANEL_ROWS = 48
_RUN = 2048  # rows that are summed apart, which keeps the rounding small
_TRIAL = 256  # rows that show early whether a block lies far from zero
_MOST_CENTRED = 0.8  # the share of a column's squares that centring may take away


class PolynomialGram:
    def __init__(self, terms: Monomials, n_targets: int) -> None:
        self.terms = terms
        self._every = every = Monomials(terms.n_features, 1, terms.highest, False, bias=True)
        factors, targets = every.factors(np.arange(every.width)), every.width + np.arange(n_targets)
        order = np.argsort(factors[:, -1], kind="stable")
        lefts = np.append(order, targets)
        firsts = np.append(factors[:, 0].searchsorted(factors[order, -1]), targets)
        self._lefts = np.pad(lefts, (0, -len(lefts) % LANES))
        self._starts, self._end = firsts[::LANES] // LANES * LANES, len(self._lefts)
        ends = np.cumsum((self._end - self._starts).repeat(LANES))
        self._size = int(ends[-1])
        origins = (ends - self._end)[np.argsort(lefts)]  # where each left meets column 0

        # The Gram matrix is of [terms, y, 1]. A bias is shifted to zero, and so is left for last.
        kept = np.arange(every.width - terms.width + terms.bias, every.width)
        columns = np.concatenate([np.zeros(int(terms.bias), np.intp), kept, targets, [0]])
        self._places = origins[np.minimum.outer(columns, columns)]
        self._places += np.maximum.outer(columns, columns)  # right for the targets
        own = np.flatnonzero(columns < every.width)
        for rows in np.array_split(own, 1 + len(own) ** 2 // 2**14):
            both = np.broadcast_arrays(factors[columns[rows], None], factors[columns[own]])
            left, right = map(every.columns, np.split(np.sort(np.dstack(both)), 2, axis=-1))
            self._places[np.ix_(rows, own)] = origins[left] + right

    def _sums(self, block: Block, y_shift: np.ndarray) -> np.ndarray:
        X, y = block.storage.for_kernels(), frozen(block.y - y_shift)
        plan = self._lefts, self._starts, self._end
        assert isinstance(X, np.ndarray)
        lines = (self._end + LANES) * 8 // LINE + 1 | 1  # if odd, rows share no cache sets
        panel, total = aligned_zeros(_PANEL_ROWS, padded(lines * LINE // 8)), np.zeros(self._size)
        sums = aligned_zeros(self._size)
        for start in range(0, block.n_rows, _RUN):
            run, sums[:] = slice(start, start + _RUN), 0.0
            rows = X[run], y[run], block.weight[run]
            add_monomial_sums(*rows, self._every.heads, *plan, panel, sums)
            total += sums
        return total

    def _keeps_digits(self, sums: np.ndarray) -> bool:
        """Whether the sums keep their digits. NaN and squares out of range do not."""
        columns = slice(int(self.terms.bias), -1)
        squares, totals = sums[self._places.diagonal()[columns]], sums[self._places[-1, columns]]
        near_zero = totals / sums[self._places[-1, -1]] * totals <= _MOST_CENTRED * squares
        in_range = (squares < HUGE**2) & ((squares > TINY**2) | (totals == 0))
        return bool((near_zero & in_range).all())

    @np.errstate(all="ignore")
    def shifted_gram(self, block: Block) -> tuple[np.ndarray, np.ndarray] | None:
        """The `block_gram.shifted_gram` of the expanded block, or None if that is more accurate."""
        trial = block.select(np.arange(0, block.n_rows, 1 + block.n_rows // _TRIAL))
        y_shift = np.median(trial.y, axis=0)
        for rows in trial, block:
            if not self._keeps_digits(sums := self._sums(rows, y_shift)):
                return None
        gram, shift = sums.take(self._places), np.append(np.zeros(self.terms.width), y_shift)
        if self.terms.bias:
            gram[0], gram[:, 0], shift[0] = 0.0, 0.0, 1.0
        return gram[None], shift
