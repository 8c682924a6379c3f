"""Tombstones that the server does not count for a read: deleted partitions, and those past gc_grace_seconds.

They show only as stored data that the live data does not account for.
"""

from typing import NamedTuple

from auditor.checks.context import CheckContext
from auditor.checks.partitions import anomalies
from auditor.checks.partitions.state import PartitionState
from auditor.checks.partitions.stats import Measure, PartitionStats
from auditor.checks.partitions.thresholds import SizeConfig
from auditor.model.compaction import get_sstables_per_key
from auditor.model.ring import Node
from auditor.reasons import partitions as reasons
from auditor.reasons.base import Reason
from auditor.scan.summary import LiveCounts
from auditor.sources.size_estimates import INDEX_SAMPLING_INTERVAL
from auditor.units import MIB, format_size

MIN_TOMBSTONE_BYTES = 8  # a row tombstone in an SSTable, uncompressed
MIN_DELETED_PARTITION_BYTES = 24  # in Data.db and the partition index, compressed
LIVE_PARTITION_INDEX_BYTES = 32
DISTINCT_KEYS_ERROR = 0.05  # of EstimatedPartitionCount, a HyperLogLog


class PartitionCountBounds(NamedTuple):
    """Bounds on the distinct partitions in the SSTables, over the part of the ring that was scanned."""

    lower: float
    upper: float


class PurgeableTombstones(NamedTuple):
    node: Node
    tombstone_count: int
    partition: PartitionStats | None  # that has enough dead bytes to hold most of them


def count_deleted_partitions(context: CheckContext, live: LiveCounts, max_tombstones: int) -> int | None:
    """Estimate the deleted partitions, if they certainly outnumber the live ones and `max_tombstones`."""
    stored = _get_stored_partitions(context, live)
    if stored.lower - live.partition_count <= max(max_tombstones, live.partition_count):
        return None
    return round(stored.upper - live.partition_count)


def find_purgeable_tombstones(
    context: CheckContext, live: LiveCounts, max_tombstones: int
) -> PurgeableTombstones | None:
    """Return a node's purgeable tombstones, if they exceed both `max_tombstones` and its live cells."""
    cell_count = live.row_count / live.ring_share * max(1, len(context.table.value_columns))
    for node, count in sorted(_get_purgeable_counts(context).items(), key=lambda item: -item[1]):
        if count > max(max_tombstones, cell_count * _get_owned_share(context, node)):
            partition = _find_max_dead_bytes_partition(context, node)
            is_located = partition and _get_dead_bytes(partition) >= count * MIN_TOMBSTONE_BYTES / 2
            return PurgeableTombstones(node, count, partition if is_located else None)
    return None


def get_limitation(
    context: CheckContext, live: LiveCounts | None, max_tombstones: int, size_config: SizeConfig
) -> Reason | None:
    """Return why uncounted tombstones cannot be ruled out, for a table whose counted ones are verified."""
    totals, purgeable = context.table_metrics.totals, _get_purgeable_counts(context)
    if totals and not totals.disk_bytes:
        return None
    if purgeable.keys() < set(context.local_replicas):
        if not context.table.gc_grace:
            return context.get_agent_reason() or reasons.PURGEABLE_NOT_COUNTED()
        explained = {
            node
            for token in context.partition_summary.tombstoned_tokens
            for node in context.placement.get_replicas(token)
        }
        for node, size in anomalies.get_size_anomalies(context, size_config).items():
            if node not in explained:
                return context.get_agent_reason() or reasons.DEAD_DATA_UNVERIFIED(
                    node=node.address, size=format_size(size)
                )
    for node, count in purgeable.items():
        if count > max_tombstones and _can_be_in_one_partition(context, node, max_tombstones, size_config):
            return reasons.PURGEABLE_NOT_LOCATED(
                node=node.address, tombstone_count=count, max_tombstones=max_tombstones
            )
    if live and (stored := _get_stored_partitions(context, live)).upper - live.partition_count > max(
        max_tombstones, live.partition_count
    ):
        return reasons.DELETED_PARTITIONS_UNVERIFIED(
            stored_count=round(stored.upper), live_count=live.partition_count
        )
    return None


