"""The partition index reader, on generated SSTables. tests/live/test_sstables.py uses real ones."""

import os
import random
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest

from auditor.checks.registry import CHECKS
from auditor.sstable import directories, search
from auditor.sstable.component_file import ReadMeter, decode_vint
from auditor.sstable.listing import DEFAULT_MIN_SIZE, list_partitions
from auditor.sstable.measurer import MAX_PARTITIONS, MAX_RANGES, TableMeasurer
from auditor.sstable.partitioners import PARTITIONERS
from tests import sstable_writer
from tests.lab.offline import list_sstables
from tests.sstable_writer import COMPRESSORS, TOKENS, compress_data_file, encode_short_bytes, write_sstable

FORMATS = ["big", "bti"]
TABLE_ID = "0123456789abcdef0123456789abcdef"
token = TOKENS["Murmur3Partitioner"]


@pytest.fixture
def home(tmp_path):
    return tmp_path / "data/shop" / f"events-{TABLE_ID}"


def build_partition_sizes(count, size=100, first=0):
    return {b"key %d" % n: size for n in range(first, first + count)}


def build_listing(*paths, min_size=1000, top=100):
    return list_partitions(paths, lambda table: min_size, top, True)


def get_sizes_by_key(listing):
    return {bytes.fromhex(p["key_hex"]): p["bytes"] for t in listing["tables"] for p in t["partitions"]}


def write_random_table(rng, table_directory):
    """Writes SSTables of both formats, which overlap or are disjoint as after levelled compaction."""
    partitioner = rng.choice(list(TOKENS))
    keys = sorted({rng.randbytes(rng.choice([1, 4, 17, 60])) for _ in range(400)}, key=TOKENS[partitioner])
    sizes, sstable_counts = Counter(), Counter()
    for number in range(rng.randint(1, 6)):
        start = rng.choice([0, rng.randrange(len(keys))])
        candidate_keys = keys[start : start + rng.choice([1, 50, 400])]
        chosen = rng.sample(candidate_keys, rng.randint(1, len(candidate_keys)))
        sstable_sizes = {key: 70 + int(rng.lognormvariate(7, 2.5)) for key in chosen}
        interval = rng.choice([1, 8, 128, 300])
        descriptor = write_sstable(
            table_directory,
            number,
            sstable_sizes,
            rng.choice(FORMATS),
            partitioner,
            interval=interval,
            chance=rng,
        )
        if sum(sstable_sizes.values()) < 3_000_000 and rng.random() < 0.5:
            compress_data_file(descriptor, rng.choice(list(COMPRESSORS)), rng.choice([4096, 65_536]))
        sizes.update({TOKENS[partitioner](key): size for key, size in sstable_sizes.items()})
        sstable_counts.update(map(TOKENS[partitioner], sstable_sizes))
    return PARTITIONERS[partitioner], sizes, sstable_counts


def assert_bounds(ranges, ring, sizes):
    assert (ranges[0].start, ranges[-1].end) == (ring.min_token, ring.max_token)
    assert all(a.start < a.end == b.start < b.end for a, b in pairwise(ranges))
    remaining = sorted(sizes.items(), reverse=True)
    for _, up_to, bound in ranges:
        while remaining and remaining[-1][0] <= up_to:
            bound -= remaining.pop()[1]
        assert bound >= 0


@pytest.mark.parametrize("name", TOKENS)
def test_tokens_are_those_of_the_driver(name):
    rng = random.Random(1)
    keys = [rng.randbytes(size) for size in range(1, 70) for _ in range(10)]
    assert list(map(PARTITIONERS[name].compute_token, keys)) == list(map(TOKENS[name], keys))


def test_vints_of_every_length():
    for number in (2**bits + step for bits in range(64) for step in (-1, 0)):
        data = sstable_writer.encode_vint(number)
        assert decode_vint(b"x" + data + b"\xff", 1) == (number, 1 + len(data))


