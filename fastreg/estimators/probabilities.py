"""From a block of margins, (n, k), to class probabilities. One column stands for two classes.

Each function is a `finish` for `LinearModel._margins`, and is stable for any finite margin.
"""

import numpy as np


def _against_zero(margins: np.ndarray) -> np.ndarray:
    return np.hstack([-margins, margins])


def _log_sigmoid(margins: np.ndarray) -> np.ndarray:
    return np.minimum(margins, 0) - np.log1p(np.exp(-np.abs(margins)))


def _below_largest(scores: np.ndarray) -> np.ndarray:
    """`scores` less each row's largest, in Fortran order: sums along short rows are slow."""
    scores = np.asfortranarray(scores)
    return scores - scores.max(axis=1, keepdims=True)


@np.errstate(over="ignore", under="ignore")
def softmax(margins: np.ndarray) -> np.ndarray:
    """The multinomial model's probabilities; for a single column, the sigmoid's."""
    if margins.shape[1] == 1:
        odds = np.exp(np.hstack([margins, -margins]))
        odds += 1
        return np.reciprocal(odds, out=odds)
    shares = np.exp(_below_largest(margins))
    return np.ascontiguousarray(shares / shares.sum(axis=1, keepdims=True))


@np.errstate(over="ignore", under="ignore")
def log_softmax(margins: np.ndarray) -> np.ndarray:
    if margins.shape[1] == 1:
        return _log_sigmoid(_against_zero(margins))
    scores = _below_largest(margins)
    return np.ascontiguousarray(scores - np.log(np.exp(scores).sum(axis=1, keepdims=True)))


@np.errstate(under="ignore")
def one_against_rest(margins: np.ndarray) -> np.ndarray:
    """Each class's own sigmoid, normalised so that a row sums to 1."""
    return softmax(margins if margins.shape[1] == 1 else _log_sigmoid(margins))


@np.errstate(under="ignore")
def log_one_against_rest(margins: np.ndarray) -> np.ndarray:
    return log_softmax(margins if margins.shape[1] == 1 else _log_sigmoid(margins))
