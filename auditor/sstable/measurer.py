"""Measures tables repeatedly with bounded work, by caching each SSTable's index scan."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from pathlib import Path

from auditor.sstable.component_file import ReadMeter
from auditor.sstable.directories import open_live_sstables
from auditor.sstable.index_scan import IndexScan
from auditor.sstable.measurement import MeasuredRange, TableMeasurement
from auditor.sstable.ranges import split_ring
from auditor.sstable.reader import SSTable
from auditor.sstable.search import PartitionSearch, compute_threshold_shares

MAX_PARTITIONS = 1000
MAX_RANGES = 4096
MIN_RANGE_BYTES = 65_536
MAX_TOKEN_LOOKUPS = 20_000  # requested tokens times SSTables
MAX_LOOKUPS = 5000  # of candidates in other SSTables, per request
WORK_BUDGET_MICROSECONDS = 2_000_000  # estimated work per request
_MAX_REQUESTS_PER_TABLE_SCAN = 20  # a table's scans may total this many work budgets
_MAX_CHECKPOINTS = 200_000  # for one table
_MAX_CACHE_ENTRIES = 600_000  # of about 55 bytes
_THRESHOLD_MARGIN = 0.75  # scans use a lower threshold than required, so they stay valid after a flush


class WorkLimitError(Exception):
    pass


class TableMeasurer:
    """Measures tables and caches their index scans. Not thread-safe."""

    def __init__(self, meter: ReadMeter) -> None:
        self._meter = meter
        self._scan_cache: OrderedDict[object, IndexScan] = OrderedDict()

    def measure_table(
        self,
        directories: Sequence[Path],
        min_size: int,
        tokens: Sequence[int] = (),
        work: int = WORK_BUDGET_MICROSECONDS,
        with_ranges: bool = True,
    ) -> TableMeasurement:
        try:
            with open_live_sstables(directories, self._meter) as opened:
                search = PartitionSearch(*opened)
                if len(tokens) * len(search.sstables) > MAX_TOKEN_LOOKUPS:
                    raise WorkLimitError(
                        f"ask for {MAX_TOKEN_LOOKUPS // len(search.sstables)} tokens at most"
                    )
                range_bytes = max(
                    -(-sum(sstable.data_length for sstable in search.sstables) // MAX_RANGES), MIN_RANGE_BYTES
                )
                level = self._scan_within_budget(search, min(min_size, range_bytes), work)
                requested = {search.measure_partition(token) for token in tokens}
                largest, complete_above_bytes = search.find_largest_partitions(
                    min_size, MAX_PARTITIONS, MAX_LOOKUPS
                )
        finally:
            self._evict_scans()
        ranges: tuple[MeasuredRange, ...] = ()
        if with_ranges and search.sstables:
            ranges = split_ring(
                search.scans.values(), search.sstables[0].partitioner, max(range_bytes, level)
            )
        partitions = {partition.token: partition for partition in (*largest, *requested)}
        return TableMeasurement(
            complete=not search.skipped,
            reason=_summarize_skip_reasons(search.skipped),
            sstables=len(search.sstables),
            bytes=sum(sstable.data_length for sstable in search.sstables),
            partitions=tuple(sorted(partitions.values(), key=lambda item: (-item.bytes, item.token))),
            more=complete_above_bytes > min_size,
            floor=complete_above_bytes,
            ranges=ranges,
        )

    def _scan_within_budget(self, search: PartitionSearch, target_size: int, work_budget: int) -> int:
        """Scans at the lowest size level that `work_budget` allows, from `target_size` up, and returns it."""
        shares = compute_threshold_shares(search.sstables)

        def get_threshold(sstable: SSTable, level: int) -> int:
            return max(int(level * shares[sstable] * _THRESHOLD_MARGIN), 1)

        def estimate_cost(sstable: SSTable, level: int) -> int:
            return sstable.index.estimate_scan_cost(get_threshold(sstable, level))

        def find_sstables_to_scan(level: int) -> list[SSTable]:
            return [
                sstable
                for sstable in search.sstables
                if not (cached_scan := self._scan_cache.get(sstable.cache_key))
                or cached_scan.requested_threshold > max(level * shares[sstable], 1)
            ]

        def scan_and_cache(sstable: SSTable, level: int) -> None:
            checkpoint_count = min(2 * MAX_RANGES, _MAX_CHECKPOINTS / len(shares))
            checkpoint_interval = max(
                MIN_RANGE_BYTES * shares[sstable] / 2, sstable.data_length / checkpoint_count
            )
            search.scan_sstable(sstable, get_threshold(sstable, level), checkpoint_interval)
            if sstable in search.scans:
                self._scan_cache[sstable.cache_key] = search.scans[sstable]

        min_level = _find_affordable_threshold(
            target_size,
            lambda level: (
                sum(estimate_cost(candidate, level) for candidate in shares)
                <= _MAX_REQUESTS_PER_TABLE_SCAN * work_budget
            ),
        )
        level = _find_affordable_threshold(
            min_level,
            lambda level: (
                sum(estimate_cost(candidate, level) for candidate in find_sstables_to_scan(level))
                <= work_budget
            ),
        )
        for sstable in find_sstables_to_scan(level):
            work_budget -= estimate_cost(sstable, level)
            scan_and_cache(sstable, level)
        # Spend the remaining budget on the next lower level, so that later requests reach it.
        for sstable in find_sstables_to_scan(level // 2) if level > min_level else ():
            if estimate_cost(sstable, level // 2) <= work_budget:
                work_budget -= estimate_cost(sstable, level // 2)
                scan_and_cache(sstable, level // 2)
        for sstable in search.sstables:
            self._scan_cache.move_to_end(sstable.cache_key)
            search.scans[sstable] = self._scan_cache[sstable.cache_key]
        return level

    def _evict_scans(self) -> None:
        """Evicts the least recently used scans, so those of deleted SSTables go first."""
        entries = sum(scan.entry_count for scan in self._scan_cache.values())
        while entries > _MAX_CACHE_ENTRIES:
            entries -= self._scan_cache.popitem(last=False)[1].entry_count


def _find_affordable_threshold(level: int, is_affordable: Callable[[int], bool]) -> int:
    while not is_affordable(level):
        level *= 2
    return level


def _summarize_skip_reasons(skipped: dict[str, str]) -> str | None:
    if not skipped:
        return None
    entries = [f"{Path(path).name}: {reason}" for path, reason in sorted(skipped.items())[:3]]
    return "; ".join(entries) + (f"; and {len(skipped) - 3} more" if len(skipped) > 3 else "")
