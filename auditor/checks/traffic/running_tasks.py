"""Sampling the requests that a node is running, from `system_views.queries`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from auditor.cql import cells
from auditor.cql.cells import Row
from auditor.cql.parsing import read_literal
from auditor.cql.text import CqlLexer, unquote_word
from auditor.model.schema import Table, TableName
from auditor.model.tokens import RawKey, deserialize_key
from auditor.sources.metrics import Operation

POLL_CQL = "SELECT thread_id, queued_micros, running_micros, task FROM system_views.queries"
_POLL_TASK_PREFIX = f"QUERY {POLL_CQL}".encode()
_MIN_POLL_AGE_MICROS = 100  # the minimum age that a poll can report for itself

# Anchored, and ending before the first cell: only the first table's name can be trusted.
_MUTATION_PATTERN = re.compile(
    rb"Mutation\(keyspace='(\w+)', key='([0-9a-f]*)', modifications=\[\s*\[\w+\.(\w+)\]"
)
_MAX_READ_TASK_LENGTH = 200_000  # a key is at most 64 kB, printed as hex


class PartitionRequest(NamedTuple):
    table: TableName
    operation: Operation
    key: RawKey | None  # None if the key could not be parsed


class RunningTask(NamedTuple):
    """A coordinator's statement, or a replica's part in one."""

    thread_id: bytes
    queued_micros: int  # constant for a request, so it distinguishes consecutive requests
    age_seconds: float  # seconds
    task: bytes

    @property
    def is_statement(self) -> bool:
        return self.task.startswith((b"QUERY ", b"EXECUTE ", b"BATCH "))


def parse_running_tasks(rows: list[Row]) -> list[RunningTask]:
    tasks = [
        (
            row[0] or b"",
            cells.decode_integer(row[1] or b""),
            cells.decode_integer(row[2] or b""),
            row[3] or b"",
        )
        for row in rows
    ]
    # Cassandra 4.1 takes the time from a clock that lags by up to 2 ms. The poll's own age shows by how much.
    lag = max(
        [0, *(_MIN_POLL_AGE_MICROS - age for _, _, age, task in tasks if task.startswith(_POLL_TASK_PREFIX))]
    )
    return [
        RunningTask(thread, queued, max(age + lag, _MIN_POLL_AGE_MICROS) / 1e6, task)
        for thread, queued, age, task in tasks
        if not task.startswith(_POLL_TASK_PREFIX)
    ]


def parse_task(tables: Mapping[TableName, Table], task: bytes) -> PartitionRequest | None:
    """Parses the table and key from the start of `task`. The rest holds cell values, and is discarded."""
    with suppress(ValueError):
        if mutation := _MUTATION_PATTERN.match(task):
            table = tables.get((mutation[1].decode(), mutation[3].decode()))
            key = bytes.fromhex(mutation[2].decode())
            if table:
                return PartitionRequest(
                    table.full_name, "write", deserialize_key(key, len(table.partition_key))
                )
        if task.startswith(b"SELECT "):
            return _parse_read(tables, CqlLexer(task[:_MAX_READ_TASK_LENGTH].decode(errors="replace")))
    return None


def _parse_read(tables: Mapping[TableName, Table], lexer: CqlLexer) -> PartitionRequest | None:
    while lexer.read_word() != "FROM":
        pass
    name = ""
    while (word := lexer.read_word()) != "WHERE":
        name += unquote_word(word)
    keyspace, _, table_name = name.partition(".")
    table = tables.get((keyspace, table_name))
    # A range read starts with token(…) or a filter, and is no traffic on one key.
    if not table or unquote_word(lexer.peek_word()) != table.partition_key[0].name:
        return None
    key = []
    try:
        for column in table.partition_key:
            lexer.accept_words("AND")
            if unquote_word(lexer.read_word()) != column.name or not lexer.accept_words("="):
                return None
            key.append(read_literal(column.type, lexer) or b"")  # most empty values print as null
    except ValueError:
        return PartitionRequest(table.full_name, "read", None)
    return PartitionRequest(table.full_name, "read", tuple(key))
