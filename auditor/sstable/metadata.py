"""Reads SSTable metadata from Statistics.db. Reads no keys."""

import struct
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from auditor.sstable.component_file import ComponentFile, ReadMeter, SSTableReadError
from auditor.sstable.directories import MAX_LISTING_ATTEMPTS, list_live_descriptors
from auditor.sstable.histogram import Histogram
from auditor.sstable.reader import parse_format_version
from auditor.units import MINUTE

CONTENTS_PATH = "/api/v1/contents"
# How often time-window compaction looks for expired files, by default.
EXPIRED_SSTABLE_CHECK_SECONDS = 10 * MINUTE
_STATS_COMPONENT_TYPE = 2  # the component's number
_MAX_BUCKET_COUNT = 1000


@dataclass(frozen=True)
class SSTableStats:
    """SSTable statistics of one table or index on one node."""

    sstables: int
    sizes: Histogram
    cells: Histogram
    droppable: float | None = None  # tombstones and expired cells past gc_grace_seconds
    # Only the agent gives these two.
    tombstones: float | None = None  # tombstones and expired cells, purgeable or not
    max_partition_count: int | None = None  # in any one SSTable


@dataclass(frozen=True)
class SSTableContents:
    files: SSTableStats
    indexes: Mapping[str, SSTableStats] = field(default_factory=dict)  # the legacy ones, by name
    flushed: float = 0  # the time of the latest write in any SSTable
    blocked: int = 0  # fully expired SSTables whose removal an older live SSTable blocks
    blocker: str | None = None  # the name of the blocking SSTable


class _StatsMetadata(NamedTuple):
    name: str
    partition_sizes: Histogram
    cell_counts: Histogram
    min_timestamp: int
    max_timestamp: int
    max_local_deletion_time: int
    tombstone_drop_times: list[tuple[float, int]]
    modified_at: float


def read_contents(
    directories: Sequence[Path], now: float, gc_grace: int, meter: ReadMeter
) -> SSTableContents:
    """Aggregates the live SSTables' metadata. Raises if one is unreadable, to avoid understating totals."""
    files, gc_before = _read_live_metadata(directories, meter), now - gc_grace
    oldest = min(
        (f for f in files if f.max_local_deletion_time >= gc_before),
        key=lambda f: f.min_timestamp,
        default=None,
    )
    expired = [file for file in files if file.max_local_deletion_time < gc_before]
    blocked = {file.name for file in expired if oldest and file.max_timestamp >= oldest.min_timestamp}
    pending_drop = {
        file.name
        for file in expired
        if file.max_local_deletion_time > gc_before - 2 * EXPIRED_SSTABLE_CHECK_SECONDS
    } - blocked
    indexes: dict[str, list[Path]] = {}
    for index_directory in (
        path for directory in directories for path in directory.glob(".*") if path.is_dir()
    ):
        indexes.setdefault(index_directory.name[1:], []).append(index_directory)
    return SSTableContents(
        _aggregate_stats(files, now, gc_before, pending_drop),
        # An index has no gc_grace_seconds, and drop times are rounded up to a minute.
        {
            name: _aggregate_stats(_read_live_metadata(index_directories, meter), now, now + MINUTE)
            for name, index_directories in indexes.items()
        },
        max((min(file.modified_at, file.max_timestamp / 1e6) for file in files), default=0),
        len(blocked),
        oldest.name if oldest and blocked else None,
    )


def _aggregate_stats(
    files: Sequence[_StatsMetadata], now: float, gc_before: float, excluded_names: Collection[str] = ()
) -> SSTableStats:
    return SSTableStats(
        len(files),
        [sum(counts) for counts in zip_longest(*(file.partition_sizes for file in files), fillvalue=0)],
        [sum(counts) for counts in zip_longest(*(file.cell_counts for file in files), fillvalue=0)],
        sum(
            count
            for file in files
            if file.name not in excluded_names
            for time, count in file.tombstone_drop_times
            if time <= gc_before
        ),
        # Drop times are rounded up to a minute.
        sum(count for file in files for time, count in file.tombstone_drop_times if time <= now + MINUTE),
        max((sum(file.partition_sizes) for file in files), default=0),
    )


def _read_live_metadata(directories: Sequence[Path], meter: ReadMeter) -> list[_StatsMetadata]:
    """Returns the metadata of the SSTables that were live at one point in time."""
    metadata: dict[str, _StatsMetadata] = {}
    for _ in range(MAX_LISTING_ATTEMPTS):
        descriptors, skipped = listing = list_live_descriptors(directories)
        try:
            for descriptor in descriptors - metadata.keys():
                metadata[descriptor] = _read_stats_metadata(descriptor, meter)
        except (SSTableReadError, OSError):
            if listing == list_live_descriptors(directories):
                raise
        if listing == list_live_descriptors(directories) and descriptors <= metadata.keys():
            if skipped:
                raise SSTableReadError(next(iter(skipped.values())))
            return [metadata[descriptor] for descriptor in sorted(descriptors)]
    raise SSTableReadError("its files kept changing")


def _read_stats_metadata(descriptor: str, meter: ReadMeter) -> _StatsMetadata:
    version = parse_format_version(descriptor)
    with closing(ComponentFile(f"{descriptor}-Statistics.db", meter)) as file:

        def read_pairs(position: int, layout: str) -> tuple[list[tuple[int, int]], int]:
            (count,), size = file.unpack(">I", position), struct.calcsize(layout)
            if count > _MAX_BUCKET_COUNT:
                raise file.create_corruption_error()
            entries = list(struct.iter_unpack(layout, file.read(position + 4, count * size)))
            return entries, position + 4 + count * size

        # From 4.0, a checksum precedes the list of components.
        kind, start = file.unpack(">II", (4 if version.startswith("m") else 8) + 8 * _STATS_COMPONENT_TYPE)
        if kind != _STATS_COMPONENT_TYPE:
            raise file.create_corruption_error()
        sizes, position = read_pairs(start, ">QQ")
        cells, position = read_pairs(position, ">QQ")
        min_timestamp, max_timestamp, max_deletion_time = file.unpack(">12xqq4xI", position)
        drop_times, _ = read_pairs(position + 56, ">dQ" if version[0] in "mn" else ">QI")
        return _StatsMetadata(
            f"{Path(descriptor).name}-Data.db",
            [count for _, count in sizes],
            [count for _, count in cells],
            min_timestamp,
            max_timestamp,
            max_deletion_time,
            list(drop_times),
            file.stat_result.st_mtime,
        )
