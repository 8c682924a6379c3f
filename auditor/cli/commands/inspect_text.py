"""An inspection, for a terminal or a ticket."""

from collections.abc import Iterator

from rich.text import Text

from auditor.checks.partitions.growth import is_growing
from auditor.cli.commands.inspect import InspectionResult
from auditor.cql.text import format_key_condition
from auditor.outputs import markdown, terminal
from auditor.outputs.formatting import describe_activity, escape_nonprintable, format_executable_statement
from auditor.outputs.json_report import serialize_timestamp
from auditor.report.models import ClusterSummary, Finding, Report

NO_FINDING_MESSAGE = "No finding for this partition."


def render_inspection_text(found: InspectionResult, width: int | None) -> Iterator[Text]:
    if found.token is not None:
        yield Text(escape_nonprintable(_format_title(found)), "bold")
        yield from (
            Text(escape_nonprintable(f"  {name:<14}{text}"))
            for name, text in _build_detail_fields(found).items()
        )
    for finding in found.findings:
        yield Text()
        yield from terminal.render_finding(Report(found.time, ClusterSummary()), finding, width)
    if not found.findings:
        yield from (Text(), Text(NO_FINDING_MESSAGE))
    if aid := found.mitigation:
        yield Text(escape_nonprintable(aid.text))
        yield from (
            Text(f"  {format_executable_statement(command)}", "cyan") for command in aid.preferred_commands
        )


def render_inspection_markdown(found: InspectionResult) -> Iterator[str]:
    if found.token is not None:
        yield from (f"## {markdown.escape_markdown(_format_title(found))}", "")
        yield from (
            f"- **{name.capitalize()}:** {markdown.escape_markdown(text)}"
            for name, text in _build_detail_fields(found).items()
        )
        yield ""
    for finding in found.findings:
        yield from markdown.render_finding(finding)
    if not found.findings:
        yield NO_FINDING_MESSAGE


def _format_title(found: InspectionResult) -> str:
    return f"{found.keyspace}.{found.table}, token {found.token}"


def _build_detail_fields(found: InspectionResult) -> dict[str, str]:
    facts = {
        "key": format_key_condition(found.key) if found.key else "unknown: no live row could be read",
        "replicas": ", ".join(found.replicas),
        **{
            name.replace("_", " "): measured_value.format_value(name)
            for name, measured_value in found.evidence.items()
        },
    }
    rows = found.evidence["rows"]
    if not rows.value:
        facts["rows"] = "none" if rows.basis == "measured" else "cannot be counted, since its reads abort"
    if not found.evidence["tombstones"].value:
        facts["tombstones"] = "no page passed the server's warning threshold"
    if (partition := found.partition) and partition.writes.last_write:
        span = f"{serialize_timestamp(partition.writes.first_write)} to {serialize_timestamp(partition.writes.last_write)}"
        facts["written"] = span + ", and still growing" * is_growing(partition)
    if not found.findings:
        facts["traffic"] = describe_activity(
            Finding("info", "", "", {}, token=found.token, activity=found.activity)
        )
        facts["statement"] = found.statement or ""
    return {name: text for name, text in facts.items() if text}
