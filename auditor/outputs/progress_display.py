"""The progress display on stderr while a command runs."""

from collections.abc import Sequence
from typing import Self

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn
from rich.text import Text

from auditor.outputs.formatting import escape_nonprintable
from auditor.outputs.terminal import print_lines, render_finding_summary
from auditor.report.models import Finding


class ProgressDisplay:
    """Shows a progress bar, and prints each finding and each backoff reason above it once."""

    def __init__(self, console: Console | None = None) -> None:
        self._console = console or Console(stderr=True)
        columns = *Progress.get_default_columns()[:3], TimeElapsedColumn()
        self._progress_bar = Progress(*columns, console=self._console, transient=True)
        self._task_id = self._progress_bar.add_task("connecting", total=1)
        self._printed_keys: set[tuple[str, str]] = set()

    def __enter__(self) -> Self:
        self._progress_bar.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._progress_bar.stop()

    def update_progress(self, stage: str, share: float) -> None:
        self._progress_bar.update(self._task_id, description=stage, completed=min(share, 0.99))

    def report_status(self, findings: Sequence[Finding], backoff_reasons: Sequence[str]) -> None:
        for finding in findings:
            self._print_once((finding.id, finding.severity), render_finding_summary(finding))
        for reason in backoff_reasons:
            self._print_once((reason, ""), Text(escape_nonprintable(f"Backing off: {reason}."), "dim"))

    def _print_once(self, key: tuple[str, str], line: Text) -> None:
        if key not in self._printed_keys:
            self._printed_keys.add(key)
            print_lines([line], self._console)
