"""Reads one side of a table pair in bulk, and hashes each row so that matching rows have equal digests."""

from array import array
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from xxhash import xxh3_64_intdigest

from auditor.checks.drift.pair_side import PairSide, serialize_row
from auditor.client.requests import RangeRead, T
from auditor.cql.cells import Row
from auditor.model.ring import Node
from auditor.model.tokens import TokenRange
from auditor.scan.reader import Reader


@dataclass(frozen=True)
class RowDigester:
    """Computes the row digests of one side.

    A response would repeat a static cell in every row, so static cells are read separately and mixed into the
    digests.
    """

    side: PairSide
    seed: int  # random for each comparison and never stored, so a digest cannot be used to test a guess
    static_digests: Mapping[Row, int] = field(default_factory=dict)  # by partition key

    async def iter_pages(
        self,
        reader: Reader,
        token_range: TokenRange,
        node: Node,
        reduce: Callable[["RowDigester", list[Row]], T],
    ) -> AsyncIterator[T]:
        table, columns = self.side.pair.get_table_and_columns(self.side.in_copy)
        statics: dict[Row, int] = {}
        if static_columns := tuple(columns[index] for index in self._find_static_indexes("static")):
            read = RangeRead(
                table,
                token_range,
                table.partition_key + static_columns,
                self._hash_static_cells,
                per_partition_limit=1,
            )
            async for partitions in reader.iter_pages(read, [node]):
                statics |= partitions.value
        read_rows = self._side_without_statics.build_read(
            token_range, partial(reduce, replace(self, static_digests=statics))
        )
        async for page in reader.iter_pages(read_rows, [node]):
            yield page.value

    def compute_digests(self, rows: list[Row]) -> "array[int]":
        rows, pair, seed = self._side_without_statics.select_comparable_rows(rows), self.side.pair, self.seed
        if not pair.static_column_indexes:
            return array("Q", [xxh3_64_intdigest(serialize_row(row), seed) for row in rows])
        table, columns = pair.get_table_and_columns(self.side.in_copy)
        key_indexes, regular_indexes = (
            [columns.index(column) for column in table.partition_key],
            self._find_static_indexes("regular"),
        )
        width = len(columns) - len(pair.static_column_indexes)

        def compute_digest(row: Row) -> int:
            static_hash = self.static_digests.get(
                tuple(row[index] for index in key_indexes), 0
            ) + _sum_cell_hashes(regular_indexes, row[width:])
            return xxh3_64_intdigest(serialize_row(row[:width]), (seed + static_hash) % 2**64)

        return array("Q", map(compute_digest, rows))

    def hash_page(self, rows: list[Row]) -> tuple["array[int]", int]:
        """The digests, and the number of rows that are left out for an empty view key."""
        return self.compute_digests(rows), len(self._side_without_statics.get_empty_key_rows(rows))

    def map_rows_by_digest(self, rows: list[Row]) -> dict[int, Row]:
        return dict(
            zip(
                self.compute_digests(rows),
                self._side_without_statics.select_comparable_rows(rows),
                strict=True,
            )
        )

    @cached_property
    def _side_without_statics(self) -> PairSide:
        return replace(self.side, pair=self.side.pair.without_columns(self._find_static_indexes("static")))

    def _find_static_indexes(self, kind: str) -> list[int]:
        """Returns the indexes of the columns that are static on either side and of `kind` on this side."""
        _, columns = self.side.pair.get_table_and_columns(self.side.in_copy)
        return [index for index in self.side.pair.static_column_indexes if columns[index].kind == kind]

    def _hash_static_cells(self, rows: list[Row]) -> dict[Row, int]:
        indexes = self._find_static_indexes("static")
        return {row[: -len(indexes)]: _sum_cell_hashes(indexes, row[-len(indexes) :]) for row in rows}


def _sum_cell_hashes(indexes: Iterable[int], cells: Row) -> int:
    """Returns the sum of the cells' hashes, which does not depend on how the cells are grouped."""
    return sum(
        xxh3_64_intdigest(cell, index) for index, cell in zip(indexes, cells, strict=True) if cell is not None
    )
