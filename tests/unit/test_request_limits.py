"""The request limit, as a function of the schema and node metrics."""

import random

import pytest

from auditor.client.requests import RangeRead, return_all_rows
from auditor.cql.paging import DEFAULT_FETCH_SIZE
from auditor.cql.types import parse_type
from auditor.model.schema import Column, Replication, Table
from auditor.model.tokens import TokenRange
from auditor.scan.page_sizer import PageSizer
from auditor.scan.request_limits import RangeSizeInfo, get_cheapest_selection, get_request_limit
from auditor.units import DAY, MIB

GIB = 1024 * MIB
RING = TokenRange(0, 2**64)
TIME_WINDOWS = {"class": "TimeWindowCompactionStrategy"}


def create_table(*value_types, key_type="int", has_clustering=True, **options):
    kinds = [(key_type, "partition_key"), *[("int", "clustering")] * has_clustering]
    kinds += [(name, "regular") for name in value_types]
    columns = tuple(Column(f"c{n}", parse_type(name, {}), name, kind) for n, (name, kind) in enumerate(kinds))
    return Table("id", "app", "t", columns, Replication("SimpleStrategy", ()), **options)


def create_info(heap_bytes, max_partition_size, disk_bytes=100 * GIB, **metrics):
    return RangeSizeInfo(
        heap_bytes,
        max_partition_size=max_partition_size,
        disk_bytes=disk_bytes,
        disk_bytes_per_token=disk_bytes / RING.width,
        **metrics,
    )


def get_limit(table, info, token_range=RING):
    return get_request_limit(RangeRead(table, token_range, table.columns, return_all_rows), info)


def test_fixed_size_rows_get_full_pages_beside_any_partition_and_with_no_metrics():
    for info in create_info(512 * MIB, 50 * GIB), RangeSizeInfo():
        limit = get_limit(create_table("int", "double"), info)
        assert (limit.is_readable, limit.fetch_size) == (True, DEFAULT_FETCH_SIZE)


@pytest.mark.parametrize(("heap_bytes", "fetch_size"), [(4 * GIB, 7), (8 * GIB, 15), (16 * GIB, 31)])
def test_a_page_of_the_largest_cells_fits_a_thirty_second_of_the_heap(heap_bytes, fetch_size):
    assert get_limit(create_table("blob"), create_info(heap_bytes, 200 * MIB)).fetch_size == fetch_size


def test_the_nodes_max_mutation_size_bounds_a_cell():
    info = create_info(16 * GIB, 200 * MIB, max_mutation_bytes=64 * MIB)
    assert get_limit(create_table("blob"), info).fetch_size == 7


@pytest.mark.parametrize(("sstables", "is_readable"), [(8, True), (9, False), (None, False)])
def test_all_versions_of_one_row_must_fit_a_quarter_of_the_heap(sstables, is_readable):
    info = create_info(512 * MIB, 15 * MIB, sstables_per_key=sstables)
    assert get_limit(create_table("blob", has_clustering=False), info).is_readable == is_readable


@pytest.mark.parametrize(("column_count", "is_readable"), [(3, True), (9, False)])
def test_a_merged_row_must_fit_twice_since_the_reply_copies_it(column_count, is_readable):
    info = create_info(512 * MIB, 42 * MIB, sstables_per_key=3, partition_bytes=126 * MIB)
    assert get_limit(create_table(*["blob"] * column_count), info).is_readable == is_readable


def test_an_unknown_heap_is_small_unless_max_row_bytes_says_otherwise():
    table = create_table("text")
    assert not get_limit(table, RangeSizeInfo()).is_readable
    assert get_limit(table, RangeSizeInfo(max_row_bytes=GIB)).fetch_size == 7


def test_a_small_column_lets_the_keys_be_read_where_the_values_cannot():
    table, info = create_table("blob", "int"), create_info(512 * MIB, 200 * MIB)
    selected, timed = get_cheapest_selection(table)
    keys = get_request_limit(
        RangeRead(table, RING, table.partition_key + selected, return_all_rows, timed), info
    )
    assert (get_limit(table, info).is_readable, keys.is_readable, keys.fetch_size) == (
        False,
        True,
        DEFAULT_FETCH_SIZE,
    )


