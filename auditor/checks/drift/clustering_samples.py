"""Samples the clustering keys of one long partition, so that reads can start inside it."""

from typing import NamedTuple

from auditor.client.errors import ErrorKind, suppress_read_errors
from auditor.cql.cells import Row
from auditor.cql.paging import DEFAULT_FETCH_SIZE
from auditor.scan.reader import Reader
from auditor.scan.row_reads import build_clustering_read

MAX_CLUSTERINGS = 512


class SampledPartition(NamedTuple):
    clusterings: list[Row]  # evenly spaced over the rows that were read
    row_count: int
    is_complete: bool  # False if the partition may continue after `row_count` rows


async def sample_clusterings(reader: Reader, token: int, max_rows: int) -> SampledPartition:
    """Stops after `max_rows` rows, or at the first page that exceeds a tombstone threshold."""
    clusterings: list[Row] = []
    row_count, stride, is_complete = 0, 1, False
    with suppress_read_errors(ErrorKind.TOMBSTONES):
        async for page in reader.iter_pages(build_clustering_read(reader, token, DEFAULT_FETCH_SIZE)):
            rows = page.value[-row_count % stride :: stride]
            clusterings += [row[: len(reader.table.clustering)] for row in rows]
            while len(clusterings) > MAX_CLUSTERINGS:
                clusterings, stride = clusterings[::2], 2 * stride
            row_count, is_complete = row_count + page.row_count, page.paging_state is None
            if row_count > max_rows or page.warning:
                break
    return SampledPartition([key for key in clusterings if None not in key], row_count, is_complete)