@pytest.mark.parametrize("seed", range(40))
def test_sizes_are_exact_and_range_bounds_hold(seed, home):
    rng, measurer = random.Random(seed), TableMeasurer(ReadMeter())
    ring, sizes, sstable_counts = write_random_table(rng, home)
    for min_size in rng.sample([*rng.choices(list(sizes.values()), k=2), 1, max(sizes.values()) + 1], 4):
        requested_tokens = [
            *rng.choices(list(sizes), k=5),
            min(sizes) + 1,
            ring.min_token,
            ring.max_token,
            2**130,
        ]
        measured = measurer.measure_table([home], min_size, requested_tokens)
        assert (measured.complete, measured.more, measured.bytes) == (True, False, sizes.total())
        expected = {*requested_tokens, *(key_token for key_token in sizes if sizes[key_token] >= min_size)}
        assert set(measured.partitions) == {
            (key_token, sizes[key_token], sstable_counts[key_token]) for key_token in expected
        }
        assert all(a.bytes >= b.bytes for a, b in pairwise(measured.partitions))
        assert_bounds(measured.ranges, ring, sizes)


@pytest.mark.parametrize("seed", range(30))
def test_the_listing_is_complete_above_its_floor_when_max_fragments_or_top_is_small(seed, home, monkeypatch):
    rng = random.Random(seed)
    ring, sizes, _ = write_random_table(rng, home)
    monkeypatch.setattr(search, "MAX_FRAGMENTS", rng.choice([1, 100_000]))
    min_size, top = rng.choice(list(sizes.values())), rng.choice([0, 3, 1000])
    (table,) = build_listing(home, min_size=min_size, top=top)["tables"]
    listed_sizes = {
        ring.compute_token(bytes.fromhex(each["key_hex"])): each["bytes"] for each in table["partitions"]
    }
    assert len(listed_sizes) <= top and all(
        min_size <= sizes[each] == size for each, size in listed_sizes.items()
    )
    assert listed_sizes.keys() >= {each for each in sizes if sizes[each] >= table["floor"]}
    assert table["more"] == (table["floor"] > min_size)
    if search.MAX_FRAGMENTS > 1:
        largest = sorted((size for size in sizes.values() if size >= min_size), reverse=True)
        assert (list(listed_sizes.values()), table["more"]) == (largest[:top], len(largest) > top)


@pytest.mark.parametrize("form", FORMATS)
def test_a_large_partition_in_several_sstables_is_summed_from_few_bytes(form, home):
    for number, size in enumerate([60_000_000, 39_999_900, 100]):
        write_sstable(
            home, number, build_partition_sizes(20_000, 20_000, 10_000 * number) | {b"giant": size}, form
        )
    listing = build_listing(home, min_size=100_000_000)
    assert get_sizes_by_key(listing) == {b"giant": 100_000_000}
    assert listing["cost"]["bytes_read"] < listing["tables"][0]["bytes"] / 10_000
    assert get_sizes_by_key(build_listing(home, min_size=100_000_001)) == {}


@pytest.mark.parametrize("form", FORMATS)
def test_ranges_are_even_and_a_large_partition_has_its_own(form, home):
    sstables = [build_partition_sizes(15_000, 20_000, 10_000 * n) | {b"giant": 5_000_000} for n in range(2)]
    sizes = Counter()
    for number, sstable_sizes in enumerate(sstables):
        write_sstable(home, number, sstable_sizes, form)
        sizes.update({token(key): size for key, size in sstable_sizes.items()})
    ranges = TableMeasurer(ReadMeter()).measure_table([home], 10**8).ranges
    assert_bounds(ranges, PARTITIONERS["Murmur3Partitioner"], sizes)
    *others, largest_range = sorted(ranges, key=lambda token_range: token_range.bytes)
    assert largest_range[:2] == (token(b"giant") - 1, token(b"giant"))
    assert MAX_RANGES / 2 < len(ranges) <= MAX_RANGES + 1
    assert others[-1].bytes < 3 * sizes.total() / MAX_RANGES


@pytest.mark.parametrize("form", FORMATS)
def test_a_low_work_limit_raises_the_floor_and_later_requests_lower_it(form, home):
    for number in range(8):
        write_sstable(
            home,
            number,
            build_partition_sizes(2000, 20_000, 2000 * number) | {b"giant": 10**7},
            form,
            interval=4,
        )
    measurer = TableMeasurer(ReadMeter())
    measurements = [measurer.measure_table([home], 500_000, work=20_000) for _ in range(15)]
    assert measurements[0].more and measurements[0].floor > 2 * measurements[-1].floor
    assert all(
        measured.complete and measured.partitions == ((token(b"giant"), 8 * 10**7, 8),)
        for measured in measurements
    )


