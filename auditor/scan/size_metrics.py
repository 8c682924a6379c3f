"""Collects what the nodes report about the size of one table, as input to the request limit."""

import asyncio
import math
from collections.abc import Iterable, Sequence
from typing import TypeVar

from auditor.clock import get_loop_time
from auditor.model.compaction import (
    LEVELED,
    MAX_COMPACTION_SSTABLES,
    UNIFIED,
    is_disabled_in_schema,
    uses_strategy,
)
from auditor.model.ring import Node
from auditor.model.schema import Table
from auditor.model.tokens import TokenRange
from auditor.reasons.base import Reason
from auditor.scan.request_limits import RangeSizeInfo
from auditor.sources.metrics import NodeLimits, TableMetrics, get_size_lower_bound
from auditor.sources.partition_sizes import SSTablePartitionSizes
from auditor.sources.poller import MetricsPoller
from auditor.sources.size_estimates import SizeEstimate
from auditor.sources.sstable_metrics import SSTableMetrics, SSTableMetricsReader
from auditor.sstable.histogram import sum_largest_values, sum_upper_bounds
from auditor.units import MIB, MINUTE

N = TypeVar("N", int, float)

MIN_LISTED_BYTES = MIB // 4  # the agent lists every partition from this size
MIN_PARTITION_DISK_BYTES = 8  # in the partition index and the bloom filter, which are not compressed
REFRESH_INTERVAL = MINUTE


