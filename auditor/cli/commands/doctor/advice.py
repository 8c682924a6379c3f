"""What stands in the way of a whole audit, and what would make it better."""

from collections.abc import Iterator
from typing import Any

from auditor.cli.commands.doctor.nodes import STATUS_NO_TABLE, STATUS_NOT_CONFIGURED
from auditor.model.schema import Table
from auditor.runtime.session import AuditSession
from auditor.sources.metrics import DEFAULT_HEAP_BYTES
from auditor.units import MIB, format_size

NodeDescriptions = list[dict[str, Any]]

# Above this fraction of the heap, a partition that is spread over 32 SSTables is not read in full pages.
LARGE_PARTITION_HEAP_DIVISOR = 256
_NON_ERROR_STATUSES = (
    "ok",
    "absent",
    "denied",
    STATUS_NOT_CONFIGURED,
    STATUS_NO_TABLE,
)  # a denial is told as a grant


def list_problems(nodes: NodeDescriptions) -> list[str]:
    found = [f"{node['address']} is not reached: {node['reason']}." for node in nodes if not node["reached"]]
    for node in nodes:
        faults = (
            (name, status) for name, status in node["sources"].items() if status not in _NON_ERROR_STATUSES
        )
        found += [f"{node['address']}, {name}: {status}." for name, status in faults]
    return found


def list_recommendations(session: AuditSession, nodes: NodeDescriptions, tables: list[Table]) -> list[str]:
    cassandra, sources = session.settings.cassandra, [node["sources"] for node in nodes if node["reached"]]
    found = list(_iter_topology_warnings(session, nodes, tables))
    if session.client.ring.is_cassandra:
        found += _iter_read_limit_recommendations([node for node in nodes if node["reached"]])
        found += [] if cassandra.jolokia else [_build_jolokia_recommendation(sources)]
        found += [] if cassandra.agent else [_build_agent_recommendation(session, sources, tables)]
    return found


def _iter_topology_warnings(
    session: AuditSession, nodes: NodeDescriptions, tables: list[Table]
) -> Iterator[str]:
    ring = session.client.ring
    if not ring.is_cassandra:
        yield (
            f"This is {ring.server_type}, on which the auditor is untested. It reports what it finds, "
            "but no check passes on the silence of tombstone warnings or on the nodes' virtual tables."
        )
    if not all(node["reached"] for node in nodes):
        yield (
            "Some nodes did not answer, so their histograms and ranges may go unseen. "
            "If they are up, but at other addresses or ports as seen from here, set cassandra.translate."
        )
    if ring.tokenless_peers:
        yield (
            f"Left out, as the table of peers gives them no tokens: {', '.join(ring.tokenless_peers)}. "
            "They are joining, hold no data, or have a stale row there."
        )
    if any(not ring.count_local_replicas(table.replication) for table in tables):
        yield "Some keyspaces have no replica in this datacenter. Run another auditor where they live."


def _iter_read_limit_recommendations(nodes: NodeDescriptions) -> Iterator[str]:
    if addresses := [node["address"] for node in nodes if not node["heap_bytes"]]:
        yield (
            f"The heap of {', '.join(addresses)} is unknown, so reads are limited as for "
            f"{DEFAULT_HEAP_BYTES // MIB} MiB. system_views.settings or cassandra.jolokia would show it."
        )
    if unprotected := [node for node in nodes if node["local_read_size_fail_threshold"] == 0]:
        heap_bytes = min(node["heap_bytes"] or DEFAULT_HEAP_BYTES for node in unprotected)
        yield (
            f"local_read_size_fail_threshold is off on {len(unprotected)} of {len(nodes)} nodes. It makes a node "
            "abort a read that could exhaust its heap, whether the auditor's or the application's. In "
            "cassandra.yaml, set `read_thresholds_enabled: true` and "
            f"`local_read_size_fail_threshold: {heap_bytes // 4 // MIB}MiB`, a quarter of the heap."
        )


def _build_jolokia_recommendation(sources: list[dict[str, str]]) -> str:
    def lacks(source: str, status: str) -> bool:
        return any(each[source] == status for each in sources)

    if lacks("histograms", "absent"):
        gain = "some nodes have no histograms or request counters over CQL, so several checks cannot pass"
    elif lacks("running requests", "absent"):
        gain = "some nodes do not show running requests, so hot reads cannot be named"
    elif lacks("running requests", "denied"):
        gain = "it names hot keys without the grant on system_views.queries"
    else:
        return "Jolokia is not needed here. It would only name hot keys sooner."
    return f"Jolokia would help: {gain}. Set cassandra.jolokia."


def _build_agent_recommendation(
    session: AuditSession, sources: list[dict[str, str]], tables: list[Table]
) -> str:
    if all(each["partition sizes"] == "ok" for each in sources):
        return "The agent is not needed here: the nodes give the sizes of their partitions."
    metrics = {table.cql_name: session.poller.get_table_metrics(table.full_name) for table in tables}
    stats = [(name, each) for name, table in metrics.items() for each in table.stats.values()]
    widest = max(((each.max_partition_size, name) for name, each in stats), default=(0, ""))
    largest = max(((each.disk_bytes, name) for name, each in stats), default=(0, ""))
    heap_sizes = (limits.heap_bytes or DEFAULT_HEAP_BYTES for limits in session.poller.node_limits.values())
    if widest[0] > min(heap_sizes, default=DEFAULT_HEAP_BYTES) / LARGE_PARTITION_HEAP_DIVISOR:
        gain = f"{widest[1]} has a partition of about {format_size(widest[0])}, which it would name without a search"
    elif largest[0] > session.settings.budget.bytes_per_day:
        gain = f"{largest[1]} holds {format_size(largest[0])} on one node, which takes days to sweep"
    elif any(table.missing_reasons for table in metrics.values()):
        return "The agent may help: some nodes do not show how large their partitions are."
    else:
        return "The agent is not needed now: no node reports a large partition or a very large table."
    return f"The agent would help: {gain}. Set cassandra.agent."
