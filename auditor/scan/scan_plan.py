"""What a CQL scan selects, and how its columns are divided so that each read is within the request limit."""

import math
from dataclasses import dataclass, replace

from auditor.client.requests import RangeRead
from auditor.cql.paging import DEFAULT_FETCH_SIZE
from auditor.model.schema import Column, Table
from auditor.model.tokens import TokenRange
from auditor.reasons.base import Reason
from auditor.scan.page_summary import CellSize, PageReducer, PageSummary
from auditor.scan.partition_scan import ColumnGroups, PartitionScan
from auditor.scan.reader import Reader
from auditor.scan.request_limits import get_cheapest_selection

KEYS_ONLY: ColumnGroups = ((),)
TIMED_COLUMNS = 2  # a row has no write time in a column that is null


@dataclass(frozen=True)
class ScanPlan:
    table: Table
    reads_values: bool = True
    reads_write_times: bool = False
    min_rows: float = math.inf  # a partition with fewer rows and bytes is only counted
    min_bytes: float = math.inf
    max_rows: float = math.inf  # the rest of a partition is skipped after this many rows or bytes
    max_bytes: float = math.inf
    max_cell: CellSize | None = None
    max_tombstones: float = math.inf  # a page with more is bisected

    def is_large(self, scan: PartitionScan) -> bool:
        """Return whether the partition reaches `min_rows` or `min_bytes`, or has a large cell."""
        return scan.row_count >= self.min_rows or scan.row_bytes >= self.min_bytes or bool(scan.large_cells)

    def as_key_scan(self, min_rows: float) -> "ScanPlan":
        """Return the plan that only counts rows, and so lets a replica skip the values."""
        return replace(
            self,
            reads_values=False,
            min_rows=min_rows,
            min_bytes=math.inf,
            max_cell=None,
            max_tombstones=math.inf,
        )

    def describe_row_limit(self, reader: Reader, token_range: TokenRange) -> Reason:
        """Return why `get_column_groups` found no safe groups."""
        groups = [(column,) for column in self.table.value_columns] if self.reads_values else []
        reads = [self.build_read(token_range, group) for group in (*groups, ())]
        return reader.describe_row_limit(
            max(reads, key=lambda read: reader.get_request_limit(read).row_bytes)
        )

    def get_column_groups(self, reader: Reader, token_range: TokenRange) -> ColumnGroups | None:
        """Return the fewest groups that are each safe to read, or None if some column is not safe alone.

        Static columns are in groups of their own, as a reply would repeat them in every row.
        """
        if not self.reads_values:
            return KEYS_ONLY if self._is_readable(reader, token_range, ()) else None
        groups: list[tuple[Column, ...]] = []
        for kind in ("regular", "static"):
            columns = tuple(column for column in self.table.value_columns if column.kind == kind)
            while columns or not groups:
                count = len(columns)
                while not self._is_readable(reader, token_range, columns[:count]):
                    if count <= 1:
                        return None
                    count -= 1
                groups.append(columns[:count])
                columns = columns[count:]
        return tuple(groups)

    def build_read(
        self,
        token_range: TokenRange,
        group: tuple[Column, ...],
        *,
        counts_rows: bool = True,
        selects_key: bool = True,
        fetch_size: int = DEFAULT_FETCH_SIZE,
    ) -> RangeRead[PageSummary]:
        table = self.table
        columns = table.partition_key if selects_key else ()
        if counts_rows and (self.reads_values or not selects_key):
            columns += table.clustering
        timed_columns: tuple[Column, ...] = ()
        if counts_rows and self.reads_write_times:
            timed_columns = tuple(c for c in group if c.has_write_time and not c.masked)[:TIMED_COLUMNS]
        if not group and not all(column.max_value_bytes for column in table.value_columns):
            group, timed_columns = get_cheapest_selection(table)
        columns = columns + group or table.partition_key
        reducer = PageReducer(
            table,
            columns,
            len(timed_columns) * self.reads_write_times,
            self.min_rows,
            self.min_bytes,
            self.max_cell,
        )
        is_static = not counts_rows and group[0].kind == "static"
        return RangeRead(
            table,
            token_range,
            columns,
            reducer,
            timed_columns,
            selects_ttls=self.reads_write_times,
            fetch_size=fetch_size,
            per_partition_limit=1 if is_static else None,
        )

    def _is_readable(self, reader: Reader, token_range: TokenRange, group: tuple[Column, ...]) -> bool:
        return reader.get_request_limit(self.build_read(token_range, group)).is_readable
