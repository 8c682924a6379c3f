"""Prometheus metrics. A report's series are built once, so a scrape only prints them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from heapq import nlargest
from itertools import chain, islice
from statistics import median
from typing import NamedTuple

from prometheus_client import generate_latest
from prometheus_client.core import Metric

from auditor.client.errors import ErrorKind
from auditor.outputs.formatting import format_executable_statement
from auditor.report.models import Finding, Report
from auditor.scan.quota import CostCounters
from auditor.units import DAY

METRIC_PREFIX = "cassandra_auditor_"
MAX_FINDINGS_PER_TABLE = 5
MAX_NODES_PER_TABLE = 3
MAX_INCOMPLETE_SERIES = 400  # a first full scan has thousands, which would exceed max_series and alert
MAX_FINDINGS_WITH_TEXT_LABELS = 200
MAX_NAME_LABEL_LENGTH, MAX_TEXT_LABEL_LENGTH = 200, 1000  # characters of a label
STATUS_SERIES_COUNT = 17 + len(ErrorKind)  # reserved for the status and cycle metrics

METRIC_HELP = {
    "up": "1 when the last cycle reached Cassandra. All table metrics are cached from the last successful cycle.",
    "last_success_timestamp_seconds": "End of the last successful cycle.",
    "last_cycle_duration_seconds": "Length of the last successful cycle.",
    "schedule_interval_seconds": "Longest gap between scheduled cycles.",
    "sweep_interval_seconds": "Interval between full scans of each table: budget.sweep_every.",
    "sweep_end_timestamp_seconds": "Estimated end of the slowest running full scan, at its rate so far.",
    "nodes_known": "Nodes in the ring.",
    "nodes_reached": "Nodes that answered in the last cycle.",
    "settings_valid": "0 when changed settings were refused and the old ones are in force.",
    "state_healthy": "0 when the state file cannot be written, or was found damaged in the last hour.",
    "daily_cap_used_ratio": "Share of budget.bytes_per_day used today, on the node with the least remaining.",
    "build_info": "The auditor's version.",
    "cluster_info": "The name of the Cassandra cluster, and the datacenter in which rows are read.",
    "findings": "Open findings.",
    "silenced_findings": "Findings that a silence hides.",
    "finding_value": "Primary value of the worst open finding.",
    "finding_limit": "Limit that the worst open finding is measured against.",
    "finding_info": "Where the worst open finding is, and the statement that reveals its key.",
    "finding_details": "What an alert says of the worst open finding: its id, its basis and its first aid.",
    "offender_value": "Primary value of a finding about one column or one kind of fault.",
    "unknown_checks": "Checks whose outcome is unknown, over all tables.",
    "check_unknown": "1 while the check's outcome is unknown.",
    "check_incomplete_seconds": "How long the check has been without a complete, current result.",
    "longest_incomplete_seconds": "The longest that any check has been without a complete, current result.",
    "source_limited_checks": "Checks that no configured source can complete, over all tables, by reason code.",
    "ranges_set_aside": "Token ranges quarantined because a node stopped responding or restarted while reading them.",
    "coverage_ratio": "Share of the ring that the check has covered in this full scan.",
    "partition_rows": "Rows in a flagged partition.",
    "partition_size_bytes": "Uncompressed size of a flagged partition.",
    "partition_tombstones": "Tombstones in a flagged partition.",
    "partition_traffic_ratio": "A hot key's share of its table's requests on its replicas.",
    "drift_rows": "Confirmed missing, orphaned, stale or diverged rows.",
    "index_rows_per_value": "Estimated rows that one value of an index matches.",
    "table_disk_bytes": "The table's size on disk, over all its replicas.",
    "table_partitions": "The table's partitions, by the nodes' estimates.",
    "table_max_partition_bytes": "Largest partition in any one SSTable, on the worst and the median node.",
    "table_tombstones_per_read": "Most tombstones that a recent read met, on the worst and the median node.",
    "table_rows_per_read": "Most rows that a recent read met, on the worst and the median node.",
    "node_max_partition_bytes": "Largest partition on the worst nodes of a table that has findings.",
    "node_tombstones_per_read": "Most tombstones in a recent read on the worst nodes of a table that has findings.",
    "series_dropped": "Series left out by server.max_series.",
    "cycles_total": "Cycles run.",
    "queries_total": "Rate-limited requests sent.",
    "rows_read_total": "Rows read.",
    "read_bytes_total": "Bytes received in replies to rate-limited requests.",
    "read_seconds_total": "Time spent waiting for rate-limited requests.",
    "request_errors_total": "Rate-limited requests that failed.",
    "provoked_warnings_total": "Tombstone warnings that the auditor's reads put in the servers' logs.",
    "provoked_aborts_total": "Reads of the auditor's that aborted on tombstones.",
}
_PARTITION_METRICS = {
    "large-partition": {"rows": "partition_rows", "bytes": "partition_size_bytes"},
    "growing-partition": {"rows": "partition_rows", "bytes": "partition_size_bytes"},
    "tombstone-buildup": {"tombstones": "partition_tombstones"},
    "hot-partition": {"share": "partition_traffic_ratio"},
}


class MetricSeries(NamedTuple):
    name: str
    labels: Mapping[str, str]
    value: float


@dataclass(frozen=True)
class DaemonStatus:
    """The daemon's own health and counters."""

    version: str
    up: bool
    schedule_interval: float
    settings_valid: bool
    state_healthy: bool
    quota_used_ratio: float
    cycle_counts: Mapping[str, int]
    meter: CostCounters
    full_scan_interval: float = DAY


