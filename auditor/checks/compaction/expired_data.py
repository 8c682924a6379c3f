"""Detects expired or deleted data that is past gc_grace_seconds and still on disk."""

from auditor.checks.compaction.backlog import (
    COMPACTION_RISK,
    BacklogResult,
    NodeBacklog,
    NodeResult,
    format_nodetool_command,
    has_no_sstables,
)
from auditor.checks.context import CheckContext
from auditor.model.compaction import get_window_seconds
from auditor.model.ring import Node
from auditor.model.schema import Table
from auditor.model.storage import estimate_min_row_bytes
from auditor.reasons import compaction as reasons
from auditor.report.models import MeasuredValue, Mitigation
from auditor.sources.sstable_metrics import AGENT_SOURCE_NAME
from auditor.sstable.histogram import sum_upper_bounds
from auditor.sstable.metadata import EXPIRED_SSTABLE_CHECK_SECONDS, SSTableStats

KIND = "expiry"
MIN_COMPACTION_THRESHOLD = 4  # Cassandra compacts no fewer, by default
MIN_DROPPABLE_CELLS = 1000
MAX_BLOCKED_SSTABLES = 2  # a flush that spans the end of a window makes the files of two windows overlap


def evaluate_backlog(context: CheckContext, limit: float) -> BacklogResult:
    table = context.table
    if get_window_seconds(table):
        remediation = (
            "A window is dropped only once no live SSTable has older writes. Find what writes rows with no TTL, "
            "a longer one or an old timestamp, and give those rows the usual TTL. The agent, or Cassandra's "
            "`sstableexpiredblockers`, names the file that holds them."
        )
        risk = (
            " It merges every window into one file, which blocks expiry in turn until those rows are fixed."
        )
    else:
        remediation = (
            "Set 'unchecked_tombstone_compaction' to 'true' in the table's compaction, so that a file is "
            "rewritten for its dead data alone. If rows are written once and expire, use time windows."
        )
        risk = ""
    return BacklogResult(
        KIND,
        {node: _evaluate_node(context, node, limit) for node in context.local_replicas},
        remediation,
        Mitigation(
            COMPACTION_RISK.format("table") + risk, (format_nodetool_command("compact", *table.full_name),)
        ),
    )


def _evaluate_node(context: CheckContext, node: Node, limit: float) -> NodeResult:
    table, metrics, contents = (
        context.table,
        context.get_sstable_metrics(node).metrics,
        context.get_sstable_metrics(node).contents,
    )
    source, sstable_stats = (
        (AGENT_SOURCE_NAME, contents.files)
        if contents
        else (metrics.source, metrics.sstable_stats)
        if metrics
        else ("", None)
    )
    if not sstable_stats or sstable_stats.droppable is None:
        # Any row may have been deleted or written USING TTL, whatever the table's options.
        return None if has_no_sstables(context, node) else reasons.SOURCE_REQUIRED()
    share = _compute_expired_share(table, sstable_stats, sstable_stats.droppable)
    if contents and contents.blocked > MAX_BLOCKED_SSTABLES:
        return NodeBacklog(
            source,
            f"Expired data is not being dropped: {contents.blocker} has older writes that are still alive, and "
            "keeps SSTables on disk that have expired whole.",
            {
                "expired_sstables": MeasuredValue(contents.blocked, limit=MAX_BLOCKED_SSTABLES),
                "share": MeasuredValue(share, "estimated"),
            },
        )
    allowed = _compute_allowed_share(table, sstable_stats, limit)
    if share > allowed and (
        sstable_stats.sstables > MIN_COMPACTION_THRESHOLD or sstable_stats.droppable > MIN_DROPPABLE_CELLS
    ):
        return NodeBacklog(
            source,
            "Expired data is not being dropped: much of the table is past its TTL or deleted, and past "
            "gc_grace_seconds too.",
            {
                "share": MeasuredValue(share, "estimated", allowed),
                "sstables": MeasuredValue(sstable_stats.sstables),
            },
        )
    return None


def _compute_expired_share(table: Table, sstable_stats: SSTableStats, droppable: float) -> float:
    """Returns the droppable share of cells and rows.

    A row expires as well as each of its cells. The metrics count only cells, and a key-only row has none.
    """
    columns, cells = (
        sum(column.kind == "regular" for column in table.value_columns),
        sum_upper_bounds(sstable_stats.cells),
    )
    rows = (
        cells / columns if columns else sum_upper_bounds(sstable_stats.sizes) / estimate_min_row_bytes(table)
    )
    return round(min(1, droppable / max(cells + rows, 1)), 3)


def _compute_allowed_share(table: Table, sstable_stats: SSTableStats, limit: float) -> float:
    window = get_window_seconds(table)
    if not window:  # SSTables are not dropped whole, so some expired data always awaits compaction
        return min(1, 2 * limit)
    retention_seconds, drop_delay_seconds = (
        table.default_ttl + table.gc_grace,
        window + EXPIRED_SSTABLE_CHECK_SECONDS,
    )
    # The oldest window is kept until its last row expires. Allow for that only if the SSTable count fits the
    # window count.
    has_expected_sstable_count = (
        table.default_ttl
        and sstable_stats.sstables
        <= (retention_seconds + drop_delay_seconds) / window + MIN_COMPACTION_THRESHOLD
    )
    return (
        max(limit, min(1, round(2 * drop_delay_seconds / (retention_seconds + drop_delay_seconds), 3)))
        if has_expected_sstable_count
        else limit
    )
