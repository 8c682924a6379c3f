"""How fast a partition grows, and when it will exceed a size threshold."""

from statistics import median_high

from auditor.checks.context import CheckContext
from auditor.checks.partitions.state import PartitionState
from auditor.checks.partitions.stats import HISTORY_INTERVAL, Measure, PartitionStats
from auditor.checks.partitions.thresholds import SizeConfig
from auditor.report.models import SizePoint
from auditor.scan.partition_scan import MIN_GROWTH_PERIOD, RECENT_PERIOD
from auditor.units import DAY, HOUR

MIN_SETTLED_AGE = 2 * DAY  # a younger partition may be the first of a series of daily buckets
LIFETIME_TOLERANCE = 1.5


def is_growing(stats: PartitionStats) -> bool:
    """Return whether it was growing at its last scan. Time since then does not show that it stopped."""
    writes, now = stats.writes, stats.scanned_at or _get_counted_at(stats)
    if writes.grew_at and now - writes.grew_at < DAY:
        return True
    first, last = writes.first_write, writes.last_write
    if _get_observed_start(stats) or first is None or last is None or last - first < MIN_GROWTH_PERIOD:
        return False
    return now - last <= min(max(HOUR, (last - first) / 10), DAY)


def get_rows_per_day(stats: PartitionStats) -> float | None:
    """Return the growth rate from the row count history if that is long enough, else from write times."""
    if start := _get_observed_start(stats):
        return max(0, (stats.row_count - start.rows) * DAY / (_get_counted_at(stats) - start.time))
    return stats.writes.written_rows_per_day


def get_size_history(stats: PartitionStats) -> tuple[SizePoint, ...]:
    """Return the counts, preceded by the first write while the rate comes from write times."""
    writes, is_exact = stats.writes, stats.get_value(Measure.ROWS).is_exact
    if not _get_observed_start(stats) and writes.first_write and writes.written_rows_per_day and is_exact:
        return SizePoint(writes.first_write, 0, 0), *writes.sizes
    return writes.sizes


def get_seconds_to_threshold(
    context: CheckContext, stats: PartitionStats, config: SizeConfig
) -> float | None:
    """Return None if the partition is not growing, or will stop before it reaches a threshold."""
    rate, ratio = get_rows_per_day(stats), config.get_threshold_ratio(stats)
    if not (rate and ratio and is_growing(stats)):
        return None
    counted_at = _get_counted_at(stats)
    remaining_rows = stats.row_count / ratio - stats.row_count
    seconds = max(0, remaining_rows / rate * DAY - max(0, context.now - counted_at))
    starts = [stats.writes.first_write, *(size.time for size in stats.writes.sizes[:1])]
    age = counted_at - min(filter(None, starts), default=counted_at)
    lifetimes = context.table_state.get_or_create(PartitionState).lifetimes
    usual_lifetime = median_high(lifetimes) if len(lifetimes) > 1 else 0
    # The lifetime of other partitions says nothing about one that has already outlived them.
    lifetime = usual_lifetime if age <= LIFETIME_TOLERANCE * usual_lifetime else 0
    if not lifetime and age < min(MIN_SETTLED_AGE, seconds):
        return None
    ends = [end for end in (lifetime, stats.writes.ttl) if end]
    return None if ends and age + seconds > min(ends) else seconds


def _get_counted_at(stats: PartitionStats) -> float:
    return stats.get_value(Measure.ROWS).measured_at


def _get_observed_start(stats: PartitionStats) -> SizePoint | None:
    """Return the earliest recent count, if it is old enough to give a rate."""
    counted_at = _get_counted_at(stats)
    start = next((size for size in stats.writes.sizes if counted_at - size.time <= RECENT_PERIOD), None)
    is_exact = stats.get_value(Measure.ROWS).is_exact
    return start if start and is_exact and counted_at - start.time >= HISTORY_INTERVAL else None
