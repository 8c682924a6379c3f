"""Runs the partition scan of one table for one cycle: candidates first, then the oldest ranges of the ring."""

import math
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from auditor.checks.collector import PARTITION_SCAN, TableAudit, capture_collector_errors
from auditor.checks.context import PartitionKeyCache
from auditor.checks.partitions import anomalies
from auditor.checks.partitions.cql_source import CqlSource
from auditor.checks.partitions.recorder import ScanRecorder
from auditor.checks.partitions.schedule import ScanSchedule
from auditor.checks.partitions.source import PartitionStatsSource, ScanResult
from auditor.checks.partitions.sstable_source import (
    SSTableSource,
    get_min_stored_bytes,
    read_partition_key_statistics,
)
from auditor.checks.partitions.state import PartitionState
from auditor.checks.partitions.stats import Measure, PartitionStats
from auditor.checks.partitions.thresholds import CRITICAL_RATIO, GROWTH_RATIO, CellConfig, SizeConfig
from auditor.checks.partitions.tombstone_causes import KeyStatements, read_key_past_tombstones
from auditor.model.ring import Node
from auditor.model.tokens import TokenRange
from auditor.reasons import partitions as reasons
from auditor.scan.candidates import CandidatePriority
from auditor.scan.page_summary import CellSize
from auditor.scan.partition_scan import PartitionScan
from auditor.scan.quota import WorkloadClass
from auditor.scan.reader import Reader, skip_if_denylisted
from auditor.scan.scan_plan import ScanPlan
from auditor.scan.split_queue import SPLIT_ROWS, Split, SplitQueue
from auditor.sources.partition_sizes import SSTablePartitionSizes
from auditor.units import MIB

FULL_SCAN_SAMPLE_FACTOR = 6  # a table with up to this many times `sample_rows` is scanned whole
MAX_REPORTED_TOKENS = 20  # read in one cycle
LIFETIME_RATIO = (
    GROWTH_RATIO / 5
)  # of max_rows; the lifetimes of such partitions predict those of larger ones
MIN_DETAILED_BYTES = MIB // 4  # a partition of this size can explain a node's max_partition_size


class InterruptedScans(dict[int, PartitionScan]):
    """The scans that a later cycle resumes, by token. They hold keys, so they are never stored."""


