"""Smooth curves and random intercepts, whose penalties' strengths are chosen by REML.

Each pass gives a quadratic model of the loss. The strengths are chosen on that model alone, and its
optimum is the next point (Wood, Goude and Shaw 2015). For a squared error the model is exact.
"""
