"""Histograms, counters and settings from `system_views`, which describes only the node that answers."""

import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from auditor.client.errors import ErrorKind, ReadError
from auditor.client.requests import ClusterClient
from auditor.cql.paging import DEFAULT_FETCH_SIZE
from auditor.model.ring import Node
from auditor.model.schema import TableName
from auditor.sources.metrics import NodeLimits, NodeMetricsSnapshot, ReadThresholds
from auditor.units import MIB, parse_size

# Virtual table -> column -> TableStats field. Counters are read last, closest to the snapshot's timestamp.
_FIELDS_BY_VIRTUAL_TABLE = {
    "max_partition_size": {"mebibytes": "max_partition_size"},
    "disk_usage": {"mebibytes": "disk_bytes"},
    "rows_per_read": {"max": "rows_max", "p50th": "rows_median"},
    "tombstones_per_read": {"p50th": "tombstones_median", "p99th": "tombstones_p99", "max": "tombstones_max"},
    "local_scan_latency": {"count": "scans", "max_ms": "has_recent_scans", "p99th_ms": "scan_p99"},
    "local_read_latency": {"count": "reads", "p50th_ms": "read_median", "p99th_ms": "read_p99"},
    "local_write_latency": {"count": "writes", "p99th_ms": "write_p99"},
}
# A batch counts once here, and once for each of its partitions and replicas in `local_write_latency`.
COORDINATOR_WRITE_LATENCY_TABLE = "system_views.coordinator_write_latency"
SCAN_METRIC_TABLES = "tombstones_per_read", "local_scan_latency"
REQUIRED_TABLES = (
    *(f"system_views.{name}" for name in (*_FIELDS_BY_VIRTUAL_TABLE, "thread_pools", "settings")),
    COORDINATOR_WRITE_LATENCY_TABLE,
)
# Unless it is set, each of these settings is the maximum heap divided by this number.
_HEAP_DIVISORS = {
    "memtable_heap_space": 4,
    "repair_session_space": 16,
    "native_transport_max_request_data_in_flight": 10,
}
# A setting's name in Cassandra 4.0, and the bytes in its unit.
_LEGACY_NAMES = {
    "memtable_heap_space": ("memtable_heap_space_in_mb", MIB),
    "repair_session_space": ("repair_session_space_in_mb", MIB),
    "native_transport_max_request_data_in_flight": ("native_transport_max_concurrent_requests_in_bytes", 1),
    "max_mutation_size": ("max_mutation_size_in_kb", 1024),
}


def read_stats(
    client: ClusterClient, node: Node, sources: Collection[str] = _FIELDS_BY_VIRTUAL_TABLE
) -> NodeMetricsSnapshot:
    metrics: dict[TableName, dict[str, Any]] = defaultdict(dict)
    for source in sources:
        columns = _FIELDS_BY_VIRTUAL_TABLE[source]
        scale = MIB if "mebibytes" in columns else 1
        cql = f"SELECT keyspace_name, table_name, {', '.join(columns)} FROM system_views.{source}"
        for keyspace, table, *values in client.iter_system_rows(node, cql):
            metrics[keyspace, table].update(
                zip(columns.values(), ((value or 0) * scale for value in values), strict=True)
            )
    return NodeMetricsSnapshot.from_values(metrics)


def read_coordinator_write_counts(client: ClusterClient, node: Node) -> dict[TableName, int]:
    rows = client.iter_system_rows(
        node, f"SELECT keyspace_name, table_name, count FROM {COORDINATOR_WRITE_LATENCY_TABLE}"
    )
    return {(keyspace, table): count for keyspace, table, count in rows}


def read_snapshot(client: ClusterClient, node: Node) -> NodeMetricsSnapshot:
    # The pool's queue holds about one task for each table, so its length is not the work that is pending.
    cql = "SELECT active_tasks, active_tasks_limit, pending_tasks FROM system_views.thread_pools WHERE name = 'CompactionExecutor'"
    is_saturated = any(
        active >= limit and pending for active, limit, pending in client.iter_system_rows(node, cql)
    )
    return replace(read_stats(client, node), is_compaction_saturated=is_saturated)


def read_thresholds(client: ClusterClient, node: Node) -> ReadThresholds:
    """Read the node's thresholds for a read. Also sets the client's maximum fetch size for the node."""

    def read_min_size(*names: str) -> int | None:
        return min(filter(None, (_read_size(client, node, name) for name in names)), default=None)

    warning, failure = (
        int(_read_setting(client, node, f"tombstone_{kind}_threshold") or "") for kind in ("warn", "failure")
    )
    client.fetch_size_limits[node.id] = (
        read_min_size("page_size_warn_threshold", "page_size_fail_threshold") or 20 * DEFAULT_FETCH_SIZE
    )
    with suppress(ReadError):
        if _read_setting(client, node, "read_thresholds_enabled") == "true":
            names = (
                f"{scope}_read_size_{level}_threshold"
                for scope in ("local", "coordinator")
                for level in ("warn", "fail")
            )
            return ReadThresholds(warning, failure, read_min_size(*names))
    return ReadThresholds(warning, failure)


def read_node_limits(client: ClusterClient, node: Node) -> NodeLimits:
    """Read `max_mutation_size`, and infer the heap from the settings that default to a fraction of it.

    An operator may have set any of them, so the heap is the minimum that they imply.
    """

    def read_bytes(name: str) -> int | None:
        legacy_name, unit = _LEGACY_NAMES[name]
        return _read_size(client, node, name) or (_read_size(client, node, legacy_name) or 0) * unit or None

    heap_sizes = [size * divisor for name, divisor in _HEAP_DIVISORS.items() if (size := read_bytes(name))]
    return NodeLimits(min(heap_sizes, default=None), read_bytes("max_mutation_size"))


def read_local_read_size_limit(client: ClusterClient, node: Node) -> int | None:
    """Return `local_read_size_fail_threshold` in bytes, or None where the node does not enforce it."""
    if _read_setting(client, node, "read_thresholds_enabled") != "true":
        return None
    return _read_size(client, node, "local_read_size_fail_threshold")


def read_data_directory_count(client: ClusterClient, node: Node) -> int | None:
    """Return the length of `data_file_directories`, or None where the node does not print it as a list."""
    value = _read_setting(client, node, "data_file_directories") or ""
    return len(re.split(r', ?"?/', value)) if re.fullmatch(r"\[.+\]", value) else None


def _read_setting(client: ClusterClient, node: Node, name: str) -> Any:
    cql = f"SELECT value FROM system_views.settings WHERE name = '{name}'"
    return next(client.iter_system_rows(node, cql), (None,))[0]


def _read_size(client: ClusterClient, node: Node, name: str) -> int | None:
    """Return None if this version lacks the setting, or if it is disabled."""
    try:
        return parse_size(_read_setting(client, node, name))
    except ValueError:
        return None
    except ReadError as error:
        if error.kind not in (ErrorKind.INVALID, ErrorKind.FAILURE):
            raise
        return None
