"""Collectors: coroutines that each gather one kind of data, with the checks that evaluate it.

All collectors run on one thread and yield only at an `await`, so shared state needs no lock.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from auditor.checks.base import Check, CheckConfigs
from auditor.checks.context import CheckContext, PartitionKeyCache
from auditor.client.errors import AuditStoppedError, ReadError
from auditor.clock import get_age_seconds, get_loop_time
from auditor.config.sections import BudgetSettings
from auditor.logs import log
from auditor.model.schema import Table
from auditor.model.tokens import RawKey, TokenRange
from auditor.reasons.general import INTERNAL_ERROR
from auditor.scan.candidates import CandidateQueue
from auditor.scan.quota import WorkloadClass
from auditor.scan.read_context import ReadContext
from auditor.scan.reader import Reader
from auditor.sources.metrics import TableMetrics, TableMetricTotals
from auditor.sources.poller import MetricsPoller
from auditor.units import DAY, HOUR, MINUTE

PARTITION_SCAN = "partitions"  # the collector that publishes `CheckContext.partition_summary`
MAX_CACHED_KEYS = 1000  # for one table; more than it can have findings
RESCAN_QUOTA_SHARE = 0.02  # of the daily quota, that one table may spend on rescans


@dataclass
class TableAudit:
    """The state that the collectors of one table share in one cycle."""

    context: CheckContext
    read_context: ReadContext
    configs: CheckConfigs
    get_table_audit: Callable[[Table], "TableAudit"]  # for a table that this one is compared with
    force_rescan: bool = False  # an on-demand audit, which uses no result of an earlier cycle
    is_full: bool = False
    sample_rows: float = float("inf")
    show_keys: bool = False
    spill_directory: Path | None = None
    cycle_interval: float = 0  # seconds between the daemon's cycles
    candidates: CandidateQueue = field(default_factory=CandidateQueue)
    progress: dict[str, float] = field(default_factory=dict)  # by collector name, from 0 to 1
    finished_events: dict[str, asyncio.Event] = field(default_factory=lambda: defaultdict(asyncio.Event))

    def __post_init__(self) -> None:
        sizes = self.read_context.size_metrics
        self.context.force_rescan, self.context.get_agent_reason = self.force_rescan, sizes.get_agent_reason
        self.context.sstable_metrics, self.context.size_estimates = sizes.sstable_metrics, sizes.estimates

    @property
    def table(self) -> Table:
        return self.context.table

    @property
    def ring_range(self) -> TokenRange:
        return self.context.ring.partitioner.full_range

    @property
    def budget(self) -> BudgetSettings:
        return self.read_context.rate_limiter.budget

    @property
    def poller(self) -> MetricsPoller:
        return self.read_context.poller

    @property
    def spare_seconds(self) -> float:
        """Seconds that the cycle may take without delaying the next one; 0 for an on-demand audit."""
        return 0 if self.force_rescan else self.cycle_interval

    @property
    def table_metrics(self) -> TableMetrics:
        return self.refresh_context().table_metrics

    def get_current_time(self) -> float:
        return self.read_context.clock()

    def get_age_seconds(self, timestamp: float) -> float:
        return get_age_seconds(timestamp, self.get_current_time())

    def refresh_context(self) -> CheckContext:
        self.context.now, self.context.table_metrics = (
            self.get_current_time(),
            self.poller.get_table_metrics(self.table.full_name),
        )
        return self.context

    def create_reader(self, workload_class: WorkloadClass, share: float = 1) -> Reader:
        """Return a reader whose deadline is after `share` of the cycle's remaining time."""
        return Reader(
            self.read_context,
            workload_class,
            get_loop_time() + share * self.read_context.rate_limiter.get_remaining_seconds(),
        )

    async def wait_for_collector(self, collector_name: str) -> None:
        """Wait for another collector of this table, if it runs, for up to half of the remaining time."""
        if collector_name in self.progress:
            await self._wait_with_timeout(1 / 2, self.finished_events[collector_name].wait())

    async def wait_for_other_collectors(self, name: str) -> None:
        for other in self.progress.keys() - {name}:
            await self.wait_for_collector(other)

    async def load_size_metrics(self) -> None:
        """Load `CheckContext.sstable_metrics` and `CheckContext.size_estimates`."""
        await self.create_reader(WorkloadClass.METRIC_ANOMALIES).refresh_size_metrics()

    async def _wait_with_timeout(self, share: float, awaitable: Awaitable[object]) -> None:
        seconds = share * self.read_context.rate_limiter.get_remaining_seconds()
        with suppress(TimeoutError):
            await asyncio.wait_for(awaitable, None if seconds == float("inf") else seconds)

    def record_key(self, token: int, key: RawKey | None) -> None:
        if self.show_keys and key:
            keys = self.context.table_state.get_or_create(PartitionKeyCache)
            keys.pop(token, None)
            keys[token] = key
            if len(keys) > MAX_CACHED_KEYS:
                del keys[next(iter(keys))]

    def can_afford_rescan(self, scanned_bytes: float, since: float, credit: float = 15 * MINUTE) -> bool:
        """Return whether the rescan quota accrued over `credit` and since `since` covers `scanned_bytes`."""
        allowance = (
            RESCAN_QUOTA_SHARE * self.budget.bytes_per_day * (self.get_age_seconds(since) + credit) / DAY
        )
        return self.force_rescan or scanned_bytes <= allowance

    def is_rescan_due(self, since: float, scanned_bytes: float, totals: TableMetricTotals | None) -> bool:
        """Return True `sweep_every` after `since`, or sooner if `totals` changed and the quota allows."""
        current = self.table_metrics.totals
        if self.force_rescan or self.get_age_seconds(since) >= self.budget.sweep_every:
            return True
        if current is None or totals is None or current == totals:
            return False
        has_disk_changed = (current.max_partition_size, current.disk_bytes) != (
            totals.max_partition_size,
            totals.disk_bytes,
        )
        return (
            self.can_afford_rescan(scanned_bytes, since, 6 * HOUR)
            if has_disk_changed
            else self.can_afford_rescan(scanned_bytes, since)
        )


