"""Keys are recovered from the text that real servers print for requests."""

import time
from contextlib import closing

import pytest

from auditor.checks.traffic.running_tasks import PartitionRequest, parse_task
from auditor.client.cql_client import CqlClient
from auditor.client.schema_reader import read_schema
from auditor.config.sections import CassandraSettings, JolokiaSettings
from auditor.model.ring import Node
from auditor.sources import samplers
from auditor.sources.jolokia import JolokiaClient
from tests.lab import Cluster
from tests.lab.product import wait_until
from tests.schema_generator import (
    REGULAR_VALUES,
    SchemaGenerator,
    bind_raw,
    format_column_definitions,
    format_column_names,
    format_equality_conditions,
    generate_distinct_keys,
)

SLOW_SET = str(set(range(3000)))  # keeps a request running for long enough to be seen


def read_tables(cluster):
    with closing(CqlClient(CassandraSettings(hosts=cluster.hosts))) as client:
        return read_schema(client, client.ring.nodes, False).tables


def capture_running_task(cluster, statement, prefix, table, seen_tasks):
    """Repeats the statement until a poll catches it. An earlier one can linger after its reply."""
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        futures = [cluster.session.execute_async(statement) for _ in range(3)]
        tasks = [row[0] for _ in range(2) for row in cluster.execute("SELECT task FROM system_views.queries")]
        for future in futures:
            future.result()
        for task in tasks:
            if task.startswith(prefix) and table.name in task and task not in seen_tasks:
                seen_tasks.add(task)
                return task.encode()
    raise TimeoutError("no poll caught the request")


def collect_sampled_keys(cluster, table, reads):
    """A sampler counts on a thread of its own, so this tries until it has counted each read once."""

    def run_sampler():
        (summary,) = samplers.run_samplers(
            jolokia, node, [(table, "read")], 600, lambda _: list(map(cluster.execute, reads))
        )
        is_counted_once = all(count == 1 for key, count in summary.key_counts.items() if key)
        return is_counted_once and summary.key_counts.total() == len(reads) and summary.key_counts

    node = Node("", cluster.hosts[0], "", "")
    with closing(JolokiaClient(JolokiaSettings(port=cluster.jolokia_port))) as jolokia:
        return wait_until(run_sampler)


def generate_key_tables(cluster, keyspace):
    """Yields each table, its key columns and some keys."""
    generator = SchemaGenerator(keyspace, 7, vectors=cluster.version == "5.0", odd=False)
    key_type_lists = [
        [generator.generate_native_type() for _ in range(9)] for _ in range(len(REGULAR_VALUES) // 9)
    ]
    key_type_lists += [[generator.generate_compound_type() for _ in range(3)] for _ in range(4)]
    key_type_lists += [
        [generator.generate_native_type("text")],
        [generator.generate_native_type("timestamp")],
    ]
    keys = {
        f"Keys{n}": dict(zip(generator.names(len(s)), s, strict=True)) for n, s in enumerate(key_type_lists)
    }
    cluster.execute_ddl(
        *generator.definitions,
        *(
            f'CREATE TABLE {keyspace}."{name}" ({format_column_definitions(key)}, slow set<int>, note text, PRIMARY KEY (({format_column_names(key)})))'
            for name, key in keys.items()
        ),
    )
    tables = read_tables(cluster)
    for name, key in keys.items():
        yield tables[keyspace, name], key, generate_distinct_keys(key, 12)


def check_keys(cluster, keyspace):
    decoy = f"''])\nMutation(keyspace=''{keyspace}'', key=''00'', modifications=[\n  [{keyspace}.Keys0] key=0"
    for table, columns, keys in generate_key_tables(cluster, keyspace):
        prepare, tables, seen_tasks = cluster.session.prepare, {table.full_name: table}, set()
        write = prepare(
            f"UPDATE {table.cql_name} SET slow = slow + {SLOW_SET}, note = '{decoy}' WHERE {format_equality_conditions(columns)}"
        )
        read = prepare(f"SELECT count(*) FROM {table.cql_name} WHERE {format_equality_conditions(columns)}")
        task = capture_running_task(cluster, bind_raw(write, keys[0]), "Mutation", table, seen_tasks)
        assert parse_task(tables, task) == PartitionRequest(table.full_name, "write", keys[0]), task[:500]
        for key in keys:
            cluster.execute(bind_raw(write, key))
            task = capture_running_task(cluster, bind_raw(read, key), "SELECT", table, seen_tasks)
            assert parse_task(tables, task) == PartitionRequest(table.full_name, "read", key), task
        sampled = collect_sampled_keys(cluster, table, [bind_raw(read, key) for key in keys])
        assert sampled.keys() - {None} <= set(keys)
        # The server's own escaping is ambiguous where a field of a tuple ends in a backslash.
        nested = any(column.type.subtypes for column in table.partition_key)
        assert [
            key for key in keys if key not in sampled and not (nested and b"back\\" in b"".join(key))
        ] == []


def test_keys_on_5_0(node, keyspace):
    check_keys(node, keyspace)


@pytest.mark.slow
def test_keys_on_4_1():
    with Cluster("4.1") as cluster:
        check_keys(cluster, cluster.create_keyspace("app"))
