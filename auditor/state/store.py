"""The SQLite file: its lock, atomic saves, and recovery from damage."""

import fcntl
import math
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from pydantic import ValidationError

from auditor.logs import log
from auditor.state.entries import EntryKey, decode_entry, encode_state
from auditor.state.migrations import migrate_entry, split_entry
from auditor.state.models import FORMAT_VERSION
from auditor.state.runtime import AuditorState
from auditor.units import HOUR

FILE_NAME = "auditor.sqlite"
LOCK_FILE_NAME = "auditor.lock"
IN_USE_MESSAGE = "another process is using it"
LOCK_TIMEOUT_SECONDS = 2  # a stopping daemon may wait this long twice

_TABLE_DEFINITIONS = (
    "entries (kind TEXT, id TEXT, body TEXT NOT NULL, PRIMARY KEY (kind, id))",
    "rejected_entries (kind TEXT, id TEXT, body TEXT, format INTEGER, error TEXT, rejected_at REAL)",
)
# Errors of the file's environment, which do not mean that its content is damaged.
_ENVIRONMENT_ERRORS = tuple(
    f"SQLITE_{name}" for name in ("BUSY", "CANTOPEN", "FULL", "IOERR", "NOMEM", "PERM", "READONLY")
)
# A migration raises any of these on a document of the wrong shape.
_ENTRY_ERRORS = ValueError, LookupError, TypeError, AttributeError, RecursionError


class StateError(Exception):
    pass


class _RejectedEntry(NamedTuple):
    """A row of `rejected_entries`. The first three columns are bytes, as they may not be valid UTF-8."""

    kind: bytes | None
    entry_id: bytes | None
    body: bytes
    format_version: int
    error: str
    rejected_at: float


