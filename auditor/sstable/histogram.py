"""Cassandra's per-SSTable partition histograms. A partition counts once for each SSTable that holds it."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat

Histogram = Sequence[int]  # the count in each bucket


def iter_buckets(histogram: Histogram) -> Iterator[tuple[int, int, int]]:
    """Yields the lower bound, upper bound and count of each non-empty bucket."""
    lower_bound, upper_bound = 0, 1
    for count in histogram:
        if count:
            yield lower_bound, upper_bound, count
        lower_bound, upper_bound = upper_bound + 1, max(upper_bound + 1, int(upper_bound * 1.2 + 0.5))


def sum_upper_bounds(histogram: Histogram) -> int:
    """Returns an upper bound on the sum of all values."""
    return sum(upper_bound * count for _, upper_bound, count in iter_buckets(histogram))


def get_max_lower_bound(histogram: Histogram) -> int:
    """Returns a lower bound on the largest value."""
    return max((lower_bound for lower_bound, _, _ in iter_buckets(histogram)), default=0)


def sum_largest_values(histogram: Histogram, sstable_count: int) -> int:
    """Returns an upper bound on the total of one partition that spans `sstable_count` SSTables."""
    descending = (
        repeat(upper_bound, count) for _, upper_bound, count in reversed(list(iter_buckets(histogram)))
    )
    return sum(islice(chain.from_iterable(descending), sstable_count))