def _get_stored_partitions(context: CheckContext, live: LiveCounts) -> PartitionCountBounds:
    totals = context.table_metrics.totals
    if totals and not totals.disk_bytes:  # size estimates outlive a truncation
        return PartitionCountBounds(0, 0)
    measured = [
        bounds for node in context.local_replicas if (bounds := _measure_on_node(context, node, live))
    ]
    lower, upper = map(max, zip(*measured, strict=True)) if measured else _estimate_on_ring(context, live)
    # The table may have grown since its live partitions were counted.
    growth = max(1, totals.disk_bytes / max(live.totals.disk_bytes, MIB)) if totals and live.totals else 1
    return PartitionCountBounds(lower / growth, upper / growth)


def _measure_on_node(context: CheckContext, node: Node, live: LiveCounts) -> PartitionCountBounds | None:
    sstables = context.get_sstable_metrics(node)
    if not (stats := sstables.sstable_stats):
        return None
    scale = live.ring_share / _get_owned_share(context, node)
    entry_count, agent_files = sum(stats.sizes), sstables.contents.files if sstables.contents else stats
    lower, upper = (
        max(entry_count / max(1, stats.sstables), agent_files.max_partition_count or 0),
        float(entry_count),
    )
    if sstables.metrics and sstables.metrics.partition_count:
        keys = min(sstables.metrics.partition_count, entry_count)
        lower, upper = max(lower, keys * (1 - DISTINCT_KEYS_ERROR)), keys
    if agent_files.tombstones is not None:  # each deleted or expired partition has at least one
        upper = min(upper, live.partition_count / scale + agent_files.tombstones)
    return PartitionCountBounds(min(lower, upper) * scale, upper * scale)


def _estimate_on_ring(context: CheckContext, live: LiveCounts) -> PartitionCountBounds:
    """Size estimates count a partition once for each SSTable that holds it, in steps of 128."""
    ring, totals = context.ring.partitioner.full_range, context.table_metrics.totals
    if not (estimates := context.size_estimates):
        if not totals:
            return PartitionCountBounds(0, 0)
        # Until the nodes have computed them, disk usage that the live data does not explain is the only bound.
        copies = sum(
            _get_owned_share(context, node)
            for node in context.table_metrics.stats
            if node in context.placement.range_indexes_by_node
        )
        disk_bytes = (
            (totals.disk_bytes - MIB * len(context.table_metrics.stats)) / max(copies, 1) * live.ring_share
        )
        unexplained = disk_bytes - 2 * live.size_bytes - LIVE_PARTITION_INDEX_BYTES * live.partition_count
        return PartitionCountBounds(
            0, live.partition_count + max(0, unexplained) / MIN_DELETED_PARTITION_BYTES
        )
    scale = live.ring_share * ring.width / sum(estimate.token_range.width for estimate in estimates)
    error = INDEX_SAMPLING_INTERVAL * max(1, len(estimates) ** 0.5)
    entry_count = (
        max(0, sum(estimate.estimate_partition_count(ring) for estimate in estimates) - error) * scale
    )
    return PartitionCountBounds(entry_count / get_sstables_per_key(context.table), entry_count)


def _get_purgeable_counts(context: CheckContext) -> dict[Node, int]:
    by_node = {node: context.get_sstable_metrics(node).sstable_stats for node in context.local_replicas}
    return {node: round(s.droppable) for node, s in by_node.items() if s and s.droppable is not None}


def _get_owned_share(context: CheckContext, node: Node) -> float:
    return context.placement.count_owned_tokens(node) / context.ring.partitioner.full_range.width


def _get_dead_bytes(stats: PartitionStats) -> int:
    live_bytes = stats.get_value(Measure.BYTES).upper
    return 0 if live_bytes is None or not stats.scanned_at else (stats.stored_bytes or 0) - 2 * live_bytes


def _find_max_dead_bytes_partition(context: CheckContext, node: Node) -> PartitionStats | None:
    tracked = context.table_state.get_or_create(PartitionState).partitions.values()
    on_node = (stats for stats in tracked if node in context.placement.get_replicas(stats.token))
    return max(on_node, key=_get_dead_bytes, default=None)


def _can_be_in_one_partition(
    context: CheckContext, node: Node, max_tombstones: int, config: SizeConfig
) -> bool:
    if not context.table.gc_grace:
        return True
    if not anomalies.get_sstable_sizes(context):
        return node in anomalies.get_size_anomalies(context, config)
    partition = _find_max_dead_bytes_partition(context, node)
    return bool(partition and _get_dead_bytes(partition) > max_tombstones * MIN_TOMBSTONE_BYTES)
