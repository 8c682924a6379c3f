"""Text formatting that the terminal, Markdown and HTML outputs share."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from auditor.cql.text import format_key_condition
from auditor.outputs.next_steps import NextStep, build_next_step, summarize_reason
from auditor.report.models import (
    Finding,
    MeasuredValue,
    Outcome,
    Report,
    ReportedResult,
    Severity,
    SeverityLevel,
    format_subject_name,
)
from auditor.units import MINUTE, format_duration, format_number, format_percentage, format_size

INCOMPLETE_TITLES: dict[Outcome, str] = {
    "unknown": "Could not be checked",
    "partial": "Checked only in part",
    "found": "There may be more than was found",
}
NOTES_TITLE = "Passed, with a note"
_SEVERITY_NOUNS: dict[Severity, str] = {
    "critical": "critical finding",
    "warning": "warning",
    "info": "info finding",
}
_EVIDENCE_LABELS = {
    "milliseconds": "milliseconds each",
    "bytes": "size",
    "live_bytes": "size of live rows",
    "skew": "busiest node against its peers",
    "samples": "requests sampled",
    "windows": "time windows",
    "ttl_seconds": "TTL in seconds",
    "days_to_limit": "days to the limit",
    "nodes_to_ask": "nodes asked by each query",
}
# A line break inside quotes belongs to a name, and is escaped like any other control character.
_CODE_LINE_PATTERN = re.compile(r"""(?:--.*|'[^']*'|"[^"]*"|.)+""")


class AffectedChecks(NamedTuple):
    """Checks that have the same reason on exactly the same tables."""

    checks: list[str]
    subjects: tuple[str, ...]
    coverage: str


class DetailField(NamedTuple):
    label: str
    text: str
    is_code: bool = False


class ReasonGroup(NamedTuple):
    reason: str
    scopes: list[AffectedChecks]
    step: NextStep | None


def escape_nonprintable(text: str) -> str:
    """Escapes nonprintable characters, which could move the cursor, reorder a line or be invisible."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def format_executable_statement(statement: str) -> str:
    """Escapes `statement`, and appends the semicolon that cqlsh needs. A shell command gets none."""
    text = "\n".join(map(escape_nonprintable, _CODE_LINE_PATTERN.findall(statement.strip())))
    is_cql = re.match(r"(SELECT|CREATE|ALTER|DROP|DELETE|GRANT) ", text)
    return f"{text};" if is_cql and not text.endswith(";") else text


def format_count(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def format_nodes_reached(report: Report) -> str:
    cluster = report.cluster
    datacenter_text = f", reading in {cluster.datacenter}" if cluster.datacenter else ""
    return (
        f"{cluster.nodes_reached:,} of {format_count(cluster.nodes_known, 'node')} reached{datacenter_text}"
    )


def format_cost(report: Report) -> str:
    cost = report.cost
    read = f"{format_count(cost.rows_read, 'row')} and {format_size(cost.bytes_read)}"
    return f"{format_count(cost.queries, 'query', 'queries')} read {read} in {format_duration(cost.seconds)}"


def format_age(report: Report, timestamp: float | None) -> str:
    """Formats the age of `timestamp`, or returns "" if it is None.

    The age is relative to the report's time, since a saved report is read later.
    """
    age = report.get_age_seconds(timestamp)
    if age is None:
        return ""
    return "under 2 minutes old" if age < 2 * MINUTE else f"{format_duration(age)} old"


def format_oldest_evidence_age(report: Report) -> str:
    """Formats the age of the oldest evidence. `unknown` results are ignored: they assert nothing."""
    times = [
        result.as_of for result in report.results if result.as_of is not None and result.outcome != "unknown"
    ]
    return f"The oldest evidence is {format_age(report, min(times))}" if times else ""


def format_finding_age(report: Report, finding: Finding) -> str:
    evidence_age, open_seconds = (
        format_age(report, finding.last_measured),
        report.get_age_seconds(finding.first_seen) or 0,
    )
    parts = [f"the figures are {evidence_age}"] if evidence_age else []
    parts += [f"open for {format_duration(open_seconds)}"] if open_seconds >= 2 * MINUTE else []
    return "; ".join(parts)


def list_qualifiers(finding: Finding) -> list[str]:
    """Returns the index, column, operation and kind that distinguish `finding` within its table."""
    operation = finding.operation and f"{finding.operation.replace('-', ' ')}s"
    index, column = finding.index and f"index {finding.index}", finding.column and f"column {finding.column}"
    return [qualifier for qualifier in (index, column, operation, finding.kind) if qualifier]


def format_finding_title(finding: Finding) -> str:
    return ", ".join([format_subject_name(finding), *list_qualifiers(finding)])


def format_finding_location(finding: Finding) -> str:
    """Returns the finding's title, followed by its partition key or token."""
    token = [] if finding.token is None else [f"token {finding.token}"]
    return ", ".join(
        [format_finding_title(finding), *([format_key_condition(finding.key)] if finding.key else token)]
    )


