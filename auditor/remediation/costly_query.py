"""Remediations and mitigations for costly queries."""

from dataclasses import replace

from auditor.checks.context import CheckContext
from auditor.cql.text import quote_identifier
from auditor.model.normalized_statement import AntiPattern, NormalizedStatement
from auditor.model.schema import Column, Table
from auditor.remediation.table_definition import Advice, describe_migration_steps, format_create_table
from auditor.report.models import Mitigation

_REMEDIES = {
    "filtering": "Keep a table whose partition key is what the statement looks for.",
    "scan": "Keep what the application needs in a table that it can read by key. An export should read one token range at a time.",
    "large-in": "Send one statement for each key, several at a time. Each then goes straight to a replica, and fails or is retried alone.",
    "multi-partition-batch": "Send single writes, several at a time, and batch only the rows of one partition. A batch does not make writes faster.",
    "wide-read": "Read a slice: add a LIMIT or a range of the clustering key, and page on from the last row.",
}


def build_query_remediation(
    table: Table, anti_pattern: AntiPattern, statement: NormalizedStatement
) -> Advice:
    if anti_pattern != "filtering" or not (column := _find_equality_column(table, statement)):
        return Advice(_REMEDIES[anti_pattern])
    clustering = [other for other in table.primary_key if other != column]
    values = [replace(other, kind="regular") for other in table.value_columns if other != column]
    text = f"{_REMEDIES[anti_pattern]} If one value has very many rows, add a time bucket to that key. {describe_migration_steps(table, replaces=False)}"
    return Advice(text, (format_create_table(table, f"by {column.name}", [column], clustering, values),))


def build_query_mitigation(
    context: CheckContext, anti_pattern: AntiPattern, statement: NormalizedStatement
) -> Mitigation:
    table, column = context.table, _find_equality_column(context.table, statement)
    can_index = column and not table.base_table_name and (column,) != table.partition_key
    if anti_pattern == "filtering" and column and can_index and context.ring.version >= (5, 0):
        return Mitigation(
            "An index lets the statement run as it is without reading every row. Building it reads the whole table "
            "once, and the statement fails until that has ended. It also slows writes a little.",
            (f"CREATE INDEX ON {table.cql_name} ({quote_identifier(column.name)}) USING 'sai';",),
        )
    return Mitigation(
        "Cassandra cannot refuse one statement, so slow down or stop the client that sends it, along with whatever "
        "else it does. On any node, this lists the clients and how many requests each has sent.",
        ("nodetool clientstats --all",) if context.ring.version >= (4, 0) else (),
    )


def _find_equality_column(table: Table, statement: NormalizedStatement) -> Column | None:
    """Return the first filtered column with an equality restriction that can be a partition key."""
    columns = (
        table.find_column(name)
        for name in statement.filtered_columns
        if f"{quote_identifier(name)} = ?" in statement.text
    )
    usable = (
        c for c in columns if c and not c.type.is_multi_cell and c.type.name not in ("counter", "duration")
    )
    return next(usable, None)
