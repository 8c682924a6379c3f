"""Detects partitions that are spread over many SSTables, all of which a read must open."""

import math
from typing import NamedTuple

from auditor.checks.compaction.backlog import (
    COMPACTION_RISK,
    BacklogResult,
    NodeBacklog,
    NodeResult,
    format_nodetool_command,
    has_no_sstables,
    is_compaction_disabled,
)
from auditor.checks.compaction.live_counts import get_live_counts
from auditor.checks.context import CheckContext
from auditor.model.compaction import SIZE_TIERED, get_window_seconds, uses_strategy
from auditor.model.ring import Node
from auditor.reasons import compaction as reasons
from auditor.report.models import MeasuredValue, Mitigation
from auditor.scan.summary import LiveCounts
from auditor.sources.size_estimates import INDEX_SAMPLING_INTERVAL
from auditor.sources.sstable_metrics import AGENT_SOURCE_NAME

KIND, SSTABLES_PER_READ = "sstables", "sstables_per_read"
SIZE_ESTIMATES_SOURCE = "size estimates"


class PartitionEntryCount(NamedTuple):
    """The partitions in one node's SSTables, each counted once for every SSTable that holds it."""

    source: str
    entry_count: float
    ring_share: float
    error_per_sstable: float = 0  # in each file's count


def evaluate_backlog(context: CheckContext, limit: int) -> BacklogResult:
    table = context.table
    split_option = ["--split-output"] * uses_strategy(table, SIZE_TIERED)
    window_warning = " It also merges every time window into one." * bool(get_window_seconds(table))
    return BacklogResult(
        KIND,
        {node: _evaluate_node(context, node, limit) for node in context.local_replicas},
        "`nodetool compactionstats` shows whether compaction is behind. If it is, raise its throughput with "
        "`nodetool setcompactionthroughput`. If it keeps up, leveled compaction holds a partition in fewer files.",
        Mitigation(
            COMPACTION_RISK.format("table") + window_warning,
            (format_nodetool_command("compact", *split_option, *table.full_name),),
        ),
    )


def needs_live_counts(context: CheckContext, limit: int) -> bool:
    """True if some node's result depends on the number of live partitions."""
    for node in context.local_replicas:
        sstable_metrics, entries = context.get_sstable_metrics(node), _count_partition_entries(context, node)
        allowed = _compute_allowed_sstables(context, node, limit)
        has_many_sstables = (
            not sstable_metrics.sstable_stats or sstable_metrics.sstable_stats.sstables > allowed
        )
        if (
            has_many_sstables
            and not sstable_metrics.metrics
            and entries
            and entries.entry_count > allowed * entries.error_per_sstable
        ):
            return True
    return False


def is_within_limit(context: CheckContext, node: Node, limit: int) -> bool:
    """True if the node's SSTables, or its size estimates, hold few entries for each live partition."""
    entries, live_counts = _count_partition_entries(context, node), get_live_counts(context)
    if not entries:
        return False
    # Partitions may have been removed since an earlier cycle counted them.
    is_current = (
        live_counts
        and not live_counts.has_stale_records
        and (context.force_rescan or live_counts.totals == context.table_metrics.totals)
    )
    live_count = (
        live_counts.partition_count * entries.ring_share / live_counts.ring_share
        if live_counts and is_current
        else 0
    )
    contents = context.get_sstable_metrics(node).contents
    key_count = max(live_count, (contents and contents.files.max_partition_count) or 0)
    return entries.entry_count <= _compute_allowed_sstables(context, node, limit) * (
        key_count + entries.error_per_sstable
    )


def _evaluate_node(context: CheckContext, node: Node, limit: int) -> NodeResult:
    table, sstable_metrics, allowed = (
        context.table,
        context.get_sstable_metrics(node),
        _compute_allowed_sstables(context, node, limit),
    )
    if has_no_sstables(context, node) or (
        sstable_metrics.sstable_stats and sstable_metrics.sstable_stats.sstables <= allowed
    ):
        return None
    if sstable_metrics.metrics:
        result = _evaluate_metrics(context, node, allowed)
    elif sstable_metrics.contents and is_within_limit(context, node, limit):
        return None
    else:
        # Size estimates can show a backlog, but are too coarse to rule it out.
        reason = reasons.PARTITION_COUNT_UNKNOWN() if sstable_metrics.contents else reasons.SOURCE_REQUIRED()
        result = _evaluate_entry_count(context, node, allowed) or reason
    if not isinstance(result, NodeBacklog):
        return result
    if get_window_seconds(table) and not (table.default_ttl or is_compaction_disabled(context, node)):
        return reasons.WINDOW_COUNT_UNKNOWN()
    rates = context.table_metrics.rates.get(node)
    return reasons.BULK_LOAD() if rates and rates.write and not rates.read else result


