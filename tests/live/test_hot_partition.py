"""Hot keys under real traffic.

Polls catch a request only while it runs, so these tests use requests that take a while, and let the sampling
continue until it is conclusive. A benchmark measures how long that takes for the quickest requests.
"""

import itertools
import os
from functools import partial

import pytest

from tests.lab import Cluster
from tests.lab.product import get_evidence_values, run_audit_command, run_daemon, wait_until
from tests.lab.traffic import run_traffic

CHECK = "hot-partition"
KEYS, ROWS = range(500), tuple(range(40))
READ = "SELECT * FROM {}.t WHERE k = ?"
WRITE = f"UPDATE {{}}.t SET v = 'a secret' WHERE k = ? AND c IN {ROWS}"
POLLING_SETTINGS = {"checks": {CHECK: {"sample_for": "3m", "min_rate": 5}}}
JOLOKIA = POLLING_SETTINGS | {"cassandra": {"jolokia": {}}}
NO_SAMPLER = {"checks": {CHECK: {"sample_queries": False, "min_rate": 5}}}


def create_table(cluster, keyspace):
    cluster.execute(f"CREATE TABLE {keyspace}.t (k int, c int, v text, PRIMARY KEY (k, c))")
    cluster.load(f"{keyspace}.t", "k, c, v", ((k, c, "x") for k in KEYS for c in ROWS))
    return keyspace


@pytest.fixture(scope="module")
def hot_keyspace(node):
    yield create_table(node, node.create_keyspace("hot_keyspace"))
    node.execute("DROP KEYSPACE hot_keyspace")


def run_hot_partition_audit(cluster, keyspace, settings):
    return run_audit_command(cluster, "--keyspace", keyspace, "--check", CHECK, settings=settings)


def generate_events(day):
    """Each event goes under its own user, and under the empty one."""
    for n in itertools.count():
        yield f"user{n % 300}", day, n
        yield "", day, n


def generate_blobs(size):
    value = os.urandom(size)
    return ((n % 20, value) for n in itertools.count())


@pytest.mark.parametrize(
    ("operation", "cql", "source", "settings"),
    [
        ("read", READ, "system_views.queries", POLLING_SETTINGS),
        pytest.param("write", WRITE, "system_views.queries", POLLING_SETTINGS, marks=pytest.mark.slow),
        ("read", READ, "Jolokia", JOLOKIA),
        ("write", WRITE, "Jolokia", JOLOKIA),
    ],
    ids=["polled reads", "polled writes", "counted reads", "counted writes"],
)
def test_names_the_key_and_its_source(node, hot_keyspace, operation, cql, source, settings):
    with run_traffic(node, cql.format(hot_keyspace), KEYS, hot_key=7, hot_share=0.5, rate=1500):
        report = run_hot_partition_audit(node, hot_keyspace, settings)
    finding = report.get_finding(CHECK)
    assert (finding["key"], finding["operation"], finding["source"]) == ({"k": "7"}, operation, source)
    assert (finding["token"], finding["replicas"]) == (str(node.get_token("hot_keyspace.t", k=7)), node.hosts)
    low, high = finding["evidence"]["share"]["interval"]
    assert 0.1 <= low < get_evidence_values(finding)["share"] <= high
    assert finding["severity"] == "warning" and get_evidence_values(finding)["requests_per_second"] > 0
    assert "secret" not in report.stdout + report.stderr
    assert node.execute(finding["confirm"]).one().k == 7
    assert len(finding["statements"]) == (operation == "write")
    for statement in finding["statements"]:
        node.execute(statement)
        node.execute("INSERT INTO hot_keyspace.t_sharded (k, shard, c, v) VALUES (7, 3, 1, 'x')")
        node.execute("DROP TABLE hot_keyspace.t_sharded")


@pytest.mark.parametrize(
    ("keys", "settings"),
    [(KEYS, POLLING_SETTINGS), (range(5), POLLING_SETTINGS), (KEYS, JOLOKIA), (range(2), JOLOKIA)],
)
def test_a_uniform_load_passes_however_few_its_keys(node, hot_keyspace, keys, settings):
    with run_traffic(node, READ.format(hot_keyspace), keys, rate=1500):
        assert run_hot_partition_audit(node, hot_keyspace, settings).get_outcome(CHECK, "t") == "passed"


def test_a_key_under_either_limit_passes(node, hot_keyspace):
    with run_traffic(node, READ.format(hot_keyspace), KEYS, hot_key=7, hot_share=0.02, rate=1500):
        assert not run_hot_partition_audit(node, hot_keyspace, JOLOKIA).get_findings()
    with run_traffic(node, READ.format(hot_keyspace), [7], rate=20):
        assert (
            run_audit_command(node, "--keyspace", hot_keyspace, "--check", CHECK).get_outcome(CHECK, "t")
            == "passed"
        )


