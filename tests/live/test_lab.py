"""Other tests trust the lab to load what it is given, and to leave nothing running."""

import json
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from cassandra import InvalidRequest

from tests.lab import Cluster
from tests.lab.traffic import run_traffic


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        cluster.create_keyspace("lab")
        yield cluster
    assert is_cleaned_up(cluster.nodes[0].pid, cluster.directory)


def is_cleaned_up(pid, directory):
    try:
        running = psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        running = False
    return not running and not Path(directory).exists()


@pytest.mark.slow
def test_loader_writes_every_row(cluster):
    cluster.execute("CREATE TABLE lab.loaded (k int, c int, v blob, PRIMARY KEY (k, c))")
    small_rows = [(n // 3, n, b"") for n in range(10_001)]
    large_rows = [(-1, n, bytes(1_000_000)) for n in range(40)]  # more than one mutation may hold

    assert cluster.load("lab.loaded", "k, c, v", iter(small_rows + large_rows)) == 10_041

    assert cluster.execute("SELECT count(*) FROM lab.loaded").one().count == 10_041
    cluster.flush("lab")
    on_disk = cluster.nodes[0].read_sstable_partitions("lab", "loaded")
    assert on_disk[cluster.get_token("lab.loaded", k=-1)].rows == 40


@pytest.mark.slow
def test_loader_raises_when_a_row_is_refused(cluster):
    cluster.execute("CREATE TABLE lab.refused (k text PRIMARY KEY)")
    with pytest.raises(InvalidRequest):
        cluster.load("lab.refused", "k", [("a",), ("",)])


@pytest.mark.slow
def test_traffic_keeps_to_its_rate_and_stops_by_itself(cluster):
    cluster.execute("CREATE TABLE lab.hits (k int PRIMARY KEY, n counter)")
    with run_traffic(
        cluster, "UPDATE lab.hits SET n = n + 1 WHERE k = ?", range(10), rate=100, seconds=1
    ) as traffic_stats:
        time.sleep(2)

    assert 0 < traffic_stats.succeeded <= 101
    assert cluster.execute("SELECT sum(n) FROM lab.hits").one()[0] == traffic_stats.succeeded


@pytest.mark.slow
def test_a_paused_node_is_gone_after_an_exception():
    with pytest.raises(ZeroDivisionError), Cluster() as cluster:
        cluster.nodes[0].pause()
        raise ZeroDivisionError

    assert is_cleaned_up(cluster.nodes[0].pid, cluster.directory)


@pytest.mark.slow
def test_the_node_is_gone_after_its_owner_is_killed():
    script = (
        "import json; from tests.lab import Cluster\n"
        "with Cluster() as c: print(json.dumps([c.nodes[0].pid, str(c.directory)]), flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parents[2], **pipes) as owner:
        pid, directory = json.loads(owner.stdout.readline())
        owner.kill()

    deadline = time.monotonic() + 30
    while not is_cleaned_up(pid, directory):
        assert time.monotonic() < deadline
        time.sleep(0.1)
