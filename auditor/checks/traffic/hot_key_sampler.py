"""Samples the keys of busy tables, from the best source that each node offers."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from auditor.checks.collector import PARTITION_SCAN, TableAudit, run_concurrently
from auditor.checks.traffic import append_rates, request_sampler
from auditor.checks.traffic.hot_partition import HotPartitionConfig
from auditor.checks.traffic.key_samples import OPERATIONS, HotKeyThreshold, OperationSamples
from auditor.checks.traffic.state import HotKeyState, TrafficSamples, TrafficState
from auditor.checks.traffic.workload import TableWorkload, aggregate_statements_by_table
from auditor.client.errors import AuditStoppedError, ReadError
from auditor.model.ring import Node
from auditor.model.schema import Table, TableName
from auditor.model.tokens import RawKey
from auditor.reasons import traffic as reasons
from auditor.reasons.base import Reason
from auditor.scan.rate_limiter import RateLimiter
from auditor.sources.metrics import Operation
from auditor.sources.poller import MetricsPoller
from auditor.sources.samplers import run_samplers

JOLOKIA_SAMPLE_SECONDS = 1.5
TARGET_HIT_COUNT = 20  # to name a key takes fewer, but its share would be too vague

TableOperation = tuple[TableName, Operation]


class HotKeySampler:
    def __init__(
        self, audits: Sequence[TableAudit], poller: MetricsPoller, rate_limiter: RateLimiter
    ) -> None:
        self._audits = {audit.table.full_name: audit for audit in audits}
        self._poller, self._rate_limiter = poller, rate_limiter
        self._key_samples: dict[TableOperation, OperationSamples] = {}
        # The table operations that remain to be sampled on each node.
        self._pending_targets: dict[Node, list[TableOperation]] = defaultdict(list)
        self._keys: dict[TableName, dict[int, RawKey]] = defaultdict(dict)
        self._poll_results = request_sampler.PollResults()
        self._workloads: dict[TableName, TableWorkload] = defaultdict(TableWorkload)
        self._jolokia_reasons: dict[Node, Reason] = {}  # why a configured Jolokia gave no samples

    def select_busy_tables(self) -> None:
        for name, audit in self._audits.items():
            for operation in OPERATIONS:
                rates = {node: getattr(rate, operation) for node, rate in audit.table_metrics.rates.items()}
                min_rate = max(1, audit.configs[HotPartitionConfig].min_rate)
                busy = {node: rate for node, rate in rates.items() if rate >= min_rate}
                if busy:
                    self._create_key_samples(audit, operation, busy)
                for node in busy:
                    self._pending_targets[node].append((name, operation))

    async def sample_with_jolokia(self) -> None:
        """Samples keys through Jolokia. Targets that it cannot sample stay pending if they can be polled."""
        await run_concurrently(
            map(self._sample_node_with_jolokia, list(self._pending_targets) if self._poller.jolokia else ())
        )
        self._pending_targets = {
            node: [target for target in targets if self._can_poll(node, target)]
            for node, targets in self._pending_targets.items()
        }

    def select_nodes_to_poll(self, seconds: float, stop_reasons: Mapping[Node, Reason]) -> list[Node]:
        """Returns the nodes that still have an inconclusive target after `seconds` of sampling."""
        for node, reason in stop_reasons.items():
            for target in self._pending_targets.get(node, ()):
                self._record_limitation(node, target, reason)
        inconclusive_targets = {
            target
            for target, operation_samples in self._key_samples.items()
            if seconds < self._get_config(target).sample_for
            and not (operation_samples.is_conclusive(TARGET_HIT_COUNT) or self._is_sampled_as_read(target))
        }
        return [
            n
            for n, targets in self._pending_targets.items()
            if inconclusive_targets.intersection(targets) and n not in stop_reasons
        ]

    def has_hot_key(self) -> bool:
        return any(operation_samples.find_hot_keys() for operation_samples in self._key_samples.values())

    def process_poll_results(self, poll_results: request_sampler.PollResults) -> None:
        self._poll_results.merge(poll_results)
        self._refresh_rates()
        for table, statements in aggregate_statements_by_table(self._poll_results).items():
            self._workloads[table] = TableWorkload(statements)
            if reads := self._key_samples.get((table, "read")):
                reads.bias.in_clauses = self._workloads[table].in_clause_stats
        for node, (table, operation, key), age, _ in poll_results.key_samples:
            if (table, operation) in self._pending_targets.get(node, ()):
                token = self._record_hits(node, (table, operation), key, 1, request_sampler.SOURCE)
                self._key_samples[table, operation].bias.record_age(token, age)

    def get_sampled_tokens(self, name: TableName) -> Iterable[int]:
        return self._keys.get(name, ())

    def get_most_written_tokens(self, name: TableName) -> list[int]:
        writes = self._key_samples.get((name, "write"))
        return writes.find_frequent_tokens() if writes else []

    async def record_results(self, audit: TableAudit, samples: TrafficSamples) -> None:
        name, state = audit.table.full_name, audit.context.table_state.get_or_create(TrafficState)
        targets = [(name, op) for op in OPERATIONS if (name, op) in self._key_samples]
        samples.by_operation = {
            t[1]: self._key_samples[t] for t in targets if not self._is_sampled_as_read(t)
        }
        _merge_inconclusive_samples(samples)
        # On failure of this fallback, the existing limitation still applies.
        with suppress(ReadError, AuditStoppedError):
            await self._read_write_times(audit, samples)
        has_all_rates = (
            audit.context.placement.range_indexes_by_node.keys() <= audit.table_metrics.rates.keys()
        )
        for operation in OPERATIONS:
            operation_samples = samples.by_operation.get(operation)
            hot_tokens = (
                {key.token for key in operation_samples.find_hot_keys()} if operation_samples else set()
            )
            for token in hot_tokens:
                audit.record_key(token, self._keys[name].get(token))
            if hot_tokens or (
                has_all_rates
                and (
                    not operation_samples
                    or (operation_samples.is_balanced() and not operation_samples.limitation)
                )
            ):
                hot_key_state = (
                    HotKeyState() if audit.force_rescan else state.hot_keys.get(operation, HotKeyState())
                )
                hot_key_state.record_sample(hot_tokens, not operation_samples, audit.get_current_time())
                state.hot_keys[operation] = hot_key_state
        state.hot_keys = {
            operation: hot_key_state
            for operation, hot_key_state in state.hot_keys.items()
            if hot_key_state.tokens
        }

    def _refresh_rates(self) -> None:
        """Raises the rates to the latest readings. The initial ones cover 1 s, and may be too low."""
        for (name, operation), operation_samples in self._key_samples.items():
            for node, rates in self._audits[name].table_metrics.rates.items():
                if node in operation_samples.rates:
                    operation_samples.rates[node] = max(
                        operation_samples.rates[node], getattr(rates, operation)
                    )

    def _is_sampled_as_read(self, target: TableOperation) -> bool:
        """True if `target` is a mostly conditional write, whose key is visible only in its preceding read."""
        name, operation = target
        return (
            operation == "write"
            and (name, "read") in self._key_samples
            and self._workloads[name].is_conditional("write")
        )

    def _create_key_samples(
        self, audit: TableAudit, operation: Operation, rates: dict[Node, float]
    ) -> OperationSamples:
        config = audit.configs[HotPartitionConfig]
        operation_samples = OperationSamples(
            operation,
            audit.context.placement,
            HotKeyThreshold(config.min_rate, config.min_share),
            rates,
            audit.get_current_time(),
        )
        self._key_samples[audit.table.full_name, operation] = operation_samples
        return operation_samples

    async def _sample_node_with_jolokia(self, node: Node) -> None:
        assert self._poller.jolokia
        targets, wait = self._pending_targets[node], self._rate_limiter.stop_event.wait
        reads = [target for target in targets if target[1] == "read"]
        samplers = [(self._get_table(t), str(t[1])) for t in targets] + [
            (self._get_table(t), "contention") for t in reads
        ]
        try:
            summaries = await asyncio.to_thread(
                run_samplers, self._poller.jolokia, node, samplers, JOLOKIA_SAMPLE_SECONDS, wait
            )
        except ReadError as error:
            self._jolokia_reasons[node] = error.reason
            return
        self._pending_targets[node], compute_token = [], self._poller.client.ring.partitioner.compute_token
        for target, (counts, untracked_count) in zip(targets, summaries, strict=False):
            # Jolokia prints keys in a form that cannot always be parsed.
            if counts[None] >= self._get_config(target).min_share / 2 * (counts.total() + untracked_count):
                self._jolokia_reasons[node] = reasons.JOLOKIA_SAMPLER_UNUSABLE(node=node.address)
                self._pending_targets[node].append(target)
                continue
            self._key_samples[target].untracked_counts[node] += untracked_count
            for key, hits in counts.items():
                self._record_hits(node, target, key, hits, "Jolokia")
        for target, (counts, _) in zip(reads, summaries[len(targets) :], strict=True):
            self._key_samples[target].contended_tokens.update(
                compute_token(key) for key, count in counts.items() if key and count
            )

    def _can_poll(self, node: Node, target: TableOperation) -> bool:
        table = self._get_table(target)
        if not self._get_config(target).sample_queries:
            self._record_limitation(node, target, reasons.KEY_POLLS_DISABLED(operation=target[1]))
        elif target[1] == "write" and (
            table.base_table_name or any(c.type.name == "counter" for c in table.columns)
        ):
            self._record_limitation(node, target, reasons.WRITES_NOT_SHOWN())
        else:
            return True
        return False

    def _record_hits(
        self, node: Node, target: TableOperation, key: RawKey | None, hits: int, source: str
    ) -> int | None:
        token = None
        if key is not None:
            token = self._poller.client.ring.partitioner.compute_token(key)
            self._keys[target[0]][token] = key
        self._key_samples[target].hit_counts[node][token] += hits
        self._key_samples[target].sources.add(source)
        return token

    def _record_limitation(self, node: Node, target: TableOperation, reason: Reason) -> None:
        """Record why the node cannot be polled. Jolokia's failure takes precedence, since it needs no polls."""
        if reason.type == reasons.RUNNING_REQUESTS_ABSENT:
            reason = reasons.KEY_SAMPLER_ABSENT(operation=target[1])
        self._key_samples[target].limitation = self._jolokia_reasons.get(node, reason)

    async def _read_write_times(self, audit: TableAudit, samples: TrafficSamples) -> None:
        operation_samples = samples.by_operation.get("write")
        is_needed = (
            not operation_samples.is_conclusive() if operation_samples else not audit.table_metrics.rates
        )
        if is_needed and append_rates.has_write_times(audit.table):
            await audit.wait_for_collector(PARTITION_SCAN)
            if hot_keys := await append_rates.find_hot_appends(audit):
                operation_samples = samples.by_operation["write"] = (
                    operation_samples or self._create_key_samples(audit, "write", {})
                )
                operation_samples.write_time_hot_keys, operation_samples.sources = (
                    hot_keys,
                    {append_rates.SOURCE},
                )

    def _get_table(self, target: TableOperation) -> Table:
        return self._audits[target[0]].table

    def _get_config(self, target: TableOperation) -> HotPartitionConfig:
        return self._audits[target[0]].configs[HotPartitionConfig]


def _merge_inconclusive_samples(samples: TrafficSamples) -> None:
    """Merges earlier samples into inconclusive ones.

    A conclusive result discards them, so they cannot keep a key hot after its traffic has stopped.
    """
    previous, samples.inconclusive_samples = samples.inconclusive_samples, {}
    for operation, operation_samples in samples.by_operation.items():
        if operation in previous and operation_samples.sample_count and not operation_samples.is_conclusive():
            operation_samples.merge(previous[operation])
        if not operation_samples.is_conclusive():
            samples.inconclusive_samples[operation] = (
                operation_samples
                if operation_samples.sample_count
                else previous.get(operation, operation_samples)
            )
