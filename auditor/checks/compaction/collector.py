"""Collects SSTable metrics from the nodes. Keys are read only if no other source counts live partitions."""

from collections.abc import Sequence

from auditor.checks.collector import PARTITION_SCAN, Collector, TableAudit, run_for_each_table
from auditor.checks.compaction import compaction_debt, sstables_per_partition
from auditor.checks.compaction.backlog import COLLECTOR_NAME, CompactionDebtConfig, has_no_sstables
from auditor.checks.compaction.live_counts import sample_keys
from auditor.reasons import compaction as reasons
from auditor.sources.sstable_metrics import SSTableMetricsReader


async def collect_sstable_metrics(audits: Sequence[TableAudit]) -> None:
    metrics_reader = SSTableMetricsReader(audits[0].poller)

    async def collect_table(audit: TableAudit) -> None:
        context = audit.context
        await audit.load_size_metrics()
        for node in context.local_replicas:
            if not (context.get_sstable_metrics(node).sstable_stats or has_no_sstables(context, node)):
                context.estimates_by_node[node] = await audit.poller.fetch_size_estimates(audit.table, [node])
            sstable_stats = context.get_sstable_metrics(node).sstable_stats
            if (audit.poller.jolokia or audit.poller.agent) and (
                not sstable_stats or sstable_stats.droppable is None
            ):
                agent_reason = metrics_reader.get_agent_reason(audit.table, node)
                context.collector_errors[COLLECTOR_NAME] = agent_reason or reasons.SOURCE_UNAVAILABLE(
                    node=node.address
                )
        limit = audit.configs[CompactionDebtConfig].max_sstables
        if sstables_per_partition.needs_live_counts(audit.refresh_context(), limit):
            await audit.wait_for_collector(PARTITION_SCAN)
            if not context.partition_summary.live_counts:
                await sample_keys(audit)
        # Request rates distinguish a bulk load from a lasting backlog.
        if sstables_per_partition.evaluate_backlog(audit.refresh_context(), limit).build_finding(context):
            await audit.poller.wait_for_rates()

    await run_for_each_table(COLLECTOR_NAME, audits, collect_table)


COLLECTOR = Collector(COLLECTOR_NAME, (compaction_debt.CHECK,), collect_sstable_metrics)
