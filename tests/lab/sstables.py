"""Measures a node's SSTables, and imports rows as SSTables, which bypasses the write path."""

import itertools
import re
import uuid
from collections import namedtuple
from contextlib import contextmanager

from cassandra.metadata import escape_name

from tests.lab import jvm

PartitionTotals = namedtuple("Partition", "bytes rows tombstones")

_STORAGE_SERVICE = "org.apache.cassandra.db:type=StorageService"
# The first field is the key as text, which may hold anything. Then: key in hex, live, offset, size, rows,
# cells, tombstones.
_CSV_ROW = re.compile(r'",([0-9a-f]+),(?:true|false),\d+,(\d+),(\d+),\d+,(\d+),')
_generations = itertools.count(1_000_000)  # far above any that a node gives its own files


def read_partitions(node, keyspace, table):
    table_directory = find_table_directory(node, keyspace, table)
    tag = uuid.uuid4().hex
    # A snapshot, because compaction may delete the files while the tool reads them.
    snapshot_operation = "takeSnapshot(java.lang.String,java.util.Map,[Ljava.lang.String;)"
    node.call(_STORAGE_SERVICE, snapshot_operation, tag, {"skipFlush": "true"}, [f"{keyspace}.{table}"])
    try:
        files = sorted((table_directory / "snapshots" / tag).glob("*-Data.db"))
        # 5.0 is the first release with SSTablePartitions, and it also reads older formats.
        tool_version = "6.0" if node.cluster.version == "6.0" else "5.0"
        output = (
            jvm.run_tool(tool_version, "SSTablePartitions", "--csv", "--min-size", "1", *files)
            if files
            else ""
        )
    finally:
        node.call(_STORAGE_SERVICE, "clearSnapshot(java.lang.String,[Ljava.lang.String;)", tag, [keyspace])
    token_class = node.cluster.session.cluster.metadata.token_map.token_class
    totals_by_token = {}
    for key, *values in _CSV_ROW.findall(output):
        token = token_class.from_key(bytes.fromhex(key)).value
        totals_by_token[token] = PartitionTotals(
            *(int(a) + b for a, b in zip(values, totals_by_token.get(token, (0, 0, 0)), strict=True))
        )
    return totals_by_token


@contextmanager
def create_staging_table(cluster, table, nodes):
    """Yields an empty plain table shaped like `table`, and its key; its files then move into `table`."""
    keyspace, name = cluster.session.prepare(f"SELECT * FROM {table}").result_metadata[0][:2]
    schema = cluster.session.cluster.metadata.keyspaces[keyspace]
    table_metadata = schema.tables.get(name) or schema.views[name]
    staging_name = f"staging_{uuid.uuid4().hex[:8]}"
    qualified = f"{escape_name(keyspace)}.{staging_name}"
    cluster.execute(f"CREATE TABLE {qualified} {_build_table_definition(table_metadata)}")
    try:
        yield qualified, _list_escaped_names(table_metadata.partition_key + table_metadata.clustering_key)
        for node in nodes:
            node.flush(keyspace, staging_name)
            _create_hard_links(
                find_table_directory(node, keyspace, staging_name), find_table_directory(node, keyspace, name)
            )
            node.call(_STORAGE_SERVICE, "loadNewSSTables", keyspace, name)  # `nodetool refresh`
    finally:
        cluster.execute(f"DROP TABLE {qualified}")


def _build_table_definition(table_metadata):
    columns = [
        f"{escape_name(c.name)} {c.cql_type}{' STATIC' * c.is_static}"
        for c in table_metadata.columns.values()
    ]
    key = [
        f"({', '.join(_list_escaped_names(table_metadata.partition_key))})",
        *_list_escaped_names(table_metadata.clustering_key),
    ]
    order = [
        f"{escape_name(c.name)} {'DESC' if c.is_reversed else 'ASC'}" for c in table_metadata.clustering_key
    ]
    return (
        f"({', '.join(columns)}, PRIMARY KEY ({', '.join(key)})) "
        "WITH compaction = {'class': 'SizeTieredCompactionStrategy', 'enabled': false}"
        + (f" AND CLUSTERING ORDER BY ({', '.join(order)})" if order else "")
    )


def _list_escaped_names(columns):
    return [escape_name(column.name) for column in columns]


def _create_hard_links(source, target):
    for data in source.glob("*-Data.db"):
        version, old, layout, _ = data.name.split("-")
        new = next(_generations)
        for file in source.glob(f"{version}-{old}-{layout}-*"):
            (target / file.name.replace(f"-{old}-", f"-{new}-")).hardlink_to(file)


def find_table_directory(node, keyspace, table):
    # A dropped table of the same name leaves its directory behind, so match the table id.
    for kind in ("table", "view"):
        cql = f"SELECT id FROM system_schema.{kind}s WHERE keyspace_name = %s AND {kind}_name = %s"
        if row := node.cluster.execute(cql, (keyspace, table)).one():
            return next((node.directory / "data" / keyspace).glob(f"*-{row.id.hex}"))
    raise LookupError(f"no table {keyspace}.{table}")
