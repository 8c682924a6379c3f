"""Reads a few rows of one partition: its key, or the rows at its end with their write times."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from auditor.client.requests import RangeRead
from auditor.cql import cells
from auditor.cql.cells import Cell, Row
from auditor.model.schema import Table
from auditor.model.tokens import RawKey
from auditor.scan.clustering_codec import create_codec
from auditor.scan.reader import Reader, skip_if_rejected
from auditor.scan.request_limits import get_cheapest_selection
from auditor.units import DAY

MIN_WRITE_TIME = 10**9  # 2001; anything before is a write time in milliseconds or seconds
TAIL_ROWS = 500
MAX_TAIL_PROBES = 32


class ClusteringSample(NamedTuple):
    """The clustering key and write time of one sampled row."""

    clustering: Row
    write_time: float | None


def parse_write_time(times: Iterable[Cell], now: float) -> float | None:
    """Return in seconds the latest of `times` that is a plausible microsecond timestamp, or None."""
    seconds = (cells.decode_integer(cell) / 1e6 for cell in times if cell)
    return max((time for time in seconds if MIN_WRITE_TIME < time < now + DAY), default=None)


def build_clustering_read(
    reader: Reader, token: int, page: int, slice_start: Row = ()
) -> RangeRead[list[Row]]:
    """Build a read of clustering keys and write times. It omits the partition key, which each row repeats."""
    table = reader.table
    selected, timed_columns = get_cheapest_selection(table)
    return reader.build_partition_read(
        token,
        (table.clustering or table.partition_key) + selected,
        writetime_columns=timed_columns,
        fetch_size=page,
        slice_start=slice_start,
    )


def parse_clustering_sample(read: RangeRead[list[Row]], row: Row, now: float) -> ClusteringSample:
    start = len(read.columns)
    return ClusteringSample(
        row[: len(read.table.clustering)],
        parse_write_time(row[start : start + len(read.writetime_columns)], now),
    )


async def read_key(reader: Reader, token: int) -> RawKey | None:
    table = reader.table
    selected, timed_columns = get_cheapest_selection(table)
    page = await reader.read_page(
        reader.build_partition_read(
            token, table.partition_key + selected, writetime_columns=timed_columns, fetch_size=1
        )
    )
    return next((tuple(cell or b"" for cell in row[: len(table.partition_key)]) for row in page.value), None)


async def read_from_clustering(
    reader: Reader, token: int, start: bytes, rows: int = 1
) -> list[ClusteringSample]:
    read, now = build_clustering_read(reader, token, rows, (start,)), reader.read_context.clock()
    return [parse_clustering_sample(read, row, now) for row in (await reader.read_page(read)).value]


async def read_last_rows(
    reader: Reader, token: int, first_rows: Sequence[ClusteringSample]
) -> list[ClusteringSample]:
    """Return rows near a partition's end, probing on from `first_rows`: range reads cannot be reversed."""
    values = get_leading_values(reader.table, first_rows)
    if not (reader.can_slice and values and (codec := create_codec(reader.table.clustering[0], values))):
        return []
    spacing = codec.estimate_row_spacing(values)
    low, high, step = codec.to_ordinal(values[-1]), codec.ordinal_count, int(16 * TAIL_ROWS * spacing) + 1
    with skip_if_rejected():
        for _ in range(MAX_TAIL_PROBES):
            if high - low <= max(1, TAIL_ROWS * spacing):
                break
            ordinal = low + min(step, (high - low) // 2)
            if samples := await read_from_clustering(reader, token, codec.to_cell(ordinal), 1):
                low, step = max(ordinal, codec.to_ordinal(samples[0].clustering[0] or b"")), 16 * step
            else:
                high = ordinal
        return await read_from_clustering(
            reader, token, codec.to_cell(low - int(TAIL_ROWS * spacing)), 4 * TAIL_ROWS
        )
    return []


def get_leading_values(table: Table, samples: Sequence[ClusteringSample]) -> list[bytes]:
    return [sample.clustering[0] or b"" for sample in samples] if table.clustering else []
