"""Partition statistics from CQL range scans. They include memtables, and cost the replicas a read of each row."""

import math
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from heapq import nlargest

from auditor.checks.partitions.coverage import CoverageProof
from auditor.checks.partitions.source import LiveData, ScanResult
from auditor.checks.partitions.stats import (
    BoundedValue,
    Measure,
    MeasureThresholds,
    PartitionStats,
    TombstoneCause,
)
from auditor.checks.partitions.tombstone_causes import find_tombstone_cause
from auditor.client.errors import AuditStoppedError, ReadError
from auditor.clock import get_loop_time
from auditor.model.ring import Node
from auditor.model.tokens import TokenRange
from auditor.reasons import partitions as reasons
from auditor.reasons.base import Reason
from auditor.scan.page_summary import WriteSample
from auditor.scan.partition_scan import ColumnGroups, PartitionScan
from auditor.scan.range_scanner import RangeCounts, RangeScanner
from auditor.scan.reader import Reader
from auditor.scan.row_reads import ClusteringSample, read_last_rows
from auditor.scan.scan_plan import ScanPlan
from auditor.scan.split_queue import Split
from auditor.scan.tombstone_verifier import TombstoneVerifier

MAX_RANKED_PARTITIONS = 8
MAX_TOMBSTONED_PER_SPLIT = 10  # then the caller decides whether finding more justifies the warnings
VALUE_MEASURES = Measure.BYTES, Measure.CELL_BYTES, Measure.CELL_ELEMENTS


@dataclass
class _SplitCounts:
    """What the first replica returned for one split."""

    scans: dict[int, PartitionScan] = field(default_factory=dict)
    partition_counts: Counter[int] = field(default_factory=Counter)
    reply_bytes: int = 0
    top_row_counts: dict[int, int] = field(default_factory=dict)
    causes: dict[int, TombstoneCause] = field(default_factory=dict)


