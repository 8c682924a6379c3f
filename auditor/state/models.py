"""The schema of the state file: one JSON document for each entry.

Nothing here refers to a runtime class, so renaming or changing one cannot change what is stored. Every field is
required and unknown fields are refused. Any change to this module, other than adding a `NotRequired` field or
an entry kind, needs a new `FORMAT_VERSION` and a migration.
"""

from typing import Literal, NotRequired

from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

FORMAT_VERSION = 3

# Values that occur in large numbers are arrays.
TokenRange = tuple[int, int]  # (start, end]
TableTotals = tuple[int, int, int]  # max_partition_size, disk bytes, write count
SizePoint = tuple[float, int, int]  # time, row count, bytes
Estimate = tuple[float, float, float]  # value, lower bound, upper bound
# Time, disk bytes, partition count, max_partition_size, then bitmaps of the ring buckets that are scanned or
# hold a large partition, a hot partition, tombstones, or another finding.
TrendPoint = tuple[int, int | None, int | None, int | None, int, int, int, int, int]

Severity = Literal["info", "warning", "critical"]
Operation = Literal["read", "write"]
DriftKind = Literal["missing", "orphaned", "stale", "diverged"]
WorkloadClass = Literal["hot_keys", "metric_anomalies", "rechecks", "full_scans", "samples"]


@with_config(ConfigDict(extra="forbid"))
class StoredModel(TypedDict):
    pass


class StoredReason(StoredModel):
    code: str
    parameters: dict[str, str | int | float]
    text: str  # shown if a later release no longer defines `code`


class StoredCluster(StoredModel):
    name: str | None
    nodes: dict[str, int | None]  # each node's lowest token, by host id


class StoredUsage(StoredModel):
    day: int
    scanned_bytes: dict[str, int]  # by host id
    scanned_bytes_by_class: dict[str, dict[WorkloadClass, int]]


class StoredOversizedPoll(StoredModel):
    time: float
    size_bytes: int


class StoredMeasuredValue(StoredModel):
    value: int | float
    basis: Literal["measured", "at-least", "estimated"]
    limit: int | float | None
    interval: tuple[float, float] | None


class StoredExample(StoredModel):
    kind: str
    token: int
    confirm: str


class StoredActivity(StoredModel):
    state: Literal["hit", "not-seen", "idle", "unknown"]
    reads_per_second: float | None
    writes_per_second: float | None


class StoredMitigation(StoredModel):
    text: str
    commands: list[str]


class StoredLevel(StoredModel):
    time: float
    severity: Severity
    evidence: dict[str, StoredMeasuredValue]


class StoredSilence(StoredModel):
    reason: str
    until: str


class StoredFinding(StoredModel):
    severity: Severity
    summary: str
    remediation: str
    evidence: dict[str, StoredMeasuredValue]
    check: str
    keyspace: str
    table: str | None
    token: int | None
    token_range: TokenRange | None
    index: str | None
    operation: str | None
    replicas: list[str]
    confirm: str | None
    statements: list[str]
    source: str | None
    examples: list[StoredExample]
    history: list[SizePoint]
    first_seen: float | None
    last_measured: float | None
    kind: str | None
    column: str | None
    statement: str | None
    activity: StoredActivity | None
    mitigation: StoredMitigation | None
    owner: str | None
    levels: list[StoredLevel]
    silence: StoredSilence | None


class StoredResolvedFinding(StoredModel):
    finding: StoredFinding
    time: float
    resolution: Literal["fixed", "dropped"]


class StoredResult(StoredModel):
    check: str
    keyspace: str
    table: str | None
    outcome: Literal["found", "passed", "partial", "unknown"]
    coverage: float | None
    reason: StoredReason | None
    as_of: float | None
    complete_at: float | None
    owner: str | None


class StoredNodeMetrics(StoredModel):
    node: str
    max_partition_bytes: int
    tombstones_per_read: float
    rows_per_read: float


class StoredTableProfile(StoredModel):
    keyspace: str
    table: str
    id: str
    nodes: list[StoredNodeMetrics]
    partitions_by_rows: list[int]
    scanned_ranges: list[TokenRange]
    rows_per_value: dict[str, float]
    drift: dict[str, int]
    quarantined_range_count: int
    disk_bytes: int | None
    partition_count: int | None
    owner: str | None
    max_partition_bytes: int | None
    disabled_checks: list[str]


class StoredClusterSummary(StoredModel):
    name: str
    nodes_known: int
    nodes_reached: int
    datacenter: str
    tokens: TokenRange


class StoredCost(StoredModel):
    seconds: float
    queries: int
    rows_read: int
    bytes_read: int


class StoredReport(StoredModel):
    time: float
    cluster: StoredClusterSummary
    results: list[StoredResult]
    findings: list[StoredFinding]
    silenced: list[StoredFinding]
    tables: list[StoredTableProfile]
    cost: StoredCost
    full_scan_ends_at: float | None
    error: str | None
    resolved: list[StoredResolvedFinding]
    history_since: float | None


