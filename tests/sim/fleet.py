"""Rings and reports of clusters too large for one machine, for testing functions that do no I/O."""

from auditor.checks.partitions.anomalies import rank_ranges
from auditor.checks.registry import CHECKS
from auditor.client.cql_client import PARTITIONERS
from auditor.model.ring import Node, Ring
from auditor.model.schema import Replication
from auditor.reasons.partitions import SCAN_INCOMPLETE
from auditor.report.models import (
    ClusterSummary,
    Finding,
    MeasuredValue,
    NodeHistogramMaxima,
    Report,
    ReportedResult,
    TableProfile,
)

MURMUR3 = PARTITIONERS["Murmur3Partitioner"]
RF3_REPLICATION = Replication("NetworkTopologyStrategy", (("dc1", 3),))


def build_ring(nodes, vnodes, rng):
    ring_nodes = [Node(f"id{n}", f"node{n}", "dc1", f"rack{n % 3}") for n in range(nodes)]
    return Ring(
        MURMUR3,
        {rng.randrange(*MURMUR3.full_range) + 1: node for node in ring_nodes for _ in range(vnodes)},
        "dc1",
    )


def build_metric_anomalies(ring, partition_count, rng, unreported_replica_count=0):
    """Return max_partition_size by node, and the tokens of `partition_count` large partitions.

    `unreported_replica_count` of each partition's three replicas do not report it.
    """
    tokens = [rng.randrange(*MURMUR3.full_range) + 1 for _ in range(partition_count)]
    max_sizes = {}
    for token in tokens:
        size_bytes = rng.randrange(120, 900) * 10**6
        for node in rng.sample(
            ring.get_placement(RF3_REPLICATION).get_replicas(token), 3 - unreported_replica_count
        ):
            # Replicas compact independently, so they report different sizes.
            reported_bytes = int(size_bytes * rng.uniform(0.6, 1))
            max_sizes[node] = max(reported_bytes, max_sizes.get(node, 0))
    return max_sizes, tokens


def compute_scanned_fractions(ring, max_sizes, tokens):
    """Return the fraction of the ring scanned, in `rank_ranges` order, before each of `tokens`."""
    scanned_width, fractions = 0, []
    for token_range in rank_ranges(ring.get_placement(RF3_REPLICATION), max_sizes):
        fractions += [
            (scanned_width + token - token_range.start) / MURMUR3.full_range.width
            for token in tokens
            if token_range.contains_token(token)
        ]
        scanned_width += token_range.width
    return sorted(fractions)


def build_large_report(nodes, tables, with_findings):
    """Return a report in which the first `with_findings` tables each have three large partitions.

    Every table has a TTL, and every tenth has an index.
    """
    results, findings, profiles = [], [], []
    for n in range(tables):
        name, indexed = f"table_{n}", n % 10 == 0
        for check in CHECKS:
            if "drift" not in check and check != "replication" and (indexed or "index" not in check):
                coverage = None if check in ("hot-partition", "ttl-compaction") else 0.5
                results.append(ReportedResult(check, "app", name, "partial", coverage, SCAN_INCOMPLETE()))
        node_maxima = tuple(NodeHistogramMaxima(f"node{i}", 10**6 * i, i, 100) for i in range(nodes))
        profiles.append(TableProfile("app", name, node_maxima, rows_per_value={"idx": 50} if indexed else {}))
        evidence = {
            "rows": MeasuredValue(200_000, limit=100_000),
            "bytes": MeasuredValue(10**7, "estimated", 10**8),
        }
        for token in range(3 * (n < with_findings)):
            findings.append(
                Finding(
                    "warning", "s", "r", evidence, "large-partition", "app", name, token, confirm="SELECT"
                )
            )
    return Report(
        1.8e9, ClusterSummary("fleet", nodes, nodes), tuple(results), tuple(findings), tables=tuple(profiles)
    )
