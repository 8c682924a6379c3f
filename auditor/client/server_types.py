"""Detects other CQL servers. None of them is tested."""

from auditor.client.endpoints import NodeRow
from auditor.model.ring import CASSANDRA

DSE, SCYLLA, ASTRA, AMAZON_KEYSPACES = "DataStax Enterprise", "ScyllaDB", "Astra", "Amazon Keyspaces"

_DSE_KEYSPACES = {
    *(f"dse_{name}" for name in ("analytics", "audit", "insights", "insights_local", "leases", "perf")),
    *("dse_security", "dse_system", "dse_system_local", "dsefs", "cfs", "cfs_archive", "solr_admin"),
    *("spark_system", "system_backups", "HiveMetaStore", "OpsCenter"),
}
# On Cassandra itself, a keyspace with one of these names is a user's.
INTERNAL_KEYSPACES = {
    DSE: _DSE_KEYSPACES,
    ASTRA: {*_DSE_KEYSPACES, "data_endpoint_auth", "datastax_sla"},
    SCYLLA: {"system_auth_v2", "system_distributed_everywhere", "system_replicated_keys"},
    AMAZON_KEYSPACES: {"system_multiregion_info", "system_schema_mcs"},
}


def detect_server_type(local_row: NodeRow) -> str:
    matches = {
        AMAZON_KEYSPACES: local_row["cluster_name"] == AMAZON_KEYSPACES,
        ASTRA: local_row["cluster_name"] == "cndb",
        SCYLLA: "supported_features" in local_row,
        DSE: "dse_version" in local_row,
    }
    return next((server for server, is_match in matches.items() if is_match), CASSANDRA)
