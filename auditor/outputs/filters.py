"""Filters a report by owner, keyspace or table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from auditor.config.table_patterns import find_closest_name
from auditor.report.models import Finding, Report, ReportedResult, TableProfile, format_subject_name

ReportItem = Finding | ReportedResult | TableProfile
ReportFilter = tuple[tuple[str, tuple[str, ...]], ...]  # each field, with the values that it may have

_MAX_VALUE_LENGTH = 500


class NoFilterMatchError(Exception):
    """The filter matches nothing. An empty report would be mistaken for a healthy one."""


def parse_filter(query: Mapping[str, Sequence[str]]) -> ReportFilter:
    values_by_field = {
        name: sorted(set(query.get(name, ())) - {""}) for name in ("owner", "keyspace", "table")
    }
    return tuple((name, tuple(values)) for name, values in values_by_field.items() if values)


def format_filter(report_filter: ReportFilter) -> str:
    return ", ".join(f"{name} {' or '.join(values)}" for name, values in report_filter)


def filter_report(report: Report, report_filter: ReportFilter) -> Report:
    if not report_filter:
        return report

    def matches_filter(item: ReportItem) -> bool:
        return all(not _get_field_values(item, field).isdisjoint(values) for field, values in report_filter)

    items: list[ReportItem] = [*report.results, *report.tables, *(entry.finding for entry in report.resolved)]
    for field, values in report_filter:
        known_names = {name for item in items for name in _get_field_values(item, field)}
        if unknown_names := [value[:_MAX_VALUE_LENGTH] for value in values if value not in known_names]:
            closest_name = find_closest_name(unknown_names[0], list(known_names))
            raise NoFilterMatchError(
                f"the report has no {field} {unknown_names[0]}"
                + (f"; did you mean {closest_name}?" if closest_name else "")
            )
    if not any(map(matches_filter, items)):
        raise NoFilterMatchError(f"nothing in the report has {format_filter(report_filter)}")
    return replace(
        report,
        results=tuple(filter(matches_filter, report.results)),
        findings=tuple(filter(matches_filter, report.findings)),
        silenced=tuple(filter(matches_filter, report.silenced)),
        tables=tuple(filter(matches_filter, report.tables)),
        resolved=tuple(entry for entry in report.resolved if matches_filter(entry.finding)),
    )


def _get_field_values(item: ReportItem, field: str) -> set[str]:
    name = getattr(item, field)
    return set() if not name else {name, format_subject_name(item)} if field == "table" else {name}
