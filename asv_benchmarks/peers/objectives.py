"""What each entrant is judged by: the objective, in plain NumPy, of what it returns."""

import numpy as np
from scipy.special import log_softmax, xlogy


def margins(fit, X):
    """The levels of a DataFrame's categories follow one another in `coef_`, in column order."""
    if not hasattr(X, "columns"):
        return np.squeeze(X @ np.transpose(fit.coef_) + fit.intercept_)
    total, start = np.full(len(X), fit.intercept_), 0
    for _, column in X.items():
        if column.dtype == "category":
            total += fit.coef_[start + column.cat.codes.to_numpy(int)]
            start += len(column.cat.categories)
        else:
            total += fit.coef_[start] * column.to_numpy()
            start += 1
    return total


def penalty(fit, l1, l2):
    return l1 * np.abs(fit.coef_).sum() + l2 / 2 * np.square(fit.coef_).sum()


def squares(fit, X, y, l1=0, l2=0):
    return np.mean((y - margins(fit, X)) ** 2) / 2 + penalty(fit, l1, l2)


def group_lasso(fit, X, y, alpha, size):
    norms = np.linalg.norm(fit.coef_.reshape(-1, size), axis=1)
    return squares(fit, X, y) + alpha * np.sqrt(size) * norms.sum()


def distance_from_truth(fit, X, y):
    """The expected Poisson deviance. X is a frame, and its true margins."""
    miss = fit.margins() - X[1]
    return np.mean(np.exp(X[1]) * (np.expm1(miss) - miss))


def log_loss(fit, X, y, l1=0, l2=0):
    scores = margins(fit, X)
    if scores.ndim == 1:
        scores = np.column_stack([np.zeros(len(y)), scores])
    return penalty(fit, l1, l2) - log_softmax(scores, axis=1)[np.arange(len(y)), y].mean()


def poisson(fit, X, y, l1=0, l2=0):
    mean = np.exp(margins(fit, X))
    return np.mean(xlogy(y, y / mean) + mean - y) + penalty(fit, l1, l2)


def tweedie(fit, X, y, l2):
    """At the power 1.5."""
    root = np.exp(margins(fit, X) / 2)
    return np.mean(2 * (np.sqrt(y) - root) ** 2 / root) + penalty(fit, 0, l2)


def huber(fit, X, y, epsilon=1.35, alpha=1e-4):
    size = np.abs(y - margins(fit, X)) / fit.scale_
    inner = np.minimum(size, epsilon)
    return fit.scale_ * np.sum(1 + inner * (2 * size - inner)) + penalty(fit, 0, 2 * alpha)


def pinball(fit, X, y, quantile):
    residuals = y - margins(fit, X)
    return np.mean(np.maximum(quantile * residuals, (quantile - 1) * residuals))


def grouped_squares(fit, X, y):
    values, groups = X
    return np.mean((y - (values * fit.coef_[groups]).sum(axis=1) - fit.intercept_[groups]) ** 2)