def test_an_idle_large_partition_is_not_hot_although_the_auditor_reads_it(node, keyspace):
    node.execute(f"CREATE TABLE {keyspace}.t (k int, c int, v int, PRIMARY KEY (k, c))")
    node.load(f"{keyspace}.t", "k, c, v", ((1, c, c) for c in range(3000)))
    thresholds = {"large-partition": {"max_rows": 1000}, CHECK: {"min_rate": 1}}
    report = run_audit_command(node, "--keyspace", keyspace, settings={"checks": thresholds})
    assert report.get_finding("large-partition")["severity"] == "warning"
    assert report.get_outcome(CHECK, "t") == "passed"


def test_too_few_samples_and_no_source_are_partial(node, hot_keyspace):
    with run_traffic(node, READ.format(hot_keyspace), KEYS, rate=200):
        short_sampling_settings = {
            "checks": {CHECK: {"sample_for": "0.1s", "min_rate": 1, "min_share": 0.001}}
        }
        result = run_hot_partition_audit(node, hot_keyspace, short_sampling_settings).get_result(CHECK, "t")
        assert (result["outcome"], result["reason_code"]) == ("partial", "too_few_polled_requests")
        result = run_hot_partition_audit(node, hot_keyspace, NO_SAMPLER).get_result(CHECK, "t")
        assert (result["outcome"], result["reason_code"]) == ("partial", "key_polls_disabled")


def test_an_unreachable_jolokia_falls_back_to_polling(node, hot_keyspace):
    settings = POLLING_SETTINGS | {"cassandra": {"jolokia": {"port": 8779}}}
    with run_traffic(node, READ.format(hot_keyspace), KEYS, hot_key=7, hot_share=0.9, rate=1500):
        assert (
            run_hot_partition_audit(node, hot_keyspace, settings).get_finding(CHECK)["source"]
            == "system_views.queries"
        )


@pytest.mark.slow
def test_counter_writes_need_jolokia(node, keyspace):
    node.execute(f"CREATE TABLE {keyspace}.t (k int PRIMARY KEY, n counter)")
    with run_traffic(node, f"UPDATE {keyspace}.t SET n = n + 1 WHERE k = ?", KEYS, hot_key=7, rate=500):
        result = run_hot_partition_audit(node, keyspace, POLLING_SETTINGS).get_result(CHECK, "t")
        jolokia_findings = run_hot_partition_audit(node, keyspace, JOLOKIA).get_findings(CHECK)
    assert (result["outcome"], result["reason_code"]) == ("partial", "writes_not_shown")
    assert [finding["key"] for finding in jolokia_findings if finding["operation"] == "write"] == [{"k": "7"}]


@pytest.mark.slow
@pytest.mark.parametrize(("source", "settings"), [("Jolokia", JOLOKIA), ("write times", NO_SAMPLER)])
def test_names_an_empty_key_that_every_event_is_added_to(node, keyspace, source, settings):
    table = f"{keyspace}.t"
    node.execute(f"CREATE TABLE {table} (u text, day int, n int, v int, PRIMARY KEY ((u, day), n))")
    cql = f"INSERT INTO {table} (u, day, n, v) VALUES (?, ?, ?, 1)"
    with run_traffic(node, cql, params=partial(generate_events, 20270101), rate=1000):
        wait_until(lambda: node.execute(f"SELECT count(*) FROM {table}").one().count > 2500)
        (finding,) = wait_until(
            lambda: run_audit_command(node, "--table", table, settings=settings).get_findings(CHECK)
        )
    assert finding["key"] == {"u": "''", "day": "20270101"}
    assert (finding["operation"], finding["source"]) == ("write", source)
    assert node.execute(finding["confirm"]).one() == ("", 20270101)
    node.execute(*finding["statements"])


@pytest.fixture(scope="module")
def small_heap_node():
    with Cluster(heap="512M") as cluster:
        cluster.create_keyspace("blobs")
        yield cluster


def test_an_oversized_poll_is_not_repeated_by_the_next_audit(small_heap_node, tmp_path):
    """Values of 600 kB pass the limit from node metrics, so only a reply shows them."""
    cluster = small_heap_node
    cluster.execute("CREATE TABLE blobs.medium (k int PRIMARY KEY, v blob)")
    cql, params = "INSERT INTO blobs.medium (k, v) VALUES (?, ?)", partial(generate_blobs, 600_000)
    settings = {"checks": {CHECK: {"sample_for": "1m", "min_rate": 1}}, "state_dir": tmp_path}
    with run_traffic(cluster, cql, params=params, rate=20, seconds=90) as traffic_stats:
        first, second = (run_hot_partition_audit(cluster, "blobs", settings) for _ in range(2))
    assert first.get_result(CHECK, "medium")["reason_code"] == "poll_reply_too_large"
    assert second.get_result(CHECK, "medium")["reason"] == first.get_result(CHECK, "medium")["reason"]
    assert second.json["cost"]["bytes_read"] == 0 < first.json["cost"]["bytes_read"] < 50_000_000
    assert traffic_stats.succeeded and not traffic_stats.failed


