"""Reasons why a read was not sent, failed, or does not prove what it was sent for."""

from auditor.reasons.base import ReasonType
from auditor.reasons.general import DOCTOR_COMMAND, DOCTOR_STEP, FULL_AUDIT_COMMAND, FULL_AUDIT_STEP

NODE_DOWN_STEP = "See which nodes are down.", "nodetool status"
NODE_LOAD_STEP = "See what loads the nodes, and retry when the load is lower.", "nodetool tpstats"
GRANT_STEP = "Run this as a superuser."
_UNMASK_STEP = "Grant UNMASK to the auditor's role, and set cassandra.can_unmask.", DOCTOR_COMMAND
_SCHEMA_STEP = "Check that the nodes agree on the schema.", "nodetool describecluster"
_SERVER_LOG_STEP = "Look up the cause in the nodes' system.log."
_DENYLIST_STEP = "Fix the partition, then remove it from system_distributed.partition_denylist."
_QUARANTINE_STEP = (
    "Look up the cause in the replicas' system.log. The range is read again after the quarantine."
)
_DISABLE_STEP = "Disable this check for the table, or exclude the table."

# The default for each class of read error.
REPLICAS_UNREACHABLE = ReasonType(
    "replicas_unreachable", "no replica in the datacenter answered for part of the ring", *NODE_DOWN_STEP
)
NO_RESPONSE = ReasonType(
    "no_response", "a node did not respond to a read within cassandra.request_timeout", *NODE_DOWN_STEP
)
NODE_OVERLOADED = ReasonType("node_overloaded", "a node reported that it is overloaded", *NODE_LOAD_STEP)
READ_TIMEOUT = ReasonType("read_timeout", "reads timed out on the server", *NODE_LOAD_STEP)
READ_FAILURE = ReasonType("read_failure", "reads failed on the server", *NODE_LOAD_STEP)
TOMBSTONE_ABORT = ReasonType(
    "tombstone_abort",
    "reads abort on tombstones (tombstone_failure_threshold)",
    "Fix this table's findings first.",
)
READ_TOO_LARGE = ReasonType(
    "read_too_large",
    "the server rejected a read for its size",
    "Fix this table's findings first.",
)
GUARDRAIL_REJECTED = ReasonType(
    "guardrail_rejected",
    "a guardrail refuses the read",
    "Relax the guardrail, or disable this check for the table.",
)
PERMISSION_DENIED = ReasonType("permission_denied", "the role may not read it", DOCTOR_STEP, DOCTOR_COMMAND)
DENYLISTED_RANGE = ReasonType(
    "denylisted_range",
    "a partition is on the cluster's denylist (system_distributed.partition_denylist)",
    _DENYLIST_STEP,
)
STATEMENT_REJECTED = ReasonType(
    "statement_rejected",
    "the server refused the statement, for a cause that the auditor does not know",
    DOCTOR_STEP,
    DOCTOR_COMMAND,
)

# More specific server errors.
AUTH_UNAVAILABLE = ReasonType(
    "auth_unavailable",
    "too few replicas of system_auth answer, so the node cannot check logins and permissions",
    *NODE_DOWN_STEP,
)
LOCAL_ONE_DISALLOWED = ReasonType(
    "local_one_disallowed",
    "the guardrail read_consistency_levels_disallowed bans LOCAL_ONE, the only level at which the auditor reads",
    "Remove LOCAL_ONE from read_consistency_levels_disallowed.",
)
GUARDRAIL_VIOLATED = ReasonType(
    "guardrail_violated", "the guardrail {guardrail} refuses the read", GUARDRAIL_REJECTED.next_step
)
TABLE_NOT_FOUND = ReasonType("table_not_found", "the node says that the table does not exist", *_SCHEMA_STEP)
COLUMN_NOT_FOUND = ReasonType(
    "column_not_found", "the node says that one of its columns does not exist", *_SCHEMA_STEP
)
SCHEMA_DISAGREEMENT = ReasonType("schema_disagreement", "the replicas disagree on its schema", *_SCHEMA_STEP)
NODE_BOOTSTRAPPING = ReasonType(
    "node_bootstrapping",
    "a node reported that it is still joining the ring",
    "Wait until the node has joined.",
    "nodetool status",
)
SERVER_ERROR = ReasonType(
    "server_error", "a read failed inside the server; its log has the cause", _SERVER_LOG_STEP
)

