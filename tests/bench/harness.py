"""Times whole processes against a lab cluster, and prints measurements beside their targets."""

import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml

from tests.lab.product import COMMAND, CommandResult, build_cluster_settings
from tests.lab.tools import ensure_dsbulk


@dataclass
class TimedRun(CommandResult):
    seconds: float
    server_cpu_seconds: float
    client_cpu_seconds: float
    peak_memory_mb: float  # peak resident memory

    def __str__(self):
        return f"{self.seconds:.2f} s, server CPU {self.server_cpu_seconds:.2f} s, client CPU {self.client_cpu_seconds:.2f} s, {self.peak_memory_mb:.0f} MB"


def get_server_cpu_seconds(cluster):
    return sum(node.cpu_seconds() for node in cluster.nodes)


def run_timed(cluster, command, keep_output=True):
    with (
        tempfile.TemporaryDirectory() as working_directory,
        tempfile.TemporaryFile("w+") as stdout_file,
        tempfile.TemporaryFile("w+") as stderr_file,
    ):
        server_cpu_before, cpu_times_before, started, peak_kib = (
            get_server_cpu_seconds(cluster),
            psutil.Process().cpu_times(),
            time.perf_counter(),
            0,
        )
        child = subprocess.Popen(
            command,
            stdout=stdout_file if keep_output else subprocess.DEVNULL,
            stderr=stderr_file,
            cwd=working_directory,
        )
        while child.poll() is None:
            # The ru_maxrss from wait4 would include this process's own memory, from before the exec.
            with suppress(OSError, IndexError):
                peak_kib = int(Path(f"/proc/{child.pid}/status").read_text().split("VmHWM:")[1].split()[0])
            time.sleep(0.01)
        seconds, cpu_times_after = time.perf_counter() - started, psutil.Process().cpu_times()
        client_cpu_seconds = (
            cpu_times_after.children_user
            + cpu_times_after.children_system
            - cpu_times_before.children_user
            - cpu_times_before.children_system
        )
        stdout_file.seek(0), stderr_file.seek(0)
        return TimedRun(
            child.returncode,
            stdout_file.read(),
            stderr_file.read(),
            seconds,
            get_server_cpu_seconds(cluster) - server_cpu_before,
            client_cpu_seconds,
            peak_kib * 1024 / 1e6,
        )


def run_auditor(cluster, *arguments, settings=None, form="json"):
    """Runs and times the auditor, unthrottled unless `settings` has a `budget.intensity`."""
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        settings = {**(settings or {})}
        settings["budget"] = {"intensity": 1} | settings.get("budget", {})
        yaml.safe_dump(build_cluster_settings(cluster, settings), file)
        file.flush()
        return run_timed(cluster, [COMMAND, *map(str, arguments), "--config", file.name, "--format", form])


def run_dsbulk(cluster, operation, table, *arguments):
    """Runs and times dsbulk with its default settings. Discards the output of `unload`."""
    keyspace, name = table.split(".")
    command = [*ensure_dsbulk(), operation, "-h", cluster.hosts[0], "-k", keyspace, "-t", name, *arguments]
    timed_run = run_timed(cluster, command, keep_output=operation != "unload")
    assert timed_run.status == 0, timed_run.stderr
    return timed_run


def measure_fastest_run(measure, runs=2):
    return min((measure() for _ in range(runs)), key=lambda run: run.seconds)


def flush_and_compact(cluster, keyspace):
    """Flushes and compacts, so that no background work is charged to a measurement."""
    cluster.flush(keyspace)
    for node in cluster.nodes:
        node.run_nodetool("compact", keyspace)
    cluster.refresh_estimates()


def print_measurement(name, value, target=None, is_target_met=None):
    target_text = "" if target is None else f"  [target {target}: {'met' if is_target_met else 'MISSED'}]"
    print(f"{name}: {value}{target_text}", flush=True)
