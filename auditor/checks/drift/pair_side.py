"""Reads both sides of a table pair with the same column order, in bulk or one row from every replica."""

import marshal
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from auditor.checks.drift.state import DriftKind
from auditor.client.errors import ErrorKind, ReadError, suppress_read_errors
from auditor.client.requests import RangeRead, T, return_all_rows
from auditor.cql.cells import Row
from auditor.model.ring import Node
from auditor.model.table_pairs import TablePair
from auditor.model.tokens import TokenRange
from auditor.scan.reader import Reader
from auditor.scan.request_limits import get_cheapest_selection

MAX_PARTITION_SCAN_ROWS = 200_000  # the most rows scanned in one partition to find a row
MARSHAL_VERSION = 2  # later versions write equal values differently, depending on what else refers to them


def serialize_row(row: Row) -> bytes:
    return marshal.dumps(row, MARSHAL_VERSION)


@dataclass(frozen=True)
class PairSide:
    pair: TablePair
    in_copy: bool

    @property
    def column_count(self) -> int:
        return len(self.pair.copy_columns)

    def build_read(
        self, token_range: TokenRange, reduce: Callable[[list[Row]], T], **options: Any
    ) -> RangeRead[T]:
        table, columns = self.pair.get_table_and_columns(self.in_copy)
        keys_only = all(column in table.primary_key for column in columns)
        extra_columns, writetime_columns = get_cheapest_selection(table) if keys_only else ((), ())
        return replace(
            RangeRead(table, token_range, columns + extra_columns, reduce, writetime_columns), **options
        )

    def hash_primary_key(self, row: Row) -> int:
        return xxh3_64_intdigest(serialize_row(self.pair.extract_primary_key(self.in_copy, row))) % 2**16

    def select_comparable_rows(self, rows: list[Row]) -> list[Row]:
        """Returns the rows to compare. A copy's row outside the view's filter is kept: it is an orphan."""
        rows = (
            [row[: self.column_count] for row in rows] if rows and len(rows[0]) > self.column_count else rows
        )
        if self.in_copy:
            width = len(self.pair.copy.primary_key)
            return [row for row in rows if None not in row or None not in row[:width]]
        return self.pair.filter_expected_rows(rows)

    def get_empty_key_rows(self, rows: list[Row]) -> list[Row]:
        """The base rows whose partition key in the view is empty. CQL cannot read them from the view.

        A denormalized table cannot hold such rows at all, so there they are not expected.
        """
        view = self.pair.copy
        if self.in_copy or not view.base_table_name or len(view.partition_key) > 1:
            return []
        return [
            row
            for row in rows
            if row[0] == b""
            and None not in row[: len(view.primary_key)]
            and all(condition.matches_row(row) for condition in self.pair.conditions)
        ]


class ReplicaRows(NamedTuple):
    """What the replicas of each side returned for one row, write times included."""

    source_rows: frozenset[Row | None]
    copy_rows: frozenset[Row | None]


async def read_row_from_replicas(reader: Reader, side: PairSide, row: Row) -> frozenset[Row | None]:
    partition_key = side.pair.extract_partition_key(side.in_copy, row)
    if partition_key is None:
        return frozenset([None])
    token = reader.compute_token(partition_key)
    return frozenset(
        [
            await _read_row(reader, side, token, row, node)
            for node in reader.require_available_nodes(reader.get_local_replicas(token))
        ]
    )


async def _read_row(reader: Reader, side: PairSide, token: int, row: Row, node: Node) -> Row | None:
    """Reads the row with the primary key of `row` from `node`, with its write times."""
    table, columns = side.pair.get_table_and_columns(side.in_copy)
    key = side.pair.extract_primary_key(side.in_copy, row)
    writetime_columns = tuple(column for column in columns if column.has_write_time)
    read = side.build_read(
        TokenRange.from_token(token),
        return_all_rows,
        **{"writetime_columns": writetime_columns} if writetime_columns else {},
    )
    with suppress_read_errors(ErrorKind.GUARDRAIL):
        clusterings = (key[len(table.partition_key) :],) if table.clustering else ()
        return next(
            iter((await reader.read_page(replace(read, clusterings=clusterings), [node])).value), None
        )
    row_count = 0
    async for page in reader.iter_pages(read, [node]):  # a guardrail forbids starting inside a partition
        for candidate in page.value:
            if side.pair.extract_primary_key(side.in_copy, candidate) == key:
                return candidate
        if (row_count := row_count + page.row_count) > MAX_PARTITION_SCAN_ROWS:
            raise ReadError(ErrorKind.GUARDRAIL)
    return None


def classify_drift(pair: TablePair, row: Row, replica_rows: ReplicaRows) -> DriftKind | None:
    """Returns the kind of drift of the copy's row with the key of `row`, or None if it matches."""
    width, key_width = len(pair.copy_columns), len(pair.copy.primary_key)

    def get_expected_row(source: Row | None) -> Row | None:
        is_expected = (
            source and pair.filter_expected_rows([source[:width]]) and source[:key_width] == row[:key_width]
        )
        return source[:width] if source and is_expected else None

    expected_rows = set(map(get_expected_row, replica_rows.source_rows))
    actual_rows = {copy and copy[:width] for copy in replica_rows.copy_rows}
    if len(expected_rows) > 1 or len(actual_rows) > 1:
        return "diverged"
    if expected_rows == actual_rows:
        return None
    return "orphaned" if None in expected_rows else "missing" if None in actual_rows else "stale"
