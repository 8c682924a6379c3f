import math
import time
from datetime import UTC, datetime, timedelta

import pytest

from auditor.runtime.audit import run_audit as run_cycle
from auditor.runtime.scope import AuditScope
from auditor.runtime.session import AuditSession, Dependencies
from auditor.runtime.settings_loader import load_settings
from tests.lab.product import get_evidence_values, run_audit_command, run_cli

CHECK, DAY = "growing-partition", 86400
SETTINGS = {"checks": {"large-partition": {"max_rows": 10_000}}}


def write_time_series(node, keyspace, series, ttl=0, scale=1e6):
    """`series` maps each key to (rows, days ago that they began, days ago that they ended)."""
    node.execute(f"CREATE TABLE {keyspace}.t (k text, at timestamp, v int, PRIMARY KEY (k, at))")
    now = time.time()

    def generate_rows():
        for key, (count, began, ended) in series.items():
            for n in range(count):
                at = now - DAY * (began + (ended - began) * (n + 1) / count)
                yield key, int(at * 1000), n, int(at * scale), int(ttl and max(60, ttl - (now - at)))

    node.load(f"{keyspace}.t", "k, at, v", generate_rows(), "TIMESTAMP ? AND TTL ?")


def run_growth_audit(node, keyspace):
    return run_audit_command(node, "--keyspace", keyspace, "--check", CHECK, settings=SETTINGS)


def test_write_times_give_the_date_of_crossing(node, keyspace):
    write_time_series(
        node, keyspace, {"busy": (6000, 12, 0), "slow": (1500, 100, 0), "stopped": (9000, 30, 20)}
    )
    finding = run_growth_audit(node, keyspace).get_finding()
    assert finding["key"] == {"k": "'busy'"}
    assert get_evidence_values(finding)["days_to_limit"] == pytest.approx(8, abs=0.2)
    crossing_time = datetime.now(UTC) + timedelta(days=8)
    assert any(str((crossing_time + timedelta(hours=h)).date()) in finding["summary"] for h in (-6, 6))
    assert "week" in finding["remedy"]
    node.execute(finding["statements"][0])
    inspected = run_cli(node, "inspect", f"{keyspace}.t", "--token", finding["token"], settings=SETTINGS).json
    assert (inspected["growing"], get_evidence_values(inspected)["rows_per_day"]) == (
        True,
        pytest.approx(500, rel=0.02),
    )


@pytest.mark.parametrize(
    ("series", "ttl"),
    [
        ({f"day{d}": (1000, d + 0.8, d - 0.2) for d in range(1, 6)} | {"today": (800, 0.8, 0)}, 0),
        pytest.param(
            {f"week{w}": (6000, 7 * w + 5, 7 * w - 2) for w in range(1, 4)} | {"now": (4300, 5, 0)},
            0,
            marks=pytest.mark.slow,
        ),
        ({"first-day": (800, 0.8, 0)}, 0),
        ({"level": (6000, 6.9, 0)}, 7 * DAY),
        ({"bulk-load": (9000, 0.001, 0)}, 0),
    ],
    ids=["daily-buckets", "weekly-buckets", "no-siblings-yet", "held-by-ttl", "bulk-load"],
)
def test_partitions_that_will_stop_in_time_pass(node, keyspace, series, ttl):
    write_time_series(node, keyspace, series, ttl)
    assert run_growth_audit(node, keyspace).get_outcome(CHECK) == "passed"


@pytest.mark.slow
def test_a_bucket_that_grows_faster_than_its_siblings_is_found(node, keyspace):
    write_time_series(
        node,
        keyspace,
        {f"week{w}": (6000, 7 * w + 3, 7 * w - 4) for w in range(1, 4)} | {"now": (7000, 3, 0)},
    )
    assert run_growth_audit(node, keyspace).get_finding()["key"] == {"k": "'now'"}


@pytest.mark.parametrize("scale", [1e3, 1e9], ids=["milliseconds", "nanoseconds"])
def test_nothing_is_inferred_from_write_times_in_another_unit(node, keyspace, scale):
    write_time_series(node, keyspace, {"busy": (6000, 12, 0)}, scale=scale)
    assert run_growth_audit(node, keyspace).get_outcome(CHECK) == "partial"


def test_history_shows_growth_where_there_are_no_write_times(node, keyspace, tmp_path):
    node.execute(f"CREATE TABLE {keyspace}.t (k int, c int, PRIMARY KEY (k, c))")
    options = {("cassandra", "hosts"): node.hosts, ("state_dir",): tmp_path}
    settings = load_settings(None, {}, options | {("checks",): SETTINGS["checks"]})

    def audit_on_day(day, rows):
        node.load(f"{keyspace}.t", "k, c", ((1, c) for c in range(rows)))
        session = AuditSession(
            settings, Dependencies(clock=lambda: time.time() + day * DAY)
        )  # a new one, as after a restart
        report = run_cycle(session, AuditScope((keyspace,), checks=(CHECK,), sample_rows=math.inf))
        session.close()
        session.store.release_lock()
        return report

    assert audit_on_day(0, 2000).results[0].outcome == "partial"
    (finding,) = audit_on_day(3, 5000).findings
    assert finding.evidence["days_to_limit"].value == pytest.approx(5, abs=0.1)
    assert [size.rows for size in finding.history] == [2000, 5000]
    assert audit_on_day(6, 5000).results[0].outcome == "passed"
