"""Merges a table's size, hot-partition and tombstone remediations, as it can be remodelled only one way."""

from collections.abc import Sequence
from dataclasses import replace

from auditor.checks.base import CheckConfigs
from auditor.checks.context import CheckContext
from auditor.checks.partitions.findings import get_partition_size
from auditor.checks.partitions.state import PartitionState
from auditor.checks.partitions.thresholds import SizeConfig
from auditor.checks.traffic.hot_partition import HotPartitionConfig, compute_shard_count
from auditor.remediation.partition_split import (
    PartitionKeySplit,
    build_split_advice,
    compute_shard_count_for_size,
    find_time_bucket_column,
    plan_split_for_size,
)
from auditor.remediation.tombstones import get_application_remedy
from auditor.report.models import Finding

SHARED_TABLE_NOTE = "One new table fixes all findings about this table's partitions."
_SIZE_CHECK_IDS = "large-partition", "growing-partition"


def merge_remediations(
    context: CheckContext, configs: CheckConfigs, findings: Sequence[Finding]
) -> list[Finding]:
    mergeable = [
        f
        for f in findings
        if f.statements and (_needs_time_bucket(f) or f.check in (*_SIZE_CHECK_IDS, "hot-partition"))
    ]
    if len({finding.statements for finding in mergeable}) < 2 or not (
        split := _plan_combined_split(context, configs, mergeable)
    ):
        return list(findings)
    advice, tracked = (
        build_split_advice(context.table, split),
        context.table_state.get_or_create(PartitionState).partitions,
    )

    def apply_shared_advice(finding: Finding) -> Finding:
        stats = tracked.get(finding.token or 0) if finding.check == "tombstone-buildup" else None
        own_advice = (
            [get_application_remedy(context.table, stats.tombstone_cause or "unknown")] if stats else []
        )
        return replace(
            finding,
            remediation=" ".join([*own_advice, SHARED_TABLE_NOTE, advice.text]),
            statements=advice.statements,
        )

    return [apply_shared_advice(finding) if finding in mergeable else finding for finding in findings]


def _plan_combined_split(
    context: CheckContext, configs: CheckConfigs, findings: Sequence[Finding]
) -> PartitionKeySplit | None:
    """Return one split for all `findings`, or None if the rows are too large: that fix suits any key."""
    table, size_config, tracked = (
        context.table,
        configs[SizeConfig],
        context.table_state.get_or_create(PartitionState).partitions,
    )
    hot_shard_counts = [
        compute_shard_count(f.evidence, configs[HotPartitionConfig])
        for f in findings
        if f.check == "hot-partition"
    ]
    large = (tracked[f.token] for f in findings if f.check in _SIZE_CHECK_IDS and f.token in tracked)
    split: PartitionKeySplit | None = PartitionKeySplit()
    if largest := max(large, key=size_config.get_threshold_ratio, default=None):
        largest_size = get_partition_size(largest)
        split = plan_split_for_size(table, largest_size, size_config.max_rows, size_config.max_bytes)
        if split and hot_shard_counts and find_time_bucket_column(table):
            # The shards that a hot partition needs divide a time bucket as well as a finer bucket would.
            split = PartitionKeySplit(
                shard_count=compute_shard_count_for_size(
                    largest_size, size_config.max_rows, size_config.max_bytes
                )
            )
    if split is None:
        return None
    period = split.period or ("day" if any(map(_needs_time_bucket, findings)) else None)
    return split._replace(period=period, shard_count=max([split.shard_count, *hot_shard_counts]))


def _needs_time_bucket(finding: Finding) -> bool:
    return finding.check == "tombstone-buildup" or finding.kind == "unbounded-series"
