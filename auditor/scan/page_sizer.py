"""Chooses each request's fetch size and token range within its limit. Earlier replies only make it smaller."""

from dataclasses import replace
from typing import Any

from auditor.client.requests import RangeRead, T
from auditor.cql.paging import DEFAULT_FETCH_SIZE
from auditor.model.tokens import TokenRange
from auditor.scan.request_limits import CELL_HEAP_BYTES, RequestLimit, get_loaded_columns
from auditor.units import MIB

TARGET_REPLY_BYTES = 8 * MIB  # a node copies a reply several times, and a larger one is no faster
RAMP_FACTOR = 8  # the maximum ratio of a fetch size to the previous one
MAX_FIRST_REPLY_BYTES = RAMP_FACTOR * TARGET_REPLY_BYTES  # in the worst case, before any row has been seen
REPRESENTATIVE_ROWS = 64  # a reply with this many rows predicts the size of the next rows


class PageSizer:
    """Adapts the fetch size to the replies, for one table in one cycle."""

    def __init__(self) -> None:
        self._row_bytes: dict[tuple[str, ...], float] = {}  # expected in the next reply, by selection
        self._tokens_per_row = 0.0  # in the last full page
        self._partition_pages: dict[int, int] = {}  # the last fetch size of each partition being paged

    def limit_request(
        self, read: RangeRead[T], limit: RequestLimit, server_limit: int | None
    ) -> RangeRead[T]:
        """Return `read` within `limit`. Above `server_limit` bytes, the server warns or rejects a read."""
        fetch_size, width = limit.fetch_size, limit.max_width
        if read.token_range.width == 1:
            if limit.full_page_width:
                fetch_size = self._get_partition_fetch_size(read, limit)
        elif limit.full_page_width >= width or 0 < fetch_size * self._tokens_per_row < limit.full_page_width:
            fetch_size, width = limit.full_fetch_size, limit.full_page_width
        max_rows = self._get_max_rows(read, limit, server_limit)
        token_range = TokenRange(read.token_range.start, read.token_range.start + width)
        return replace(read, token_range=token_range, fetch_size=max(1, min(fetch_size, max_rows)))

    def record_reply(
        self,
        read: RangeRead[Any],
        limit: RequestLimit,
        row_count: int,
        size_bytes: int,
        scanned_tokens: int | None,
    ) -> None:
        """Update the estimates. `scanned_tokens` is None if the reply reached the end of the range."""
        if row_count:
            min_row_bytes = (
                0 if row_count >= REPRESENTATIVE_ROWS else self._get_row_bytes(read, limit) / RAMP_FACTOR
            )
            self._row_bytes[_get_selection(read)] = max(size_bytes / row_count, min_row_bytes)
        if read.token_range.width > 1:
            if scanned_tokens is not None:
                self._tokens_per_row = max(1, scanned_tokens) / max(1, row_count)
            elif row_count:
                self._tokens_per_row = read.token_range.width / row_count
            else:
                self._tokens_per_row = max(self._tokens_per_row, read.token_range.width)
        elif scanned_tokens is None:
            self._partition_pages.pop(read.token_range.end, None)
        else:
            self._partition_pages[read.token_range.end] = read.fetch_size

    def _get_partition_fetch_size(self, read: RangeRead[Any], limit: RequestLimit) -> int:
        """Ramp up the fetch size where only the bound on the partition's size makes a full page safe."""
        if (
            limit.partition_bytes <= min(limit.page_bytes, MAX_FIRST_REPLY_BYTES)
            or read.fetch_size > DEFAULT_FETCH_SIZE
        ):
            return limit.full_fetch_size
        if not read.paging_state:
            return min(limit.fetch_size, int(MAX_FIRST_REPLY_BYTES / limit.merged_row_bytes))
        return min(
            limit.full_fetch_size,
            RAMP_FACTOR * self._partition_pages.get(read.token_range.end, limit.fetch_size),
        )

    def _get_row_bytes(self, read: RangeRead[Any], limit: RequestLimit) -> float:
        initial_bytes = min(limit.merged_row_bytes / RAMP_FACTOR, TARGET_REPLY_BYTES)
        return self._row_bytes.get(_get_selection(read), initial_bytes)

    def _get_max_rows(self, read: RangeRead[Any], limit: RequestLimit, server_limit: int | None) -> int:
        loaded = get_loaded_columns(read)
        row_bytes = 0.0
        if not all(
            column.max_value_bytes for column in (*loaded, *read.columns) if column.kind != "partition_key"
        ):
            row_bytes = self._get_row_bytes(read, limit)
        max_rows = read.fetch_size
        if (
            row_bytes and read.fetch_size <= DEFAULT_FETCH_SIZE
        ):  # a larger fetch size is for a partition whose size is known
            max_rows = int(TARGET_REPLY_BYTES / row_bytes)
        if server_limit:
            max_rows = min(
                max_rows, int(server_limit / 2 / (row_bytes + CELL_HEAP_BYTES * (2 + len(loaded))))
            )
        return max_rows


def _get_selection(read: RangeRead[Any]) -> tuple[str, ...]:
    return tuple(column.name for column in read.columns if column.kind != "partition_key")
