"""Builds the CQL that replaces a secondary index with a query table."""

from dataclasses import replace

from auditor.cql.text import CqlLexer, quote_identifier
from auditor.model.schema import Column, Index, Table
from auditor.remediation.table_definition import create_unique_column, format_create_table


def build_drop_index_cql(table: Table, index: Index) -> str:
    return f"DROP INDEX {quote_identifier(table.keyspace)}.{quote_identifier(index.name)};"


def build_query_table_cql(table: Table, index: Index, bucketed: bool = False) -> str:
    """Return the CREATE TABLE of a table that maps each indexed value to the primary keys of its rows."""
    assert index.column
    key = _build_term_columns(table, index, index.column)
    if bucketed:
        key.append(create_unique_column(table, "bucket", "int"))
    # A static value belongs to a whole partition.
    owner = table.partition_key if index.column.kind == "static" else table.primary_key
    clustering = [column for column in owner if column not in key]
    name = index.column.name if index.target_type == "full" else f"{index.column.name} {index.target_type}"
    return format_create_table(table, f"by {name}", key, clustering, [])


def _build_term_columns(table: Table, index: Index, column: Column) -> list[Column]:
    if index.target_type == "full":
        return [column]
    types = _parse_type_parameters(column.type_text)
    terms_by_target = {"keys": [("key", types[0])], "values": [("value", types[-1])]}
    parts = terms_by_target.get(index.target_type, terms_by_target["keys"] + terms_by_target["values"])
    return [
        replace(create_unique_column(table, f"{column.name}_{part}", "blob"), type_text=text)
        for part, text in parts
    ]


def _parse_type_parameters(collection: str) -> list[str]:
    """The text of a collection's one or two parameter types."""
    lexer, depth, parameters = CqlLexer(collection), 0, [""]
    while lexer.peek_word():
        word = lexer.read_word()
        depth -= word == ">"
        if depth == 1 and word == ",":
            parameters.append("")
        elif depth:
            parameters[-1] += ", " if word == "," else word
        depth += word == "<"
    return parameters
