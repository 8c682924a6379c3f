"""Requests and responses as plain data, independent of the driver."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from auditor.client.errors import TombstoneWarning
from auditor.cql.cells import Cell, Row
from auditor.cql.paging import DEFAULT_FETCH_SIZE
from auditor.cql.text import quote_identifier
from auditor.model.ring import Node, Ring
from auditor.model.schema import Column, Table, format_column_names, format_equality_conditions
from auditor.model.tokens import RawKey, TokenRange
from auditor.reasons import reads
from auditor.reasons.base import Reason

T = TypeVar("T")


def return_all_rows(rows: list[Row]) -> list[Row]:
    return rows


@dataclass(frozen=True)
class SystemQuery(Generic[T]):
    """One page of a system table query. `reduce` is a pure function, applied where the rows arrive."""

    cql: str
    reduce: Callable[[list[Row]], T]
    values: Sequence[Cell] = ()
    fetch_size: int | None = None
    paging_state: bytes | None = None

    def get_last_key(self, rows: list[Row]) -> RawKey | None:
        return None


@dataclass(frozen=True)
class RangeRead(Generic[T]):
    """One page of user rows, as a structure instead of CQL text so that its worst case can be computed.

    It is always a range read, even for one row: a point read may query a second replica and trigger read
    repair. A response row holds `columns`, the write times of `writetime_columns`, and then their TTLs if
    `selects_ttls` is set.
    """

    table: Table
    token_range: TokenRange
    columns: tuple[Column, ...]
    reduce: Callable[[list[Row]], T]
    writetime_columns: tuple[Column, ...] = ()
    selects_ttls: bool = False
    fetch_size: int = DEFAULT_FETCH_SIZE
    per_partition_limit: int | None = None
    clusterings: tuple[Row, ...] = ()  # only the rows with these clusterings
    slice_start: Row = ()  # only the rows at or after this clustering prefix
    paging_state: bytes | None = None

    @property
    def cql(self) -> str:
        table, times = (
            self.table,
            [f"writetime({quote_identifier(column.name)})" for column in self.writetime_columns],
        )
        ttls = [
            f"ttl({quote_identifier(column.name)})" for column in self.writetime_columns if self.selects_ttls
        ]
        selection = ", ".join([format_column_names(self.columns), *times, *ttls])
        suffix = f" PER PARTITION LIMIT {self.per_partition_limit}" if self.per_partition_limit else ""
        if rows := self._format_clustering_restriction():
            suffix = f" AND {rows}{suffix} ALLOW FILTERING"
        return f"SELECT {selection} FROM {table.cql_name} WHERE {table.format_range_condition(self.token_range)}{suffix}"

    @property
    def values(self) -> Row:
        return tuple(cell for clustering in self._bound_clusterings for cell in clustering) + self.slice_start

    def get_last_key(self, rows: list[Row]) -> RawKey | None:
        if not rows or self.token_range.width == 1:
            return None
        return tuple(rows[-1][self.columns.index(column)] or b"" for column in self.table.partition_key)

    @property
    def _bound_clusterings(self) -> tuple[Row, ...]:
        """Repeats a single clustering, since the server treats IN of one as an equality and uses an index."""
        return (
            self.clusterings * 2
            if len(self.clusterings) == 1 and self.table.has_clustering_index
            else self.clusterings
        )

    def _format_clustering_restriction(self) -> str:
        clustering = self.table.clustering
        if len(self._bound_clusterings) > 1:
            return f"({format_column_names(clustering)}) IN ({', '.join([_format_bind_markers(clustering)] * len(self._bound_clusterings))})"
        if self.clusterings:
            return format_equality_conditions(clustering)
        return self._format_slice_restriction() if self.slice_start else ""

    def _format_slice_restriction(self) -> str:
        """Formats the restriction for `slice_start`.

        A slice can span only columns of one clustering order.
        """
        columns = self.table.clustering[: len(self.slice_start)]
        descending = columns[-1].descending
        split = max((n + 1 for n, column in enumerate(columns) if column.descending != descending), default=0)
        slice_condition = f"({format_column_names(columns[split:])}) {'<=' if descending else '>='} {_format_bind_markers(columns[split:])}"
        return " AND ".join(filter(None, [format_equality_conditions(columns[:split]), slice_condition]))


def _format_bind_markers(columns: tuple[Column, ...]) -> str:
    return f"({', '.join('?' * len(columns))})"


CqlRequest = SystemQuery[T] | RangeRead[T]


@dataclass(frozen=True)
class CqlResponse(Generic[T]):
    value: T
    node: Node
    row_count: int
    size_bytes: int
    elapsed_seconds: float
    paging_state: bytes | None = None  # None on the last page
    warning: TombstoneWarning | None = None
    last_key: RawKey | None = None
    fetch_size_limit: int | None = None  # set when the server warned of the request's size


class RequestSender(Protocol):
    async def read(self, node: Node, request: CqlRequest[T]) -> CqlResponse[T]: ...


class ClusterClient(RequestSender, Protocol):
    """The operations that the auditor needs from a cluster."""

    name: str
    ring: Ring
    system_query_count: int
    fetch_size_limits: dict[str, int]  # by host id: the largest fetch size within the guardrails

    def iter_system_rows(self, node: Node, cql: str) -> Iterator[tuple[Any, ...]]: ...

    def send(self, node: Node, request: CqlRequest[T]) -> CqlResponse[T]: ...

    def get_network_latency(self, node: Node) -> float: ...

    def format_grant_statement(self, resource: str, permission: str = "SELECT") -> str: ...

    def close(self) -> None: ...


def build_missing_grant_reason(connection: ClusterClient, *tables: str) -> Reason:
    """Returns the reason for a denied read of system `tables`, with the GRANT statements that fix it."""
    grants = (connection.format_grant_statement(f"TABLE {table}") for table in tables)
    return reads.MISSING_SYSTEM_GRANT(grant=" ".join(grants))
