"""Penalties: what coefficients cost, and which values they may take."""