def format_finding_change(before: Finding | SeverityLevel, after: Finding) -> str:
    name, measured_value = after.primary_evidence
    previous_parts: list[str] = [before.severity] * (before.severity != after.severity)
    previous_parts += [before.check] if isinstance(before, Finding) and before.check != after.check else []
    if previous_value := before.evidence.get(name):
        previous_parts.append(MeasuredValue(previous_value.value, previous_value.basis).format_value(name))
    return f"{format_evidence_label(name)}: {MeasuredValue(measured_value.value, measured_value.basis).format_value(name)}, was {', '.join(previous_parts)}"


def format_silence(finding: Finding) -> str:
    silence = finding.silence
    return f"until {silence.until}: {silence.reason or 'no reason was given'}" if silence else ""


def format_timestamp(timestamp: float, time_format: str = "%Y-%m-%d %H:%M UTC") -> str:
    return datetime.fromtimestamp(timestamp, UTC).strftime(time_format)


def format_affected_checks(scope: AffectedChecks, max_names: int) -> str:
    text = f"{', '.join(scope.checks)}: {', '.join(scope.subjects[:max_names])}"
    text += f" and {omitted_count:,} more" if (omitted_count := len(scope.subjects[max_names:])) else ""
    return text + (f" ({scope.coverage})" if scope.coverage else "")


def format_outcome_counts(report: Report) -> str:
    counts = Counter(result.outcome for result in report.results)
    parts = [f"{format_count(counts['passed'], 'check')} passed"]
    parts += [f"{counts[outcome]:,} {outcome}" for outcome in ("partial", "unknown") if counts[outcome]]
    silenced = f"; {format_count(len(report.silenced), 'finding')} silenced" if report.silenced else ""
    return f"{', '.join(parts)}{silenced}."


def format_evidence_label(name: str) -> str:
    return _EVIDENCE_LABELS.get(name, name.replace("_", " "))


def select_informative_evidence(finding: Finding) -> dict[str, MeasuredValue]:
    """Returns the finding's evidence without values of "at least 0", unless that is the primary one."""
    return {
        name: measured_value
        for name, measured_value in finding.evidence.items()
        if measured_value.value or measured_value.basis != "at-least" or name == finding.primary_evidence[0]
    }


def format_evidence_values(finding: Finding) -> list[str]:
    return [
        f"{format_evidence_label(name)}: {measured_value.format_value(name)}"
        for name, measured_value in select_informative_evidence(finding).items()
    ]


def format_activity_label(finding: Finding) -> str:
    labels = {"hit": "in use now", "not-seen": "not seen in use", "idle": "table is idle"}
    return labels.get(finding.activity.state, "") if finding.activity else ""


def describe_activity(finding: Finding) -> str:
    if not finding.activity:
        return ""
    state, reads, writes = finding.activity
    subject = "this table" if finding.token is None else "this partition"
    text = {
        "hit": f"The application is hitting {subject} now.",
        "not-seen": f"No request for {subject} was seen, though a sample can miss rare ones.",
        "idle": "The application is not reading or writing this table now.",
        "unknown": f"Whether the application is hitting {subject} could not be seen.",
    }[state]
    rates = [
        f"{format_number(rate)} {noun}"
        for rate, noun in ((reads, "reads"), (writes, "writes"))
        if rate is not None
    ]
    return text + (f" The table takes {' and '.join(rates)} a second." if reads or writes else "")


