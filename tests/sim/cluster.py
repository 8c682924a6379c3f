"""A simulated cluster with the client's interface. It serves range reads from request objects, not CQL."""

import asyncio
import json
import random
import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from auditor.client.errors import ClusterError, ErrorKind, ReadError, TombstoneWarning
from auditor.client.requests import CqlResponse, RangeRead
from auditor.model.ring import Node, Ring
from auditor.model.schema import Replication
from auditor.sources.agent_client import AgentUnreachableError
from auditor.sources.partition_sizes import PARTITION_STATISTICS_TABLE
from auditor.sstable.disk_usage import DiskUsage
from auditor.sstable.measurement import MeasuredPartition, MeasuredRange, TableMeasurement
from auditor.sstable.metadata import SSTableContents, SSTableStats
from tests.sim.clock import VirtualClock
from tests.sim.node import SimNode
from tests.sim.sstables import SSTableSet
from tests.sim.tables import (
    ELEMENT_BYTES,
    ELEMENT_HEAP_BYTES,
    MURMUR3,
    ROW_OVERHEAD,
    TOMBSTONE_BYTES,
    SimTable,
    compute_token,
    encode_int,
    get_bucket_bound,
    to_mebibytes,
)

KEYSPACE = "app"
REQUEST_SECONDS, ROW_SECONDS, TIMEOUT_SECONDS = 0.0002, 1.5e-6, 12
SCANS_PER_SECOND, SCAN_SECONDS = 5, 0.1  # of each scanning statement, on each node


@dataclass
class ReadWorkload:
    """An application that reads one table. `keys` maps a key to its fraction of the reads."""

    table: SimTable
    rate: float
    keys: dict
    tombstones: int = 0  # scanned by each read of a key that is not in `keys`
    visibility: float = 0.1  # the probability that a poll of a replica sees one of its reads running


class ReplicaLoad(NamedTuple):
    """What a replica holds on its heap for one request."""

    row_count: int
    page_bytes: int  # the merged rows and their tombstones
    version_bytes: int  # the page's widest row, once for each other SSTable that has a version of it
    deleted_bytes: int  # partition tombstones, which count towards no fetch size

    @property
    def total_bytes(self):
        return self.page_bytes + self.version_bytes + self.deleted_bytes


