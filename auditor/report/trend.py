"""A table's size and the state of its ring over time, in a bounded number of points."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from auditor.report.models import RING_BUCKET_COUNT, Finding, TableProfile, TrendPoint
from auditor.units import DAY, HOUR, MINUTE

# (point count, period in seconds), newest tier first. Retention is by count, not by age, so that a wrong
# clock erases nothing. Each period is a multiple of the previous one.
RETENTION_TIERS = ((24, 15 * MINUTE), (14, 3 * HOUR), (12, DAY), (8, 7 * DAY), (13, 28 * DAY))
MAX_POINTS = sum(count for count, _ in RETENTION_TIERS)
_SIZE_CHECKS = "large-partition", "growing-partition"
_BITMAP_FIELD_BY_CHECK = {
    **dict.fromkeys((*_SIZE_CHECKS, "large-cell"), "large"),
    "hot-partition": "hot",
    "tombstone-buildup": "tombstones",
}

TokenBounds = tuple[int, int]


@dataclass
class Trend:
    points: tuple[TrendPoint, ...] = ()  # oldest first

    def get_points_until(self, now: float) -> tuple[TrendPoint, ...]:
        """Returns the points up to `now`. Later ones exist if the clock was ahead, or is behind now."""
        if not self.points or self.points[-1].time <= now:
            return self.points
        return tuple(point for point in self.points if point.time <= now)

    def add_point(self, point: TrendPoint) -> None:
        past = self.get_points_until(point.time)
        self.points = (*_reduce_resolution((*past, point)), *self.points[len(past) :][:MAX_POINTS])

    def merge(self, newer: "Trend") -> None:
        for point in newer.points:
            self.add_point(point)


def _reduce_resolution(points: Sequence[TrendPoint]) -> list[TrendPoint]:
    kept: list[TrendPoint] = []
    remaining = list(points)
    for count, period in RETENTION_TIERS:
        for _ in range(count):
            if remaining:
                point = remaining.pop()
                while remaining and remaining[-1].time // period == point.time // period:
                    point = _merge_points(remaining.pop(), point)
                kept.append(point)
    return kept[::-1]


def _merge_points(older: TrendPoint, newer: TrendPoint) -> TrendPoint:
    """Keeps the latest known sizes and ORs the bitmaps, so that a briefly hot key stays visible."""
    sizes = (old if new is None else new for old, new in zip(older[:4], newer[:4], strict=True))
    bitmaps = ((old or 0) | (new or 0) for old, new in zip(older[4:], newer[4:], strict=True))
    return TrendPoint._make((*sizes, *bitmaps))


def compute_max_partition_bytes(reported_bytes: int | None, findings: Iterable[Finding]) -> int | None:
    """Returns the largest of `reported_bytes` and the partition sizes in `findings`.

    A node reports max_partition_size within one SSTable, so a measured partition may be larger.
    """
    partition_sizes = (
        f.evidence["bytes"] for f in findings if f.check in _SIZE_CHECKS and "bytes" in f.evidence
    )
    return max(
        (int(size.value) for size in partition_sizes if size.value > (reported_bytes or 0)),
        default=reported_bytes,
    )


def build_trend_point(
    now: float, ring: TokenBounds, table: TableProfile, findings: Iterable[Finding]
) -> TrendPoint:
    bitmaps = dict.fromkeys(("large", "hot", "tombstones", "other"), 0)
    for finding in findings:
        for bucket, _ in _iter_ring_buckets(ring, _get_finding_ranges(ring, finding)):
            bitmaps[_BITMAP_FIELD_BY_CHECK.get(finding.check, "other")] |= 1 << bucket
    scanned_bitmap = sum(
        1 << bucket
        for bucket, overlaps in groupby(
            _iter_ring_buckets(ring, sorted(table.scanned_ranges)), key=lambda overlap: overlap[0]
        )
        if 2 * RING_BUCKET_COUNT * sum(width for _, width in overlaps) >= ring[1] - ring[0]
    )
    return TrendPoint(
        int(now),
        table.disk_bytes,
        table.partition_count,
        table.max_partition_bytes,
        scanned_bitmap,
        **bitmaps,
    )


def _get_finding_ranges(ring: TokenBounds, finding: Finding) -> list[TokenBounds]:
    tokens = [example.token for example in finding.examples]
    if finding.token is not None:
        tokens.append(finding.token)
    elif finding.token_range:
        range_start, range_end = finding.token_range
        return (
            [(range_start, range_end)]
            if range_start < range_end
            else [(range_start, ring[1]), (ring[0], range_end)]
        )
    return [(token - 1, token) for token in tokens]


def _iter_ring_buckets(ring: TokenBounds, token_ranges: Iterable[TokenBounds]) -> Iterator[tuple[int, int]]:
    """Yields (bucket index, token count) for each overlap of one of `token_ranges` with a ring bucket."""
    origin, width = ring[0], -((ring[0] - ring[1]) // RING_BUCKET_COUNT)
    for range_start, range_end in token_ranges:
        start, end = max(range_start, origin) - origin, min(range_end, ring[1]) - origin
        while start < end:
            bucket = start // width
            stop = min(end, (bucket + 1) * width)
            yield bucket, stop - start
            start = stop
