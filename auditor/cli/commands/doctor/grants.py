"""The fewest grants that let the role see all that it is to audit."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from auditor.cli.commands.doctor.nodes import SYSTEM_TABLES_BY_SOURCE, probe_query
from auditor.cql.text import quote_identifier
from auditor.model.schema import Table
from auditor.runtime.session import AuditSession

# What each gains, and what it exposes. They are offered apart, since they show the role other people's data.
OPTIONAL_SOURCE_TRADEOFFS = {
    "running requests": (
        "names costly statements and hot keys",
        "every table's keys and values as they are written",
    ),
    "prepared statements": (
        "names costly statements that are prepared",
        "any literal that an application put in a prepared statement",
    ),
    "repair statistics": ("points at partitions sooner", "the keys of every table's largest partitions"),
    "server log": ("points at partitions sooner", "any key in the server's log"),
    "partition sizes": ("names giants from the indexes", "every table's keys, masked ones too"),
}
UNMASK_TRADEOFF = "with cassandra.can_unmask set, audits masked columns", "their values"


def list_required_grants(session: AuditSession, tables: list[Table], denied: Collection[str]) -> list[str]:
    """System tables are granted one by one: their keyspaces hold the optional ones too."""
    system = (
        table
        for source in SYSTEM_TABLES_BY_SOURCE
        if source not in OPTIONAL_SOURCE_TRADEOFFS
        for table in SYSTEM_TABLES_BY_SOURCE[source]
    )
    resources = [
        *_iter_denied_resources(session, tables),
        *(f"TABLE {table}" for table in system if table in denied),
    ]
    return [session.client.format_grant_statement(resource) for resource in resources]


def list_grant_warnings(denied: Collection[str]) -> list[str]:
    caution = (
        "system_views.settings gives the nodes' thresholds and guardrails. "
        "On some releases, such as 5.0.0, it also shows the role the passwords of their keystores."
    )
    return [caution] * ("system_views.settings" in denied)


def list_optional_grants(
    session: AuditSession, tables: list[Table], denied: Collection[str]
) -> list[dict[str, str]]:
    offers = [
        (session.client.format_grant_statement(f"TABLE {table}"), terms)
        for source, terms in OPTIONAL_SOURCE_TRADEOFFS.items()
        for table in SYSTEM_TABLES_BY_SOURCE[source]
        if table in denied
    ]
    # On the keyspace, since a view takes no grant of its own and has its table's masks.
    for keyspace in sorted({t.keyspace for t in tables if any(column.masked for column in t.columns)}):
        offers.append(
            (
                session.client.format_grant_statement(f"KEYSPACE {quote_identifier(keyspace)}", "UNMASK"),
                UNMASK_TRADEOFF,
            )
        )
    return [
        {"statement": statement, "why": f"{gain}; shows the role {exposure}"}
        for statement, (gain, exposure) in offers
    ]


def _iter_denied_resources(session: AuditSession, tables: list[Table]) -> Iterator[str]:
    """A keyspace's grant covers its future tables too. It is too much where the settings leave a table out."""
    ring, audited = session.client.ring, defaultdict[str, set[str]](set)
    node = next(node for node in session.poller.reachable_nodes if node.datacenter == ring.datacenter)
    for table in tables:
        audited[table.keyspace].add(table.base_table_name or table.name)
    partly = {
        t.keyspace
        for t in session.schema.tables.values()
        if (t.base_table_name or t.name) not in audited[t.keyspace]
    }

    def is_denied(table: Table) -> bool:
        """Permission is checked before a single token is looked up."""
        return (
            probe_query(session, node, table.build_key_lookup_query(ring.partitioner.full_range.start + 1))
            == "denied"
        )

    for keyspace, names in sorted(audited.items()):
        known = filter(None, (session.schema.tables.get((keyspace, name)) for name in sorted(names)))
        if keyspace in partly:
            yield from (f"TABLE {table.cql_name}" for table in known if is_denied(table))
        elif any(map(is_denied, known)):
            yield f"KEYSPACE {quote_identifier(keyspace)}"
