"""Builds the table that stores a large cell as clustering rows."""

import re
from itertools import accumulate

from auditor.cql.text import quote_identifier
from auditor.cql.types import COLLECTION_TYPES
from auditor.model.schema import Column, Table
from auditor.remediation.table_definition import create_unique_column, format_create_table

_MIGRATION_STEPS = "Write to both tables, copy the old rows over, then drop the column."


def build_cell_advice(table: Table, column: Column) -> tuple[str, tuple[str, ...]]:
    name, kind = quote_identifier(column.name), column.type.name
    if table.base_table_name:
        return (
            f"Fix {name} in the base table, {quote_identifier(table.base_table_name)}, or leave it out of the view.",
            (),
        )
    if kind in COLLECTION_TYPES:
        text = f"Keep each element of {name} as a clustering row, which can be paged and changed alone."
        *keys, last = _parse_type_parameters(column)
        parts = {
            "set": [("item", last)],
            "list": [("position", "timeuuid"), ("item", last)],
            "map": [*(("item_key", key) for key in keys), ("item", last)],
        }[kind]
    else:
        text = f"Store {name} in chunks of under 1 MB, or in an object store with only its address here."
        parts = [("chunk", "int"), ("data", "blob")]
    element_key, *values = (create_unique_column(table, *part) for part in parts)
    clustering = () if column.kind == "static" else table.clustering
    statement = format_create_table(
        table, column.name, table.partition_key, [*clustering, element_key], values
    )
    return f"{text} {_MIGRATION_STEPS}", (statement,)


def _parse_type_parameters(column: Column) -> list[str]:
    """Return the type parameters from `column.type_text`, since a parsed user type has lost its name."""
    inner = re.sub(r"^frozen<(.*)>$", r"\1", column.type_text, flags=re.DOTALL).partition("<")[2][:-1]
    tokens = re.findall(r'"[^"]*"|.', inner, re.DOTALL)
    depths = accumulate((token == "<") - (token == ">") for token in tokens)
    parts = [""]
    for token, depth in zip(tokens, depths, strict=True):
        if token == "," and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts]
