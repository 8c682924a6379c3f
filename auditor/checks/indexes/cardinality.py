"""Estimates an index's distinct values and most frequent value from a share of the ring.

A token range is a random sample of *partitions*, so repeats are counted by partition and not by row.
A value that fills one wide partition then counts as seen once, which is what it is.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from math import inf, sqrt

from auditor.checks.statistics import (
    Z_SCORE_95_ONE_SIDED,
    Z_SCORE_99,
    ConfidenceInterval,
    estimate_poisson_mean,
    get_bonferroni_z_score,
)
from auditor.model.ring import Node
from auditor.model.schema import Index
from auditor.sources.metrics import TableMetricTotals

COLLECTOR_NAME = "indexes"
MAX_TRACKED_VALUES = 2**16
MIN_TRACKED_VALUES_PER_NODE = 2**10
MIN_PARTITIONS = 30
TRUNCATED_COVERAGE = 0.999  # the maximum coverage if a partition was not read to its end


@dataclass
class CardinalityEstimate:
    time: float
    coverage: float
    rows_sampled: int
    table_rows: ConfidenceInterval
    distinct_values: ConfidenceInterval
    rows_per_value: ConfidenceInterval
    top_value_rows: ConfidenceInterval  # index entries of the most frequent value
    top_value_share: float
    target: str = ""  # what was indexed; a name can be used again for another column
    top_value_rows_on_node: ConfidenceInterval | None = (
        None  # the most entries that one value has on one local node
    )
    is_upper_bounded: bool = False  # False if unread rows may exceed the intervals, so that no check can pass


@dataclass
class IndexState:
    indexes: dict[str, CardinalityEstimate] = field(default_factory=dict)  # by name
    scanned_bytes: int = 0  # bytes that the last sample cost
    table_totals: TableMetricTotals | None = None  # the table's, at the time


def format_index_target(index: Index) -> str:
    return f"{index.target_type}({index.column.name})" if index.column else ""


class FrequentValues:
    """Counts the most frequent values in bounded memory. A count is at most `undercount` too low."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._counts, self.undercount = capacity, Counter[int](), 0

    @property
    def max_count(self) -> int:
        return max(self._counts.values(), default=0)

    def add_values(self, values: Iterable[int]) -> None:
        self._counts.update(values)
        if len(self._counts) > self._capacity:
            cutoff = sorted(self._counts.values())[-self._capacity // 4]
            self.undercount += cutoff
            self._counts = Counter({value: n for value, n in self._counts.items() if n > cutoff})


class ValueSample:
    """Takes 64-bit hashes of values, in bounded memory.

    When it is full it keeps only the hashes below a ceiling. Those values are a fair sample of all values,
    and their counts stay exact, so batches can be added in any order.
    """

    def __init__(
        self, once_per_partition: bool = False, ownership: Mapping[Node, float] | None = None
    ) -> None:
        """`ownership` is each local node's share of the ring. Without it, one node holds every row."""
        self.row_count = self.entry_count = self.partition_count = 0
        self._once_per_partition = once_per_partition  # how a static column is indexed
        self._sum_squared_sizes = 0
        self._hash_upper_bound = 2**64
        self._partition_counts_by_value: Counter[int] = Counter()
        self._frequent_values = FrequentValues(MAX_TRACKED_VALUES)
        self._ownership_shares = list(ownership.values()) if ownership else [1.0]
        node_capacity = max(MIN_TRACKED_VALUES_PER_NODE, MAX_TRACKED_VALUES // len(self._ownership_shares))
        self._frequent_by_node = {
            node: FrequentValues(node_capacity)
            for node in (ownership if ownership and max(self._ownership_shares) < 1 else ())
        }

    def add_partitions(
        self, partitions: Sequence[Sequence[int]], sizes: Sequence[int], replicas: Iterable[Node] = ()
    ) -> None:
        """Each partition is the hashes of its indexed values; `sizes` are their row counts."""
        self.partition_count += len(sizes)
        self.row_count += sum(sizes)
        self._sum_squared_sizes += sum(size * size for size in sizes)
        self.entry_count += sum(map(len, partitions))
        distinct = list(chain.from_iterable(map(set, partitions)))
        self._partition_counts_by_value.update(filter(self._hash_upper_bound.__gt__, distinct))
        while len(self._partition_counts_by_value) > MAX_TRACKED_VALUES:
            self._hash_upper_bound //= 2
            self._partition_counts_by_value = Counter(
                {v: n for v, n in self._partition_counts_by_value.items() if v < self._hash_upper_bound}
            )
        entries = distinct if self._once_per_partition else list(chain.from_iterable(partitions))
        self._frequent_values.add_values(entries)
        for node in self._frequent_by_node.keys() & replicas:
            self._frequent_by_node[node].add_values(entries)

    def estimate_cardinality(
        self, coverage: float, now: float, max_partition_rows: float = inf
    ) -> CardinalityEstimate:
        """`max_partition_rows` must hold for the partitions outside the sample too."""
        is_upper_bounded = coverage == 1 or max_partition_rows < inf
        # Rows enter the sample a partition at a time, so a count is as noisy as that many partitions.
        mean_rows = max(1, self._sum_squared_sizes / max(self.row_count, 1))
        max_rows = max(mean_rows, max_partition_rows) if max_partition_rows < inf else mean_rows
        # The further rows of the longest partitions that a sample of this coverage can miss altogether.
        missed_rows = estimate_poisson_mean(0, Z_SCORE_95_ONE_SIDED).high * (max_rows - 1) * (1 - coverage)
        retained_fraction = self._hash_upper_bound / 2**64
        relative_error = Z_SCORE_99 * sqrt(self._sum_squared_sizes * (1 - coverage)) / max(self.row_count, 1)
        if coverage < 1 and self.partition_count < MIN_PARTITIONS:
            relative_error = max(relative_error, 1)
        rows = ConfidenceInterval(
            self.row_count,
            max(self.row_count * coverage, self.row_count * (1 - relative_error)),
            self.row_count * (1 + relative_error) + missed_rows,
        )
        entries = self.entry_count / coverage
        distinct = self._estimate_distinct_values(coverage, retained_fraction)
        distinct = distinct._replace(high=distinct.high + missed_rows / coverage)
        per_value = ConfidenceInterval(
            *(max(1, entries / max(d, 1)) for d in (distinct.value, distinct.high, distinct.low))
        )
        low_unit, high_unit = (1, 1) if self._once_per_partition else (mean_rows, max_rows)
        top_value_rows = self._estimate_top_value_rows(
            coverage, len(self._partition_counts_by_value) / retained_fraction, low_unit, high_unit
        )
        entry_count = self.partition_count if self._once_per_partition else self.entry_count
        return CardinalityEstimate(
            now,
            coverage,
            self.row_count,
            rows.scale_by(1 / coverage),
            distinct,
            per_value,
            top_value_rows,
            self._frequent_values.max_count / max(entry_count, 1),
            top_value_rows_on_node=self._estimate_top_value_rows_on_node(top_value_rows, coverage, high_unit),
            is_upper_bounded=is_upper_bounded,
        )

    def _estimate_distinct_values(self, coverage: float, retained_fraction: float) -> ConfidenceInterval:
        distinct_count = len(self._partition_counts_by_value)
        frequencies = Counter(self._partition_counts_by_value.values())
        singletons, doubletons, tripletons = (frequencies[times] for times in (1, 2, 3))
        odds = (1 - coverage) / coverage

        def estimate_total(pairs: float) -> float:
            """Chao's estimate for sampling without replacement: accurate if values are equally frequent."""
            return distinct_count + (
                singletons * singletons * odds / (2 * pairs * odds + singletons) if singletons else 0
            )

        pairs, triples = estimate_poisson_mean(doubletons), estimate_poisson_mean(tripletons)
        value, all_unique = estimate_total(doubletons), distinct_count + singletons * odds
        # Chao's estimate with replacement, which allows for counts that differ by chance.
        high = (
            min(all_unique, distinct_count + singletons * singletons / (2 * pairs.low))
            if pairs.low > 0
            else all_unique
        )
        # Repeating values give at least 2·doubletons²/(3·tripletons) singletons. Any others may be unique.
        explained = (
            2
            * estimate_poisson_mean(doubletons, Z_SCORE_95_ONE_SIDED).low ** 2
            / (3 * estimate_poisson_mean(tripletons, Z_SCORE_95_ONE_SIDED).high)
        )
        high = min(all_unique, high + max(0, singletons - explained) * odds)
        is_skewed = triples.low > 0 and singletons > 2 * pairs.high**2 / (3 * triples.low)
        if is_skewed or (distinct_count > singletons and doubletons < 5):
            value = sqrt(value * high)
        error = Z_SCORE_99 * sqrt((1 - retained_fraction) / max(distinct_count, 1))
        return ConfidenceInterval(
            value, estimate_total(pairs.high) * (1 - error), high * (1 + error)
        ).scale_by(1 / retained_fraction)

    def _estimate_top_value_rows(
        self, coverage: float, distinct_count: float, low_unit: float, high_unit: float
    ) -> ConfidenceInterval:
        """The units are the entries that one partition adds to a value, for each end of the interval."""
        top, correction = self._frequent_values.max_count, sqrt(1 - coverage)
        low = (
            estimate_poisson_mean(top / low_unit, get_bonferroni_z_score(distinct_count) * correction).low
            * low_unit
        )
        high = (
            estimate_poisson_mean(top / high_unit, Z_SCORE_95_ONE_SIDED * correction).high * high_unit
            + self._frequent_values.undercount
        )
        return ConfidenceInterval(top / coverage, max(top, low / coverage), high / coverage)

    def _estimate_top_value_rows_on_node(
        self, top_value_rows: ConfidenceInterval, coverage: float, unit: float
    ) -> ConfidenceInterval:
        """Estimates the most entries of one value on one node.

        A value in few partitions is not spread evenly, so the sampled entries are counted by replica.
        """
        if not self._frequent_by_node:
            return top_value_rows
        max_count = max(values.max_count for values in self._frequent_by_node.values())
        if coverage == 1:
            high = max(values.max_count + values.undercount for values in self._frequent_by_node.values())
            return ConfidenceInterval(max_count, max_count, max(max_count, min(high, top_value_rows.high)))
        expected = top_value_rows.scale_by(max(self._ownership_shares))
        high_estimate = (
            estimate_poisson_mean(
                expected.high / unit, get_bonferroni_z_score(len(self._ownership_shares))
            ).high
            * unit
        )
        low = top_value_rows.low * sum(self._ownership_shares) / len(self._ownership_shares)
        return ConfidenceInterval(
            *(max(max_count, n) for n in (expected.value, low, min(high_estimate, top_value_rows.high)))
        )
