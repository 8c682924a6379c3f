"""Reasons of the checks that read only the schema and the ring."""

from auditor.reasons.base import ReasonType

SINGLE_NODE_CLUSTER = ReasonType(
    "single_node_cluster",
    "the keyspace asks for replicas that this cluster lacks, which is not reported on a cluster of one node",
    "Run this check on the cluster that will hold the keyspace.",
)
