"""Helpers for tests of the state file, and the state that its frozen fixtures hold."""

import math
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from auditor.checks.drift.state import ComparisonResult, DriftExample, DriftState
from auditor.checks.indexes.cardinality import CardinalityEstimate, IndexState
from auditor.checks.partitions.coverage import CoverageEntry, CoverageMap, CoverageProof
from auditor.checks.partitions.state import FullScan, MetricAnomaly, PartitionState
from auditor.checks.partitions.stats import BoundedValue, Measure, PartitionStats
from auditor.checks.statistics import ConfidenceInterval
from auditor.checks.traffic.state import HotKeyState, HysteresisState, TrafficState
from auditor.model.tokens import TokenRange, TokenRangeSet
from auditor.reasons import reads
from auditor.reasons.general import UNCLASSIFIED
from auditor.report.models import (
    Activity,
    AppliedSilence,
    ClusterSummary,
    CycleCost,
    DriftedRowExample,
    Finding,
    MeasuredValue,
    Mitigation,
    NodeHistogramMaxima,
    Report,
    ReportedResult,
    ResolvedFinding,
    SeverityLevel,
    SizePoint,
    TableProfile,
    TrendPoint,
)
from auditor.report.trend import Trend
from auditor.scan.circuit_breaker import CircuitBreakerState, QuarantinedRange
from auditor.scan.page_summary import CellSize
from auditor.scan.partition_scan import WriteHistory
from auditor.scan.quota import QuotaUsage, WorkloadClass
from auditor.scan.range_scanner import TombstoneRange
from auditor.sources.metrics import TableMetricTotals
from auditor.sources.partition_sizes import SSTablePartitionSizes
from auditor.sources.poller import OversizedPollResponse
from auditor.state import FILE_NAME, AuditorState, StateStore
from auditor.state.identity import ClusterIdentity


def execute_script(directory, script):
    with closing(sqlite3.connect(directory / FILE_NAME)) as database:
        database.executescript(script)


def select_rows(directory, query):
    with closing(sqlite3.connect(directory / FILE_NAME)) as database:
        return database.execute(query).fetchall()


def restore_fixture(directory, name):
    execute_script(directory, Path(__file__).with_name(name).read_text())


def save_state(directory, state):
    store = StateStore(directory)
    store.load()
    store.save(state)
    store.release_lock()


def load_state(directory):
    """Load a file that must have no invalid entry."""
    store = StateStore(directory)
    state = store.load()
    store.release_lock()
    assert not store.was_damaged
    return state


