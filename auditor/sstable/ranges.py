"""Splits the ring into token ranges of about equal size, each with an upper bound on its bytes."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from auditor.sstable.index_scan import IndexScan
from auditor.sstable.measurement import MeasuredRange
from auditor.sstable.partitioners import SSTablePartitioner


def split_ring(
    scans: Iterable[IndexScan], partitioner: SSTablePartitioner, size: int
) -> tuple[MeasuredRange, ...]:
    """Returns ranges of about `size` bytes. Each counts every segment between checkpoints that it overlaps.

    There is at most one range per `size` bytes, plus one. A very large partition gets its own range.
    """
    ranges: list[MeasuredRange] = []
    range_start, preceding_bytes = partitioner.min_token, 0  # the bytes known to be at or below `range_start`
    started_bytes = ended_bytes = 0
    for token, group in groupby(heapq.merge(*map(_iter_checkpoints, scans)), itemgetter(0)):
        _, ending, beginning = map(sum, zip(*group, strict=True))
        if ending >= 2 * size and token - 1 > range_start:
            ranges.append(MeasuredRange(range_start, token - 1, started_bytes - preceding_bytes))
            range_start, preceding_bytes = token - 1, ended_bytes
        started_bytes, ended_bytes = started_bytes + beginning, ended_bytes + ending
        if ended_bytes - preceding_bytes >= size and range_start < token < partitioner.max_token:
            ranges.append(MeasuredRange(range_start, token, started_bytes - preceding_bytes))
            range_start, preceding_bytes = token, ended_bytes
    return (*ranges, MeasuredRange(range_start, partitioner.max_token, started_bytes - preceding_bytes))


def _iter_checkpoints(scan: IndexScan) -> Iterator[tuple[int, int, int]]:
    """Yields each checkpoint's token, with the bytes of the segments that end and begin there."""
    offsets, last = scan.checkpoint_offsets, len(scan.checkpoint_offsets) - 1
    for index, token in enumerate(scan.checkpoint_tokens):
        yield (
            token,
            offsets[index] - offsets[max(index - 1, 0)],
            offsets[min(index + 1, last)] - offsets[index],
        )
