"""Partitions that a node reports in `system.top_partitions` or in its log."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from auditor.client.errors import ReadError
from auditor.client.requests import ClusterClient
from auditor.cql.parsing import parse_key_string
from auditor.model.ring import Node
from auditor.model.schema import Table, TableName

TOP_PARTITIONS_QUERY = "SELECT keyspace_name, table_name, top_type, top FROM system.top_partitions"
SYSTEM_LOGS_QUERY = "SELECT message FROM system_views.system_logs"
MIN_VALUE_BY_TOP_TYPE = {"SIZES": 10**6, "TOMBSTONES": 1000}

_FROM_CLAUSE = r'FROM "?(\w+)"?\."?(\w+)"? '
_TOKEN_LOG_PATTERNS = (
    re.compile(
        rf"Scanned over \d+ tombstones during query .*?{_FROM_CLAUSE}.*\(last scanned row token was (-?\d+)",
        re.S,
    ),
    re.compile(rf"Read \d+ live rows and \d+ tombstone cells .*?{_FROM_CLAUSE}.*; token (-?\d+) \(see", re.S),
)
_KEY_LOG_PATTERN = re.compile(
    r"Guardrail partition_\w+ violated: Partition (\w+)\.(\w+):(.*) on sstable ", re.S
)


def read_candidate_tokens(
    client: ClusterClient, node: Node, tables: Mapping[TableName, Table]
) -> Iterator[tuple[TableName, int]]:
    """Yields (table, token) candidates. A stale or wrong candidate costs only one read."""

    def iter_key_token(name: TableName, key: str) -> Iterator[tuple[TableName, int]]:
        with suppress(ValueError, KeyError):
            types = [column.type for column in tables[name].partition_key]
            yield name, client.ring.partitioner.compute_token(parse_key_string(types, key))

    with suppress(ReadError):  # both sources are optional
        for keyspace, table, kind, top in client.iter_system_rows(node, TOP_PARTITIONS_QUERY):
            for key, value in top or ():
                if value > MIN_VALUE_BY_TOP_TYPE.get(kind, 0):
                    yield from iter_key_token((keyspace, table), key)
    with suppress(ReadError):
        for (message,) in client.iter_system_rows(node, SYSTEM_LOGS_QUERY):
            for token_match in filter(
                None, (pattern.match(message or "") for pattern in _TOKEN_LOG_PATTERNS)
            ):
                if client.ring.partitioner.full_range.contains_token(int(token_match[3])):
                    yield (token_match[1], token_match[2]), int(token_match[3])
            if key_match := _KEY_LOG_PATTERN.match(message or ""):
                yield from iter_key_token((key_match[1], key_match[2]), key_match[3])
