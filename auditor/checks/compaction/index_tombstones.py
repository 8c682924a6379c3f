"""Tombstones in a legacy index, which is a hidden table with a partition for each value."""

from collections.abc import Iterator

from auditor.checks.compaction.backlog import (
    COMPACTION_RISK,
    BacklogResult,
    NodeBacklog,
    NodeResult,
    format_nodetool_command,
    has_no_sstables,
)
from auditor.checks.context import CheckContext
from auditor.cql.text import quote_identifier
from auditor.model.ring import Node
from auditor.model.schema import Index
from auditor.reasons import compaction as reasons
from auditor.report.models import MeasuredValue, Mitigation
from auditor.sources.sstable_metrics import AGENT_SOURCE_NAME
from auditor.sstable.histogram import sum_largest_values

KIND = "index-tombstones"
MIN_TOMBSTONE_BYTES = 7  # flags, clustering, two row sizes and the deletion time


def evaluate_backlogs(context: CheckContext, limit: int) -> Iterator[BacklogResult]:
    table = context.table
    for index in (index for index in table.indexes if index.kind == "legacy"):
        sai_option = "a storage-attached index, which keeps none, or " * (context.ring.version >= (5,))
        yield BacklogResult(
            KIND,
            {node: _evaluate_node(context, node, index, limit) for node in context.local_replicas},
            f"Every change of the indexed value leaves a tombstone under the old one. Replace {quote_identifier(index.name)} "
            f"with {sai_option}a table that is keyed by the value and a time bucket.",
            Mitigation(
                COMPACTION_RISK.format("index") + " The tombstones come back as values go on changing.",
                (format_nodetool_command("compact", table.keyspace, f"{table.name}.{index.name}"),),
            ),
            index.name,
        )


def _evaluate_node(context: CheckContext, node: Node, index: Index, limit: int) -> NodeResult:
    sstable_metrics = context.get_sstable_metrics(node)
    for source, indexes in (
        (AGENT_SOURCE_NAME, sstable_metrics.contents.indexes if sstable_metrics.contents else {}),
        (sstable_metrics.metrics.source, sstable_metrics.metrics.index_stats)
        if sstable_metrics.metrics
        else ("", {}),
    ):
        if (sstable_stats := indexes.get(index.name)) and sstable_stats.droppable is not None:
            # Some value has at least the mean, and a value may be counted once for each file.
            mean = int(sstable_stats.droppable / max(sum(sstable_stats.sizes), 1))
            summary = (
                f"The index {quote_identifier(index.name)} has many tombstones under one value. Every query for that "
                "value steps over them, and the server warns of nothing."
            )
            measured_values = {
                "tombstones_per_value": MeasuredValue(mean, "at-least", limit),
                "tombstones": MeasuredValue(round(sstable_stats.droppable), "estimated"),
            }
            if mean > limit:
                return NodeBacklog(source, summary, measured_values)
            max_per_value = (
                sum_largest_values(sstable_stats.sizes, sstable_stats.sstables) / MIN_TOMBSTONE_BYTES
            )
            is_within_limit = min(sstable_stats.droppable, max_per_value) <= limit
            return None if is_within_limit else reasons.INDEX_TOMBSTONES_INCONCLUSIVE(index=index.name)
    if has_no_sstables(context, node):
        return None
    has_source = sstable_metrics.contents or (
        sstable_metrics.metrics and sstable_metrics.metrics.sstable_stats.droppable is not None
    )
    return reasons.SOURCE_UNAVAILABLE(node=node.address) if has_source else reasons.SOURCE_REQUIRED()
