"""The per-node results for one kind of compaction backlog, and the finding built from them."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from auditor.checks.base import CheckConfig
from auditor.checks.context import CheckContext
from auditor.config.quantities import Count, Ratio
from auditor.model.compaction import is_disabled_in_schema
from auditor.model.ring import Node
from auditor.reasons.base import Reason
from auditor.remediation.compaction import build_alter_compaction_cql
from auditor.report.models import Finding, MeasuredValue, Mitigation

COLLECTOR_NAME = "storage"
COMPACTION_RISK = (
    "Run it on each of these nodes, one at a time. It rewrites all of the {} there, so it needs as much "
    "free disk again, and slows the node while it runs."
)


class CompactionDebtConfig(CheckConfig):
    max_sstables: Count = 10
    max_expired_share: Ratio = 0.2
    max_index_tombstones: Count = 1000


class NodeBacklog(NamedTuple):
    """A compaction backlog on one node."""

    source: str
    summary: str
    measured_values: Mapping[str, MeasuredValue]


# A backlog, why the node could not be evaluated, or None for no backlog.
NodeResult = NodeBacklog | Reason | None


@dataclass(frozen=True)
class BacklogResult:
    """The results for one kind of backlog, over all nodes."""

    kind: str
    node_results: Mapping[Node, NodeResult]
    remediation: str
    mitigation: Mitigation
    index: str | None = None

    @property
    def unverified_nodes(self) -> dict[str, Reason]:
        return {
            node.address: result for node, result in self.node_results.items() if isinstance(result, Reason)
        }

    def build_finding(self, context: CheckContext) -> Finding | None:
        backlogs = {
            node: result for node, result in self.node_results.items() if isinstance(result, NodeBacklog)
        }
        if not backlogs:
            return None
        worst = max(backlogs.values(), key=lambda backlog: next(iter(backlog.measured_values.values())).value)
        table, remediation = context.table, self.remediation
        statements: tuple[str, ...] = ()
        if is_disabled_in_schema(table):
            remediation = (
                f"The table's options switch compaction off; this statement switches it on. {remediation}"
            )
            statements = (build_alter_compaction_cql(table, {**table.compaction, "enabled": "true"}),)
        elif any(is_compaction_disabled(context, node) for node in backlogs):
            enable_command = format_nodetool_command("enableautocompaction", *table.full_name)
            remediation = (
                f"Compaction has been stopped on a node; `{enable_command}` starts it again. {remediation}"
            )
        return Finding(
            "warning",
            worst.summary,
            remediation,
            worst.measured_values,
            index=self.index,
            replicas=tuple(sorted(node.address for node in backlogs)),
            statements=statements,
            source=worst.source,
            kind=self.kind,
            mitigation=self.mitigation,
        )


def is_compaction_disabled(context: CheckContext, node: Node) -> bool:
    metrics = context.get_sstable_metrics(node).metrics
    return is_disabled_in_schema(context.table) or bool(metrics and metrics.is_compaction_disabled)


def has_no_sstables(context: CheckContext, node: Node) -> bool:
    stats, sstable_stats = (
        context.table_metrics.stats.get(node),
        context.get_sstable_metrics(node).sstable_stats,
    )
    return not sstable_stats.sstables if sstable_stats else bool(stats and not stats.disk_bytes)


def format_nodetool_command(*arguments: str) -> str:
    return shlex.join(["nodetool", *arguments])
