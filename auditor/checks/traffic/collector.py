"""Samples the application's statements, and the partition keys of its busy tables."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from auditor.checks.collector import Collector, TableAudit, run_for_each_table
from auditor.checks.traffic import costly_query, hot_partition
from auditor.checks.traffic.costly_query import CostlyQueryConfig, find_running_anti_patterns
from auditor.checks.traffic.hot_key_sampler import HotKeySampler
from auditor.checks.traffic.hot_partition import HotPartitionConfig
from auditor.checks.traffic.poll_rate import PollRate
from auditor.checks.traffic.request_sampler import PollResults
from auditor.checks.traffic.state import COLLECTOR_NAME, TrafficSamples, TrafficState
from auditor.checks.traffic.workload import RequestCounters, TableWorkload, read_counters
from auditor.checks.traffic.workload_monitor import WorkloadMonitor
from auditor.client.errors import AuditStoppedError
from auditor.clock import get_loop_time
from auditor.model.normalized_statement import NormalizedStatement
from auditor.model.schema import TableName
from auditor.reasons.traffic import POLLS_DISABLED
from auditor.scan.candidates import CandidatePriority
from auditor.sources.poller import RATE_INTERVAL_SECONDS
from auditor.sources.tombstone_attribution import POLL_INTERVAL_SECONDS

ROUND_SECONDS = 0.5
INITIAL_POLL_DELAY_SECONDS = 0.1  # between polls, until something shows that the cluster is in use
STATEMENT_POLL_DELAY_SECONDS = (
    0.01  # a costly statement runs for long, so it takes fewer polls than a hot key
)
MAX_INTERVAL_MULTIPLIER = 16  # at this multiplier a busy node is polled two or three times a second
MAX_CYCLE_SHARE = 2 / 3  # of the remaining time, for throttled polls


class TrafficCollector:
    def __init__(self, audits: Sequence[TableAudit]) -> None:
        self._audits = {audit.table.full_name: audit for audit in audits}
        self._poller, self._rate_limiter = audits[0].poller, audits[0].read_context.rate_limiter
        self._workload_monitor = WorkloadMonitor(
            self._poller, self._rate_limiter, {name: audit.table for name, audit in self._audits.items()}
        )
        self._hot_key_sampler = HotKeySampler(
            [audit for audit in audits if audit.configs[HotPartitionConfig].enabled],
            self._poller,
            self._rate_limiter,
        )
        # Captured before the auditor's own scans affect the histograms.
        self._stats = {name: list(audit.table_metrics.stats.values()) for name, audit in self._audits.items()}
        self._monitored_tables = [
            name
            for name, audit in self._audits.items()
            if audit.configs[CostlyQueryConfig].enabled and audit.configs[HotPartitionConfig].sample_queries
        ]
        self._poll_results = PollResults()
        self._active_tables: set[TableName] = set()
        self._prepared: list[NormalizedStatement] | None = None

    async def run(self) -> None:
        for audit in self._audits.values():
            audit.context.table_state.get_or_create(TrafficSamples).sampled_at = None
        recently_active = [
            name for name in self._monitored_tables if self._is_recently_active(self._audits[name])
        ]
        with suppress(AuditStoppedError):
            await asyncio.gather(self._run_initial_polls(), self._poller.wait_for_rates())
        self._hot_key_sampler.select_busy_tables()
        counters = await self._sample_traffic(recently_active)
        for name, audit in self._audits.items():
            # A partition that is growing quickly takes a large share of the writes.
            tokens = self._hot_key_sampler.get_most_written_tokens(name) if audit.table.clustering else ()
            audit.candidates.add_tokens(CandidatePriority.REPORTED_TOKEN, tokens)
        self._active_tables = self._find_active_tables(counters)
        workloads = self._workload_monitor.build_workloads(
            self._audits, self._poll_results, counters, self._stats
        )
        self._record_sampled_keys()
        await run_for_each_table(
            COLLECTOR_NAME,
            list(self._audits.values()),
            lambda a: self._record_results(a, workloads[a.table.full_name]),
        )

    @staticmethod
    def _is_recently_active(audit: TableAudit) -> bool:
        """True if the table had recent requests. An infrequent statement may miss the 1 s rate interval.

        The daemon has rates since its previous reading. A one-off audit has only the histograms (minutes).
        """
        metrics = audit.table_metrics
        has_reads = any(stats.has_recent_scans or stats.rows_max for stats in metrics.stats.values())
        return any(map(any, metrics.rates.values())) or (
            audit.force_rescan and audit.budget.is_throttled and has_reads
        )

    async def _sample_traffic(
        self, recently_active: Sequence[TableName]
    ) -> tuple[RequestCounters, RequestCounters] | None:
        before = (
            await self._read_counters() if self._compute_statement_sampling_seconds(recently_active) else None
        )
        with suppress(AuditStoppedError):
            await self._hot_key_sampler.sample_with_jolokia()
            await self._poll_until_conclusive(recently_active, before)
        return before and (before, await self._read_counters())

    async def _read_counters(self) -> RequestCounters:
        return await read_counters(self._poller.client, self._poller.reachable_nodes)

    def _compute_statement_sampling_seconds(self, recently_active: Sequence[TableName]) -> float:
        """Returns the largest `sample_for` among the active tables.

        The result can drop: a table may prove idle once the scans of the auditor's own count are known.
        """
        active = [*recently_active, *self._find_active_tables(None).intersection(self._monitored_tables)]
        return max((self._audits[name].configs[CostlyQueryConfig].sample_for for name in active), default=0)

    async def _run_initial_polls(self) -> None:
        """Polls during the rate interval, in which a slow statement may not finish and increment a counter."""
        if self._monitored_tables:
            nodes = self._poller.reachable_nodes
            self._poll_results.merge(
                await self._workload_monitor.sampler.poll_nodes(
                    nodes, RATE_INTERVAL_SECONDS * 0.9, INITIAL_POLL_DELAY_SECONDS
                )
            )
            self._prepared = (
                await self._workload_monitor.sampler.statement_resolver.list_prepared_statements(nodes[0])
                if nodes
                else None
            )

    def _find_active_tables(self, counters: tuple[RequestCounters, RequestCounters] | None) -> set[TableName]:
        """Returns the tables in use. A table is idle only if the counters of every replica show no request."""
        active_tables = {
            s.statement.table
            for s in self._poll_results.statement_samples
            if s.statement and not s.statement.has_token_restriction
        }
        if counters:
            before, after = counters
            active_tables |= (after.reads - before.reads).keys() | (after.writes - before.writes).keys()
        for name, audit in self._audits.items():
            rates = audit.table_metrics.rates
            has_all_rates = audit.context.placement.range_indexes_by_node.keys() <= rates.keys()
            if not has_all_rates or any(map(any, rates.values())) or self._poller.has_external_scans(name):
                active_tables.add(name)
        return active_tables

    async def _poll_until_conclusive(
        self, recently_active: Sequence[TableName], before: RequestCounters | None
    ) -> None:
        """Polls every node for the statement sampling time, and busy nodes until their keys are conclusive."""
        sampler, evaluated_at = self._workload_monitor.sampler, get_loop_time()
        seconds = self._compute_statement_sampling_seconds(recently_active)
        poll_rate = self._create_poll_rate(seconds)
        while True:
            busy_nodes = self._hot_key_sampler.select_nodes_to_poll(
                poll_rate.effective_seconds, sampler.stop_reasons
            )
            remaining_nodes = [
                node
                for node in self._poller.reachable_nodes
                if node not in busy_nodes and node not in sampler.stop_reasons
            ]
            other_nodes = (
                remaining_nodes
                if poll_rate.effective_seconds < seconds
                and self._compute_statement_sampling_seconds(recently_active)
                else []
            )
            if not (busy_nodes or other_nodes):
                return
            for poll_results in await asyncio.gather(
                sampler.poll_nodes(
                    busy_nodes, ROUND_SECONDS, interval_multiplier=poll_rate.interval_multiplier
                ),
                # Consecutive polls would sample the same statements, so these are spaced and throttled twice
                # as much.
                sampler.poll_nodes(
                    other_nodes,
                    ROUND_SECONDS,
                    STATEMENT_POLL_DELAY_SECONDS * (2 * poll_rate.interval_multiplier - 1),
                ),
            ):
                self._poll_results.merge(poll_results)
                self._hot_key_sampler.process_poll_results(poll_results)
            has_finding = self._hot_key_sampler.has_hot_key()
            if (
                before
                and poll_rate.interval_multiplier > 1
                and get_loop_time() - evaluated_at > POLL_INTERVAL_SECONDS
            ):
                has_finding, evaluated_at = (
                    has_finding or await self._has_anti_pattern(before),
                    get_loop_time(),
                )
            if has_finding:  # do not delay the finding
                poll_rate.disable_throttling()

    async def _has_anti_pattern(self, before: RequestCounters) -> bool:
        if not any(
            sample.statement and sample.statement.anti_pattern
            for sample in self._poll_results.statement_samples
        ):
            return False
        counters = before, await self._read_counters()
        workloads = self._workload_monitor.build_workloads(
            self._monitored_tables, self._poll_results, counters, self._stats
        )
        return any(
            find_running_anti_patterns(w, self._audits[name].configs[CostlyQueryConfig])
            for name, w in workloads.items()
        )

    def _create_poll_rate(self, seconds: float) -> PollRate:
        """Returns a `PollRate` that is throttled only on a busy cluster, and only within the spare time.

        `seconds` is the required sampling time at the full rate.
        """
        rate_limiter = self._rate_limiter
        spare_seconds = MAX_CYCLE_SHARE * min(
            rate_limiter.get_remaining_seconds(), *(audit.spare_seconds for audit in self._audits.values())
        )
        slowdown = max(
            (
                rate_limiter.get_slowdown_factor(node, MAX_INTERVAL_MULTIPLIER)
                for node in self._poller.reachable_nodes
            ),
            default=1,
        )
        return PollRate(min(slowdown, spare_seconds / (seconds or ROUND_SECONDS)), spare_seconds)

    def _record_sampled_keys(self) -> None:
        for name, audit in self._audits.items():
            audit.context.table_state.get_or_create(TrafficSamples).statements_by_token = {
                token: {} for token in self._hot_key_sampler.get_sampled_tokens(name)
            }
        for sample in self._poll_results.key_samples:
            table, operation, key = sample.request
            if key is not None and table in self._audits:
                token = self._poller.client.ring.partitioner.compute_token(key)
                statements = (
                    self._audits[table]
                    .context.table_state.get_or_create(TrafficSamples)
                    .statements_by_token.setdefault(token, {})
                )
                if sample.statement:
                    statements[operation] = sample.statement.text

    async def _record_results(self, audit: TableAudit, workload: TableWorkload) -> None:
        name, table_state = audit.table.full_name, audit.context.table_state
        samples, state = table_state.get_or_create(TrafficSamples), table_state.get_or_create(TrafficState)
        if self._prepared is not None:
            workload.prepared = [statement for statement in self._prepared if statement.table == name]
        workload.prepared_reason = self._workload_monitor.sampler.statement_resolver.listing_reason
        if name not in self._monitored_tables:
            workload.limitation, workload.is_polled = POLLS_DISABLED(), False
        samples.workload, samples.is_idle = workload, name not in self._active_tables
        if audit.configs[HotPartitionConfig].enabled:
            await self._hot_key_sampler.record_results(audit, samples)
        samples.sampled_at = audit.get_current_time()
        anti_patterns = find_running_anti_patterns(workload, audit.configs[CostlyQueryConfig])
        state.record_anti_patterns(
            anti_patterns,
            samples.is_idle or not workload.limitation,
            audit.force_rescan,
            audit.get_current_time(),
        )


COLLECTOR = Collector(
    COLLECTOR_NAME,
    (hot_partition.CHECK, costly_query.CHECK),
    lambda audits: TrafficCollector(audits).run(),
    TrafficState,
)
