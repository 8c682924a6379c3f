"""Times the CLI commands on the demo's small schema."""

import sys

from tests.bench.harness import measure_fastest_run, print_measurement, run_auditor, run_timed
from tests.lab import Cluster
from tests.lab.faults import load_fixture
from tests.lab.product import COMMAND
from tests.lab.sstables import find_table_directory

# The imports that `check-config` needs: a lower bound on its startup time.
LIBRARIES = "import click, yaml, pydantic; pydantic.create_model('Settings', hosts=list[str])"


def main():
    with Cluster(optimized=True) as cluster:
        large_partition = load_fixture(cluster).large
        table = f"shop.{large_partition.table}"
        for name, command in {
            "--help": [COMMAND, "--help"],
            "sstables": [
                COMMAND,
                "sstables",
                find_table_directory(cluster.nodes[0], "shop", large_partition.table),
            ],
            "the libraries that read settings, alone": [sys.executable, "-c", LIBRARIES],
        }.items():
            print_measurement(
                name, measure_fastest_run(lambda command=command: run_timed(cluster, command), 5)
            )
        for arguments in (
            ["check-config"],
            ["doctor"],
            ["census", table],
            ["census", table, "--bytes"],
            ["inspect", table, "--token", large_partition.token],
            ["top"],
            ["audit", "--dry-run"],
            ["audit", "--table", table],
            ["audit"],
            ["audit", "--full"],
            ["audit", "--intensity", "0.1"],
        ):
            print_measurement(
                " ".join(map(str, arguments)),
                measure_fastest_run(
                    lambda arguments=arguments: run_auditor(cluster, *arguments, form="text")
                ),
            )
