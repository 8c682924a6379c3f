"""Conversions of the report. Keys and the commands that hold them have no stored field."""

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
    TableProfile,
)
from auditor.state import models
from auditor.state.conversions.common import dump_reason, dump_size_point, load_reason, load_size_point


def dump_report(report: Report) -> models.StoredReport:
    return {
        "time": report.time,
        "cluster": dump_cluster_summary(report.cluster),
        "results": list(map(dump_result, report.results)),
        "findings": list(map(dump_finding, report.findings)),
        "silenced": list(map(dump_finding, report.silenced)),
        "tables": list(map(dump_table_profile, report.tables)),
        "cost": dump_cost(report.cost),
        "full_scan_ends_at": report.full_scan_ends_at,
        "error": report.error,
        "resolved": list(map(dump_resolved, report.resolved)),
        "history_since": report.history_since,
    }


def load_report(stored: models.StoredReport) -> Report:
    return Report(
        time=stored["time"],
        cluster=load_cluster_summary(stored["cluster"]),
        results=tuple(map(load_result, stored["results"])),
        findings=tuple(map(load_finding, stored["findings"])),
        silenced=tuple(map(load_finding, stored["silenced"])),
        tables=tuple(map(load_table_profile, stored["tables"])),
        cost=load_cost(stored["cost"]),
        full_scan_ends_at=stored["full_scan_ends_at"],
        error=stored["error"],
        resolved=tuple(map(load_resolved, stored["resolved"])),
        history_since=stored["history_since"],
    )


def dump_cluster_summary(cluster: ClusterSummary) -> models.StoredClusterSummary:
    return {
        "name": cluster.name,
        "nodes_known": cluster.nodes_known,
        "nodes_reached": cluster.nodes_reached,
        "datacenter": cluster.datacenter,
        "tokens": cluster.tokens,
    }


def load_cluster_summary(stored: models.StoredClusterSummary) -> ClusterSummary:
    return ClusterSummary(
        name=stored["name"],
        nodes_known=stored["nodes_known"],
        nodes_reached=stored["nodes_reached"],
        datacenter=stored["datacenter"],
        tokens=stored["tokens"],
    )


def dump_cost(cost: CycleCost) -> models.StoredCost:
    return {
        "seconds": cost.seconds,
        "queries": cost.queries,
        "rows_read": cost.rows_read,
        "bytes_read": cost.bytes_read,
    }


def load_cost(stored: models.StoredCost) -> CycleCost:
    return CycleCost(
        seconds=stored["seconds"],
        queries=stored["queries"],
        rows_read=stored["rows_read"],
        bytes_read=stored["bytes_read"],
    )


def dump_result(result: ReportedResult) -> models.StoredResult:
    return {
        "check": result.check,
        "keyspace": result.keyspace,
        "table": result.table,
        "outcome": result.outcome,
        "coverage": result.coverage,
        "reason": dump_reason(result.reason) if result.reason else None,
        "as_of": result.as_of,
        "complete_at": result.complete_at,
        "owner": result.owner,
    }


def load_result(stored: models.StoredResult) -> ReportedResult:
    return ReportedResult(
        check=stored["check"],
        keyspace=stored["keyspace"],
        table=stored["table"],
        outcome=stored["outcome"],
        coverage=stored["coverage"],
        reason=load_reason(stored["reason"]) if stored["reason"] else None,
        as_of=stored["as_of"],
        complete_at=stored["complete_at"],
        owner=stored["owner"],
    )


def dump_table_profile(profile: TableProfile) -> models.StoredTableProfile:
    return {
        "keyspace": profile.keyspace,
        "table": profile.table,
        "id": profile.id,
        "nodes": list(map(dump_node_metrics, profile.nodes)),
        "partitions_by_rows": list(profile.partitions_by_rows),
        "scanned_ranges": list(profile.scanned_ranges),
        "rows_per_value": dict(profile.rows_per_value),
        "drift": dict(profile.drift),
        "quarantined_range_count": profile.quarantined_range_count,
        "disk_bytes": profile.disk_bytes,
        "partition_count": profile.partition_count,
        "owner": profile.owner,
        "max_partition_bytes": profile.max_partition_bytes,
        "disabled_checks": list(profile.disabled_checks),
    }


def load_table_profile(stored: models.StoredTableProfile) -> TableProfile:
    return TableProfile(
        keyspace=stored["keyspace"],
        table=stored["table"],
        id=stored["id"],
        nodes=tuple(map(load_node_metrics, stored["nodes"])),
        partitions_by_rows=tuple(stored["partitions_by_rows"]),
        scanned_ranges=tuple(stored["scanned_ranges"]),
        rows_per_value=stored["rows_per_value"],
        drift=stored["drift"],
        quarantined_range_count=stored["quarantined_range_count"],
        disk_bytes=stored["disk_bytes"],
        partition_count=stored["partition_count"],
        owner=stored["owner"],
        max_partition_bytes=stored["max_partition_bytes"],
        disabled_checks=tuple(stored["disabled_checks"]),
    )


def dump_node_metrics(metrics: NodeHistogramMaxima) -> models.StoredNodeMetrics:
    return {
        "node": metrics.node,
        "max_partition_bytes": metrics.max_partition_bytes,
        "tombstones_per_read": metrics.tombstones_per_read,
        "rows_per_read": metrics.rows_per_read,
    }


