"""Reads `system_schema`. The driver's own copy lacks masks and goes stale while nodes disagree."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from auditor.client.errors import ClusterError, ErrorKind, ReadError
from auditor.client.requests import ClusterClient
from auditor.client.server_types import INTERNAL_KEYSPACES
from auditor.cql.text import unquote_word
from auditor.cql.types import parse_type
from auditor.model.ring import Node
from auditor.model.schema import Column, Index, Replication, Schema, Table, TableName

_COLUMN_KIND_ORDER = ["partition_key", "clustering", "static", "regular"]
_SYSTEM_KEYSPACES = {
    "system",
    *(f"system_{name}" for name in ("accord", "auth", "cluster_metadata", "distributed", "schema", "traces")),
}


def read_schema(client: ClusterClient, nodes: list[Node], masks_apply: bool) -> Schema:
    last_error = "none answered"
    for node in (node for node in nodes if node.datacenter == client.ring.datacenter):
        try:
            return _SchemaReader(client, node, masks_apply).read_schema()
        except ReadError as error:
            last_error = error.reason.text
    raise ClusterError(f"no node in {client.ring.datacenter} gave its schema: {last_error}")


def is_system_keyspace(keyspace: str) -> bool:
    return keyspace in _SYSTEM_KEYSPACES


class _SchemaReader:
    def __init__(self, client: ClusterClient, node: Node, masks_apply: bool) -> None:
        self._client, self._node, self._masks_apply = client, node, masks_apply

    def read_schema(self) -> Schema:
        internal_keyspaces = INTERNAL_KEYSPACES.get(self._client.ring.server_type, ())
        listed = self._read_rows("replication", "keyspaces")
        keyspaces = {
            name: _parse_replication(options) for name, options in listed if name not in internal_keyspaces
        }
        columns = self._read_columns()
        indexes = defaultdict(list)
        for keyspace, table, *index in self._read_rows("table_name, index_name, kind, options", "indexes"):
            indexes[keyspace, table].append(index)
        tables = {}
        for row in (*self._read_definitions("tables"), *self._read_definitions("views")):
            keyspace, name = row["keyspace_name"], row.get("table_name") or row["view_name"]
            visible = _filter_visible_columns(columns[keyspace, name], row.get("flags", ["compound"]) or ())
            # A table that was created or dropped between our reads waits for the next cycle.
            if visible and keyspace in keyspaces:
                tables[keyspace, name] = Table(
                    row["id"],
                    keyspace,
                    name,
                    visible,
                    keyspaces[keyspace],
                    row["default_time_to_live"] or 0,
                    row["gc_grace_seconds"] or 0,
                    row["compaction"] or {},
                    tuple(_parse_index(visible, *index) for index in indexes[keyspace, name]),
                    row.get("base_table_name"),
                    row.get("where_clause") or "",
                    row,
                )
        return Schema(keyspaces, tables)

    def _read_definitions(self, table: str) -> list[dict[str, Any]]:
        """Reads the rows of `system_schema.<table>` as JSON, since the columns differ between versions."""
        rows = self._client.iter_system_rows(self._node, f"SELECT JSON * FROM system_schema.{table}")
        return [row for (text,) in rows if not is_system_keyspace((row := json.loads(text))["keyspace_name"])]

    def _read_columns(self) -> dict[TableName, list[Column]]:
        user_types: dict[str, dict[str, list[tuple[str, str]]]] = defaultdict(dict)
        for keyspace, name, fields, types in self._read_rows("type_name, field_names, field_types", "types"):
            user_types[keyspace][name] = list(zip(fields, types, strict=True))
        masked = self._read_masked_columns()
        rows = self._read_rows("table_name, column_name, type, kind, clustering_order, position", "columns")
        rows.sort(key=lambda row: (_COLUMN_KIND_ORDER.index(row[4]), row[6]))
        columns = defaultdict(list)
        for keyspace, table, name, text, kind, order, _ in rows:
            cql_type = parse_type(text, user_types[keyspace])
            column = Column(name, cql_type, text, kind, order == "desc", (keyspace, table, name) in masked)
            columns[keyspace, table].append(column)
        return columns

    def _read_masked_columns(self) -> set[tuple[Any, ...]]:
        try:
            return (
                set(self._read_rows("table_name, column_name", "column_masks"))
                if self._masks_apply
                else set()
            )
        except ReadError as error:
            if error.kind is not ErrorKind.INVALID:  # before 5.0 there is no such table
                raise
            return set()

    def _read_rows(self, columns: str, table: str) -> list[tuple[Any, ...]]:
        rows = self._client.iter_system_rows(
            self._node, f"SELECT keyspace_name, {columns} FROM system_schema.{table}"
        )
        return [row for row in rows if table == "keyspaces" or not is_system_keyspace(row[0])]


def _parse_replication(options: Mapping[str, str]) -> Replication:
    strategy = options["class"].rpartition(".")[2]
    # Transient replication is written "3/1"; its first number is the total.
    factors = {name: int(text.partition("/")[0]) for name, text in options.items() if text[:1].isdigit()}
    if strategy == "NetworkTopologyStrategy":
        return Replication(strategy, tuple(sorted(factors.items())))
    replication_factor = factors.get("replication_factor")
    return Replication(strategy, () if replication_factor is None else ((None, replication_factor),))


def _filter_visible_columns(columns: list[Column], flags: Any) -> tuple[Column, ...]:
    """Returns the columns as CQL shows them.

    Compact storage has hidden columns, and stores the values of a table without clustering as static columns.
    """
    if "compound" in flags or "dense" in flags:
        return tuple(column for column in columns if column.name and column.type.name != "empty")
    return tuple(
        replace(column, kind=column.kind.replace("static", "regular"))
        for column in columns
        if column.kind in ("partition_key", "static")
    )


def _parse_index(columns: tuple[Column, ...], name: str, kind: str, options: Mapping[str, str]) -> Index:
    target = options.get("target", "")
    wrapped = re.fullmatch(r"(keys|values|entries|full)\((.*)\)", target, re.DOTALL)
    part, target = wrapped.groups() if wrapped else ("full", target)
    column = next((column for column in columns if column.name == unquote_word(target)), None)
    if column and column.type.is_multi_cell and part == "full":
        part = "values"
    if kind != "CUSTOM":
        return Index(name, "legacy", column, part)
    implementation = options.get("class_name", "").rpartition(".")[2].lower()
    if implementation in ("sai", "storageattachedindex"):
        return Index(name, "sai", column, part)
    analyzer = options.get("analyzer_class", "")
    analyzed = analyzer.endswith(("StandardAnalyzer", "DelimiterAnalyzer"))
    return Index(name, "sasi" if implementation == "sasiindex" else "custom", column, part, analyzed)
