"""The immutable result of one cycle. Every output renders this and nothing else."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from auditor.reasons.base import Reason
from auditor.reasons.general import CYCLE_FAILED
from auditor.units import format_number, format_percentage, format_size

Severity = Literal["info", "warning", "critical"]
Outcome = Literal["found", "passed", "partial", "unknown"]
MeasurementBasis = Literal["measured", "at-least", "estimated"]
ActivityState = Literal["hit", "not-seen", "idle", "unknown"]
KeyLiterals = Mapping[str, str]  # column name -> CQL literal

JSON_FORMAT_VERSION = 1
RING_BUCKET_COUNT = 64  # the number of equal token ranges in a trend point's bitmaps
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "critical")
# Keyed by the last or the first word of an evidence name.
_FORMATTERS_BY_UNIT: Mapping[str, Callable[[float], str]] = {
    "bytes": format_size,
    "share": format_percentage,
    "skew": lambda ratio: f"{format_number(ratio)} times",
}


@dataclass(frozen=True)
class MeasuredValue:
    value: int | float
    basis: MeasurementBasis = "measured"
    limit: int | float | None = None
    interval: tuple[float, float] | None = None

    def get_limit_label(self, name: str) -> str:
        """Returns the label for the threshold of the evidence `name`: "limit", "minimum" or "horizon".

        For some evidence a lower value is worse. A keyspace can have too few replicas as well as too many.
        """
        if name == "rows_per_value" or (name == "replicas" and self.value < (self.limit or 0)):
            return "minimum"
        return "horizon" if name == "days_to_limit" else "limit"

    def format_value(self, name: str) -> str:
        """The value in the unit that the evidence name implies, with its basis, interval and limit."""
        formatter = _FORMATTERS_BY_UNIT.get(name.rpartition("_")[2]) or _FORMATTERS_BY_UNIT.get(
            name.partition("_")[0], format_number
        )
        qualifier = {"measured": "", "at-least": "at least ", "estimated": "about "}[self.basis]
        interval = (
            f" ({formatter(self.interval[0])} to {formatter(self.interval[1])})" if self.interval else ""
        )
        limit = "" if self.limit is None else f", {self.get_limit_label(name)} {formatter(self.limit)}"
        return f"{qualifier}{formatter(self.value)}{interval}{limit}"


@dataclass(frozen=True)
class DriftedRowExample:
    """One drifted row. `confirm` reads its partition in the table that holds the row."""

    kind: str
    token: int
    confirm: str
    key: KeyLiterals | None = None


class SizePoint(NamedTuple):
    time: float
    rows: int
    bytes: int


@dataclass(frozen=True)
class Mitigation:
    """The immediate action for a finding. `text` says where to run the commands, and their risks."""

    text: str
    commands: tuple[str, ...] = ()
    keyed_commands: tuple[str, ...] = ()  # replace `commands` if keys may be shown

    @property
    def preferred_commands(self) -> tuple[str, ...]:
        return self.keyed_commands or self.commands


class Activity(NamedTuple):
    """Whether the application is hitting a finding's partition, or its table if it names no partition."""

    state: ActivityState
    reads_per_second: float | None = None  # of the table, over all nodes
    writes_per_second: float | None = None


class SeverityLevel(NamedTuple):
    """A finding's severity and evidence, from `time` until its next level."""

    time: float
    severity: Severity
    evidence: Mapping[str, MeasuredValue]


class AppliedSilence(NamedTuple):
    reason: str
    until: str  # the last day, as YYYY-MM-DD


