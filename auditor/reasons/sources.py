"""Why a node's metrics, Jolokia or the agent could not be used."""

from auditor.reasons.base import ReasonType
from auditor.reasons.general import DOCTOR_COMMAND, INTERNAL_ERROR
from auditor.reasons.reads import NODE_DOWN_STEP

NODE_UNREACHABLE = ReasonType("node_unreachable", "{node} did not answer", *NODE_DOWN_STEP)
NODE_METRICS_ABSENT = ReasonType(
    "node_metrics_absent",
    "this Cassandra has no virtual tables; set cassandra.jolokia",
    "Run Jolokia on the nodes and set cassandra.jolokia.",
    is_permanent=True,
)
NODE_METRICS_MALFORMED = ReasonType(
    "node_metrics_malformed",
    "the metrics of {node} could not be parsed ({exception})",
    INTERNAL_ERROR.next_step,
)
VIEW_BUILD_IN_PROGRESS = ReasonType(
    "view_build_in_progress",
    "the view is still being built",
    "Wait for the build to end. `nodetool viewbuildstatus` shows its progress.",
)

JOLOKIA_UNREACHABLE = ReasonType(
    "jolokia_unreachable",
    "Jolokia did not answer at {origin} ({exception})",
    "Check that Jolokia runs there, and that cassandra.jolokia and cassandra.translate match it.",
    DOCTOR_COMMAND,
)
JOLOKIA_CONNECTION_REFUSED = ReasonType(
    "jolokia_connection_refused",
    "Jolokia did not answer at {origin}; it listens on loopback unless it is started with host=",
    "Start Jolokia with host= set to the node's address.",
    DOCTOR_COMMAND,
)
JOLOKIA_CERTIFICATE_REJECTED = ReasonType(
    "jolokia_certificate_rejected",
    "Jolokia's certificate at {origin} was not accepted; check cassandra.jolokia.tls",
    "Correct ca_file or server_name under cassandra.jolokia.tls.",
    DOCTOR_COMMAND,
)
JOLOKIA_UNAUTHORIZED = ReasonType(
    "jolokia_unauthorized",
    "Jolokia refused the request (HTTP 401); set cassandra.jolokia.username and its password",
    "Correct the credentials under cassandra.jolokia.",
    DOCTOR_COMMAND,
)
JOLOKIA_FORBIDDEN = ReasonType(
    "jolokia_forbidden",
    "Jolokia refused the request (HTTP 403); its access policy must allow this host, POST, and the origin {origin}",
    "Correct Jolokia's access policy.",
    DOCTOR_COMMAND,
)
JOLOKIA_HTTP_ERROR = ReasonType(
    "jolokia_http_error",
    "Jolokia refused the request (HTTP {status})",
    JOLOKIA_UNREACHABLE.next_step,
    DOCTOR_COMMAND,
)
JOLOKIA_READ_DENIED = ReasonType(
    "jolokia_read_denied",
    "Jolokia refused to read the {subject}",
    "Let Jolokia's access policy read the MBeans of org.apache.cassandra.metrics and org.apache.cassandra.db.",
    DOCTOR_COMMAND,
)
JOLOKIA_WRONG_NODE = ReasonType(
    "jolokia_wrong_node",
    "another node's Jolokia answers for {node}; check cassandra.translate",
    "Correct the node's entry in cassandra.translate.",
    DOCTOR_COMMAND,
)

AGENT_UNREACHABLE = ReasonType(
    "agent_unreachable",
    "{node}: {cause}",
    "Start or restart the agent on that node, and check cassandra.agent and cassandra.translate.",
    DOCTOR_COMMAND,
)
AGENT_REQUEST_FAILED = ReasonType(
    "agent_request_failed",
    "the request to the agent on {node} failed: {cause}",
    "Fix the cause that is named. docs/agent.md lists the agent's errors.",
    DOCTOR_COMMAND,
)
AGENT_OUTDATED = ReasonType(
    "agent_outdated",
    "the agent on {node} is too old to prove which node's SSTables it reads",
    "Upgrade the agent to the version of the auditor.",
)
AGENT_WRONG_NODE = ReasonType(
    "agent_wrong_node",
    "the agent for {node} reads another node's SSTables: its system.local does not hold host id {host_id}",
    "Correct the agent's --data-dir, or the node's entry in cassandra.translate.",
    DOCTOR_COMMAND,
)
AGENT_HOST_ID_UNKNOWN = ReasonType(
    "agent_host_id_unknown",
    "the agent on {node} cannot read the SSTables of system.local, which prove the node's host id",
    "Give the agent a --data-dir for each of data_file_directories, and for local_system_data_file_directory.",
    DOCTOR_COMMAND,
)
AGENT_DIRECTORY_MISSING = ReasonType(
    "agent_directory_missing",
    "the agent on {node} finds the table in {found_count} of the node's {expected_count} data directories",
    "Give the agent a --data-dir for each of data_file_directories.",
    DOCTOR_COMMAND,
)
AGENT_DISK_USAGE_MISMATCH = ReasonType(
    "agent_disk_usage_mismatch",
    "the agent on {node} reads {agent_size} of SSTables, and the node's disk usage is {node_size}",
    "Give the agent exactly the node's data_file_directories, and move away SSTables that the node has not loaded.",
    DOCTOR_COMMAND,
)
AGENT_DISK_USAGE_UNKNOWN = ReasonType(
    "agent_disk_usage_unknown",
    "the agent on {node} cannot be verified, since the node does not show the table's disk usage",
    "Grant SELECT on system_views.disk_usage. Before Cassandra 4.0, set cassandra.jolokia.",
    DOCTOR_COMMAND,
    is_permanent=True,
)
AGENT_SSTABLES_SKIPPED = ReasonType(
    "agent_sstables_skipped",
    "the agent on {node} could not read every SSTable: {cause}",
    "Let the agent read the files that are named, or run `nodetool scrub` if they are damaged.",
)
