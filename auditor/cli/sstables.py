"""The commands that read a node's SSTables: `sstables` and `agent`."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from auditor.cli.base import (
    EXIT_UNKNOWN,
    EXIT_USAGE_ERROR,
    SettingsFactory,
    configure_service_process,
    join_escaped_lines,
    register_command,
    report_error,
)


def _parse_min_size(text: str) -> int:
    from auditor.units import parse_size

    if not 0 < (size := parse_size(text)) < 2**63:
        raise ValueError("expected a size above 0 and under 2**63 bytes")
    return size


@register_command("sstables", connects=False)
@click.argument(
    "paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path), metavar="PATH..."
)
@click.option(
    "--min-size", type=_parse_min_size, metavar="100MB", help="[default: max_bytes of large-partition]"
)
@click.option(
    "--top",
    type=click.IntRange(0, 10_000),
    default=100,
    show_default=True,
    help="Partitions to list for each table.",
)
@click.option("--hide-keys", is_flag=True, help="Print tokens only.")
def sstables_command(
    settings: SettingsFactory,
    form: str,
    paths: tuple[Path, ...],
    min_size: int | None,
    top: int,
    hide_keys: bool,
) -> int:
    """List the largest partitions in a data directory, a table directory, a snapshot or a backup."""
    import json

    from auditor.sstable.directories import raise_open_file_limit
    from auditor.sstable.listing import DEFAULT_MIN_SIZE, format_listing, list_partitions

    # Loading settings takes longer than reading most tables, so do it only if they can set the size.
    variable_prefixes = "CASSANDRA_AUDITOR_CHECKS", "CASSANDRA_AUDITOR_TABLES"
    config = click.get_current_context().params["config"]
    loaded_settings = (
        settings() if config or any(name.startswith(variable_prefixes) for name in os.environ) else None
    )

    def get_min_size(table: tuple[str, str]) -> int:
        check_config: Any = loaded_settings and loaded_settings.resolve_check_config("large-partition", table)
        return min_size or (check_config.max_bytes if check_config else DEFAULT_MIN_SIZE)

    raise_open_file_limit()
    listing = list_partitions(paths, get_min_size, top, not hide_keys)
    if listing["complete"] and not listing["tables"]:
        return report_error(
            "no SSTables there; a snapshot is read only if its own directory is given", EXIT_USAGE_ERROR
        )
    click.echo(
        json.dumps(listing, indent=2) if form == "json" else join_escaped_lines(format_listing(listing))
    )
    return 0 if listing["complete"] else EXIT_UNKNOWN


@register_command("agent", formats=(), connects=False)
@click.option(
    "--data-dir",
    "data_dirs",
    multiple=True,
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="The directory that holds the keyspaces; repeatable.",
)
@click.option("--listen", metavar="HOST:PORT", default="127.0.0.1:10143", show_default=True)
@click.option(
    "--intensity", metavar="0..1", help="Share of one core's time; 1 disables throttling.  [default: 0.1]"
)
def agent_command(settings: SettingsFactory, data_dirs: tuple[Path, ...]) -> int:
    """Serve the sizes of one node's partitions to the daemon, as tokens and bytes."""
    import signal

    from auditor.agent.server import AgentServer
    from auditor.logs import log
    from auditor.sstable.directories import raise_open_file_limit

    configure_service_process()
    raise_open_file_limit()
    loaded_settings = settings()
    listener = AgentServer(data_dirs, loaded_settings.server, loaded_settings.budget.intensity).listen()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as PID 1, it would ignore the signal
    with suppress(KeyboardInterrupt):
        log.info("started", listen=listener.address)
        listener.serve_forever()
    return 0
