"""The real engine on a simulated cluster, driven as the daemon and the `audit` command drive it."""

import math
import random

from auditor.client.errors import ClusterError
from auditor.outputs.json_report import render_json
from auditor.runtime.audit import run_audit
from auditor.runtime.scope import SAMPLE_ROWS, AuditScope
from auditor.runtime.session import AuditSession, Dependencies
from auditor.runtime.settings import Settings
from auditor.sources.tombstone_attribution import POLL_INTERVAL_SECONDS
from tests.lab.product import CommandResult


class SimAuditor:
    def __init__(self, cluster, settings=None):
        random.seed(cluster.random.random())
        self.cluster, self.settings = cluster, Settings(**settings or {})
        self.interim = []  # (seconds into its cycle, report)
        self.session = None
        self.restart()

    def restart(self):
        if self.session and self.session.store:
            self.session.store.release_lock()
        clock = self.cluster.clock
        self.session = AuditSession(
            self.settings,
            Dependencies(self.cluster.connect, clock.wall, clock.new_loop, lambda *_: self.cluster),
        )

    def reload_settings(self, settings):
        """Replace all the settings, as the daemon does between cycles."""
        self.session.settings = self.settings = Settings(**settings)

    def run_cycle(self, recheck=()):
        """Run one daemon cycle. Return its report, or None if the cluster is unreachable."""
        scope = AuditScope(force_rescan=False, recheck_tables=frozenset(("app", name) for name in recheck))
        return self._run(scope)

    def run_audit(self, full=False, **options):
        """Run the `audit` command, with `--full` if `full`. `options` are fields of AuditScope."""
        defaults = {"is_full": full, "show_keys": True, "sample_rows": math.inf if full else SAMPLE_ROWS}
        return self._run(AuditScope(**defaults | options))

    def wait(self, seconds, polling=False):
        """Advance the clock by `seconds`. With `polling`, return True early if a poll requests a cycle."""
        clock = self.cluster.clock
        end_seconds = clock.elapsed + seconds
        while polling and self.session.is_connected and clock.elapsed + POLL_INTERVAL_SECONDS < end_seconds:
            clock.elapsed += POLL_INTERVAL_SECONDS
            if self.session.poll_for_aborts():
                return True
        clock.elapsed = max(end_seconds, clock.elapsed)
        return False

    def run_cycles(self, count, every=900, polling=False):
        reports = []
        for _ in range(count):
            start_seconds = self.cluster.clock.elapsed
            reports.append(self.run_cycle())
            self.wait(start_seconds + every - self.cluster.clock.elapsed, polling)
        return reports

    def _run(self, scope):
        clock, self.interim = self.cluster.clock, []
        start_seconds = clock.elapsed
        try:
            self.report = run_audit(
                self.session,
                scope,
                on_report=lambda r: self.interim.append((clock.elapsed - start_seconds, r)),
            )
        except ClusterError:
            return None
        failures = [
            result.reason
            for result in self.report.results
            if result.reason and result.reason.code == "internal_error"
        ]
        assert not failures, failures
        return CommandResult(0, render_json(self.report), "")