@dataclass(frozen=True)
class Collector:
    name: str
    checks: Sequence[Check]
    # Receives the audits of the tables for which one of its checks is enabled.
    collect: Callable[[Sequence[TableAudit]], Awaitable[None]] | None = None
    state_class: type | None = (
        None  # a dataclass with defaults, stored for each table. It holds no key and no value
    )
    # Fields of the report's TableProfile.
    get_profile_fields: Callable[[CheckContext], Mapping[str, Any]] = lambda context: {}


@contextmanager
def capture_collector_errors(collector_name: str, *audits: TableAudit) -> Iterator[None]:
    """Record an exception as the collector's error in each of `audits`, so that other collectors continue."""
    try:
        yield
    except ReadError as error:
        for audit in audits:
            audit.context.collector_errors[collector_name] = error.reason
    except AuditStoppedError:
        pass
    except Exception as error:
        log.exception(
            "survey_failed", survey=collector_name, tables=[audit.table.cql_name for audit in audits[:3]]
        )
        for audit in audits:
            audit.context.collector_errors[collector_name] = INTERNAL_ERROR(exception=type(error).__name__)
            audit.context.collectors_with_data.discard(collector_name)


async def run_for_each_table(
    collector_name: str,
    audits: Sequence[TableAudit],
    run: Callable[[TableAudit], Awaitable[None]],
    concurrency: int | None = None,
) -> None:
    """Call `run` for `audits` concurrently, interleaving their requests. On-demand audits start first."""
    semaphore = asyncio.Semaphore(concurrency or len(audits))

    async def run_one(audit: TableAudit) -> None:
        async with semaphore:
            with capture_collector_errors(collector_name, audit):
                await run(audit)
        audit.progress[collector_name] = 1
        audit.finished_events[collector_name].set()

    await asyncio.gather(*map(run_one, sorted(audits, key=lambda audit: not audit.force_rescan)))


async def run_concurrently(steps: Iterable[Awaitable[object]]) -> None:
    """Await all `steps` and then raise the first exception, so that none is left running."""
    for outcome in await asyncio.gather(*steps, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
