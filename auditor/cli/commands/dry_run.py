"""`audit --dry-run`: the real plan, run against a sender that writes statements down and returns no rows."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from auditor.checks.collector import TableAudit
from auditor.checks.drift.pair_side import PairSide
from auditor.checks.traffic.hot_partition import HotPartitionConfig
from auditor.checks.traffic.running_tasks import POLL_CQL
from auditor.checks.traffic.state import COLLECTOR_NAME as TRAFFIC
from auditor.client.requests import CqlRequest, CqlResponse, RangeRead, T
from auditor.model.ring import Node
from auditor.model.tokens import TokenRange
from auditor.runtime.cycle import run_collectors
from auditor.runtime.scope import AuditScope
from auditor.runtime.session import AuditSession
from auditor.scan.quota import WorkloadClass
from auditor.scan.row_reads import build_clustering_read
from auditor.scan.scan_plan import ScanPlan


class _RecordingSender:
    def __init__(self) -> None:
        self.statements_by_template: dict[str, str] = {}

    async def read(self, node: Node, request: CqlRequest[T]) -> CqlResponse[T]:
        self.statements_by_template.setdefault(_replace_tokens_with_bind_markers(request.cql), request.cql)
        return CqlResponse(request.reduce([]), node, 0, 0, 0)


def _replace_tokens_with_bind_markers(cql: str) -> str:
    return re.sub(r"(?<=\) )(>=?|<=|=) -?\d+", r"\1 ?", cql)


def plan_statements(session: AuditSession, scope: AuditScope) -> dict[str, list[str]]:
    return session.run_coroutine(_plan_statements(session, scope))


async def _plan_statements(session: AuditSession, scope: AuditScope) -> dict[str, list[str]]:
    session.dry_run = True
    await session.connect(session.settings.budget.time_limit)
    session.sender = recorder = _RecordingSender()
    session.poller.agent = None
    session.rate_limiter.budget = session.settings.budget.model_copy(update={"intensity": 1})
    audits = [session.get_table_audit(table, scope) for table in session.select_tables(scope)]
    await run_collectors(session, audits, leave_out=TRAFFIC)
    follow_ups = [
        _replace_tokens_with_bind_markers(read.cql)
        for audit in audits
        for read in _iter_follow_up_reads(audit)
    ]
    if any(
        audit.configs[HotPartitionConfig].enabled and audit.configs[HotPartitionConfig].sample_queries
        for audit in audits
    ):
        follow_ups.append(POLL_CQL)
    return {
        "statements": sorted(recorder.statements_by_template.values()),
        "follow_ups": list(dict.fromkeys(follow_ups)),
    }


def _iter_follow_up_reads(audit: TableAudit) -> Iterator[RangeRead[Any]]:
    reader, table, pair = (
        audit.create_reader(WorkloadClass.METRIC_ANOMALIES),
        audit.table,
        audit.context.table_pair,
    )
    span, cells = reader.placement.token_ranges[0], (b"",) * len(table.clustering)
    plan = ScanPlan(table, reads_write_times=bool(table.clustering))
    yield plan.as_key_scan(math.inf).build_read(span, ())
    for index, group in enumerate(plan.get_column_groups(reader, span) or ()):
        read = plan.build_read(TokenRange.from_token(0), group, counts_rows=not index)
        yield from (read, replace(read, token_range=span))
        if table.clustering:
            yield plan.build_read(TokenRange.from_token(0), group, counts_rows=not index, selects_key=False)
            yield from [replace(read, clusterings=(cells,))] * (not index)
    yield build_clustering_read(reader, 0, 1)
    if reader.can_slice:
        yield build_clustering_read(reader, 0, 1, cells[:1])
    for in_copy in (False, True) if pair and not pair.mismatch_reason else ():
        assert pair
        lookup = PairSide(pair, in_copy).build_read(TokenRange.from_token(0), len)
        yield replace(
            lookup, clusterings=((b"",) * len(lookup.table.clustering),) if lookup.table.clustering else ()
        )


def render_plan(plan: dict[str, list[str]]) -> list[str]:
    return [
        "-- No user row was read. An audit sends these at LOCAL_ONE, a page at a time, over many token ranges:",
        *(f"{cql};" for cql in plan["statements"]),
        "",
        "-- Depending on what they return, it follows them with statements such as:",
        *(f"{cql};" for cql in plan["follow_ups"]),
    ]
