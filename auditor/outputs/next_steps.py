"""The step that completes an incomplete result, from the type and parameters of its reason."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from auditor.reasons.base import Reason
from auditor.reasons.general import DOCTOR_COMMAND, DOCTOR_STEP, FULL_AUDIT_COMMAND
from auditor.reasons.reads import MISSING_GRANT, MISSING_SYSTEM_GRANT
from auditor.report.models import Report, ReportedResult, format_subject_name

MAX_NAMED_TABLES = 3  # above this, one command covers the keyspace or the cluster


class NextStep(NamedTuple):
    text: str
    commands: tuple[str, ...] = ()


def summarize_reason(reason: Reason | None) -> str:
    """The reason's text without GRANT statements, which differ for every table and belong to the step."""
    if reason is None:
        return "no reason was given"
    is_grant = reason.type in (MISSING_GRANT, MISSING_SYSTEM_GRANT)
    return "the role lacks a permission" if is_grant else reason.text


def build_next_step(report: Report, results: Sequence[ReportedResult]) -> NextStep:
    """The step for `results`, whose reasons all have one type."""
    reasons = list(dict.fromkeys(result.reason for result in results if result.reason))
    if not reasons:
        return NextStep(DOCTOR_STEP, (DOCTOR_COMMAND,))
    reason_type = reasons[0].type
    tables = sorted({format_subject_name(result) for result in results if result.table})
    if reason_type == MISSING_GRANT:
        commands = _merge_grants(report, reasons)
    elif reason_type.command == FULL_AUDIT_COMMAND and 0 < len(tables) <= MAX_NAMED_TABLES:
        commands = [f"{FULL_AUDIT_COMMAND} --table {table}" for table in tables]
    else:
        commands = [reason.command for reason in reasons if reason.command]
    return NextStep(reason_type.next_step, tuple(dict.fromkeys(commands)))


def _merge_grants(report: Report, reasons: Sequence[Reason]) -> list[str]:
    """One GRANT for a keyspace whose every audited table is denied. Never for a system keyspace: it shows too much."""
    table_counts = Counter(table.keyspace for table in report.tables)
    by_keyspace: dict[str, list[Reason]] = defaultdict(list)
    for reason in reasons:
        by_keyspace[str(reason.get_parameter("keyspace"))].append(reason)
    grants = []
    for keyspace, denied in by_keyspace.items():
        if MAX_NAMED_TABLES < len(denied) == table_counts[keyspace] and not keyspace.startswith("system"):
            grants.append(str(denied[0].get_parameter("keyspace_grant")))
        else:
            grants += [reason.command for reason in denied]
    return grants
