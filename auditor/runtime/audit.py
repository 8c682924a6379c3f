"""A whole cycle, from connecting to the report. The `audit` command and the daemon both run this."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeVar

from auditor.checks.base import CheckConfigs
from auditor.checks.collector import TableAudit, run_concurrently
from auditor.checks.context import KeyspaceContext
from auditor.checks.partitions.registration import estimate_scan_end
from auditor.checks.reconciler import FindingReconciler
from auditor.checks.registry import CHECKS, COLLECTORS
from auditor.client.schema_reader import is_system_keyspace
from auditor.clock import get_loop_time
from auditor.model.schema import Schema
from auditor.reasons.general import TWIN_TABLE_MISSING
from auditor.report.models import (
    ClusterSummary,
    CycleCost,
    Finding,
    NodeHistogramMaxima,
    Report,
    ReportedResult,
    TableProfile,
    format_subject_name,
)
from auditor.report.resolved_findings import find_resolved_findings
from auditor.report.trend import compute_max_partition_bytes
from auditor.runtime.annotation import annotate_findings
from auditor.runtime.cycle import (
    CycleObserver,
    poll_in_background,
    report_status_in_background,
    run_collectors,
)
from auditor.runtime.scope import AuditScope, iter_missing_twin_tables
from auditor.runtime.session import AuditSession
from auditor.scan.circuit_breaker import CircuitBreakerState

OwnedT = TypeVar("OwnedT", ReportedResult, Finding, TableProfile)


def run_audit(
    session: AuditSession,
    scope: AuditScope,
    observer: CycleObserver | None = None,
    on_report: Callable[[Report], None] | None = None,
) -> Report:
    """Runs one cycle and returns its report. `on_report` receives interim reports during a long cycle."""
    return session.run_coroutine(_run_cycle(session, scope, observer, on_report))


async def _run_cycle(
    session: AuditSession,
    scope: AuditScope,
    observer: CycleObserver | None,
    on_report: Callable[[Report], None] | None,
) -> Report:
    started, started_at, initial_counters = (
        get_loop_time(),
        session.clock(),
        replace(session.rate_limiter.cost_counters),
    )
    await session.connect(scope.time_limit or session.settings.budget.time_limit)
    latest = session.state.report
    audits = [session.get_table_audit(table, scope) for table in session.select_tables(scope)]
    partition_counts: dict[str, int | None] = {}  # by table id

    def build_current_report() -> Report:
        counters = session.rate_limiter.cost_counters
        queries = counters.query_count - initial_counters.query_count + session.client.system_query_count
        cost = CycleCost(
            round(get_loop_time() - started, 2),
            queries,
            counters.row_count - initial_counters.row_count,
            counters.received_bytes - initial_counters.received_bytes,
        )
        built_report = replace(
            _assign_owners(session, _build_report(session, scope, audits, latest, partition_counts)),
            cost=cost,
        )
        return built_report if scope.show_keys else built_report.without_keys()

    def save_checkpoint() -> None:
        nonlocal latest
        session.save_state()
        if on_report:
            # Checks that have not run yet keep their last result.
            interim = session.state.with_trends(build_current_report())
            latest = replace(interim, results=(session.state.report or interim).results)
            on_report(latest)

    async def count_partitions() -> None:
        for audit in audits:
            partition_counts[audit.table.id] = await _estimate_partition_count(audit)

    session.save_state()  # detects an unwritable state file early
    try:
        async with (
            poll_in_background(
                session, audits, observer.update_progress if observer else None, save_checkpoint
            ),
            report_status_in_background(session, observer, started_at, build_current_report),
        ):
            await run_concurrently([run_collectors(session, audits), count_partitions()])
        final = build_current_report()
        session.poller.reset_tombstone_peaks()
        return session.state.with_trends(final) if scope.is_narrowed else session.state.record_report(final)
    finally:
        session.save_state()


def _build_report(
    session: AuditSession,
    scope: AuditScope,
    audits: Sequence[TableAudit],
    previous: Report | None,
    partition_counts: Mapping[str, int | None],
) -> Report:
    now, ring, settings = session.clock(), session.client.ring, session.settings
    reconciler = FindingReconciler(previous, {audit.table.id for audit in audits}, now)
    # Use the previous partition counts until this cycle has read the size estimates.
    counts = {table.id: table.partition_count for table in (previous.tables if previous else ())} | dict(
        partition_counts
    )
    profiles = []

    def run_checks(evidence: object, configs: CheckConfigs, keyspace: str, table: str | None) -> None:
        for check in CHECKS.values():
            if check.per_keyspace == (table is None) and configs[check.config_class].enabled:
                reconciler.run_check(check, evidence, configs, keyspace, table)

    for table_audit in audits:
        first_index, table = len(reconciler.findings), table_audit.table
        run_checks(table_audit.refresh_context(), table_audit.configs, *table.full_name)
        reconciler.findings[first_index:] = annotate_findings(
            table_audit.context, table_audit.configs, reconciler.findings[first_index:]
        )
        profiles.append(
            _build_table_profile(table_audit, reconciler.findings[first_index:], counts.get(table.id))
        )
    for keyspace in _iter_keyspace_contexts(session, scope, audits):
        run_checks(keyspace, scope.get_check_configs(settings, (keyspace.name, None)), keyspace.name, None)
    for name in iter_missing_twin_tables(session.schema, settings) if not scope.is_narrowed else ():
        reconciler.results.append(ReportedResult("twin-drift", *name, "unknown", reason=TWIN_TABLE_MISSING()))
    findings = [
        replace(f, silence=settings.find_silence(f, now))
        for f in sorted(reconciler.findings, key=_get_finding_sort_key, reverse=True)
    ]
    scan_end_times = [estimate_scan_end(table_audit.context) for table_audit in audits]
    last_report = session.state.report
    report = Report(
        now,
        ClusterSummary(
            session.client.name,
            len(ring.nodes),
            len(session.poller.reachable_nodes),
            ring.datacenter,
            ring.partitioner.full_range,
        ),
        tuple(reconciler.results),
        tuple(finding for finding in findings if not finding.silence),
        tuple(finding for finding in findings if finding.silence),
        tuple(profiles),
        full_scan_ends_at=max(filter(None, scan_end_times), default=None),
        history_since=min(now, last_report.history_since or last_report.time) if last_report else None,
    )
    if not previous:
        return report
    resolved = find_resolved_findings(previous, report, _create_dropped_predicate(session.schema, previous))
    if scope.is_narrowed:
        subjects = set(map(format_subject_name, report.results))
        resolved = tuple(entry for entry in resolved if format_subject_name(entry.finding) in subjects)
    return replace(report, resolved=resolved)


def _assign_owners(session: AuditSession, report: Report) -> Report:
    """Sets the owner of each report entry. A view falls back to its base table's owner.

    Resolved findings also follow the current settings, so that filters agree.
    """

    @cache
    def get_owner(keyspace: str, name: str | None) -> str | None:
        table = session.schema.tables.get((keyspace, name or ""))
        return session.settings.find_owner(
            (keyspace, name), (keyspace, table.base_table_name if table and table.base_table_name else name)
        )

    def assign_owner(item: OwnedT) -> OwnedT:
        item_owner = get_owner(item.keyspace, item.table)
        return item if item_owner == item.owner else replace(item, owner=item_owner)

    return replace(
        report,
        results=tuple(map(assign_owner, report.results)),
        findings=tuple(map(assign_owner, report.findings)),
        silenced=tuple(map(assign_owner, report.silenced)),
        tables=tuple(map(assign_owner, report.tables)),
        resolved=tuple(entry._replace(finding=assign_owner(entry.finding)) for entry in report.resolved),
    )


def _create_dropped_predicate(schema: Schema, previous: Report) -> Callable[[Finding], bool]:
    existing_ids = {table.id for table in schema.tables.values()}
    dropped = {(table.keyspace, table.table) for table in previous.tables if table.id not in existing_ids}
    return lambda f: (f.keyspace, f.table) in dropped or f.keyspace not in schema.keyspaces


def _get_finding_sort_key(finding: Finding) -> tuple[int, bool, int, float]:
    severity, excess = finding.severity_rank
    return severity, finding.has_traffic, -list(CHECKS).index(finding.check), excess


def _iter_keyspace_contexts(
    session: AuditSession, scope: AuditScope, audits: Sequence[TableAudit]
) -> Iterator[KeyspaceContext]:
    settings, audited = session.settings, {audit.table.keyspace for audit in audits}
    for name, replication in session.schema.keyspaces.items():
        if scope.keyspaces or scope.tables:
            is_selected = name in scope.keyspaces or name in audited
        else:
            listed = name in audited or (not is_system_keyspace(name) and settings.is_included((name, "")))
            is_selected = (listed or name == "system_auth") and not settings.is_excluded((name, ""))
        if is_selected:
            yield KeyspaceContext(
                name, replication, session.client.ring, settings.cassandra.uses_authentication
            )


async def _estimate_partition_count(audit: TableAudit) -> int | None:
    """Scales one node's size estimates to the ring. Reading all nodes costs a row per table and range."""
    await audit.load_size_metrics()
    estimates = audit.context.size_estimates
    token_count = sum(estimate.token_range.width for estimate in estimates)
    return (
        round(sum(estimate.partition_count for estimate in estimates) * audit.ring_range.width / token_count)
        if token_count
        else None
    )


