"""Computes the coordinates of the page's three charts. The SVG elements are in charts.html."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from auditor.report.models import Finding, MeasuredValue, SizePoint
from auditor.units import DAY, format_percentage

LEFT, RIGHT, TOP, BOTTOM = 8, 312, 22, 112  # the plot area, in a 320 by 132 viewBox
_RING_STEP_DEGREES = 10  # closer arcs are merged, so that any set of ranges takes a few hundred bytes
_MIN_ARC_DEGREES = 3  # keeps a finding's token range visible however narrow it is
_MIN_BUCKETS = 10
_LOG_TICK_LABELS = ("1", "10", "100", "1k", "10k", "100k", "1M", "10M", "100M", "1B")


class RingMarker(NamedTuple):
    finding: Finding
    start: float  # degrees, clockwise from the top
    length: float = 0  # 0 for a single token


class RingChart(NamedTuple):
    coverage_label: str
    dash_array: str  # a stroke-dasharray for a circle of length 360
    markers: list[RingMarker]


class HistogramBar(NamedTuple):
    x: float
    height: float
    partitions: int
    min_rows: int


class DistributionChart(NamedTuple):
    bars: list[HistogramBar]
    bar_width: float
    ticks: list[tuple[float, str]]
    limit_x: float | None
    finding_markers: list[tuple[float, Finding]]


class GrowthChart(NamedTuple):
    measure: str
    points: list[tuple[float, float]]
    first: SizePoint
    last: SizePoint
    limit: float | None
    limit_y: float | None
    days_left: float | None


def build_ring_chart(
    tokens: tuple[int, int], scanned_ranges: Sequence[tuple[int, int]], findings: Iterable[Finding]
) -> RingChart:
    origin, width = tokens[0], tokens[1] - tokens[0]

    def compute_angle(token: int) -> float:
        return 360 * (token - origin) / width

    markers = []
    for finding in findings:
        if finding.token is not None:
            markers.append(RingMarker(finding, round(compute_angle(finding.token), 1)))
        elif finding.token_range:
            start, end = map(compute_angle, finding.token_range)
            length = end - start if end >= start else end - start + 360
            markers.append(RingMarker(finding, round(start, 1), round(max(length, _MIN_ARC_DEGREES), 1)))
        markers += [
            RingMarker(finding, round(compute_angle(example.token), 1)) for example in finding.examples
        ]
    covered = sum(range_end - range_start for range_start, range_end in scanned_ranges)
    # A float would round a few missing tokens away.
    share = 1 if covered >= width else min(covered / width, 0.9999)
    text = "<0.1%" if 0 < share < 0.001 else format_percentage(share)
    return RingChart(
        text,
        _format_dash_array(
            (compute_angle(range_start), compute_angle(range_end))
            for range_start, range_end in sorted(scanned_ranges)
        ),
        markers,
    )


def _format_dash_array(arcs: Iterable[tuple[float, float]]) -> str:
    """Returns the stroke-dasharray of `arcs`.

    Arcs that start within `_RING_STEP_DEGREES` are merged by adding their lengths, which preserves the total.
    """
    ends = [0.0, 0.0]
    for start, end in arcs:
        if start - ends[-2] < _RING_STEP_DEGREES:
            ends[-1] += end - start
        else:
            ends += [start, end]
    rounded = [round(end, 1) for end in [*ends, 361]]
    return " ".join(f"{max(after - before, 0):.4g}" for before, after in pairwise(rounded))


def build_distribution_chart(counts: Sequence[int], findings: Iterable[Finding]) -> DistributionChart | None:
    """Returns the histogram of rows per partition, or None if `counts` is all zero.

    Both axes are logarithmic, so that one large partition is visible beside a million small ones.
    """
    if not any(counts):
        return None
    row_findings = [
        (finding.evidence["rows"], finding) for finding in findings if is_partition_size_finding(finding)
    ]
    limit = next((rows.limit for rows, _ in row_findings if rows.limit), None)
    largest = max([limit or 1, *(rows.value for rows, _ in row_findings)])
    bucket_count = max(len(counts), int(largest).bit_length(), _MIN_BUCKETS) + 1
    step = (RIGHT - LEFT) / bucket_count

    def compute_x(rows: float) -> float:
        return round(LEFT + step * math.log2(max(rows, 1)), 1)

    scale = (BOTTOM - TOP) / math.log(2 * max(counts))
    return DistributionChart(
        [
            HistogramBar(compute_x(2**exponent), round(scale * math.log(2 * count), 1), count, 2**exponent)
            for exponent, count in enumerate(counts)
            if count
        ],
        round(step - 2, 1),
        [
            (compute_x(10**power), text)
            for power, text in enumerate(_LOG_TICK_LABELS)
            if compute_x(10**power) < RIGHT - 8
        ],
        compute_x(limit) if limit else None,
        [(compute_x(rows.value), finding) for rows, finding in row_findings],
    )


def is_partition_size_finding(finding: Finding) -> bool:
    return finding.check in ("large-partition", "growing-partition") and "rows" in finding.evidence


def build_growth_chart(finding: Finding) -> GrowthChart | None:
    history = sorted(finding.history)
    if not history or history[0].time == history[-1].time:
        return None
    first, last = history[0], history[-1]
    days_left = finding.evidence["days_to_limit"].value if "days_to_limit" in finding.evidence else None
    duration = last.time - first.time + (days_left or 0) * DAY
    limits = {name: finding.evidence.get(name, MeasuredValue(0)).limit for name in ("rows", "bytes")}

    def project_limit_ratio(name: str) -> float:
        start, end = getattr(first, name), getattr(last, name)
        return float(start + (end - start) * duration / (last.time - first.time)) / (limits[name] or math.inf)

    measure = max(limits, key=project_limit_ratio)
    limit = limits[measure]
    highest = max(limit or 1, *(getattr(size, measure) for size in history))

    def compute_y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * value / highest, 1)

    # Keep the latest point for each x coordinate.
    points = {
        float(round(LEFT + (RIGHT - LEFT) * (size.time - first.time) / duration)): compute_y(
            getattr(size, measure)
        )
        for size in history
    }
    return GrowthChart(
        measure, list(points.items()), first, last, limit, compute_y(limit) if limit else None, days_left
    )
