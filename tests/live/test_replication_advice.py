"""The advice of `replication`, followed on real nodes where leaving SimpleStrategy moves replicas."""

import re

import pytest
from cassandra import ConsistencyLevel
from cassandra.query import SimpleStatement

from tests.lab import Cluster
from tests.lab.node import STORAGE_SERVICE
from tests.lab.product import run_audit_command

ROWS = 300


def count_rows(cluster, keyspace, level):
    statement = SimpleStatement(f"SELECT k FROM {keyspace}.t", consistency_level=level)
    return len(list(cluster.execute(statement)))


def get_replicas_by_range(cluster, keyspace):
    ranges = cluster.nodes[0].call(STORAGE_SERVICE, "getRangeToEndpointMap", keyspace)
    return {token_range: set(nodes) for token_range, nodes in ranges.items()}


@pytest.mark.slow
def test_a_statement_moves_no_replica_and_the_procedure_loses_no_read():
    tokens = [-(2**62), 0, 2**62]  # the two nodes of the first rack are neighbours across the ring's end
    with Cluster(nodes=3, racks=2, num_tokens=1, initial_tokens=tokens, heap="512M") as cluster:
        for name, replication_factor in ("stays", 3), ("moves", 2):
            simple = {"class": "SimpleStrategy", "replication_factor": replication_factor}
            cluster.execute_ddl(
                f"CREATE KEYSPACE {name} WITH replication = {simple}",
                f"CREATE TABLE {name}.t (k int PRIMARY KEY)",
            )
            cluster.load(f"{name}.t", "k", [(n,) for n in range(ROWS)])
        findings = {
            finding["keyspace"]: finding
            for finding in run_audit_command(cluster, "--check", "replication").get_findings()
        }
        before = {name: get_replicas_by_range(cluster, name) for name in findings}

        cluster.execute_ddl(*findings["stays"]["statements"])
        assert get_replicas_by_range(cluster, "stays") == before["stays"]
        assert count_rows(cluster, "stays", ConsistencyLevel.ONE) == ROWS

        # The rows were written at ALL, which leaves the first repair nothing to do.
        remedy = findings["moves"]["remedy"]
        assert findings["moves"]["statements"] == [] and "25% of the ring" in remedy
        repair, cleanup = (command.split() for command in re.findall("`nodetool (.*?)`", remedy))
        cluster.execute_ddl(f"ALTER KEYSPACE moves WITH replication = {re.search('{.*}', remedy)[0]}")
        assert (
            sum(
                nodes != before["moves"][token_range]
                for token_range, nodes in get_replicas_by_range(cluster, "moves").items()
            )
            == 1
        )
        assert count_rows(cluster, "moves", ConsistencyLevel.ALL) == ROWS
        for command in repair, cleanup:
            for node in cluster.nodes:
                node.run_nodetool(*command)
            assert count_rows(cluster, "moves", ConsistencyLevel.ALL) == ROWS
        assert count_rows(cluster, "moves", ConsistencyLevel.ONE) == ROWS
        assert run_audit_command(cluster, "--check", "replication").get_findings() == []