class PartitionCollector:
    def __init__(self, audit: TableAudit) -> None:
        self._audit, table_state = audit, audit.context.table_state
        self._state, self._interrupted = (
            table_state.get_or_create(PartitionState),
            table_state.get_or_create(InterruptedScans),
        )
        self._recorder = ScanRecorder(audit)
        self._thresholds, self._schedule = self._recorder.thresholds, ScanSchedule(audit, self._recorder)
        self._full_scan = self._schedule.start_full_scan_if_due()
        self._plan = self._create_plan()
        for transient in (self._interrupted, table_state.get_or_create(KeyStatements)):
            for token in transient.keys() - (() if audit.force_rescan else self._state.partitions.keys()):
                del transient[token]
        sizes = audit.read_context.size_metrics
        sizes.min_listed_bytes = min(
            sizes.min_listed_bytes, *get_min_stored_bytes(audit.table, self._thresholds).values(), MIB
        )
        self._recorder.publish_summary()

    async def run(self) -> None:
        """Run the scan steps. Each gets a share of the remaining time, so that none starves the next."""
        await self._audit.load_size_metrics()
        self._record_node_metrics()
        await self._run_step(WorkloadClass.METRIC_ANOMALIES, 1 / 3, self._scan_sstables)
        await self._run_step(WorkloadClass.RECHECKS, 1 / 3, self._scan_tracked)
        if self._schedule.has_widespread_tombstones():
            self._full_scan.stop_reason = reasons.WIDESPREAD_TOMBSTONES()
        await self._run_step(WorkloadClass.METRIC_ANOMALIES, 1 / 2, self._scan_candidates)
        await self._run_step(WorkloadClass.FULL_SCANS, 1, self._scan_ring)
        await self._run_step(WorkloadClass.RECHECKS, 1 / 2, self._scan_tracked)
        await self._run_step(WorkloadClass.METRIC_ANOMALIES, 1, self._scan_candidates)
        await self._run_step(WorkloadClass.METRIC_ANOMALIES, 1, self._read_keys_past_tombstones)

    async def scan_reported_tokens(self) -> None:
        """Scan the tokens that other collectors have reported since `run` ended."""
        await self._run_step(WorkloadClass.METRIC_ANOMALIES, 1, self._scan_reported_tokens)

    async def inspect_partition(self, token: int, max_rows: int) -> PartitionStats:
        """Read one partition to its end, or to `max_rows`."""
        reader = self._audit.create_reader(WorkloadClass.METRIC_ANOMALIES)
        reader.check_readable()
        await self._audit.load_size_metrics()
        self._state.sstable_sizes = self._audit.read_context.size_metrics.sstable_sizes
        plan = replace(self._plan, max_rows=max_rows, max_bytes=math.inf)
        result = await self._create_source(reader, plan).scan_partition(token)
        self._record_result(result)
        self._audit.record_key(token, result.keys.get(token))
        await self._run_step(WorkloadClass.METRIC_ANOMALIES, 1, self._read_keys_past_tombstones)
        return self._state.partitions.get(token, result.partitions[0])

    def _create_plan(self) -> ScanPlan:
        table, sizes, cells = (
            self._audit.table,
            self._audit.configs[SizeConfig],
            self._audit.configs[CellConfig],
        )
        return ScanPlan(
            table,
            reads_write_times=bool(table.clustering),
            min_rows=LIFETIME_RATIO * sizes.max_rows if table.clustering else math.inf,
            min_bytes=min(MIN_DETAILED_BYTES, GROWTH_RATIO * sizes.max_bytes),
            max_rows=CRITICAL_RATIO * sizes.max_rows,
            max_bytes=CRITICAL_RATIO * sizes.max_bytes,
            max_cell=CellSize(cells.max_bytes, cells.max_elements)
            if Measure.CELL_BYTES in self._thresholds
            else None,
            max_tombstones=self._thresholds.get(Measure.TOMBSTONES, math.inf),
        )

    def _create_source(self, reader: Reader, plan: ScanPlan) -> PartitionStatsSource:
        return CqlSource(
            reader, plan, self._thresholds, self._interrupted, self._audit.context.cycle_started_at
        )

    async def _run_step(
        self, workload_class: WorkloadClass, time_share: float, step: Callable[[Reader], Awaitable[None]]
    ) -> None:
        reader = self._audit.create_reader(workload_class, time_share)
        with capture_collector_errors(PARTITION_SCAN, self._audit):
            await step(reader)

    def _record_result(self, result: ScanResult) -> None:
        self._recorder.record_scan(result, self._full_scan)
        self._audit.progress[PARTITION_SCAN] = self._full_scan.visited.width / self._audit.ring_range.width
        if result.error:
            raise result.error

    def _record_node_metrics(self) -> None:
        """Record what needs no read: an empty table, or a table whose every partition is smaller than a large cell."""
        context = self._audit.refresh_context()
        stats = [context.table_metrics.stats.get(node) for node in context.local_replicas]
        if not stats or not all(stats):
            return
        if not any(node_stats and (node_stats.disk_bytes or node_stats.writes) for node_stats in stats):
            for measure in self._thresholds:
                self._recorder.record_metric_proof(measure)
        elif (max_bytes := self._thresholds.get(Measure.CELL_BYTES)) and not context.table.has_collections:
            # A simple value lies whole in one SSTable or in the memtable.
            for node, node_stats in zip(context.local_replicas, filter(None, stats), strict=True):
                metrics = context.get_sstable_metrics(node).metrics
                if node_stats.max_partition_size > max_bytes or (
                    node_stats.writes and not (metrics and metrics.memtable_bytes <= max_bytes)
                ):
                    return
            self._recorder.record_metric_proof(Measure.CELL_BYTES)

    async def _scan_sstables(self, reader: Reader) -> None:
        audit, state, metrics = self._audit, self._state, self._audit.read_context.size_metrics
        try:
            if sizes := metrics.sstable_sizes:
                state.sstable_sizes = sizes
            elif await audit.poller.has_partition_statistics():
                await read_partition_key_statistics(
                    reader, sizes := self._get_unfinished_sizes(), self._get_unlisted_ranges(sizes)
                )
            elif not audit.poller.agent and state.sstable_sizes:
                state.sstable_sizes = None
                state.partitions = {t: replace(s, stored_bytes=None) for t, s in state.partitions.items()}
        finally:
            if sizes and (sizes.sizes or sizes.covered_ranges.ranges):
                await self._record_sstable_sizes(sizes)

    def _get_unfinished_sizes(self) -> SSTablePartitionSizes:
        audit, sizes = self._audit, self._state.sstable_sizes
        if (
            sizes
            and not audit.force_rescan
            and not (
                sizes.is_range_covered(audit.ring_range)
                and audit.is_rescan_due(sizes.measured_at, sizes.scanned_bytes, sizes.totals)
            )
        ):
            return sizes
        return SSTablePartitionSizes(
            audit.get_current_time(),
            audit.read_context.size_metrics.min_listed_bytes,
            audit.table_metrics.totals,
        )

    def _get_unlisted_ranges(self, sizes: SSTablePartitionSizes) -> list[TokenRange]:
        placement = self._audit.context.placement
        ranked = anomalies.rank_ranges(placement, anomalies.get_max_partition_sizes(self._audit.context))
        return [
            gap
            for token_range in dict.fromkeys([*ranked, *placement.token_ranges])
            for gap in sizes.covered_ranges.iter_gaps(token_range)
        ]

    async def _record_sstable_sizes(self, sizes: SSTablePartitionSizes) -> None:
        context = self._audit.refresh_context()
        self._state.sstable_sizes = sizes
        if not sizes.matches_node_metrics(anomalies.get_max_partition_sizes(context), context.placement):
            return
        self._audit.read_context.size_metrics.sstable_sizes = sizes
        source = SSTableSource(context, sizes, self._thresholds)
        for token_range in [
            *sizes.covered_ranges.ranges,
            *sizes.covered_ranges.iter_gaps(self._audit.ring_range),
        ]:
            result = await source.scan_range(Split(token_range, 0, 0, token_range.start))
            self._recorder.record_sstable_sizes(result, sizes)

    async def _scan_tracked(self, reader: Reader) -> None:
        self._audit.candidates.add_tokens(CandidatePriority.TRACKED, self._schedule.get_due_tokens())
        await self._scan_tokens(
            reader, [entry.end for entry in self._audit.candidates.take_ranges(CandidatePriority.TRACKED)]
        )

    async def _scan_reported_tokens(self, reader: Reader) -> None:
        state, context = self._state, self._audit.context
        tokens = [entry.end for entry in self._audit.candidates.take_ranges(CandidatePriority.REPORTED_TOKEN)]
        probed = {
            t
            for t, time in state.probed_tokens.items()
            if not self._audit.force_rescan or time >= context.cycle_started_at
        }
        for token in [t for t in tokens if t not in probed and t not in state.partitions][
            :MAX_REPORTED_TOKENS
        ]:
            await self._scan_tokens(reader, [token])
            state.probed_tokens[token] = self._audit.get_current_time()

    async def _scan_tokens(self, reader: Reader, tokens: Sequence[int]) -> None:
        source = self._create_source(reader, self._plan)
        if tokens:
            reader.check_readable()
        for token in tokens:
            with capture_collector_errors(PARTITION_SCAN, self._audit), skip_if_denylisted():
                reader.check_deadline()
                self._record_result(await source.scan_partition(token))
            reader.check_deadline()

    async def _scan_candidates(self, reader: Reader) -> None:
        await self._scan_reported_tokens(reader)
        if self._full_scan.stop_reason:
            return
        state, schedule = self._state, self._schedule
        if Measure.TOMBSTONES in self._thresholds:
            candidates = self._audit.candidates
            candidates.add_ranges(
                CandidatePriority.TOMBSTONE_WARNING, (entry.token_range for entry in state.tombstone_ranges)
            )
            await self._scan_ranges(
                reader, self._plan, candidates.take_ranges(CandidatePriority.TOMBSTONE_WARNING)
            )
        await self._search_anomalies(reader, self._plan, Measure.TOMBSTONES, schedule.get_tombstone_anomalies)
        if Measure.ROWS in self._thresholds and self._has_longer_key_pages(reader):
            key_plan = self._plan.as_key_scan(self._thresholds[Measure.ROWS] + 1)
            await self._search_anomalies(reader, key_plan, Measure.ROWS, schedule.get_size_anomalies)
            await self._scan_tracked(reader)
        measure = Measure.BYTES if Measure.BYTES in self._thresholds else Measure.CELL_BYTES
        await self._search_anomalies(reader, self._plan, measure, schedule.get_size_anomalies)

    async def _search_anomalies(
        self,
        reader: Reader,
        plan: ScanPlan,
        measure: Measure,
        get_anomalies: Callable[[], Mapping[Node, int]],
    ) -> None:
        """Scan the ranges of the nodes with an anomaly, until a partition explains each."""
        audit, state = self._audit, self._state
        is_size = measure is not Measure.TOMBSTONES
        recorded = state.size_anomalies if is_size else state.tombstone_anomalies
        priority = CandidatePriority.SIZE_METRIC if is_size else CandidatePriority.TOMBSTONE_METRIC
        audit.candidates.add_ranges(
            priority, anomalies.get_unsearched_ranges(audit.context, measure, get_anomalies(), recorded)
        )
        read_tokens: set[int] = set()

        async def read_longest_partition() -> None:
            """Keys do not show a partition's size, so read the values of the longest so far."""
            longest = list(self._full_scan.row_counts)[:1]
            if not plan.reads_values and not read_tokens.issuperset(longest):
                read_tokens.update(longest)
                await self._scan_tokens(reader, longest)

        await self._scan_ranges(
            reader,
            plan,
            audit.candidates.take_ranges(priority),
            lambda _: not get_anomalies(),
            read_longest_partition,
        )

    def _has_longer_key_pages(self, reader: Reader) -> bool:
        ranked = anomalies.rank_ranges(reader.placement, self._schedule.get_size_anomalies())
        if not ranked:
            return False
        keys = reader.get_request_limit(self._plan.as_key_scan(math.inf).build_read(ranked[0], ()))
        values = reader.get_request_limit(self._plan.build_read(ranked[0], reader.table.value_columns))
        return keys.is_readable and keys.fetch_size > values.fetch_size

    async def _scan_ring(self, reader: Reader) -> None:
        """With `sample_rows`, stop after about that many, unless the table is small enough to finish."""
        scan, schedule, sample_rows = self._full_scan, self._schedule, self._audit.sample_rows
        token_ranges = schedule.get_unscanned_ranges(scan)
        width = sum(part.width for part in token_ranges)

        def has_sample(queue: SplitQueue) -> bool:
            is_small = (
                queue.completed_row_count * width
                <= FULL_SCAN_SAMPLE_FACTOR * sample_rows * queue.scanned_tokens
            )
            return not is_small and queue.total_row_count >= sample_rows

        if token_ranges:
            scan.ended_at = None
            queue = await self._scan_ranges(reader, self._plan, token_ranges, has_sample)
            if limitation := scan.stop_reason or (None if has_sample(queue) else queue.incomplete_reason):
                self._recorder.record_limitation(schedule.get_unscanned_ranges(scan), limitation)
        if not (
            token_ranges
            and schedule.get_unscanned_ranges(scan)
            and not (scan.stop_reason or queue.incomplete_reason)
        ):
            scan.ended_at = scan.ended_at or self._audit.get_current_time()
        if not scan.stop_reason:
            await self._scan_ranges(reader, self._plan, schedule.get_ranges_to_retry(scan))

    async def _scan_ranges(
        self,
        reader: Reader,
        plan: ScanPlan,
        token_ranges: Iterable[TokenRange],
        is_done: Callable[[SplitQueue], bool] = lambda queue: False,
        after_split: Callable[[], Awaitable[None]] | None = None,
    ) -> SplitQueue:
        source, scan, token_ranges = self._create_source(reader, plan), self._full_scan, list(token_ranges)

        async def scan_split(split: Split) -> None:
            self._record_result(await source.scan_range(split))
            if after_split:
                await after_split()

        queue: SplitQueue = SplitQueue(
            reader,
            token_ranges,
            scan_split,
            split_rows=int(min(self._audit.sample_rows / 4, SPLIT_ROWS)),
            avoid=lambda: self._state.partitions,
            enough=lambda: bool(scan.stop_reason) or is_done(queue),
        )
        if token_ranges and not scan.stop_reason:
            reader.check_readable()
            scanned_bytes = reader.scanned_bytes
            try:
                await queue.run()
            finally:
                scan.scanned_bytes += 0 if scan.ended_at else reader.scanned_bytes - scanned_bytes
        if queue.incomplete_reason:
            self._audit.context.collector_errors[PARTITION_SCAN] = queue.incomplete_reason
        return queue

    async def _read_keys_past_tombstones(self, reader: Reader) -> None:
        """Read the keys of aborting partitions. That causes more aborts, so it needs `show_keys`."""
        context = self._audit.context
        keys = context.table_state.get_or_create(PartitionKeyCache)
        for stats in list(self._state.partitions.values()) if self._audit.show_keys else ():
            is_hidden = (
                stats.aborts and stats.token not in keys and stats.scanned_at >= context.cycle_started_at
            )
            if is_hidden and (key_read := await read_key_past_tombstones(reader, stats.token)):
                keys[stats.token], context.table_state.get_or_create(KeyStatements)[stats.token] = key_read
                if stats.tombstone_cause == "aborts":
                    self._state.partitions[stats.token] = replace(stats, tombstone_cause="queue")
