"""Checks that config keys and losses take effect, and finds the labels that a model requires."""
