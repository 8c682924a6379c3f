"""One node's SSTables of one table, as its metrics and its agent report them."""

from auditor.sstable.metadata import SSTableStats
from tests.sim.tables import build_histogram


class SSTableSet:
    def __init__(self, table, partitions, ring_share):
        self.partitions = partitions  # StoredPartition by key
        self._files, self._deleted = table.files, table.deleted
        self._deleted_count = round(table.deleted.count * ring_share)
        # For each group of equal index entries: (bytes, cells, entry count).
        self._entries = [
            entry for partition in partitions.values() for entry in self._split_partition(partition)
        ]
        if self._deleted_count:
            self._entries.append((table.deleted.partition_bytes, 0, self._deleted_count))
        deleted_bytes = self._deleted_count * table.deleted.partition_bytes
        self.bytes = sum(partition.bytes for partition in partitions.values()) + deleted_bytes
        self.entry_count = sum(count for _, _, count in self._entries)
        self.max_partition_bytes = max((size for size, _, _ in self._entries), default=0)
        self.sstable_count = max(map(self.count_sstables, partitions.values()), default=int(self.bytes > 0))

    def count_sstables(self, partition):
        return max(self._files, partition.versions)

    def build_statistics(self):
        """Return what the agent reads from Statistics.db."""
        partitions = self.partitions.values()
        purgeable_count = sum(partition.purgeable for partition in partitions)
        return SSTableStats(
            self.sstable_count,
            build_histogram((size, count) for size, _, count in self._entries),
            build_histogram((cell_count, count) for _, cell_count, count in self._entries),
            droppable=purgeable_count + self._deleted_count * self._deleted.is_purgeable,
            tombstones=purgeable_count
            + self._deleted_count
            + sum(partition.tombstone_count for partition in partitions),
            max_partition_count=len(partitions) + self._deleted_count,
        )

    def _split_partition(self, partition):
        """Yield the index entries of `partition`, split evenly over its SSTables without dividing a row."""
        sstable_count = self.count_sstables(partition)
        largest_bytes = min(partition.bytes, max(partition.bytes / sstable_count, partition.row_bytes))
        largest_count = min(sstable_count, int(partition.bytes / largest_bytes)) if largest_bytes else 0
        cell_count = partition.cell_count / sstable_count
        if largest_count:
            yield largest_bytes, cell_count, largest_count
        if remaining_count := sstable_count - largest_count:
            yield (
                (partition.bytes - largest_bytes * largest_count) / remaining_count,
                cell_count,
                remaining_count,
            )
