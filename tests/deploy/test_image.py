"""The image, built by Buildah on a substitute base image that needs no registry: Debian and Python 3.11."""

import json
import os
import shutil
import ssl
import subprocess
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.deploy.programs import ROOT, run_apt
from tests.lab import Cluster
from tests.lab.tools import CACHE, run_command


def test_the_pins_meet_the_projects_requirements():
    lines = [
        line for line in (ROOT / "requirements.txt").read_text().splitlines() if not line.startswith("#")
    ]
    pins = dict(line.split("==") for line in lines)
    for line in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]:
        requirement = Requirement(line)
        pin = pins.get(canonicalize_name(requirement.name))
        assert pin and pin in requirement.specifier, f"run `make deploy-files` for {requirement}"


def build_base_archive():
    archive = CACHE / "debian/bookworm-python.tar"
    if not archive.exists():
        archive.parent.mkdir(parents=True, exist_ok=True)
        partial_archive = archive.with_suffix(f".{os.getpid()}.tar")
        run_command(
            [
                "mmdebstrap",
                "--variant=minbase",
                "--include=python3-venv,ca-certificates",
                "bookworm",
                partial_archive,
            ]
        )
        partial_archive.rename(archive)
    return archive


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    """The command, with a store of its own that holds the image `auditor`."""
    if not (shutil.which("buildah") and shutil.which("mmdebstrap")):
        run_apt("install", "--no-install-recommends", "buildah", "mmdebstrap")
    store = tmp_path_factory.mktemp("images")
    command = ["buildah", "--storage-driver=vfs", f"--root={store}/root", f"--runroot={store}/run"]

    base = run_command([*command, "from", "scratch"]).strip()
    run_command([*command, "add", base, build_base_archive(), "/"])
    # pip trusts what this machine trusts, in case packages come through a mirror.
    run_command([*command, "copy", base, Path(ssl.get_default_verify_paths().cafile).resolve(), "/ca.pem"])
    run_command([*command, "config", "--env=PIP_CERT=/ca.pem", "--env=PATH=/usr/bin:/bin", base])
    run_command([*command, "commit", "--rm", base, "base"])
    options = ["--isolation=chroot", "--pull-never", "--build-arg=BASE=localhost/base", "--tag=auditor"]
    run_command([*command, "build", *options, ROOT])
    yield command
    shutil.rmtree(store)


@pytest.mark.slow
def test_the_image_audits_a_node_as_non_root_on_a_read_only_filesystem(buildah, tmp_path):
    config = json.loads(run_command([*buildah, "inspect", "--type=image", "auditor"]))["OCIv1"]["config"]
    assert config["User"] == "10001:10001"
    container = run_command([*buildah, "from", "--pull-never", "auditor"]).strip()

    # The rest of the image belongs to root, so mounting over these makes all of it read-only.
    writable = ["/tmp", "/var/tmp", "/run/lock", "/var/lib/cassandra-auditor"]
    read_only_mounts = [f"--volume={tmp_path}:{directory}:ro" for directory in writable]
    container_command = [*buildah, "run", "--isolation=chroot", *read_only_mounts, container, "--"]
    assert run_command([*container_command, "id", "--user"]) == "10001\n"
    assert (
        run_command([*container_command, "sh", "-c", "find / -xdev -type d -writable 2>/dev/null || true"])
        == ""
    )
    assert metadata.version("cassandra-auditor") in run_command(
        [*container_command, *config["Entrypoint"], "--version"]
    )

    with Cluster() as cluster:
        cluster.create_keyspace("shop")
        cluster.execute("CREATE TABLE shop.events (device text, n int, PRIMARY KEY (device, n))")
        cluster.load("shop.events", "device, n", (("pump-7", n) for n in range(110_000)))
        token = cluster.get_token("shop.events", device="pump-7")
        audit = ["audit", "--host", cluster.hosts[0], "--full", "--intensity=1"]
        command = [*container_command, *config["Entrypoint"], *audit]
        report, page = (
            subprocess.run([*command, f"--format={output_format}"], capture_output=True, text=True)
            for output_format in ("json", "html")
        )

    assert (report.returncode, page.returncode) == (1, 1), report.stderr + page.stderr
    findings = [(finding["check"], finding["token"]) for finding in json.loads(report.stdout)["findings"]]
    assert ("large-partition", str(token)) in findings
    assert str(token) in page.stdout  # the page's template was packaged too
