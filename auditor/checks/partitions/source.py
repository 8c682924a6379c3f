"""The interface of the sources of partition statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from auditor.checks.partitions.coverage import CoverageProof
from auditor.checks.partitions.stats import Measure, PartitionStats
from auditor.model.tokens import RawKey, TokenRange
from auditor.scan.range_scanner import TombstoneRange
from auditor.scan.split_queue import Split


@dataclass(frozen=True)
class LiveData:
    """The live partitions that a CQL scan counted."""

    partition_counts: Mapping[int, int]  # by row count
    size_bytes: int


@dataclass(frozen=True)
class ScanResult:
    token_range: TokenRange  # the start of the requested range that was scanned
    proofs: Mapping[Measure, CoverageProof]
    partitions: Sequence[PartitionStats] = ()  # those that are large, or were requested
    live_data: LiveData | None = None
    top_row_counts: Mapping[int, int] = field(default_factory=dict)  # row counts by token
    keys: Mapping[int, RawKey] = field(default_factory=dict)
    tombstone_range: TombstoneRange | None = None  # whose bisection did not finish
    max_warned_tombstones: int = 0
    error: Exception | None = None  # what ended the scan early; the caller raises it after recording the rest


class PartitionStatsSource(Protocol):
    async def scan_range(self, split: Split) -> ScanResult:
        """Scan from the start of `split`, which has one set of replicas, and advance it."""

    async def scan_partition(self, token: int) -> ScanResult:
        """Scan one partition. The result has its statistics, however small it is."""
