"""From margins to class probabilities, for any finite margin. One margin stands for two classes.

`softmax` and those after it take a block's (n, k), as a `finish` for `LinearModel._margins`.
"""

from typing import Literal

import numpy as np

from fastreg.data.device import on_device


def _laid_out(values: np.ndarray, order: Literal["C", "F"] = "C") -> np.ndarray:
    return values if on_device(values) else np.asarray(values, order=order)


@np.errstate(over="ignore", under="ignore")
def class_shares(margins: np.ndarray) -> np.ndarray:
    """The probabilities (classes, n) of margins (k, n). Sums over classes are fast that way."""
    if len(margins) == 1:
        return 1 / (1 + np.exp(margins * [[1.0], [-1.0]]))
    shares = margins - margins.max(axis=0)
    np.exp(shares, out=shares)
    shares /= shares.sum(axis=0)
    return shares


@np.errstate(under="ignore")
def log_sigmoid(margins: np.ndarray) -> np.ndarray:
    return np.minimum(margins, 0) - np.log1p(np.exp(-np.abs(margins)))


def softmax(margins: np.ndarray) -> np.ndarray:
    return _laid_out(class_shares(_laid_out(margins.T)).T)


@np.errstate(over="ignore", under="ignore")
def log_softmax(margins: np.ndarray) -> np.ndarray:
    if margins.shape[1] == 1:
        return log_sigmoid(np.hstack([-margins, margins]))
    scores = _laid_out(margins, "F")
    scores = scores - scores.max(axis=1, keepdims=True)
    return _laid_out(scores - np.log(np.exp(scores).sum(axis=1, keepdims=True)))


def one_against_rest(margins: np.ndarray) -> np.ndarray:
    """Each class's own sigmoid, normalised so that a row sums to 1."""
    return softmax(margins if margins.shape[1] == 1 else log_sigmoid(margins))


def log_one_against_rest(margins: np.ndarray) -> np.ndarray:
    return log_softmax(margins if margins.shape[1] == 1 else log_sigmoid(margins))
