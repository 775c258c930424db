"""Reads a database that a killed writer left with a hot journal, for a user who has no permission to roll it back."""

import secrets
import shutil
import sqlite3
import tempfile
import weakref
from contextlib import closing
from functools import lru_cache
from pathlib import Path

from v2e.gallery.storage.entries import FileSignature


class _RecoveredCopy:
    """The last committed state. It is kept in memory, where `v2e remove` cannot miss it after this process exits."""

    def __init__(self, database_path: Path) -> None:
        self._uri = f"file:v2e-{secrets.token_hex(8)}?mode=memory&cache=shared"
        connection = self.open_connection()
        weakref.finalize(self, connection.close)  # SQLite frees the database when its last connection closes
        with tempfile.TemporaryDirectory(prefix="v2e-") as directory:
            for path in (get_journal_path(database_path), database_path):
                shutil.copyfile(path, Path(directory, path.name))
            with closing(sqlite3.connect(Path(directory, database_path.name))) as recovered:
                recovered.backup(connection)

    def open_connection(self) -> sqlite3.Connection:
        # The finalizer may run on any thread.
        return sqlite3.connect(self._uri, isolation_level=None, uri=True, check_same_thread=False)


def get_journal_path(database_path: Path) -> Path:
    return database_path.with_name(f"{database_path.name}-journal")


def connect_to_recovered_copy(database_path: Path) -> sqlite3.Connection | None:
    """Return a connection to a rolled-back copy, or None if another process rolled back the original meanwhile."""
    journal_path = str(get_journal_path(database_path))
    try:
        journal_signature = FileSignature.from_path(journal_path)
        recovered_copy = _get_recovered_copy(database_path, journal_signature)
        is_current = FileSignature.from_path(journal_path) == journal_signature
    except FileNotFoundError:
        if get_journal_path(database_path).exists():
            raise
        return None
    return recovered_copy.open_connection() if is_current else None


@lru_cache(maxsize=1)
def _get_recovered_copy(database_path: Path, journal_signature: FileSignature) -> _RecoveredCopy:
    """`journal_signature` is part of the cache key only."""
    return _RecoveredCopy(database_path)
