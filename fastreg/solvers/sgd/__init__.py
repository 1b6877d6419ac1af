"""Gradient descent: by single rows, by mini-batches and on all the rows at once."""
