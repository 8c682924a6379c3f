"""Node metrics that no known partition explains, and the token ranges in which to search for the cause."""

from collections.abc import Mapping
from math import log2

from auditor.checks.context import CheckContext
from auditor.checks.partitions.state import MetricAnomaly, PartitionState
from auditor.checks.partitions.stats import Measure, PartitionStats
from auditor.checks.partitions.thresholds import SizeConfig
from auditor.checks.partitions.validity import get_ranges_not_scanned_since
from auditor.model.ring import Node, ReplicaPlacement
from auditor.model.tokens import TokenRange
from auditor.sources.metrics import get_count_lower_bound, get_size_lower_bound, matches_reported_size
from auditor.sources.partition_sizes import SSTablePartitionSizes
from auditor.units import MIB

NEAR_ABORT_RATIO = 0.75  # of tombstone_failure_threshold; a histogram's lower bound can be a sixth too low


def get_sstable_sizes(context: CheckContext) -> SSTablePartitionSizes | None:
    """Return the sizes from the SSTable indexes, if they are recent and explain every node's metric."""
    sizes = context.table_state.get_or_create(PartitionState).sstable_sizes
    if (
        not sizes
        or context.is_stale(sizes.measured_at)
        or not sizes.is_range_covered(context.ring.partitioner.full_range)
    ):
        return None
    return sizes if sizes.matches_node_metrics(get_max_partition_sizes(context), context.placement) else None


def get_max_partition_sizes(context: CheckContext) -> dict[Node, int]:
    """Return each max_partition_size over 1 MiB, the least reported. 100,000 small rows take little more."""
    return {
        node: s.max_partition_size
        for node, s in context.table_metrics.stats.items()
        if s.max_partition_size > MIB
    }


def get_size_anomalies(context: CheckContext, config: SizeConfig) -> dict[Node, int]:
    """Return each max_partition_size that no live partition accounts for."""
    state, anomalies = context.table_state.get_or_create(PartitionState), get_max_partition_sizes(context)
    if not anomalies:
        return {}
    scans = [state.full_scan, None if state.full_scan and state.full_scan.ended_at else state.last_full_scan]
    # A partition within the thresholds shows how large the table's partitions are on every node.
    usual_bytes = max((scan.max_partition_bytes for scan in scans if scan), default=0)
    anomalies = {
        node: size
        for node, size in anomalies.items()
        if not _matches_reported_size(usual_bytes, size, config)
    }
    for stats in state.partitions.values():
        is_flagged = config.get_threshold_ratio(stats) > 1
        is_unbounded = is_flagged and stats.scanned_at and stats.get_value(Measure.BYTES).upper is None
        for node in anomalies.keys() & (
            context.placement.get_replicas(stats.token) if is_flagged else anomalies
        ):
            if is_unbounded or _matches_reported_size(stats.size_bytes, anomalies[node], config):
                del anomalies[node]
    return anomalies


def get_tombstone_anomalies(
    context: CheckContext, max_tombstones: int, maxima: Mapping[Node, float]
) -> dict[Node, int]:
    """Return each count of tombstones in one read that is more than any known partition of that node holds."""
    anomalies = {
        node: get_count_lower_bound(count)
        for node, count in maxima.items()
        if get_count_lower_bound(count) > max_tombstones
    }
    for stats in context.table_state.get_or_create(PartitionState).partitions.values() if anomalies else ():
        if stats.get_exceeded({Measure.TOMBSTONES: max_tombstones}):
            for node in anomalies.keys() & context.placement.get_replicas(stats.token):
                if _matches_reported_tombstones(context, stats, anomalies[node]):
                    del anomalies[node]
    return anomalies


def is_near_abort(context: CheckContext, tombstone_count: float) -> bool:
    return tombstone_count >= NEAR_ABORT_RATIO * context.table_metrics.thresholds.tombstone_failure


def get_unsearched_ranges(
    context: CheckContext,
    measure: Measure,
    anomalies: Mapping[Node, int],
    recorded: Mapping[str, MetricAnomaly],
) -> list[TokenRange]:
    """Return the ranges of these nodes that have not been scanned since their anomalies were recorded."""
    if not anomalies:
        return []
    since = max(recorded[node.id].seen_at if node.id in recorded else context.now for node in anomalies)
    return get_ranges_not_scanned_since(context, measure, rank_ranges(context.placement, anomalies), since)


def rank_ranges(placement: ReplicaPlacement, anomalies: Mapping[Node, int]) -> list[TokenRange]:
    """Return every range of these nodes, those with the most such replicas first.

    Replicas compact independently, so one that reports nothing does not rule a range out. The logarithm
    keeps one very large value from outranking several replicas that agree.
    """
    smallest = min(anomalies.values(), default=1)
    scores: dict[int, float] = {}
    for node, value in anomalies.items():
        for index in placement.range_indexes_by_node.get(node, ()):
            scores[index] = scores.get(index, 0) + 4 + log2(value / smallest)
    return [
        placement.token_ranges[index] for index in sorted(scores, key=lambda index: (-scores[index], index))
    ]


def _matches_reported_size(live_bytes: int, reported: int, config: SizeConfig) -> bool:
    """Only a partition over max_bytes explains a metric that is certainly over it."""
    is_consistent = live_bytes > config.max_bytes or get_size_lower_bound(reported) <= config.max_bytes
    return is_consistent and matches_reported_size(live_bytes, reported)


def _matches_reported_tombstones(context: CheckContext, stats: PartitionStats, reported: int) -> bool:
    if is_near_abort(context, reported):
        return stats.aborts or is_near_abort(context, stats.tombstone_count)
    return not stats.get_value(Measure.TOMBSTONES).is_exact or 2 * stats.tombstone_count >= reported