# Connections.
CONNECTION_FAILED = ReasonType("connection_failed", "cannot connect to {errors}", *NODE_DOWN_STEP)
HOST_ID_MISMATCH = ReasonType(
    "host_id_mismatch",
    "another node answers there, with host id {host_id}",
    "Correct cassandra.translate.",
    DOCTOR_COMMAND,
)
DASK_WORKER_LOST = ReasonType(
    "dask_worker_lost", "no Dask worker answered", "Check that the Dask scheduler has running workers."
)
DASK_WORKER_ERROR = ReasonType(
    "dask_worker_error", "on a Dask worker: {error}", "Correct the environment of the Dask workers."
)

# Permissions. `grant` and `keyspace_grant` are alternatives: outputs give the second if all tables need it.
MISSING_GRANT = ReasonType("missing_grant", "the role needs: {grant}", GRANT_STEP, "{grant}")
MISSING_SYSTEM_GRANT = ReasonType("missing_system_grant", "the role needs: {grant}", GRANT_STEP, "{grant}")
COLUMN_MASKED = ReasonType(
    "column_masked", "a column is masked; grant UNMASK and set cassandra.can_unmask", *_UNMASK_STEP
)
KEY_MASKED = ReasonType(
    "key_masked", "its key is masked; grant UNMASK and set cassandra.can_unmask", *_UNMASK_STEP
)

# The auditor's own limits.
INTENSITY_ZERO = ReasonType(
    "intensity_zero",
    "budget.intensity is 0, so no user rows are read",
    "Set budget.intensity above 0; the default is 0.1.",
)
QUOTA_SPENT = ReasonType(
    "quota_spent",
    "today's budget.bytes_per_day of {quota} is spent",
    "Wait for midnight UTC, or raise budget.bytes_per_day.",
)
WARNING_LIMIT_REACHED = ReasonType(
    "warning_limit_reached",
    "stopped after {max_warnings} tombstone warnings (budget.max_warnings)",
    FULL_AUDIT_STEP,
    FULL_AUDIT_COMMAND,
)
RANGE_QUARANTINED = ReasonType(
    "range_quarantined",
    "token range ({start}, {end}] is quarantined for {duration}: {cause}",
    _QUARANTINE_STEP,
)
PARTITION_DENYLISTED = ReasonType(
    "partition_denylisted",
    "the partition with token {token} is on the cluster's denylist, and cannot be read",
    _DENYLIST_STEP,
)

# Topology and server.
NO_LOCAL_REPLICA = ReasonType(
    "no_local_replica",
    "its keyspace has no replica in {datacenter}",
    "Audit it from a datacenter that holds it, with cassandra.local_datacenter.",
)
UNKNOWN_REPLICATION_STRATEGY = ReasonType(
    "unknown_replication_strategy", "the auditor does not know where {strategy} keeps its rows", _DISABLE_STEP
)
VIRTUAL_TABLES_UNSUPPORTED = ReasonType(
    "virtual_tables_unsupported",
    "the virtual tables of {server} are not relied on",
    "Disable this check on this server.",
    is_permanent=True,
)

# Which replica served a read.
SERVER_UNTESTED = ReasonType(
    "server_untested",
    "{server} is untested, and may not show which replica served a read, or what tombstones it met",
    "Disable this check on this server.",
    is_permanent=True,
)
REPLICA_NOT_READ = ReasonType(
    "replica_not_read", "replica {node} could not be read, and may differ from the others", *NODE_DOWN_STEP
)
REPLICA_NOT_VERIFIED = ReasonType(
    "replica_not_verified",
    "replica {node} was not verified: the dynamic snitch routed its reads to another replica",
    FULL_AUDIT_STEP,
    FULL_AUDIT_COMMAND,
)
