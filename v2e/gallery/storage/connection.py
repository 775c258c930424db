"""Opens a gallery's database, and translates SQLite's errors."""

import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePath
from time import monotonic
from typing import Any, Literal
from urllib.parse import quote

from v2e.errors import V2EError
from v2e.gallery.storage.directory import DATABASE_FILE, create_corruption_error
from v2e.gallery.storage.journal_recovery import connect_to_recovered_copy, get_journal_path
from v2e.gallery.storage.schema import SCHEMA

logger = logging.getLogger(__name__)
BUSY_TIMEOUT_SECONDS = 600  # the longest operation of another process is a VACUUM
BUSY_RETRY_SECONDS = 0.2
BUSY_WARNING_SECONDS = 5
# The primary result codes of a rollback that lacks write permission for the database, its journal or their directory.
ROLLBACK_ERROR_CODES = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR)


class DatabaseAccessError(V2EError):
    """An operation on an intact database failed, for example because the disk is full or read-only."""


class InterruptibleConnection(sqlite3.Connection):
    """Waits for a lock in Python, because SQLite's own busy handler defers KeyboardInterrupt until its timeout."""

    def execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        started_at = monotonic()
        has_warned = False
        while True:
            try:
                return super().execute(sql, parameters)
            except sqlite3.OperationalError as error:
                elapsed = monotonic() - started_at
                if _get_primary_code(error) != sqlite3.SQLITE_BUSY or elapsed > BUSY_TIMEOUT_SECONDS:
                    raise
            if elapsed > BUSY_WARNING_SECONDS and not has_warned:
                logger.warning("Waiting for another process to unlock the gallery's database.")
                has_warned = True

    def executescript(self, sql_script: str, /) -> sqlite3.Cursor:
        """Execute one statement at a time, so that each can be retried."""
        statement = ""
        for fragment in sql_script.split(";"):
            statement += f"{fragment};"
            if sqlite3.complete_statement(statement):
                self.execute(statement)
                statement = ""
        return self.execute(statement)

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> Literal[False]:  # type: ignore[override]
        try:
            if error_type is None and self.in_transaction:
                self.execute("COMMIT")
        finally:
            self.rollback()  # does nothing after a commit
        return False


@contextmanager
def open_connection(directory: Path, create: bool = False, for_writing: bool = False) -> Iterator[sqlite3.Connection]:
    """Open a connection for one operation, so that threads and forked processes never share one.

    The journal mode is SQLite's default, because a write-ahead log fails on network shares and read-only disks.

    Raises:
        FileFormatError: the database is missing or corrupt.
        DatabaseAccessError: an operation on it failed.
    """
    try:
        with closing(_connect(directory / DATABASE_FILE, create, for_writing or create)) as connection:
            connection.execute("PRAGMA secure_delete = ON")
            connection.execute("PRAGMA cache_size = -32768")
            if create:
                connection.executescript(SCHEMA)
            yield connection
    except sqlite3.DatabaseError as error:
        if type(error) is sqlite3.DatabaseError or "no such" in str(error) or not (directory / DATABASE_FILE).exists():
            raise create_corruption_error(directory, f"{DATABASE_FILE}: {error}") from None
        if isinstance(error, sqlite3.OperationalError):
            raise DatabaseAccessError(
                f"Cannot access the gallery {directory}: {error}. Committed data is intact."
            ) from None
        raise


def build_database_uri(path: PurePath, mode: str) -> str:
    """Return a URI with an empty authority. `as_uri` puts a UNC path's server there, which SQLite rejects."""
    encoded_path = quote(os.fsencode(path.as_posix()), safe="/:")
    return f"file://{'' if encoded_path.startswith('/') else '/'}{encoded_path}?mode={mode}"


def _connect(path: Path, create: bool, for_writing: bool) -> sqlite3.Connection:
    """Connect to the database, or to a recovered copy if a reader may not roll back a killed writer's journal."""
    uri = build_database_uri(path, "rwc" if create else "rw")
    connection = sqlite3.connect(
        uri, timeout=BUSY_RETRY_SECONDS, isolation_level=None, uri=True, factory=InterruptibleConnection
    )
    try:
        connection.execute("PRAGMA schema_version").fetchall()  # the first read rolls back a hot journal
    except BaseException as error:
        connection.close()
        if for_writing or _get_primary_code(error) not in ROLLBACK_ERROR_CODES or not get_journal_path(path).exists():
            raise
        return connect_to_recovered_copy(path) or _connect(path, create, for_writing)
    return connection


def _get_primary_code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
