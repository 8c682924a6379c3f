"""Keyspaces, tables, views and indexes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from auditor.cql.cells import Row
from auditor.cql.literals import format_literal
from auditor.cql.text import quote_identifier, quote_identifiers
from auditor.cql.types import COLLECTION_TYPES, CqlType
from auditor.model.tokens import TokenRange

TableName = tuple[str, str]  # keyspace, table

_SMALL_TYPES = ("tinyint", "smallint", "date", "time", "inet", "duration", "counter")
_MAX_SMALL_VALUE_BYTES = 32


@dataclass(frozen=True)
class Replication:
    strategy: str
    # Replication factor by datacenter; None stands for the whole ring.
    factors: tuple[tuple[str | None, int], ...]


@dataclass(frozen=True)
class Column:
    name: str
    type: CqlType
    type_text: str
    kind: str  # partition_key, clustering, static or regular
    descending: bool = False
    masked: bool = False

    @property
    def has_write_time(self) -> bool:
        """True if WRITETIME can select this column. Early patch releases reject frozen collections too."""
        is_unsupported = self.type.is_multi_cell or self.type.name in (*COLLECTION_TYPES, "counter")
        return self.kind == "regular" and not is_unsupported

    @cached_property
    def max_value_bytes(self) -> int | None:
        """The maximum size of a value, or None if only the mutation size limits it."""
        return self.type.fixed_size or (_MAX_SMALL_VALUE_BYTES if self.type.name in _SMALL_TYPES else None)


@dataclass(frozen=True)
class Index:
    name: str
    kind: Literal["legacy", "sasi", "sai", "custom"]
    column: Column | None  # None where a custom index names no single column
    target_type: str  # of a collection: keys, values or entries; otherwise "full"
    analyzed: bool = False  # its terms are not the column's values

    @property
    def is_unmeasurable(self) -> bool:
        """True if reading the column would not show what the index holds."""
        return self.kind == "custom" or self.column is None or self.analyzed or self.column.masked


@dataclass(frozen=True)
class Table:
    id: str
    keyspace: str
    name: str
    columns: tuple[Column, ...]  # key columns first, in key order
    replication: Replication
    default_ttl: int = 0
    gc_grace: int = 864000
    compaction: Mapping[str, str] = field(default_factory=dict)
    indexes: tuple[Index, ...] = ()
    base_table_name: str | None = None  # set for a view
    view_filter: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)  # its whole row of the schema, by column

    @property
    def full_name(self) -> TableName:
        return self.keyspace, self.name

    @cached_property
    def cql_name(self) -> str:
        return f"{quote_identifier(self.keyspace)}.{quote_identifier(self.name)}"

    @cached_property
    def partition_key(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.kind == "partition_key")

    @cached_property
    def clustering(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.kind == "clustering")

    @cached_property
    def primary_key(self) -> tuple[Column, ...]:
        return self.partition_key + self.clustering

    @cached_property
    def value_columns(self) -> tuple[Column, ...]:
        return self.columns[len(self.primary_key) :]

    @property
    def has_collections(self) -> bool:
        return any(column.type.is_multi_cell for column in self.columns)

    @cached_property
    def has_clustering_index(self) -> bool:
        """Whether a condition on the clustering could be answered from an index."""
        return any(index.column in (None, *self.clustering) for index in self.indexes)

    def find_column(self, name: str) -> Column | None:
        return next((column for column in self.columns if column.name == name), None)

    def format_range_condition(self, token_range: TokenRange) -> str:
        """The WHERE condition for a token range."""
        token = f"token({format_column_names(self.partition_key)})"
        if token_range.width == 1:
            return f"{token} = {token_range.end}"
        # A view can hold an empty key. `>` the least token returns it, and the server fails to page through it.
        if self.base_table_name and token_range.start in (-(2**63), -1):
            return f"{token} >= {token_range.start + 1} AND {token} <= {token_range.end}"
        return f"{token} > {token_range.start} AND {token} <= {token_range.end}"

    def build_key_lookup_query(self, token: int) -> str:
        """The statement that turns a token into its key."""
        where = self.format_range_condition(TokenRange.from_token(token))
        return f"SELECT {format_column_names(self.partition_key)} FROM {self.cql_name} WHERE {where} LIMIT 1"

    def format_key_literals(self, cells: Row | None) -> dict[str, str] | None:
        """Literals for the partition key, or for as much of the primary key as is given."""
        if cells is None:
            return None
        return {
            c.name: format_literal(c.type, cell) for c, cell in zip(self.primary_key, cells, strict=False)
        }


@dataclass(frozen=True)
class Schema:
    keyspaces: Mapping[str, Replication]
    tables: Mapping[TableName, Table]


def format_column_names(columns: tuple[Column, ...]) -> str:
    return quote_identifiers(column.name for column in columns)


def format_equality_conditions(columns: tuple[Column, ...]) -> str:
    return " AND ".join(f"{quote_identifier(column.name)} = ?" for column in columns)
