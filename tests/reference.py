"""Readers for the public reference data, which is not part of the repository."""

import re

import numpy as np
import pandas as pd

NIST_DEGREES = {"Norris": 1, "Pontius": 2, "NoInt1": 1, "NoInt2": 1, "Filip": 10, "Longley": None}
NIST_DEGREES |= {f"Wampler{number}": 5 for number in range(1, 6)}


def nist(folder, name):
    """X, y, and the certified coefficients and standard errors, with any intercept first."""
    lines = (folder / "nist" / f"{name}.dat").read_text().splitlines()
    certified = [line.split()[1:] for line in lines[30:60] if re.match(r"\s*B\d+\s", line)]
    table = np.loadtxt(lines[60:])
    X = table[:, 1:]
    if degree := NIST_DEGREES[name]:
        X = np.vander(X[:, 0], degree + 1, increasing=True)[:, 1:]
    return X, table[:, 0], *np.array(certified, float).T


def housing(folder):
    """The complete rows' numeric columns, and the house value."""
    table = pd.read_csv(folder / "housing.csv").drop(columns="ocean_proximity").dropna()
    return table.drop(columns="median_house_value"), table["median_house_value"]


def randhie(folder):
    table = pd.read_csv(folder / "randhie.csv")
    return table.drop(columns="mdvis"), table["mdvis"]


def digits(found, certified):
    """The correct digits of the worst entry."""
    return -np.log10(max(np.abs(found / certified - 1).max(), 1e-16))
