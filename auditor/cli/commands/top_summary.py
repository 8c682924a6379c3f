"""What some rounds of `top` saw, table by table."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from auditor.checks.base import CheckConfigs
from auditor.checks.statistics import ConfidenceInterval, estimate_proportion
from auditor.checks.traffic import request_sampler
from auditor.checks.traffic.costly_query import CostlyQueryConfig
from auditor.checks.traffic.request_sampler import KeyRequestSample, PollResults
from auditor.checks.traffic.sampling_bias import InClauseStats, SamplingBias
from auditor.checks.traffic.workload import RequestCounters, TableWorkload
from auditor.checks.traffic.workload_monitor import WorkloadMonitor
from auditor.model.ring import Node, Ring
from auditor.model.schema import Table, TableName
from auditor.model.tokens import RawKey
from auditor.sources.metrics import TableStats
from auditor.sources.samplers import MAX_VALUE_SAMPLERS, SAMPLER_NAMES, SamplerResult

REQUEST_COUNTERS = "reads", "writes", "scans"
MAX_STATEMENTS = 5

StatsByTableAndNode = Mapping[TableName, Mapping[Node, TableStats]]


@dataclass
class SamplingInterval:
    start_stats: StatsByTableAndNode
    start_counters: RequestCounters
    end_stats: StatsByTableAndNode = field(default_factory=dict)
    end_counters: RequestCounters | None = None
    seconds: float = 0
    poll_results: PollResults = field(default_factory=PollResults)
    sampler_results: dict[tuple[TableName, str], dict[Node, SamplerResult]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    sampler_errors: list[str] = field(default_factory=list)

    def iter_request_counts(self, name: TableName) -> Iterator[tuple[Node, str, int]]:
        for node, after in self.end_stats.get(name, {}).items():
            if before := self.start_stats[name].get(node):
                yield from (
                    (node, kind, max(0, getattr(after, kind) - getattr(before, kind)))
                    for kind in REQUEST_COUNTERS
                )

    def count_requests(self, name: TableName) -> int:
        return sum(count for *_, count in self.iter_request_counts(name))


def summarize_tables(
    rounds: Sequence[SamplingInterval],
    watch: WorkloadMonitor,
    ring: Ring,
    tables: Mapping[TableName, Table],
    limits: Mapping[TableName, CheckConfigs],
    scales: Mapping[Node, int | None],
    count: int,
    show_keys: bool,
) -> tuple[list[dict[str, Any]], list[str]]:
    """The tables that take the most time first, and what the polls could not see."""
    poll_results, last, samples = PollResults(), rounds[-1], defaultdict(list)
    for each in rounds:
        poll_results.merge(each.poll_results)
    for sample in poll_results.key_samples:
        samples[sample.request.table].append(sample)
    stats = {name: list(last.end_stats[name].values()) for name in tables}
    workloads = watch.build_workloads(
        tables, poll_results, last.end_counters and (rounds[0].start_counters, last.end_counters), stats
    )
    described = []
    for name, table in tables.items():
        nodes, workload = _summarize_nodes(rounds, name, scales), workloads[name]
        keys = (
            key
            for kind in SAMPLER_NAMES
            for key in _iter_top_keys(rounds, table, kind, samples[name], workload, count)
        )
        described.append(
            {
                "keyspace": table.keyspace,
                "table": table.name,
                **{
                    rate: round(sum(node[rate] for node in nodes), 1) if nodes else None
                    for rate in map(_format_rate_field, REQUEST_COUNTERS)
                },
                "busy_threads": round(sum(seen.mean_concurrency for seen in workload.statements), 3),
                "nodes": nodes,
                "keys": [
                    {
                        "token": str(ring.partitioner.compute_token(key)),
                        "key": table.format_key_literals(key if show_keys else None),
                        **about,
                    }
                    for key, about in keys
                ],
                "statements": _summarize_statements(workload, limits[name][CostlyQueryConfig]),
            }
        )

    def concern(table: dict[str, Any]) -> tuple[bool, float, float]:
        blamed = any(statement["habit"] for statement in table["statements"])
        return (
            blamed,
            table["busy_threads"],
            sum(table[_format_rate_field(kind)] or 0 for kind in REQUEST_COUNTERS),
        )

    gaps = dict.fromkeys(workload.limitation.text for workload in workloads.values() if workload.limitation)
    return sorted(described, key=concern, reverse=True), list(gaps)


def _format_rate_field(kind: str) -> str:
    return f"{kind}_per_second"


def _summarize_nodes(
    rounds: Sequence[SamplingInterval], name: TableName, scales: Mapping[Node, int | None]
) -> list[dict[str, Any]]:
    counts: dict[Node, Counter[str]] = defaultdict(Counter)
    for each in rounds:
        for node, kind, count in each.iter_request_counts(name):
            counts[node][kind] += count
    nodes = []
    for node, stats in rounds[-1].end_stats[name].items():
        seconds, scale = (
            sum(each.seconds for each in rounds if node in each.end_stats.get(name, ())),
            scales.get(node),
        )
        latencies = {
            "read_p50": stats.read_median,
            "read_p99": stats.read_p99,
            "write_p99": stats.write_p99,
            "scan_p99": stats.scan_p99,
        }
        nodes.append(
            {
                "node": node.address,
                **{
                    _format_rate_field(kind): round(counts[node][kind] / seconds, 1)
                    for kind in REQUEST_COUNTERS
                },
                **{f"{what}_ms": scale and round(scale * value, 3) for what, value in latencies.items()},
            }
        )
    return nodes


def _summarize_statements(workload: TableWorkload, limits: CostlyQueryConfig) -> list[dict[str, Any]]:
    described = [
        {
            "text": seen.statement.text,
            "habit": limits.classify_statement(seen) if seen.is_significant else None,
            "share_of_time": round(workload.compute_time_share(seen), 3),
            "milliseconds": round(1000 * seen.duration_seconds, 1),
            "partitions": seen.partition_count and round(seen.partition_count),
            "samples": seen.sample_count,
        }
        for seen in workload.statements
    ]
    return [
        each
        for n, each in enumerate(described)
        if n < MAX_STATEMENTS or (each["habit"] and n < 10 * MAX_STATEMENTS)
    ]


def _iter_top_keys(
    rounds: Sequence[SamplingInterval],
    table: Table,
    kind: str,
    samples: Sequence[KeyRequestSample],
    workload: TableWorkload,
    count: int,
) -> Iterator[tuple[RawKey, dict[str, Any]]]:
    counts, scattered, bias = (
        Counter[RawKey | None](),
        0,
        SamplingBias(in_clauses=workload.in_clause_stats if kind == "read" else InClauseStats()),
    )
    for each in rounds:
        for summary in each.sampler_results.get((table.full_name, kind), {}).values():
            counts = (
                counts | summary.key_counts if kind in MAX_VALUE_SAMPLERS else counts + summary.key_counts
            )
            scattered += summary.unattributed_count
    # A node whose Jolokia is silent would leave its keys out.
    source = (
        "Jolokia"
        if counts and not (rounds[-1].sampler_errors and samples and kind in ("read", "write"))
        else request_sampler.SOURCE
    )
    if source == request_sampler.SOURCE:
        own = [each for each in samples if each.request.operation == kind]
        counts, scattered = Counter(each.request.key for each in own), 0
        bias.request_ages = [(each.request.key, each.age_seconds) for each in own]
    total = counts.total() + scattered
    del counts[None]
    for key, hits in counts.most_common(count):
        # One sample ranks nothing.
        if key is not None and hits > (source == request_sampler.SOURCE):
            about = {"by": f"{kind}s" if kind in ("read", "write") else kind, "value": hits, "source": source}
            if kind in MAX_VALUE_SAMPLERS:
                yield key, about | {"share": None, "interval": None}
                continue
            seen = (
                estimate_proportion(hits, total)
                if kind in ("read", "write")
                else ConfidenceInterval.from_exact_value(hits / total)
            )
            share, low, high = bias.adjust_for_display(bias.adjust_share(key, seen))
            yield key, about | {"share": round(share, 3), "interval": [round(low, 3), round(high, 3)]}