def render_status_metrics(status: DaemonStatus) -> bytes:
    counters = status.meter
    unlabelled_values = {
        "up": status.up,
        "schedule_interval_seconds": status.schedule_interval,
        "sweep_interval_seconds": status.full_scan_interval,
        "settings_valid": status.settings_valid,
        "state_healthy": status.state_healthy,
        "daily_cap_used_ratio": status.quota_used_ratio,
        "queries_total": counters.query_count,
        "rows_read_total": counters.row_count,
        "read_bytes_total": counters.received_bytes,
        "read_seconds_total": counters.read_seconds,
        "provoked_warnings_total": counters.warning_count,
        "provoked_aborts_total": counters.error_counts[ErrorKind.TOMBSTONES],
    }
    return _serialize_series(
        [
            *(MetricSeries(name, {}, value) for name, value in unlabelled_values.items()),
            MetricSeries("build_info", {"version": status.version}, 1),
            *(
                MetricSeries("cycles_total", {"outcome": name}, status.cycle_counts.get(name, 0))
                for name in ("ok", "failed")
            ),
            *(
                MetricSeries("request_errors_total", {"kind": kind}, counters.error_counts[kind])
                for kind in ErrorKind
                if kind is not ErrorKind.SKIPPED
            ),
        ]
    )


def render_cycle_metrics(last_successful_report: Report) -> bytes:
    """Renders the last successful cycle's end and duration, which a mid-cycle report must not change."""
    return _serialize_series(
        [
            MetricSeries("last_success_timestamp_seconds", {}, last_successful_report.time),
            MetricSeries("last_cycle_duration_seconds", {}, last_successful_report.cost.seconds),
        ]
    )


def render_report_metrics(report: Report, max_series: int) -> bytes:
    return _serialize_series(build_report_series(report, max_series))


