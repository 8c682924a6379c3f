"""`make demo`: starts a node, injects five faults, runs a costly query, audits it and stops it."""

import subprocess
import sys
from pathlib import Path

from tests.lab import Cluster
from tests.lab.faults import load_fixture
from tests.lab.traffic import run_traffic

REPORT = Path("demo-report.html")
SETTINGS = "tests/lab/demo.yaml"
EXIT_CODE_FINDINGS = 1  # the audit's exit status
COSTLY_QUERY = "SELECT id FROM shop.users WHERE name = ? ALLOW FILTERING"
COMMAND = Path(sys.executable).with_name("cassandra-auditor")


def main():
    _print_status("Starting Cassandra 5.0")
    with Cluster(heap="8G") as cluster:
        _print_status("Injecting five faults into the keyspace shop, each with a healthy control table")
        faults = load_fixture(cluster)
        options = ["audit", "--host", cluster.hosts[0], "--intensity", "1", "--config", SETTINGS]
        with faults.run_traffic(), run_traffic(cluster, COSTLY_QUERY, ["User 7"], rate=2):
            _print_status(f"$ cassandra-auditor top --host {cluster.hosts[0]} --for 5s")
            subprocess.run([COMMAND, "top", "--host", cluster.hosts[0], "--for", "5s"], check=True)
            _print_status(f"$ cassandra-auditor {' '.join(options)}")
            _run_audit(options)
            _print_status(f"Writing {REPORT}")
            REPORT.write_bytes(_run_audit([*options, "--format", "html"], stdout=subprocess.PIPE))
    _print_status(f"The node is stopped. Open {REPORT} to see the findings as a page.")


def _run_audit(options, stdout=None):
    process = subprocess.run([COMMAND, *options], stdout=stdout)
    if process.returncode != EXIT_CODE_FINDINGS:
        sys.exit(
            f"The audit exited with {process.returncode}; with faults injected it should be {EXIT_CODE_FINDINGS}."
        )
    return process.stdout


def _print_status(message):
    print(message, file=sys.stderr)


if __name__ == "__main__":
    main()
