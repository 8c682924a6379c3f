"""Samples the indexed columns of a table until every result is conclusive."""

import asyncio
import random
from collections.abc import Sequence
from math import inf, sqrt
from typing import Any

from auditor.checks.collector import PARTITION_SCAN, Collector, TableAudit, run_for_each_table
from auditor.checks.context import CheckContext
from auditor.checks.indexes import index_high_cardinality, index_low_cardinality
from auditor.checks.indexes.cardinality import (
    COLLECTOR_NAME,
    TRUNCATED_COVERAGE,
    CardinalityEstimate,
    IndexState,
    ValueSample,
    format_index_target,
)
from auditor.checks.indexes.index_high_cardinality import HighCardinalityConfig, is_cardinality_too_high
from auditor.checks.indexes.index_low_cardinality import LowCardinalityConfig, is_cardinality_too_low
from auditor.checks.indexes.value_hasher import IndexValueHasher
from auditor.model.ring import Node
from auditor.model.schema import Index
from auditor.model.tokens import TokenRangeSet, sort_ranges_from_token
from auditor.scan.paging import iter_scan_batches
from auditor.scan.quota import WorkloadClass
from auditor.scan.split_queue import Split, SplitQueue

MAX_CONCURRENT_TABLES = 8  # tables; each sample takes memory
INITIAL_SAMPLE_ROWS = 15_000
SPLIT_ROWS = 2500
SQRT_SAMPLE_FACTOR = 4  # a sample of 4·√N rows holds about 70 repeats when a value matches 10 rows
SAMPLE_GROWTH_FACTOR = 1.3  # sample growth between two evaluations
MAX_SAMPLE_ROWS = 2_000_000
FULL_SCAN_COVERAGE_THRESHOLD = 0.5  # above this coverage, the rest is read to get exact values
# Rows of one partition. A large partition must not be the whole sample, nor exhaust memory.
MAX_SAMPLED_PARTITION_ROWS, MAX_FULL_SCAN_PARTITION_ROWS = 200_000, 1_000_000


def _is_measurable(index: Index) -> bool:
    return bool(index.column and not index.is_unmeasurable and index.column.type.name != "vector")


def _is_static(index: Index) -> bool:
    return bool(index.column and index.column.kind == "static")


def _get_ownership(context: CheckContext) -> dict[Node, float]:
    placement, ring_width = context.placement, context.ring.partitioner.full_range.width
    return {
        node: sum(placement.token_ranges[index].width for index in placement.range_indexes_by_node[node])
        / ring_width
        for node in context.local_replicas
    }


def _is_empty(context: CheckContext) -> bool:
    """True if the metrics of every local replica show no SSTable and no write."""
    stats = [context.table_metrics.stats.get(node) for node in context.local_replicas]
    return bool(stats) and all(
        node_stats and not (node_stats.disk_bytes or node_stats.writes) for node_stats in stats
    )


def _has_unbounded_sample(audit: TableAudit) -> bool:
    return not all(
        estimate.is_upper_bounded
        for estimate in audit.context.table_state.get_or_create(IndexState).indexes.values()
    )