# Every stored field differs from its default, and from the fields with which it could be swapped.
NOW = 1_800_000_000
TABLE_ID = "7c1f6a20-06c6-11f2-a9c4-f11efb009058"
HOST_ID = "b41eadfd-72fc-4b6f-9959-ca6a516e7820"
FINDING = Finding(
    severity="critical",
    summary="summary",
    remediation="remedy",
    evidence={
        "rows": MeasuredValue(5000, "at-least", 1000, (4000.5, 6000.5)),
        "bytes": MeasuredValue(1.5, "estimated"),
    },
    check="large-partition",
    keyspace="app",
    table="events",
    token=-11,
    token_range=(-12, 13),
    index="by_day",
    operation="read",
    replicas=("10.0.0.1", "10.0.0.2"),
    confirm="SELECT 1",
    statements=("ALTER 1", "ALTER 2"),
    source="app.users",
    examples=(DriftedRowExample("missing", 14, "SELECT 2"),),
    history=(SizePoint(NOW - 15, 16, 17),),
    first_seen=NOW - 18,
    last_measured=NOW - 19,
    kind="filtering",
    column="payload",
    statement="SELECT 3",
    activity=Activity("hit", 20.5, 21.5),
    mitigation=Mitigation("mitigation", ("nodetool 1",)),
    owner="payments",
    levels=(SeverityLevel(NOW - 22, "warning", {"rows": MeasuredValue(23)}),),
    silence=AppliedSilence("accepted", "2030-01-02"),
)
TREND = Trend((TrendPoint(NOW - 31, 32, 33, 34, 35, 36, 37, 38, 2**63),))
REPORT = Report(
    time=NOW,
    cluster=ClusterSummary("production", 3, 2, "dc1", (-(2**63), 2**63 - 1)),
    results=(
        ReportedResult(
            "large-partition",
            "app",
            "events",
            "partial",
            0.25,
            UNCLASSIFIED(text="the time ran out before its turn"),
            NOW - 41,
            NOW - 42,
            "payments",
        ),
    ),
    findings=(FINDING,),
    silenced=(replace(FINDING, token=43),),
    tables=(
        TableProfile(
            keyspace="app",
            table="events",
            nodes=(NodeHistogramMaxima("10.0.0.1", 44, 45.5, 46.5),),
            partitions_by_rows=(47, 48),
            scanned_ranges=((49, 50),),
            rows_per_value={"by_day": 51.5},
            id=TABLE_ID,
            drift={"stale": 52},
            quarantined_range_count=53,
            disk_bytes=54,
            partition_count=55,
            owner="payments",
            max_partition_bytes=56,
            disabled_checks=("large-cell",),
            trend=TREND.points,
        ),
    ),
    cost=CycleCost(57.5, 58, 59, 60),
    full_scan_ends_at=NOW + 61,
    error="every node stopped answering during the cycle",
    resolved=(ResolvedFinding(replace(FINDING, token=62), NOW - 63, "dropped"),),
    history_since=NOW - 64,
)
USAGE = QuotaUsage(
    20_833,
    {HOST_ID: 365},
    {
        HOST_ID: {
            WorkloadClass.HOT_KEYS: 71,
            WorkloadClass.METRIC_ANOMALIES: 72,
            WorkloadClass.RECHECKS: 73,
            WorkloadClass.FULL_SCANS: 74,
            WorkloadClass.SAMPLES: 75,
        }
    },
)
BREAKER_STATE = CircuitBreakerState(
    quarantined_ranges=[
        QuarantinedRange(TokenRange(81, 82), NOW - 83, 86_400, reads.NO_RESPONSE(), 2),
        QuarantinedRange(TokenRange(84, 85), NOW - 86, 86_400, reads.DENYLISTED_RANGE()),
        QuarantinedRange(
            TokenRange(87, 88), NOW - 89, 3600, UNCLASSIFIED(text="reads timed out on the server")
        ),
    ],
    max_fetch_size=90,
    max_fetch_size_set_at=NOW - 91,
    scanned_bytes_per_row=94,
    denylisted_ranges=[TokenRange(84, 85)],
)
TRAFFIC = TrafficState(
    {"write": HotKeyState({101: HysteresisState(NOW - 102, 3)}, is_moving=True)},
    {"filtering": HysteresisState(NOW - 103, 2)},
)
DRIFT = DriftState(
    [
        ComparisonResult(
            time=NOW - 111,
            source_rows_checked=112,
            counts={"missing": 113, "diverged": 114},
            examples=[DriftExample("orphaned", True, 115, 116)],
            is_sample=True,
            coverage=0.5,
            scanned_bytes=117,
            previous_drifted_rows=118,
            copy_rows_checked=119,
            limitation=UNCLASSIFIED(
                text="a replica went unseen, as its dynamic snitch handed our reads to another"
            ),
            design_effect=1.5,
        )
    ],
    full_comparison_started_at=NOW - 120,
    table_totals=TableMetricTotals(121, 122, 123),
)
INDEXES = IndexState(
    {
        "by_day": CardinalityEstimate(
            time=NOW - 131,
            coverage=0.75,
            rows_sampled=132,
            table_rows=ConfidenceInterval(134, 133, 135),
            distinct_values=ConfidenceInterval(137, 136, math.inf),
            rows_per_value=ConfidenceInterval(139, 138, 140),
            top_value_rows=ConfidenceInterval(142, 141, 143),
            top_value_share=0.125,
            target="day",
        )
    },
    scanned_bytes=144,
    table_totals=TableMetricTotals(145, 146, 147),
)
PARTITIONS = PartitionState(
    partitions={
        -11: PartitionStats(
            -11,
            {
                Measure.ROWS: BoundedValue(5000, None, "cql", NOW - 202),
                Measure.BYTES: BoundedValue(201, None, "cql", NOW - 202),
                Measure.TOMBSTONES: BoundedValue(212, None, "cql", NOW - 213),
                Measure.CELL_BYTES: BoundedValue(301, None, "cql", NOW - 302),
                Measure.CELL_ELEMENTS: BoundedValue(0, None, "cql", NOW - 302),
            },
            large_cells={"payload": CellSize(301, 0)},
            writes=WriteHistory(
                203, NOW - 205, NOW - 204, 206.5, 207.5, NOW - 208, (SizePoint(NOW - 209, 210, 211),)
            ),
            aborts=True,
            tombstone_cause="queue",
            table_metrics=TableMetricTotals(215, 216, 217),
            table_bytes=214,
        ),
        220: PartitionStats(
            220,
            {
                Measure.ROWS: BoundedValue(221, 221, "cql", NOW - 223),
                Measure.BYTES: BoundedValue(222, None, "cql", NOW - 223),
                Measure.TOMBSTONES: BoundedValue(224, 224, "cql", NOW - 225),
            },
            tombstone_cause="deletes",
        ),
        310: PartitionStats(
            310,
            {
                Measure.CELL_BYTES: BoundedValue(313, None, "cql", NOW - 314),
                Measure.CELL_ELEMENTS: BoundedValue(312, None, "cql", NOW - 314),
            },
            large_cells={"tags": CellSize(311, 312), "payload": CellSize(313, 0)},
        ),
    },
    coverage=CoverageMap(
        {
            measure: [
                CoverageEntry(TokenRange(1000, 1090), CoverageProof(NOW - 1000, NOW - 1000, 2**62, "cql"))
            ]
            for measure in Measure
        }
    ),
    full_scan=FullScan(NOW - 1000, 1001, TableMetricTotals(1002, 1003, 1004), NOW - 950, 1005),
    last_full_scan=FullScan(NOW - 3000, 2001, TableMetricTotals(2002, 2003, 2004), NOW - 2950, 2005),
    lifetimes=[231.5],
    tombstone_ranges=[TombstoneRange(TokenRange(232, 233), 234)],
    max_warned_tombstones=272,
    probed_tokens={273: NOW - 274},
)


