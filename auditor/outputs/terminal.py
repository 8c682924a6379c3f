"""The report as text."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from rich.text import Text

from auditor.cql.text import format_key_condition
from auditor.outputs.formatting import (
    INCOMPLETE_TITLES,
    NOTES_TITLE,
    ReasonGroup,
    collect_next_steps,
    escape_nonprintable,
    format_activity_label,
    format_affected_checks,
    format_cost,
    format_count,
    format_evidence_values,
    format_executable_statement,
    format_finding_age,
    format_finding_location,
    format_finding_title,
    format_nodes_reached,
    format_oldest_evidence_age,
    format_outcome_counts,
    format_quarantined_ranges,
    format_silence,
    get_remediation_label,
    group_incomplete_results,
    group_passed_notes,
    list_detail_fields,
    summarize_report,
)
from auditor.outputs.next_steps import NextStep
from auditor.report.models import Finding, Report, format_subject_name

if TYPE_CHECKING:
    from rich.console import Console

_SEVERITY_STYLES = {"critical": "bold red", "warning": "bold yellow", "info": "bold blue"}
_MAX_REASONS, _MAX_CHECK_GROUPS, _MAX_NAMES, _MAX_COMMANDS = 8, 4, 4, 12
_LABEL_WIDTH, _MAX_WIDTH = 13, 110


def print_report(report: Report, console: "Console") -> None:
    print_lines(_render_report(report, get_wrap_width(console)), console)


def get_wrap_width(console: "Console") -> int | None:
    """Returns the width to wrap at, or None if the output is piped, so that grep sees whole lines."""
    return min(console.width, _MAX_WIDTH) if console.is_terminal else None


def print_lines(lines: Iterable[Text], console: "Console") -> None:
    for line in lines:
        line.plain = line.plain.encode(console.encoding, "backslashreplace").decode(console.encoding)
        console.print(line, soft_wrap=True)


def _render_report(report: Report, width: int | None) -> Iterator[Text]:
    name = report.cluster.name or "Cluster"
    yield Text.assemble(
        (escape_nonprintable(name), "bold"),
        escape_nonprintable(f": {format_nodes_reached(report)}. {format_cost(report)}."),
    )
    if evidence_age := format_oldest_evidence_age(report):
        yield Text(f"{evidence_age}.")
    for table in report.tables:
        if table.quarantined_range_count:
            yield Text(
                escape_nonprintable(
                    f"{format_subject_name(table)}: {format_quarantined_ranges(table.quarantined_range_count)}."
                ),
                _SEVERITY_STYLES["warning"],
            )
    if report.error:
        yield Text(
            escape_nonprintable(f"The last cycle failed: {report.error}"), _SEVERITY_STYLES["critical"]
        )
        if report.findings:
            yield Text("The findings are those last seen.")
    for finding in report.findings:
        yield Text()
        yield from render_finding(report, finding, width)
    if note_groups := group_passed_notes(report):
        yield Text()
        yield Text(NOTES_TITLE, "bold")
        yield from _render_reason_groups(note_groups, width)
    if report.silenced:
        yield Text()
        yield Text("Silenced", "bold")
        for finding in report.silenced[:_MAX_REASONS]:
            yield Text(
                escape_nonprintable(
                    f"  {finding.check} in {format_finding_location(finding)} {format_silence(finding)}"
                )
            )
        if omitted_count := len(report.silenced[_MAX_REASONS:]):
            yield Text(f"  and {omitted_count:,} more; --format json or html lists all")
    for outcome, title in INCOMPLETE_TITLES.items():
        if groups := group_incomplete_results(report, outcome):
            yield Text()
            yield Text(title, "bold")
            yield from _render_reason_groups(groups, width)
    yield Text()
    yield Text.assemble((f"{summarize_report(report)}.", "bold"), " ", format_outcome_counts(report))
    if steps := collect_next_steps(report):
        yield Text()
        yield Text("To see the rest", "bold")
        yield from _render_next_steps(steps, width)


def render_finding_heading(finding: Finding) -> Text:
    severity = (finding.severity.upper(), _SEVERITY_STYLES[finding.severity])
    line = Text.assemble(
        severity,
        " ",
        escape_nonprintable(finding.check),
        " in ",
        (escape_nonprintable(format_finding_title(finding)), "bold"),
    )
    if activity_label := format_activity_label(finding):
        line.append(f" ({activity_label})", _SEVERITY_STYLES["critical"] if finding.has_traffic else "dim")
    return line


def render_finding_summary(finding: Finding) -> Text:
    """Returns a one-line summary of `finding`."""
    description = escape_nonprintable(
        f" {finding.check} in {format_finding_location(finding)}: {format_evidence_values(finding)[0]}"
    )
    return Text.assemble((finding.severity.upper(), _SEVERITY_STYLES[finding.severity]), description)


def render_finding(report: Report, finding: Finding, width: int | None) -> Iterator[Text]:
    """Yields the lines of `finding`, wrapped at `width` unless it is None. Ages are relative to
    `report.time`.
    """
    yield render_finding_heading(finding)
    yield from (Text(f"  {line}") for line in _wrap_text(finding.summary, width, 2))
    evidence_values = format_evidence_values(finding)
    yield from _render_field("Evidence", map(escape_nonprintable, evidence_values[:1]), "bold")
    yield from _render_field("", _wrap_text("; ".join(evidence_values[1:]), width))
    for label, text, is_code in list_detail_fields(finding):
        yield from _render_field(
            label, _wrap_text(text, None if is_code else width), "bold" * (label == "Partition")
        )
    yield from _render_field("Age", _wrap_text(format_finding_age(report, finding), width))
    for example in finding.examples:
        row = format_key_condition(example.key) if example.key else f"token {example.token}"
        yield from _render_field(escape_nonprintable(example.kind.capitalize()), [escape_nonprintable(row)])
        # If the key is shown, no statement is needed to find the row.
        if not example.key and example.confirm != finding.preferred_confirm:
            yield from _render_statement("", example.confirm)
    if mitigation := finding.mitigation:
        yield from _render_field("First aid", _wrap_text(mitigation.text, width))
        for command in mitigation.preferred_commands:
            yield from _render_statement("", command)
    yield from _render_field(get_remediation_label(finding), _wrap_text(finding.remediation, width))
    for statement in finding.statements:
        yield from _render_statement("", statement)
    yield from _render_statement("Confirm", finding.preferred_confirm or "")
    yield from _render_field("Id", [finding.id], "dim")


def _render_reason_groups(groups: Sequence[ReasonGroup], width: int | None) -> Iterator[Text]:
    for group in groups[:_MAX_REASONS]:
        yield from (Text(f"  {line}") for line in _wrap_text(group.reason, width, 2))
        for scope in group.scopes[:_MAX_CHECK_GROUPS]:
            text = format_affected_checks(scope, _MAX_NAMES)
            yield from (Text(f"    {line}", "dim") for line in _wrap_text(text, width, 4))
        if omitted_checks := [check for scope in group.scopes[_MAX_CHECK_GROUPS:] for check in scope.checks]:
            yield Text(escape_nonprintable(f"    also {', '.join(omitted_checks)}"), "dim")
    if omitted_count := len(groups[_MAX_REASONS:]):
        yield Text(f"  and {format_count(omitted_count, 'other reason')}; --format json or html lists all")


def _render_next_steps(steps: Sequence[NextStep], width: int | None) -> Iterator[Text]:
    for step in steps:
        yield from (Text(f"  {line}") for line in _wrap_text(step.text, width, 2))
        yield from (
            Text(f"    {escape_nonprintable(command)}", "cyan") for command in step.commands[:_MAX_COMMANDS]
        )
        if omitted_count := len(step.commands[_MAX_COMMANDS:]):
            yield Text(f"    and {omitted_count:,} more; --format markdown or html lists all", "dim")


def _render_field(label: str, lines: Iterable[str], style: str = "") -> Iterator[Text]:
    for line in lines:
        yield Text.assemble((f"  {label} ".ljust(_LABEL_WIDTH), "dim"), (line, style))
        label = ""


def _render_statement(label: str, statement: str) -> Iterator[Text]:
    return _render_field(label, format_executable_statement(statement).splitlines(), "cyan")


def _wrap_text(text: str, width: int | None, margin: int = _LABEL_WIDTH) -> list[str]:
    if width is None:
        return [escape_nonprintable(text)] if text else []
    return textwrap.wrap(
        escape_nonprintable(text), max(width - margin, 20), break_long_words=False, break_on_hyphens=False
    )
