"""A partition with too many rows or bytes."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

from auditor.checks.base import Check, CheckConfigs, CheckResult
from auditor.checks.context import CheckContext
from auditor.checks.partitions import anomalies
from auditor.checks.partitions.findings import create_size_finding, get_size_evidence
from auditor.checks.partitions.growth import is_growing
from auditor.checks.partitions.outcomes import (
    evaluate_coverage,
    has_missing_replica,
    is_token_undecided,
    with_findings,
)
from auditor.checks.partitions.state import PartitionState
from auditor.checks.partitions.stats import Measure, PartitionStats
from auditor.checks.partitions.thresholds import CRITICAL_RATIO, SizeConfig, get_size_thresholds
from auditor.model.ring import Node
from auditor.reasons import partitions as reasons
from auditor.report.models import Finding, MeasuredValue, Severity
from auditor.sources.metrics import get_size_lower_bound
from auditor.units import format_size


def evaluate_check(context: CheckContext, configs: CheckConfigs) -> CheckResult:
    config, state = configs[SizeConfig], context.table_state.get_or_create(PartitionState)
    thresholds = get_size_thresholds(context.table, config)
    result = evaluate_coverage(context, thresholds)
    findings = [
        f for stats in state.partitions.values() for f in _iter_partition_findings(context, stats, config)
    ]
    unexplained = (
        {} if anomalies.get_sstable_sizes(context) else anomalies.get_size_anomalies(context, config)
    )
    is_searching = anomalies.get_unsearched_ranges(context, Measure.BYTES, unexplained, state.size_anomalies)
    over_threshold = {
        node: size for node, size in unexplained.items() if get_size_lower_bound(size) > config.max_bytes
    }
    if over_threshold:
        is_dead_data = not (result.limitation or is_searching)
        findings.append(_create_metric_finding(context, over_threshold, config, is_dead_data))
    limitation = None
    if is_searching:
        node, size = max(unexplained.items(), key=lambda item: item[1])
        limitation = reasons.SIZE_SEARCH_INCOMPLETE(node=node.address, size=format_size(size))

    def is_unverified(earlier: Finding) -> bool:
        if earlier.token is None:
            return has_missing_replica(context, earlier)
        return is_token_undecided(context, earlier.token, thresholds)

    return replace(with_findings(result, findings, limitation), unverified_predicate=is_unverified)


def _iter_partition_findings(
    context: CheckContext, stats: PartitionStats, config: SizeConfig
) -> Iterator[Finding]:
    if config.get_threshold_ratio(stats) > 1:
        yield _create_live_finding(context, stats, config)
    elif stats.stored_bytes and stats.stored_bytes > config.max_bytes:
        yield _create_stored_finding(context, stats, stats.stored_bytes, config)


def _create_live_finding(context: CheckContext, stats: PartitionStats, config: SizeConfig) -> Finding:
    is_critical = is_growing(stats) and config.get_threshold_ratio(stats) >= CRITICAL_RATIO
    values = get_size_evidence(stats, config)
    # A stored size far below the live one means that most of the partition has not been flushed.
    if stats.stored_bytes and 2 * stats.stored_bytes > stats.size_bytes:
        values |= {
            "bytes": MeasuredValue(stats.stored_bytes, limit=config.max_bytes),
            "live_bytes": values["bytes"],
        }
    excess = "many rows" if next(iter(values)) == "rows" else "much data"
    summary = (
        f"One partition holds too {excess}{' and is still growing' if is_growing(stats) else ''}. "
        "It slows reads, compaction and repair on its replicas."
    )
    return create_size_finding(
        context, stats, config, "critical" if is_critical else "warning", summary, values
    )


def _create_stored_finding(
    context: CheckContext, stats: PartitionStats, size: int, config: SizeConfig
) -> Finding:
    """Report a partition that exceeds max_bytes in its SSTables, but is not known to in its live rows."""
    sizes, table = context.table_state.get_or_create(PartitionState).sstable_sizes, context.table
    is_dead_data = stats.get_value(Measure.BYTES).is_within(config.max_bytes)
    is_skipped = bool(stats.limitation and stats.limitation.type == reasons.PARTITION_TOO_LARGE)
    summary = f"One partition takes {format_size(size)} on disk"
    if is_dead_data:
        names = shlex.join(table.full_name)
        summary += f", of which {format_size(stats.size_bytes)} is live. The rest is deleted or overwritten."
        remediation = (
            f"`nodetool flush {names}` and then `nodetool garbagecollect {names}` on its replicas free that now. "
            "Tombstones themselves are purged after gc_grace_seconds."
        )
    elif is_skipped:
        summary += ". It was not read, as one of its rows could exhaust a node's heap."
        remediation = "Compaction merges overwritten versions. Store a large collection as clustering rows, and a large value in chunks."
    else:
        summary += ". Its rows have not been read yet."
        remediation = "A later cycle reads it, and says how to split it."
    return Finding(
        "info" if is_dead_data else "warning",
        summary,
        remediation,
        {"bytes": MeasuredValue(size, limit=config.max_bytes)},
        token=stats.token,
        key=context.format_partition_key(stats.token),
        replicas=context.get_replica_addresses(stats.token),
        confirm=None if is_skipped else table.build_key_lookup_query(stats.token),
        last_measured=sizes.measured_at if sizes else None,
    )


def _create_metric_finding(
    context: CheckContext, reported: dict[Node, int], config: SizeConfig, is_dead_data: bool
) -> Finding:
    """Report a max_partition_size over max_bytes for which no token is known."""
    size, placement = get_size_lower_bound(max(reported.values())), context.placement
    severity: Severity = "info" if is_dead_data else "warning"
    if is_dead_data:
        summary = f"An SSTable holds a partition of {format_size(size)}, but no live one is that large: the data is on disk but deleted."
        remediation = "`nodetool garbagecollect` on these nodes frees rows that a tombstone covers. The tombstones themselves are purged after gc_grace_seconds."
    else:
        summary = f"An SSTable holds a partition of at least {format_size(size)}. Its token is not known."
        remediation = "`cassandra-auditor sstables` on these nodes' data directories names it without reading a row, and so does the agent."
    # It is in a range whose replicas all report it, unless they have compacted differently.
    token_ranges = [
        r
        for r, nodes in zip(placement.token_ranges, placement.replica_sets, strict=True)
        if reported.keys() >= set(nodes)
    ]
    return Finding(
        severity,
        summary,
        remediation,
        {"bytes": MeasuredValue(size, "at-least", config.max_bytes)},
        token_range=token_ranges[0] if len(token_ranges) == 1 < len(placement.token_ranges) else None,
        replicas=tuple(sorted(node.address for node in reported)),
        last_measured=context.table_metrics.polled_at,
    )


CHECK = Check("large-partition", SizeConfig, evaluate_check)
