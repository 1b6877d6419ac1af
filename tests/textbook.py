"""The data of the classic cases (Géron, Hands-On Machine Learning, chapter 4)."""

import numpy as np


def line():
    draw = np.random.RandomState(42)
    X = 2 * draw.rand(100, 1)
    return X, 4 + 3 * X + draw.randn(100, 1)


def parabola():
    draw = np.random.RandomState(42)
    X = 6 * draw.rand(100, 1) - 3
    return X, 0.5 * X**2 + X + 2 + draw.randn(100, 1)


def short_line():
    draw = np.random.RandomState(42)
    X = 3 * draw.rand(20, 1)
    return X, 1 + 0.5 * X + draw.randn(20, 1) / 1.5


def ten_points():
    points = np.array(
        [
            (-2.95507616, 10.94533252),
            (-0.44226119, 2.96705822),
            (-2.13294087, 6.57336839),
            (1.84990823, 5.44244467),
            (0.35139795, 2.83533936),
            (-1.77443098, 5.6800407),
            (-1.8657203, 6.34470814),
            (1.61526823, 4.77833358),
            (-2.38043687, 8.51887713),
            (-1.40513866, 4.18262786),
        ]
    )
    return points[:, :1], points[:, 1]
