"""Counts a table's live partitions from a sample of its keys, where the partition scan has not counted them."""

import random
from collections import Counter
from dataclasses import dataclass

from auditor.checks.collector import TableAudit
from auditor.checks.context import CheckContext
from auditor.client.requests import RangeRead
from auditor.cql.cells import Row
from auditor.model.tokens import TokenRangeSet, sort_ranges_from_token
from auditor.scan.paging import PartitionCounts, iter_scan_batches
from auditor.scan.quota import WorkloadClass
from auditor.scan.request_limits import get_cheapest_selection
from auditor.scan.split_queue import Split, SplitQueue
from auditor.scan.summary import LiveCounts

SAMPLE_ROWS = 20_000
MAX_PARTITION_ROWS = 100  # so that a sample holds at least 200 partitions


@dataclass
class LiveCountSample:
    """Kept between cycles, and not stored."""

    counts: LiveCounts | None = None
    time: float = 0
    scanned_bytes: int = 0


def get_live_counts(context: CheckContext) -> LiveCounts | None:
    return context.partition_summary.live_counts or context.table_state.get_or_create(LiveCountSample).counts


async def sample_keys(audit: TableAudit) -> None:
    """Replaces the table's `LiveCountSample`, if it is due."""
    table, previous = audit.table, audit.context.table_state.get_or_create(LiveCountSample)
    if previous.counts and not audit.is_rescan_due(
        previous.time, previous.scanned_bytes, previous.counts.totals
    ):
        return
    reader, totals, scanned = (
        audit.create_reader(WorkloadClass.FULL_SCANS),
        audit.table_metrics.totals,
        TokenRangeSet(),
    )
    extra_columns, writetime_columns = get_cheapest_selection(table)
    partition_count = row_count = 0

    def count_rows(rows: list[Row]) -> PartitionCounts:
        keys = (tuple(cell or b"" for cell in row[: len(table.partition_key)]) for row in rows)
        return PartitionCounts(dict(Counter(keys)), {}, {})

    async def scan_split(split: Split) -> None:
        nonlocal partition_count, row_count
        columns = table.partition_key + extra_columns
        read = RangeRead(
            table,
            split.token_range,
            columns,
            count_rows,
            writetime_columns,
            per_partition_limit=MAX_PARTITION_ROWS,
        )
        async for batch in iter_scan_batches(reader, read):
            scanned.add(batch.token_range)
            partition_count += len(batch.partition_counts.row_counts)
            row_count += sum(batch.partition_counts.row_counts.values())
            if split.advance(batch.token_range.end, batch.row_count):
                return

    reader.check_readable()
    await SplitQueue(
        reader,
        sort_ranges_from_token(random.randrange(*audit.ring_range), [audit.ring_range]),
        scan_split,
        split_rows=SAMPLE_ROWS // 4,
        avoid=lambda: audit.context.partition_summary.tombstoned_tokens,
        enough=lambda: row_count >= SAMPLE_ROWS,
    ).run()
    if ring_share := audit.context.ring.partitioner.compute_ring_fraction(scanned):
        counts = LiveCounts(ring_share, partition_count, row_count, 0, totals)
        audit.context.table_state[LiveCountSample] = LiveCountSample(
            counts, audit.get_current_time(), reader.scanned_bytes
        )