@dataclass(frozen=True)
class Finding:
    """A problem that a check detected.

    Only `key`, `keyed_confirm`, the mitigation's `keyed_commands` and the examples' keys may hold user data.
    """

    severity: Severity
    summary: str
    remediation: str
    evidence: Mapping[str, MeasuredValue]  # the first entry is the one that violates its threshold
    check: str = ""
    keyspace: str = ""
    table: str | None = None
    token: int | None = None
    key: KeyLiterals | None = None
    token_range: tuple[int, int] | None = None
    index: str | None = None
    operation: str | None = None
    replicas: tuple[str, ...] = ()
    confirm: str | None = None
    keyed_confirm: str | None = None  # replaces `confirm` if keys may be shown
    statements: tuple[str, ...] = ()  # the remediation as CQL
    source: str | None = None
    examples: tuple[DriftedRowExample, ...] = ()
    history: tuple[SizePoint, ...] = ()
    first_seen: float | None = None
    last_measured: float | None = None
    kind: str | None = None  # distinguishes one check's findings in a table, such as by anti-pattern
    column: str | None = None
    statement: str | None = None  # the application's statement, normalized to have no literals
    activity: Activity | None = None
    mitigation: Mitigation | None = None
    owner: str | None = None
    levels: tuple[SeverityLevel, ...] = ()  # oldest first
    silence: AppliedSilence | None = None

    @cached_property
    def id(self) -> str:
        """A hash that is stable across cycles, processes and outputs. Users store it: do not change it."""
        subject = [self.check, self.keyspace, self.table, self.token, self.index, self.operation]
        subject += [self.kind, self.column] if self.kind or self.column else []
        return hashlib.sha256(json.dumps(subject).encode()).hexdigest()[:12]

    @property
    def primary_evidence(self) -> tuple[str, MeasuredValue]:
        return next(iter(self.evidence.items()))

    @property
    def has_traffic(self) -> bool:
        return self.activity is not None and self.activity.state == "hit"

    @property
    def preferred_confirm(self) -> str | None:
        return self.keyed_confirm or self.confirm

    @property
    def severity_rank(self) -> tuple[int, float]:
        """Orders one check's findings: by severity, then by how many times over (or under) the limit they are."""
        measured_value = self.primary_evidence[1]
        ratio = (
            measured_value.value / measured_value.limit
            if measured_value.value and measured_value.limit
            else 1
        )
        return SEVERITIES.index(self.severity), max(ratio, 1 / ratio)

    def without_keys(self) -> "Finding":
        examples = tuple(replace(example, key=None) for example in self.examples)
        mitigation = self.mitigation and replace(self.mitigation, keyed_commands=())
        return replace(self, key=None, keyed_confirm=None, examples=examples, mitigation=mitigation)


class ResolvedFinding(NamedTuple):
    finding: Finding  # as it was last seen
    time: float
    resolution: Literal["fixed", "dropped"] = "fixed"  # dropped with its table or keyspace


@dataclass(frozen=True)
class ReportedResult:
    """The outcome of one check on a table or keyspace.

    `reason` says why it is incomplete, which `found` can be too, or is a note on `passed`.
    """

    check: str
    keyspace: str
    table: str | None
    outcome: Outcome
    coverage: float | None = None
    reason: Reason | None = None
    as_of: float | None = None  # when its oldest evidence was taken
    # When the result was last as complete as the configured sources allow: the report's time while it is.
    # If it never was, when the check was first run.
    complete_at: float | None = None
    owner: str | None = None

    @property
    def is_source_limited(self) -> bool:
        """Whether it is incomplete for a reason that no later cycle removes with the configured sources."""
        return self.is_incomplete and self.reason is not None and self.reason.type.is_permanent

    @property
    def was_evaluated(self) -> bool:
        """Whether the check had any evidence. One that no source can serve is `partial` without any."""
        return self.outcome != "unknown" and not (self.is_source_limited and self.as_of is None)

    @property
    def is_incomplete(self) -> bool:
        return self.outcome in ("unknown", "partial") or (self.outcome == "found" and bool(self.reason))


class TrendPoint(NamedTuple):
    """A table's sizes and findings in the period that ends at `time`.

    The fields from `scanned` on are bitmaps, with one bit for each of the `RING_BUCKET_COUNT` ring buckets.
    """

    time: int
    disk_bytes: int | None
    partition_count: int | None
    max_partition_bytes: int | None
    scanned: int = 0
    large: int = 0
    hot: int = 0
    tombstones: int = 0
    other: int = 0


