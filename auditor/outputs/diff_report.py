"""The difference between two reports, as plain text, Markdown and JSON."""

from collections.abc import Iterator
from typing import Any

from auditor.outputs import formatting, markdown
from auditor.outputs.json_report import serialize_finding, serialize_table, serialize_timestamp
from auditor.outputs.markdown import escape_markdown
from auditor.report.diff import FindingChange, ReportDiff, TableGrowth
from auditor.report.models import format_subject_name
from auditor.units import format_number, format_size

_GROUP_TITLES = {
    "new": "New",
    "worse": "Worse",
    "better": "Better",
    "resolved": "Resolved",
    "unseen": "Not seen again, and may still be there",
}
_TABLE_GROWTH_TITLE = "Tables that grew most"


def group_changes(diff: ReportDiff) -> dict[str, list[FindingChange]]:
    return dict(
        zip(
            _GROUP_TITLES, (diff.opened, diff.worse, diff.better, diff.resolved, diff.unverified), strict=True
        )
    )


def serialize_diff(diff: ReportDiff) -> dict[str, Any]:
    def serialize_change(change: FindingChange) -> dict[str, Any]:
        optional_fields = {
            "before": change.before and serialize_finding(change.before),
            "reason": change.reason,
        }
        return serialize_finding(change.finding) | {
            name: value for name, value in optional_fields.items() if value
        }

    return {
        "from": serialize_timestamp(diff.old.time),
        "to": serialize_timestamp(diff.new.time),
        **{name: list(map(serialize_change, changes)) for name, changes in group_changes(diff).items()},
        "unchanged": diff.unchanged_count,
        "tables": [
            serialize_table(after) | {"grew_bytes": size, "before": serialize_table(before)}
            for before, after, size in diff.grown_tables
        ],
        "notes": list(_iter_notes(diff)),
    }


def render_diff_text(diff: ReportDiff) -> Iterator[str]:
    yield _format_title(diff)
    for name, changes in group_changes(diff).items():
        yield from ("", _GROUP_TITLES[name]) if changes else ()
        for change in changes:
            finding = change.finding
            yield f"  {finding.severity.upper()} {finding.check} in {formatting.format_finding_location(finding)}"
            yield f"    {format_change_detail(name, change)} (id {finding.id})"
    yield from ("", _TABLE_GROWTH_TITLE) if diff.grown_tables else ()
    yield from (
        f"  {format_subject_name(growth.after)}: {_format_table_growth(growth)}"
        for growth in diff.grown_tables
    )
    yield from ("", *_iter_notes(diff), _format_change_counts(diff))


def render_diff_markdown(diff: ReportDiff, in_full: bool = True) -> Iterator[str]:
    """Yields the lines of `diff`. With `in_full`, new and worse findings include their remediation."""
    yield from (
        f"# {escape_markdown(_format_title(diff))}",
        "",
        escape_markdown(" ".join([_format_change_counts(diff), *_iter_notes(diff)])),
        "",
    )
    for name, changes in group_changes(diff).items():
        if changes:
            yield from (f"## {_GROUP_TITLES[name]}", "")
            for change in changes:
                heading = f"{change.finding.check} in {formatting.format_finding_location(change.finding)}"
                summary = escape_markdown(f"{heading}: {format_change_detail(name, change)}")
                yield f"- **{change.finding.severity}** {summary}"
            yield ""
    if diff.grown_tables:
        yield from (f"## {_TABLE_GROWTH_TITLE}", "")
        yield from (
            f"- {escape_markdown(format_subject_name(growth.after))}: {_format_table_growth(growth)}"
            for growth in diff.grown_tables
        )
        yield ""
    if in_full and diff.regressions:
        yield from ("## What to do", "")
        for finding in diff.regressions:
            yield from markdown.render_finding(finding)


def _format_title(diff: ReportDiff) -> str:
    times = formatting.format_timestamp(diff.old.time), formatting.format_timestamp(diff.new.time)
    return "{}: changes from {} to {}".format(diff.new.cluster.name or "Cluster", *times)


def format_change_detail(group: str, change: FindingChange) -> str:
    if change.before:
        return formatting.format_finding_change(change.before, change.finding)
    primary_value = formatting.format_evidence_values(change.finding)[0]
    return (
        primary_value
        if group == "new"
        else f"it had {primary_value}" + (f"; {change.reason}" if change.reason else "")
    )


def _format_table_growth(growth: TableGrowth) -> str:
    before, after, size = growth
    text = f"+{format_size(size)} on disk, to {format_size(after.disk_bytes or 0)}"
    if before.partition_count and after.partition_count and before.partition_count != after.partition_count:
        text += f"; from about {format_number(before.partition_count)} partitions to {format_number(after.partition_count)}"
    return text


def _iter_notes(diff: ReportDiff) -> Iterator[str]:
    old, new = diff.old, diff.new
    if old.cluster.name != new.cluster.name:
        yield f"The older report is of another cluster, {old.cluster.name}."
    if new.error:
        yield f"The newer report's last cycle failed: {new.error}."
    elif incomplete_count := sum(result.is_incomplete for result in new.results):
        yield f"In the newer report {formatting.format_count(incomplete_count, 'check is', 'checks are')} incomplete."
    if new.tables and not old.tables:
        yield "The older report has no table sizes, so growth is not known."


def _format_change_counts(diff: ReportDiff) -> str:
    counts = [f"{len(changes):,} {name}" for name, changes in group_changes(diff).items() if name != "unseen"]
    counts += [f"{len(diff.unverified):,} not seen again"] * bool(diff.unverified)
    return f"{', '.join(counts)}, {diff.unchanged_count:,} unchanged."
