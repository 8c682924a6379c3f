"""Tables whose careless read exhausts a 512 MB heap.

Each function creates and fills `KEYSPACE.t`, with the partition key `k`. The caller flushes the last SSTable.
Values are runs of one byte, so they compress to almost nothing on disk.
"""

import time

from tests.lab.node import STORAGE_SERVICE

MB = 1_000_000
DAY_SECONDS = 86_400
LARGE_KEY, SMALL_KEYS = 0, range(1, 201)
DAILY_WINDOWS = "compaction = {'class': 'TimeWindowCompactionStrategy', 'compaction_window_unit': 'DAYS'}"
# For mutations of up to 64 MiB.
LARGE_MUTATION_SETTINGS = {"commitlog_segment_size": "128MiB", "native_transport_max_frame_size": "128MiB"}


def create_table(cluster, keyspace, columns, options=""):
    """Disables compaction as nodetool does: the SSTable count stays fixed, and the schema does not show it."""
    cluster.execute(f"CREATE TABLE {keyspace}.t ({columns})" + f" WITH {options}" * bool(options))
    cluster.nodes[0].call(STORAGE_SERVICE, "disableAutoCompaction", keyspace, [])
    return f"{keyspace}.t"


def get_write_time(days_ago):
    return int((time.time() - days_ago * DAY_SECONDS) * 1e6)


def load_large_rows_after_small_rows(cluster, keyspace):
    table = create_table(cluster, keyspace, "k int, c int, v blob, PRIMARY KEY (k, c)")
    cluster.load(table, "k, c, v", ((k, 0, b"x") for k in SMALL_KEYS))
    cluster.load(table, "k, c, v", ((LARGE_KEY, c, bytes(1 if c < 2 else MB)) for c in range(302)))


def load_view_without_small_column(cluster, keyspace):
    base = f"{keyspace}.base"
    cluster.execute_ddl(
        f"CREATE TABLE {base} (c int PRIMARY KEY, k int, v blob)",
        f"CREATE MATERIALIZED VIEW {keyspace}.t AS SELECT * FROM {base} "
        "WHERE k IS NOT NULL AND c IS NOT NULL PRIMARY KEY (k, c)",
    )
    cluster.wait_for_view(keyspace, "t")
    cluster.load(base, "k, c, v", ((k, -k, b"x") for k in SMALL_KEYS))
    cluster.load(base, "k, c, v", ((LARGE_KEY, c, bytes(MB if c % 4 == 3 else 1)) for c in range(1200)))


def load_large_static_cell(cluster, keyspace):
    """A reply repeats the static cell in every row. `copy` has the same rows."""
    for table in (f"{keyspace}.t", f"{keyspace}.copy"):
        cluster.execute(f"CREATE TABLE {table} (k int, c int, s blob STATIC, v int, PRIMARY KEY (k, c))")
        cluster.load(table, "k, c, v", ((k, c, 1) for k in SMALL_KEYS for c in range(5)))
        cluster.load(table, "k, c, v", ((LARGE_KEY, c, 1) for c in range(600)))
        cluster.load(table, "k, s", [(LARGE_KEY, bytes(MB))])


def load_large_map(cluster, keyspace):
    table = create_collection_table(cluster, keyspace, "map<int, blob>")
    append_elements(cluster, table, ({n: bytes(MB)} for n in range(200)))


def load_large_set(cluster, keyspace):
    grow_set(cluster, create_collection_table(cluster, keyspace, "set<int>"), 0, 1_500_000)


def create_collection_table(cluster, keyspace, collection_type, options=""):
    columns = f"k int, c int, w int, v {collection_type}, PRIMARY KEY (k, c)"
    table = create_table(cluster, keyspace, columns, options)
    cluster.load(table, "k, c, w", ((k, 0, 1) for k in (LARGE_KEY, *SMALL_KEYS)))
    return table


def append_elements(cluster, table, batches, using=""):
    cluster.run_many(f"UPDATE {table} {using} SET v = v + ? WHERE k = {LARGE_KEY} AND c = 0", zip(batches))


def grow_set(cluster, table, start, stop):
    append_elements(cluster, table, (range(n, min(stop, n + 50_000)) for n in range(start, stop, 50_000)))


def load_long_clustering_keys(cluster, keyspace, partition_count=300):
    table = create_table(cluster, keyspace, "k int, c text, v int, PRIMARY KEY (k, c)")
    cluster.load(table, "k, c, v", ((n % partition_count, f"{n:04}".ljust(40_000), 1) for n in range(3000)))