class NodeHistogramMaxima(NamedTuple):
    """The maxima of one node's histograms for one table."""

    node: str
    max_partition_bytes: int
    tombstones_per_read: float
    rows_per_read: float


@dataclass(frozen=True)
class TableProfile:
    keyspace: str
    table: str
    nodes: tuple[NodeHistogramMaxima, ...] = ()
    # Entry i counts the partitions of 2**i to 2**(i + 1) - 1 rows read so far in this full scan.
    partitions_by_rows: tuple[int, ...] = ()
    scanned_ranges: tuple[tuple[int, int], ...] = ()  # (start, end] token ranges
    rows_per_value: Mapping[str, float] = field(default_factory=dict)  # by index name
    id: str = ""  # distinguishes a table from an earlier one of the same name
    drift: Mapping[str, int] = field(default_factory=dict)  # confirmed rows by kind
    quarantined_range_count: int = 0  # ranges that the circuit breaker keeps us from reading
    disk_bytes: int | None = None  # over all its replicas
    partition_count: int | None = None  # by the nodes' estimates
    owner: str | None = None
    max_partition_bytes: int | None = None
    disabled_checks: tuple[str, ...] = ()
    trend: tuple[TrendPoint, ...] = ()  # oldest first


@dataclass(frozen=True)
class ClusterSummary:
    name: str = ""
    nodes_known: int = 0
    nodes_reached: int = 0
    datacenter: str = ""
    tokens: tuple[int, int] = (0, 1)  # the whole ring, as (start, end]


@dataclass(frozen=True)
class CycleCost:
    seconds: float = 0
    queries: int = 0
    rows_read: int = 0
    bytes_read: int = 0


@dataclass(frozen=True)
class Report:
    time: float
    cluster: ClusterSummary
    results: tuple[ReportedResult, ...] = ()
    findings: tuple[Finding, ...] = ()  # worst first
    silenced: tuple[Finding, ...] = ()
    tables: tuple[TableProfile, ...] = ()
    cost: CycleCost = CycleCost()
    full_scan_ends_at: float | None = None
    error: str | None = None  # why the last cycle failed; the findings are then those last seen
    resolved: tuple[ResolvedFinding, ...] = ()  # newest first
    history_since: float | None = None  # the time of the first report; None in that one

    @property
    def open_findings(self) -> tuple[Finding, ...]:
        return self.findings + self.silenced

    @property
    def has_audited_table(self) -> bool:
        """Whether any table was audited.

        Checks that need only the schema or counters do not count, unless no other check was requested.
        """
        row_check_results = [
            result
            for result in self.results
            if result.coverage is not None
            or (result.outcome == "passed" and result.table and result.reason)  # it has no rows
        ] or self.results
        return any(result.was_evaluated for result in row_check_results) or bool(
            self.tables and not row_check_results
        )

    def get_age_seconds(self, timestamp: float | None) -> float | None:
        """Returns the seconds from `timestamp` to this report, or 0 if the clock was set back."""
        return None if timestamp is None else max(0, self.time - timestamp)

    def without_keys(self) -> "Report":
        return replace(
            self,
            findings=tuple(finding.without_keys() for finding in self.findings),
            silenced=tuple(finding.without_keys() for finding in self.silenced),
            resolved=tuple(entry._replace(finding=entry.finding.without_keys()) for entry in self.resolved),
        )

    def with_cycle_error(self, error: str) -> "Report":
        """Returns the report after a failed cycle: findings stay open, and every outcome is `unknown`."""
        results = tuple(
            replace(result, outcome="unknown", reason=CYCLE_FAILED(error=error)) for result in self.results
        )
        return replace(self, results=results, cluster=replace(self.cluster, nodes_reached=0), error=error)


def format_subject_name(item: Finding | ReportedResult | TableProfile) -> str:
    return f"{item.keyspace}.{item.table}" if item.table else item.keyspace
