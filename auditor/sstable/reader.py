"""One SSTable, open for reading."""

import os
import re
from contextlib import ExitStack, closing, suppress

from auditor.sstable.big_index import BigIndex
from auditor.sstable.bti_index import BtiIndex
from auditor.sstable.component_file import ComponentFile, ReadMeter, SSTableReadError
from auditor.sstable.data_file import CompressedDataFile, DataFile, UncompressedDataFile
from auditor.sstable.index_scan import IndexScan
from auditor.sstable.partitioners import PARTITIONERS, SSTablePartitioner

# The second letter of a version changes only with additions that older readers can ignore.
_DESCRIPTOR_PATTERN = re.compile(r"(?:([mnop][a-z])-\w+-big|([de][a-z])-\w+-bti)", re.ASCII)


class SSTable:
    def __init__(self, descriptor: str, meter: ReadMeter) -> None:
        """`descriptor` is the path of the components, up to the hyphen before `Data.db`."""
        self.descriptor, version = descriptor, parse_format_version(descriptor)
        with closing(ComponentFile(f"{descriptor}-Statistics.db", meter)) as statistics:
            self.partitioner = _read_partitioner(statistics)
        with ExitStack() as files:

            def open_component(name: str) -> ComponentFile:
                return files.enter_context(closing(ComponentFile(f"{descriptor}-{name}.db", meter)))

            file = open_component("Data")
            data: DataFile = UncompressedDataFile(file)
            with suppress(FileNotFoundError):
                data = CompressedDataFile(file, open_component("CompressionInfo"), version)
            self.index = (
                BigIndex(open_component("Summary"), open_component("Index"), self.partitioner, data.length)
                if descriptor.endswith("big")
                else BtiIndex(open_component("Partitions"), open_component("Rows"), self.partitioner, data)
            )
            data.validate_file(self.index.first_key)
            self.data_length = data.length
            self.first_token = self.partitioner.compute_token(self.index.first_key)
            self.last_token = self.partitioner.compute_token(self.index.last_key)
            # Descriptors are reused after a truncation or a restore.
            self.cache_key = (
                descriptor,
                file.stat_result.st_ino,
                file.stat_result.st_mtime_ns,
                self.data_length,
            )
            self.close = files.pop_all().close

    def scan_index(self, threshold: int, max_fragments: int, checkpoint_interval: float) -> IndexScan:
        scan = IndexScan(threshold, max_fragments, checkpoint_interval)
        scan.add_checkpoint(self.first_token, 0)
        self.index.scan_partitions(scan)
        scan.add_checkpoint(self.last_token, self.data_length)
        if not all(self.first_token <= fragment.token <= self.last_token for fragment in scan.fragments):
            raise SSTableReadError("the index is out of order")
        return scan


def parse_format_version(descriptor: str) -> str:
    name = _DESCRIPTOR_PATTERN.fullmatch(descriptor.rpartition(os.sep)[2])
    if not name:
        raise SSTableReadError("not a format of Cassandra 3.0 to 6.0")
    return name[1] or name[2]


def _read_partitioner(statistics: ComponentFile) -> SSTablePartitioner:
    """Reads the partitioner from the first component. From 4.0, a checksum precedes the component list."""
    _, second, third, fourth = statistics.unpack(">IIII", 0)
    name, _ = statistics.read_length_prefixed(third if second == 0 else fourth)
    if partitioner := PARTITIONERS.get(name.rpartition(b".")[2].decode("latin-1")):
        return partitioner
    raise statistics.create_corruption_error(f"names neither {' nor '.join(PARTITIONERS)}")