def list_detail_fields(finding: Finding) -> list[DetailField]:
    """Returns the finding's nonempty details, such as its partition, replicas, traffic and owner."""
    token_range = finding.token_range if finding.token is None else None
    fields = [
        DetailField("Partition", format_key_condition(finding.key or {}), True),
        DetailField("Token", "" if finding.token is None else str(finding.token), True),
        DetailField("Tokens", "above {}, up to {}".format(*token_range) if token_range else ""),
        DetailField("Replicas", ", ".join(finding.replicas)),
        DetailField("Traffic", describe_activity(finding)),
        DetailField("Statement", finding.statement or "", True),
        DetailField("Source", finding.source or ""),
        DetailField("Owner", finding.owner or ""),
        DetailField("Silenced", format_silence(finding)),
    ]
    return [field for field in fields if field.text]


def get_remediation_label(finding: Finding) -> str:
    return "Cure" if finding.mitigation else "Remedy"


def format_quarantined_ranges(range_count: int) -> str:
    return (
        f"{format_count(range_count, 'range')} set aside, since a node went silent or restarted during a read"
    )


def summarize_report(report: Report) -> str:
    """Returns the report's headline. It says only "No findings" if no check is incomplete."""
    if report.findings:
        counts = Counter(finding.severity for finding in report.findings)
        return ", ".join(
            format_count(counts[severity], noun)
            for severity, noun in _SEVERITY_NOUNS.items()
            if counts[severity]
        )
    if report.error or not any(result.was_evaluated for result in report.results):
        return "Nothing was checked"
    headline = "No open findings" if report.silenced else "No findings"
    if incomplete_count := sum(result.is_incomplete for result in report.results):
        return f"{headline}, but {format_count(incomplete_count, 'check is', 'checks are')} incomplete"
    return headline


def group_incomplete_results(report: Report, outcome: Outcome) -> list[ReasonGroup]:
    """Groups the incomplete results with `outcome` by reason, largest group first.

    A source-limited result is always listed under `partial`.
    """
    incomplete = (result for result in report.results if result.is_incomplete)
    return _group_by_reason(
        report,
        (
            result
            for result in incomplete
            if ("partial" if result.is_source_limited else result.outcome) == outcome
        ),
    )


def group_passed_notes(report: Report) -> list[ReasonGroup]:
    """Groups passed results by their note, such as that the table has no data."""
    return _group_by_reason(
        report, (result for result in report.results if result.outcome == "passed" and result.reason)
    )


def collect_next_steps(report: Report) -> list[NextStep]:
    """Returns each distinct next step, with the commands of all reason groups that share it."""
    commands: dict[str, dict[str, None]] = defaultdict(dict)
    for group in (
        group for outcome in INCOMPLETE_TITLES for group in group_incomplete_results(report, outcome)
    ):
        if group.step:
            commands[group.step.text] |= dict.fromkeys(group.step.commands)
    return [NextStep(text, tuple(step_commands)) for text, step_commands in commands.items()]


def _group_by_reason(report: Report, results: Iterable[ReportedResult]) -> list[ReasonGroup]:
    """Groups `results` by reason code and text. Source-limited results are grouped by code alone."""
    groups = defaultdict(list)
    for result in results:
        text = None if result.is_source_limited else summarize_reason(result.reason)
        groups[result.reason and result.reason.code, text].append(result)
    return [
        ReasonGroup(
            _describe_group(group),
            _group_checks_by_subjects(group),
            build_next_step(report, group) if group[0].is_incomplete else None,
        )
        for group in sorted(groups.values(), key=len, reverse=True)
    ]


def _describe_group(results: Sequence[ReportedResult]) -> str:
    text = summarize_reason(results[0].reason)
    if all(summarize_reason(result.reason) == text for result in results):
        return text
    return f"{text} (in {format_subject_name(results[0])}; --format json gives the values for the others)"


def _group_checks_by_subjects(results: Sequence[ReportedResult]) -> list[AffectedChecks]:
    by_check, by_subjects = defaultdict(list), defaultdict(list)
    for result in results:
        by_check[result.check].append(result)
    for check, group in by_check.items():
        by_subjects[tuple(sorted(map(format_subject_name, group)))].append(check)
    return [
        AffectedChecks(
            checks, subjects, _format_coverage(result for check in checks for result in by_check[check])
        )
        for subjects, checks in by_subjects.items()
    ]


def _format_coverage(results: Iterable[ReportedResult]) -> str:
    # The coverage of an unknown result is left over from an earlier cycle.
    coverages = [
        result.coverage for result in results if result.coverage is not None and result.outcome != "unknown"
    ]
    if not coverages:
        return ""
    bounds = dict.fromkeys(map(format_percentage, (min(coverages), max(coverages))))
    return f"{' to '.join(bounds)} of the ring seen"
