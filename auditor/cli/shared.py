"""Option types and helpers that several commands share."""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import click

from auditor.cli.base import (
    EXIT_USAGE_ERROR,
    CommandFunction,
    SettingsFactory,
    enable_batch_scheduling,
    report_error,
)

if TYPE_CHECKING:
    from auditor.outputs.progress_display import ProgressDisplay
    from auditor.report.models import Finding, Report
    from auditor.runtime.session import AuditSession


class LazyChoice(click.Choice[str]):
    """A `click.Choice` that loads its choices on first use, to defer their imports."""

    def __init__(self, choices: Callable[[], Iterable[str]]) -> None:
        self._load_choices, self.case_sensitive = choices, True

    @cached_property
    def choices(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self._load_choices())


def _list_fail_on_levels() -> tuple[str, ...]:
    from auditor.report.models import SEVERITIES

    return *SEVERITIES, "never"


def build_fail_on_option(default: str, help: str) -> Callable[[CommandFunction], CommandFunction]:
    return click.option(
        "--fail-on", type=LazyChoice(_list_fail_on_levels), default=default, show_default=True, help=help
    )


def has_failing_finding(findings: Iterable["Finding"], fail_on: str) -> bool:
    rank = _list_fail_on_levels().index
    return any(rank(finding.severity) >= rank(fail_on) for finding in findings)


def load_saved_report(path: Path) -> "Report":
    from auditor.report.json_reader import InvalidReportError, read_report

    try:
        return read_report(path)
    except InvalidReportError as error:
        raise click.exceptions.Exit(report_error(str(error), EXIT_USAGE_ERROR)) from None


def parse_table_argument(text: str) -> tuple[str, str]:
    from auditor.config.table_patterns import parse_table_name

    return parse_table_name(text)


def parse_duration_argument(text: str) -> float:
    from auditor.units import parse_duration

    return parse_duration(text)


def open_session(settings: SettingsFactory) -> "AuditSession":
    from auditor import logs
    from auditor.runtime.session import AuditSession

    logs.install_exception_hooks()
    gc.freeze()  # scans make millions of short-lived tuples, and each collection would walk every import
    loaded_settings = settings()
    if loaded_settings.budget.is_throttled:
        enable_batch_scheduling()
    return AuditSession(loaded_settings)


def open_progress_display() -> "AbstractContextManager[ProgressDisplay | None]":
    if not sys.stderr.isatty():
        return nullcontext()
    from auditor.outputs.progress_display import ProgressDisplay

    return ProgressDisplay()


@contextmanager
def open_progress_bar() -> Iterator[Callable[[str, float], None]]:
    with open_progress_display() as display:
        yield display.update_progress if display else lambda stage, share: None
