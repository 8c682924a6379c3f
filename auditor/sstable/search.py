"""Finds a table's largest partitions, summed over its SSTables.

A partition whose total reaches a size must reach, in at least one SSTable, that SSTable's share of the size.
So each SSTable is scanned with its share as the threshold, and the candidates are looked up in the others.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate

from auditor.sstable.component_file import SSTableReadError
from auditor.sstable.directories import SkipReasons, describe_read_error
from auditor.sstable.index_scan import NO_HASH, IndexScan
from auditor.sstable.measurement import MeasuredPartition
from auditor.sstable.reader import SSTable

MAX_FRAGMENTS = 100_000  # held for one table
MAX_CACHED_LOOKUPS = 2000  # for one SSTable


class SSTableReadTimeout(Exception):
    """The read deadline has passed. A `ReadMeter` may raise this from any read."""


def compute_threshold_shares(sstables: Sequence[SSTable]) -> dict[SSTable, float]:
    """Returns each SSTable's share of the threshold. The shares sum to at most 1 at any token.

    A scan costs bytes divided by share, so square-root weights minimize the total cost.
    """
    weights = {sstable: math.isqrt(sstable.data_length) for sstable in sstables}
    max_overlap_weight = _compute_max_overlap_weight(weights)
    return {sstable: weight / max_overlap_weight for sstable, weight in weights.items()}


def _compute_max_overlap_weight(weights: Mapping[SSTable, int]) -> int:
    """Returns the maximum sum of `weights` over the SSTables that span any one token."""
    edges = [(sstable.first_token, weight) for sstable, weight in weights.items()]
    edges += [(sstable.last_token + 1, -weight) for sstable, weight in weights.items()]
    return max(accumulate(change for _, change in sorted(edges)), default=0)


class PartitionSearch:
    """Searches one table's SSTables. An SSTable that fails to read moves to `skipped`."""

    def __init__(self, sstables: Sequence[SSTable], skipped: SkipReasons) -> None:
        self.skipped = skipped
        self.scans: dict[SSTable, IndexScan] = {}
        self.sstables = list(sstables)
        self._lookup_count = 0
        for sstable in sstables:
            with self._skip_on_error(sstable):
                if sstable.partitioner is not sstables[0].partitioner:
                    raise SSTableReadError("its partitioner is not that of the table's other files")
                if sstable.first_token > sstable.last_token:
                    raise SSTableReadError("the index is out of order")

    def scan_sstable(self, sstable: SSTable, threshold: float, checkpoint_interval: float = math.inf) -> None:
        max_fragments = max(MAX_FRAGMENTS // len(self.sstables), 16)
        with self._skip_on_error(sstable):
            self.scans[sstable] = sstable.scan_index(
                max(int(threshold), 1), max_fragments, checkpoint_interval
            )

    def find_largest_partitions(
        self, min_size: int, limit: int, max_lookups: float
    ) -> tuple[list[MeasuredPartition], int]:
        """Returns up to `limit` partitions of `min_size` or more, and the size from which the list is
        complete.

        Candidates are looked up by descending upper bound, so that size rises only a little if `max_lookups`
        or the deadline is reached.
        """
        max_lookups += self._lookup_count
        scans = dict(self.scans)
        fragment_sizes: dict[int, dict[SSTable, int]] = defaultdict(dict)
        hashes: dict[int, int] = {}
        for sstable, scan in scans.items():
            for size, token, hash_byte in scan.fragments:
                fragment_sizes[token][sstable] = fragment_sizes[token].get(sstable, 0) + size
                hashes[token] = max(hash_byte, hashes.get(token, NO_HASH))
        max_unlisted_bytes = _compute_max_overlap_weight(
            {sstable: scan.threshold - 1 for sstable, scan in scans.items()}
        )

        def get_upper_bound(token: int) -> int:
            return max_unlisted_bytes + sum(
                size - scans[other].threshold + 1 for other, size in fragment_sizes[token].items()
            )

        complete_above_bytes = max(min_size, max_unlisted_bytes + 1)
        # One more than the limit, to tell if any is left out.
        largest: list[tuple[int, MeasuredPartition]] = []
        for token in sorted(fragment_sizes, key=get_upper_bound, reverse=True):
            required_size = largest[0][0] + 1 if len(largest) > limit else min_size
            if get_upper_bound(token) < required_size:
                break
            partition = None
            with suppress(SSTableReadTimeout):
                if self._lookup_count < max_lookups:
                    partition = self._sum_fragments(
                        token, hashes[token], fragment_sizes[token], required_size
                    )
            if not partition:
                complete_above_bytes = max(complete_above_bytes, get_upper_bound(token) + 1)
                break
            if partition.bytes >= required_size:
                (heapq.heappushpop if len(largest) > limit else heapq.heappush)(
                    largest, (partition.bytes, partition)
                )
        if len(largest) > limit:
            complete_above_bytes = max(complete_above_bytes, heapq.heappop(largest)[0] + 1)
        return [partition for _, partition in sorted(largest, reverse=True)], complete_above_bytes

    def measure_partition(self, token: int) -> MeasuredPartition:
        return self._sum_fragments(token, NO_HASH, {}, 0)

    def find_key(self, token: int) -> bytes | None:
        """Returns the key at `token`, trying only SSTables whose scan listed it: a miss may read Data.db."""
        for sstable, scan in list(self.scans.items()):
            if sstable.first_token <= token <= sstable.last_token and token in scan.large_tokens:
                with self._skip_on_error(sstable):
                    if match := sstable.index.find_partition(token, NO_HASH):
                        return match[0]
        return None

    def _sum_fragments(
        self, token: int, hash_byte: int, fragment_sizes: Mapping[SSTable, int], required_size: int
    ) -> MeasuredPartition:
        """Sums the partition's fragments. Stops early once the sum cannot reach `required_size`."""
        sizes = list(fragment_sizes.values())
        others = [
            (sstable, scan)
            for sstable, scan in self.scans.items()
            if sstable.first_token <= token <= sstable.last_token and sstable not in fragment_sizes
        ]
        upper_bound = sum(sizes) + sum(scan.threshold - 1 for _, scan in others)
        for sstable, scan in others:
            if upper_bound < required_size:
                break
            if token not in scan.lookup_cache:
                if len(scan.lookup_cache) >= MAX_CACHED_LOOKUPS:
                    scan.lookup_cache.clear()
                self._lookup_count += 1
                with self._skip_on_error(sstable):
                    match = sstable.index.find_partition(token, hash_byte)
                    scan.lookup_cache[token] = match[1] if match else 0
            sizes.append(scan.lookup_cache.get(token, 0))
            upper_bound += sizes[-1] - scan.threshold + 1
        return MeasuredPartition(token, sum(sizes), len(sizes) - sizes.count(0))

    @contextmanager
    def _skip_on_error(self, sstable: SSTable) -> Iterator[None]:
        try:
            yield
        except (SSTableReadError, OSError) as error:
            self.skipped[f"{sstable.descriptor}-Data.db"] = describe_read_error(error)
            self.sstables.remove(sstable)
            self.scans.pop(sstable, None)