class IndexCollector:
    def __init__(self, audit: TableAudit) -> None:
        self._audit, self._state = audit, audit.context.table_state.get_or_create(IndexState)
        self._reader = audit.create_reader(WorkloadClass.FULL_SCANS)
        self._indexes = tuple(filter(_is_measurable, audit.table.indexes))
        self._value_hasher = IndexValueHasher(audit.table, self._indexes)
        self._partition_row_limit = (
            MAX_FULL_SCAN_PARTITION_ROWS if audit.is_full else MAX_SAMPLED_PARTITION_ROWS
        )
        ownership = _get_ownership(audit.context)
        self._samples = [
            # Only a legacy index has a partition for each value on each node.
            ValueSample(_is_static(index), ownership if index.kind == "legacy" else None)
            for index in self._indexes
        ]
        self._scanned_ranges = TokenRangeSet()
        self._target_row_count = inf if audit.is_full else INITIAL_SAMPLE_ROWS
        self._is_sampling_complete = self._has_truncated_partition = False

    async def run(self) -> None:
        audit, state = self._audit, self._state
        targets = {index.name: format_index_target(index) for index in self._indexes}
        state.indexes = {
            name: estimate for name, estimate in state.indexes.items() if targets.get(name) == estimate.target
        }
        current = {
            name: estimate.time for name, estimate in state.indexes.items() if estimate.top_value_rows_on_node
        }
        times = [current.get(name, 0) for name in targets]
        can_be_bounded = (
            _has_unbounded_sample(audit)
            and self._get_max_partition_rows() <= self._partition_row_limit
            and audit.can_afford_rescan(state.scanned_bytes, min(times, default=0))
        )
        if not (
            can_be_bounded
            or any(audit.is_rescan_due(time, state.scanned_bytes, state.table_totals) for time in times)
        ):
            return
        self._reader.check_readable()
        queue = SplitQueue(
            self._reader,
            sort_ranges_from_token(random.randrange(*audit.ring_range), [audit.ring_range]),
            self._sample_split,
            split_rows=20 * SPLIT_ROWS if audit.is_full else SPLIT_ROWS,
            avoid=lambda: audit.context.partition_summary.aborting_tokens,
            enough=lambda: self._is_sampling_complete,
        )
        totals, is_interrupted = audit.table_metrics.totals, True
        try:
            await queue.run()
            is_interrupted = queue.incomplete_reason is not None
        finally:  # also when the time runs out
            self._record_estimates(is_interrupted)
        if queue.incomplete_reason:
            audit.context.collector_errors[COLLECTOR_NAME] = queue.incomplete_reason
        else:
            state.scanned_bytes, state.table_totals = self._reader.scanned_bytes, totals

    def record_empty_table(self) -> None:
        self._scanned_ranges.add(self._audit.ring_range)
        self._record_estimates(is_interrupted=False)
        self._state.scanned_bytes, self._state.table_totals = 0, self._audit.table_metrics.totals
        self._audit.context.collectors_with_data.add(COLLECTOR_NAME)

    def _record_estimates(self, is_interrupted: bool) -> None:
        stored = self._state.indexes
        for index, estimate in (
            zip(self._indexes, self._compute_estimates(), strict=True) if self._scanned_ranges.ranges else ()
        ):
            estimate.target = format_index_target(index)
            # An interrupted, inconclusive sample must not replace a result, nor delay the next sample.
            if not is_interrupted or self._is_conclusive(index, estimate):
                stored[index.name] = estimate
            elif index.name not in stored or not stored[index.name].time or self._audit.force_rescan:
                estimate.time, stored[index.name] = 0, estimate

    async def _sample_split(self, split: Split) -> None:
        replicas = self._reader.get_local_replicas(split.token_range.end)
        async for batch in iter_scan_batches(
            self._reader, self._value_hasher.build_read(split.token_range), max_rows=self._partition_row_limit
        ):
            self._audit.context.collectors_with_data.add(COLLECTOR_NAME)
            partitions = list(batch.partition_counts.details.values())
            sizes = list(map(len, partitions))
            for position, sample in enumerate(self._samples):
                sample.add_partitions(
                    self._value_hasher.extract_entries(position, partitions), sizes, replicas
                )
            self._scanned_ranges.add(batch.token_range)
            self._has_truncated_partition |= bool(batch.truncated_keys)
            if self._samples[0].row_count >= self._target_row_count and self._scanned_ranges.ranges:
                self._update_sample_target()
            if split.advance(batch.token_range.end, batch.row_count) or (
                self._is_sampling_complete and split.scanned_range.width
            ):
                return

    def _update_sample_target(self) -> None:
        estimates, rows = self._compute_estimates(), self._samples[0].row_count
        if estimates[0].coverage > FULL_SCAN_COVERAGE_THRESHOLD:
            self._target_row_count = inf
            return
        required_rows = SQRT_SAMPLE_FACTOR * sqrt(estimates[0].table_rows.value)
        is_conclusive = all(map(self._is_conclusive, self._indexes, estimates))
        self._is_sampling_complete = rows >= required_rows and (is_conclusive or rows >= MAX_SAMPLE_ROWS)
        self._target_row_count = max(SAMPLE_GROWTH_FACTOR * rows, required_rows)

    def _compute_estimates(self) -> list[CardinalityEstimate]:
        coverage = self._audit.context.ring.partitioner.compute_ring_fraction(self._scanned_ranges)
        coverage = min(coverage, TRUNCATED_COVERAGE) if self._has_truncated_partition else coverage
        max_partition_rows = self._get_max_partition_rows()
        return [
            sample.estimate_cardinality(coverage, self._audit.get_current_time(), max_partition_rows)
            for sample in self._samples
        ]

    def _get_max_partition_rows(self) -> float:
        """An upper bound for every partition, from the schema or a full partition scan. Otherwise infinite."""
        summary = self._audit.context.partition_summary
        if not self._audit.table.clustering:
            return 1
        is_scanned = summary.live_counts and summary.live_counts.ring_share == 1
        if not is_scanned or self._has_truncated_partition or summary.tombstoned_tokens:
            return inf
        return max(summary.row_counts.values(), default=inf)

    def _is_conclusive(self, index: Index, estimate: CardinalityEstimate) -> bool:
        """True if reading on, up to `MAX_SAMPLE_ROWS` rows, is not expected to change a result."""
        context, configs = self._audit.context, self._audit.configs
        high_config, low_config = configs[HighCardinalityConfig], configs[LowCardinalityConfig]
        results = [is_cardinality_too_high(context, estimate, high_config)] if high_config.enabled else []
        if low_config.enabled and index.kind == "legacy":
            results.append(is_cardinality_too_low(context, estimate, low_config))
        # Without an upper bound a check passes only once every row is read.
        can_read_all = FULL_SCAN_COVERAGE_THRESHOLD * estimate.table_rows.low < MAX_SAMPLE_ROWS
        return None not in results and (estimate.is_upper_bounded or all(results) or not can_read_all)


