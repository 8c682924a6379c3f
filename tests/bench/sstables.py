"""`sstables` beside Cassandra's SSTablePartitions, and as rows, files and bytes grow.

Loading 24 million rows through a node would take a quarter of an hour, so the files are written here,
uncompressed, with a Statistics.db that a node wrote for the same table.
"""

import functools
import re
import struct
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil

from auditor.config.sections import AgentSettings
from auditor.sources.agent_client import AgentClient
from tests.bench.harness import measure_fastest_run, print_measurement, run_timed
from tests.lab import Cluster, jvm
from tests.lab.offline import run_agent
from tests.lab.product import COMMAND
from tests.lab.sstables import find_table_directory
from tests.sstable_writer import encode_vint, write_sstable

NO_CLUSTER = SimpleNamespace(nodes=[])
_LIVE = {"big": struct.pack(">iq", 2**31 - 1, -(2**63)), "bti": b"\x80"}  # a partition's deletion time


def main():
    for form in ("big", "bti"):
        with create_table_directory() as table_directory:
            compare_with_sstablepartitions(form, table_directory)
        for name, sstable_count, partitions, size in [
            ("a tenth of the rows in the same bytes", 4, 150_000, 8800),
            ("1,000 SSTables", 1000, 1500, 3500),
        ]:
            with create_table_directory() as table_directory:
                for n in range(sstable_count):
                    sizes = build_partition_sizes(n, partitions, size) | {
                        b"spread": 160_000_000 // sstable_count
                    }
                    write_sstable(table_directory, n, sizes, form)
                print_cost(f"{form}, {name}", measure_search(table_directory, {b"spread": 160_000_000}))
        with create_table_directory() as table_directory:
            # Links to one file: the work is that of 32, but the page cache holds only one.
            descriptor = write_sstable(
                table_directory,
                0,
                build_partition_sizes(0, 1_500_000, 21_000) | {b"spread": 5_000_000},
                form,
            )
            for file in list(table_directory.iterdir()):
                for n in range(1, 32):
                    file.with_name(file.name.replace("-0-", f"-{n}-")).hardlink_to(file)
            run = measure_search(descriptor.parent, {b"spread": 160_000_000}, runs=1)
            print_cost(f"{form}, 1 TB of sparse files", run)
            print_measurement(f"{form}, 1 TB", f"{run.seconds:.1f} s", "under 60 s", run.seconds < 60)


@contextmanager
def create_table_directory():
    with tempfile.TemporaryDirectory() as data_directory:
        yield Path(data_directory, "bench", f"narrow-{'0' * 32}")


def build_partition_sizes(sstable_index, partitions, size):
    return {b"%02d%08d" % divmod(sstable_index * partitions + n, 10**8): size for n in range(partitions)}


def compare_with_sstablepartitions(form, table_directory):
    @functools.cache
    def build_partition_body(rows):
        """Each row has its flags, clustering, own size, predecessor's size, write time and one cell."""
        cell = b"\x00\x00\x08" + encode_vint(205) + bytes(205)
        row = encode_vint(len(cell)) + cell
        return _LIVE[form] + b"".join(b"\x24\x00" + n.to_bytes(4) + row for n in range(rows)) + b"\x01"

    rows_by_size = {
        12 + len(build_partition_body(rows)): rows for rows in (4, 190_000, 610_000)
    }  # with a key of 10 bytes
    small_size, quarter_size, large_size = rows_by_size
    statistics = read_real_statistics(form)
    for n in range(4):
        sizes = (
            build_partition_sizes(n, 1_500_000, small_size)
            | {b"spread out": quarter_size}
            | ({} if n else {b"one giant!": large_size})
        )
        descriptor = write_sstable(
            table_directory,
            n + 1,
            sizes,
            form,
            body=lambda size: build_partition_body(rows_by_size[size]),
        )
        Path(f"{descriptor}-Statistics.db").write_bytes(statistics)

    tool = jvm.build_tool_command("5.0", "SSTablePartitions", optimized=True)
    tool_run = run_timed(
        NO_CLUSTER, [*tool, "--csv", "--min-size", "30MiB", *table_directory.glob("*-Data.db")]
    )
    bytes_by_key = Counter()
    for key, size in re.findall(r'",([0-9a-f]+),true,\d+,(\d+),', tool_run.stdout):
        bytes_by_key[bytes.fromhex(key)] += int(size)
    assert bytes_by_key == {b"spread out": 4 * quarter_size, b"one giant!": large_size}, (
        tool_run.stdout,
        tool_run.stderr,
    )
    run = measure_search(table_directory, bytes_by_key, runs=5)
    ratio, share = (
        tool_run.seconds / run.seconds,
        run.json["cost"]["bytes_read"] / run.json["tables"][0]["bytes"],
    )
    print_measurement(
        f"{form}, SSTablePartitions",
        f"{tool_run.seconds:.1f} s, {tool_run.client_cpu_seconds:.1f} s of CPU",
    )
    print_cost(f"{form}, 6 million partitions of four rows", run)
    print_measurement(f"{form}, speedup", f"{ratio:.0f}x", "50x", ratio >= 50)
    print_measurement(f"{form}, share of the bytes read", f"{share:.4%}", "under 0.1%", share < 0.001)
    measure_agent_request(form, table_directory)


def measure_agent_request(form, table_directory):
    with run_agent(table_directory.parent.parent) as process:
        client = AgentClient(AgentSettings(port=process.port))
        for request_name in ("first", "second"):
            started = time.perf_counter()
            measurement = client.measure_partitions("127.0.0.1", "bench", "0" * 32, 500_000, with_ranges=True)
            seconds, bound_ratio = (
                time.perf_counter() - started,
                sum(r.bytes for r in measurement.ranges) / measurement.bytes,
            )
            memory = psutil.Process(process.pid).memory_info().rss / 1e6
            assert len(measurement.partitions) == 2
            print_measurement(
                f"{form}, the agent's {request_name} response for 500 kB",
                f"{seconds:.2f} s, complete above {measurement.floor:,} bytes, {len(measurement.ranges)} ranges whose bounds add up to {bound_ratio:.2f}x, {memory:.0f} MB of memory",
            )


def read_real_statistics(form):
    with Cluster(sstable_format=form) as cluster:
        cluster.create_keyspace("bench")
        cluster.execute("CREATE TABLE bench.narrow (k text, c int, v blob, PRIMARY KEY (k, c))")
        cluster.load("bench.narrow", "k, c, v", ((str(k), 0, b"") for k in range(10_000)))
        cluster.flush("bench")
        return next(
            find_table_directory(cluster.nodes[0], "bench", "narrow").glob("*-Statistics.db")
        ).read_bytes()


def measure_search(table_directory, expected, runs=3):
    run = measure_fastest_run(
        lambda: run_timed(NO_CLUSTER, [COMMAND, "sstables", table_directory, "--format", "json"]), runs
    )
    actual = {
        bytes.fromhex(partition["key_hex"]): partition["bytes"]
        for partition in run.json["tables"][0]["partitions"]
    }
    assert run.status == 0 and actual == expected, run.stdout
    return run


def print_cost(name, run):
    size, read = run.json["tables"][0]["bytes"], run.json["cost"]["bytes_read"]
    result_text = f"{size / 1e9:.1f} GB in {run.seconds:.2f} s ({run.client_cpu_seconds:.2f} s of CPU), {read / 1e6:.2f} MB read, {run.peak_memory_mb:.0f} MB of memory"
    print_measurement(name, result_text, "under 100 MB", run.peak_memory_mb < 100)


if __name__ == "__main__":
    main()
