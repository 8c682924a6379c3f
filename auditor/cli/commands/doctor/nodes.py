"""What one node lets the auditor see."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from auditor.client.errors import ErrorKind, ReadError
from auditor.model.ring import Node
from auditor.model.schema import Table
from auditor.runtime.session import AuditSession
from auditor.sources import partition_sizes, storage_metrics, virtual_tables
from auditor.sources.metrics import NodeLimits
from auditor.sources.sstable_metrics import SSTableMetricsReader

# Source -> the system tables behind it.
SYSTEM_TABLES_BY_SOURCE = {
    "histograms": virtual_tables.REQUIRED_TABLES,
    "view builds": ("system.built_views",),
    "repair statistics": ("system.top_partitions",),
    "running requests": ("system_views.queries",),
    "prepared statements": ("system.prepared_statements",),
    "server log": ("system_views.system_logs",),
    "partition sizes": (partition_sizes.PARTITION_STATISTICS_TABLE,),
    "file metrics": (storage_metrics.GAUGE_TABLE, storage_metrics.HISTOGRAM_TABLE),
}
STATUS_NOT_CONFIGURED, STATUS_NO_TABLE = "not configured", "there is no table to ask it about"
MAX_PARTITION_BYTES = 2**50  # a min_size at which the agent opens every SSTable and lists nothing
_READ_SIZE_SETTING_QUERY = (
    "SELECT value FROM system_views.settings WHERE name = 'local_read_size_fail_threshold'"
)
_STATUS_BY_ERROR_KIND = {ErrorKind.DENIED: "denied", ErrorKind.INVALID: "absent"}


class NodeDiagnostics(NamedTuple):
    description: dict[str, Any]
    denied_tables: Collection[str] = ()  # system tables


def probe_node(session: AuditSession, node: Node) -> NodeDiagnostics:
    about: dict[str, Any] = {"address": node.address, "datacenter": node.datacenter, "rack": node.rack}
    try:
        (version,) = next(session.client.iter_system_rows(node, "SELECT release_version FROM system.local"))
    except ReadError as error:
        return NodeDiagnostics(
            about | {"reached": False, "version": None, "sources": {}, "reason": str(error)}
        )
    statements = {
        name: f"SELECT * FROM {name} LIMIT 1" for names in SYSTEM_TABLES_BY_SOURCE.values() for name in names
    }
    statements[partition_sizes.PARTITION_STATISTICS_TABLE] = partition_sizes.PARTITION_STATISTICS_PROBE
    statements |= {
        name: f"SELECT name FROM {name} WHERE name = 'none'"
        for name in SYSTEM_TABLES_BY_SOURCE["file metrics"]
    }
    statuses = {name: probe_query(session, node, cql) for name, cql in statements.items()}
    sources = {
        source: _select_worst_status([statuses[name] for name in names])
        for source, names in SYSTEM_TABLES_BY_SOURCE.items()
    }
    sources["jolokia"] = _probe_jolokia(session, node)
    denied = [name for name in statuses if statuses[name] == "denied"]
    return NodeDiagnostics(
        about | {"reached": True, "version": version, "sources": sources} | _describe_limits(session, node),
        denied,
    )


def probe_query(session: AuditSession, node: Node, cql: str) -> str:
    try:
        next(session.client.iter_system_rows(node, cql), None)
    except ReadError as error:
        return _STATUS_BY_ERROR_KIND.get(error.kind, str(error))
    return "ok"


def _select_worst_status(statuses: list[str]) -> str:
    """Of the tables that the node has. An older version lacks a few."""
    present = [each for each in statuses if each != "absent"]
    return next((each for each in present if each != "ok"), "ok" if present else "absent")


def _probe_jolokia(session: AuditSession, node: Node) -> str:
    if not session.jolokia:
        return STATUS_NOT_CONFIGURED
    try:
        session.jolokia.read_thresholds(node)
    except ReadError as error:
        return str(error)
    return "ok"


async def check_agent(session: AuditSession, node: Node, tables: Sequence[Table]) -> str:
    """Verify the node's agent as an audit does, on the table with the highest disk usage there."""
    if not tables:
        return STATUS_NO_TABLE
    table = max(tables, key=lambda table: session.poller.get_disk_usage(table.full_name, node) or 0)
    reader = SSTableMetricsReader(session.poller)
    await reader.read_partition_sizes(table, node, MAX_PARTITION_BYTES)
    reason = reader.get_agent_reason(table, node)
    return f"{reason.text}. {reason.type.next_step.removesuffix('.')}" if reason else "ok"


def _describe_limits(session: AuditSession, node: Node) -> dict[str, Any]:
    """`local_read_size_fail_threshold` is 0 where it is off, and None where the node does not show it."""
    limits, read_size_limit = session.poller.node_limits.get(node, NodeLimits()), None
    with suppress(ReadError):
        if next(session.client.iter_system_rows(node, _READ_SIZE_SETTING_QUERY), None):
            read_size_limit = virtual_tables.read_local_read_size_limit(session.client, node) or 0
    return limits._asdict() | {"local_read_size_fail_threshold": read_size_limit}
