"""Compares a view or denormalized table with its source: in full if the budget allows, else by sample."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from auditor.checks.collector import Collector, TableAudit, run_for_each_table
from auditor.checks.context import CheckContext
from auditor.checks.drift import twin_drift, view_drift
from auditor.checks.drift.context import ComparisonContext
from auditor.checks.drift.full_comparison import FullComparison
from auditor.checks.drift.sampled_comparison import SampledComparison
from auditor.checks.drift.spill_file import DIGEST_BYTES
from auditor.checks.drift.state import (
    COLLECTOR_NAME,
    DRIFT_KINDS,
    TARGET_SAMPLE_ROWS,
    ComparisonResult,
    DriftedKeys,
    DriftState,
    merge_comparisons,
)
from auditor.checks.drift.twin_drift import TwinDriftConfig
from auditor.checks.drift.view_drift import DriftConfig, ViewDriftConfig
from auditor.client.errors import ErrorKind, ReadError
from auditor.client.requests import RangeRead
from auditor.clock import get_loop_time
from auditor.model.table_pairs import TablePair
from auditor.reasons import drift as reasons
from auditor.scan.quota import WorkloadClass
from auditor.scan.rate_limiter import ROW_SECONDS
from auditor.scan.reader import Reader
from auditor.scan.request_limits import get_cheapest_selection
from auditor.sources.poller import run_on_nodes
from auditor.sources.view_builds import check_view_built

MAX_CONCURRENT_COMPARISONS = 4
PAGE_COST_SECONDS = 4e-4  # of a node's time
FULL_ROW_COST_FACTOR = 2  # cost of a row with all its values, relative to a row of a key scan
MAX_CYCLE_SHARE = 0.3
ESTIMATE_ROWS, ESTIMATE_PAGES = 1000, 16
MAX_UNRESOLVED_COMPARISONS = 8  # comparisons whose drifted rows are read again until they match


class DriftCollector:
    def __init__(self, copy: TableAudit, pair: TablePair, config: DriftConfig) -> None:
        self._audit, self._state = copy, copy.context.table_state.get_or_create(DriftState)
        self._create_context = partial(ComparisonContext, copy, pair, config.confirm_after)
        self._context = self._create_context(WorkloadClass.FULL_SCANS)

    async def run(self) -> None:
        audit, state, context = self._audit, self._state, self._audit.context
        if audit.force_rescan:
            state.comparisons, state.full_comparison_started_at = (
                [c for c in state.comparisons if c.drifted_row_count],
                0,
            )
        if not self._is_due():
            return
        for reader in self._context.readers:
            reader.check_readable()
        build_error = await self._check_view_build()
        if build_error and build_error.kind is not ErrorKind.DENIED:
            raise build_error
        row_counts, totals = (
            [await _estimate_rows(reader) for reader in self._context.readers],
            self._context.audits[0].table_metrics.totals,
        )
        try:
            if not (
                (audit.is_full or await self._can_compare_all_rows(sum(row_counts)))
                and await self._run_full_comparison(row_counts)
            ):
                await self._run_sampled_comparison(row_counts[0])
            state.table_totals = totals
        finally:
            # A view that is still being built lacks rows too, and without the grant the two look alike.
            if build_error and self._context.comparison.counts.get("missing"):
                grant = audit.poller.client.format_grant_statement("TABLE system.built_views")
                context.collector_errors[COLLECTOR_NAME] = reasons.VIEW_BUILD_UNVERIFIED(grant=grant)
                context.collectors_with_data.discard(COLLECTOR_NAME)
            else:
                self._record_comparison()

    def _is_due(self) -> bool:
        last = self._state.comparisons[-1] if self._state.comparisons else None
        if last is None or last.is_sample or self._audit.force_rescan:
            return True
        is_unresolved = last.drifted_row_count or last.coverage < 1 or last.has_transient_limitation
        due = self._context.audits[0].is_rescan_due(last.time, last.scanned_bytes, self._state.table_totals)
        return due or (bool(is_unresolved) and self._audit.can_afford_rescan(last.scanned_bytes, last.time))

    async def _check_view_build(self) -> ReadError | None:
        poller, view = self._audit.poller, self._audit.table
        errors = await run_on_nodes(
            poller.reachable_nodes if view.base_table_name else (),
            lambda node: check_view_built(poller.client, node, view),
        )
        return next(filter(None, errors), None)

    async def _can_compare_all_rows(self, rows: float) -> bool:
        audit, (source, _), ring = self._audit, self._context.readers, self._audit.context.ring
        if audit.get_age_seconds(self._state.full_comparison_started_at) < audit.budget.sweep_every:
            return False  # the last attempt did not finish
        rows_per_node = rows * ring.count_local_replicas(audit.table.replication) / len(ring.local_nodes)
        fetch_size = min([await self._get_fetch_size(side) for side in (0, 1)])
        duty_cycle = min(map(source.rate_limiter.get_duty_cycle, ring.local_nodes))
        fits_time_limit = (
            rows_per_node * (FULL_ROW_COST_FACTOR * ROW_SECONDS + PAGE_COST_SECONDS / fetch_size)
            <= MAX_CYCLE_SHARE * duty_cycle * source.rate_limiter.get_remaining_seconds()
        )
        fits_quota = (
            not audit.budget.is_throttled
            or rows_per_node * source.breaker_state.scanned_bytes_per_row
            <= MAX_CYCLE_SHARE * audit.budget.bytes_per_day
        )
        return fits_time_limit and fits_quota and DIGEST_BYTES * rows <= audit.budget.spill_limit

    async def _get_fetch_size(self, side: int) -> int:
        reader = self._context.readers[side]
        read = self._context.sides[side].build_read(reader.placement.token_ranges[0], len)
        return await reader.get_fetch_size(read)

    async def _run_full_comparison(self, row_counts: list[float]) -> bool:
        self._state.full_comparison_started_at = self._audit.get_current_time()
        if compared := await FullComparison(self._context).run(row_counts):
            self._state.full_comparison_started_at = 0
        return compared

    async def _run_sampled_comparison(self, source_rows: float) -> None:
        self._context = self._create_context(WorkloadClass.SAMPLES)
        new, state, reader = self._context.comparison, self._state, self._context.readers[0]
        new.is_sample = True
        for old in [comparison for comparison in state.comparisons if comparison.drifted_row_count][
            :MAX_UNRESOLVED_COMPARISONS
        ]:
            for example in old.examples:
                if not await self._context.verifier.is_resolved(example):
                    break
            else:
                state.comparisons.remove(old)
        target_rows = TARGET_SAMPLE_ROWS - sum(
            old.source_rows_checked for old in self._select_retained_comparisons()
        )
        deadline = get_loop_time() + MAX_CYCLE_SHARE * reader.rate_limiter.get_remaining_seconds()
        await SampledComparison(self._context).run(target_rows, deadline)
        nodes = self._audit.context.ring.local_nodes
        new.add_limitation(reader.get_unverified_reason(nodes, reader.require_available_nodes(nodes)))
        self._audit.context.collectors_with_data.add(COLLECTOR_NAME)
        new.coverage = min(0.999, max(1, new.source_rows_checked) / max(source_rows, 1))

    def _select_retained_comparisons(self) -> list[ComparisonResult]:
        """Returns the comparisons to keep. A clean sample expires; drift is kept until its rows match."""
        audit, comparisons = self._audit, self._state.comparisons
        recent = [c for c in comparisons if audit.get_age_seconds(c.time) < audit.budget.sweep_every]
        unresolved = [c for c in comparisons if c.drifted_row_count and c not in recent][
            :MAX_UNRESOLVED_COMPARISONS
        ]
        return unresolved + [
            c for c in recent if c.drifted_row_count or (c.is_sample and not c.has_transient_limitation)
        ]

    def _record_comparison(self) -> None:
        new, state = self._context.comparison, self._state
        if not (new.coverage or new.drifted_row_count):  # interrupted, so the previous result is kept
            return
        self._context.add_uncompared_rows()
        new.scanned_bytes = sum(reader.scanned_bytes for reader in self._context.readers)
        old = state.comparisons[-1] if state.comparisons else None
        if old and old.coverage == new.coverage == 1:
            new.previous_drifted_rows = old.drifted_row_count
        # Only a comparison of every row on every replica supersedes earlier drift.
        supersedes = new.is_exact
        retained = (
            self._select_retained_comparisons()
            if new.is_sample
            else [
                c for c in state.comparisons if c.drifted_row_count > new.drifted_row_count and not supersedes
            ]
        )
        state.comparisons = [*retained, new]
        if self._audit.show_keys:
            keys = self._audit.context.table_state.get_or_create(DriftedKeys)
            keys.update(self._context.verifier.example_keys)
            for row in keys.keys() - {
                example for comparison in state.comparisons for example in comparison.examples
            }:
                del keys[row]


async def _estimate_rows(reader: Reader) -> float:
    """Estimates the table's row count from a few pages of keys.

    Pages that start in a large partition overestimate it, so the lower of two estimates is returned.
    """
    table, ring, estimates = reader.table, reader.ring.partitioner.full_range, []
    extra_columns, writetime_columns = get_cheapest_selection(table)
    for half in max(reader.placement.token_ranges, key=lambda token_range: token_range.width).split_evenly(2):
        rows = pages = completed_token = 0
        async for page in reader.iter_pages(
            RangeRead(
                table,
                half,
                table.partition_key + extra_columns,
                len,
                writetime_columns,
                fetch_size=ESTIMATE_ROWS,
            )
        ):
            rows, pages, completed_token = rows + page.row_count, pages + 1, page.completed_token
            if rows >= ESTIMATE_ROWS or pages >= ESTIMATE_PAGES:
                break
        estimates.append(rows * ring.width / (completed_token + 1 - half.start))
    return min(estimates)


def _is_empty(context: CheckContext) -> bool:
    """True if the metrics of every local replica show no SSTable and no write."""
    stats = [context.table_metrics.stats.get(node) for node in context.local_replicas]
    return bool(stats) and all(
        node_stats and not (node_stats.disk_bytes or node_stats.writes) for node_stats in stats
    )


async def _collect_drift(audits: Sequence[TableAudit]) -> None:
    def get_config(audit: TableAudit) -> DriftConfig:
        return (
            audit.configs[ViewDriftConfig] if audit.table.base_table_name else audit.configs[TwinDriftConfig]
        )

    pairs = {
        audit.table.id: pair
        for audit in audits
        if (pair := audit.context.table_pair) and not pair.mismatch_reason and get_config(audit).enabled
    }

    async def compare_pair(audit: TableAudit) -> None:
        context, pair = audit.context, pairs.get(audit.table.id)
        if (
            pair
            and _is_empty(audit.refresh_context())
            and _is_empty(audit.get_table_audit(pair.source).refresh_context())
        ):
            context.table_state[DriftState] = DriftState(
                [ComparisonResult(audit.get_current_time(), coverage=1)]
            )
            context.collectors_with_data.add(COLLECTOR_NAME)
        elif pair:
            async with semaphore:
                await DriftCollector(audit, pair, get_config(audit)).run()

    def get_priority(audit: TableAudit) -> tuple[float, int]:
        """The oldest comparison first, and among equals the smallest table."""
        comparisons, totals = (
            audit.context.table_state.get_or_create(DriftState).comparisons,
            audit.table_metrics.totals,
        )
        return max(
            (comparison.time for comparison in comparisons), default=0
        ), totals.disk_bytes if totals else 0

    semaphore = asyncio.Semaphore(
        MAX_CONCURRENT_COMPARISONS
    )  # a pair that needs no read does not wait for it
    await run_for_each_table(COLLECTOR_NAME, sorted(audits, key=get_priority), compare_pair)


def _build_profile(context: CheckContext) -> dict[str, Any]:
    comparisons = context.table_state.get_or_create(DriftState).comparisons
    counts = merge_comparisons(comparisons).counts if comparisons and context.table_pair else None
    return {"drift": {} if counts is None else {kind: counts.get(kind, 0) for kind in DRIFT_KINDS}}


COLLECTOR = Collector(
    COLLECTOR_NAME, (view_drift.CHECK, twin_drift.CHECK), _collect_drift, DriftState, _build_profile
)
