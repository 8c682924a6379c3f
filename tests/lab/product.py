"""Runs the installed `cassandra-auditor` against a lab cluster, as a user would."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import urllib3
import yaml
from prometheus_client.parser import text_string_to_metric_families

COMMAND = str(Path(sys.executable).with_name("cassandra-auditor"))
unthrottled = False  # see the marker of that name


def build_cluster_settings(cluster, settings=None):
    """Returns settings that connect to `cluster`, with each section of `settings` merged into them."""
    merged = {"cassandra": {"hosts": cluster.hosts[:1]}} | (
        {"budget": {"intensity": 1}} if unthrottled else {}
    )
    for name, value in (settings or {}).items():
        merged[name] = merged[name] | value if name in merged else value
    return json.loads(json.dumps(merged, default=str))


@dataclass
class CommandResult:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.stdout, self.stderr
        return json.loads(self.stdout)

    def get_findings(self, check=None, table=None):
        return filter_items(self.json["findings"], check, table)

    def get_finding(self, check=None, table=None):
        matches = self.get_findings(check, table)
        assert len(matches) == 1, (matches, filter_items(self.json["results"], check, table))
        return matches[0]

    def get_result(self, check, table=None):
        (result,) = filter_items(self.json["results"], check, table)
        return result

    def get_outcome(self, check, table=None):
        return self.get_result(check, table)["outcome"]


def filter_items(items, check=None, table=None):
    return [item for item in items if check in (None, item["check"]) and table in (None, item["table"])]


def get_evidence_values(finding):
    return {name: measured["value"] for name, measured in finding["evidence"].items()}


def run_cli(cluster, *arguments, settings=None, form="json", environment=None, command=COMMAND):
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "settings.yaml")
        file.write_text(yaml.safe_dump(build_cluster_settings(cluster, settings), sort_keys=False))
        process = subprocess.run(
            [command, *map(str, arguments), "--config", file, "--format", form],
            capture_output=True,
            text=True,
            cwd=directory,
            env=os.environ | (environment or {}),
        )
    assert "Traceback" not in process.stderr and "_failed" not in process.stderr, process.stderr
    return CommandResult(process.returncode, process.stdout, process.stderr)


def run_audit_command(cluster, *arguments, **options):
    return run_cli(cluster, "audit", *arguments, **options)


def wait_until(condition, seconds=90):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not true within {seconds} s"
        time.sleep(0.1)
    return value


class DaemonProcess:
    def __init__(self, cluster, directory, settings):
        self._cluster, self.settings_file, self._log = (
            cluster,
            directory / "settings.yaml",
            directory / "daemon.log",
        )
        self.configure(settings)
        with self._log.open("w") as log:
            arguments = ["serve", "--config", self.settings_file, "--listen", "127.0.0.1:0"]
            self.process = subprocess.Popen([COMMAND, *arguments], stdout=log, stderr=log, cwd=directory)

    def wait_until_listening(self):
        wait_until(lambda: self.get_log_events("started") or self.process.poll() is not None, 30)
        assert self.get_log_events("started"), self.log
        self.address = self.get_log_events("started")[0]["listen"]

    def configure(self, settings):
        new_file = self.settings_file.with_suffix(".new")
        new_file.write_text(
            yaml.safe_dump(build_cluster_settings(self._cluster, {"schedule": {"every": "1s"}} | settings))
        )
        new_file.replace(self.settings_file)

    @property
    def log(self):
        return self._log.read_text()

    def get_log_events(self, name):
        lines = (json.loads(line) for line in self.log.splitlines(keepends=True) if line.endswith("}\n"))
        return [line for line in lines if line["event"] == name]

    def get(self, path, **options):
        return urllib3.request("GET", f"http://{self.address}{path}", retries=False, timeout=10, **options)

    def get_samples(self, name, **labels):
        """The samples of one metric, named without its prefix, that have these labels."""
        families = text_string_to_metric_families(self.get("/metrics").data.decode())
        samples = (sample for family in families for sample in family.samples)
        return [
            s for s in samples if s.name == f"cassandra_auditor_{name}" and labels.items() <= s.labels.items()
        ]

    def get_metric(self, name, **labels):
        samples = self.get_samples(name, **labels)
        return sum(sample.value for sample in samples) if samples else None

    def report(self):
        return CommandResult(0, self.get("/api/v1/report").data.decode(), "")

    def wait_for_cycles(self, count=1, seconds=120):
        """Waits for `count` more successful cycles and returns the report.

        Use a `count` of 2 to get a cycle that started after the call.
        """
        expected_count = len(self.get_log_events("cycle_finished")) + count
        wait_until(lambda: len(self.get_log_events("cycle_finished")) >= expected_count, seconds)
        return self.report()


@contextmanager
def run_daemon(cluster, settings=None):
    """Runs the daemon, by default with a cycle every second."""
    with tempfile.TemporaryDirectory() as directory:
        daemon = DaemonProcess(cluster, Path(directory), settings or {})
        try:
            daemon.wait_until_listening()
            yield daemon
        finally:
            daemon.process.kill()
            daemon.process.wait()