def test_the_list_is_capped(home):
    write_sstable(home, 1, {b"%d" % n: 1000 + n for n in range(MAX_PARTITIONS + 50)})
    measured = TableMeasurer(ReadMeter()).measure_table([home], 1000)
    assert (len(measured.partitions), measured.more, measured.floor) == (MAX_PARTITIONS, True, 1050)


def test_lookups_are_limited_and_later_requests_resume_them(home, monkeypatch):
    write_sstable(home, 1, {b"%d" % n: 10**6 + 10**5 * n for n in range(25)})
    write_sstable(home, 2, {b"%d" % n: 100 for n in range(25)})
    monkeypatch.setattr("auditor.sstable.measurer.MAX_LOOKUPS", 10)
    measurer = TableMeasurer(ReadMeter())
    measurements = [measurer.measure_table([home], 10**6) for _ in range(3)]
    assert [(len(measured.partitions), measured.more) for measured in measurements] == [
        (10, True),
        (20, True),
        (25, False),
    ]
    assert 2_400_100 < measurements[0].floor <= measurements[0].partitions[-1].bytes


def test_a_timeout_during_lookups_raises_the_floor(home):
    write_sstable(home, 1, build_partition_sizes(300) | {b"a": 90_000, b"b": 80_000})
    write_sstable(home, 2, build_partition_sizes(300) | {b"a": 100, b"b": 100, b"c": 500_000})

    def raise_timeout(size):
        raise search.SSTableReadTimeout

    meter = ReadMeter()
    with directories.open_live_sstables([home], meter) as opened:
        partition_search = search.PartitionSearch(*opened)
        for sstable in partition_search.sstables:
            partition_search.scan_sstable(sstable, 5000)
        meter.record_read = raise_timeout
        partitions, floor = partition_search.find_largest_partitions(10_000, 10, 100)
    assert partitions == [] and floor > 500_000


def test_a_scan_is_cached_until_its_sstable_is_replaced(home):
    meter = ReadMeter()
    measurer = TableMeasurer(meter)
    write_sstable(home, 1, build_partition_sizes(5000, 1000) | {b"old": 10**6})
    first, cost = measurer.measure_table([home], 500_000), meter.bytes_read
    assert measurer.measure_table([home], 500_000) == first and meter.bytes_read - cost < cost / 100
    write_sstable(home, 1, build_partition_sizes(5000, 1000) | {b"new": 10**6 + 1})
    assert measurer.measure_table([home], 500_000).partitions == ((token(b"new"), 10**6 + 1, 1),)


def write_corrupt_component(rng, table_directory):
    file = rng.choice(sorted(path for path in table_directory.iterdir() if not path.name.endswith("Data.db")))
    content = bytearray(file.read_bytes())
    for _ in range(rng.choice([1, 3, 30])):
        offset = rng.choice(
            [
                rng.randint(0, len(content)),
                rng.randrange(30),
                max(len(content) - rng.randrange(60), 0),
            ]
        )
        patch = rng.choice([rng.randbytes(1), rng.randbytes(8), bytes(8), b"\xff" * 8])
        content[offset : offset + len(patch)] = patch
    file.write_bytes(content if rng.random() < 0.9 else content[: rng.randint(0, len(content))])


def read_corrupt_table(rng, table_directory):
    """Corrupts a component and returns whether that was detected. Bytes that are not read are not checked."""
    write_corrupt_component(rng, table_directory)
    meter, min_size = ReadMeter(), rng.choice([1, 10**5])
    measured = TableMeasurer(meter).measure_table([table_directory], min_size, [0, 2**62, 2**126])
    assert measured.complete != bool(measured.reason)
    assert meter.bytes_read < 10**9
    return not (build_listing(table_directory, min_size=min_size, top=5)["complete"] and measured.complete)


