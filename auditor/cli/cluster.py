"""The `serve`, `census`, `doctor` and `check-config` commands."""

import click

from auditor.cli.base import (
    EXIT_FINDINGS,
    EXIT_UNKNOWN,
    SettingsFactory,
    configure_service_process,
    print_document,
    register_command,
)
from auditor.cli.shared import open_progress_bar, open_session, parse_table_argument


@register_command("serve")
@click.option("--listen", metavar="HOST:PORT", help="[default: 127.0.0.1:10142]")
def serve_command(settings: SettingsFactory, form: str) -> int:
    """Audit on a schedule, and serve metrics and the report."""
    from auditor.runtime.daemon import Daemon

    configure_service_process()
    Daemon(settings, click.get_current_context().params["config"]).run()
    return 0


@register_command("census")
@click.argument("table", type=parse_table_argument, metavar="KEYSPACE.TABLE")
@click.option(
    "--top",
    type=click.IntRange(0, 100_000),
    default=10,
    show_default=True,
    help="Largest partitions to list.",
)
@click.option(
    "--bytes", "with_bytes", is_flag=True, help="Also measure the size of every row, and rank by size."
)
def census_command(
    settings: SettingsFactory, form: str, table: tuple[str, str], top: int, with_bytes: bool
) -> int:
    """Count the rows of every partition exactly."""
    from auditor.cli.commands.census import render_census, run_census

    with open_progress_bar() as progress:
        census = run_census(open_session(settings), table, top, with_bytes, progress)
    print_document(census, form, render_census)
    return 0 if census["complete"] else EXIT_UNKNOWN


@register_command("doctor")
def doctor_command(settings: SettingsFactory, form: str) -> int:
    """Show what can and cannot be seen, and the grants or settings that would help.

    Exits with 1 if something prevents a complete audit.
    """
    from auditor.cli.commands.doctor import render_diagnostics, run_diagnostics

    diagnostics = run_diagnostics(open_session(settings))
    print_document(diagnostics, form, render_diagnostics)
    return 0 if diagnostics["ready"] else EXIT_FINDINGS


@register_command("check-config")
def check_config_command(settings: SettingsFactory, form: str) -> int:
    """Validate the settings without connecting. With --format json, print them as parsed."""
    parsed_settings = settings().model_dump(mode="json", by_alias=True, exclude_unset=True)
    print_document({"valid": True, "settings": parsed_settings}, form, lambda _: ["The settings are valid."])
    return 0