async def _collect_cardinalities(audits: Sequence[TableAudit]) -> None:
    async def sample_table(audit: TableAudit) -> None:
        if _is_empty(audit.refresh_context()):
            IndexCollector(audit).record_empty_table()
            return
        if _has_unbounded_sample(audit):
            # The partition scan may give the row count of the longest partition.
            await audit.wait_for_collector(PARTITION_SCAN)
        async with semaphore:
            await IndexCollector(audit).run()

    def get_priority(audit: TableAudit) -> tuple[float, int]:
        """The oldest sample first, and among equals the smallest table."""
        samples, totals = (
            audit.context.table_state.get_or_create(IndexState).indexes.values(),
            audit.table_metrics.totals,
        )
        return min((estimate.time for estimate in samples), default=0), totals.disk_bytes if totals else 0

    semaphore = asyncio.Semaphore(MAX_CONCURRENT_TABLES)  # a table that needs no read does not wait for it
    await run_for_each_table(COLLECTOR_NAME, sorted(audits, key=get_priority), sample_table)


def _build_profile(context: CheckContext) -> dict[str, Any]:
    estimates, names = (
        context.table_state.get_or_create(IndexState).indexes,
        (index.name for index in context.table.indexes),
    )
    return {
        "rows_per_value": {name: estimates[name].rows_per_value.value for name in names if name in estimates}
    }


COLLECTOR = Collector(
    COLLECTOR_NAME,
    (index_low_cardinality.CHECK, index_high_cardinality.CHECK),
    _collect_cardinalities,
    IndexState,
    _build_profile,
)
