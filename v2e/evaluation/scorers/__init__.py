"""Scorers: each adds its metrics to the results of a test set."""