def build_report_series(report: Report, max_series: int) -> list[MetricSeries]:
    """Returns the report's series, limited to `max_series`.

    Series that alerts depend on are never dropped. The others are dropped in reverse order of usefulness.
    """
    unknown = [result for result in report.results if result.outcome == "unknown"]
    incomplete = nlargest(
        MAX_INCOMPLETE_SERIES, _iter_incomplete_series(report), key=lambda series: series.value
    )
    unlabelled_values = {
        "sweep_end_timestamp_seconds": report.full_scan_ends_at,
        "nodes_known": report.cluster.nodes_known,
        "nodes_reached": report.cluster.nodes_reached,
        "unknown_checks": len(unknown),
        "longest_incomplete_seconds": incomplete[0].value if incomplete else 0,
    }
    essential = [
        MetricSeries(name, {}, value) for name, value in unlabelled_values.items() if value is not None
    ]
    if report.cluster.name:
        names = _build_optional_labels(
            cassandra_cluster=report.cluster.name, local_datacenter=report.cluster.datacenter
        )
        essential.append(MetricSeries("cluster_info", names, 1))
    essential += _iter_finding_count_series("findings", report.findings)
    source_limited_counts = Counter(
        result.reason.code for result in report.results if result.reason and result.is_source_limited
    )
    essential += [
        MetricSeries("source_limited_checks", {"reason_code": code}, count)
        for code, count in source_limited_counts.items()
    ]
    essential += [
        MetricSeries(
            "ranges_set_aside",
            {"keyspace": table.keyspace, "table": table.table},
            table.quarantined_range_count,
        )
        for table in report.tables
        if table.quarantined_range_count
    ]
    optional = list(
        chain(
            _iter_worst_finding_series(report.findings),
            (
                MetricSeries(
                    "check_unknown", _build_check_labels(result.check, result.keyspace, result.table), 1
                )
                for result in unknown
            ),
            incomplete,
            _iter_finding_count_series("silenced_findings", report.silenced),
            _iter_per_finding_series(report.findings),
            _iter_table_series(report),
            (
                MetricSeries(
                    "coverage_ratio",
                    _build_check_labels(result.check, result.keyspace, result.table),
                    result.coverage,
                )
                for result in report.results
                if result.coverage is not None
            ),
            _iter_histogram_series(report),
        )
    )
    # A zero means the same as an absent series, so these do not count as dropped.
    zeros = (
        MetricSeries("check_unknown", _build_check_labels(result.check, result.keyspace, result.table), 0)
        for result in report.results
        if result.outcome != "unknown"
    )
    optional_capacity = max(0, max_series - len(essential) - STATUS_SERIES_COUNT)
    dropped = MetricSeries("series_dropped", {}, max(0, len(optional) - optional_capacity))
    return [*essential, dropped, *islice(chain(optional, zeros), optional_capacity)]


def _build_check_labels(check: str, keyspace: str, table: str | None) -> dict[str, str]:
    return {"check": check, "keyspace": keyspace, "table": table or ""}


def _build_optional_labels(**labels: str | None) -> dict[str, str]:
    """Only the labels that have a value, so that a series without them keeps its identity."""
    return {name: _truncate_label(value, MAX_NAME_LABEL_LENGTH) for name, value in labels.items() if value}


