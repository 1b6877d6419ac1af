"""Formulas: their text, the columns that they describe, and the values of those."""
