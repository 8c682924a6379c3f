"""A baseline, a trend and the terminal's early lines, on a real node."""

import os
import pty
import subprocess
from contextlib import suppress

import pytest

from tests.lab.product import COMMAND, run_audit_command

LOW_THRESHOLDS = {"checks": {"large-partition": {"max_rows": 1000}}}


@pytest.mark.unthrottled
def test_a_baseline_lets_only_new_and_worse_findings_fail(node, keyspace, tmp_path):
    table, baseline = f"{keyspace}.t", tmp_path / "old.json"
    node.execute(f"CREATE TABLE {table} (k int, c int, PRIMARY KEY (k, c))")
    node.load(table, "k, c", ((0, c) for c in range(2000)))

    def run_audit(*options, form="json"):
        return run_audit_command(
            node, "--table", table, "--check", "large-partition", *options, settings=LOW_THRESHOLDS, form=form
        )

    first = run_audit()
    baseline.write_text(first.stdout, "utf-16")
    assert (first.status, run_audit("--baseline", baseline).status) == (1, 0)
    node.load(table, "k, c", ((0, c) for c in range(2000, 4000)))
    worse = run_audit("--baseline", baseline, form="markdown")
    assert worse.status == 1 and "rows: 4,000, was 2,000" in worse.stdout and "CREATE TABLE" in worse.stdout
    node.execute(f"TRUNCATE {table}")
    fixed = run_audit("--baseline", baseline)
    assert (fixed.status, [finding["id"] for finding in fixed.json["baseline"]["resolved"]]) == (
        0,
        [first.get_finding()["id"]],
    )


@pytest.mark.slow
def test_a_table_profile_has_its_size_and_estimated_partition_count(node, keyspace):
    node.execute(f"CREATE TABLE {keyspace}.t (k int PRIMARY KEY, v blob)")
    node.load(f"{keyspace}.t", "k, v", ((k, os.urandom(100)) for k in range(50_000)))
    node.flush(keyspace)
    node.refresh_estimates()
    (table,) = run_audit_command(node, "--keyspace", keyspace, "--check", "ttl-compaction").json["tables"]
    assert table["partitions"] == pytest.approx(50_000, rel=0.2)
    assert 5e6 < table["disk_bytes"] < 12e6


@pytest.mark.slow
def test_a_terminal_gets_a_line_for_each_finding_and_the_output_stays_json(node, keyspace, tmp_path):
    windows = "'class': 'TimeWindowCompactionStrategy', 'compaction_window_unit': 'MINUTES', 'compaction_window_size': 1"
    node.execute(
        f"CREATE TABLE {keyspace}.t (k int, c timestamp, PRIMARY KEY (k, c)) "
        f"WITH default_time_to_live = 864000 AND compaction = {{{windows}}}"
    )
    master_fd, slave_fd = pty.openpty()
    command = [COMMAND, "audit", "--host", node.hosts[0], "--keyspace", keyspace, "--format", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=slave_fd) as process:
        os.close(slave_fd)
        output = b""
        with suppress(OSError):  # the other end has closed
            while chunk := os.read(master_fd, 4096):
                output += chunk
        assert process.stdout.read().startswith(b"{")
    assert output.decode().count(f"ttl-compaction in {keyspace}.t") == 1
