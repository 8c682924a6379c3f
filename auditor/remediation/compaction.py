"""Recognizes time series tables, and builds the statement that changes compaction options."""

from collections.abc import Mapping

from auditor.cql.text import quote_string
from auditor.model.schema import Table

TIME_TYPES = ("timestamp", "timeuuid", "date")


def is_time_series(table: Table) -> bool:
    return bool(table.clustering) and table.clustering[0].type.name in TIME_TYPES


def build_alter_compaction_cql(table: Table, options: Mapping[str, str]) -> str:
    text = ", ".join(f"{quote_string(name)}: {quote_string(value)}" for name, value in options.items())
    kind = "MATERIALIZED VIEW" if table.base_table_name else "TABLE"
    return f"ALTER {kind} {table.cql_name} WITH compaction = {{{text}}};"
