"""Builds the commands that mitigate a partition finding. The auditor never runs them."""

import shlex

from auditor.checks.context import CheckContext, PartitionKeyCache
from auditor.cql.parsing import format_key_string
from auditor.cql.text import quote_string
from auditor.model.tokens import serialize_key
from auditor.report.models import Finding, Mitigation

_STORAGE_PROXY_COMMAND = "nodetool sjk mx -b org.apache.cassandra.db:type=StorageProxy"
_RESURRECTION_WARNING = (
    "If a replica has missed a delete, that data comes back; a full repair first rules it out."
)


def build_mitigation(context: CheckContext, finding: Finding) -> Mitigation | None:
    match finding.check, finding.token, finding.severity:
        case "tombstone-buildup", int(token), _:
            return _build_partition_purge(context, finding, token)
        case "tombstone-buildup", None, _:
            return _build_table_purge(context, finding)
        case "large-partition" | "hot-partition", int(token), "warning" | "critical":
            return build_denylist_mitigation(context, token)
        case "large-partition", _, "info":
            return _build_garbagecollect_mitigation(context, finding)
    return finding.mitigation


def _build_garbagecollect_mitigation(context: CheckContext, finding: Finding) -> Mitigation:
    return Mitigation(
        f"On {_format_replicas(finding)}, free the rows that tombstones cover. That rewrites every SSTable of the table, "
        "and brings no deleted data back.",
        (_format_nodetool_command(context, "flush"), _format_nodetool_command(context, "garbagecollect")),
    )


def _build_partition_purge(context: CheckContext, finding: Finding, token: int) -> Mitigation:
    key = context.table_state.get_or_create(PartitionKeyCache).get(token)
    types = [column.type for column in context.table.partition_key]
    if context.ring.version >= (5, 0) and key and (text := format_key_string(types, key)):
        flush, force = (
            _format_nodetool_command(context, "flush"),
            _format_nodetool_command(context, "forcecompact" + " --" * text.startswith("-")),
        )
        return Mitigation(
            f"On {_format_replicas(finding)}, purge its tombstones without waiting for gc_grace_seconds. {_RESURRECTION_WARNING}",
            (flush, f"{force} KEY"),
            (flush, f"{force} {shlex.quote(text)}"),
        )
    return _build_table_purge(context, finding, f" -st {token - 1} -et {token}")


def _build_table_purge(context: CheckContext, finding: Finding, range_options: str = "") -> Mitigation:
    table = context.table
    alter = f"ALTER {'MATERIALIZED VIEW' if table.base_table_name else 'TABLE'} {table.cql_name} WITH gc_grace_seconds"
    return Mitigation(
        f"Lift the grace period, purge the tombstones on {_format_replicas(finding)}, and put the period back. Until then, any "
        f"compaction of the table purges early, and its hints expire. {_RESURRECTION_WARNING}",
        # Cassandra refuses 0 for a view, and for a table that has one.
        (
            f"{alter} = 1;",
            _format_nodetool_command(context, "flush"),
            _format_nodetool_command(context, f"compact{range_options}"),
            f"{alter} = {table.gc_grace};",
        ),
    )


def build_denylist_mitigation(context: CheckContext, token: int) -> Mitigation:
    table, key = context.table, context.table_state.get_or_create(PartitionKeyCache).get(token)
    inspect = f"cassandra-auditor inspect {shlex.quote('.'.join(table.full_name))} --token {token}"
    if context.ring.version < (4, 1) or table.base_table_name:
        text = "This Cassandra cannot refuse one partition. If it is doing harm, have the application skip its key or limit its rate; those requests then go unserved."
        return Mitigation(text, () if key else (inspect,))
    text = (
        "If it is doing harm, put it on the denylist: run the statement once, and the commands on every node. Every "
        "read and write of it then fails at once, and so does any scan that passes over it. To undo that, delete the "
        "row and load the list again."
    )
    if not key:
        return Mitigation(f"{text} They need its key, and this prints them.", (inspect,))
    values = f"{quote_string(table.keyspace)}, {quote_string(table.name)}, 0x{serialize_key(key).hex()}"
    commands = (
        f"INSERT INTO system_distributed.partition_denylist (ks_name, table_name, key) VALUES ({values});",
        f"{_STORAGE_PROXY_COMMAND} -ms -f EnablePartitionDenylist -v true",
        f"{_STORAGE_PROXY_COMMAND} -mc -op loadPartitionDenylist",
    )
    return Mitigation(text, (inspect,), commands)


def _format_nodetool_command(context: CheckContext, command: str) -> str:
    return f"nodetool {command} {shlex.join(context.table.full_name)}"


def _format_replicas(finding: Finding) -> str:
    if not finding.replicas:
        return "every replica"
    return ("each of " if finding.replicas[1:] else "") + ", ".join(finding.replicas)
