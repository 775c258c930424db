"""Checks of trained models on real datasets, which are not available to the test suite."""
