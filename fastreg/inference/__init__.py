"""The sampling covariance of unpenalised coefficients.

It is the inverse Hessian (`bread`) if the model is right about the variance of y. If not, it is
that on both sides of the covariance of the rows' scores (`sandwich`, `clusters`). A GLM
measures what both need as its fit ends (`likelihood`, `separation`).
"""
