"""The BIG format. Index.db has an entry for each partition, and Summary.db points at one in 128 or so."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from auditor.sstable.component_file import ComponentFile, decode_vint
from auditor.sstable.index_scan import IndexScan
from auditor.sstable.partitioners import SSTablePartitioner

_HEADER_BYTES = 24
_BLOCK_BYTES = 4096
_MAX_VINT_PAIR_BYTES = 18


class _SummaryEntry(NamedTuple):
    ordinal: int
    key: bytes
    index_position: int  # in Index.db
    data_offset: int  # in the uncompressed Data.db


class BigIndex:
    def __init__(
        self, summary: ComponentFile, index: ComponentFile, partitioner: SSTablePartitioner, data_length: int
    ) -> None:
        self._summary_file, self._index_file, self._compute_token, self._data_length = (
            summary,
            index,
            partitioner.compute_token,
            data_length,
        )
        interval, self._summary_entry_count, self._summary_bytes, _, full_entry_count = summary.unpack(
            ">IIQII", 0
        )
        self._max_partition_count: int = interval * full_entry_count  # an upper bound
        self.first_key, position = summary.read_length_prefixed(_HEADER_BYTES + self._summary_bytes + 2)
        # Their lengths have 4 bytes, of which 2 are zero.
        self.last_key, _ = summary.read_length_prefixed(position + 2)
        if not 0 < 12 * self._summary_entry_count < self._summary_bytes:
            raise summary.create_corruption_error()

    def estimate_scan_cost(self, threshold: int) -> int:
        """Returns the estimated duration of a scan, in microseconds."""
        segment_count = self._data_length // threshold
        if 1.5 * segment_count < self._summary_entry_count:
            return 30 * segment_count
        return 2 * self._max_partition_count + 15 * min(segment_count, self._max_partition_count)

    def scan_partitions(self, scan: IndexScan) -> None:
        first, end = self._read_summary_entry(0), self._read_summary_entry(self._summary_entry_count)
        for _ in self._iter_partitions(self._read_summary_entry(self._summary_entry_count - 1), end):
            pass  # detects a truncated index, whose last partition would appear too large
        pending = [(first, end)]
        while pending:
            low, high = pending.pop()
            if high.data_offset - low.data_offset < scan.threshold:
                scan.add_small_partitions(low.data_offset, high.data_offset, self._compute_token, low.key)
            elif high.ordinal - low.ordinal > 1:
                middle = self._read_summary_entry((low.ordinal + high.ordinal) // 2)
                if not (
                    low.data_offset < middle.data_offset < high.data_offset
                    and low.index_position < middle.index_position < high.index_position
                ):
                    raise self._index_file.create_corruption_error("is out of order")
                pending += (middle, high), (low, middle)
            else:
                for key, start, stop in self._iter_partitions(low, high):
                    if stop - start >= scan.threshold:
                        scan.add_partition(start, stop, self._compute_token(key))
                    else:
                        scan.add_small_partitions(start, stop, self._compute_token, key)

    def find_partition(self, token: int, hash_byte: int) -> tuple[bytes, int] | None:
        """Returns the key and size in bytes of the partition at `token`, or None."""
        next_ordinal = bisect_left(
            range(self._summary_entry_count),
            token + 1,
            1,
            key=lambda n: self._compute_token(self._read_summary_key(n)[0]),
        )
        match, batch = None, []
        for partition in self._iter_partitions(
            self._read_summary_entry(next_ordinal - 1), self._read_summary_entry(next_ordinal)
        ):
            batch.append(partition)
            if len(batch) == 256:  # a downsampled summary has no bound on the keys between entries
                match, batch = match or self._search_batch(batch, token), []
        return match or self._search_batch(batch, token)

    def _search_batch(self, partitions: list[tuple[bytes, int, int]], token: int) -> tuple[bytes, int] | None:
        index = bisect_left(partitions, token, key=lambda partition: self._compute_token(partition[0]))
        for key, start, end in partitions[index : index + 1]:
            if self._compute_token(key) == token:
                return key, end - start
        return None

    def _read_summary_key(self, ordinal: int) -> tuple[bytes, int]:
        start, end = self._summary_file.unpack("<II", _HEADER_BYTES + 4 * ordinal)
        if ordinal == self._summary_entry_count - 1:
            end = self._summary_bytes
        if not 8 < end - start < 8 + 2**16:
            raise self._summary_file.create_corruption_error()
        entry = self._summary_file.read(_HEADER_BYTES + start, end - start)
        return entry[:-8], int.from_bytes(entry[-8:], "little")

    def _read_summary_entry(self, ordinal: int) -> _SummaryEntry:
        """Reads the entry at `ordinal`. One past the last entry represents the end of the files."""
        if ordinal == self._summary_entry_count:
            return _SummaryEntry(ordinal, b"", self._index_file.size, self._data_length)
        key, position = self._read_summary_key(ordinal) if ordinal else (self.first_key, 0)
        indexed_key, offset = self._index_file.read_index_entry(position)
        if indexed_key != key or (offset == 0) != (ordinal == 0):
            raise self._summary_file.create_corruption_error("does not fit Index.db")
        return _SummaryEntry(ordinal, key, position, offset)

    def _iter_partitions(self, low: _SummaryEntry, high: _SummaryEntry) -> Iterator[tuple[bytes, int, int]]:
        """Yields the key, start and end offset of each partition from summary entry `low` up to `high`."""
        block, block_position, block_offset = b"", low.index_position, 0
        key, start = b"", -1
        while block_position + block_offset < high.index_position:
            if block_offset + 2 > len(block) or block_offset + 2 + (
                block[block_offset] << 8 | block[block_offset + 1]
            ) + _MAX_VINT_PAIR_BYTES > len(block):
                block_position, block_offset = block_position + block_offset, 0
                (size,) = self._index_file.unpack(">H", block_position)
                read_ahead = min(_BLOCK_BYTES, high.index_position - block_position) + _MAX_VINT_PAIR_BYTES
                block = self._index_file.read(block_position, 2 + size + 2, read_ahead)
                block += (
                    bytes(_MAX_VINT_PAIR_BYTES)
                    if block_position + len(block) >= self._index_file.size
                    else b""
                )
            key_end = block_offset + 2 + (block[block_offset] << 8 | block[block_offset + 1])
            offset, vint_end = decode_vint(block, key_end)
            if not start < offset < high.data_offset:
                raise self._index_file.create_corruption_error("is out of order")
            if start >= 0:
                yield key, start, offset
            key, start = block[block_offset + 2 : key_end], offset
            row_index_bytes, block_offset = decode_vint(block, vint_end)
            block_offset += row_index_bytes
        if (
            block_position + block_offset != high.index_position
            or start < 0
            or (not high.key and key != self.last_key)
        ):
            raise self._index_file.create_corruption_error("is damaged or cut short")
        yield key, start, high.data_offset