def load_long_keys_in_one_partition(cluster, keyspace):
    load_long_clustering_keys(cluster, keyspace, partition_count=1)


def load_rare_large_values(cluster, keyspace):
    table = create_table(cluster, keyspace, "k int PRIMARY KEY, v blob")
    cluster.load(table, "k, v", ((k, bytes(10 if k % 100 else 12 * MB)) for k in range(2500)))


def load_overwrites_in_time_windows(cluster, keyspace):
    """A point read stops at the newest version. A range read holds all 28."""
    options = f"{DAILY_WINDOWS} AND default_time_to_live = {30 * DAY_SECONDS}"
    table = create_table(cluster, keyspace, "k int PRIMARY KEY, v blob", options)
    for days_ago in range(28, 0, -1):
        cluster.load(table, "k, v", [(LARGE_KEY, bytes(14 * MB))], f"TIMESTAMP {get_write_time(days_ago)}")
        cluster.flush(keyspace)
    cluster.load(table, "k, v", ((k, b"x") for k in SMALL_KEYS))


def load_two_row_widths(cluster, keyspace):
    """A fetch size that suits the 200 kB rows is fatal on the 4 MB rows, which small rows precede."""
    _load_two_partitions(cluster, keyspace, [1] * 20 + [4 * MB] * 70, [200_000] * 600)


def load_two_row_widths_under_threshold(cluster, keyspace):
    _load_two_partitions(cluster, keyspace, [1] * 20 + [3 * MB] * 29, [100_000] * 600)


def _load_two_partitions(cluster, keyspace, *value_sizes):
    """The partition 1, which has the narrow rows, comes before LARGE_KEY in token order."""
    table = create_table(cluster, keyspace, "k int, c int, v blob, PRIMARY KEY (k, c)")
    rows = ((k, c, bytes(size)) for k, sizes in enumerate(value_sizes) for c, size in enumerate(sizes))
    cluster.load(table, "k, c, v", rows)


def load_map_in_time_windows(cluster, keyspace):
    """No SSTable has more than 2.4 MB of a row of 264 MB."""
    table = create_collection_table(cluster, keyspace, "map<int, blob>", DAILY_WINDOWS)
    for days_ago in range(110, 0, -1):
        cluster.flush(keyspace)
        using = f"USING TIMESTAMP {get_write_time(days_ago)}"
        append_elements(cluster, table, [{days_ago: bytes(2_400_000)}], using)


def load_uncompacted_level_zero(cluster, keyspace):
    """A partition of 270 MB in 150 SSTables, under a strategy that should keep it in a few."""
    options = "compaction = {'class': 'LeveledCompactionStrategy'}"
    table = create_table(cluster, keyspace, "k int, c int, v blob, PRIMARY KEY (k, c)", options)
    for start in range(0, 2700, 18):
        cluster.flush(keyspace)
        cluster.load(table, "k, c, v", ((LARGE_KEY, c, bytes(100_000)) for c in range(start, start + 18)))
    cluster.load(table, "k, c, v", ((k, 0, b"x") for k in SMALL_KEYS))


def load_row_of_nine_blobs(cluster, keyspace):
    """A row of 126 MB, merged from three SSTables."""
    columns = [f"v{n}" for n in range(9)]
    table = create_table(cluster, keyspace, f"k int PRIMARY KEY, {', '.join(f'{c} blob' for c in columns)}")
    for index, column in enumerate(columns):
        if index % 3 == 0:
            cluster.flush(keyspace)
        cluster.load(table, ["k", column], [(LARGE_KEY, bytes(14 * MB))])
    cluster.load(table, "k, v0", ((k, b"x") for k in SMALL_KEYS))


def load_rows_over_default_mutation_size(cluster, keyspace):
    """Needs LARGE_MUTATION_SETTINGS."""
    table = create_table(cluster, keyspace, "k int, c int, v blob, PRIMARY KEY (k, c)")
    cluster.load(table, "k, c, v", ((k, 0, b"x") for k in SMALL_KEYS))
    cluster.load(table, "k, c, v", ((LARGE_KEY, c, bytes(50 * MB)) for c in range(5)))


def load_deleted_partitions(cluster, keyspace):
    """80 MB of partition tombstones, which a reply holds and a fetch size does not count."""
    table = create_table(cluster, keyspace, "k text PRIMARY KEY, v int")
    cluster.load(table, "k, v", ((str(k), 1) for k in range(500)))
    cluster.run_many(f"DELETE FROM {table} WHERE k = ?", ((f"-{n}".ljust(4000),) for n in range(20_000)))
