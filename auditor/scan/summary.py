"""What the partition scan publishes about a table, for the checks of other subjects."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from auditor.sources.metrics import TableMetricTotals


class LiveCounts(NamedTuple):
    """The live data that one full scan has counted so far."""

    ring_share: float
    partition_count: int
    row_count: int
    size_bytes: int
    totals: TableMetricTotals | None  # the table's metrics when the scan started
    has_stale_records: bool = False  # some tracked partition was last counted before then


@dataclass(frozen=True)
class PartitionSummary:
    """Empty where no partition check is enabled for the table."""

    aborting_tokens: frozenset[int] = frozenset()  # reads exceed tombstone_failure_threshold
    tombstoned_tokens: frozenset[int] = frozenset()  # over max_tombstones, or aborting
    row_counts: Mapping[int, int] = field(default_factory=dict)  # of the longest partitions, by token
    live_counts: LiveCounts | None = None
