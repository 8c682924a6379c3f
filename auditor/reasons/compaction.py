"""Why `compaction-debt` is incomplete."""

from auditor.reasons.base import ReasonType
from auditor.reasons.general import DOCTOR_COMMAND, DOCTOR_STEP
from auditor.reasons.reads import NODE_DOWN_STEP

SOURCE_REQUIRED = ReasonType(
    "compaction_source_required",
    "CQL does not show expired data, tombstones in a legacy index or, before 6.0, SSTable counts",
    "Set cassandra.agent or cassandra.jolokia.",
    is_permanent=True,
)
SOURCE_UNAVAILABLE = ReasonType(
    "compaction_source_unavailable",
    "no configured source returned SSTable metrics for {node}",
    DOCTOR_STEP,
    DOCTOR_COMMAND,
)
REPLICA_UNREACHABLE = ReasonType(
    "compaction_replica_unreachable", "replica {node} did not respond", *NODE_DOWN_STEP
)
PARTITION_COUNT_UNKNOWN = ReasonType(
    "compaction_partition_count_unknown",
    "it has more than max_sstables SSTables, and no source shows how many distinct partitions they hold",
    "Set cassandra.jolokia.",
    is_permanent=True,
)
BULK_LOAD = ReasonType(
    "compaction_bulk_load",
    "its partitions are in many SSTables, but it is being written and not read, as in a bulk load",
    "Audit again when the load has ended.",
)
WINDOW_COUNT_UNKNOWN = ReasonType(
    "compaction_window_count_unknown",
    "its partitions are in many SSTables, and without default_time_to_live the expected number of time windows "
    "is unknown",
    "Set the table's default_time_to_live, or raise its max_sstables to the number of windows that it keeps.",
    is_permanent=True,
)
INDEX_TOMBSTONES_INCONCLUSIVE = ReasonType(
    "compaction_index_tombstones_inconclusive",
    "the legacy index {index} has more than max_index_tombstones tombstones in total, and they could be under "
    "one value",
    "Compact the index with `nodetool compact KEYSPACE TABLE.INDEX`, or raise max_index_tombstones.",
    is_permanent=True,
)
