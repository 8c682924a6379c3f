"""The result of scanning one SSTable's index. SSTables are immutable, so it can be cached."""

import heapq
from array import array
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from auditor.sstable.component_file import SSTableReadError

NO_HASH = -1


class PartitionFragment(NamedTuple):
    """The part of a partition that lies in one SSTable."""

    size_bytes: int
    token: int
    hash_byte: int  # BTI stores one per key, so most lookups avoid reading Data.db


class IndexScan:
    """Collects an index's data in order, as runs of small partitions and single partitions.

    Every fragment of `threshold` bytes or more is in `fragments`. Beyond `max_fragments`, the threshold rises
    so that the largest are kept.

    Checkpoints pair `checkpoint_tokens` with `checkpoint_offsets`, about `checkpoint_interval` bytes apart.
    No data before a checkpoint has a higher token, and none after it has a lower one.
    """

    def __init__(self, threshold: int, max_fragments: int, checkpoint_interval: float) -> None:
        self.requested_threshold = self.threshold = threshold
        self.fragments: list[PartitionFragment] = []
        self.lookup_cache: dict[int, int] = {}  # token -> size, for lookups made after the scan
        self.checkpoint_tokens: list[int] = []
        self.checkpoint_offsets = array("Q")
        self._next_checkpoint_offset = self._checkpoint_interval_bytes = checkpoint_interval
        self._max_fragments = max_fragments

    @property
    def entry_count(self) -> int:
        return 20 + len(self.checkpoint_tokens) + 3 * len(self.fragments) + 2 * len(self.lookup_cache)

    @cached_property
    def large_tokens(self) -> set[int]:
        return {fragment.token for fragment in self.fragments}

    def add_small_partitions(
        self, start: int, end: int, token: Callable[[bytes], int], key_or_path: bytes
    ) -> None:
        """Records data with no large fragment. Hashing is slow, so `token()` runs only for a checkpoint."""
        if start and end >= self._next_checkpoint_offset:  # the first checkpoint is the first key
            self.add_checkpoint(token(key_or_path), start)

    def add_partition(self, start: int, end: int, token: int, hash_byte: int = NO_HASH) -> None:
        if end >= self._next_checkpoint_offset:
            self.add_checkpoint(token, start)
            self.add_checkpoint(token, end)
        heapq.heappush(self.fragments, PartitionFragment(end - start, token, hash_byte))
        if len(self.fragments) > self._max_fragments:
            self.threshold = heapq.heappop(self.fragments).size_bytes + 1

    def add_checkpoint(self, token: int, offset: int) -> None:
        if self.checkpoint_tokens and token < self.checkpoint_tokens[-1]:
            raise SSTableReadError("the index is out of order")
        self.checkpoint_tokens.append(token)
        self.checkpoint_offsets.append(offset)
        self._next_checkpoint_offset = offset + self._checkpoint_interval_bytes