def _compute_allowed_sstables(context: CheckContext, node: Node, limit: int) -> int:
    """Returns `limit`, plus one SSTable for each time window that TWCS retains by design."""
    table, window = context.table, get_window_seconds(context.table)
    if not (window and table.default_ttl) or is_compaction_disabled(context, node):
        return limit
    return limit + math.ceil((table.default_ttl + table.gc_grace) / window)


def _evaluate_metrics(context: CheckContext, node: Node, allowed: int) -> NodeResult:
    metrics = context.get_sstable_metrics(node).metrics
    assert metrics
    sstable_stats = metrics.sstable_stats
    # The histogram still includes reads from before a compaction.
    per_read = min(metrics.sstables_per_read_p75, sstable_stats.sstables)
    per_partition = round(
        min(sum(sstable_stats.sizes) / (metrics.partition_count or math.inf), sstable_stats.sstables), 1
    )
    count = {"sstables": MeasuredValue(sstable_stats.sstables)}
    if per_read > allowed:
        summary = "A quarter or more of its reads each open many SSTables, which makes them slow."
        return NodeBacklog(
            metrics.source,
            summary,
            {SSTABLES_PER_READ: MeasuredValue(per_read, "estimated", allowed)} | count,
        )
    if per_partition > allowed:
        summary = "Its partitions each lie in many SSTables, and a read of a whole one opens them all."
        measured_values = {"sstables_per_partition": MeasuredValue(per_partition, "estimated", allowed)}
        return NodeBacklog(metrics.source, summary, measured_values | count)
    return None if metrics.partition_count else reasons.SOURCE_UNAVAILABLE(node=node.address)


def _evaluate_entry_count(context: CheckContext, node: Node, allowed: int) -> NodeBacklog | None:
    """Returns a backlog if entries exceed `allowed` times the upper bound of the node's live partitions."""
    entries, live_counts = _count_partition_entries(context, node), get_live_counts(context)
    if not (entries and live_counts):
        return None
    scale = entries.ring_share / live_counts.ring_share
    live_count = live_counts.partition_count * scale
    sampling_error = 3 * math.sqrt((live_counts.partition_count + 1) * (1 - live_counts.ring_share)) * scale
    if entries.entry_count <= allowed * (
        (live_count + sampling_error) * _estimate_growth_factor(context, live_counts)
        + entries.error_per_sstable
    ):
        return None
    # Far more entries than rows for each live partition may be those of deleted partitions.
    if entries.entry_count * live_count >= 2 * live_counts.row_count * scale * (
        live_count + entries.error_per_sstable
    ):
        return None
    return NodeBacklog(
        entries.source,
        "Its SSTables hold many entries for each live partition. Either a partition lies in that many files, "
        "or most partitions are dead and have not been compacted away.",
        {
            "entries_per_partition": MeasuredValue(
                round(entries.entry_count / max(live_count, entries.error_per_sstable, 1), 1),
                "estimated",
                allowed,
            )
        },
    )


def _count_partition_entries(context: CheckContext, node: Node) -> PartitionEntryCount | None:
    placement, ring_width = context.placement, context.ring.partitioner.full_range.width
    if contents := context.get_sstable_metrics(node).contents:
        return PartitionEntryCount(
            AGENT_SOURCE_NAME, sum(contents.files.sizes), placement.count_owned_tokens(node) / ring_width
        )
    if estimates := context.estimates_by_node.get(node):
        return PartitionEntryCount(
            SIZE_ESTIMATES_SOURCE,
            sum(estimate.partition_count for estimate in estimates),
            sum(estimate.token_range.width for estimate in estimates) / ring_width,
            INDEX_SAMPLING_INTERVAL * max(1, math.sqrt(len(estimates)) / 2),
        )
    return None


def _estimate_growth_factor(context: CheckContext, live_counts: LiveCounts) -> float:
    """Estimates the factor by which the partition count may have grown since `live_counts` was taken."""
    previous_totals, current_totals = live_counts.totals, context.table_metrics.totals
    if previous_totals and current_totals:
        return max(1, current_totals.disk_bytes / max(previous_totals.disk_bytes, 1))
    return 1 if context.collectors_with_data else math.inf
