"""The circuit breaker of one table: its quarantined token ranges and learned read limits."""

from dataclasses import dataclass, field
from typing import NamedTuple

from auditor.client.errors import ErrorKind
from auditor.clock import get_age_seconds
from auditor.model.tokens import TokenRange, TokenRangeSet
from auditor.reasons import reads
from auditor.reasons.base import Reason
from auditor.sources.metrics import TableMetrics
from auditor.units import DAY, HOUR, MINUTE, format_duration

# By trip count. The first is short, as a first trip is probably an unrelated node restart.
QUARANTINE_DURATIONS = 30 * MINUTE, DAY, 30 * DAY
FAILURE_QUARANTINE_SECONDS = HOUR
FETCH_SIZE_LIMIT_TTL = 30 * DAY  # by then the server's settings may have changed


class QuarantinedRange(NamedTuple):
    token_range: TokenRange
    started_at: float
    duration_seconds: float
    cause: Reason
    trip_count: int = 0  # times that a node did not respond to a read of this range
    max_partition_size: int | None = None  # at the trip, if the fetch size was 1 and so cannot be reduced

    def is_expired(self, now: float, times: float = 1) -> bool:
        return now >= self.started_at + times * self.duration_seconds

    @property
    def error_kind(self) -> ErrorKind:
        return ErrorKind.DENYLISTED if self.cause.type == reads.DENYLISTED_RANGE else ErrorKind.SKIPPED

    @property
    def reason(self) -> Reason:
        if self.error_kind is ErrorKind.DENYLISTED:
            return reads.PARTITION_DENYLISTED(token=self.token_range.end)
        return reads.RANGE_QUARANTINED(
            start=self.token_range.start,
            end=self.token_range.end,
            duration=format_duration(self.duration_seconds),
            cause=self.cause.text,
        )


@dataclass
class CircuitBreakerState:
    quarantined_ranges: list[QuarantinedRange] = field(default_factory=list)
    max_fetch_size: int | None = None  # the server warned of or rejected a larger fetch size
    max_fetch_size_set_at: float = 0
    scanned_bytes_per_row: int = 100  # read by the replica for each row, even if only its key is sent
    denylisted_ranges: list[TokenRange] = field(
        default_factory=list
    )  # each holds, or held, a denylisted partition

    def expire_entries(self, now: float, table_metrics: TableMetrics | None = None) -> None:
        """Remove expired limits. A trip at fetch size 1 stays quarantined until max_partition_size changes.

        `table_metrics` is None for an on-demand audit, and then only the quarantine's own duration applies.
        """
        if self.max_fetch_size and get_age_seconds(self.max_fetch_size_set_at, now) > FETCH_SIZE_LIMIT_TTL:
            self.max_fetch_size = None
        # One rejected request per cycle shows whether a partition is still denylisted.
        retained = (
            entry for entry in self.quarantined_ranges if entry.error_kind is not ErrorKind.DENYLISTED
        )
        entries = [entry._replace(started_at=min(entry.started_at, now)) for entry in retained]
        for index, entry in enumerate(entries):
            if (
                table_metrics
                and entry.max_partition_size is not None
                and (
                    table_metrics.unreachable_nodes
                    or entry.max_partition_size == (table_metrics.max_partition_size or 0)
                )
            ):
                entries[index] = entry._replace(
                    duration_seconds=max(
                        entry.duration_seconds, now - entry.started_at + QUARANTINE_DURATIONS[0]
                    )
                )
        self.quarantined_ranges = [
            e
            for e in entries
            if now < e.started_at + e.duration_seconds + QUARANTINE_DURATIONS[-1] * bool(e.trip_count)
        ]

    def get_active_quarantines(self, now: float) -> list[QuarantinedRange]:
        return [entry for entry in self.quarantined_ranges if not entry.is_expired(now)]

    def is_tripped(self, now: float) -> bool:
        """Return True for twice a trip's quarantine duration, so that the retry uses a minimal fetch size."""
        return any(
            entry.trip_count and not entry.is_expired(now, times=2) for entry in self.quarantined_ranges
        )

    def record_trip(self, token_range: TokenRange, now: float, max_partition_size: int | None = None) -> None:
        # Concurrent reads count as one trip, so only expired quarantines raise the trip count.
        earlier = [
            e
            for e in self.quarantined_ranges
            if e.trip_count and e.token_range.count_overlap(token_range) and e.is_expired(now)
        ]
        trip_count = 1 + max((entry.trip_count for entry in earlier), default=0)
        seconds = QUARANTINE_DURATIONS[min(trip_count, len(QUARANTINE_DURATIONS)) - 1]
        self.quarantined_ranges.append(
            QuarantinedRange(token_range, now, seconds, reads.NO_RESPONSE(), trip_count, max_partition_size)
        )

    def quarantine_failed_range(self, token_range: TokenRange, cause: Reason, now: float) -> None:
        self.quarantined_ranges.append(QuarantinedRange(token_range, now, FAILURE_QUARANTINE_SECONDS, cause))

    def truncate_at_denylisted(self, token_range: TokenRange, is_bisecting: bool = True) -> TokenRange:
        """Truncate `token_range` where the denylist may reject it. `is_bisecting` bisects a rejected range."""
        ends = (
            end
            for denylisted in self.denylisted_ranges
            if is_bisecting or denylisted.width == 1
            for end in (denylisted.start, denylisted.start + denylisted.width // 2, denylisted.end)
        )
        return TokenRange(
            token_range.start, min(filter(token_range.contains_token, ends), default=token_range.end)
        )

    def record_denylisted_range(self, token_range: TokenRange, now: float) -> None:
        self.denylisted_ranges = [
            *(
                denylisted
                for denylisted in self.denylisted_ranges
                if not denylisted.count_overlap(token_range)
            ),
            token_range,
        ]
        if token_range.width == 1:
            self.quarantined_ranges.append(QuarantinedRange(token_range, now, DAY, reads.DENYLISTED_RANGE()))

    def clear_denylisted_range(self, token_range: TokenRange) -> None:
        if any(denylisted.count_overlap(token_range) for denylisted in self.denylisted_ranges):
            self.denylisted_ranges = [
                gap
                for denylisted in self.denylisted_ranges
                for gap in TokenRangeSet([token_range]).iter_gaps(denylisted)
            ]

    def limit_fetch_size(self, rows: int, now: float) -> None:
        self.max_fetch_size, self.max_fetch_size_set_at = max(1, min(rows, self.max_fetch_size or rows)), now

    def merge(self, newer: "CircuitBreakerState") -> None:
        self.quarantined_ranges += newer.quarantined_ranges
