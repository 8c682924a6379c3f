"""The command line. Start-up time counts, so all but click is imported by the command that needs it."""

import gc
import io
import os
import sys
from contextlib import suppress

import click

from auditor.cli import audit, cluster, diff, incident, sstables  # noqa: F401 (they add their commands)
from auditor.cli.base import EXIT_INTERRUPTED, EXIT_UNKNOWN, cli, report_error


def main() -> None:
    gc.set_threshold(10_000)  # imports and pages of rows make many objects, but few reference cycles
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a key may not fit the terminal's encoding
    try:
        status = cli(standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except click.Abort:
        status = EXIT_INTERRUPTED
    except OSError as error:
        status = report_error(error.strerror or type(error).__name__, EXIT_UNKNOWN)
    except Exception:
        # Python would exit with 1, which here means findings, and print text that may hold a key.
        from auditor.logs import log

        log.exception("command_failed")
        status = EXIT_UNKNOWN
    with suppress(OSError):
        sys.stdout.flush()
    # The state is saved. The driver's own shutdown can wait long for an unresponsive node.
    os._exit(status)
