"""The `v2e` command line."""

from v2e.cli.entry_point import main

__all__ = ["main"]
