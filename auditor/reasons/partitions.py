"""Reasons of the checks of partition size, growth, cells and tombstones."""

from auditor.reasons.base import ReasonType
from auditor.reasons.general import DOCTOR_COMMAND, DOCTOR_STEP, FULL_AUDIT_COMMAND, FULL_AUDIT_STEP

_CONTINUE_STEP = FULL_AUDIT_STEP, FULL_AUDIT_COMMAND
_AGENT_STEP = "Run the agent beside each node, and set cassandra.agent.", DOCTOR_COMMAND
_FIX_STEP = "Fix this table's findings first."

# The request limit.
ROW_TOO_LARGE = ReasonType(
    "row_too_large",
    "not read: by the nodes' metrics, the versions of one row could take {row_size} of heap, and the limit is {limit}",
    *_AGENT_STEP,
    is_permanent=True,
)
ROW_SIZE_UNKNOWN = ReasonType(
    "row_size_unknown",
    "not read: a node does not report max_partition_size, so one row could exceed the limit of {limit} of heap",
    DOCTOR_STEP,
    DOCTOR_COMMAND,
)
PARTITION_TOO_LARGE = ReasonType(
    "partition_too_large",
    "not read: the partition with token {token} could take {row_size} of heap for one row, and the limit is {limit}",
    "Compact or delete that partition, or raise budget.max_row_bytes if the nodes have the heap for it.",
    is_permanent=True,
)

# Progress.
SCAN_INCOMPLETE = ReasonType("scan_incomplete", "only part of the ring has been scanned", *_CONTINUE_STEP)
SCAN_OVERDUE = ReasonType(
    "scan_overdue",
    "part of the ring was last verified {age} ago, and its next scan is overdue",
    *_CONTINUE_STEP,
)
PARTITION_SCAN_INCOMPLETE = ReasonType(
    "partition_scan_incomplete",
    "the partition with token {token} has not been read to its end yet",
    *_CONTINUE_STEP,
)
REPLICAS_NOT_SCANNED = ReasonType(
    "replicas_not_scanned", "part of the ring has not been scanned on every replica yet", *_CONTINUE_STEP
)
SIZE_SEARCH_INCOMPLETE = ReasonType(
    "size_search_incomplete",
    "{node} reports max_partition_size = {size}, and its token ranges have not all been scanned since",
    *_CONTINUE_STEP,
)
TOMBSTONE_SEARCH_INCOMPLETE = ReasonType(
    "tombstone_search_incomplete",
    "{node} reports reads of over {tombstone_count} tombstones, and its token ranges have not all been scanned since",
    *_CONTINUE_STEP,
)

# Partitions that cannot be measured.
READS_ABORT = ReasonType(
    "partition_reads_abort",
    "the partition with token {token} cannot be measured: its reads exceed tombstone_failure_threshold",
    _FIX_STEP,
    is_permanent=True,
)
PARTITION_PARTIALLY_READ = ReasonType(
    "partition_not_read_whole",
    "the partition with token {token} is far over a size threshold, so only its first {row_count} rows were read",
    _FIX_STEP,
    is_permanent=True,
)
TOO_MANY_FINDINGS = ReasonType(
    "too_many_findings",
    "more partitions exceed the threshold than the {max_count} that are tracked",
    _FIX_STEP,
    is_permanent=True,
)
WIDESPREAD_TOMBSTONES = ReasonType(
    "widespread_tombstones",
    "the scan was stopped: most partitions exceed max_tombstones, and reading them would fill the nodes' logs",
    _FIX_STEP,
    is_permanent=True,
)
VALUES_MASKED = ReasonType(
    "values_masked",
    "the size of the masked column {column} cannot be measured",
    "Grant UNMASK to the auditor's role, and set cassandra.can_unmask.",
    DOCTOR_COMMAND,
    is_permanent=True,
)
NO_WRITE_TIMES = ReasonType(
    "no_write_times",
    "its rows have no usable write times, so growth shows only between scans that are 6 hours apart",
    "Run the daemon with a state_dir, and check again after its next full scan.",
)

# Tombstones that CQL does not show.
WARN_THRESHOLD_TOO_HIGH = ReasonType(
    "warn_threshold_too_high",
    "a page may have met up to tombstone_warn_threshold = {warn_threshold} tombstones without a warning, and max_tombstones is {max_tombstones}",
    "Lower tombstone_warn_threshold on the nodes, or raise checks.tombstone-buildup.max_tombstones to match it.",
    is_permanent=True,
)
TOMBSTONES_SPAN_PAGES = ReasonType(
    "tombstones_span_pages",
    "the partition with token {token} is too large for one page, and its pages may hold up to {max_count} tombstones; max_tombstones is {max_tombstones}",
    "Split that partition, or raise checks.tombstone-buildup.max_tombstones for the table.",
    is_permanent=True,
)
PURGEABLE_NOT_COUNTED = ReasonType(
    "purgeable_not_counted",
    "gc_grace_seconds is 0, and the server does not count tombstones that are past their grace period",
    *_AGENT_STEP,
    is_permanent=True,
)
DEAD_DATA_UNVERIFIED = ReasonType(
    "dead_data_unverified",
    "{node} reports max_partition_size = {size}, far above any live partition; the rest may be purgeable tombstones, which the server does not count",
    *_AGENT_STEP,
    is_permanent=True,
)
PURGEABLE_NOT_LOCATED = ReasonType(
    "purgeable_not_located",
    "{node} stores about {tombstone_count} purgeable tombstones, which the server does not count, and one partition may hold over {max_tombstones} of them",
    "Purge them with nodetool garbagecollect on that node.",
    is_permanent=True,
)
DELETED_PARTITIONS_UNVERIFIED = ReasonType(
    "deleted_partitions_unverified",
    "the SSTables hold up to {stored_count} partitions where {live_count} are live; the rest are either deleted partitions or versions of live ones",
    "Set cassandra.jolokia, which gives the number of distinct keys.",
    DOCTOR_COMMAND,
    is_permanent=True,
)

# Notes on a result that passed.
TABLE_EMPTY = ReasonType("table_empty", "the table has no data", "No action is needed.")
AS_OF_LAST_FLUSH = ReasonType(
    "as_of_last_flush", "from the SSTable indexes, as of the table's last flush", "No action is needed."
)
