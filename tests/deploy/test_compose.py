"""The Compose file. Its faults, and its settings for the auditor and Prometheus, run in test_pipeline.py."""

import json
from pathlib import Path

from tests.deploy.programs import AUDITOR, DEPLOY, ROOT
from tests.lab.tools import ensure_conda_env, run_command


def test_compose_accepts_the_file_and_finds_what_it_names():
    compose = ensure_conda_env("compose", "docker-compose") / "bin/docker-compose"
    project = json.loads(
        run_command([compose, "--file", DEPLOY / "compose/compose.yaml", "config", "--format=json"])
    )
    services = project["services"].values()

    assert Path(project["services"]["auditor"]["build"]["context"]) == ROOT.resolve()
    mounts = [
        mount for service in services for mount in service.get("volumes", ()) if mount["type"] == "bind"
    ]
    assert [mount["source"] for mount in mounts if not Path(mount["source"]).exists()] == []
    assert {port["host_ip"] for service in services for port in service.get("ports", ())} == {"127.0.0.1"}


def test_its_settings_pass_check_config():
    run_command([AUDITOR, "check-config", "--config", DEPLOY / "compose/auditor.yaml"])
