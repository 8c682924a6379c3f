"""What is due in this cycle: a new full scan, tracked partitions, and the ranges that node metrics point to."""

import math
import random
from collections.abc import Mapping
from dataclasses import dataclass

from auditor.checks.collector import TableAudit
from auditor.checks.partitions import anomalies
from auditor.checks.partitions.coverage import CoverageProof
from auditor.checks.partitions.recorder import MIN_WIDESPREAD_PARTITIONS, ScanRecorder
from auditor.checks.partitions.state import FullScan, MetricAnomaly, PartitionState
from auditor.checks.partitions.stats import Measure, PartitionStats
from auditor.checks.partitions.thresholds import SizeConfig, TombstoneConfig
from auditor.checks.partitions.validity import get_due_ranges, is_recent
from auditor.model.ring import Node
from auditor.model.tokens import TokenRange
from auditor.reasons import partitions as reasons
from auditor.reasons.base import Reason
from auditor.units import DAY


@dataclass
class ScanSettings:
    """The settings under which this process last scanned the table. New ones may lift a permanent limitation."""

    values: object = None


class ScanSchedule:
    """Selects the ranges and partitions to scan, for one table in one cycle."""

    def __init__(self, audit: TableAudit, recorder: ScanRecorder) -> None:
        self._audit, self._context, self._recorder = audit, audit.context, recorder
        self._state, self._thresholds = (
            audit.context.table_state.get_or_create(PartitionState),
            recorder.thresholds,
        )
        self._started_at = audit.context.cycle_started_at
        settings, poller = audit.context.table_state.get_or_create(ScanSettings), audit.poller
        current = self._thresholds, audit.budget.max_row_bytes, bool(poller.agent), bool(poller.jolokia)
        self._has_new_settings, settings.values = settings.values != current, current

    def start_full_scan_if_due(self) -> FullScan:
        audit, state = self._audit, self._state
        # A time in the future was taken from a wrong clock.
        state.coverage.remove_proofs(lambda proof: audit.get_age_seconds(proof.scanned_at) == math.inf)
        state.probed_tokens = {
            token: time for token, time in state.probed_tokens.items() if audit.get_age_seconds(time) < DAY
        }
        scan = state.full_scan
        if scan and not audit.force_rescan and audit.get_age_seconds(scan.started_at) != math.inf:
            # A scan that was stopped would only cause the same warnings again.
            metrics = None if scan.stop_reason else scan.table_metrics
            if not (scan.ended_at and audit.is_rescan_due(scan.started_at, scan.scanned_bytes, metrics)):
                return scan
        if scan and scan.ended_at:
            state.last_full_scan = scan
        state.full_scan = FullScan(
            self._started_at, random.randrange(*audit.ring_range), audit.table_metrics.totals
        )
        state.max_warned_tombstones = 0
        return state.full_scan

    def has_widespread_tombstones(self) -> bool:
        """Return whether the partitions that stopped the last full scan still exceed max_tombstones."""
        last_scan = self._state.last_full_scan
        return bool(
            last_scan
            and last_scan.stop_reason == reasons.WIDESPREAD_TOMBSTONES()
            and Measure.TOMBSTONES in self._thresholds
            and len(self._recorder.get_tombstoned_partitions()) >= MIN_WIDESPREAD_PARTITIONS
        )

    def get_unscanned_ranges(self, scan: FullScan) -> list[TokenRange]:
        """Return the ranges that `scan` has not tried at the current thresholds, the oldest first."""

        def is_due(measure: Measure, proof: CoverageProof | None) -> bool:
            if not proof or proof.scanned_at < scan.started_at or proof.threshold > self._thresholds[measure]:
                return True
            return proof.source == "sstables" and self._needs_memtable_scan(scan, proof)

        return get_due_ranges(self._context, self._thresholds, is_due)

    def get_ranges_to_retry(self, scan: FullScan) -> list[TokenRange]:
        """Return what an earlier cycle could not verify, if the quota allows for scanning it again."""
        times = []

        def is_due(measure: Measure, proof: CoverageProof | None) -> bool:
            if not (proof and proof.scanned_at < self._started_at and self._is_retryable(proof.limitation)):
                return False
            times.append(proof.scanned_at)
            return True

        token_ranges = get_due_ranges(self._context, self._thresholds, is_due)
        cost = scan.scanned_bytes * sum(part.width for part in token_ranges) / self._audit.ring_range.width
        return (
            token_ranges
            if times and (self._has_new_settings or self._audit.can_afford_rescan(cost, min(times)))
            else []
        )

    def get_due_tokens(self) -> list[int]:
        """Return the tracked partitions to read: first those with findings, the longest unread first."""
        tracked = list(self._state.partitions.values())
        flagged = {stats.token for stats in tracked if stats.get_exceeded(self._thresholds)}
        flagged_bytes = sum(stats.size_bytes for stats in tracked if stats.token in flagged)
        all_bytes = sum(stats.size_bytes for stats in tracked)
        due = [
            s
            for s in tracked
            if self._is_partition_due(s, flagged_bytes if s.token in flagged else all_bytes)
        ]
        due.sort(key=lambda s: (s.token not in flagged, s.scanned_at, -(s.stored_bytes or s.size_bytes)))
        return [stats.token for stats in due]

    def get_size_anomalies(self) -> dict[Node, int]:
        """Return the max_partition_size metrics to search for, and record when each was first seen."""
        context = self._audit.refresh_context()
        if anomalies.get_sstable_sizes(context) or self._thresholds.keys() <= {Measure.TOMBSTONES}:
            return {}
        detected = anomalies.get_size_anomalies(context, self._audit.configs[SizeConfig])
        self._record_anomalies(self._state.size_anomalies, detected, growth_factor=1, max_age=math.inf)
        return detected

    def get_tombstone_anomalies(self) -> dict[Node, int]:
        """Return the tombstone counts to search for: the application's, and any above the auditor's own."""
        if Measure.TOMBSTONES not in self._thresholds:
            return {}
        context, threshold = self._audit.refresh_context(), self._thresholds[Measure.TOMBSTONES]
        own_count = self._state.max_warned_tombstones
        maxima = {
            n: s.tombstones_max
            for n, s in context.table_metrics.stats.items()
            if s.tombstones_max > 2 * own_count
        }
        detected = anomalies.get_tombstone_anomalies(context, threshold, maxima)
        detected |= anomalies.get_tombstone_anomalies(
            context, threshold, context.table_metrics.application_tombstones
        )
        max_age = self._audit.configs[TombstoneConfig].recheck_after
        self._record_anomalies(self._state.tombstone_anomalies, detected, growth_factor=2, max_age=max_age)
        return detected

    def _record_anomalies(
        self,
        recorded: dict[str, MetricAnomaly],
        detected: Mapping[Node, int],
        growth_factor: float,
        max_age: float,
    ) -> None:
        for node in self._context.table_metrics.stats.keys() - detected.keys():
            recorded.pop(node.id, None)
        for node, value in detected.items():
            old = recorded.get(node.id)
            is_new = (
                not old
                or value > growth_factor * old.value
                or self._audit.get_age_seconds(old.seen_at) >= max_age
            )
            if is_new or self._audit.force_rescan:
                recorded[node.id] = MetricAnomaly(value, self._started_at)

    def _needs_memtable_scan(self, scan: FullScan, proof: CoverageProof) -> bool:
        """Return whether a proof as of the last flush is too old, or omits writes that the counters show."""
        if proof.verified_at >= proof.scanned_at:
            return False
        if self._audit.force_rescan or not is_recent(self._context, proof.verified_at):
            return True
        last_scan = self._state.last_full_scan
        if not (last_scan and last_scan.table_metrics and scan.table_metrics):
            return False
        return (
            proof.verified_at <= last_scan.started_at
            and scan.table_metrics.writes > last_scan.table_metrics.writes
        )

    def _is_retryable(self, limitation: Reason | None) -> bool:
        return limitation is not None and (self._has_new_settings or not limitation.type.is_permanent)

    def _is_partition_due(self, stats: PartitionStats, cost: int) -> bool:
        audit, undecided = self._audit, stats.get_undecided(self._thresholds)
        if not stats.scanned_at:
            return bool(undecided or Measure.GROWTH in self._thresholds or audit.force_rescan)
        if stats.scanned_at >= self._started_at and audit.get_age_seconds(stats.scanned_at) != math.inf:
            return False
        if audit.force_rescan or (undecided and not stats.limitation):
            return True
        metrics = audit.table_metrics.totals
        if stats.get_exceeded({Measure.TOMBSTONES: audit.configs[TombstoneConfig].max_tombstones}):
            # Each read logs a warning on the server, so recheck early only if the partition changed.
            if audit.get_age_seconds(stats.scanned_at) >= audit.configs[TombstoneConfig].recheck_after:
                return True
            if audit.table_metrics.missing_reasons or not (metrics and stats.table_metrics):
                return False
            has_grown = metrics.max_partition_size > stats.table_metrics.max_partition_size
            return has_grown or self._recorder.get_table_bytes() < stats.table_bytes
        may_have_changed = metrics is None or metrics != stats.table_metrics or stats.writes.ttl > 0
        if may_have_changed or (undecided and self._is_retryable(stats.limitation)):
            return (
                audit.can_afford_rescan(cost, stats.scanned_at)
                or audit.get_age_seconds(stats.scanned_at) >= audit.budget.sweep_every
            )
        return audit.get_age_seconds(stats.scanned_at) >= audit.budget.sweep_every
