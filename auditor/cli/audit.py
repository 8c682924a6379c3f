"""The `audit` command."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from auditor.cli.base import (
    EXIT_FINDINGS,
    EXIT_UNKNOWN,
    SettingsFactory,
    join_escaped_lines,
    print_document,
    register_command,
    report_error,
)
from auditor.cli.shared import (
    LazyChoice,
    build_fail_on_option,
    has_failing_finding,
    load_saved_report,
    open_progress_display,
    open_session,
    parse_duration_argument,
    parse_table_argument,
)

if TYPE_CHECKING:
    from auditor.report.diff import ReportDiff
    from auditor.report.models import Finding, Report


def _list_check_ids() -> Iterable[str]:
    from auditor.checks.registry import CHECKS

    return CHECKS


@register_command("audit", ("text", "json", "html", "markdown"))
@click.option("--keyspace", "keyspaces", multiple=True, metavar="K", help="Only this keyspace; repeatable.")
@click.option(
    "--table",
    "tables",
    multiple=True,
    type=parse_table_argument,
    metavar="K.T",
    help="Only this table, with its indexes and views; repeatable.",
)
@click.option(
    "--check",
    "checks",
    multiple=True,
    type=LazyChoice(_list_check_ids),
    help="Only this check; repeatable.",
)
@click.option("--time-limit", type=parse_duration_argument, metavar="90s", help="[default: 5m]")
@click.option(
    "--full", is_flag=True, help="Scan the whole ring of every table, with no time limit unless one is given."
)
@click.option("--hide-keys", is_flag=True, help="Print tokens only.")
@click.option("--dry-run", is_flag=True, help="Print the statements, and read no user rows.")
@click.option(
    "--baseline",
    type=Path,
    metavar="OLD.json",
    help="An earlier report. Only findings that are new or worse set the exit status.",
)
@build_fail_on_option("warning", "Exit with 1 on a finding of this severity or above.")
@click.option("--fail-on-unknown", is_flag=True, help="Exit with 3 if any check's outcome is unknown.")
def audit_command(
    settings: SettingsFactory,
    form: str,
    keyspaces: tuple[str, ...],
    tables: tuple[tuple[str, str], ...],
    checks: tuple[str, ...],
    time_limit: float | None,
    full: bool,
    hide_keys: bool,
    dry_run: bool,
    baseline: Path | None,
    fail_on: str,
    fail_on_unknown: bool,
) -> int:
    """Run one cycle and print the report."""
    from auditor.report.diff import compare_reports
    from auditor.runtime.audit import run_audit
    from auditor.runtime.scope import SAMPLE_ROWS, AuditScope

    if time_limit == 0:
        raise click.BadParameter("must be longer than 0s", param_hint="--time-limit")
    baseline_report = load_saved_report(baseline) if baseline else None
    session = open_session(settings)
    keyspace_names = tuple(name.replace('"', "") for name in keyspaces)
    scope = AuditScope(
        keyspace_names,
        tables,
        checks,
        full,
        not hide_keys,
        math.inf if full else SAMPLE_ROWS,
        time_limit or (math.inf if full else None),
    )
    if dry_run:
        from auditor.cli.commands.dry_run import plan_statements, render_plan

        print_document(plan_statements(session, scope), form, render_plan)
        return 0
    with open_progress_display() as progress_display:
        report = run_audit(session, scope, progress_display)
    diff = compare_reports(baseline_report, report) if baseline_report else None
    _print_report(report, diff, form)
    return _compute_exit_status(
        report, diff.regressions if diff else report.findings, fail_on, fail_on_unknown
    )


def _print_report(report: "Report", diff: "ReportDiff | None", form: str) -> None:
    from auditor.outputs import diff_report, json_report, markdown

    if form == "json":
        baseline_fields = {"baseline": diff_report.serialize_diff(diff)} if diff else {}
        click.echo(json_report.dump_document(json_report.serialize_report(report) | baseline_fields))
    elif form == "html":
        from auditor.outputs.html import render_page

        click.echo(render_page(report, diff).encode())
    elif form == "markdown":
        lines = diff_report.render_diff_markdown(diff, in_full=False) if diff else ()
        click.echo("\n".join([*lines, *markdown.render_report(report)]))
    else:
        from rich.console import Console

        from auditor.outputs.terminal import print_report

        print_report(report, Console())
        if diff:
            click.echo(join_escaped_lines(["", *diff_report.render_diff_text(diff)]))


def _compute_exit_status(
    report: "Report", findings: "Iterable[Finding]", fail_on: str, fail_on_unknown: bool
) -> int:
    if fail_on_unknown and any(result.outcome == "unknown" for result in report.results):
        return EXIT_UNKNOWN
    if has_failing_finding(findings, fail_on):
        return EXIT_FINDINGS
    if not report.cluster.nodes_reached:
        return report_error("every node stopped answering during the audit", EXIT_UNKNOWN)
    if not report.has_audited_table:
        return report_error("no table could be audited", EXIT_UNKNOWN)
    return 0