def _build_table_profile(
    audit: TableAudit, findings: Sequence[Finding], partition_count: int | None
) -> TableProfile:
    context = audit.context
    table, stats, totals = context.table, context.table_metrics.stats, context.table_metrics.totals
    # A replica without metrics must not make the table appear smaller.
    has_all_replicas = context.placement.range_indexes_by_node.keys() <= stats.keys()
    return TableProfile(
        table.keyspace,
        table.name,
        tuple(
            NodeHistogramMaxima(
                node.address, node_stats.max_partition_size, node_stats.tombstones_max, node_stats.rows_max
            )
            for node, node_stats in stats.items()
        ),
        id=table.id,
        disk_bytes=totals.disk_bytes if totals and has_all_replicas else None,
        partition_count=partition_count,
        max_partition_bytes=compute_max_partition_bytes(context.table_metrics.max_partition_size, findings),
        disabled_checks=tuple(
            id for id, check in CHECKS.items() if not audit.configs[check.config_class].enabled
        ),
        quarantined_range_count=sum(
            entry.trip_count > 0
            for entry in context.table_state.get_or_create(CircuitBreakerState).get_active_quarantines(
                context.now
            )
        ),
        **{
            name: value
            for collector in COLLECTORS
            for name, value in collector.get_profile_fields(context).items()
        },
    )
