"""The options, error handling and output that all commands share."""

import gc
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from auditor.runtime.settings import Settings

EXIT_FINDINGS, EXIT_USAGE_ERROR, EXIT_UNKNOWN, EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 1, 2, 3, 130, 141

CommandFunction = Callable[..., int]
SettingsFactory = Callable[[], "Settings"]

_SETTING_PATHS_BY_OPTION: Mapping[str, tuple[str, str]] = {
    "host": ("cassandra", "hosts"),
    "port": ("cassandra", "port"),
    "username": ("cassandra", "username"),
    "intensity": ("budget", "intensity"),
    "listen": ("server", "listen"),
}


_CONFIG_OPTION = click.option("--config", type=Path, metavar="FILE", help="Settings file.")
_CLUSTER_OPTIONS = (
    click.option(
        "--host", multiple=True, metavar="HOST", help="Contact point; repeatable.  [default: 127.0.0.1]"
    ),
    click.option("--port", metavar="PORT", help="[default: 9042]"),
    click.option(
        "--username", metavar="ROLE", help="The password goes in CASSANDRA_AUDITOR_CASSANDRA__PASSWORD."
    ),
    click.option(
        "--intensity",
        metavar="0..1",
        help="Share of each node's time; 1 disables throttling.  [default: 0.1]",
    ),
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="cassandra-auditor")
def cli() -> None:
    """Names the partition, view or index that is about to hurt a Cassandra cluster."""


def register_command(
    name: str, formats: tuple[str, ...] = ("text", "json"), connects: bool = True
) -> Callable[[CommandFunction], click.Command]:
    """Adds the shared options, and turns expected failures into one message and an exit status."""

    def decorate(function: CommandFunction) -> click.Command:
        @wraps(function)
        def run(config: Path | None, **options: Any) -> int:
            overrides = {
                setting_path: value
                for option, setting_path in _SETTING_PATHS_BY_OPTION.items()
                if (value := options.pop(option, None))
            }
            try:
                return function(partial(_load_settings, config, overrides), **options)
            except BrokenPipeError:
                return EXIT_BROKEN_PIPE
            except Exception as error:
                if (status := _get_exit_status(error)) is None:
                    raise
                return report_error(str(error), status)

        format_option = click.option(
            "--format", "form", type=click.Choice(formats), default="text", show_default=True
        )
        for option in reversed(
            [_CONFIG_OPTION, *_CLUSTER_OPTIONS * connects, *[format_option] * bool(formats)]
        ):
            option(run)
        return cli.command(name)(run)

    return decorate


def _load_settings(config: Path | None, overrides: Mapping[Any, object]) -> "Settings":
    from auditor.runtime.settings_loader import load_settings

    return load_settings(config, os.environ, overrides)


def _get_exit_status(error: Exception) -> int | None:
    from auditor.client.errors import ClusterError, ReadError
    from auditor.runtime.scope import UnknownNameError
    from auditor.runtime.settings_loader import SettingsError
    from auditor.state import StateError

    if isinstance(error, SettingsError | UnknownNameError | StateError):
        return EXIT_USAGE_ERROR
    return EXIT_UNKNOWN if isinstance(error, ClusterError | ReadError) else None


def report_error(message: str, status: int) -> int:
    """Prints `message` to stderr and returns `status`. Escapes it, as it may hold names from the cluster."""
    click.echo("Error: " + join_escaped_lines(message.split("\n")), err=True)
    return status


def join_escaped_lines(lines: list[str]) -> str:
    if not all(map(str.isprintable, lines)):
        from auditor.outputs.formatting import escape_nonprintable

        lines = list(map(escape_nonprintable, lines))
    return "\n".join(lines)


def print_document(document: dict[str, Any], form: str, render_lines: Callable[[Any], list[str]]) -> None:
    if form == "json":
        from auditor.outputs.json_report import dump_document

        click.echo(dump_document(document))
    else:
        click.echo(join_escaped_lines(render_lines(document)))


def enable_batch_scheduling() -> None:
    """Sets SCHED_BATCH on Linux, so that waking for a response does not preempt Cassandra on a shared host.

    The process keeps its fair share of CPU time. Threads that are started later inherit the policy.
    """
    if sys.platform == "linux":
        with suppress(OSError):  # a sandbox may refuse
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def configure_service_process() -> None:
    from auditor import logs

    logs.install_exception_hooks()
    logs.configure_logging(daemon=True)
    gc.freeze()
    enable_batch_scheduling()
