"""The `inspect` command."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from auditor.checks.base import CheckConfigs
from auditor.checks.collector import TableAudit, capture_collector_errors
from auditor.checks.context import TableState
from auditor.checks.partitions.collector import PartitionCollector
from auditor.checks.partitions.findings import get_size_evidence
from auditor.checks.partitions.growth import get_rows_per_day, get_seconds_to_threshold, is_growing
from auditor.checks.partitions.registration import COLLECTOR
from auditor.checks.partitions.state import PartitionState
from auditor.checks.partitions.stats import Measure, PartitionStats
from auditor.checks.partitions.thresholds import SizeConfig, TombstoneConfig
from auditor.checks.traffic.activity import with_activity
from auditor.checks.traffic.collector import TrafficCollector
from auditor.checks.traffic.costly_query import CostlyQueryConfig
from auditor.checks.traffic.hot_partition import HotPartitionConfig
from auditor.checks.traffic.state import COLLECTOR_NAME as TRAFFIC
from auditor.cli.commands.targets import PartitionTarget
from auditor.client.errors import AuditStoppedError, ClusterError, ReadError
from auditor.outputs.json_report import serialize_finding, serialize_measured_value, serialize_timestamp
from auditor.remediation.mitigation import build_denylist_mitigation
from auditor.report.models import Activity, Finding, KeyLiterals, MeasuredValue, Mitigation
from auditor.runtime.annotation import annotate_findings
from auditor.runtime.audit import run_audit
from auditor.runtime.cycle import CycleObserver, poll_in_background
from auditor.runtime.scope import SAMPLE_ROWS, AuditScope, UnknownNameError, find_table
from auditor.runtime.session import AuditSession
from auditor.scan.circuit_breaker import CircuitBreakerState
from auditor.units import DAY

MAX_ROWS = 10_000_000  # a longer partition is reported as at least this long
TRAFFIC_SAMPLE_SECONDS = 2


@dataclass(frozen=True)
class InspectionResult:
    """Of one partition, or of a finding that names none."""

    keyspace: str
    table: str | None
    time: float
    findings: list[Finding]
    token: int | None = None
    key: KeyLiterals | None = None
    replicas: tuple[str, ...] = ()
    evidence: Mapping[str, MeasuredValue] = field(default_factory=dict)
    partition: PartitionStats | None = None
    activity: Activity | None = None
    statement: str | None = None
    mitigation: Mitigation | None = (
        None  # for a partition that is in use and has no finding, as it may be hot
    )

    def to_dict(self) -> dict[str, Any]:
        partition, aid = self.partition, self.mitigation
        return {
            "keyspace": self.keyspace,
            "table": self.table,
            "token": None if self.token is None else str(self.token),
            "key": self.key,
            "replicas": self.replicas,
            "evidence": {
                name: serialize_measured_value(measured_value)
                for name, measured_value in self.evidence.items()
            },
            "first_write": serialize_timestamp(partition.writes.first_write if partition else None),
            "last_write": serialize_timestamp(partition.writes.last_write if partition else None),
            "growing": bool(partition and is_growing(partition)),
            "activity": self.activity and self.activity._asdict(),
            "statement": self.statement,
            "first_aid": aid and "\n".join([aid.text, *aid.preferred_commands]),
            "findings": list(map(serialize_finding, self.findings)),
        }


def inspect_partition(session: AuditSession, target: PartitionTarget) -> InspectionResult:
    return session.run_coroutine(_inspect_partition(session, target))


def inspect_finding(session: AuditSession, id: str, watcher: CycleObserver | None) -> InspectionResult:
    """An id is a hash. Without the daemon's state, only finding the same fault again tells what it stands for."""
    finding = _find_finding_by_id(session, id)
    if not finding:
        run_audit(session, AuditScope(show_keys=True, sample_rows=SAMPLE_ROWS), watcher)
        finding = _find_finding_by_id(session, id)
    if not finding:
        raise UnknownNameError(
            f"no finding has the id {id}, in the state or in an audit just now; give its table and --token"
        )
    if finding.token is None or finding.table is None:
        return InspectionResult(finding.keyspace, finding.table, session.clock(), [finding])
    return inspect_partition(session, PartitionTarget((finding.keyspace, finding.table), finding.token))


def _find_finding_by_id(session: AuditSession, id: str) -> Finding | None:
    report = session.state.report
    return next((f for f in (report.findings + report.silenced if report else ()) if f.id == id), None)


