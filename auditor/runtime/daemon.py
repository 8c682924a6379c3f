"""Runs cycles on a schedule, serves the last report, and reloads its settings."""

import math
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from queue import Empty, SimpleQueue

from auditor.client.errors import AuditStoppedError, ClusterError
from auditor.logs import log
from auditor.model.schema import TableName
from auditor.outputs.metrics import DaemonStatus
from auditor.report.models import Finding, Report, format_subject_name
from auditor.runtime.audit import run_audit
from auditor.runtime.http_server import ReportServer, ReportSnapshot
from auditor.runtime.scheduler import CycleScheduler, get_max_interval
from auditor.runtime.scope import AuditScope, UnknownNameError
from auditor.runtime.session import AuditSession
from auditor.runtime.settings import Settings
from auditor.runtime.settings_loader import SettingsError
from auditor.sources.tombstone_attribution import POLL_INTERVAL_SECONDS
from auditor.state import StateError
from auditor.units import MINUTE

STOP_TIMEOUT_SECONDS = 3
FILE_POLL_SECONDS = 1
TICK_SECONDS = 0.1
OVERDUE_SECONDS = 30 * MINUTE  # far more than unresponsive nodes can add to a cycle


class Daemon:
    def __init__(self, load_settings: Callable[[], Settings], file: Path | None) -> None:
        self._load_settings, self._settings_path = load_settings, file
        self._loaded_content = self._last_read_content = self._read_settings_file()
        self._settings = load_settings()
        self._session, self._startup_settings = (
            AuditSession(self._settings),
            _get_restart_only_settings(self._settings),
        )
        self._version = version("cassandra-auditor")
        self._is_up, self._settings_valid = False, True
        self._report = self._last_successful_report = self._session.state.report
        self._not_ready_reason: str | None = "no cycle has finished yet"
        self._cycle_counts: Counter[str] = Counter()
        self._recheck_tables: set[TableName] = set()
        self._publish_lock, self._recheck_lock = threading.Lock(), threading.Lock()
        self._stop_event = threading.Event()
        # One thread runs cycles and polls, so they never overlap.
        self._worker = threading.Thread(target=self._run_worker, daemon=True)
        self._overdue_at = math.inf
        self._interval = get_max_interval(self._settings.schedule)
        self._publish_snapshot()

    def run(self) -> None:
        """Returns after SIGTERM or SIGINT, with the state saved."""
        signals: SimpleQueue[int] = SimpleQueue()  # reentrant, so safe in a signal handler
        for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(signal_number, lambda number, _: signals.put(number))
        address = ReportServer(self._settings.server, self).start()
        log.info("started", listen=address, version=self._version)
        self._worker.start()
        while True:
            try:
                if signals.get(timeout=FILE_POLL_SECONDS) != signal.SIGHUP:
                    break
                self._reload_settings()
            except Empty:
                self._reload_if_changed()
        self._stop()

    def get_status(self) -> DaemonStatus:
        rate_limiter, store = self._session.rate_limiter, self._session.store
        quota_used_ratio = max(
            map(rate_limiter.get_quota_used_ratio, list(rate_limiter.usage.scanned_bytes)), default=0
        )
        healthy = not (store and (store.error_message or store.was_damaged))
        return DaemonStatus(
            self._version,
            self._is_up,
            self._interval,
            self._settings_valid,
            healthy,
            min(1, quota_used_ratio),
            self._cycle_counts,
            rate_limiter.cost_counters,
            self._settings.budget.sweep_every,
        )

    def is_alive(self) -> bool:
        has_died = self._worker.ident is not None and not self._worker.is_alive()
        return not has_died and time.monotonic() < self._overdue_at

    def request_recheck(self, table: TableName) -> None:
        with self._recheck_lock:
            self._recheck_tables.add(table)

    def _run_worker(self) -> None:
        scheduler, polled_at, has_new_aborts = (
            CycleScheduler(self._settings.schedule),
            time.monotonic(),
            False,
        )
        while not self._stop_event.is_set():
            settings = self._settings
            self._overdue_at = time.monotonic() + settings.budget.time_limit + OVERDUE_SECONDS
            scheduler.set_schedule(settings.schedule)
            if scheduler.is_due(requested=has_new_aborts or bool(self._recheck_tables)):
                self._run_cycle(settings)
                scheduler.record_cycle_end(failed=not self._is_up)
                polled_at, has_new_aborts = time.monotonic(), False
            elif time.monotonic() - polled_at >= POLL_INTERVAL_SECONDS:
                polled_at = time.monotonic()
                has_new_aborts |= self._poll_for_aborts()
            self._stop_event.wait(TICK_SECONDS)

    def _run_cycle(self, settings: Settings) -> None:
        self._session.settings = settings
        with self._recheck_lock:
            rechecks, self._recheck_tables = frozenset(self._recheck_tables), set()
        scope = AuditScope(show_keys=settings.server.show_keys, force_rescan=False, recheck_tables=rechecks)
        try:
            report = run_audit(self._session, scope, on_report=self._publish_interim_report)
            if not report.cluster.nodes_reached:
                raise ClusterError("every node stopped answering during the cycle")
        except AuditStoppedError:
            pass
        except (ClusterError, StateError, UnknownNameError) as error:
            self._record_failure(str(error), rechecks)
            log.error("cycle_failed", cause=str(error))
        except Exception as error:
            self._record_failure(f"the auditor failed ({type(error).__name__})", rechecks)
            log.exception("cycle_failed")
        else:
            self._record_success(report)

    def _publish_interim_report(self, report: Report) -> None:
        """Publishes a running cycle's findings so that alerts fire.

        An empty report does not set readiness.
        """
        if report.findings:
            self._not_ready_reason = None
        self._publish_report(report)

    def _record_success(self, report: Report) -> None:
        self._last_successful_report, self._not_ready_reason = report, None
        self._publish_report(report)
        self._is_up = True
        self._cycle_counts["ok"] += 1
        outcomes = Counter(result.outcome for result in report.results)
        log.info("cycle_finished", findings=len(report.findings), results=dict(outcomes), **vars(report.cost))

    def _record_failure(self, cause: str, rechecks: frozenset[TableName]) -> None:
        self._report = self._report and self._report.with_cycle_error(cause)
        self._not_ready_reason = None if self._report else cause
        self._publish_snapshot()
        self._is_up = False
        self._cycle_counts["failed"] += 1
        with self._recheck_lock:
            self._recheck_tables |= rechecks

    def _publish_report(self, report: Report) -> None:
        previous, self._report = self._report, report
        self._publish_snapshot()
        _log_changes(previous, report)

    def _publish_snapshot(self) -> None:
        with self._publish_lock:  # a reload and a cycle may both get here
            server, report = self._settings.server, self._report
            served_report = report.without_keys() if report and not server.show_keys else report
            self.snapshot = ReportSnapshot(
                served_report, self._last_successful_report, server.max_series, self._not_ready_reason
            )

    def _poll_for_aborts(self) -> bool:
        """Returns whether application reads have begun to abort, which requires an unscheduled cycle."""
        try:
            return self._session.is_connected and self._session.poll_for_aborts()
        except AuditStoppedError:
            return False
        except Exception:
            log.exception("poll_failed")
            return False

    def _read_settings_file(self) -> bytes | None:
        """Returns the file's content. Its mtime is unreliable, since Kubernetes swaps a symbolic link."""
        with suppress(OSError):
            return self._settings_path.read_bytes() if self._settings_path else None
        return None

    def _reload_if_changed(self) -> None:
        """Reloads once two reads agree. A partly written file may be valid but lack its limits."""
        previous, self._last_read_content = self._last_read_content, self._read_settings_file()
        if previous == self._last_read_content != self._loaded_content:
            self._reload_settings()

    def _reload_settings(self) -> None:
        self._loaded_content = self._read_settings_file()
        try:
            new = self._load_settings()
        except Exception as error:
            self._settings_valid = False
            cause = str(error) if isinstance(error, SettingsError) else type(error).__name__
            log.error("settings_refused", cause=cause)
            return
        old, self._settings, self._settings_valid = self._settings, new, True
        # At once, so that `intensity: 0` stops a running cycle's reads.
        self._session.rate_limiter.budget = new.budget
        self._publish_snapshot()
        if new.schedule != old.schedule:
            self._interval = get_max_interval(new.schedule)
        changed = [
            name
            for name, value in _get_restart_only_settings(new).items()
            if value != self._startup_settings[name]
        ]
        log.info("settings_reloaded", needs_restart=changed)

    def _stop(self) -> None:
        self._stop_event.set()
        self._session.stop()
        # A cycle saves as it stops. Only one that is still connecting outlasts the wait, and it has nothing to save.
        self._worker.join(STOP_TIMEOUT_SECONDS)
        log.info("stopped")