def test_corrupt_components_never_raise_an_exception(tmp_path):
    detected_count = 0
    for seed in range(60):
        rng, table_directory = random.Random(seed), tmp_path / str(seed)
        write_random_table(rng, table_directory)
        detected_count += read_corrupt_table(rng, table_directory)
    assert detected_count > 30


@pytest.mark.parametrize("fault", ["missing", "halved", "empty", "a pipe"])
@pytest.mark.parametrize(
    "component",
    ["big-Data", "big-Index", "big-Summary", "big-Statistics", "bti-Data", "bti-Partitions", "bti-Rows"],
)
def test_a_damaged_file_is_named_and_the_rest_are_read(component, fault, home):
    write_sstable(home, 1, {b"giant": 10**6})
    descriptor = write_sstable(home, 2, build_partition_sizes(500, 20_000), component[:3])
    file = Path(f"{descriptor}{component[3:]}.db")
    if fault in ("halved", "empty"):
        os.truncate(file, file.stat().st_size // 2 if fault == "halved" else 0)
    else:
        file.unlink()
        if fault == "a pipe":
            os.mkfifo(file)
    listing = build_listing(home, min_size=500_000)
    assert (listing["complete"], get_sizes_by_key(listing)) == (False, {b"giant": 10**6})
    assert [entry["path"] for entry in listing["skipped"]] == [f"{descriptor}-Data.db"]


@pytest.mark.parametrize("stored_from", [2**31 - 1, 200])
@pytest.mark.parametrize("compressor", COMPRESSORS)
def test_keys_that_span_chunks_are_read_from_the_data(compressor, stored_from, home):
    rng = random.Random(1)
    sizes = {rng.randbytes(size): size + 301 for size in range(1, 900, 13)}
    compress_data_file(write_sstable(home, 1, sizes, "bti"), compressor, 256, stored_from)
    assert get_sizes_by_key(build_listing(home, min_size=1)) == sizes


@pytest.mark.parametrize(
    ("file", "change", "reason"),
    [
        ("CompressionInfo", None, "CompressionInfo.db is missing"),
        ("CompressionInfo", lambda info: info.replace(b"LZ4", b"Foo"), "compressor is unknown"),
        (
            "CompressionInfo",
            lambda info: encode_short_bytes(b"ZstdDictionaryCompressor") + info[15:],
            "needs a dictionary",
        ),
        ("Data", lambda data: data[:9] + b"?" + data[10:], "fails its checksum"),
        ("Data", lambda data: data[:40], "cut short"),
    ],
)
def test_compressed_data_that_cannot_be_read(file, change, reason, home):
    descriptor = write_sstable(home, 1, build_partition_sizes(10, 5000), "bti")
    compress_data_file(descriptor, "LZ4Compressor", 4096)
    path = Path(f"{descriptor}-{file}.db")
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    (skipped,) = build_listing(home)["skipped"]
    assert reason in skipped["reason"]


@pytest.mark.parametrize("name", ["qa-2-big", "shop-events-ka-2", "da-2-big"])
def test_an_unknown_format_is_named(name, home):
    write_sstable(home, 1, build_partition_sizes(5))
    (home / f"{name}-Data.db").touch()
    assert (
        TableMeasurer(ReadMeter()).measure_table([home], 1).reason
        == f"{name}-Data.db: not a format of Cassandra 3.0 to 6.0"
    )


@pytest.mark.parametrize(
    ("ending", "live"),
    [("", b"old"), ("comm", b"old"), ("abort:[,0,0][1]\n", b"old"), ("commit:[,0,0][1]\n", b"new")],
)
def test_a_transaction_log_tells_which_files_are_live(ending, live, home, tmp_path):
    """The new file is on a second disk, whose copy of the log is behind."""
    other = tmp_path / "more/shop" / home.name
    write_sstable(home, 1, {b"old": 5000})
    write_sstable(other, 2, {b"new": 5000})
    records = "ADD:[/elsewhere/nb-2-big-,0,8][1]\nREMOVE:[/elsewhere/nb-1-big-,17,8][2]\n"
    (home / "nb_txn_compaction_1.log").write_text(records + ending)
    (other / "nb_txn_compaction_1.log").write_text(records)
    listing = build_listing(tmp_path)
    assert (listing["complete"], get_sizes_by_key(listing)) == (True, {live: 5000})


@pytest.mark.parametrize("reads", [1, 4, 12, 40])
def test_a_compaction_that_ends_between_any_two_reads(reads, home):
    descriptors = [
        write_sstable(home, n, build_partition_sizes(300, 5000) | {b"giant": 10**6}) for n in (1, 2)
    ]

    class Compacting(ReadMeter):
        left = reads

        def record_read(self, size):
            self.left -= 1
            if self.left == 0:
                write_sstable(home, 3, build_partition_sizes(300, 10_000) | {b"giant": 2 * 10**6})
                for file in [
                    file for descriptor in descriptors for file in home.glob(f"{descriptor.name}-*")
                ]:
                    file.unlink()

    meter = Compacting()
    measured = TableMeasurer(meter).measure_table([home], 500_000)
    assert meter.left < 0 and measured.complete
    assert [partition[:2] for partition in measured.partitions] == [(token(b"giant"), 2 * 10**6)]


def test_snapshots_backups_and_tables_of_the_same_name_are_listed_separately(home):
    dropped = home.with_name("events-" + "f" * 32)
    for n, directory in enumerate(
        [home, dropped, home / "snapshots/monday", home / "backups", home / ".by_name"]
    ):
        write_sstable(directory, 1, {b"giant": 1000 + n})
    (home / "loop").symlink_to(home.parent)

    def list_tables(*paths):
        return [(t["id"], t["copy"], t["partitions"][0]["bytes"]) for t in build_listing(*paths)["tables"]]

    assert list_tables(home.parent.parent, home, home / "nb-1-big-Data.db") == [
        (TABLE_ID, None, 1000),
        ("f" * 32, None, 1001),
    ]
    assert list_tables(home / "snapshots", home / "backups") == [
        (TABLE_ID, "backups", 1003),
        (TABLE_ID, "snapshots/monday", 1002),
    ]
    assert list_tables(*home.glob("nb-1-*")) == [(TABLE_ID, None, 1000)]


def test_the_command(tmp_path):
    table_directory = tmp_path / "restored/shop/events"
    write_sstable(
        table_directory, 1, build_partition_sizes(10) | {b"pump-7": 100_000_000, b"\x1b[2J": 99_999_999}
    )
    run = list_sstables(tmp_path)
    (table,) = run.json["tables"]
    assert (run.status, run.json["format"], table["keyspace"], table["table"]) == (0, 1, "shop", "events")
    large_partition = {
        "token": str(token(b"pump-7")),
        "key_hex": "70756d702d37",
        "bytes": 100_000_000,
        "sstables": 1,
    }
    assert table["partitions"] == [large_partition]
    assert CHECKS["large-partition"].default_config.max_bytes == DEFAULT_MIN_SIZE
    text = list_sstables(table_directory, "--min-size", "95 MB", form="text").stdout
    assert "0x70756d702d37 (pump-7)\n" in text and "0x1b5b324a\n" in text
    for form in ("text", "json"):
        hidden = list_sstables(table_directory, "--hide-keys", form=form).stdout
        assert large_partition["token"] in hidden and "7075" not in hidden and "pump" not in hidden
    (tmp_path / "settings.yaml").write_text("tables: {shop.events: {large-partition: {max_bytes: 1MB}}}")
    assert (
        len(get_sizes_by_key(list_sstables(table_directory, "--config", tmp_path / "settings.yaml").json))
        == 2
    )
    (table_directory / "\x1b-Data.db").touch()
    run = list_sstables(table_directory, form="text")
    assert run.status == 3 and "incomplete" in run.stdout and "\\x1b-Data.db: not a format" in run.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [([], "no SSTables"), (["nowhere"], "does not exist"), (["--min-size", 0], "above 0")],
)
def test_bad_usage(arguments, cause, tmp_path):
    run = list_sstables(tmp_path, *arguments)
    assert (run.status, run.stdout) == (2, "") and cause in run.stderr


def test_the_command_imports_nothing_slow(home):
    write_sstable(home, 1, build_partition_sizes(10))
    imported = list_sstables(home, environment={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.split()
    assert "click" in imported and {"pydantic", "cassandra", "yaml", "rich", "logging"}.isdisjoint(imported)
