"""Thin scikit-learn-style classes: check the parameters, call a solver, name the results."""