def create_format_3_state():
    """Return the state above, with the fields that format 2 does not have set too."""
    reason = reads.REPLICA_NOT_VERIFIED(node="10.0.0.3")
    stats = replace(PARTITIONS.partitions[-11], stored_bytes=401, limitation=reason, scanned_at=NOW - 402)
    proof = CoverageProof(NOW - 403, NOW - 404, 405, "sstables", reason)
    partitions = replace(
        PARTITIONS,
        partitions=PARTITIONS.partitions | {-11: stats},
        coverage=CoverageMap(
            {
                measure: [CoverageEntry(TokenRange(-index, 406), proof)]
                for index, measure in enumerate(Measure)
            }
        ),
        full_scan=replace(
            PARTITIONS.full_scan,
            visited=TokenRangeSet([TokenRange(411, 412)]),
            partitions_by_rows=[413, 414],
            row_count=415,
            live_bytes=416,
            max_partition_bytes=417,
            row_counts={418: 419},
            stop_reason=reason,
        ),
        size_anomalies={HOST_ID: MetricAnomaly(421, NOW - 422)},
        tombstone_anomalies={HOST_ID: MetricAnomaly(423, NOW - 424)},
        sstable_sizes=SSTablePartitionSizes(
            NOW - 431,
            432,
            TableMetricTotals(433, 434, 435),
            {-11: 436},
            TokenRangeSet([TokenRange(437, 438)]),
            439,
        ),
    )
    breaker_state = replace(
        BREAKER_STATE,
        quarantined_ranges=[BREAKER_STATE.quarantined_ranges[0]._replace(max_partition_size=441)],
    )
    cardinality = replace(
        INDEXES.indexes["by_day"],
        top_value_rows_on_node=ConfidenceInterval(452, 451, 453),
        is_upper_bounded=True,
    )
    table_states = (
        partitions,
        breaker_state,
        replace(INDEXES, indexes={"by_day": cardinality}),
        TREND,
        TRAFFIC,
        DRIFT,
    )
    return AuditorState(
        tables={TABLE_ID: {type(value): value for value in table_states}},
        usage=USAGE,
        report=REPORT,
        cluster=ClusterIdentity("production", {HOST_ID: -461}),
        oversized_polls={HOST_ID: OversizedPollResponse(NOW - 462, 463)},
    )