class TableSizeMetrics:
    """Loads and caches the size metrics of one table in one cycle. No user row is read."""

    def __init__(self, table: Table, poller: MetricsPoller) -> None:
        self._table, self._poller = table, poller
        self._ring = poller.client.ring
        self._placement = self._ring.get_placement(table.replication)
        self.sstable_metrics: dict[Node, SSTableMetrics] = {}  # of the local replicas
        self.estimates: list[SizeEstimate] = []  # of one replica
        self.min_listed_bytes = MIN_LISTED_BYTES
        self._sstable_sizes: SSTablePartitionSizes | None = None
        self._load_task: asyncio.Task[None] | None = None
        self._loaded_for, self._loaded_at, self._deadline = TableMetrics(), 0.0, 0.0
        self._cached_for: TableMetrics | None = None
        self._cache: dict[tuple[Node, ...], RangeSizeInfo] = {}
        self._sizes_are_current = False

    @property
    def sstable_sizes(self) -> SSTablePartitionSizes | None:
        """The sizes from the SSTable indexes, unless a node has since reported a larger partition."""
        self._validate_cache()
        return self._sstable_sizes if self._sizes_are_current else None

    @sstable_sizes.setter
    def sstable_sizes(self, sizes: SSTablePartitionSizes | None) -> None:
        self._sstable_sizes, self._cached_for = sizes, None

    async def refresh(self, timeout: float) -> None:
        """Load the metrics if the table's SSTables have changed. One load is awaited for `timeout` seconds."""
        now = get_loop_time()
        if not self._load_task or (self._load_task.done() and self._has_changed(now)):
            self._loaded_for, self._loaded_at, self._deadline = self._get_table_metrics(), now, now + timeout
            self._load_task = asyncio.create_task(self._load_metrics())
        if not self._load_task.done() and now < self._deadline:
            await asyncio.wait(
                [self._load_task], timeout=None if timeout == math.inf else self._deadline - now
            )
        if self._load_task.done():
            self._load_task.result()  # re-raises the task's exception

    def get_range_info(self, token_range: TokenRange, replicas: Sequence[Node]) -> RangeSizeInfo:
        """Return the worst case over `replicas`, since any of them may serve a read."""
        sizes = self.sstable_sizes
        if (key := tuple(replicas)) not in self._cache:
            self._cache[key] = self._combine_replicas(replicas)
        info = self._cache[key]
        if not (sizes and sizes.is_range_covered(token_range)):
            return info
        counts = (
            sstable_metrics.sstable_stats.sstables
            if (sstable_metrics := self.sstable_metrics.get(n)) and sstable_metrics.sstable_stats
            else None
            for n in replicas
        )
        partition_bytes = sizes.get_max_size(token_range)
        max_partition_size = min(partition_bytes, _get_max([info.max_partition_size]) or partition_bytes)
        return info._replace(
            max_partition_size=max_partition_size,
            partition_bytes=partition_bytes,
            sstables_per_key=_get_max(counts),
        )

    def get_agent_reason(self) -> Reason | None:
        """Return why a configured agent gave no sizes in this cycle, if one did not."""
        reader, nodes = (
            SSTableMetricsReader(self._poller),
            self._ring.local_nodes if self._poller.agent else (),
        )
        return next(filter(None, (reader.get_agent_reason(self._table, node) for node in nodes)), None)

    def _get_table_metrics(self) -> TableMetrics:
        return self._poller.get_table_metrics(self._table.full_name)

    def _has_changed(self, now: float) -> bool:
        old, new = self._loaded_for.totals, self._get_table_metrics().totals
        if not (old and new):
            return old != new
        return new.max_partition_size > old.max_partition_size or (
            new.disk_bytes != old.disk_bytes and now - self._loaded_at > REFRESH_INTERVAL
        )

    def _validate_cache(self) -> None:
        if self._cached_for is not (table_metrics := self._get_table_metrics()):
            self._cached_for, self._cache = table_metrics, {}
            reported = {node: stats.max_partition_size for node, stats in table_metrics.stats.items()}
            sizes = self._sstable_sizes
            self._sizes_are_current = bool(sizes and sizes.matches_node_metrics(reported, self._placement))

    async def _load_metrics(self) -> None:
        poller, reader = self._poller, SSTableMetricsReader(self._poller)
        replicas = [node for node in self._ring.local_nodes if node in self._placement.range_indexes_by_node]
        reachable = [node for node in replicas if node in poller.reachable_nodes]

        async def load_node_metrics(node: Node) -> None:
            self.sstable_metrics[node], self._cached_for = (
                await reader.read_sstable_metrics(self._table, node),
                None,
            )

        # Tokens are random, so one node's estimates give the density of the whole ring.
        self.estimates[:], self._cached_for = (
            await poller.fetch_size_estimates(self._table, reachable[:1]),
            None,
        )
        await asyncio.gather(*map(load_node_metrics, reachable))
        if poller.agent and (sizes := await self._read_agents(reader, reachable)):
            self.sstable_sizes = sizes

    async def _read_agents(
        self, reader: SSTableMetricsReader, nodes: Sequence[Node]
    ) -> SSTablePartitionSizes | None:
        table_metrics, placement = self._get_table_metrics(), self._placement
        sizes = SSTablePartitionSizes(table_metrics.polled_at, self.min_listed_bytes, table_metrics.totals)
        replies = await asyncio.gather(
            *(reader.read_partition_sizes(self._table, node, self.min_listed_bytes) for node in nodes)
        )
        replies_by_node = {node: reply for node, reply in zip(nodes, replies, strict=True) if reply}
        for node, reply in replies_by_node.items():
            # A node keeps the ranges that it has lost until it is cleaned up.
            sizes.merge_sizes(
                {p.token: p.bytes for p in reply.partitions if node in placement.get_replicas(p.token)},
                reply.floor,
            )
        for token_range, owners in (
            zip(placement.token_ranges, placement.replica_sets, strict=True) if replies_by_node else ()
        ):
            if all(node in replies_by_node for node in owners if node.datacenter == self._ring.datacenter):
                sizes.covered_ranges.add(token_range)
        return sizes if replies_by_node else None

    def _combine_replicas(self, replicas: Sequence[Node]) -> RangeSizeInfo:
        unreachable = self._get_table_metrics().unreachable_nodes
        infos = [self._get_node_info(node) for node in replicas if node not in unreachable]
        if not infos:
            return RangeSizeInfo()
        heaps = [info.heap_bytes or 0 for info in infos]
        return RangeSizeInfo._make(map(_get_max, zip(*infos, strict=True)))._replace(
            heap_bytes=min(heaps) or None
        )

    def _get_node_info(self, node: Node) -> RangeSizeInfo:
        table_metrics, owned_tokens = self._get_table_metrics(), self._placement.count_owned_tokens(node)
        limits, stats = table_metrics.node_limits.get(node, NodeLimits()), table_metrics.stats.get(node)
        info = RangeSizeInfo(limits.heap_bytes, limits.max_mutation_bytes)
        if stats:
            info = info._replace(
                max_partition_size=stats.max_partition_size,
                disk_bytes=stats.disk_bytes,
                disk_bytes_per_token=stats.disk_bytes / owned_tokens,
                partitions_per_token=self._estimate_partitions_per_token(stats.disk_bytes / owned_tokens),
            )
        sstable_metrics = self.sstable_metrics.get(node, SSTableMetrics())
        if not (sstable_stats := sstable_metrics.sstable_stats):
            return info
        max_partition_size = sum_largest_values(sstable_stats.sizes, 1)
        if (
            stats and get_size_lower_bound(stats.max_partition_size) > max_partition_size
        ):  # flushed since they were read
            return info
        sstable_count = self._get_sstables_per_key(sstable_metrics, sstable_stats.sstables)
        return info._replace(
            max_partition_size=max_partition_size,
            sstables_per_key=sstable_count,
            partition_bytes=sum_largest_values(sstable_stats.sizes, sstable_count),
            partition_cells=sum_largest_values(sstable_stats.cells, sstable_count),
            stored_bytes_per_token=sum_upper_bounds(sstable_stats.sizes) / owned_tokens,
            partitions_per_token=sum(sstable_stats.sizes) / owned_tokens,
        )

    def _get_sstables_per_key(self, sstable_metrics: SSTableMetrics, sstable_count: int) -> int:
        metrics, table = sstable_metrics.metrics, self._table
        if metrics and metrics.overlapping_sstables is not None:
            return metrics.overlapping_sstables
        if uses_strategy(table, LEVELED, UNIFIED) and not (
            is_disabled_in_schema(table) or (metrics and metrics.is_compaction_disabled)
        ):
            return min(sstable_count, MAX_COMPACTION_SSTABLES)  # the SSTables of one level do not overlap
        return sstable_count

    def _estimate_partitions_per_token(self, disk_bytes_per_token: float) -> float:
        """Size estimates are up to five minutes old, so the current disk usage may raise them."""
        count = sum(estimate.partition_count for estimate in self.estimates)
        if not count:
            return disk_bytes_per_token / MIN_PARTITION_DISK_BYTES
        mean_bytes = (
            sum(estimate.partition_count * estimate.mean_bytes for estimate in self.estimates) / count
        )
        density = count / sum(estimate.token_range.width for estimate in self.estimates)
        return max(density, disk_bytes_per_token / max(mean_bytes, MIN_PARTITION_DISK_BYTES))


def _get_max(values: Iterable[N | None]) -> N | None:
    """Return None if any value is unknown."""
    listed = list(values)
    known = [value for value in listed if value is not None]
    return max(known) if known and len(known) == len(listed) else None
