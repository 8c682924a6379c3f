"""The incident response commands: `top` and `inspect`."""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from auditor.cli.base import EXIT_UNKNOWN, SettingsFactory, register_command, report_error
from auditor.cli.shared import (
    open_progress_display,
    open_session,
    parse_duration_argument,
    parse_table_argument,
)

if TYPE_CHECKING:
    from auditor.cli.commands.inspect import InspectionResult
    from auditor.cli.commands.top import TopMonitor

MIN_TOP_SECONDS, MAX_TOP_SECONDS = 0.5, 600


@register_command("top")
@click.argument("table", type=parse_table_argument, metavar="[KEYSPACE.TABLE]", required=False)
@click.option(
    "--for",
    "seconds",
    type=parse_duration_argument,
    default="10s",
    show_default=True,
    metavar="10s",
    help="How long to sample.",
)
@click.option(
    "--top",
    "count",
    type=click.IntRange(0, 100),
    default=3,
    show_default=True,
    help="Keys to list, of each kind.",
)
@click.option("--hide-keys", is_flag=True, help="Print tokens only.")
@click.option("--watch", is_flag=True, help="Keep showing the last --for, until Ctrl-C.")
def top_command(
    settings: SettingsFactory,
    form: str,
    table: tuple[str, str] | None,
    seconds: float,
    count: int,
    hide_keys: bool,
    watch: bool,
) -> int:
    """Show the statements and keys that keep the cluster busy now."""
    from auditor.cli.commands.top import TopMonitor

    if not MIN_TOP_SECONDS <= seconds <= MAX_TOP_SECONDS:
        raise click.BadParameter("must be from 0.5s to 10m", param_hint="--for")
    # `top` stores nothing, and a long run must not hold the state lock that a daemon needs.
    session = open_session(lambda: settings().model_copy(update={"state_dir": None, "dask": None}))
    monitor = TopMonitor(session, table, seconds, count, not hide_keys)
    if watch:
        return _watch_traffic(monitor, form)
    snapshot = monitor.sample_once()
    _print_top(snapshot, form)
    is_traffic_unavailable = (
        not any(table_traffic["statements"] or table_traffic["keys"] for table_traffic in snapshot["tables"])
        and len(session.poller.missing_reasons) == snapshot["nodes_known"]
    )
    return report_error("no node shows its traffic", EXIT_UNKNOWN) if is_traffic_unavailable else 0


def _print_top(snapshot: dict[str, Any], form: str) -> None:
    if form == "json":
        from auditor.outputs.json_report import dump_document

        click.echo(dump_document(snapshot))
        return
    from rich.console import Console

    from auditor.cli.commands.top_text import render_top
    from auditor.outputs.terminal import print_lines

    print_lines(render_top(snapshot), Console())


def _watch_traffic(monitor: "TopMonitor", form: str) -> int:
    """Samples until Ctrl-C. For JSON, or if stdout is not a terminal, snapshots are printed in sequence."""
    from rich.console import Console, Group
    from rich.live import Live

    from auditor.cli.commands.top_text import render_top

    with suppress(KeyboardInterrupt):
        if form == "json" or not sys.stdout.isatty():
            monitor.sample_continuously(lambda snapshot: _print_top(snapshot, form))
        with Live("Sampling...", console=Console(), screen=True, auto_refresh=False) as live:
            live.refresh()
            monitor.sample_continuously(
                lambda snapshot: live.update(
                    Group(*render_top(snapshot, len(snapshot["tables"]) > 1)), refresh=True
                )
            )
    return 0


@register_command("inspect", ("text", "json", "markdown"))
@click.argument("subject", metavar="KEYSPACE.TABLE | KEYSPACE/TABLE:KEY | FINDING-ID")
@click.option("--token", type=int, help="As a finding or an alert gives it.")
@click.option(
    "--key", "values", multiple=True, metavar="VALUE", help="Once for each column of the partition key."
)
def inspect_command(
    settings: SettingsFactory, form: str, subject: str, token: int | None, values: tuple[str, ...]
) -> int:
    """Show one partition: key, replicas, rows, bytes, tombstones, growth, first aid and cure."""
    from auditor.cli.commands.inspect import inspect_finding, inspect_partition
    from auditor.cli.commands.targets import FINDING_ID_PATTERN, PartitionTarget, parse_logged_partition

    if token is not None and values:
        raise click.UsageError("give --token or --key, not both")
    if token is not None or values:
        try:
            target = PartitionTarget(parse_table_argument(subject), token, values)
        except ValueError as error:
            raise click.UsageError(f"with --token or --key, {error}") from None
        inspection = inspect_partition(open_session(settings), target)
    elif id_match := FINDING_ID_PATTERN.fullmatch(subject.strip().lower()):
        with open_progress_display() as progress_display:
            inspection = inspect_finding(open_session(settings), id_match[1], progress_display)
    elif logged_target := parse_logged_partition(subject):
        inspection = inspect_partition(open_session(settings), logged_target)
    else:
        raise click.UsageError(
            "give a table with --key or --token, a partition as the log prints it (shop/events:pump-7), or a finding's id"
        )
    _print_inspection(inspection, form)
    return 0


def _print_inspection(inspection: "InspectionResult", form: str) -> None:
    from auditor.outputs.json_report import dump_document

    if form == "json":
        click.echo(dump_document(inspection.to_dict()))
        return
    from rich.console import Console

    from auditor.cli.commands.inspect_text import render_inspection_markdown, render_inspection_text
    from auditor.outputs.terminal import get_wrap_width, print_lines

    if form == "markdown":
        click.echo("\n".join(render_inspection_markdown(inspection)))
    else:
        print_lines(render_inspection_text(inspection, get_wrap_width(console := Console())), console)
