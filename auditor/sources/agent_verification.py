"""Verifies that an agent reads all of one table's SSTables on one node, and no others."""

from auditor.model.ring import Node
from auditor.model.schema import Table
from auditor.reasons import sources as reasons
from auditor.reasons.base import Reason
from auditor.sources.agent_client import AgentClient, AgentOutdatedError
from auditor.sources.poller import MetricsPoller
from auditor.sstable.disk_usage import DiskUsage
from auditor.units import MIB, format_size

DISK_USAGE_TOLERANCE = 0.01  # the node rewrites Summary.db and Statistics.db, not always updating its metric
MAX_RETRIES = 2


def verify_agent(poller: MetricsPoller, agent: AgentClient, table: Table, node: Node) -> Reason | None:
    """Return why the agent cannot be trusted, or None if it can. Blocks, and raises `AgentError`."""

    def read_agent_usage() -> DiskUsage:
        return agent.read_disk_usage(node.address, table.keyspace, table.id, node.id)

    try:
        usage = read_agent_usage()
    except AgentOutdatedError:
        return reasons.AGENT_OUTDATED(node=node.address)
    if usage.has_host_id is None:
        return reasons.AGENT_HOST_ID_UNKNOWN(node=node.address)
    if not usage.has_host_id:
        return reasons.AGENT_WRONG_NODE(node=node.address, host_id=node.id)
    # The node rounds its disk usage up to 1 MiB, which can hide a large partition that compresses well.
    if usage.directory_count < (expected_count := poller.read_data_directory_count(node) or 1):
        return reasons.AGENT_DIRECTORY_MISSING(
            node=node.address, found_count=usage.directory_count, expected_count=expected_count
        )
    polled_bytes = poller.get_disk_usage(table.full_name, node)
    if polled_bytes is not None and matches_disk_usage(usage, polled_bytes):
        return None
    # A flush or a compaction may have ended since the poll, so read the metric before and after the agent does.
    for _ in range(MAX_RETRIES):
        bytes_before = poller.read_disk_usage(table.full_name, node)
        usage = read_agent_usage()
        bytes_after = poller.read_disk_usage(table.full_name, node)
        if bytes_before is None or bytes_after is None:
            return reasons.AGENT_DISK_USAGE_UNKNOWN(node=node.address)
        if matches_disk_usage(usage, bytes_before, bytes_after):
            return None
        node_size = format_size(bytes_after)
    return reasons.AGENT_DISK_USAGE_MISMATCH(
        node=node.address, agent_size=format_size(usage.live_bytes), node_size=node_size
    )


def matches_disk_usage(usage: DiskUsage, *node_bytes: int) -> bool:
    """Return whether some disk usage between the node's readings lies between `live_bytes` and `total_bytes`."""
    has_no_missing_files = usage.total_bytes * (1 + DISK_USAGE_TOLERANCE) > min(node_bytes) - MIB
    has_no_extra_files = usage.live_bytes <= max(node_bytes) * (1 + DISK_USAGE_TOLERANCE) + MIB
    return has_no_missing_files and has_no_extra_files
