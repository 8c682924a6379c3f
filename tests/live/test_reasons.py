"""Reason codes in the output of the real command."""

import pytest

from auditor.reasons.catalog import get_reason_types
from tests.lab.product import run_audit_command


@pytest.fixture
def keyspace(node):
    """Three tables with a default TTL, whose expired data CQL does not show."""
    node.create_keyspace("limited", 1)
    for table in "abc":
        node.execute_ddl(
            f"CREATE TABLE limited.{table} (k int PRIMARY KEY, v text) WITH default_time_to_live = 86400"
        )
        node.load(f"limited.{table}", "k, v", ((n, "value") for n in range(100)))
    node.nodes[0].flush("limited")
    node.execute_ddl(
        "ALTER KEYSPACE limited WITH replication = {'class': 'NetworkTopologyStrategy', 'dc1': 2}"
    )
    yield "limited"
    node.execute("DROP KEYSPACE limited")


def test_a_check_that_lacks_a_source_is_partial_and_listed_once(node, keyspace):
    options = "--keyspace", keyspace, "--check", "compaction-debt", "--check", "replication"
    done = run_audit_command(node, *options, "--fail-on-unknown")
    assert done.status == 0
    assert {
        (result["table"], result["outcome"], result["reason_code"]) for result in done.json["results"]
    } == {
        (None, "passed", "single_node_cluster"),
        *((table, "partial", "compaction_source_required") for table in "abc"),
    }
    reason_type = get_reason_types()["compaction_source_required"]
    text = run_audit_command(node, *options, form="text").stdout
    assert text.count(reason_type.template) == text.count(reason_type.next_step) == 1
