"""What is kept of a table's partitions between cycles. It holds tokens, and never a key or a cell value."""

from dataclasses import dataclass, field
from typing import NamedTuple

from auditor.checks.partitions.coverage import CoverageMap
from auditor.checks.partitions.stats import PartitionStats
from auditor.model.tokens import TokenRangeSet
from auditor.reasons.base import Reason
from auditor.scan.range_scanner import TombstoneRange
from auditor.sources.metrics import TableMetricTotals
from auditor.sources.partition_sizes import SSTablePartitionSizes


@dataclass
class FullScan:
    """One scan of the whole ring, and the live data that it has counted."""

    started_at: float
    start_token: int
    table_metrics: TableMetricTotals | None = None  # at the start
    ended_at: float | None = None  # when every range had been tried, though some may be unverified
    scanned_bytes: int = 0
    visited: TokenRangeSet = field(default_factory=TokenRangeSet)  # the ranges that the counts below describe
    partitions_by_rows: list[int] = field(default_factory=list)  # index i: 2**i to 2**(i + 1) - 1 rows
    row_count: int = 0
    live_bytes: int = 0
    max_partition_bytes: int = 0
    row_counts: dict[int, int] = field(default_factory=dict)  # of the longest partitions, by token
    stop_reason: Reason | None = None  # set if it met too many partitions over max_tombstones to continue

    @property
    def partition_count(self) -> int:
        return sum(self.partitions_by_rows)


class MetricAnomaly(NamedTuple):
    """A node metric that no known partition explains. Ranges scanned since `seen_at` have been searched."""

    value: int
    seen_at: float


@dataclass
class PartitionState:
    partitions: dict[int, PartitionStats] = field(default_factory=dict)  # the tracked ones, by token
    coverage: CoverageMap = field(default_factory=CoverageMap)
    full_scan: FullScan | None = None
    last_full_scan: FullScan | None = None  # the last one that ended before `full_scan` started
    lifetimes: list[float] = field(default_factory=list)  # seconds, of partitions no longer written
    tombstone_ranges: list[TombstoneRange] = field(default_factory=list)
    size_anomalies: dict[str, MetricAnomaly] = field(default_factory=dict)  # by host id
    tombstone_anomalies: dict[str, MetricAnomaly] = field(default_factory=dict)  # by host id
    max_warned_tombstones: int = 0  # the largest count in a warning that this full scan caused
    probed_tokens: dict[int, float] = field(default_factory=dict)  # when each reported token was read
    sstable_sizes: SSTablePartitionSizes | None = None

    @property
    def counted_scan(self) -> FullScan | None:
        """The scan that has counted the largest part of the ring; the current one on a tie."""
        scans = [scan for scan in (self.full_scan, self.last_full_scan) if scan]
        return max(scans, key=lambda scan: scan.visited.width, default=None)

    def merge(self, newer: "PartitionState") -> None:
        self.partitions = newer.partitions | self.partitions
