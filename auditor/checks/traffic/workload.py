"""Statistics of each table's sampled statements: their duration, and the partitions and rows they touch."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from auditor.checks.traffic.request_sampler import PollResults, StatementSample
from auditor.checks.traffic.sampling_bias import InClauseStats
from auditor.client.errors import ReadError
from auditor.client.requests import ClusterClient
from auditor.clock import get_loop_time
from auditor.model.normalized_statement import AntiPattern, NormalizedStatement
from auditor.model.ring import Node
from auditor.model.schema import Table, TableName
from auditor.reasons.base import Reason
from auditor.sources import virtual_tables
from auditor.sources.metrics import TableStats
from auditor.sources.poller import run_on_nodes

MIN_STATEMENT_SAMPLES = 3  # samples of one statement that make it significant
SLOW_STATEMENT_SECONDS = 0.5  # the age that makes a single sample significant
MIN_ROW_SECONDS = 2e-7  # the minimum time to read one row


class RequestCounters(NamedTuple):
    """Request counts by table, summed over the nodes."""

    time: float
    reads: Counter[TableName]  # of one partition on one replica
    writes: Counter[TableName]  # likewise
    write_requests: Counter[TableName] | None  # None if a node does not report them


async def read_counters(client: ClusterClient, nodes: Iterable[Node]) -> RequestCounters:
    def read_node(node: Node) -> tuple[Mapping[TableName, TableStats], Mapping[TableName, int] | None]:
        stats, requests = dict[TableName, TableStats](), None
        with suppress(ReadError):
            stats = virtual_tables.read_stats(
                client, node, ("local_read_latency", "local_write_latency")
            ).tables
            requests = virtual_tables.read_coordinator_write_counts(client, node)
        return stats, requests

    readings = await run_on_nodes(nodes, read_node)
    reads, writes, write_requests = Counter[TableName](), Counter[TableName](), Counter[TableName]()
    for stats, requests in readings:
        reads.update({name: table_stats.reads for name, table_stats in stats.items()})
        writes.update({name: table_stats.writes for name, table_stats in stats.items()})
        write_requests.update(requests)
    is_complete = all(requests is not None for _, requests in readings)
    return RequestCounters(get_loop_time(), reads, writes, write_requests if is_complete else None)


@dataclass
class StatementStats:
    """Statistics of one normalized statement, from the polls."""

    statement: NormalizedStatement
    mean_concurrency: float  # mean number of concurrent executions, over all nodes
    sample_count: int
    duration_seconds: float  # estimated typical duration
    max_age_seconds: float
    partition_count: float | None = None  # partitions per execution
    is_partition_count_exact: bool = False  # True if the statement text lists the partitions
    rows_per_page: int = 0  # a lower bound

    @property
    def rate(self) -> float:
        return self.mean_concurrency / self.duration_seconds

    @property
    def is_significant(self) -> bool:
        return self.sample_count >= MIN_STATEMENT_SAMPLES or self.max_age_seconds >= SLOW_STATEMENT_SECONDS

    def detect_anti_pattern(self, max_partitions: int, max_rows: int) -> AntiPattern | None:
        anti_pattern = self.statement.anti_pattern
        if anti_pattern == "wide-read":
            return (
                anti_pattern
                if self.rows_per_page >= max_rows and self.duration_seconds >= max_rows * MIN_ROW_SECONDS
                else None
            )
        if anti_pattern in ("large-in", "multi-partition-batch"):
            return anti_pattern if (self.partition_count or 0) > max_partitions else None
        return anti_pattern


@dataclass
class TableWorkload:
    """The sampled and prepared statements of one table."""

    statements: list[StatementStats] = field(default_factory=list)  # those that take the most time first
    prepared: list[NormalizedStatement] | None = None
    limitation: Reason | None = None  # why the polls may have missed statements
    prepared_reason: Reason | None = None  # why `prepared` is missing or truncated
    is_polled: bool = False

    def compute_time_share(self, stats: StatementStats) -> float:
        return stats.mean_concurrency / sum(other.mean_concurrency for other in self.statements)

    @property
    def in_clause_stats(self) -> InClauseStats:
        reads = [stats for stats in self.statements if stats.statement.operation == "read"]
        in_reads = [stats for stats in reads if stats.statement.anti_pattern == "large-in"]
        if not in_reads:
            return InClauseStats()
        share = sum(stats.mean_concurrency for stats in in_reads) / sum(
            stats.mean_concurrency for stats in reads
        )
        return InClauseStats(share, min(stats.statement.max_partition_count or 1 for stats in in_reads))

    def is_conditional(self, operation: str) -> bool:
        """True if the rate of conditional writes exceeds that of `operation` ("read" or "write")."""
        rates = defaultdict[str, float](float)
        for stats in self.statements:
            rates[stats.statement.operation] += stats.rate
        return rates["conditional-write"] > rates[operation]


def select_reason(reasons: Iterable[Reason | None]) -> Reason | None:
    """Return the first reason, preferring a transient one, which a permanent one would hide from the alert."""
    return min(filter(None, reasons), key=lambda reason: reason.type.is_permanent, default=None)


def aggregate_statements_by_table(poll_results: PollResults) -> dict[TableName, list[StatementStats]]:
    groups: dict[tuple[TableName, str], list[StatementSample]] = defaultdict(list)
    for sample in poll_results.statement_samples:
        if sample.statement:
            groups[sample.statement.table, sample.statement.text].append(sample)
    stats_by_table: dict[TableName, list[StatementStats]] = defaultdict(list)
    for (table, _), group in groups.items():
        ages, statements = (
            [entry.age_seconds for entry in group],
            [entry.statement for entry in group if entry.statement],
        )
        # On average, a poll samples it halfway through.
        stats_by_table[table].append(
            StatementStats(
                sorted(statements, key=lambda statement: statement.max_partition_count or 0)[
                    len(statements) // 2
                ],
                sum(1 / max(1, poll_results.poll_counts[entry.node]) for entry in group),
                sum(entry.is_new for entry in group),
                2 * median(ages),
                max(ages),
            )
        )
    return {
        table: sorted(stats, key=lambda entry: -entry.mean_concurrency)
        for table, stats in stats_by_table.items()
    }


def estimate_statement_sizes(
    statements: list[StatementStats],
    table: Table,
    replica_count: int,
    counters: tuple[RequestCounters, RequestCounters],
    stats: Collection[TableStats],
) -> None:
    """Sets `partition_count` and `rows_per_page` of `statements` from their text and the nodes' metrics."""
    (before, after), name = counters, table.full_name
    seconds = max(after.time - before.time, 1e-3)
    # Writes in excess of one per request are attributed to the multi-partition statements.
    extra_writes = None
    if before.write_requests is not None and after.write_requests is not None:
        write_count = (after.writes[name] - before.writes[name]) / max(1, replica_count)
        extra_writes = (
            max(0, write_count - after.write_requests[name] + before.write_requests[name]) / seconds
        )
    write_rate = sum(
        s.rate for s in statements if s.statement.operation != "read" and s.statement.max_partition_count != 1
    )
    # Reading a partition takes about as long in one statement as in another.
    read_concurrency = sum(
        s.mean_concurrency
        for s in statements
        if s.statement.operation == "read" and s.statement.anti_pattern not in ("filtering", "scan")
    )
    read_rate = (after.reads[name] - before.reads[name]) / seconds / (replica_count // 2 + 1)
    for statement_stats in statements:
        statement = statement_stats.statement
        if statement.anti_pattern == "wide-read":
            # Scans feed the same histogram, so its peak may be one of theirs.
            peaks = (
                table_stats.rows_median if table_stats.has_recent_scans else table_stats.rows_max
                for table_stats in stats
            )
            statement_stats.rows_per_page = round(max(peaks, default=0))
        elif statement.anti_pattern == "large-in" and statement.max_partition_count:
            statement_stats.partition_count, statement_stats.is_partition_count_exact = (
                statement.max_partition_count,
                True,
            )
        elif statement.anti_pattern == "large-in" and statement.operation == "read":
            statement_stats.partition_count = read_rate * statement_stats.duration_seconds / read_concurrency
        elif statement.max_partition_count != 1 and extra_writes is not None and write_rate:
            statement_stats.partition_count = min(
                1 + extra_writes / write_rate, statement.max_partition_count or float("inf")
            )
