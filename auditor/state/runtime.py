"""The state as a running process holds it."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from auditor.checks.context import TableState
from auditor.report.models import Report
from auditor.report.resolved_findings import prune_resolved_findings
from auditor.report.trend import Trend, build_trend_point
from auditor.scan.quota import QuotaUsage
from auditor.sources.poller import OversizedPollResponse
from auditor.state.identity import ClusterIdentity


@dataclass
class AuditorState:
    tables: dict[str, TableState] = field(default_factory=lambda: defaultdict(TableState))  # by table id
    usage: QuotaUsage = field(default_factory=QuotaUsage)
    report: Report | None = None
    cluster: ClusterIdentity | None = None  # at the last connection
    oversized_polls: dict[str, OversizedPollResponse] = field(default_factory=dict)  # by host id

    def get_identity(self) -> ClusterIdentity:
        """Without a stored identity, return what the report and the usage show of it."""
        name = self.report.cluster.name if self.report else None
        return self.cluster or ClusterIdentity(name, dict.fromkeys(self.usage.scanned_bytes))

    def matches_cluster(self, cluster: ClusterIdentity, table_ids: Collection[str]) -> bool:
        """Return whether this is the state of `cluster`, which has the tables `table_ids`, or of none yet."""
        identity = self.get_identity()
        if not (identity.nodes or self.tables):
            return identity.name in (None, cluster.name)
        return identity.is_same_cluster(cluster, self.tables.keys() & table_ids)

    def merge_stored_state(self, stored: "AuditorState") -> None:
        """Merge the state of a file that was locked or unreadable at startup.

        `stored` has the longer history, so its table state takes precedence.
        """
        for table_id, table_state in stored.tables.items():
            for state_type, stored_value in table_state.items():
                if hasattr(stored_value, "merge") and state_type in self.tables[table_id]:
                    stored_value.merge(self.tables[table_id][state_type])
                self.tables[table_id][state_type] = stored_value
        self.usage.merge(stored.usage)
        # Update in place: the poller shares this dict.
        self.oversized_polls |= stored.oversized_polls | self.oversized_polls
        if self.report and stored.report:
            open_ids = {finding.id for finding in self.report.open_findings}
            stored_findings = (
                finding for finding in stored.report.open_findings if finding.id not in open_ids
            )
            report = replace(self.report, findings=(*self.report.findings, *stored_findings))
            self.report = replace(
                report,
                resolved=prune_resolved_findings(report.resolved + stored.report.resolved, report),
                history_since=stored.report.history_since or stored.report.time,
            )
        self.report = self.report or stored.report

    def record_report(self, report: Report) -> Report:
        """Make `report` the last report, and add it to its tables' trends."""
        findings = defaultdict(list)
        for finding in report.open_findings:
            findings[finding.keyspace, finding.table].append(finding)
        for table in report.tables:
            point = build_trend_point(
                report.time, report.cluster.tokens, table, findings[table.keyspace, table.table]
            )
            self.tables[table.id].get_or_create(Trend).add_point(point)
        self.report = self.with_trends(report)
        return self.report

    def with_trends(self, report: Report) -> Report:
        trends = {
            id: memory[Trend].get_points_until(report.time)
            for id, memory in self.tables.items()
            if Trend in memory
        }
        return replace(
            report, tables=tuple(replace(table, trend=trends.get(table.id, ())) for table in report.tables)
        )
