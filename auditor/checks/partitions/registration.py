"""Registers the partition scan and its four checks."""

import asyncio
from collections.abc import Sequence
from typing import Any

from auditor.checks.collector import PARTITION_SCAN, Collector, TableAudit, run_for_each_table
from auditor.checks.context import CheckContext
from auditor.checks.partitions import growing_partition, large_cell, large_partition, tombstone_buildup
from auditor.checks.partitions.collector import PartitionCollector
from auditor.checks.partitions.state import PartitionState
from auditor.model.tokens import TokenRange, TokenRangeSet
from auditor.scan.candidates import CandidatePriority
from auditor.sources.poller import run_on_nodes
from auditor.sources.reported_partitions import read_candidate_tokens


async def scan_partitions(audits: Sequence[TableAudit]) -> None:
    by_name, poller = {audit.table.full_name: audit for audit in audits}, audits[0].poller
    collectors = {name: PartitionCollector(audit) for name, audit in by_name.items()}
    tables = {name: audit.table for name, audit in by_name.items()}
    for reported in await run_on_nodes(
        poller.reachable_nodes, lambda node: list(read_candidate_tokens(poller.client, node, tables))
    ):
        for name, token in reported:
            if name in by_name:
                by_name[name].candidates.add_tokens(CandidatePriority.REPORTED_TOKEN, [token])
    await run_for_each_table(PARTITION_SCAN, audits, lambda audit: collectors[audit.table.full_name].run())
    # The other collectors may report tokens, such as hot keys, until they have all finished.
    await asyncio.gather(*(audit.wait_for_other_collectors(PARTITION_SCAN) for audit in audits))
    await run_for_each_table(
        PARTITION_SCAN, audits, lambda audit: collectors[audit.table.full_name].scan_reported_tokens()
    )


def estimate_scan_end(context: CheckContext) -> float | None:
    """Return when the full scan will end at its rate so far, or None if it is not in progress."""
    scan = context.table_state.get_or_create(PartitionState).full_scan
    if not scan or scan.ended_at or not scan.visited.ranges:
        return None
    return (
        scan.started_at
        + (context.now - scan.started_at) * context.ring.partitioner.full_range.width / scan.visited.width
    )


def _get_profile(context: CheckContext) -> dict[str, Any]:
    state = context.table_state.get_or_create(PartitionState)
    if not (scan := state.counted_scan):
        return {}
    partitions_by_rows = list(scan.partitions_by_rows)
    for stats in state.partitions.values():
        if stats.row_count and any(
            scan.visited.iter_gaps(TokenRange.from_token(stats.token))
        ):  # the scan skipped it
            partitions_by_rows += [0] * (stats.row_count.bit_length() - len(partitions_by_rows))
            partitions_by_rows[stats.row_count.bit_length() - 1] += 1
    visited = state.full_scan.visited.ranges if state.full_scan else []
    scanned = (
        TokenRangeSet.from_ranges([*visited, *map(TokenRange.from_token, state.partitions)]).ranges
        if visited
        else []
    )
    return {"partitions_by_rows": tuple(partitions_by_rows), "scanned_ranges": tuple(scanned)}


COLLECTOR = Collector(
    PARTITION_SCAN,
    (large_partition.CHECK, tombstone_buildup.CHECK, growing_partition.CHECK, large_cell.CHECK),
    scan_partitions,
    PartitionState,
    _get_profile,
)