class CqlSource:
    """Scans the splits of one table with CQL, in one cycle."""

    def __init__(
        self,
        reader: Reader,
        plan: ScanPlan,
        thresholds: MeasureThresholds,
        interrupted: dict[int, PartitionScan],
        scanned_at: float,
    ) -> None:
        self._reader, self._plan, self._thresholds = reader, plan, thresholds
        self._interrupted, self._scanned_at = interrupted, scanned_at
        self._key_plan = plan.as_key_scan(thresholds.get(Measure.ROWS, math.inf) + 1)
        self._scanner = RangeScanner(reader, plan, interrupted)
        self._key_scanner = RangeScanner(reader, self._key_plan, interrupted)

    async def scan_partition(self, token: int) -> ScanResult:
        return await self.scan_range(Split(TokenRange.from_token(token), 0, 0, token - 1))

    async def scan_range(self, split: Split) -> ScanResult:
        """Read every column where that is safe, and otherwise the keys, or nothing."""
        reader, plan = self._reader, self._plan
        await reader.refresh_size_metrics()
        if groups := plan.get_column_groups(reader, split.token_range):
            return await self._scan_split(split, plan, groups, None)
        too_large = plan.describe_row_limit(reader, split.token_range)
        if (Measure.ROWS in self._thresholds or split.token_range.width == 1) and (
            groups := self._key_plan.get_column_groups(reader, split.token_range)
        ):
            return await self._scan_split(split, self._key_plan, groups, too_large)
        split.advance(split.token_range.end, 0)
        stats = PartitionStats(split.token_range.end, limitation=too_large, scanned_at=self._scanned_at)
        proofs = {measure: self._create_proof(measure, too_large) for measure in self._thresholds}
        return ScanResult(split.token_range, proofs, [stats] if split.token_range.width == 1 else [])

    async def _scan_split(
        self, split: Split, plan: ScanPlan, groups: ColumnGroups, too_large: Reason | None
    ) -> ScanResult:
        reader, counts = self._reader, _SplitCounts()
        scanner = self._scanner if plan is self._plan else self._key_scanner
        replicas = reader.get_local_replicas(split.token_range.end)
        verifies = plan.reads_values and Measure.TOMBSTONES in self._thresholds
        nodes = [random.choice(reader.require_available_nodes(replicas))] if verifies else []
        if verifies and len(replicas) > 1:  # the other replicas need as long again
            split.deadline = min(
                split.deadline, get_loop_time() + reader.get_remaining_seconds() / (len(replicas) + 1)
            )
        error: Exception | None = None
        async with reader.lock_scan_counters(replicas if verifies else ()):
            verifier = TombstoneVerifier(reader, plan, groups, replicas)
            try:
                await self._read_first_replica(split, scanner, groups, nodes, counts, verifier)
            except (ReadError, AuditStoppedError) as raised:
                error = raised
            try:
                if verifies and split.scanned_range.width:
                    await verifier.verify_replicas(split.scanned_range, nodes[0])
                await self._inspect_flagged_partitions(counts, verifier, plan)
            except (ReadError, AuditStoppedError) as raised:
                error = error or raised

        if isinstance(error, ReadError) and verifier.limitation == reasons.REPLICAS_NOT_SCANNED():
            verifier.limitation = error.reason
        measures = list(self._thresholds) if plan.reads_values or too_large else [Measure.ROWS]
        limitations = {measure: self._get_limitation(measure, too_large, verifier) for measure in measures}
        scans = verifier.flagged_scans | counts.scans
        partitions = [
            replace(stats, tombstone_cause=counts.causes.get(stats.token))
            for scan in scans.values()
            if (stats := self._create_stats(scan, plan, too_large, verifier, split.token_range.width == 1))
        ]
        if error and split.remaining_range.width and (scan := self._interrupted.get(split.position + 1)):
            scans[scan.token] = scan
            partitions.append(replace(self._measure_scan(scan, plan), scanned_at=0))
        return ScanResult(
            split.scanned_range,
            {measure: self._create_proof(measure, limitation) for measure, limitation in limitations.items()},
            partitions,
            LiveData(counts.partition_counts, counts.reply_bytes) if plan.reads_values or too_large else None,
            counts.top_row_counts,
            {stats.token: key for stats in partitions if (key := scans[stats.token].key)},
            verifier.unfinished_range,
            verifier.max_warned_tombstones,
            error,
        )

    async def _read_first_replica(
        self,
        split: Split,
        scanner: RangeScanner,
        groups: ColumnGroups,
        nodes: list[Node],
        counts: _SplitCounts,
        verifier: TombstoneVerifier,
    ) -> None:
        async for part in scanner.iter_counts(split.token_range, groups, nodes):
            verifier.record_counts(part)
            self._add_counts(counts, part)
            for scan in part.scans if split.token_range.width > 1 else ():
                if not (self._plan.is_large(scan) or scan.token in verifier.flagged_scans):
                    scan.write_samples = []  # a split of short pages has thousands of such scans
            is_full = split.advance(part.token_range.end, sum(part.row_counts.values()))
            if (is_full and not verifier.unfinished_range) or len(
                verifier.flagged_scans
            ) >= MAX_TOMBSTONED_PER_SPLIT:
                return

    def _add_counts(self, counts: _SplitCounts, part: RangeCounts) -> None:
        counts.scans |= {scan.token: scan for scan in part.scans}
        counts.partition_counts.update(part.row_counts.values())
        counts.reply_bytes += part.reply_bytes
        shortest = (
            min(counts.top_row_counts.values()) if len(counts.top_row_counts) == MAX_RANKED_PARTITIONS else 1
        )
        if max(part.row_counts.values(), default=0) > shortest:
            keys = nlargest(MAX_RANKED_PARTITIONS, part.row_counts, key=part.row_counts.__getitem__)
            counts.top_row_counts = select_top_row_counts(
                counts.top_row_counts | {self._reader.compute_token(k): part.row_counts[k] for k in keys}
            )

    async def _inspect_flagged_partitions(
        self, counts: _SplitCounts, verifier: TombstoneVerifier, plan: ScanPlan
    ) -> None:
        """Find the cause of each partition's tombstones, and the last write of each that was not read to its end."""
        for scan in verifier.flagged_scans.values():
            counts.causes[scan.token] = await find_tombstone_cause(self._reader, plan, scan)
        for scan in counts.scans.values():
            if plan.reads_write_times and not (scan.is_complete or scan.aborts):
                with suppress(ReadError):
                    neighbours = [ClusteringSample(clustering, None) for clustering in scan.clusterings[1:]]
                    last_rows = await read_last_rows(self._reader, scan.token, neighbours)
                    times = (int(row.write_time * 1e6).to_bytes(8) for row in last_rows if row.write_time)
                    scan.write_samples += [WriteSample((time,), 0, 0) for time in times]

    def _get_limitation(
        self, measure: Measure, too_large: Reason | None, verifier: TombstoneVerifier
    ) -> Reason | None:
        if too_large and measure is not Measure.ROWS:
            return too_large
        if measure is Measure.TOMBSTONES:
            return verifier.limitation
        return self._get_masked_reason() if measure in VALUE_MEASURES else None

    def _get_masked_reason(self) -> Reason | None:
        masked = (
            column
            for column in self._reader.table.value_columns
            if column.masked and not column.max_value_bytes
        )
        return next((reasons.VALUES_MASKED(column=column.name) for column in masked), None)

    def _create_proof(self, measure: Measure, limitation: Reason | None) -> CoverageProof:
        return CoverageProof(self._scanned_at, self._scanned_at, self._thresholds[measure], "cql", limitation)

    def _create_stats(
        self,
        scan: PartitionScan,
        plan: ScanPlan,
        too_large: Reason | None,
        verifier: TombstoneVerifier,
        is_requested: bool,
    ) -> PartitionStats | None:
        """Return None for a partition that the range's proofs describe well enough."""
        tombstones = BoundedValue(*verifier.get_bounds(scan.token), "cql", self._scanned_at)
        is_undecided = tombstones.lower <= plan.max_tombstones < (tombstones.upper or 0)
        if not (is_requested or plan.is_large(scan) or is_undecided or scan.token in verifier.flagged_scans):
            return None
        stats = self._measure_scan(scan, plan)
        aborts = verifier.flagged_scans.get(scan.token, scan).aborts
        if scan.aborts:
            limitation: Reason | None = reasons.READS_ABORT(token=scan.token)
        elif not scan.is_complete:
            limitation = reasons.PARTITION_PARTIALLY_READ(token=scan.token, row_count=scan.row_count)
        elif is_undecided:
            limitation = verifier.describe_limitation(scan.token)
        else:
            limitation = (
                too_large or self._get_masked_reason() or (verifier.limitation if plan.reads_values else None)
            )
        return replace(
            stats,
            values={**stats.values, Measure.TOMBSTONES: tombstones},
            aborts=aborts,
            scanned_at=stats.scanned_at if plan.reads_values or too_large or aborts else 0,
            limitation=limitation,
        )

    def _measure_scan(self, scan: PartitionScan, plan: ScanPlan) -> PartitionStats:
        writes = scan.get_write_history(self._reader.table, self._reader.read_context.clock())
        measured_at = min(scan.started_at, self._scanned_at)
        saw_all_values = scan.is_complete and plan.reads_values and not self._get_masked_reason()

        def create_value(lower: int, upper: int, is_bounded: bool) -> BoundedValue:
            return BoundedValue(lower, max(lower, upper) if is_bounded else None, "cql", measured_at)

        values = {
            Measure.ROWS: create_value(scan.row_count, 0, scan.has_exact_rows),
            Measure.BYTES: create_value(scan.get_size_bytes(writes), 0, saw_all_values),
        }
        if plan.max_cell:
            for index, measure in enumerate((Measure.CELL_BYTES, Measure.CELL_ELEMENTS)):
                largest = max((cell[index] for cell in scan.large_cells.values()), default=0)
                values[measure] = create_value(largest, plan.max_cell[index], saw_all_values)
        return PartitionStats(
            scan.token, values, scan.large_cells, writes=writes, scanned_at=self._scanned_at
        )


def select_top_row_counts(row_counts: dict[int, int]) -> dict[int, int]:
    return dict(nlargest(MAX_RANKED_PARTITIONS, row_counts.items(), key=lambda item: item[1]))
