"""Pages through a token range, and yields batches of whole partitions."""

import math
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from auditor.client.requests import RangeRead
from auditor.model.ring import Node
from auditor.model.tokens import RawKey, TokenRange
from auditor.scan.reader import Reader


class PartitionCounts(NamedTuple):
    """Counts by partition key. Those of a partition that spans several pages are summed."""

    row_counts: dict[RawKey, int]
    byte_counts: dict[RawKey, int]
    details: dict[RawKey, list[Any]]

    def pop_partition(self, key: RawKey) -> "PartitionCounts":
        rows, size, details = ({key: part.pop(key)} if key in part else {} for part in self._mappings)
        return PartitionCounts(rows, size, details)

    def merge_earlier(self, earlier: "PartitionCounts") -> None:
        for part, earlier_part in zip(self._mappings, earlier._mappings, strict=True):
            for key, value in earlier_part.items():
                if key in part:
                    value += part[key]
                part[key] = value

    @property
    def _mappings(self) -> tuple[dict[RawKey, Any], ...]:
        return self.row_counts, self.byte_counts, self.details


@dataclass(frozen=True)
class ScanBatch:
    """The partitions of a token range."""

    token_range: TokenRange
    partition_counts: PartitionCounts
    node: Node
    row_count: int  # of the page
    truncated_keys: Sequence[RawKey] = ()


async def iter_scan_batches(
    reader: Reader,
    read: RangeRead[PartitionCounts],
    nodes: Sequence[Node] = (),
    max_rows: float = math.inf,
) -> AsyncIterator[ScanBatch]:
    """Yield a batch for each page. The caller may stop after any batch and resume from its end token.

    With `max_rows`, skip the rest of a partition that exceeds it or fills a page with a tombstone warning.
    """
    partial_counts = PartitionCounts({}, {}, {})
    while read.token_range.width:
        page = await reader.read_page(read, nodes)
        counts, paging_state, completed_token = page.value, page.paging_state, page.completed_token
        last_key = (
            next(reversed(counts.row_counts or partial_counts.row_counts), None) if paging_state else None
        )
        has_warned = len(counts.row_counts) == 1 and page.warning is not None and max_rows < math.inf
        counts.merge_earlier(partial_counts)
        partial_counts, truncated_keys = PartitionCounts({}, {}, {}), []
        if last_key is not None and (counts.row_counts[last_key] > max_rows or has_warned):
            truncated_keys, paging_state, completed_token = [last_key], None, completed_token + 1
        elif last_key is not None:
            partial_counts = counts.pop_partition(last_key)
        yield ScanBatch(
            TokenRange(read.token_range.start, completed_token),
            counts,
            page.node,
            page.row_count,
            truncated_keys,
        )
        read = replace(
            read, token_range=TokenRange(completed_token, read.token_range.end), paging_state=paging_state
        )
