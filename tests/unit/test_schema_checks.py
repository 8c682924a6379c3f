"""Results of the `replication` check on different cluster topologies."""

import ast
import random
import re

import pytest

from auditor.checks.base import CheckConfigs
from auditor.checks.context import KeyspaceContext
from auditor.checks.schema import replication
from auditor.model.ring import Node, Ring
from auditor.model.schema import Replication
from auditor.model.tokens import Partitioner, TokenRange

ONE_RACK, RACKS, DATACENTERS = "a1 a1 a1", "a1 a2 a3", "a1 a1 a1 b1 b1"


def build_ring(locations):
    """Builds a ring from `locations`: the datacenter and rack of each node in token order, as in "a1 b2"."""
    owners = {n: Node(str(n), str(n), *location) for n, location in enumerate(locations.split())}
    return Ring(Partitioner(TokenRange(-1, len(owners) - 1), hash), owners, "a")


def build_replication(factors):
    """Returns SimpleStrategy if `factors` is an integer, otherwise NetworkTopologyStrategy."""
    if isinstance(factors, int):
        return Replication("SimpleStrategy", ((None, factors),))
    return Replication("NetworkTopologyStrategy", tuple(factors.items()))


def evaluate_replication(locations, factors, name="app", logins=False):
    return replication.evaluate_check(
        KeyspaceContext(name, build_replication(factors), build_ring(locations), logins), CheckConfigs({})
    )


def parse_replication_factors(text):
    match = re.search(r"\{'class': 'NetworkTopologyStrategy', (.*?)\}", text)
    return match and ast.literal_eval(f"{{{match[1]}}}")


@pytest.mark.parametrize(
    ("places", "factors", "problem", "statement", "procedure"),
    [
        (RACKS, 2, "SimpleStrategy ignores", {"a": 2}, None),
        ("a1 a1 a2 a2", 2, "SimpleStrategy ignores", None, {"a": 2}),
        (DATACENTERS, 3, "SimpleStrategy ignores", None, {"a": 3, "b": 2}),
        (ONE_RACK, 4, "more replicas than the cluster has", {"a": 3}, None),
        (DATACENTERS, {"a": 2, "b": 3}, "more replicas than b has", {"a": 2, "b": 2}, None),
        (DATACENTERS, {"a": 3, "gone": 3}, "gone, a datacenter that does not exist", {"a": 3}, None),
        (DATACENTERS, {"a": 3, "B": 2}, "B, a datacenter that does not exist", {"a": 3}, {"a": 3, "b": 2}),
        (ONE_RACK, {"gone": 1}, "does not exist", {"a": 3}, None),
        (ONE_RACK, 1, "Each row has one replica", None, {"a": 3}),
        (DATACENTERS, {"b": 1}, "Each row has one replica", None, {"b": 2}),
        ("a1 a1 b1", {"b": 1}, "Each row has one replica", None, {"a": 2, "b": 1}),
        (ONE_RACK, {"a": 1, "gone": 2}, "Each row has one replica", {"a": 1}, {"a": 3}),
    ],
)
def test_a_replication_problem_is_found_with_its_remediation(places, factors, problem, statement, procedure):
    (finding,) = evaluate_replication(places, factors).findings
    assert problem in finding.summary
    assert (
        parse_replication_factors("".join(finding.statements)),
        parse_replication_factors(finding.remediation),
    ) == (statement, procedure)


def test_a_change_that_moves_replicas_says_how_many_and_does_not_trust_quorum():
    (finding,) = evaluate_replication("a1 a1 a2 a2", 2).findings
    assert "50% of the ring" in finding.remediation and "even at QUORUM" in finding.remediation
    assert "read and write at ALL" in finding.remediation


def test_on_any_ring_a_statement_moves_nothing_and_the_procedure_keeps_a_replica_that_all_can_read():
    rng, statements, procedures = random.Random(0), 0, 0
    for _ in range(1000):
        locations = " ".join(rng.choice("aab") + rng.choice("123") for _ in range(rng.randint(2, 7)))
        by_datacenter = {name: rng.randint(1, 4) for name in rng.sample("abBc", rng.randint(1, 3))}
        factors = rng.choice([rng.randint(1, 5), by_datacenter])
        name, ring = rng.choice(["app", "system_auth"]), build_ring(locations)

        def get_replica_sets(factors, ring=ring):
            return [
                set(ring.get_placement(build_replication(factors)).get_replicas(n))
                for n in range(len(ring.nodes))
            ]

        for finding in evaluate_replication(locations, factors, name, logins=True).findings:
            before = get_replica_sets(factors)
            if statement_factors := parse_replication_factors("".join(finding.statements)):
                assert get_replica_sets(statement_factors) == before or not any(before), (locations, factors)
                factors, statements = statement_factors, statements + 1
            if target_factors := parse_replication_factors(finding.remediation):
                assert all(
                    old & new for old, new in zip(before, get_replica_sets(target_factors), strict=True)
                )
                assert {len(replica_set) for replica_set in before} == {
                    sum(n for _, n in build_replication(factors).factors)
                }
                factors, procedures = target_factors, procedures + 1
            assert evaluate_replication(locations, factors, name, logins=True).outcome == "passed", (
                locations,
                factors,
            )
    assert min(statements, procedures) > 100


@pytest.mark.parametrize(
    ("places", "factors"),
    [
        ("a1", 3),
        ("a1", {"a": 3}),
        (ONE_RACK, 3),
        ("a1", 1),
        (RACKS, {"a": 2}),
        (DATACENTERS, {"a": 1, "b": 1}),
        (DATACENTERS, {"a": 3, "b": 2}),
        (DATACENTERS, {"a": 3}),
        (ONE_RACK, {"a": 3, "gone": 0}),
    ],
)
def test_acceptable_replication_settings_pass(places, factors):
    assert evaluate_replication(places, factors).outcome == "passed"


def test_system_auth_matters_only_where_logins_are_used():
    assert evaluate_replication(DATACENTERS, 1, "system_auth") is None
    assert evaluate_replication("a1", 1, "system_auth", logins=True).outcome == "passed"
    assert evaluate_replication(ONE_RACK, 2, "system_auth", logins=True).outcome == "passed"
    (finding,) = evaluate_replication(ONE_RACK, 1, "system_auth", logins=True).findings
    assert "Roles have one replica" in finding.summary and parse_replication_factors(finding.remediation) == {
        "a": 3
    }
    assert not finding.statements and "logins" in finding.remediation


@pytest.mark.parametrize(
    ("factors", "code"),
    [(1, None), ({"a": 1}, None), (3, "single_node_cluster"), ({"b": 1}, "single_node_cluster")],
)
def test_one_node_passes_with_a_note_if_it_lacks_replicas(factors, code):
    result = evaluate_replication("a1", factors)
    assert (result.outcome, result.note and result.note.code) == ("passed", code)
