"""The `diff` command. It needs no settings, and so starts without their imports."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from auditor.cli.base import EXIT_BROKEN_PIPE, EXIT_FINDINGS, cli, join_escaped_lines
from auditor.cli.shared import build_fail_on_option, has_failing_finding, load_saved_report

if TYPE_CHECKING:
    from auditor.report.diff import ReportDiff


@cli.command("diff")
@click.argument("old", type=Path, metavar="OLD.json")
@click.argument("new", type=Path, metavar="NEW.json")
@click.option(
    "--format", "form", type=click.Choice(["text", "json", "markdown"]), default="text", show_default=True
)
@build_fail_on_option("never", "Exit with 1 on a new or worse finding of this severity or above.")
def diff_command(old: Path, new: Path, form: str, fail_on: str) -> int:
    """Compare two saved reports: new, worse, better and resolved findings, and the tables that grew most."""
    from auditor.report.diff import compare_reports

    before, after = load_saved_report(old), load_saved_report(new)
    if before.time > after.time:
        raise click.UsageError(join_escaped_lines([f"{old} is the newer report; name the older one first"]))
    diff = compare_reports(before, after)
    try:
        click.echo(render_diff(diff, form))
    except BrokenPipeError:
        return EXIT_BROKEN_PIPE
    return EXIT_FINDINGS if has_failing_finding(diff.regressions, fail_on) else 0


def render_diff(diff: "ReportDiff", form: str) -> str:
    from auditor.outputs import diff_report
    from auditor.outputs.json_report import dump_document

    if form == "json":
        return dump_document(diff_report.serialize_diff(diff))
    return join_escaped_lines(
        list(
            diff_report.render_diff_markdown(diff)
            if form == "markdown"
            else diff_report.render_diff_text(diff)
        )
    )