def test_a_collection_accumulates_over_time_windows():
    info = create_info(8 * GIB, 3 * MIB)
    assert get_limit(create_table("set<int>"), info).is_readable
    assert not get_limit(
        create_table("set<int>", compaction=TIME_WINDOWS, default_ttl=30 * DAY), info
    ).is_readable


def test_deleted_partitions_limit_the_range_whatever_the_fetch_size():
    info = create_info(512 * MIB, MIB, 200 * MIB, partitions_per_token=200_000 / RING.width)
    limit = get_limit(create_table("int", key_type="text"), info)
    assert 200_000 * limit.max_width / RING.width * 2**16 <= 16 * MIB
    assert get_limit(create_table("int"), info).max_width > RING.width / 2


@pytest.mark.parametrize("partition_bytes", [MIB, 10 * MIB, 100 * MIB])
def test_a_range_for_full_pages_almost_never_holds_more_than_a_page(partition_bytes):
    """Every partition is as large as the metrics allow."""
    rng, count = random.Random(0), 2000
    info = create_info(
        8 * GIB,
        partition_bytes,
        sstables_per_key=1,
        partition_bytes=partition_bytes,
        stored_bytes_per_token=count * partition_bytes / RING.width,
    )
    limit = get_limit(create_table("blob"), info)
    mean_count = count * limit.full_page_width / RING.width

    def draw_count():
        arrivals, position = 0, rng.expovariate(1)
        while position < mean_count:
            arrivals, position = arrivals + 1, position + rng.expovariate(1)
        return arrivals

    assert mean_count * partition_bytes > limit.page_bytes / 50
    assert sum(draw_count() * partition_bytes > limit.page_bytes for _ in range(5000)) <= 2


@pytest.mark.parametrize("seed", range(30))
def test_no_reply_raises_a_request_above_its_limit(seed):
    rng = random.Random(seed)
    table = create_table(*rng.choices(["int", "blob", "text", "map<int, blob>"], k=rng.randint(1, 4)))
    info = create_info(
        rng.choice([512 * MIB, 8 * GIB]), rng.choice([1, 3, 20, 500]) * MIB, rng.choice([MIB, GIB])
    )
    sizer = PageSizer()
    for _ in range(50):
        read = RangeRead(
            table,
            rng.choice([RING, TokenRange.from_token(7)]),
            table.columns,
            return_all_rows,
            paging_state=rng.choice([None, b"x"]),
        )
        limit = get_request_limit(read, info)
        sent = sizer.limit_request(read, limit, None)
        assert (sent.fetch_size <= limit.fetch_size and sent.token_range.width <= limit.max_width) or (
            sent.fetch_size <= limit.full_fetch_size and sent.token_range.width <= limit.full_page_width
        )
        sizer.record_reply(
            sent, limit, sent.fetch_size, sent.fetch_size * rng.choice([1, 100, MIB]), rng.choice([None, 1])
        )


@pytest.mark.parametrize("seed", range(30))
def test_a_smaller_heap_or_a_larger_metric_never_allows_more(seed):
    rng = random.Random(seed)
    table = create_table(*rng.choices(["int", "blob", "set<text>"], k=rng.randint(1, 4)))
    info = create_info(rng.choice([GIB, 8 * GIB]), rng.choice([1, 3, 20]) * MIB, rng.choice([MIB, GIB]))
    limit = get_limit(table, info)
    for worse in (
        info._replace(heap_bytes=info.heap_bytes // 2),
        info._replace(max_partition_size=2 * info.max_partition_size),
        info._replace(max_partition_size=None),
        info._replace(sstables_per_key=100),
    ):
        lower = get_limit(table, worse)
        assert lower.is_readable <= limit.is_readable
        assert (lower.fetch_size <= limit.fetch_size, lower.full_page_width <= limit.full_page_width) == (
            True,
            True,
        )