class StateStore:
    """Loads and saves the state file.

    A file error never stops an audit: the state is then kept in memory, and `error_message` says why.

    One process at a time may write. Any other reads the file as it was, and saves nothing.
    """

    def __init__(self, directory: Path) -> None:
        self.directory, self.path = directory, directory / FILE_NAME
        self.error_message: str | None = None
        self.is_writable = False  # True if the file was read under our lock, so that a save loses nothing
        self._saved_hashes: dict[EntryKey, int] = {}
        self._rejected_entries: list[_RejectedEntry] = []  # the next save moves them to `rejected_entries`
        self._damaged_at = -math.inf
        self._lock_file: IO[str] | None = None

    @property
    def was_damaged(self) -> bool:
        """Whether damage was detected in the last hour, which is long enough for an alert to fire."""
        return time.monotonic() - self._damaged_at < HOUR

    def load(self) -> AuditorState:
        """Read the file without changing it, unless SQLite cannot read it at all."""
        self.is_writable, self._saved_hashes, self._rejected_entries = self.try_lock(), {}, []
        try:
            return self._read_state() if self.path.exists() else AuditorState()
        except (sqlite3.Error, OSError, UnicodeError) as error:
            self._handle_error(error)
            self.is_writable &= not self.path.exists()
        return AuditorState()

    def try_lock(self) -> bool:
        try:
            if not self._lock_file:
                self.directory.mkdir(parents=True, exist_ok=True)
                with ExitStack() as stack:
                    lock_file = stack.enter_context((self.directory / LOCK_FILE_NAME).open("a"))
                    fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    self._lock_file = lock_file
                    stack.pop_all()
        except BlockingIOError:
            if self.error_message != IN_USE_MESSAGE:
                log.info("state_in_use", path=str(self.path))
            self.error_message = IN_USE_MESSAGE
        except OSError as error:
            self._record_error(error)
        return self._lock_file is not None

    def release_lock(self) -> None:
        if self._lock_file:
            self._lock_file.close()
        self._lock_file, self.is_writable = None, False

    def save(self, state: AuditorState) -> None:
        """Make the file hold exactly `state`, in one transaction."""
        if not self.is_writable:
            return
        entries = encode_state(state)
        hashes = {key: hash(body) for key, body in entries.items()}
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            with self._open_database() as (database, _), database:
                database.execute("BEGIN IMMEDIATE")
                for table in _TABLE_DEFINITIONS:
                    database.execute(f"CREATE TABLE IF NOT EXISTS {table}")
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                self._move_rejected_entries(database)
                stored_keys = set(database.execute("SELECT kind, id FROM entries"))
                changed_rows = (
                    (*key, body)
                    for key, body in entries.items()
                    if key not in stored_keys or self._saved_hashes.get(key) != hashes[key]
                )
                database.executemany("REPLACE INTO entries VALUES (?, ?, ?)", changed_rows)
                database.executemany(
                    "DELETE FROM entries WHERE kind = ? AND id = ?", stored_keys - entries.keys()
                )
        except (sqlite3.Error, OSError, StateError) as error:
            self._handle_error(error)
        else:
            self._saved_hashes, self._rejected_entries, self.error_message = hashes, [], None

    @contextmanager
    def _open_database(self) -> Iterator[tuple[sqlite3.Connection, int]]:
        """Yield the connection and the file's format version."""
        with closing(
            sqlite3.connect(self.path, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None)
        ) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise StateError(
                    f"{self.path} is from a newer release (format {version}; this one reads {FORMAT_VERSION}). "
                    "Upgrade, or set another state_dir"
                )
            yield database, version

    def _read_state(self) -> AuditorState:
        state = AuditorState()
        with self._open_database() as (database, version):
            if database.execute("PRAGMA quick_check").fetchone() != ("ok",):
                raise sqlite3.DatabaseError
            # An interrupted first save leaves no table.
            if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'entries'").fetchone():
                return state
            rows = database.execute(
                "SELECT CAST(kind AS BLOB), CAST(id AS BLOB), CAST(body AS BLOB) FROM entries"
            ).fetchall()
        for kind, entry_id, body in rows:
            if errors := _decode_row(state, kind, entry_id, body, version):
                self._reject_entry(
                    _RejectedEntry(kind, entry_id, body, version, "; ".join(errors), time.time())
                )
        state.report = state.report and state.with_trends(state.report)
        return state

    def _reject_entry(self, entry: _RejectedEntry) -> None:
        self._rejected_entries.append(entry)
        self._damaged_at = time.monotonic()
        kind, entry_id = ((value or b"").decode(errors="replace") for value in (entry.kind, entry.entry_id))
        log.error(
            "state_entry_rejected", path=str(self.path), kind=kind, entry_id=entry_id, cause=entry.error
        )

    def _move_rejected_entries(self, database: sqlite3.Connection) -> None:
        database.executemany(
            "INSERT INTO rejected_entries VALUES (CAST(? AS TEXT), CAST(? AS TEXT), CAST(? AS TEXT), ?, ?, ?)",
            self._rejected_entries,
        )
        database.executemany(
            "DELETE FROM entries WHERE kind IS CAST(? AS TEXT) AND id IS CAST(? AS TEXT)",
            [(entry.kind, entry.entry_id) for entry in self._rejected_entries],
        )

    def _handle_error(self, error: Exception) -> None:
        code = getattr(error, "sqlite_errorname", "")
        if (
            isinstance(error, OSError | StateError)
            or code.startswith(_ENVIRONMENT_ERRORS)
            or not self._lock_file
        ):
            self._record_error(error)
        else:
            self._rename_damaged_file()

    def _rename_damaged_file(self) -> None:
        new_path = self.path.with_name(f"{FILE_NAME}.damaged-{int(time.time())}")
        self._damaged_at = time.monotonic()
        try:
            self.path.rename(new_path)
            log.error("state_damaged", moved_to=str(new_path))
        except OSError as error:
            self._record_error(error)

    def _record_error(self, error: Exception) -> None:
        if self.error_message != str(error):
            log.error("state_unusable", path=str(self.path), cause=str(error))
        self.error_message = str(error)


def _decode_row(state: AuditorState, kind: bytes, entry_id: bytes, body: bytes, version: int) -> list[str]:
    """Add every valid part of one row to `state`, and return the errors of the others."""
    is_current, errors = version == FORMAT_VERSION, list[str]()
    with _collect_error(errors):
        for part_kind, part in [(kind.decode(), body)] if is_current else split_entry(kind.decode(), body):
            with _collect_error(errors):
                decode_entry(
                    state,
                    part_kind,
                    entry_id.decode(),
                    part if is_current else migrate_entry(part_kind, part),
                )
    return errors


@contextmanager
def _collect_error(errors: list[str]) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:  # its own text would quote the document
        first = error.errors()[0]
        errors.append(f"{'.'.join(map(str, first['loc'])) or 'body'}: {first['msg']}")
    except _ENTRY_ERRORS as error:
        errors.append(f"{type(error).__name__}: {error}")