class StoredTrend(StoredModel):
    points: list[TrendPoint]


class StoredQuarantine(StoredModel):
    token_range: TokenRange
    started_at: float
    duration_seconds: float
    cause: StoredReason
    trip_count: int
    max_partition_size: NotRequired[int | None]


class StoredCircuitBreakerState(StoredModel):
    quarantines: list[StoredQuarantine]
    max_fetch_size: int | None
    max_fetch_size_since: float
    row_bytes: int
    denylisted_ranges: list[TokenRange]


class StoredHysteresis(StoredModel):
    last_seen_at: float
    miss_count: int


class StoredHotKeyHistory(StoredModel):
    tokens: dict[int, StoredHysteresis]
    is_moving: bool


class StoredTrafficState(StoredModel):
    hot_keys: dict[Operation, StoredHotKeyHistory]
    anti_patterns: dict[str, StoredHysteresis]


class StoredDriftedRow(StoredModel):
    kind: DriftKind
    in_copy: bool
    token: int
    key_hash_bits: int | None


class StoredComparison(StoredModel):
    time: float
    source_rows_checked: int
    copy_rows_checked: int
    counts: dict[DriftKind, int]
    examples: list[StoredDriftedRow]
    is_sample: bool
    coverage: float
    scanned_bytes: int
    previous_drifted_rows: int
    limitation: StoredReason | None
    design_effect: float


class StoredDriftState(StoredModel):
    comparisons: list[StoredComparison]
    full_comparison_started_at: float
    table_totals: TableTotals | None


class StoredCardinality(StoredModel):
    time: float
    coverage: float
    rows_sampled: int
    table_rows: Estimate
    distinct_values: Estimate
    rows_per_value: Estimate
    top_value_rows: Estimate
    top_value_share: float
    target: str
    top_value_rows_on_node: NotRequired[Estimate | None]
    is_upper_bounded: NotRequired[bool]


class StoredIndexState(StoredModel):
    indexes: dict[str, StoredCardinality]
    scanned_bytes: int
    table_totals: TableTotals | None


Measure = Literal["rows", "bytes", "tombstones", "cell_bytes", "cell_elements", "growth"]
SourceName = Literal["cql", "sstables", "metrics"]
TombstoneCause = Literal[
    "queue", "nulls", "collections", "expiry", "deletes", "nothing-alive", "aborts", "unknown"
]
# Token range, scanned_at, verified_at, threshold, source, limitation.
CoverageEntry = tuple[TokenRange, float, float, int, SourceName, StoredReason | None]


class StoredBoundedValue(StoredModel):
    lower: int
    upper: int | None
    source: SourceName
    measured_at: float


class StoredCellSize(StoredModel):
    size_bytes: int
    element_count: int


class StoredWriteHistory(StoredModel):
    ttl: int
    first_write: float | None
    last_write: float | None
    written_rows_per_day: float | None
    clustered_rows_per_day: float | None
    grew_at: float | None
    sizes: list[SizePoint]


class StoredPartitionStats(StoredModel):
    token: int
    values: dict[Measure, StoredBoundedValue]
    large_cells: dict[str, StoredCellSize]
    stored_bytes: int | None
    writes: StoredWriteHistory
    aborts: bool
    tombstone_cause: TombstoneCause | None
    limitation: StoredReason | None
    scanned_at: float
    table_totals: TableTotals | None
    table_bytes: int


class StoredFullScan(StoredModel):
    started_at: float
    start_token: int
    table_totals: TableTotals | None
    ended_at: float | None
    scanned_bytes: int
    visited: list[TokenRange]
    partitions_by_rows: list[int]
    row_count: int
    live_bytes: int
    max_partition_bytes: int
    row_counts: dict[int, int]
    stop_reason: StoredReason | None


class StoredTombstoneRange(StoredModel):
    token_range: TokenRange
    tombstone_count: int


class StoredMetricAnomaly(StoredModel):
    value: int
    seen_at: float


class StoredSSTableSizes(StoredModel):
    read_at: float
    complete_above_bytes: int
    table_totals: TableTotals | None
    sizes: dict[int, int]
    covered: list[TokenRange]
    scanned_bytes: int


class StoredPartitionState(StoredModel):
    partitions: dict[int, StoredPartitionStats]
    coverage: dict[Measure, list[CoverageEntry]]
    full_scan: StoredFullScan | None
    last_full_scan: StoredFullScan | None
    lifetimes: list[float]
    tombstone_ranges: list[StoredTombstoneRange]
    size_anomalies: dict[str, StoredMetricAnomaly]
    tombstone_anomalies: dict[str, StoredMetricAnomaly]
    max_warned_tombstones: int
    probed_tokens: dict[int, float]
    sstable_sizes: StoredSSTableSizes | None
