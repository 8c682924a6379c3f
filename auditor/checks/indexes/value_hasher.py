"""Reading indexed columns as hashes. The index itself is never queried."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xxhash import xxh3_64_intdigest

from auditor.client.requests import RangeRead
from auditor.cql import cells
from auditor.cql.cells import Row
from auditor.model.schema import Column, Index, Table
from auditor.model.tokens import RawKey, TokenRange
from auditor.scan.paging import PartitionCounts
from auditor.scan.request_limits import get_cheapest_selection


@dataclass(frozen=True)
class IndexValueHasher:
    table: Table
    indexes: tuple[Index, ...]

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.table.partition_key + tuple(index.column for index in self.indexes if index.column)

    def build_read(self, token_range: TokenRange) -> RangeRead[PartitionCounts]:
        keys_only = all(column in self.table.primary_key for column in self.columns)
        extra_columns, writetime_columns = get_cheapest_selection(self.table) if keys_only else ((), ())
        return RangeRead(
            self.table, token_range, self.columns + extra_columns, self.hash_rows, writetime_columns
        )

    def hash_rows(self, rows: list[Any]) -> PartitionCounts:
        """Each row becomes, for each index, its hash; or for a collection, the list of its hashes."""
        width = len(self.table.partition_key)
        hashes = [_hash_column(index, rows, width + n) for n, index in enumerate(self.indexes)]
        partitions: dict[RawKey, list[Any]] = defaultdict(list)
        for row, hashed in zip(rows, zip(*hashes, strict=True), strict=True):
            partitions[row[:width]].append(hashed)
        return PartitionCounts(
            dict(zip(partitions, map(len, partitions.values()), strict=True)), {}, dict(partitions)
        )

    def extract_entries(self, position: int, partitions: Sequence[list[Any]]) -> list[list[int]]:
        if self.indexes[position].target_type == "full":
            return [[row[position] for row in rows if row[position] is not None] for rows in partitions]
        return [[value for row in rows for value in row[position]] for rows in partitions]


def _hash_column(index: Index, rows: list[Row], position: int) -> list[Any]:
    values = [row[position] for row in rows]
    if index.target_type == "full":
        return [None if value is None else xxh3_64_intdigest(value) for value in values]
    return [
        list({*map(xxh3_64_intdigest, _extract_terms(index, value))}) if value else [] for value in values
    ]


def _extract_terms(index: Index, collection: bytes) -> list[bytes]:
    assert index.column
    items = [item or b"" for item in cells.unpack_elements(index.column.type, collection)]
    if index.column.type.name != "map":
        return items
    keys, values = items[::2], items[1::2]
    entries = [len(key).to_bytes(4) + key + value for key, value in zip(keys, values, strict=True)]
    return {"keys": keys, "values": values, "entries": entries}[index.target_type]
