"""Determines which column masks apply to the auditor's role.

A masked value is indistinguishable from a real one, so a wrong result causes false findings.
"""

from dataclasses import replace

from auditor.client.errors import ReadError
from auditor.client.requests import ClusterClient, SystemQuery
from auditor.client.schema_reader import read_schema
from auditor.config.sections import CassandraSettings
from auditor.cql.text import quote_identifier
from auditor.model.ring import Node
from auditor.model.schema import Schema, Table
from auditor.reasons import reads


def read_schema_for_role(client: ClusterClient, settings: CassandraSettings, nodes: list[Node]) -> Schema:
    """Returns the schema, with a column marked as masked only if its mask applies to the role."""
    has_role = bool(settings.uses_authentication or (settings.tls and settings.tls.cert_file))
    schema = read_schema(client, nodes, has_role)
    masked_tables = [
        table for table in schema.tables.values() if any(column.masked for column in table.columns)
    ]
    if not (masked_tables and settings.can_unmask):
        return schema
    unmasked_schema = read_schema(client, nodes, False)
    denied_tables = {
        table.full_name: table for table in masked_tables if _is_unmask_denied(client, nodes[0], table)
    }
    return replace(unmasked_schema, tables={**unmasked_schema.tables, **denied_tables})


def _is_unmask_denied(client: ClusterClient, node: Node, table: Table) -> bool:
    """Returns whether the role is denied a restriction on a masked column of `table`.

    Either UNMASK or SELECT_MASKED permits one, so the `can_unmask` setting is required as well.
    """
    column = min((c for c in table.columns if c.masked), key=lambda column: column.type.is_multi_cell)
    # The server checks permissions first, and then refuses the limit. No row is read.
    cql = f"SELECT * FROM {table.cql_name} WHERE {quote_identifier(column.name)} = ? LIMIT 0 ALLOW FILTERING"
    try:
        client.send(node, SystemQuery(cql, len, [b""]))
    except ReadError as error:
        return error.reason.type == reads.COLUMN_MASKED
    return False
