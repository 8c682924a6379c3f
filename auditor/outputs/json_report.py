"""The report as JSON. Tokens are strings, since they do not fit a JavaScript number."""

import json
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from auditor.report.models import (
    JSON_FORMAT_VERSION,
    Finding,
    MeasuredValue,
    Report,
    ReportedResult,
    TableProfile,
    TrendPoint,
)


def dump_document(document: dict[str, Any]) -> str:
    return json.dumps({"format": JSON_FORMAT_VERSION, **document}, indent=2)


def render_json(report: Report, trends: bool = False) -> str:
    return dump_document(serialize_report(report, trends))


def serialize_report(report: Report, trends: bool = False) -> dict[str, Any]:
    """Returns the JSON document. `trends` is off by default: they are most of a large cluster's report."""
    cluster = report.cluster
    return {
        "time": serialize_timestamp(report.time),
        "cluster": {
            "name": cluster.name,
            "nodes_known": cluster.nodes_known,
            "nodes_reached": cluster.nodes_reached,
            "datacenter": cluster.datacenter,
        },
        "error": report.error,
        "results": list(map(serialize_result, report.results)),
        "findings": list(map(serialize_finding, report.findings)),
        "silenced": list(map(serialize_finding, report.silenced)),
        "resolved": [
            serialize_finding(finding) | {"resolved_at": serialize_timestamp(time), "resolution": resolution}
            for finding, time, resolution in report.resolved
        ],
        "tables": [
            serialize_table(table)
            | ({"trend": list(map(_serialize_trend_point, table.trend))} if trends else {})
            for table in report.tables
        ],
        "cost": asdict(report.cost),
    }


def serialize_table(table: TableProfile) -> dict[str, Any]:
    identity = {"keyspace": table.keyspace, "table": table.table, "owner": table.owner}
    return identity | _serialize_sizes(table) | {"checks_off": table.disabled_checks}


def _serialize_trend_point(point: TrendPoint) -> dict[str, Any]:
    return {"time": serialize_timestamp(point.time), **_serialize_sizes(point)}


def _serialize_sizes(table: TableProfile | TrendPoint) -> dict[str, Any]:
    return {
        "disk_bytes": table.disk_bytes,
        "partitions": table.partition_count,
        "largest_partition_bytes": table.max_partition_bytes,
    }


def serialize_timestamp(timestamp: float | None) -> str | None:
    return None if timestamp is None else datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="seconds")


def serialize_result(result: ReportedResult) -> dict[str, Any]:
    return {
        "check": result.check,
        "keyspace": result.keyspace,
        "table": result.table,
        "outcome": result.outcome,
        "coverage": result.coverage,
        "reason": result.reason and result.reason.text,
        "reason_code": result.reason and result.reason.code,
        "as_of": serialize_timestamp(result.as_of),
    }


def serialize_finding(finding: Finding) -> dict[str, Any]:
    mitigation = finding.mitigation
    return {
        "id": finding.id,
        "check": finding.check,
        "severity": finding.severity,
        "keyspace": finding.keyspace,
        "table": finding.table,
        "token": None if finding.token is None else str(finding.token),
        "key": finding.key,
        "token_range": finding.token_range and list(map(str, finding.token_range)),
        "index": finding.index,
        "operation": finding.operation,
        "kind": finding.kind,
        "column": finding.column,
        "statement": finding.statement,
        "activity": finding.activity and finding.activity._asdict(),
        "owner": finding.owner,
        "replicas": finding.replicas,
        "evidence": {
            name: serialize_measured_value(measured_value)
            for name, measured_value in finding.evidence.items()
        },
        "source": finding.source,
        "examples": [vars(example) | {"token": str(example.token)} for example in finding.examples],
        "summary": finding.summary,
        "first_aid": mitigation and "\n".join([mitigation.text, *mitigation.preferred_commands]),
        "first_aid_commands": mitigation.preferred_commands if mitigation else (),
        "remedy": "\n".join([finding.remediation, *finding.statements]),
        "statements": finding.statements,
        "confirm": finding.preferred_confirm,
        "first_seen": serialize_timestamp(finding.first_seen),
        "last_measured": serialize_timestamp(finding.last_measured),
        "silence": finding.silence and finding.silence._asdict(),
    }


def serialize_measured_value(measured_value: MeasuredValue) -> dict[str, Any]:
    return {name: value for name, value in vars(measured_value).items() if value is not None}
