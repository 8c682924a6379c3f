"""Partition statistics from the SSTable indexes, through the agents or Cassandra 6.0. No row is read.

A partition's stored size bounds its rows, bytes and cells from above. It includes dead data and omits memtables.
"""

from auditor.checks.context import CheckContext
from auditor.checks.partitions.coverage import CoverageProof
from auditor.checks.partitions.source import ScanResult
from auditor.checks.partitions.stats import BoundedValue, Measure, MeasureThresholds, PartitionStats
from auditor.client.errors import ReadError
from auditor.model.schema import Table
from auditor.model.storage import estimate_min_row_bytes
from auditor.model.tokens import TokenRange
from auditor.scan.rate_limiter import ROW_SECONDS
from auditor.scan.reader import Reader
from auditor.scan.split_queue import Split
from auditor.sources.partition_sizes import SSTablePartitionSizes, build_partition_statistics_query

INITIAL_RING_SHARE = 2**-16  # of the first query of partition_key_statistics
TARGET_QUERY_SECONDS = 0.02
INDEX_ENTRY_BYTES = 30


class SSTableSource:
    def __init__(
        self, context: CheckContext, sizes: SSTablePartitionSizes, thresholds: MeasureThresholds
    ) -> None:
        self._context, self._sizes, self._thresholds = context, sizes, thresholds
        self._min_bytes = get_min_stored_bytes(context.table, thresholds)

    async def scan_partition(self, token: int) -> ScanResult:
        return await self.scan_range(Split(TokenRange.from_token(token), 0, 0, token - 1))

    async def scan_range(self, split: Split) -> ScanResult:
        sizes, token_range = self._sizes, split.token_range
        split.advance(token_range.end, 0)
        if not sizes.is_range_covered(token_range):
            return ScanResult(
                token_range,
                {},
                [self._create_stats(token, {}) for token in sizes.iter_listed_tokens(token_range)],
            )
        times = {measure: self._get_verified_at(size) for measure, size in self._min_bytes.items()}
        known_times = {measure: time for measure, time in times.items() if time}
        proofs = {
            measure: CoverageProof(
                self._context.cycle_started_at, time, self._thresholds[measure], "sstables"
            )
            for measure, time in known_times.items()
            if sizes.complete_above_bytes <= self._min_bytes[measure]
        }
        partitions = [
            self._create_stats(token, known_times) for token in sizes.iter_listed_tokens(token_range)
        ]
        return ScanResult(token_range, proofs, partitions)

    def _create_stats(self, token: int, times: dict[Measure, float]) -> PartitionStats:
        stored_bytes, row_bytes = self._sizes.sizes[token], estimate_min_row_bytes(self._context.table)
        values = {
            measure: BoundedValue(
                0, stored_bytes // (row_bytes if measure is Measure.ROWS else 1), "sstables", time
            )
            for measure, time in times.items()
        }
        return PartitionStats(token, values, stored_bytes=stored_bytes)

    def _get_verified_at(self, min_bytes: int) -> float | None:
        """Return the time up to which the SSTables show every partition of `min_bytes`, or None if never."""
        context = self._context
        times = [
            context.cycle_started_at
            if self._sizes.totals == context.table_metrics.totals
            else self._sizes.measured_at
        ]
        for node in context.local_replicas:
            local, stats = context.get_sstable_metrics(node), context.table_metrics.stats.get(node)
            if (stats and not stats.writes) or (local.metrics and local.metrics.memtable_bytes < min_bytes):
                continue
            if local.metrics or not (local.contents and local.contents.files.sstables):
                return None
            times.append(local.contents.flushed)
        return min(*times, context.cycle_started_at)


def get_min_stored_bytes(table: Table, thresholds: MeasureThresholds) -> dict[Measure, int]:
    """Return the least stored size of a partition that exceeds each threshold that a size can rule out."""
    scales = {Measure.ROWS: estimate_min_row_bytes(table), Measure.BYTES: 1, Measure.CELL_BYTES: 1}
    return {
        measure: thresholds[measure] * scale for measure, scale in scales.items() if measure in thresholds
    }


async def read_partition_key_statistics(
    reader: Reader, sizes: SSTablePartitionSizes, token_ranges: list[TokenRange]
) -> None:
    """Add these ranges to `sizes`, from each replica. Stop at the first error, and leave the rest to CQL."""
    limiter, width = reader.rate_limiter, int(reader.ring.partitioner.full_range.width * INITIAL_RING_SHARE)
    for token_range in token_ranges:
        while token_range.width and (replicas := reader.get_local_replicas(token_range.end)):
            reader.check_deadline()
            part = TokenRange(token_range.start, min(token_range.end, token_range.start + width))
            query = build_partition_statistics_query(reader.table, part, sizes.complete_above_bytes)
            try:
                replies = [
                    await limiter.send_request(
                        reader.read_context.sender, [node], reader.workload_class, query
                    )
                    for node in replicas
                ]
            except ReadError:
                return
            max_seconds = 0.0
            for reply in replies:
                sizes.merge_sizes(reply.value)
                seconds = max(
                    reply.elapsed_seconds - limiter.get_latency(reply.node), TARGET_QUERY_SECONDS / 16
                )
                reader.charge_quota(
                    reply.node, scanned_bytes := int(seconds / ROW_SECONDS * INDEX_ENTRY_BYTES)
                )
                sizes.scanned_bytes, max_seconds = (
                    sizes.scanned_bytes + scanned_bytes,
                    max(max_seconds, seconds),
                )
            if any(reply.paging_state for reply in replies) and part.width > 1:
                width = part.width // 4 + 1
                continue
            sizes.covered_ranges.add(part)
            token_range = TokenRange(part.end, token_range.end)
            if part.width == width or max_seconds > TARGET_QUERY_SECONDS:
                width = max(1, int(part.width * TARGET_QUERY_SECONDS / max_seconds))
