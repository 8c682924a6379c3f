"""Installs and runs the programs that the deployment files are written for."""

import functools
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.lab.tools import CACHE, ensure_conda_env, run_command

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
CHART = ROOT / "helm/cassandra-auditor"
AUDITOR = Path(sys.executable).with_name("cassandra-auditor")


def install_helm():
    return ensure_conda_env("helm", "kubernetes-helm=4") / "bin/helm"


def install_kubernetes_program(program):
    return (
        ensure_conda_env("kubernetes", "kubernetes-server=1.34", "kubernetes-client=1.34", "etcd")
        / "bin"
        / program
    )


def install_prometheus():
    return ensure_conda_env("prometheus", "prometheus=2.34") / "bin/prometheus"


@functools.cache
def run_apt(*arguments, **options):
    """For slow tests only: it needs Debian, and root."""
    if arguments != ("update",):
        run_apt("update")
    run_command(
        ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet", "--yes", *arguments], **options
    )


def extract_debian_program(package, program):
    """Unpacks a Debian package that conda-forge lacks; installing would start a service. Slow tests only."""
    directory = CACHE / "debian" / package
    if not directory.exists():
        directory.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory.parent) as download_directory:
            run_apt("download", package, cwd=download_directory)
            run_command(
                ["dpkg", "--extract", *Path(download_directory).glob("*.deb"), f"{download_directory}/files"]
            )
            Path(download_directory, "files").rename(directory)
    return directory / "usr/bin" / program


def install_promtool():
    return extract_debian_program("prometheus", "promtool")


def install_alertmanager():
    program = extract_debian_program("prometheus-alertmanager", "prometheus-alertmanager")
    templates = "usr/share/prometheus/alertmanager"  # Debian's build reads them from nowhere else
    if not Path("/", templates).exists():
        shutil.copytree(program.parents[2] / templates, Path("/", templates))
    return program


def render_chart(*options):
    """The chart's objects, for the release `shop` in the namespace `audit`."""
    text = run_command([install_helm(), "template", "shop", CHART, "--namespace", "audit", *options])
    return [manifest for manifest in yaml.safe_load_all(text) if manifest]


def find_object(objects, kind, name=""):
    return next(
        manifest
        for manifest in objects
        if manifest["kind"] == kind and manifest["metadata"]["name"].endswith(name)
    )


def find_free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


@contextmanager
def run_server(command, directory):
    """Runs a server for the length of a `with` block. Its log is printed, for pytest to show on a failure."""
    log = directory / f"{Path(command[0]).name}.log"
    with log.open("a") as output:
        process = subprocess.Popen(
            [str(argument) for argument in command], cwd=directory, stdout=output, stderr=output
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()
        print(f"The end of {log}:\n{log.read_text()[-3000:]}")


def wait_until(description, condition, seconds=60):
    """Returns the first true result of `condition`. Retries on errors, as a server may still be starting."""
    deadline, error = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        try:
            if result := condition():
                return result
        except (OSError, RuntimeError) as attempt_error:
            error = attempt_error
        time.sleep(0.2)
    raise TimeoutError(f"waited {seconds} s for {description}") from error
