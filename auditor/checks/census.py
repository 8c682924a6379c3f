"""Counts every partition of one table exactly."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from heapq import nlargest
from typing import NamedTuple

from auditor.checks.collector import TableAudit
from auditor.client.errors import ErrorKind, ReadError
from auditor.model.storage import estimate_partition_overhead
from auditor.model.tokens import RawKey, TokenRangeSet
from auditor.reasons import reads
from auditor.scan.quota import WorkloadClass
from auditor.scan.range_scanner import RangeCounts, RangeScanner
from auditor.scan.scan_plan import ScanPlan
from auditor.scan.split_queue import Split, SplitQueue

COLLECTOR_NAME = "census"
SPLIT_ROWS = 150_000


class RankedPartition(NamedTuple):
    size: int  # bytes if they were requested, otherwise rows
    row_count: int
    key: RawKey


@dataclass
class Census:
    partition_counts: Counter[int] = field(default_factory=Counter)  # by row count
    size_bytes: int | None = None
    largest_partitions: list[RankedPartition] = field(default_factory=list)
    counted_ranges: TokenRangeSet = field(default_factory=TokenRangeSet)
    aborting_tokens: list[int] = field(default_factory=list)

    @property
    def row_count(self) -> int:
        return sum(row_count * count for row_count, count in self.partition_counts.items())


class CensusCollector:
    def __init__(self, audit: TableAudit, top_count: int, with_bytes: bool) -> None:
        self._audit, self._top_count, self._reader = (
            audit,
            top_count,
            audit.create_reader(WorkloadClass.FULL_SCANS),
        )
        self._plan = ScanPlan(audit.table, reads_values=with_bytes, min_bytes=0 if with_bytes else math.inf)
        self._scanner = RangeScanner(self._reader, self._plan, {})
        self.result = Census(size_bytes=0 if with_bytes else None)

    async def run(self) -> None:
        reader = self._reader
        reader.check_readable()
        if self._plan.reads_values and any(column.masked for column in reader.table.columns):
            raise ReadError(ErrorKind.DENIED, reads.COLUMN_MASKED())
        await self._audit.load_size_metrics()
        queue = SplitQueue(reader, [self._audit.ring_range], self._count_split, split_rows=SPLIT_ROWS)
        await queue.run()
        if queue.incomplete_reason:
            raise ReadError(ErrorKind.SKIPPED, queue.incomplete_reason)

    async def _count_split(self, split: Split) -> None:
        if not (groups := self._plan.get_column_groups(self._reader, split.token_range)):
            raise ReadError(ErrorKind.SKIPPED, self._plan.describe_row_limit(self._reader, split.token_range))
        async for counts in self._scanner.iter_counts(split.token_range, groups):
            if aborting := [scan.token for scan in counts.scans if scan.aborts]:
                self.result.aborting_tokens += aborting
            else:
                self._add_counts(counts)
            if split.advance(counts.token_range.end, sum(counts.row_counts.values())):
                return

    def _add_counts(self, counts: RangeCounts) -> None:
        result, row_counts = self.result, counts.row_counts
        result.counted_ranges.add(counts.token_range)
        self._audit.progress[COLLECTOR_NAME] = result.counted_ranges.width / self._audit.ring_range.width
        result.partition_counts.update(row_counts.values())
        sizes: Mapping[RawKey, int] = row_counts
        if result.size_bytes is not None:
            sizes = {
                scan.key: scan.row_bytes + estimate_partition_overhead(scan.key)
                for scan in counts.scans
                if scan.key
            }
            result.size_bytes += sum(sizes.values())
        smallest = (
            result.largest_partitions[-1].size if len(result.largest_partitions) == self._top_count > 0 else 0
        )
        if self._top_count and max(sizes.values(), default=0) > smallest:
            keys = nlargest(self._top_count, sizes, key=sizes.__getitem__)
            ranked = (RankedPartition(sizes[key], row_counts[key], key) for key in keys)
            result.largest_partitions = nlargest(self._top_count, [*result.largest_partitions, *ranked])
