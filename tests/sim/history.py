"""A seeded random sequence of faults, fixes, outages, reloads and clock steps on a simulated cluster."""

import random
import uuid
from dataclasses import replace

from auditor.scan.quota import WorkloadClass
from auditor.units import DAY, GB, HOUR, MB, MIB
from tests.sim import SimAuditor, SimCluster, SimPartition
from tests.sim.oracle import COSTLY, HOT, Thresholds, find_faults

QUOTA_BYTES = 20 * GB
GROWING_KEY, DRIFTED_KEY, HOT_KEY = -5, 1000, 7
GROWTH_AGE_DAYS = 20  # the growing partition starts at half of max_rows, so it gets there in as many days
DAILY_WINDOWS = {"class": "TimeWindowCompactionStrategy", "compaction_window_unit": "DAYS"}
# (table options, the SSTables that compaction may leave with a version of one row)
COMPACTION_PROFILES = [
    *[({"compaction": {"class": "SizeTieredCompactionStrategy"}}, 20)] * 5,
    ({"compaction": {"class": "LeveledCompactionStrategy"}}, 20),
    ({"compaction": {"class": "SizeTieredCompactionStrategy", "enabled": "false"}}, 150),
    ({"compaction": DAILY_WINDOWS, "default_time_to_live": 60 * DAY}, 58),
]


