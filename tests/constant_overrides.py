"""Overrides module constants in a child process, where pytest's `monkeypatch` does not apply."""

from unittest.mock import patch


def override_constants(values):
    """Set each constant in `values`, a dict by dotted name, until this process ends.

    Raises AttributeError or ImportError if a name does not exist, where an assignment would create it without effect.
    """
    for dotted_name, value in values.items():
        patch(dotted_name, value).start()
