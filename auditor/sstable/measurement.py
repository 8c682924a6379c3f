"""Sizes from one table's SSTables on one node: uncompressed, with deleted data, without memtables."""

from typing import Any, NamedTuple

MEASUREMENT_PATH = "/api/v1/measurement"
MAX_TOKENS = 1000  # per request


class MeasuredPartition(NamedTuple):
    token: int
    bytes: int  # summed over the SSTables
    sstables: int


class MeasuredRange(NamedTuple):
    start: int
    end: int
    bytes: int  # an upper bound


class TableMeasurement(NamedTuple):
    complete: bool  # if False, SSTables were skipped: sizes may be too small, and ranges are not bounds
    reason: str | None
    sstables: int
    bytes: int
    partitions: tuple[MeasuredPartition, ...]  # largest first; a requested token that is absent has 0 bytes
    more: bool  # whether `floor` is above the requested `min_size`
    floor: int  # every partition of this size or more is listed
    ranges: tuple[MeasuredRange, ...]  # the whole ring in order, or nothing if there is no SSTable

    def to_document(self) -> dict[str, Any]:
        """Returns the JSON document. Tokens are strings, as in all of the auditor's JSON."""
        return {
            "format": 1,
            **self._asdict(),
            "partitions": [
                partition._asdict() | {"token": str(partition.token)} for partition in self.partitions
            ],
            "ranges": [[str(start), str(end), size] for start, end, size in self.ranges],
        }
