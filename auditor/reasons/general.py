"""Reasons that any check can give."""

from auditor.reasons.base import ReasonType

DOCTOR_COMMAND = "cassandra-auditor doctor"
# Outputs append `--table` to this command where few tables are affected.
FULL_AUDIT_COMMAND = "cassandra-auditor audit --full"
FULL_AUDIT_STEP = "The daemon continues in its next cycles. To finish now, run this with your usual options."
DOCTOR_STEP = "Check what this role and these settings let the auditor read."

TIME_LIMIT_REACHED = ReasonType(
    "time_limit_reached", "not run: the cycle reached its time limit", FULL_AUDIT_STEP, FULL_AUDIT_COMMAND
)
INTERNAL_ERROR = ReasonType(
    "internal_error",
    "the auditor failed with an internal error ({exception})",
    "This is a bug in the auditor. Report it, with the `_failed` line of its log.",
)
CYCLE_FAILED = ReasonType("cycle_failed", "{error}", DOCTOR_STEP, DOCTOR_COMMAND)
TWIN_TABLE_MISSING = ReasonType(
    "twin_table_missing",
    "this table, named in `twins`, does not exist",
    "Correct or remove its entry under `twins` in the settings.",
)
# A report or state file can hold text without a code, or a code that this release does not define.
UNCLASSIFIED = ReasonType("unclassified", "{text}", DOCTOR_STEP, DOCTOR_COMMAND)