def load_node_metrics(stored: models.StoredNodeMetrics) -> NodeHistogramMaxima:
    return NodeHistogramMaxima(
        node=stored["node"],
        max_partition_bytes=stored["max_partition_bytes"],
        tombstones_per_read=stored["tombstones_per_read"],
        rows_per_read=stored["rows_per_read"],
    )


def dump_resolved(resolved: ResolvedFinding) -> models.StoredResolvedFinding:
    return {
        "finding": dump_finding(resolved.finding),
        "time": resolved.time,
        "resolution": resolved.resolution,
    }


def load_resolved(stored: models.StoredResolvedFinding) -> ResolvedFinding:
    return ResolvedFinding(
        finding=load_finding(stored["finding"]), time=stored["time"], resolution=stored["resolution"]
    )


def dump_finding(finding: Finding) -> models.StoredFinding:
    return {
        "severity": finding.severity,
        "summary": finding.summary,
        "remediation": finding.remediation,
        "evidence": {name: dump_measured_value(value) for name, value in finding.evidence.items()},
        "check": finding.check,
        "keyspace": finding.keyspace,
        "table": finding.table,
        "token": finding.token,
        "token_range": finding.token_range,
        "index": finding.index,
        "operation": finding.operation,
        "replicas": list(finding.replicas),
        "confirm": finding.confirm,
        "statements": list(finding.statements),
        "source": finding.source,
        "examples": list(map(dump_example, finding.examples)),
        "history": list(map(dump_size_point, finding.history)),
        "first_seen": finding.first_seen,
        "last_measured": finding.last_measured,
        "kind": finding.kind,
        "column": finding.column,
        "statement": finding.statement,
        "activity": dump_activity(finding.activity) if finding.activity else None,
        "mitigation": dump_mitigation(finding.mitigation) if finding.mitigation else None,
        "owner": finding.owner,
        "levels": list(map(dump_level, finding.levels)),
        "silence": dump_silence(finding.silence) if finding.silence else None,
    }


def load_finding(stored: models.StoredFinding) -> Finding:
    return Finding(
        severity=stored["severity"],
        summary=stored["summary"],
        remediation=stored["remediation"],
        evidence={name: load_measured_value(value) for name, value in stored["evidence"].items()},
        check=stored["check"],
        keyspace=stored["keyspace"],
        table=stored["table"],
        token=stored["token"],
        token_range=stored["token_range"],
        index=stored["index"],
        operation=stored["operation"],
        replicas=tuple(stored["replicas"]),
        confirm=stored["confirm"],
        statements=tuple(stored["statements"]),
        source=stored["source"],
        examples=tuple(map(load_example, stored["examples"])),
        history=tuple(map(load_size_point, stored["history"])),
        first_seen=stored["first_seen"],
        last_measured=stored["last_measured"],
        kind=stored["kind"],
        column=stored["column"],
        statement=stored["statement"],
        activity=load_activity(stored["activity"]) if stored["activity"] else None,
        mitigation=load_mitigation(stored["mitigation"]) if stored["mitigation"] else None,
        owner=stored["owner"],
        levels=tuple(map(load_level, stored["levels"])),
        silence=load_silence(stored["silence"]) if stored["silence"] else None,
    )


def dump_measured_value(measured: MeasuredValue) -> models.StoredMeasuredValue:
    return {
        "value": measured.value,
        "basis": measured.basis,
        "limit": measured.limit,
        "interval": measured.interval,
    }


def load_measured_value(stored: models.StoredMeasuredValue) -> MeasuredValue:
    return MeasuredValue(
        value=stored["value"], basis=stored["basis"], limit=stored["limit"], interval=stored["interval"]
    )


def dump_example(example: DriftedRowExample) -> models.StoredExample:
    return {"kind": example.kind, "token": example.token, "confirm": example.confirm}


def load_example(stored: models.StoredExample) -> DriftedRowExample:
    return DriftedRowExample(kind=stored["kind"], token=stored["token"], confirm=stored["confirm"])


def dump_activity(activity: Activity) -> models.StoredActivity:
    return {
        "state": activity.state,
        "reads_per_second": activity.reads_per_second,
        "writes_per_second": activity.writes_per_second,
    }


def load_activity(stored: models.StoredActivity) -> Activity:
    return Activity(
        state=stored["state"],
        reads_per_second=stored["reads_per_second"],
        writes_per_second=stored["writes_per_second"],
    )


def dump_mitigation(mitigation: Mitigation) -> models.StoredMitigation:
    return {"text": mitigation.text, "commands": list(mitigation.commands)}


def load_mitigation(stored: models.StoredMitigation) -> Mitigation:
    return Mitigation(text=stored["text"], commands=tuple(stored["commands"]))


def dump_level(level: SeverityLevel) -> models.StoredLevel:
    return {
        "time": level.time,
        "severity": level.severity,
        "evidence": {name: dump_measured_value(value) for name, value in level.evidence.items()},
    }


def load_level(stored: models.StoredLevel) -> SeverityLevel:
    return SeverityLevel(
        time=stored["time"],
        severity=stored["severity"],
        evidence={name: load_measured_value(value) for name, value in stored["evidence"].items()},
    )


def dump_silence(silence: AppliedSilence) -> models.StoredSilence:
    return {"reason": silence.reason, "until": silence.until}


def load_silence(stored: models.StoredSilence) -> AppliedSilence:
    return AppliedSilence(reason=stored["reason"], until=stored["until"])