class SimCluster:
    name, system_query_count = "sim", 0

    def __init__(
        self,
        nodes=1,
        rf=1,
        latency=0,
        warn=1000,
        fail=100_000,
        seed=0,
        vnodes=2,
        heap_bytes=8 * 2**30,
        max_mutation_bytes=16 * 2**20,
    ):
        self.heap_bytes, self.max_mutation_bytes = heap_bytes, max_mutation_bytes
        self.clock, self.random = VirtualClock(), random.Random(seed)
        self.round_trip, self.warn, self.fail = latency, warn, fail
        ring_nodes = [Node(f"id{n}", f"10.0.0.{n + 1}", "dc1", "rack1") for n in range(nodes)]
        token_owners = {
            self.random.randrange(*MURMUR3.full_range) + 1: node for node in ring_nodes for _ in range(vnodes)
        }
        self.ring, self.fetch_size_limits = Ring(MURMUR3, token_owners, "dc1"), {}
        self.set_replication_factor(rf)
        self._primary = self.ring.get_placement(Replication("NetworkTopologyStrategy", (("dc1", 1),)))
        self.nodes = {node: SimNode(node) for node in ring_nodes}
        self.tables, self.read_workloads = {}, []
        self.received_reads = []  # (node, read)
        self.warnings = self.aborts = self.largest_load = 0
        self.before_read = lambda node, read: None
        self.after_read = lambda read, load: None
        self.scanning_statements = {}  # by table name, the CQL of a range read that an application repeats
        self._counters_updated_at, self._sstable_cache = 0, {}

    def set_replication_factor(self, rf):
        """Set the replication factor. New replicas have the data immediately."""
        self.rf = rf
        self._placement = self.ring.get_placement(Replication("NetworkTopologyStrategy", (("dc1", rf),)))

    def table(self, name, **options):
        self.tables[name] = SimTable(name, self.clock, **options)
        return self.tables[name]

    def replicas(self, k):
        return [self.nodes[node] for node in self._placement.get_replicas(compute_token(k))]

    def add_read_workload(self, table, rate, keys=None, tombstones=0):
        self.update_read_counters()
        self.read_workloads.append(ReadWorkload(table, rate, keys or {}, tombstones))
        return self.read_workloads[-1]

    def update_read_counters(self):
        """Add the workloads' reads since the last call to the metrics. Call it before changing a workload."""
        now = self.clock.elapsed
        seconds, self._counters_updated_at = now - self._counters_updated_at, now
        for name in self.scanning_statements:
            for node in self.nodes.values():
                node.scans[name] += SCANS_PER_SECOND * seconds
                node.scanned_at[name] = now
        for workload in self.read_workloads:
            table, reads = workload.table, workload.rate * seconds
            uniform_reads = [
                (node, (1 - sum(workload.keys.values())) / len(self.nodes), workload.tombstones)
                for node in self.nodes.values()
            ]
            keyed_reads = [
                (
                    self.replicas(k)[0],
                    share,
                    table.partitions[k].leading_tombstones if k in table.partitions else 0,
                )
                for k, share in workload.keys.items()
            ]
            for node, share, tombstone_count in uniform_reads + keyed_reads:
                node.reads[table.name] += reads * share
                node.tombstones[table.name].add(
                    min(tombstone_count, self.fail + 1), now, workload.rate * min(seconds, 87) * share
                )

    # The client's interface.

    def connect(self, settings, last):
        if not any(node.up for node in self.nodes.values()):
            raise ClusterError("cannot connect")
        return self

    def measure_partitions(self, address, keyspace, table_id, min_size, tokens=(), with_ranges=False):
        """Return the TableMeasurement that the agent at `address` would return."""
        node, table = self._resolve_agent_target(address, table_id)
        sstables = self.get_sstables(node, table)
        stored = {
            compute_token(k): MeasuredPartition(
                compute_token(k), partition.bytes, sstables.count_sstables(partition)
            )
            for k, partition in sstables.partitions.items()
            if table.flushed_only_on.get(k, node) is node
        }
        listed = {token: partition for token, partition in stored.items() if partition.bytes >= min_size}
        listed |= {token: stored.get(token, MeasuredPartition(token, 0, 0)) for token in tokens}
        largest_first = tuple(sorted(listed.values(), key=lambda partition: -partition.bytes))
        ranges = tuple(
            MeasuredRange(
                *token_range,
                sum(
                    partition.bytes
                    for token, partition in stored.items()
                    if token_range.contains_token(token)
                )
                + table.deleted.count
                * table.deleted.partition_bytes
                * token_range.width
                // MURMUR3.full_range.width,
            )
            for token_range in (MURMUR3.full_range.split_evenly(64) if with_ranges and sstables.bytes else ())
        )
        return TableMeasurement(
            True, None, sstables.sstable_count, sstables.bytes, largest_first, False, min_size, ranges
        )

    def read_disk_usage(self, address, keyspace, table_id, host_id):
        node, table = self._resolve_agent_target(address, table_id)
        size_bytes = self.get_sstables(node, table).bytes
        return DiskUsage(has_host_id=True, directory_count=1, live_bytes=size_bytes, total_bytes=size_bytes)

    def read_contents(self, address, keyspace, table_id, gc_grace):
        node, table = self._resolve_agent_target(address, table_id)
        sstables = self.get_sstables(node, table)
        statistics = sstables.build_statistics()
        indexes = {"by_n": SSTableStats(1, [1], [1], 0)} if table.indexed and sstables.bytes else {}
        return SSTableContents(statistics, indexes, flushed=table.flushed_at)

    def _resolve_agent_target(self, address, table_id):
        (node,) = (node for node in self.nodes.values() if node.node.address == address)
        (table,) = (table for table in self.tables.values() if table.id == table_id)
        if not (node.up and node.has_agent):
            raise AgentUnreachableError("the agent did not answer")
        return node, table

    def close(self):
        pass

    def get_network_latency(self, node):
        return self.round_trip

    def format_grant_statement(self, resource, permission="SELECT"):
        return f"GRANT {permission} ON {resource};"

    def iter_system_rows(self, node, cql):
        if not self.nodes[node].up:
            raise ReadError(ErrorKind.UNREACHABLE)
        if PARTITION_STATISTICS_TABLE in cql:
            raise ReadError(ErrorKind.INVALID)
        self.update_read_counters()
        source = re.search(r"FROM \w+\.(\w+)", cql)[1]
        if source == "settings":
            return iter(self._select_settings(cql))
        if source == "keyspaces":
            return iter([(KEYSPACE, {"class": "NetworkTopologyStrategy", "dc1": str(self.rf)})])
        if source in ("tables", "views"):
            return iter([(json.dumps(row),) for row in self._list_definitions(source == "views")])
        if source == "built_views":
            return iter([(name,) for name in self.tables if f"view_name = '{name}'" in cql])
        if source == "prepared_statements":
            return iter([])
        return iter(
            [
                (KEYSPACE, name, *row)
                for name, table in self.tables.items()
                for row in self._build_system_rows(source, self.nodes[node], table)
            ]
            if source != "table_estimates"
            else self._build_size_estimates(node)
        )

    def _list_definitions(self, are_views):
        for table in self.tables.values():
            row = {"keyspace_name": KEYSPACE, "id": table.id} | table.options
            if are_views and table.base:
                where_clause = "k IS NOT NULL AND c IS NOT NULL"
                yield row | {
                    "view_name": table.name,
                    "base_table_name": table.base,
                    "where_clause": where_clause,
                }
            elif not (are_views or table.base):
                yield row | {"table_name": table.name}

    def _select_settings(self, cql):
        """Returns rows of system_views.settings with the names and units of Cassandra 5.0."""
        heap_mib, mutation_kib = self.heap_bytes // 2**20, self.max_mutation_bytes // 2**10
        settings = {
            "max_mutation_size": f"{mutation_kib}KiB",
            "max_mutation_size_in_kb": mutation_kib,
            "memtable_heap_space": f"{heap_mib // 4}MiB",
            "memtable_heap_space_in_mb": heap_mib // 4,
            "native_transport_max_request_data_in_flight": f"{self.heap_bytes // 10}B",
            "repair_session_space": f"{heap_mib // 16}MiB",
            "repair_session_space_in_mb": heap_mib // 16,
            "tombstone_failure_threshold": self.fail,
            "tombstone_warn_threshold": self.warn,
        }
        columns = re.search(r"SELECT (.+) FROM", cql)[1].split(", ")
        names = re.findall(r"'(\w+)'", cql) or settings
        rows = [{"name": name, "value": str(value)} for name, value in settings.items() if name in names]
        return [tuple(row[column] for column in columns) for row in rows]

    async def read(self, node, request):
        coordinator = self.nodes[node]
        if not coordinator.up:
            raise ReadError(ErrorKind.UNREACHABLE)
        if not isinstance(request, RangeRead):
            await asyncio.sleep(self.round_trip + REQUEST_SECONDS)
            return CqlResponse(
                request.reduce(self._list_running_queries(coordinator)),
                node,
                0,
                100,
                self.round_trip + REQUEST_SECONDS,
            )
        self.received_reads.append((node, request))
        self.before_read(coordinator, request)
        if not coordinator.up:
            await asyncio.sleep(TIMEOUT_SECONDS)
            raise ReadError(ErrorKind.NO_RESPONSE)
        other_replicas = [
            self.nodes[n]
            for n in self._placement.get_replicas(request.token_range.end)
            if n != node and self.nodes[n].up
        ]
        server = other_replicas[0] if coordinator.reroutes_reads and other_replicas else coordinator
        rows, scanned_rows, paging_state, warning = self._serve(server, request)
        seconds = REQUEST_SECONDS + ROW_SECONDS * (scanned_rows + (warning.count if warning else 0))
        server.busy_seconds += seconds
        server.max_request_seconds = max(server.max_request_seconds, seconds)
        await asyncio.sleep(self.round_trip + seconds)
        if warning and warning.count > self.fail:
            raise ReadError(
                ErrorKind.TOMBSTONES, warning=warning if server is coordinator else TombstoneWarning(0, None)
            )
        size_bytes = sum(map(len, filter(None, chain.from_iterable(rows)))) + 4 * sum(map(len, rows))
        visible_warning = warning if server is coordinator else None
        seconds += self.round_trip
        return CqlResponse(
            request.reduce(rows),
            node,
            len(rows),
            size_bytes,
            seconds,
            paging_state,
            visible_warning,
            request.get_last_key(rows),
        )

    def _serve(self, server, read):
        table, now = self.tables[read.table.name], self.clock.elapsed
        selectors = [column.name for column in read.columns]
        selectors += [f"writetime({column.name})" for column in read.writetime_columns]
        selectors += [f"ttl({column.name})" for column in read.writetime_columns if read.selects_ttls]
        # A read of key columns alone fetches every column. A collection is loaded even if it is not selected.
        selected = {column.name for column in read.columns + read.writetime_columns} - {"k", "c"}
        fetches_blob = "v" in selected or not selected
        resume_token, resume_clustering = (
            map(int, read.paging_state.split()) if read.paging_state else (None, 0)
        )
        slice_start = max(0, int.from_bytes(read.slice_start[0], signed=True)) if read.slice_start else 0
        named_clusterings = sorted(
            {int.from_bytes(clustering[0], signed=True) for clustering in read.clusterings}
        )
        start_token = read.token_range.start if resume_token is None else resume_token - 1
        response_rows, paging_state, token = [], None, None
        scanned_rows = tombstones = page_bytes = version_bytes = 0
        for token, k, rows in table.iter_partitions(start_token, read.token_range.end):
            first_clustering = resume_clustering if token == resume_token else slice_start
            clusterings = (
                [c for c in named_clusterings if 0 <= c < rows.count]
                if read.clusterings
                else range(slice_start, rows.count)
            )
            if rows.absent:
                clusterings = [c for c in clusterings if c not in rows.absent]
            clusterings = clusterings[: read.per_partition_limit]
            clusterings = clusterings[bisect_left(clusterings, first_clustering) :]
            clusterings = clusterings[: read.fetch_size - len(response_rows)]
            starts_at_head = first_clustering == 0 and not read.clusterings
            if rows.tombstone_replica in (None, server):
                tombstones += (
                    rows.leading_tombstones * starts_at_head + rows.nulls * len(clusterings) * fetches_blob
                )
            if tombstones > self.fail:
                tombstones = self.fail + 1
                break
            scanned_rows += len(clusterings) + rows.purgeable * starts_at_head
            if not clusterings:
                continue
            blob_bytes, elements = (
                rows.sum_widths(clusterings),
                rows.elements * (clusterings[-1] == rows.count - 1),
            )
            server.walked += blob_bytes + ROW_OVERHEAD * len(clusterings) + ELEMENT_BYTES * elements
            widest_row_bytes = ROW_OVERHEAD + ELEMENT_HEAP_BYTES * elements
            widest_row_bytes += fetches_blob * max(map(rows.get_value_size, clusterings[-2:]))
            version_bytes = max(version_bytes, (rows.versions - 1) * widest_row_bytes)
            response_rows += table.build_rows(selectors, k, rows, clusterings)
            page_bytes += fetches_blob * blob_bytes + ROW_OVERHEAD * len(clusterings)
            page_bytes += ELEMENT_HEAP_BYTES * elements
            if len(response_rows) == read.fetch_size:
                paging_state = b"%d %d" % (token, clusterings[-1] + 1)
                break
        tombstones = int(tombstones)
        end_token = token if paging_state or tombstones > self.fail else read.token_range.end
        deleted_count = table.deleted.count * (end_token - start_token) // MURMUR3.full_range.width
        load = ReplicaLoad(
            len(response_rows),
            page_bytes + TOMBSTONE_BYTES * tombstones,
            version_bytes,
            deleted_count * table.deleted.partition_bytes,
        )
        self.largest_load = max(self.largest_load, load.total_bytes)
        self.after_read(read, load)
        server.scans[table.name] += 1
        server.scanned_at[table.name] = now
        server.tombstones[table.name].add(tombstones, now)
        self.warnings += tombstones > self.warn
        self.aborts += tombstones > self.fail
        warning = TombstoneWarning(tombstones, token) if tombstones > self.warn else None
        return response_rows, scanned_rows + deleted_count, paging_state, warning

    def _list_running_queries(self, node):
        running_queries = []
        for workload in self.read_workloads:
            random_value, k = self.random.random(), self.random.randrange(10**6)
            for key, share in workload.keys.items():
                k, random_value = (key, 9) if random_value < share else (k, random_value - share)
            if workload.rate and node in self.replicas(k) and self.random.random() < workload.visibility:
                literal = k if workload.table.key_type == "int" else f"0x{encode_int(k).hex()}"
                task = f"SELECT * FROM {KEYSPACE}.{workload.table.name} WHERE k = {literal} LIMIT 5000"
                running_queries.append(
                    (b"thread", self.random.randbytes(8), encode_int(100, 8), task.encode())
                )
        for cql in self.scanning_statements.values():
            started, age_seconds = divmod(self.clock.elapsed, 1 / SCANS_PER_SECOND)
            if age_seconds < SCAN_SECONDS:
                task = f"QUERY {cql} [pageSize = 5000] at consistency ONE".encode()
                running_queries.append(
                    (b"scanner", encode_int(int(started), 8), encode_int(int(1e6 * age_seconds), 8), task)
                )
        return running_queries

    def get_sstables(self, node, table):
        generation = table.flush_count, table.files, self.rf
        cached_generation, sstables = self._sstable_cache.get((node, table), (None, None))
        if cached_generation != generation:
            has_whole_ring = self.rf >= len(self.nodes)
            partitions = {
                k: partition
                for k, partition in table.flushed.items()
                if has_whole_ring or node in self.replicas(k)
            }
            token_ranges = (
                token_range
                for token_range in self._placement.token_ranges
                if node.node in self._placement.get_replicas(token_range.end)
            )
            sstables = SSTableSet(
                table,
                partitions,
                sum(token_range.width for token_range in token_ranges) / MURMUR3.full_range.width,
            )
            self._sstable_cache[node, table] = generation, sstables
        return sstables

    def _build_size_estimates(self, node):
        rows = []
        for name, table in self.tables.items():
            sstables = self.get_sstables(self.nodes[node], table)
            tokens = sorted(map(compute_token, sstables.partitions))
            for token_range in self._primary.token_ranges if sstables.bytes else ():
                if self._primary.get_replicas(token_range.end) == (node,):
                    key_count = bisect_right(tokens, token_range.end) - bisect_right(
                        tokens, token_range.start
                    )
                    # Every SSTable adds one to every range.
                    entry_count = table.files * key_count + sstables.sstable_count
                    entry_count += table.deleted.count * token_range.width // MURMUR3.full_range.width
                    mean_bytes = sstables.bytes // sstables.entry_count
                    rows.append((name, *map(str, token_range), entry_count, mean_bytes, "local_primary"))
        return rows

    def _build_system_rows(self, source, node, table):
        now, name = self.clock.elapsed, table.name
        match source:
            case "columns":
                return table.list_columns()
            case "indexes":
                return [("by_n", "COMPOSITES", {"target": "n"})] * table.indexed
            case "max_partition_size":
                max_partition_bytes = self.get_sstables(node, table).max_partition_bytes
                return [(max_partition_bytes and to_mebibytes(get_bucket_bound(max_partition_bytes)),)]
            case "disk_usage":
                return [(to_mebibytes(self.get_sstables(node, table).bytes),)]
            case "rows_per_read":
                return [(0, 0)]
            case "tombstones_per_read":
                return [
                    tuple(node.tombstones[name].get_quantile(quantile, now) for quantile in (0.5, 0.99, 1))
                ]
            case "local_scan_latency":
                return [(int(node.scans[name]), now - node.scanned_at.get(name, -1e9) < 120, 0)]
            case "local_read_latency":
                return [(int(node.reads[name]), 0, 0)]
            case "local_write_latency":
                return [(table.writes, 0)]
        return []
