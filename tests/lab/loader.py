"""Streams many executions of one statement into a cluster, and raises unless all replicas applied them."""

import time
from collections import deque

from cassandra import ConsistencyLevel, OperationTimedOut, Unavailable, WriteTimeout
from cassandra.cluster import NoHostAvailable
from cassandra.connection import ConnectionBusy
from cassandra.protocol import OverloadedErrorMessage
from cassandra.query import BatchStatement, BatchType

BATCH_ROWS = 500
BATCH_BYTES = 250_000
MAX_IN_FLIGHT = 6
RETRY_TIMEOUT_SECONDS = 60
_NOT_APPLIED = (ConnectionBusy, NoHostAvailable, OverloadedErrorMessage, Unavailable)
_MAYBE_APPLIED = (OperationTimedOut, WriteTimeout)


def run_many(session, cql, rows):
    """Returns how many rows were written. Rows of one batch share a write time."""
    statement = session.prepare(cql)
    is_counter_update = _is_counter_update(session, statement)
    retryable_errors = _NOT_APPLIED if is_counter_update else _NOT_APPLIED + _MAYBE_APPLIED
    pending, written = deque(), 0
    for batch in _iter_batches(
        statement, rows, BatchType.COUNTER if is_counter_update else BatchType.UNLOGGED
    ):
        pending.append((batch, session.execute_async(batch)))
        if len(pending) >= MAX_IN_FLIGHT:
            written += _wait_for_batch(session, *pending.popleft(), retryable_errors)
    return written + sum(
        _wait_for_batch(session, batch, future, retryable_errors) for batch, future in pending
    )


def _iter_batches(statement, rows, kind):
    # Batches span partitions: an application should not do that, but it makes tiny partitions quick to load.
    batch, size = BatchStatement(kind, consistency_level=ConsistencyLevel.ALL), 0
    for row in rows:
        bound = statement.bind(row)
        batch.add(bound)
        size += sum(len(value) for value in bound.values if type(value) is bytes)
        if size >= BATCH_BYTES or len(batch) >= BATCH_ROWS:
            yield batch
            batch, size = BatchStatement(kind, consistency_level=ConsistencyLevel.ALL), 0
    if len(batch):
        yield batch


def _wait_for_batch(session, batch, future, retryable_errors):
    deadline = time.monotonic() + RETRY_TIMEOUT_SECONDS
    while True:
        try:
            future.result()
            return len(batch)
        except retryable_errors:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.02)
        future = session.execute_async(batch)


def _is_counter_update(session, statement):
    keyspace, table = statement.column_metadata[0][:2]
    columns = session.cluster.metadata.keyspaces[keyspace].tables[table].columns
    return any(column.cql_type == "counter" for column in columns.values())
