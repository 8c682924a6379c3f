"""Estimated partition counts per token range in the nodes' SSTables, including deleted partitions."""

from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from auditor.client.errors import ReadError
from auditor.client.requests import ClusterClient
from auditor.cql.text import quote_string
from auditor.model.compaction import MAX_COMPACTION_SSTABLES
from auditor.model.ring import Node
from auditor.model.tokens import TokenRange

MAX_PLAUSIBLE_PARTITION_COUNT = 10**13
INDEX_SAMPLING_INTERVAL = 128  # the granularity of an estimate, per SSTable


class SizeEstimate(NamedTuple):
    token_range: TokenRange
    partition_count: float
    mean_bytes: int

    def estimate_partition_count(self, token_range: TokenRange) -> float:
        # Every SSTable adds at least one to every range.
        return (
            max(0, self.partition_count - MAX_COMPACTION_SSTABLES)
            * token_range.count_overlap(self.token_range)
            / self.token_range.width
        )


def read_size_estimates(client: ClusterClient, node: Node, keyspace: str) -> dict[str, list[SizeEstimate]]:
    """Returns the estimates by table. A node covers only its primary ranges, so they sum across nodes."""
    full_range, estimates = client.ring.partitioner.full_range, defaultdict[str, list[SizeEstimate]](list)
    for table, start, end, count, mean in _read_estimate_rows(client, node, keyspace):
        start_token, end_token = int(start), int(end)
        token_ranges = (
            [TokenRange(start_token, end_token)]
            if start_token < end_token
            else [TokenRange(start_token, full_range.end), TokenRange(full_range.start, end_token)]
        )
        width = sum(token_range.width for token_range in token_ranges)
        if 0 < (count or 0) < MAX_PLAUSIBLE_PARTITION_COUNT:
            estimates[table] += [
                SizeEstimate(subrange, count * subrange.width / width, mean or 0)
                for subrange in token_ranges
                if subrange.width
            ]
    return estimates


def _read_estimate_rows(
    client: ClusterClient, node: Node, keyspace: str
) -> list[tuple[str, str, str, int, int]]:
    columns = "table_name, range_start, range_end, partitions_count, mean_partition_size"
    where = f"WHERE keyspace_name = {quote_string(keyspace)}"
    with suppress(ReadError):
        rows = client.iter_system_rows(
            node, f"SELECT {columns}, range_type FROM system.table_estimates {where}"
        )
        return [row[:5] for row in rows if row[5] == "local_primary"]
    with suppress(ReadError):  # before 4.0
        return list(client.iter_system_rows(node, f"SELECT {columns} FROM system.size_estimates {where}"))
    return []