async def _inspect_partition(session: AuditSession, target: PartitionTarget) -> InspectionResult:
    await session.connect(session.settings.budget.time_limit)
    table = find_table(session.schema, target.table)
    audit, key = (
        session.get_table_audit(table, AuditScope(is_full=True, show_keys=True)),
        target.resolve_key(table),
    )
    token = session.client.ring.partitioner.compute_token(key) if key else target.token
    if token is None or not audit.ring_range.contains_token(token):
        raise UnknownNameError(
            f"a token of this cluster is from {audit.ring_range.start + 1} to {audit.ring_range.end}"
        )
    # Only this record is copied, so that there is room for it and what is stored stays as it is.
    stored = audit.context.table_state.get_or_create(PartitionState)
    own = {token: _without_tombstones(stored.partitions[token])} if token in stored.partitions else {}
    audit.context.table_state = TableState(
        {
            CircuitBreakerState: audit.read_context.breaker_state,
            PartitionState: PartitionState(own, lifetimes=stored.lifetimes),
        }
    )
    audit.record_key(token, key)
    async with poll_in_background(session, [audit], None, lambda: None):
        stats, _ = await asyncio.gather(_measure_partition(audit, token), _sample_traffic(audit))
    evidence = audit.refresh_context()
    findings = annotate_findings(evidence, audit.configs, _collect_findings(session, audit, token))
    use = with_activity(evidence, Finding("info", "", "", {}, token=token))
    in_use = use.activity and use.activity.state in ("hit", "not-seen") and not findings
    return InspectionResult(
        table.keyspace,
        table.name,
        evidence.now,
        findings,
        token,
        evidence.format_partition_key(token),
        evidence.get_replica_addresses(token),
        _get_evidence(audit, stats),
        stats,
        use.activity,
        use.statement,
        build_denylist_mitigation(evidence, token) if in_use else None,
    )


def _without_tombstones(stats: PartitionStats) -> PartitionStats:
    values = dict(stats.values)
    values.pop(Measure.TOMBSTONES, None)
    return replace(stats, values=values, aborts=False)


async def _measure_partition(audit: TableAudit, token: int) -> PartitionStats:
    failure = f"cannot read token {token} of {audit.table.cql_name}"
    try:
        stats = await PartitionCollector(audit).inspect_partition(token, MAX_ROWS)
    except ReadError as error:
        raise ClusterError(f"{failure}: {error.reason}") from None
    except AuditStoppedError:
        raise ClusterError("budget.time_limit ran out before the partition was counted") from None
    if stats.limitation and Measure.ROWS not in stats.values:
        raise ClusterError(f"{failure}: {stats.limitation}. {stats.limitation.type.next_step}")
    return stats


async def _sample_traffic(audit: TableAudit) -> None:
    """Briefly, to tell whether the application is hitting it."""
    limits = {
        "heat": audit.configs[HotPartitionConfig].model_copy(update={"enabled": False}),
        "queries": CostlyQueryConfig.model_construct(sample_for=TRAFFIC_SAMPLE_SECONDS),
    }
    with capture_collector_errors(TRAFFIC, audit):
        await TrafficCollector([replace(audit, configs=CheckConfigs(limits))]).run()


def _collect_findings(session: AuditSession, audit: TableAudit, token: int) -> list[Finding]:
    """What was measured just now, and what only the daemon's longer look shows."""
    (keyspace, table), report = audit.table.full_name, session.state.report
    measured = [
        replace(finding, check=check.id, keyspace=keyspace, table=table)
        for check in COLLECTOR.checks
        if (verdict := check.evaluate(audit.context, audit.configs))
        for finding in verdict.findings
    ]
    stored = [
        replace(finding, key=audit.context.format_partition_key(token))
        for finding in (report.findings if report else ())
        if (finding.keyspace, finding.table) == (keyspace, table)
        and all(finding.check != check.id for check in COLLECTOR.checks)
    ]
    return [finding for finding in measured + stored if finding.token == token]


def _get_evidence(audit: TableAudit, stats: PartitionStats) -> dict[str, MeasuredValue]:
    config, tombstones = audit.configs[SizeConfig], stats.get_value(Measure.TOMBSTONES)
    sizes = get_size_evidence(stats, config)
    values = {"rows": sizes["rows"]}
    if stats.row_count:
        values |= sizes
        if rate := get_rows_per_day(stats):
            values["rows_per_day"] = MeasuredValue(round(rate), "estimated")
        if seconds := get_seconds_to_threshold(audit.context, stats, config):
            values["days_to_limit"] = MeasuredValue(round(seconds / DAY, 1), "estimated")
    values["tombstones"] = MeasuredValue(
        tombstones.lower, tombstones.basis, audit.configs[TombstoneConfig].max_tombstones
    )
    return values
