"""Why `view-drift` or `twin-drift` is incomplete."""

from auditor.reasons.base import ReasonType
from auditor.reasons.general import FULL_AUDIT_COMMAND, FULL_AUDIT_STEP
from auditor.reasons.reads import GRANT_STEP

_COMPARE_ALL_STEP = "Compare every row: run this with your usual options.", FULL_AUDIT_COMMAND

TWIN_NOT_COMPARABLE = ReasonType(
    "twin_not_comparable", "{cause}", "Correct or remove its entry under `twins` in the settings."
)
VIEW_NOT_COMPARABLE = ReasonType(
    "view_not_comparable", "{cause}", "Disable view-drift for this view.", is_permanent=True
)
SOURCE_TABLE_MISSING = ReasonType(
    "drift_source_missing",
    "its source table is not in the schema",
    "Check that the nodes agree on the schema.",
    "nodetool describecluster",
)
VIEW_BUILD_UNVERIFIED = ReasonType(
    "view_build_unverified",
    "it lacks rows, but may still be being built; the role needs: {grant}",
    GRANT_STEP,
    "{grant}",
)
EMPTY_VIEW_KEY = ReasonType(
    "empty_view_key",
    "at least {row_count} base rows were not compared: their partition key in the view is empty, "
    "and Cassandra cannot read that partition",
    "Write null in place of the empty value, so that these rows leave the view.",
    is_permanent=True,
)
CANDIDATES_UNCONFIRMED = ReasonType(
    "drift_candidates_unconfirmed",
    "{row_count} rows differed at each of {read_count} reads, but they kept changing",
    "Set confirm_after above the lag of the second write, or audit again while these rows are not written.",
)
SAMPLE_TOO_SMALL = ReasonType(
    "drift_sample_too_small",
    "it is too large to compare completely in one cycle, and fewer than {min_rows} rows have been sampled so far",
    FULL_AUDIT_STEP,
    FULL_AUDIT_COMMAND,
)
SAMPLE_DEPTH_EXCEEDED = ReasonType(
    "drift_sample_depth_exceeded",
    "a sample reaches only the first {max_rows} rows of a partition, and a partition may have more",
    *_COMPARE_ALL_STEP,
    is_permanent=True,
)
SAMPLE_SKIPPED_PARTITIONS = ReasonType(
    "drift_sample_skipped_partitions",
    "a sample skips partitions with many tombstones",
    *_COMPARE_ALL_STEP,
    is_permanent=True,
)
RING_NOT_COMPARED = ReasonType(
    "drift_ring_incomplete",
    "part of the ring could not be compared",
    "Fix the tombstone findings and quarantined ranges of both tables first.",
)
COMPARISON_OUTDATED = ReasonType(
    "drift_comparison_outdated",
    "the last comparison is older than twice budget.sweep_every",
    FULL_AUDIT_STEP,
    FULL_AUDIT_COMMAND,
)
SPILL_LIMIT_REACHED = ReasonType(
    "spill_limit_reached",
    "comparing every row needs more temporary disk than budget.spill_limit allows",
    "Raise budget.spill_limit to 8 bytes for each row of both tables.",
)
SPILL_WRITE_FAILED = ReasonType(
    "spill_write_failed",
    "the comparison's temporary file cannot be written: {error}",
    "Set state_dir to a writable directory with free space.",
)