def test_writes_that_could_fill_the_heap_are_never_polled(small_heap_node):
    cluster = small_heap_node
    cluster.execute("CREATE TABLE blobs.large (k int PRIMARY KEY, v blob)")
    cluster.load("blobs.large", "k, v", [(0, os.urandom(12_000_000))])
    cluster.flush("blobs")
    cql, params = "INSERT INTO blobs.large (k, v) VALUES (?, ?)", partial(generate_blobs, 12_000_000)
    with run_traffic(cluster, cql, params=params, rate=3, seconds=30):
        report = run_audit_command(cluster, "--table", "blobs.large", "--check", "costly-query")
    assert report.get_result("costly-query")["reason_code"] == "poll_exceeds_heap"
    assert report.json["cost"]["bytes_read"] == 0 and cluster.nodes[0].is_alive


@pytest.mark.slow
def test_the_daemon_shows_only_the_token_and_closes_the_finding_when_traffic_stops(node, hot_keyspace):
    token = str(node.get_token("hot_keyspace.t", k=7))
    with run_daemon(node, JOLOKIA | {"include": ["hot_keyspace.t"]}) as daemon:
        with run_traffic(node, WRITE.format(hot_keyspace), KEYS, hot_key=7, hot_share=0.5, rate=500):
            (finding,) = wait_until(lambda: daemon.wait_for_cycles().get_findings(CHECK))
        assert (finding["token"], finding["key"]) == (token, None)
        wait_until(lambda: daemon.wait_for_cycles().get_outcome(CHECK, "t") == "passed")
        assert "secret" not in daemon.log


@pytest.mark.slow
@pytest.mark.parametrize("hot_key", [None, 7])
def test_the_daemon_polls_a_busy_node_slowly_until_it_has_a_candidate(node, hot_keyspace, hot_key):
    settings = {"include": ["hot_keyspace.t"], "schedule": {"every": "1h"}}
    with (
        run_traffic(node, READ.format(hot_keyspace), KEYS, hot_key=hot_key, rate=1000),
        run_daemon(node, settings) as daemon,
    ):
        report = daemon.wait_for_cycles(seconds=330)
        seconds = report.json["cost"]["seconds"]
        polls_per_second = daemon.get_metric("queries_total") / seconds
    if hot_key:
        assert report.get_finding(CHECK)["token"] == str(node.get_token("hot_keyspace.t", k=hot_key))
    else:
        assert report.get_outcome(CHECK, "t") == "passed" and polls_per_second < 60


@pytest.mark.slow
def test_a_key_that_overloads_its_replica_is_critical_and_shows_as_skew_without_a_sampler(three_node_cluster):
    keyspace = create_table(three_node_cluster, three_node_cluster.create_keyspace("hot_keyspace"))
    with run_traffic(three_node_cluster, READ.format(keyspace), KEYS, hot_key=7, hot_share=0.9, rate=1000):
        finding, report_without_sampler = (
            run_hot_partition_audit(three_node_cluster, keyspace, POLLING_SETTINGS).get_finding(CHECK),
            run_hot_partition_audit(three_node_cluster, keyspace, NO_SAMPLER),
        )
    three_node_cluster.execute("DROP KEYSPACE hot_keyspace")
    assert (finding["key"], finding["severity"]) == ({"k": "7"}, "critical") and get_evidence_values(finding)[
        "skew"
    ] >= 2
    skew = report_without_sampler.get_finding(CHECK)
    assert (skew["severity"], skew["token"], skew["replicas"]) == ("info", None, finding["replicas"])
    assert report_without_sampler.get_result(CHECK, "t")["reason_code"] == "key_polls_disabled"


@pytest.mark.slow
def test_names_a_key_that_is_hot_in_the_other_datacenter():
    with Cluster(nodes={"dc1": 1, "dc2": 1}) as cluster:
        keyspace = create_table(cluster, cluster.create_keyspace("hot_keyspace"))
        replica = cluster.session.cluster.metadata.get_replicas(keyspace, (7).to_bytes(4))[0]
        settings = POLLING_SETTINGS | {
            "cassandra": {"local_datacenter": "dc2" if replica.datacenter == "dc1" else "dc1"}
        }
        with run_traffic(cluster, READ.format(keyspace), [7], rate=1000):
            report = run_hot_partition_audit(cluster, keyspace, settings)
        assert report.json["cluster"]["datacenter"] != replica.datacenter
        assert report.get_finding(CHECK)["key"] == {"k": "7"}
