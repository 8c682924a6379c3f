"""The state file under concurrent use, damage and invalid entries."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from auditor.model.tokens import TokenRange
from auditor.report.trend import Trend
from auditor.scan.circuit_breaker import CircuitBreakerState
from auditor.scan.quota import QuotaUsage
from auditor.state import FILE_NAME, AuditorState, StateError, StateStore
from auditor.state.models import FORMAT_VERSION
from auditor.state.store import IN_USE_MESSAGE
from tests.unit.state_files import (
    BREAKER_STATE,
    REPORT,
    TABLE_ID,
    TREND,
    USAGE,
    execute_script,
    load_state,
    save_state,
    select_rows,
)

STATE = AuditorState(usage=USAGE)
WRITER_SCRIPT = """
import itertools, pathlib, sys
from auditor.scan.circuit_breaker import CircuitBreakerState
from auditor.model.tokens import TokenRange
from auditor.state import AuditorState, StateStore
store = StateStore(pathlib.Path(sys.argv[1]))
store.load()
for count in itertools.count():
    ranges = [TokenRange(-(2**63), 2**63 - 1)] * 1000
    breaker = CircuitBreakerState(scanned_bytes_per_row=count, denylisted_ranges=ranges)
    store.save(AuditorState({str(table_id): {CircuitBreakerState: breaker} for table_id in range(100)}))
"""


def test_tokens_of_the_random_partitioner_are_stored_exactly(tmp_path):
    state = AuditorState(
        {
            "id": {
                CircuitBreakerState: CircuitBreakerState(denylisted_ranges=[TokenRange(-(2**63), 2**127 - 1)])
            }
        }
    )
    save_state(tmp_path, state)
    assert load_state(tmp_path) == state


def test_a_second_process_reads_the_file_and_does_not_write_it(tmp_path):
    first, second = StateStore(tmp_path), StateStore(tmp_path)
    first.load()
    first.save(STATE)
    assert second.load() == STATE
    second.save(AuditorState(usage=QuotaUsage(1)))
    assert (second.error_message, first.load()) == (IN_USE_MESSAGE, STATE)
    first.release_lock()
    assert second.try_lock()


@pytest.mark.parametrize(
    "damage",
    [
        lambda directory: (directory / FILE_NAME).write_bytes(b"not a database" * 500),
        lambda directory: os.truncate(directory / FILE_NAME, 5000),
        lambda directory: execute_script(directory, "ALTER TABLE entries RENAME body TO other"),
    ],
    ids=["overwritten", "truncated", "other columns"],
)
def test_a_damaged_file_is_renamed(tmp_path, damage):
    save_state(tmp_path, STATE)
    damage(tmp_path)
    content, store = (tmp_path / FILE_NAME).read_bytes(), StateStore(tmp_path)
    assert store.load() == AuditorState() and store.was_damaged
    assert [file.read_bytes() for file in tmp_path.glob("*.damaged-*")] == [content]
    store.save(STATE)
    assert load_state(tmp_path) == STATE


@pytest.mark.parametrize(
    "assignment",
    [
        "kind = 'unknown'",
        "kind = CAST(x'ff' AS TEXT)",
        "kind = NULL",
        "id = CAST(x'ff' AS TEXT)",
        "body = '{'",
        "body = '[]'",
        "body = CAST(x'ff00fe' AS TEXT)",
        "body = json_set(body, '$.row_bytes', 'text')",
        "body = json_set(body, '$.unknown', 1)",
        "body = json_remove(body, '$.row_bytes')",
    ],
)
def test_an_invalid_entry_moves_to_rejected_entries_and_the_others_load(tmp_path, assignment):
    columns = "hex(kind), hex(id), hex(body)"
    expected = AuditorState(
        {TABLE_ID: {Trend: TREND}, "other": {CircuitBreakerState: BREAKER_STATE}}, USAGE, REPORT
    )
    save_state(
        tmp_path,
        replace(
            expected, tables=expected.tables | {TABLE_ID: {Trend: TREND, CircuitBreakerState: BREAKER_STATE}}
        ),
    )
    ((row_id,),) = select_rows(
        tmp_path, f"SELECT rowid FROM entries WHERE kind = 'safety' AND id = '{TABLE_ID}'"
    )
    execute_script(tmp_path, f"UPDATE entries SET {assignment} WHERE rowid = {row_id}")
    invalid_rows = select_rows(tmp_path, f"SELECT {columns} FROM entries WHERE rowid = {row_id}")

    store = StateStore(tmp_path)
    with capture_logs() as logs:
        assert store.load() == expected
    assert store.was_damaged and [line["event"] for line in logs] == ["state_entry_rejected"]
    store.save(expected)
    store.save(expected)
    store.release_lock()
    assert select_rows(tmp_path, f"SELECT {columns} FROM rejected_entries") == invalid_rows
    assert load_state(tmp_path) == expected and not store.error_message
    assert not list(tmp_path.glob("*.damaged-*"))


def test_a_newer_file_is_refused_unchanged(tmp_path):
    execute_script(tmp_path, f"CREATE TABLE other (x); PRAGMA user_version = {FORMAT_VERSION + 1}")
    content, store = (tmp_path / FILE_NAME).read_bytes(), StateStore(tmp_path)
    with pytest.raises(StateError, match="newer release"):
        store.load()
    store.save(STATE)
    assert [file.read_bytes() for file in tmp_path.glob(f"{FILE_NAME}*")] == [content]


def test_a_deleted_file_is_written_again(tmp_path):
    store = StateStore(tmp_path)
    store.load()
    store.save(STATE)
    (tmp_path / FILE_NAME).unlink()
    store.save(STATE)
    assert load_state(tmp_path) == STATE


@contextmanager
def make_read_only(directory):
    user_id = os.geteuid()
    directory.chmod(0o555)
    os.seteuid(user_id or 65534)  # root may write anywhere
    try:
        yield
    finally:
        os.seteuid(user_id)
        directory.chmod(0o755)


def test_a_read_only_directory_is_read_and_reported():
    with tempfile.TemporaryDirectory() as name:
        store, later = StateStore(Path(name)), AuditorState(usage=QuotaUsage(20_001))
        store.load()
        store.save(STATE)
        store.path.chmod(0o644)
        with make_read_only(store.directory):
            assert store.load() == STATE
            store.save(later)
        assert store.error_message and not store.was_damaged
        store.save(later)
        assert store.load() == later and not store.error_message


def test_a_kill_during_a_save_leaves_one_complete_state(tmp_path):
    journal = tmp_path / f"{FILE_NAME}-journal"
    save_state(
        tmp_path,
        AuditorState({str(table_id): {CircuitBreakerState: BREAKER_STATE} for table_id in range(100)}),
    )
    for delay in (0, 0.005, 0.02):
        with subprocess.Popen([sys.executable, "-c", WRITER_SCRIPT, tmp_path]) as writer:
            while not journal.exists():
                assert writer.poll() is None
                time.sleep(0.001)
            time.sleep(delay)
            writer.kill()
        row_bytes = [
            table[CircuitBreakerState].scanned_bytes_per_row for table in load_state(tmp_path).tables.values()
        ]
        assert len(row_bytes) == 100 and len(set(row_bytes)) == 1
        journal.unlink(missing_ok=True)  # an empty one may be left
