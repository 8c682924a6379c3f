"""What the agent reports so that the daemon can verify it: whose SSTables it reads, and their size on disk."""

from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

from auditor.sstable.component_file import ComponentFile, ReadMeter, SSTableReadError
from auditor.sstable.data_file import CompressedDataFile
from auditor.sstable.directories import list_live_descriptors
from auditor.sstable.reader import parse_format_version

DISK_USAGE_PATH = "/api/v1/disk-usage"
SYSTEM_LOCAL_ID = UUID("7ad54392-bcdd-35a6-8417-4e047860b377")  # the same in every version
MAX_SYSTEM_LOCAL_BYTES = 2**22  # of one SSTable, which holds one row
MAX_LISTINGS = 3


class DiskUsage(NamedTuple):
    """One table's files under the agent's data directories. The bytes are compressed, of every component."""

    has_host_id: bool | None  # whether system.local holds the requested id; None if it cannot be read
    directory_count: int  # the data directories that have the table
    live_bytes: int
    total_bytes: int  # adds the SSTables that are being written, and the obsolete ones


def measure_directories(directories: Sequence[Path]) -> tuple[int, int]:
    """Return `live_bytes` and `total_bytes` of a table's directories, without snapshots or legacy indexes."""
    live_descriptors, _ = list_live_descriptors(directories)
    live_bytes = total_bytes = 0
    for path in (path for directory in directories for path in directory.iterdir() if path.is_file()):
        with suppress(FileNotFoundError):  # deleted by compaction
            size = path.stat().st_size
            total_bytes += size
            # SAI's components, such as nb-1-big-SAI+aa+name+Meta.db, are not in every version's metric.
            is_live = "+" not in path.name and str(path).rpartition("-")[0] in live_descriptors
            live_bytes += size * is_live
    return live_bytes, total_bytes


def find_host_id(system_local_directories: Sequence[Path], host_id: UUID) -> bool | None:
    """Return whether an SSTable of system.local holds the 16 bytes of `host_id`, or None if none can be read.

    That table is never streamed, has only the node's own row, and is flushed when the node gets its id.
    """
    for _ in range(MAX_LISTINGS):
        descriptors, _ = list_live_descriptors(system_local_directories)
        with suppress(SSTableReadError, OSError):  # compaction may have replaced one
            return (
                any(host_id.bytes in _read_data(descriptor) for descriptor in descriptors)
                if descriptors
                else None
            )
    return None


def _read_data(descriptor: str) -> bytes:
    with ExitStack() as files:

        def open_component(name: str) -> ComponentFile:
            return files.enter_context(closing(ComponentFile(f"{descriptor}-{name}.db", ReadMeter())))

        data_file = open_component("Data")
        try:
            compression_info = open_component("CompressionInfo")
        except FileNotFoundError:
            return data_file.read(0, min(data_file.size, MAX_SYSTEM_LOCAL_BYTES))
        data = CompressedDataFile(data_file, compression_info, parse_format_version(descriptor))
        return data.read_prefix(MAX_SYSTEM_LOCAL_BYTES)