def _get_restart_only_settings(settings: Settings) -> dict[str, object]:
    server = {f"server.{name}": getattr(settings.server, name) for name in ("listen", "tls", "token_file")}
    return server | {"state_dir": settings.state_dir}


def _log_changes(previous: Report | None, report: Report) -> None:
    """Logs new, changed and closed findings. A silenced finding is not closed."""
    known = {(finding.id, finding.severity) for finding in (previous.findings if previous else ())}
    for finding in report.findings:
        if (finding.id, finding.severity) not in known:
            log.warning("finding", **_get_finding_log_fields(finding), summary=finding.summary)
    still_open = {finding.id for finding in report.open_findings}
    resolved = {entry.finding.id: entry.resolution for entry in report.resolved}
    for finding in previous.open_findings if previous else ():
        if finding.id not in still_open:
            log.info("finding_closed", **_get_finding_log_fields(finding), resolved=resolved.get(finding.id))


def _get_finding_log_fields(finding: Finding) -> dict[str, str | None]:
    return {
        "id": finding.id,
        "check": finding.check,
        "severity": finding.severity,
        "table": format_subject_name(finding),
        "token": None if finding.token is None else str(finding.token),
        "index": finding.index,
        "operation": finding.operation,
        "kind": finding.kind,
        "owner": finding.owner,
    }
