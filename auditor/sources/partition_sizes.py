"""Partition sizes from a table's SSTable indexes. They include deleted data and exclude memtables."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from auditor.client.requests import SystemQuery
from auditor.cql import cells
from auditor.cql.cells import Row
from auditor.model.ring import Node, ReplicaPlacement
from auditor.model.schema import Table
from auditor.model.tokens import TokenRange, TokenRangeSet
from auditor.sources.metrics import TableMetricTotals, get_size_lower_bound

PARTITION_STATISTICS_TABLE = "system_views.partition_key_statistics"
PARTITION_STATISTICS_PROBE = f"SELECT token_value FROM {PARTITION_STATISTICS_TABLE} WHERE keyspace_name = 'system_schema' AND table_name = 'keyspaces' LIMIT 1"
MAX_LISTED_PARTITIONS = 1000


@dataclass
class SSTablePartitionSizes:
    measured_at: float
    complete_above_bytes: int  # `sizes` has every partition of this size or more in `covered_ranges`
    totals: TableMetricTotals | None = None  # the table's totals at `measured_at`
    sizes: dict[int, int] = field(default_factory=dict)  # by token, summed over one replica's SSTables
    covered_ranges: TokenRangeSet = field(default_factory=TokenRangeSet)
    scanned_bytes: int = 0

    def merge_sizes(self, sizes: Mapping[int, int], complete_above_bytes: int = 0) -> None:
        merged = self.sizes | {token: max(size, self.sizes.get(token, 0)) for token, size in sizes.items()}
        ranked = sorted(merged.items(), key=lambda item: -item[1])
        self.complete_above_bytes = max(
            self.complete_above_bytes,
            complete_above_bytes,
            *(size + 1 for _, size in ranked[MAX_LISTED_PARTITIONS:][:1]),
        )
        self.sizes = dict(ranked[:MAX_LISTED_PARTITIONS])
        vars(self).pop("_tokens", None)

    def matches_node_metrics(
        self, max_partition_sizes: Mapping[Node, int], placement: ReplicaPlacement
    ) -> bool:
        """Return whether no node whose ranges are all covered reports a larger partition than is listed."""
        largest: dict[Node, int] = {}
        for token, size in reversed(self.sizes.items()):
            largest |= dict.fromkeys(placement.get_replicas(token), size)
        return all(
            get_size_lower_bound(size) <= largest.get(node, self.complete_above_bytes)
            or not all(
                self.is_range_covered(placement.token_ranges[index])
                for index in placement.range_indexes_by_node.get(node, ())
            )
            for node, size in max_partition_sizes.items()
        )

    def is_range_covered(self, token_range: TokenRange) -> bool:
        return not any(self.covered_ranges.iter_gaps(token_range))

    def get_first_subrange(self, token_range: TokenRange, size_threshold: int) -> TokenRange:
        """Returns a prefix of `token_range`: one partition above `size_threshold`, or a range with none."""
        token = next(
            (token for token in self.iter_listed_tokens(token_range) if self.sizes[token] > size_threshold),
            None,
        )
        return (
            token_range
            if token is None
            else TokenRange(token_range.start, token - (token - 1 > token_range.start))
        )

    def get_max_size(self, token_range: TokenRange) -> int:
        return max(
            map(self.sizes.__getitem__, self.iter_listed_tokens(token_range)),
            default=self.complete_above_bytes,
        )

    @cached_property
    def _tokens(self) -> list[int]:
        return sorted(self.sizes)

    def iter_listed_tokens(self, token_range: TokenRange) -> Iterator[int]:
        tokens = self._tokens
        return map(
            tokens.__getitem__,
            range(bisect_right(tokens, token_range.start), bisect_right(tokens, token_range.end)),
        )


def build_partition_statistics_query(
    table: Table, token_range: TokenRange, min_size: int
) -> SystemQuery[dict[int, int]]:
    """Builds the query for Cassandra 6.0+. It never selects the column `key`.

    The node scans every index entry in `token_range`.
    """
    return SystemQuery(
        f"SELECT token_value, size_estimate FROM {PARTITION_STATISTICS_TABLE} WHERE keyspace_name = ? AND table_name = ? "
        f"AND token_value > {token_range.start} AND token_value <= {token_range.end} AND size_estimate >= {min_size} ALLOW FILTERING",
        _parse_partition_sizes,
        (table.keyspace.encode(), table.name.encode()),
        MAX_LISTED_PARTITIONS,
    )


def _parse_partition_sizes(rows: list[Row]) -> dict[int, int]:
    return {cells.decode_integer(token or b""): cells.decode_integer(size or b"") for token, size in rows}
