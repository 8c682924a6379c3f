"""Table metrics and settings, as reported by the nodes."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from auditor.model.ring import Node
from auditor.model.schema import TableName
from auditor.reasons.base import Reason
from auditor.units import MIB

Operation = Literal["read", "write"]

# Assumed where `NodeLimits` has None.
DEFAULT_HEAP_BYTES = 512 * MIB
DEFAULT_MAX_MUTATION_BYTES = 16 * MIB

SMALL_TABLE_BYTES = 2 * MIB  # on each node
BUCKET_RATIO = 1.2  # a histogram reports a bucket's upper bound, this ratio above its lower bound


class TableStats(NamedTuple):
    """One node's histograms and counters for one table."""

    max_partition_size: int = 0  # bytes, in any one SSTable
    disk_bytes: int = 0
    reads: int = 0
    writes: int = 0
    scans: int = 0
    has_recent_scans: bool = False
    tombstones_median: float = 0
    tombstones_p99: float = 0
    tombstones_max: float = 0
    rows_max: float = 0
    rows_median: float = 0
    # Milliseconds, over about the last minute.
    read_median: float = 0
    read_p99: float = 0
    write_p99: float = 0
    scan_p99: float = 0


class RequestRates(NamedTuple):
    """The application's requests per second on one node."""

    read: float = 0
    write: float = 0


class ReadThresholds(NamedTuple):
    """The thresholds at which a node warns of a read or aborts it."""

    tombstone_warning: int = 1000
    tombstone_failure: int = 100_000
    read_bytes: int | None = None


class NodeLimits(NamedTuple):
    """The settings of one node that bound a read. None where no source shows the value."""

    heap_bytes: int | None = None
    max_mutation_bytes: int | None = None


@dataclass(frozen=True)
class NodeMetricsSnapshot:
    """One node's metrics at one point in time, from any source."""

    tables: dict[TableName, TableStats] = field(default_factory=dict)
    pending_compactions: int | None = None  # only JMX has the true count
    is_compaction_saturated: bool = False  # every compaction thread is busy, and tasks are pending

    @classmethod
    def from_values(cls, metrics: Mapping[TableName, Mapping[str, Any]]) -> "NodeMetricsSnapshot":
        return cls({name: TableStats(**values) for name, values in metrics.items()})


class TableMetricTotals(NamedTuple):
    """Sums over a table's nodes. If they are unchanged, the table is considered unchanged."""

    max_partition_size: int
    disk_bytes: int
    writes: int


@dataclass(frozen=True)
class TableMetrics:
    """The metrics of one table from all nodes."""

    stats: Mapping[Node, TableStats] = field(default_factory=dict)
    rates: Mapping[Node, RequestRates] = field(default_factory=dict)
    # The maximum tombstones per read on each node, among reads that cannot be an auditor's.
    application_tombstones: Mapping[Node, float] = field(default_factory=dict)
    # Requests a second, over all tables.
    node_request_rates: Mapping[Node, float] = field(default_factory=dict)
    missing_reasons: Mapping[Node, Reason] = field(default_factory=dict)  # why a node has no metrics
    unreachable_nodes: Collection[Node] = ()
    thresholds: ReadThresholds = field(default_factory=ReadThresholds)
    thresholds_reason: Reason | None = None  # set if no node showed `thresholds`, which then holds defaults
    node_limits: Mapping[Node, NodeLimits] = field(default_factory=dict)
    polled_at: float = 0

    @property
    def max_partition_size(self) -> int | None:
        return max((stats.max_partition_size for stats in self.stats.values()), default=None)

    @property
    def totals(self) -> TableMetricTotals | None:
        if not self.stats:
            return None
        return TableMetricTotals(
            *(sum(getattr(s, name) for s in self.stats.values()) for name in TableMetricTotals._fields)
        )

    def get_max_partition_size(self, nodes: Iterable[Node]) -> int | None:
        """Returns the maximum over the reachable `nodes`, or None if there are none or one has no metrics."""
        stats = [self.stats.get(node) for node in nodes if node not in self.unreachable_nodes]
        return (
            max(node_stats.max_partition_size for node_stats in stats if node_stats)
            if stats and all(stats)
            else None
        )

    def get_reliable_max_partition_size(self, nodes: Iterable[Node]) -> int | None:
        """Like `get_max_partition_size`, but None if the table may be mostly in memtables, which it omits."""
        is_unflushed = any(
            node_stats.writes and node_stats.disk_bytes <= SMALL_TABLE_BYTES
            for node_stats in self.stats.values()
        )
        return None if is_unflushed else self.get_max_partition_size(nodes)


def get_size_lower_bound(reported_value: int) -> int:
    """Returns the smallest partition size that a node would report as `reported_value`."""
    return max(0, int((reported_value - MIB) / BUCKET_RATIO))


def matches_reported_size(size: float, reported_value: int) -> bool:
    """Returns whether a partition of live `size` can be the one reported.

    Its size on disk also includes deleted and overwritten cells.
    """
    return 2 * size + MIB >= reported_value


def get_count_lower_bound(reported_value: float) -> int:
    return int(reported_value / BUCKET_RATIO)
