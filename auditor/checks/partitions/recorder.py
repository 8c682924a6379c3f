"""Records scan results in a table's state, and decides which partitions are tracked."""

from collections.abc import Iterable
from dataclasses import replace
from heapq import nlargest

from auditor.checks.collector import PARTITION_SCAN, TableAudit
from auditor.checks.partitions.coverage import CoverageProof
from auditor.checks.partitions.cql_source import select_top_row_counts
from auditor.checks.partitions.growth import get_seconds_to_threshold
from auditor.checks.partitions.source import LiveData, ScanResult
from auditor.checks.partitions.sstable_source import get_min_stored_bytes
from auditor.checks.partitions.state import FullScan, PartitionState
from auditor.checks.partitions.stats import Measure, PartitionStats, merge_scanned, merge_stored
from auditor.checks.partitions.thresholds import (
    CRITICAL_RATIO,
    GROWTH_RATIO,
    GrowthConfig,
    SizeConfig,
    get_thresholds,
)
from auditor.checks.partitions.validity import is_verified
from auditor.model.storage import estimate_min_row_bytes
from auditor.model.tokens import TokenRange, TokenRangeSet
from auditor.reasons import partitions as reasons
from auditor.reasons.base import Reason
from auditor.scan.range_scanner import TombstoneRange
from auditor.scan.summary import LiveCounts, PartitionSummary
from auditor.sources.partition_sizes import SSTablePartitionSizes
from auditor.units import DAY, HOUR, MINUTE

MAX_TRACKED_PARTITIONS = 100  # for each measure, and as many again that are severe enough to page
TOP_STORED_PARTITION_COUNT = 8  # partitions of the SSTable indexes that are tracked whatever their size
MIN_WIDESPREAD_PARTITIONS = 10  # partitions over max_tombstones
MAX_LIFETIMES = 30


