"""The compaction-debt check: a compaction backlog that slows reads or wastes disk space."""

from auditor.checks.base import TIME_LIMIT_REASON, Check, CheckConfigs, CheckResult, Limitation
from auditor.checks.compaction import expired_data, index_tombstones, sstables_per_partition
from auditor.checks.compaction.backlog import COLLECTOR_NAME, CompactionDebtConfig, has_no_sstables
from auditor.checks.context import CheckContext
from auditor.model.compaction import get_window_seconds
from auditor.model.ring import Node
from auditor.reasons import compaction, reads
from auditor.report.models import Finding
from auditor.sources.sstable_metrics import AGENT_SOURCE_NAME


def evaluate_check(context: CheckContext, configs: CheckConfigs) -> CheckResult:
    config, replicas = configs[CompactionDebtConfig], context.local_replicas
    if not replicas:
        return CheckResult(
            limitation=Limitation("unknown", reads.NO_LOCAL_REPLICA(datacenter=context.ring.datacenter))
        )
    if not context.sstable_metrics:
        return CheckResult(
            limitation=Limitation("unknown", context.collector_errors.get(COLLECTOR_NAME, TIME_LIMIT_REASON))
        )
    expired = expired_data.evaluate_backlog(context, config.max_expired_share)
    backlogs = [expired, *index_tombstones.evaluate_backlogs(context, config.max_index_tombstones)]
    # Expired time windows also raise the SSTable count, so only the expiry is reported.
    if not (get_window_seconds(context.table) and expired.build_finding(context)):
        backlogs.insert(0, sstables_per_partition.evaluate_backlog(context, config.max_sstables))
    unreachable = {node.address for node in replicas if node in context.table_metrics.unreachable_nodes}
    reasons = [compaction.REPLICA_UNREACHABLE(node=address) for address in sorted(unreachable)]
    unverified_reasons = [reason for backlog in backlogs for reason in backlog.unverified_nodes.values()]
    # The error of a configured source explains the unverified nodes.
    reasons += (
        [context.collector_errors[COLLECTOR_NAME]]
        if unverified_reasons and COLLECTOR_NAME in context.collector_errors
        else unverified_reasons
    )
    reason = min(reasons, key=lambda reason: reason.type.is_permanent, default=None)

    def is_unverified(previous: Finding) -> bool:
        backlog = next((a for a in backlogs if (a.kind, a.index) == (previous.kind, previous.index)), None)
        if not backlog:
            return False
        nodes = [node for node in replicas if node.address in previous.replicas]
        # Size estimates cannot pass the check, but can close a finding that they raised.
        if previous.source == sstables_per_partition.SIZE_ESTIMATES_SOURCE:
            nodes = [
                node
                for node in nodes
                if node.address in unreachable
                or not sstables_per_partition.is_within_limit(context, node, config.max_sstables)
            ]
        return any(
            node.address in unreachable | backlog.unverified_nodes.keys()
            or _is_source_insufficient(context, previous, node)
            for node in nodes
        )

    return CheckResult(
        [finding for backlog in backlogs if (finding := backlog.build_finding(context))],
        Limitation("partial", reason) if reason else None,
        unverified_predicate=is_unverified,
    )


def _is_source_insufficient(context: CheckContext, previous: Finding, node: Node) -> bool:
    """True if the source cannot show that the backlog has cleared: it is coarser, or has no recent reads."""
    sstable_metrics, (value_name, measured_value) = (
        context.get_sstable_metrics(node),
        previous.primary_evidence,
    )
    if has_no_sstables(context, node):
        return False
    if value_name == sstables_per_partition.SSTABLES_PER_READ:
        has_few_sstables = sstable_metrics.sstable_stats and sstable_metrics.sstable_stats.sstables <= (
            measured_value.limit or 0
        )
        return not (
            has_few_sstables or (sstable_metrics.metrics and sstable_metrics.metrics.sstables_per_read_p75)
        )
    if previous.kind == expired_data.KIND:
        has_metrics_source = (
            previous.source != AGENT_SOURCE_NAME
            and sstable_metrics.metrics
            and sstable_metrics.metrics.sstable_stats.droppable is not None
        )
        return not (sstable_metrics.contents or has_metrics_source)
    return False


CHECK = Check("compaction-debt", CompactionDebtConfig, evaluate_check)
