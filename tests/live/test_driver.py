"""One test for each harmful default behavior of the driver. TLS is in test_access."""

import logging
from contextlib import closing

import pytest
from cassandra import ConsistencyLevel

from auditor.client.cql_client import CqlClient
from auditor.client.errors import ErrorKind, ReadError
from auditor.client.requests import SystemQuery, return_all_rows
from auditor.config.sections import CassandraSettings
from tests.lab.product import run_audit_command
from tests.lab.proxy import DROP_REQUEST, OVERLOAD

PREPARE, TRACING = 0x09, 0x02


@pytest.fixture(scope="module")
def table(node):
    keyspace = node.create_keyspace("driver_traps")
    table = f"{keyspace}.events"
    node.execute(f"CREATE TABLE {table} (k text, c int, at timestamp, PRIMARY KEY (k, c))")
    node.load(table, "k, c", (("plain", n) for n in range(100)))
    node.execute(f"INSERT INTO {table} (k, c, at) VALUES ('far', 0, {2**62})")
    node.run_many(f"DELETE FROM {table} WHERE k = ? AND c = ?", (("secret-key", n) for n in range(1500)))
    yield table
    node.execute(f"DROP KEYSPACE {keyspace}")


@pytest.fixture
def client(proxy):
    with closing(CqlClient(CassandraSettings(**proxy.cassandra))) as client:
        yield client


@pytest.fixture
def send(client):
    return lambda cql, **options: client.send(
        client.ring.nodes[0], SystemQuery(cql, return_all_rows, **options)
    )


def test_an_overloaded_node_gets_one_request(table, proxy, send):
    proxy.rule = lambda cql: OVERLOAD if table in cql else None
    with pytest.raises(ReadError) as raised:
        send(f"SELECT k FROM {table}")
    assert raised.value.kind is ErrorKind.OVERLOADED
    assert len(proxy.find_statements(table)) == 1


def test_a_later_page_times_out_too(table, proxy, client, send):
    cql = f"SELECT c FROM {table} WHERE k = 'plain'"
    first = send(cql, fetch_size=10)
    client.settings = CassandraSettings(request_timeout="1s")
    proxy.rule = lambda cql: DROP_REQUEST if table in cql else None
    with pytest.raises(ReadError) as raised:
        send(cql, fetch_size=10, paging_state=first.paging_state)
    assert raised.value.kind is ErrorKind.NO_RESPONSE


def test_a_cell_that_python_cannot_represent_leaves_the_node_up(table, send):
    for _ in range(2):
        assert send(f"SELECT at FROM {table} WHERE k = 'far'").value == [((2**62).to_bytes(8),)]


def test_a_user_defined_type_leaves_the_node_up(node, table, send):
    node.execute("CREATE TYPE driver_traps.pair (a int, b text)")
    node.execute(f"ALTER TABLE {table} ADD pair frozen<pair>")
    assert send(f"SELECT pair FROM {table} WHERE k = 'far'").value == [(None,)]


def test_a_server_warning_is_parsed_and_not_logged(table, send, caplog):
    caplog.set_level(logging.DEBUG)
    assert send(f"SELECT c FROM {table} WHERE k = 'secret-key'").warning.count == 1500
    assert "secret-key" not in caplog.text


def test_responses_may_be_split_at_any_byte(table, proxy, send):
    proxy.chunk = 1
    assert send(f"SELECT c FROM {table} WHERE k = 'plain'").row_count == 100
    assert proxy.versions == {4}


def test_an_audit_sends_only_untraced_selects_at_local_one(node, table, proxy):
    assert (
        run_audit_command(node, "--table", table, "--full", settings={"cassandra": proxy.cassandra}).status
        == 1
    )
    assert all(cql.startswith("SELECT ") for cql in proxy.statements)
    assert {proxy.consistencies[cql] for cql in proxy.find_statements(table)} == {ConsistencyLevel.LOCAL_ONE}
    assert PREPARE not in proxy.opcodes
    assert not any(flags & TRACING for flags in proxy.flags)
