"""Runs all collectors of one cycle concurrently, within the time limit."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from statistics import fmean
from typing import Protocol

from auditor.checks.collector import Collector, TableAudit, capture_collector_errors
from auditor.checks.partitions.thresholds import TombstoneConfig
from auditor.checks.registry import COLLECTORS
from auditor.clock import get_loop_time
from auditor.report.models import Finding, Report
from auditor.runtime.session import AuditSession
from auditor.sources.poller import RATE_INTERVAL_SECONDS
from auditor.sources.tombstone_attribution import POLL_INTERVAL_SECONDS

PROGRESS_INTERVAL_SECONDS = 0.1
STATUS_INTERVAL_SECONDS = 0.5

ProgressCallback = Callable[[str, float], None]


class CycleObserver(Protocol):
    """Receives progress and interim findings during a cycle."""

    def update_progress(self, stage: str, share: float) -> None: ...

    def report_status(self, findings: Sequence[Finding], holding_back: Sequence[str]) -> None: ...


async def run_collectors(session: AuditSession, audits: Sequence[TableAudit], leave_out: str = "") -> None:
    async def run_collector(collector: Collector, selected_audits: Sequence[TableAudit]) -> None:
        with capture_collector_errors(collector.name, *selected_audits):
            if collector.collect and selected_audits:
                await collector.collect(selected_audits)
        for audit in selected_audits:
            audit.finished_events[collector.name].set()

    audits_by_collector = {}
    for collector in COLLECTORS:
        config_classes = [check.config_class for check in collector.checks]
        audits_by_collector[collector.name] = [
            audit
            for audit in audits
            if collector.collect
            and collector.name != leave_out
            and audit.configs.is_any_enabled(*config_classes)
        ]
        for audit in audits_by_collector[collector.name]:
            audit.progress[collector.name] = 0
    await asyncio.gather(
        *(run_collector(collector, audits_by_collector[collector.name]) for collector in COLLECTORS)
    )
    if any(audit.configs[TombstoneConfig].enabled for audit in audits) and not session.dry_run:
        await session.poller.wait_for_rates()  # rates attribute tombstones to the application
    if (
        get_loop_time() - session.poller.polled_at > RATE_INTERVAL_SECONDS
        or session.rate_limiter.has_excluded_node()
    ):
        await session.poller.poll_nodes(session.poller.reachable_nodes)


def poll_in_background(
    session: AuditSession,
    audits: Sequence[TableAudit],
    progress: ProgressCallback | None,
    checkpoint: Callable[[], None],
) -> AbstractAsyncContextManager[None]:
    """Polls node metrics while rows are read, since throttling and request limits depend on them."""

    async def poll_periodically() -> None:
        await session.poller.wait_for_rates()
        while True:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            await session.poller.poll_nodes(session.poller.reachable_nodes)
            checkpoint()

    async def report_progress(progress: ProgressCallback) -> None:
        while True:
            stage = "backing off" if session.rate_limiter.get_throttle_reasons() else "reading"
            progress(stage, fmean([share for audit in audits for share in audit.progress.values()] or [0]))
            await asyncio.sleep(PROGRESS_INTERVAL_SECONDS * (1 + len(audits) / 100))

    return _run_in_background(poll_periodically(), *([report_progress(progress)] if progress else []))


def report_status_in_background(
    session: AuditSession, observer: CycleObserver | None, since: float, build_report: Callable[[], Report]
) -> AbstractAsyncContextManager[None]:
    """Passes `observer` the findings measured at or after `since`. Older ones may be resolved by now."""

    async def report_periodically(observer: CycleObserver) -> None:
        while True:
            interim_report = build_report()
            new_findings = [
                finding for finding in interim_report.findings if (finding.last_measured or 0) >= since
            ]
            observer.report_status(new_findings, session.rate_limiter.get_throttle_reasons())
            # Evaluating their checks takes time.
            await asyncio.sleep(STATUS_INTERVAL_SECONDS * (1 + len(interim_report.tables) / 50))

    return _run_in_background(*([report_periodically(observer)] if observer else []))


@asynccontextmanager
async def _run_in_background(*loops: Coroutine[None, None, None]) -> AsyncIterator[None]:
    tasks = list(map(asyncio.create_task, loops))
    try:
        yield
    finally:
        for task in tasks:
            if not task.cancel() and not task.cancelled():
                task.result()  # the loops never return, so this raises the task's exception
