"""Reduces one page of rows to row counts, and to details of the few partitions that could matter."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple

from auditor.cql import cells
from auditor.cql.cells import Cell, Row
from auditor.cql.types import COLLECTION_TYPES, CqlType
from auditor.model.schema import Column, Table
from auditor.model.storage import estimate_rows_bytes, get_max_row_overhead
from auditor.model.tokens import RawKey

MAX_WRITE_SAMPLES = 256  # for each partition in a page
LAST_CLUSTERINGS = 16
ELEMENT_LENGTH_BYTES = 4  # the native protocol puts a length before each element


class CellSize(NamedTuple):
    size_bytes: int
    element_count: int  # 0 unless the cell is or contains a collection


class WriteSample(NamedTuple):
    write_times: Row  # of each column whose write time was selected
    ttl: int  # seconds that the row had left; 0 if it does not expire
    row_count: int  # the number of rows that this sample represents


class PartitionDetails(NamedTuple):
    """The part of one partition that a page holds."""

    size_bytes: int
    large_cells: Mapping[str, CellSize]
    write_samples: Sequence[WriteSample]
    clusterings: Sequence[Row]  # of its first row, and then of its last few
    has_nulls: bool


class PageSummary(NamedTuple):
    row_counts: dict[RawKey, int]  # in token order; the key is () where the read did not select it
    details: dict[RawKey, PartitionDetails]


@dataclass(frozen=True)
class PageReducer:
    """Reduces a page to a `PageSummary`. It runs where the reply arrives, which may be a Dask worker.

    A row holds `columns`, then `timed_count` write times, then as many TTLs. A partition gets details if it
    has `min_rows` or may have `min_bytes`, or if it is first or last, since the page may hold only a part of it.
    """

    table: Table
    columns: tuple[Column, ...]
    timed_count: int
    min_rows: float
    min_bytes: float
    max_cell: CellSize | None  # any larger cell is listed

    def __call__(self, rows: list[Any]) -> PageSummary:
        if not rows:
            return PageSummary({}, {})
        key_width = sum(column.kind == "partition_key" for column in self.columns)
        row_counts = Counter(map(itemgetter(slice(key_width)), rows) if len(rows[0]) > key_width else rows)
        min_rows = self._get_min_rows(rows)
        if max(row_counts.values()) < min_rows:
            first_key, last_key = next(iter(row_counts)), next(reversed(row_counts))
            ends = {first_key: row_counts[first_key], last_key: len(rows)}
        else:
            ends = {
                key: end
                for (key, count), end in zip(row_counts.items(), accumulate(row_counts.values()), strict=True)
                if count >= min_rows or end in (count, len(rows))
            }
        details = {key: self._describe_rows(rows[end - row_counts[key] : end]) for key, end in ends.items()}
        return PageSummary(row_counts, details)

    def _get_min_rows(self, rows: list[Any]) -> float:
        """Return the fewest rows with which a partition of this page could need details."""
        if self.min_bytes == float("inf") and not self.max_cell:
            return self.min_rows
        max_row_bytes = get_max_row_overhead(self.columns)
        for index, column in enumerate(self.columns):
            if column.kind == "partition_key":
                continue
            length = column.max_value_bytes or max(
                map(len, filter(None, map(itemgetter(index), rows))), default=0
            )
            if self.max_cell and length > self._get_min_large_length(column, self.max_cell):
                return 0
            # A list stores a timeuuid for each element, where the reply has only its length.
            max_row_bytes += length * (5 if column.type.is_multi_cell else 1)
        return min(self.min_rows, self.min_bytes / max_row_bytes)

    def _describe_rows(self, rows: list[Any]) -> PartitionDetails:
        cells_by_column = dict(zip(self.columns, zip(*rows, strict=True), strict=False))
        visible = {column: values for column, values in cells_by_column.items() if not column.masked}
        clustering_indexes = [index for index, c in enumerate(self.columns) if c.kind == "clustering"]
        samples = self._sample_writes(rows) if self.timed_count else []
        expires = bool(self.table.default_ttl or (samples and samples[0].ttl))
        return PartitionDetails(
            estimate_rows_bytes(visible, expires),
            self._find_large_cells(visible, self.max_cell) if self.max_cell else {},
            samples,
            [tuple(row[i] for i in clustering_indexes) for row in (rows[0], *rows[-LAST_CLUSTERINGS:])],
            any(None in values for column, values in cells_by_column.items() if column.kind == "regular"),
        )

    def _sample_writes(self, rows: list[Any]) -> list[WriteSample]:
        """Sample evenly spaced rows. The earliest and latest write are added with a row_count of 0."""
        start, stride = len(self.columns), -(-len(rows) // MAX_WRITE_SAMPLES)
        middle = start + self.timed_count
        samples = []
        for index in range(0, len(rows), stride):
            row = rows[index]
            ttl = max(map(cells.decode_integer, filter(None, row[middle:])), default=0)
            samples.append(WriteSample(row[start:middle], ttl, min(stride, len(rows) - index)))
        for index in range(start, middle) if stride > 1 else ():
            if times := list(filter(None, map(itemgetter(index), rows))):
                samples += [WriteSample((time,), 0, 0) for time in (min(times), max(times))]
        return samples

    def _find_large_cells(
        self, cells_by_column: Mapping[Column, Sequence[Cell]], max_cell: CellSize
    ) -> dict[str, CellSize]:
        large_cells = {}
        for column, values in cells_by_column.items():
            if column.max_value_bytes or column.kind not in ("regular", "static"):
                continue
            min_length = self._get_min_large_length(column, max_cell)
            long_cells = [cell for cell in values if cell and len(cell) > min_length]
            largest = CellSize(
                max(map(len, long_cells), default=0),
                max((count_elements(column.type, cell) for cell in long_cells), default=0),
            )
            if largest.size_bytes > max_cell.size_bytes or largest.element_count > max_cell.element_count:
                large_cells[column.name] = largest
        return large_cells

    @staticmethod
    def _get_min_large_length(column: Column, max_cell: CellSize) -> int:
        if column.type.contains_collection:
            return min(max_cell.size_bytes, ELEMENT_LENGTH_BYTES * max_cell.element_count)
        return max_cell.size_bytes


def count_elements(cql_type: CqlType, cell: bytes) -> int:
    """Return the element count of the largest collection in a value, at any depth."""
    own_count = int.from_bytes(cell[:ELEMENT_LENGTH_BYTES]) if cql_type.name in COLLECTION_TYPES else 0
    if cql_type.name == "vector" or not any(part.contains_collection for part in cql_type.subtypes):
        return own_count
    nested_counts = (
        count_elements(cql_type.subtypes[index % len(cql_type.subtypes)], element)
        for index, element in enumerate(cells.unpack_elements(cql_type, cell))
        if element
    )
    return max(own_count, max(nested_counts, default=0))
