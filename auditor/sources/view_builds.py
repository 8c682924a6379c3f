"""Checks whether a materialized view is built. Missing rows are expected while the build runs."""

from auditor.client.errors import ErrorKind, ReadError
from auditor.client.requests import ClusterClient, build_missing_grant_reason
from auditor.cql.text import quote_string
from auditor.model.ring import Node
from auditor.model.schema import Table
from auditor.reasons.sources import VIEW_BUILD_IN_PROGRESS


def check_view_built(client: ClusterClient, node: Node, view: Table) -> ReadError | None:
    where = f"keyspace_name = {quote_string(view.keyspace)} AND view_name = {quote_string(view.name)}"
    try:
        built = list(client.iter_system_rows(node, f"SELECT view_name FROM system.built_views WHERE {where}"))
    except ReadError as error:
        denied = error.kind is ErrorKind.DENIED
        return (
            ReadError(ErrorKind.DENIED, build_missing_grant_reason(client, "system.built_views"))
            if denied
            else None
        )
    return None if built else ReadError(ErrorKind.SKIPPED, VIEW_BUILD_IN_PROGRESS())
