"""Separates the application's reads from auditors' in the tombstone histogram, which counts both."""

import math
from dataclasses import dataclass, field

from auditor.sources.metrics import TableStats
from auditor.units import MINUTE

HALF_LIFE_SECONDS = MINUTE  # of a read's weight in a histogram, which shows it while the weight rounds to one
POLL_INTERVAL_SECONDS = HALF_LIFE_SECONDS / 4
FULL_DECAY_SECONDS = 5 * HALF_LIFE_SECONDS  # by then a scan's few tombstone-heavy reads have decayed
SUSTAINED_PEAK_SECONDS = 2.5 * HALF_LIFE_SECONDS  # a peak that lasts this long has ongoing reads
MIN_READS_FOR_P99 = 3000  # with this many reads in the last minute, a scan cannot affect the p99


@dataclass
class TombstoneAttribution:
    """The attribution state of one table on one node."""

    scanned_at: float = -math.inf
    read_at: float = -math.inf
    peak_tombstones: float = 0
    peak_since: float = 0
    is_application_peak: bool = False
    self_induced_reads: list[tuple[float, float]] = field(default_factory=list)  # (time, tombstones)

    def estimate_application_tombstones(
        self, stats: TableStats, previous: TableStats | None, read_rate: float, now: float
    ) -> float:
        """Returns the highest tombstone count per read that can be attributed to the application."""
        if stats.scans != previous.scans if previous else stats.has_recent_scans:
            self.scanned_at = now
        if stats.reads != previous.reads if previous else stats.reads and not stats.has_recent_scans:
            self.read_at = now
        peak = stats.tombstones_max
        if not self.peak_tombstones / 2 <= peak <= 2 * self.peak_tombstones:
            self.peak_tombstones, self.peak_since, self.is_application_peak = peak, now, False
        self.self_induced_reads = [
            (read_time, tombstones)
            for read_time, tombstones in self.self_induced_reads
            if now - read_time < 2 * FULL_DECAY_SECONDS
        ]
        if now - self.read_at > HALF_LIFE_SECONDS:  # no recent reads, so the peak has ended
            self.peak_since, self.is_application_peak = now, False
            return 0
        self_induced_weight = sum(
            0.5 ** ((now - read_time) / HALF_LIFE_SECONDS)
            for read_time, tombstones in self.self_induced_reads
            if 2 * tombstones >= peak
        )
        unscanned = now - self.scanned_at >= FULL_DECAY_SECONDS
        self.is_application_peak |= self_induced_weight < 0.5 and (
            unscanned or now - self.peak_since >= SUSTAINED_PEAK_SECONDS
        )
        if self.is_application_peak:
            return peak
        recent_read_count = min(stats.reads, read_rate * MINUTE)  # the reads may have only just begun
        if recent_read_count >= MIN_READS_FOR_P99:
            return stats.tombstones_p99
        return stats.tombstones_median if recent_read_count > 2 * self_induced_weight else 0