class ScanRecorder:
    """Records one table's scans in one cycle. It never evicts a flagged partition, which has a finding."""

    def __init__(self, audit: TableAudit) -> None:
        self._audit, self._state = audit, audit.context.table_state.get_or_create(PartitionState)
        self._size_config = audit.configs[SizeConfig]
        self.thresholds = get_thresholds(audit.table, audit.configs)
        # An audit of some checks must not drop the records of the others.
        self._all_thresholds = get_thresholds(audit.table, audit.configs, include_disabled=True)

    def record_scan(self, result: ScanResult, full_scan: FullScan) -> None:
        """Record the result of a CQL scan."""
        proofs, state = dict(result.proofs), self._state
        if result.live_data and (result.token_range.width or result.partitions):
            self._audit.context.collectors_with_data.add(PARTITION_SCAN)
        for scanned in result.partitions:
            stats = self._merge_stats(scanned)
            for measure, limitation in self._track_or_drop(stats).items():
                if measure in proofs:
                    proofs[measure] = proofs[measure]._replace(
                        limitation=proofs[measure].limitation or limitation
                    )
                if measure is Measure.TOMBSTONES and limitation.type == reasons.TOO_MANY_FINDINGS:
                    full_scan.stop_reason = limitation
            if stats.token in state.partitions:
                self._audit.record_key(stats.token, result.keys.get(stats.token))
            if self._size_config.get_threshold_ratio(stats) <= 1:
                full_scan.max_partition_bytes = max(full_scan.max_partition_bytes, scanned.size_bytes)
            self._record_lifetime(scanned)
        for measure, proof in proofs.items():
            self._record_proof(measure, result.token_range, proof)
        # A tracked partition's own record counts it.
        if result.live_data and not (
            result.token_range.width == 1 and result.token_range.end in state.partitions
        ):
            self._record_live_data(result.token_range, result.live_data, full_scan)
        full_scan.row_counts = select_top_row_counts(full_scan.row_counts | dict(result.top_row_counts))
        self._record_tombstone_ranges(result, full_scan)
        self.publish_summary()

    def record_sstable_sizes(self, result: ScanResult, sizes: SSTablePartitionSizes) -> None:
        state, min_row_bytes = self._state, estimate_min_row_bytes(self._audit.table)
        min_bytes = self._get_min_tracked_bytes(sizes)
        listed = {stats.token: stats for stats in result.partitions}
        for token in listed.keys() | set(filter(result.token_range.contains_token, state.partitions)):
            new = listed.get(token, PartitionStats(token))
            if token not in listed and not sizes.is_range_covered(TokenRange.from_token(token)):
                continue
            if token in state.partitions or (new.stored_bytes or 0) >= min_bytes:
                stats = merge_stored(state.partitions.get(token, new), new, min_row_bytes)
                state.partitions[token] = stats
                if (stats.stored_bytes or 0) < min_bytes and not stats.scanned_at and not stats.row_count:
                    del state.partitions[token]
        for measure, proof in result.proofs.items():
            self._record_proof(measure, result.token_range, proof)

    def record_limitation(self, token_ranges: Iterable[TokenRange], limitation: Reason) -> None:
        """Record that these ranges were tried in this cycle, and could not be read."""
        context = self._audit.context
        time = context.cycle_started_at
        for token_range in token_ranges:
            for measure, threshold in self.thresholds.items():
                self._record_proof(
                    measure, token_range, CoverageProof(time, time, threshold, "cql", limitation)
                )

    def record_metric_proof(self, measure: Measure) -> None:
        time = self._audit.context.cycle_started_at
        self._record_proof(
            measure, self._audit.ring_range, CoverageProof(time, time, self.thresholds[measure], "metrics")
        )

    def publish_summary(self) -> None:
        state, context = self._state, self._audit.context
        scan, tracked = state.counted_scan, state.partitions.values()
        tombstoned = self.get_tombstoned_partitions()
        live_counts = None
        if scan and scan.visited.ranges:
            skipped = [
                stats for stats in tracked if any(scan.visited.iter_gaps(TokenRange.from_token(stats.token)))
            ]
            visited = TokenRangeSet.from_ranges(
                [*scan.visited.ranges, *(TokenRange.from_token(stats.token) for stats in skipped)]
            )
            live_counts = LiveCounts(
                context.ring.partitioner.compute_ring_fraction(visited),
                scan.partition_count + sum(stats.row_count > 0 for stats in skipped),
                scan.row_count + sum(stats.row_count for stats in skipped),
                scan.live_bytes + sum(stats.size_bytes for stats in skipped),
                scan.table_metrics,
                any(stats.scanned_at < scan.started_at for stats in skipped),
            )
        context.partition_summary = PartitionSummary(
            frozenset(stats.token for stats in tombstoned if stats.aborts),
            frozenset(stats.token for stats in tombstoned),
            select_top_row_counts(
                (scan.row_counts if scan else {}) | {stats.token: stats.row_count for stats in tracked}
            ),
            live_counts,
        )

    def get_tombstoned_partitions(self) -> list[PartitionStats]:
        threshold = {Measure.TOMBSTONES: self._all_thresholds[Measure.TOMBSTONES]}
        return [stats for stats in self._state.partitions.values() if stats.get_exceeded(threshold)]

    def get_table_bytes(self) -> int:
        """Return a size that falls when data is purged. Nodes report disk usage in MiB, but estimates in bytes."""
        totals, estimates = self._audit.table_metrics.totals, self._audit.read_context.size_metrics.estimates
        return (totals.disk_bytes if totals else 0) + round(
            sum(estimate.partition_count * estimate.mean_bytes for estimate in estimates)
        )

    def _merge_stats(self, scanned: PartitionStats) -> PartitionStats:
        old, sizes = self._state.partitions.get(scanned.token), self._state.sstable_sizes
        if not old:
            old = PartitionStats(
                scanned.token, stored_bytes=sizes.sizes.get(scanned.token) if sizes else None
            )
        current = replace(
            scanned, table_metrics=self._audit.table_metrics.totals, table_bytes=self.get_table_bytes()
        )
        return merge_scanned(old, current)

    def _track_or_drop(self, stats: PartitionStats) -> dict[Measure, Reason]:
        """Return why the measures of an untracked partition are not verified."""
        partitions, sizes = self._state.partitions, self._state.sstable_sizes
        was_tracked = partitions.pop(stats.token, None)
        exceeded = stats.get_exceeded(self._all_thresholds)
        is_listed = sizes and (stats.stored_bytes or 0) >= self._get_min_tracked_bytes(sizes)
        is_unread = bool(stats.stored_bytes and stats.limitation and not stats.row_count)
        if exceeded:
            is_tracked = bool(was_tracked) or any(
                self._has_tracking_capacity(stats, measure) for measure in exceeded
            )
        else:
            is_tracked = bool(
                is_listed or is_unread or not stats.scanned_at or self._reserve_growth_slot(stats)
            )
        if is_tracked:
            partitions[stats.token] = stats
            return {}
        too_many = reasons.TOO_MANY_FINDINGS(max_count=MAX_TRACKED_PARTITIONS)
        limitations = dict.fromkeys(
            exceeded | ({Measure.GROWTH} if self._is_projected_to_exceed(stats) else set()), too_many
        )
        undecided_reason = stats.limitation or reasons.PARTITION_SCAN_INCOMPLETE(token=stats.token)
        return dict.fromkeys(stats.get_undecided(self.thresholds), undecided_reason) | limitations

    def _has_tracking_capacity(self, stats: PartitionStats, measure: Measure) -> bool:
        threshold = {measure: self._all_thresholds[measure]}
        count = sum(bool(other.get_exceeded(threshold)) for other in self._state.partitions.values())
        is_severe = stats.aborts or self._size_config.get_threshold_ratio(stats) >= CRITICAL_RATIO
        return count < MAX_TRACKED_PARTITIONS * (2 if is_severe else 1)

    def _reserve_growth_slot(self, stats: PartitionStats) -> bool:
        """Return whether to track the partition's growth. It may evict a smaller one that has no finding."""
        if not self._is_growth_candidate(stats):
            return False
        growing = [
            other
            for other in self._state.partitions.values()
            if other.scanned_at and not (other.stored_bytes or other.get_exceeded(self._all_thresholds))
        ]
        if len(growing) < MAX_TRACKED_PARTITIONS:
            return True
        ratio = self._size_config.get_threshold_ratio
        evictable = [other for other in growing if not self._is_projected_to_exceed(other)]
        smallest = min(evictable, key=ratio, default=None)
        if not smallest or not (self._is_projected_to_exceed(stats) or ratio(stats) > ratio(smallest)):
            return False
        self._evict(smallest)
        return True

    def _evict(self, stats: PartitionStats) -> None:
        """Stop tracking the partition, and move the proof for its token to the coverage map."""
        del self._state.partitions[stats.token]
        undecided = stats.get_undecided(self.thresholds)
        limitation = stats.limitation or reasons.PARTITION_SCAN_INCOMPLETE(token=stats.token)
        for measure, threshold in self.thresholds.items():
            time = stats.get_value(measure).measured_at or stats.scanned_at
            proof = CoverageProof(time, time, threshold, "cql", limitation if measure in undecided else None)
            self._state.coverage.record(measure, TokenRange.from_token(stats.token), proof)

    def _is_growth_candidate(self, stats: PartitionStats) -> bool:
        last_write = stats.writes.last_write
        return (
            Measure.GROWTH in self._all_thresholds
            and self._size_config.get_threshold_ratio(stats) >= GROWTH_RATIO
            and (
                last_write is None
                or self._audit.get_current_time() - last_write < DAY
                or self._is_projected_to_exceed(stats)
            )
        )

    def _is_projected_to_exceed(self, stats: PartitionStats) -> bool:
        seconds = get_seconds_to_threshold(self._audit.context, stats, self._size_config)
        return seconds is not None and seconds <= self._audit.configs[GrowthConfig].horizon

    def _get_min_tracked_bytes(self, sizes: SSTablePartitionSizes) -> int:
        """A listing that omits some partitions over a threshold proves nothing, so that threshold is left to CQL."""
        provable = get_min_stored_bytes(self._audit.table, self._all_thresholds).values()
        largest = nlargest(TOP_STORED_PARTITION_COUNT, sizes.sizes.values())
        return min(
            [
                self._size_config.max_bytes,
                *largest,
                *(size for size in provable if size >= sizes.complete_above_bytes),
            ]
        )

    def _record_proof(self, measure: Measure, token_range: TokenRange, proof: CoverageProof) -> None:
        """Record `proof`. A verified proof stays if newer, or if from this cycle and `proof` is limited."""
        context, coverage = self._audit.context, self._state.coverage
        for part, old in list(coverage.iter_proofs(measure, token_range)):
            if old and is_verified(context, old, self.thresholds[measure]):
                is_from_this_cycle = old.scanned_at >= context.cycle_started_at
                if old.verified_at > proof.verified_at or (proof.limitation and is_from_this_cycle):
                    coverage.record(
                        measure, part, old._replace(scanned_at=proof.scanned_at) if proof.limitation else old
                    )
                    continue
            coverage.record(measure, part, proof)

    def _record_live_data(self, token_range: TokenRange, live_data: LiveData, scan: FullScan) -> None:
        if list(scan.visited.iter_gaps(token_range)) == [token_range]:  # not counted before in this scan
            for row_count, partition_count in live_data.partition_counts.items():
                scan.partitions_by_rows += [0] * (row_count.bit_length() - len(scan.partitions_by_rows))
                scan.partitions_by_rows[row_count.bit_length() - 1] += partition_count
                scan.row_count += row_count * partition_count
            scan.live_bytes += live_data.size_bytes
            scan.visited.add(token_range)
        if scan.row_count:
            self._audit.read_context.breaker_state.scanned_bytes_per_row = max(
                estimate_min_row_bytes(self._audit.table), scan.live_bytes // scan.row_count
            )

    def _record_lifetime(self, stats: PartitionStats) -> None:
        first, last = stats.writes.first_write, stats.writes.last_write
        if first and last and last - first > MINUTE and self._audit.get_current_time() - last > HOUR:
            self._state.lifetimes[:] = [*self._state.lifetimes[-MAX_LIFETIMES:], last - first]

    def _record_tombstone_ranges(self, result: ScanResult, scan: FullScan) -> None:
        state, proof = self._state, result.proofs.get(Measure.TOMBSTONES)
        state.max_warned_tombstones = max(state.max_warned_tombstones, result.max_warned_tombstones)
        if proof and not result.error:
            scanned = TokenRangeSet([result.token_range])
            state.tombstone_ranges = [
                TombstoneRange(gap, candidate.tombstone_count)
                for candidate in state.tombstone_ranges
                for gap in scanned.iter_gaps(candidate.token_range)
                if gap.width > 1 or gap.end not in state.partitions
            ]
        if candidate := result.tombstone_range:
            others = [
                other
                for other in state.tombstone_ranges
                if not other.token_range.count_overlap(candidate.token_range)
            ]
            state.tombstone_ranges = [*others, candidate][-MAX_TRACKED_PARTITIONS:]
        if proof and result.token_range.width > 1:
            flagged = [
                stats
                for stats in self.get_tombstoned_partitions()
                if not any(scan.visited.iter_gaps(TokenRange.from_token(stats.token)))
            ]
            if len(flagged) >= MIN_WIDESPREAD_PARTITIONS and 2 * len(flagged) > scan.partition_count:
                scan.stop_reason = reasons.WIDESPREAD_TOMBSTONES()