def _truncate_label(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def _group_findings_by_alert(findings: Iterable[Finding]) -> Iterator[tuple[dict[str, str], list[Finding]]]:
    """Yields the labels and the findings of each alert, worst first."""
    groups = defaultdict(list)
    for finding in findings:
        groups[finding.check, finding.keyspace, finding.table, finding.severity].append(finding)
    for (check, keyspace, table, severity), group in groups.items():
        yield _build_check_labels(check, keyspace, table) | {"severity": severity}, group


def _iter_finding_count_series(name: str, findings: Iterable[Finding]) -> Iterator[MetricSeries]:
    for labels, group in _group_findings_by_alert(findings):
        yield MetricSeries(name, labels | _build_optional_labels(owner=group[0].owner), len(group))


def _iter_incomplete_series(report: Report) -> Iterator[MetricSeries]:
    for result in report.results:
        if seconds := round(report.get_age_seconds(result.complete_at) or 0):
            labels = _build_check_labels(result.check, result.keyspace, result.table)
            yield MetricSeries("check_incomplete_seconds", labels, seconds)


def _iter_worst_finding_series(findings: Iterable[Finding]) -> Iterator[MetricSeries]:
    for rank, (labels, (finding, *_)) in enumerate(_group_findings_by_alert(findings)):
        measure, measured_value = finding.primary_evidence
        token = "" if finding.token is None else str(finding.token)
        yield MetricSeries(
            "finding_info",
            labels | {"token": token, "index": finding.index or "", "confirm": finding.confirm or ""},
            1,
        )
        details = _build_optional_labels(
            id=finding.id,
            kind=finding.kind,
            column=finding.column,
            activity=finding.activity.state if finding.activity else None,
            basis=measured_value.basis,
            bound=measured_value.get_limit_label(measure),
        )
        text_labels = _build_text_labels(finding) if rank < MAX_FINDINGS_WITH_TEXT_LABELS else {}
        yield MetricSeries("finding_details", labels | details | text_labels, 1)
        # After the details, so that max_series never leaves an estimate without its basis.
        yield MetricSeries("finding_value", labels | {"measure": measure}, measured_value.value)
        if measured_value.limit is not None:
            yield MetricSeries("finding_limit", labels | {"measure": measure}, measured_value.limit)


def _build_text_labels(finding: Finding) -> dict[str, str]:
    texts = {"summary": finding.summary, "statement": finding.statement}
    if mitigation := finding.mitigation:
        commands = "\n".join(map(format_executable_statement, mitigation.commands))
        # A truncated command could do something else, and truncated text could lose its warning.
        is_within_limit = max(len(mitigation.text), len(commands)) <= MAX_TEXT_LABEL_LENGTH
        texts |= (
            {"first_aid": mitigation.text, "commands": commands}
            if is_within_limit
            else {"first_aid": "See the finding."}
        )
    return {name: _truncate_label(text, MAX_TEXT_LABEL_LENGTH) for name, text in texts.items() if text}


def _iter_per_finding_series(findings: Iterable[Finding]) -> Iterator[MetricSeries]:
    counts: Counter[tuple[object, ...]] = Counter()
    for finding in findings:
        group = finding.check, finding.keyspace, finding.table
        counts[group] += 1
        if counts[group] > MAX_FINDINGS_PER_TABLE:
            continue
        labels = {"keyspace": finding.keyspace, "table": finding.table or ""} | _build_optional_labels(
            token=None if finding.token is None else str(finding.token),
            index=finding.index,
            operation=finding.operation,
            kind=finding.kind,
            column=finding.column,
        )
        if finding.token is not None and finding.check in _PARTITION_METRICS:
            for evidence, name in _PARTITION_METRICS[finding.check].items():
                if evidence in finding.evidence:
                    yield MetricSeries(name, labels, finding.evidence[evidence].value)
        elif finding.kind or finding.column or finding.token is not None:
            measure, measured_value = finding.primary_evidence
            yield MetricSeries(
                "offender_value", labels | {"check": finding.check, "measure": measure}, measured_value.value
            )


def _iter_table_series(report: Report) -> Iterator[MetricSeries]:
    for table in report.tables:
        labels = {"keyspace": table.keyspace, "table": table.table}
        sizes = {"table_disk_bytes": table.disk_bytes, "table_partitions": table.partition_count}
        yield from (MetricSeries(name, labels, size) for name, size in sizes.items() if size is not None)
        yield from (
            MetricSeries("drift_rows", labels | {"kind": kind}, rows) for kind, rows in table.drift.items()
        )
        yield from (
            MetricSeries("index_rows_per_value", labels | {"index": index_name}, row_count)
            for index_name, row_count in table.rows_per_value.items()
        )


def _iter_histogram_series(report: Report) -> Iterator[MetricSeries]:
    flagged_tables = {(finding.keyspace, finding.table) for finding in report.findings}
    for table in sorted(report.tables, key=lambda table: (table.keyspace, table.table) not in flagged_tables):
        labels = {"keyspace": table.keyspace, "table": table.table}
        for metric_name in (
            ("max_partition_bytes", "tombstones_per_read", "rows_per_read") if table.nodes else ()
        ):
            values = [(getattr(node, metric_name), node.node) for node in table.nodes]
            for rank, aggregate in (("worst", max), ("median", median)):
                yield MetricSeries(
                    f"table_{metric_name}",
                    labels | {"node_rank": rank},
                    aggregate([value for value, _ in values]),
                )
            if (table.keyspace, table.table) in flagged_tables and f"node_{metric_name}" in METRIC_HELP:
                for value, node in nlargest(MAX_NODES_PER_TABLE, values):
                    yield MetricSeries(f"node_{metric_name}", labels | {"node": node}, value)


class _MetricFamilyCollector(list[Metric]):
    def collect(self) -> list[Metric]:
        return self


def _serialize_series(series: Iterable[MetricSeries]) -> bytes:
    # A finding that is held open may share a token with a new one, and a series must not appear twice.
    by_name: dict[str, dict[tuple[tuple[str, str], ...], MetricSeries]] = defaultdict(dict)
    for sample in series:
        by_name[sample.name].setdefault(tuple(sample.labels.items()), sample)
    families = _MetricFamilyCollector()
    for name, samples in by_name.items():
        family = Metric(
            METRIC_PREFIX + name.removesuffix("_total"),
            METRIC_HELP[name],
            "counter" if name.endswith("_total") else "gauge",
        )
        for sample in samples.values():
            family.add_sample(METRIC_PREFIX + name, dict(sample.labels), float(sample.value))
        families.append(family)
    return generate_latest(families)
