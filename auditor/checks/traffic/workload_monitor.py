"""Samples the statements that a cluster runs, for both the traffic collector and `top`."""

from collections.abc import Collection, Iterable, Mapping

from auditor.checks.traffic.request_sampler import PollResults, RequestSampler
from auditor.checks.traffic.workload import (
    MIN_STATEMENT_SAMPLES,
    RequestCounters,
    TableWorkload,
    aggregate_statements_by_table,
    estimate_statement_sizes,
    select_reason,
)
from auditor.client.requests import build_missing_grant_reason
from auditor.client.schema_reader import is_system_keyspace
from auditor.model.normalized_statement import StatementNormalizer
from auditor.model.schema import Table, TableName
from auditor.reasons import traffic as reasons
from auditor.reasons.base import Reason
from auditor.scan.rate_limiter import RateLimiter
from auditor.sources import virtual_tables
from auditor.sources.metrics import TableStats
from auditor.sources.poller import MetricsPoller


class WorkloadMonitor:
    def __init__(
        self, poller: MetricsPoller, rate_limiter: RateLimiter, tables: Mapping[TableName, Table]
    ) -> None:
        self._client, self._tables = poller.client, tables
        user_tables = (name for name in poller.table_names if not is_system_keyspace(name[0]))
        self.sampler = RequestSampler(tables, StatementNormalizer(tables, user_tables), poller, rate_limiter)

    def build_workloads(
        self,
        names: Iterable[TableName],
        poll_results: PollResults,
        counters: tuple[RequestCounters, RequestCounters] | None,
        stats: Mapping[TableName, Collection[TableStats]],
    ) -> dict[TableName, TableWorkload]:
        by_table, workloads, ring = aggregate_statements_by_table(poll_results), {}, self._client.ring
        limitation, is_polled = self._get_reason(poll_results), any(poll_results.poll_counts.values())
        for name in names:
            table, statements = self._tables[name], by_table.get(name, [])
            if counters:
                replica_count = len(ring.get_placement(table.replication).replica_sets[0])
                estimate_statement_sizes(statements, table, replica_count, counters, stats[name])
            workloads[name] = TableWorkload(statements, limitation=limitation, is_polled=is_polled)
            if not limitation and any(
                s.statement.max_partition_count != 1 and s.partition_count is None for s in statements
            ):
                workloads[name].limitation = build_missing_grant_reason(
                    self._client, virtual_tables.COORDINATOR_WRITE_LATENCY_TABLE
                )
        return workloads

    def _get_reason(self, poll_results: PollResults) -> Reason | None:
        """Return why the polls may have missed statements."""
        if stop_reasons := self.sampler.stop_reasons:
            return select_reason(sorted(stop_reasons.values(), key=str))
        if unpolled := [node for node in self._client.ring.nodes if not poll_results.poll_counts[node]]:
            return reasons.NODE_NOT_POLLED(node=unpolled[0].address)
        if (
            unparsed_count := sum(
                sample.is_new and not sample.statement for sample in poll_results.statement_samples
            )
        ) >= MIN_STATEMENT_SAMPLES:
            return self.sampler.statement_resolver.lookup_reason or reasons.STATEMENTS_NOT_PARSED(
                statement_count=unparsed_count
            )
        return None
