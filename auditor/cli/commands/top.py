"""The `top` command: what the application is doing now, over all nodes. It reads no user rows."""

import asyncio
import math
import re
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from auditor.checks.collector import run_concurrently
from auditor.checks.traffic.hot_partition import HotPartitionConfig
from auditor.checks.traffic.workload import read_counters
from auditor.checks.traffic.workload_monitor import WorkloadMonitor
from auditor.cli.commands.top_summary import SamplingInterval, summarize_tables
from auditor.client.errors import ClusterError, ReadError
from auditor.clock import get_loop_time
from auditor.model.ring import Node
from auditor.model.schema import Table, TableName
from auditor.reasons.traffic import POLLS_DISABLED
from auditor.runtime.scope import AuditScope
from auditor.runtime.session import AuditSession
from auditor.sources.poller import RATE_INTERVAL_SECONDS, run_on_nodes
from auditor.sources.samplers import SAMPLER_NAMES, run_samplers
from auditor.units import MINUTE

REFRESH_SECONDS = 2
RECONNECT_SECONDS = MINUTE  # for new tables, and for nodes that have come back
MAX_TABLES = 10

TopDocument = dict[str, Any]


class TopMonitor:
    def __init__(
        self, session: AuditSession, name: TableName | None, seconds: float, count: int, show_keys: bool
    ) -> None:
        self._session, self._table_name, self._window_seconds, self._key_count, self._show_keys = (
            session,
            name,
            seconds,
            count,
            show_keys,
        )
        self._busiest_tables: list[TableName] = [name] if name else []

    def sample_once(self) -> TopDocument:
        return self._session.run_coroutine(self._sample_once())

    def sample_continuously(self, show: Callable[[TopDocument], None]) -> None:
        """Shows the last `seconds` again and again, until it is interrupted."""
        self._session.run_coroutine(self._sample_continuously(show))

    async def _sample_once(self) -> TopDocument:
        await self._connect()
        # Jolokia samples by table, so a short round first finds the busy ones.
        first = (
            min(RATE_INTERVAL_SECONDS, self._window_seconds / 2)
            if self._session.jolokia and not self._table_name
            else 0
        )
        rounds = [
            await self._sample_interval(seconds)
            for seconds in (first, self._window_seconds - first)
            if seconds
        ]
        return self._build_document(rounds)

    async def _sample_continuously(self, show: Callable[[TopDocument], None]) -> None:
        await self._connect()
        rounds = deque[SamplingInterval](maxlen=math.ceil(self._window_seconds / REFRESH_SECONDS))
        while True:
            renew_at = get_loop_time() + RECONNECT_SECONDS
            while get_loop_time() < renew_at and self._session.poller.reachable_nodes:
                rounds.append(await self._sample_interval(min(REFRESH_SECONDS, self._window_seconds)))
                show(self._build_document(rounds))
            await self._reconnect(show)

    async def _reconnect(self, show: Callable[[TopDocument], None]) -> None:
        while True:
            try:
                return await self._connect()
            except ClusterError as error:
                show(self._build_header(0) | {"nodes_reached": 0, "tables": [], "unseen": [str(error)]})
                await asyncio.sleep(REFRESH_SECONDS)

    async def _connect(self) -> None:
        session, scope = self._session, AuditScope(tables=(self._table_name,) if self._table_name else ())
        await session.connect(math.inf)
        self._tables = {
            table.full_name: table for table in scope.select_tables(session.schema, session.settings)
        }
        self._check_configs = {name: scope.get_check_configs(session.settings, name) for name in self._tables}
        self._polled_tables = [
            name for name, limits in self._check_configs.items() if limits[HotPartitionConfig].sample_queries
        ]
        self._traffic_observer = WorkloadMonitor(session.poller, session.rate_limiter, self._tables)
        nodes = session.poller.reachable_nodes
        self._latency_scales = dict(
            zip(nodes, await run_on_nodes(nodes, self._detect_latency_scale), strict=True)
        )

    def _detect_latency_scale(self, node: Node) -> int | None:
        """From 4.1, Cassandra divides microseconds as if they were nanoseconds, and then rounds."""
        with suppress(ReadError):
            (version,) = next(
                self._session.client.iter_system_rows(node, "SELECT release_version FROM system.local")
            )
            release = tuple(map(int, re.findall(r"\d+", version)[:2]))
            return 1000 if release >= (4, 1) else 1 if release >= (4, 0) else None
        return None

    async def _sample_interval(self, seconds: float) -> SamplingInterval:
        session, poller = self._session, self._session.poller
        nodes, began = poller.reachable_nodes, poller.polled_at
        before = {name: poller.get_table_metrics(name).stats for name in self._tables}
        done = SamplingInterval(before, await read_counters(session.client, nodes))
        sampled = [
            self._tables[name] for name in self._busiest_tables if name in self._tables and session.jolokia
        ]

        async def poll() -> None:
            done.poll_results = await self._traffic_observer.sampler.poll_nodes(
                nodes if self._polled_tables else (), seconds
            )

        asking = [self._run_jolokia_samplers(node, sampled, seconds, done) for node in nodes if sampled]
        await run_concurrently([poll(), asyncio.sleep(seconds), *asking])
        done.end_counters, _ = await asyncio.gather(
            read_counters(session.client, nodes), poller.poll_nodes(nodes)
        )
        done.end_stats = {name: poller.get_table_metrics(name).stats for name in self._tables}
        done.seconds = poller.polled_at - began
        return self._update_busiest_tables(done)

    def _update_busiest_tables(self, done: SamplingInterval) -> SamplingInterval:
        if not self._table_name:
            requests = {name: done.count_requests(name) for name in self._tables}
            self._busiest_tables = sorted(
                filter(requests.get, requests), key=requests.__getitem__, reverse=True
            )[: 2 * MAX_TABLES]
        return done

    async def _run_jolokia_samplers(
        self, node: Node, tables: Sequence[Table], seconds: float, done: SamplingInterval
    ) -> None:
        assert self._session.jolokia
        samplers, wait = (
            [(table, kind) for table in tables for kind in SAMPLER_NAMES],
            self._session.rate_limiter.stop_event.wait,
        )
        try:
            summaries = await asyncio.to_thread(
                run_samplers, self._session.jolokia, node, samplers, seconds, wait
            )
        except ReadError as error:
            done.sampler_errors.append(f"{node.address}: {error.reason}")
        else:
            for (table, kind), summary in zip(samplers, summaries, strict=True):
                done.sampler_results[table.full_name, kind][node] = summary

    def _build_document(self, rounds: Sequence[SamplingInterval]) -> TopDocument:
        session = self._session
        tables, gaps = summarize_tables(
            rounds,
            self._traffic_observer,
            session.client.ring,
            self._tables,
            self._check_configs,
            self._latency_scales,
            self._key_count,
            self._show_keys,
        )
        busy = [
            table
            for table in tables
            if self._table_name
            or table["statements"]
            or any(table[f"{r}_per_second"] for r in ("reads", "writes", "scans"))
        ]
        for table in busy:
            if (table["keyspace"], table["table"]) not in self._polled_tables:
                table["keys"] = [key for key in table["keys"] if key["source"] == "Jolokia"]
                table["statements"] = []
        return self._build_header(sum(each.seconds for each in rounds)) | {
            "tables": busy[:MAX_TABLES],
            "more_tables": len(busy[MAX_TABLES:]),
            "unseen": self._list_limitations(rounds[-1], gaps),
        }

    def _build_header(self, seconds: float) -> TopDocument:
        client = self._session.client
        return {
            "seconds": round(seconds, 1),
            "cluster": client.name,
            "nodes_known": len(client.ring.nodes),
            "nodes_reached": len(self._session.poller.reachable_nodes),
        }

    def _list_limitations(self, last: SamplingInterval, gaps: Sequence[str]) -> list[str]:
        by_reason = defaultdict(list)
        for node, reason in self._session.poller.missing_reasons.items():
            by_reason[reason].append(node.address)
        unseen = [f"The rates on {', '.join(nodes)}: {reason}" for reason, nodes in by_reason.items()]
        reasons = [
            *(gaps if self._polled_tables else ()),
            *[POLLS_DISABLED().text] * (len(self._polled_tables) < len(self._tables)),
        ]
        unseen += [f"Statements: {reason}" for reason in reasons]
        unseen += [f"The samplers of {problem}" for problem in last.sampler_errors]
        if not self._session.jolokia:
            unseen.append(
                "Keys by rows, tombstones, bytes and contention, and the keys of counter writes and of requests "
                "that went to a node which is not their replica: set cassandra.jolokia"
            )
        return unseen
