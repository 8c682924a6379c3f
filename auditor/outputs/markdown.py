"""Renders a report as Markdown, to paste into a ticket. All text from the cluster is escaped."""

import re
from collections.abc import Iterator

from auditor.cql.text import format_key_condition
from auditor.outputs import formatting
from auditor.outputs.formatting import escape_nonprintable, format_executable_statement
from auditor.report.models import Finding, Report

_MAX_NAMES = 20
# An underscore inside a word is no markup. A ticket system makes links of @names, #numbers and addresses.
_MARKUP_PATTERN = re.compile(r"[\\`*\[\]<>&|~#@$]|(?<![^\W_])_|_(?![^\W_])|:(?=[^\s\d])|(?<=www)\.|^[-+=]")


def escape_markdown(text: str) -> str:
    """Escapes `text` for use in one line, a heading or a table cell."""
    escaped = _MARKUP_PATTERN.sub(r"\\\g<0>", escape_nonprintable(text).strip())
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", escaped)


def format_code_span(text: str) -> str:
    fence = _build_code_fence(text, 1)
    return f"{fence} {escape_nonprintable(text)} {fence}" if "`" in text else f"`{escape_nonprintable(text)}`"


def format_code_block(statement: str) -> list[str]:
    fence = _build_code_fence(statement, 3)
    return [fence, *format_executable_statement(statement).splitlines(), fence, ""]


def render_report(report: Report) -> Iterator[str]:
    title = f"{report.cluster.name or 'Cluster'}: {formatting.summarize_report(report)}"
    header_parts = [
        formatting.format_timestamp(report.time),
        formatting.format_nodes_reached(report),
        formatting.format_oldest_evidence_age(report),
    ]
    yield from (
        f"# {escape_markdown(title)}",
        "",
        escape_markdown(". ".join(filter(None, [*header_parts, formatting.format_outcome_counts(report)]))),
        "",
    )
    if report.findings:
        yield from ("## Findings, worst first", "")
    for finding in report.findings:
        yield from _iter_finding_lines(finding)
    groups = {
        title: formatting.group_incomplete_results(report, outcome)
        for outcome, title in formatting.INCOMPLETE_TITLES.items()
    }
    for title, reason_groups in (
        groups | {formatting.NOTES_TITLE: formatting.group_passed_notes(report)}
    ).items():
        if reason_groups:
            yield from (f"## {title}", "")
            for group in reason_groups:
                yield f"- {escape_markdown(group.reason)}"
                yield from (
                    f"  - {escape_markdown(formatting.format_affected_checks(scope, _MAX_NAMES))}"
                    for scope in group.scopes
                )
            yield ""
    if steps := formatting.collect_next_steps(report):
        yield from ("## To see the rest", "")
        for text, commands in steps:
            yield from (
                escape_markdown(text),
                "",
                *(format_code_block("\n".join(commands)) if commands else ()),
            )
    if report.silenced:
        yield from ("## Silenced", "")
        for silenced in report.silenced:
            location, silence = (
                formatting.format_finding_location(silenced),
                formatting.format_silence(silenced),
            )
            yield "- " + escape_markdown(f"{silenced.check} in {location} {silence}")
        yield ""


def render_finding(finding: Finding) -> list[str]:
    """Returns the Markdown lines of `finding`, ending with an empty line."""
    return list(_iter_finding_lines(finding))


def _iter_finding_lines(finding: Finding) -> Iterator[str]:
    title = f"{finding.severity.capitalize()}: {finding.check} in {formatting.format_finding_title(finding)}"
    yield from (f"### {escape_markdown(title)}", "", escape_markdown(finding.summary), "")
    yield f"- **Evidence:** {escape_markdown('; '.join(formatting.format_evidence_values(finding)))}"
    for label, text, is_code in formatting.list_detail_fields(finding):
        yield f"- **{label}:** {format_code_span(text) if is_code else escape_markdown(text)}"
    for example in finding.examples:
        row = format_key_condition(example.key) if example.key else example.confirm
        yield f"- **{escape_markdown(example.kind.capitalize())}:** {format_code_span(row)}"
    yield from (f"- **Id:** {format_code_span(finding.id)}", "")
    if mitigation := finding.mitigation:
        yield from _render_step("First aid", mitigation.text, mitigation.preferred_commands)
    yield from _render_step(
        formatting.get_remediation_label(finding), finding.remediation, finding.statements
    )
    if finding.preferred_confirm:
        yield from _render_step("Confirm", "", (finding.preferred_confirm,))


def _render_step(label: str, text: str, statements: tuple[str, ...]) -> Iterator[str]:
    yield from (f"**{label}:** {escape_markdown(text)}".strip(), "")
    for statement in statements:
        yield from format_code_block(statement)


def _build_code_fence(text: str, min_length: int) -> str:
    return "`" * max([min_length, *(len(run) + 1 for run in re.findall("`+", text))])