class RandomHistory:
    """Each `apply_` method is one kind of event. A seed uses a random subset, so that those interact often."""

    def __init__(self, seed, state_directory):
        self.random = rng = random.Random(seed)
        self.initial_thresholds = self.thresholds = thresholds = Thresholds(
            max_rows=rng.choice([300] * 7 + [6000]),
            max_bytes=rng.choice([20 * MB, 100 * MB]),
            max_cell_bytes=rng.choice([2 * MB, 10 * MB]),
            max_elements=rng.choice([1000, 10_000]),
            max_tombstones=rng.choice([50, 1000]),
        )
        self.lowered_thresholds = thresholds._replace(
            max_rows=thresholds.max_rows * 2 // 3,
            max_bytes=thresholds.max_bytes // 4,
            max_cell_bytes=thresholds.max_cell_bytes // 4,
            max_elements=thresholds.max_elements // 4,
            max_tombstones=thresholds.max_tombstones // 2,
        )
        node_count = rng.choice([1, 2, 3, 5])
        self.cluster = SimCluster(
            node_count,
            rf=rng.randint(1, min(node_count, 3)),
            latency=rng.choice([0.01, 0.05]),
            warn=int(thresholds.max_tombstones * rng.choice([0.5, 0.5, 1, 1, 4])),
            fail=thresholds.max_tombstones * 10,
            seed=seed,
            vnodes=1,
            heap_bytes=rng.choice([512, 2048, 8192, 8192]) * MIB,
            max_mutation_bytes=rng.choice([16, 16, 64]) * MIB,
        )
        self.max_versions, self.copies, self.rows_per_day = {}, {}, {}
        self.tables = [self._create_table(f"t{n}") for n in range(rng.randint(1, 2))]
        self.tables[0].indexed = self.tables[0].small_column and seed % 3 == 0
        self.events = rng.sample(sorted(name for name in dir(self) if name.startswith("apply_")), 8)
        if "apply_drift" in self.events:
            self._create_copy(self.tables[0], is_view=rng.random() < 0.5)
        for table in self.cluster.tables.values():
            table.id = str(uuid.uuid5(uuid.NAMESPACE_OID, table.name))
        self.has_agents, self.intensity = rng.random() < 0.4, rng.choice([0.1, 0.1, 1])
        self.time_limit = None  # of the next cycle, if not the default
        self._state_directory = state_directory
        self.auditor = SimAuditor(self.cluster, self.build_settings() | {"state_dir": state_directory})
        self.log = []

    def build_settings(self):
        twins = [
            {"source": f"app.{source.name}", "copy": f"app.{copy.name}"}
            for copy, source in self.copies.items()
            if not copy.base
        ]
        return {
            "cassandra": {"agent": self.has_agents},
            "checks": self.thresholds.build_settings()
            | {COSTLY: {"sample_for": "1s"}, HOT: {"sample_for": "2s"}},
            "budget": {
                "bytes_per_day": f"{QUOTA_BYTES}B",
                "intensity": self.intensity,
                "time_limit": f"{self.time_limit or 300:.3f}s",
            },
            "twins": twins,
        }

    def reload_settings(self):
        self.auditor.reload_settings(self.build_settings() | {"state_dir": self._state_directory})

    def find_faults(self, thresholds):
        return find_faults(self.cluster, thresholds, self.copies, self.rows_per_day)

    def run_event(self):
        name, table = self.random.choice([*self.events, "apply_fix"]), self.random.choice(self.tables)
        self.log.append(f"{name} on {table.name}")
        self.cluster.update_read_counters()
        getattr(self, name)(table, -self.random.randint(1, 4))

    def write_growing_partitions(self):
        """Add the rows that were written since the last cycle."""
        clock = self.cluster.clock
        age_days = GROWTH_AGE_DAYS + clock.elapsed / DAY
        for table in self.tables:
            if rate := self.rows_per_day.get((table.name, GROWING_KEY)):
                rows = SimPartition(
                    int(rate * age_days), written=(clock.wall() - age_days * DAY, clock.wall())
                )
                for target_table in self._list_with_copies(table):
                    target_table.put(GROWING_KEY, rows)

    def restore_cluster(self):
        for node in self.cluster.nodes.values():
            node.up, node.reroutes_reads, node.has_agent = True, False, True
        for table in self.cluster.tables.values():
            table.flush()

    def apply_long_partition(self, table, k):
        max_rows, now = self.initial_thresholds.max_rows, self.cluster.clock.wall()
        row_count = self.random.choice([max_rows * 4 // 5, max_rows + 1, max_rows + 600, max_rows + 3300])
        leading_tombstones = table.partitions.get(k, SimPartition()).leading_tombstones
        self._write(
            table,
            k,
            SimPartition(row_count, leading_tombstones=leading_tombstones, written=(now - 9 * DAY, now)),
            can_defer_flush=True,
        )

    def apply_wide_rows(self, table, k):
        width, narrow_row_count = self.random.choice([80_000, 400_000, 3 * MB]), self.random.choice([0, 20])
        size_bytes = self.initial_thresholds.max_bytes * self.random.choice([0.15, 0.5, 1.5])
        self._write(
            table,
            k,
            SimPartition(narrow_row_count + max(1, int(size_bytes / width)), width, narrow_row_count),
        )

    def apply_large_cell(self, table, k):
        width = self.initial_thresholds.max_cell_bytes + self.random.choice([-MB, 0, 1])
        self._write(
            table,
            k,
            SimPartition(3, self.random.choice([width, width, self.cluster.max_mutation_bytes - MB]), 2),
        )

    def apply_large_collection(self, table, k):
        max_elements = self.initial_thresholds.max_elements
        element_count = self.random.choice([max_elements // 2, max_elements, max_elements + 1, 1_000_000])
        self._write(table, k, SimPartition(2, elements=element_count * table.has_collection))

    def apply_overwrites(self, table, k):
        versions = self.random.choice([3, self.max_versions[table]])
        self._write(
            table, k, SimPartition(1, self.random.choice([100_000, 2_500_000, 14 * MB]), versions=versions)
        )

    def apply_row_tombstones(self, table, k):
        max_tombstones = self.initial_thresholds.max_tombstones
        count = int(max_tombstones * self.random.choice([0.8, 1, 6, 18])) + 1
        tombstone_replica = self.random.choice([None, *self.cluster.replicas(k)])
        row_count = min(table.partitions.get(k, SimPartition()).count, 1000)
        self._write(
            table,
            k,
            SimPartition(row_count, leading_tombstones=count, tombstone_replica=tombstone_replica),
            can_defer_flush=True,
        )

    def apply_null_cells(self, table, k):
        nulls = self.initial_thresholds.max_tombstones * self.random.choice([0.8, 1.5]) / 150
        self._write(table, k, SimPartition(150, nulls=nulls), can_defer_flush=True)

    def apply_purgeable_tombstones(self, table, k):
        self._write(table, k, SimPartition(10, purgeable=150_000))

    def apply_partition_deletes(self, table, _):
        key_bytes = 4 if table.key_type == "int" else 1000
        count = 0 if table.deleted.count else self.random.choice([50_000, 200_000])
        table.set_deleted_partitions(count, key_bytes, is_purgeable=self.random.random() < 0.5)

    def apply_growth(self, table, _):
        for target_table in self._list_with_copies(table):
            if self.rows_per_day.pop((target_table.name, GROWING_KEY), None):
                target_table.put(GROWING_KEY, None)
            else:
                self.rows_per_day[target_table.name, GROWING_KEY] = (
                    self.initial_thresholds.max_rows / 2 / GROWTH_AGE_DAYS
                )

    def apply_fix(self, table, k):
        k = self.random.choice([key for key in table.partitions if GROWING_KEY < key < 0] or [k])
        at_thresholds = SimPartition(
            self.thresholds.max_rows, leading_tombstones=self.thresholds.max_tombstones
        )
        self._write(table, k, self.random.choice([None, at_thresholds]))

    def apply_drift(self, *_):
        ((copy, source),) = self.copies.items()
        matching, missing, orphaned, stale = (
            (SimPartition(2), SimPartition(2)),
            (SimPartition(2), SimPartition(1)),
            (None, SimPartition(1)),
            (SimPartition(2), SimPartition(2, 11)),
        )
        source_rows, copy_rows = self.random.choice([matching, matching, missing, orphaned, stale])
        self.log.append(f"  source: {source_rows}, copy: {copy_rows}")
        source.put(DRIFTED_KEY, source_rows)
        copy.put(DRIFTED_KEY, copy_rows)

    def apply_index(self, table, _):
        """Create or drop an index. The values of its column are fixed for the table's life."""
        table.indexed = table.small_column and not table.indexed

    def apply_reads(self, table, _):
        """Start reads with a hot key, then spread them evenly, then stop them."""
        workloads = self.cluster.read_workloads
        if not workloads:
            self.cluster.add_read_workload(table, 2000, {HOT_KEY: 0.6}).visibility = 1
        elif workloads[0].keys:
            workloads[0].keys = {}
        else:
            workloads.clear()

    def apply_filtering(self, table, _):
        statements = self.cluster.scanning_statements
        if not statements.pop(table.name, None):
            statements[table.name] = f"SELECT * FROM app.{table.name} WHERE v = 0x01 ALLOW FILTERING"

    def apply_compaction_backlog(self, table, _):
        table.files = 20 if table.files < 20 else self.random.choice([1, 3])
        table.flush()

    def apply_table_options(self, table, _):
        if "compaction_window_unit" in table.options["compaction"]:
            table.options["default_time_to_live"] = self.random.choice([0, 60 * DAY, 200 * DAY])
        else:
            table.options["gc_grace_seconds"] = HOUR if table.options["gc_grace_seconds"] > HOUR else 10 * DAY

    def apply_replication_increase(self, *_):
        self.cluster.set_replication_factor(min(self.cluster.rf + 1, len(self.cluster.nodes), 3))

    def apply_reload(self, *_):
        is_lowered = self.thresholds == self.lowered_thresholds
        self.thresholds = self.initial_thresholds if is_lowered else self.lowered_thresholds

    def apply_node_outage(self, *_):
        node = self._choose_node()
        node.up = not node.up

    def apply_agent_outage(self, *_):
        node = self._choose_node()
        node.has_agent = not node.has_agent

    def apply_snitch_rerouting(self, *_):
        node = self._choose_node()
        node.reroutes_reads = not node.reroutes_reads

    def apply_restart(self, *_):
        self.auditor.restart()

    def apply_quota_exhaustion(self, *_):
        self.auditor.session.rate_limiter.charge_quota(
            self._choose_node().node, WorkloadClass.FULL_SCANS, QUOTA_BYTES
        )

    def apply_clock_step(self, *_):
        self.cluster.clock.offset += self.random.choice(
            [-HOUR, HOUR, 400 * DAY, -400 * DAY]
        ) - 450 * self.random.uniform(0.9, 1.1)

    def apply_short_time_limit(self, *_):
        self.time_limit = self.random.uniform(0.001, 1)

    def _create_table(self, name):
        rng = self.random
        options, max_versions = rng.choice(COMPACTION_PROFILES)
        table = self.cluster.table(
            name,
            small_column=rng.random() < 0.7,
            files=rng.choice([1, 1, 3]),
            has_collection=rng.random() < 0.3,
            key_type=rng.choice(["int", "int", "blob"]),
            **options,
        )
        table.distinct_values, self.max_versions[table] = rng.choice([1, 12, 2**31]), max_versions
        return table.fill(rng.choice([0, 5, 60, 60]), rng.choice([1, 4, 4]), width=rng.choice([10, 10, 2000]))

    def _create_copy(self, source, is_view):
        copy = self.cluster.table(
            "copy",
            small_column=source.small_column,
            has_collection=source.has_collection,
            key_type=source.key_type,
            base=source.name if is_view else None,
        )
        copy.distinct_values, self.copies[copy] = source.distinct_values, source
        for k, rows in source.partitions.items():
            copy.put(k, rows)

    def _write(self, table, k, rows, can_defer_flush=False):
        """No metric shows a memtable's partitions, so only those with narrow rows stay there."""
        should_flush = not can_defer_flush or self.random.random() < 0.7
        self.log.append(f"  key {k}: {rows}, flushed: {should_flush}")
        for target_table in self._list_with_copies(table):
            target_table.put(
                k, replace(rows, versions=1) if rows and target_table is not table else rows, should_flush
            )

    def _list_with_copies(self, table):
        return [table, *(copy for copy, source in self.copies.items() if source is table)]

    def _choose_node(self):
        return self.random.choice(list(self.cluster.nodes.values()))
