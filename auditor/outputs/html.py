"""The report as one self-contained page."""

import base64
import hashlib
import re
from collections import Counter
from dataclasses import dataclass, field
from importlib.resources import files

from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup

from auditor import units
from auditor.cql.text import format_key_condition
from auditor.outputs import formatting
from auditor.outputs.page import charts, timeline
from auditor.outputs.page.compressed_payload import CompressedPayload
from auditor.report.diff import ReportDiff
from auditor.report.models import (
    Finding,
    MeasuredValue,
    Report,
    ReportedResult,
    TableProfile,
    format_subject_name,
)

_STYLE, _SCRIPT = (
    "".join(files("auditor.outputs.page").joinpath(name).read_text("ascii") for name in names)
    for names in (["page.css"], ["page.js", "filter.js", "history.js", "start.js"])
)


def _format_csp_hash_source(inline: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"


CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; style-src {_format_csp_hash_source(_STYLE)}; script-src {_format_csp_hash_source(_SCRIPT)}; "
    "img-src data:; base-uri 'none'; form-action 'none'"
)


@dataclass
class _TableSection:
    """One table's profile, findings and results."""

    profile: TableProfile
    findings: list[Finding] = field(default_factory=list)
    results: list[ReportedResult] = field(default_factory=list)

    @property
    def outcome(self) -> str:
        """The worst outcome of the table's results. With no open finding, `found` means a silenced one."""
        outcomes = {result.outcome for result in self.results}
        return next(
            (outcome for outcome in ("unknown", "partial", "found", "passed") if outcome in outcomes), ""
        )

    @property
    def sort_key(self) -> tuple[tuple[int, float], bool, int]:
        severity_rank = self.findings[0].severity_rank if self.findings else (-1, 0)
        return severity_rank, self.outcome == "unknown", self.profile.max_partition_bytes or 0


def render_page(report: Report | None, diff: ReportDiff | None = None, only: str = "") -> str:
    """Renders `report` as HTML, or the waiting page if it is None because the first cycle is still running.

    `diff` is the comparison with a baseline. `only` describes the filter that was applied to the report.
    """
    if report is None:
        page = _JINJA_ENVIRONMENT.get_template("waiting.html").render()
    else:
        page = _JINJA_ENVIRONMENT.get_template("report.html").render(
            report=report,
            only=only,
            baseline=diff and diff.old,
            changes=timeline.build_baseline_rows(diff) if diff else timeline.build_history_rows(report),
            packed=CompressedPayload(report.tables),
            tables=_build_table_sections(report),
            owners=sorted({result.owner for result in report.results if result.owner}),
            severities=Counter(finding.severity for finding in report.findings),
            outcomes=Counter(result.outcome for result in report.results),
        )
    # Pure ASCII reads the same whatever encoding standard output has.
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _build_table_sections(report: Report) -> dict[str, _TableSection]:
    """Returns the sections by table name, worst first."""
    tables = {format_subject_name(profile): _TableSection(profile) for profile in report.tables}

    def get_section(item: Finding | ReportedResult) -> _TableSection:
        return tables.setdefault(
            format_subject_name(item), _TableSection(TableProfile(item.keyspace, item.table or ""))
        )

    for finding in report.findings:
        if finding.table:
            get_section(finding).findings.append(finding)
    for result in report.results:
        if result.table:
            get_section(result).results.append(result)
    return dict(sorted(tables.items(), key=lambda entry: entry[1].sort_key, reverse=True))


def _escape_template_value(value: object) -> object:
    """Escapes control and bidi characters, which Jinja's autoescaping lets through."""
    return formatting.escape_nonprintable(value) if type(value) is str else value


def _load_template(name: str) -> str:
    """Reads the template `name` and strips its indentation, which would be a fifth of the page."""
    return re.sub(r"(?m)^ +", "", files("auditor.outputs.page").joinpath(name).read_text("utf-8"))


_JINJA_ENVIRONMENT = Environment(
    loader=FunctionLoader(_load_template),
    autoescape=True,
    finalize=_escape_template_value,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_JINJA_ENVIRONMENT.globals.update(
    policy=CONTENT_SECURITY_POLICY,
    style=Markup(_STYLE),
    script=Markup(_SCRIPT),
    charts=charts,
    words=formatting,
    condition=format_key_condition,
    MeasuredValue=MeasuredValue,
)
_JINJA_ENVIRONMENT.filters.update(
    subject=format_subject_name,
    size=units.format_size,
    number=units.format_number,
    share=units.format_percentage,
    duration=units.format_duration,
    utc=formatting.format_timestamp,
)
