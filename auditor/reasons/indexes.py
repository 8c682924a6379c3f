"""Why `index-high-cardinality` or `index-low-cardinality` is incomplete."""

from auditor.reasons.base import ReasonType
from auditor.reasons.general import FULL_AUDIT_COMMAND, FULL_AUDIT_STEP

_READ_ALL_STEP = "Read every row: run this with your usual options.", FULL_AUDIT_COMMAND
_DISABLE_STEP = "Disable this check for the table."

CUSTOM_INDEX = ReasonType(
    "index_custom", "{index} is a custom index of an unknown kind", _DISABLE_STEP, is_permanent=True
)
ANALYZED_INDEX = ReasonType(
    "index_analyzed", "{index} indexes analyzed words, not whole values", _DISABLE_STEP, is_permanent=True
)
SAMPLE_INCONCLUSIVE = ReasonType(
    "index_sample_inconclusive",
    "the threshold is inside the sample's confidence interval",
    *_READ_ALL_STEP,
    is_permanent=True,
)
SAMPLE_UNBOUNDED = ReasonType(
    "index_sample_unbounded",
    "a few partitions with many rows outside the sample could change the result",
    *_READ_ALL_STEP,
    is_permanent=True,
)
PARTITION_NOT_READ = ReasonType(
    "index_partition_not_read",
    "a partition was not read to its end, because of its row count or its tombstones",
    "Fix this table's large-partition and tombstone-buildup findings first.",
    is_permanent=True,
)
COUNT_INCONCLUSIVE = ReasonType(
    "index_count_inconclusive",
    "every row was read, and the threshold is within the error of the count",
    "Set this table's threshold further from its value.",
    is_permanent=True,
)
SAMPLE_OUTDATED = ReasonType(
    "index_sample_outdated", "its last sample is out of date", FULL_AUDIT_STEP, FULL_AUDIT_COMMAND
)
